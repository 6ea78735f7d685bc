"""Z = Σ_s exp(-β E(s)) over all 2^n states, for any model.

Each term of the energy touches at most two of the three groups of spins in `outer_sum`. With j for the state of the
rest, E[o, i, j] = rows[o, i] + columns[o, j] + cross[i, j], so the sum of exp(-β E) over i and j is a matrix product.
Averages, and sums so cold that the product underflows, go state by state.
"""

from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from boltzsim.exact.outer_sum import BATCH_BYTES, OuterSum, Tally, draw_columns, own_energies, spin_rows
from boltzsim.exact.solver import FEW_SPINS, Problem, Request, power_of_two
from boltzsim.kernels.exact.enumeration import CrossTerm

# Factors are raised to exp(-_FLOOR), so products never underflow. A sum above exp(-_TRUSTED) cannot feel that.
_FLOOR, _TRUSTED = 345.0, 290.0
# States this many kT above the lowest add nothing to Z, and past the second their weights underflow.
_NEGLIGIBLE, _UNDERFLOW = 55.0, 708.0
_SECONDS_PER_STATE = {"log_z": 0.3e-9, "sample": 0.3e-9, "ground": 0.15e-9, "moments": 1.2e-9, "by product": 0.1e-9}
_SECONDS_TO_START, _SECONDS_PER_SAMPLE = 3e-4, 5e-6


def _factors(energies: np.ndarray, lowest: np.ndarray, beta: float) -> np.ndarray:
    """The Boltzmann factors exp(-β (E - lowest))."""
    exponents = lowest - energies
    exponents *= beta
    return np.exp(np.maximum(exponents, -_FLOOR, out=exponents), out=exponents)


class Enumeration(OuterSum):
    name = "enumeration"
    _batch, _tally_batch, _sample_batch = 256, 64, 512

    def __init__(self, problem: Problem, request: Request) -> None:
        super().__init__(problem)
        n = len(problem)
        # A third of the spins in each group, as far as `cross` stays in the cache.
        self._n_inner = inner = min(max((n + 2) // 3, 5), 8, n)
        split = inner + min(max((n + 1) // 3, 3), 8, n - inner)
        self._n_outer = n - split
        self._units = np.concatenate([np.arange(inner), np.arange(split, n), np.arange(inner, split)])
        self.size, self.memory, self.unrivalled = f"2^{n} states", BATCH_BYTES, n <= FEW_SPINS
        # The product cannot underflow if the range of `cross` is small. That matters only where the sum takes a while.
        cross_range = np.inf
        if request.task in ("log_z", "sample") and 24 < n < 64:
            cross_range = 2 * float(abs(problem.couplings[:inner, inner:split]).sum()) * request.max_beta
        per_state = _SECONDS_PER_STATE["by product" if cross_range < _TRUSTED else request.task]
        seconds = _SECONDS_TO_START + power_of_two(n) * per_state
        if request.task == "sample":
            seconds += self._plan_samples(request) * 2**split * _SECONDS_PER_STATE["moments"]
            seconds += request.n_samples * _SECONDS_PER_SAMPLE
        self.seconds = seconds * request.n_temperatures

    @classmethod
    def offer(cls, problem: Problem, request: Request, seconds_to_beat: float) -> Self:
        return cls(problem, request)

    def _prepare(self) -> None:
        couplings = self.problem.couplings
        self._tabulate((couplings.toarray() if sp.issparse(couplings) else couplings)[self._units])
        rest = self._groups[2]
        self._rest_spins = spin_rows(self._inner_fields.shape[1])
        self._rest_energies = own_energies(self._rest_spins, self._couplings[rest, rest], 0.0)
        self._cross = cross = self._inner_fields @ -self._rest_spins.T
        self._cross_floor = floor = cross.min()
        self._cross_factors = lru_cache(1)(lambda beta: _factors(cross, floor, beta))

    @cached_property
    def _kernel(self) -> CrossTerm:
        return CrossTerm(self._cross)

    def _energies(self, outers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """rows[o, i] and columns[o, j]."""
        rows, fields = super()._energies(outers)
        columns = -fields @ self._rest_spins.T
        columns += self._rest_energies
        return rows, columns

    def _minima(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._kernel.minima(rows, columns)

    def _weights(self, rows: np.ndarray, columns: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
        minima = self._minima(rows, columns)
        floors = minima.min(axis=1)
        wanted = beta * (minima - floors[:, None]) < _NEGLIGIBLE
        return -beta * floors, self._kernel.sums(wanted, rows, columns, floors, beta, np.zeros(rows.shape[1], int))[0]

    def _outer_log_weights(self, beta: float, outers: np.ndarray) -> np.ndarray:
        rows, columns = self._energies(outers)
        row_floors, column_floors = rows.min(axis=1), columns.min(axis=1)
        product = _factors(rows, row_floors[:, None], beta) @ self._cross_factors(beta)
        logs = np.log(np.einsum("oj,oj->o", product, _factors(columns, column_floors[:, None], beta)))
        # When cold and frustrated, no state comes near the sum of the three terms' separate minima.
        lost = logs < -_TRUSTED
        logs -= beta * (row_floors + column_floors + self._cross_floor)
        if lost.any():
            logs[lost] = super()._outer_log_weights(beta, outers[lost])
        return logs

    def _tallies(self, betas: np.ndarray, correlations: bool, outers: np.ndarray) -> list[Tally]:
        spins = self._inner_spins, spin_rows(self._n_outer, outers), self._rest_spins
        visible, (rows, columns) = self.problem.visible[self._units], self._energies(outers)
        inner_up, outer_up, rest_up = ((spins[k][:, visible[self._groups[k]]] > 0).sum(axis=1) for k in range(3))
        rest_classes = np.eye(rest_up.max() + 1)[rest_up]
        up = outer_up[:, None, None] + np.arange(inner_up.max() + 1)[:, None] + np.arange(rest_up.max() + 1)
        minima, tallies = self._minima(rows, columns), []
        floors = np.full(len(rows), lowest := minima.min())
        for beta in betas:
            wanted = beta * (minima - lowest) < _UNDERFLOW
            by_oi, by_class, by_ij, first, second = self._kernel.sums(wanted, rows, columns, floors, beta, inner_up)
            weight, by_oj = by_oi.sum(), by_class.sum(axis=1)
            singles = by_oi.sum(axis=0), by_oi.sum(axis=1), by_oj.sum(axis=0)
            sums = {
                "unit_mean": np.concatenate([single @ table for single, table in zip(singles, spins, strict=True)]),
                "count_up": np.bincount(up.ravel(), (by_class @ rest_classes).ravel(), visible.sum() + 1),
            }
            if correlations:
                # Σ w s_a s_b needs only the summed weights of each group's states, and of each two groups' together.
                sums["correlation"] = pairs = np.empty_like(self._couplings)
                for group, table, weights in zip(self._groups, spins, singles, strict=True):
                    pairs[group, group] = table.T * weights @ table
                for a, b, weights in (1, 0, by_oi), (1, 2, by_oj), (0, 2, by_ij):
                    pairs[self._groups[a], self._groups[b]] = between = spins[a].T @ weights @ spins[b]
                    pairs[self._groups[b], self._groups[a]] = between.T
            excess, means = first / weight, {name: value / weight for name, value in sums.items()}
            tallies.append(Tally(lowest, np.log(weight), excess, second / weight - excess**2, means))
        return tallies

    def _draw_rest(self, columns: np.ndarray, o: np.ndarray, i: np.ndarray, beta: float, rng: Any) -> np.ndarray:
        distinct, which = np.unique(o * len(self._cross) + i, return_inverse=True)
        energies = columns[distinct // len(self._cross)] + self._cross[distinct % len(self._cross)]
        if rng is None:
            return self._rest_spins[energies.argmin(axis=1)[which]]
        return self._rest_spins[draw_columns(_factors(energies, energies.min(axis=1, keepdims=True), beta), which, rng)]
