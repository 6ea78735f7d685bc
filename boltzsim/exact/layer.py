"""The layer sum: list the states of some spins, and sum the rest, no two of which are coupled, in closed form.

For a bipartite model that rest is the larger side. The listed spins are split into inner and outer ones, whose fields
on the layer are tabulated apart.
"""

import numpy as np

from boltzsim.exact.blocks import BlockSum, Tally, draw_columns, log_sum_exp, own_energies, spin_rows
from boltzsim.exact.solver import Problem, Request, power_of_two
from boltzsim.kernels.exact.layer_sum import STRIP, count_distributions, excitations, field_magnitudes, log_products
from boltzsim.kernels.graphs.colouring import colours_of
from boltzsim.kernels.simd.vectors import aligned

# Nats by which a running product may grow or shrink before it is rescaled.
_RANGE = 650.0
# Seconds for each listed state, and for each spin of the layer in it.
_SECONDS = {"log_z": (15e-9, 0.7e-9), "sample": (15e-9, 0.7e-9), "ground": (8e-9, 0.1e-9), "moments": (40e-9, 2e-9)}
_SECONDS_BY_PRODUCT = 0.1e-9


def find_layer(problem: Problem) -> np.ndarray:
    """A mask of many spins of which no two are coupled: the larger side, if the model is connected and bipartite."""
    odd, degrees = problem.walk[1] % 2, problem.degrees
    orders = (np.argsort(side * len(problem) + degrees, kind="stable") for side in (0, odd, 1 - odd))
    return max((colours_of(problem.graph, order) == 0 for order in orders), key=np.sum)


class LayerSum(BlockSum):
    name = "layer sum"

    def __init__(self, problem: Problem, request: Request, layer: np.ndarray) -> None:
        super().__init__(problem)
        self._units = np.argsort(layer * (2 - problem.visible), kind="stable")
        n, n_layer = len(problem), int(layer.sum())
        self._n_listed = n - n_layer
        self._n_counted = int((layer & problem.visible).sum())
        self._n_inner = min(self._n_listed, max(5, min(9, 19 - n_layer.bit_length())))
        self._n_outer = self._n_listed - self._n_inner
        block = max(2**self._n_inner, STRIP)
        self._batch = max(1, min(2**16, 2**25 // n) // block)
        self._tally_batch = max(1, min(2**14, 2**20 // n) // block)
        self._sample_batch = max(1, min(2**25 // (n * block), 2**20 // n) if self._n_outer > 8 else 2**16 // n)
        self._inner_factors = (np.nan, np.empty(0))
        self.size = f"2^{self._n_listed} states of {self._n_listed:,} units, with the other {n_layer:,} summed out"

        states, repeats = block * power_of_two(self._n_outer), request.n_temperatures
        per_state, per_spin = _SECONDS[request.task]
        if request.task in ("log_z", "sample") and n_layer:
            strongest = abs(problem.graph[self._units[: self._n_inner]]).sum(axis=0).max()
            per_spin = min(
                per_spin, _SECONDS_BY_PRODUCT * (1 + 8 * request.max_beta * (strongest + 1e-300) / _RANGE) ** 2
            )
        seconds = 5e-4 + states * (per_state + per_spin * n_layer) + 20e-9 * n_layer * block
        self.memory = 2.0**26 + 64 * n_layer * block
        counting = states * self._n_counted * (0.1e-9 * self._n_counted + 2e-9)
        self._counts = request.task == "moments" and counting * repeats <= request.seconds_for_extras
        self.complete = self._counts or request.task != "moments"
        if self._counts:
            seconds += counting
        if request.correlations:
            seconds += states * n * (n * 0.1e-9 + 3e-9) + (states / block / self._tally_batch + 2) * n * n * 10e-9
            self.memory += 8.0 * n * n * (64 + 3 * repeats)
        if request.n_samples and not self._counts:
            per_state, per_spin = _SECONDS["sample"]
            blocks = min(request.n_samples, states / block + request.n_samples / self._sample_batch)
            summed = blocks * block + states * (request.task != "sample")
            seconds += summed * (per_state + per_spin * n_layer) + request.n_samples * (n * 25e-9 + 1e-6)
            self.memory += 32 * power_of_two(self._n_outer)
        self.seconds = seconds * repeats

    def _prepare(self) -> None:
        n_inner, n_listed = self._n_inner, self._n_listed
        self._couplings = self.problem.graph[self._units[:n_listed]].toarray()[:, self._units]
        self._fields = self.problem.fields[self._units]
        self._groups = inner, _, layer = slice(n_inner), slice(n_inner, n_listed), slice(n_listed, None)
        # A tiny model lists its states several times over, to fill the kernels' vectors.
        self._inner_spins = spins = spin_rows(np.arange(max(2**n_inner, STRIP)), n_inner)
        self._log_repeats = np.log(len(spins) / 2**n_inner)
        self._inner_energies = own_energies(spins, self._couplings[inner, inner], self._fields[inner])
        self._inner_fields = spins @ self._couplings[inner, layer]
        self._strips = aligned(self._inner_fields.reshape(len(spins) // STRIP, STRIP, -1).transpose(0, 2, 1))
        self._inner_totals, self._strongest = self._inner_fields.sum(axis=1), abs(self._strips).max()

    def _energies(self, outers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The outer spins, the listed spins' own energy [outer, inner], and the outer part of the layer's fields."""
        (inner, outer, layer), couplings = self._groups, self._couplings
        spins = spin_rows(outers, self._n_outer)
        energies = spins @ -couplings[outer, inner] @ self._inner_spins.T
        energies += self._inner_energies
        energies += own_energies(spins, couplings[outer, outer], self._fields[outer])[:, None]
        return spins, energies, spins @ couplings[outer, layer] + self._fields[layer]

    def _minima(self, energies: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """The energy of each listed state with the layer at its lowest."""
        magnitudes = np.empty_like(energies)
        field_magnitudes(fields, self._strips, magnitudes)
        return energies - magnitudes

    def _state_log_weights(self, energies: np.ndarray, fields: np.ndarray, beta: float) -> np.ndarray:
        run = int(_RANGE / (2 * beta * self._strongest + 1))
        if run == 0:
            results = np.empty((3, *energies.shape))
            excitations(fields, self._strips, beta, results, np.empty((0, 0)))
            return results[0] - beta * self._minima(energies, fields)
        # 2 cosh(u + v) = exp(|u| - v) (exp(-|u| - u) + exp(u - |u|) exp(2v)): no exp or log for each state and spin.
        cached_beta, factors = self._inner_factors
        if cached_beta != beta:
            factors = aligned(np.exp(2 * beta * self._strips))
            self._inner_factors = beta, factors
        sizes, logs = abs(fields), np.empty_like(energies)
        small = np.exp(np.maximum(-2 * beta * sizes, -700))
        log_products(np.where(fields > 0, small, 1.0), np.where(fields > 0, 1.0, small), factors, run, logs)
        logs -= beta * (energies + self._inner_totals - sizes.sum(axis=1)[:, None])
        return logs

    def _log_weights(self, outers: np.ndarray, beta: float) -> np.ndarray:
        return log_sum_exp(self._state_log_weights(*self._energies(outers)[1:], beta)) - self._log_repeats

    def _tally(self, outers: np.ndarray, betas: np.ndarray, correlations: bool) -> list[Tally]:
        spins, energies, fields = self._energies(outers)
        minima = self._minima(energies, fields).ravel()
        lowest = minima.min()
        inner, outer, layer = self._groups
        # The mean of each spin in each listed state.
        table = np.empty((len(self.problem), len(minima)))
        table[inner], table[outer] = np.tile(self._inner_spins.T, len(spins)), spins.T.repeat(energies.shape[1], axis=1)
        results = np.empty((3, *energies.shape))
        tallies = []
        for beta in betas:
            excitations(fields, self._strips, beta, results, table[layer])
            logs, excesses, variances = results.reshape(3, -1)
            logs -= beta * (minima - lowest)
            excesses += minima - lowest
            log_weight = log_sum_exp(logs)
            chances = np.exp(logs - log_weight)
            excess = chances @ excesses
            means = {"unit_mean": table @ chances}
            if self._counts:
                means["count_up"] = self._count_up(table, chances)
            if correlations:
                scaled = table * np.sqrt(chances)
                means["correlation"] = scaled @ scaled.T
            variance = chances @ (variances + (excesses - excess) ** 2)
            tallies.append(Tally(lowest, float(log_weight - self._log_repeats), excess, variance, means))
        return tallies

    def _count_up(self, table: np.ndarray, chances: np.ndarray) -> np.ndarray:
        n_listed, n_counted, n_strips = self._n_listed, self._n_counted, len(chances) // STRIP
        visible = self.problem.visible[self._units[:n_listed]]
        listed_up = (table[:n_listed][visible] > 0).sum(axis=0)
        by_class = np.zeros((len(chances), visible.sum() + 1))
        by_class[np.arange(len(chances)), listed_up] = chances
        in_layer = np.empty((n_strips, n_counted + 1, STRIP))
        count_distributions(table[n_listed : n_listed + n_counted].reshape(n_counted, n_strips, STRIP), in_layer)
        joint = (in_layer @ by_class.reshape(n_strips, STRIP, -1)).sum(axis=0)
        return np.bincount(np.indices(joint.shape).sum(axis=0).ravel(), joint.ravel())

    def _draw(self, outers: np.ndarray, beta: float, rng: np.random.Generator) -> np.ndarray:
        distinct, blocks = np.unique(outers, return_inverse=True)
        spins, energies, fields = self._energies(distinct)
        logs = self._state_log_weights(energies, fields, beta)
        inner = draw_columns(np.exp(logs - logs.max(axis=1, keepdims=True)), blocks, rng)
        means = np.tanh(beta * (fields[blocks] + self._inner_fields[inner]))
        layer = 2 * (rng.uniform(-1, 1, means.shape) < means).view(np.int8) - 1
        return np.hstack([self._inner_spins[inner], spins[blocks], layer], dtype=np.int8, casting="unsafe")

    def _lowest(self, outers: np.ndarray) -> tuple[float, np.ndarray]:
        spins, energies, fields = self._energies(outers)
        minima = self._minima(energies, fields)
        o, i = np.unravel_index(minima.argmin(), minima.shape)
        layer = np.where(fields[o] + self._inner_fields[i] > 0, 1, -1)
        return minima[o, i], np.concatenate([self._inner_spins[i], spins[o], layer])
