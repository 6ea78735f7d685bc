"""What all models share: value semantics, and for the four energy models, states and conversions."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from boltzsim.core.errors import InputError
from boltzsim.core.threads import serial_blas
from boltzsim.models.parameters import BINARY, SPIN, Labels, checked_states

if TYPE_CHECKING:
    from boltzsim.models.pairwise import BoltzmannMachine, Ising

_ENTRIES_AT_ONCE = 2**20


class Model:
    """An immutable value, defined by its constructor's arguments."""

    _arguments: dict[str, Any]

    def _define(self, **arguments: Any) -> None:
        self.__dict__["_arguments"] = arguments
        self.__dict__.update({name: value for name, value in arguments.items() if not sp.issparse(value)})

    def arguments(self) -> dict[str, Any]:
        """The keywords that build an equal model."""
        return {name: getattr(self, name) for name in self._arguments}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # A sparse matrix is handed out in a new wrapper: adding an entry swaps its arrays, read-only or not.
            if name in self.__dict__.get("_arguments", ()):
                return sp.csr_array(self._arguments[name])
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"models are immutable; build a new {type(self).__name__} to change {name}")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or type(other) is not type(self):
            return NotImplemented
        return all(_equal(value, other._arguments[name]) for name, value in self._arguments.items())

    def __hash__(self) -> int:
        return hash((type(self), *(getattr(value, "shape", value) for value in self._arguments.values())))

    def __reduce__(self) -> tuple[Any, tuple[()]]:
        return partial(type(self), **self._arguments), ()


def _equal(a: Any, b: Any) -> bool:
    if not hasattr(a, "shape"):
        return a == b
    return a.shape == b.shape and (a != b).sum() == 0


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
    def _as_ising(self) -> "Ising": ...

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

    def energy(self, states: ArrayLike) -> np.ndarray:
        """The energy of each state; the units run along the last axis."""
        checked = checked_states(states, "states", self.n_units, self.values)
        rows = checked.reshape(-1, self.n_units)
        energies = np.empty(len(rows))
        step = max(1, _ENTRIES_AT_ONCE // self.n_units)
        with serial_blas:
            for start in range(0, len(rows), step):
                energies[start : start + step] = self._energies(rows[start : start + step].astype(np.float64))
        return energies.reshape(checked.shape[:-1])[()]

    @cached_property
    def _ising(self) -> "Ising":
        return self._as_ising()

    def to_ising(self) -> "Ising":
        """The same model in ±1 spins. Every state keeps its energy, with s = 2x - 1 for 0/1 units."""
        return self._ising

    def to_boltzmann_machine(self, n_visible: int | None = None) -> "BoltzmannMachine":
        """The same model in 0/1 units. Every state keeps its energy; by default the same units stay visible."""
        return self.to_ising().to_boltzmann_machine(self.n_visible if n_visible is None else n_visible)

    def to_spins(self, states: Any, name: str = "states") -> np.ndarray:
        """Check states in this model's coding, and return them as int8 ±1."""
        checked = checked_states(states, name, self.n_units, self.values)
        return checked if self.values == SPIN else 2 * checked - 1

    def from_spins(self, spins: np.ndarray) -> np.ndarray:
        """int8 ±1 states in this model's coding."""
        return (spins > 0).view(np.int8) if self.values == BINARY else spins


def require_energy_model(model: Any) -> EnergyModel:
    if not isinstance(model, EnergyModel):
        hint = "; a DBN has no energy" if isinstance(model, Model) else ""
        raise InputError(f"expected an Ising, Hopfield, BoltzmannMachine or RBM, not {type(model).__name__}{hint}")
    return model
