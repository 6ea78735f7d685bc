"""Scores of a machine during training: exact where that is cheap, and else good enough to rank candidates."""

from typing import Any

import numpy as np
from scipy.special import log_expit, logsumexp

from boltzsim import exact
from boltzsim.core.clock import Deadline
from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.learning.marginals import SECONDS_PER_TERM, Marginal
from boltzsim.learning.objectives import exact_seconds, free_moments, hidden_terms
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Machine
from boltzsim.models.conditional import conditional
from boltzsim.samplers.ais import ais

_CHEAP_SECONDS = 0.3
_QUICKER_THAN_CHOOSING = 1e-3
_PROBED_ROWS = 1000
_ANNEALED_CHAINS = 64


def has_cheap_likelihood(machine: Machine, n_rows: int) -> bool:
    if machine.restricted:
        log_z_seconds = 2.0 ** min(machine.n_visible, machine.n_hidden, 99) * machine.n_units * 3e-10
    else:
        log_z_seconds = 2.0 ** min(machine.n_units, 99) * 1e-10
    return max(log_z_seconds, n_rows * hidden_terms(machine) * SECONDS_PER_TERM) <= _CHEAP_SECONDS


class Scorer:
    """Every machine is scored on the same random numbers, so that differences between scores have less noise.

    Where ln Z is too costly to sum it is annealed, with `sweeps` sweeps of single chains in all.
    """

    def __init__(self, shape: Machine, data: Observations, sweeps: int, seed: int, workers: Workers) -> None:
        self.is_exact = has_cheap_likelihood(shape, len(data.rows))
        self._steps, self._seed, self._workers = max(200, sweeps // _ANNEALED_CHAINS), seed, workers
        self._most_rows = len(data.rows)
        self._means = data.means
        rng = generator(seed)
        rows = data.rows[data.draw(_PROBED_ROWS, rng)]
        self._probes = np.concatenate([rows, rows])
        self._probes[np.arange(len(rows)), rng.integers(rows.shape[1], size=len(rows))] ^= 1

    def _log_weights(self, machine: Machine, rows: np.ndarray) -> np.ndarray:
        marginal = Marginal(machine.model(), self._most_rows, np.inf if self.is_exact else _CHEAP_SECONDS)
        return marginal.log_weights(rows, 1.0, self._workers)

    def pseudo_likelihood(self, machine: Machine) -> float:
        """Σ_i ln P(v_i | the other visible units), estimated from one unit in each of some rows."""
        flipped, plain = np.split(self._log_weights(machine, self._probes), 2)
        return float(machine.n_visible * log_expit(plain - flipped).mean())

    def log_likelihoods(self, machine: Machine, *sets: Observations) -> list[float]:
        log_z = self._log_z(machine)
        return [float(data.weights @ self._log_weights(machine, data.rows) - log_z) for data in sets]

    def _log_z(self, machine: Machine) -> float:
        if exact_seconds(machine, 0) < _QUICKER_THAN_CHOOSING:
            return free_moments(machine, self._workers)[0]
        model = machine.model()
        if has_cheap_likelihood(machine, 0):
            problem = exact.Problem.of(conditional(model, np.inf))
            return exact.choose(problem, "log_z", 1, np.inf, max_beta=1.0).log_z(np.ones(1), self._workers, Deadline())[
                0
            ]
        effort: dict[str, Any] = {"chains": _ANNEALED_CHAINS, "steps": self._steps, "threads": self._workers.threads}
        reference = np.clip(machine.typical_means(self._means), 0.01, 0.99)
        annealed = ais(model, kT=1.0, reference=reference, seed=self._seed, progress=False, **effort)
        return logsumexp(annealed["log_weight"].values) - np.log(_ANNEALED_CHAINS)
