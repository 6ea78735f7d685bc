"""What a memory layout is given, and what it must provide. `registry` lists the layouts and picks the cheapest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from boltzsim.kernels.graphs.colouring import colours_of
from boltzsim.kernels.simd.randomness import STREAM_SHAPE
from boltzsim.kernels.simd.vectors import LANES, aligned_zeros
from boltzsim.kernels.sweeps.block import Block


class Couplings:
    """The parameters of ±1 spins: a symmetric float32 CSR `graph`, and `fields`. `whole` says that all are integers."""

    def __init__(self, graph: Any, fields: np.ndarray, whole: bool = False) -> None:
        self.graph, self.fields, self.whole = graph, fields, whole
        self._built: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.fields)

    @cached_property
    def colours(self) -> np.ndarray:
        return colours_of(self.graph)

    @cached_property
    def n_colours(self) -> int:
        return int(self.colours.max(initial=0)) + 1

    def once[T](self, build: Callable[[Couplings], T]) -> T:
        """`build(self)`, which is kept for later calls."""
        if build not in self._built:
            self._built[build] = build(self)
        return self._built[build]


class Work(NamedTuple):
    """What a layout is asked to sweep."""

    replicas: int
    cluster: bool = False
    has_reference: bool = False
    stiff_from: float = np.inf


@dataclass(frozen=True)
class Layout:
    """A kernel's arrays, and where the blocks that it sweeps keep each spin."""

    kernel: Any
    sites: np.ndarray  # where each unit lives
    n_sites: int
    constants: int  # this site always holds +1, and the next one -1
    lanes: int  # replicas side by side: LANES or 1
    block_size: int  # replicas that are best advanced together
    keeps_inputs: bool = False
    scratch_per_block: int = 0
    scratch_per_replica: int = 0

    def new_block(self, size: int, reference: np.ndarray, metropolis: bool, offer_slope: float) -> Block:
        """For `size` replicas, with all spins up."""
        groups = -(-size // self.lanes)
        spins = aligned_zeros((groups, self.n_sites, self.lanes), np.int8)
        spins[...] = 1
        spins[:, self.constants + 1] = -1
        streams = aligned_zeros((groups, *STREAM_SHAPE), np.uint32)
        beta, weight, energy, overlap = aligned_zeros((4, groups * self.lanes), np.float64)
        inputs = aligned_zeros((size if self.keeps_inputs else 0, self.n_sites), np.float32)
        scratch = aligned_zeros(self.scratch_per_block + size * self.scratch_per_replica, np.uint64)
        return Block(spins, streams, beta, weight, energy, overlap, reference, inputs, scratch, metropolis, offer_slope)

    def get(self, block: Block, name: str) -> np.ndarray:
        """One of a block's arrays with the replicas along its first axis, idle ones included."""
        array = getattr(block, name)
        if name in ("spins", "streams") and self.lanes == LANES:
            return array.transpose(0, 2, 1).reshape(-1, array.shape[1])
        return array

    def put(self, block: Block, name: str, values: np.ndarray) -> None:
        array, own = self.get(block, name), getattr(block, name)
        array[: len(values)] = values
        if own.size and not np.may_share_memory(array, own):
            own[...] = array.reshape(-1, LANES, own.shape[1]).transpose(0, 2, 1)


class LayoutKind(NamedTuple):
    """A layout's entry in the registry."""

    cycles: Callable[[Couplings, Work], float]  # estimated CPU cycles for a sweep; infinite where it does not apply
    build: Callable[[Couplings], Layout]
