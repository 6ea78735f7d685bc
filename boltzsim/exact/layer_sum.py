"""The layer sum: list the states of some spins, and sum in closed form over a layer, no two of whose spins are coupled.

    Z = Σ_listed exp(-β E(listed)) Π_{l in layer} 2 cosh(β f_l),   with the local field f_l = h_l + Σ_j J_lj s_j.

For a bipartite model such as an RBM, the layer is the larger side. It is the "rest" of `outer_sum`.
"""

from functools import partial
from typing import Any, Self

import numpy as np

from boltzsim.exact.outer_sum import BATCH_BYTES, OuterSum, Tally, pooled, spin_rows
from boltzsim.exact.solver import MANY_SPINS, MAX_LISTED, Averages, Problem, Request, power_of_two
from boltzsim.kernels.exact.layer_sum import LayerFields, count_up
from boltzsim.kernels.graphs.colouring import colours_of

# A running product is rescaled before its logarithm can change by this much.
_RANGE = 650.0
_MIN_INNER, _MAX_INNER = 5, 9
# Seconds for each listed state, and for each spin of the layer in it.
_SECONDS = {"log_z": (15e-9, 0.7e-9), "sample": (15e-9, 0.7e-9), "ground": (8e-9, 0.1e-9), "moments": (40e-9, 2e-9)}
_SECONDS_TO_START, _SECONDS_TO_TABULATE, _SECONDS_PER_PRODUCT, _SECONDS_TO_MERGE = 5e-4, 20e-9, 0.1e-9, 10e-9
_SECONDS_TO_COUNT, _SECONDS_TO_CORRELATE, _SECONDS_TO_DRAW, _SECONDS_PER_SAMPLE = 2e-9, 3e-9, 25e-9, 1e-6


def find_layer(problem: Problem) -> np.ndarray:
    """A mask of many spins of which no two are coupled: the larger side, if the model is connected and bipartite."""
    odd, degrees = problem.walk[1] % 2, problem.degrees
    orders = (np.argsort(side * len(problem) + degrees, kind="stable") for side in (0, odd, 1 - odd))
    return max((colours_of(problem.graph, order) == 0 for order in orders), key=np.sum)


class LayerSum(OuterSum):
    name = "layer sum"

    def __init__(self, problem: Problem, request: Request, layer: np.ndarray) -> None:
        super().__init__(problem)
        # The layer goes last, with its visible spins first.
        self._units = np.argsort(layer * (2 - problem.visible), kind="stable")
        n, n_layer, self._n_counted = len(problem), int(layer.sum()), int((layer & problem.visible).sum())
        n_listed, repeats = n - n_layer, request.n_temperatures
        # Tables and batches are sized to stay in the cache.
        self._n_inner = min(n_listed, max(_MIN_INNER, min(_MAX_INNER, 19 - n_layer.bit_length())))
        self._n_outer, inner = n_listed - self._n_inner, 2 ** max(self._n_inner, _MIN_INNER)
        self._batch = max(1, min(2**16, 2**25 // n) // inner)
        self._tally_batch = max(1, min(2**14, 2**20 // n) // inner)
        self._sample_batch = max(1, min(2**25 // (n * inner), 2**20 // n) if self._n_outer > 8 else 2**16 // n)
        self.size = f"2^{n_listed} states of {n_listed:,} units, with the other {n_layer:,} summed out"

        states, (per_state, per_spin) = inner * power_of_two(self._n_outer), _SECONDS[request.task]
        if request.task in ("log_z", "sample") and n_layer:
            # The colder it is, the more often the products are rescaled.
            strongest = abs(problem.graph[self._units[: self._n_inner]]).sum(axis=0).max() + 1e-300
            per_spin = min(per_spin, _SECONDS_PER_PRODUCT * (1 + 8 * request.max_beta * strongest / _RANGE) ** 2)
        seconds = _SECONDS_TO_START + states * (per_state + per_spin * n_layer) + _SECONDS_TO_TABULATE * n_layer * inner
        self.memory = BATCH_BYTES + 64 * n_layer * inner
        counting = states * self._n_counted * (_SECONDS_PER_PRODUCT * self._n_counted + _SECONDS_TO_COUNT)
        self._counts = request.task == "moments" and counting * repeats <= request.seconds_for_extras
        self.complete = self._counts or request.task != "moments"
        if request.correlations:
            seconds += states * n * (n * _SECONDS_PER_PRODUCT + _SECONDS_TO_CORRELATE)
            seconds += (states / inner / self._tally_batch + 2) * n * n * _SECONDS_TO_MERGE
            self.memory += 8.0 * n * n * (64 + 3 * repeats)
        if self._counts:
            seconds += counting
        elif request.n_samples:
            per_state, per_spin = _SECONDS["sample"]
            summed = self._plan_samples(request) * inner + states * (request.task != "sample")
            seconds += summed * (per_state + per_spin * n_layer)
            seconds += request.n_samples * (_SECONDS_PER_SAMPLE + n * _SECONDS_TO_DRAW)
        self.seconds = seconds * repeats

    @classmethod
    def offer(cls, problem: Problem, request: Request, seconds_to_beat: float) -> Self | None:
        # Every bond touches a listed spin, so a large model with more bonds than they can have is not worth colouring.
        hopeless = len(problem) > MANY_SPINS and problem.graph.nnz > 2 * MAX_LISTED * problem.degrees.max()
        return None if hopeless else cls(problem, request, find_layer(problem))

    def _prepare(self) -> None:
        self._tabulate(self.problem.graph[self._units[: self._n_inner + self._n_outer]].toarray())
        self._kernel = LayerFields(self._inner_fields)
        self._inner_totals, self._strongest = self._inner_fields.sum(axis=1), abs(self._inner_fields).max()

    def _minima(self, energies: np.ndarray, fields: np.ndarray) -> np.ndarray:
        return energies + self._kernel.lowest_energies(fields)

    def _weights(self, energies: np.ndarray, fields: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
        logs = self._log_weights(energies, fields, beta)
        logs -= (largest := logs.max(axis=1))[:, None]
        return largest, np.exp(np.maximum(logs, -700, out=logs), out=logs)

    def _log_weights(self, energies: np.ndarray, fields: np.ndarray, beta: float) -> np.ndarray:
        run = int(_RANGE / (2 * beta * self._strongest + 1))
        if run == 0:
            return self._kernel.excitations(fields, beta, means=False)[0] - beta * self._minima(energies, fields)
        # With βf = u + v, the outer and the inner term, no state needs an exp or a log for each spin:
        # 2 cosh(u + v) = exp(|u| - v) (exp(-|u| - u) + exp(u - |u|) exp(2v)).
        sizes = abs(fields)
        small = np.exp(np.maximum(-2 * beta * sizes, -700))
        logs = self._kernel.log_products(np.where(fields > 0, small, 1.0), np.where(fields > 0, 1.0, small), beta, run)
        logs -= beta * (energies + self._inner_totals - sizes.sum(axis=1)[:, None])
        return logs

    def _tallies(self, betas: np.ndarray, correlations: bool, outers: np.ndarray) -> list[Tally]:
        energies, fields = self._energies(outers)
        minima, outer, tallies = self._minima(energies, fields).ravel(), spin_rows(self._n_outer, outers), []
        listed = np.vstack([np.tile(self._inner_spins.T, len(outer)), outer.T.repeat(energies.shape[1], axis=1)])
        for beta in betas:
            sums = self._kernel.excitations(fields, beta, means=True).reshape(-1, len(minima))
            tallies.append(pooled(beta, minima, sums[:3], partial(self._means, correlations, listed, sums[3:])))
        return tallies

    def _means(self, correlations: bool, listed: np.ndarray, layer: np.ndarray, chances: np.ndarray) -> Averages:
        """From each listed state's spins [spin, state], the layer's means tanh(β f) in it, and its probability."""
        means = {"unit_mean": np.concatenate([listed @ chances, layer @ chances])}
        if self._counts:
            visible = self.problem.visible[self._units[: len(listed)]]
            by_listed_up = np.zeros((len(chances), visible.sum() + 1))
            by_listed_up[np.arange(len(chances)), (listed[visible] > 0).sum(axis=0)] = chances
            joint = count_up(layer[: self._n_counted], by_listed_up)
            means["count_up"] = np.bincount(np.indices(joint.shape).sum(axis=0).ravel(), joint.ravel())
        if correlations:
            scaled = np.vstack([listed, layer])
            scaled *= np.sqrt(chances)
            means["correlation"] = scaled @ scaled.T
        return means

    def _draw_rest(self, fields: np.ndarray, o: np.ndarray, i: np.ndarray, beta: float, rng: Any) -> np.ndarray:
        local = fields[o] + self._inner_fields[i]
        up = local > 0 if rng is None else rng.uniform(-1, 1, local.shape) < np.tanh(beta * local)
        return 2 * up.view(np.int8) - 1
