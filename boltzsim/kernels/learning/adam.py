"""One step of Adam or of momentum along the centred gradient, with L1 and L2, in one pass over the weights.

Centring (Montavon and Müller 2012) measures each unit from its mean, so learning no longer depends on which value is
called 1. A step on the centred parameters is applied here as the change that it makes to the plain ones.
"""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.simd.jit import helper, kernel
from boltzsim.kernels.simd.vectors import LANES, fma, load, select, splat, sqrt, store, total

_EPSILON = 1e-7
_NOT_DENORMAL = 1e-15  # Keeps running means that see no gradient out of the slow, denormal range.


class Matrices(NamedTuple):
    """All float32 (left unit, right unit), with both sides padded to a multiple of LANES."""

    weights: np.ndarray
    gaps: np.ndarray  # the data's mean products minus the model's
    first: np.ndarray  # running mean of the gradient
    second: np.ndarray  # running mean of its square
    transposed: np.ndarray  # a copy of the weights for the way back, or empty
    pushes: np.ndarray  # (block of LANES left units, right unit): the change in the inputs from the centres


class Vectors(NamedTuple):
    """All float32, for the padded left units and then, unless they are the same, the right ones from `right` on."""

    right: int
    biases: np.ndarray
    gaps: np.ndarray
    first: np.ndarray
    second: np.ndarray
    pushes: np.ndarray
    centres: np.ndarray
    means: np.ndarray  # of the latest batch of data; the centres follow them


class Rule(NamedTuple):
    """Plain momentum is `second_gain` 0, with `second` all ones."""

    rate: float
    first_gain: float
    first_scale: float
    second_gain: float
    second_scale: float
    centre_gain: float
    l1: float
    l2: float


@helper
def _pace(arrays: Any, at: int, gradient: Any, rule: Rule) -> Any:
    """Update the running means. Returns the step, and the rate that each parameter gets."""
    gradient += _NOT_DENORMAL
    first, second = load(arrays.first, at, LANES), load(arrays.second, at, LANES)
    first, second = (
        fma(gradient - first, rule.first_gain, first),
        fma(gradient * gradient - second, rule.second_gain, second),
    )
    store(arrays.first, at, first)
    store(arrays.second, at, second)
    rate = rule.rate / (sqrt(second * rule.second_scale) + _EPSILON)
    return first * rule.first_scale * rate, rate


@helper
def _step_row(matrices: Matrices, vectors: Vectors, rule: Rule, row: int, n_right: int) -> None:
    centre, gap, pushes = vectors.centres[row], vectors.gaps[row], matrices.pushes[row // LANES]
    pushed = splat(0.0, np.float32, LANES)
    for column in range(0, n_right, LANES):
        at, unit = row * matrices.weights.shape[1] + column, vectors.right + column
        old, centres = load(matrices.weights, at, LANES), load(vectors.centres, unit, LANES)
        centred = load(matrices.gaps, at, LANES) - (load(vectors.gaps, unit, LANES) * centre + centres * gap)
        step, rate = _pace(matrices, at, fma(old, -rule.l2, centred), rule)
        new = old + step
        if rule.l1 > 0:
            shrink = rate * rule.l1
            new = select(new > shrink, new - shrink, select(new + shrink < 0.0, new + shrink, 0.0))
        store(matrices.weights, at, new)
        pushed = fma(new - old, centres, pushed)
        store(pushes, column, fma(new - old, centre, load(pushes, column, LANES)))
    vectors.pushes[row] = total(pushed)


@kernel
def transpose_blocks(matrices: Matrices, start: int, stop: int) -> None:
    weights, transposed = matrices.weights, matrices.transposed
    for block in range(start, stop):
        first = np.uint64(block * LANES)
        for column in range(np.uint64(len(transposed))):
            for k in range(np.uint64(LANES)):
                transposed[column, first + k] = weights[first + k, column]


@kernel
def step_weights(matrices: Matrices, vectors: Vectors, rule: Rule, n_left: int, start: int, stop: int) -> None:
    """For the blocks of LANES left units from `start` to `stop`."""
    for block in range(start, stop):
        matrices.pushes[block] = 0
        for row in range(block * LANES, min((block + 1) * LANES, n_left)):
            _step_row(matrices, vectors, rule, row, len(vectors.biases) - vectors.right)
            if vectors.right == 0:
                # No unit is coupled to itself.
                vectors.pushes[row] -= matrices.weights[row, row] * vectors.centres[row]
                matrices.weights[row, row] = 0
        transpose_blocks(matrices, block, block + 1)


@kernel
def step_biases(matrices: Matrices, vectors: Vectors, rule: Rule) -> None:
    """After all of `step_weights`."""
    for at in range(0, len(vectors.biases), LANES):
        pushed = load(vectors.pushes, at, LANES)
        if 0 < vectors.right <= at:
            for block in range(len(matrices.pushes)):
                pushed += load(matrices.pushes[block], at - vectors.right, LANES)
        step, _ = _pace(vectors, at, load(vectors.gaps, at, LANES), rule)
        store(vectors.biases, at, load(vectors.biases, at, LANES) + (step - pushed))
        centres = load(vectors.centres, at, LANES)
        store(vectors.centres, at, fma(load(vectors.means, at, LANES) - centres, rule.centre_gain, centres))
