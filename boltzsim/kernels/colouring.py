"""Graph colouring. Units of one colour are not coupled, so they can be redrawn together."""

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
