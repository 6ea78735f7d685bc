"""Adam (Kingma and Ba 2015) or momentum along the centred gradient, with L1 and L2, in one pass over the weights.

Adam steps by rate × m / √v, where m and v are running means of the gradient and of its square; momentum by rate × m.
Centring (Montavon and Müller 2012) writes each pair's term as w (x_i - c_i)(x_j - c_j), with c the data's means, so
that learning does not depend on which value is called 1. A step is applied as its change to the plain parameters.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from boltzsim.core.threads import Workers
from boltzsim.kernels.simd.jit import helper, kernel
from boltzsim.kernels.simd.vectors import LANES, aligned_zeros, fma, load, select, splat, sqrt, store, total

_FIRST_GAIN, _SECOND_GAIN, _CENTRE_GAIN = 0.1, 0.005, 0.02
_THREADED_WEIGHTS = 60_000  # With fewer, waking threads costs more than it gains.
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
    l1: np.ndarray  # a penalty for each weight in place of the rule's, or empty
    l2: np.ndarray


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


class StepRule(NamedTuple):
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
def _pace(arrays: Any, at: int, gradient: Any, rule: StepRule) -> Any:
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
def _step_row(matrices: Matrices, vectors: Vectors, rule: StepRule, row: int, n_right: int) -> None:
    centre, gap, pushes = vectors.centres[row], vectors.gaps[row], matrices.pushes[row // LANES]
    pushed = splat(0.0, np.float32, LANES)
    for column in range(0, n_right, LANES):
        at, unit = row * matrices.weights.shape[1] + column, vectors.right + column
        old, centres = load(matrices.weights, at, LANES), load(vectors.centres, unit, LANES)
        centred = load(matrices.gaps, at, LANES) - (load(vectors.gaps, unit, LANES) * centre + centres * gap)
        l1, l2 = splat(rule.l1, np.float32, LANES), splat(rule.l2, np.float32, LANES)
        if len(matrices.l1):
            l1, l2 = load(matrices.l1, at, LANES), load(matrices.l2, at, LANES)
        step, rate = _pace(matrices, at, centred - old * l2, rule)
        new = old + step
        if rule.l1 > 0:
            shrink = rate * l1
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
def step_weights(matrices: Matrices, vectors: Vectors, rule: StepRule, n_left: int, start: int, stop: int) -> None:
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
def step_biases(matrices: Matrices, vectors: Vectors, rule: StepRule) -> None:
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


def padded(size: int) -> int:
    return max(1, -(-size // LANES)) * LANES


def float_rows(n_rows: int, size: int) -> np.ndarray:
    """Zeros in rows of an odd number of cache lines, so that a column does not crowd a few sets of the cache."""
    return aligned_zeros((n_rows, padded(size) | LANES), np.float32)


class Optimizer:
    """Float32 parameters, their gradient and its running means. `means` are those of the units, to centre on."""

    def __init__(
        self, weights: np.ndarray, biases: np.ndarray, means: np.ndarray, name: str, centered: bool, workers: Workers
    ) -> None:
        self._is_adam, self._centered, self._workers = name == "adam", centered, workers
        self.shape = n_left, n_right = weights.shape
        self._used, self._blocks = (slice(n_left), slice(n_right)), padded(n_left) // LANES
        self._threads = workers.threads if weights.size >= _THREADED_WEIGHTS else 1
        right = padded(n_left) if len(biases) > n_left else 0
        self._units = np.r_[:n_left, right : right + len(biases) - n_left]
        shapes = [*[(padded(n_left), n_right)] * 4, (len(biases) - n_left, n_left), (self._blocks, n_right)]
        self.matrices = Matrices(*(float_rows(*shape) for shape in [*shapes, (0, 0), (0, 0)]))
        self._penalties = 0.0, 0.0
        self.vectors = Vectors(right, *aligned_zeros((7, right + padded(n_right)), np.float32))
        self.matrices.weights[self._used], self.vectors.biases[self._units] = weights, biases
        transpose_blocks(self.matrices, 0, self._blocks)
        self.vectors.means[self._units], self.vectors.centres[self._units] = means, means * centered
        if not self._is_adam:
            self.matrices.second[...] = self.vectors.second[...] = 1

    def set_penalties(self, l1: np.ndarray | float, l2: np.ndarray | float) -> None:
        """Two numbers, or two matrices with one for each weight."""
        self._penalties = float(np.max(l1)), float(np.max(l2))
        if np.ndim(l1):
            self.matrices = self.matrices._replace(
                l1=np.zeros_like(self.matrices.gaps), l2=np.zeros_like(self.matrices.gaps)
            )
            self.matrices.l1[self._used], self.matrices.l2[self._used] = l1, l2

    def parameters(self, dtype: type = np.float64) -> tuple[np.ndarray, np.ndarray]:
        return self.matrices.weights[self._used].astype(dtype), self.vectors.biases[self._units].astype(dtype)

    def gradient(self) -> tuple[np.ndarray, np.ndarray]:
        return self.matrices.gaps[self._used].astype(float), self.vectors.gaps[self._units].astype(float)

    def set_gradient(self, pairs: np.ndarray, means: np.ndarray, data_means: np.ndarray | None = None) -> None:
        self.matrices.gaps[self._used], self.vectors.gaps[self._units] = pairs, means
        if data_means is not None:
            self.vectors.means[self._units] = data_means

    def in_parts(self, work: Callable[[int, int], None], size: int) -> None:
        """Call `work(start, stop)` on ranges that make up `size`, one for each thread."""
        ends = (size * k // self._threads for k in range(self._threads + 1))
        self._workers.map(lambda span: work(*span), pairwise(ends))

    def step(self, rate: float, count: int) -> None:
        """Take step number `count`, from 1, up the gradient."""
        first = _FIRST_GAIN, 1 / (1 - (1 - _FIRST_GAIN) ** count)
        second = (_SECOND_GAIN, 1 / (1 - (1 - _SECOND_GAIN) ** count)) if self._is_adam else (0.0, 1.0)
        state = (
            self.matrices,
            self.vectors,
            StepRule(rate, *first, *second, _CENTRE_GAIN * self._centered, *self._penalties),
        )
        self.in_parts(lambda start, stop: step_weights(*state, self.shape[0], start, stop), self._blocks)
        step_biases(*state)

    def arrays(self) -> dict[str, np.ndarray]:
        """All that a step leaves for the next. Writing into these restores it."""
        kept = {f"matrix_{name}": getattr(self.matrices, name) for name in ("weights", "transposed", "first", "second")}
        return kept | {name: getattr(self.vectors, name) for name in ("biases", "first", "second", "centres")}


def stored_parameters(arrays: dict[str, np.ndarray], shape: tuple[int, ...], n_units: int) -> tuple[np.ndarray, ...]:
    """The weights, of this `shape`, and the biases in the `arrays` of an `Optimizer`."""
    (n_left, n_right), weights = shape, arrays["matrix_weights"]
    units = np.r_[:n_left, len(weights) : len(weights) + n_units - n_left]
    return weights[:n_left, :n_right].astype(float), arrays["biases"][units].astype(float)
