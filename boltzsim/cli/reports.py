"""A result as a table for people, or as JSON for programs."""

import json
import math
import shutil
import sys
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from boltzsim.cli import numbers
from boltzsim.cli.commands import note, printable
from boltzsim.core.results import EXACT, FAILED
from boltzsim.io.to_csv import main_dimensions, write_csv

_HEADINGS = {
    "log_z": "ln Z",
    "log_z_lower": "ln Z at least",
    "abs_magnetization": "|magnetization|",
    "binder": "Binder",
    "mean_log_likelihood": "log-likelihood",
    "row_sem": "± over rows",
    "likelihood_difference": "difference",
    "likelihood_difference_seed_sd": "± over seeds",
    "heat_capacity_seed_sd": "± over seeds",
    "fit_status": "fit",
    "n_parameters": "parameters",
    "method_used": "method",
    "r_hat": "R-hat",
    "ess": "ESS",
}
# The comparison has some twenty variables, all of which --json and --out keep.
_COMPARED = ("n_parameters", "mean_log_likelihood", "row_sem", "likelihood_difference", "likelihood_difference_seed_sd")
_HEATED = ("is_bound", "log_z", "energy", "entropy", "heat_capacity", "heat_capacity_seed_sd")
_SHOWN = {"compare": (*_COMPARED, *_HEATED, "fit_status", "status")}
_UNSHOWN = ("reason", "point_seed", "point_error")
_LAST = ("status", "method_used", "rounds")
_MOST_UNITS_SHOWN = 1000
_MOST_ROWS_SHOWN = 2000

Record = dict[str, Any]


def is_withheld(result: xr.Dataset) -> bool:
    return "status" in result.variables and bool((result["status"] == FAILED).any())


def _keys(result: xr.Dataset) -> list[str]:
    """The dimensions along which each entry is a row."""
    return [dim for dim in main_dimensions(result) if dim not in ("chain", "draw", "update", "sample", "cue", "unit")]


def _records(result: xr.Dataset, names: list[str]) -> Iterator[Record]:
    keys = _keys(result)
    variables = {key: result[key].variable for key in keys} | {name: result.variables[name] for name in names}
    arrays = {name: (variable.dims, variable.values) for name, variable in variables.items()}
    for place in np.ndindex(*(result.sizes[key] for key in keys)):
        index: dict[Hashable, int] = dict(zip(keys, place, strict=True))
        yield {
            name: array[tuple(index.get(dim, slice(None)) for dim in dims)] for name, (dims, array) in arrays.items()
        }


def _plain(value: Any) -> Any:
    array = np.asarray(value)
    return (np.ma.array(array, mask=~np.isfinite(array)) if array.dtype.kind == "f" else array).tolist()


def _as_json(result: xr.Dataset) -> str:
    seed = {"seed": result.attrs["seed"]} if "seed" in result.attrs else {}
    records = _records(result, list(map(str, result.variables)))
    objects = (
        json.dumps(seed | {name: _plain(value) for name, value in each.items()}, default=str) for each in records
    )
    return "[\n" + ",\n".join(objects) + "\n]"


def _cell(record: Record, name: str, is_key: bool) -> str:
    value = np.asarray(record[name]).item()
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return printable(str(value))
    if math.isnan(value):
        return "withheld" if record.get("status") == FAILED else "-"
    error = record.get("log_z_err" if name == "mean_log_likelihood" else f"{name}_err")
    # A bound may rest on draws, whose noise is part of `row_sem`.
    if error is not None and (error or not record.get("is_bound") or name != "mean_log_likelihood"):
        return numbers.with_error(value, float(error))
    if name.endswith("_seed_sd"):
        return f"{value:.2g}"
    if name == "log_z_lower" and math.isfinite(value):
        return numbers.exact(value) if record.get("status") == EXACT else f"{math.floor(value * 100) / 100:.2f}"
    return f"{value:.12g}" if name in ("energy", "cut", "maximum") else f"{value:.{7 if is_key else 6}g}"


def _summarised(result: xr.Dataset) -> xr.Dataset:
    """A training curve stands as its value at the update that was kept."""
    if (
        "update" not in result.dims
        or "layer" in result.dims
        or "best_update" not in result
        or result["best_update"].ndim
    ):
        return result
    return result.sel(update=result["best_update"].item(), method="nearest", drop=True)


def _as_table(result: xr.Dataset) -> list[str]:
    keys = _keys(result)
    names = [str(name) for name, variable in result.variables.items() if set(variable.dims) <= set(keys)]
    leading = keys + [name for name in ("kT",) if name in names and name not in keys]
    shown = [name for name in _SHOWN.get(result.attrs.get("kind", ""), names) if name in names]
    shown = [
        name
        for name in shown
        if name not in (*leading, *_UNSHOWN) and name.removesuffix("_err") not in set(names) - {name}
    ]
    if "status" in names and (result["status"] == EXACT).all():
        shown = [name for name in shown if name not in ("log_z_lower", "rounds")]
    if "is_bound" in shown and not result["is_bound"].any():
        shown.remove("is_bound")
    shown.sort(key=lambda name: _LAST.index(name) + 1 if name in _LAST else 0)
    if not shown or math.prod(result.sizes[key] for key in keys) > _MOST_ROWS_SHOWN:
        return ["\n".join(map(printable, repr(result).split("\n")))]
    records = list(_records(result, names))

    def column(name: str) -> list[str]:
        heading = printable(_HEADINGS.get(name, name.replace("_", " ")))
        return [heading, *(_cell(record, name, name in leading) for record in records)]

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    return [numbers.table([*map(column, leading)], [*map(column, shown)], width), *_reasons(records, keys)]


def _reasons(records: list[Record], keys: list[str]) -> list[str]:
    places: dict[str, list[str]] = {}
    for record in records:
        if isinstance(reason := record.get("point_error") or record.get("reason"), str) and reason:
            places.setdefault(reason, []).append(", ".join(f"{key} = {_cell(record, key, True)}" for key in keys))
    return [
        printable(f"{'reason' if len(where) == len(records) else '; '.join(where)}: {reason}")
        for reason, where in places.items()
    ]


def _footnotes(result: xr.Dataset) -> list[str]:
    lines = []
    if result.attrs.get("kind") == "ground_state":
        state = result["state"].values
        shown = " ".join(map(str, state.tolist())) if state.size <= _MOST_UNITS_SHOWN else "in --json and --out"
        lines.append(f"state: {shown}")
    if isinstance(remark := result.attrs.get("note"), str):
        lines.append(printable(remark))
    if any(variable.attrs.get("units") == "nats" for variable in result.variables.values()):
        lines.append("Likelihoods and divergences are in nats.")
    summed = "status" in result.variables and (result["status"] == EXACT).all() and "state" not in result
    if "seed" in result.attrs and (not summed or result.attrs.get("kind") == "compare"):
        lines.append(f"seed: {result.attrs['seed']}")
    return lines


def report(result: xr.Dataset, title: str, *, as_json: bool, states: bool) -> None:
    """Print a result. With `states`, samples are the output, as CSV, and their summary is only a note."""
    if as_json:
        print(_as_json(result))
        return
    below = [*_as_table(_summarised(result)), *_footnotes(result)]
    text = "\n".join([*map(printable, title.split("\n")), "", below[0], *[""] * (len(below) > 1), *below[1:]])
    if states and result.attrs.get("kind") == "sample":
        note(text)
        if not is_withheld(result):
            write_csv(result, sys.stdout)
    else:
        print(text)
