"""A model as the samplers see it: its free units as ±1 spins, with E = -Σ J s s - Σ h s scaled to terms of about 1."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from boltzsim.core.errors import InputError
from boltzsim.core.threads import serial_blas
from boltzsim.kernels.graphs.walks import aligned_spins, walk_from
from boltzsim.kernels.sweeps.banded import LARGEST_WHOLE_FIELD
from boltzsim.kernels.sweeps.layout import Couplings
from boltzsim.models.conditional import Conditional, clamp_items, completed, conditional

# float32 keeps 7 digits, so beside a term this many times larger, another is rounded by over half a percent.
_SWAMPING_RATIO = 1e5


class System:
    """The model's energy is `scale * E + offset`, and a beta is `scale / kT`."""

    def __init__(self, given: Conditional) -> None:
        self.n_units, self.n_visible, self.held, self.free = len(given.held), given.n_visible, given.held, given.free
        self.offset, self.symmetric, graph = given.offset + given.held_energy, given.symmetric, given.graph
        self.scale, self.whole = _unit_of(graph, given.fields)
        self.graph = sp.csr_array(
            ((graph.data / self.scale).astype(np.float32), graph.indices, graph.indptr), graph.shape
        )
        self.fields = given.fields / self.scale
        self.completed = partial(completed, self.held)
        self.couplings = Couplings(self.graph, self.fields, self.whole)

    @staticmethod
    def of(given: Conditional) -> System:
        """It is kept with the conditional model, which never changes."""
        if "_system" not in vars(given):
            vars(given)["_system"] = System(given)
        return vars(given)["_system"]

    @staticmethod
    def checked(model: Any, kT: np.ndarray, clamp: Mapping[Any, Any] | None = None) -> System:
        """Refuses a model that float32 cannot hold."""
        given = conditional(model, kT, clamp)
        if len(given.free) < len(given.held) - len(clamp_items(clamp) or ()):
            # A chain may start with either value, so a bias holds its unit only if it is huge beside the rest too.
            sizes = abs(np.concatenate([part.ravel() for part in given.terms]))
            given = conditional(
                model, max(kT.max(), 100 * sizes.min(where=sizes > 0, initial=sizes.max(initial=0))), clamp
            )
        if swamping := given.swamping(_SWAMPING_RATIO, kT.min()):
            raise InputError(f"the samplers work in float32, where {swamping}")
        return System.of(given)

    def betas(self, kT: np.ndarray) -> np.ndarray:
        """1 / kT in the system's units, as a flat array."""
        with np.errstate(over="ignore"):
            return np.clip(self.scale / np.atleast_1d(kT), 1e-200, 1e200)

    def free_part(self, spins: np.ndarray) -> np.ndarray:
        return spins if len(self.free) == self.n_units else spins[..., self.free]

    @cached_property
    def _matrix(self) -> Any:
        return self.graph.toarray() if 8 * self.graph.nnz > len(self.free) ** 2 else self.graph

    def local_fields(self, spins: np.ndarray) -> np.ndarray:
        """h_i + Σ_j J_ij s_j for each row of free units, in float32."""
        with serial_blas:
            return (self._matrix @ spins.T.astype(np.float32, order="C")).T + self.fields.astype(np.float32)

    def energies(self, spins: np.ndarray) -> np.ndarray:
        return -np.sum(spins * (self.local_fields(spins) + self.fields), axis=1) / 2

    def conditional_means(self, spins: np.ndarray, beta: float) -> np.ndarray:
        """The units' means over these states, each taken given its neighbours, which has less noise than counting."""
        return np.tanh(beta * self.local_fields(spins)).mean(axis=0, dtype=np.float64)

    @cached_property
    def strengths(self) -> np.ndarray:
        """Σ_j |J_ij| for each unit."""
        return abs(self.graph).sum(axis=1)

    @cached_property
    def aligned_spins(self) -> np.ndarray:
        """A state that satisfies the bonds of a spanning tree."""
        return aligned_spins(self.graph, walk_from(self.graph, 0)[0])

    @cached_property
    def squares(self) -> tuple[float, float]:
        """The sums of the squared couplings, each once, and of the squared fields."""
        return float(np.square(self.graph.data).sum(dtype=np.float64)) / 2, float(np.square(self.fields).sum())

    @property
    def typical_field(self) -> float:
        """The root mean square of the local fields, over the units and over all states."""
        return 1 / self.typical_beta if any(self.squares) else 0.0

    @property
    def typical_beta(self) -> float:
        """The beta at which a typical local field starts to matter."""
        couplings, fields = self.squares
        return float(np.sqrt(len(self.free) / (2 * couplings + fields))) if couplings + fields else 1.0

    @cached_property
    def frustration(self) -> float:
        """The share of the couplings, by size, that are unsatisfied when a spanning tree's are all satisfied."""
        signs = self.aligned_spins
        sizes = abs(self.graph.data).sum(dtype=np.float64)
        return float(1 - np.sum(signs * (self.graph @ signs), dtype=np.float64) / sizes) / 2


class FullWeights:
    """0/1 units at kT = 1, as in training. `weights` has a row for every unit, or for those of the first layer."""

    def __init__(self, weights: np.ndarray, biases: np.ndarray) -> None:
        self.weights, self.biases = weights, biases
        self.n_units = self.n_visible = len(biases)
        self.held, self.free = np.zeros(len(biases), np.int8), np.arange(len(biases))

    typical_field = 1.0  # Trained weights are of the order of kT.


def _unit_of(graph: Any, fields: np.ndarray) -> tuple[float, bool]:
    """What to divide the parameters by, and whether that makes every local field a small whole number."""
    sizes, field_sizes = np.abs(graph.data), np.abs(fields)
    largest = float(max(sizes.max(initial=0), field_sizes.max(initial=0)))
    if largest == 0:
        return 1.0, True
    smallest = float(min(sizes.min(initial=largest), field_sizes.min(initial=largest, where=field_sizes > 0)))
    if largest <= LARGEST_WHOLE_FIELD * smallest and not any((part / smallest % 1).any() for part in (sizes, fields)):
        strongest = (abs(graph).sum(axis=1) + field_sizes).max()
        return smallest, round(strongest / smallest) <= LARGEST_WHOLE_FIELD
    return largest, False
