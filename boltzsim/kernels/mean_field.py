"""Mean-field descent from many starts, one in each lane."""

import numpy as np

from boltzsim.kernels.jit import kernel
from boltzsim.kernels.lanes import LANES, bitmask, load, select, store
from boltzsim.kernels.randomness import unlikely_odds
from boltzsim.kernels.sparse import Sparse, lane_energies, local_field

_SETTLED = 1e-3


@kernel
def relax(graph: Sparse, order: np.ndarray, means: np.ndarray, gain: float, most_sweeps: int) -> None:
    """Set each site of `means`, float32 (site, lane), to tanh(beta * local field) in turn, until nothing moves.

    No step lowers the mean-field bound. `gain` is beta times GAIN.
    """
    for _ in range(most_sweeps):
        moved = np.uint64(0)
        for site in order:
            local = local_field(graph, means, np.uint64(site))
            odds = unlikely_odds(local * gain)
            size = (1.0 - odds) / (1.0 + odds)
            new = select(local < 0.0, 0.0 - size, size)
            change = new - load(means, site * LANES, LANES)
            moved |= bitmask(change * change > _SETTLED**2)
            store(means, site * LANES, new)
        if not moved:
            break


@kernel
def mean_energies(graph: Sparse, means: np.ndarray, energies: np.ndarray) -> None:
    """The mean energy of independent spins with these means, for each lane."""
    store(energies, 0, lane_energies(graph, means))
