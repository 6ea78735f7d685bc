"""ln Z by parallel tempering, bridging each pair of neighbouring rungs."""

import numpy as np

from boltzsim.estimates.jackknife import GROUPS, Estimate, log_leave_one_out, log_sum, standard_error
from boltzsim.estimates.methods.ladder_rounds import LadderRound, OnLadders
from boltzsim.estimates.phases.strata import Cover, Effort
from boltzsim.estimates.population import Population, pack
from boltzsim.estimates.problem import Question
from boltzsim.samplers.replicas import Record, Replicas
from boltzsim.samplers.spacing import RUNG_DISTANCE, Spacing

_MOST_SNAPSHOTS = 16
_LONGEST_SCREENING = 4096

# Re-spacing throws the counted rounds away, so it waits until some pair is this much further apart than is best.
_TOLERATED_STRETCH = 1.4


def _bridged(counted: list[LadderRound]) -> np.ndarray:
    """Replicates of ln Z at each rung less that at the first. Each pair meets at the beta halfway between them."""
    cooled, heated = (log_sum(np.array([past.sums[side] for past in counted]), axis=0) for side in ("cooled", "heated"))
    steps = log_leave_one_out(cooled) - log_leave_one_out(heated)
    return np.concatenate([np.zeros((GROUPS + 1, 1)), np.cumsum(steps, axis=1)], axis=1)


class ByTempering(OnLadders):
    name = "tempering"
    n_ladders = 16
    swapping = True

    def __init__(self, question: Question) -> None:
        betas = Spacing.guess(question.system, question.stops[-1]).ladder(question.stops)
        super().__init__(question, betas, 64)
        self.cover = Cover(question)

    def _start(self, replicas: Replicas, rng: np.random.Generator) -> None:
        replicas.draw_from_reference(rng)

    def _take(self, replicas: Replicas, record: Record, current: LadderRound, groups: slice) -> None:
        halves = np.diff(self._betas)[:, None, None] / 2
        for side, exponents in (("cooled", -halves * record.energy[:-1]), ("heated", halves * record.energy[1:])):
            sums = current.sums.setdefault(side, np.full((GROUPS, len(halves)), -np.inf))
            sums[groups] = np.logaddexp(sums[groups], log_sum(exponents, axis=2).T)
        snapshots = current.sums.setdefault(f"states from {groups.start}", [])
        if len(snapshots) < _MOST_SNAPSHOTS:
            snapshots.append(pack(self.question.system.free_part(replicas.states(record.watched))))

    def _conclude(self, replicas: Replicas, rng: np.random.Generator) -> tuple[Estimate, np.ndarray | None]:
        question, system, current = self.question, self.question.system, self._counted[-1]
        current.sums |= {name: replicas.tally(name) for name in ("arrivals", "highest")}
        current.sums["rejections"] = replicas.rejection_rates()
        log_z = _bridged(self._counted)[:, self.watched] + len(system.free) * np.log(2)
        estimate = Estimate(log_z, [""] * len(question.stops))
        sweeps = [past.sweeps for past in self._counted]
        rates = np.average([past.sums["rejections"] for past in self._counted], axis=0, weights=sweeps)
        spacing = Spacing.from_rejections(system, self._betas, rates)
        self._check(estimate, spacing)
        self._add_means(estimate)
        if estimate.passed.any():
            steps = min(sum(sweeps), _LONGEST_SCREENING)
            effort = Effort(spacing.spread(question.stops, steps), 256)
            repair = self.cover.repair(self._population(log_z[0]), estimate.error, effort, rng, can_drop=False)
            self.cover.apply(repair, estimate, steps * 256, rng)
            if repair.added is not None and question.probe and question.probe.across_chains:
                estimate.fail(np.isfinite(repair.added.log_weight).any(axis=1), "the chains miss a mode that matters")

        better = spacing.ladder(question.stops)
        widest = max(np.diff(spacing.at(better)).max(), RUNG_DISTANCE)
        poor = np.diff(spacing.lengths).max() > _TOLERATED_STRETCH * widest or len(self._betas) > 1.3 * len(better) + 1
        return estimate, better if poor or self.rounds == 0 else None

    def _check(self, estimate: Estimate, spacing: Spacing) -> None:
        counted, watched = self._counted, self.watched
        arrivals = np.sum([past.sums["arrivals"] for past in counted], axis=0)[:, watched].min(axis=0)
        # As many as there would be rungs down to there, had none been added for temperatures that lie close together.
        needed = np.maximum(np.minimum(watched, np.ceil(spacing.lengths[watched] / RUNG_DISTANCE)) + 1, 8)
        estimate.fail(arrivals < needed, "too few replicas came down the ladder from the hot end")
        highest = np.min([past.sums["highest"] for past in counted], axis=0)
        stuck = (highest > 0) & (highest <= watched[:, None, None])
        estimate.fail(stuck.any(axis=(1, 2)), "some replicas never reached the hot end of the ladder")
        # Stays in the cold are about exponential, so the share that is stuck tells how long the last one will take.
        waits = np.log(highest.size) / -np.log(np.clip(stuck.mean(axis=(1, 2)), 1 / highest.size, 0.9))
        estimate.shortfall = np.maximum(np.minimum(needed / (arrivals + 1), 30), np.maximum(waits, 1.5))
        if len(counted) < 2:
            estimate.fail(watched >= 0, "there was no time to confirm the last round of tempering")
            return
        early, late = _bridged(counted[:-1])[:, watched], _bridged(counted[-1:])[:, watched]
        allowed = 3.5 * np.hypot(standard_error(early), standard_error(late)) + self.question.rounding
        estimate.fail(abs(early[0] - late[0]) > allowed, "the estimate still drifts from round to round")

    def _population(self, log_z: np.ndarray) -> Population:
        """The states that were kept, each in the group that its ladder was filling."""
        packed = np.concatenate(
            [
                states
                for past in self._counted
                for together in zip(
                    *(past.sums[f"states from {at}"] for at in range(0, GROUPS, self.n_ladders)), strict=True
                )
                for states in together
            ],
            axis=1,
        )
        return Population(np.broadcast_to(log_z[:, None] - np.log(packed.shape[1]), packed.shape[:2]), packed)
