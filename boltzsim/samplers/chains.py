"""Replicas of a system in blocks, and the threads that advance them."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from boltzsim.core.limits import require_memory
from boltzsim.core.threads import Workers
from boltzsim.kernels.chains import Block, read_states, restart, write_states
from boltzsim.kernels.lanes import LANES, aligned_zeros
from boltzsim.kernels.randomness import STREAM_SHAPE, seed_words
from boltzsim.samplers.system import System

# Python regains control about this often, for Ctrl-C, progress, deadlines and checkpoints.
_SLICE_SECONDS = 0.08

# Below this much work, waking threads costs more than it gains.
_THREADED_SECONDS = 3e-4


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


def fading_pull(betas: np.ndarray, join: float) -> np.ndarray:
    """The reference's strength along a path that has become the model's own by the beta `join`."""
    return np.maximum(0, 1 - betas / join)


class Chains:
    """Replicas on the path from `reference` (fields of independent free units; None is uniform) to the system.

    A block holds whole teams of `team` consecutive replicas. Every replica has its own random stream, and the kernel
    depends only on the system and the number of replicas, so the bits do not depend on the threads.
    """

    def __init__(
        self,
        system: System,
        replicas: int,
        rng: np.random.Generator,
        workers: Workers,
        *,
        team: int = 1,
        cluster: bool = False,
        reference: np.ndarray | None = None,
    ) -> None:
        self.system, self.replicas, self.workers, self.reference = system, replicas, workers, reference
        costs = system.costs(replicas, cluster=cluster, pulled=reference is not None)
        name = min(costs, key=costs.__getitem__)
        self.layout = layout = system.layout(name)
        self.sweep_seconds = system.sweep_seconds(replicas, cluster=cluster, pulled=reference is not None)
        per_replica = layout.n_sites * (7 if layout.keeps_inputs else 3) + 400
        require_memory(replicas * per_replica, f"{replicas:,} replicas of {system.n_units:,} units", "use fewer chains")

        self.places = np.where(system.held > 0, layout.constants, layout.constants + 1).astype(np.uint32)
        self.places[system.free] = layout.sites
        self.places *= layout.lanes
        teams = replicas // team
        n_blocks = -(-replicas // max(layout.block_size, team))
        n_blocks = min(teams, -(-n_blocks // workers.threads) * workers.threads, -(-replicas // layout.lanes))
        self.spans = [
            slice(team * a, team * b) for a, b in pairwise(teams * k // n_blocks for k in range(n_blocks + 1))
        ]

        by_site = aligned_zeros(0 if reference is None else layout.n_sites, np.float32)
        if reference is not None:
            by_site[layout.sites] = reference
        self.blocks = [self._block(span.stop - span.start, by_site) for span in self.spans]
        self.put("streams", seed_words(rng, (replicas, *STREAM_SHAPE[: 2 if layout.lanes == 1 else 1])))

    def _block(self, size: int, reference: np.ndarray) -> Block:
        layout = self.layout
        groups = -(-size // layout.lanes)
        spins = aligned_zeros((groups, layout.n_sites, layout.lanes), np.int8)
        spins[...] = 1
        spins[:, layout.constants + 1] = -1
        beta, pull, energy, alignment = aligned_zeros((4, groups * layout.lanes), np.float64)
        return Block(
            spins,
            aligned_zeros((groups, *STREAM_SHAPE), np.uint32),
            beta,
            pull,
            energy,
            alignment,
            reference,
            aligned_zeros((size if layout.keeps_inputs else 0, layout.n_sites), np.float32),
            aligned_zeros(layout.scratch_per_block + size * layout.scratch_per_replica, np.uint64),
        )

    def _by_replica(self, block: Block, name: str) -> np.ndarray:
        """One of a block's arrays with the replicas along its first axis, idle ones included."""
        array = getattr(block, name)
        if name in ("spins", "streams") and self.layout.lanes == LANES:
            return array.transpose(0, 2, 1).reshape(-1, array.shape[1])
        return array

    def get(self, name: str) -> np.ndarray:
        """An array of `Block`, for all replicas."""
        pairs = zip(self.blocks, self.spans, strict=True)
        return np.concatenate([self._by_replica(block, name)[: span.stop - span.start] for block, span in pairs])

    def put(self, name: str, values: np.ndarray) -> None:
        for block, span in zip(self.blocks, self.spans, strict=True):
            array = self._by_replica(block, name)
            array[: span.stop - span.start] = values[span]
            if not np.may_share_memory(array, own := getattr(block, name)) and own.size:
                own[...] = array.reshape(-1, LANES, own.shape[1]).transpose(0, 2, 1)

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that is needed to go on, in a form that does not depend on the blocks."""
        names = ["spins", "streams", "beta", "pull", "energy", "alignment"] + ["inputs"] * self.layout.keeps_inputs
        return {name: self.get(name) for name in names}

    def start_from(self, spins: np.ndarray) -> None:
        """Set the free units of every replica, from int8 ±1 of shape (replica, free unit)."""
        spins = np.require(spins, np.int8, ["C", "W"])

        def start(index: int) -> None:
            write_states(self.blocks[index], self.layout.sites, spins[self.spans[index]])
            restart(self.layout.kernel, self.blocks[index])

        self.each_block(start, sweeps=3)

    def start_independent(self, rng: np.random.Generator) -> None:
        """Draw every replica from the reference."""
        self.start_from(independent_spins(rng, self.replicas, len(self.system.free), self.reference))

    def spins(self, replicas: np.ndarray | None = None) -> np.ndarray:
        """The ±1 states, clamped units included, of all replicas or of some, given team by team."""
        replicas = np.arange(self.replicas) if replicas is None else replicas
        states = np.empty((len(replicas), self.system.n_units), np.int8)
        owners = np.searchsorted([span.stop for span in self.spans], replicas, side="right")
        bounds = np.searchsorted(owners, np.arange(len(self.blocks) + 1))

        def read(index: int) -> None:
            rows = slice(bounds[index], bounds[index + 1])
            read_states(self.blocks[index], replicas[rows] - self.spans[index].start, self.places, states[rows])

        self.each_block(read, sweeps=1)
        return states

    @property
    def slice_sweeps(self) -> int:
        """How many sweeps to make before Python regains control."""
        return max(1, int(_SLICE_SECONDS * min(self.workers.threads, len(self.blocks)) / self.sweep_seconds))

    def each_block(self, work: Callable[[int], None], sweeps: int) -> None:
        """Call `work` with the index of each block, in threads if it amounts to enough sweeps."""
        indices = range(len(self.blocks))
        if sweeps * self.sweep_seconds < _THREADED_SECONDS:
            for index in indices:
                work(index)
        else:
            self.workers.map(work, indices)
