"""The zeros of a factor graph, which fix variables or tie them together, and so remove them from the model."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components

from boltzsim.core.errors import InputError

# A stand-in variable that is always 0. To fix a variable is to tie it to this one.
CONSTANT = -1
# (u, v, flip) says that x[u] = x[v] XOR flip.
Tie = tuple[int, int, int]


class Factor(NamedTuple):
    """Potentials, with the last variable of the scope changing fastest. `error` places a message in the file."""

    scope: list[int]
    table: list[float]
    error: Callable[[str], InputError]


class Ties:
    """Every variable as a function of a free one, its root: x[v] = x[root[v]] XOR flip[v]."""

    def __init__(self, sizes: Sequence[int], observed: Mapping[int, int]) -> None:
        self.sizes = sizes
        self.root = [CONSTANT if v in observed else v for v in range(len(sizes))]
        self.flip = [observed.get(v, 0) for v in range(len(sizes))]
        self._members: dict[int, list[int]] = {}

    def tie(self, first: int, second: int, flip: int) -> list[int]:
        """Set x[first] = x[second] XOR flip for two roots. Returns the variables whose root changes."""
        # The smaller group moves, so that no variable moves more than log n times.
        if second != CONSTANT and len(self._members.get(first, ())) > len(self._members.get(second, ())):
            first, second = second, first
        moved = self._members.pop(first, [first])
        self._members.setdefault(second, [second]).extend(moved)
        for variable in moved:
            self.root[variable] = second
            self.flip[variable] ^= flip
        return moved

    def root_at_lowest(self) -> None:
        for members in (members for root, members in self._members.items() if root != CONSTANT):
            lowest = min(members)
            flip = self.flip[lowest]
            for variable in members:
                self.root[variable] = lowest
                self.flip[variable] ^= flip

    def restrict(self, factor: Factor) -> tuple[list[int], list[float]]:
        """The roots that a factor depends on, and its table over them."""
        offsets: dict[int, list[int]] = {}
        places, stride = [0], len(factor.table)
        for variable in factor.scope:
            root, flip, size = self.root[variable], self.flip[variable], self.sizes[variable]
            stride //= size
            if root == CONSTANT:
                places[0] += stride * flip
            else:
                offsets[root] = [at + stride * (x ^ flip) for x, at in enumerate(offsets.get(root, [0] * size))]
        for steps in offsets.values():
            places = [place + step for place in places for step in steps]
        return list(offsets), [factor.table[place] for place in places]


def _allowed_states(ties: Ties, factor: Factor) -> dict[int, tuple[int, ...]]:
    """For each root of a factor, its value in each of the states that the factor allows."""
    roots, table = ties.restrict(factor)
    states = product(*(range(ties.sizes[root]) for root in roots))
    if not (allowed := [state for state, potential in zip(states, table, strict=True) if potential]):
        raise factor.error(
            f"the table over the variables {factor.scope} holds 0 for every state that the evidence and the other "
            "zeros leave, so no state is possible and Z = 0"
        )
    return dict(zip(roots, zip(*allowed, strict=True), strict=True))


def _allowed_pairs(ties: Ties, allowed: dict[int, tuple[int, ...]]) -> dict[tuple[int, int], set[tuple[int, int]]]:
    binary = [root for root in allowed if ties.sizes[root] == 2]
    return {(u, v): set(zip(allowed[u], allowed[v], strict=True)) for u, v in combinations(binary, 2)}


def _tie_within(ties: Ties, factor: Factor) -> list[Tie]:
    """One tie that a factor forces by itself, if there is any."""
    allowed = _allowed_states(ties, factor)
    fixed = [(root, CONSTANT, values[0]) for root, values in allowed.items() if len(set(values)) == 1]
    pairs = {} if fixed else _allowed_pairs(ties, allowed)
    return (fixed or [(u, v, min(seen)[1]) for (u, v), seen in pairs.items() if len(seen) == 2])[:1]


def _ties_between(ties: Ties, factors: list[Factor]) -> list[Tie]:
    """Ties that only several factors force together, found as in 2-SAT.

    To forbid (x, y) = (a, b) is to say that x = a implies y = 1 - b, and that y = b implies x = 1 - a. In the graph of
    these implications, whose node 2 x + a stands for x = a, the nodes of a cycle are all true or all false.
    """
    forbidden = [
        (2 * u + a, 2 * v + b)
        for factor in factors
        for (u, v), seen in _allowed_pairs(ties, _allowed_states(ties, factor)).items()
        for a, b in product((0, 1), repeat=2)
        if (a, b) not in seen
    ]
    if not forbidden:
        return []
    ends = np.array(forbidden, np.int32)
    graph = sp.csr_array((np.ones(ends.size), (ends.ravel(), ends[:, ::-1].ravel() ^ 1)), (2 * len(ties.sizes),) * 2)
    cycle = connected_components(graph, connection="strong")[1]
    if cyclic := [(p // 2, q // 2, (p ^ q ^ 1) % 2) for p, q in forbidden if cycle[p] == cycle[q ^ 1]]:
        return cyclic
    # A value that implies its own opposite is impossible. If neither value of one forbidden pair is, that zero stays
    # and the model is refused, so the other pairs need no search.
    impossible = [p for p in forbidden[0] if p ^ 1 in breadth_first_order(graph, p, return_predecessors=False)]
    return [(p // 2, CONSTANT, 1 - p % 2) for p in impossible[:1]]


def eliminate_zeros(ties: Ties, factors: Sequence[Factor]) -> None:
    """Add to `ties` all that the zeros force. Each group of tied variables gets its lowest as its root."""
    hard = [factor for factor in factors if 0 in factor.table]
    touching: dict[int, list[Factor]] = {}
    for factor in hard:
        for variable in factor.scope:
            touching.setdefault(variable, []).append(factor)
    waiting = deque(hard)

    def apply(found: list[Tie]) -> None:
        for u, v, flip in found:
            first, second = ties.root[u], CONSTANT if v == CONSTANT else ties.root[v]
            if first != second:
                flip ^= ties.flip[u] ^ (0 if v == CONSTANT else ties.flip[v])
                waiting.extend(factor for moved in ties.tie(first, second, flip) for factor in touching[moved])

    while waiting:
        apply(_tie_within(ties, waiting.popleft()))
        if not waiting:
            apply(_ties_between(ties, hard))
    ties.root_at_lowest()
