"""Models as the lists of terms that other tools use, with their sign: E = +Σ q_ij u_i u_j + Σ l_i u_i + offset."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory, require_model_size
from boltzsim.models import RBM, BoltzmannMachine, EnergyModel, Ising, Model, require_energy_model
from boltzsim.models.parameters import BINARY, Labels


def require_room(n_units: int, n_pairs: int) -> None:
    """Refuse a sparse model that is past the limits, or that could not be built in memory."""
    if n_units < 1:
        raise InputError("the model has no units")
    require_model_size(n_units, n_pairs)
    require_memory(60 * n_units + 150 * n_pairs, f"a model of {n_units:,} units", "use a smaller one")


class Terms(NamedTuple):
    """Terms of 0/1 units if `binary`, else of ±1. A pair that is listed twice gets the sum."""

    binary: bool
    linear: np.ndarray
    first: np.ndarray
    second: np.ndarray
    quadratic: np.ndarray
    offset: float = 0.0
    labels: Labels = None

    @classmethod
    def of(cls, model: Model, binary: bool | None = None) -> Terms:
        """Each pair once, in order, with `first < second`. By default in the model's own coding."""
        model = require_energy_model(model)
        if model.values == BINARY if binary is None else binary:
            machine = model.to_boltzmann_machine()
            binary, pairs, singles, offset = True, machine.weights, machine.biases, machine.offset
        else:
            ising = model.to_ising()
            binary, pairs, singles, offset = False, ising.couplings, ising.fields, ising.offset
        upper = sp.triu(sp.coo_array(pairs), 1, format="csr").tocoo()
        return cls(binary, 0.0 - singles, upper.row, upper.col, -upper.data, offset, model.labels)

    def model(self) -> Ising | BoltzmannMachine:
        n_units = len(self.linear)
        require_room(n_units, len(self.quadratic))
        places = np.asarray(self.first, np.int32), np.asarray(self.second, np.int32)
        matrix = sp.csr_array((-self.quadratic, places), shape=(n_units, n_units))
        matrix = matrix + matrix.T
        kind = BoltzmannMachine if self.binary else Ising
        return kind(matrix, 0.0 - self.linear, offset=self.offset, labels=self.labels)


def negated(model: Model) -> EnergyModel:
    """The model whose every energy has the other sign."""
    if isinstance(model, RBM):
        return RBM(-model.weights, -model.visible_bias, -model.hidden_bias, labels=model.labels)
    terms = Terms.of(model)
    result = terms._replace(linear=-terms.linear, quadratic=-terms.quadratic, offset=0.0 - terms.offset).model()
    return result.to_boltzmann_machine(model.n_visible) if isinstance(model, BoltzmannMachine) else result


def labels_from(names: Sequence[Hashable]) -> Labels:
    """Labels for another library's names: as they are if all strings or all integers, and otherwise as text."""
    if all(isinstance(name, Integral) and not isinstance(name, bool) and abs(int(name)) < 2**63 for name in names):
        return None if all(name == unit for unit, name in enumerate(names)) else tuple(names)  # type: ignore[return-value]
    as_text = tuple(map(str, names))
    return as_text if len(set(as_text)) == len(names) else tuple(map(repr, names))
