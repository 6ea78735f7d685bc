"""Results as CSV."""

import math
import re
from typing import Any

import xarray as xr

from boltzsim.errors import InputError
from boltzsim.limits import require_memory
from boltzsim.storage import PathLike, as_path, atomic_path


def _as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r\n]|\s*[-=+@]", value) else value


def _main_variables(result: xr.Dataset) -> list[str]:
    """Samples give their states. Otherwise the summary: what varies along no more than the least detailed variable."""
    if result.attrs.get("kind") in ("sample", "recall"):
        return ["state"]
    least = min((set(variable.dims) for variable in result.data_vars.values()), key=len, default=set())
    if "status" in result.variables:
        least = set(result["status"].dims)
    elif not least:
        least = set(
            min((variable.dims for variable in result.data_vars.values() if variable.dims), key=len, default=())
        )
    return [str(name) for name, variable in result.data_vars.items() if set(variable.dims) <= least]


def to_csv(result: xr.Dataset | xr.DataArray, path: PathLike, variables: str | list[str] | None = None) -> None:
    """Write a result as a table, whole or not at all: a row for each point, and a column for each variable.

    By default the table has the variables that share the result's main dimensions, such as `kT`; `variables` names
    others, such as "unit_mean". "state" alone gives a column for each unit, which `read_data` reads back. A label that
    a spreadsheet would run as a formula gets an apostrophe in front, and a withheld value is an empty cell.
    """
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
        variables = list(map(str, result.data_vars))
    if not isinstance(result, xr.Dataset):
        raise InputError(
            f"to_csv takes a result (a Dataset or DataArray) and then the path; got {type(result).__name__}"
        )
    names = _main_variables(result) if variables is None else [variables] if isinstance(variables, str) else variables
    if unknown := [name for name in names if name not in result.variables] or not names:
        raise InputError(f"cannot export {unknown if names else 'nothing'}; the result has {list(result.data_vars)}")
    chosen = result[names]
    wide = names == ["state"] and "unit" in chosen.dims
    n_bytes = math.prod(chosen.sizes.values()) * (4 if wide else 16 * (len(chosen.variables) + len(chosen.dims)))
    require_memory(n_bytes, "the table", "pick fewer variables, or a part of the result")
    table = _wide_table(chosen["state"]) if wide else _long_table(chosen)
    for place in (place for place, kind in enumerate(table.dtypes) if kind.kind not in "biuf"):
        table.isetitem(place, table.iloc[:, place].map(_as_text))
    gzipped = as_path(path).suffix.lower() == ".gz"
    with atomic_path(path) as temporary:
        table.rename(columns=_as_text).to_csv(temporary, index=False, compression="gzip" if gzipped else None)


def _long_table(chosen: xr.Dataset) -> Any:
    if not chosen.dims:
        return _long_table(chosen.expand_dims("__row")).drop(columns="__row")
    table = chosen.to_dataframe().reset_index()
    first = [name for name in table.columns if name in chosen.dims or name == "kT"]
    return table[first + [name for name in table.columns if name not in first]]


def _wide_table(state: xr.DataArray) -> Any:
    import pandas as pd

    state = state.transpose(..., "unit")
    dims = state.dims[:-1]
    rows = pd.MultiIndex.from_product([state[dim].values for dim in dims] or [[0]], names=dims or ["sample"])
    table = pd.DataFrame(state.values.reshape(len(rows), -1), columns=state["unit"].values)
    return pd.concat([rows.to_frame(index=False), table], axis=1)
