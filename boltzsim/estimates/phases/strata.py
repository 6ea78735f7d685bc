"""Which phases are strata of the estimate: weighed and measured by their own chains, and left out of the method's.

Z = Z_rest + Σ Z_k, and a mean is the average of the parts' means under those weights (stratified sampling). A cell is
left to the method if its chains visit it as often as its weight demands. It becomes a stratum if

- they miss it: its own run finds more weight there;
- it is too light for them to visit often. Such cells are judged together, so that none is picked for its luck;
- it lies far out in some quantity that is measured. A phase of weight w at a distance Δ adds w Δ² to a variance;
- the method fails its checks, or cannot weigh phases, so that only the strata can give an answer.

The weight of phases that no search has found is judged from those found only once (Good 1953; Chao 1984).
"""

import operator
from dataclasses import dataclass

import numpy as np

from boltzsim.estimates import checks
from boltzsim.estimates.jackknife import log_sum, share_of, standard_error
from boltzsim.estimates.methods.base import Report
from boltzsim.estimates.phases.catalogue import Catalogue, Phase
from boltzsim.estimates.phases.cells import OUTSIDE, Cells, Weighing
from boltzsim.estimates.population import Population
from boltzsim.samplers.system import System

# Phases are weighed in batches, in the catalogue's order, until a batch holds no stratum.
_BATCH = 12
_FEWEST_VISITS, _FEW_PHASES = 10, 3
# With this many independent chains, a method weighs the phases that it visits well enough by itself.
_MANY_CHAINS = 256
# A phase is far out from this squared distance, in variances, on: no normal tail puts weight there.
_FAR_OUT = 16
# A cell matters from this share of the error of ln Z on, or if far out, from this share of a variance.
_SHARE_OF_ERROR, _SHARE_OF_VARIANCE = 0.25, 1e-3
# Some states lie apart from others if this share of them is below their lowest quarter: over four errors too many.
_APART = 0.6
# Weights under this are left out of everything.
_NEGLIGIBLE = 1e-7
_MOST_FEATURES = 64
# A deeper valley is taken to be met at least a third as often as the deepest known.
_HITS_PER_E_FOLD = 3


@dataclass
class Split:
    """The strata of one band. Arrays are (cell, temperature) or (temperature,); shares are of the whole Z."""

    cells: Cells
    parts: list[Population]  # each cell's own chains
    is_stratum: np.ndarray
    leverage: np.ndarray  # 1, or the squared distance of a cell that is further out
    rest_leverage: np.ndarray
    log_z: np.ndarray  # a first estimate of the whole
    unweighed: np.ndarray  # the plausible shares of cells that should be strata, but whose runs fail their checks
    unfound: np.ndarray  # the share of phases that are still to be found
    leaked: np.ndarray  # the share that the strata's runs may lack, where no method vouches for them
    stiff: np.ndarray  # the units on which chains can be stuck in either value, in phases that have any weight
    is_lost: np.ndarray  # the method fails, and most of its chains end in no known phase
    needs: np.ndarray  # what each cell adds to the relative errors

    def counts(self, temperature: int, spins: np.ndarray, leader: int) -> np.ndarray:
        """Which rows lie in a stratum's cell, or for OUTSIDE in none."""
        cells = self.cells.of(temperature, spins)
        return (
            cells == leader
            if leader != OUTSIDE
            else ~np.isin(cells, self.cells.leaders[self.is_stratum[:, temperature]])
        )


def _leak(chains: Population, inside: Population) -> np.ndarray:
    """The weight of the chains that left their cell over that of the others, with none above the others' mean."""
    counted = np.maximum(inside.counted, 1)
    relative = np.minimum(share_of(chains.log_weight, (inside.log_z[0] - np.log(counted))[:, None]), 1)
    return (relative * np.isinf(inside.log_weight)).sum(axis=1) / counted


def _lies_apart(visits: Population, own: Population, k: int, system: System) -> bool:
    """Whether at temperature k the `visits` overlap the mean of a cell's `own` states far less than those do."""
    theirs, ours = (each.spins(k, len(system.free))[each.weights[k] > 0] for each in (visits, own))
    # One half gives the mean and the other the overlaps, since a state always resembles a mean that it is part of.
    mean = ours[::2].mean(axis=0)
    theirs, ours = (np.einsum("si,i->s", each, mean) for each in (theirs, ours[1::2]))
    return bool(np.mean((abs(theirs) if system.symmetric else theirs) < np.percentile(ours, 25)) > _APART)


class Strata:
    """One method's view of one band. It depends on that method's rounds alone, so that they can be repeated."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.level, self._batches, self._overspent = catalogue, 0, 1, 0.0
        self._runs: dict[bytes, Weighing] = {}
        self._phases: list[Phase] = []
        self._spanned: set[tuple[bytes, bytes]] = set()
        self.split: Split | None = None

    def weighing(self, leader: int) -> Weighing:
        return self._runs[self._phases[leader].key]

    @property
    def work(self) -> int:
        """The sweeps behind the runs of the cells that still add to the errors."""
        leaders = () if self.split is None else self.split.cells.leaders[self.split.needs.any(axis=1)]
        return sum(self.weighing(leader).work for leader in leaders)

    def update(
        self, report: Report, trusted: np.ndarray, awaited: np.ndarray, weighs_phases: bool, rng: np.random.Generator
    ) -> None:
        """Choose the strata, from the method's report on all that it visits.

        It is `trusted` where it passes. The phases are `awaited` where it does so at least outside the strata.
        """
        main, trusted = report.population[self.catalogue.band], trusted[self.catalogue.band]
        # A deeper search may rank others first, but the work that has gone into these is kept.
        refined = [phase for phase in self._phases if self._runs[phase.key].is_refined]
        while True:
            self.catalogue.problem.deadline.check()
            phases = self._chosen(main)
            chosen = {phase.key: phase for phase in phases[: _BATCH * self._batches]}
            self._phases = [*(phase for phase in refined if phase.key not in chosen), *chosen.values()]
            for phase in self._phases:
                if phase.key not in self._runs:
                    self._runs[phase.key] = Weighing.first(self.catalogue, phase, rng)
            self.split = split = self._split(self._cells(rng), report, trusted, weighs_phases)
            shares = np.minimum(share_of(np.array([part.plausible_log_z for part in split.parts]), split.log_z), 1)
            heavy = (split.is_stratum | (split.unweighed > 0)) & (shares * split.leverage > _SHARE_OF_VARIANCE)
            is_open = len(phases) > _BATCH * self._batches and heavy[
                split.cells.leaders >= len(self._phases) - _BATCH
            ].any(axis=0)
            if not np.any(is_open):
                return
            # Where the method fails anyway, as in a glass, the next batch can wait: for the next round, and until most
            # of this one could be weighed.
            is_urgent = (is_open & awaited[self.catalogue.band]).any()
            self._batches += bool(is_urgent or 2 * (split.unweighed > 0).any(axis=1).sum() < _BATCH)
            if not is_urgent:
                split.unfound += is_open * (shares * heavy)[split.cells.leaders >= len(self._phases) - _BATCH].sum(
                    axis=0
                )
                return

    def _chosen(self, main: Population) -> list[Phase]:
        """The catalogue's order, but with every third place for a phase that is unlike the method's states."""
        phases, system = self.catalogue.phases(self.level), self.catalogue.problem.system
        if len(phases) <= _BATCH:
            return phases
        spins = np.array([phase.states[0] for phase in phases], np.float32)
        seen = main.spins(-1, spins.shape[1])[:: max(1, len(main) // 64)].astype(np.float32)
        order, nearest = [], np.full(len(phases), -np.inf)
        for place in range(min(len(phases), _BATCH * self._batches)):
            overlaps = np.einsum("ij,kj->ik", spins, seen)
            nearest = np.maximum(nearest, (abs(overlaps) if system.symmetric else overlaps).max(axis=1))
            order.append(int(nearest.argmin() if place % 3 == 2 else np.isfinite(nearest).argmax()))
            seen, nearest[order[-1]] = spins[order[-1:]], np.inf
        return [phases[k] for k in (*order, *np.flatnonzero(np.isfinite(nearest)))]

    def _cells(self, rng: np.random.Generator) -> Cells:
        """A cell is weighed by its leader's run alone, which must therefore reach each heavy phase that has joined."""
        keys, system = [phase.key for phase in self._phases], self.catalogue.problem.system
        before = [self._runs[key] for key in keys]
        cells = Cells(before, system)
        for pair in ((keys[leader], keys[member]) for leader, member in cells.joined):
            leading, other = (self._runs[key] for key in pair)
            share = share_of(other.population.log_z[0], leading.population.log_z[0]).max()
            if pair not in self._spanned and share > _SHARE_OF_VARIANCE:
                self._runs[pair[0]] = leading.spanning(self.catalogue, other, rng)
                self._spanned.add(pair)
        after = [self._runs[key] for key in keys]
        return cells if all(map(operator.is_, before, after, strict=True)) else self._cells(rng)

    def _split(self, cells: Cells, report: Report, trusted: np.ndarray, weighs_phases: bool) -> Split:
        band = self.catalogue.band
        main = report.population[band]
        parts = [cells.inside(leader, self.weighing(leader).population) for leader in cells.leaders]
        visited = cells.of_population(main)
        seen_parts, outside = [main.only(visited == leader) for leader in cells.leaders], main.only(visited == OUTSIDE)
        log_own, log_seen = (np.stack([part.log_z for part in each], axis=1) for each in (parts, seen_parts))
        is_sound = np.array([checks.judge(part.evidence, len(trusted)) == "" for part in parts])
        log_z = np.logaddexp(
            outside.log_z[0],
            log_sum(np.where(is_sound & ~trusted, log_own[0], np.maximum(log_own[0], log_seen[0])), axis=0),
        )

        # Each cell's share of Z, by its own run and by the method. The share that one visit stands for is `grain`.
        own, seen, method_share = (share_of(logs, log_z) for logs in (log_own, log_seen, main.log_z[0]))
        error = np.hypot(standard_error(report.log_z), report.systematic_error)[band]
        own_error, seen_error = standard_error(own), np.hypot(standard_error(seen), seen[0] * np.minimum(error, 0.1))
        own, seen, grain = own[0], seen[0], method_share / np.clip(report.independent[band], 1, main.effective)
        plausible = np.minimum(share_of(np.array([part.plausible_log_z for part in parts]), log_z), 1)
        has_weight = np.maximum(plausible, seen) > _NEGLIGIBLE
        leverage = self._leverage([main, *parts, outside], method_share, np.maximum(own - seen, 0))

        # An estimate from annealing is seldom far too high, however uneven its weights.
        missed = (
            checks.exceeds(own - seen, np.minimum(own_error, own / 4), seen_error, np.sqrt(own * grain)) & has_weight
        )
        light, is_unvisited = is_sound & has_weight & (own < _FEWEST_VISITS * grain), seen < _FEWEST_VISITS * grain
        in_all, lacking = (own * light).sum(axis=0), ((own - seen) * light).sum(axis=0)
        light &= (in_all > _SHARE_OF_ERROR * np.minimum(error, grain)) & (
            (in_all < _FEWEST_VISITS * grain) | (lacking > 2 * np.sqrt(in_all * grain))
        )
        # A cell that the method does reach is in doubt only if it may well deserve more visits than it gets.
        allowed = np.maximum(_SHARE_OF_ERROR * np.minimum(error, grain), 2 * np.sqrt(plausible * grain) * (seen > 0))
        doubtful = ~is_sound & is_unvisited & (plausible - seen > allowed)
        far_out = (leverage[:-1] > _FAR_OUT) & (plausible * leverage[:-1] > _SHARE_OF_VARIANCE)
        wanted = missed | light | doubtful | far_out

        stiff = self._stiff_units(cells.leaders[has_weight.any(axis=1)])
        if not weighs_phases:
            trusted = trusted & ~wanted.any(axis=0) & ((seen > 0).sum(axis=0) < 2) & (not stiff.any())
        # A few clean phases are best weighed all alike, since the ratios of their weights then limit the errors.
        still_help = (error > 3 * own_error.max(axis=0)) & (report.independent[band] < _MANY_CHAINS)
        had_strata = self.split is not None and self.split.is_stratum.any(axis=0) & still_help
        is_few = (plausible > _SHARE_OF_VARIANCE).sum(axis=0) <= _FEW_PHASES
        is_few &= ((missed | far_out) & is_sound).any(axis=0) | had_strata
        wanted |= has_weight & (~trusted | is_few & (own_error < 3 * seen_error))
        if (measurements := self.catalogue.problem.measurements) and measurements.across_chains:
            # A stratum would cost such an observable its answer, so only what the method is seen to lack becomes one.
            wanted = trusted & (missed | far_out & is_unvisited)
        # The method's chains may reach corners of a cell that its own run does not. One that fails its checks can also
        # overrate a cell, which is the likelier cause only if both have the same states there.
        is_contested = wanted & is_sound & checks.exceeds(seen - own, own_error, seen_error)
        for cell, k in np.argwhere(is_contested & ~trusted & report.may_overshoot):
            is_contested[cell, k] = _lies_apart(seen_parts[cell], parts[cell], k, self.catalogue.problem.system)
        is_stratum = wanted & is_sound & ~is_contested
        # Where chains pass out of a cell, others would pass in, from parts that its run does not start in.
        leaks = [
            _leak(self.weighing(leader).population, part) for leader, part in zip(cells.leaders, parts, strict=True)
        ]
        leaked = (own * is_stratum * leaks).sum(axis=0) * ~trusted
        unsound = wanted * ~is_sound * np.maximum(plausible, np.minimum(seen, 1) * ~trusted)
        # A cell that the method's chains fill is theirs meanwhile, and is judged with them.
        unweighed = (unsound - seen * trusted).clip(0) * (is_unvisited | missed | (not weighs_phases))

        is_lost = ~trusted & (2 * outside.counted > len(main))
        unfound = self._unfound(cells, own * is_stratum * (~trusted | (seen < own / 3)), is_lost)
        floors = own / np.sqrt([10 * np.maximum(part.effective, 1) for part in parts])
        needs = np.minimum(leverage[:-1] * (is_stratum * np.maximum(own_error, floors) + unsound), 1)
        return Split(
            cells,
            parts,
            is_stratum,
            leverage[:-1],
            leverage[-1],
            log_z,
            unweighed,
            unfound,
            leaked,
            stiff,
            is_lost,
            needs,
        )

    def _unfound(self, cells: Cells, hidden: np.ndarray, is_lost: np.ndarray) -> np.ndarray:
        """The share of Z in phases that are unknown, from the shares of those that are `hidden` from the method."""
        hits = np.array([self._phases[leader].hits for leader in cells.leaders])[:, None] + cells.sizes[:, None] - 1
        is_heavy = hidden > hidden.max(axis=0) / 30
        once, twice = (np.count_nonzero(is_heavy & (hits == count), axis=0) for count in (1, 2))
        unfound = (hidden * (hits == 1)).sum(axis=0) * np.maximum(1 / 3, (once - 1) / (2 * twice + 2))
        # Where the method is lost in a glass, only a search that keeps meeting the heaviest shows that none is heavier.
        return unfound + is_lost * hidden.sum(axis=0) * np.exp(
            -np.where(is_heavy, hits, 0).sum(axis=0) / _HITS_PER_E_FOLD
        )

    def _stiff_units(self, leaders: np.ndarray) -> np.ndarray:
        """Those that are stiff within a phase, or lean opposite ways in two."""
        means = np.array([self.weighing(leader).means for leader in leaders]).reshape(-1, self.catalogue.problem.n_free)
        if self.catalogue.problem.system.symmetric:
            means = means * np.where(np.sum(means * means[:1], axis=1) < 0, -1, 1)[:, None]
        within = [self._phases[leader].stiff for leader in leaders]
        return np.any([means.max(axis=0, initial=-1) - means.min(axis=0, initial=1) > 0.5, *within], axis=0)

    def _leverage(self, populations: list[Population], method_share: np.ndarray, added: np.ndarray) -> np.ndarray:
        """For all but the first population: the largest mean square of a measured quantity, from the overall mean and
        in overall variances. `added` is the weight of each cell beyond what the first population has of it."""
        if self.catalogue.problem.measurements is None:
            return np.ones((len(populations) - 1, len(method_share)))
        first, second = np.stack([self._moments(population) for population in populations], axis=1)
        shares = np.vstack([method_share, added, 0 * method_share])[..., None]
        shares = shares / np.maximum(shares.sum(axis=0), 1e-300)
        squares = second + (first - (shares * first).sum(axis=0)) ** 2
        is_there = np.array([population.counted > 0 for population in populations])
        # Nothing is resolved below about a hundredth of a kT, or of a flip, squared.
        return np.maximum(is_there * (squares / ((shares * squares).sum(axis=0) + 0.01)).max(axis=2), 1)[1:]

    def _moments(self, population: Population) -> np.ndarray:
        """The means and the variances, (2, temperature, quantity), of E / kT, of the spins that are up, and of the
        observables."""
        problem, found = self.catalogue.problem, []
        system, measurements = problem.system, problem.measurements
        assert measurements is not None
        for k, beta in enumerate(problem.target_betas[self.catalogue.band]):
            rows = np.argsort(-population.weights[k], kind="stable")[: max(population.counted[k], 1)]
            rows = rows[:: max(1, len(rows) // 256)]
            spins = system.completed(population[k : k + 1, rows].spins(0, problem.n_free))
            total = spins[:, : system.n_visible].sum(axis=1, dtype=np.int32) / 2
            columns = [beta * population.energy[k, rows], abs(total), total * (not system.symmetric)]
            for observer in measurements.observers:
                if observer.name not in measurements.across_chains:
                    values = measurements.observed(observer, spins[None]).reshape(len(rows), -1)
                    columns += list(values[:, :: -(-values.shape[1] // _MOST_FEATURES)].T)
            weights = population.weights[k, rows] + 1e-300
            mean = np.average(columns, axis=1, weights=weights)
            found.append([mean, np.average((columns - mean[:, None]) ** 2, axis=1, weights=weights)])
        return np.swapaxes(found, 0, 1)

    def refine(self, wanted: np.ndarray, work: float, rng: np.random.Generator) -> None:
        """Spend about `work` sweeps where they cut the errors most, at the temperatures `wanted` (Neyman 1934)."""
        split = self.split
        assert split is not None
        needs, parts = (split.needs * wanted).max(axis=1), list(split.parts)
        # A run cannot be cut to size, so what one round overspends comes off the next.
        threshold, work = needs.max() / 10, work - self._overspent
        while work > 0 and needs.max() > threshold:
            costs = [self.weighing(leader).work for leader in split.cells.leaders]
            index = int(np.argmax((needs > threshold) * needs**2 / costs))
            leader, part, at = split.cells.leaders[index], parts[index], split.needs[index] * wanted > 0
            old, variance = self.weighing(leader), part.log_variance[at].max()
            # Longer runs cure uneven weights; once they are even, more chains shrink the error.
            if variance > 0.7:
                new = old.lengthened(
                    self.catalogue, np.isfinite(part.log_weight[-1]), float(np.clip(variance, 2, 4)), rng
                )
                work -= new.work
            else:
                new = old.widened(self.catalogue, rng)
                work -= new.work - old.work
            self._runs[self._phases[leader].key], parts[index] = new, split.cells.inside(leader, new.population)
            plausible = np.minimum(share_of(parts[index].plausible_log_z, split.log_z), 1) * split.leverage[index]
            needs[index] = min(needs[index] / (1.2 if variance > 0.7 else np.sqrt(1.5)), plausible[at].max())
        self._overspent = max(-work, 0)
