"""RBMs stored as three named arrays, alone or in a checkpoint of the rbms package."""

import re
from typing import Any, BinaryIO

import h5py
import numpy as np
import scipy.sparse as sp

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.io.array_types import Arrays
from boltzsim.io.hdf5_arrays import numeric_arrays
from boltzsim.models import RBM, Model

# The names of the weights and of the visible and hidden biases, and whether a row of weights is a hidden unit's.
_CONVENTIONS: dict[tuple[str, str, str], bool | None] = {
    ("weights", "visible_bias", "hidden_bias"): True,
    ("components_", "intercept_visible_", "intercept_hidden_"): True,
    ("vishid", "visbiases", "hidbiases"): False,
    ("weight_matrix", "vbias", "hbias"): False,
    ("W", "vbias", "hbias"): None,
    ("W", "a", "b"): None,
}


def _dense(array: Any) -> np.ndarray:
    if not sp.issparse(array):
        return array
    require_memory(24 * np.prod(array.shape, dtype=float), "the RBM", "use a smaller one")
    return array.toarray()


def _vector(array: np.ndarray, name: str) -> np.ndarray:
    if array.size and array.size != max(array.shape, default=1):
        raise InputError(f"{name!r} must be a vector of biases, not of shape {array.shape}")
    return array.ravel()


def read_rbm(arrays: Arrays) -> RBM:
    names = next((names for names in _CONVENTIONS if all(name in arrays for name in names)), None)
    if names is None:
        known = "; ".join(", ".join(names) for names in _CONVENTIONS)
        raise InputError(
            f"the arrays are {list(arrays)[:20]}, but an RBM's weights, visible biases and hidden biases must be named "
            f"one of these ways: {known}"
        )
    weights = _dense(arrays[names[0]]())
    visible, hidden = (_vector(_dense(arrays[name]()), name) for name in names[1:])
    shape = len(hidden), len(visible)
    if weights.shape not in (shape, shape[::-1]):
        raise InputError(
            f"{names[0]!r} has the shape {weights.shape}, which does not fit the {len(visible)} visible biases in "
            f"{names[1]!r} and the {len(hidden)} hidden ones in {names[2]!r}"
        )
    hidden_first = _CONVENTIONS[names] if len(hidden) == len(visible) > 1 else weights.shape == shape
    if hidden_first is None:
        raise InputError(
            f"{names[0]!r} is square, so the file does not say which axis is the visible layer. Name the arrays "
            "weights, visible_bias, hidden_bias for (hidden, visible), or vishid, visbiases, hidbiases for the reverse"
        )
    labels = arrays["labels"]().tolist() if "labels" in arrays and names[0] == "weights" else None
    return RBM(weights if hidden_first else weights.T, visible, hidden, labels=labels)


def read_hdf5_rbm(file: h5py.File, name: str | None) -> RBM:
    """One update of an rbms checkpoint, by default the last; or else three arrays at the top of the file."""
    updates = sorted((key for key in file if re.fullmatch(r"update_\d+", key)), key=lambda key: int(key[7:]))
    if not updates:
        if name is not None:
            raise InputError("name is for files of several models, and this is neither ours nor an rbms checkpoint")
        return read_rbm(numeric_arrays(file))
    # Other kinds, such as the IIRBM of ±1 units, have arrays of the same names and shapes.
    kind = file["model_type"].asstr()[()] if "model_type" in file else "missing"
    if kind != "BBRBM":
        raise InputError(
            f"the model_type of this rbms checkpoint is {kind}; only BBRBM, with 0/1 units in both layers, is read"
        )
    update = updates[-1] if name is None else f"update_{str(name).removeprefix('update_')}"
    if update not in updates:
        listed = updates if len(updates) <= 20 else [*updates[:10], "...", *updates[-10:]]
        raise InputError(f"this rbms checkpoint has no {name!r}; it holds {', '.join(listed)}")
    return read_rbm(numeric_arrays(file[update].get("params", file[update])))


def write_npz(model: Model, file: BinaryIO) -> None:
    if not isinstance(model, RBM):
        raise InputError(f"'npz' holds only an RBM, not this {type(model).__name__}; 'h5' holds any model")
    np.savez(file, **{name: array for name, array in model.arguments().items() if array is not None})
