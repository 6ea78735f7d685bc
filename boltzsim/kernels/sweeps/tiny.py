"""Sweeps for a few chains of at most 32 units, where the wait from one colour to the next is all that counts.

A replica's spins are also one word. Each part of it picks a row of a table, those rows add up to the local fields, and
one comparison with the noise redraws a colour. A row of `block.inputs` holds the next sweep's noise, then that word.
"""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.graphs.colouring import colours_of
from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.randomness import close_stream, draw, draw_32, open_stream
from boltzsim.kernels.simd.vectors import (
    LANES,
    aligned,
    array_at,
    bitmask,
    convert,
    from_bitmask,
    load,
    reinterpret,
    select,
    splat,
    store,
    total,
)
from boltzsim.kernels.sweeps.block import (
    WIDE,
    Block,
    drawn_ahead,
    implements,
    refresh,
    row_barriers,
    sweep,
)
from boltzsim.kernels.sweeps.layout import Couplings, Layout, LayoutKind, Work
from boltzsim.kernels.sweeps.rules import logistic_noise


class OneTable(NamedTuple):
    tables: np.ndarray  # float32 (part of the word, its value, unit); the first includes the fields
    fields: np.ndarray  # float32
    colours: np.ndarray  # uint64, with a bit for each unit of that colour


class TwoTables(OneTable):
    pass


class FourTables(OneTable):
    pass


# For each kind: its tables, the bits that index one, and its lanes.
_SIZES = {OneTable: (1, 10, LANES), TwoTables: (2, 8, LANES), FourTables: (4, 8, 2 * LANES)}


def _cycles(couplings: Couplings, work: Work) -> float:
    if not 0 < len(couplings) <= 2 * LANES:
        return np.inf
    return work.replicas * (20 + 15 * couplings.n_colours) * (1 if len(couplings) <= LANES else 1.7)


def _layout(parameters: Couplings) -> Layout:
    couplings, fields, n_units = parameters.graph.toarray(), parameters.fields, len(parameters)
    masks = np.bincount(colours_of(parameters.graph, most_saturated_first=True), 2.0 ** np.arange(n_units))
    kind = next(kind for kind, (parts, bits, _) in _SIZES.items() if parts * bits >= n_units)
    parts, bits, width = _SIZES[kind]
    fields, rows = np.pad(fields, (0, width - n_units)), np.pad(couplings, (0, width - n_units))[: parts * bits]
    spins = 2.0 * (np.arange(2**bits)[:, None] >> np.arange(bits) & 1) - 1
    tables = np.einsum("vb,pbu->pvu", spins, rows.reshape(parts, bits, width))
    tables[0] += fields
    arrays = kind(aligned(tables, np.float32), aligned(fields, np.float32), masks.astype(np.uint64))
    sites = np.arange(n_units, dtype=np.uint32)
    return Layout(arrays, sites, WIDE, constants=width, lanes=1, block_size=LANES, keeps_inputs=True)


TINY = LayoutKind(_cycles, _layout)


def _implement(kind: type, parts: int, bits: int, width: int) -> None:
    draw_bits, part_mask = draw if width == LANES else draw_32, np.uint64(2**bits - 1 if parts > 1 else 2**64 - 1)

    @helper
    def local_fields(kernel: OneTable, word: Any) -> Any:
        local = load(kernel.tables, np.int64(word & part_mask) * width, width)
        for part in range(1, parts):
            row = np.int64(word >> np.uint64(bits * part) & part_mask)
            local += load(kernel.tables, ((part << bits) + row) * width, width)
        return local

    @helper
    def draw_ahead(block: Block, replica: int) -> None:
        drawn, stream = draw_bits(open_stream(block.streams, replica))
        close_stream(block.streams, replica, stream)
        # Metropolis's noise depends on the temperature, which a swap may yet change, so it keeps the bare bits.
        store(
            block.inputs, replica * WIDE, reinterpret(drawn, np.float32) if block.metropolis else logistic_noise(drawn)
        )

    @helper
    def settle(kernel: OneTable, block: Block, replica: int, word: Any) -> None:
        array_at(block.inputs, replica * WIDE + width, 1, np.uint32)[0] = word
        doubled, on = local_fields(kernel, word) + load(kernel.fields, 0, width), from_bitmask(word, width)
        block.energy[np.uint64(replica)] = 0.5 * total(convert(select(on, 0.0 - doubled, doubled), np.float64))
        with_constant = from_bitmask(word | np.uint64(1 << width), WIDE)
        store(block.spins, replica * WIDE, select(with_constant, splat(1, np.int8, WIDE), -1))

    @implements(sweep, kind)
    def _sweep(kernel: OneTable, block: Block) -> None:
        for replica in range(len(block.spins)):
            noise = load(block.inputs, replica * WIDE, width)
            if block.metropolis:
                noise = drawn_ahead(block, replica, 0, reinterpret(noise, np.uint32))
            barrier = row_barriers(block, np.uint64(replica), 0, noise)
            word = np.uint64(array_at(block.inputs, replica * WIDE + width, 1, np.uint32)[0])
            for index in range(np.uint64(len(kernel.colours))):
                colour = kernel.colours[index]
                own_barrier = select(from_bitmask(colour, width), barrier, np.inf)
                word = word & ~colour | bitmask(local_fields(kernel, word) > own_barrier)
            draw_ahead(block, replica)
            settle(kernel, block, replica, word)

    @implements(refresh, kind)
    def _refresh(kernel: OneTable, block: Block) -> None:
        for replica in range(len(block.spins)):
            draw_ahead(block, replica)
            word = bitmask(load(block.spins, replica * WIDE, width) > 0) & np.uint64(2 ** (parts * bits) - 1)
            settle(kernel, block, replica, word)


for _kind, _sizes in _SIZES.items():
    _implement(_kind, *_sizes)
