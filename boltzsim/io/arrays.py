"""Files of named arrays: .npy and .npz, MATLAB's .mat, Matrix Market, and the IDX of MNIST. Nothing is unpickled."""

import io
import math
import re
import struct
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from boltzsim.core.errors import InputError
from boltzsim.io.array_types import MATLAB_ITEM_SIZES, Arrays, checked_sparse
from boltzsim.io.hdf5_arrays import matlab_arrays
from boltzsim.io.source import MATRIX_MARKET, as_text, decoding, require_file_size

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
        require_file_size(member.file_size, f"the array {member.filename!r}", len(raw))
        with decoding("a NumPy .npz archive"), archive.open(member) as stream:
            return _npy(stream.read(member.file_size))

    def load_sparse() -> Any:
        require_file_size(sum(member.file_size for member in members))
        with decoding("a SciPy sparse matrix"):
            return checked_sparse(sp.load_npz(io.BytesIO(raw)))

    with decoding("a NumPy .npz archive"):
        archive = zipfile.ZipFile(io.BytesIO(raw))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if not members:
        raise InputError("this is a zip archive with no NumPy arrays; unpack it, or save a spreadsheet as CSV")
    if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
        return {"": load_sparse}
    return {member.filename.removesuffix(".npy"): partial(load, member) for member in members}


def mat_arrays(raw: bytes) -> Arrays:
    from scipy.io import loadmat, whosmat

    def load(name: str, shape: tuple[int, ...], kind: str) -> Any:
        require_file_size(math.prod(shape) * MATLAB_ITEM_SIZES[kind], f"the array {name!r}", len(raw))
        with decoding("a MATLAB file"), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return checked_sparse(loadmat(io.BytesIO(raw), variable_names=[name])[name])

    if raw.startswith(b"MATLAB 7.3"):
        return matlab_arrays(raw)
    with decoding("a MATLAB file"):
        listed = whosmat(io.BytesIO(raw))
    return {name: partial(load, name, shape, kind) for name, shape, kind in listed if kind in MATLAB_ITEM_SIZES}


def idx_arrays(raw: bytes) -> Arrays:
    with decoding("an IDX file"):
        shape = struct.unpack_from(f">{raw[3]}I", raw, 4)
        array = np.frombuffer(raw, _IDX_TYPES[raw[2]], offset=4 + 4 * len(shape)).reshape(shape)
    return {"": lambda: array}


def matrix_market_arrays(raw: bytes) -> Arrays:
    from scipy.io import mminfo, mmread

    with decoding("a Matrix Market file"), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        text = as_text(raw).strip() + "\n"
        n_rows, _, n_entries, layout, _, symmetry = mminfo(io.StringIO(text))
        require_file_size(8 * n_entries, "the matrix")
        # SciPy fills a truncated triangle with zeros.
        if layout == "array" and symmetry == "symmetric":
            found, promised = len(re.sub("%.*", "", text).split()) - 2, n_rows * (n_rows + 1) // 2
            if found != promised:
                raise InputError(f"the Matrix Market file promises {promised:,} entries, but has {found:,}")
        matrix = checked_sparse(mmread(io.StringIO(text)))
    return {"": lambda: matrix}


def array_reader(raw: bytes, suffix: str) -> Callable[[bytes], Arrays] | None:
    """The reader that the first bytes call for, or else the extension; None for text."""
    starts = {rb"\x93NUMPY": npy_arrays, rb"PK\x03\x04": npz_arrays, rb"MATLAB \d\.\d MAT": mat_arrays}
    starts[rb"\x00\x00[\x08-\x0e][\x01-\x08]"] = idx_arrays
    if MATRIX_MARKET.search(raw, 0, 2**16):
        return matrix_market_arrays
    by_suffix = {".npy": npy_arrays, ".npz": npz_arrays, ".mat": mat_arrays}.get(suffix)
    return next((reader for start, reader in starts.items() if re.match(start, raw)), by_suffix)
