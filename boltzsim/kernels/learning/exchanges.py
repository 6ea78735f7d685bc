"""Moves a unit's 1 to another unit in one step, which single flips cannot do in a one-hot group.

A unit that is on is picked at random and turned off. Then one of all the units that are off is turned on, with a
probability proportional to exp(its input). This is a Gibbs step among the states with the same number of units on:
the down-up walk of Anari, Liu, Oveis Gharan and Vinzant (2019).
"""

import numpy as np

from boltzsim.kernels.learning.adam import padded
from boltzsim.kernels.simd.jit import helper, kernel
from boltzsim.kernels.simd.randomness import exp2
from boltzsim.kernels.simd.vectors import LANES, aligned_zeros, load, select, splat, store, total

_BARRED = -1e30


@helper
def _passing(odds: np.ndarray, level: float) -> int:
    """Where the running sum of `odds` passes `level`."""
    for at in range(0, len(odds), LANES):
        part = total(load(odds, at, LANES))
        if level < part:
            for unit in range(at, at + LANES):
                level -= odds[unit]
                if level < 0:
                    return unit
        else:
            level -= part
    return len(odds) - 1


@kernel
def _exchange(
    inputs: np.ndarray, bars: np.ndarray, weights: np.ndarray, uniforms: np.ndarray, on: np.ndarray, odds: np.ndarray
) -> None:
    """`inputs` and `weights` are in bits. `bars` is 0 for a unit that is off, and hugely negative for all others."""
    n_units, width = len(weights), len(odds)
    for chain in range(len(inputs)):
        own, barred, n_on = inputs[chain], bars[chain], 0
        for unit in range(n_units):
            on[n_on] = unit
            n_on += barred[unit] < 0
        for move in range(uniforms.shape[1] if n_on else 0):
            place = min(int(uniforms[chain, move, 0] * n_on), n_on - 1)
            old, peaks = on[place], splat(_BARRED, np.float32, LANES)
            barred[old] = 0
            for at in range(0, width, LANES):
                without = load(own, at, LANES) - load(weights[old], at, LANES)
                store(own, at, without)
                without += load(barred, at, LANES)
                peaks = select(without > peaks, without, peaks)
            store(odds, 0, peaks)
            peak, sums = odds[0], splat(0.0, np.float32, LANES)
            for lane in range(LANES):
                peak = odds[lane] if odds[lane] > peak else peak
            for at in range(0, width, LANES):
                each = exp2(load(own, at, LANES) + load(barred, at, LANES) - peak)
                store(odds, at, each)
                sums += each
            new = _passing(odds, uniforms[chain, move, 1] * total(sums))
            new = new if barred[new] == 0 else old  # Rounding may carry the search past its end.
            barred[new], on[place] = _BARRED, new
            for at in range(0, width, LANES):
                store(own, at, load(own, at, LANES) + load(weights[new], at, LANES))


def exchanged(
    states: np.ndarray, weights: np.ndarray, biases: np.ndarray, moves: int, rng: np.random.Generator
) -> np.ndarray:
    """Boolean `states` (chain, unit) after this many moves each, under symmetric weights at kT = 1."""
    n_chains, n_units = states.shape
    in_bits = aligned_zeros((n_units, padded(n_units)), np.float32)
    inputs, bars = aligned_zeros((2, n_chains, padded(n_units)), np.float32)
    in_bits[:, :n_units] = weights / np.log(2)
    np.matmul(states.astype(np.float32), in_bits, out=inputs)
    inputs[:, :n_units] += (biases / np.log(2)).astype(np.float32)
    bars[:, :n_units], bars[:, n_units:] = states * np.float32(_BARRED), _BARRED
    scratch = np.empty(n_units + 1, np.int64), aligned_zeros(padded(n_units), np.float32)
    _exchange(inputs, bars, in_bits, rng.random((n_chains, moves, 2), np.float32), *scratch)
    return bars[:, :n_units] < 0
