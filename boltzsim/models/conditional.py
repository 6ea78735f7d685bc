"""A model given its held units: those that the user clamps, and those that their own bias fixes.

People forbid a value with a bias such as -1e20. Any sum that holds such a term loses all the others, so these units
leave the model, in its own coding, before anything is added up or converted. A huge penalty on two 0/1 units being on
together is likewise cut down to one that is just as prohibitive. Neither step changes any probability in float64.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from boltzsim.core.errors import InputError
from boltzsim.models.pairwise import BoltzmannMachine, EnergyModel, Ising, require_energy_model, spin_parameters
from boltzsim.models.parameters import Matrix, entries

# An energy of this many kT has a Boltzmann factor that float64 rounds to 0.
_PROHIBITIVE = 750.0
# Sums of hundreds of millions of terms this large still fit float64.
_LARGEST_TERM = 1e290


@dataclass(frozen=True, eq=False)
class Conditional:
    """The free units as ±1 spins. A state's energy is -Σ J s s - Σ h s + `offset` + `held_energy`."""

    held: np.ndarray  # for each unit of the model: ±1, or 0 if it is free
    n_visible: int
    couplings: Matrix
    fields: np.ndarray
    offset: float  # from the change of coding, so no larger than the sum of the terms
    held_energy: float  # the model's own offset and the terms among held units; may be huge, so it is added last
    terms: tuple[np.ndarray, np.ndarray]  # the free units' couplings and biases in the model's own coding

    @cached_property
    def free(self) -> np.ndarray:
        return np.flatnonzero(self.held == 0)

    @cached_property
    def graph(self) -> sp.csr_array:
        return sp.csr_array(self.couplings)

    @cached_property
    def largest(self) -> float:
        """The size of the largest coupling or field."""
        return _largest(entries(self.couplings), self.fields)

    @property
    def symmetric(self) -> bool:
        """Whether reversing every spin leaves the distribution as it is."""
        return len(self.free) == len(self.held) and not self.fields.any()

    def completed(self, spins: np.ndarray) -> np.ndarray:
        return completed(self.held, spins)

    def swamping(self, ratio: float, kT: float) -> str:
        """In words, if the largest term is over `ratio` times both kT and the ordinary terms; else ""."""
        if self.largest <= ratio * kT:
            return ""
        sizes = abs(np.concatenate([part.ravel() for part in self.terms]))
        sizes = sizes[sizes > kT / 1000]
        if self.largest <= ratio * (ordinary := np.partition(sizes, len(sizes) // 4)[len(sizes) // 4]):
            return ""
        return (
            f"a term of size {sizes.max():.3g} swamps those of size {ordinary:.3g}, whose digits would be lost beside "
            "it; use a smaller penalty (50 kT forbids a state well enough)"
        )


def completed(held: np.ndarray, spins: np.ndarray) -> np.ndarray:
    """States or means of all units, from those of the free ones."""
    if spins.shape[-1] == len(held):
        return spins
    whole = np.empty((*spins.shape[:-1], len(held)), spins.dtype)
    whole[...] = held
    whole[..., held == 0] = spins
    return whole


def conditional(model: Any, kT: Any, clamp: Mapping[Any, Any] | None = None) -> Conditional:
    """The model under `clamp`, for temperatures up to the largest `kT`, which may be 0."""
    model, gap = require_energy_model(model), _PROHIBITIVE * float(np.max(kT))
    held, cache = clamped_spins(model, clamp), vars(model)
    if "_own_coding" not in cache:
        own = model.to_boltzmann_machine() if hasattr(model, "weights") else model.to_ising()
        cache["_own_coding"] = matrix, biases = _parameters(own)
        cache["_largest"] = _largest(entries(matrix), biases)
    if not held.any() and cache["_largest"] <= gap and "_conditional" in cache:
        return cache["_conditional"]
    (matrix, biases), constant = cache["_own_coding"], [getattr(model, "offset", 0.0)]
    low, free, known = 0 if hasattr(model, "weights") else -1, np.arange(model.n_units), held
    with np.errstate(over="ignore", invalid="ignore"):
        while known.any() or (cache["_largest"] > gap and (known := _fixed_by_bias(matrix, biases, low, gap)).any()):
            values, rest = np.where(known < 0, low, known).astype(np.float64), np.flatnonzero(known == 0)
            inputs, held[free] = matrix @ values, known
            constant += (-values * [biases, inputs / 2])[:, values != 0].ravel().tolist()
            matrix, biases, free, known = matrix[rest][:, rest], (biases + inputs)[rest], free[rest], known[rest]
        if low == 0 and cache["_largest"] > gap:
            matrix = _with_penalties_cut(matrix, biases, gap)
    if not (largest := _largest(entries(matrix), biases)) <= _LARGEST_TERM:
        raise InputError(f"a term of size {largest:.3g} overflows in sums; rescale the energy and kT together")
    if (unchanged := matrix is cache["_own_coding"][0]) and "_conditional" in cache:
        return cache["_conditional"]
    couplings, fields, offset = spin_parameters(matrix, biases) if low == 0 else (matrix, biases, 0.0)
    found = Conditional(
        held, model.n_visible, couplings, fields, offset, _exact_sum(constant), (entries(matrix), biases)
    )
    # Models never change, so the plain case is kept, with all that the samplers go on to build from it.
    return cache.setdefault("_conditional", found) if unchanged else found


def _exact_sum(terms: list[float]) -> float:
    """Huge terms that cancel leave the small ones whole."""
    try:
        return math.fsum(terms)
    except OverflowError, ValueError:
        return math.copysign(math.inf, sum(terms))


def _parameters(model: Ising | BoltzmannMachine) -> tuple[Matrix, np.ndarray]:
    return (model.couplings, model.fields) if isinstance(model, Ising) else (model.weights, model.biases)


def _largest(*arrays: np.ndarray) -> float:
    return float(np.max([[array.max(initial=0), -array.min(initial=0)] for array in arrays]))


def _sums_by_sign(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """For each unit, the sum of its positive couplings and that of its negative ones."""
    return (matrix * (matrix > 0)).sum(axis=1), (matrix * (matrix < 0)).sum(axis=1)


def _fixed_by_bias(matrix: Matrix, biases: np.ndarray, low: int, gap: float) -> np.ndarray:
    """±1 for each unit whose input keeps half its bias, and `gap`, whatever the others do; 0 for the rest."""
    positive, negative = _sums_by_sign(matrix)
    margin = np.maximum(gap, abs(biases) / 2)
    least, most = biases + negative + low * positive, biases + positive + low * negative
    return (least > margin).view(np.int8) - (most < -margin).view(np.int8)


def _with_penalties_cut(weights: Matrix, biases: np.ndarray, gap: float) -> Matrix:
    """No weight needs to be more negative than what turns either of its two 0/1 units off for certain."""
    if entries(weights).min(initial=0) >= -2 * gap:
        return weights
    enough = 2 * (_sums_by_sign(weights)[0] + abs(biases)) + gap
    pairs = sp.coo_array(weights)
    floors = -np.maximum(enough[pairs.row], enough[pairs.col])
    floors[floors == 0] = -abs(pairs.data).min()
    if not (huge := pairs.data < 2 * floors).any():
        return weights
    return sp.csr_array((np.where(huge, floors, pairs.data), (pairs.row, pairs.col)), weights.shape)


def clamped_spins(model: EnergyModel, clamp: Any) -> np.ndarray:
    """±1 for each unit that `clamp` names, by label if the model has labels and else by index; 0 for the others."""
    held = np.zeros(model.n_units, np.int8)
    if clamp is None:
        return held
    by_label = {label: index for index, label in enumerate(model.labels or ())}
    for unit, value in clamp_items(clamp):
        indexed = not by_label and isinstance(unit, int | np.integer) and 0 <= unit < model.n_units
        if not indexed and unit not in by_label:
            known = f"its labels start {model.labels[:3]}" if model.labels else f"they are 0 to {model.n_units - 1}"
            raise InputError(f"clamp names the unit {unit!r}, which the model does not have: {known}")
        if np.ndim(value) or value not in model.values:
            raise InputError(f"clamp sets unit {unit!r} to {value!r}, but its values are {model.values}")
        held[by_label.get(unit, unit)] = 1 if value == 1 else -1
    return held


def clamp_items(clamp: Any) -> Any:
    """The pairs of unit and value in a dict, a Series or a DataArray; None for None."""
    clamp = clamp.to_series() if hasattr(clamp, "to_series") else clamp
    if clamp is not None and not hasattr(clamp, "items"):
        raise InputError(f"clamp must map units to their values, as in {{0: 1}}, not be a {type(clamp).__name__}")
    return None if clamp is None else list(clamp.items())
