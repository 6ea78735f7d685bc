"""The rows of a table of text, read in blocks whose size does not depend on the file's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from boltzsim.core.errors import InputError
from boltzsim.io.source import blocks, comma_hint, line_error, shorten
from boltzsim.io.table_layout import BLANKS, NOTHING, VALUES, Layout, is_comment

Namer = Callable[[int], str]
_HOW_TO_DROP = "drop= or --drop leaves a column out"


def row_blocks(
    text: str, layout: Layout, columns: list[int], name_of: Namer
) -> Iterator[tuple[np.ndarray, Sequence[int]]]:
    """Blocks of the values in `columns`, NaN where one is missing, each with the numbers of its lines."""
    padding = f"{layout.cells.separator} \t"
    for block, first in blocks(text, layout.first.start, layout.first.number):
        if (digits := _single_digits(block, layout)) is not None:
            yield digits[:, columns], range(first, first + len(digits))
            continue
        lines = [line.rstrip(padding) for line in block.split("\n")]
        if kept := [k for k, line in enumerate(lines) if line and not (line[0] == "#" and is_comment(line))]:
            numbers = range(first, first + len(kept)) if kept[-1] == len(kept) - 1 else [first + k for k in kept]
            cells = _cells([lines[k] for k in kept], numbers, layout, columns, name_of)[:, columns]
            yield (
                _values(cells, numbers, layout, lambda k: name_of(columns[k])) if cells.dtype == object else cells,
                numbers,
            )


def _single_digits(block: str, layout: Layout) -> np.ndarray | None:
    """The usual file, in which every cell is one digit, needs no parsing."""
    template = np.frombuffer(f"{layout.cells.separator.join('0' * layout.width)}\n".encode(), np.uint8)
    characters = np.frombuffer((block.removesuffix("\n") + "\n").encode(), np.uint8)
    if len(characters) % len(template):
        return None
    differences = characters.reshape(-1, len(template)) - template
    if (differences > np.where(template == ord("0"), 9, 0).astype(np.uint8)).any():
        return None
    return differences[:, : -1 : len(layout.cells.separator) + 1]


def _cells(lines: list[str], numbers: Sequence[int], layout: Layout, columns: list[int], name_of: Namer) -> np.ndarray:
    """Numbers if all cells are, and else text. Not by `pandas.read_csv`, which pads short rows and is slow if wide."""
    separator, width = layout.cells.separator, layout.width
    if (digits := _single_digits("\n".join(lines), layout)) is not None:
        return digits
    for kind in (float, object) if separator != NOTHING else ():
        with suppress(ValueError):
            table = np.loadtxt(lines, kind, None, None if separator == BLANKS else separator, quotechar='"', ndmin=2)
            if table.shape == (len(lines), width):
                return table
    rows = list(map(layout.cells.split, lines))
    for row, line, number in zip(rows, lines, numbers, strict=True):
        if not columns[-1] < len(row) <= width:
            lacking = f", so column {name_of(len(row))} is missing; {_HOW_TO_DROP}" if len(row) < width else ""
            hint = "; if it is a title, skip_lines= or --skip-lines passes over it" * (number == layout.first.number)
            hint += "; a quoted cell must not run over several lines" * (line.count('"') % 2)
            raise line_error(number, line, f"it has {len(row)} values where the table has {width}{lacking}{hint}")
    return np.array([row[: columns[-1] + 1] for row in rows], object)


def _values(cells: np.ndarray, numbers: Sequence[int], layout: Layout, name_of: Namer) -> np.ndarray:
    """Each distinct spelling is read once."""
    codes, spellings = pd.factorize(cells.ravel())
    values = [layout.cells.value(cell.strip(' \t"')) for cell in spellings]
    if None in values:
        row, column = divmod(int(np.argmax(codes == values.index(None))), cells.shape[1])
        cell = shorten(cells[row, column].strip())
        problem = f"is {cell!r}, not {VALUES}{comma_hint(*cell.split())}; {_HOW_TO_DROP}"
        raise InputError(f"line {numbers[row]}, column {name_of(column)} {problem}")
    return np.array(values)[codes].reshape(cells.shape)
