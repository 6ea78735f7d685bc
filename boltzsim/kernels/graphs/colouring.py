"""Greedy colouring of a graph. Units of one colour are not coupled, so they can be updated or summed out together."""

from typing import Any

import numpy as np

from boltzsim.kernels.simd.jit import kernel


def colours_of(graph: Any, order: np.ndarray | None = None, *, most_saturated_first: bool = False) -> np.ndarray:
    """Give each unit of a CSR matrix, in `order`, the first colour that is free: two suffice for an even lattice.

    `most_saturated_first` (Brélaz 1979) takes next the unit whose neighbours show most colours. It is for tiny graphs.
    """
    n_units = graph.shape[0]
    colours, order = np.full(n_units, -1, np.int32), np.arange(n_units) if order is None else np.array(order, np.int64)
    taken_by = np.full(np.diff(graph.indptr).max(initial=0) + 2, -1, np.int64)
    _colour(
        graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), order, most_saturated_first, colours, taken_by
    )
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
def _colour(
    starts: np.ndarray,
    neighbours: np.ndarray,
    order: np.ndarray,
    by_saturation: bool,
    colours: np.ndarray,
    taken_by: np.ndarray,
) -> None:
    visit = 0
    for step in range(len(order)):
        most, chosen, first_free = -1, 0, 0
        for unit in order if by_saturation else order[step : step + 1]:
            visit, saturation, colour = visit + 1, 0, 0
            for other in neighbours[starts[unit] : starts[unit + 1]]:
                if colours[other] >= 0 and taken_by[colours[other]] != visit:
                    taken_by[colours[other]], saturation = visit, saturation + 1
            while taken_by[colour] == visit:
                colour += 1
            if colours[unit] < 0 and saturation > most:
                most, chosen, first_free = saturation, unit, colour
        colours[chosen] = first_free
