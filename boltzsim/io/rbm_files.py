"""RBMs stored as three named arrays."""

from typing import BinaryIO

import numpy as np

from boltzsim.core.errors import InputError
from boltzsim.io.arrays import Arrays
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
    weights = arrays[names[0]]()
    visible, hidden = (_vector(arrays[name](), name) for name in names[1:])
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


def write_npz(model: Model, file: BinaryIO) -> None:
    if not isinstance(model, RBM):
        raise InputError(f"'npz' holds only an RBM, not this {type(model).__name__}; 'h5' holds any model")
    np.savez(file, **{name: array for name, array in model.arguments().items() if array is not None})
