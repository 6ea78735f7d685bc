"""The two rules by which a sweep updates a spin, given the odds w = P(+1) / P(-1) that its neighbours set.

Heat bath (Glauber 1963) makes it +1 with probability w / (1 + w). Metropolis (Metropolis et al. 1953) offers a flip
with probability q, and accepts with the smaller of 1 and the odds of the new value. With q = 1, spins that feel no
field would flip in lockstep for ever, so q rises from 1/2 at infinite temperature to MOST_OFFERED.
"""

from typing import Any

import numpy as np

from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.randomness import SIGN_BIT, log2, uniform, unlikely_odds
from boltzsim.kernels.simd.vectors import fma, reinterpret, select

RULES = ("heat_bath", "metropolis")
MOST_OFFERED = 15 / 16
_ONE_BITS = 0x3F800000


@helper
def heat_bath(log2_odds: Any, bits: Any) -> Any:
    """+1.0 with probability 1 / (1 + 2**-log2_odds), else -1.0.

    The draw decides whether the unlikely value occurs, so small probabilities keep their precision (down to 2**-31),
    nothing overflows and nothing is divided.
    """
    odds, u = unlikely_odds(log2_odds), uniform(bits)
    likely = (reinterpret(log2_odds, np.uint32) & SIGN_BIT) | _ONE_BITS
    return reinterpret(select(fma(u, odds, u) < odds, likely ^ SIGN_BIT, likely), np.float32)


@helper
def logistic_noise(bits: Any) -> Any:
    """The heat bath, drawn ahead: the spin becomes +1 if its log2 odds exceed this."""
    tail = 0.5 * uniform(bits)
    return reinterpret(reinterpret(log2((1.0 - tail) / tail), np.uint32) ^ (bits << 31), np.float32)


@helper
def metropolis(log2_odds: Any, old: Any, offered: Any, bits: Any) -> Any:
    """The float32 spins after a flip of `old` is offered with the chance `offered`."""
    chance = select(log2_odds * old > 0.0, unlikely_odds(log2_odds), 1.0) * offered
    return select(uniform(bits) < chance, 0.0 - old, old)


@helper
def metropolis_noise(old: Any, offered: Any, bits: Any) -> Any:
    """The same, drawn ahead: the spin becomes +1 if its log2 odds exceed this."""
    scaled = uniform(bits) / offered
    return old * select(scaled < 1.0, 0.0 - log2(scaled), -np.inf)
