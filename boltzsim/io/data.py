"""`read_data`: binary data sets from tables of text and from files of arrays."""

from collections.abc import Callable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from boltzsim.core.arguments import one_of, real_number, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import generator
from boltzsim.core.storage import PathLike, as_path
from boltzsim.io.arrays import Arrays, array_reader, mat_arrays
from boltzsim.io.source import HDF5_MAGIC, as_text, naming, read_bytes, suffix_of
from boltzsim.io.table_layout import find_layout
from boltzsim.io.tables import row_blocks
from boltzsim.models.data import Place, require_binary
from boltzsim.models.parameters import unit_labels

Binarise = Callable[[np.ndarray, Place], np.ndarray]
Names = list[Any] | None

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

    The file, gzipped or not, is a table of text, `.npy`, `.npz`, `.mat`, IDX, or a saved result of `sample`. Values are
    0/1, ±1 or true/false, and ±1 stays ±1. Titles, blank rows and a column that numbers or names the rows are skipped.

    `array` names one of several arrays. `orientation` says whether the samples are the file's "rows" or "columns"; it
    is needed for a `.mat` array that is wider than it is tall. Images are flattened in C order.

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
    stored = _stored_states(path) if raw == HDF5_MAGIC else None
    with naming(path):
        if stored is not None:
            rows, names = _from_array(*stored, dropped, binarise)
        elif reader := array_reader(raw, suffix_of(path)):
            values = _oriented(_pick(reader(raw), array), orientation, reader is mat_arrays)
            rows, names = _from_array(values, None, dropped, binarise)
        else:
            if array is not None:
                raise InputError("array= is for .npz and .mat files, and this is text")
            text, raw = as_text(raw, encoding), b""
            rows, names = _from_text(text, whole_number(skip_lines, "skip_lines", 0), header_line, dropped, binarise)
            if orientation == "columns":
                rows, names = np.ascontiguousarray(rows.T), None
        if names is None or names == list(range(len(names))):
            return rows
        labels = unit_labels(names, rows.shape[1])
    import pandas as pd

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


def _as_int8(values: np.ndarray, place: Place, binarise: Binarise | None) -> np.ndarray:
    if binarise:
        return binarise(values, place).view(np.int8)
    require_binary(values, "the data", place, _HOW_TO_BINARISE)
    return np.array(values, np.int8, order="C")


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
        raise InputError("no column holds 0/1, ±1 or true/false, once row names and dropped columns are left out")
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

    parts, lines = [], []
    for values, numbers in row_blocks(text, layout, columns, name_of):
        parts.append(_as_int8(values, place_in([numbers]), binarise))
        lines.append(numbers)
    rows = np.concatenate(parts)
    if rows.min() < 0:
        require_binary(rows, "the data", place_in(lines), _HOW_TO_BINARISE)
    if layout.names is None:
        return rows, None
    names = [layout.names[k] or f"column {k + 1}" for k in columns]
    numbered = all(name.isascii() and name.isdecimal() and len(name) < 19 and name == str(int(name)) for name in names)
    return rows, list(map(int, names)) if numbered else names


def _pick(arrays: Arrays, name: str | None) -> np.ndarray:
    if name is None and len(arrays) == 1:
        return next(iter(arrays.values()))()
    if name not in arrays:
        held = "one array, with no name" if "" in arrays else f"the arrays {list(arrays)[:20]}"
        raise InputError(f"the file holds {held}" + ("; pick one with array= or --array" if len(arrays) > 1 else ""))
    return arrays[name]()


def _oriented(values: np.ndarray, orientation: str | None, from_matlab: bool) -> np.ndarray:
    """Samples as rows. NumPy's custom is rows; MATLAB has none, and a data set is seldom wider than it is long."""
    if values.dtype.kind not in "biuf" or values.size == 0 or values.ndim == 0:
        raise InputError(f"expected rows of numbers, not an array of {values.dtype} with the shape {values.shape}")
    if orientation is None and (values.ndim == 1 or (from_matlab and values.shape[-1] > len(values))):
        raise InputError(
            f"the array has the shape {values.shape}, which leaves unclear where the samples are; "
            "give orientation= or --orientation as 'rows' (the first axis) or 'columns' (the last)"
        )
    if orientation == "columns":
        values = np.moveaxis(np.atleast_2d(values.T).T, -1, 0)
    return values.reshape(len(values), -1)


def _from_array(
    values: np.ndarray, names: Names, dropped: list[Any], binarise: Binarise | None
) -> tuple[np.ndarray, Names]:
    columns = _kept_columns(values.shape[1], names, dropped)
    values = values[:, columns] if dropped else values

    def place_from(start: int) -> Place:
        return lambda row, column: f"sample {start + row + 1}, column {columns[column] + 1}"

    step = max(1, _ENTRIES_AT_ONCE // len(columns)) if binarise else len(values)
    parts = [_as_int8(values[k : k + step], place_from(k), binarise) for k in range(0, len(values), step)]
    return np.ascontiguousarray(np.concatenate(parts)), names and [names[k] for k in columns]


def _stored_states(path: Path) -> tuple[np.ndarray, Names]:
    from boltzsim.io.load import load

    result = load(path, "result")
    if "state" not in result or result.sizes.get("kT", 1) > 1:
        raise InputError(f"{path} is not a data set: that would be the states from `sample`, at one kT")
    states = result["state"].transpose(..., "unit")
    return states.values.reshape(-1, states.sizes["unit"]), states["unit"].values.tolist()
