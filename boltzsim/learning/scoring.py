"""Scores of a model during training: exact where that is cheap, and else good enough to rank candidates."""

from typing import Any

import numpy as np
from scipy.special import log_expit, logsumexp

from boltzsim.core.clock import Deadline
from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.learning.marginals import Marginal
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.sums import exact_seconds, free_moments, solver_for
from boltzsim.samplers.ais import ais

_CHEAP_SECONDS = 1.0
_QUICKER_THAN_CHOOSING = 1e-3
_PROBED_ROWS = 1000
_ANNEALED_CHAINS = 64


class Scorer:
    """Every model is scored on the same random numbers, so that differences between scores have less noise.

    Where ln Z is too costly to sum it is annealed, with `sweeps` sweeps of single chains in all.
    """

    def __init__(self, shape: Parameters, data: Observations, sweeps: int, seed: int, workers: Workers) -> None:
        self.is_exact = exact_seconds(shape, len(data.rows)) <= _CHEAP_SECONDS
        self._steps, self._seed, self._workers = max(200, sweeps // _ANNEALED_CHAINS), seed, workers
        self._most_rows = len(data.rows)
        self._means = data.means
        rng = generator(seed)
        rows = data.rows[data.draw(_PROBED_ROWS, rng)]
        self._probes = np.concatenate([rows, rows])
        self._probes[np.arange(len(rows)), rng.integers(rows.shape[1], size=len(rows))] ^= 1

    def _log_weights(self, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        marginal = Marginal(parameters.model(), self._most_rows, np.inf if self.is_exact else _CHEAP_SECONDS)
        return marginal.log_weights(rows, 1.0, self._workers)

    def pseudo_likelihood(self, parameters: Parameters) -> float:
        """Σ_i ln P(v_i | the other visible units), estimated from one unit in each of some rows."""
        flipped, plain = np.split(self._log_weights(parameters, self._probes), 2)
        return float(parameters.n_visible * log_expit(plain - flipped).mean())

    def log_likelihoods(self, parameters: Parameters, *sets: Observations) -> list[float]:
        log_z = self._log_z(parameters)
        return [float(data.weights @ self._log_weights(parameters, data.rows) - log_z) for data in sets]

    def _log_z(self, parameters: Parameters) -> float:
        if exact_seconds(parameters, 0) < _QUICKER_THAN_CHOOSING:
            return free_moments(parameters, self._workers)[0]
        if exact_seconds(parameters, 0) <= _CHEAP_SECONDS:
            return solver_for(parameters, "log_z").log_z(np.ones(1), self._workers, Deadline())[0]
        effort: dict[str, Any] = {"chains": _ANNEALED_CHAINS, "steps": self._steps, "threads": self._workers.threads}
        reference = np.clip(parameters.typical_means(self._means), 0.01, 0.99)
        annealed = ais(parameters.model(), kT=1.0, reference=reference, seed=self._seed, progress=False, **effort)
        return logsumexp(annealed["log_weight"].values) - np.log(_ANNEALED_CHAINS)
