"""The hunt for modes, and the floor that mean-field theory puts under ln Z."""

from dataclasses import dataclass

import numpy as np

from boltzsim.kernels.lanes import LANES, aligned_zeros
from boltzsim.kernels.mean_field import mean_energies, relax
from boltzsim.kernels.randomness import GAIN
from boltzsim.runtime import Deadline, Workers
from boltzsim.samplers.chains import independent_spins
from boltzsim.samplers.system import System

# About this many CPU cycles go into random starts, and as many into the user's.
_CYCLES = 1e9
_QUENCH = 1e30
_MOST_KEPT = 64
_REHEATINGS = 6


@dataclass(frozen=True)
class Modes:
    """Distinct minima of the mean-field free energy at the coldest temperature, the heaviest first."""

    means: np.ndarray  # float32 (mode, free unit)
    times_found: np.ndarray
    n_dropped: int  # more that may matter, past those that are kept
    floor: np.ndarray  # a rigorous lower bound on ln Z at each temperature


class _Descent:
    """Mean-field descents of up to LANES starts."""

    def __init__(self, system: System, deadline: Deadline) -> None:
        self.layout, self._deadline = system.layout("sparse"), deadline
        cycles = 25 * len(system.free) + 1.5 * system.graph.nnz + 1000
        self.sweeps = int(np.clip(_CYCLES / 4 / cycles, 6, 100))
        self.batches = int(np.clip(_CYCLES / (self.sweeps * cycles), 4, 16))

    def run(self, starts: np.ndarray, order: np.ndarray, beta: float, quench: str = "") -> tuple[np.ndarray, ...]:
        """The means reached, with their mean energies and entropies. `quench` is "", "cold" or "without fields"."""
        from scipy.special import entr

        self._deadline.check()
        graph, sites = self.layout.kernel, self.layout.sites
        lanes, energies = aligned_zeros((self.layout.n_sites, LANES), np.float32), np.empty(LANES)
        lanes[sites, : len(starts)] = starts.T
        if quench == "without fields":
            relax(graph._replace(fields=np.zeros_like(graph.fields)), order, lanes, _QUENCH, self.sweeps // 2)
            lanes[:, LANES // 2 :] = -lanes[:, : LANES // 2]
        if quench:
            relax(graph, order, lanes, _QUENCH, self.sweeps // 2)
        relax(graph, order, lanes, min(beta * GAIN, _QUENCH), self.sweeps)
        mean_energies(graph, lanes, energies)
        means = np.clip(lanes[sites, : len(starts)].T, -1, 1)
        entropies = (entr((1 + means) / 2) + entr((1 - means) / 2)).sum(axis=1, dtype=np.float64)
        return means, energies[: len(starts)], entropies


def hunt(
    system: System,
    stops: np.ndarray,
    starts: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
    deadline: Deadline,
) -> Modes:
    """Descend from random states, from all up and all down, and from `starts` (0 where a spin is not given).

    The order of the updates decides which units lead and which follow, so the batches differ in it: either layer of a
    bipartite model first, and the weakly or the strongly coupled units first.
    """
    descent, n_units = _Descent(system, deadline), len(system.free)
    sites = descent.layout.sites
    by_colour, by_strength = np.sort(sites), sites[np.argsort(abs(system.graph).sum(axis=1), kind="stable")]
    orders = [by_strength, by_colour, by_colour[::-1].copy(), by_strength[::-1].copy()]
    jobs = []
    for batch in range(descent.batches):
        spins = independent_spins(rng, LANES, n_units, None)
        if batch < len(orders):
            spins[0], spins[1] = 1, -1
        jobs.append((spins, orders[batch % 4], stops[-1], ("cold", "", "cold", "without fields", "")[batch % 5]))
    if len(starts) > (most := 4 * LANES * descent.batches):
        starts = starts[rng.choice(len(starts), most, replace=False)]
    for first in range(0, len(starts), LANES):
        unknown_first = sites[np.argsort(starts[first] != 0, kind="stable")]
        jobs.append((starts[first : first + LANES], unknown_first, stops[-1], ""))

    found = workers.map(lambda job: descent.run(*job), jobs)
    means, energies, entropies = (np.concatenate(column) for column in zip(*found, strict=True))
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
        warm, energies, entropies = descent.run(warm, by_colour, beta)
        floor = np.maximum(floor, (entropies - stops[:, None] * energies).max(axis=1))
    if system.symmetric:
        distinct, times_found = np.stack([distinct, -distinct], axis=1).reshape(-1, n_units), times_found.repeat(2)
    return Modes(distinct, times_found, len(members) - len(kept), floor)
