"""Each phase's cell of the state space, and its weight by annealing from independent units with the phase's means.

For any partition into cells, Z = Σ Z_k, and annealing from any start gives Z_k as the mean of the weights, with 0 for
chains that end outside cell k. From the phase's own means, the path crosses no transition. A state lies in the cell of
the phase whose independent units make it likeliest, unless it is much less likely there than the phase's own states are.
"""

from dataclasses import dataclass, replace

import numpy as np

from boltzsim.core.threads import serial_blas
from boltzsim.estimates.jackknife import GROUPS
from boltzsim.estimates.phases.catalogue import Catalogue, Phase
from boltzsim.estimates.population import Population
from boltzsim.samplers.spacing import Spacing

OUTSIDE = -1
_FIRST_CHAINS, _FIRST_STEPS = 2 * GROUPS, 48
# No single unit has more say than this in which cell a state lies, in units of the field.
_LARGEST_SAY = 2.0
# A cell reaches this many standard deviations beyond its own states, and then two flips of decided units.
_REACH, _MARGIN = 6, 4 * _LARGEST_SAY
# Chains that pass both ways between two cells this often, or leave their own more often than not, join the cells.
_EXCHANGE = 0.05


@dataclass(frozen=True)
class Weighing:
    """A phase, and its annealed chains at the band's temperatures, before any is dropped for leaving the cell."""

    axis: np.ndarray  # the fields of the independent units that define the cell
    edge: np.ndarray  # the least log-likelihood inside it, at each temperature
    means: np.ndarray  # of the units that annealing starts from
    steps: int
    population: Population

    @staticmethod
    def first(catalogue: Catalogue, phase: Phase, rng: np.random.Generator) -> "Weighing":
        means = catalogue.problem.system.conditional_means(phase.states, catalogue.beta)
        steps = _FIRST_STEPS + catalogue.band.stop - catalogue.band.start
        population = annealed(catalogue, means, steps, _FIRST_CHAINS, rng)
        axis = np.arctanh(means.clip(-np.tanh(_LARGEST_SAY), np.tanh(_LARGEST_SAY))).astype(np.float32)
        return Weighing(axis, _edge(catalogue, axis, population), means, steps, population)

    @property
    def work(self) -> int:
        return self.steps * len(self.population)

    def lengthened(
        self, catalogue: Catalogue, inside: np.ndarray, factor: float, rng: np.random.Generator
    ) -> "Weighing":
        """A longer run, whose start has moved halfway to the means of the chains that ended `inside` the cell."""
        states, means = self.population.spins(-1, len(self.axis))[inside][:_FIRST_CHAINS], self.means
        if len(states):
            means = (means + catalogue.problem.system.conditional_means(states, catalogue.beta)) / 2
        population = annealed(catalogue, means, steps := int(factor * self.steps), _FIRST_CHAINS, rng)
        return Weighing(self.axis, _edge(catalogue, self.axis, population), means, steps, population)

    def widened(self, catalogue: Catalogue, rng: np.random.Generator) -> "Weighing":
        """With half as many chains again."""
        more = annealed(catalogue, self.means, self.steps, GROUPS * (len(self.population) // (2 * GROUPS)), rng)
        return replace(self, population=Population.pooled([self.population, more], [len(self.population), len(more)]))


def annealed(catalogue: Catalogue, means: np.ndarray, steps: int, chains: int, rng: np.random.Generator) -> Population:
    """From independent units with these means straight to the band's coldest temperature, then up through the others."""
    problem, targets = catalogue.problem, catalogue.problem.target_betas[catalogue.band]
    spacing = Spacing.guess(problem.system, catalogue.beta)
    # Half of the steps go where stiff couplings set in, early on the path.
    cooling = np.union1d(np.linspace(0, catalogue.beta, steps // 2 + 2), spacing.spread(targets[-1:], steps // 2))
    heating = np.union1d(np.linspace(targets[0], targets[-1], steps // 2), targets)
    marks = len(cooling) + len(heating) - 2 - np.searchsorted(heating, targets)
    reference = np.arctanh(means.clip(-0.999999, 0.999999)).astype(np.float32).astype(np.float64)
    return problem.anneal(np.concatenate([cooling, heating[-2::-1]]), marks, chains, rng, reference, local=True)[0]


def _overlaps(axes: np.ndarray, spins: np.ndarray) -> np.ndarray:
    with serial_blas:
        return axes @ spins.astype(np.float32).T


def _edge(catalogue: Catalogue, axis: np.ndarray, population: Population) -> np.ndarray:
    own = np.array([_overlaps(axis, population.spins(k, len(axis))) for k in range(len(population.energy))])
    low, middle = np.percentile(abs(own) if catalogue.problem.system.symmetric else own, [16, 50], axis=1)
    return middle - _REACH * np.maximum(middle - low, own.std(axis=1) / 2) - _MARGIN


class Cells:
    """The partition that some weighed phases make. Under a symmetry, a cell holds its mirror image too."""

    def __init__(self, weighings: list[Weighing], symmetric: bool) -> None:
        self._axes, self._edges = (
            np.array([each.axis for each in weighings]),
            np.array([each.edge for each in weighings]),
        )
        self._norms, self._symmetric = np.logaddexp(self._axes, -self._axes).sum(axis=1)[:, None], symmetric
        self._owner = np.append(np.arange(len(weighings)), OUTSIDE)
        ends = [self.of(-1, each.population.spins(-1, self._axes.shape[1])) for each in weighings]
        self._join(np.array([np.bincount(end + 1, minlength=len(ends) + 1)[1:] / len(end) for end in ends]))
        # The phases that stand for a cell, and how many have joined in each.
        self.leaders, self.sizes = np.unique(self._owner[:-1], return_counts=True)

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
        overlaps = _overlaps(self._axes, spins)
        overlaps = abs(overlaps) if self._symmetric else overlaps
        within = overlaps > self._edges[:, temperature, None]
        return self._owner[
            np.where(within.any(axis=0), np.where(within, overlaps - self._norms, -np.inf).argmax(axis=0), -1)
        ]

    def of_population(self, population: Population) -> np.ndarray:
        return np.array([self.of(k, population.spins(k, self._axes.shape[1])) for k in range(len(population.energy))])

    def inside(self, leader: int, population: Population) -> Population:
        """Of chains that were annealed from this phase, the estimate of its cell."""
        kept = self.of_population(population) == leader
        if self._symmetric:
            # They cover one of the two mirror images, which is counted twice. A state between the two counts once.
            axis = self._axes[leader]
            sides = np.sign([_overlaps(axis, population.spins(k, len(axis))) for k in range(len(kept))])
            population, kept = (
                replace(population, log_weight=population.log_weight + np.log(2) * (sides > 0)),
                kept & (sides >= 0),
            )
        return population.only(kept)
