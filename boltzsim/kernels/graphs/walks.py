"""Walks over a graph in CSR form."""

from typing import Any

import numpy as np

from boltzsim.kernels.simd.jit import kernel


@kernel
def _breadth_first(
    starts: np.ndarray, neighbours: np.ndarray, root: int, visits: np.ndarray, levels: np.ndarray
) -> None:
    n_visited = unseen = 0
    for position in range(len(levels)):
        if position == n_visited:
            while levels[root] >= 0:
                root, unseen = unseen, unseen + 1
            visits[position], levels[root] = root, 0
            n_visited += 1
        unit = visits[position]
        for other in neighbours[starts[unit] : starts[unit + 1]]:
            if levels[other] < 0:
                visits[n_visited], levels[other] = other, levels[unit] + 1
                n_visited += 1


def walk_from(graph: Any, root: int) -> tuple[np.ndarray, np.ndarray]:
    """The units in breadth-first order, connected part after part, and each one's distance from its part's first."""
    visits, levels = np.empty(graph.shape[0], np.int64), np.full(graph.shape[0], -1)
    _breadth_first(*adjacency(graph), root, visits, levels)
    return visits, levels


def aligned_spins(graph: Any, visits: np.ndarray) -> np.ndarray:
    """±1 for each unit, set in turn to suit its neighbours before it: a ground state, if no bond is frustrated."""
    spins = np.zeros(graph.shape[0], np.int8)
    _align_in_turn(*adjacency(graph), graph.data.astype(np.float64), visits, spins)
    return spins


def adjacency(graph: Any) -> tuple[np.ndarray, np.ndarray]:
    """A CSR matrix's index arrays in fixed types, so that each kernel is compiled once."""
    return graph.indptr.astype(np.int64), graph.indices.astype(np.int32)


@kernel
def _align_in_turn(
    starts: np.ndarray, neighbours: np.ndarray, couplings: np.ndarray, visits: np.ndarray, spins: np.ndarray
) -> None:
    for unit in visits:
        local = 0.0
        for k in range(starts[unit], starts[unit + 1]):
            local += couplings[k] * spins[neighbours[k]]
        spins[unit] = -1 if local < 0 else 1


@kernel
def grow_regions(
    starts: np.ndarray, neighbours: np.ndarray, queue: np.ndarray, regions: np.ndarray, touching: np.ndarray
) -> None:
    """Grow a connected region from each seed, and mark in the square `touching` which regions meet.

    `queue` begins with the seeds, which have their numbers in `regions`; all other units have -1 there.
    """
    done, size = 0, len(touching)
    while done < size:
        unit = queue[done]
        for other in neighbours[starts[unit] : starts[unit + 1]]:
            if regions[other] < 0:
                queue[size], regions[other] = other, regions[unit]
                size += 1
            touching[regions[unit], regions[other]] = True
        done += 1
