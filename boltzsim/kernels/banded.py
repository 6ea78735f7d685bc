"""Heat-bath sweeps for lattices, with lanes across the sites of one replica.

With the sites ordered by colour, the neighbours of WIDE consecutive sites lie in a few runs of consecutive sites. Each
run, or band, is then one load, weighted by a pattern of couplings that is zero where a site has no such neighbour.
A spin takes one byte and equal patterns are stored once, so large lattices stay in cache, and one chain is as
efficient as many. Where all parameters are small whole numbers, the arithmetic is in bytes too.
"""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.chains import (
    WIDE,
    Block,
    Layout,
    gain_of,
    implements,
    refresh,
    row_dot,
    row_odds,
    spins_at,
    sweep,
)
from boltzsim.kernels.colouring import sites_by_colour
from boltzsim.kernels.jit import helper, kernel
from boltzsim.kernels.lanes import (
    LANES,
    aligned,
    array_at,
    bitmask,
    convert,
    fma,
    load,
    lookup,
    reinterpret,
    select,
    splat,
    store,
    total,
)
from boltzsim.kernels.randomness import close_stream, draw, draw_64, heat_bath, open_stream, unlikely_odds

# The largest local field that a table of 16 probabilities covers.
LARGEST_WHOLE_FIELD = 15

# Groups of sites that each replica passes before the next one does, while their bands are still in cache.
_TILE = 64
_MOST_BANDS = 12 * WIDE
_BANDS_AT_ONCE = 4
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
    bands: np.ndarray  # each group's are padded to a multiple of _BANDS_AT_ONCE
    patterns: np.ndarray  # a group's first holds its local fields when all spins are +1
    fields: np.ndarray


class Bands:
    """How a graph falls into bands. `count` is infinite if it does so badly."""

    def __init__(self, graph: Any, colours: np.ndarray) -> None:
        self.sites, bounds = sites_by_colour(colours, WIDE, WIDE)
        self.n_sites = int(bounds[-1]) + WIDE
        units = np.full(self.n_sites, -1, np.int32)
        units[self.sites] = np.arange(len(self.sites))
        self._graph = (graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), graph.data, self.sites, units)
        self.starts = np.zeros(self.n_sites // WIDE - 1, np.uint32)
        firsts = np.empty(graph.nnz // 3 + 2 * _MOST_BANDS + len(self.starts), np.uint32)
        regular = _find_bands(*self._graph, self.starts, firsts, np.empty((0, WIDE), np.float32))
        self.firsts = firsts[: self.starts[-1]].copy()
        self.count = len(self.firsts) if regular else np.inf

    def cycles(self, replicas: int, whole: bool) -> float:
        """Estimated CPU cycles for one sweep of all replicas."""
        groups = len(self.starts) - 1
        return replicas * (120 + 11 * groups + 1.8 * self.count if whole else 80 + 40 * groups + 4.5 * self.count)

    def layout(self, fields: np.ndarray, whole: bool) -> Layout:
        patterns = np.zeros((len(self.firsts), WIDE), np.float32)
        _find_bands(*self._graph, self.starts, np.empty(len(self.firsts) + _MOST_BANDS, np.uint32), patterns)
        by_site = np.zeros(self.n_sites, np.float32)
        by_site[self.sites] = fields
        starts, firsts, own = self.starts, self.firsts, self.starts[:-1]
        patterns[own] = by_site[WIDE:-WIDE].reshape(-1, WIDE)
        if whole:
            patterns = patterns.astype(np.int8)
            all_up = np.add.reduceat(patterns, own.astype(np.intp), dtype=np.int8)
            patterns *= -2
            patterns[own] = all_up
            gaps = -np.diff(starts).astype(np.intp) % _BANDS_AT_ONCE
            ends = starts[1:].astype(np.intp).repeat(gaps)
            firsts, patterns = np.insert(firsts, ends, 0), np.insert(patterns, ends, 0, axis=0)
            starts = starts + np.concatenate([[0], np.cumsum(gaps)]).astype(np.uint32)
        distinct, which = _distinct_rows(patterns)
        bands = np.column_stack([firsts, which * WIDE]).astype(np.uint32)
        arrays = (WholeBanded if whole else Banded)(starts, bands, aligned(distinct), aligned(by_site))
        return Layout(arrays, self.sites, self.n_sites, 0, lanes=1, block_size=max(8, 2**15 // self.n_sites))


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different rows in order of first appearance, and which of them each row is."""
    index: dict[bytes, int] = {}
    which = [index.setdefault(row, len(index)) for row in rows.view(f"V{rows[0].nbytes}").ravel().tolist()]
    return np.frombuffer(b"".join(index), rows.dtype).reshape(-1, WIDE), np.array(which)


@kernel
def _find_bands(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    sites: np.ndarray,
    units: np.ndarray,
    starts: np.ndarray,
    firsts: np.ndarray,
    patterns: np.ndarray,
) -> bool:
    """List each group's bands, and fill `patterns` unless it is empty. False if there are too many."""
    count = 0
    for group in range(len(starts) - 1):
        own = count
        if own + _MOST_BANDS > len(firsts):
            return False
        firsts[own] = (group + 1) * WIDE
        count += 1
        for lane in range(WIDE):
            unit = units[(group + 1) * WIDE + lane]
            if unit < 0:
                break
            for k in range(rows[unit], rows[unit + 1]):
                first, band = sites[columns[k]] - lane, own + 1
                while band < count and firsts[band] != first:
                    band += 1
                if band == count:
                    if count - own == _MOST_BANDS:
                        return False
                    firsts[band] = first
                    count += 1
                if len(patterns):
                    patterns[band, lane] = values[k]
        starts[group + 1] = count
    return True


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
        for band in range(1, _BANDS_AT_ONCE):
            local += _whole_band(graph, spins, at, band)
        at += np.uint64(_BANDS_AT_ONCE)
        if at == stop:
            return local
        local += _whole_band(graph, spins, at, 0)


@implements(sweep, Banded)
def _sweep(kernel: Banded, block: Block) -> None:
    groups = len(kernel.starts) - 1
    for tile in range(0, groups, _TILE):
        for replica in range(len(block.spins)):
            spins, stream = block.spins[replica], open_stream(block.streams, replica)
            change = splat(0.0, np.float32, WIDE)
            for group in range(np.uint64(tile), np.uint64(min(tile + _TILE, groups))):
                site = (np.int64(group) + 1) * WIDE
                local = _local_fields(kernel, spins, group)
                bits, stream = draw_64(stream)
                new = heat_bath(row_odds(block, replica, site, local), bits)
                change = fma(convert(load(spins, site, WIDE), np.float32) - new, local, change)
                store(spins, site, convert(convert(new, np.int32), np.int8))
            block.energy[replica] += total(convert(change, np.float64))
            close_stream(block.streams, replica, stream)


@helper
def _compare_bytes(thresholds: Any, shift: int, sizes: Any, stream: Any) -> Any:
    """Draw 16 bits for each site: whether they are below two bytes of its threshold, and whether equal to them."""
    high = lookup(convert(thresholds >> (shift + 8), np.uint8), sizes)
    low = lookup(convert(thresholds >> shift, np.uint8), sizes)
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
            thresholds = convert(fma(odds / (1.0 + odds), 2.0**31, 0.5), np.uint32) << 1
            change = splat(0, np.int16, WIDE)
            for group in range(np.uint64(tile), np.uint64(min(tile + _TILE, groups))):
                site = (np.int64(group) + 1) * WIDE
                local = _whole_local_fields(kernel, spins, group)
                sizes = select(local < 0, 0 - local, local)
                # The upper 16 random bits nearly always decide, so the lower are drawn only for a tie.
                unlikely, tied, stream = _compare_bytes(thresholds, 16, sizes, stream)
                if bitmask(tied):
                    below, _, stream = _compare_bytes(thresholds, 0, sizes, stream)
                    unlikely |= tied & below
                down = (local < 0) ^ unlikely
                old = load(spins, site, WIDE)
                change += convert(select(down, local, 0) - select(old < 0, local, 0), np.int16)
                store(spins, site, select(down, splat(-1, np.int8, WIDE), 1))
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
