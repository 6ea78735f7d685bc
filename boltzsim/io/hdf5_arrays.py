"""Arrays in HDF5 files that other programs wrote, MATLAB's format 7.3 among them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp

from boltzsim.core.errors import InputError
from boltzsim.io.array_types import MATLAB_ITEM_SIZES, Arrays, checked_sparse
from boltzsim.io.source import decoding, require_file_size


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """Through a stream, HDF5 takes no lock, so a checkpoint can be read while its training runs."""
    with decoding("an HDF5 file"), path.open("rb") as stream, h5py.File(stream, "r") as file:
        yield file


def is_foreign(path: Path) -> bool:
    """Whether this is a sound HDF5 file that boltzsim did not write. `load` names what is wrong with a damaged one."""
    with suppress(InputError), opened(path) as file:
        return "boltzsim" not in file.attrs
    return False


def _values(dataset: h5py.Dataset) -> np.ndarray:
    if dataset.external or dataset.is_virtual:
        raise InputError(f"the array {dataset.name!r} is kept in other files, which are not read")
    require_file_size(dataset.nbytes, f"the array {dataset.name!r}")
    return np.asarray(dataset[()])


def numeric_arrays(group: h5py.Group) -> Arrays:
    """The arrays of numbers at any depth, by their paths. They can be read while the file is open."""
    arrays: Arrays = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and item.dtype.kind in "biuf":
            arrays[name] = partial(_values, item)

    group.visititems(note)
    return arrays


def matlab_arrays(raw: bytes) -> Arrays:
    """Variables with the shapes that they have in MATLAB, which stores their axes in reverse."""

    def load(item: Any) -> Any:
        with decoding("a MATLAB 7.3 file"):
            if item.attrs.get("MATLAB_empty"):
                return np.empty((0, 0))
            if isinstance(item, h5py.Dataset):
                return _values(item).T
            # Compressed columns. A matrix of zeros has only their starts.
            starts = _values(item["jc"]).astype(np.int64)
            values, rows = (_values(item[part]) if part in item else np.empty(0) for part in ("data", "ir"))
            shape = int(item.attrs["MATLAB_sparse"]), len(starts) - 1
            return checked_sparse(sp.csc_array((values, rows.astype(np.int64), starts), shape))

    with decoding("a MATLAB 7.3 file"):
        file = h5py.File(io.BytesIO(raw), "r")
        items = {name: file[name] for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)}
        kinds = {name: np.bytes_(item.attrs.get("MATLAB_class", b"")).decode() for name, item in items.items()}
    return {name: partial(load, item) for name, item in items.items() if kinds[name] in MATLAB_ITEM_SIZES}
