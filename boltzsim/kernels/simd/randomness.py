"""Random numbers in lanes, by xoshiro128++ (Blackman and Vigna 2021). A stream is its four state vectors."""

from typing import Any

import numpy as np

from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.vectors import LANES, convert, fma, join, load, reinterpret, select, store

STREAM_SHAPE = (4, LANES)
SIGN_BIT = 0x80000000

# Turns 1 / kT times a spin's local field into the log2 odds of +1 against -1.
GAIN = 2 / np.log(2)

_ROOT_HALF_BITS = 0x3F3504F3
_ROUNDER = 1.5 * 2.0**23
_LOG2_E = 1 / np.log(2)

# A fit of 2**f on [-1/2, 1/2], good to float32 rounding.
_E0, _E1, _E2, _E3, _E4, _E5 = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5]).convert(kind=np.polynomial.Polynomial).coef
)


def seed_words(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Starting states for streams. Among 2**128 states, independent draws do not overlap."""
    return rng.integers(2**32, size=shape, dtype=np.uint32)


@helper
def open_stream(streams: np.ndarray, index: int) -> Any:
    at = index * 4 * LANES
    return (
        load(streams, at, LANES),
        load(streams, at + LANES, LANES),
        load(streams, at + 2 * LANES, LANES),
        load(streams, at + 3 * LANES, LANES),
    )


@helper
def close_stream(streams: np.ndarray, index: int, stream: Any) -> None:
    at = index * 4 * LANES
    store(streams, at, stream[0])
    store(streams, at + LANES, stream[1])
    store(streams, at + 2 * LANES, stream[2])
    store(streams, at + 3 * LANES, stream[3])


@helper
def draw(stream: Any) -> Any:
    """32 random bits in each lane, and the advanced stream."""
    a, b, c, d = stream
    both = a + d
    bits = ((both << 7) | (both >> 25)) + a
    c, d = c ^ a, d ^ b
    return bits, (a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21))


@helper
def draw_32(stream: Any) -> Any:
    """Two draws side by side."""
    first, stream = draw(stream)
    second, stream = draw(stream)
    return join(first, second), stream


@helper
def draw_64(stream: Any) -> Any:
    """Four draws side by side."""
    first, stream = draw_32(stream)
    second, stream = draw_32(stream)
    return join(first, second), stream


@helper
def uniform(bits: Any) -> Any:
    """In (0, 1], with steps of 2**-31 near 0."""
    return fma(convert(bits >> 1, np.float32), 2.0**-31, 2.0**-32)


@helper
def exp2(x: Any) -> Any:
    """2**x for x <= 0, floored at 2**-60."""
    x = select(x > -60.0, x, -60.0)
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    power = fma(fma(fma(fma(fma(_E5, f, _E4), f, _E3), f, _E2), f, _E1), f, _E0)
    return reinterpret(reinterpret(power, np.uint32) + (reinterpret(rounded, np.uint32) << 23), np.float32)


@helper
def log2(x: Any) -> Any:
    """For positive, normal x."""
    exponent = (reinterpret(x, np.int32) - _ROOT_HALF_BITS) >> 23
    mantissa = reinterpret(reinterpret(x, np.int32) - (exponent << 23), np.float32)
    t = (mantissa - 1.0) / (mantissa + 1.0)
    square = t * t
    series = fma(fma(fma(fma(1 / 9, square, 1 / 7), square, 1 / 5), square, 1 / 3), square, 1.0)
    return fma(t * (2 * _LOG2_E), series, convert(exponent, np.float32))


@helper
def unlikely_odds(log2_odds: Any) -> Any:
    """The odds of the less likely value, at most 1."""
    return exp2(reinterpret(reinterpret(log2_odds, np.uint32) | SIGN_BIT, np.float32))
