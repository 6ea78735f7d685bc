"""ln Z by annealed importance sampling (Neal 2001): Z is the mean of the chains' weights.

Between rounds the schedule is re-spaced so that each step adds equally to the variance of the log weights. An RBM may
start from independent units with fitted biases (Salakhutdinov and Murray 2008).
"""

from typing import NamedTuple

import numpy as np

from boltzsim.estimates.independent import by_rejection, within_phase
from boltzsim.estimates.jackknife import GROUPS, standard_error
from boltzsim.estimates.methods.base import Method, Outside, Report, Stream
from boltzsim.estimates.phases.catalogue import Catalogue
from boltzsim.estimates.population import Population
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.samplers.spacing import Spacing

# Earlier rounds count too, this many in all, if they were long enough to expect this effective share of their chains.
_MOST_POOLED, _POOLED_SHARE = 4, 0.15
_SEGMENTS = 32
_MOST_STEPS = 2**24
# By Markov's inequality, a mean weight is over c Z with a chance under 1 / c. This many rounds share a chance of 0.001.
_MOST_ROUNDS = 100
# A reference is fitted this many times at most, while the variance of the log weights is over this.
_MOST_FITS, _FITTING_VARIANCE = 2, 3.0


class _Round(NamedTuple):
    population: Population
    steps: int


class Annealing(Method):
    name = "ais"

    def __init__(self, problem: SamplingProblem, catalogues: list[Catalogue]) -> None:
        super().__init__(problem, catalogues)
        n_targets = len(problem.target_betas)
        self._spacing = Spacing.guess(problem.system, problem.target_betas[-1])
        self._reference: np.ndarray | None = None
        self._fits_left, self._rounds = _MOST_FITS, 0
        self._steps = 32 + 2 * n_targets
        self._chains = GROUPS * int(np.clip(2**12 / problem.n_free, 4, 16))
        self._most_chains = max(self._chains, 2**26 // (n_targets * (problem.n_free + 200)))
        self._history: list[_Round] = []
        self._lower = np.full(n_targets, -np.inf)
        self._variance = np.inf

    @property
    def next_seconds(self) -> float:
        steps, chains = self._next_size()
        return steps * self.problem.sweep_seconds(chains) if self._rounds < _MOST_ROUNDS else np.inf

    def _next_size(self) -> tuple[int, int]:
        """Longer runs until the weights are even; then more chains too, since valleys of unequal weight need them."""
        if not self._history:
            return self._steps, self._chains
        more_chains = GROUPS * -(-self._chains * (3 if self._variance < 0.3 else 2.5) // (2 * GROUPS))
        if self._variance < 1 and more_chains <= self._most_chains:
            return int(self._steps * (1.0 if self._variance < 0.3 else 1.2)) + 1, int(more_chains)
        return min(int(self._steps * (2 if self._variance > 3 else 1.5)), _MOST_STEPS), self._chains

    def run_round(self, rng: np.random.Generator) -> None:
        self._steps, self._chains = self._next_size()
        latest, spacing = self._anneal(self._chains, self._reference, rng)
        self._lower = np.maximum(self._lower, latest.log_z[0] - np.log(1000 * _MOST_ROUNDS))
        if (fitted := self._fitted_reference(latest)) is not None:
            trial, trial_spacing = self._anneal(self._chains, fitted, rng)
            if trial.log_weight[0].mean() > latest.log_weight[0].mean() + 1:
                latest, spacing, self._reference = trial, trial_spacing, fitted
        self._spacing, self._history = spacing, [*self._history[1 - _MOST_POOLED :], _Round(latest, self._steps)]
        self._rounds, self.length, self.work = self._rounds + 1, self._steps, self._steps * self._chains

    def _anneal(
        self, chains: int, reference: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[Population, Spacing]:
        """One pass, and the spacing that would have spread its variance evenly."""
        problem = self.problem
        betas = self._spacing.spread(problem.target_betas, self._steps)
        targets = np.searchsorted(betas, problem.target_betas)
        marks = np.union1d(np.linspace(0, len(betas) - 1, _SEGMENTS + 1).astype(np.intp), targets)
        population, trace = problem.anneal(betas, targets, chains, rng, reference, marks=marks)
        measured = np.sqrt(np.diff(trace, axis=0).var(axis=1) * np.diff(marks))
        # Half of the old spacing stays, so that one noisy round cannot starve a stretch.
        distances = (measured + measured.sum() * np.diff(marks) / marks[-1]) / 2
        return population, Spacing.measured(problem.system, betas[marks], distances)

    def _fitted_reference(self, latest: Population) -> np.ndarray | None:
        """A trained RBM anneals far better if its larger layer starts from its own means.

        The other layer stays uniform, and the fits are few, or the reference would narrow onto a single mode.
        """
        system, starts = self.problem.system, self.problem.starts
        if self._fits_left == 0 or self._steps < 100 or latest.log_variance[0] < _FITTING_VARIANCE or system.symmetric:
            return None
        sizes = np.bincount(colours := system.couplings.colours)
        if len(sizes) != 2 or system.graph.nnz < sizes.prod():
            return None
        self._fits_left -= 1
        spins = latest.spins(0, len(system.free))
        means = spins.sum(axis=0) / (len(spins) + 1) * (colours == sizes.argmax())
        if len(starts) >= len(spins):
            means = starts.sum(axis=0) / (1.005 * len(starts))
        return np.arctanh(means).astype(np.float32).astype(np.float64)

    def report(self, outside: Outside) -> Report:
        rounds = [_Round(outside(past.population), past.steps) for past in self._history]
        latest, whole, rounding = rounds[-1].population, self._history[-1].population, self.problem.rounding
        # ln(effective share) falls as 1 / steps. The latest round alone says which were long enough, so that none is
        # picked for its luck.
        share = np.min(np.maximum(latest.effective, 1) / np.maximum(latest.counted, 1))
        kept = [past for past in rounds[:-1] if past.steps > self._steps * np.log(share) / np.log(_POOLED_SHARE)]
        kept.append(rounds[-1])
        pooled = Population.pooled(
            [past.population for past in kept], [past.steps * len(past.population) for past in kept]
        )
        before = rounds[max(len(rounds) - 2, 0)].population
        with np.errstate(invalid="ignore"):
            evidence = latest.evidence | {
                "earlier_effective_chains": before.effective,
                "earlier_chains": before.counted,
                "confirming_rounds": len(rounds) - 1,
                "change": latest.log_z[0] - before.log_z[0],
                "change_error": np.hypot(standard_error(latest.log_z), standard_error(before.log_z)) + rounding,
            }
        # A few chains say little of the spread of their weights, so that of all the chains stands in.
        variance = np.maximum(latest.log_variance, whole.log_variance * (latest.counted < GROUPS))
        self._variance = float(variance.max())
        plausible = np.maximum(latest.log_z[0] + variance, pooled.log_z[0])
        shortfall = np.maximum(1.5, 1.5 * variance)
        lower = self._lower - 4 * rounding
        return Report(
            pooled.log_z, pooled, evidence, pooled.effective, plausible, shortfall, 0.0, lower, may_overshoot=False
        )

    def stream(self, wanted: int, rng: np.random.Generator) -> Stream:
        def fresh(chains: int) -> Population:
            return self._anneal(chains, self._reference, rng)[0]

        population = self._history[-1].population
        return within_phase(self.problem, population, wanted, self._steps, rng) or by_rejection(
            self.problem, fresh, rng
        )
