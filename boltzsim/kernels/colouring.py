"""Labels for the units of a graph: colours, within which no units are coupled, and signs that suit the couplings."""

from typing import Any

import numpy as np

from boltzsim.kernels.jit import kernel


def colours_of(graph: Any) -> np.ndarray:
    """A colour for each unit of a CSR matrix, taken greedily: two for an even lattice or an RBM."""
    colours = np.empty(graph.shape[0], np.int32)
    taken_by = np.full(np.diff(graph.indptr).max(initial=0) + 2, -1, np.int32)
    _colour_greedily(graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), colours, taken_by)
    return colours


def sites_by_colour(colours: np.ndarray, first_site: int, multiple: int) -> tuple[np.ndarray, np.ndarray]:
    """A site for each unit, colour after colour, each colour padded to `multiple`; and where the colours start."""
    sizes = np.bincount(colours)
    bounds = first_site + np.concatenate([[0], np.cumsum(-(-sizes // multiple) * multiple)])
    sites = np.empty(len(colours), np.uint32)
    gaps = np.repeat(bounds[:-1] - (np.cumsum(sizes) - sizes), sizes)
    sites[np.argsort(colours, kind="stable")] = np.arange(len(colours)) + gaps
    return sites, bounds


@kernel
def _colour_greedily(starts: np.ndarray, neighbours: np.ndarray, colours: np.ndarray, taken_by: np.ndarray) -> None:
    for unit in range(len(colours)):
        for k in range(starts[unit], starts[unit + 1]):
            if neighbours[k] < unit:
                taken_by[colours[neighbours[k]]] = unit
        colour = 0
        while taken_by[colour] == unit:
            colour += 1
        colours[unit] = colour


def signs_along_tree(graph: Any) -> np.ndarray:
    """±1 for each unit, set breadth first to suit the neighbours before it: a ground state if none is frustrated."""
    signs, queue = np.zeros(graph.shape[0], np.float32), np.empty(graph.shape[0], np.uint32)
    arrays = graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), graph.data
    _spread_signs(*arrays, signs, queue, np.zeros(len(signs), np.bool_))
    return signs


@kernel
def _spread_signs(
    starts: np.ndarray,
    neighbours: np.ndarray,
    values: np.ndarray,
    signs: np.ndarray,
    queue: np.ndarray,
    seen: np.ndarray,
) -> None:
    head = tail = 0
    for root in range(len(signs)):
        if not seen[root]:
            queue[tail], seen[root] = root, True
            tail += 1
        while head < tail:
            unit, local = queue[head], 0.0
            head += 1
            for k in range(starts[unit], starts[unit + 1]):
                local += values[k] * signs[neighbours[k]]
                if not seen[neighbours[k]]:
                    queue[tail], seen[neighbours[k]] = neighbours[k], True
                    tail += 1
            signs[unit] = -1.0 if local < 0 else 1.0
