"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983): Metropolis sweeps from random states as kT falls to 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boltzsim.core.threads import Workers
from boltzsim.kernels.graphs.recombination import recombine
from boltzsim.models.conditional import Conditional
from boltzsim.samplers.replicas import Replicas, sweep_seconds
from boltzsim.samplers.system import System

_QUENCH_SWEEPS, _MOST_QUENCHES = 3, 12
_SWEEPS_AT_ONCE = 2**16
# Recombining a run's chains costs about as much as this many sweeps. Past this mean degree it seldom helps.
_SWEEPS_TO_RECOMBINE = 80
_DEGREE_TO_RECOMBINE = 16
# How far through a run each of `_temperature_knots` lies.
_PROGRESS_KNOTS = (0, 0.03, 0.9, 1)


class Found(NamedTuple):
    energy: float  # without the offset
    spins: np.ndarray


def _temperature_knots(system: System) -> np.ndarray:
    """ln kT at the start of a run, at the two ends of its main stretch, and at its end.

    The main stretch spans the units' rms fields from their neighbours, where a glass freezes. The short ends reach
    from where even an unfrustrated model melts to where its weakest units are still.
    """
    graph = system.graph
    rows = graph.indptr[:-1][np.diff(graph.indptr) > 0]
    if len(rows) == 0:
        return np.zeros(4)
    sizes = np.maximum(abs(graph.data), 1e-18)
    rms = np.sort(np.sqrt(np.add.reduceat(sizes**2, rows)))
    weak, strong = rms[len(rms) // 5], rms[len(rms) * 4 // 5]
    return np.log([np.add.reduceat(sizes, rows).max(), strong / 1.1, weak / 5.5, rms[0] / 30])


class SimulatedAnnealing:
    """A model made ready for annealing. `seconds` estimates one sweep of a run's chains."""

    def __init__(self, given: Conditional) -> None:
        self._given, self._system = given, System.of(given)
        self._recombines = given.graph.nnz <= _DEGREE_TO_RECOMBINE * len(given.free)
        self._knots = _temperature_knots(self._system)
        # Sixteen chains where they come almost free, and else four longer ones.
        self._chains = (
            16 if sweep_seconds(self._system, 16) < 3.9 * sweep_seconds(self._system, 4) or self._recombines else 4
        )
        self.seconds = sweep_seconds(self._system, self._chains)

    def run(self, sweeps: int, rng: np.random.Generator, check: Callable[[], None]) -> Found:
        """Anneal and quench some chains. `check` is called often, and may raise to abandon the run."""
        replicas = Replicas(self._system, np.zeros((self._chains, 1)), rng, Workers(1), rule="metropolis")
        replicas.draw_from_reference(rng)
        for first in range(0, sweeps, _SWEEPS_AT_ONCE):
            progress = (np.arange(first - 1, min(first + _SWEEPS_AT_ONCE, sweeps)) + 0.5) / sweeps
            betas = np.exp(-np.interp(progress, _PROGRESS_KNOTS, self._knots))
            replicas.anneal(betas, 0 * betas, between=check)
        energies, frozen = replicas.energies()[:, 0], np.full(_QUENCH_SWEEPS + 1, 1e30)
        for _ in range(_MOST_QUENCHES):
            replicas.anneal(frozen, 0 * frozen)
            before, energies = energies, replicas.energies()[:, 0]
            if (energies >= before).all():
                break
        ranked = self._system.free_part(replicas.states()[0])[energies.argsort(stable=True)]
        best = ranked[0].copy()
        for other in ranked[1:] if self._recombines and sweeps >= _SWEEPS_TO_RECOMBINE else ():
            check()
            self._recombine(best, other)
        return Found(-float(np.sum(best * (self._given.graph @ best / 2 + self._given.fields))), best)

    def better(self, first: Found, second: Found) -> Found:
        """The lower of two states, with every region of the other that lowers it further."""
        best, other = (first, second) if first.energy <= second.energy else (second, first)
        spins = best.spins.copy()
        return Found(best.energy + self._recombine(spins, other.spins), spins) if self._recombines else best

    def _recombine(self, spins: np.ndarray, other: np.ndarray) -> float:
        graph, scratch = self._given.graph, (np.empty_like(spins), np.empty(len(spins), np.int32))
        return recombine(graph.indptr, graph.indices, graph.data, self._given.fields, spins, other.copy(), *scratch)
