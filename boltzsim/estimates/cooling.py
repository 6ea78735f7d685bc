"""Simulated annealing towards low energies: one run of a block of chains from random states."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from boltzsim.kernels.colouring import sites_by_colour
from boltzsim.kernels.lanes import LANES, aligned, aligned_zeros
from boltzsim.kernels.metropolis import ROW_STEP, Rows, add_inputs, lane_energies, recombine, sweep_lanes, sweep_rows
from boltzsim.kernels.randomness import STREAM_SHAPE, seed_words
from boltzsim.kernels.sparse import sparse_cycles
from boltzsim.models import EnergyModel
from boltzsim.samplers.system import System

_MAX_QUENCH = 30
_ROW_CHAINS = 4
_FLIP_RATE = 0.1
_CYCLES_PER_CALL = 5e7
# Recombining a block's chains costs about as much as this many sweeps. Past this mean degree it seldom helps.
_SWEEPS_TO_RECOMBINE = 80
_DEGREE_TO_RECOMBINE = 16
# How far through a run each of `_temperature_knots` lies.
_PROGRESS_KNOTS = (0, 0.03, 0.9, 1)


class Found(NamedTuple):
    energy: float
    spins: np.ndarray


def _dense_rows(system: System, sites: np.ndarray, n_sites: int) -> Rows:
    graph = system.graph
    degrees = np.diff(graph.indptr)
    columns, coupled = sites[graph.indices], degrees > 0
    first, last = np.zeros((2, n_sites), np.int64)
    first[sites[coupled]] = np.minimum.reduceat(columns, graph.indptr[:-1][coupled]) // ROW_STEP * ROW_STEP
    last[sites[coupled]] = (np.maximum.reduceat(columns, graph.indptr[:-1][coupled]) // ROW_STEP + 1) * ROW_STEP
    starts = np.concatenate([[0], np.cumsum(last - first)])
    couplings = aligned_zeros(starts[-1], np.float32)
    couplings[(starts[:-1] - first)[sites].repeat(degrees) + columns] = graph.data
    return Rows(starts, first, couplings)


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


class Cooling:
    """A model made ready for annealing. `cycles` estimates the CPU cycles of one sweep of a run's chains."""

    def __init__(self, model: EnergyModel) -> None:
        self._system = system = System.of(model)
        self._ising = ising = model.to_ising()
        graph, n = ising.graph, model.n_units
        self._energy_terms = graph.indptr, graph.indices, graph.data, ising.fields
        self._recombines = graph.nnz <= _DEGREE_TO_RECOMBINE * n
        self._knots = _temperature_knots(system)
        # Ordered by colour, the rows of a bipartite model cover only the other side.
        second = int(system.colours.sum())
        row_length = 2 * second * (n - second) / n if system.n_colours == 2 else n
        by_rows = n * (3 + _FLIP_RATE * (40 + row_length / 8))
        by_lanes = sparse_cycles(n, graph.nnz, system.n_colours, LANES)
        if by_rows < by_lanes / LANES:
            self._sites = sites_by_colour(system.colours, 0, 1)[0]
            self._n_sites = -(-n // ROW_STEP) * ROW_STEP
            self._kernel = _dense_rows(system, self._sites, self._n_sites)
            self.cycles = by_rows * _ROW_CHAINS
        else:
            layout = system.layout("sparse")
            self._kernel, self._sites, self._n_sites = layout.kernel, layout.sites, layout.n_sites
            self.cycles = by_lanes

    def _start(self, rng: np.random.Generator) -> tuple[np.ndarray, Callable[[np.ndarray], bool]]:
        """Random spins as (site, chain), and the function that sweeps them at some temperatures."""
        streams = aligned(seed_words(rng, STREAM_SHAPE))
        by_rows = isinstance(self._kernel, Rows)
        shape = (_ROW_CHAINS, self._n_sites) if by_rows else (self._n_sites, LANES)
        spins = aligned(rng.integers(2, size=shape, dtype=np.int8) * 2 - 1, np.float32)
        if not by_rows:
            return spins, partial(sweep_lanes, self._kernel, spins, streams)
        # An endless field keeps the sites that only pad the rows from flipping.
        inputs = aligned(spins * np.inf)
        inputs[:, self._sites] = self._system.fields
        add_inputs(self._kernel, spins, inputs)
        return spins.T, partial(sweep_rows, self._kernel, inputs, spins, streams)

    def run(self, sweeps: int, rng: np.random.Generator, check: Callable[[], None]) -> Found:
        """Anneal and quench a block of chains. `check` is called often, and may raise to abandon the run."""
        spins, sweep = self._start(rng)
        step = int(_CYCLES_PER_CALL / self.cycles) + 1
        for first in range(0, sweeps, step):
            check()
            progress = (np.arange(first, min(first + step, sweeps)) + 0.5) / sweeps
            sweep(np.exp(np.interp(progress, _PROGRESS_KNOTS, self._knots)))
        for _ in range(_MAX_QUENCH):
            if not sweep(np.zeros(1)):
                break
        states, energies = np.tile(spins[self._sites], LANES // spins.shape[1]), np.empty(LANES)
        lane_energies(*self._energy_terms, np.ascontiguousarray(states), energies)
        ranked = (
            Found(energies[k] + self._ising.offset, states[:, k].astype(np.int8)) for k in energies.argsort(stable=True)
        )
        best = next(ranked)
        for other in ranked if self._recombines and sweeps >= _SWEEPS_TO_RECOMBINE else ():
            check()
            best = self.better(best, other)
        return best

    def better(self, first: Found, second: Found) -> Found:
        """The lower of two states, with every region of the other that lowers it further."""
        best, other = (first, second) if first.energy <= second.energy else (second, first)
        if not self._recombines:
            return best
        spins = best.spins.copy()
        scratch = np.empty_like(spins), np.empty(len(spins), np.int32)
        return Found(best.energy + recombine(*self._energy_terms, spins, other.spins, *scratch), spins)
