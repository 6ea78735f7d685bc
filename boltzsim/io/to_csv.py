"""Results as CSV."""

import gzip
import math
import re
from collections.abc import Sequence
from typing import Any, TextIO

import pandas as pd
import xarray as xr

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.storage import PathLike, as_path, atomic_path

# Variables that have one value for each point of a result, in the order in which they are trusted to.
_PER_POINT = ("point_seed", "status")


def main_dimensions(result: xr.Dataset) -> list[str]:
    """Those along which a result has one estimate, draw or record for each entry."""
    variables = [variable for variable in result.data_vars.values() if "unit" not in variable.dims]
    if marked := [result[name] for name in _PER_POINT if name in result.variables]:
        widest = max(marked, key=lambda variable: variable.ndim).dims
    else:
        widest = max((variable.dims for variable in variables), key=len, default=())
    dims = [*widest, *(variable.dims[0] for variable in variables if variable.dims[:1] in [("kT",), ("layer",)])]
    return list(dict.fromkeys(map(str, dims)))


def to_csv(result: xr.Dataset | xr.DataArray, path: PathLike, variables: str | Sequence[str] | None = None) -> None:
    """Write a result as a table, whole or not at all: a row for each point, and a column for each variable.

    By default the table has the variables that lie along the result's main dimensions, such as `kT`; `variables` names
    others, such as "unit_mean". "state" alone, the default for `sample` and `recall`, gives a column for each unit,
    which `read_data` reads back. A label that a spreadsheet would run as a formula gets an apostrophe in front, and a
    withheld value is an empty cell. A name that ends in ".gz" is packed.
    """
    if isinstance(result, xr.DataArray):
        variables = str(result.name or "value")
        result = result.reset_coords(drop=True).to_dataset(name=variables)
    if not isinstance(result, xr.Dataset):
        raise InputError(f"to_csv takes a Dataset or a DataArray, and then the path; got {type(result).__name__}")
    opener: Any = gzip.open if as_path(path).suffix.lower() == ".gz" else open
    with atomic_path(path) as temporary, opener(temporary, "wt", encoding="utf-8", newline="") as file:
        write_csv(result, file, variables)


def write_csv(result: xr.Dataset, file: TextIO, variables: str | Sequence[str] | None = None) -> None:
    if variables is None:
        main = {"unit"} if result.attrs.get("kind") == "ground_state" else set(main_dimensions(result))
        names = [str(name) for name, variable in result.data_vars.items() if set(variable.dims) <= main]
        names = ["state"] if result.attrs.get("kind") in ("sample", "recall") else names or list(map(str, result))
    else:
        names = [variables] if isinstance(variables, str) else list(variables)
    if not names or any(name not in result.variables for name in names):
        raise InputError(f"cannot export {names}; the result has {list(result.data_vars)}")
    chosen = result[names]
    wide = names == ["state"] and "unit" in chosen.dims
    cell_bytes = 4 if wide else 16 * (len(chosen.variables) + len(chosen.dims))
    require_memory(math.prod(chosen.sizes.values()) * cell_bytes, "the table", "pick fewer variables, or a part")
    table = _wide_table(chosen["state"]) if wide else _long_table(chosen)
    for place in (place for place, kind in enumerate(table.dtypes) if kind.kind not in "biuf"):
        table.isetitem(place, table.iloc[:, place].map(_as_text))
    table.rename(columns=_as_text).to_csv(file, index=False, lineterminator="\n")


def _as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    # A bare carriage return is not quoted, and would start a row.
    text = value.replace("\r", "\n")
    return f"'{text}" if re.match(r"\s*[-=+@]|[\t\n]", text) else text


def _long_table(chosen: xr.Dataset) -> pd.DataFrame:
    if not chosen.dims:
        return _long_table(chosen.expand_dims("the only row")).drop(columns="the only row")
    table = chosen.to_dataframe().reset_index()
    first = [name for name in table.columns if name in chosen.dims or name == "kT"]
    return table[first + [name for name in table.columns if name not in first]]


def _wide_table(state: xr.DataArray) -> pd.DataFrame:
    state = (state if state.ndim > 1 else state.expand_dims("sample")).transpose(..., "unit")
    rows = pd.MultiIndex.from_product([state[dim].values for dim in state.dims[:-1]], names=state.dims[:-1])
    table = pd.DataFrame(state.values.reshape(len(rows), -1), columns=state["unit"].values)
    if "padding" in state.attrs:
        table = table.astype("Int8").mask(table == state.attrs["padding"])
    return pd.concat([rows.to_frame(index=False), table], axis=1)[table.notna().any(axis=1)]
