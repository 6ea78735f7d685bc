"""Checks of data sets: rows of 0/1, of ±1 or of booleans, as arrays or labelled tables."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.models.names import Names, carried_names, order_of, split_names
from boltzsim.models.parameters import Labels, unit_labels

Place = Callable[[int, int], str]

_HOW_TO_BINARISE = "binarise it with a threshold (x > t), or draw each value with its level as the probability"


def binary_rows(data: Any, name: str = "data") -> tuple[np.ndarray, Labels]:
    """A new int8 array of 0/1 with the shape (row, unit), and the names of its columns, if it has any.

    `data` is an array, a sparse matrix, a DataFrame, or the result of `sample` or its `state`.
    """
    values, columns = _values_and_columns(data, name)
    if values.size == 0:
        raise InputError(f"{name} is empty: it has the shape {values.shape}, and needs at least one row and column")
    if values.ndim != 2:
        fix = "[x] makes one row of it" if values.ndim < 2 else "x.reshape(len(x), -1) flattens images"
        raise InputError(f"{name} must have the shape (row, unit), not {values.shape}; {fix}")
    labels = _labels(columns, name)

    def place(row: int, column: int) -> str:
        return f"row {row}, column {column if labels is None else labels[column]!r}"

    if values.dtype.kind not in "biuf":
        values = _numbers(values, name, place)
    require_binary(values, name, place, _HOW_TO_BINARISE)
    return np.greater(values, 0, order="C").view(np.int8), labels


def matching_rows(data: Any, units: Names, name: str = "data") -> np.ndarray:
    """Checked 0/1 rows with a column for each of these visible units, in their order."""
    rows = binary_rows(data, name)[0][:, order_of((split_names(data)[1] or [None])[-1], units, name)]
    if rows.shape[1] != len(units):
        hint = "; transpose it, so that each row is one observation" if len(rows) == len(units) else ""
        raise InputError(f"{name} has {rows.shape[1]} columns, but the model has {len(units)} visible units{hint}")
    return rows


def require_binary(values: np.ndarray, name: str, place: Place, advice: str) -> None:
    """Refuse a numeric table unless it is all 0/1 or all ±1. `place` puts a row and a column into words."""

    def first(mask: np.ndarray) -> tuple[int, int]:
        return divmod(int(np.argmax(mask)), values.shape[1])

    zero, minus = values == 0, values == -1
    if not (known := zero | minus | (values == 1)).all():
        cell = first(~known)
        if np.isnan(values[cell]):
            raise InputError(f"{name} has a missing value in {place(*cell)}; drop that row or fill it in")
        value = str(values[cell]).removesuffix(".0")
        raise InputError(f"{name} must hold 0/1 or ±1, but {place(*cell)} is {value}; {advice}")
    if zero.any() and minus.any():
        raise InputError(
            f"{name} mixes 0/1 with ±1: {place(*first(zero))} is 0 and {place(*first(minus))} is -1. "
            "Use one coding throughout; if one of them marks a missing value, drop those rows or fill them in"
        )


def _values_and_columns(data: Any, name: str) -> tuple[np.ndarray, Names | None]:
    values, axes = split_names(data)
    if axes:
        values = np.asarray(values)
        return values.reshape(-1, values.shape[-1]) if hasattr(data, "dims") and values.size else values, axes[-1]
    if sp.issparse(data):
        require_memory(np.prod(data.shape, dtype=float) * (data.dtype.itemsize + 4), name, "use fewer rows")
        return data.toarray(), None
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, data.data), None
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise InputError(f"{name} must be an array or a DataFrame, not a path; bs.read_data reads files")
    try:
        return np.asarray(data), None
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in data]
        odd = next((row for row, length in enumerate(lengths) if length != lengths[0]), None)
        detail = "" if odd is None else f", but row 0 has {lengths[0]} values and row {odd} has {lengths[odd]}"
        raise InputError(f"{name} must have the shape (row, unit){detail}") from None


def _labels(columns: Names | None, name: str) -> Labels:
    try:
        return unit_labels(carried_names(columns), len(columns or ()))
    except InputError as error:
        raise InputError(f"the column names of {name} become labels, and {error}") from None


def _numbers(values: np.ndarray, name: str, place: Place) -> np.ndarray:
    """Objects, as a table of mixed or nullable columns gives, with NaN for whatever pandas calls missing."""
    import pandas as pd

    filled = np.where(pd.isna(values), np.nan, values.astype(object))
    for column in range(filled.shape[1]):
        for value in pd.unique(filled[:, column]):
            if not isinstance(value, int | float | np.bool_ | np.integer | np.floating):
                row = next(row for row, cell in enumerate(filled[:, column]) if cell is value)
                raise InputError(f"{name} must hold numbers or booleans, but {place(row, column)} is {value!r}")
    return filled.astype(np.float64)
