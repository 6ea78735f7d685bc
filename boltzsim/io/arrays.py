"""Files of named arrays: NumPy's .npy and .npz, MATLAB's .mat, and the IDX of MNIST. Nothing is unpickled."""

import io
import math
import re
import struct
import warnings
import zipfile
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.io.source import decoding, require_file_size

# Each array is unpacked only when its function is called.
Arrays = dict[str, Callable[[], np.ndarray]]

_MAT_ITEM_SIZES = {"double": 8, "single": 4, "logical": 1, "sparse": 0} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def _npy(raw: bytes) -> np.ndarray:
    with decoding("a NumPy array"):
        stream = io.BytesIO(raw)
        formats = np.lib.format
        old = formats.read_magic(stream) == (1, 0)
        shape, fortran, dtype = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(stream)
        if dtype.hasobject:
            raise InputError("it holds pickled Python objects, which are never loaded; save an array of numbers")
        if math.prod(shape) * dtype.itemsize > len(raw) - stream.tell():
            raise InputError(f"its header promises an array of shape {shape}, but the file is too short for that")
        return np.frombuffer(raw, dtype, math.prod(shape), stream.tell()).reshape(shape, order="F" if fortran else "C")


def npy_arrays(raw: bytes) -> Arrays:
    return {"": partial(_npy, raw)}


def npz_arrays(raw: bytes) -> Arrays:
    def load(member: zipfile.ZipInfo) -> np.ndarray:
        require_file_size(member.file_size, min(member.compress_size, len(raw)))
        with decoding("a NumPy .npz archive"), archive.open(member) as stream:
            return _npy(stream.read(member.file_size))

    with decoding("a NumPy .npz archive"):
        archive = zipfile.ZipFile(io.BytesIO(raw))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if not members:
        raise InputError("this is a zip archive with no NumPy arrays; unpack it, or save a spreadsheet as CSV")
    return {member.filename.removesuffix(".npy"): partial(load, member) for member in members}


def mat_arrays(raw: bytes) -> Arrays:
    from scipy.io import loadmat, whosmat

    def load(name: str, shape: tuple[int, ...], kind: str) -> np.ndarray:
        require_file_size(math.prod(shape) * _MAT_ITEM_SIZES[kind], len(raw))
        require_memory(12 * math.prod(shape) * (kind == "sparse"), f"the array {name!r}", "split it")
        with decoding("a MATLAB file"), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            array = loadmat(io.BytesIO(raw), variable_names=[name])[name]
            return array.toarray() if sp.issparse(array) else np.asarray(array)

    if raw.startswith(b"MATLAB 7.3"):
        raise InputError("MATLAB's format 7.3 is not supported; in MATLAB, save it again with '-v7'")
    with decoding("a MATLAB file"):
        listed = whosmat(io.BytesIO(raw))
    return {name: partial(load, name, shape, kind) for name, shape, kind in listed if kind in _MAT_ITEM_SIZES}


def idx_arrays(raw: bytes) -> Arrays:
    with decoding("an IDX file"):
        shape = struct.unpack_from(f">{raw[3]}I", raw, 4)
        array = np.frombuffer(raw, _IDX_TYPES[raw[2]], offset=4 + 4 * len(shape)).reshape(shape)
    return {"": lambda: array}


def array_reader(raw: bytes, suffix: str) -> Callable[[bytes], Arrays] | None:
    """The reader that the first bytes call for, or else the extension; None for text."""
    starts = {rb"\x93NUMPY": npy_arrays, rb"PK\x03\x04": npz_arrays, rb"MATLAB \d\.\d MAT": mat_arrays}
    starts[rb"\x00\x00[\x08-\x0e][\x01-\x08]"] = idx_arrays
    by_suffix = {".npy": npy_arrays, ".npz": npz_arrays, ".mat": mat_arrays}.get(suffix)
    return next((reader for start, reader in starts.items() if re.match(start, raw)), by_suffix)
