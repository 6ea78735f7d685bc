"""Sums over a layer of spins that are independent once all the others are fixed.

The others' state is a pair (outer, inner), and the field on spin l is outer[o, l] + inner[strip, l, lane]: inner
states come in strips, so that one strip's table stays in the cache. Results are laid out (outer, inner).
"""

import numpy as np

from boltzsim.kernels.simd.doubles import WIDTH, decay, log_of_split, magnitude, split
from boltzsim.kernels.simd.jit import kernel
from boltzsim.kernels.simd.vectors import fma, load, select, splat, store

STRIP = 32

# A product of this many factors below 2 cannot overflow.
_SAFE_RUN = 512


@kernel
def log_products(constants: np.ndarray, slopes: np.ndarray, inner: np.ndarray, run: int, logs: np.ndarray) -> None:
    """The sum over l of ln(constants + slopes * inner), by products that are rescaled after `run` factors."""
    n_strips, n_layer, _ = inner.shape
    for strip in range(n_strips):
        for o in range(len(slopes)):
            product, exponent = splat(1.0, np.float64, STRIP), splat(0, np.int64, STRIP)
            for start in range(0, n_layer, run):
                for spin in range(np.uint64(start), np.uint64(min(start + run, n_layer))):
                    factor = load(inner, (strip * n_layer + np.int64(spin)) * STRIP, STRIP)
                    product *= fma(factor, slopes[o, spin], constants[o, spin])
                product, shift = split(product)
                exponent += shift
            store(logs, (o * n_strips + strip) * STRIP, log_of_split(product, exponent))


@kernel
def field_magnitudes(outer: np.ndarray, inner: np.ndarray, sums: np.ndarray) -> None:
    """The sum of |field|, which is minus the layer's lowest energy."""
    n_strips, n_layer, _ = inner.shape
    for strip in range(n_strips):
        for o in range(len(outer)):
            summed = splat(0.0, np.float64, STRIP)
            for spin in range(n_layer):
                summed += magnitude(load(inner, (strip * n_layer + spin) * STRIP, STRIP) + outer[o, spin])
            store(sums, (o * n_strips + strip) * STRIP, summed)


@kernel
def excitations(outer: np.ndarray, inner: np.ndarray, beta: float, results: np.ndarray, means: np.ndarray) -> None:
    """Measured from the layer's lowest energy: its ln Z, mean energy and energy variance, in `results[0:3]`.

    Unless it is empty, `means[l]` gets the mean of spin l.
    """
    n_strips, n_layer, _ = inner.shape
    n_states = results[0].size
    for first in range(0, n_strips * STRIP, WIDTH):
        at_inner = first // STRIP * n_layer * STRIP + first % STRIP
        for o in range(len(outer)):
            state = o * n_strips * STRIP + first
            product, exponent = splat(1.0, np.float64, WIDTH), splat(0, np.int64, WIDTH)
            excess = variance = splat(0.0, np.float64, WIDTH)
            for start in range(0, n_layer, _SAFE_RUN):
                for spin in range(start, min(start + _SAFE_RUN, n_layer)):
                    field = load(inner, at_inner + spin * STRIP, WIDTH) + outer[o, spin]
                    gap = 2.0 * magnitude(field)
                    odds = decay(gap * beta)
                    aligned = 1.0 / (1.0 + odds)
                    product *= 1.0 + odds
                    mean_gap = gap * odds * aligned
                    excess += mean_gap
                    variance = fma(mean_gap, gap * aligned, variance)
                    if means.size:
                        mean = (1.0 - odds) * aligned
                        store(means, spin * n_states + state, select(field < 0.0, 0.0 - mean, mean))
                product, shift = split(product)
                exponent += shift
            store(results, state, log_of_split(product, exponent))
            store(results, n_states + state, excess)
            store(results, 2 * n_states + state, variance)


@kernel
def count_distributions(means: np.ndarray, chances: np.ndarray) -> None:
    """chances[strip, k, lane]: that k of the independent spins with `means[:, strip, lane]` are up."""
    n_spins, n_strips, _ = means.shape
    for strip in range(n_strips):
        at = strip * (n_spins + 1) * STRIP
        store(chances, at, splat(1.0, np.float64, STRIP))
        for spin in range(n_spins):
            up = fma(load(means, (spin * n_strips + strip) * STRIP, STRIP), 0.5, 0.5)
            below = splat(0.0, np.float64, STRIP)
            for count in range(spin + 1):
                here = load(chances, at + count * STRIP, STRIP)
                # The tiny term keeps the tails from becoming slow subnormal numbers.
                store(chances, at + count * STRIP, fma(up, below - here, here) + 1e-200)
                below = here
            store(chances, at + (spin + 1) * STRIP, up * below)
