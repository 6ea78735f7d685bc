"""Swendsen-Wang updates for any signs and fields, each followed by a heat-bath sweep.

A field is a bond to the constant +1 site, whose cluster never flips. Bonds are drawn in lanes and kept as bit masks.
Each lane then lists its bonds without branching and joins them, the smaller site always becoming the root: a textbook
union-find loop, which mispredicts on every bond, is seven times slower.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.chains import Block, Layout, implements, lane_gains, refresh, sweep
from boltzsim.kernels.jit import helper
from boltzsim.kernels.lanes import LANES, array_at, bitmask, fma, from_bitmask, load, select, store
from boltzsim.kernels.randomness import close_stream, draw, exp2, open_stream, uniform
from boltzsim.kernels.sparse import FIRST_SITE, Sparse, lane_spins


class Clustered(NamedTuple):
    """Every coupling once, then every site's bond to the constant."""

    sparse: Sparse
    first: np.ndarray  # uint32 sites
    second: np.ndarray
    strengths: np.ndarray  # float32
    n_couplings: int
    has_fields: bool


def cluster_cycles(n_units: int, n_entries: int, replicas: int) -> float:
    """Estimated CPU cycles that the cluster update adds to one sweep of all replicas."""
    return replicas * (6 * n_units + 3 * n_entries) + -(-replicas // LANES) * 5 * n_entries


def clustered_layout(plain: Layout) -> Layout:
    """Add cluster updates to a sparse layout."""
    sparse = plain.kernel
    rows = np.repeat(np.arange(plain.n_sites, dtype=np.uint32), np.diff(sparse.starts))
    columns = sparse.neighbours // np.uint32(LANES)
    once = (columns < rows) & (sparse.couplings != 0)
    free = np.arange(FIRST_SITE, plain.n_sites, dtype=np.uint32)
    arrays = Clustered(
        sparse,
        np.concatenate([rows[once], free]),
        np.concatenate([columns[once], np.zeros_like(free)]),
        np.concatenate([sparse.couplings[once], sparse.fields[free]]),
        int(once.sum()),
        bool(sparse.fields.any()),
    )
    return replace(plain, kernel=arrays, scratch_per_block=len(arrays.first) + 2 * plain.n_sites + 1)


@helper
def _join_clusters(graph: Clustered, bonds: np.ndarray, lane: Any, active: np.ndarray, parent: np.ndarray) -> None:
    """Leave in `parent` a forest of the lane's clusters, with every parent before its children."""
    count = np.uint64(0)
    for bond in range(np.uint64(len(bonds))):
        active[count] = bond
        count += (bonds[bond] >> lane) & np.uint64(1)
    for site in range(np.uint64(len(parent))):
        parent[site] = site
    for k in range(count):
        first, second = graph.first[active[k]], graph.second[active[k]]
        u, v = parent[parent[first]], parent[parent[second]]
        while (parent[u] != u) | (parent[v] != v):
            u, v = parent[u], parent[v]
        parent[max(u, v)] = parent[first] = parent[second] = min(u, v)


@implements(sweep, Clustered)
def _sweep(kernel: Clustered, block: Block) -> None:
    n_sites, pulled = block.spins.shape[1], len(block.reference) > 0
    n_bonds = len(kernel.first) if kernel.has_fields or pulled else kernel.n_couplings
    active = array_at(block.scratch, 0, n_bonds + 1, np.uint32)
    parent = array_at(block.scratch, n_bonds + 1, n_sites, np.uint32)
    halves = 2 * (n_bonds + 1 + n_sites)
    bonds = array_at(block.scratch, halves, n_bonds, np.uint16)
    coins = array_at(block.scratch, halves + n_bonds, n_sites, np.uint16)
    flips = array_at(block.scratch, halves + n_bonds + n_sites, n_sites, np.uint16)

    for group in range(len(block.spins)):
        spins, stream = block.spins[group], open_stream(block.streams, group)
        gain, pull = lane_gains(block, group)
        for bond in range(np.uint64(n_bonds)):
            strength = kernel.strengths[bond] * gain
            if pulled and bond >= kernel.n_couplings:
                strength = fma(block.reference[kernel.first[bond]], pull, strength)
            satisfied = strength * lane_spins(spins, kernel.first[bond] * LANES)
            satisfied *= lane_spins(spins, kernel.second[bond] * LANES)
            bits, stream = draw(stream)
            broken = exp2(0.0 - select(satisfied > 0.0, satisfied, 0.0))
            bonds[bond] = bitmask((broken < uniform(bits)) & (satisfied > 0.0))
        for site in range(np.uint64(n_sites)):
            bits, stream = draw(stream)
            coins[site], flips[site] = bitmask(bits >= 2**31), 0
        coins[0] = coins[1] = 0
        close_stream(block.streams, group, stream)

        for lane in range(np.uint64(LANES)):
            # Idle lanes, and replicas at infinite temperature, need no clusters: the sweep draws them afresh.
            if block.beta[group * LANES + np.int64(lane)] > 0:
                _join_clusters(kernel, bonds, lane, active, parent)
                for site in range(np.uint64(n_sites)):
                    parent[site] = parent[parent[site]]
                    flips[site] |= coins[parent[site]] & (np.uint64(1) << lane)
        for site in range(n_sites):
            old = load(spins, site * LANES, LANES)
            store(spins, site * LANES, select(from_bitmask(flips[site], LANES), 0 - old, old))
    refresh(kernel.sparse, block)
    sweep(kernel.sparse, block)


@implements(refresh, Clustered)
def _refresh(kernel: Clustered, block: Block) -> None:
    refresh(kernel.sparse, block)
