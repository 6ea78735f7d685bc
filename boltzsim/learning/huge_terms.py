"""Takes huge constants out of a model, so that a row's log weight minus ln Z keeps its digits."""

from typing import Any, NamedTuple

import numpy as np

from boltzsim.core.errors import InputError
from boltzsim.models import RBM, Hopfield
from boltzsim.models.parameters import entries

_PROHIBITIVE = 750.0  # An energy of this many kT has a Boltzmann factor that float64 rounds to 0.
_LARGEST_TERM = 1e9  # in units of kT; float64 then keeps a likelihood to about 1e-6


class Reduced(NamedTuple):
    """A `model` with no offset, whose biases are the original's less `excess`. Its allowed states are as likely."""

    model: Any
    excess: np.ndarray
    offset: float

    def log_factors(self, rows: np.ndarray, kT: float) -> np.ndarray:
        """What the excess adds to the log-likelihood of 0/1 rows: 0, but for those that a bias forbids."""
        units, (low, high) = np.flatnonzero(self.excess[: rows.shape[1]]), self.model.values
        with np.errstate(over="ignore"):
            return ((rows[:, units] > 0) != (self.excess[units] > 0)) @ -abs(self.excess[units]) / kT * (high - low)

    def log_z_shift(self, kT: np.ndarray) -> np.ndarray:
        """The original's ln Z minus that of `model`."""
        with np.errstate(over="ignore"):
            return (np.maximum(self.excess, self.excess * self.model.values[0]).sum() - self.offset) / kT


def reduced(model: Any, kT: np.ndarray) -> Reduced:
    """Cuts each bias that fixes its unit down to one that just does. Refuses other terms that would cancel."""
    arguments: Any = (model.to_ising() if isinstance(model, Hopfield) else model).arguments()
    matrix, offset = arguments.get("weights", arguments.get("couplings")), arguments.get("offset", 0.0)
    names = [name for name in ("visible_bias", "hidden_bias", "biases", "fields") if name in arguments]
    biases = kept = np.concatenate([arguments[name] for name in names])
    if abs(biases).max() > (gap := _PROHIBITIVE * kT.max()):
        with np.errstate(over="ignore"):
            inputs = np.concatenate([abs(matrix).sum(axis=axis) for axis in range(len(names))])
        kept = np.clip(biases, -inputs - gap, inputs + gap)
    # Negative terms of 0/1 units only ever add up, so they cannot cancel.
    parts = entries(matrix), kept
    largest = max(max(part.max(initial=0), model.values[0] * part.min(initial=0)) for part in parts)
    if largest / _LARGEST_TERM > kT.min():
        raise InputError(
            f"a term of size {largest:.3g} is over {_LARGEST_TERM:.0e} times kT = {kT.min():g}, so the likelihood's "
            "digits would be lost beside it; use a smaller term (50 kT forbids a state well enough) or a larger kT"
        )
    if isinstance(model, Hopfield) or not (offset or (kept != biases).any()):
        return Reduced(model, np.zeros(len(biases)), 0.0)
    changed = dict(zip(names, np.split(kept, [model.n_visible] * isinstance(model, RBM)), strict=True))
    return Reduced(type(model)(**arguments | changed | ({"offset": 0} if offset else {})), biases - kept, offset)
