"""Each phase's cell of the state space, and its weight by annealing from independent units with the phase's means.

For any partition into cells, Z = Σ Z_k, and annealing from any start gives Z_k as the mean of the weights, with 0 for
chains that end outside cell k. From the phase's own means the path crosses no transition. But it reaches only that
phase, so a cell must hold nothing else. A state lies in the cell whose independent units make it likeliest, unless

- it is much less likely there than the phase's own states are, or
- it has a droplet that they lack: units that the phase holds fixed are reversed, and keep each other so.
"""

from dataclasses import dataclass, replace

import numpy as np

from boltzsim.core.threads import serial_blas
from boltzsim.estimates.jackknife import GROUPS
from boltzsim.estimates.phases.catalogue import Catalogue, Phase
from boltzsim.estimates.population import Population
from boltzsim.samplers.spacing import Spacing
from boltzsim.samplers.system import System

OUTSIDE = -1
_FIRST_CHAINS, _FIRST_STEPS = 2 * GROUPS, 48
# Sorting a state into its cell, at one temperature, takes about as long as this many sweeps.
_SWEEPS_TO_SORT = 20
# No single unit has more say than this in which cell a state lies, in units of the field.
_LARGEST_SAY = 2.0
# A cell reaches this many standard deviations beyond its own states, and then two flips of fixed units.
_REACH, _MARGIN = 6, 4 * _LARGEST_SAY
# A phase holds a unit fixed if its mean is beyond this, and none of its own chains has it in a droplet.
_FIXED_MEAN = 0.99
# Chains that pass both ways between two cells this often, or leave their own more often than not, join the cells.
_EXCHANGE = 0.05
# Two runs end on opposite sides of a unit if its means differ by this much: over five errors of the smallest runs.
_OPPOSED = 1.0


@dataclass(frozen=True)
class Weighing:
    """A phase, and its annealed chains at the band's temperatures, before any is dropped for leaving the cell."""

    axis: np.ndarray  # the fields of the independent units that define the cell
    means: np.ndarray  # of the units that annealing starts from
    steps: int
    population: Population
    edge: np.ndarray  # the least overlap with the axis inside the cell, at each temperature
    fixed: np.ndarray  # (temperature, unit): ±1, or 0 for a unit that is not held fixed
    most_reversed: np.ndarray  # how many of those may be in droplets, at each temperature

    @staticmethod
    def first(catalogue: Catalogue, phase: Phase, rng: np.random.Generator) -> Weighing:
        means = catalogue.problem.system.conditional_means(phase.states, catalogue.beta)
        steps = _FIRST_STEPS + catalogue.band.stop - catalogue.band.start
        axis = np.arctanh(means.clip(-np.tanh(_LARGEST_SAY), np.tanh(_LARGEST_SAY))).astype(np.float32)
        return Weighing._bounded(catalogue, axis, means, steps, annealed(catalogue, means, steps, _FIRST_CHAINS, rng))

    @staticmethod
    def _bounded(
        catalogue: Catalogue, axis: np.ndarray, means: np.ndarray, steps: int, population: Population
    ) -> Weighing:
        """With the cell's bounds drawn around these chains."""
        system, bounds, decided = catalogue.problem.system, [], np.sign(means) * (abs(means) > _FIXED_MEAN)
        for k in range(len(population.energy)):
            spins = population[k : k + 1, :1024].spins(0, len(axis))
            overlaps = _products(axis, spins)
            signs = np.where(system.symmetric & (overlaps < 0), -1, 1)
            low, middle = np.percentile(overlaps * signs, [16, 50])
            edge = middle - _REACH * max(middle - low, (overlaps * signs).std() / 2) - _MARGIN
            droplets = _supported(system, spins) * signs[:, None].astype(np.int8) * decided.astype(np.int8) < 0
            times = droplets.sum(axis=0)
            # A new state has about as many units in droplets that no other has, as each of these does.
            new = droplets[:, times == 1].sum(axis=1)
            bounds.append((edge, decided * (times == 0), new.mean() + _REACH * new.std() * (np.count_nonzero(new) > 2)))
        edge, fixed, most_reversed = map(np.array, zip(*bounds, strict=True))
        return Weighing(axis, means, steps, population, edge, fixed.astype(np.float32), most_reversed)

    @property
    def work(self) -> int:
        return (self.steps + _SWEEPS_TO_SORT * len(self.edge)) * len(self.population)

    @property
    def is_refined(self) -> bool:
        return self.steps >= 2 * (_FIRST_STEPS + len(self.edge)) or len(self.population) > _FIRST_CHAINS

    def lengthened(self, catalogue: Catalogue, inside: np.ndarray, factor: float, rng: np.random.Generator) -> Weighing:
        """A longer run, whose start has moved halfway to the means of the chains that ended `inside` the cell."""
        states, means = self.population.spins(-1, len(self.axis))[inside][:_FIRST_CHAINS], self.means
        if len(states):
            means = (means + catalogue.problem.system.conditional_means(states, catalogue.beta)) / 2
        steps = int(factor * self.steps)
        return self._bounded(catalogue, self.axis, means, steps, annealed(catalogue, means, steps, _FIRST_CHAINS, rng))

    def spanning(self, catalogue: Catalogue, other: Weighing, rng: np.random.Generator) -> Weighing:
        """A run that also reaches a phase which has joined its cell: itself if it does, else one from between them."""
        own, theirs = (each.population[-1:, :256].spins(0, len(self.axis)).mean(axis=0) for each in (self, other))
        sign = -1 if catalogue.problem.system.symmetric and own @ theirs < 0 else 1
        if abs(own - sign * theirs).max() < _OPPOSED:
            return self
        means = (self.means + sign * theirs) / 2
        population = annealed(catalogue, means, self.steps, _FIRST_CHAINS, rng)
        return self._bounded(catalogue, self.axis, means, self.steps, population)

    def widened(self, catalogue: Catalogue, rng: np.random.Generator) -> Weighing:
        """With half as many chains again."""
        more = annealed(catalogue, self.means, self.steps, GROUPS * (len(self.population) // (2 * GROUPS)), rng)
        population = Population.pooled([self.population, more], [len(self.population), len(more)])
        return self._bounded(catalogue, self.axis, self.means, self.steps, population)


def annealed(catalogue: Catalogue, means: np.ndarray, steps: int, chains: int, rng: np.random.Generator) -> Population:
    """From independent units with these means to the band's coldest temperature, and then up through the others."""
    problem, targets = catalogue.problem, catalogue.problem.target_betas[catalogue.band]
    spacing = Spacing.guess(problem.system, catalogue.beta)
    # Half of the steps go where stiff couplings set in, early on the path.
    cooling = np.union1d(np.linspace(0, catalogue.beta, steps // 2 + 2), spacing.spread(targets[-1:], steps // 2))
    heating = np.union1d(np.linspace(targets[0], targets[-1], steps // 2), targets)
    marks = len(cooling) + len(heating) - 2 - np.searchsorted(heating, targets)
    # With so few digits, the kernels' float32 sums of the reference are exact.
    reference = np.round(4096 * np.arctanh(means.clip(-0.999999, 0.999999))) / 4096
    return problem.anneal(np.concatenate([cooling, heating[-2::-1]]), marks, chains, rng, reference, local=True)[0]


def _products(axes: np.ndarray, spins: np.ndarray) -> np.ndarray:
    with serial_blas:
        return axes @ spins.astype(np.float32).T


def _supported(system: System, spins: np.ndarray) -> np.ndarray:
    """The spins that agree with their local fields, and 0 for those that only heat has turned."""
    return spins * (system.local_fields(spins) * spins > 0)


class Cells:
    """The partition that some weighed phases make. Under a symmetry, a cell holds its mirror image too."""

    def __init__(self, weighings: list[Weighing], system: System) -> None:
        self._system, self._owner = system, np.append(np.arange(len(weighings)), OUTSIDE)
        self._axes, self._edges, self._fixed, self._most_reversed = (
            np.array([getattr(each, name) for each in weighings]) for name in ("axis", "edge", "fixed", "most_reversed")
        )
        self._norms = np.logaddexp(self._axes, -self._axes).sum(axis=1)[:, None]
        ends = [self.of(-1, each.population[-1:, :256].spins(0, self._axes.shape[1])) for each in weighings]
        self._join(np.array([np.bincount(end + 1, minlength=len(ends) + 1)[1:] / len(end) for end in ends]))
        # The phases that stand for a cell, and how many have joined in each.
        self.leaders, self.sizes = np.unique(self._owner[:-1], return_counts=True)

    @property
    def joined(self) -> list[tuple[int, int]]:
        """Each phase that lies in another's cell, after that leader."""
        return [(int(leader), phase) for phase, leader in enumerate(self._owner[:-1]) if leader != phase]

    def _join(self, flows: np.ndarray) -> None:
        """`flows[a, b]` is the share of the chains from phase a that ended in cell b."""
        owner = self._owner
        for a in np.argsort(flows.diagonal(), kind="stable"):
            to = np.bincount(owner[:-1], flows[a], len(flows))
            stays, to[a] = to[a], 0
            back = flows[:, owner[:-1] == a].sum(axis=1)
            if owner[a] == a and to.max() > stays:
                owner[owner == a] = to.argmax()
            elif owner[a] == a and (both := np.minimum(to, back)).max() >= _EXCHANGE:
                owner[owner == a] = both.argmax()

    def of(self, temperature: int, spins: np.ndarray) -> np.ndarray:
        """The cell of each ±1 row: the index of its leader, or OUTSIDE."""
        overlaps, fixed = _products(self._axes, spins), self._fixed[:, temperature]
        signs = np.where(self._system.symmetric & (overlaps < 0), -1, 1)
        within = overlaps * signs > self._edges[:, temperature, None]
        if fixed.any():
            supported = _supported(self._system, spins)
            n_reversed = (_products(abs(fixed), abs(supported)) - signs * _products(fixed, supported)) / 2
            within &= n_reversed <= self._most_reversed[:, temperature, None]
        likeliest = np.where(within, overlaps * signs - self._norms, -np.inf).argmax(axis=0)
        return self._owner[np.where(within.any(axis=0), likeliest, -1)]

    def of_population(self, population: Population) -> np.ndarray:
        return np.array([self.of(k, population.spins(k, self._axes.shape[1])) for k in range(len(population.energy))])

    def inside(self, leader: int, population: Population) -> Population:
        """Of chains that were annealed from this phase, the estimate of its cell."""
        kept = self.of_population(population) == leader
        if self._system.symmetric:
            # At the coldest temperature, where they arrive, they cover one of the two mirror images, which is counted
            # twice. A state between the two counts once.
            axis = self._axes[leader]
            sides = np.sign(_products(axis, population.spins(-1, len(axis))))
            population = replace(population, log_weight=population.log_weight + np.log(2) * (sides > 0))
            kept &= sides >= 0
        return population.only(kept)
