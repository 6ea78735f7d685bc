"""State-by-state sums over a block of energies E[o, i, j] = rows[o, i] + (columns[o, j] + cross[i, j]).

The number of columns is a multiple of `WIDTH`.
"""

import numpy as np

from boltzsim.kernels.simd.doubles import WIDTH, decay
from boltzsim.kernels.simd.jit import kernel
from boltzsim.kernels.simd.vectors import fma, load, select, splat, store, total

MIN_ROWS = 32


@kernel
def row_minima(columns: np.ndarray, cross_transposed: np.ndarray, minima: np.ndarray) -> None:
    """minima[o, i] = min over j of columns[o, j] + cross[i, j]. The number of rows is a multiple of `MIN_ROWS`."""
    n_columns, n_rows = cross_transposed.shape
    for i in range(0, n_rows, MIN_ROWS):
        for o in range(len(columns)):
            lowest = splat(np.inf, np.float64, MIN_ROWS)
            for j in range(n_columns):
                energy = load(cross_transposed, j * n_rows + i, MIN_ROWS) + columns[o, j]
                lowest = select(energy < lowest, energy, lowest)
            store(minima, o * n_rows + i, lowest)


@kernel
def add_weights(
    rows: np.ndarray,
    columns: np.ndarray,
    cross: np.ndarray,
    wanted: np.ndarray,
    floors: np.ndarray,
    beta: float,
    row_classes: np.ndarray,
    row_sums: np.ndarray,
    column_sums: np.ndarray,
    pair_sums: np.ndarray,
) -> tuple[float, float]:
    """Add w = exp(-beta d), d = E - floors[o], to row_sums[o, i], column_sums[o, class of i, j] and pair_sums[i, j].

    Only the rows `wanted[o, i]` count. Returns the sums of w d and of w d².
    """
    n_rows, n_columns = cross.shape
    first_total = second_total = 0.0
    for o in range(len(rows)):
        first = second = splat(0.0, np.float64, WIDTH)
        for i in range(n_rows):
            if not wanted[o, i]:
                continue
            own, floor = rows[o, i], floors[o]
            at_class = (o * column_sums.shape[1] + row_classes[i]) * n_columns
            weights = splat(0.0, np.float64, WIDTH)
            for j in range(0, n_columns, WIDTH):
                at_pair = i * n_columns + j
                excess = load(columns, o * n_columns + j, WIDTH) + load(cross, at_pair, WIDTH) + own - floor
                weight = decay(excess * beta)
                weights += weight
                first = fma(weight, excess, first)
                second = fma(weight * excess, excess, second)
                store(column_sums, at_class + j, load(column_sums, at_class + j, WIDTH) + weight)
                store(pair_sums, at_pair, load(pair_sums, at_pair, WIDTH) + weight)
            row_sums[o, i] += total(weights)
        first_total += total(first)
        second_total += total(second)
    return first_total, second_total
