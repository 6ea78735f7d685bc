"""The sum over all states of a dense model.

The spins form three groups: rows, columns and outer ones. Each term of the energy touches at most two of them, so
E[o, i, j] = rows[o, i] + columns[o, j] + cross[i, j], and the sum of exp(-E / kT) is a matrix product.
"""

import numpy as np
import scipy.sparse as sp

from boltzsim.exact.blocks import BlockSum, Tally, draw_columns, own_energies, spin_rows
from boltzsim.exact.solver import Problem, Request, power_of_two
from boltzsim.kernels.exact.enumeration import MIN_ROWS, add_weights, row_minima
from boltzsim.kernels.simd.doubles import UNDERFLOW, WIDTH
from boltzsim.kernels.simd.vectors import aligned, aligned_zeros

# Factors are raised to exp(-_FLOOR), so products never underflow. A sum above exp(-_TRUSTED) cannot feel that.
_FLOOR, _TRUSTED = 345.0, 290.0
# States this far below the likeliest, in nats, add nothing to a block's sum.
_NEGLIGIBLE = 55.0
_SECONDS_PER_STATE = {"log_z": 0.3e-9, "sample": 0.3e-9, "ground": 0.15e-9, "moments": 1.2e-9}
_SECONDS_BY_PRODUCT = 0.1e-9


def _factors(energies: np.ndarray, lowest: np.ndarray, beta: float) -> np.ndarray:
    exponents = lowest - energies
    exponents *= beta
    return np.exp(np.maximum(exponents, -_FLOOR, out=exponents), out=exponents)


class Enumeration(BlockSum):
    name = "enumeration"
    _batch, _tally_batch, _sample_batch = 256, 64, 512

    def __init__(self, problem: Problem, request: Request) -> None:
        super().__init__(problem)
        n = len(problem)
        self._n_rows = min(max((n + 2) // 3, 5), 8, n)
        self._n_columns = min(max((n + 1) // 3, 3), 8, n - self._n_rows)
        self._n_outer = n - self._n_rows - self._n_columns
        self._cross_factors = (np.nan, np.empty(0))
        self.size = f"2^{n} states"
        per_state = _SECONDS_PER_STATE[request.task]
        if request.task in ("log_z", "sample") and 24 < n < 64:
            # Only the cross term can keep a block's best state from the three floors.
            cross = problem.couplings[: self._n_rows, self._n_rows : n - self._n_outer]
            if 2 * abs(cross).sum() < _TRUSTED / request.max_beta:
                per_state = _SECONDS_BY_PRODUCT
        seconds = 3e-4 + power_of_two(n) * per_state
        self.memory = 2.0**26
        if request.task == "sample":
            blocks = min(request.n_samples, power_of_two(self._n_outer) + request.n_samples / self._sample_batch)
            seconds += blocks * 2 ** (n - self._n_outer) * _SECONDS_PER_STATE["moments"] + request.n_samples * 5e-6
            self.memory += 32 * power_of_two(self._n_outer)
        self.seconds = seconds * request.n_temperatures

    def _prepare(self) -> None:
        couplings, fields = self.problem.couplings, self.problem.fields
        self._couplings = couplings.toarray() if sp.issparse(couplings) else couplings
        self._units = np.arange(len(fields))
        split = self._n_rows + self._n_columns
        self._groups = rows, columns, _ = slice(self._n_rows), slice(self._n_rows, split), slice(split, None)
        # A tiny model lists its states several times over, to fill the kernels' vectors.
        self._row_spins = spin_rows(np.arange(max(2**self._n_rows, MIN_ROWS)), self._n_rows)
        self._column_spins = spin_rows(np.arange(max(2**self._n_columns, WIDTH)), self._n_columns)
        self._row_energies = own_energies(self._row_spins, self._couplings[rows, rows], fields[rows])
        self._column_energies = own_energies(self._column_spins, self._couplings[columns, columns], fields[columns])
        self._cross = aligned(self._row_spins @ -self._couplings[rows, columns] @ self._column_spins.T)
        self._cross_transposed = aligned(self._cross.T)
        self._log_repeats = np.log(self._cross.size / 2**split)

    def _energies(self, outers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The outer spins, and the terms rows[o, i] and columns[o, j] of the energy."""
        (rows, columns, outer), couplings = self._groups, self._couplings
        spins = spin_rows(outers, self._n_outer)
        own = own_energies(spins, couplings[outer, outer], self.problem.fields[outer])
        row_terms = spins @ -couplings[outer, rows] @ self._row_spins.T
        row_terms += self._row_energies
        row_terms += own[:, None]
        column_terms = spins @ -couplings[outer, columns] @ self._column_spins.T
        column_terms += self._column_energies
        return spins, row_terms, column_terms

    def _row_minima(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        minima = np.empty_like(rows)
        row_minima(columns, self._cross_transposed, minima)
        return minima + rows

    def _row_weights(self, rows: np.ndarray, columns: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """State by state, at any temperature: each block's lowest energy, and its rows' weights relative to that."""
        minima = self._row_minima(rows, columns)
        floors = minima.min(axis=1)
        wanted = beta * (minima - floors[:, None]) < _NEGLIGIBLE
        weights, classes = np.zeros_like(rows), np.zeros(rows.shape[1], np.int64)
        unused = np.zeros_like(columns[:, None]), aligned_zeros(self._cross.shape, float)
        add_weights(rows, columns, self._cross, wanted, floors, beta, classes, weights, *unused)
        return floors, weights

    def _log_weights(self, outers: np.ndarray, beta: float) -> np.ndarray:
        _, rows, columns = self._energies(outers)
        row_floors, column_floors, cross_floor = rows.min(axis=1), columns.min(axis=1), self._cross.min()
        cached_beta, cross = self._cross_factors
        if cached_beta != beta:
            cross = _factors(self._cross, cross_floor, beta)
            self._cross_factors = beta, cross
        product = _factors(rows, row_floors[:, None], beta) @ cross
        logs = np.log(np.einsum("oj,oj->o", product, _factors(columns, column_floors[:, None], beta)))
        # When cold and frustrated, no state comes near the three separate floors.
        lost = logs < -_TRUSTED
        logs -= beta * (row_floors + column_floors + cross_floor)
        if lost.any():
            floors, weights = self._row_weights(rows[lost], columns[lost], beta)
            logs[lost] = np.log(weights.sum(axis=1)) - beta * floors
        return logs - self._log_repeats

    def _tally(self, outers: np.ndarray, betas: np.ndarray, correlations: bool) -> list[Tally]:
        outer_spins, rows, columns = self._energies(outers)
        spins = self._row_spins, self._column_spins, outer_spins
        row_up, column_up, outer_up = (
            (table[:, self.problem.visible[group]] > 0).sum(axis=1)
            for table, group in zip(spins, self._groups, strict=True)
        )
        column_classes = np.eye(column_up.max() + 1)[column_up]
        up = outer_up[:, None, None] + np.arange(row_up.max() + 1)[:, None] + np.arange(column_up.max() + 1)
        minima = self._row_minima(rows, columns)
        lowest = minima.min()
        tallies = []
        for beta in betas:
            by_row, by_pair = np.zeros_like(rows), aligned_zeros(self._cross.shape, float)
            by_class = aligned_zeros((*up.shape[:2], columns.shape[1]), float)
            wanted, floors = beta * (minima - lowest) < UNDERFLOW, np.full(len(rows), lowest)
            first, second = add_weights(
                rows, columns, self._cross, wanted, floors, beta, row_up, by_row, by_class, by_pair
            )
            weight, by_column = by_row.sum(), by_class.sum(axis=1)
            singles = by_row.sum(axis=0), by_column.sum(axis=0), by_row.sum(axis=1)
            sums = {
                "unit_mean": np.concatenate([single @ table for single, table in zip(singles, spins, strict=True)]),
                "count_up": np.bincount(
                    up.ravel(), (by_class @ column_classes).ravel(), self.problem.visible.sum() + 1
                ),
            }
            if correlations:
                sums["correlation"] = self._pair_sums(
                    spins, singles, {(0, 1): by_pair, (2, 0): by_row, (2, 1): by_column}
                )
            excess, means = first / weight, {name: value / weight for name, value in sums.items()}
            tallies.append(
                Tally(lowest, np.log(weight) - self._log_repeats, excess, second / weight - excess**2, means)
            )
        return tallies

    def _pair_sums(
        self, spins: tuple[np.ndarray, ...], singles: tuple[np.ndarray, ...], pairs: dict[tuple[int, int], np.ndarray]
    ) -> np.ndarray:
        """Weighted sums of s_a s_b, from the weights of each group's states and of each two groups' together."""
        sums = np.empty_like(self._couplings)
        for group, table, weights in zip(self._groups, spins, singles, strict=True):
            sums[group, group] = table.T * weights @ table
        for (a, b), weights in pairs.items():
            block = spins[a].T @ weights @ spins[b]
            sums[self._groups[a], self._groups[b]], sums[self._groups[b], self._groups[a]] = block, block.T
        return sums

    def _draw(self, outers: np.ndarray, beta: float, rng: np.random.Generator) -> np.ndarray:
        distinct, blocks = np.unique(outers, return_inverse=True)
        spins, rows, columns = self._energies(distinct)
        i = draw_columns(self._row_weights(rows, columns, beta)[1], blocks, rng)
        lines, which = np.unique(blocks * len(self._cross) + i, return_inverse=True)
        energies = columns[lines // len(self._cross)] + self._cross[lines % len(self._cross)]
        j = draw_columns(_factors(energies, energies.min(axis=1, keepdims=True), beta), which, rng)
        return np.hstack([self._row_spins[i], self._column_spins[j], spins[blocks]])

    def _lowest(self, outers: np.ndarray) -> tuple[float, np.ndarray]:
        spins, rows, columns = self._energies(outers)
        minima = self._row_minima(rows, columns)
        o, i = np.unravel_index(minima.argmin(), minima.shape)
        j = (columns[o] + self._cross[i]).argmin()
        return minima[o, i], np.concatenate([self._row_spins[i], self._column_spins[j], spins[o]])
