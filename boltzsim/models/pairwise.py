"""Binary units with a pairwise energy: what the four such models share, and the two codings they convert to."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from boltzsim.core.arguments import one_of, real_number, require_no_overflow, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory, require_model_size
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.core.threads import serial_blas
from boltzsim.models.base import Model
from boltzsim.models.lattices import Lattice
from boltzsim.models.names import Names
from boltzsim.models.parameters import (
    BINARY,
    SPIN,
    Labels,
    Matrix,
    checked_states,
    entries,
    pairwise_parameters,
    read_only,
)

_ENTRIES_AT_ONCE = 2**20


class EnergyModel(Model, ABC):
    """Binary units with a pairwise energy. Visible units come first."""

    labels: Labels

    @property
    @abstractmethod
    def n_units(self) -> int: ...

    @property
    @abstractmethod
    def values(self) -> tuple[int, int]:
        """The two values of a unit: (-1, 1) or (0, 1)."""

    @abstractmethod
    def _energies(self, rows: np.ndarray) -> np.ndarray:
        """Energies of checked float64 rows."""

    @abstractmethod
    def _as_ising(self) -> Ising: ...

    @cached_property
    def n_visible(self) -> int:
        return self.n_units

    @property
    def n_hidden(self) -> int:
        return self.n_units - self.n_visible

    @property
    def units(self) -> np.ndarray:
        """The labels, or 0, 1, 2, ... without them: the `unit` coordinate of results."""
        return np.arange(self.n_units) if self.labels is None else np.array(self.labels)

    def names(self, part: slice = slice(None)) -> Names:
        """What named arguments are matched to: the labels of these units, or their indices."""
        return (self.labels or range(self.n_units))[part]

    def energy(self, states: ArrayLike) -> np.ndarray:
        """The energy of each state; the units run along the last axis."""
        checked = checked_states(states, "states", self.names(), self.values)
        rows = checked.reshape(-1, self.n_units)
        energies = np.empty(len(rows))
        step = max(1, _ENTRIES_AT_ONCE // self.n_units)
        with serial_blas, np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(rows), step):
                energies[start : start + step] = self._energies(rows[start : start + step].astype(np.float64))
        return require_no_overflow(energies, "an energy").reshape(checked.shape[:-1])[()]

    @cached_property
    def _ising(self) -> Ising:
        return self._as_ising()

    def to_ising(self) -> Ising:
        """The same model in ±1 spins. Every state keeps its energy, with s = 2x - 1 for 0/1 units."""
        return self._ising

    def to_boltzmann_machine(self, n_visible: int | None = None) -> BoltzmannMachine:
        """The same model in 0/1 units. Every state keeps its energy; by default the same units stay visible."""
        return self.to_ising().to_boltzmann_machine(self.n_visible if n_visible is None else n_visible)

    def to_spins(self, states: Any, name: str = "states") -> np.ndarray:
        """Check states in this model's coding, and return them as int8 ±1."""
        checked = checked_states(states, name, self.names(), self.values)
        return checked if self.values == SPIN else 2 * checked - 1

    def from_spins(self, spins: np.ndarray) -> np.ndarray:
        """int8 ±1 states in this model's coding."""
        return (spins > 0).view(np.int8) if self.values == BINARY else spins


def require_energy_model(model: Any) -> EnergyModel:
    if not isinstance(model, EnergyModel):
        hint = "; a DBN has no energy" if isinstance(model, Model) else ""
        raise InputError(f"expected an Ising, Hopfield, BoltzmannMachine or RBM, not {type(model).__name__}{hint}")
    return model


def spin_parameters(weights: Matrix, biases: np.ndarray) -> tuple[Matrix, np.ndarray, float]:
    """The couplings, fields and offset of ±1 spins that have the energies of these 0/1 units, with s = 2x - 1."""
    totals = weights.sum(axis=1)
    return weights / 4, biases / 2 + totals / 4, -totals.sum() / 8 - biases.sum() / 2


def _pairwise_energies(rows: np.ndarray, pairs: Matrix, singles: np.ndarray, offset: float) -> np.ndarray:
    return offset - np.einsum("ij,ij->i", (rows / 2) @ pairs, rows) - rows @ singles


def _count_pairs(matrix: Matrix) -> int:
    return int(np.count_nonzero(entries(matrix))) // 2


class Ising(EnergyModel):
    """Spins of ±1 with E = -Σ_{i<j} J_ij s_i s_j - Σ h_i s_i + offset.

    `couplings` is J, dense or `scipy.sparse`, symmetric with a zero diagonal. `fields` is h.
    """

    couplings: Matrix
    fields: np.ndarray
    offset: float

    def __init__(
        self, couplings: Matrix, fields: ArrayLike | None = None, offset: float = 0, *, labels: Any = None
    ) -> None:
        matrix, vector, labels = pairwise_parameters(couplings, "couplings", fields, "fields", labels)
        self._define(couplings=matrix, fields=vector, offset=real_number(offset, "offset"), labels=labels)

    @classmethod
    def lattice(
        cls,
        shape: int | Sequence[int],
        coupling: float = 1,
        field: ArrayLike = 0,
        boundary: str | Sequence[str] = "periodic",
        kind: str = "square",
        *,
        labels: Any = None,
    ) -> Ising:
        """A lattice with equal bonds, its sites in C order.

        `kind` is "square" (in any dimension), "triangular" or "honeycomb". `boundary` is "periodic", "open",
        "antiperiodic", or one of them for each axis. `field` is one number, or one for each site.
        """
        lattice = Lattice(shape, boundary, kind)
        strengths = np.broadcast_to(real_number(coupling, "coupling"), lattice.bond_slots)
        return cls(lattice.couplings(strengths), lattice.per_site(field), labels=labels)

    @classmethod
    def spin_glass(
        cls,
        shape: int | Sequence[int],
        disorder: str = "gaussian",
        *,
        seed: int | None = None,
        coupling: float = 1,
        field: ArrayLike = 0,
        boundary: str | Sequence[str] = "periodic",
        kind: str = "square",
        labels: Any = None,
    ) -> Ising:
        """A lattice whose bonds are `coupling` times a standard normal ("gaussian") or a random sign ("bimodal").

        One seed gives the same bonds whatever the field and the boundary.
        """
        lattice = Lattice(shape, boundary, kind)
        bimodal = one_of(disorder, "disorder", ("gaussian", "bimodal")) == "bimodal"
        draws = generator(resolve_seed(seed)).standard_normal(lattice.bond_slots)
        strengths = real_number(coupling, "coupling") * (np.copysign(1.0, draws) if bimodal else draws)
        return cls(lattice.couplings(strengths), lattice.per_site(field), labels=labels)

    @classmethod
    def sherrington_kirkpatrick(
        cls, n: int, *, seed: int | None = None, field: ArrayLike = 0, labels: Any = None
    ) -> Ising:
        """`n` spins, every pair joined by a normal coupling of variance 1 / n."""
        n = whole_number(n, "n")
        require_model_size(n, n * (n - 1) // 2)
        require_memory(32 * n * n, f"a dense model of {n:,} spins", "use fewer spins")
        upper = np.triu(generator(resolve_seed(seed)).standard_normal((n, n)), 1) / np.sqrt(n)
        return cls(upper + upper.T, field, labels=labels)

    @property
    def n_units(self) -> int:
        return len(self.fields)

    @property
    def values(self) -> tuple[int, int]:
        return SPIN

    @cached_property
    def _graph(self) -> sp.csr_array:
        return read_only(sp.csr_array(self.couplings))

    @property
    def graph(self) -> sp.csr_array:
        """The couplings as a sparse matrix with sorted indices and no stored zeros, however they were given."""
        return sp.csr_array(self._graph)

    def _energies(self, rows: np.ndarray) -> np.ndarray:
        return _pairwise_energies(rows, self.couplings, self.fields, self.offset)

    def _as_ising(self) -> Ising:
        return self

    def to_ising(self) -> Ising:
        # Not cached: a model that refers to itself would hold its arrays until the cycle collector runs.
        return self._as_ising()

    def to_boltzmann_machine(self, n_visible: int | None = None) -> BoltzmannMachine:
        totals = self.couplings.sum(axis=1)
        offset = self.offset - totals.sum() / 2 + self.fields.sum()
        return BoltzmannMachine(4 * self.couplings, 2 * (self.fields - totals), n_visible, offset, labels=self.labels)

    def __repr__(self) -> str:
        fields = ", with fields" if self.fields.any() else ""
        return f"<Ising: {self.n_units} spins, {_count_pairs(self.couplings)} couplings{fields}>"


class BoltzmannMachine(EnergyModel):
    """Units of 0/1 with E = -Σ_{i<j} W_ij x_i x_j - Σ b_i x_i + offset.

    `weights` is W, dense or `scipy.sparse`, symmetric with a zero diagonal. The first `n_visible` units are visible:
    by default all.
    """

    weights: Matrix
    biases: np.ndarray
    offset: float

    def __init__(
        self, weights: Matrix, biases: ArrayLike, n_visible: int | None = None, offset: float = 0, *, labels: Any = None
    ) -> None:
        matrix, vector, labels = pairwise_parameters(weights, "weights", biases, "biases", labels)
        n_units = matrix.shape[0]
        n_visible = n_units if n_visible is None else whole_number(n_visible, "n_visible")
        if n_visible > n_units:
            raise InputError(f"n_visible is {n_visible}, but the model has only {n_units} units")
        self._define(
            weights=matrix, biases=vector, n_visible=n_visible, offset=real_number(offset, "offset"), labels=labels
        )

    @property
    def n_units(self) -> int:
        return len(self.biases)

    @property
    def values(self) -> tuple[int, int]:
        return BINARY

    def _energies(self, rows: np.ndarray) -> np.ndarray:
        return _pairwise_energies(rows, self.weights, self.biases, self.offset)

    def _as_ising(self) -> Ising:
        couplings, fields, shift = spin_parameters(self.weights, self.biases)
        return Ising(couplings, fields, self.offset + shift, labels=self.labels)

    def to_boltzmann_machine(self, n_visible: int | None = None) -> BoltzmannMachine:
        if n_visible is None:
            return self
        return BoltzmannMachine(self.weights, self.biases, n_visible, self.offset, labels=self.labels)

    def __repr__(self) -> str:
        pairs = _count_pairs(self.weights)
        return f"<BoltzmannMachine: {self.n_visible} visible, {self.n_hidden} hidden, {pairs} weights>"
