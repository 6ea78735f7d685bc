"""The search for an order of elimination that keeps the tables small."""

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from boltzsim.exact.solver import Problem
from boltzsim.kernels.graphs.min_fill import OUT_OF_ROOM, TIE_BITS, eliminate_greedily, workspace
from boltzsim.kernels.graphs.walks import adjacency, grow_regions, walk_from

MAX_WIDTH = 36
SECONDS_PER_ENTRY = 3e-9

_MAX_ENTRIES = 2.0**44
_PATCH_SIZE = 4096
_REGIONS = 256
_MIN_FILL, _PLAIN_SWEEP = 0, 2
_RESTARTS = 40
_SECONDS_FOR_RESTARTS = 0.1


class Order(NamedTuple):
    """Step v removes `units[v]`, whose neighbours then are `scopes[starts[v]:starts[v + 1]]`, with `couplings`."""

    units: np.ndarray
    starts: np.ndarray
    scopes: np.ndarray
    couplings: np.ndarray

    @property
    def entries(self) -> float:
        return float(np.ldexp(1.0, np.diff(self.starts)).sum())


def search_seconds(problem: Problem) -> float:
    """About what one greedy order takes."""
    return 1e-4 + 1e-6 * problem.graph.nnz + 3e-7 * len(problem)


def greedy_order(
    problem: Problem,
    tiers: np.ndarray | None = None,
    ties: np.ndarray | None = None,
    max_width: int = MAX_WIDTH,
    max_entries: float = np.inf,
) -> Order:
    """Lowest tier first, and within a tier the unit that adds fewest edges. It may stop short, at the limits."""
    n, neighbours = len(problem), adjacency(problem.graph)[1]
    owners = np.arange(n, dtype=np.int32).repeat(problem.degrees)
    once = owners < neighbours
    pairs, strengths = np.array([owners[once], neighbours[once]]), np.append(problem.graph.data[once], 0.0)
    tiers, ties = (np.zeros(n, np.int64) if given is None else given for given in (tiers, ties))
    room = len(strengths) + min(16 * n, 2**16 + n)
    while True:
        units, starts = np.empty(n, np.int64), np.zeros(n + 1, np.int64)
        scopes, edges = np.empty(room, np.int32), np.empty(room, np.int64)
        limits = max_width, max_entries, workspace(n, room)
        done = eliminate_greedily(pairs, tiers, ties, *limits, units, starts, scopes, edges)
        if done != OUT_OF_ROOM:
            used = starts[done]
            return Order(units[:done], starts[: done + 1], scopes[:used], strengths.take(edges[:used], mode="clip"))
        room *= 4


def _tiers(problem: Problem) -> Iterator[np.ndarray | None]:
    """Ways to eliminate. Minimum fill alone grows many fronts that meet in a wide table; a sweep keeps a single one."""
    yield None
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


def _is_tangled(problem: Problem) -> bool:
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

    def attempts() -> Iterator[tuple[int, np.ndarray | None, np.ndarray | None]]:
        yield from ((way, tiers, None) for way, tiers in enumerate(_tiers(problem)) if ways is None or way in ways)
        rng = np.random.default_rng(0)
        for _ in range(min(_RESTARTS, int(_SECONDS_FOR_RESTARTS / one_search)) if best and ways is None else 0):
            yield _MIN_FILL, None, rng.integers(2**TIE_BITS, size=len(problem))

    for tried, (way, tiers, ties) in enumerate(attempts(), 1):
        order = greedy_order(problem, tiers, ties, max_entries=max_entries)
        if len(order.units) == len(problem) and order.entries < max_entries:
            best, best_way, max_entries = order, way, order.entries
        if best and tried * one_search > max_entries * SECONDS_PER_ENTRY / (2 if ties is None else 20):
            break
    return best, best_way


def find_order(problem: Problem, seconds_to_beat: float = np.inf, time_limit: float = np.inf) -> Order | None:
    """The best order found for a connected problem, or None if all are slower than a rival or far over the limit.

    The search takes a small share of the time that its best order will. It never looks at the clock.
    """
    if _is_tangled(problem):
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
