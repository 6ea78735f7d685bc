"""What the two methods that run ladders share: growing rounds, of which the last few count."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boltzsim.estimates.accumulators import Tally, even_batches, series_thinning
from boltzsim.estimates.jackknife import GROUPS, Estimate
from boltzsim.estimates.problem import Method, Question
from boltzsim.samplers.replicas import Record, Replicas, sweep_seconds

_GROWTH = 1.5

# The rounds that count are at most this share of the run. Those before them are the warm-up.
_COUNTED_SHARE = 0.82


@dataclass
class LadderRound:
    """The sums of one round. A group is one ladder during one stretch of the round."""

    tally: Tally | None
    sweeps: int = 0
    draws: int = 0  # in each group
    sums: dict[str, Any] = field(default_factory=dict)


class OnLadders(Method):
    n_ladders: int
    swapping: bool

    def __init__(self, question: Question, betas: np.ndarray, first_sweeps: int) -> None:
        super().__init__(question)
        self._betas, self._sweeps, self._swept = betas, first_sweeps, 0
        self.ladders: Replicas | None = None
        self._counted: list[LadderRound] = []

    @property
    def next_seconds(self) -> float:
        replicas = self.n_ladders * len(self._betas)
        return 1.2 * self._sweeps * sweep_seconds(self.question.system, replicas, cluster=self.question.cluster)

    @property
    def watched(self) -> np.ndarray:
        """The rungs of the temperatures that were asked for."""
        return np.searchsorted(self._betas, self.question.stops)

    @abstractmethod
    def _start(self, replicas: Replicas, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def _take(self, replicas: Replicas, record: Record, current: LadderRound, groups: slice) -> None:
        """Add a batch to the round's sums."""

    @abstractmethod
    def _conclude(self, replicas: Replicas, rng: np.random.Generator) -> tuple[Estimate, np.ndarray | None]:
        """The estimate from the counted rounds, and better betas if these are poorly spaced."""

    def _round(self, rng: np.random.Generator) -> Estimate:
        question, replicas = self.question, self._current_ladders(rng)
        probe, stretches = question.probe, GROUPS // self.n_ladders
        fewest = even_batches(np.clip(500 * self.next_seconds, 4, GROUPS), stretches)
        if probe is None:
            thin, most_draws = series_thinning(replicas)
            batches = even_batches(max(fewest, self._sweeps / thin / most_draws), stretches)
            draws, states = max(1, round(self._sweeps / thin / batches)), 0
        else:
            batches, draws, thin, states = probe.plan(replicas, len(question.stops), self._sweeps, fewest)

        current = LadderRound(Tally(probe) if probe else None, batches * draws * thin, draws * batches // stretches)
        weights = np.ones((len(question.stops), self.n_ladders))
        replicas.reset_tallies()
        for batch in range(batches):
            record = replicas.new_record(
                self.watched, draws, thin, all_energies=True, magnetization=bool(probe), states=states
            )
            replicas.sweep(draws * thin, record, question.deadline.check)
            first = self.n_ladders * (batch * stretches // batches)
            self._take(replicas, record, current, slice(first, first + self.n_ladders))
            if current.tally:
                current.tally.add(record, weights, (batch + 0.5) / batches)

        self._counted.append(current)
        self._swept += current.sweeps
        while len(self._counted) > 1 and sum(past.sweeps for past in self._counted) > _COUNTED_SHARE * self._swept:
            self._counted.pop(0)
        estimate, better = self._conclude(replicas, rng)
        if better is not None:
            self._betas, self._counted = better, []
        self._sweeps = int(max(self._sweeps, current.sweeps) * (2 if better is not None else _GROWTH))
        return estimate

    def _current_ladders(self, rng: np.random.Generator) -> Replicas:
        question, old = self.question, self.ladders
        if old is not None and np.array_equal(old.betas[0], self._betas):
            return old
        betas = np.tile(self._betas, (self.n_ladders, 1))
        new = Replicas(question.system, betas, rng, question.workers, swapping=self.swapping, cluster=question.cluster)
        # Without swaps, copies of one stuck chain would pass for chains that agree.
        if old is None or not self.swapping:
            self._start(new, rng)
        else:
            new.start_near(old.states(np.arange(old.n_rungs)), old.betas[0])
        new.sweep(self._sweeps // 4, between=question.deadline.check)
        self.ladders = new
        return new

    def _add_means(self, estimate: Estimate) -> None:
        if tallies := [past.tally for past in self._counted if past.tally]:
            estimate.means, estimate.draws = Tally.means(tallies)
