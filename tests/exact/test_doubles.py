"""The vector exp and log against NumPy's."""

import numpy as np
from numba import njit

from boltzsim.kernels.simd.doubles import WIDTH, decay, log1p, log_of_split, split
from boltzsim.kernels.simd.vectors import load, store


@njit
def apply(x, results):
    for k in range(0, len(x), WIDTH):
        vector = load(x, k, WIDTH)
        store(results[0], k, decay(vector))
        store(results[1], k, log1p(vector))
        store(results[2], k, log_of_split(*split(vector)))


def test_exp_and_log_are_right_to_the_last_few_bits():
    x = np.concatenate([np.geomspace(1e-300, 700, 4000), np.linspace(0.01, 1, 3996), [0, 709, 1e300, np.inf]])
    results = np.empty((3, len(x)))
    apply(x, results)
    np.testing.assert_allclose(results[0], np.where(x < 708, np.exp(-x), 0), rtol=5e-16)
    np.testing.assert_allclose(results[1, x <= 1], np.log1p(x[x <= 1]), rtol=7e-16)
    np.testing.assert_allclose(results[2, :-4], np.log(x[:-4]), rtol=5e-16, atol=3e-16)
