"""Walks over a graph in CSR form."""

import numpy as np

from boltzsim.kernels.jit import kernel


@kernel
def breadth_first(
    starts: np.ndarray, neighbours: np.ndarray, root: int, visits: np.ndarray, levels: np.ndarray
) -> None:
    """List all units in `visits`, one connected part after another, from `root` first.

    `levels` comes filled with -1, and gets each unit's distance from the first unit of its part.
    """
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


@kernel
def independent_set(starts: np.ndarray, neighbours: np.ndarray, order: np.ndarray, chosen: np.ndarray) -> None:
    """Choose, in `order`, each unit that has no chosen neighbour."""
    for unit in order:
        free = True
        for other in neighbours[starts[unit] : starts[unit + 1]]:
            free &= not chosen[other]
        chosen[unit] = free


@kernel
def align_in_turn(
    starts: np.ndarray, neighbours: np.ndarray, couplings: np.ndarray, visits: np.ndarray, spins: np.ndarray
) -> bool:
    """Set each of `spins`, which start as 0, to satisfy its bonds to those before it. Returns whether all could."""
    for unit in visits:
        wants_up = wants_down = False
        for k in range(starts[unit], starts[unit + 1]):
            pull = couplings[k] * spins[neighbours[k]]
            wants_up, wants_down = wants_up or pull > 0, wants_down or pull < 0
        if wants_up and wants_down:
            return False
        spins[unit] = -1 if wants_down else 1
    return True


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
