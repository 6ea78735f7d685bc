"""`save` and `load`: models, results and fits in HDF5."""

import json
from collections.abc import Mapping
from typing import Any

import h5py
import xarray as xr

from boltzsim.core.arguments import one_of
from boltzsim.core.errors import InputError
from boltzsim.core.results import Fit
from boltzsim.core.storage import PathLike, create_hdf5, open_hdf5
from boltzsim.io.groups import read_dataset, read_model, write_dataset, write_model
from boltzsim.models import Model


def save(thing: Any, path: PathLike, model: Model | Mapping[str, Model] | None = None) -> None:
    """Write a model, a dict of named models, a result (any Dataset) or a fit to the HDF5 file `path`.

    `model` stores a model, or a dict of named ones, beside a result. The file is replaced whole or not at all, and
    `xarray.open_dataset` and h5py open it.
    """
    if isinstance(thing, xr.Dataset):
        content, result = "result", thing
    elif model is not None:
        raise InputError(f"model= goes beside a result (a Dataset), not beside a {type(thing).__name__}")
    elif isinstance(thing, tuple) and len(thing) == 2 and isinstance(thing[1], xr.Dataset):
        content, (model, result) = "fit", thing
    elif isinstance(thing, Model | Mapping):
        content, model, result = "model", thing, xr.Dataset()
    else:
        raise InputError(
            f"save takes a model, a dict of models, a Dataset or a fit, and then the path; got {type(thing).__name__}"
        )
    named = isinstance(model, Mapping) and all(isinstance(k, str) and isinstance(m, Model) for k, m in model.items())
    if not (model is None or isinstance(model, Model) or (named and model)):
        raise InputError("expected a model, or a dict from names (strings) to models")

    with create_hdf5(path, content) as file:
        if isinstance(thing, Model):
            write_model(file, "/", thing)
            return
        write_dataset(file, "/", result)
        if isinstance(model, Model):
            write_model(file, "/boltzsim_model", model)
        elif model is not None:
            for index, each in enumerate(model.values()):
                write_model(file, f"/boltzsim_models/{index}", each)
            file["boltzsim_models"].attrs["names"] = json.dumps(list(model))


def load(path: PathLike, part: str | None = None) -> Any:
    """Read back what `save` or `scan` wrote: a model, a dict of models, a Dataset, or a `(model, history)` pair.

    `part="model"` gives only the model or the dict of models in the file, be it alone, in a fit or beside a result;
    `part="result"` gives only the Dataset. Nothing is unpickled, and the file is closed on return.
    """
    if part is not None:
        one_of(part, "part", ("model", "result"))
    with open_hdf5(path) as (file, content):
        if content == "checkpoint":
            raise InputError(f"{path} is a checkpoint; to get the result, repeat the call that wrote it")
        if content == "model" and part == "result":
            raise InputError(f"{path} holds a model and no result")
        if part == "model" or content == "model":
            return _read_models(file, content, path)
        if content == "fit" and part is None:
            return Fit(_read_models(file, content, path), read_dataset(file, "/"))
        return read_dataset(file, "/")


def _read_models(file: h5py.File, content: str, path: PathLike) -> Model | dict[str, Model]:
    if "boltzsim_models" in file:
        names = json.loads(file["boltzsim_models"].attrs["names"])
        return {name: read_model(file, f"/boltzsim_models/{index}") for index, name in enumerate(names)}
    if content == "model":
        return read_model(file, "/")
    if "boltzsim_model" not in file:
        raise InputError(f"{path} holds a result and no model; save(result, path, model=model) stores both")
    return read_model(file, "/boltzsim_model")
