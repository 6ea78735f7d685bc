"""The hunt for modes, and the floor that mean-field theory puts under ln Z."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from boltzsim.core.clock import Deadline
from boltzsim.core.threads import Workers
from boltzsim.kernels.sweeps.collapsed_gibbs import anneal_collapsed
from boltzsim.kernels.sweeps.mean_field import descend
from boltzsim.samplers.replicas import independent_spins
from boltzsim.samplers.system import System

# About this many CPU cycles go into random starts, and as many into the user's.
_CYCLES = 1e9
_BATCH = 16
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
    """Ways down from up to _BATCH starts. Each ends in mean-field descent at the temperature in question."""

    def __init__(self, system: System, deadline: Deadline) -> None:
        self._system, self._deadline = system, deadline
        cycles = 25 * len(system.free) + 1.5 * system.graph.nnz + 1000
        self.sweeps = int(np.clip(_CYCLES / 4 / cycles, 6, 100))
        self.batches = int(np.clip(_CYCLES / (self.sweeps * cycles), 4, 8))
        self.strengths = abs(system.graph).sum(axis=1)
        self.by_colour = np.argsort(system.couplings.colours, kind="stable")
        self.by_strength = np.argsort(self.strengths, kind="stable")

    def plainly(self, starts: np.ndarray, order: np.ndarray, beta: float) -> _Found:
        from scipy.special import entr

        self._deadline.check()
        means, energies = descend(self._system.couplings, starts, order, beta, self.sweeps)
        return means, energies, (entr((1 + means) / 2) + entr((1 - means) / 2)).sum(axis=1, dtype=np.float64)

    def by_quench(self, starts: np.ndarray, order: np.ndarray, beta: float) -> _Found:
        """Through zero temperature, where no broad mode can outweigh a deep one."""
        return self.plainly(descend(self._system.couplings, starts, order, np.inf, self.sweeps // 2)[0], order, beta)

    def without_fields(self, starts: np.ndarray, order: np.ndarray, beta: float) -> _Found:
        """From the states that the couplings alone favour, and their mirror images."""
        favoured = descend(self._system.couplings, starts[::2], order, np.inf, self.sweeps // 2, fields=False)[0]
        return self.plainly(np.concatenate([favoured, -favoured]), order, beta)

    def by_leaders(self, starts: np.ndarray, colour: int, rng: np.random.Generator, beta: float) -> _Found:
        """By annealing with the units of one colour summed out."""
        summed = self._system.couplings.colours == colour
        powers = np.geomspace(0.1 * min(1, self._system.typical_beta / min(beta, 1e11)), 2, max(3, self.sweeps // 2))
        ends = anneal_collapsed(self._system.couplings, starts, summed, beta, powers, rng)
        return self.plainly(ends, np.argsort(~summed, kind="stable"), beta)


def _first_descents(
    system: System, descent: _Descent, starts: np.ndarray, rng: np.random.Generator
) -> Iterator[Callable[[float], _Found]]:
    """The order of the updates decides which units lead and which follow, so the batches differ in it: either layer of
    a bipartite model first, and the weakly or the strongly coupled units first."""
    n_units = len(system.free)
    orders = [descent.by_strength, descent.by_colour, descent.by_colour[::-1].copy(), descent.by_strength[::-1].copy()]
    ways = descent.by_quench, descent.plainly, descent.by_quench, descent.without_fields, descent.plainly
    for batch in range(descent.batches):
        spins = independent_spins(rng, _BATCH, n_units, None)
        words = rng.spawn(1)[0]
        yield partial(descent.by_leaders, independent_spins(rng, _BATCH, n_units, None), batch % 2, words)
        if batch < len(orders):
            spins[0], spins[1] = 1, -1
        yield partial(ways[batch % len(ways)], spins, orders[batch % len(orders)])
    if len(starts) > (most := 8 * _BATCH * descent.batches):
        starts = starts[rng.choice(len(starts), most, replace=False)]
    for first in range(0, len(starts), _BATCH):
        unknown_first = np.argsort(starts[first] != 0, kind="stable")
        yield partial(descent.plainly, starts[first : first + _BATCH], unknown_first)


def _descents_from_hubs(descent: _Descent, found: _Found, beta: float) -> Iterator[Callable[[float], _Found]]:
    """A strongly coupled unit may guard a mode of its own. Each is reversed in the heaviest mode and in the widest."""
    means, energies, entropies = found
    strengths = descent.strengths
    hubs = np.argsort(-strengths, kind="stable")[: _BATCH * descent.batches // 2]
    hubs = hubs[strengths[hubs] > _HUB_STRENGTH * np.median(strengths)]
    for index in sorted({np.argmax(entropies - beta * energies), np.argmax(entropies)}):
        for first in range(0, len(hubs), _BATCH):
            some = hubs[first : first + _BATCH]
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

    warm = distinct[:_BATCH]
    for beta in np.geomspace(stops[-1], stops[0], min(len(stops), _REHEATINGS + 1))[1:]:
        warm, energies, entropies = descent.plainly(warm, descent.by_colour, beta)
        floor = np.maximum(floor, (entropies - stops[:, None] * energies).max(axis=1))
    if system.symmetric:
        distinct, times_found = np.stack([distinct, -distinct], axis=1).reshape(-1, n_units), times_found.repeat(2)
    return Modes(distinct, times_found, len(members) - len(kept), floor)
