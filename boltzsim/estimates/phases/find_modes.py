"""The search for modes: minima of the mean-field free energy, reached by descent from many kinds of start.

Independent spins with means m give a rigorous bound, ln Z >= S(m) - β E(m) (Gibbs and Bogoliubov), which ranks the
modes. The starts are random states, ordered ones, the user's, and the ends of simulated annealing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boltzsim.estimates.problem import SamplingProblem
from boltzsim.kernels.sweeps.collapsed_gibbs import anneal_collapsed
from boltzsim.kernels.sweeps.mean_field import descend
from boltzsim.samplers.replicas import independent_spins

_BATCH = 16
# About this many CPU cycles go into random starts at each level, and as many into the user's.
_CYCLES = 1e9
# A batch from random starts, with its collapsed annealing, takes this long for each cycle of a plain descent.
_SECONDS_PER_CYCLE, _CHEAP_SECONDS = 2.5e-9, 0.05
_DESCENTS_IN_A_BATCH = 16  # Plain ones, near a mode, that take as long.
_MOST_KEPT = 512
# A mode is kept within this many nats of the best bound, and as many more for each unit, since bounds are loose.
_SLACK, _SLACK_PER_UNIT = 25, 0.03
# A hub is coupled this many times as strongly as the median unit.
_HUB_STRENGTH = 2
# The summed change of the units' means that flipping six of them makes.
_NEXT_DOOR = 12
# kT over the typical local field, from where a glass is liquid to where it has frozen.
_ANNEALING_RANGE = 0.8, 0.35

# Mean-field states, with their mean energies and their entropies.
_Found = tuple[np.ndarray, np.ndarray, np.ndarray]
_Jobs = Iterator[Callable[[], _Found]]


@dataclass(frozen=True)
class Modes:
    """Distinct modes, with the best bound first. A symmetric model's mirror images are left out."""

    means: np.ndarray  # float32 (mode, free unit)
    energies: np.ndarray
    entropies: np.ndarray
    hits: np.ndarray  # how many random starts led there; infinite for a start that was not left to chance
    annealed: np.ndarray  # the energies at which simulated annealing ended
    log_z_guess: float  # the best bound

    def bounds(self, betas: np.ndarray) -> np.ndarray:
        return (self.entropies - betas[:, None] * self.energies).max(axis=1)


def annealing_seconds(level: int) -> float:
    """The estimated time of one core that simulated annealing gets at this level of the search."""
    return min(0.003 * 4**level, 0.77 * 1.4 ** (level - 4))


class ModeSearch:
    """At one temperature. `share` is its part of the effort, where there are searches at others too."""

    def __init__(self, problem: SamplingProblem, beta: float, share: float) -> None:
        self._problem, self._system, self._beta, self._share = problem, problem.system, beta, share
        cycles = 25 * problem.n_free + 1.5 * problem.system.graph.nnz + 1000
        self._sweeps = int(np.clip(_CYCLES / 4 / cycles, 6, 100))
        self._batches = max(2, round(share * np.clip(_CYCLES / (self._sweeps * cycles), 4, 8)))
        self._batch_seconds = _SECONDS_PER_CYCLE * self._sweeps * cycles
        self._by_colour = np.argsort(self._system.couplings.colours, kind="stable")
        self._by_strength = np.argsort(self._system.strengths, kind="stable")

    def deepened(self, known: Modes | None, level: int, hints: Modes | None, rng: np.random.Generator) -> Modes:
        """Those `known`, and what one more level finds. The first also starts from `hints` and the user's states."""
        run = partial(self._problem.workers.map, lambda job: job())
        ends, energies = self._annealed(level, rng)
        lowest = ends[np.argsort(energies, kind="stable")[: max(_BATCH, len(ends) // 8)]]
        parts: list[tuple[_Found, Any]] = [
            (found, 1.0) for found in run([*self._random_starts(level, rng), *self._from(lowest)])
        ]
        if known is None:
            starts, most = self._problem.starts, 8 * _BATCH * self._batches
            # A sample of many starts, such as rows of data, may leave modes out as random starts do.
            given = starts if len(starts) <= most else starts[rng.choice(len(starts), most, replace=False)]
            parts += [(found, np.inf if len(given) == len(starts) else 1.0) for found in run(self._from(given))]
            parts += [(found, np.inf) for found in run(self._ordered_starts())]
            if hints is not None:
                parts += [(self._descend(hints.means[:32], self._by_colour), -hints.hits[:32])]
        else:
            parts, energies = [(_of(known), known.hits), *parts], np.concatenate([known.annealed, energies])
        modes = self._distinct(parts, energies)
        if not self._system.symmetric:
            mirrored = self._descend(-modes.means[:_BATCH], self._by_colour)
            modes = self._distinct([(_of(modes), modes.hits), (mirrored, -modes.hits[:_BATCH])], energies)
        nearby = run(self._neighbours(modes, level, rng))
        return self._distinct([(_of(modes), modes.hits), *nearby], energies)

    def _descend(self, starts: np.ndarray, order: np.ndarray) -> _Found:
        from scipy.special import entr

        self._problem.deadline.check()
        means, energies = descend(self._system.couplings, starts, order, self._beta, self._sweeps)
        return means, energies, (entr((1 + means) / 2) + entr((1 - means) / 2)).sum(axis=1, dtype=np.float64)

    def _quench(self, starts: np.ndarray, order: np.ndarray) -> _Found:
        """Through zero temperature, where no broad mode can outweigh a deep one."""
        return self._descend(descend(self._system.couplings, starts, order, np.inf, self._sweeps // 2)[0], order)

    def _without_fields(self, starts: np.ndarray, order: np.ndarray) -> _Found:
        """From the states that the couplings alone favour, and their mirror images."""
        favoured = descend(self._system.couplings, starts[::2], order, np.inf, self._sweeps // 2, fields=False)[0]
        return self._descend(np.concatenate([favoured, -favoured]), order)

    def _collapsed(self, starts: np.ndarray, colour: int, rng: np.random.Generator) -> _Found:
        """By annealing with the units of one colour summed out."""
        summed, beta = self._system.couplings.colours == colour, self._beta
        powers = np.geomspace(0.1 * min(1, self._system.typical_beta / beta), 2, max(3, self._sweeps // 2))
        ends = anneal_collapsed(self._system.couplings, starts, summed, beta, powers, rng)
        return self._descend(ends, np.argsort(~summed, kind="stable"))

    @property
    def _orders(self) -> list[np.ndarray]:
        """Units that are updated first adapt to the others: either layer, and the weakly or the strongly coupled."""
        return [self._by_strength, self._by_colour, self._by_colour[::-1], self._by_strength[::-1]]

    def _affordable_batches(self, level: int) -> float:
        """After the first level, each kind of descent gets a quarter of annealing's time, unless it is cheap."""
        return max(annealing_seconds(level) / 4, _CHEAP_SECONDS) / self._batch_seconds

    def _random_starts(self, level: int, rng: np.random.Generator) -> _Jobs:
        ways = self._quench, self._descend, self._quench, self._without_fields, self._descend
        for batch in range(min(self._batches, int(self._affordable_batches(level))) if level else self._batches):
            first, second = independent_spins(rng, 2 * _BATCH, self._problem.n_free, None).reshape(2, _BATCH, -1)
            yield partial(self._collapsed, first, batch % 2, rng.spawn(1)[0])
            yield partial(ways[batch % len(ways)], second, self._orders[batch % 4])

    def _ordered_starts(self) -> _Jobs:
        """All up, a state that suits a spanning tree's bonds, their mirror images, and no order at all.

        Random starts seldom reach a large model's wells: they end in domains.
        """
        ordered = np.array([np.ones(self._problem.n_free), self._system.aligned_spins])
        for way, order in zip((self._quench, self._descend) * 2, self._orders, strict=True):
            yield partial(way, np.vstack([ordered, -ordered, 0 * ordered[0]]), order)

    def _from(self, starts: np.ndarray) -> _Jobs:
        for first in range(0, len(starts), _BATCH):
            unknown_first = np.argsort(starts[first] != 0, kind="stable")
            yield partial(self._descend, starts[first : first + _BATCH], unknown_first)

    def _neighbours(self, modes: Modes, level: int, rng: np.random.Generator) -> Iterator[Any]:
        """Known modes with one hub reversed, since it may guard a mode of its own."""
        strengths = self._system.strengths
        hubs = np.flatnonzero(strengths > _HUB_STRENGTH * np.median(strengths))
        hubs = hubs[np.argsort(-strengths[hubs], kind="stable")[: _BATCH * self._batches // 2]]
        batches = min(2 * 4**level, 2048, 2 + int(_DESCENTS_IN_A_BATCH * self._affordable_batches(level)))
        others = rng.permutation(len(modes.means))[: batches * _BATCH // (len(hubs) + _BATCH)]
        parents = np.unique([0, modes.entropies.argmax(), *others]).repeat(len(hubs))
        for first in range(0, len(parents), _BATCH):
            starts = modes.means[parents[first : first + _BATCH]]
            turned = np.arange(len(starts)), hubs[(first + np.arange(len(starts))) % len(hubs)]
            starts[turned] = np.where(starts[turned] > 0, -1, 1)
            yield partial(self._moved, starts)

    def _moved(self, starts: np.ndarray) -> tuple[_Found, np.ndarray]:
        """A mode next door to where the descent began is no independent find."""
        found = self._descend(starts, self._by_strength)
        return found, np.where(abs(found[0] - starts).sum(axis=1) > _NEXT_DOOR, 1, -1)

    def _annealed(self, level: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The states and energies at which Metropolis chains end, after cooling through the freezing of a glass."""
        problem = self._problem
        in_all = self._share * annealing_seconds(level) / problem.sweep_seconds(2 * _BATCH, local=True)
        sweeps = int(np.clip(in_all, 16, 200 if level == 0 else 1500))
        chains = 2 * _BATCH * int(np.clip(in_all / sweeps, 1, 4**level))
        betas = self._system.typical_beta / np.append(np.geomspace(*_ANNEALING_RANGE, sweeps), [1e-6] * 6)
        replicas = problem.replicas(np.zeros((chains, 1)), rng, local=True, rule="metropolis")
        replicas.draw_from_reference(rng)
        replicas.anneal(betas, 0 * betas, between=problem.deadline.check)
        return self._system.free_part(replicas.states()[0]), replicas.energies()[:, 0]

    def _distinct(self, parts: list[tuple[_Found, Any]], annealed: np.ndarray) -> Modes:
        """Each part comes with its hits. Negative ones are borrowed, and count only for a mode that has no others."""
        means, energies, entropies = (
            np.concatenate(column) for column in zip(*(found for found, _ in parts), strict=True)
        )
        hits = np.concatenate([np.broadcast_to(each, len(found[0])) for found, each in parts])
        bounds = entropies - self._beta * energies
        ranked = np.argsort(-bounds, kind="stable")
        members: dict[bytes, list[int]] = {}
        for index in ranked[bounds[ranked] >= bounds.max() - _SLACK - _SLACK_PER_UNIT * self._problem.n_free]:
            members.setdefault(mode_key(means[index], self._system.symmetric), []).append(index)
        groups = list(members.values())[:_MOST_KEPT]
        kept = [group[0] for group in groups]
        counts = np.array([hits[group].clip(0).sum() or -hits[group].min() for group in groups])
        return Modes(means[kept], energies[kept], entropies[kept], counts, annealed, float(bounds.max()))


def _of(modes: Modes) -> _Found:
    return modes.means, modes.energies, modes.entropies


def mode_key(means: np.ndarray, symmetric: bool) -> bytes:
    """Modes are the same if each unit's mean rounds to the same of -1, 0 and 1."""
    shape = np.rint(means).astype(np.int8)
    return (shape * shape[np.argmax(shape != 0)] if symmetric else shape).tobytes()
