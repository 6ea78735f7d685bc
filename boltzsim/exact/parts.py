"""A model whose parts are not coupled to each other, so that Z is the product of theirs.

ln Z, the energy and its variance add up, the distributions of the number of spins up convolve, and <s_i s_j> is
<s_i><s_j> between parts.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise

import numpy as np

from boltzsim.exact.elimination import Elimination
from boltzsim.exact.ordering import search_seconds
from boltzsim.exact.solver import FEW_SPINS, TASKS, Averages, Problem, Request, Runner, Solver
from boltzsim.kernels.graphs.min_fill import greedy_order

# Parts that eliminate within this width are solved together, in one compiled loop.
_NARROW = 15
_SECONDS_TO_PLAN_A_PART = 1e-3


def solve_by_parts(problem: Problem, request: Request, best: Callable[[Problem, Request], Solver]) -> Solver:
    """A solver from the `best` one for each connected part. Once their time passes the limit, the rest are left out."""
    visits, levels = problem.walk
    sizes = np.diff(np.flatnonzero(levels[visits] == 0), append=len(problem))
    if len(sizes) == 1:
        return best(problem, request)
    part_of = np.empty(len(problem), np.int64)
    part_of[visits] = np.arange(len(sizes)).repeat(sizes)

    def share(units: np.ndarray) -> Request:
        return request._replace(share_of_extras=max(len(units) / len(problem), 1 / len(sizes)))

    def planned() -> Iterator[tuple[np.ndarray, Solver]]:
        pending = np.ones(len(sizes), bool)
        # The largest part goes first: it is the likeliest to be refused.
        if sizes.max() > FEW_SPINS:
            pending[sizes.argmax()], units = False, np.flatnonzero(part_of == sizes.argmax())
            yield units, best(problem.subset(units), share(units))
        others = problem.subset(rest := np.flatnonzero(pending[part_of]))
        request.require_time_to_plan(spent + search_seconds(others))
        narrow = np.bincount(part_of[rest[greedy_order(others.graph, _NARROW).units]], minlength=len(sizes)) == sizes
        if narrow.any():
            together = problem.subset(units := np.flatnonzero(narrow[part_of]))
            yield units, Elimination(together, share(units), greedy_order(together.graph, _NARROW))
        pending &= ~narrow
        request.require_time_to_plan(spent + _SECONDS_TO_PLAN_A_PART * pending.sum())
        wide = problem.subset(grouped := visits[pending[part_of[visits]]])
        for start, stop in pairwise([0, *sizes[pending].cumsum()]):
            yield grouped[start:stop], best(wide.subset(slice(start, stop)), share(grouped[start:stop]))

    parts, spent = [], 0.0
    for units, solver in planned():
        parts.append((units, solver))
        if (spent := spent + solver.seconds) > request.seconds:
            break
    return Parts(problem, request, parts)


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
        self.tasks = [task for task in TASKS if all(task in solver.tasks for solver in solvers)]
        if sum(len(units) for units, _ in parts) < len(problem):
            self.size += ", counting only some of the model's parts"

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
