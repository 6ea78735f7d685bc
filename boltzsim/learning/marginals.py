"""Sums over hidden units: ln Σ_h exp(-E(v, h) / kT) for rows of visible units."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.special import entr, expit

from boltzsim.core.threads import Workers, serial_blas
from boltzsim.learning.sums import SECONDS_PER_TERM, TERMS_AT_ONCE, Enumeration, own_log_weights, row_terms, softplus
from boltzsim.models import RBM, BoltzmannMachine, EnergyModel

_LARGEST_GROUP = 22
_MEAN_FIELD_SWEEPS = 30


def in_blocks(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, terms: float, pool: Workers
) -> np.ndarray:
    """`function` of the rows, in fixed blocks that stay in cache. Each row takes `terms` numbers."""
    step = max(1, int(TERMS_AT_ONCE // terms))
    blocks = (rows[start : start + step] for start in range(0, len(rows) or 1, step))
    with serial_blas:
        return np.concatenate(pool.map(function, blocks))


class Marginal:
    """The unnormalised log-probability of a model's visible units.

    Hidden units fall into groups that are independent given the visible ones. Each group is summed exactly if
    `n_rows` rows then take at most `seconds`, and else replaced by its mean-field lower bound.
    """

    def __init__(self, model: EnergyModel, n_rows: int = 1, seconds: float = np.inf) -> None:
        self._model = model
        self._summed: list[np.ndarray] = []
        self._bounded = self._lone = np.arange(0)
        if isinstance(model, BoltzmannMachine) and model.n_hidden:
            among_hidden = sp.csr_array(model.weights[model.n_visible :, model.n_visible :])
            _, group = connected_components(among_hidden, directed=False)
            sizes = np.bincount(group)
            terms = 2.0 ** np.minimum(sizes, 60)
            too_large = (sizes > _LARGEST_GROUP) | (SECONDS_PER_TERM * n_rows * terms * (sizes > 1).sum() > seconds)
            self._lone = np.flatnonzero(sizes[group] == 1)
            self._bounded = np.flatnonzero((too_large & (sizes > 1))[group])
            self._summed = [np.flatnonzero(group == k) for k in np.flatnonzero(~too_large & (sizes > 1))]

    @property
    def is_bound(self) -> bool:
        return len(self._bounded) > 0

    @property
    def seconds_per_row(self) -> float:
        model = self._model
        coupled = _MEAN_FIELD_SWEEPS * len(self._bounded) + sum(2 ** len(group) for group in self._summed)
        return SECONDS_PER_TERM * (row_terms(model.n_visible, model.n_hidden, True) + coupled)

    def log_weights(self, rows: np.ndarray, kT: float, workers: Workers) -> np.ndarray:
        """For checked 0/1 rows, whatever the model's own coding."""
        model = self._model
        if isinstance(model, RBM):
            weights = np.ascontiguousarray(model.weights.T) / kT

            def of_block(block: np.ndarray) -> np.ndarray:
                v = block.astype(np.float64)
                return v @ model.visible_bias / kT + softplus(v @ weights + model.hidden_bias / kT).sum(axis=1)

            return in_blocks(of_block, rows, min(model.n_units, 1024), workers)
        if isinstance(model, BoltzmannMachine) and model.n_hidden:
            return self._over_hidden(model, rows, kT, workers)
        return -model.energy(model.from_spins(2 * rows - 1)) / kT

    def _over_hidden(self, model: BoltzmannMachine, rows: np.ndarray, kT: float, workers: Workers) -> np.ndarray:
        split = model.n_visible
        weights, biases = model.weights / kT, model.biases / kT
        visible, across = weights[:split, :split], weights[:split, split:]

        def among(units: np.ndarray) -> np.ndarray:
            return sp.csr_array(weights[split + units][:, split + units]).toarray()

        with serial_blas:
            groups = [(units, Enumeration(among(units))) for units in self._summed]
        bounded = among(self._bounded)

        def of_block(block: np.ndarray) -> np.ndarray:
            v = block.astype(np.float64)
            inputs = v @ across + biases[split:]
            total = own_log_weights(v, visible, biases[:split]) + softplus(inputs[:, self._lone]).sum(axis=1)
            for units, group_sum in groups:
                total += group_sum(inputs[:, units])[0]
            if self.is_bound:
                total += _mean_field_bound(inputs[:, self._bounded], bounded)
            return total - model.offset / kT

        terms = model.n_units + max((2 ** len(units) for units in self._summed), default=0)
        return in_blocks(of_block, rows, terms, workers)


def _mean_field_bound(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """ln Z ≥ entropy - mean energy, for any independent units. Takes the better of two climbs."""
    bounds = []
    for means in (np.asfortranarray(expit(inputs)), np.ones(inputs.shape, order="F")):
        for _ in range(_MEAN_FIELD_SWEEPS):
            before = means.copy()
            for unit in range(len(weights)):
                means[:, unit] = expit(inputs[:, unit] + means @ weights[unit])
            if np.abs(means - before).max(initial=0) < 1e-3:
                break
        bounds.append(own_log_weights(means, weights, inputs) + (entr(means) + entr(1 - means)).sum(axis=1))
    return np.maximum(*bounds)
