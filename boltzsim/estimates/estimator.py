"""One sampled method together with the phases that it may miss: each round gives a checked estimate.

Z = Z_rest + Σ Z_k over the strata k, and ⟨f⟩ = (Z_rest ⟨f⟩_rest + Σ Z_k ⟨f⟩_k) / Z. All terms are jackknife replicates,
so every error includes that of the weights. Each round's work goes to the parts that add most to the errors.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from boltzsim.estimates import checks
from boltzsim.estimates.estimate import Estimate, Part, in_rest
from boltzsim.estimates.jackknife import GROUPS, log_sum, share_of, standard_error
from boltzsim.estimates.methods.base import Method, Report
from boltzsim.estimates.phases.strata import Split, Strata
from boltzsim.estimates.population import Population
from boltzsim.estimates.problem import Filter

# A method that still fails after this many sweeps of each chain may be held up by phases, so they are then weighed.
# With only a few modes that costs little, and is done three times sooner.
_STALLED_LENGTH, _FEW_MODES = 400, 8
# While a round takes under this many estimated seconds, more rounds are the cheaper cure.
_CHEAP_ROUND = 0.003
# A part is worked on if it adds at least this much to the errors, beside the part that adds most.
_WORTH_WORK = 0.4
# The share of the work that the phases get while the method fails in what they leave, as it does in a glass.
_SHARE_WHILE_FAILING = 0.15
# Even weights may hide a rare chain whose weight is off by this much.
_UNSEEN_CHAIN = 0.25
_GROWTH, _MOST_LEAD, _MOST_REFINING = 1.5, 4, 2


class _Piece(NamedTuple):
    """The states of one part at some temperatures."""

    part: int  # 0 for the rest
    targets: np.ndarray
    population: Population
    counts: Filter | None  # None where there are no strata
    chains: np.ndarray  # the independent ones among them


class Estimator:
    def __init__(self, method: Method) -> None:
        self.method, self.problem, self.name, self.rounds = method, method.problem, method.name, 0
        self.least_work = method.least_work
        self._bands = [Strata(catalogue) for catalogue in method.catalogues]
        self._advances, self._work = True, 0.0
        self._refines, self._searches = np.zeros((2, len(self.problem.target_betas)))  # shares of the work
        self._rest_passed = np.zeros(len(self._refines), bool)
        self._search_credit = np.zeros(len(self._bands))
        self.parts: list[Part] = []

    @property
    def restarted(self) -> bool:
        return self.method.restarted

    @property
    def next_seconds(self) -> float:
        """The next round's work, in estimated seconds of one core."""
        measures = self.problem.measurements is not None and (bool(self.parts) or self.method.name in ("ais", "gibbs"))
        work = self._refining_work(self._refines.max()) + (self._searches.max() + 2 * measures) * self._work
        return self._advances * self.method.next_seconds + _GROWTH * self._seconds(work) + 1e-4

    def _refining_work(self, share: float) -> float:
        """Cells that need little are done soon, however long the method's own rounds have become."""
        return min(share * self._work, _MOST_REFINING * sum(strata.work for strata in self._bands))

    def _seconds(self, work: float) -> float:
        return work * self.problem.sweep_seconds(2 * GROUPS, local=True) / (2 * GROUPS)

    def prepare(self) -> None:
        """The first search for modes serves every method, so it counts towards the time of none."""
        for strata in self._bands:
            strata.catalogue.modes(0)

    def run_round(self, may_be_last: bool = True) -> Estimate:
        """A round that cannot be the last leaves out the sweeps that only measure. No later one depends on them."""
        method, rng = self.method, self.problem.generator(self.name, self.rounds)
        if not self.rounds and (measurements := self.problem.measurements) and measurements.observers:
            measurements.centre_on(method.catalogues[-1].likely_states())
        if self._advances:
            method.run_round(rng)
        grows = not self._advances or bool(self.parts)
        is_spare = self._refining_work(1) < self._work and not self._searches.any() and self._refines.any()
        self._work = max(method.work, self._work * grows * (1 if is_spare else _GROWTH))
        whole = method.report(lambda population: population)
        trusted = checks.judge(whole.evidence, len(self._refines)) == ""
        for index, strata in enumerate(self._bands if method.gives_log_z else ()):
            is_simple = len(strata.catalogue.modes(0).means) <= _FEW_MODES
            is_stalled = method.length >= _STALLED_LENGTH / (1 + 2 * is_simple)
            if trusted[strata.catalogue.band].any() or is_stalled and self._seconds(method.work) > _CHEAP_ROUND:
                self._update(index, whole, trusted, rng)
        self.parts = [part for strata in self._bands for part in self._parts_of(strata)]
        rest = method.report(self._outside) if self.parts else whole
        estimate = self._combined(rest, whole)
        self._rest_passed = estimate.method_passes
        # A ladder's answer can outlast the rounds after it.
        if self.problem.measurements is not None and estimate.passed.any() and (may_be_last or method.may_restart):
            self._measure(estimate, rest, rng)
        self.rounds += 1
        return estimate

    def _update(self, index: int, whole: Report, trusted: np.ndarray, rng: np.random.Generator) -> None:
        strata = self._bands[index]
        band = strata.catalogue.band
        if (share := self._refines[band].max()) > 0:
            busy_bands = sum(self._refines[each.catalogue.band].any() for each in self._bands)
            strata.refine(self._refines[band] > 0, self._refining_work(share) / busy_bands, rng)
        self._search_credit[index] += self._searches[band].max() * self._seconds(self._work)
        while self._searches[band].any() and self._search_credit[index] > (
            cost := strata.catalogue.seconds_to_deepen(strata.level)
        ):
            strata.level, self._search_credit[index] = strata.level + 1, self._search_credit[index] - cost
        may_answer = bool(self.parts) and strata.split is not None and strata.split.unweighed.sum(axis=0).min() < 1
        if self.method.needs_search and trusted[band].any() or may_answer:
            strata.level = strata.catalogue.thorough_level(strata.level, whole.log_z[0, band][-1])
        strata.update(whole, trusted, trusted | self._rest_passed, self.method.weighs_phases, rng)

    def _parts_of(self, strata: Strata) -> list[Part]:
        if (split := strata.split) is None:
            return []
        rows = zip(split.cells.leaders, split.parts, split.is_stratum, strict=True)
        first = strata.catalogue.band.start
        return [
            Part(strata.catalogue, split, strata.weighing(leader), leader, first + np.flatnonzero(at), own[at])
            for leader, own, at in rows
            if at.any()
        ]

    def _outside(self, population: Population) -> Population:
        kept = np.ones(population.energy.shape, bool)
        for target in {target for part in self.parts for target in part.targets}:
            kept[target] = in_rest(self.parts, target, population.spins(target, self.problem.n_free))
        return population.only(kept)

    def _along_targets(self, value: Callable[[Split], Any], default: Any = 0.0) -> np.ndarray:
        """One array over all temperatures, from what each band's strata say."""
        values = np.array([default] * len(self._refines))
        for strata in self._bands:
            if strata.split is not None:
                values[strata.catalogue.band] = value(strata.split)
        return values

    def _combined(self, rest: Report, whole: Report) -> Estimate:
        """Add up the parts and judge the sum. `whole` is the method's report before the strata are taken out."""
        problem, n_targets, along = self.problem, len(self._refines), self._along_targets
        logs = np.full((GROUPS + 1, 1 + len(self.parts), n_targets), -np.inf)
        logs[:, 0], chains = rest.log_z, np.ones(logs.shape[1:]) * np.maximum(rest.population.effective, GROUPS)
        for index, part in enumerate(self.parts, 1):
            logs[:, index, part.targets], chains[index, part.targets] = part.population.log_z, part.population.effective
        log_z, stratified = log_sum(logs, axis=1), np.isfinite(logs[0, 1:]).any(axis=0)
        shares = share_of(logs, log_z[:, None])

        # A rest that fails its checks, but is light beside the strata, goes unchecked and counts as error.
        problems, leverage = checks.judge(rest.evidence, n_targets), along(lambda split: split.rest_leverage, 1.0)
        plausible = share_of(rest.plausible_log_z, log_z[0]) + along(lambda split: split.leaked)
        unchecked, unfound = (problems != "") * np.minimum(plausible, 1), along(lambda split: split.unfound)
        at_stake = np.maximum(unchecked * leverage, unfound * along(lambda split: split.is_lost))
        fails = (problems != "") & ~(stratified & (at_stake <= checks.LARGEST_UNCHECKED_SHARE))
        unchecked *= ~fails
        unweighed = along(lambda split: split.unweighed.sum(axis=0))
        far_unweighed = along(lambda split: (split.unweighed * split.leverage).sum(axis=0))
        # While the method fails, its own error is the better forecast of the work that it still needs.
        doubts = ~fails * (np.array([unchecked + unweighed, unchecked * leverage + far_unweighed]) + unfound)

        # Only the method can show what lies outside the strata, and not more finely than by one of its chains.
        own_chains = np.clip(whole.independent, GROUPS, np.maximum(whole.population.effective, GROUPS))
        grain = stratified * np.minimum(share_of(whole.log_z[0], log_z[0]), 1) / own_chains
        unseen = _UNSEEN_CHAIN * np.linalg.norm(shares[0] / chains, axis=0)
        bounds = [
            strata.catalogue.modes(strata.level).bounds(problem.target_betas[strata.catalogue.band])
            for strata in self._bands
        ]
        estimate = Estimate(
            log_z=log_z,
            problems=problems,
            systematic_error=np.linalg.norm([shares[0, 0] * rest.systematic_error, doubts[0], unseen, grain], axis=0),
            shortfall=np.where(fails, rest.shortfall, 2.0),
            lower=np.maximum(rest.lower, np.concatenate(bounds) - 4 * problem.rounding),
            unchecked=doubts,
            shares=shares,
            rounding=problem.rounding,
            rest=rest.population,
            parts=self.parts,
            stiff=along(lambda split: split.stiff, np.zeros(problem.n_free, bool)) | stratified[:, None],
            independent=1 / np.maximum(grain, 1e-12),
            method_passes=problems == "",
            may_overshoot=whole.may_overshoot,
        )
        evidence = {"unweighed_share": far_unweighed, "unfound_share": unfound, "stratified": stratified}
        evidence["stratified_phases"] = stratified * along(lambda split: split.cells.sizes.sum())
        evidence["most_phases"] = np.array(self.method.most_phases)
        evidence["combines_chains"] = np.array(bool(problem.measurements and problem.measurements.across_chains))
        if self.method.gives_log_z:
            evidence |= {"log_z": log_z[0], "error": estimate.error + problem.rounding, "lower": estimate.lower}
            is_sound = checks.judge(whole.evidence, n_targets) == ""
            evidence["surplus"] = np.where(is_sound & stratified, whole.log_z[0] - log_z[0], 0)
            own_error = np.hypot(standard_error(whole.log_z), whole.systematic_error)
            evidence["surplus_error"] = np.hypot(own_error, evidence["error"])
        estimate.problems = np.where(fails, problems, checks.judge(evidence, n_targets))

        relative = np.maximum(np.minimum(standard_error(rest.log_z), 1), np.maximum(10 * rest.independent, 1) ** -0.5)
        rest_need = np.clip(leverage * np.maximum(shares[0, 0] * relative, unchecked), grain, 1)
        self._plan(np.where(fails, 1, rest_need), unfound, fails, is_blocked=~fails & ~estimate.passed)
        return estimate

    def _plan(self, rest_need: np.ndarray, unfound: np.ndarray, fails: np.ndarray, is_blocked: np.ndarray) -> None:
        """Share the next round among the method, the strata and the search, by what each adds to the relative errors.

        At each temperature, either the method `fails`, or its answer `is_blocked` by the phases, or neither.
        """
        strata_need = np.minimum(self._along_targets(lambda split: np.linalg.norm(split.needs, axis=0)), 1)
        unfound = np.minimum(unfound, 1)
        worth = _WORTH_WORK * np.maximum.reduce([rest_need * ~is_blocked, strata_need, unfound])
        portion = _SHARE_WHILE_FAILING if fails.any() else 1.0
        self._refines = portion * (strata_need > 0) * (strata_need >= worth)
        # Known phases are weighed before more are sought.
        is_weighed = self._along_targets(lambda split: split.unweighed.sum(axis=0)) < 1
        self._searches = portion * (unfound > 0) * (unfound >= worth) * is_weighed
        # Cells that are not weighed yet may be all that holds the method up.
        self._refines[fails & (strata_need > 0.5)] = 2 * _SHARE_WHILE_FAILING
        is_idle = (self._refines == 0) & (self._searches == 0)
        # The method never falls far behind, since it alone can show what the strata leave out.
        is_behind = _MOST_LEAD * self.method.work < self._work
        self._advances = is_behind or bool((is_idle | (rest_need >= worth) & ~is_blocked).any())

    def _pieces(self, estimate: Estimate, rest: Report) -> Iterator[_Piece]:
        """What there is to measure at the temperatures that passed."""
        passed, shares = estimate.passed, estimate.shares[0]
        stratified = (shares[1:] > 0).any(axis=0)
        if len(targets := np.flatnonzero(passed & ~stratified)):
            yield _Piece(0, targets, rest.population[targets], None, rest.independent[targets])
        if len(targets := np.flatnonzero(passed & stratified & (shares[0] > 0))):
            yield _Piece(0, targets, rest.population[targets], estimate.in_rest, rest.independent[targets])
        for index, part in enumerate(self.parts, 1):
            if (at := passed[part.targets]).any():
                yield _Piece(index, part.targets[at], part.population[at], part.counts, part.population.effective[at])

    def _measure(self, estimate: Estimate, rest: Report, rng: np.random.Generator) -> None:
        """Fill in the means. The most that one more draw or chain could move them is a part's share over its count."""
        n_targets = len(estimate.passed)
        per_draw, per_chain = np.full((2, n_targets), 1e-12), 1 / estimate.independent
        for index, targets, population, counts, chains in self._pieces(estimate, rest):
            shares = estimate.shares[:, index, targets]
            if counts is None and (own := self.method.own_means()):
                means, draws = {name: values[:, targets] for name, values in own[0].items()}, own[1]
            else:
                # A light part that lies far out varies little within itself, so its weight alone sets its work.
                work = 2 * self._work * shares[0].sum() / estimate.passed.sum()
                work *= 1 if estimate.passed.all() else 2 * _SHARE_WHILE_FAILING
                means, draws = self.problem.measure(population, targets, work, rng, counts)
            for name, values in means.items():
                whole = estimate.means.setdefault(name, np.zeros((GROUPS + 1, n_targets, *values.shape[2:])))
                whole[:, targets] += values * np.expand_dims(shares, tuple(range(2, values.ndim)))
            per_draw[:, targets] = np.maximum(per_draw[:, targets], shares[0] / draws[:, None])
            per_chain[targets] = np.maximum(per_chain[targets], shares[0] / np.maximum(chains, 1))
        estimate.draws, estimate.independent = 1 / per_draw, 1 / per_chain
