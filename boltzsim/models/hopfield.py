"""Hopfield networks: Ising models whose couplings store patterns."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boltzsim.core.arguments import one_of, real_array
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.threads import serial_blas
from boltzsim.models.names import order_of, split_names
from boltzsim.models.pairwise import EnergyModel, Ising
from boltzsim.models.parameters import BINARY, SPIN, agreed_labels, checked_states, read_only


def _hebb(spins: np.ndarray) -> np.ndarray:
    return spins.T @ spins / spins.shape[1]


def _storkey(spins: np.ndarray) -> np.ndarray:
    """Adds (ξ_i ξ_j - ξ_i h_ji - h_ij ξ_j) / n for each pattern, where h_ij is the field on i without unit j."""
    from scipy.linalg.blas import dsymv, dsyr2

    n = spins.shape[1]
    upper = np.zeros((n, n), order="F")
    for pattern in spins:
        fields = dsymv(1.0, upper, pattern)
        upper *= 1 + 2 / n
        upper = dsyr2(1 / n, pattern, pattern / 2 - fields, a=upper, overwrite_a=True)
        np.fill_diagonal(upper, 0)
    return upper + upper.T


def _projection(spins: np.ndarray) -> np.ndarray:
    from scipy.linalg import orth

    basis = orth(spins.T)
    return basis @ basis.T


_RULES = {"hebb": _hebb, "storkey": _storkey, "projection": _projection}


class Hopfield(EnergyModel):
    """An Ising model without fields that stores the rows of `patterns`.

    Units are coded as the patterns are, 0/1 or ±1 (±1 if they hold only ones). `rule` is "hebb" (J = ξᵀξ / n),
    "storkey" or "projection" (onto the span of the patterns); the diagonal is removed.
    """

    patterns: np.ndarray
    rule: str

    def __init__(self, patterns: ArrayLike, rule: str = "hebb", *, labels: Any = None) -> None:
        rows = np.atleast_2d(real_array(split_names(patterns)[0], "patterns"))
        if rows.ndim != 2 or rows.size == 0:
            raise InputError(f"patterns must have shape (pattern, unit) and not be empty, not {rows.shape}")
        n_units = rows.shape[1]
        require_memory(32 * n_units**2, f"a Hopfield net of {n_units:,} units", "use fewer units")
        names = (split_names(patterns)[1] or [None])[-1]
        labels = agreed_labels(labels, n_units, names)
        rows = rows[:, order_of(names, labels or range(n_units), "patterns")]
        self._define(
            patterns=read_only(checked_states(rows, "patterns", range(n_units), SPIN if rows.all() else BINARY)),
            rule=one_of(rule, "rule", _RULES),
            labels=labels,
        )

    @property
    def n_units(self) -> int:
        return self.patterns.shape[1]

    @property
    def values(self) -> tuple[int, int]:
        return SPIN if self.patterns.all() else BINARY

    @property
    def couplings(self) -> np.ndarray:
        """J, between the units as ±1."""
        return self.to_ising().couplings

    def _energies(self, rows: np.ndarray) -> np.ndarray:
        return self.to_ising()._energies(np.where(rows > 0, 1.0, -1.0))

    def _as_ising(self) -> Ising:
        with serial_blas:
            couplings = _RULES[self.rule](np.where(self.patterns > 0, 1.0, -1.0))
        np.fill_diagonal(couplings, 0)
        return Ising((couplings + couplings.T) / 2, labels=self.labels)

    def __repr__(self) -> str:
        return f"<Hopfield: {self.n_units} units, {len(self.patterns)} patterns, rule {self.rule!r}>"
