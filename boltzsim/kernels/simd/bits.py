"""Between bit masks and lists of positions, without branches."""

from typing import Any

import numpy as np

from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.vectors import LANES, array_at, convert, load, store

# A list needs room for this many items more than it can come to hold.
LIST_SLACK = 8

_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_SET_BITS = np.argsort(1 - _BYTES, axis=1, kind="stable").astype(np.uint8)
_N_SET_BITS = _BYTES.sum(axis=1).astype(np.uint8)


@helper
def append_set_bits(items: np.ndarray, length: int, byte: Any, first: int) -> int:
    """Append to a uint32 list the positions of a byte's set bits, counted from `first`. Gives the new length."""
    store(items, length, convert(load(_SET_BITS, 8 * np.int64(byte), 8), np.uint32) + np.uint32(first))
    return length + _N_SET_BITS[np.uint64(byte)]


@helper
def spins_up(spins: np.ndarray, sites: np.ndarray, start: int) -> Any:
    """Bit k says whether the spin at `sites[start + k]` is +1, for LANES sites. Scalar loads beat a gather here."""
    flat, weighted = array_at(spins, 0, spins.size, np.int8), 0
    for lane in range(LANES):
        weighted = 2 * weighted + flat[sites[np.uint64(start + LANES - 1 - lane)]]
    return np.uint64((weighted + 2**LANES - 1) >> 1)
