"""The draws or the weights in a checkpoint. Every later version must read the arrays that are named here."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import h5py
import numpy as np
import xarray as xr

from boltzsim.checkpoints import read_arrays, read_settings
from boltzsim.core import results
from boltzsim.core.errors import InputError
from boltzsim.core.results import Fit
from boltzsim.core.storage import PathLike
from boltzsim.kernels.learning.adam import stored_parameters
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.report import Report
from boltzsim.models import DBN

Arrays = dict[str, np.ndarray]
Settings = dict[str, Any]

# The columns of a training run's records.
_CURVES = ("update", "pseudo_likelihood", "train_log_likelihood", "validation_log_likelihood")
_UPDATE, _PSEUDO, _TRAIN, _VALIDATION = range(len(_CURVES))


def work_so_far(file: h5py.File, path: PathLike) -> xr.Dataset | Fit:
    arrays, settings, seed = read_arrays(file), read_settings(file), int(file.attrs["seed"])
    if "series_energy" in arrays:
        return _draws(arrays, settings, seed)
    if runs := list(_runs(arrays, settings)):
        return _fit(runs, arrays, settings, seed)
    raise InputError(f"{path} is a checkpoint that holds neither draws nor weights")


def _labelled(variables: Any, coords: Any, settings: Settings, seed: int, note: str, **more: Any) -> xr.Dataset:
    shown = {name: value for name, value in settings.items() if name not in ("boltzsim", "labels")}
    kT = np.array(settings["kT"], float) if "kT" in settings else None
    result = results.build("checkpoint", variables, coords=coords, kT=kT, seed=seed, settings=shown, **more)
    return result.assign_attrs(boltzsim_version=settings["boltzsim"], note=note)


def _draws(arrays: Arrays, settings: Settings, seed: int) -> xr.Dataset:
    """A checkpoint holds only the draws that have been made."""
    _, chains, draws = arrays["series_energy"].shape
    variables = {
        name.removeprefix("series_"): (("kT", "chain", "draw", "unit")[: array.ndim], array)
        for name, array in arrays.items()
        if name.startswith("series_")
    }
    for index in count():
        if (stored := f"observed_{index}") not in arrays:
            break
        name, axis = settings["observe"][index] if "observe" in settings else stored, int(arrays[f"draw_axis_{index}"])
        values = np.moveaxis(arrays[stored], 0, 1 + axis)
        dims = ["kT", *["chain" if values.shape[1] == chains else f"{name}_pair"] * axis, "draw"]
        variables[name] = (*dims, *(f"{name}_dim_{k}" for k in range(values.ndim - len(dims)))), values
    coords = {"chain": (("chain",), np.arange(chains)), "draw": (("draw",), np.arange(draws))}
    units = np.array(settings.get("labels") or range(arrays["series_state"].shape[3])) if "state" in variables else None
    note = f"{draws:,} of {settings['draws']:,} draws, not checked for mixing"
    if "kT" not in settings:
        note += "; the file does not list the temperatures, which are in the order of the call"
    return _labelled(variables, coords, settings, seed, note, units=units)


class _Run(NamedTuple):
    """One training run of a fit: a trial of a penalty, or a start on all the data."""

    parameters: Parameters
    records: np.ndarray
    update: int  # The one that `parameters` is from.
    is_finished: bool

    @property
    def is_trial(self) -> bool:
        return bool(np.isnan(self.records[:, _PSEUDO]).all())

    def merit(self, settings: Settings) -> tuple[bool, bool, float]:
        """Starts come before trials, and finished runs before others. Then they rank as they do in `fit`."""
        score = -np.inf
        for record in self.records[self.records[:, _UPDATE] == self.update]:
            penalty = self.parameters.penalty(settings.get("l1") or 0, settings.get("l2") or 0)
            score = record[_TRAIN] - penalty if np.isnan(record[_VALIDATION]) else record[_VALIDATION]
        return not self.is_trial, self.is_finished, score


def _runs(arrays: Arrays, settings: Settings) -> Iterator[_Run]:
    def kept(weights: np.ndarray, biases: np.ndarray, records: np.ndarray, is_finished: bool) -> _Run:
        restricted = len(biases) == sum(weights.shape)
        parameters = Parameters(weights, biases, len(weights) - (0 if restricted else settings["n_hidden"]), restricted)
        scores = records[:, _UPDATE if np.isnan(records[:, _VALIDATION]).all() else _VALIDATION]
        return _Run(parameters, records, int(records[scores.argmax(), _UPDATE]) if len(records) else 0, is_finished)

    for index in count():
        if f"finished{index}_weights" not in arrays:
            break
        weights, biases, records = (arrays[f"finished{index}_{part}"] for part in ("weights", "biases", "records"))
        yield kept(weights, biases, records, is_finished=True)
    if "best_weights" not in arrays:
        return
    run = kept(arrays["best_weights"], arrays["best_biases"], arrays["records"], is_finished=False)
    # A run goes on past its best record on the validation rows only once it has begun to overfit.
    is_past_best = len(run.records) and run.update < run.records[-1, _UPDATE]
    if "matrix_weights" in arrays and not is_past_best:
        weights, biases = stored_parameters(arrays, run.parameters.weights.shape, run.parameters.n_units)
        run = run._replace(
            parameters=run.parameters._replace(weights=weights, biases=biases), update=int(arrays["done"])
        )
    yield run


def _by_layer(runs: list[_Run], settings: Settings) -> list[list[_Run]] | None:
    """The runs of each layer of a DBN, or None if the file cannot tell a second start from the next layer."""
    sizes, layers = settings.get("n_hidden"), [[runs[0]]]
    for before, run in zip(runs, runs[1:], strict=False):
        weights = before.parameters.weights
        # By default only L-BFGS makes several starts, and only it works in float64.
        starts = settings.get("restarts") or (1 if (weights == weights.astype(np.float32)).all() else None)
        if run.parameters.weights.shape != weights.shape or (not before.is_trial and (run.is_trial or starts == 1)):
            layers.append([])
        elif not (before.is_trial or layers[-1][0].is_trial):
            is_next_alike = sizes is None or sizes[len(layers) : len(layers) + 1] == [len(weights)]
            if len(weights) == weights.shape[1] and is_next_alike:
                return None
        layers[-1].append(run)
    return layers


def _fit(runs: list[_Run], arrays: Arrays, settings: Settings, seed: int) -> Fit:
    kT, is_deep = settings["kT"], not isinstance(settings.get("n_hidden"), int)
    # Since 0.2.0 a layer that is settled leaves one run, and its report.
    if settled := sum(name.startswith("report") for name in arrays):
        layers: Any = [*([run] for run in runs[:settled]), *filter(None, [runs[settled:]])]
    else:
        layers = _by_layer(runs, settings) if is_deep and settings["boltzsim"] == "0.1.0" else [runs]
    chosen = [max(layer, key=lambda run: run.merit(settings)) for layer in layers or [runs[-1:]]]
    top = chosen[-1]
    model: Any
    if layers is None:
        model = {f"run {index}": run.parameters.model(kT) for index, run in enumerate(runs)}
    elif is_deep:
        rbms: Any = [run.parameters.model(kT) for run in chosen]
        model = DBN(rbms)
    else:
        model = top.parameters.model(kT, settings.get("labels"))

    curves = dict(zip(_CURVES, top.records.T, strict=True))
    coords = {"update": (("update",), curves.pop("update").astype(np.int64))}
    variables: dict[str, Any] = {
        name: (("update",), curve) for name, curve in curves.items() if np.isfinite(curve).any()
    }
    variables |= {
        "model_update": ((), top.update),
        "finished": ((), "done" not in arrays and (settled in (0, np.size(settings.get("n_hidden", 0))))),
    }
    if settled and variables["finished"][1]:
        reports = [Report(*json.loads(arrays[f"report{layer}"].item())) for layer in range(settled)]
        worst = max(reports, key=lambda report: (report.status == results.FAILED, not report.converged))
        variables |= {"status": ((), worst.status), "reason": ((), worst.reason)}
    if "parameters" in arrays:
        # L-BFGS measures its biases from the data's means, which are not stored. Its couplings need nothing more.
        latest = runs[-1].parameters
        coupled = np.ones(latest.weights.shape, bool) if latest.restricted else ~np.tri(latest.n_units, dtype=bool)
        weights = np.zeros(coupled.shape)
        weights[coupled] = kT * arrays["parameters"][: coupled.sum()]
        dims = ("hidden", "visible") if latest.restricted else ("unit", "other_unit")
        variables["latest_weights"] = dims, weights.T if latest.restricted else weights + weights.T
    source = "a trial of a penalty" if top.is_trial else "training"
    return Fit(
        model, _labelled(variables, coords, settings, seed, f"{model!r}, after {top.update:,} updates of {source}")
    )
