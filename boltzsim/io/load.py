"""`load`."""

import json
from typing import Any

import h5py

from boltzsim.core.arguments import one_of
from boltzsim.core.errors import InputError
from boltzsim.core.results import Fit
from boltzsim.core.storage import PathLike, open_hdf5
from boltzsim.io.groups import read_dataset, read_model
from boltzsim.models import Model


def load(path: PathLike, part: str | None = None) -> Any:
    """Read back what `save` or `scan` wrote: a model, a dict of models, a Dataset, or a `(model, history)` pair.

    A sampler's checkpoint gives a Dataset of the draws so far, and a fit's gives the pair for the weights so far.
    `part="model"` gives only the model or the dict of models in the file, be it alone, in a fit or beside a result;
    `part="result"` gives only the Dataset. Nothing is unpickled, and the file is closed on return.
    """
    if part is not None:
        one_of(part, "part", ("model", "result"))
    with open_hdf5(path) as (file, content):
        if content == "checkpoint":
            return _read_checkpoint(file, part, path)
        if content == "model" and part == "result":
            raise InputError(f"{path} holds a model and no result")
        if part == "model" or content == "model":
            return _read_models(file, content, path)
        if content == "fit" and part is None:
            return Fit(_read_models(file, content, path), read_dataset(file, "/"))
        return read_dataset(file, "/")


def _read_checkpoint(file: h5py.File, part: str | None, path: PathLike) -> Any:
    from boltzsim.io.unfinished import work_so_far

    work = work_so_far(file, path)
    if isinstance(work, Fit):
        return {None: work, "model": work.model, "result": work.history}[part]
    if part == "model":
        raise InputError(f"{path} is a sampler's checkpoint, which holds draws and no model")
    return work


def _read_models(file: h5py.File, content: str, path: PathLike) -> Model | dict[str, Model]:
    if "boltzsim_models" in file:
        names = json.loads(file["boltzsim_models"].attrs["names"])
        return {name: read_model(file, f"/boltzsim_models/{index}") for index, name in enumerate(names)}
    if content == "model":
        return read_model(file, "/")
    if "boltzsim_model" not in file:
        raise InputError(f"{path} holds a result and no model; save(result, path, model=model) stores both")
    return read_model(file, "/boltzsim_model")
