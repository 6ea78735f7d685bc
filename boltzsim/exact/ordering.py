"""The search for an order of elimination that keeps the tables small."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from boltzsim.exact.solver import Problem
from boltzsim.kernels.ordering import OUT_OF_ROOM, TIE_BITS, eliminate_greedily, workspace

MAX_WIDTH = 36
SECONDS_PER_ENTRY = 3e-9

_MAX_ENTRIES = 2.0**44
_PROBE_SIZE = 4096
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
    n, neighbours = len(problem), problem.adjacency[1]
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


def _sweeps(problem: Problem) -> Iterator[np.ndarray | None]:
    """Tiers to try. Minimum fill alone grows many fronts that meet in a wide table; a sweep keeps a single front."""
    yield None
    visits, _ = problem.walk_from(int(problem.walk[0][-1]))
    visits, levels = problem.walk_from(int(visits[-1]))
    # On a bipartite lattice every other level can go first in tiny tables, which halves the wide steps.
    yield levels * (levels % 2)
    yield levels
    yield levels * (1 - levels % 2)
    yield np.arange(len(problem))
    # Fronts halfway between the two ends are straight on lattices where those around one end have corners.
    balance = levels - problem.walk_from(int(visits[-1]))[1]
    yield balance - balance.min()


def find_order(problem: Problem, seconds_to_beat: float = np.inf) -> Order | None:
    """The best order found for a connected problem, or None if all are far too wide or slower than the time to beat.

    The search takes a small share of the time that its best order will. It never looks at the clock.
    """
    n, one_search = len(problem), search_seconds(problem)
    if problem.graph.nnz > 2 * MAX_WIDTH * n:
        return None
    # What is too wide in a small patch is too wide as a whole, and is found out far sooner.
    if n > 2 * _PROBE_SIZE and find_order(problem.subset(problem.walk[0][:_PROBE_SIZE])) is None:
        return None
    best, entries, spent = None, min(_MAX_ENTRIES, seconds_to_beat / SECONDS_PER_ENTRY), 0.0

    def attempts() -> Iterator[tuple[np.ndarray | None, np.ndarray | None]]:
        yield from ((tiers, None) for tiers in _sweeps(problem))
        rng = np.random.default_rng(0)
        for _ in range(min(_RESTARTS, int(_SECONDS_FOR_RESTARTS / one_search)) if best else 0):
            yield None, rng.integers(2**TIE_BITS, size=n)

    for attempt, (tiers, ties) in enumerate(attempts()):
        order = greedy_order(problem, tiers, ties, max_entries=entries)
        if len(order.units) == n and order.entries < entries:
            best, entries = order, order.entries
        spent += one_search
        if spent > entries * SECONDS_PER_ENTRY / (2 if ties is None else 20) or (not best and attempt and spent > 1):
            break
    return best
