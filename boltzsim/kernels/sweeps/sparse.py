"""Sweeps over any coupling graph, with one replica in each lane."""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.simd.jit import helper, kernel
from boltzsim.kernels.simd.randomness import close_stream, draw, open_stream
from boltzsim.kernels.simd.vectors import (
    LANES,
    array_at,
    bitmask,
    convert,
    fma,
    from_bitmask,
    load,
    select,
    splat,
    store,
)
from boltzsim.kernels.sweeps.block import (
    STRETCH,
    Block,
    implements,
    lane_gains,
    lane_offers,
    redrawn,
    refresh,
    set_spins,
    sweep,
)
from boltzsim.kernels.sweeps.layout import Couplings, Layout, LayoutKind, Work

# Sites 0 and 1 hold the constants.
FIRST_SITE = 2

# Past this many sites, bytes outgrow the cache, and neighbours are read from a bit mask for each site.
_MOST_UNPACKED = 2**17

_ONE = np.uint64(1)
_BUFFER_WORDS = STRETCH * LANES // 2


class Sparse(NamedTuple):
    """Each site's neighbours, padded to an even number so that two sums run side by side."""

    starts: np.ndarray  # uint32 for each site, and one more
    neighbours: np.ndarray  # uint32, the neighbour's site times LANES
    couplings: np.ndarray  # float32
    fields: np.ndarray  # float32 for each site
    stretches: np.ndarray  # uint64: the bounds of runs of at most STRETCH sites of one colour


def _cycles(couplings: Couplings, work: Work) -> float:
    """Each colour waits for the one before."""
    return -(-work.replicas // LANES) * (
        11 * len(couplings) + 1.1 * couplings.graph.nnz + 50 * couplings.n_colours + 30
    )


def sparse_layout(parameters: Couplings) -> Layout:
    graph, fields, colours = parameters.graph, parameters.fields, parameters.colours
    # Within a colour no update waits for the last, and equal degrees in a row keep the inner loop predictable.
    lengths = (np.diff(graph.indptr) + 1) // 2 * 2
    order = np.lexsort((lengths, colours))
    n_sites = FIRST_SITE + len(order)
    sites = np.empty(len(order), np.uint32)
    sites[order] = np.arange(FIRST_SITE, n_sites)
    starts = np.concatenate([np.zeros(FIRST_SITE + 1), np.cumsum(lengths[order])]).astype(np.uint32)
    bounds = FIRST_SITE + np.concatenate([[0], np.cumsum(np.bincount(colours))])
    stretches = np.union1d(bounds, np.arange(FIRST_SITE, n_sites, STRETCH)).astype(np.uint64)
    neighbours, couplings = np.zeros(starts[-1], np.uint32), np.zeros(starts[-1], np.float32)
    arrays = Sparse(starts, neighbours, couplings, np.zeros(n_sites, np.float32), stretches)
    arrays.fields[sites] = fields
    _move_rows(graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), graph.data, sites, arrays)
    size, scratch = LANES * max(1, 1024 // n_sites), _BUFFER_WORDS + n_sites // 4 + 1
    return Layout(arrays, sites, n_sites, constants=0, lanes=LANES, block_size=size, scratch_per_block=scratch)


SPARSE = LayoutKind(_cycles, sparse_layout)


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
def _packed_spins(packed: np.ndarray, at: int) -> Any:
    return select(from_bitmask(packed[np.uint64(at) // np.uint64(LANES)], LANES), splat(1.0, np.float32, LANES), -1.0)


def _field_from(spins_at: Any) -> Any:
    @helper
    def field(graph: Sparse, spins: np.ndarray, site: int) -> Any:
        even, odd = splat(graph.fields[site], np.float32, LANES), splat(0.0, np.float32, LANES)
        k, stop = np.uint64(graph.starts[site]), np.uint64(graph.starts[site + _ONE])
        while k < stop:
            even = fma(graph.couplings[k], spins_at(spins, graph.neighbours[k]), even)
            odd = fma(graph.couplings[k + _ONE], spins_at(spins, graph.neighbours[k + _ONE]), odd)
            k += _ONE + _ONE
        return even + odd

    return field


# The field on one site in each lane, from spins of shape (site, lane), int8 or float32; or from their bit masks.
local_field, _packed_field = _field_from(lane_spins), _field_from(_packed_spins)


@implements(sweep, Sparse)
def _sweep(kernel: Sparse, block: Block) -> None:
    n_sites = len(kernel.fields)
    large = n_sites > _MOST_UNPACKED
    locals_ = array_at(block.scratch, 0, STRETCH * LANES, np.float32)
    packed = array_at(block.scratch, 4 * _BUFFER_WORDS, n_sites, np.uint16)
    for group in range(len(block.spins)):
        spins, stream = block.spins[group], open_stream(block.streams, group)
        (gain, weight), offered = lane_gains(block, group), lane_offers(block, group)
        energy = load(block.energy, group * LANES, LANES)
        for site in range(np.uint64(n_sites * large)):
            packed[site] = bitmask(load(spins, site * np.uint64(LANES), LANES) > 0)
        for stretch in range(np.uint64(len(kernel.stretches) - 1)):
            start, stop = kernel.stretches[stretch], kernel.stretches[stretch + _ONE]
            # In cache, fields first and draws after: the CPU overlaps short chains of work better than long ones.
            for site in range(start, start if large else stop):
                store(locals_, (site - start) * np.uint64(LANES), local_field(kernel, spins, site))
            change = splat(0.0, np.float32, LANES)
            for site in range(start, stop):
                if large:
                    local = _packed_field(kernel, packed, site)
                else:
                    local = load(locals_, (site - start) * np.uint64(LANES), LANES)
                odds = local * gain
                if len(block.reference):
                    odds = fma(block.reference[site], weight, odds)
                bits, stream = draw(stream)
                new = redrawn(block, spins, site * np.uint64(LANES), odds, offered, bits)
                change = set_spins(spins, site * np.uint64(LANES), new, local, change)
                if large:
                    packed[site] = bitmask(new > 0.0)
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
