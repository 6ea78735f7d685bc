"""Cluster updates (Swendsen and Wang 1987) for any signs and fields, each followed by a plain sweep.

A field is a bond to the constant +1 site, whose cluster never flips. Bonds are drawn in lanes, listed without branching
and joined, the smaller site always becoming the root: a textbook union-find loop, which mispredicts on every bond, is
seven times slower.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.simd.bits import LIST_SLACK, append_set_bits, spins_up
from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.randomness import GAIN, close_stream, draw, open_stream, uniform, unlikely_odds
from boltzsim.kernels.simd.vectors import (
    LANES,
    aligned,
    array_at,
    bitmask,
    fma,
    load,
    reinterpret,
    select,
    splat,
    store,
)
from boltzsim.kernels.sweeps.block import WIDE, Block, gain_of, implements, refresh, sweep
from boltzsim.kernels.sweeps.layout import Couplings, Layout, LayoutKind, Work


class Clustered(NamedTuple):
    """Every coupling once, padded to a multiple of LANES, then every site's bond to the constant."""

    plain: Any  # a kernel with one replica to a row, and the constants at sites 0 and 1
    first: np.ndarray  # uint32 sites
    second: np.ndarray
    strengths: np.ndarray  # float32
    n_couplings: int
    has_fields: bool


def with_clusters(plain: LayoutKind) -> LayoutKind:
    def cycles(couplings: Couplings, work: Work) -> float:
        return 1.7 * plain.cycles(couplings, work) + work.replicas * (
            200 + 6 * len(couplings) + 4 * couplings.graph.nnz
        )

    return LayoutKind(cycles, lambda couplings: _layout(couplings.once(plain.build), couplings.graph, couplings.fields))


def _layout(plain: Layout, graph: Any, fields: np.ndarray) -> Layout:
    rows, columns = np.repeat(plain.sites, np.diff(graph.indptr)), plain.sites[graph.indices]
    once = np.flatnonzero(columns < rows)
    once = once[np.argsort(rows[once], kind="stable")]
    n_couplings = -(-len(once) // LANES) * LANES
    first, second, strengths = (
        aligned(np.pad(column[once], (0, n_couplings - len(once) + plain.n_sites)))
        for column in (rows, columns, graph.data)
    )
    first[n_couplings:], strengths[n_couplings:][plain.sites] = np.arange(plain.n_sites), fields
    arrays = Clustered(plain.kernel, first, second, strengths, n_couplings, bool(fields.any()))
    return replace(plain, kernel=arrays, scratch_per_block=(len(first) + LIST_SLACK) // 2 + plain.n_sites)


@helper
def _draw_bonds(graph: Clustered, block: Block, replica: int, active: np.ndarray) -> int:
    """List the bonds that hold, and give their number."""
    spins, stream = block.spins[replica], open_stream(block.streams, replica)
    gain, has_reference, count = gain_of(block, replica), len(block.reference) > 0, 0
    for bond in range(0, len(graph.first) if graph.has_fields or has_reference else graph.n_couplings, LANES):
        strength, site = load(graph.strengths, bond, LANES) * gain, bond - graph.n_couplings
        if site < 0:
            opposed = spins_up(spins, graph.first, bond) ^ spins_up(spins, graph.second, bond)
        else:
            opposed = bitmask(load(spins, site, LANES) < 0)
            if has_reference:
                strength = fma(load(block.reference, site, LANES), block.reference_weight[replica] * GAIN, strength)
        bits, stream = draw(stream)
        satisfied = (bitmask(strength > 0.0) & ~opposed) | (bitmask(strength < 0.0) & opposed)
        holding = satisfied & bitmask(unlikely_odds(strength) < uniform(bits))
        count = append_set_bits(active, count, holding & np.uint64(255), bond)
        count = append_set_bits(active, count, holding >> np.uint64(8), bond + 8)
    close_stream(block.streams, replica, stream)
    return count


@helper
def _join_clusters(graph: Clustered, active: np.ndarray, count: int, parent: np.ndarray) -> None:
    """Leave in `parent` a forest of the clusters, with every parent before its children."""
    for site in range(np.uint64(len(parent))):
        parent[site] = site
    for k in range(np.uint64(count)):
        first, second = graph.first[active[k]], graph.second[active[k]]
        u, v = parent[parent[first]], parent[parent[second]]
        while (parent[u] != u) | (parent[v] != v):
            u, v = parent[u], parent[v]
        parent[max(u, v)] = parent[first] = parent[second] = min(u, v)


@helper
def _flip_clusters(block: Block, replica: int, parent: np.ndarray, coins: np.ndarray) -> None:
    spins, stream = block.spins[replica], open_stream(block.streams, replica)
    for site in range(0, len(coins), WIDE):
        bits, stream = draw(stream)
        store(coins, site, select(reinterpret(bits, np.int8) < 0, splat(-1, np.int8, WIDE), 1))
    close_stream(block.streams, replica, stream)
    coins[0] = coins[1] = 1
    for site in range(np.uint64(len(coins))):
        coins[site] = coins[parent[site]]
    for site in range(0, len(coins), WIDE):
        store(spins, site, load(spins, site, WIDE) * load(coins, site, WIDE))


@implements(sweep, Clustered)
def _sweep(kernel: Clustered, block: Block) -> None:
    n_sites, longest = block.spins.shape[1], len(kernel.first) + LIST_SLACK
    parent = array_at(block.scratch, 0, n_sites, np.uint32)
    active = array_at(block.scratch, n_sites, longest, np.uint32)
    coins = array_at(block.scratch, 4 * (n_sites + longest), n_sites, np.int8)
    for replica in range(len(block.spins)):
        # At infinite temperature the sweep draws every unit afresh.
        if block.beta[replica] > 0:
            _join_clusters(kernel, active, _draw_bonds(kernel, block, replica, active), parent)
            _flip_clusters(block, replica, parent, coins)
    refresh(kernel.plain, block)
    sweep(kernel.plain, block)


@implements(refresh, Clustered)
def _refresh(kernel: Clustered, block: Block) -> None:
    refresh(kernel.plain, block)
