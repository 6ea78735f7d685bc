"""The general pairwise model in its two codings: `Ising` for ±1 and `BoltzmannMachine` for 0/1."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from boltzsim.core.arguments import one_of, real_array, real_number, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory, require_model_size
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.models.base import EnergyModel
from boltzsim.models.lattices import Lattice
from boltzsim.models.parameters import BINARY, SPIN, Matrix, coupling_matrix, read_only, unit_labels, unit_vector


def _pairwise_energies(rows: np.ndarray, pairs: Matrix, singles: np.ndarray, offset: float) -> np.ndarray:
    return offset - 0.5 * np.einsum("ij,ij->i", rows @ pairs, rows) - rows @ singles


def _count_pairs(matrix: Matrix) -> int:
    return int(matrix.nnz if sp.issparse(matrix) else np.count_nonzero(matrix)) // 2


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
        matrix = coupling_matrix(couplings, "couplings")
        self._define(
            couplings=matrix,
            fields=unit_vector(fields, "fields", matrix.shape[0]),
            offset=real_number(offset, "offset"),
            labels=unit_labels(labels, matrix.shape[0]),
        )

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
    ) -> "Ising":
        """A lattice with equal bonds, its sites in C order.

        `kind` is "square" (in any dimension), "triangular" or "honeycomb". `boundary` is "periodic", "open",
        "antiperiodic", or one of them for each axis. `field` is one number, or one for each site.
        """
        lattice = Lattice(shape, boundary, kind)
        strengths = np.broadcast_to(real_number(coupling, "coupling"), lattice.bond_slots)
        return cls(lattice.couplings(strengths), lattice.per_site(real_array(field, "field")), labels=labels)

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
    ) -> "Ising":
        """A lattice whose bonds are `coupling` times a standard normal ("gaussian") or a random sign ("bimodal").

        One seed gives the same bonds whatever the field and the boundary.
        """
        lattice = Lattice(shape, boundary, kind)
        bimodal = one_of(disorder, "disorder", ("gaussian", "bimodal")) == "bimodal"
        draws = generator(resolve_seed(seed)).standard_normal(lattice.bond_slots)
        strengths = real_number(coupling, "coupling") * (np.copysign(1.0, draws) if bimodal else draws)
        return cls(lattice.couplings(strengths), lattice.per_site(real_array(field, "field")), labels=labels)

    @classmethod
    def sherrington_kirkpatrick(
        cls, n: int, *, seed: int | None = None, field: ArrayLike = 0, labels: Any = None
    ) -> "Ising":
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

    def _as_ising(self) -> "Ising":
        return self

    def to_ising(self) -> "Ising":
        # Not cached: a model that refers to itself would hold its arrays until the cycle collector runs.
        return self._as_ising()

    def to_boltzmann_machine(self, n_visible: int | None = None) -> "BoltzmannMachine":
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
        matrix = coupling_matrix(weights, "weights")
        n_units = matrix.shape[0]
        n_visible = n_units if n_visible is None else whole_number(n_visible, "n_visible")
        if n_visible > n_units:
            raise InputError(f"n_visible is {n_visible}, but the model has only {n_units} units")
        self._define(
            weights=matrix,
            biases=unit_vector(biases, "biases", n_units),
            n_visible=n_visible,
            offset=real_number(offset, "offset"),
            labels=unit_labels(labels, n_units),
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
        totals = self.weights.sum(axis=1)
        offset = self.offset - totals.sum() / 8 - self.biases.sum() / 2
        return Ising(self.weights / 4, self.biases / 2 + totals / 4, offset, labels=self.labels)

    def to_boltzmann_machine(self, n_visible: int | None = None) -> "BoltzmannMachine":
        if n_visible is None:
            return self
        return BoltzmannMachine(self.weights, self.biases, n_visible, self.offset, labels=self.labels)

    def __repr__(self) -> str:
        pairs = _count_pairs(self.weights)
        return f"<BoltzmannMachine: {self.n_visible} visible, {self.n_hidden} hidden, {pairs} weights>"
