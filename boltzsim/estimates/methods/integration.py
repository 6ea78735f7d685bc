"""ln Z of large systems by thermodynamic integration (Kirkwood 1935): ln Z(β) = n ln 2 - ∫ ⟨E⟩ dβ, from 0.

Each node has one chain that started hot and one that started cold. Neighbouring nodes need not overlap, so the cost
does not grow with the square of the size, as that of annealing and tempering does. In return the chains must reach
equilibrium by themselves at every node, which rules out glasses, and two chains with local moves cannot weigh phases.
"""

import numpy as np

from boltzsim.estimates import checks
from boltzsim.estimates.jackknife import GROUPS, leave_one_out, standard_error
from boltzsim.estimates.methods.base import Report
from boltzsim.estimates.methods.ladder_rounds import LadderRound, OnLadders
from boltzsim.estimates.phases.catalogue import Catalogue
from boltzsim.estimates.population import Population
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.samplers.replicas import Record, Replicas
from boltzsim.samplers.spacing import Spacing

_FIRST_INTERVALS, _MOST_INTERVALS = 15, 127
# Below this size, annealing and tempering do all that integration can, and wells are too shallow to be told apart.
FEWEST_UNITS_TO_INTEGRATE = 2000


def _nodes(spacing: Spacing, target_betas: np.ndarray, intervals: int) -> np.ndarray:
    """Every interval has its midpoint too, so that the even nodes alone give a second, coarser integral."""
    coarse = spacing.spread(target_betas, intervals + len(target_betas) - 1)
    return np.interp(np.arange(2 * len(coarse) - 1) / 2, np.arange(len(coarse)), coarse)


def _integral(betas: np.ndarray, energy: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """-∫ E dβ up to each node: trapezoids, corrected with the slopes dE/dβ = -var(E)."""
    step = np.diff(betas)
    fall = abs(energy[..., :-1] - energy[..., 1:])
    # Exact where the energy dies away exponentially, as it does in the cold; elsewhere the usual cubic term.
    x = step * (variance[..., 1:] - variance[..., :-1]) / (2 * fall + 1e-100)
    x = np.where(abs(x) < 1e-4, 1e-4, x)
    areas = -step * (energy[..., :-1] + energy[..., 1:] + fall * (1 / np.tanh(x) - 1 / x)) / 2
    return np.concatenate([np.zeros_like(areas[..., :1]), np.cumsum(areas, axis=-1)], axis=-1)


class Integration(OnLadders):
    name = "integration"
    n_ladders = 2
    swapping = False

    def __init__(self, problem: SamplingProblem, catalogues: list[Catalogue]) -> None:
        # Cluster moves carry each chain between the wells, and turn stiff groups over.
        self.weighs_phases = problem.clusters_help
        self.most_phases = 2 if problem.n_free < FEWEST_UNITS_TO_INTEGRATE else np.inf
        self._intervals, self._rounds = _FIRST_INTERVALS, 0
        self._was_settling = np.zeros(len(problem.target_betas), bool)
        spacing = Spacing.guess(problem.system, problem.target_betas[-1])
        super().__init__(problem, catalogues, _nodes(spacing, problem.target_betas, self._intervals), 48)

    def _start(self, replicas: Replicas, rng: np.random.Generator) -> None:
        spins = 2 * rng.integers(2, size=(2, replicas.n_rungs, self.problem.n_free), dtype=np.int8) - 1
        spins[1] = np.where(self.catalogues[-1].modes(0).means[0] < 0, -1, 1)
        replicas.set_states(spins.reshape(replicas.betas.size, -1))

    def _take(self, record: Record, current: LadderRound, groups: slice) -> None:
        for name, values in (("energy", record.energy), ("energy2", record.energy**2)):
            current.sums.setdefault(name, np.zeros((GROUPS, len(self._betas))))[groups] += values.sum(axis=2).T

    def _conclude(self, population: Population) -> tuple[Report, np.ndarray | None]:
        problem, betas, watched, counted = self.problem, self._betas, self.watched, self._counted
        draws = sum(past.draws for past in counted)
        by_group, squares = (
            np.sum([past.sums[name] for past in counted], axis=0) / draws for name in ("energy", "energy2")
        )
        counts = leave_one_out(np.ones((GROUPS, 1)))
        energy = leave_one_out(by_group) / counts
        variance = np.maximum(leave_one_out(squares) / counts - energy**2, 0)
        fine = _integral(betas, energy, variance)[:, watched]
        coarse = _integral(betas[::2], energy[0, ::2], variance[0, ::2])[watched // 2]
        # Halving the steps cuts the error sixteenfold on a smooth curve, and at least fourfold beside a critical point.
        quadrature = abs(fine[0] - coarse) / 3

        integrals = _integral(betas, by_group, variance[0])[:, watched].reshape(-1, 2, len(watched))
        gap = np.subtract(*integrals.mean(axis=0))
        gap_error = np.sqrt(integrals.var(axis=0, ddof=1).sum(axis=0) / len(integrals))
        time = self._time_per_group(by_group, variance[0])
        evidence = {"hot_minus_cold": gap, "hot_minus_cold_error": gap_error + problem.rounding, "time_per_group": time}
        # Chains that do relax close in steadily, while stuck ones can pass a single round by luck.
        evidence["confirming_rounds"] = (len(counted) - 1) * self._was_settling
        self._was_settling = (
            checks.judge(evidence | {"time_per_group": time / 1.5, "confirming_rounds": 1}, len(time)) == ""
        )
        # Neighbouring stretches of one chain are correlated by about this much, which the jackknife does not see.
        correlation = len(counted) * np.minimum(time, 1 / checks.TIMES_PER_GROUP)
        systematic = np.hypot(quadrature, standard_error(fine) * np.sqrt(correlation))
        # Frozen chains look the same however long they run, so the forecast grows quickly with the slowness.
        shortfall = np.maximum(1.5, (checks.TIMES_PER_GROUP * time) ** 3)
        log_z = fine + problem.n_free * np.log(2)
        report = Report(
            log_z,
            population,
            evidence,
            1 / np.maximum(time / GROUPS, 1 / len(population)),
            log_z[0],
            shortfall,
            systematic,
        )

        self._rounds += 1
        too_coarse = (quadrature > standard_error(fine) + problem.rounding).any() and self._intervals < _MOST_INTERVALS
        if too_coarse and self._rounds > 2:
            self._intervals, self._sweeps = 2 * self._intervals + 1, self._sweeps // 3
        spacing = Spacing.measured(problem.system, betas, np.sqrt(np.diff(betas) * abs(np.diff(energy[0]))))
        return report, _nodes(
            spacing, problem.target_betas, self._intervals
        ) if too_coarse or self._rounds <= 2 else None

    def _time_per_group(self, group_means: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The variance of the groups' means over that of single draws: of the energy up to each target, and of m."""
        ratios = group_means.var(axis=0, ddof=1) / (variance + 1e-9 * group_means[0] ** 2 + 1e-300)
        time = np.maximum.accumulate(ratios)[self.watched]
        if measured := self.own_means():
            m = measured[0]["abs_m" if self.problem.system.symmetric else "m"]
            time = np.maximum(time, GROUPS * standard_error(m) ** 2 / (measured[0]["m2"][0] - m[0] ** 2 + 1e-12))
        return time
