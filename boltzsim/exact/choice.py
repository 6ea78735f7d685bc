"""The choice of an exact solver: each offers its cost for the couplings at hand, and the cheapest that fits wins."""

import numpy as np
import scipy.sparse as sp

from boltzsim.core.arguments import one_of
from boltzsim.core.limits import memory_limit
from boltzsim.exact.elimination import Elimination
from boltzsim.exact.enumeration import Enumeration
from boltzsim.exact.layer_sum import LayerSum
from boltzsim.exact.parts import solve_by_parts
from boltzsim.exact.solver import FEW_SPINS, MANY_SPINS, MAX_LISTED, TASKS, Problem, Request, Solver, TooCostly
from boltzsim.exact.torus import Torus
from boltzsim.exact.unfrustrated import Unfrustrated

# In the order in which they are asked. The first applies to every problem, and those that are slow to plan come last.
SOLVERS: list[type[Solver]] = [Enumeration, Unfrustrated, Torus, LayerSum, Elimination]

_DAY, _YEAR = 86_400.0, 3.156e7
_SURELY_FREE = 2**27  # bytes; looking up the limit would slow a tiny call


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
    one_of(task, "task", TASKS)
    seconds = _DAY if seconds == np.inf else seconds
    request = Request(task, n_temperatures, seconds, correlations, n_samples, float(max_beta))
    n, couplings = len(problem), problem.couplings
    n_bonds = (couplings.nnz if sp.issparse(couplings) else np.count_nonzero(couplings)) / 2
    if n > MANY_SPINS and n_bonds > MAX_LISTED * n:
        if task in Unfrustrated.tasks and (aligned := Unfrustrated.offer(problem, request, np.inf)):
            return aligned
        raise TooCostly(f"an exact answer for {n:,} units this densely coupled takes over 2^{MAX_LISTED} terms")
    solver = _best_offer(problem, request) if n <= FEW_SPINS else solve_by_parts(problem, request, _best_offer)
    if not _fits(solver, request):
        raise TooCostly(_refusal(solver, request))
    return solver


def _best_offer(problem: Problem, request: Request) -> Solver:
    """The best solver for a connected or tiny problem. It may not fit."""
    offers: list[Solver] = []
    reason = ""
    for kind in SOLVERS:
        seconds_to_beat = min((offer.seconds for offer in offers if offer.complete), default=np.inf)
        try:
            if request.task in kind.tasks and (offer := kind.offer(problem, request, seconds_to_beat)):
                offers.append(offer)
                if offer.unrivalled:
                    break
        except TooCostly as declined:
            reason = str(declined)
    # A few more seconds are worth every average being exact.
    bonus = request.seconds_for_extras
    best = min(offers, key=lambda offer: (not _fits(offer, request), offer.seconds - bonus * offer.complete))
    if reason and not _fits(best, request):
        raise TooCostly(f"the exact {TASKS[request.task]} is out of reach: a sum runs over {best.size}, and {reason}")
    return best


def _fits(solver: Solver, request: Request) -> bool:
    return solver.seconds <= request.seconds and (solver.memory <= _SURELY_FREE or solver.memory <= memory_limit())


def _refusal(solver: Solver, request: Request) -> str:
    if solver.seconds > request.seconds:
        years = solver.seconds / _YEAR
        time = f"{solver.seconds:,.{0 if solver.seconds > 10 else 4}f} s" if years < 1 else f"{years:.2g} years"
        cost = f"about {time}, over the time limit of {request.seconds:.3g} s"
    else:
        cost = f"{solver.memory / 1e9:,.1f} GB, over the memory limit of {memory_limit() / 1e9:.1f} GB"
    return f"the exact {TASKS[request.task]} would take {cost} (at best by {solver.name}: {solver.size})"
