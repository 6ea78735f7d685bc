"""Objectives whose gradients are exact: the likelihood of a small model, and the pseudo-likelihood.

Each maps a machine to its mean value over the rows, and to the gradient, in which a coupling's entry is the
derivative by that coupling. For the likelihood that is the data's moments minus the model's.
"""

from collections.abc import Callable, Iterable

import numpy as np

from boltzsim import exact
from boltzsim.core.clock import Deadline
from boltzsim.core.threads import Workers
from boltzsim.learning.marginals import SECONDS_PER_TERM, TERMS_AT_ONCE, all_states, numbered_states, own_log_weights
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Machine, Moments
from boltzsim.models.conditional import conditional

Objective = Callable[[Machine], tuple[float, Moments]]

_LARGEST_TABLE = 18  # Units of a Boltzmann machine past which the exact solvers are quicker than one plain table.
_SECONDS_PER_CALL = 1e-4


def _softplus_and_slope(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of ln(1 + exp(x)) along each row, and its derivatives."""
    positive = np.maximum(inputs, 0)
    values = positive + np.log1p(np.exp(inputs - 2 * positive))
    return values.sum(axis=1), np.exp(inputs - values)


def _table(machine: Machine, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """-E of a Boltzmann machine for states of its first units against all states of the others, and those."""
    split, weights, biases = first.shape[1], machine.weights, machine.biases
    second = all_states(machine.n_units - split)
    table = (first @ weights[:split, split:]) @ second.T
    table += own_log_weights(first, weights[:split, :split], biases[:split])[:, None]
    table += own_log_weights(second, weights[split:, split:], biases[split:])
    return table, second


def _table_moments(first: np.ndarray, table: np.ndarray, second: np.ndarray) -> Moments:
    split = first.shape[1]
    products = np.empty((split + second.shape[1],) * 2)
    products[:split, :split] = first.T @ (table.sum(axis=1)[:, None] * first)
    products[split:, split:] = second.T @ (table.sum(axis=0)[:, None] * second)
    products[:split, split:] = first.T @ (table @ second)
    products[split:, :split] = products[:split, split:].T
    return moments_from_products(products)


def moments_from_products(products: np.ndarray) -> Moments:
    """From the mean products of all units, which hold the means on their diagonal."""
    pairs = (products + products.T) / 2
    np.fill_diagonal(pairs, 0)
    return Moments(pairs, products.diagonal().copy())


def clamped_moments(machine: Machine, blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[float, Moments]:
    """Over blocks of visible rows with their weights: the sum of ln Σ_h exp(-E), and the moments."""
    total, pairs, means = 0.0, np.zeros_like(machine.weights), np.zeros(machine.n_units)
    for rows, weights in blocks:
        if machine.restricted:
            sums, on = _softplus_and_slope(rows @ machine.weights + machine.biases[machine.right])
            sums += rows @ machine.biases[machine.left]
            part = Moments(rows.T @ (weights[:, None] * on), np.concatenate([weights @ rows, weights @ on]))
        else:
            table, hidden = _table(machine, rows)
            peaks = table.max(axis=1)
            table = np.exp(table - peaks[:, None])
            norms = table.sum(axis=1)
            sums, part = peaks + np.log(norms), _table_moments(rows, table * (weights / norms)[:, None], hidden)
        total, pairs, means = total + weights @ sums, pairs + part.pairs, means + part.means
    return total, Moments(pairs, means)


def _layer_moments(machine: Machine) -> tuple[float, Moments]:
    """Of an RBM, by listing the states of its smaller layer."""
    sides = [machine.biases[machine.left], machine.biases[machine.right]]
    order = slice(None, None, 1 if machine.n_visible <= machine.n_hidden else -1)
    (own, other), weights = sides[order], machine.weights.transpose((0, 1)[order])
    n_states, step = 2 ** len(own), max(1, TERMS_AT_ONCE // machine.n_units)
    peak, sums = -np.inf, [0.0] * 4
    for start in range(0, n_states, step):
        stop = min(start + step, n_states)
        states = all_states(len(own)) if n_states <= step else numbered_states(len(own), start, stop)
        log_weights, on = _softplus_and_slope(states @ weights + other)
        log_weights += states @ own
        before, peak = peak, max(peak, log_weights.max())
        shares = np.exp(log_weights - peak)
        parts = shares.sum(), (shares[:, None] * states).T @ on, shares @ states, shares @ on
        sums = [old * np.exp(before - peak) + new for old, new in zip(sums, parts, strict=True)]
    norm, pairs, *means = sums
    return peak + np.log(norm), Moments(np.transpose(pairs, (0, 1)[order]) / norm, np.concatenate(means[order]) / norm)


def _dense_solver(machine: Machine) -> "exact.Solver":
    return exact.choose(exact.Problem.of(conditional(machine.model(), np.inf)), "moments", 1, np.inf, correlations=True)


def free_moments(machine: Machine, workers: Workers) -> tuple[float, Moments]:
    """ln Z, and the model's own moments."""
    if machine.restricted:
        return _layer_moments(machine)
    if machine.n_units <= _LARGEST_TABLE:
        first = all_states(machine.n_units // 2)
        table, second = _table(machine, first)
        peak = table.max()
        table -= peak
        norm = np.exp(table, out=table).sum()
        pairs, means = _table_moments(first, table, second)
        return peak + np.log(norm), Moments(pairs / norm, means / norm)
    found = _dense_solver(machine).moments(np.ones(1), True, workers, Deadline())
    spins, products = found["unit_mean"][0], found["correlation"][0]
    return found["log_z"][0], moments_from_products((1 + spins[:, None] + spins + products) / 4)


def hidden_terms(machine: Machine) -> float:
    """How many numbers it takes to sum the hidden units of one row."""
    return machine.n_hidden * (1 + machine.n_visible / 100) if machine.restricted else 2.0 ** min(machine.n_hidden, 99)


def exact_seconds(machine: Machine, n_rows: int) -> float:
    """About how long one exact gradient of the likelihood takes."""
    if machine.restricted:
        free = 2.0 ** min(machine.n_visible, machine.n_hidden, 99) * machine.n_units
    else:
        n = min(machine.n_units, 99)
        free = 2.0**n / 2 if n <= _LARGEST_TABLE else 5e5 + 2.0**n / 20
    clamped = n_rows * (hidden_terms(machine) + machine.n_visible / 2) if machine.n_hidden else 0
    return _SECONDS_PER_CALL + SECONDS_PER_TERM * (free + clamped)


def likelihood(data: Observations, workers: Workers) -> Objective:
    def evaluate(machine: Machine) -> tuple[float, Moments]:
        log_z, free = free_moments(machine, workers)
        if machine.n_units > machine.n_visible or machine.restricted:
            log_weight, clamped = clamped_moments(machine, data.blocks(int(hidden_terms(machine))))
        else:
            clamped = moments_from_products(data.products)
            log_weight = float((machine.weights * clamped.pairs).sum() / 2 + machine.biases @ clamped.means)
        return log_weight - log_z, clamped.plus(free, -1)

    return evaluate


def pseudo_likelihood(data: Observations) -> Objective:
    """Σ_i ln P(x_i | the others), for a Boltzmann machine without hidden units."""

    def evaluate(machine: Machine) -> tuple[float, Moments]:
        total, across, means = 0.0, np.zeros_like(machine.weights), np.zeros(machine.n_units)
        for rows, weights in data.blocks():
            inputs = rows @ machine.weights + machine.biases
            sums, on = _softplus_and_slope(inputs)
            errors = weights[:, None] * (rows - on)
            total += weights @ (np.einsum("ij,ij->i", rows, inputs) - sums)
            across, means = across + rows.T @ errors, means + errors.sum(axis=0)
        return total, Moments(moments_from_products(2 * across).pairs, means)

    return evaluate
