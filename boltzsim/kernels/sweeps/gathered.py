"""Sweeps over any coupling graph for few chains, with lanes across the sites of one replica.

A group is LANES sites of one colour and of about the same degree. Its row k holds the k-th neighbour of each.
"""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.graphs.colouring import sites_by_colour
from boltzsim.kernels.simd.bits import spins_up
from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.randomness import close_stream, draw, open_stream
from boltzsim.kernels.simd.vectors import LANES, aligned_zeros, convert, from_bitmask, load, select, splat, total
from boltzsim.kernels.sweeps.bands import BANDED
from boltzsim.kernels.sweeps.block import (
    STRETCH,
    WIDE,
    Block,
    implements,
    offer_of,
    redrawn,
    refresh,
    row_odds,
    set_spins,
    sweep,
)
from boltzsim.kernels.sweeps.layout import Couplings, Layout, LayoutKind, Work


class Gathered(NamedTuple):
    """Group g is the LANES sites from g * LANES. Group 0 holds the constants, and is never redrawn."""

    starts: np.ndarray  # int64: where each group's rows start, and one more
    neighbours: np.ndarray  # uint32 sites, row after row
    couplings: np.ndarray  # float32, and 0 where a site has no more neighbours
    fields: np.ndarray  # float32 for each site


class Groups:
    """How a graph falls into groups."""

    def __init__(self, couplings: Couplings) -> None:
        self.degrees, colours = np.diff(couplings.graph.indptr), couplings.colours
        by_degree, self.sites = np.argsort(-self.degrees, kind="stable"), np.empty(len(colours), np.uint32)
        self.sites[by_degree], bounds = sites_by_colour(colours[by_degree], LANES, LANES)
        degrees = np.zeros(bounds[-1], np.int64)
        degrees[self.sites] = self.degrees
        self.starts = LANES * np.concatenate([[0], np.cumsum(degrees[::LANES])])


def _cycles(couplings: Couplings, work: Work) -> float:
    # Groups are not worth finding where lanes of replicas are sure to be full, or where bands do well.
    size = len(couplings) + couplings.graph.nnz
    if (
        not size
        or (work.replicas >= LANES and not work.cluster)
        or BANDED.cycles(couplings, work) <= work.replicas * size / 2
    ):
        return np.inf
    starts = couplings.once(Groups).starts
    return work.replicas * (150 + 22 * len(starts) + 0.65 * int(starts[-1]))


def _layout(parameters: Couplings) -> Layout:
    graph, groups = parameters.graph, parameters.once(Groups)
    starts, sites = groups.starts, groups.sites
    n_sites = -(-(len(starts) - 1) * LANES // WIDE) * WIDE
    neighbours, couplings = aligned_zeros(starts[-1], np.uint32), aligned_zeros(starts[-1], np.float32)
    arrays = Gathered(starts, neighbours, couplings, aligned_zeros(n_sites, np.float32))
    first = starts[sites // LANES] + sites % LANES
    at = np.repeat(first - LANES * graph.indptr[:-1].astype(np.int64), groups.degrees) + LANES * np.arange(graph.nnz)
    arrays.neighbours[at], arrays.couplings[at] = sites[graph.indices], graph.data
    arrays.fields[sites] = parameters.fields
    return Layout(arrays, sites, n_sites, 0, lanes=1, block_size=8)


GATHERED = LayoutKind(_cycles, _layout)


@helper
def _local_fields(graph: Gathered, spins: np.ndarray, group: int) -> Any:
    local = load(graph.fields, group * LANES, LANES)
    row, stop = graph.starts[np.uint64(group)], graph.starts[np.uint64(group + 1)]
    while row < stop:
        couplings = load(graph.couplings, row, LANES)
        local = select(
            from_bitmask(spins_up(spins, graph.neighbours, row), LANES), local + couplings, local - couplings
        )
        row += LANES
    return local


@implements(sweep, Gathered)
def _sweep(kernel: Gathered, block: Block) -> None:
    groups = len(kernel.starts) - 1
    for tile in range(1, groups, STRETCH):
        for replica in range(len(block.spins)):
            spins, stream = block.spins[replica], open_stream(block.streams, replica)
            change, offered = splat(0.0, np.float32, LANES), offer_of(block, replica)
            for group in range(tile, min(tile + STRETCH, groups)):
                local, site = _local_fields(kernel, spins, group), group * LANES
                bits, stream = draw(stream)
                new = redrawn(block, spins, site, row_odds(block, replica, site, local), offered, bits)
                change = set_spins(spins, site, new, local, change)
            block.energy[replica] += total(convert(change, np.float64))
            close_stream(block.streams, replica, stream)


@implements(refresh, Gathered)
def _refresh(kernel: Gathered, block: Block) -> None:
    for replica in range(len(block.spins)):
        spins, twice = block.spins[replica], splat(0.0, np.float64, LANES)
        for group in range(1, len(kernel.starts) - 1):
            doubled_field = _local_fields(kernel, spins, group) + load(kernel.fields, group * LANES, LANES)
            twice -= convert(doubled_field * convert(load(spins, group * LANES, LANES), np.float32), np.float64)
        block.energy[replica] = 0.5 * total(twice)
