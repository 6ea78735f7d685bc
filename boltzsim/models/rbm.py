"""Restricted Boltzmann machines."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from boltzsim.core.arguments import real_array, require_no_overflow, temperatures
from boltzsim.core.errors import InputError
from boltzsim.core.threads import serial_blas
from boltzsim.models.names import by_name, order_of, split_names, with_hidden_labels
from boltzsim.models.pairwise import BoltzmannMachine, EnergyModel, Ising
from boltzsim.models.parameters import (
    BINARY,
    Labels,
    Matrix,
    agreed_labels,
    checked_states,
    read_only,
    unit_labels,
    unit_vector,
)


def _at_each(kT: ArrayLike, function: Callable[[float], np.ndarray]) -> np.ndarray:
    values = temperatures(kT)
    with np.errstate(over="ignore"):
        found = np.stack([function(value) for value in values]) if values.ndim else function(float(values))
    return require_no_overflow(found, "a unit's input")


def _probability_on(inputs: np.ndarray, kT: ArrayLike) -> np.ndarray:
    from scipy.special import expit

    return _at_each(kT, lambda value: expit(inputs / value))


def _joined_labels(visible: Labels, hidden: Labels, n_visible: int, n_hidden: int) -> Any:
    """Labels for all units, from whichever layers came with names."""
    if hidden is None:
        return with_hidden_labels(visible, n_hidden)
    names = (*(visible or range(n_visible)), *hidden)
    return names if len(set(map(type, names))) == 1 else tuple(map(str, names))


class RBM(EnergyModel):
    """Two layers of 0/1 units with E = -a·v - b·h - h·W·v.

    `weights` is W, of shape (hidden, visible). States and `labels` list the visible units first. In the methods that
    take `kT`, a sequence adds a first axis.
    """

    weights: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray

    def __init__(self, weights: Matrix, visible_bias: ArrayLike, hidden_bias: ArrayLike, *, labels: Any = None) -> None:
        (weights, axes), (a, a_axes), (b, b_axes) = (split_names(x, ()) for x in (weights, visible_bias, hidden_bias))
        matrix = real_array(weights.toarray() if sp.issparse(weights) else weights, "weights")
        if matrix.ndim != 2 or matrix.shape[1] == 0:
            raise InputError(f"weights must have shape (hidden, visible), not {matrix.shape}")
        n_hidden, n_visible = matrix.shape
        a, b = real_array(a, "visible_bias"), real_array(b, "hidden_bias")
        if n_hidden != n_visible and (a.shape, b.shape) == ((n_hidden,), (n_visible,)):
            raise InputError(
                f"weights must have shape (hidden, visible) = {matrix.shape[::-1]}, not {matrix.shape}; pass weights.T"
            )
        rows, columns = axes or (None, None)
        if labels is None:
            visible = agreed_labels(None, n_visible, columns, *a_axes)
            hidden = agreed_labels(None, n_hidden, rows, *b_axes)
            labels = _joined_labels(visible, hidden, n_visible, n_hidden)
        else:
            labels = unit_labels(labels, n_visible + n_hidden)
            visible, hidden = labels[:n_visible], labels[n_visible:]
        left, right = visible or range(n_visible), hidden or range(n_hidden)
        matrix = np.ascontiguousarray(matrix[order_of(rows, right, "weights")][:, order_of(columns, left, "weights")])
        self._define(
            weights=read_only(matrix),
            visible_bias=unit_vector(by_name(visible_bias, left, "visible_bias"), "visible_bias", n_visible),
            hidden_bias=unit_vector(by_name(hidden_bias, right, "hidden_bias"), "hidden_bias", n_hidden),
            labels=unit_labels(labels, n_visible + n_hidden),
        )
        self.__dict__["n_visible"] = n_visible

    @property
    def n_units(self) -> int:
        return sum(self.weights.shape)

    @property
    def values(self) -> tuple[int, int]:
        return BINARY

    def p_hidden(self, v: ArrayLike, *, kT: ArrayLike) -> np.ndarray:
        """P(h = 1 | v) for each hidden unit."""
        return _probability_on(
            self._hidden_inputs(checked_states(v, "v", self.names(slice(self.n_visible)), BINARY)), kT
        )

    def p_visible(self, h: ArrayLike, *, kT: ArrayLike) -> np.ndarray:
        """P(v = 1 | h) for each visible unit."""
        hidden = checked_states(h, "h", self.names(slice(self.n_visible, None)), BINARY)
        with serial_blas:
            inputs = hidden @ self.weights + self.visible_bias
        return _probability_on(inputs, kT)

    def free_energy(self, v: ArrayLike, *, kT: ArrayLike) -> np.ndarray:
        """-kT ln Σ_h exp(-E(v, h) / kT)."""
        visible = checked_states(v, "v", self.names(slice(self.n_visible)), BINARY)
        inputs = self._hidden_inputs(visible)
        lowest = -np.einsum("...i,i->...", visible, self.visible_bias) - np.maximum(inputs, 0).sum(axis=-1)
        return _at_each(kT, lambda value: lowest - value * np.log1p(np.exp(-abs(inputs) / value)).sum(axis=-1))

    def _hidden_inputs(self, visible: np.ndarray) -> np.ndarray:
        with serial_blas:
            return visible @ self.weights.T + self.hidden_bias

    def _energies(self, rows: np.ndarray) -> np.ndarray:
        visible, hidden = rows[:, : self.n_visible], rows[:, self.n_visible :]
        return -visible @ self.visible_bias - np.einsum("ij,ij->i", self._hidden_inputs(visible), hidden)

    def to_boltzmann_machine(self, n_visible: int | None = None) -> BoltzmannMachine:
        across = sp.csr_array(self.weights)
        weights = sp.block_array([[None, across.T.tocsr()], [across, None]], format="csr")
        biases = np.concatenate([self.visible_bias, self.hidden_bias])
        return BoltzmannMachine(weights, biases, self.n_visible if n_visible is None else n_visible, labels=self.labels)

    def _as_ising(self) -> Ising:
        return self.to_boltzmann_machine().to_ising()

    def __repr__(self) -> str:
        return f"<RBM: {self.n_visible} visible, {self.n_hidden} hidden>"
