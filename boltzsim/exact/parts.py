"""A model whose parts are not coupled to each other, with a solver for each part or group of parts."""

from functools import reduce

import numpy as np

from boltzsim.exact.solver import Averages, Problem, Request, Runner, Solver


class Parts(Solver):
    def __init__(self, problem: Problem, request: Request, parts: list[tuple[np.ndarray, Solver]]) -> None:
        super().__init__(problem)
        self._parts = parts
        solvers = [solver for _, solver in parts]
        slowest = max(solvers, key=lambda solver: solver.seconds)
        self.name, self.size = slowest.name, slowest.size
        self.seconds = sum(solver.seconds for solver in solvers)
        self.memory = max(solver.memory for solver in solvers)
        self.memory += 8.0 * request.correlations * request.n_temperatures * len(problem) ** 2
        self.complete = all(solver.complete for solver in solvers)
        self.can_sample = all(solver.can_sample for solver in solvers)

    def _log_z(self, betas: np.ndarray, run: Runner) -> np.ndarray:
        return np.sum([solver._log_z(betas, run) for _, solver in self._parts], axis=0)

    def _averages(self, betas: np.ndarray, correlations: bool, run: Runner) -> Averages:
        each = [solver._averages(betas, correlations, run) for _, solver in self._parts]
        found = {name: np.sum([part[name] for part in each], axis=0) for name in ("log_z", "energy", "energy_variance")}
        found["unit_mean"] = means = np.empty((len(betas), len(self.problem)))
        for (units, _), part in zip(self._parts, each, strict=True):
            means[:, units] = part["unit_mean"]
        if all("count_up" in part for part in each):
            by_temperature = zip(*(part["count_up"] for part in each), strict=True)
            found["count_up"] = np.array([reduce(np.convolve, counts) for counts in by_temperature])
        if all("correlation" in part for part in each):
            found["correlation"] = means[:, :, None] * means[:, None, :]
            for (units, _), part in zip(self._parts, each, strict=True):
                found["correlation"][:, units[:, None], units] = part["correlation"]
        return found

    def _sample(self, beta: float, n: int, rng: np.random.Generator, run: Runner) -> np.ndarray:
        spins = np.empty((n, len(self.problem)), np.int8)
        for units, solver in self._parts:
            spins[:, units] = solver._sample(beta, n, rng, run)
        return spins

    def _ground(self, run: Runner) -> np.ndarray:
        spins = np.empty(len(self.problem), np.int8)
        for units, solver in self._parts:
            spins[units] = solver._ground(run)
        return spins
