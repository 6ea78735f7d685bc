"""Scores of a model during training: exact where that is cheap, and else good enough to rank candidates."""

import numpy as np
from scipy.special import log_expit

from boltzsim.core.clock import Deadline
from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.learning.marginals import Marginal
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.phases import FEWEST_CHAINS, balanced, weigh_phases
from boltzsim.learning.settings import Defaults, Settings, is_summable, sweep_seconds, training_seconds
from boltzsim.learning.sums import exact_seconds, free_moments, softplus, solver_for

_QUICKER_THAN_PLANNING = 1e-3
_BOUND_SECONDS = 0.3  # Coupled hidden units that would take longer to sum get their mean-field bound.
_PROBES, _PROBED_PRODUCTS = 1000, 1e8
_FEWEST_STEPS, _SHARE = 100, 0.25


def flip_log_odds(parameters: Parameters, rows: np.ndarray, units: np.ndarray) -> np.ndarray:
    """ln P(row) - ln P(row with one unit flipped), for each of `units`, which is (row, probe)."""
    weights, biases, split = parameters.weights, parameters.biases, parameters.n_visible
    changes = 1 - 2 * np.take_along_axis(rows := rows.astype(np.float64), units, axis=1)
    if parameters.restricted:
        inputs = rows @ weights + biases[split:]
        plain = softplus(inputs).sum(axis=1)
        flipped = [
            softplus(inputs + by[:, None] * weights[unit]).sum(axis=1)
            for by, unit in zip(changes.T, units.T, strict=True)
        ]
        return (plain - flipped).T - changes * biases[units]
    if not parameters.n_hidden:
        return -changes * np.take_along_axis(rows @ weights + biases, units, axis=1)
    table = np.repeat(rows[None].astype(np.int8), 1 + units.shape[1], axis=0)
    table[1 + np.arange(units.shape[1]), np.arange(len(rows))[:, None], units] ^= 1
    sums = _log_weights(parameters, table.reshape(-1, split), Workers(1)).reshape(len(table), -1)
    return (sums[0] - sums[1:]).T


def _log_weights(parameters: Parameters, rows: np.ndarray, workers: Workers) -> np.ndarray:
    is_exact = exact_seconds(parameters, len(rows)) <= Defaults.longest_sum
    return Marginal(parameters.model(), len(rows), np.inf if is_exact else _BOUND_SECONDS).log_weights(
        rows, 1.0, workers
    )


def _annealing(shape: Parameters, seconds: float) -> tuple[float, int]:
    """The sweeps in all, and of each chain."""
    work = seconds / sweep_seconds(shape)
    return work, int(np.clip(work / FEWEST_CHAINS, _FEWEST_STEPS, _FEWEST_STEPS + 2 * shape.n_units))


def can_rank(shape: Parameters, data: Observations, settings: Settings) -> bool:
    """Whether a run can afford a likelihood that tells similar models apart. That takes a step for each unit."""
    return (
        is_summable(shape, data)
        or _annealing(shape, _SHARE * training_seconds(shape, data, settings))[1] >= shape.n_units
    )


class Scorer:
    """Every model is scored on the same random numbers, so that differences between scores have less noise.

    Where ln Z is too costly to sum it is annealed, for a share of the `seconds` of training between two scores.
    """

    def __init__(self, shape: Parameters, data: Observations, seconds: float, seed: int, workers: Workers) -> None:
        self._data, self._seed, self._workers, self.is_exact = data, seed, workers, is_summable(shape, data)
        self._work, self._steps = _annealing(shape, _SHARE * seconds)

    def pseudo_likelihood(self, parameters: Parameters, data: Observations, probes: int = _PROBES) -> float:
        """Σ_i ln P(v_i | the other visible units), estimated from `probes` of its terms."""
        rng, n_rows = generator(self._seed), int(np.clip(_PROBED_PRODUCTS / parameters.weights.size, 100, _PROBES))
        rows, units = (
            data.rows[data.draw(n_rows, rng)],
            rng.integers(parameters.n_visible, size=(n_rows, -(-probes // n_rows))),
        )
        return float(parameters.n_visible * log_expit(flip_log_odds(parameters, rows, units)).mean())

    def log_likelihoods(self, parameters: Parameters, *sets: Observations) -> list[float]:
        if not self.is_exact:
            phases = weigh_phases(parameters, self._data, self._work, self._steps, generator(self._seed), self._workers)
            parameters, phases = balanced(parameters, phases, self._data)
            log_z = phases.log_z
        elif exact_seconds(parameters, 0) < _QUICKER_THAN_PLANNING:
            log_z = free_moments(parameters, self._workers)[0]
        else:
            log_z = solver_for(parameters, "log_z").log_z(np.ones(1), self._workers, Deadline())[0]
        return [float(data.weights @ _log_weights(parameters, data.rows, self._workers) - log_z) for data in sets]
