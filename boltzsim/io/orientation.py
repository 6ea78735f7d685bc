"""Which axis of a stored array runs over the samples."""

from typing import Any, Literal

import numpy as np

from boltzsim.core.errors import InputError

# IDX prescribes the first axis, and NumPy's users keep to it. MATLAB stacks images along the last, but has no custom
# for matrices. HDF5 and Matrix Market files come from both worlds.
Custom = Literal["idx", "numpy", "matlab", "none"]


def _evident_orientation(shape: tuple[int, ...], custom: Custom) -> str | None:
    """The format's custom, checked against the shape: data sets are seldom wide, and images are mostly square."""
    if len(shape) == 1:
        return None
    if custom == "idx":
        return "rows"
    if len(shape) == 2:
        return "rows" if custom == "numpy" or shape[0] >= shape[1] else None
    images_first = shape[0] == shape[1] != shape[2]
    if custom == "matlab":
        return "columns" if images_first else "rows" if shape[0] > shape[1] == shape[2] else None
    return None if images_first or (custom == "none" and shape[0] < shape[-1] != shape[-2]) else "rows"


def as_rows(values: Any, orientation: str | None, custom: Custom) -> Any:
    """A dense or sparse array with one sample a row, its further axes flattened in C order."""
    if values.dtype.kind not in "biuf" or 0 in values.shape or values.ndim == 0:
        raise InputError(f"expected rows of numbers, not an array of {values.dtype} with the shape {values.shape}")
    if (orientation := orientation or _evident_orientation(values.shape, custom)) is None:
        raise InputError(
            f"the array has the shape {values.shape}, which leaves unclear where the samples are; "
            "give orientation= or --orientation as 'rows' (the first axis) or 'columns' (the last)"
        )
    if not isinstance(values, np.ndarray):
        if values.ndim == 2:
            return values if orientation == "rows" else values.T.tocsr()
        values = values.toarray()
    if orientation == "columns":
        values = np.moveaxis(np.atleast_2d(values.T).T, -1, 0)
    return values.reshape(len(values), -1)
