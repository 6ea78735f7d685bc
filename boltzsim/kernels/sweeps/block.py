"""A block of replicas in memory, and the two operations that every layout gives it: `sweep` and `refresh`.

Replica r samples exp(-beta[r] E(s) + reference_weight[r] reference·s). That runs from independent units (beta 0, weight
1) to the model (weight 0). Parameters are scaled to about 1 and rounded to float32; `beta` and `energy` are in those
units, without the offset. A `kernel` is the NamedTuple of arrays in which a layout holds the couplings.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from boltzsim.kernels.simd.bits import spins_up
from boltzsim.kernels.simd.jit import OPTIONS, helper, kernel
from boltzsim.kernels.simd.randomness import GAIN
from boltzsim.kernels.simd.vectors import (
    LANES,
    array_at,
    convert,
    fma,
    from_bitmask,
    load,
    load_beside,
    select,
    splat,
    store,
    total,
)
from boltzsim.kernels.sweeps.rules import MOST_OFFERED, heat_bath, logistic_noise, metropolis, metropolis_noise

# Sites that a kernel with one replica to a row handles at once.
WIDE = 64

# Float32 sums run this many terms before they move into float64.
STRETCH = 64

# Rounding builds up in running energies and inputs, so they are recomputed this often. The count is fixed, so that
# cutting a run into pieces cannot change its bits.
REFRESH_PERIOD = 128

_LARGEST_GAIN = 1e30


class Block(NamedTuple):
    """Replicas that one thread advances together."""

    spins: np.ndarray  # int8 ±1, (group, site, lane): a group is LANES replicas side by side, or one alone
    streams: np.ndarray  # uint32, a stream for each group; replicas side by side own one lane of it each
    beta: np.ndarray  # float64 for each replica, as are the next three
    reference_weight: np.ndarray
    energy: np.ndarray
    reference_overlap: np.ndarray  # reference·s
    reference: np.ndarray  # float32 for each site; empty for the uniform distribution
    inputs: np.ndarray  # float32 (replica, site), for kernels that keep local fields or the like
    scratch: np.ndarray  # uint64, the kernel's own
    metropolis: bool  # the update rule, if not heat bath
    offer_slope: float  # how fast Metropolis's chance of offering a flip rises with beta


def sweep(kernel: Any, block: Block) -> None:
    """Redraw every unit of every replica once, and keep `block.energy` current."""
    raise NotImplementedError("only compiled code can sweep")


def refresh(kernel: Any, block: Block) -> None:
    """Recompute `block.energy`, and whatever else the kernel keeps, from the spins."""
    raise NotImplementedError("only compiled code can refresh")


def implements(operation: Callable[..., Any], kind: type) -> Callable[[Any], Any]:
    """Make the decorated function the `operation` of kernels of class `kind`.

    Dispatch on the class lets loops that are written once be compiled, and cached, for each kernel.
    """

    def register(function: Any) -> Any:
        def choose(kernel, block):  # type: ignore[no-untyped-def]
            return function if kernel.instance_class is kind else None

        overload(operation, jit_options=OPTIONS, strict=False)(choose)
        return function

    return register


@helper
def gain_of(block: Block, replica: int) -> float:
    """What turns the replica's local fields into log2 odds."""
    return np.float32(min(block.beta[replica] * GAIN, _LARGEST_GAIN))  # type: ignore[return-value]


@helper
def lane_gains(block: Block, group: int) -> Any:
    """The same for the replicas of a group, and what does it for the reference."""
    gain, weight = (
        load(block.beta, group * LANES, LANES) * GAIN,
        load(block.reference_weight, group * LANES, LANES) * GAIN,
    )
    return convert(select(gain < _LARGEST_GAIN, gain, _LARGEST_GAIN), np.float32), convert(weight, np.float32)


@helper
def offer_of(block: Block, replica: int) -> float:
    """The chance that Metropolis offers a flip to a spin of this replica."""
    return np.float32(min(0.5 + block.beta[replica] * block.offer_slope, MOST_OFFERED))  # type: ignore[return-value]


@helper
def lane_offers(block: Block, group: int) -> Any:
    offers = fma(load(block.beta, group * LANES, LANES), block.offer_slope, 0.5)
    return convert(select(offers < MOST_OFFERED, offers, MOST_OFFERED), np.float32)


@helper
def redrawn(block: Block, spins: np.ndarray, at: int, log2_odds: Any, offered: Any, bits: Any) -> Any:
    """The new float32 values of the spins from `at` on, by the block's rule."""
    if block.metropolis:
        return metropolis(log2_odds, convert(load_beside(spins, at, bits), np.float32), offered, bits)
    return heat_bath(log2_odds, bits)


@helper
def drawn_ahead(block: Block, replica: int, site: int, bits: Any) -> Any:
    """By the block's rule, the log2 odds above which consecutive spins of one replica become +1."""
    if block.metropolis:
        old = convert(load_beside(block.spins[replica], site, bits), np.float32)
        return metropolis_noise(old, offer_of(block, replica), bits)
    return logistic_noise(bits)


@helper
def row_odds(block: Block, replica: int, site: int, local: Any) -> Any:
    """The log2 odds of consecutive sites of one replica, given their local fields."""
    odds = local * gain_of(block, replica)
    if len(block.reference):
        odds = fma(load_beside(block.reference, site, local), block.reference_weight[replica] * GAIN, odds)
    return odds


@helper
def row_barriers(block: Block, replica: int, site: int, noise: Any) -> Any:
    """The local fields above which consecutive sites of one replica become +1, given the noise that was drawn ahead."""
    if len(block.reference):
        noise = fma(load_beside(block.reference, site, noise), -GAIN * block.reference_weight[replica], noise)
    return noise * (np.float32(1) / gain_of(block, replica))


@helper
def set_spins(spins: np.ndarray, at: int, new: Any, local: Any, change: Any) -> Any:
    """Store float32 spins that feel these local fields. Gives `change` plus the energy that this adds in each lane."""
    change = fma(convert(load_beside(spins, at, new), np.float32) - new, local, change)
    store(spins, at, convert(convert(new, np.int32), np.int8))
    return change


@helper
def spins_at(block: Block, replica: int, site: int) -> Any:
    """WIDE spins of a replica that has a row to itself."""
    return load(block.spins, replica * block.spins.shape[1] + site, WIDE)


@helper
def row_dot(block: Block, replica: int, weights: np.ndarray, offset: int, start: int, stop: int) -> float:
    """Σ weights[offset + site] * spin over a range of sites of a replica that has a row to itself."""
    sums = splat(0.0, np.float64, WIDE)
    for site in range(start, stop, WIDE):
        signed = load(weights, offset + site, WIDE) * convert(spins_at(block, replica, site), np.float32)
        sums += convert(signed, np.float64)
    return total(sums)


@helper
def measure_overlaps(block: Block) -> None:
    """Bring `block.reference_overlap` up to date."""
    groups, n_sites, lanes = block.spins.shape
    for group in range(groups if len(block.reference) else 0):
        if lanes == 1:
            block.reference_overlap[group] = row_dot(block, group, block.reference, 0, 0, n_sites)
            continue
        sums = splat(0.0, np.float64, LANES)
        for start in range(0, n_sites, STRETCH):
            partial = splat(0.0, np.float32, LANES)
            for site in range(start, min(start + STRETCH, n_sites)):
                spin = convert(load(block.spins, (group * n_sites + site) * LANES, LANES), np.float32)
                partial = fma(block.reference[site], spin, partial)
            sums += convert(partial, np.float64)
        store(block.reference_overlap, group * LANES, sums)


@helper
def sum_spins(block: Block, counted: np.ndarray, sums: np.ndarray) -> None:
    """For each replica, the sum of its spins at the sites where the int8 mask `counted` is -1."""
    groups, n_sites, lanes = block.spins.shape
    for group in range(groups):
        if lanes == 1:
            sums[group] = 0
            for start in range(0, n_sites, WIDE * STRETCH):
                wide = splat(0, np.int8, WIDE)
                for site in range(start, min(start + WIDE * STRETCH, n_sites), WIDE):
                    wide += spins_at(block, group, site) & load(counted, site, WIDE)
                sums[group] += total(convert(wide, np.int16))
            continue
        whole = splat(0, np.int32, LANES)
        for start in range(0, n_sites, STRETCH):
            partial = splat(0, np.int8, LANES)
            for site in range(np.uint64(start), np.uint64(min(start + STRETCH, n_sites))):
                partial += load(block.spins, (group * n_sites + np.int64(site)) * LANES, LANES) & counted[site]
            whole += convert(partial, np.int32)
        store(sums, group * LANES, whole)


@helper
def copy_state(block: Block, replica: int, places: np.ndarray, low: int, state: np.ndarray) -> None:
    """Write a replica's spins, with `low` for -1. `places` is each unit's site times the lanes."""
    _, n_sites, lanes = block.spins.shape
    spins = array_at(block.spins, replica // lanes * n_sites * lanes + replica % lanes, n_sites * lanes, np.int8)
    whole = len(places) - len(places) % LANES
    for unit in range(0, whole, LANES):
        store(state, unit, select(from_bitmask(spins_up(spins, places, unit), LANES), splat(1, np.int8, LANES), low))
    for unit in range(whole, len(places)):
        state[unit] = max(spins[places[unit]], low)


@helper
def advance(kernel: Any, block: Block, done: int) -> None:
    """One sweep, the one after `done` others, leaving the energies and overlaps current."""
    sweep(kernel, block)
    if (done + 1) % REFRESH_PERIOD == 0:
        refresh(kernel, block)
    measure_overlaps(block)


@kernel
def restart(kernel: Any, block: Block) -> None:
    """Make a block consistent after its spins, or the kernel's parameters, were set from outside."""
    refresh(kernel, block)
    measure_overlaps(block)


@kernel
def read_states(block: Block, replicas: np.ndarray, places: np.ndarray, states: np.ndarray) -> None:
    for row in range(len(replicas)):
        copy_state(block, replicas[row], places, -1, states[row])


@kernel
def write_states(block: Block, sites: np.ndarray, states: np.ndarray) -> None:
    lanes = block.spins.shape[2]
    for replica in range(len(states)):
        group, lane = np.uint64(replica // lanes), np.uint64(replica % lanes)
        for unit in range(np.uint64(len(sites))):
            block.spins[group, sites[unit], lane] = states[replica, unit]
