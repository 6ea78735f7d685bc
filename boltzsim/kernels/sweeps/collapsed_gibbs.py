"""Collapsed Gibbs sampling (Liu 1994): an independent set of units is summed out, and the others are annealed.

A unit with many weak neighbours, such as an RBM's hidden unit, is frozen under single flips, because its neighbours
have all adapted to it. With them summed out it moves freely, and the modes that it guards are found. The marginal is no
pairwise energy, so the shared sweeps cannot sample it.
"""

from typing import Any

import numpy as np

from boltzsim.kernels.simd.jit import helper, kernel
from boltzsim.kernels.simd.randomness import (
    GAIN,
    STREAM_SHAPE,
    close_stream,
    draw,
    log2,
    open_stream,
    seed_words,
    unlikely_odds,
)
from boltzsim.kernels.simd.vectors import LANES, bitmask, fma, load, select, splat, store
from boltzsim.kernels.sweeps.layout import Couplings
from boltzsim.kernels.sweeps.mean_field import in_lanes
from boltzsim.kernels.sweeps.rules import heat_bath
from boltzsim.kernels.sweeps.sparse import Sparse, local_field, sparse_layout

# A product of this many factors of at most 2 cannot overflow.
_FACTORS = 64


@helper
def _size(x: Any) -> Any:
    return select(x < 0.0, 0.0 - x, x)


@helper
def _summed_gain(graph: Sparse, summed: np.ndarray, odds: np.ndarray, site: int, shift: Any) -> Any:
    """The change of Σ log2 cosh over the summed units next to `site`, if their log2 odds move by `shift` times J."""
    gain = splat(0.0, np.float32, LANES)
    for start in range(graph.starts[site], graph.starts[site + 1], _FACTORS):
        after, before = splat(1.0, np.float32, LANES), splat(1.0, np.float32, LANES)
        for k in range(start, min(start + _FACTORS, graph.starts[site + 1])):
            if summed[graph.neighbours[k] // LANES]:
                old = load(odds, graph.neighbours[k], LANES)
                new = fma(graph.couplings[k], shift, old)
                gain = fma(0.5, _size(new) - _size(old), gain)
                after, before = fma(after, unlikely_odds(new), after), fma(before, unlikely_odds(old), before)
        gain += log2(after / before)
    return gain


def anneal_collapsed(
    couplings: Couplings,
    starts: np.ndarray,
    summed: np.ndarray,
    beta: float,
    powers: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Make a heat-bath sweep of the marginal raised to each of `powers`. Gives ±1 rows, with 0 for `summed` units."""
    layout, rows = couplings.once(sparse_layout), (starts * ~summed).astype(np.float32)
    is_summed, streams = np.ones(layout.n_sites, bool), seed_words(rng, STREAM_SHAPE)
    is_summed[layout.sites] = summed
    for lanes in in_lanes(layout, rows):
        _anneal(layout.kernel, is_summed, lanes, np.empty_like(lanes), min(beta * GAIN, 1e12), powers, streams)
    return rows


@kernel
def _anneal(
    graph: Sparse,
    summed: np.ndarray,
    spins: np.ndarray,
    odds: np.ndarray,
    gain: float,
    powers: np.ndarray,
    streams: np.ndarray,
) -> None:
    stream = open_stream(streams, 0)
    for site in range(len(summed)):
        store(odds, site * LANES, local_field(graph, spins, np.uint64(site)) * gain)
    for power in powers:
        for site in range(len(summed)):
            if summed[site]:
                continue
            old = load(spins, site * LANES, LANES)
            shift = old * (-2 * gain)
            for_flip = _summed_gain(graph, summed, odds, site, shift) - old * load(odds, site * LANES, LANES)
            bits, stream = draw(stream)
            flips = heat_bath(for_flip * power, bits) > 0.0
            if bitmask(flips):
                store(spins, site * LANES, select(flips, 0.0 - old, old))
                shift = select(flips, shift, 0.0)
                for k in range(graph.starts[site], graph.starts[site + 1]):
                    at = graph.neighbours[k]
                    store(odds, at, fma(graph.couplings[k], shift, load(odds, at, LANES)))
    close_stream(streams, 0, stream)
