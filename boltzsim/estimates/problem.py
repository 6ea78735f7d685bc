"""What the sampled methods share while they answer one call: the system, its temperatures, and how to move chains."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from boltzsim.core.clock import Deadline
from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.estimates.accumulators import Accumulator, Measurements
from boltzsim.estimates.jackknife import Sums
from boltzsim.estimates.population import Population, pack
from boltzsim.samplers.ais import reference_log_z
from boltzsim.samplers.replicas import Replicas, reference_weights, sweep_seconds
from boltzsim.samplers.system import System

# A cluster update costs as much as thirty sweeps, which only pays on systems at least this large.
_FEWEST_UNITS_FOR_CLUSTERS = 2000
# Single flips seldom get past a coupling of this many kT.
_STIFF_COUPLING = 2.0
# Filtering a state costs about as much as the sweeps between two filters, and together they count as the fewest.
_SWEEPS_BETWEEN_FILTERS, _FEWEST_SWEEPS = 4, 8
# Says which of some states, as rows of the free units, count at the temperature with this index.
Filter = Callable[[int, np.ndarray], np.ndarray]


@dataclass(eq=False)
class SamplingProblem:
    system: System
    target_betas: np.ndarray  # distinct and rising, in the system's units
    seed: int
    workers: Workers
    deadline: Deadline
    starts: np.ndarray  # int8 (start, free unit): ±1, or 0 where not given
    measurements: Measurements | None = None

    @property
    def n_free(self) -> int:
        return len(self.system.free)

    def generator(self, purpose: str, *more: int) -> np.random.Generator:
        return generator(self.seed, int.from_bytes(purpose.encode()), *more)

    @cached_property
    def rounding(self) -> np.ndarray:
        """How far float32 parameters and local fields may move ln Z."""
        return 5e-8 * self.n_free * (self.target_betas / self.system.typical_beta + 1)

    @property
    def is_sparse(self) -> bool:
        return self.system.graph.nnz <= 32 * self.n_free

    @cached_property
    def clusters_help(self) -> bool:
        """On a large, sparse, nearly unfrustrated system that orders in this range."""
        graph, n_units = self.system.graph, self.n_free
        if n_units < _FEWEST_UNITS_FOR_CLUSTERS or graph.nnz <= 2 * n_units or not self.is_sparse:
            return False
        sizes = abs(graph.data)
        # Clusters span the system about when each bond leads on to another; strong fields pin them.
        branching = (1 - n_units / graph.nnz) * np.tanh(self.target_betas[-1] * sizes).sum(dtype=np.float64) / n_units
        pinned = np.mean(self.system.fields**2) > 0.01 * np.mean(sizes**2)
        return branching >= 1 and not pinned and self.system.frustration < 0.02

    def _moves(self, local: bool) -> dict[str, Any]:
        stiff = 2.0 ** np.round(np.log2(_STIFF_COUPLING / self.target_betas[-1]))
        # Under a symmetry, turning a whole group over can take a chain to its phase's mirror image.
        stiff = np.inf if local and self.system.symmetric else stiff
        return {"cluster": self.clusters_help and not local, "stiff_from": stiff}

    def replicas(self, betas: np.ndarray, rng: np.random.Generator, local: bool = False, **options: Any) -> Replicas:
        """With the best moves for this system. `local` leaves out those that would carry chains out of their phase."""
        # Metropolis decorrelates sooner, but flips more units, and dense sweeps pay for each flip.
        options = {"rule": "metropolis" if self.is_sparse else "heat_bath"} | self._moves(local) | options
        return Replicas(self.system, betas, rng, self.workers, **options)

    def sweep_seconds(self, replicas: int, local: bool = False) -> float:
        return sweep_seconds(self.system, replicas, **self._moves(local))

    def anneal(
        self,
        betas: np.ndarray,
        target_marks: np.ndarray,
        chains: int,
        rng: np.random.Generator,
        reference: np.ndarray | None = None,
        local: bool = False,
        marks: Any = (),
    ) -> tuple[Population, np.ndarray]:
        """Anneal from independent units along `betas`, and keep the weighted states at each of the `target_marks`.

        Also gives the log weights at those and at the other `marks`, in the order of the path.
        """
        replicas = self.replicas(np.zeros((chains, 1)), rng, local, reference=reference)
        replicas.draw_from_reference(rng)
        weights = reference_weights(np.maximum.accumulate(betas), betas[target_marks.min()])
        marks = np.union1d(marks, target_marks).astype(np.intp)
        trace, ends = np.zeros((len(marks), chains)), {}
        for mark in np.sort(target_marks):
            leg, within = slice(replicas.done, mark + 1), (marks > replicas.done) & (marks <= mark)
            trace[within] = replicas.anneal(
                betas[leg], weights[leg], marks[within] - replicas.done, self.deadline.check
            )
            ends[mark] = replicas.energies()[:, 0], pack(self.system.free_part(replicas.states()[0]))
        log_weight = (
            trace[np.searchsorted(marks, target_marks)] + reference_log_z(self.system, reference) - np.log(chains)
        )
        return Population(log_weight, *map(np.stack, zip(*(ends[mark] for mark in target_marks), strict=True))), trace

    def measure(
        self, population: Population, targets: np.ndarray, work: float, rng: np.random.Generator, counts: Filter | None
    ) -> tuple[Sums, np.ndarray]:
        """Means over about `work` sweeps, shared by states that keep their weights as they go on at these `targets`.

        With a filter, a chain that has left it is put back where it was, as Metropolis does with a forbidden move.
        """
        assert self.measurements is not None
        population = population.compacted()
        replicas = self.replicas(
            np.repeat(self.target_betas[targets], len(population))[:, None], rng, counts is not None
        )
        spins = np.array([population.spins(k, self.n_free) for k in range(len(targets))])
        replicas.set_states(spins.reshape(-1, self.n_free))
        accumulator, weights = Accumulator(self.measurements, rng), population.weights
        sweeps = max(_FEWEST_SWEEPS, int(work / weights.size))
        if counts is None:
            batches, draws, thin, states = self.measurements.plan(replicas, 1, sweeps, 1)
            for _ in range(batches):
                record = replicas.new_record([0], draws, thin, magnetization=True, states=states)
                replicas.sweep(draws * thin, record, self.deadline.check)
                accumulator.add(record, weights, 0)
            return Accumulator.means([accumulator])

        energy = population.energy
        for _ in range(sweeps // _FEWEST_SWEEPS):
            replicas.sweep(_SWEEPS_BETWEEN_FILTERS, between=self.deadline.check)
            moved = self.system.free_part(replicas.states()[0]).reshape(spins.shape)
            is_in = np.array([counts(target, rows) for target, rows in zip(targets, moved, strict=True)]) | (
                weights == 0
            )
            energy = np.where(is_in, replicas.energies().reshape(is_in.shape), energy)
            spins = np.where(is_in[..., None], moved, spins)
            if not is_in.all():
                replicas.set_states(spins.reshape(-1, self.n_free))
            accumulator.add_draws(energy[..., None], self.system.completed(spins)[:, :, None], weights, 0)
        return Accumulator.means([accumulator])
