"""Independent draws from an exact solver, for the averages that it cannot sum: ⟨f⟩ is the mean of f over the draws."""

import numpy as np

from boltzsim.estimates.accumulators import Accumulator, rounded_up
from boltzsim.estimates.exact_answers import ExactModel
from boltzsim.estimates.jackknife import GROUPS, Sums
from boltzsim.estimates.methods.base import Method, Outside, Report
from boltzsim.estimates.phases.catalogue import Catalogue
from boltzsim.estimates.population import Population, pack
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.exact import Solver

_BATCH_ENTRIES = 2**26
_MOST_KEPT = GROUPS * GROUPS


def draws_for(rtol: float) -> int:
    """The variance of n normal values has a relative error of √(2 / n)."""
    return rounded_up(min(2 / rtol**2, 1e7), GROUPS**2)


class ExactDraws(Method):
    """For one temperature. Each round draws twice as many states as the one before."""

    name = "exact"
    needs_search = False

    def __init__(
        self,
        problem: SamplingProblem,
        catalogues: list[Catalogue],
        exact: ExactModel,
        solver: Solver,
        draws: int,
    ) -> None:
        super().__init__(problem, catalogues)
        self._exact, self._solver, self._draws = exact, solver, draws
        self._kT = problem.system.scale / problem.target_betas
        self._log_z = exact.free_log_z(solver, self._kT) + exact.given.offset / self._kT
        self._accumulators: list[Accumulator] = []
        self.length = 0

    @property
    def next_seconds(self) -> float:
        return self._solver.seconds * 2 ** len(self._accumulators)

    def run_round(self, rng: np.random.Generator) -> None:
        problem, given = self.problem, self._exact.given
        assert problem.measurements is not None
        accumulator, weights, size = Accumulator(problem.measurements, rng), np.ones((1, GROUPS)), self._draws // GROUPS
        # Drawing has a fixed cost, so one call serves as many batches as memory allows.
        at_once = int(np.clip(_BATCH_ENTRIES // (size * len(given.held)), 1, GROUPS))
        for first in range(0, GROUPS, at_once):
            spins = self._exact.sample(self._solver, self._kT[0], min(at_once, GROUPS - first) * size, rng)
            batches = given.completed(spins).reshape(-1, 1, GROUPS, size // GROUPS, len(given.held))
            for batch, states in enumerate(batches, first):
                problem.deadline.check()
                accumulator.add_draws(np.zeros(states.shape[:-1]), states, weights, (batch + 0.5) / GROUPS)
        kept = spins[:_MOST_KEPT]
        log_weight = np.full((1, len(kept)), self._log_z[0] - np.log(len(kept)))
        self._population = Population(log_weight, problem.system.energies(kept)[None], pack(kept)[None])
        self._accumulators.append(accumulator)
        self.work, self._draws = 10 * self._draws, 2 * self._draws

    def report(self, outside: Outside) -> Report:
        rest = outside(self._population)
        return Report(rest.log_z, rest, {}, np.array([self._draws / 2]) * rest.counted / len(rest), rest.log_z[0])

    def own_means(self) -> tuple[Sums, np.ndarray]:
        return Accumulator.means(self._accumulators)
