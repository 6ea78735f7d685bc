"""Which sites of a lattice are joined."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from boltzsim.core.arguments import one_of, real_array, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_model_size

# What a bond is multiplied by when it crosses the edge.
_CROSSING = {"periodic": 1.0, "open": 0.0, "antiperiodic": -1.0}


class Lattice:
    """Sites in C order. Each has one bond slot for each direction, whether or not the boundary fills it.

    A triangular lattice is the square one with a diagonal. A honeycomb is a brick wall: its bonds along the first
    axis start at every other site. Two sites that meet twice, across an axis of length 2, get the sum of both bonds;
    an axis of length 1 has none.
    """

    def __init__(self, shape: int | Sequence[int], boundary: str | Sequence[str], kind: str) -> None:
        self.shape = tuple(whole_number(n, "each side of shape") for n in (shape if np.iterable(shape) else [shape]))
        self.kind = one_of(kind, "kind", ("square", "triangular", "honeycomb"))
        axes = len(self.shape)
        if axes == 0 or (axes != 2 and kind != "square"):
            raise InputError(f"shape {self.shape} has the wrong number of axes for a {kind} lattice")
        names = [boundary] * axes if isinstance(boundary, str) or not np.iterable(boundary) else list(boundary)
        if len(names) != axes:
            raise InputError(f"boundary must be one name, or one for each of the {axes} axes, not {len(names)}")
        self.crossing = [_CROSSING[one_of(name, "boundary", _CROSSING)] for name in names]
        if kind == "honeycomb" and any(n % 2 and wraps for n, wraps in zip(self.shape, self.crossing, strict=True)):
            raise InputError(f"a honeycomb closes only along axes of even length, not {self.shape}; use 'open'")
        self.directions = [(axis,) for axis in range(axes)] + [(0, 1)] * (kind == "triangular")
        self.n_sites = math.prod(self.shape)
        require_model_size(self.n_sites, self.n_sites * len(self.directions))
        self.bond_slots = (len(self.directions), *self.shape)

    def couplings(self, strengths: np.ndarray) -> sp.csr_array:
        """The symmetric matrix of `strengths`, which has the shape `bond_slots`."""
        sites = np.arange(self.n_sites, dtype=np.int32).reshape(self.shape)
        values = np.array(strengths)
        for bonds, axes in zip(values, self.directions, strict=True):
            for axis in axes:
                np.moveaxis(bonds, axis, 0)[-1] *= self.crossing[axis] * (self.shape[axis] > 1)
        if self.kind == "honeycomb":
            values[0, 0::2, 1::2] = values[0, 1::2, 0::2] = 0
        first = np.tile(sites.ravel(), len(values))
        second = np.concatenate([np.roll(sites, -1, axes).ravel() for axes in self.directions])
        once = sp.csr_array((values.ravel(), (first, second)), shape=(self.n_sites, self.n_sites))
        return once + once.T

    def per_site(self, field: Any) -> Any:
        """Flatten a field that is laid out like the lattice. A flat one keeps any names that it has."""
        values = real_array(field, "field")
        return values.ravel() if values.ndim > 1 and values.shape == self.shape else field
