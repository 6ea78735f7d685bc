"""ln Z by annealed importance sampling, with a schedule and a reference that it tunes between rounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boltzsim.estimates.jackknife import GROUPS, Estimate, standard_error
from boltzsim.estimates.phases.strata import Cover, Effort
from boltzsim.estimates.population import Population
from boltzsim.estimates.problem import Method, Question
from boltzsim.samplers.replicas import sweep_seconds
from boltzsim.samplers.spacing import Spacing

# The effective sample size that the last round needs, and the one before it.
_NEEDED_SHARE, _NEEDED_BEFORE = 0.3, 0.1

# Earlier rounds count too, this many in all, if they were long enough to expect this effective sample size.
_MOST_POOLED, _POOLED_SHARE = 4, 0.15
_SEGMENTS = 32
_MOST_STEPS = 2**24

# From this many steps on, uneven weights may be the work of a few modes, and those are weighed apart.
_REPAIRING_STEPS = 1000

# Nats under the modes that are weighed apart at which the rest no longer needs to pass the checks.
_NEGLIGIBLE = 6

# Markov's inequality gives each of at most this many rounds its part of a 0.001 chance to break the lower bound.
_MOST_ROUNDS = 100

# A reference is fitted this many times at most, while the variance of the log weights is over this.
_MOST_FITS, _FITTING_VARIANCE = 2, 3.0


@dataclass
class _Round:
    population: Population
    steps: int

    @cached_property
    def variance(self) -> np.ndarray:
        return self.population.log_variance()

    @property
    def work(self) -> int:
        return self.steps * self.population.log_weight.shape[1]


class ByAnnealing(Method):
    name = "ais"

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        system = question.system
        self.cover = Cover(question)
        self._spacing = Spacing.guess(system, question.stops[-1])
        self._reference: np.ndarray | None = None
        self._fits_left = _MOST_FITS
        self._steps = 32 + 2 * len(question.stops)
        self._chains = GROUPS * int(np.clip(2**12 / max(len(system.free), 1), 4, 16))
        self._most_chains = max(self._chains, 2**26 // (len(question.stops) * (len(system.free) + 100)))
        self._history: list[_Round] = []
        self._lower = np.full(len(question.stops), -np.inf)

    @property
    def next_seconds(self) -> float:
        if self.rounds >= _MOST_ROUNDS:
            return np.inf
        measuring = 1 if self.question.probe is None else 3
        return (
            measuring * self._steps * sweep_seconds(self.question.system, self._chains, cluster=self.question.cluster)
        )

    def fresh_population(self, chains: int, rng: np.random.Generator) -> Population:
        """New weighted states, annealed as in the last round."""
        return self._anneal(self._history[-1].steps, chains, self._reference, rng)[0].population

    def _anneal(
        self, steps: int, chains: int, reference: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[_Round, Spacing]:
        """One pass, and the spacing that would have spread its variance evenly."""
        question = self.question
        betas = self._spacing.spread(question.stops, steps)
        stop_marks = np.searchsorted(betas, question.stops)
        marks = np.union1d(np.linspace(0, len(betas) - 1, _SEGMENTS + 1).astype(np.intp), stop_marks)
        population, trace = question.anneal(betas, marks, stop_marks, chains, rng, reference, question.cluster)
        measured = np.sqrt(np.diff(trace, axis=0).var(axis=1) * np.diff(marks))
        # Half of the old spacing stays, so that one noisy round cannot starve a stretch.
        distances = (measured + measured.sum() * np.diff(marks) / marks[-1]) / 2
        return _Round(population, steps), Spacing.measured(question.system, betas[marks], distances)

    def _fitted_reference(self, latest: _Round) -> np.ndarray | None:
        """A trained RBM anneals far better if its larger layer starts from its own means.

        The other layer stays uniform, and the fits are few, or the reference would narrow onto a single mode.
        """
        system, starts = self.question.system, self.question.starts
        if self._fits_left == 0 or latest.steps < 100 or latest.variance[0] < _FITTING_VARIANCE or system.symmetric:
            return None
        sizes = np.bincount(system.couplings.colours)
        if len(sizes) != 2 or system.graph.nnz < sizes.prod():
            return None
        self._fits_left -= 1
        spins = latest.population.spins(0, len(system.free))
        means = spins.sum(axis=0) / (len(spins) + 1) * (system.couplings.colours == sizes.argmax())
        if len(starts) >= len(spins):
            means = starts.sum(axis=0) / (1.005 * len(starts))
        return np.arctanh(means).astype(np.float32).astype(np.float64)

    def _round(self, rng: np.random.Generator) -> Estimate:
        latest, spacing = self._anneal(self._steps, self._chains, self._reference, rng)
        self._lower = np.maximum(self._lower, latest.population.log_z()[0] - np.log(1000 * _MOST_ROUNDS))
        if (fitted := self._fitted_reference(latest)) is not None:
            trial, trial_spacing = self._anneal(self._steps, self._chains, fitted, rng)
            if trial.population.log_weight[0].mean() > latest.population.log_weight[0].mean() + 1:
                latest, spacing, self._reference = trial, trial_spacing, fitted
        effort = Effort(self._spacing.spread(self.question.stops, self._steps), self._chains, self._reference)
        self._spacing, self._history = spacing, [*self._history[1 - _MOST_POOLED :], latest]

        population = self._pooled()
        estimate = self._checked(population, -np.inf)
        if estimate.passed.any() or self._steps > _REPAIRING_STEPS:
            repair = self.cover.repair(population, estimate.error, effort, rng, can_drop=True)
            if repair.added is not None:
                population = self.cover.outside(population)
                estimate = self._checked(population, repair.added.log_z()[0])
            if estimate.passed.any():
                estimate.means, estimate.draws = self.question.measure(population, 2 * latest.work, rng)
            self.cover.apply(repair, estimate, latest.work, rng)
        self._grow(latest)
        return estimate

    def _pooled(self) -> Population:
        """The last rounds together. The latest alone says which were long enough, so none is picked for its luck."""
        latest = self._history[-1]
        # The logarithm of the effective share falls about as 1 / steps.
        enough = latest.steps * np.log(latest.population.effective_share().min() + 1e-9) / np.log(_POOLED_SHARE)
        pooled = [past for past in self._history if past is latest or past.steps > enough]
        work = np.array([past.work for past in pooled])
        return Population.joined([past.population for past in pooled], work / work.sum())

    def _checked(self, population: Population, log_added: np.ndarray | float) -> Estimate:
        """The estimate of what lies outside the cells that are weighed apart, whose ln Z is `log_added`."""
        rounding = self.question.rounding
        estimate = Estimate(population.log_z(), [""] * len(rounding), lower=self._lower - 4 * rounding)
        if len(self._history) < 2:
            estimate.fail(rounding > 0, "there was time for only one round of annealing")
            return estimate
        before, latest = (self.cover.outside(past.population) for past in self._history[-2:])
        estimate.shortfall = np.maximum(1.5, 1.5 * latest.log_variance())
        matters = np.maximum(latest.plausible_log_z(), before.plausible_log_z()) > log_added - _NEGLIGIBLE
        uneven = latest.effective_share() < _NEEDED_SHARE * np.maximum(latest.counted_share(), 0.5)
        low = f"the effective sample size of the annealing weights is under {_NEEDED_SHARE:.0%} of the chains"
        estimate.fail(matters & uneven, low)
        now, then = latest.log_z(), before.log_z()
        with np.errstate(invalid="ignore"):
            apart = abs(now[0] - then[0]) > 3.5 * np.hypot(standard_error(now), standard_error(then)) + rounding
        unconfirmed = apart | (before.effective_share() < _NEEDED_BEFORE * before.counted_share())
        estimate.fail(matters & unconfirmed, "the last round of annealing is not confirmed by the one before")
        # Where the rest is negligible its weights go unchecked, so all that it may hold counts as error.
        estimate.doubt = ~matters * np.exp(np.minimum(latest.plausible_log_z() - np.maximum(log_added, -1e300), 0))
        return estimate

    def _grow(self, latest: _Round) -> None:
        """Longer runs until the weights are even; then more chains too, since wells of unequal weight need them."""
        variance = latest.variance.max()
        more_chains = GROUPS * -(-self._chains * 5 // (4 * GROUPS))
        if variance < 1 and more_chains <= self._most_chains:
            self._chains, growth = more_chains, 1.2
        else:
            growth = 2 if variance > 3 else 1.5
        self._steps = min(int(self._steps * growth), _MOST_STEPS)
