"""Sweeps that also flip the units of a stiff group together, with one replica in each lane.

A penalty, such as that of a one-hot code, bars every single flip between the states that it allows. Flipping a set S
changes the energy by 2 Σ_{i∈S} s_i f_i - 4 Σ_{i<j∈S} J_ij s_i s_j, with f the local fields, and the penalty cancels.
The sets are pairs, which move the unit that is on, and the whole group, which turns over units that are tied together.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from boltzsim.kernels.graphs.walks import walk_from
from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.randomness import close_stream, draw, open_stream
from boltzsim.kernels.simd.vectors import LANES, array_at, bitmask, convert, fma, load, select, splat, store
from boltzsim.kernels.sweeps.block import Block, implements, lane_gains, refresh, sweep
from boltzsim.kernels.sweeps.layout import Couplings, Layout, LayoutKind, Work
from boltzsim.kernels.sweeps.rules import heat_bath
from boltzsim.kernels.sweeps.sparse import SPARSE, Sparse, lane_spins, local_field, sparse_layout

# A group's couplings are this many times stronger than any that leads out of it.
_SEPARATION = 3
# A larger group must be mostly a clique, as a penalty is and a patch of a cold lattice is not.
_LARGEST_LOOSE_GROUP, _LARGEST_GROUP = 12, 1024


class Joint(NamedTuple):
    plain: Sparse
    starts: np.ndarray  # int64: where each group begins in `members`, and one more
    members: np.ndarray  # int64 sites
    inner: np.ndarray  # float32: each group's square matrix of couplings, one after another
    is_huge: bool  # whether their rounding would soon build up in the running energy


def _stiff_groups(graph: sp.csr_array, weakest: float) -> list[np.ndarray]:
    """Sets of units that couplings over `weakest` bind far more strongly to each other than to the rest."""
    sizes, n = abs(graph.data), graph.shape[0]
    if sizes.max(initial=0) < weakest:
        return []
    rows, columns, strongest = np.arange(n).repeat(np.diff(graph.indptr)), graph.indices, np.zeros(n, np.float32)
    np.maximum.at(strongest, rows, sizes)
    stiff = (sizes >= weakest) & (_SEPARATION * sizes >= np.maximum(strongest[rows], strongest[columns]))
    visits, levels = walk_from(sp.csr_array((sizes[stiff], (rows[stiff], columns[stiff])), graph.shape), 0)
    firsts, group = np.flatnonzero(levels[visits] == 0), np.empty(n, np.intp)
    counts = np.diff(firsts, append=n)
    group[visits] = np.arange(len(firsts)).repeat(counts)
    leaks = (group[rows] != group[columns]) & (_SEPARATION * sizes > strongest[rows])
    is_clique = 2 * np.bincount(group[rows[stiff]], minlength=len(counts)) > counts**2
    kept = (counts > 1) & (counts <= np.where(is_clique, _LARGEST_GROUP, _LARGEST_LOOSE_GROUP))
    kept[group[rows[leaks]]] = False
    return [np.sort(visits[first : first + count]) for first, count in zip(firsts[kept], counts[kept], strict=True)]


@cache
def with_joint_flips(weakest: float) -> LayoutKind:
    """For groups bound by couplings over `weakest`. It does not apply where there are none."""

    def groups_of(couplings: Couplings) -> list[np.ndarray]:
        return _stiff_groups(couplings.graph, weakest)

    def added_cycles(couplings: Couplings) -> float:
        sizes = np.array([len(group) for group in couplings.once(groups_of)])
        return float(np.sum(sizes * (np.log2(sizes) + 1) * (25 + sizes / 2))) if len(sizes) else np.inf

    def cycles(couplings: Couplings, work: Work) -> float:
        return SPARSE.cycles(couplings, work) + -(-work.replicas // LANES) * couplings.once(added_cycles)

    def build(couplings: Couplings) -> Layout:
        plain, groups = couplings.once(sparse_layout), couplings.once(groups_of)
        first, second = (
            np.concatenate([spread(group, len(group)) for group in groups]) for spread in (np.repeat, np.tile)
        )
        starts, members = np.cumsum([0, *map(len, groups)]), plain.sites[np.concatenate(groups)].astype(np.int64)
        inner = np.array(couplings.graph[first, second], np.float32)
        arrays = Joint(plain.kernel, starts, members, inner, bool(abs(inner).max() > 100 * weakest))
        return replace(plain, kernel=arrays, scratch_per_block=plain.scratch_per_block + _LARGEST_GROUP * LANES // 2)

    return LayoutKind(cycles, build)


@helper
def _offer(kernel: Joint, block: Block, lanes: int, group: tuple[int, int, int], flipped: tuple[int, int, int]) -> None:
    """Flip, by heat bath, the members `range(*flipped)` of the group (first member, size, first inner coupling)."""
    (first, size, inner), spins = group, block.spins[lanes]
    fields, members = array_at(block.scratch, 0, size * LANES, np.float32), kernel.members[first : first + size]
    rise, overlap = splat(0.0, np.float32, LANES), splat(0.0, np.float32, LANES)
    for a in range(flipped[0], flipped[1], flipped[2]):
        spin, local = lane_spins(spins, members[a] * LANES), load(fields, a * LANES, LANES)
        for b in range(flipped[0], a, flipped[2]):
            local = fma(-2 * kernel.inner[inner + a * size + b], lane_spins(spins, members[b] * LANES), local)
        rise = fma(spin, local, rise)
        if len(block.reference):
            overlap = fma(block.reference[members[a]], spin, overlap)
    gain, weight = lane_gains(block, lanes)
    bits, stream = draw(open_stream(block.streams, lanes))
    close_stream(block.streams, lanes, stream)
    flips = heat_bath(0.0 - fma(rise, gain, overlap * weight), bits) > 0.0
    if bitmask(flips):
        change = convert(select(flips, rise + rise, 0.0), np.float64)
        store(block.energy, lanes * LANES, load(block.energy, lanes * LANES, LANES) + change)
        for a in range(flipped[0], flipped[1], flipped[2]):
            old = load(spins, members[a] * LANES, LANES)
            store(spins, members[a] * LANES, select(flips, 0 - old, old))
            step = select(flips, convert(old, np.float32) * -2.0, 0.0)
            for b in range(size):
                store(fields, b * LANES, fma(kernel.inner[inner + a * size + b], step, load(fields, b * LANES, LANES)))


@implements(sweep, Joint)
def _sweep(kernel: Joint, block: Block) -> None:
    sweep(kernel.plain, block)
    for lanes in range(len(block.spins)):
        inner = 0
        for index in range(len(kernel.starts) - 1):
            first, size = kernel.starts[index], kernel.starts[index + 1] - kernel.starts[index]
            fields = array_at(block.scratch, 0, size * LANES, np.float32)
            for a in range(size):
                store(
                    fields,
                    a * LANES,
                    local_field(kernel.plain, block.spins[lanes], np.uint64(kernel.members[first + a])),
                )
            # Partners 1, 2, 4, ... places round the group connect all its units in few steps.
            distance = 1
            while 2 * distance <= size:
                for a in range(size):
                    low, high = min(a, (a + distance) % size), max(a, (a + distance) % size)
                    _offer(kernel, block, lanes, (first, size, inner), (low, high + 1, high - low))
                distance *= 2
            _offer(kernel, block, lanes, (first, size, inner), (0, size, 1))
            inner += size * size
    if kernel.is_huge:
        refresh(kernel.plain, block)


@implements(refresh, Joint)
def _refresh(kernel: Joint, block: Block) -> None:
    refresh(kernel.plain, block)
