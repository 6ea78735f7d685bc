"""`read_data`: binary data sets from tables of text and from files of arrays."""

from collections.abc import Callable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from boltzsim.core.arguments import one_of, real_number, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import generator
from boltzsim.core.storage import PathLike, as_path
from boltzsim.io import arrays, hdf5_arrays
from boltzsim.io.array_types import Arrays
from boltzsim.io.orientation import Custom, as_rows
from boltzsim.io.source import HDF5_MAGIC, as_text, naming, read_bytes, suffix_of
from boltzsim.io.table_layout import find_layout
from boltzsim.io.tables import row_blocks
from boltzsim.models.data import Place, require_binary
from boltzsim.models.parameters import unit_labels

Binarise = Callable[[np.ndarray, Place], np.ndarray]
Names = list[Any] | None

_CUSTOMS: dict[Any, Custom] = {
    arrays.mat_arrays: "matlab",
    arrays.idx_arrays: "idx",
    arrays.matrix_market_arrays: "none",
}
_ENTRIES_AT_ONCE = 2**22
_HOW_TO_BINARISE = (
    "to binarise levels, give threshold=T (on above T), or draw=MAX with a seed (on with the probability level / MAX); "
    "drop= leaves a column out. The command line has --threshold, --draw and --drop"
)


def read_data(
    path: PathLike,
    *,
    array: str | None = None,
    orientation: str | None = None,
    threshold: float | None = None,
    draw: float | None = None,
    seed: int | None = None,
    drop: str | int | Sequence[str | int] = (),
    header_line: int | None = None,
    skip_lines: int = 0,
    encoding: str = "utf-8-sig",
) -> Any:
    """Read binary data, one sample a row, as int8: a DataFrame if the file names its columns, else an array.

    The file, gzipped or not, is a table of text, `.npy`, `.npz`, `.mat`, HDF5, Matrix Market, IDX, or a saved result of
    `sample`. Values are 0/1, ±1, true/false, yes/no, y/n or t/f, and ±1 stays ±1. Titles, blank rows and a column that
    numbers or names the rows are skipped.

    `array` names one of several arrays. `orientation` says whether the samples are the file's "rows" (the first axis)
    or "columns" (the last); it is needed where the shape leaves that unclear. Images are flattened in C order.

    Other values are refused unless `threshold` (1 above it) or `draw` is given: the level that stands for probability
    1, such as 255, with a `seed`. `drop` leaves out columns, by name or by number from 1. `header_line` is the line of
    the column names, or 0 for none, where the file leaves that unclear. `skip_lines` passes over lines at the top that
    look like data. `encoding` is that of a text file.
    """
    path = as_path(path)
    if orientation is not None:
        one_of(orientation, "orientation", ("rows", "columns"))
    if header_line is not None:
        header_line = whole_number(header_line, "header_line", 0)
    binarise = _binariser(threshold, draw, seed)
    dropped = [drop] if isinstance(drop, str) or not np.iterable(drop) else list(drop)
    with naming(path):
        raw = read_bytes(path)
    stored = _stored_states(path) if raw == HDF5_MAGIC and not hdf5_arrays.is_foreign(path) else None
    with naming(path):
        if stored is not None:
            rows, names = _from_array(*stored, dropped, binarise)
        elif raw == HDF5_MAGIC:
            with hdf5_arrays.opened(path) as file:
                values = _pick(hdf5_arrays.numeric_arrays(file), array)
            rows, names = _from_array(as_rows(values, orientation, "none"), None, dropped, binarise)
        elif reader := arrays.array_reader(raw, suffix_of(path)):
            values = as_rows(_pick(reader(raw), array), orientation, _CUSTOMS.get(reader, "numpy"))
            rows, names = _from_array(values, None, dropped, binarise)
        else:
            if array is not None:
                raise InputError("array= is for .npz, .mat and HDF5 files, and this is text")
            text, raw = as_text(raw, encoding), b""
            rows, names = _from_text(text, whole_number(skip_lines, "skip_lines", 0), header_line, dropped, binarise)
            if orientation == "columns":
                rows, names = np.ascontiguousarray(rows.T), None
        if names is None or names == list(range(len(names))):
            return rows
        labels = unit_labels(names, rows.shape[1])
    return pd.DataFrame(rows, columns=list(labels or ()), copy=False)


def _binariser(threshold: float | None, draw: float | None, seed: int | None) -> Binarise | None:
    """Turns successive blocks of levels into booleans, the same however the rows are cut into blocks."""
    if threshold is None and draw is None:
        return None
    if threshold is not None and draw is not None:
        raise InputError("give threshold or draw, not both")
    if draw is not None and (isinstance(draw, bool) or seed is None or real_number(draw, "draw") <= 0):
        raise InputError("draw is the level that stands for probability 1, and needs a seed: draw=255, seed=0")
    cut = real_number(threshold or 0, "threshold")
    rng = generator(whole_number(seed or 0, "seed", 0))

    def binarise(levels: np.ndarray, place: Place) -> np.ndarray:
        allowed = np.isfinite(levels) if draw is None else (levels >= 0) & (levels <= draw)
        if not allowed.all():
            cell = divmod(int(np.argmin(allowed)), levels.shape[1])
            expected = "a finite number" if draw is None else f"a level from 0 to draw={draw:g}"
            raise InputError(
                f"{place(*cell)} is {'missing' if np.isnan(levels[cell]) else levels[cell]}, not {expected}"
            )
        return levels > cut if draw is None else rng.random(levels.shape) * draw < levels

    return binarise


def _as_int8(values: np.ndarray, place: Place, binarise: Binarise | None, note: str = "") -> np.ndarray:
    if binarise:
        return binarise(values, place).view(np.int8)
    require_binary(values, "the data", place, note + _HOW_TO_BINARISE)
    return np.array(values, np.int8, order="C")


def _in_one_coding(rows: np.ndarray, place: Place) -> np.ndarray:
    """Blocks that are each binary may still mix 0/1 with ±1."""
    if rows.min() < 0:
        require_binary(rows, "the data", place, _HOW_TO_BINARISE)
    return rows


def _kept_columns(width: int, names: Names, dropped: list[Any], row_names: Sequence[int] = ()) -> list[int]:
    left_out = set(row_names)
    for column in dropped:
        if isinstance(column, str) and names and column in map(str, names):
            left_out |= {k for k, name in enumerate(names) if str(name) == column}
        elif str(column).isdecimal() and 1 <= int(column) <= width:
            left_out.add(int(column) - 1)
        else:
            raise InputError(f"there is no column {column!r} to drop; give a name, or a number from 1 to {width}")
    if len(left_out) == width:
        raise InputError("no column holds binary values, once row names and dropped columns are left out")
    return [k for k in range(width) if k not in left_out]


def _from_text(
    text: str, skip_lines: int, header_line: int | None, dropped: list[Any], binarise: Binarise | None
) -> tuple[np.ndarray, Names]:
    layout = find_layout(text, skip_lines, header_line, levels=binarise is not None)
    columns = _kept_columns(layout.width, layout.names, dropped, layout.row_names)

    def name_of(column: int) -> str:
        return repr(layout.names[column]) if layout.names else str(column + 1)

    def place_in(lines: list[Sequence[int]]) -> Place:
        return lambda row, column: f"line {next(islice(chain(*lines), row, None))}, column {name_of(columns[column])}"

    has_commas = layout.cells.decimal_comma and text.find(",", layout.first.start) >= 0
    note = "a comma in a number was read as a decimal comma; " * has_commas
    parts, lines = [], []
    for values, numbers in row_blocks(text, layout, columns, name_of):
        parts.append(_as_int8(values, place_in([numbers]), binarise, note))
        lines.append(numbers)
    rows = _in_one_coding(np.concatenate(parts), place_in(lines))
    if layout.names is None:
        return rows, None
    names = [layout.names[k] or f"column {k + 1}" for k in columns]
    numbered = all(name.isascii() and name.isdecimal() and len(name) < 19 and name == str(int(name)) for name in names)
    return rows, list(map(int, names)) if numbered else names


def _pick(arrays: Arrays, name: str | None) -> Any:
    if not arrays:
        raise InputError("the file holds no array of numbers; cell arrays, structs and text are not read")
    if name is None and len(arrays) == 1:
        return next(iter(arrays.values()))()
    if name not in arrays:
        held = "one array, with no name" if "" in arrays else f"the arrays {list(arrays)[:20]}"
        raise InputError(f"the file holds {held}" + ("; pick one with array= or --array" if len(arrays) > 1 else ""))
    return arrays[name]()


def _from_array(values: Any, names: Names, dropped: list[Any], binarise: Binarise | None) -> tuple[np.ndarray, Names]:
    columns = _kept_columns(values.shape[1], names, dropped)
    values = values[:, columns] if dropped else values

    def place_from(start: int) -> Place:
        return lambda row, column: f"sample {start + row + 1}, column {columns[column] + 1}"

    step = max(1, _ENTRIES_AT_ONCE // len(columns))
    rows = np.empty(values.shape, np.int8)
    for start in range(0, len(rows), step):
        block = values[start : start + step]
        rows[start : start + step] = _as_int8(
            block.toarray() if sp.issparse(block) else block, place_from(start), binarise
        )
    return _in_one_coding(rows, place_from(0)), names and [names[k] for k in columns]


def _stored_states(path: Path) -> tuple[np.ndarray, Names]:
    from boltzsim.io.load import load

    result = load(path, "result")
    if "state" not in result or result.sizes.get("kT", 1) > 1:
        raise InputError(f"{path} is not a data set: that would be the states from `sample`, at one kT")
    states = result["state"].transpose(..., "unit")
    return states.values.reshape(-1, states.sizes["unit"]), states["unit"].values.tolist()
