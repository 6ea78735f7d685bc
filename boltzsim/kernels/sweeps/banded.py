"""Sweeps for lattices, with lanes across the sites of one replica.

With the sites ordered by colour, the neighbours of WIDE consecutive sites lie in a few runs of consecutive sites. Each
run, or band, is then one load, weighted by a pattern of couplings that is zero where a site has no such neighbour.
A spin takes one byte and equal patterns are stored once, so large lattices stay in cache, and one chain is as
efficient as many. Where all parameters are small whole numbers, the arithmetic is in bytes too.
"""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.randomness import close_stream, draw, draw_64, open_stream, unlikely_odds
from boltzsim.kernels.simd.vectors import (
    LANES,
    array_at,
    bitmask,
    convert,
    fma,
    from_bitmask,
    load,
    lookup,
    reinterpret,
    select,
    splat,
    store,
    total,
)
from boltzsim.kernels.sweeps.block import (
    WIDE,
    Block,
    gain_of,
    implements,
    offer_of,
    redrawn,
    refresh,
    row_dot,
    row_odds,
    set_spins,
    spins_at,
    sweep,
)

# The largest local field that a table of 16 probabilities covers.
LARGEST_WHOLE_FIELD = 15
BANDS_AT_ONCE = 4

# Groups of sites that each replica passes before the next one does, while their bands are still in cache.
_TILE = 64
_FIELD_SIZES = np.arange(LANES, dtype=np.float32)


class Banded(NamedTuple):
    """Group g is the WIDE sites from (g + 1) * WIDE. Empty groups at both ends keep every band in bounds."""

    starts: np.ndarray  # uint32: each group's first band, and one more. A group's first band holds its own fields.
    bands: np.ndarray  # uint32 (band, 2): the first site, and where the pattern starts
    patterns: np.ndarray  # float32 (pattern, WIDE)
    fields: np.ndarray  # float32 for each site


class WholeBanded(NamedTuple):
    """The same in int8. A pattern holds -2J, which `&` keeps for a spin of -1 and clears for +1."""

    starts: np.ndarray
    bands: np.ndarray  # each group's are padded to a multiple of BANDS_AT_ONCE
    patterns: np.ndarray  # a group's first holds its local fields when all spins are +1
    fields: np.ndarray


@helper
def _local_fields(graph: Banded, spins: np.ndarray, group: Any) -> Any:
    band, stop = np.uint64(graph.starts[group]), np.uint64(graph.starts[group + np.uint64(1)])
    local = load(graph.patterns, graph.bands[band, 1], WIDE)
    band += np.uint64(1)
    while band < stop:
        neighbours = convert(load(spins, graph.bands[band, 0], WIDE), np.float32)
        local = fma(neighbours, load(graph.patterns, graph.bands[band, 1], WIDE), local)
        band += np.uint64(1)
    return local


@helper
def _whole_band(graph: WholeBanded, spins: np.ndarray, at: Any, band: int) -> Any:
    entries = array_at(graph.bands, 2 * (np.int64(at) + band), 2, np.uint32)
    return load(spins, entries[0], WIDE) & load(graph.patterns, entries[1], WIDE)


@helper
def _whole_local_fields(graph: WholeBanded, spins: np.ndarray, group: Any) -> Any:
    at, stop = np.uint64(graph.starts[group]), np.uint64(graph.starts[group + np.uint64(1)])
    local = load(graph.patterns, array_at(graph.bands, 2 * np.int64(at), 2, np.uint32)[1], WIDE)
    while True:
        for band in range(1, BANDS_AT_ONCE):
            local += _whole_band(graph, spins, at, band)
        at += np.uint64(BANDS_AT_ONCE)
        if at == stop:
            return local
        local += _whole_band(graph, spins, at, 0)


@implements(sweep, Banded)
def _sweep(kernel: Banded, block: Block) -> None:
    groups = len(kernel.starts) - 1
    for tile in range(0, groups, _TILE):
        for replica in range(len(block.spins)):
            spins, stream = block.spins[replica], open_stream(block.streams, replica)
            change, offered = splat(0.0, np.float32, WIDE), offer_of(block, replica)
            for group in range(np.uint64(tile), np.uint64(min(tile + _TILE, groups))):
                site = (np.int64(group) + 1) * WIDE
                local = _local_fields(kernel, spins, group)
                bits, stream = draw_64(stream)
                new = redrawn(block, spins, site, row_odds(block, replica, site, local), offered, bits)
                change = set_spins(spins, site, new, local, change)
            block.energy[replica] += total(convert(change, np.float64))
            close_stream(block.streams, replica, stream)


@helper
def _threshold_byte(block: Block, thresholds: Any, shift: int, sizes: Any, against: Any) -> Any:
    """One byte of each site's threshold. Under Metropolis, a spin `against` its field has the second threshold."""
    byte = lookup(convert(thresholds[0] >> shift, np.uint8), sizes)
    return select(against < 0, np.uint8(thresholds[1] >> shift), byte) if block.metropolis else byte


@helper
def _compare_bytes(block: Block, thresholds: Any, shift: int, sizes: Any, against: Any, stream: Any) -> Any:
    """Draw 16 bits for each site: whether they are below two bytes of its threshold, and whether equal to them."""
    high = _threshold_byte(block, thresholds, shift + 8, sizes, against)
    low = _threshold_byte(block, thresholds, shift, sizes, against)
    first_bits, stream = draw(stream)
    second_bits, stream = draw(stream)
    first, second = reinterpret(first_bits, np.uint8), reinterpret(second_bits, np.uint8)
    level = first == high
    return (first < high) | (level & (second < low)), level & (second == low), stream


@implements(sweep, WholeBanded)
def _whole_sweep(kernel: WholeBanded, block: Block) -> None:
    groups = len(kernel.starts) - 1
    for tile in range(0, groups, _TILE):
        for replica in range(len(block.spins)):
            spins, stream = block.spins[replica], open_stream(block.streams, replica)
            # For each size of field, the chance of the unlikely value as a 32-bit threshold.
            odds = unlikely_odds(load(_FIELD_SIZES, 0, LANES) * gain_of(block, replica))
            offered = offer_of(block, replica)
            chances = odds * offered if block.metropolis else odds / (1.0 + odds)
            thresholds = convert(fma(chances, 2.0**31, 0.5), np.uint32) << 1, np.int64((1.0 - offered) * 2.0**32)
            change = splat(0, np.int16, WIDE)
            for group in range(np.uint64(tile), np.uint64(min(tile + _TILE, groups))):
                site = (np.int64(group) + 1) * WIDE
                local = _whole_local_fields(kernel, spins, group)
                sizes, old = select(local < 0, 0 - local, local), load(spins, site, WIDE)
                # The upper 16 random bits nearly always decide, so the lower are drawn only for a tie. Masks cross
                # the branch as bytes or bits: without AVX-512, LLVM would carry each lane over by itself.
                unlikely, tied, stream = _compare_bytes(block, thresholds, 16, sizes, local ^ old, stream)
                new, ties = select((local < 0) ^ unlikely, splat(-1, np.int8, WIDE), 1), bitmask(tied)
                if ties:
                    below, _, stream = _compare_bytes(block, thresholds, 0, sizes, local ^ old, stream)
                    new = select(from_bitmask(ties & bitmask(below), WIDE), 0 - new, new)
                change += convert(select(new < 0, local, 0) - select(old < 0, local, 0), np.int16)
                store(spins, site, new)
            block.energy[replica] += 2 * total(convert(change, np.int32))
            close_stream(block.streams, replica, stream)


def _refresh_from(local_fields: Any) -> Any:
    def recompute(kernel: Banded, block: Block) -> None:
        for replica in range(len(block.spins)):
            sums = splat(0.0, np.float64, WIDE)
            for group in range(np.uint64(len(kernel.starts) - 1)):
                local = convert(local_fields(kernel, block.spins[replica], group), np.float32)
                spins = convert(spins_at(block, replica, (np.int64(group) + 1) * WIDE), np.float32)
                sums += convert(local * spins, np.float64)
            block.energy[replica] = -0.5 * (
                total(sums) + row_dot(block, replica, kernel.fields, 0, 0, len(kernel.fields))
            )

    return recompute


implements(refresh, Banded)(_refresh_from(_local_fields))
implements(refresh, WholeBanded)(_refresh_from(_whole_local_fields))
