"""Which exact solver to use, decided from the couplings alone."""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from boltzsim.core.arguments import one_of
from boltzsim.core.limits import memory_limit
from boltzsim.exact.elimination import Elimination
from boltzsim.exact.enumeration import Enumeration
from boltzsim.exact.layer import LayerSum, find_layer
from boltzsim.exact.ordering import MAX_WIDTH, find_order, greedy_order, search_seconds
from boltzsim.exact.parts import Parts
from boltzsim.exact.solver import Problem, Request, Solver, TooCostly
from boltzsim.exact.torus import Torus, torus_shape
from boltzsim.exact.unfrustrated import Unfrustrated, satisfying_spins

_TASKS = {"log_z": "ln Z", "moments": "averages", "sample": "samples", "ground": "ground state"}
_ALWAYS_ENUMERATED = 18
_MAX_LISTED = 60
_A_DAY = 86_400.0
_HOPELESS_SECONDS = 1e15
# Parts that eliminate within this width are solved together, in one compiled loop.
_NARROW = 15
_SECONDS_TO_PLAN_A_PART = 1e-3


def choose(
    problem: Problem,
    task: str,
    n_temperatures: int,
    seconds: float,
    *,
    correlations: bool = False,
    n_samples: int = 0,
    max_beta: float = np.inf,
) -> Solver:
    """The best exact solver for `task`: "log_z", "moments", "sample" or "ground".

    Raises `TooCostly` if its estimated time passes `seconds` (a day, if infinite), or its memory the limit.
    For "moments", `n_samples` is how many samples at each temperature the caller will draw if some averages are
    missing. Without `max_beta`, the largest 1 / kT to come, the estimate allows for the slower sums that very cold
    models need.
    """
    one_of(task, "task", _TASKS)
    request = Request(
        task, n_temperatures, _A_DAY if seconds == np.inf else seconds, correlations, n_samples, float(max_beta)
    )
    n, couplings = len(problem), problem.couplings
    if n <= _ALWAYS_ENUMERATED:
        solver: Solver = Enumeration(problem, request)
    elif n > 2000 and (couplings.nnz if sp.issparse(couplings) else np.count_nonzero(couplings)) > 2 * _MAX_LISTED * n:
        raise TooCostly(f"an exact answer for {n:,} units this densely coupled takes over 2^{_MAX_LISTED} terms")
    else:
        solver = _by_parts(problem, request)
    if not _fits(solver, request):
        raise TooCostly(_refusal(solver, request))
    return solver


def _fits(solver: Solver, request: Request) -> bool:
    return solver.seconds <= request.seconds and (solver.memory <= 2**27 or solver.memory <= memory_limit())


def _refusal(solver: Solver, request: Request) -> str:
    if solver.seconds > request.seconds:
        years = solver.seconds / 3.156e7
        time = f"{solver.seconds:,.{0 if solver.seconds > 10 else 4}f} s" if years < 1 else f"{years:.2g} years"
        cost = f"about {time}, over the time limit of {request.seconds:.3g} s"
    else:
        cost = f"{solver.memory / 1e9:,.1f} GB, over the memory limit of {memory_limit() / 1e9:.1f} GB"
    return f"the exact {_TASKS[request.task]} would take {cost} (at best by {solver.name}: {solver.size})"


def _require_time_to_plan(seconds: float, request: Request) -> None:
    if seconds > request.seconds + 1:
        raise TooCostly(
            f"just planning the exact {_TASKS[request.task]} of so large a model would take about {seconds:.0f} s, "
            f"over the time limit of {request.seconds:.3g} s"
        )


def _connected(problem: Problem, request: Request) -> Solver:
    """The best solver for a connected problem, whether or not it fits."""
    solvers: list[Solver] = [Enumeration(problem, request)]

    def best() -> Solver:
        # A few more seconds are worth every average being exact.
        def rank(solver: Solver) -> tuple[bool, float]:
            bonus = request.seconds_for_extras * solver.complete
            return not _fits(solver, request), solver.seconds - bonus

        return min(solvers, key=rank)

    if len(problem) <= _ALWAYS_ENUMERATED:
        return solvers[0]
    if request.task in ("log_z", "moments") and (shape := torus_shape(problem)):
        solvers.append(Torus(problem, request, shape))
        if request.task == "log_z" or 2 * shape[0] > MAX_WIDTH:
            return best()
    if request.task == "ground" and (spins := satisfying_spins(problem)) is not None:
        return Unfrustrated(problem, spins)
    # Each listed spin accounts for no more couplings than the largest degree.
    if len(problem) <= 2000 or problem.graph.nnz <= 2 * _MAX_LISTED * problem.degrees.max():
        solvers.append(LayerSum(problem, request, find_layer(problem)))
    rival = min(solver.seconds for solver in solvers if solver.complete) / request.n_temperatures
    order = None
    if rival > 2 * search_seconds(problem):
        _require_time_to_plan(search_seconds(problem), request)
        order = find_order(problem, rival, request.seconds)
    if order:
        solvers.append(Elimination(problem, request, order))
    elif rival > _HOPELESS_SECONDS and not any(_fits(solver, request) for solver in solvers):
        raise TooCostly(
            f"the exact {_TASKS[request.task]} is out of reach: a sum would run over {best().size}, and no order of "
            f"elimination was found that fits the time limit of {request.seconds:.3g} s"
        )
    return best()


def _by_parts(problem: Problem, request: Request) -> Solver:
    visits, levels = problem.walk
    firsts = np.flatnonzero(levels[visits] == 0)
    if len(firsts) == 1:
        return _connected(problem, request)
    sizes = np.diff(firsts, append=len(problem))
    part_of = np.empty(len(problem), np.int64)
    part_of[visits] = np.arange(len(sizes)).repeat(sizes)
    parts: list[tuple[np.ndarray, Solver]] = []
    pending = np.ones(len(sizes), bool)
    spent = 0.0

    def add(units: np.ndarray, part: Problem, narrow: bool = False) -> None:
        nonlocal spent
        share = request._replace(share_of_extras=max(len(units) / len(problem), 1 / len(sizes)))
        solver = Elimination(part, share, greedy_order(part)) if narrow else _connected(part, share)
        parts.append((units, solver))
        spent += solver.seconds
        if spent > request.seconds:
            raise TooCostly(f"{_refusal(Parts(problem, request, parts), request)}, counting only some of its parts")

    # The largest part goes first: it is the likeliest to be refused.
    if sizes.max() > _ALWAYS_ENUMERATED:
        units = np.flatnonzero(part_of == sizes.argmax())
        add(units, problem.subset(units))
        pending[sizes.argmax()] = False
    rest = np.flatnonzero(pending[part_of])
    others = problem.subset(rest)
    _require_time_to_plan(spent + search_seconds(others), request)
    eliminated = rest[greedy_order(others, max_width=_NARROW).units]
    narrow = np.bincount(part_of[eliminated], minlength=len(sizes)) == sizes
    if narrow.any():
        units = np.flatnonzero(narrow[part_of])
        add(units, problem.subset(units), narrow=True)
    pending &= ~narrow
    _require_time_to_plan(spent + _SECONDS_TO_PLAN_A_PART * pending.sum(), request)
    grouped = visits[pending[part_of[visits]]]
    wide = problem.subset(grouped)
    for start, stop in pairwise([0, *sizes[pending].cumsum()]):
        add(grouped[start:stop], wide.subset(slice(start, stop)))
    return Parts(problem, request, parts)
