"""The hunt for modes, and the floor that mean-field theory puts under ln Z."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from boltzsim.core.clock import Deadline
from boltzsim.core.threads import Workers
from boltzsim.kernels.lanes import LANES, aligned_zeros
from boltzsim.kernels.leaders import anneal_leaders
from boltzsim.kernels.mean_field import mean_energies, relax
from boltzsim.kernels.randomness import GAIN, STREAM_SHAPE, seed_words
from boltzsim.samplers.chains import independent_spins
from boltzsim.samplers.spacing import typical_beta
from boltzsim.samplers.system import System

# About this many CPU cycles go into random starts, and as many into the user's.
_CYCLES = 1e9
_QUENCH = 1e30
_MOST_KEPT = 64
_REHEATINGS = 6

# A hub is coupled this many times as strongly as the median unit.
_HUB_STRENGTH = 2

# Mean-field states, with their mean energies and their entropies.
_Found = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Modes:
    """Distinct minima of the mean-field free energy at the coldest temperature, the heaviest first."""

    means: np.ndarray  # float32 (mode, free unit)
    times_found: np.ndarray
    n_dropped: int  # more that may matter, past those that are kept
    floor: np.ndarray  # a rigorous lower bound on ln Z at each temperature


class _Descent:
    """Ways down from up to LANES starts. Each ends in mean-field descent at the temperature in question."""

    def __init__(self, system: System, deadline: Deadline) -> None:
        self._system, self._deadline, self.layout = system, deadline, system.layout("sparse")
        cycles = 25 * len(system.free) + 1.5 * system.graph.nnz + 1000
        self.sweeps = int(np.clip(_CYCLES / 4 / cycles, 6, 100))
        self.batches = int(np.clip(_CYCLES / (self.sweeps * cycles), 4, 8))
        self.strengths = abs(system.graph).sum(axis=1)
        self.by_colour = np.sort(self.layout.sites)
        self.by_strength = self.layout.sites[np.argsort(self.strengths, kind="stable")]

    def _lanes(self, starts: np.ndarray) -> np.ndarray:
        self._deadline.check()
        lanes = aligned_zeros((self.layout.n_sites, LANES), np.float32)
        lanes[self.layout.sites, : len(starts)] = starts.T
        return lanes

    def _settle(self, lanes: np.ndarray, order: np.ndarray, beta: float, count: int = LANES) -> _Found:
        from scipy.special import entr

        energies = np.empty(LANES)
        relax(self.layout.kernel, order, lanes, min(beta * GAIN, _QUENCH), self.sweeps)
        mean_energies(self.layout.kernel, lanes, energies)
        means = np.clip(lanes[self.layout.sites, :count].T, -1, 1)
        return means, energies[:count], (entr((1 + means) / 2) + entr((1 - means) / 2)).sum(axis=1, dtype=np.float64)

    def plainly(self, starts: np.ndarray, order: np.ndarray, beta: float) -> _Found:
        return self._settle(self._lanes(starts), order, beta, len(starts))

    def by_quench(self, starts: np.ndarray, order: np.ndarray, beta: float) -> _Found:
        """Through zero temperature, where no broad mode can outweigh a deep one."""
        lanes = self._lanes(starts)
        relax(self.layout.kernel, order, lanes, _QUENCH, self.sweeps // 2)
        return self._settle(lanes, order, beta)

    def without_fields(self, starts: np.ndarray, order: np.ndarray, beta: float) -> _Found:
        """From the states that the couplings alone favour, and their mirror images."""
        lanes, graph = self._lanes(starts), self.layout.kernel
        relax(graph._replace(fields=np.zeros_like(graph.fields)), order, lanes, _QUENCH, self.sweeps // 2)
        lanes[:, LANES // 2 :] = -lanes[:, : LANES // 2]
        return self._settle(lanes, order, beta)

    def by_leaders(self, starts: np.ndarray, colour: int, words: np.ndarray, beta: float) -> _Found:
        """By annealing with the units of one colour summed out."""
        sites, summed = self.layout.sites, self._system.colours == colour
        follows = np.ones(self.layout.n_sites, bool)
        follows[sites] = summed
        lanes, gain = self._lanes(starts * ~summed), min(beta * GAIN, 1e12)
        coolings = np.geomspace(0.1 * min(1, typical_beta(self._system) * GAIN / gain), 2, max(3, self.sweeps // 2))
        anneal_leaders(self.layout.kernel, follows, lanes, np.empty_like(lanes), gain, coolings, words)
        return self._settle(lanes, sites[np.argsort(~summed, kind="stable")], beta)


def _first_descents(
    system: System, descent: _Descent, starts: np.ndarray, rng: np.random.Generator
) -> Iterator[Callable[[float], _Found]]:
    """The order of the updates decides which units lead and which follow, so the batches differ in it: either layer of
    a bipartite model first, and the weakly or the strongly coupled units first."""
    n_units, sites = len(system.free), descent.layout.sites
    orders = [descent.by_strength, descent.by_colour, descent.by_colour[::-1].copy(), descent.by_strength[::-1].copy()]
    ways = descent.by_quench, descent.plainly, descent.by_quench, descent.without_fields, descent.plainly
    for batch in range(descent.batches):
        spins = independent_spins(rng, LANES, n_units, None)
        words = seed_words(rng, STREAM_SHAPE)
        yield partial(descent.by_leaders, independent_spins(rng, LANES, n_units, None), batch % 2, words)
        if batch < len(orders):
            spins[0], spins[1] = 1, -1
        yield partial(ways[batch % len(ways)], spins, orders[batch % len(orders)])
    if len(starts) > (most := 8 * LANES * descent.batches):
        starts = starts[rng.choice(len(starts), most, replace=False)]
    for first in range(0, len(starts), LANES):
        unknown_first = sites[np.argsort(starts[first] != 0, kind="stable")]
        yield partial(descent.plainly, starts[first : first + LANES], unknown_first)


def _descents_from_hubs(descent: _Descent, found: _Found, beta: float) -> Iterator[Callable[[float], _Found]]:
    """A strongly coupled unit may guard a mode of its own. Each is reversed in the heaviest mode and in the widest."""
    means, energies, entropies = found
    strengths = descent.strengths
    hubs = np.argsort(-strengths, kind="stable")[: LANES * descent.batches // 2]
    hubs = hubs[strengths[hubs] > _HUB_STRENGTH * np.median(strengths)]
    for index in sorted({np.argmax(entropies - beta * energies), np.argmax(entropies)}):
        for first in range(0, len(hubs), LANES):
            some = hubs[first : first + LANES]
            starts = np.tile(means[index], (len(some), 1))
            starts[np.arange(len(some)), some] = np.where(means[index, some] > 0, -1, 1)
            yield partial(descent.plainly, starts, descent.by_strength)


def _joined(parts: list[_Found]) -> _Found:
    means, energies, entropies = (np.concatenate(column) for column in zip(*parts, strict=True))
    return means, energies, entropies


def hunt(
    system: System,
    stops: np.ndarray,
    starts: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
    deadline: Deadline,
) -> Modes:
    """Descend from random states, from all up and all down, and from `starts` (0 where a spin is not given)."""
    descent, n_units = _Descent(system, deadline), len(system.free)
    found = _joined(workers.map(lambda job: job(stops[-1]), _first_descents(system, descent, starts, rng)))
    more = workers.map(lambda job: job(stops[-1]), _descents_from_hubs(descent, found, stops[-1]))
    means, energies, entropies = _joined([found, *more])
    bounds = entropies - stops[:, None] * energies
    floor = bounds.max(axis=1)
    heaviest = np.argsort(-bounds[-1], kind="stable")
    # A mode's bound may fall short of its weight, but hardly by this much more than the best mode's does.
    heaviest = heaviest[(bounds > floor[:, None] - 15 - 0.02 * n_units).any(axis=0)[heaviest]]
    members: dict[bytes, list[int]] = {}
    for index in heaviest:
        shape = np.rint(means[index]).astype(np.int8)
        # A symmetric model's modes come in pairs, whichever of the two was found.
        if system.symmetric and shape.any():
            shape *= shape[np.flatnonzero(shape)[0]]
        members.setdefault(shape.tobytes(), []).append(index)
    kept = list(members.values())[: _MOST_KEPT // (1 + system.symmetric)]
    distinct, times_found = means[[same[0] for same in kept]], np.array([len(same) for same in kept])

    warm = distinct[:LANES]
    for beta in np.geomspace(stops[-1], stops[0], min(len(stops), _REHEATINGS + 1))[1:]:
        warm, energies, entropies = descent.plainly(warm, descent.by_colour, beta)
        floor = np.maximum(floor, (entropies - stops[:, None] * energies).max(axis=1))
    if system.symmetric:
        distinct, times_found = np.stack([distinct, -distinct], axis=1).reshape(-1, n_units), times_found.repeat(2)
    return Modes(distinct, times_found, len(members) - len(kept), floor)
