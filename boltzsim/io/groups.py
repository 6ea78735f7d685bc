"""Datasets and models as netCDF-4 groups of an HDF5 file. Every later version must read what is written here."""

import json
import re
from collections.abc import Hashable, Mapping
from typing import Any
from urllib.parse import unquote

import h5netcdf
import h5py
import numpy as np
import scipy.sparse as sp
import xarray as xr

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.models import DBN, RBM, BoltzmannMachine, Hopfield, Ising, Model

# One JSON object of the attributes that netCDF cannot hold, or that its readers would act on.
_JSON_ATTRS = "boltzsim_attrs"
_ACTED_ON = re.compile(
    r"_.*|boltzsim|boltzsim_attrs|scale_factor|add_offset|missing_value|coordinates|dtype|calendar|bounds|[A-Z_]+"
)

_PAIRS, _UNITS = ("unit", "other_unit"), ("unit",)
_MODELS: dict[str, tuple[type[Model], dict[str, tuple[str, ...]]]] = {
    "Ising": (Ising, {"couplings": _PAIRS, "fields": _UNITS}),
    "Hopfield": (Hopfield, {"patterns": ("pattern", "unit")}),
    "BoltzmannMachine": (BoltzmannMachine, {"weights": _PAIRS, "biases": _UNITS}),
    "RBM": (RBM, {"weights": ("hidden", "visible"), "visible_bias": ("visible",), "hidden_bias": ("hidden",)}),
}
_CSR = {"data": "entry", "indices": "entry", "indptr": "row_edge"}


def plain_json(value: Any) -> str:
    """JSON in which NumPy's numbers and arrays count as Python's."""

    def as_list(unknown: Any) -> Any:
        if not isinstance(unknown, np.ndarray | np.generic):
            raise TypeError(f"an attribute holds a {type(unknown).__name__}, which is not a number, text or a list")
        return unknown.tolist()

    return json.dumps(value, default=as_list)


def _is_native(name: Hashable, value: Any) -> bool:
    if not isinstance(name, str) or not name.isidentifier() or _ACTED_ON.fullmatch(name):
        return False
    if isinstance(value, str):
        return value.isprintable() and not (name == "units" and " since " in value)
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return isinstance(value, float) or (is_integer and abs(int(value)) < 2**63)


def _packed(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    native = {name: value for name, value in attrs.items() if _is_native(name, value)}
    others = {name: value for name, value in attrs.items() if name not in native}
    return native | ({_JSON_ATTRS: plain_json(others)} if others else {})


def _unpacked(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    native = {name: value.item() if isinstance(value, np.generic) else value for name, value in attrs.items()}
    native.pop("boltzsim", None)
    others = json.loads(native.pop(_JSON_ATTRS, "{}"))
    return native | others


def _with_attrs(dataset: xr.Dataset) -> list[xr.Dataset | xr.Variable]:
    return [dataset, *dataset.variables.values()]


def _escaped(name: Hashable, listed: bool) -> str:
    """Percent-encoded where it would read as a path or a group of ours, or would split the list of coordinates."""
    if not isinstance(name, str):
        raise TypeError(f"the name {name!r} is not a string")
    unsafe = r"[%/]|^\.|^b(?=oltzsim_)" + r"|\s" * listed
    return re.sub(unsafe, lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name)


def write_dataset(file: h5py.File, group: str, dataset: xr.Dataset) -> None:
    try:
        listed = set(dataset.coords) - set(dataset.dims)
        names = {name: _escaped(name, name in listed) for name in (*dataset.variables, *dataset.dims)}
        stored = dataset.drop_encoding().rename({old: new for old, new in names.items() if old != new})
        for holder in _with_attrs(stored):
            holder.attrs = _packed(holder.attrs)
        with h5netcdf.File(file, "a" if len(file) else "w") as netcdf:
            target = netcdf if group == "/" else netcdf.create_group(group)
            stored.dump_to_store(xr.backends.H5NetCDFStore(target, mode="a"))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"this cannot be stored in HDF5: {error}") from error


def read_dataset(file: h5py.File, group: str) -> xr.Dataset:
    arrays = [item for item in file[group].values() if isinstance(item, h5py.Dataset)]
    require_memory(sum(array.nbytes for array in arrays), "the stored arrays", "read parts with xarray.open_dataset")
    with h5netcdf.File(file, "r", decode_vlen_strings=True) as netcdf:
        store = xr.backends.H5NetCDFStore(netcdf if group == "/" else netcdf[group], mode="r")
        dataset = xr.open_dataset(store, engine="store").load().drop_encoding()
    dataset.set_close(None)
    for holder in _with_attrs(dataset):
        holder.attrs = _unpacked(holder.attrs)
    names = [str(name) for name in (*dataset.variables, *dataset.dims)]
    return dataset.rename({name: unquote(name) for name in names if "%" in name})


def write_model(file: h5py.File, group: str, model: Model) -> None:
    """Arrays become variables and other arguments attributes, under the constructor's names."""
    if isinstance(model, DBN):
        write_dataset(file, group, xr.Dataset(attrs={"kind": "DBN", "layers": len(model.rbms)}))
        for index, rbm in enumerate(model.rbms):
            write_model(file, f"{group.rstrip('/')}/layer_{index}", rbm)
        return
    kind = next(kind for kind, (model_class, _) in _MODELS.items() if isinstance(model, model_class))
    attrs = model.arguments()
    variables: dict[str, Any] = {}
    for name, dims in _MODELS[kind][1].items():
        if sp.issparse(array := attrs.pop(name)):
            variables |= {f"{name}_{part}": (dim, getattr(array, part)) for part, dim in _CSR.items()}
        else:
            variables[name] = (dims, array)
    if (labels := attrs.pop("labels")) is not None:
        variables["labels"] = (_UNITS, np.array(labels, dtype=object if isinstance(labels[0], str) else np.int64))
    write_dataset(file, group, xr.Dataset(variables, attrs={"kind": kind, **attrs}))


def read_model(file: h5py.File, group: str) -> Model:
    dataset = read_dataset(file, group)
    arguments = dict(dataset.attrs)
    kind = arguments.pop("kind")
    if kind == "DBN":
        layers: Any = [read_model(file, f"{group.rstrip('/')}/layer_{index}") for index in range(arguments["layers"])]
        return DBN(layers)
    model_class, arrays = _MODELS[kind]
    for name in arrays:
        if name in dataset:
            arguments[name] = dataset[name].values
        else:
            size = dataset.sizes["row_edge"] - 1
            arguments[name] = sp.csr_array(tuple(dataset[f"{name}_{part}"].values for part in _CSR), (size, size))
            arguments[name].check_format(full_check=True)
    if "labels" in dataset:
        arguments["labels"] = dataset["labels"].values.tolist()
    return model_class(**arguments)
