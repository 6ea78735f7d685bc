"""ln Z by parallel tempering, with a bridge between each two neighbouring rungs (Meng and Wong 1996).

Z(β') / Z(β) = ⟨exp(-d E)⟩_β / ⟨exp(+d E)⟩_β', with d = (β' - β) / 2, and the ratios multiply up from Z(0) = 2^n.
Between rounds the ladder is re-spaced for equal swap rates (Syed et al. 2022).
"""

import numpy as np

from boltzsim.estimates import checks
from boltzsim.estimates.independent import thinned_when_mixed
from boltzsim.estimates.jackknife import GROUPS, log_leave_one_out, log_sum, standard_error
from boltzsim.estimates.methods.base import Report, Stream
from boltzsim.estimates.methods.ladder_rounds import LadderRound, OnLadders
from boltzsim.estimates.phases.catalogue import Catalogue
from boltzsim.estimates.population import Population
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.samplers.replicas import Record, Replicas
from boltzsim.samplers.spacing import RUNG_DISTANCE, Spacing

# Re-spacing throws the counted rounds away, so it waits until some pair is this much further apart than is best.
_TOLERATED_STRETCH = 1.4
_FIRST_SWEEPS = 64


def _bridged(counted: list[LadderRound]) -> np.ndarray:
    """Replicates of ln Z at each rung less that at the first."""
    cooled, heated = (log_sum(np.array([past.sums[side] for past in counted]), axis=0) for side in ("cooled", "heated"))
    steps = log_leave_one_out(cooled) - log_leave_one_out(heated)
    return np.concatenate([np.zeros((GROUPS + 1, 1)), np.cumsum(steps, axis=1)], axis=1)


class Tempering(OnLadders):
    name = "tempering"
    n_ladders = 16
    swapping = True

    def __init__(self, problem: SamplingProblem, catalogues: list[Catalogue]) -> None:
        betas = Spacing.guess(problem.system, problem.target_betas[-1]).ladder(problem.target_betas)
        super().__init__(problem, catalogues, betas, _FIRST_SWEEPS)
        # It needs a pass for each rung, and each takes about a sweep for each rung.
        self.least_work = max(self.least_work, len(betas) ** 2 / _FIRST_SWEEPS)

    def _start(self, replicas: Replicas, rng: np.random.Generator) -> None:
        replicas.draw_from_reference(rng)

    def _take(self, record: Record, current: LadderRound, groups: slice) -> None:
        halves = np.diff(self._betas)[:, None, None] / 2
        for side, exponents in (("cooled", -halves * record.energy[:-1]), ("heated", halves * record.energy[1:])):
            sums = current.sums.setdefault(side, np.full((GROUPS, len(halves)), -np.inf))
            sums[groups] = np.logaddexp(sums[groups], log_sum(exponents, axis=2).T)

    def _conclude(self, population: Population) -> tuple[Report, np.ndarray | None]:
        problem, counted, watched = self.problem, self._counted, self.watched
        counted[-1].sums |= {name: self.replicas.tally(name) for name in ("arrivals", "highest")}
        counted[-1].sums["rejections"] = self.replicas.rejection_rates()
        counted[-1].sums["rung"] = np.argsort(self.replicas.tally("holder"), axis=1)
        rates = np.average([past.sums["rejections"] for past in counted], 0, [past.sweeps for past in counted])
        spacing = Spacing.from_rejections(problem.system, self._betas, rates)

        passes = np.sum([past.sums["arrivals"] for past in counted], axis=0)[:, watched]
        # Rungs that were added only because the temperatures asked for lie close together do not count.
        rungs = np.minimum(watched, np.ceil(spacing.lengths[watched] / RUNG_DISTANCE)) + 1
        # A replica concerns a rung only if it stays at least that hot. Others merely leak up from colder rungs.
        highest = np.min([past.sums["highest"] for past in counted], axis=0)
        usual = np.sort([past.sums["rung"] for past in counted], axis=0)[len(counted) // 2]
        stuck = ((highest > 0) & (usual <= watched[:, None, None])).mean(axis=(1, 2))
        early, late = (_bridged(part)[:, watched] for part in (counted[:-1] or counted, counted[-1:]))
        evidence = {
            "passes": passes.min(axis=0),
            "rungs": rungs,
            "stuck_share": stuck,
            "confirming_rounds": len(counted) - 1,
            "change": late[0] - early[0],
            "change_error": np.hypot(standard_error(early), standard_error(late)) + problem.rounding,
        }
        # Stays in the cold are about exponential, so the share that is stuck tells how long the last one will take.
        waits = np.log(highest.size) / -np.log(np.clip(stuck, 1 / highest.size, 0.9))
        lacking = np.minimum(np.maximum(rungs, checks.FEWEST_PASSES) / (passes.min(axis=0) + 1), 30)
        log_z = _bridged(counted)[:, watched] + problem.n_free * np.log(2)
        report = Report(log_z, population, evidence, passes.sum(axis=0), log_z[0], np.maximum(lacking, waits).clip(1.5))

        better = spacing.ladder(problem.target_betas)
        widest = max(np.diff(spacing.at(better)).max(), RUNG_DISTANCE)
        poor = np.diff(spacing.lengths).max() > _TOLERATED_STRETCH * widest or len(self._betas) > 1.3 * len(better) + 1
        return report, better if poor or self.length == counted[-1].sweeps else None

    def stream(self, wanted: int, rng: np.random.Generator) -> Stream:
        yield from thinned_when_mixed(self.problem, self.replicas, self.catalogues[0].directions, wanted, np.inf) or ()
