"""The points of a scan as one Dataset. xarray's own join would sort labels, turn int8 into floats, and be slow."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from boltzsim.core import results
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.scans.grids import Grid, point_seed
from boltzsim.scans.records import Array, Point, decode

NOT_RUN = "not run"


class _Dimension:
    """A dimension of the points' own: the union of their labels, and where each point's entries go."""

    def __init__(self, name: str, points: Mapping[int, Point], sizes: Mapping[int, int]) -> None:
        self.size = max(sizes.values())
        self.index: Array | None = None
        self.places: dict[int, np.ndarray] = {}
        indexes = {place: points[place].arrays[name] for place in sizes if name in points[place].arrays}
        if not indexes:
            return
        if any(index.dims != (name,) for index in indexes.values()):
            raise InputError(f"the results use {name!r} both for a dimension and for a variable")
        self.index = next(iter(indexes.values()))
        own = {place: indexes[place].values if place in indexes else np.arange(sizes[place]) for place in sizes}
        if all(np.array_equal(labels, self.index.values) for labels in own.values()):
            return
        dtype = np.result_type(*{labels.dtype for labels in own.values()})
        entries = {place: _numbered(labels.astype(dtype)) for place, labels in own.items()}
        union = list(dict.fromkeys(entry for each in entries.values() for entry in each))
        if dtype.kind in "iuf" and all(each == sorted(each) for each in entries.values()):
            union.sort()
        position = {entry: index for index, entry in enumerate(union)}
        self.size = len(union)
        self.index = self.index._replace(values=np.array([label for label, _ in union], dtype))
        self.places = {place: np.array([position[entry] for entry in each], int) for place, each in entries.items()}


def _numbered(labels: np.ndarray) -> list[tuple[Any, int]]:
    """Each label with how often it came before, so that repeated labels stay apart."""
    seen: Counter[Any] = Counter()
    entries = []
    for label in labels.tolist():
        entries.append((label, seen[label]))
        seen[label] += 1
    return entries


def _padding(dtype: np.dtype) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
    return {"b": False, "U": "", "S": b"", "m": "NaT", "M": "NaT"}.get(dtype.kind, np.nan)


def _stacked(name: str, arrays: Mapping[int, Array], inner: Mapping[str, _Dimension], grid: Grid) -> xr.Variable:
    first = next(iter(arrays.values()))
    dims = tuple(dict.fromkeys(dim for array in arrays.values() for dim in array.dims))
    shape = tuple(inner[dim].size for dim in dims)
    dtype = np.result_type(*{array.values.dtype for array in arrays.values()})
    n_points = math.prod(grid.shape)
    if not dims and len(arrays) < n_points and dtype.kind in "iu":
        dtype = np.dtype(float)  # A missing count must not enter an average as a number.
    require_memory(n_points * math.prod(shape) * dtype.itemsize, f"the joined {name!r}", "return less from each point")
    joined = np.full((n_points, *shape), _padding(dtype), dtype)
    n_filled = 0
    for place, array in arrays.items():
        values = array.values
        if array.dims != dims:
            sizes = dict(zip(dims, shape, strict=True)) | dict(zip(array.dims, values.shape, strict=True))
            values = xr.Variable(array.dims, values).set_dims(sizes).values
        if any(inner[dim].places for dim in dims):
            where = [
                inner[dim].places[place] if inner[dim].places and dim in array.dims else np.arange(size)
                for dim, size in zip(dims, values.shape, strict=True)
            ]
            joined[place][np.ix_(*where)] = values
        else:
            joined[place, ...][tuple(map(slice, values.shape))] = values
        n_filled += values.size
    padded = {"padding": _padding(dtype)} if dtype.kind in "iu" and n_filled < joined.size else {}
    return xr.Variable((*grid.axes, *dims), joined.reshape(*grid.shape, *shape), first.attrs | padded)


def _shared(dicts: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        name: value for name, value in dicts[0].items() if all(name in each and each[name] == value for each in dicts)
    }


def _is_constant(name: str, arrays: list[Array]) -> bool:
    """Whether a coordinate is the same everywhere, and so needs none of the grid's dimensions."""
    first = arrays[0]
    same = all(array.dims == first.dims and np.array_equal(array.values, first.values) for array in arrays)
    return same and (name == "kT" or name not in results.LONG_NAMES)


def join(grid: Grid, records: Mapping[str, bytes], errors: Mapping[str, str], seed: int, function: str) -> xr.Dataset:
    """The result of a scan. Points without a record are padded, and `point_error` says why."""
    keys = list(grid.keys())
    points = {place: decode(records[key]) for place, key in enumerate(keys) if key in records}
    columns: dict[str, dict[int, Array]] = {}
    sizes: dict[str, dict[int, int]] = {}
    for place, point in points.items():
        for name, array in point.arrays.items():
            columns.setdefault(name, {})[place] = array
            for dim, size in zip(array.dims, array.values.shape, strict=True):
                sizes.setdefault(dim, {})[place] = size
    inner = {dim: _Dimension(dim, points, each) for dim, each in sizes.items()}

    axes = tuple(grid.axes)
    own: dict[str, Any] = {name: ((name,), grid.coordinate(name)) for name in axes}
    own["point_seed"] = (axes, np.reshape([point_seed(seed, key) for key in keys], grid.shape))
    if len(points) < len(keys):
        messages = ["" if key in records else errors.get(key, NOT_RUN) for key in keys]
        own["point_error"] = (axes, np.reshape(messages, grid.shape))
    attrs = _shared([point.attrs for point in points.values()] or [{}])
    settings: dict[str, Any] = {"function": function, "grid": axes}
    if "boltzsim_version" in attrs and all("settings" in point.attrs for point in points.values()):
        settings["point"] = _shared([json.loads(point.attrs["settings"]) | {"seed": None} for point in points.values()])
    frame = results.build("scan", {}, coords=own, seed=seed, settings=settings)

    variables: dict[Any, xr.Variable] = {}
    coords = dict(frame.coords.variables)
    for name, arrays in columns.items():
        first = next(iter(arrays.values()))
        if name in inner and (index := inner[name].index):
            coords[name] = xr.Variable(index.dims, index.values.copy(), index.attrs)
        elif (
            first.is_coord
            and first.values.shape == tuple(inner[dim].size for dim in first.dims)
            and not any(inner[dim].places for dim in first.dims)
            and len(arrays) == len(points)
            and _is_constant(name, list(arrays.values()))
        ):
            coords[name] = xr.Variable(first.dims, first.values.copy(), first.attrs)
        else:
            (coords if first.is_coord else variables)[name] = _stacked(name, arrays, inner, grid)
    statuses = [array.values for name in columns if name.endswith("status") for array in columns[name].values()]
    counts = {
        "n_failed": len(keys) - len(points),
        "n_withheld": sum(int((status == results.FAILED).sum()) for status in statuses if status.dtype.kind == "U"),
    }
    kind = {"point_kind": attrs["kind"]} if "kind" in attrs else {}
    return xr.Dataset(variables, coords, attrs | frame.attrs | kind | counts)
