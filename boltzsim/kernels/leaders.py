"""Annealing with an independent set of units, the followers, summed out. One start in each lane.

A unit with many weak neighbours, such as an RBM's hidden unit, is frozen under single flips, because its neighbours
have all adapted to it. With them summed out it moves freely, and the modes that it guards are found.
"""

from typing import Any

import numpy as np

from boltzsim.kernels.jit import helper, kernel
from boltzsim.kernels.lanes import LANES, bitmask, fma, load, select, splat, store
from boltzsim.kernels.randomness import close_stream, draw, heat_bath, log2, open_stream, unlikely_odds
from boltzsim.kernels.sparse import Sparse, local_field

# A product of this many factors of at most 2 cannot overflow.
_FACTORS = 64


@helper
def _size(x: Any) -> Any:
    return select(x < 0.0, 0.0 - x, x)


@helper
def _followers_gain(graph: Sparse, follows: np.ndarray, odds: np.ndarray, site: int, shift: Any) -> Any:
    """The change of Σ log2 cosh over the followers next to `site`, if their log2 odds move by `shift` times J."""
    gain = splat(0.0, np.float32, LANES)
    for start in range(graph.starts[site], graph.starts[site + 1], _FACTORS):
        after, before = splat(1.0, np.float32, LANES), splat(1.0, np.float32, LANES)
        for k in range(start, min(start + _FACTORS, graph.starts[site + 1])):
            if follows[graph.neighbours[k] // LANES]:
                old = load(odds, graph.neighbours[k], LANES)
                new = fma(graph.couplings[k], shift, old)
                gain = fma(0.5, _size(new) - _size(old), gain)
                after, before = fma(after, unlikely_odds(new), after), fma(before, unlikely_odds(old), before)
        gain += log2(after / before)
    return gain


@kernel
def anneal_leaders(
    graph: Sparse,
    follows: np.ndarray,
    spins: np.ndarray,
    odds: np.ndarray,
    gain: float,
    coolings: np.ndarray,
    streams: np.ndarray,
) -> None:
    """One heat-bath sweep of the leaders for each of `coolings`, the power that their marginal is raised to.

    `spins` is float32 (site, lane), ±1 for leaders and 0 for followers; `odds` is scratch of the same shape.
    """
    stream = open_stream(streams, 0)
    for site in range(len(follows)):
        store(odds, site * LANES, local_field(graph, spins, np.uint64(site)) * gain)
    for cooling in coolings:
        for site in range(len(follows)):
            if follows[site]:
                continue
            old = load(spins, site * LANES, LANES)
            shift = old * (-2 * gain)
            for_flip = _followers_gain(graph, follows, odds, site, shift) - old * load(odds, site * LANES, LANES)
            bits, stream = draw(stream)
            flips = heat_bath(for_flip * cooling, bits) > 0.0
            if bitmask(flips):
                store(spins, site * LANES, select(flips, 0.0 - old, old))
                shift = select(flips, shift, 0.0)
                for k in range(graph.starts[site], graph.starts[site + 1]):
                    at = graph.neighbours[k]
                    store(odds, at, fma(graph.couplings[k], shift, load(odds, at, LANES)))
    close_stream(streams, 0, stream)
