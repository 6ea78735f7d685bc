"""Sums over a layer of spins that are independent once all the others are fixed.

The others' state is a pair (o, i), and the local field on spin l is outer[o, l] + inner[i, l]. The kernels read `inner`
as [strip, l, lane], so that one strip's table stays in the cache. Results are indexed [o, i].
"""

from functools import lru_cache

import numpy as np

from boltzsim.kernels.simd.doubles import WIDTH, decay, log_of_split, magnitude, split
from boltzsim.kernels.simd.jit import kernel
from boltzsim.kernels.simd.vectors import aligned, fma, load, select, splat, store

STRIP = 32

# A product of this many factors below 2 cannot overflow.
_SAFE_RUN = 512


class LayerFields:
    """The table inner[i, l], for a number of states i that is a power of two."""

    def __init__(self, inner: np.ndarray) -> None:
        self._n_inner, self._n_layer = inner.shape
        self._n_padded = max(len(inner), STRIP)
        strips = aligned(_in_strips(inner).transpose(0, 2, 1))
        self._strips, self._factors = strips, lru_cache(1)(lambda beta: aligned(np.exp(2 * beta * strips)))

    def lowest_energies(self, outer: np.ndarray) -> np.ndarray:
        """-Σ_l |field|."""
        energies = np.empty((len(outer), self._n_padded))
        _lowest_energies(outer, self._strips, energies)
        return energies[:, : self._n_inner]

    def log_products(self, constants: np.ndarray, slopes: np.ndarray, beta: float, run: int) -> np.ndarray:
        """Σ_l ln(constants[o, l] + slopes[o, l] exp(2 beta inner[i, l])), if no `run` of factors can overflow."""
        logs = np.empty((len(slopes), self._n_padded))
        _log_products(constants, slopes, self._factors(beta), run, logs)
        return logs[:, : self._n_inner]

    def excitations(self, outer: np.ndarray, beta: float, means: bool) -> np.ndarray:
        """The layer's ln Z, mean energy and its variance, from its lowest energy; then, if asked, each spin's mean."""
        results = np.empty((3 + means * self._n_layer, len(outer), self._n_padded))
        _excitations(outer, self._strips, beta, results[:3], results[3:])
        return results[..., : self._n_inner]


def count_up(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[k, c]: Σ over states of weights[state, c] P(k spins are up), for independent spins with means[:, state]."""
    weights = _in_strips(weights)
    chances = np.empty((len(weights), len(means) + 1, STRIP))
    _count_distributions(np.ascontiguousarray(_in_strips(means.T).transpose(2, 0, 1)), chances)
    return (chances @ weights).sum(axis=0)


def _in_strips(rows: np.ndarray) -> np.ndarray:
    """[strip, lane, column]. Rows of zeros fill a strip that is too short."""
    rows = np.pad(rows, ((0, STRIP - len(rows)), (0, 0))) if len(rows) < STRIP else rows
    return rows.reshape(len(rows) // STRIP, STRIP, rows.shape[1])


@kernel
def _log_products(constants: np.ndarray, slopes: np.ndarray, inner: np.ndarray, run: int, logs: np.ndarray) -> None:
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
def _lowest_energies(outer: np.ndarray, inner: np.ndarray, sums: np.ndarray) -> None:
    n_strips, n_layer, _ = inner.shape
    for strip in range(n_strips):
        for o in range(len(outer)):
            summed = splat(0.0, np.float64, STRIP)
            for spin in range(n_layer):
                summed -= magnitude(load(inner, (strip * n_layer + spin) * STRIP, STRIP) + outer[o, spin])
            store(sums, (o * n_strips + strip) * STRIP, summed)


@kernel
def _excitations(outer: np.ndarray, inner: np.ndarray, beta: float, results: np.ndarray, means: np.ndarray) -> None:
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
                    likelier = 1.0 / (1.0 + odds)
                    product *= 1.0 + odds
                    mean_gap = gap * odds * likelier
                    excess += mean_gap
                    variance = fma(mean_gap, gap * likelier, variance)
                    if means.size:
                        mean = (1.0 - odds) * likelier
                        store(means, spin * n_states + state, select(field < 0.0, 0.0 - mean, mean))
                product, shift = split(product)
                exponent += shift
            store(results, state, log_of_split(product, exponent))
            store(results, n_states + state, excess)
            store(results, 2 * n_states + state, variance)


@kernel
def _count_distributions(means: np.ndarray, chances: np.ndarray) -> None:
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
