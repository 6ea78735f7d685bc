"""One sampled method together with the phases that it may miss: each round gives a checked estimate.

Z = Z_rest + Σ Z_k over the strata k, and ⟨f⟩ = (Z_rest ⟨f⟩_rest + Σ Z_k ⟨f⟩_k) / Z. All terms are jackknife replicates,
so every error includes that of the weights. Each round's work goes to the parts that add most to the errors.
"""

from dataclasses import dataclass, field

import numpy as np

from boltzsim.estimates import checks
from boltzsim.estimates.jackknife import GROUPS, Sums, log_sum, share_of, standard_error
from boltzsim.estimates.methods.base import Method, Report
from boltzsim.estimates.phases.catalogue import Catalogue
from boltzsim.estimates.phases.cells import OUTSIDE, Weighing
from boltzsim.estimates.phases.strata import Split, Strata
from boltzsim.estimates.population import Population

# A method that still fails after this many sweeps of each chain may be held up by phases, so they are then weighed.
# With only a few modes that costs little, and is done three times sooner.
_STALLED_LENGTH, _FEW_MODES = 400, 8
# A part is worked on if it adds at least this much to the errors, beside the part that adds most.
_WORTH_WORK = 0.4
# The share of the work that the phases get while the method fails in what they leave, as it does in a glass.
_SHARE_WHILE_FAILING = 0.15
# Even weights may hide a rare chain whose weight is off by this much.
_UNSEEN_CHAIN = 0.25
_GROWTH, _MOST_LEAD = 1.5, 4


@dataclass
class Estimate:
    """What is known after a round, in the system's units. Arrays run along the temperatures."""

    log_z: np.ndarray  # replicates
    problems: np.ndarray  # the reason of the check that failed, or ""
    systematic_error: np.ndarray  # of ln Z, beyond what the replicates show
    shortfall: np.ndarray  # how many times the work so far the failed checks seem to need
    lower: np.ndarray  # a bound on ln Z that holds however badly the chains mixed
    unchecked: np.ndarray  # the share of Z that was not checked, and the share of a variance
    shares: np.ndarray  # replicates, (replicate, part, temperature): of the rest, then of each stratum
    rounding: np.ndarray
    rest: Population
    parts: list["Part"]
    stiff: np.ndarray  # (temperature, free unit): those that a chain can be stuck on
    independent: np.ndarray  # the independent chains behind the means
    means: Sums = field(default_factory=dict)  # replicates of what was measured
    draws: np.ndarray = field(default_factory=lambda: np.ones((2, 1)))  # of totals and of states, behind the means

    @property
    def error(self) -> np.ndarray:
        return np.hypot(standard_error(self.log_z), self.systematic_error)

    def in_rest(self, target: int, spins: np.ndarray) -> np.ndarray:
        return _in_rest(self.parts, target, spins)

    @property
    def passed(self) -> np.ndarray:
        return self.problems == ""


@dataclass
class Part:
    """A stratum, at the temperatures where it is one."""

    catalogue: Catalogue
    split: Split
    weighing: Weighing
    leader: int
    targets: np.ndarray
    population: Population

    def counts(self, target: int, spins: np.ndarray) -> np.ndarray:
        return self.split.counts(target - self.catalogue.band.start, spins, self.leader)


def _in_rest(parts: list[Part], target: int, spins: np.ndarray) -> np.ndarray:
    """Which rows lie in no stratum."""
    for part in parts:
        if target in part.targets:
            return part.split.counts(target - part.catalogue.band.start, spins, OUTSIDE)
    return np.ones(len(spins), bool)


class Estimator:
    def __init__(self, method: Method) -> None:
        self.method, self.problem, self.name, self.rounds = method, method.problem, method.name, 0
        self._bands = [Strata(catalogue) for catalogue in method.catalogues]
        self._advances, self._work = True, 0.0
        self._refines, self._searches = np.zeros((2, len(self.problem.target_betas)))  # shares of the work
        self._search_credit = np.zeros(len(self._bands))
        self.parts: list[Part] = []

    @property
    def restarted(self) -> bool:
        return self.method.restarted

    @property
    def next_seconds(self) -> float:
        """The next round's work, in estimated seconds of one core."""
        measures = self.problem.measurements is not None and (bool(self.parts) or self.method.name in ("ais", "gibbs"))
        shares = self._refines.max() + self._searches.max() + 2 * measures
        return self._advances * self.method.next_seconds + shares * _GROWTH * self._seconds(self._work) + 1e-4

    def _seconds(self, work: float) -> float:
        return work * self.problem.sweep_seconds(2 * GROUPS, local=True) / (2 * GROUPS)

    def run_round(self) -> Estimate:
        method, rng = self.method, self.problem.generator(self.name, self.rounds)
        if not self.rounds and (measurements := self.problem.measurements) and measurements.observers:
            measurements.centre_on(method.catalogues[-1].likely_states())
        if self._advances:
            method.run_round(rng)
        self._work = max(method.work, _GROWTH * self._work * (not self._advances or bool(self.parts)))
        whole = method.report(lambda population: population)
        speaks = checks.judge(whole.evidence, len(self._refines)) == ""
        for index, strata in enumerate(self._bands if method.gives_log_z else ()):
            is_simple = len(strata.catalogue.modes(0).means) <= _FEW_MODES
            if speaks[strata.catalogue.band].any() or method.length >= _STALLED_LENGTH / (1 + 2 * is_simple):
                self._update(index, whole, speaks, rng)
        self.parts = [part for strata in self._bands for part in self._parts_of(strata)]
        rest = method.report(self._outside) if self.parts else whole
        estimate = self._combined(rest, whole)
        if self.problem.measurements is not None and estimate.passed.any():
            self._measure(estimate, rest, rng)
        self.rounds += 1
        return estimate

    def _update(self, index: int, whole: Report, speaks: np.ndarray, rng: np.random.Generator) -> None:
        strata = self._bands[index]
        band = strata.catalogue.band
        if (share := self._refines[band].max()) > 0:
            strata.refine(self._refines[band] > 0, share * self._work, rng)
        self._search_credit[index] += self._searches[band].max() * self._seconds(self._work)
        while self._searches[band].any() and self._search_credit[index] > (
            cost := strata.catalogue.seconds_to_deepen(strata.level)
        ):
            strata.level, self._search_credit[index] = strata.level + 1, self._search_credit[index] - cost
        if self.method.needs_search and speaks[band].any() or strata.split is not None and self.parts:
            strata.level = strata.catalogue.thorough_level(strata.level, whole.log_z[0, band][-1])
        strata.update(whole, speaks, self.method.weighs_phases, rng)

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
            kept[target] = _in_rest(self.parts, target, population.spins(target, self.problem.n_free))
        return population.only(kept)

    def _combined(self, rest: Report, whole: Report) -> Estimate:
        """Add up the parts, judge the sum, and decide what the next round works on."""
        problem, n_targets = self.problem, len(self._refines)
        logs = np.full((GROUPS + 1, 1 + len(self.parts), n_targets), -np.inf)
        logs[:, 0], counts = rest.log_z, np.ones(logs.shape[1:]) * np.maximum(rest.population.effective, GROUPS)
        for index, part in enumerate(self.parts, 1):
            logs[:, index, part.targets], counts[index, part.targets] = part.population.log_z, part.population.effective
        log_z, stratified = log_sum(logs, axis=1), np.isfinite(logs[0, 1:]).any(axis=0)
        shares = share_of(logs, log_z[:, None])

        unweighed, far_unweighed, unfound, strata_need, floor, is_lost = np.zeros((6, n_targets))
        leverage, stiff = np.ones(n_targets), np.zeros((n_targets, problem.n_free), bool)
        for strata in self._bands:
            band, split = strata.catalogue.band, strata.split
            floor[band] = strata.catalogue.modes(strata.level).bounds(problem.target_betas[band])
            if split is not None:
                unweighed[band], far_unweighed[band] = (
                    split.unweighed.sum(axis=0),
                    (split.unweighed * split.leverage).sum(axis=0),
                )
                unfound[band], leverage[band], stiff[band] = split.unfound, split.rest_leverage, split.stiff
                strata_need[band], is_lost[band] = np.linalg.norm(split.needs, axis=0), split.is_lost

        problems = checks.judge(rest.evidence, n_targets)
        # A rest that fails its checks, but is light beside the strata, goes unchecked and counts as error.
        unchecked = (problems != "") * np.minimum(share_of(rest.plausible_log_z, log_z[0]), 1)
        is_light = stratified & (np.maximum(unchecked * leverage, is_lost * unfound) <= checks.LARGEST_UNCHECKED_SHARE)
        fails = (problems != "") & ~is_light
        unchecked *= ~fails
        doubts = np.array([unchecked + unweighed + unfound, unchecked * leverage + far_unweighed + unfound])
        # Only the method can show what lies outside the strata, and not more finely than by one of its chains.
        chains = np.clip(whole.independent, GROUPS, np.maximum(whole.population.effective, GROUPS))
        grain = stratified * np.minimum(share_of(whole.log_z[0], log_z[0]), 1) / chains
        unseen = _UNSEEN_CHAIN * np.linalg.norm(shares[0] / counts, axis=0)
        systematic = np.linalg.norm([shares[0, 0] * rest.systematic_error, doubts[0], unseen, grain], axis=0)
        lower = np.maximum(rest.lower, floor - 4 * problem.rounding)
        shortfall = np.where(fails, rest.shortfall, 2.0)
        estimate = Estimate(
            log_z,
            problems,
            systematic,
            shortfall,
            lower,
            doubts,
            shares,
            problem.rounding,
            rest.population,
            self.parts,
            stiff | stratified[:, None],
            1 / np.maximum(grain, 1e-12),
        )
        evidence = {"unweighed_share": far_unweighed, "unfound_share": unfound, "stratified": stratified}
        evidence["combines_chains"] = np.array(bool(problem.measurements and problem.measurements.across_chains))
        if self.method.gives_log_z:
            evidence |= {"log_z": log_z[0], "error": estimate.error + problem.rounding, "lower": lower}
        of_sum = checks.judge(evidence, n_targets)
        estimate.problems = np.where(fails, problems, of_sum)

        relative = np.maximum(np.minimum(standard_error(rest.log_z), 1), np.maximum(10 * rest.independent, 1) ** -0.5)
        rest_need = np.where(fails, 1, np.minimum(leverage * np.maximum(shares[0, 0] * relative, unchecked), 1))
        rest_need = np.maximum(rest_need, grain)
        is_blocked = ~fails & (of_sum != "")
        worth = _WORTH_WORK * np.where(
            is_blocked, np.maximum(strata_need, unfound), np.maximum.reduce([rest_need, strata_need, unfound])
        )
        portion = np.where(fails, _SHARE_WHILE_FAILING, 1.0)
        self._refines = portion * (strata_need > 0) * (strata_need >= worth)
        self._searches = portion * (unfound > 0) * (unfound >= worth)
        # Cells that are not weighed yet may be all that holds the method up.
        self._refines[fails & (strata_need > 0.5)] = 2 * _SHARE_WHILE_FAILING
        is_idle = (self._refines == 0) & (self._searches == 0)
        # The method never falls far behind, since it alone can show what the strata leave out.
        is_behind = _MOST_LEAD * self.method.work < self._work
        self._advances = is_behind or bool((is_idle | (rest_need >= worth) & ~is_blocked).any())
        return estimate

    def _measure(self, estimate: Estimate, rest: Report, rng: np.random.Generator) -> None:
        """Fill in the means at the temperatures that passed."""
        problem, passed, shares = self.problem, estimate.passed, estimate.shares
        stratified = (shares[0, 1:] > 0).any(axis=0)
        own = self.method.own_means()
        pieces = [] if own is None else [(0, np.flatnonzero(passed & ~stratified), None, None, rest.independent)]
        for is_apart in (False, True):
            if len(targets := np.flatnonzero(passed & (stratified == is_apart) & (shares[0, 0] > 0))) and (
                is_apart or not own
            ):
                pieces.append(
                    (0, targets, rest.population[targets], estimate.in_rest if is_apart else None, rest.independent)
                )
        for index, part in enumerate(self.parts, 1):
            if (at := passed[part.targets]).any():
                independent = np.ones(len(passed))
                independent[part.targets] = part.population.effective
                pieces.append((index, part.targets[at], part.population[at], part.counts, independent))

        estimate.draws, estimate.independent = np.zeros((2, len(passed))), 1 / estimate.independent
        for index, targets, population, counts, independent in pieces:
            if population is None:
                assert own is not None
                means, draws = {name: values[:, targets] for name, values in own[0].items()}, own[1]
            else:
                # A light part that lies far out varies little within itself, so its weight alone sets its share of work.
                work = 2 * self._work * shares[0, index, targets].sum() / passed.sum()
                means, draws = problem.measure(population, targets, work, rng, counts)
            for name, values in means.items():
                whole = estimate.means.setdefault(name, np.zeros((GROUPS + 1, len(passed), *values.shape[2:])))
                whole[:, targets] += values * np.expand_dims(shares[:, index, targets], tuple(range(2, values.ndim)))
            # What one more draw could change is the part's share over its draws.
            estimate.draws[:, targets] = np.maximum(
                estimate.draws[:, targets], shares[0, index, targets] / draws[:, None]
            )
            rarest = shares[0, index, targets] / np.maximum(independent[targets], 1)
            estimate.independent[targets] = np.maximum(estimate.independent[targets], rarest)
        estimate.draws, estimate.independent = (
            1 / np.maximum(each, 1e-12) for each in (estimate.draws, estimate.independent)
        )
