"""Metropolis sweeps for finding low energies. They are quick and not exact, so they are never used for sampling.

A spin flips if spin * field is below an exponential random threshold with mean kT / 2. At kT = 0 the energy only falls.
"""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.jit import helper, kernel
from boltzsim.kernels.lanes import LANES, bitmask, convert, fma, load, lowest_bit, reinterpret, select, splat, store
from boltzsim.kernels.randomness import close_stream, draw, open_stream
from boltzsim.kernels.sparse import FIRST_SITE, Sparse, local_field

ROW_STEP = 4 * LANES

_BITS_OF_2_TO_31 = (127 + 31) << 23
_NATS_PER_BIT_STEP = np.log(2) / 2**23


class Rows(NamedTuple):
    """Dense rows of couplings, each stored only from its first to its last entry, in multiples of `ROW_STEP`."""

    starts: np.ndarray  # for each site, and one more
    first_columns: np.ndarray
    couplings: np.ndarray  # float32


@helper
def _thresholds(bits: Any, kT: float) -> Any:
    """-ln(uniform) kT / 2, reading the logarithm off a float's bits, which is within 0.06."""
    logarithm = reinterpret(convert(bits >> 1, np.float32), np.int32)
    return convert(_BITS_OF_2_TO_31 - logarithm, np.float32) * (kT * _NATS_PER_BIT_STEP / 2)


@kernel
def sweep_lanes(graph: Sparse, spins: np.ndarray, streams: np.ndarray, temperatures: np.ndarray) -> bool:
    """One sweep at each temperature of `spins` (site, lane). Returns whether the last one flipped any."""
    stream, flipped = open_stream(streams, 0), np.uint64(0)
    for kT in temperatures:
        flipped = np.uint64(0)
        for site in range(np.uint64(FIRST_SITE), np.uint64(len(graph.fields))):
            bits, stream = draw(stream)
            spin = load(spins, site * np.uint64(LANES), LANES)
            flips = spin * local_field(graph, spins, site) < _thresholds(bits, kT)
            store(spins, site * np.uint64(LANES), select(flips, 0.0 - spin, spin))
            flipped |= bitmask(flips)
    close_stream(streams, 0, stream)
    return bool(flipped)


@helper
def _add_row(rows: Rows, site: int, factor: float, inputs: np.ndarray, at: int) -> None:
    at += rows.first_columns[site] - rows.starts[site]
    for k in range(rows.starts[site], rows.starts[site + 1], ROW_STEP):
        store(inputs, at + k, fma(load(rows.couplings, k, ROW_STEP), factor, load(inputs, at + k, ROW_STEP)))


@kernel
def add_inputs(rows: Rows, spins: np.ndarray, inputs: np.ndarray) -> None:
    """Add to `inputs` the field that the `spins` of each chain put on each other."""
    for site in range(spins.shape[1]):
        for chain in range(len(spins)):
            _add_row(rows, site, spins[chain, site], inputs, chain * spins.shape[1])


@kernel
def sweep_rows(
    rows: Rows, inputs: np.ndarray, spins: np.ndarray, streams: np.ndarray, temperatures: np.ndarray
) -> bool:
    """As `sweep_lanes` for `spins` (chain, site), whose local fields `inputs` are kept, so that only flips cost."""
    stream, flipped = open_stream(streams, 0), False
    n_chains, n_sites = spins.shape
    for kT in temperatures:
        flipped = False
        for first in range(0, n_sites, LANES):
            for chain in range(n_chains):
                bits, stream = draw(stream)
                thresholds, at, waiting = _thresholds(bits, kT), chain * n_sites + first, np.uint64(2**LANES - 1)
                before = load(spins, at, LANES)
                while True:
                    flips = bitmask(before * load(inputs, at, LANES) < thresholds) & waiting
                    if not flips:
                        break
                    lane = lowest_bit(flips)
                    waiting &= np.uint64(2**LANES - 2) << lane
                    site, flipped = first + np.int64(lane), True
                    spins[chain, site] = -spins[chain, site]
                    _add_row(rows, site, 2 * spins[chain, site], inputs, chain * n_sites)
    close_stream(streams, 0, stream)
    return flipped


@kernel
def lane_energies(
    starts: np.ndarray,
    neighbours: np.ndarray,
    couplings: np.ndarray,
    fields: np.ndarray,
    spins: np.ndarray,
    energies: np.ndarray,
) -> None:
    """In float64, for a CSR matrix of couplings and `spins` (unit, lane)."""
    summed = splat(0.0, np.float64, LANES)
    for unit in range(len(fields)):
        local = splat(fields[unit], np.float64, LANES)
        for k in range(starts[unit], starts[unit + 1]):
            if neighbours[k] >= unit:
                break
            local = fma(convert(load(spins, neighbours[k] * LANES, LANES), np.float64), couplings[k], local)
        summed -= local * convert(load(spins, unit * LANES, LANES), np.float64)
    store(energies, 0, summed)


@kernel
def recombine(
    starts: np.ndarray,
    neighbours: np.ndarray,
    couplings: np.ndarray,
    fields: np.ndarray,
    spins: np.ndarray,
    partner: np.ndarray,
    kinds: np.ndarray,
    queue: np.ndarray,
) -> float:
    """Flip each connected region where `spins` differ from `partner`, or from its reverse, if the energy then falls.

    Returns the change in energy. `kinds` and `queue` are scratch space for each unit.
    """
    for unit in range(len(spins)):
        kinds[unit] = spins[unit] * partner[unit]
    change = 0.0
    for first in range(len(spins)):
        kind = kinds[first]
        # A unit's kind is doubled once it has been reached.
        if abs(kind) != 1:
            continue
        queue[0], kinds[first] = first, 2 * kind
        done, size, hold = 0, 1, 0.0
        while done < size:
            unit = queue[done]
            local = fields[unit]
            for k in range(starts[unit], starts[unit + 1]):
                other = neighbours[k]
                if kinds[other] == kind:
                    queue[size], kinds[other] = other, 2 * kind
                    size += 1
                local += couplings[k] * spins[other] * (kinds[other] * kind < 0)
            hold += local * spins[unit]
            done += 1
        if hold < 0:
            change += 2 * hold
            for unit in queue[:size]:
                spins[unit] = -spins[unit]
    return change
