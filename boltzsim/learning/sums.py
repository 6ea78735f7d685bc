"""Sums over the hidden units of many rows, or over all units of a small model, with their moments and their cost.

`boltzsim.exact` plans and tabulates for one model, while training meets a new one at each step, and new biases in each
row. These plain sums are several times faster there (the table "sums" of the learning benchmark).
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from boltzsim import exact
from boltzsim.core.clock import Deadline
from boltzsim.core.threads import Workers
from boltzsim.learning.parameters import Moments, Parameters
from boltzsim.models.conditional import conditional

SECONDS_PER_TERM = 5e-9  # One exponential, with its share of the products around it.
TERMS_AT_ONCE = 2**17
_LARGEST_TABLE = 15  # Units of a Boltzmann machine past which the exact solvers are quicker.
_SECONDS_PER_CALL = 1e-4


def numbered_states(n_units: int, start: int, stop: int, dtype: type = np.float64) -> np.ndarray:
    """States as 0/1. State k has unit i on where bit i of k is set."""
    octets = np.arange(start, stop, dtype="<u8")[:, None].view(np.uint8)
    return np.unpackbits(octets, axis=1, count=n_units, bitorder="little").astype(dtype)


_all_states = cache(lambda n_units: numbered_states(n_units, 0, 2**n_units))


def own_log_weights(states: np.ndarray, weights: np.ndarray, biases: np.ndarray | float = 0.0) -> np.ndarray:
    """-E of 0/1 states under symmetric weights."""
    return np.einsum("ij,ij->i", states @ weights / 2 + biases, states)


def softplus(inputs: np.ndarray) -> np.ndarray:
    """ln(1 + exp(x)), several times faster than np.logaddexp. Its slope is exp(x - softplus(x))."""
    return np.maximum(inputs, 0) + np.log1p(np.exp(-np.abs(inputs)))


class Enumeration:
    """Lists the states of some coupled units, as a table of their first half against their second."""

    def __init__(self, weights: np.ndarray) -> None:
        self._half = half = len(weights) // 2 if len(weights) > 6 else 0
        self._first, self._second = first, second = _all_states(half), _all_states(len(weights) - half)
        self._own = first @ weights[:half, half:] @ second.T + own_log_weights(second, weights[half:, half:])
        self._own += own_log_weights(first, weights[:half, :half])[:, None]

    def __call__(self, inputs: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, ...]]]:
        """ln Z under each row of biases; and a function from a share for each row to the means (row, unit) times that
        share, and the products (unit, unit) averaged by it."""
        first, second = self._first, self._second
        table = self._own + (inputs[:, : self._half] @ first.T)[:, :, None]
        table += (inputs[:, self._half :] @ second.T)[:, None, :]
        peaks = table.max(axis=(1, 2), keepdims=True)
        norms = np.exp(np.subtract(table, peaks, out=table), out=table).sum(axis=(1, 2))

        def moments(shares: np.ndarray) -> tuple[np.ndarray, ...]:
            scales, (n_first, n_second) = shares / norms, self._own.shape
            joint = (scales @ table.reshape(len(table), -1)).reshape(n_first, n_second)
            across = first.T @ joint @ second
            top = np.hstack([first.T * joint.sum(axis=1) @ first, across])
            bottom = np.hstack([across.T, second.T * joint.sum(axis=0) @ second])
            means = np.hstack([table.sum(axis=2) @ first, table.sum(axis=1) @ second])
            return scales[:, None] * means, np.vstack([top, bottom])

        return peaks.ravel() + np.log(norms), moments


def clamped(parameters: Parameters, rows: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], Moments]]:
    """ln Σ_h exp(-E(v, h)) for each visible row; and a function from a share for each row to the moments."""
    weights, biases, split = parameters.weights, parameters.biases, parameters.n_visible
    if parameters.restricted:
        terms = softplus(inputs := rows @ weights + biases[split:])

        def of_layers(shares: np.ndarray) -> Moments:
            on = shares[:, None] * np.exp(inputs - terms)
            return Moments(rows.T @ on, np.concatenate([shares @ rows, on.sum(axis=0)]))

        return terms.sum(axis=1) + rows @ biases[:split], of_layers
    sums, of_hidden = Enumeration(weights[split:, split:])(rows @ weights[:split, split:] + biases[split:])

    def of_all(shares: np.ndarray) -> Moments:
        on, among = of_hidden(shares)
        across = rows.T @ on
        return Moments.of_products(
            np.vstack([np.hstack([rows.T * shares @ rows, across]), np.hstack([across.T, among])])
        )

    return sums + own_log_weights(rows, weights[:split, :split], biases[:split]), of_all


def _layer_sum(parameters: Parameters) -> tuple[float, Moments]:
    """Lists the states of an RBM's smaller layer."""
    n_visible, n_hidden = parameters.weights.shape
    if n_hidden < n_visible:
        swapped = Parameters(parameters.weights.T, np.roll(parameters.biases, n_hidden), n_hidden, True)
        log_z, (pairs, means) = _layer_sum(swapped)
        return log_z, Moments(pairs.T, np.roll(means, n_visible))
    log_z, total, step = -np.inf, Moments(np.zeros(1), np.zeros(1)), max(1, TERMS_AT_ONCE // parameters.n_units)
    for start in range(0, 2**n_visible, step):
        log_weights, moments = clamped(parameters, numbered_states(n_visible, start, min(start + step, 2**n_visible)))
        peak = log_weights.max()
        before, log_z = log_z, np.logaddexp(log_z, peak + np.log(np.exp(log_weights - peak).sum()))
        total = moments(np.exp(log_weights - log_z)).plus(total, np.exp(before - log_z))
    return log_z, total


def solver_for(parameters: Parameters, task: str) -> exact.Solver:
    problem = exact.Problem.of(conditional(parameters.model(), np.inf))
    return exact.choose(problem, task, 1, np.inf, correlations=task == "moments", max_beta=1.0)


def free_moments(parameters: Parameters, workers: Workers) -> tuple[float, Moments]:
    """ln Z, and the model's own moments."""
    if parameters.restricted:
        return _layer_sum(parameters)
    if parameters.n_units <= _LARGEST_TABLE:
        log_z, moments = Enumeration(parameters.weights)(parameters.biases[None])
        return log_z[0], Moments.of_products(moments(np.ones(1))[1])
    found = solver_for(parameters, "moments").moments(np.ones(1), True, workers, Deadline())
    spins, products = found["unit_mean"][0], found["correlation"][0]
    return found["log_z"][0], Moments.of_products((1 + spins[:, None] + spins + products) / 4)


def row_terms(n_visible: int, n_hidden: int, restricted: bool) -> float:
    """The cost of summing the hidden units of one row."""
    products = n_visible * (n_hidden if restricted else n_visible + n_hidden) / 100
    return n_visible / 4 + products + (n_hidden if restricted else 2.0 ** min(n_hidden, 99))


def exact_seconds(shape: Parameters, n_rows: int) -> float:
    """About how long one exact gradient of the likelihood takes."""
    states = 2.0 ** min(*shape.weights.shape, 99)
    if shape.restricted:
        free = states * shape.n_units
    else:
        free = states / 2 if shape.n_units <= _LARGEST_TABLE else 5e4 + states / 16
    each = row_terms(shape.n_visible, shape.n_hidden, shape.restricted) if shape.n_hidden else 0
    return _SECONDS_PER_CALL + SECONDS_PER_TERM * (free + n_rows * each)
