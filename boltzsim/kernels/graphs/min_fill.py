"""Greedy elimination of a graph's units: removing one joins all its neighbours to each other."""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.graphs.walks import adjacency
from boltzsim.kernels.simd.jit import helper, kernel

TIE_BITS = 20

_OUT_OF_ROOM = -1
_FILL_BITS = 16
_NEVER = 2**63 - 1
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Order(NamedTuple):
    """Step v removes `units[v]`, whose neighbours then are `scopes[starts[v]:starts[v + 1]]`, with `couplings`."""

    units: np.ndarray
    starts: np.ndarray
    scopes: np.ndarray
    couplings: np.ndarray

    @property
    def entries(self) -> float:
        return float(np.ldexp(1.0, np.diff(self.starts)).sum())


def greedy_order(graph: Any, max_width: int, max_entries: float = np.inf, tiers: Any = 0, ties: Any = 0) -> Order:
    """Eliminate a CSR matrix's units by lowest tier, then fewest new edges, then lowest tie.

    It stops once the tables would have over `max_entries` in all. A unit with over `max_width` neighbours counts as
    infinitely many; if that is allowed, the unit is left out and the search goes on.
    """
    n, neighbours = graph.shape[0], adjacency(graph)[1]
    owners = np.arange(n, dtype=np.int32).repeat(np.diff(graph.indptr))
    once = owners < neighbours
    pairs, strengths = np.array([owners[once], neighbours[once]]), np.append(graph.data[once], 0.0)
    rules = np.full(n, tiers, np.int64), np.full(n, ties, np.int64), max_width, float(max_entries)
    room = len(strengths) + min(16 * n, 2**16 + n)
    while True:
        units, starts = np.empty(n, np.int64), np.zeros(n + 1, np.int64)
        scopes, edges = np.empty(room, np.int32), np.empty(room, np.int64)
        done = _eliminate(pairs, rules, _workspace(n, room), (units, starts, scopes, edges))
        if done != _OUT_OF_ROOM:
            used = starts[done]
            return Order(units[:done], starts[: done + 1], scopes[:used], strengths.take(edges[:used], mode="clip"))
        room *= 4


class Workspace(NamedTuple):
    """A graph that can grow, and a queue of its units. Edge e is the two list entries 2e + 2 and 2e + 3."""

    heads: np.ndarray  # each unit's first list entry; 0 ends a list
    following: np.ndarray
    targets: np.ndarray
    edge_set: np.ndarray  # open addressing
    degrees: np.ndarray  # -1 once eliminated
    triangles: np.ndarray  # the number of edges among each unit's neighbours
    keys: np.ndarray
    winners: np.ndarray  # a tournament tree over the keys
    stale: np.ndarray  # a stack of the units whose keys are out of date
    is_stale: np.ndarray
    counts: np.ndarray  # edges, stale units


def _workspace(n_units: int, max_edges: int) -> Workspace:
    units, (heads, degrees, triangles) = np.arange(n_units, dtype=np.int32), np.zeros((3, n_units), np.int64)
    following, targets = np.zeros(2 * max_edges + 2, np.int64), np.zeros(2 * max_edges + 2, np.int32)
    edge_set = np.zeros(1 << (3 * max_edges // 2 + 1).bit_length(), np.uint64)
    keys, winners, counts = np.full(n_units, _NEVER), np.concatenate([units, units]), np.array([0, n_units])
    stale, is_stale = units[::-1].copy(), np.ones(n_units, bool)
    return Workspace(heads, following, targets, edge_set, degrees, triangles, keys, winners, stale, is_stale, counts)


@helper
def _find(edge_set: np.ndarray, a: int, b: int) -> tuple[np.int64, np.uint64]:
    """The slot that holds this edge or would, and the edge's code."""
    code = np.uint64(np.int64(min(a, b)) << 32 | np.int64(max(a, b)))
    last = len(edge_set) - 1
    slot = np.int64((code * _GOLDEN) >> np.uint64(32)) & last
    while edge_set[slot] != 0 and edge_set[slot] != code:
        slot = (slot + 1) & last
    return slot, code


@helper
def _touch(space: Workspace, unit: int) -> None:
    if not space.is_stale[unit]:
        space.is_stale[unit] = True
        space.stale[space.counts[1]] = unit
        space.counts[1] += 1


@helper
def _join(space: Workspace, a: int, b: int) -> None:
    slot, code = _find(space.edge_set, a, b)
    if space.edge_set[slot]:
        return
    space.edge_set[slot] = code
    if space.degrees[a] > space.degrees[b]:
        a, b = b, a
    entry, previous = space.heads[a], 0
    while entry:
        other = space.targets[entry]
        if space.degrees[other] < 0 and previous:
            space.following[previous] = space.following[entry]
        else:
            previous = entry
            if space.degrees[other] >= 0 and space.edge_set[_find(space.edge_set, other, b)[0]]:
                space.triangles[a] += 1
                space.triangles[b] += 1
                space.triangles[other] += 1
                _touch(space, other)
        entry = space.following[entry]
    space.counts[0] += 1
    for side in range(2):
        entry = 2 * space.counts[0] + side
        space.targets[entry], space.following[entry], space.heads[a] = b, space.heads[a], entry
        space.degrees[a] += 1
        a, b = b, a


@helper
def _set_key(space: Workspace, unit: int, key: int) -> None:
    space.keys[unit] = key
    node = (len(space.keys) + unit) >> 1
    while node:
        left, right = space.winners[2 * node], space.winners[2 * node + 1]
        winner = left if space.keys[left] <= space.keys[right] else right
        if winner == space.winners[node] and winner != unit:
            break
        space.winners[node] = winner
        node >>= 1


@helper
def _key(degree: int, triangles: int, tier: int, tie: int) -> int:
    fill = degree * (degree - 1) // 2 - triangles
    # A unit that adds no edge, or lies on a path, can go at once without making any later table wider.
    if degree <= 2 or fill == 0:
        return degree
    return ((tier + 1) << _FILL_BITS | min(fill, 2**_FILL_BITS - 1)) << TIE_BITS | tie


@kernel
def _eliminate(pairs: np.ndarray, rules: Any, space: Workspace, order: Any) -> int:
    """Returns how many units went, or `_OUT_OF_ROOM`. `edges` numbers the scopes' edges, those of `pairs` first."""
    (tiers, ties, max_width, max_entries), (units, starts, scopes, edges) = rules, order
    for node in range(len(tiers) - 1, 0, -1):
        space.winners[node] = space.winners[2 * node]
    for edge in range(pairs.shape[1]):
        _join(space, np.int64(pairs[0, edge]), np.int64(pairs[1, edge]))
    step, entries = 0, 0.0
    while True:
        while space.counts[1]:
            space.counts[1] -= 1
            unit = np.int64(space.stale[space.counts[1]])
            space.is_stale[unit] = False
            _set_key(space, unit, _key(space.degrees[unit], space.triangles[unit], tiers[unit], ties[unit]))
        unit = np.int64(space.winners[1])
        width = space.degrees[unit]
        entries += np.inf if width > max_width else 1 << max(width, 0)
        if space.keys[unit] == _NEVER or entries > max_entries:
            return step
        _set_key(space, unit, _NEVER)
        if width > max_width:
            continue
        if space.counts[0] + width * (width - 1) // 2 > len(scopes):
            return _OUT_OF_ROOM
        first = last = starts[step]
        entry = space.heads[unit]
        while entry:
            if space.degrees[space.targets[entry]] >= 0:
                scopes[last], edges[last] = space.targets[entry], entry // 2 - 1
                last += 1
            entry = space.following[entry]
        space.is_stale[unit] = True
        for k in range(first, last):
            for before in range(first, k):
                _join(space, np.int64(scopes[before]), np.int64(scopes[k]))
        for other in scopes[first:last]:
            space.degrees[other] -= 1
            space.triangles[other] -= width - 1
            _touch(space, other)
        space.degrees[unit], units[step], starts[step + 1] = -1, unit, last
        step += 1
