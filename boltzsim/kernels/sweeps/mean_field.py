"""Mean-field descent, m_i <- tanh(β (h_i + Σ J_ij m_j)), from many starts at once: one in each lane.

It shares the sparse layout and its local fields, but not its sweep, since a unit holds a real mean and not a spin.
"""

from collections.abc import Iterator

import numpy as np

from boltzsim.kernels.simd.jit import kernel
from boltzsim.kernels.simd.randomness import GAIN, unlikely_odds
from boltzsim.kernels.simd.vectors import LANES, aligned_zeros, bitmask, load, select, store
from boltzsim.kernels.sweeps.layout import Couplings, Layout
from boltzsim.kernels.sweeps.sparse import Sparse, lane_energies, local_field, sparse_layout

_SETTLED = 1e-3


def in_lanes(layout: Layout, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yields float32 `rows` as (site, lane), LANES at a time, and writes back what was done to them."""
    for first in range(0, len(rows), LANES):
        some, lanes = rows[first : first + LANES], aligned_zeros((layout.n_sites, LANES), np.float32)
        lanes[layout.sites, : len(some)] = some.T
        yield lanes
        some[...] = lanes[layout.sites, : len(some)].T


def descend(
    couplings: Couplings, starts: np.ndarray, order: np.ndarray, beta: float, most_sweeps: int, *, fields: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Update the units in `order` until nothing moves. Gives the means, (start, unit), and their mean energies."""
    layout, means = couplings.once(sparse_layout), starts.astype(np.float32)
    graph = layout.kernel if fields else layout.kernel._replace(fields=np.zeros_like(layout.kernel.fields))
    energies = np.empty((-(-len(means) // LANES), LANES))
    for index, lanes in enumerate(in_lanes(layout, means)):
        _descend(graph, layout.sites[order], lanes, min(beta * GAIN, 1e30), most_sweeps, energies[index])
    return means.clip(-1, 1), energies.ravel()[: len(means)]


@kernel
def _descend(
    graph: Sparse, order: np.ndarray, means: np.ndarray, gain: float, most_sweeps: int, energies: np.ndarray
) -> None:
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
    store(energies, 0, lane_energies(graph, means))
