import numpy as np
import pytest
from numba import njit
from scipy.special import expit

from boltzsim.kernels.simd import randomness
from boltzsim.kernels.simd.vectors import LANES, load, store
from boltzsim.kernels.sweeps import rules


def lanewise(function, *inputs):
    """Apply a helper of one or two vectors to whole arrays."""

    @njit
    def one(x, out):
        for at in range(0, len(x), LANES):
            store(out, at, function(load(x, at, LANES)))

    @njit
    def two(x, y, out):
        for at in range(0, len(x), LANES):
            store(out, at, function(load(x, at, LANES), load(y, at, LANES)))

    out = np.empty(len(inputs[0]), np.float32)
    (one, two)[len(inputs) - 1](*inputs, out)
    return out


def test_streams_are_xoshiro128_plus_plus():
    @njit
    def fill(streams, out):
        stream = randomness.open_stream(streams, 0)
        for row in range(len(out)):
            bits, stream = randomness.draw(stream)
            store(out, row * LANES, bits)

    def rotated(x, k):
        return (x << k) | (x >> (32 - k))

    s = randomness.seed_words(np.random.default_rng(0), randomness.STREAM_SHAPE)
    found = np.empty((50, LANES), np.uint32)
    fill(s, found)
    for row in found:
        assert (row == rotated(s[0] + s[3], 7) + s[0]).all()
        shifted = s[1] << 9
        s[2] ^= s[0]
        s[3] ^= s[1]
        s[1] ^= s[2]
        s[0] ^= s[3]
        s[2] ^= shifted
        s[3] = rotated(s[3], 11)


def test_exp2_and_log2_are_good_to_float32_rounding():
    x = np.linspace(-59, 0, 2**14, dtype=np.float32)
    np.testing.assert_allclose(lanewise(randomness.exp2, x), np.exp2(x.astype(float)), rtol=3e-7)
    y = np.geomspace(1e-20, 1e20, 2**14).astype(np.float32)
    np.testing.assert_allclose(lanewise(randomness.log2, y), np.log2(y.astype(float)), rtol=2e-7, atol=1e-7)


@pytest.mark.parametrize("log2_odds", [0.0, 0.3, -2.5, 12.0])
def test_both_forms_of_the_heat_bath_give_the_logistic_chance(log2_odds):
    # An even sweep through the 2**32 possible draws, with both values of the lowest bit.
    bits = (np.arange(2**20, dtype=np.uint32) // 2 << 13) + 2**12 + (np.arange(2**20, dtype=np.uint32) & 1)
    up = lanewise(rules.heat_bath, np.full(len(bits), log2_odds, np.float32), bits) > 0
    ahead = log2_odds > lanewise(rules.logistic_noise, bits)
    assert [up.mean(), ahead.mean()] == pytest.approx([expit(log2_odds * np.log(2))] * 2, abs=2e-6)
