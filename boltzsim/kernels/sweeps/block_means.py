"""One pass over recorded series, for their diagnostics."""

import numpy as np

from boltzsim.kernels.simd.jit import kernel
from boltzsim.kernels.simd.vectors import fma, load, splat, total

_WIDTH = 8


@kernel
def summarise(series: np.ndarray, size: int, means: np.ndarray, squares: np.ndarray) -> None:
    """Take from each chain of a float64 (chain, draw) series its last value. Then fill in the `means` of blocks of
    `size` draws that end with the chain, and the mean of the `squares` in all those blocks."""
    chains, draws = series.shape
    for chain in range(chains):
        row, last, at = series[chain], series[chain, draws - 1], draws % size
        wide_squares, other_squares = splat(0.0, np.float64, _WIDTH), 0.0
        for block in range(means.shape[1]):
            stop, wide_sum, other_sum = at + size, splat(0.0, np.float64, _WIDTH), 0.0
            while at + _WIDTH <= stop:
                values = load(row, at, _WIDTH) - last
                wide_sum, wide_squares = wide_sum + values, fma(values, values, wide_squares)
                at += _WIDTH
            while at < stop:
                value = row[np.uint64(at)] - last
                other_sum, other_squares = other_sum + value, other_squares + value * value
                at += 1
            means[chain, block] = (total(wide_sum) + other_sum) / size
        squares[chain] = (total(wide_squares) + other_squares) / (size * means.shape[1])
