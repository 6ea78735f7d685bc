"""Checked, read-only copies of the arrays that models are made from, and checks of their states."""

from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from boltzsim.core.arguments import real_array
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_model_size
from boltzsim.models.names import Names, by_name, carried_names, is_numbering, order_of, split_names

# A dense array or a `csr_array`.
type Matrix = Any
type Labels = tuple[str, ...] | tuple[int, ...] | None

SPIN, BINARY = (-1, 1), (0, 1)

# Asymmetry up to this share of the largest entry is rounding, as np.corrcoef or a pseudo-inverse leaves.
_ROUNDING = 1e-12


def read_only(array: Matrix) -> Matrix:
    for part in (array.data, array.indices, array.indptr) if sp.issparse(array) else (array,):
        part.flags.writeable = False
    return array


def entries(matrix: Matrix) -> np.ndarray:
    """The numbers that a matrix stores."""
    return matrix.data if sp.issparse(matrix) else matrix


def pairwise_parameters(
    pairs: Any, pairs_name: str, singles: Any, singles_name: str, labels: Any
) -> tuple[Matrix, np.ndarray, Labels]:
    """A checked coupling matrix and vector, in the order of `labels`, or else of the names that they carry."""
    (pairs, axes), (singles, own) = split_names(pairs, ()), split_names(singles)
    rows, columns = axes if len(axes) == 2 else (None, None)
    own_names = own[0] if len(own) == 1 else None
    pairs = pairs if hasattr(pairs, "shape") else real_array(pairs, pairs_name)
    if (n_units := pairs.shape[0] if pairs.ndim == 2 else 0) > 0:
        labels = agreed_labels(labels, n_units, columns, rows, own_names)
        wanted = labels or range(n_units)
        if rows is not None or columns is not None:
            # A matrix that names one side only lists its units in that order on both.
            rows, columns = (columns if is_numbering(rows) else rows), (rows if is_numbering(columns) else columns)
            pairs = pairs[order_of(rows, wanted, pairs_name)][:, order_of(columns, wanted, pairs_name)]
        singles = singles if own_names is None else singles[order_of(own_names, wanted, singles_name)]
    matrix = coupling_matrix(pairs, pairs_name)
    return matrix, unit_vector(singles, singles_name, n_units), labels


def agreed_labels(labels: Any, n_units: int, first: Names | None, *others: Names | None) -> Labels:
    """`labels`, or else the names on the `first` axis, or else on another that does not merely shuffle indices."""
    if labels is None:
        naming = [names for names in others if names is not None and set(names) != set(range(n_units))]
        labels = carried_names(*(names for names in (first, *naming) if names is not None and len(names) == n_units))
    return unit_labels(labels, n_units)


def coupling_matrix(value: Any, name: str) -> Matrix:
    """A symmetric matrix with a zero diagonal. Sparse input stays sparse."""
    if sp.issparse(value):
        require_model_size(max(value.shape), value.nnz // 2)
        real_array(value.tocoo(copy=False).data, f"the stored entries of {name}")
        matrix = sp.csr_array(value.astype(np.float64), copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    else:
        matrix = real_array(value, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] == 0:
        raise InputError(f"{name} must be a square matrix of at least one unit, not of shape {matrix.shape}")
    if (diagonal := matrix.diagonal()).any():
        unit = np.flatnonzero(diagonal)[0]
        raise InputError(
            f"{name} must have a zero diagonal, but {name}[{unit}, {unit}] is {diagonal[unit]:g}. Move the diagonal "
            "into the biases for 0/1 units (x * x = x), or into the offset for ±1 units (s * s = 1)"
        )
    asymmetry = abs(matrix - matrix.T)
    if (worst := asymmetry.max()) > 0:
        if worst > _ROUNDING * abs(matrix).max():
            i, j = np.unravel_index(asymmetry.argmax(), matrix.shape)
            raise InputError(
                f"{name} must be symmetric, but {name}[{i}, {j}] is {matrix[i, j]:g} and {name}[{j}, {i}] is "
                f"{matrix[j, i]:g}. If each pair is listed once, as in a triangular matrix M, pass M + M.T; "
                "if both entries are estimates of one coupling, pass (M + M.T) / 2"
            )
        matrix = matrix / 2 + matrix.T / 2
    return read_only(matrix)


def unit_vector(value: Any, name: str, n_units: int) -> np.ndarray:
    """One number for each unit. None is all zeros, and a single number is shared by all."""
    vector = real_array(0.0 if value is None else value, name)
    if vector.ndim == 0:
        vector = np.full(n_units, vector)
    if vector.shape != (n_units,):
        raise InputError(f"{name} must have shape ({n_units},), one entry for each unit, not {vector.shape}")
    return read_only(vector)


def unit_labels(labels: Any, n_units: int) -> Labels:
    if labels is None:
        return None
    if isinstance(labels, str | set | frozenset) or not np.iterable(labels):
        raise InputError(f"labels must be a sequence with one name for each unit, not {labels!r}")
    given = np.asarray(labels).tolist() if hasattr(labels, "dims") else list(labels)
    kinds = set(map(type, given))
    names: Any
    if all(issubclass(kind, str) for kind in kinds):
        names = tuple(map(str, given))
    elif all(issubclass(kind, Integral) and kind is not bool for kind in kinds):
        names = tuple(map(int, given))
        if max(map(abs, names)) >= 2**63:
            raise InputError("integer labels must fit in 64 bits; pass them as strings")
    else:
        raise InputError(f"labels must be all strings or all integers, not {sorted(kind.__name__ for kind in kinds)}")
    if len(names) != n_units:
        raise InputError(f"labels must name each of the {n_units} units, but there are {len(names)}")
    if len(set(names)) != n_units:
        raise InputError(f"labels must differ, but {Counter(names).most_common(1)[0][0]!r} is repeated")
    return names


def checked_states(states: Any, name: str, units: Names, values: tuple[int, int]) -> np.ndarray:
    """States as int8, with the `units` along the last axis, in their order."""
    states, width = by_name(states, units, name), len(units)
    array = states if isinstance(states, np.ndarray) and states.dtype.kind in "biu" else real_array(states, name)
    if array.ndim == 0 or array.shape[-1] != width:
        raise InputError(f"{name} must have {width} units along the last axis, not shape {array.shape}")
    if (wrong := (array != values[0]) & (array != values[1])).any():
        where = np.unravel_index(np.argmax(wrong), array.shape)
        conversion = "2 * x - 1 converts 0/1" if values == SPIN else "(s + 1) // 2 converts ±1"
        raise InputError(
            f"{name} must hold only {values[0]} and {values[1]} for this model, but "
            f"{name}{[int(i) for i in where]} is {array[where]:g} ({conversion})"
        )
    return np.ascontiguousarray(array, dtype=np.int8)
