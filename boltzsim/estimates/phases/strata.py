"""Finds out whether a method's chains missed modes that matter, and adds their weight.

Annealing backwards from each mode shows whether forward runs would reach it. A mode that they would not is weighed by
annealing from independent units centred on it, counting only the chains that end in its cell: the states that lie
about as close to it as its own chains do. Cells do not overlap, so their weights and the rest add up to Z.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boltzsim.core.threads import serial_blas
from boltzsim.estimates.jackknife import GROUPS, Estimate, standard_error
from boltzsim.estimates.population import Population
from boltzsim.estimates.problem import Question
from boltzsim.samplers.ais import reference_log_z
from boltzsim.samplers.replicas import Replicas, reference_weights
from boltzsim.samplers.spacing import Spacing

# A backward run estimates Z times the mode's weight over the chance that a forward run ends there.
_SUSPECT_EXCESS = 2.0
_FEWEST_CHAINS, _FEWEST_STEPS = 2 * GROUPS, 32
_TRUSTED_SHARE = 0.2
_LIGHT = 0.01

# No chain walks from a missed mode to the lighter ones beside it, so this share of its weight counts as error.
_UNVISITED_NEIGHBOURS = 0.005

_UNDERWEIGHTED = "the chains visit a mode less often than its weight demands"
_UNSETTLED = "a mode that the chains miss could not be weighed"
_TOO_MANY = "the chains miss more modes than could be found and weighed"


class Effort(NamedTuple):
    """How the method under scrutiny anneals, or would."""

    betas: np.ndarray
    chains: int
    reference: np.ndarray | None = None


@dataclass(frozen=True)
class _Suspect:
    """A mode, and the latest annealing run from it."""

    reference: np.ndarray
    steps: int
    population: Population
    edge: np.ndarray  # the least closeness within its cell, at each temperature


@dataclass
class Repair:
    """What to change in a method's estimate, at each temperature."""

    added: Population | None
    failures: list[tuple[np.ndarray, str]]
    doubt: np.ndarray | float = 0.0


class Cover:
    def __init__(self, question: Question) -> None:
        self._question = question
        self._suspects: dict[int, _Suspect] = {}  # by the mode's rank
        self._replaced: dict[int, np.ndarray] = {}  # for those in use, at which temperatures
        self._screened: Effort | None = None

    def repair(
        self, population: Population, error: np.ndarray, effort: Effort, rng: np.random.Generator, *, can_drop: bool
    ) -> Repair:
        """Choose the cells to weigh apart. With `can_drop` the method must then keep only its states `outside` them;
        without, only cells that it never visited are added."""
        log_z, error = population.log_z()[0], np.minimum(error, 0.1)
        self._screen(log_z, effort, rng)
        if not self._suspects:
            return Repair(None, [])
        self._refine(log_z, effort, rng)

        ranks = sorted(self._suspects)
        parts = [self._within_cell(rank, self._suspects[rank].population) for rank in ranks]
        replicates = np.stack([part.log_z() for part in parts], axis=1)
        log_total = np.logaddexp(log_z, np.logaddexp.reduce(replicates[0]))
        weighed, weighed_error = np.exp(replicates[0] - log_total), np.minimum(standard_error(replicates), 0.2)
        weights = np.exp(population.log_weight - log_total[:, None])
        cells = self._cells(population)
        by_group = np.stack([(weights * (cells == rank)).reshape(len(log_z), -1, GROUPS).sum(axis=1) for rank in ranks])
        seen, seen_error = by_group.sum(axis=2), np.sqrt(GROUPS * by_group.var(axis=2, ddof=1))
        trusted = np.array([part.effective_share() for part in parts]) > _TRUSTED_SHARE

        slack = 4 * np.sqrt(seen_error**2 + (weighed * weighed_error) ** 2 + (seen * error) ** 2)
        missed = (weighed - seen > 0.1 * error) & ((seen == 0) | (weighed - seen > slack))
        repair = Repair(None, [])
        if can_drop:
            # A cell that only a few chains entered, each with a great weight, is better known from its own run.
            visits = np.array([(cells == rank).mean(axis=1) for rank in ranks])
            rare = (seen_error > 0.4 * seen) & (weighed > seen / 50) | (seen > 3 * visits) & (seen - weighed < slack)
            replaced = missed | (trusted & rare & (seen > error))
            # Beside a missed mode, so are light ones, whose chains would keep the other weights uneven for ever.
            replaced |= trusted & (np.maximum(weighed, seen) < _LIGHT) & missed.any(axis=0)
        else:
            # A light cell may have been visited between the states that were kept, and must not count twice.
            clearly = weighed * weights.shape[1] > 8
            replaced = missed & clearly & (seen == 0)
            repair.doubt = np.sqrt(np.sum(np.square(weighed * (missed & ~clearly)), axis=0))
            repair.failures.append(((missed & clearly & ~replaced).any(axis=0), _UNDERWEIGHTED))
        repair.failures.append(((replaced & ~trusted & (weighed > 0.5 * error)).any(axis=0), _UNSETTLED))
        repair.failures.append((self._unmet(ranks, weighed * replaced) > error, _TOO_MANY))

        self._replaced = {rank: where for rank, where in zip(ranks, replaced, strict=True) if where.any()}
        if self._replaced:
            used = [part.only(where[:, None]) for part, where in zip(parts, replaced, strict=True) if where.any()]
            repair.added = Population.joined(used)
            repair.doubt = np.hypot(repair.doubt, _UNVISITED_NEIGHBOURS * (weighed * replaced).sum(axis=0))
        return repair

    def _unmet(self, ranks: list[int], added: np.ndarray) -> np.ndarray:
        """The weight of missed modes that the hunt did not keep, judged from those it met only once, or kept last."""
        modes = self._question.modes
        lonely = added[modes.times_found[ranks] == 1]
        unmet = lonely.sum(axis=0) * (np.count_nonzero(lonely, axis=0) > 4)
        return unmet + modes.n_dropped * added[-1] * (ranks[-1] == len(modes.means) - 1)

    def apply(self, repair: Repair, estimate: Estimate, work: float, rng: np.random.Generator) -> None:
        if repair.added is not None:
            means = self._question.measure(repair.added, work, rng)[0] if estimate.means else {}
            estimate.include(repair.added.log_z(), means)
        estimate.doubt = np.hypot(estimate.doubt, repair.doubt)
        for where, problem in repair.failures:
            estimate.fail(where, problem)

    def outside(self, population: Population) -> Population:
        """The population without its states in the cells that are weighed apart."""
        if not self._replaced:
            return population
        cells = self._cells(population)
        return population.only(~np.any([(cells == rank) & where[:, None] for rank, where in self._replaced.items()], 0))

    def added_parts(self) -> dict[int, Population]:
        """The cells that are weighed apart, by the rank of their mode."""
        return {rank: self._within_cell(rank, self._suspects[rank].population) for rank in self._replaced}

    def fresh_part(self, rank: int, chains: int, rng: np.random.Generator) -> Population:
        """New weighted states of one cell."""
        suspect = self._suspects[rank]
        return self._within_cell(rank, self._weigh(suspect.reference, suspect.steps, chains, rng).population)

    def _screen(self, log_z: np.ndarray, effort: Effort, rng: np.random.Generator) -> None:
        """Anneal backwards from every mode, unless that was done for much the same effort."""
        question, system, last = self._question, self._question.system, self._screened
        if last and last.reference is effort.reference and len(effort.betas) < 8 * len(last.betas):
            return
        self._screened, means, steps = effort, question.modes.means, len(effort.betas) - 1
        chains = Replicas(
            system,
            np.zeros((len(means), 1)),
            rng,
            question.workers,
            cluster=question.cluster,
            reference=effort.reference,
        )
        chains.set_states(np.where(rng.uniform(-1, 1, means.shape) < means, 1, -1))
        betas, marks = effort.betas[::-1], np.append(steps - np.searchsorted(effort.betas, question.stops), steps)
        trace = chains.anneal(betas, reference_weights(betas, question.stops[0]), marks, question.deadline.check)
        backward = reference_log_z(system, effort.reference) + trace[:-1] - trace[-1]
        suspect = (backward - log_z[:, None] > _SUSPECT_EXCESS).any(axis=0)
        if system.symmetric:
            suspect = suspect.reshape(-1, 2).any(axis=1).repeat(2)
        self._suspects = {
            rank: kept for rank, kept in self._suspects.items() if suspect[rank] or rank in self._replaced
        }
        for rank in set(np.flatnonzero(suspect).tolist()) - set(self._suspects):
            reference = np.arctanh(np.clip(means[rank], -0.99999, 0.99999)).astype(np.float64)
            self._suspects[rank] = self._weigh(reference, _FEWEST_STEPS + 2 * len(log_z), _FEWEST_CHAINS, rng)

    def _refine(self, log_z: np.ndarray, effort: Effort, rng: np.random.Generator) -> None:
        """Share half as much work as the method's own among the modes that are in use, or too vague to be dismissed."""
        shares = {}
        log_total = np.logaddexp.reduce([log_z, *(kept.population.log_z()[0] for kept in self._suspects.values())])
        for rank, suspect in self._suspects.items():
            share = np.exp(np.minimum(suspect.population.plausible_log_z() - log_total, 0))
            vague = suspect.population.effective_share() < _TRUSTED_SHARE
            if (wanted := float(np.max(share * (vague | self._replaced.get(rank, False))))) > 1e-3:
                shares[rank] = wanted
        # A mode that is both withholds the answer until it is known better, so it comes first.
        for rank in self._replaced.keys() & shares.keys():
            if (self._replaced[rank] & (self._suspects[rank].population.effective_share() < _TRUSTED_SHARE)).any():
                shares[rank] *= len(shares)
        for rank, share in sorted(shares.items()):
            suspect = self._suspects[rank]
            work = len(effort.betas) * effort.chains / 2 * share / max(sum(shares.values()), 1)
            # Longer runs cure uneven weights; once they are even, more chains shrink the error.
            even = suspect.population.effective_share().min() > 0.5
            chains = GROUPS * int(np.clip(work / suspect.steps / GROUPS * even, 2, effort.chains // GROUPS))
            if work > 1.3 * suspect.steps * suspect.population.log_weight.shape[1]:
                self._suspects[rank] = self._weigh(suspect.reference, int(work / chains), chains, rng)

    def _weigh(self, reference: np.ndarray, steps: int, chains: int, rng: np.random.Generator) -> _Suspect:
        """Anneal from the mode's independent units straight to the coldest stop, then heat through the others."""
        question, stops = self._question, self._question.stops
        heating = Spacing.guess(question.system, stops[-1]).spread(stops, steps)
        heating = heating[heating >= stops[0]][::-1]
        betas = np.concatenate([np.linspace(0, stops[-1], steps, endpoint=False), heating])
        marks = len(betas) - 1 - np.searchsorted(heating[::-1], stops)
        population = question.anneal(betas, marks[::-1], marks, chains, rng, reference)[0]
        suspect = _Suspect(reference, steps, population, np.empty(0))
        own = _closeness(population, [suspect])[0]
        return replace(suspect, edge=own.mean(axis=1) - 6 * own.std(axis=1) - 8)

    def _cells(self, population: Population) -> np.ndarray:
        """The cell of each state, (K, N): the rank of the closest mode whose edge it is within, or -1."""
        suspects = list(self._suspects.values())
        closeness = _closeness(population, suspects)
        within = closeness > np.array([suspect.edge for suspect in suspects])[..., None]
        closest = np.array(list(self._suspects))[np.where(within, closeness, -np.inf).argmax(axis=0)]
        return np.where(within.any(axis=0), closest, -1)

    def _within_cell(self, rank: int, population: Population) -> Population:
        return population.only(self._cells(population) == rank)


def _closeness(population: Population, suspects: list[_Suspect]) -> np.ndarray:
    """Of shape (suspect, K, N): a softened log-probability of each state under each mode's independent units."""
    pulls = np.clip([suspect.reference for suspect in suspects], -2, 2).astype(np.float32)
    with serial_blas:
        found = [pulls @ population.spins(k, pulls.shape[1]).T for k in range(len(population.packed))]
    return np.stack(found, axis=1) - np.logaddexp(pulls, -pulls).sum(axis=1)[:, None, None]
