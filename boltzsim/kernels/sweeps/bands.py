"""Finds the bands of a graph, and lays them out for the sweeps in `banded`."""

from functools import partial

import numpy as np

from boltzsim.kernels.graphs.colouring import sites_by_colour
from boltzsim.kernels.simd.jit import kernel
from boltzsim.kernels.simd.vectors import aligned
from boltzsim.kernels.sweeps.banded import BANDS_AT_ONCE, Banded, WholeBanded
from boltzsim.kernels.sweeps.block import WIDE
from boltzsim.kernels.sweeps.layout import Couplings, Layout, LayoutKind, Work

_MOST_BANDS = 12 * WIDE
# Past this mean number of neighbours a graph is no lattice, and its bands are not looked for.
_LATTICE_DEGREE = 32


class Bands:
    """How a graph falls into bands. `count` is infinite if it does so badly."""

    def __init__(self, couplings: Couplings) -> None:
        graph, self._fields = couplings.graph, couplings.fields
        self.sites, bounds = sites_by_colour(couplings.colours, WIDE, WIDE)
        self.n_sites = int(bounds[-1]) + WIDE
        units = np.full(self.n_sites, -1, np.int32)
        units[self.sites] = np.arange(len(self.sites))
        self._graph = (graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), graph.data, self.sites, units)
        self.starts = np.zeros(self.n_sites // WIDE - 1, np.uint32)
        firsts = np.empty(graph.nnz // 3 + 2 * _MOST_BANDS + len(self.starts), np.uint32)
        regular = _find_bands(*self._graph, self.starts, firsts, np.empty((0, WIDE), np.float32))
        self.firsts = firsts[: self.starts[-1]].copy()
        self.count = len(self.firsts) if regular else np.inf

    def layout(self, whole: bool) -> Layout:
        patterns = np.zeros((len(self.firsts), WIDE), np.float32)
        _find_bands(*self._graph, self.starts, np.empty(len(self.firsts) + _MOST_BANDS, np.uint32), patterns)
        by_site = np.zeros(self.n_sites, np.float32)
        by_site[self.sites] = self._fields
        starts, firsts, own = self.starts, self.firsts, self.starts[:-1]
        patterns[own] = by_site[WIDE:-WIDE].reshape(-1, WIDE)
        if whole:
            patterns = patterns.astype(np.int8)
            all_up = np.add.reduceat(patterns, own.astype(np.intp), dtype=np.int8)
            patterns *= -2
            patterns[own] = all_up
            gaps = -np.diff(starts).astype(np.intp) % BANDS_AT_ONCE
            ends = starts[1:].astype(np.intp).repeat(gaps)
            firsts, patterns = np.insert(firsts, ends, 0), np.insert(patterns, ends, 0, axis=0)
            starts = starts + np.concatenate([[0], np.cumsum(gaps)]).astype(np.uint32)
        distinct, which = _distinct_rows(patterns)
        bands = np.column_stack([firsts, which * WIDE]).astype(np.uint32)
        arrays = (WholeBanded if whole else Banded)(starts, bands, aligned(distinct), aligned(by_site))
        return Layout(arrays, self.sites, self.n_sites, 0, lanes=1, block_size=max(8, 2**15 // self.n_sites))


def _cycles(couplings: Couplings, work: Work, whole: bool) -> float:
    is_lattice = len(couplings) and couplings.graph.nnz <= _LATTICE_DEGREE * len(couplings)
    if not is_lattice or whole and (work.has_reference or not couplings.whole):
        return np.inf
    bands = couplings.once(Bands)
    groups = len(bands.starts) - 1
    return work.replicas * (120 + 11 * groups + 1.8 * bands.count if whole else 80 + 40 * groups + 4.5 * bands.count)


BANDED = LayoutKind(partial(_cycles, whole=False), lambda couplings: couplings.once(Bands).layout(whole=False))
WHOLE = LayoutKind(partial(_cycles, whole=True), lambda couplings: couplings.once(Bands).layout(whole=True))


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
