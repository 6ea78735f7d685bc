"""One finished point as bytes: the form in which it leaves its worker and is stored. Part of the file format.

A record is the point's key, a line of JSON that describes its variables, and then their values, in that order.
"""

import json
import math
from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from boltzsim.core.errors import InputError
from boltzsim.io.groups import plain_json
from boltzsim.scans.grids import RESERVED


class Clash(InputError):
    """The function's result uses a name that the scan needs. No point can succeed, so the scan stops."""


class Array(NamedTuple):
    dims: tuple[str, ...]
    values: np.ndarray
    attrs: dict[str, Any]
    is_coord: bool


class Point(NamedTuple):
    arrays: dict[str, Array]
    attrs: dict[str, Any]


def _as_dataset(result: Any) -> xr.Dataset:
    if isinstance(result, xr.Dataset):
        return result
    if isinstance(result, xr.DataArray):
        return result.drop_vars([str(result.name)], errors="ignore").to_dataset(name=result.name or "value")
    if not isinstance(result, Mapping):
        raise TypeError(f"the function must return a Dataset or a dict of numbers, not {type(result).__name__}")
    # xarray would take a bare array for labels, and the join would then pool the values of all points.
    bare = {name: np.asarray(value) for name, value in result.items() if _is_bare(value)}
    labelled = xr.Dataset({name: value for name, value in result.items() if name not in bare})
    for name, values in bare.items():
        dims = [name] if name in labelled.dims else [f"{name}_dim_{axis}" for axis in range(values.ndim)]
        labelled[name] = (dims, values)
    return labelled


def _is_bare(value: Any) -> bool:
    """Whether this is an array without names for its dimensions, unlike xarray's `(dims, values)`."""
    if isinstance(value, tuple):
        return all(isinstance(item, Number) for item in value)
    return isinstance(value, list | range | np.ndarray) and np.ndim(value) > 0


def encode(key: str, point: Mapping[str, Any], result: Any) -> bytes:
    dataset = _as_dataset(result)
    for name in (*point, *RESERVED[1:]):
        # A result that only repeats the point's own value, as one at a single kT does, says nothing new.
        echoed = name in point and name in dataset.variables and dataset.variables[name].ndim == 0
        if name in dataset.dims or (name in dataset.variables and not (echoed and _same(dataset, name, point[name]))):
            raise Clash(f"the scan and the function's result both use the name {name!r}; rename one of them")
    described, buffers = [], []
    for variable_name, variable in dataset.variables.items():
        if variable_name in point:
            continue
        values = variable.values
        if values.dtype.kind == "O" and all(isinstance(item, str) for item in values.flat):
            values = values.astype(str)
        if values.dtype.kind not in "biufcUSmM" or not isinstance(variable_name, str):
            raise TypeError(f"the result's {variable_name!r} must hold numbers or text, under a name that is text")
        is_coord = variable_name in dataset.coords
        described.append([variable_name, variable.dims, values.dtype.str, values.shape, variable.attrs, is_coord])
        buffers.append(values.tobytes())
    header = plain_json({"variables": described, "attrs": dataset.attrs})
    return b"".join([f"{key}\n{header}\n".encode(), *buffers])


def _same(dataset: xr.Dataset, name: str, value: Any) -> bool:
    return isinstance(value, str | int | float) and dataset.variables[name].values.item() == value


def key_of(record: bytes) -> str:
    return record[: record.index(b"\n")].decode()


def decode(record: bytes) -> Point:
    start = record.index(b"\n") + 1
    offset = record.index(b"\n", start) + 1
    header = json.loads(record[start:offset])
    arrays = {}
    for name, dims, dtype, shape, attrs, is_coord in header["variables"]:
        values = np.frombuffer(record, dtype, math.prod(shape), offset).reshape(shape)
        arrays[name] = Array(tuple(dims), values, attrs, is_coord)
        offset += values.nbytes
    return Point(arrays, header["attrs"])
