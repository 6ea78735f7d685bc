"""Heat-bath sweeps over any coupling graph, with one replica in each lane."""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.chains import STRETCH, Block, Layout, implements, lane_gains, refresh, sweep
from boltzsim.kernels.jit import helper, kernel
from boltzsim.kernels.lanes import LANES, convert, fma, load, splat, store
from boltzsim.kernels.randomness import close_stream, draw, heat_bath, open_stream

# Sites 0 and 1 hold the constants.
FIRST_SITE = 2


class Sparse(NamedTuple):
    """Each site's neighbours, padded to an even number so that two sums run side by side."""

    starts: np.ndarray  # uint32 for each site, and one more
    neighbours: np.ndarray  # uint32, the neighbour's site times LANES
    couplings: np.ndarray  # float32
    fields: np.ndarray  # float32 for each site


def sparse_cycles(n_units: int, n_entries: int, n_colours: int, replicas: int) -> float:
    """Estimated CPU cycles for one sweep of all replicas. Each colour waits for the one before."""
    return -(-replicas // LANES) * (11 * n_units + 1.1 * n_entries + 50 * n_colours + 30)


def sparse_layout(graph: Any, fields: np.ndarray, colours: np.ndarray) -> Layout:
    # Within a colour no update waits for the last, and equal degrees in a row keep the inner loop predictable.
    lengths = (np.diff(graph.indptr) + 1) // 2 * 2
    order = np.lexsort((lengths, colours))
    n_sites = FIRST_SITE + len(order)
    sites = np.empty(len(order), np.uint32)
    sites[order] = np.arange(FIRST_SITE, n_sites)
    starts = np.concatenate([np.zeros(FIRST_SITE + 1), np.cumsum(lengths[order])]).astype(np.uint32)
    arrays = Sparse(starts, np.zeros(starts[-1], np.uint32), np.zeros(starts[-1], np.float32), np.zeros(n_sites, "f4"))
    arrays.fields[sites] = fields
    _move_rows(graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), graph.data, sites, arrays)
    return Layout(arrays, sites, n_sites, constants=0, lanes=LANES, block_size=LANES * max(1, 1024 // n_sites))


@kernel
def _move_rows(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, sites: np.ndarray, to: Sparse) -> None:
    for unit in range(len(sites)):
        at = to.starts[sites[unit]]
        for k in range(starts[unit + 1] - starts[unit]):
            to.neighbours[at + k] = sites[columns[starts[unit] + k]] * LANES
            to.couplings[at + k] = values[starts[unit] + k]


@helper
def lane_spins(spins: np.ndarray, at: int) -> Any:
    return convert(load(spins, at, LANES), np.float32)


@helper
def local_field(graph: Sparse, spins: np.ndarray, site: int) -> Any:
    """The field on one site in each lane of `spins`, which is (site, lane), of int8 or float32."""
    even, odd = splat(graph.fields[site], np.float32, LANES), splat(0.0, np.float32, LANES)
    k, stop = np.uint64(graph.starts[site]), np.uint64(graph.starts[site + np.uint64(1)])
    while k < stop:
        even = fma(graph.couplings[k], lane_spins(spins, graph.neighbours[k]), even)
        k += np.uint64(1)
        odd = fma(graph.couplings[k], lane_spins(spins, graph.neighbours[k]), odd)
        k += np.uint64(1)
    return even + odd


@implements(sweep, Sparse)
def _sweep(kernel: Sparse, block: Block) -> None:
    n_sites = len(kernel.fields)
    for group in range(len(block.spins)):
        spins, stream = block.spins[group], open_stream(block.streams, group)
        gain, pull = lane_gains(block, group)
        energy = load(block.energy, group * LANES, LANES)
        for start in range(FIRST_SITE, n_sites, STRETCH):
            change = splat(0.0, np.float32, LANES)
            for site in range(np.uint64(start), np.uint64(min(start + STRETCH, n_sites))):
                local = local_field(kernel, spins, site)
                odds = local * gain
                if len(block.reference):
                    odds = fma(block.reference[site], pull, odds)
                bits, stream = draw(stream)
                new, at = heat_bath(odds, bits), site * np.uint64(LANES)
                change = fma(lane_spins(spins, at) - new, local, change)
                store(spins, at, convert(convert(new, np.int32), np.int8))
            energy += convert(change, np.float64)
        store(block.energy, group * LANES, energy)
        close_stream(block.streams, group, stream)


@helper
def lane_energies(graph: Sparse, spins: np.ndarray) -> Any:
    twice = splat(0.0, np.float64, LANES)
    for site in range(np.uint64(FIRST_SITE), np.uint64(len(graph.fields))):
        doubled_field = local_field(graph, spins, site) + graph.fields[site]
        twice -= convert(doubled_field * lane_spins(spins, site * np.uint64(LANES)), np.float64)
    return 0.5 * twice


@implements(refresh, Sparse)
def _refresh(kernel: Sparse, block: Block) -> None:
    for group in range(len(block.spins)):
        store(block.energy, group * LANES, lane_energies(kernel, block.spins[group]))
