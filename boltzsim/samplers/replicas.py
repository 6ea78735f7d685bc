"""The one interface to the sweeps: copies of a system that are swept, tempered or annealed on a pool of threads.

Replica r samples exp(-β_r E(s) + λ_r reference·s). The reference is a set of independent units, uniform by default. Its
weight λ = max(0, 1 - β / join) fades, so that from β = `join` on, a replica samples the model itself.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from boltzsim.core.limits import require_memory
from boltzsim.core.threads import Workers
from boltzsim.kernels.simd.randomness import STREAM_SHAPE, seed_words
from boltzsim.kernels.simd.vectors import aligned, aligned_zeros
from boltzsim.kernels.sweeps import registry
from boltzsim.kernels.sweeps.annealing import anneal
from boltzsim.kernels.sweeps.block import REFRESH_PERIOD, read_states, restart, write_states
from boltzsim.kernels.sweeps.dense import layout_of_weights
from boltzsim.kernels.sweeps.layout import Work
from boltzsim.kernels.sweeps.rules import RULES as RULES
from boltzsim.kernels.sweeps.tempering import Record as Record
from boltzsim.kernels.sweeps.tempering import Rungs, run_ladders
from boltzsim.samplers.system import FullWeights, System

# Python regains control about this often, for Ctrl-C, progress, deadlines and checkpoints.
_SLICE_SECONDS = 0.08
# Below this much work, waking threads costs more than it gains.
_THREADED_SECONDS = 3e-4
_CYCLES_PER_SECOND = 3e9
_CYCLES_TO_VISIT_A_REPLICA = 10


def sweep_seconds(system: System, replicas: int, *, cluster: bool = False, stiff_from: float = np.inf) -> float:
    """Estimated seconds of one core for a sweep of this many replicas."""
    cycles = registry.cheapest(system.couplings, Work(replicas, cluster, stiff_from=stiff_from))[1]
    return (cycles + _CYCLES_TO_VISIT_A_REPLICA * replicas) / _CYCLES_PER_SECOND


def independent_spins(rng: np.random.Generator, count: int, n_units: int, reference: np.ndarray | None) -> np.ndarray:
    """`count` states with P(s) ∝ exp(reference·s), which is uniform for None."""
    if reference is None:
        octets = rng.integers(256, size=(count, -(-n_units // 8)), dtype=np.uint8)
        on = np.unpackbits(octets, axis=1, count=n_units).view(np.int8)
    else:
        on = (rng.random((count, n_units)) < (1 + np.tanh(reference)) / 2).view(np.int8)
    on *= 2
    on -= 1
    return on


def reference_weights(betas: np.ndarray, join: float) -> np.ndarray:
    return np.maximum(0, 1 - betas / join)


def _nothing() -> None:
    pass


class Replicas:
    """Independent ladders of replicas at `betas`, of shape (ladder, rung), hot end first. One rung is a plain chain.

    Every replica has its own random stream, and the memory layout depends only on the system and the number of
    replicas, so the bits do not depend on the threads. States are int8 ±1. `between` is called ten times a second.
    `cluster` adds Swendsen-Wang updates to each sweep, and `stiff_from` joint flips of groups bound by such couplings.
    """

    def __init__(
        self,
        system: System | FullWeights,
        betas: np.ndarray,
        rng: np.random.Generator,
        workers: Workers,
        *,
        rule: str = "heat_bath",
        cluster: bool = False,
        stiff_from: float = np.inf,
        swapping: bool = True,
        reference: np.ndarray | None = None,
        join: float = np.inf,
    ) -> None:
        self.system, self.betas, self.workers, self.reference = system, betas, workers, reference
        self.n_ladders, self.n_rungs = betas.shape
        self.done = self._tallied_from = 0
        self._swapping = swapping and self.n_rungs > 1
        if isinstance(system, FullWeights):
            layout, cycles = layout_of_weights(system.weights, system.biases, betas.size)
        else:
            kind, cycles = registry.cheapest(
                system.couplings, Work(betas.size, cluster, reference is not None, stiff_from)
            )
            layout = system.couplings.once(kind.build)
        self._layout, self.sweep_seconds = (
            layout,
            (cycles + _CYCLES_TO_VISIT_A_REPLICA * betas.size) / _CYCLES_PER_SECOND,
        )
        size = betas.size * (layout.n_sites * (7 if layout.keeps_inputs else 3) + 400)
        require_memory(size, f"{betas.size:,} replicas of {system.n_units:,} units", "use fewer chains")

        self._places = np.where(system.held > 0, layout.constants, layout.constants + 1).astype(np.uint32)
        self._places[system.free] = layout.sites
        self._places *= layout.lanes
        by_site = aligned_zeros(0 if reference is None else layout.n_sites, np.float32)
        if reference is not None:
            by_site[layout.sites] = reference

        # A block holds whole ladders, and each thread gets equally many blocks.
        n_blocks = -(-betas.size // max(layout.block_size, self.n_rungs))
        n_blocks = min(
            self.n_ladders, -(-n_blocks // workers.threads) * workers.threads, -(-betas.size // layout.lanes)
        )
        self._ladders = [slice(*ends) for ends in pairwise(self.n_ladders * k // n_blocks for k in range(n_blocks + 1))]
        self._spans = [slice(span.start * self.n_rungs, span.stop * self.n_rungs) for span in self._ladders]
        metropolis = rule == "metropolis"
        slope = system.typical_field if metropolis else 0.0
        self._blocks = [layout.new_block(span.stop - span.start, by_site, metropolis, slope) for span in self._spans]
        self._put("streams", seed_words(rng, (betas.size, *STREAM_SHAPE[: 2 if layout.lanes == 1 else 1])))
        self._put("beta", betas.ravel())
        self._put("reference_weight", reference_weights(betas, join).ravel())
        self._swap_seeds = rng.integers(2**64, size=self.n_ladders * (self.n_rungs > 1), dtype=np.uint64)

    # States and parameters

    def set_states(self, spins: np.ndarray) -> None:
        """Set the free units of every replica, from rows that are listed ladder by ladder."""
        spins = np.require(spins, np.int8, ["C", "W"])

        def start(index: int) -> None:
            write_states(self._blocks[index], self._layout.sites, spins[self._spans[index]])
            restart(self._layout.kernel, self._blocks[index])

        self._each_block(start, sweeps=3)

    def draw_from_reference(self, rng: np.random.Generator) -> None:
        self.set_states(independent_spins(rng, self.betas.size, len(self.system.free), self.reference))

    def start_near(self, states: np.ndarray, betas: np.ndarray) -> None:
        """Start each rung from the nearest of `betas`, whose states are (beta, ladder, unit)."""
        nearest = np.round(np.interp(self.betas[0], betas, np.arange(len(betas)))).astype(np.intp)
        self.set_states(states[nearest].swapaxes(0, 1).reshape(self.betas.size, -1)[:, self.system.free])

    def states(self, rungs: Any = (-1,)) -> np.ndarray:
        """The states now at `rungs`, held units included, as (rung, ladder, unit)."""
        replicas = self._holders()[:, list(rungs)]
        states = np.empty((*replicas.shape, self.system.n_units), np.int8)

        def read(index: int) -> None:
            own, rows = replicas[self._ladders[index]].ravel(), states[self._ladders[index]]
            read_states(self._blocks[index], own - self._spans[index].start, self._places, rows.reshape(len(own), -1))

        self._each_block(read, sweeps=1)
        return states.swapaxes(0, 1)

    def energies(self) -> np.ndarray:
        """In the system's units, as (ladder, rung)."""
        return self._get("energy")[self._holders()]

    def set_parameters(self, system: FullWeights, inputs: np.ndarray | None = None) -> None:
        """Go on from the same states under new weights.

        `inputs` (chain, unit) adds to the biases of each plain chain alone, for the next `MOST_SWEEPS_WITH_INPUTS`.
        """
        self.system, self._layout = system, layout_of_weights(system.weights, system.biases, self.betas.size)[0]
        self._each_block(lambda index: restart(self._layout.kernel, self._blocks[index]), sweeps=1)
        if inputs is not None:
            self.done = 0
            for block, span in zip(self._blocks, self._spans, strict=True):
                block.inputs[:, self._layout.sites] += inputs[span] / 2

    MOST_SWEEPS_WITH_INPUTS = REFRESH_PERIOD - 1

    # Sweeping, with swaps between rungs

    def new_record(
        self,
        watched: Any,
        draws: int,
        thin: int = 1,
        *,
        all_energies: bool = False,
        magnetization: bool = False,
        states: int = 0,
    ) -> Record:
        """Empty series for `draws` draws at the `watched` rungs, the first of them `thin` sweeps from now.

        `states` states are kept, evenly spread; it must divide `draws`.
        """
        system, watched = self.system, np.array(watched, np.int64)
        rungs = np.arange(self.n_rungs) if all_energies else watched
        return Record(
            rungs,
            watched,
            first_sweep=self.done + thin - 1,
            thin=thin,
            state_thin=draws // states if states else 1,
            energy=np.empty((len(rungs), self.n_ladders, draws)),
            magnetization=np.empty((len(watched), self.n_ladders, draws * magnetization)),
            state=np.empty((len(watched), self.n_ladders, states, system.n_units), np.int8),
            low=-1,
            places=self._places,
            counted=self._visible_sites,
            held_sum=int(system.held[: system.n_visible].sum()),
            n_visible=system.n_visible,
        )

    def sweep(self, sweeps: int, record: Record | None = None, between: Callable[[], Any] = _nothing) -> None:
        """After each sweep, the even or the odd pairs of neighbouring rungs are offered a swap."""
        kept, rungs = self._no_record if record is None else record, self._rungs

        def run(index: int, start: int, stop: int) -> None:
            block = self._blocks[index]
            arguments = (
                rungs[index],
                self._swapping,
                kept,
                self._ladders[index].start,
                np.empty(len(block.beta), np.int32),
            )
            run_ladders(self._layout.kernel, block, *arguments, start, stop)

        self._in_slices(run, sweeps, between)

    def tally(self, name: str) -> np.ndarray:
        """`arrivals`, `highest`, `round_trips` or another array of `Rungs`, with the ladders along the first axis."""
        joined = np.concatenate([getattr(rungs, name) for rungs in self._rungs])
        return joined.reshape(self.betas.shape) if name in ("deepest", "highest") else joined

    def rejection_rates(self) -> np.ndarray:
        """For each pair of neighbouring rungs; NaN for a pair that was never offered a swap."""
        parity = np.arange(self.n_rungs - 1) % 2
        offers = (self.done + 1 - parity) // 2 - (self._tallied_from + 1 - parity) // 2
        return self.tally("rejections")[:, :-1].mean(axis=0) / np.where(offers, offers, np.nan)

    def reset_tallies(self) -> None:
        self._tallied_from = self.done
        for rungs in self._rungs:
            rungs.rejections[...] = rungs.arrivals[...] = rungs.round_trips[...] = 0
            rungs.highest[rungs.holder] = np.arange(self.n_rungs)

    # Annealing

    def anneal(
        self, betas: np.ndarray, weights: np.ndarray, marks: Any = (), between: Callable[[], Any] = _nothing
    ) -> np.ndarray:
        """Carry plain chains from the first of `betas` and reference `weights` through the others, a sweep at each.

        Gives their log importance weights, (mark, chain), on reaching the entries `marks`. A later call goes on from
        these weights.
        """
        betas, weights, first = np.ascontiguousarray(betas), np.ascontiguousarray(weights), self.done
        slots, trace, log_weights = (
            np.full(len(betas), -1, np.int32),
            np.zeros((len(marks), self.n_ladders)),
            self._log_weights,
        )
        slots[list(marks)] = np.arange(len(marks))

        def run(index: int, start: int, stop: int) -> None:
            path = slice(start - first, stop - first + 1)
            arguments = betas[path], weights[path], start, log_weights[index], slots[path], trace
            anneal(self._layout.kernel, self._blocks[index], *arguments, self._spans[index].start)

        self._in_slices(run, len(betas) - 1, between)
        return trace

    # Checkpoints

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that is needed to go on sweeping, on any number of threads."""
        names = ["spins", "streams", "beta", "reference_weight", "energy", "reference_overlap"]
        arrays = {f"chains_{name}": self._get(name) for name in names + ["inputs"] * self._layout.keeps_inputs}
        arrays |= {f"rungs_{name}": self.tally(name) for name in Rungs._fields} | {"rungs_holder": self._holders()}
        return arrays | {"betas": self.betas, "counts": np.array([self.done, self._tallied_from])}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.done, self._tallied_from = map(int, arrays["counts"])
        for key in filter(lambda key: key.startswith("chains_"), arrays):
            self._put(key.removeprefix("chains_"), arrays[key])
        for rungs, span in zip(self._rungs, self._ladders, strict=True):
            for name, own in rungs._asdict().items():
                own[...] = arrays[f"rungs_{name}"][span].reshape(own.shape)
            rungs.holder[...] -= span.start * self.n_rungs

    # Blocks

    @cached_property
    def _rungs(self) -> list[Rungs]:
        return [Rungs.new(span.stop - span.start, self.n_rungs, self._swap_seeds[span]) for span in self._ladders]

    @cached_property
    def _log_weights(self) -> list[np.ndarray]:
        return [aligned_zeros(span.stop - span.start, np.float64) for span in self._spans]

    @cached_property
    def _no_record(self) -> Record:
        return self.new_record([], 0)

    @cached_property
    def _visible_sites(self) -> np.ndarray:
        mask = np.zeros(self._layout.n_sites, np.int8)
        mask[self._layout.sites[self.system.free < self.system.n_visible]] = -1
        return aligned(mask)

    def _holders(self) -> np.ndarray:
        """The replica at each (ladder, rung)."""
        if not self._swapping:
            return np.arange(self.betas.size).reshape(self.betas.shape)
        pairs = zip(self._rungs, self._spans, strict=True)
        return np.concatenate([rungs.holder + span.start for rungs, span in pairs], dtype=np.intp)

    def _get(self, name: str) -> np.ndarray:
        pairs = zip(self._blocks, self._spans, strict=True)
        return np.concatenate([self._layout.get(block, name)[: span.stop - span.start] for block, span in pairs])

    def _put(self, name: str, values: np.ndarray) -> None:
        for block, span in zip(self._blocks, self._spans, strict=True):
            self._layout.put(block, name, values[span])

    @property
    def slice_sweeps(self) -> int:
        """How many sweeps to make before Python regains control."""
        return max(1, int(_SLICE_SECONDS * min(self.workers.threads, len(self._blocks)) / self.sweep_seconds))

    def _in_slices(self, run: Callable[[int, int, int], None], sweeps: int, between: Callable[[], Any]) -> None:
        end = self.done + sweeps
        while self.done < end:
            stop = min(end, self.done + self.slice_sweeps)
            self._each_block(lambda index: run(index, self.done, stop), stop - self.done)  # noqa: B023
            self.done = stop
            between()

    def _each_block(self, work: Callable[[int], None], sweeps: int) -> None:
        """Call `work` with the index of each block, in threads if it amounts to enough sweeps."""
        if sweeps * self.sweep_seconds < _THREADED_SECONDS:
            for index in range(len(self._blocks)):
                work(index)
        else:
            self.workers.map(work, range(len(self._blocks)))
