"""What the sampled methods share while they answer one question."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltzsim.core.clock import Deadline
from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.estimates.accumulators import Probe, Tally
from boltzsim.estimates.jackknife import Estimate, Sums
from boltzsim.estimates.phases.find_modes import Modes, hunt
from boltzsim.estimates.population import Population, pack
from boltzsim.samplers.ais import reference_log_z
from boltzsim.samplers.replicas import Replicas, reference_weights
from boltzsim.samplers.system import System

# A cluster update costs as much as thirty sweeps, which only pays on systems at least this large.
_FEWEST_UNITS_FOR_CLUSTERS = 2000

_PURPOSES = ("modes", "ais", "tempering", "integration", "gibbs", "draws")


@dataclass
class Question:
    system: System
    stops: np.ndarray  # the distinct scaled betas that were asked for, rising
    seed: int
    workers: Workers
    deadline: Deadline
    starts: np.ndarray  # int8 (start, free unit): ±1, or 0 where not given
    probe: Probe | None = None

    def generator(self, purpose: str, *more: int) -> np.random.Generator:
        return generator(self.seed, _PURPOSES.index(purpose), *more)

    @cached_property
    def modes(self) -> Modes:
        return hunt(self.system, self.stops, self.starts, self.generator("modes"), self.workers, self.deadline)

    @cached_property
    def rounding(self) -> np.ndarray:
        """How far float32 parameters and local fields may move ln Z."""
        return 5e-8 * len(self.system.free) * (self.stops / self.system.typical_beta + 1)

    @cached_property
    def cluster(self) -> bool:
        """Whether cluster updates help: on a large, sparse, nearly unfrustrated system that orders in this range."""
        graph, n_units = self.system.graph, len(self.system.free)
        if n_units < _FEWEST_UNITS_FOR_CLUSTERS or not 2 * n_units < graph.nnz <= 32 * n_units:
            return False
        sizes = abs(graph.data)
        # Clusters span the system about when each bond leads on to another; strong fields pin them.
        branching = (1 - n_units / graph.nnz) * np.tanh(self.stops[-1] * sizes).sum(dtype=np.float64) / n_units
        if branching < 1 or np.mean(self.system.fields**2) > 0.01 * np.mean(sizes**2):
            return False
        return self.system.frustration < 0.02

    def anneal(
        self,
        betas: np.ndarray,
        marks: np.ndarray,
        stop_marks: np.ndarray,
        chains: int,
        rng: np.random.Generator,
        reference: np.ndarray | None = None,
        cluster: bool = False,
    ) -> tuple[Population, np.ndarray]:
        """Anneal forwards, reaching stop k at `betas[stop_marks[k]]`. Also gives the log weights at all `marks`."""
        replicas = Replicas(self.system, np.zeros((chains, 1)), rng, self.workers, cluster=cluster, reference=reference)
        replicas.draw_from_reference(rng)
        pulls, packed, trace = (
            reference_weights(np.maximum.accumulate(betas), betas[stop_marks.min()]),
            {},
            np.zeros((len(marks), chains)),
        )
        for mark in np.sort(stop_marks):
            leg, within = slice(replicas.done, mark + 1), (marks > replicas.done) & (marks <= mark)
            trace[within] = replicas.anneal(betas[leg], pulls[leg], marks[within] - replicas.done, self.deadline.check)
            packed[mark] = pack(self.system.free_part(replicas.states()[0]))
        log_weight = trace[np.searchsorted(marks, stop_marks)] + reference_log_z(self.system, reference)
        return Population(log_weight - np.log(chains), np.stack([packed[mark] for mark in stop_marks])), trace

    def measure(
        self, population: Population, work: float, rng: np.random.Generator
    ) -> tuple[Sums, tuple[float, float]]:
        """The probe's means over about `work` sweeps, shared by the states, which keep their weights as they go on."""
        if self.probe is None:
            return {}, (1.0, 1.0)
        weights, n_units = population.weights(), len(self.system.free)
        betas = np.repeat(self.stops, weights.shape[1])[:, None]
        replicas, tally = Replicas(self.system, betas, rng, self.workers, cluster=self.cluster), Tally(self.probe)
        replicas.set_states(np.concatenate([population.spins(k, n_units) for k in range(len(weights))]))
        batches, draws, thin, states = self.probe.plan(replicas, 1, max(8, int(work / weights.size)), 1)
        for _ in range(batches):
            record = replicas.new_record([0], draws, thin, magnetization=True, states=states)
            replicas.sweep(draws * thin, record, self.deadline.check)
            tally.add(record, weights, 0)
        return Tally.means([tally])


class Method(ABC):
    """A sampled method, run in rounds of growing size. What it does depends on the seed, never on the clock."""

    name: str

    def __init__(self, question: Question) -> None:
        self.question, self.rounds = question, 0

    @property
    @abstractmethod
    def next_seconds(self) -> float:
        """The next round's work, in estimated seconds of one core."""

    @abstractmethod
    def _round(self, rng: np.random.Generator) -> Estimate: ...

    def run_round(self) -> Estimate:
        question = self.question
        floor = question.modes.floor - 4 * question.rounding
        estimate = self._round(question.generator(self.name, self.rounds))
        self.rounds += 1
        estimate.lower = np.maximum(estimate.lower, floor)
        estimate.fail(~np.isfinite(estimate.log_z[0] + estimate.error), "a single chain holds all the weight")
        below = estimate.log_z[0] + 4 * estimate.error < estimate.lower
        estimate.fail(below, "the estimate lies under a rigorous lower bound, so the chains missed a deep mode")
        return estimate
