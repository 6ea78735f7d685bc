"""`save`: models, results and fits as HDF5."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr

from boltzsim.core.errors import InputError
from boltzsim.core.storage import PathLike, create_hdf5
from boltzsim.io.groups import write_dataset, write_model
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
