"""State-by-state sums over the energies E[o, i, j] = rows[o, i] + (columns[o, j] + cross[i, j])."""

from typing import Any

import numpy as np

from boltzsim.kernels.simd.doubles import WIDTH, decay
from boltzsim.kernels.simd.jit import kernel
from boltzsim.kernels.simd.vectors import aligned, aligned_zeros, fma, load, select, splat, store, total

_ROWS_AT_ONCE = 32


class CrossTerm:
    """cross[i, j], whose sides are powers of two. A side too short to fill a vector is repeated."""

    def __init__(self, cross: np.ndarray) -> None:
        self._copies = max(1, WIDTH // cross.shape[1])
        self._cross = aligned(np.tile(cross, self._copies))
        self._transposed = aligned(np.tile(cross.T, max(1, _ROWS_AT_ONCE // len(cross))))

    def minima(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The minimum of E[o, i, j] over j."""
        minima = np.empty((len(rows), self._transposed.shape[1]))
        _row_minima(columns, self._transposed, minima)
        return minima[:, : rows.shape[1]] + rows

    def sums(
        self, wanted: np.ndarray, rows: np.ndarray, columns: np.ndarray, floors: np.ndarray, beta: float, classes: Any
    ) -> tuple[Any, ...]:
        """Sums of w = exp(-beta d), with d = E - floors[o]: by [o, i], [o, classes[i], j] and [i, j]; Σ w d; Σ w d².

        Only the rows `wanted[o, i]` count.
        """
        copies, n_columns, by_row = self._copies, columns.shape[1], np.zeros(rows.shape)
        by_class = aligned_zeros((len(rows), classes.max() + 1, n_columns * copies), float)
        by_pair = aligned_zeros(self._cross.shape, float)
        terms, sums = (rows, np.tile(columns, copies), self._cross), (by_row, by_class, by_pair)
        first, second = _add_weights(terms, wanted, floors, beta, classes, sums)
        return by_row / copies, by_class[..., :n_columns], by_pair[:, :n_columns], first / copies, second / copies


@kernel
def _row_minima(columns: np.ndarray, cross_transposed: np.ndarray, minima: np.ndarray) -> None:
    n_columns, n_rows = cross_transposed.shape
    for i in range(0, n_rows, _ROWS_AT_ONCE):
        for o in range(len(columns)):
            lowest = splat(np.inf, np.float64, _ROWS_AT_ONCE)
            for j in range(n_columns):
                energy = load(cross_transposed, j * n_rows + i, _ROWS_AT_ONCE) + columns[o, j]
                lowest = select(energy < lowest, energy, lowest)
            store(minima, o * n_rows + i, lowest)


@kernel
def _add_weights(terms: Any, wanted: Any, floors: np.ndarray, beta: float, classes: np.ndarray, sums: Any) -> Any:
    (rows, columns, cross), (row_sums, column_sums, pair_sums) = terms, sums
    n_rows, n_columns = cross.shape
    first_total = second_total = 0.0
    for o in range(len(rows)):
        first = second = splat(0.0, np.float64, WIDTH)
        for i in range(n_rows):
            if not wanted[o, i]:
                continue
            own, floor = rows[o, i], floors[o]
            at_class = (o * column_sums.shape[1] + classes[i]) * n_columns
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
