"""The search for an order of elimination with small tables: step v costs 2^w entries if its spin has w neighbours left.

The largest w is the order's width, and the least width of any order is the graph's treewidth. The search tries minimum
fill, which takes next the spin that adds fewest bonds (Kjærulff, Aalborg University report R 90-09, 1990), alone and
within the fronts of several sweeps across the graph.
"""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from boltzsim.exact.solver import Problem
from boltzsim.kernels.graphs.min_fill import TIE_BITS, Order, greedy_order
from boltzsim.kernels.graphs.walks import adjacency, grow_regions, walk_from

MAX_WIDTH = 36
SECONDS_PER_ENTRY = 3e-9

_MAX_ENTRIES = 2.0**44
_PATCH_SIZE = 4096
_REGIONS = 256
_MIN_FILL, _PLAIN_SWEEP = 0, 2
_RESTARTS, _SECONDS_FOR_RESTARTS = 40, 0.1
_SECONDS_TO_START, _SECONDS_PER_BOND, _SECONDS_PER_SPIN = 1e-4, 2e-6, 3e-7
# The search ends once it has taken this share of the time that its best order will.
_SHARE_FOR_SWEEPS, _SHARE_FOR_RESTARTS = 0.5, 0.05


def search_seconds(problem: Problem) -> float:
    """About what finding one greedy order takes."""
    return _SECONDS_TO_START + _SECONDS_PER_BOND * problem.graph.nnz / 2 + _SECONDS_PER_SPIN * len(problem)


def _tiers(problem: Problem) -> Iterator[Any]:
    """Rankings of the spins. Minimum fill alone grows many fronts that meet in a wide table; a sweep keeps one."""
    yield 0
    visits, _ = walk_from(problem.graph, int(problem.walk[0][-1]))
    visits, levels = walk_from(problem.graph, int(visits[-1]))
    # On a bipartite lattice every other level can go first in tiny tables, which halves the wide steps.
    yield levels * (levels % 2)
    yield levels
    yield levels * (1 - levels % 2)
    yield np.arange(len(problem))
    # Fronts halfway between the two ends are straight on lattices where those around one end have corners.
    balance = levels - walk_from(problem.graph, int(visits[-1]))[1]
    yield balance - balance.min()


def _is_too_wide(problem: Problem) -> bool:
    """Whether every order is provably too wide, as for a large random graph, whose small patches look like trees.

    Merging connected regions never makes a graph wider, and one of width w has at most w edges for each unit.
    """
    n = len(problem)
    if problem.graph.nnz > 2 * MAX_WIDTH * n:
        return True
    if n < 4 * _REGIONS:
        return False
    queue, regions, touching = np.empty(n, np.int64), np.full(n, -1), np.zeros((_REGIONS, _REGIONS), bool)
    queue[:_REGIONS] = np.random.default_rng(0).choice(n, _REGIONS, replace=False)
    regions[queue[:_REGIONS]] = np.arange(_REGIONS)
    grow_regions(*adjacency(problem.graph), queue, regions, touching)
    return np.triu(touching, 1).sum() > MAX_WIDTH * _REGIONS


def _search(problem: Problem, max_entries: float, ways: Container[int] | None = None) -> tuple[Order | None, int]:
    """The best order among those `ways` of `_tiers`, by default all and then random ties, and which way gave it."""
    best, best_way, one_search = None, _MIN_FILL, search_seconds(problem)

    def attempts() -> Iterator[tuple[int, Any, Any, float]]:
        for way, tiers in enumerate(_tiers(problem)):
            if ways is None or way in ways:
                yield way, tiers, 0, _SHARE_FOR_SWEEPS
        rng = np.random.default_rng(0)
        for _ in range(min(_RESTARTS, int(_SECONDS_FOR_RESTARTS / one_search)) if best and ways is None else 0):
            yield _MIN_FILL, 0, rng.integers(2**TIE_BITS, size=len(problem)), _SHARE_FOR_RESTARTS

    for tried, (way, tiers, ties, share) in enumerate(attempts(), 1):
        order = greedy_order(problem.graph, MAX_WIDTH, max_entries, tiers, ties)
        if len(order.units) == len(problem) and order.entries < max_entries:
            best, best_way, max_entries = order, way, order.entries
        if best and tried * one_search > share * max_entries * SECONDS_PER_ENTRY:
            break
    return best, best_way


def find_order(problem: Problem, seconds_to_beat: float = np.inf, time_limit: float = np.inf) -> Order | None:
    """The best order found for a connected problem, or None if all are slower than a rival or far over the limit."""
    if _is_too_wide(problem):
        return None
    max_entries, allowed = min(_MAX_ENTRIES, seconds_to_beat / SECONDS_PER_ENTRY), time_limit / SECONDS_PER_ENTRY
    if len(problem) <= 2 * _PATCH_SIZE:
        # An order that is over the limit is still worth finding, to tell the user its cost.
        return _search(problem, max_entries)[0]
    # Patches at its two ends show far sooner which way suits a large graph, or that none does.
    max_entries, visits = min(max_entries, allowed), problem.walk[0]
    projected = np.inf
    for walk in walk_from(problem.graph, int(visits[-1]))[0], visits:
        in_patch, way = _search(problem.subset(np.sort(walk[:_PATCH_SIZE])), max_entries)
        if in_patch is None:
            return None
        projected = min(projected, in_patch.entries * len(problem) / _PATCH_SIZE)
    return _search(problem, max_entries, {way, _PLAIN_SWEEP})[0] if projected < 4 * max_entries else None
