"""What tempering and integration share: chains at fixed temperatures, in rounds of which the first are the warm-up."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boltzsim.estimates.accumulators import Accumulator, rounded_up, series_thinning
from boltzsim.estimates.jackknife import GROUPS, Sums, standard_error
from boltzsim.estimates.methods.base import Method, Outside, Report
from boltzsim.estimates.phases.catalogue import Catalogue
from boltzsim.estimates.population import Population, pack
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.samplers.replicas import Record, Replicas

_GROWTH = 1.5
# The rounds that count are at most this share of the run.
_COUNTED_SHARE = 0.82
# States are kept this often in a second of work, and in a round either GROUPS times at most or up to this many units.
_SNAPSHOTS_PER_SECOND, _SNAPSHOT_UNITS = 500, 2**22
# Nats by which the ln Z of chains that fail their checks is taken to be low at most, beyond its errors.
_UNCHECKED_DEFICIT = 10


@dataclass
class LadderRound:
    """The sums of one round. A group is one ladder during one stretch of the round."""

    accumulator: Accumulator | None
    sweeps: int
    draws: int  # in each group
    sums: dict[str, Any] = field(default_factory=dict)
    snapshots: dict[tuple[int, int], Population] = field(default_factory=dict)  # by their number, and their stretch


class OnLadders(Method):
    n_ladders: int
    swapping: bool
    may_restart = True

    def __init__(self, problem: SamplingProblem, catalogues: list[Catalogue], betas: np.ndarray, sweeps: int) -> None:
        super().__init__(problem, catalogues)
        self._betas, self._sweeps, self.length = betas, sweeps, 0
        self._better: np.ndarray | None = betas
        self._counted: list[LadderRound] = []

    @property
    def next_seconds(self) -> float:
        rungs = len(self._betas if self._better is None else self._better)
        return 1.2 * self._sweeps * self.problem.sweep_seconds(self.n_ladders * rungs)

    @property
    def watched(self) -> np.ndarray:
        """The rungs of the temperatures that were asked for."""
        return np.searchsorted(self._betas, self.problem.target_betas)

    @abstractmethod
    def _start(self, replicas: Replicas, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def _take(self, record: Record, current: LadderRound, groups: slice) -> None:
        """Add a batch to the round's sums."""

    @abstractmethod
    def _conclude(self, population: Population) -> tuple[Report, np.ndarray | None]:
        """The report on the counted rounds, and better betas if these are poorly spaced."""

    def run_round(self, rng: np.random.Generator) -> None:
        problem, measurements, stretches = self.problem, self.problem.measurements, GROUPS // self.n_ladders
        most = max(GROUPS, _SNAPSHOT_UNITS // (self.n_ladders * len(problem.target_betas) * (problem.n_free + 100)))
        fewest = rounded_up(np.clip(_SNAPSHOTS_PER_SECOND * self.next_seconds, 4, min(most, self._sweeps)), stretches)
        if self._better is not None:
            self._move_to(self._better, rng)
        replicas, watched = self.replicas, self.watched
        if measurements is None:
            thin, most_draws = series_thinning(replicas)
            batches = rounded_up(max(fewest, self._sweeps / thin / most_draws), stretches)
            draws, states = max(1, round(self._sweeps / thin / batches)), 0
        else:
            batches, draws, thin, states = measurements.plan(replicas, len(watched), self._sweeps, fewest)
        each = batches // stretches
        accumulator = Accumulator(measurements, rng) if measurements else None
        current = LadderRound(accumulator, batches * draws * thin, draws * each)
        replicas.reset_tallies()
        for batch in range(batches):
            record = replicas.new_record(
                watched, draws, thin, all_energies=True, magnetization=bool(states), states=states
            )
            replicas.sweep(draws * thin, record, problem.deadline.check)
            stretch, number = divmod(batch, each)
            self._take(record, current, slice(stretch * self.n_ladders, (stretch + 1) * self.n_ladders))
            if current.accumulator:
                current.accumulator.add(record, np.ones((len(watched), self.n_ladders)), (batch + 0.5) / batches)
            if number % max(1, batches // most) == 0:
                energy, packed = record.energy[watched, :, -1], pack(problem.system.free_part(replicas.states(watched)))
                current.snapshots[number, stretch] = Population(np.zeros_like(energy), energy, packed)

        self._counted.append(current)
        self.length, self.work = self.length + current.sweeps, current.sweeps * replicas.betas.size
        while len(self._counted) > 1 and sum(past.sweeps for past in self._counted) > _COUNTED_SHARE * self.length:
            self._counted.pop(0)
        self.restarted &= len(self._counted) <= 2
        snapshots = [past.snapshots[key] for past in self._counted for key in sorted(past.snapshots)]
        self._whole, self._better = self._conclude(Population.pooled(snapshots, np.ones(len(snapshots))))
        self._sweeps = int(max(self._sweeps, current.sweeps) * (_GROWTH if self._better is None else 2))

    def _move_to(self, betas: np.ndarray, rng: np.random.Generator) -> None:
        new = self.problem.replicas(np.tile(betas, (self.n_ladders, 1)), rng, swapping=self.swapping)
        # Without swaps, copies of one stuck chain would pass for chains that agree.
        if self.length and self.swapping:
            new.start_near(self.replicas.states(range(len(self._betas))), self._betas)
        else:
            self._start(new, rng)
        new.sweep(self._sweeps // 4, between=self.problem.deadline.check)
        self.replicas: Replicas = new
        self._betas, self._counted, self.restarted = betas, [], self.length > 0

    def report(self, outside: Outside) -> Report:
        """The ladders give the Z of all that they visit, and the snapshots the share of it that lies outside."""
        whole = self._whole
        shift = (whole.log_z[0] - whole.population.log_z[0])[:, None]
        rest = outside(
            Population(whole.population.log_weight + shift, whole.population.energy, whole.population.packed)
        )
        log_z = whole.log_z + rest.log_z - whole.log_z[0]
        plausible = log_z[0] + 4 * standard_error(whole.log_z) + _UNCHECKED_DEFICIT
        independent = whole.independent * rest.counted / len(rest)
        return Report(log_z, rest, whole.evidence, independent, plausible, whole.shortfall, whole.systematic_error)

    def own_means(self) -> tuple[Sums, np.ndarray] | None:
        accumulators = [past.accumulator for past in self._counted if past.accumulator]
        return Accumulator.means(accumulators) if accumulators else None
