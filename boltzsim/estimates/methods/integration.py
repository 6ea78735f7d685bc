"""ln Z of large systems, by integrating the energy over 1 / kT from a hot start and from a cold one.

Neighbouring temperatures need not overlap, so the cost does not grow with the square of the size, as that of annealing
and tempering does. In return the chains must reach equilibrium by themselves at every node, which rules out glasses.
"""

import numpy as np

from boltzsim.estimates.jackknife import GROUPS, Estimate, leave_one_out, standard_error
from boltzsim.estimates.methods.ladder_rounds import LadderRound, OnLadders
from boltzsim.estimates.problem import Question
from boltzsim.samplers.replicas import Record, Replicas
from boltzsim.samplers.spacing import Spacing

# From this size on, a glass has so many frozen regions that the two starts cannot agree by luck.
MANY_UNITS = 2000

_FIRST_INTERVALS, _MOST_INTERVALS = 15, 127

# A group's mean must vary this much less than single draws do, or groups are too short to be independent.
_FEWEST_DRAWS_IN_EFFECT = 6


def _nodes(spacing: Spacing, stops: np.ndarray, intervals: int) -> np.ndarray:
    """Every interval has its midpoint too, so that the even nodes alone give a second, coarser integral."""
    coarse = spacing.spread(stops, intervals + len(stops) - 1)
    return np.interp(np.arange(2 * len(coarse) - 1) / 2, np.arange(len(coarse)), coarse)


def _integral(betas: np.ndarray, energy: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """-∫ E dβ up to each node: trapezoids, corrected with the slopes that the variances give."""
    step = np.diff(betas)
    fall = abs(energy[..., :-1] - energy[..., 1:])
    # Exact where the energy dies away exponentially, as it does in the cold; elsewhere the usual cubic term.
    x = step * (variance[..., 1:] - variance[..., :-1]) / (2 * fall + 1e-100)
    x = np.where(abs(x) < 1e-4, 1e-4, x)
    areas = -step * (energy[..., :-1] + energy[..., 1:] + fall * (1 / np.tanh(x) - 1 / x)) / 2
    return np.concatenate([np.zeros_like(areas[..., :1]), np.cumsum(areas, axis=-1)], axis=-1)


class ByIntegration(OnLadders):
    name = "integration"
    n_ladders = 2
    swapping = False

    def __init__(self, question: Question) -> None:
        self._intervals = _FIRST_INTERVALS
        self._coarser: Estimate | None = None
        self._promising = np.zeros(len(question.stops), bool)
        spacing = Spacing.guess(question.system, question.stops[-1])
        super().__init__(question, _nodes(spacing, question.stops, self._intervals), 48)

    def _start(self, replicas: Replicas, rng: np.random.Generator) -> None:
        spins = 2 * rng.integers(2, size=(2, replicas.n_rungs, len(self.question.system.free)), dtype=np.int8) - 1
        spins[1] = np.where(self.question.modes.means[0] < 0, -1, 1)
        replicas.set_states(spins.reshape(replicas.betas.size, -1))

    def _take(self, replicas: Replicas, record: Record, current: LadderRound, groups: slice) -> None:
        for name, values in (("energy", record.energy), ("energy2", record.energy**2)):
            current.sums.setdefault(name, np.zeros((GROUPS, replicas.n_rungs)))[groups] += values.sum(axis=2).T

    def _conclude(self, replicas: Replicas, rng: np.random.Generator) -> tuple[Estimate, np.ndarray | None]:
        question, betas, watched = self.question, self._betas, self.watched
        draws = sum(past.draws for past in self._counted)
        first, second = (
            np.sum([past.sums[name] for past in self._counted], axis=0) / draws for name in ("energy", "energy2")
        )
        counts = leave_one_out(np.ones((GROUPS, 1)))
        energy = leave_one_out(first) / counts
        variance = np.maximum(leave_one_out(second) / counts - energy**2, 0)
        fine = _integral(betas, energy, variance)[:, watched]
        coarse = _integral(betas[::2], energy[0, ::2], variance[0, ::2])[watched // 2]
        # Halving the steps cuts the error sixteenfold on a smooth curve, and at least fourfold beside a critical point.
        quadrature = abs(fine[0] - coarse) / 3
        estimate = Estimate(fine + len(question.system.free) * np.log(2), [""] * len(watched), doubt=quadrature)
        self._add_means(estimate)
        self._check(estimate, first, variance[0])

        spacing = Spacing.measured(question.system, betas, np.sqrt(np.diff(betas) * abs(np.diff(energy[0]))))
        too_coarse = (quadrature > standard_error(fine) + question.rounding).any() and self._intervals < _MOST_INTERVALS
        if too_coarse and self.rounds >= 2:
            self._coarser = estimate if estimate.passed.all() else None
            self._intervals = 2 * self._intervals + 1
            self._sweeps //= 3
        elif (coarser := self._coarser) is not None:
            # Finer nodes need two rounds before they can pass. Until then the answer stands, if they bear it out.
            agrees = abs(estimate.log_z[0] - coarser.log_z[0]) < 3.5 * np.hypot(estimate.error, coarser.error)
            if len(self._counted) <= 2 and agrees.all() and not estimate.passed.all():
                estimate = coarser
        respace = too_coarse or self.rounds < 2
        return estimate, _nodes(spacing, question.stops, self._intervals) if respace else None

    def _check(self, estimate: Estimate, group_means: np.ndarray, variance: np.ndarray) -> None:
        question, watched, rounding = self.question, self.watched, self.question.rounding
        if len(question.system.free) < MANY_UNITS and len(question.modes.means) > 2:
            frozen = question.stops > question.system.typical_beta
            estimate.fail(frozen, "two chains at each temperature cannot weigh the modes of a small, cold model")
        hot, cold = (_integral(self._betas, group_means[side::2].mean(axis=0), variance)[watched] for side in (0, 1))
        within = (
            _integral(self._betas, group_means, variance)[:, watched].reshape(-1, 2, len(watched)).var(axis=0, ddof=1)
        )
        allowed = 3.5 * np.sqrt(within.sum(axis=0) / (GROUPS // 2)) + rounding
        estimate.fail(abs(hot - cold) > allowed, "chains that started hot and chains that started cold disagree")
        slowness = (
            _FEWEST_DRAWS_IN_EFFECT * group_means.var(axis=0, ddof=1) / (variance + 1e-9 * group_means[0] ** 2 + 1e-300)
        )
        slowest = np.maximum.accumulate(slowness)[watched]
        if estimate.means:
            m = estimate.means["abs_m" if self.question.system.symmetric else "m"]
            spread = estimate.means["m2"][0] - m[0] ** 2 + 1e-12
            slowest = np.maximum(slowest, _FEWEST_DRAWS_IN_EFFECT * GROUPS * standard_error(m) ** 2 / spread)
        # Neighbouring stretches of one chain are correlated by about this much, which the jackknife does not see.
        correlation = 2 * len(self._counted) * np.minimum(slowest, 1) / _FEWEST_DRAWS_IN_EFFECT
        estimate.doubt = np.hypot(estimate.doubt, standard_error(estimate.log_z) * np.sqrt(correlation / 2))
        estimate.fail(slowest > 1, "the chains relax too slowly at some temperature")
        estimate.fail(~self._promising | (len(self._counted) < 2), "the last round is not confirmed by the one before")
        # Chains that do relax close in steadily, while stuck ones can pass a single round by luck.
        self._promising = (abs(hot - cold) <= allowed) & (slowest < 1.5)
        # Frozen chains look the same however long they run, so the forecast grows quickly with the slowness.
        estimate.shortfall = np.maximum(1.5, slowest**3)
