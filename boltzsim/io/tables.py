"""The rows of a table of text, read in blocks whose size does not depend on the file's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from boltzsim.core.errors import InputError
from boltzsim.io.source import blocks, line_error, shorten
from boltzsim.io.table_layout import BLANKS, NOTHING, Layout, is_comment


def row_blocks(
    text: str, layout: Layout, columns: list[int], name_of: Callable[[int], str]
) -> Iterator[tuple[np.ndarray, Sequence[int]]]:
    """Blocks of the values in `columns`, NaN where one is missing, each with the numbers of its lines."""
    separator = layout.cells.separator
    padding = f"{separator} \t"
    for block, first in blocks(text, layout.first.start, layout.first.number):
        if (digits := _single_digits(block, layout)) is not None:
            yield digits[:, columns], range(first, first + len(digits))
            continue
        lines = [line.rstrip(padding) for line in block.split("\n")]
        kept = [k for k, line in enumerate(lines) if line and not (line[0] == "#" and is_comment(line))]
        if not kept:
            continue
        lines = [lines[k] for k in kept]
        numbers = range(first, first + len(kept)) if kept[-1] == len(kept) - 1 else [first + k for k in kept]
        values = _in_bulk("\n".join(lines), layout, columns)
        if values is None or values.shape != (len(lines), layout.width):
            yield _cell_by_cell(lines, numbers, layout, columns, name_of), numbers
        else:
            yield values[:, columns], numbers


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


def _in_bulk(block: str, layout: Layout, columns: list[int]) -> np.ndarray | None:
    separator = layout.cells.separator
    if separator == NOTHING:
        return _single_digits(block.replace(" ", ""), layout)
    if (digits := _single_digits(block, layout)) is not None:
        return digits
    if layout.cells.decimal_comma:
        block = block.replace(",", ".")
    if "e" in block or "E" in block:
        block = block.lower().replace("true", " 1 ").replace("false", " 0 ")
    unread: dict[int | str, Callable[[str], int]] = dict.fromkeys(set(range(layout.width)) - set(columns), len)
    delimiter = None if separator == BLANKS else separator
    with suppress(ValueError):
        return np.loadtxt(
            block.split("\n"), comments=None, delimiter=delimiter, converters=unread or None, quotechar='"', ndmin=2
        )
    return None


def _cell_by_cell(
    lines: list[str], numbers: Sequence[int], layout: Layout, columns: list[int], name_of: Callable[[int], str]
) -> np.ndarray:
    """The slow way, which finds the place of an error."""
    rows = np.full((len(lines), len(columns)), np.nan)
    for row, line, number in zip(rows, lines, numbers, strict=True):
        cells = layout.cells.split(line)
        if len(cells) > layout.width or len(cells) <= columns[-1]:
            lacking = f", so column {name_of(len(cells))} is missing" if len(cells) < layout.width else ""
            hint = "; if it is a title, skip_lines= or --skip-lines passes over it" * (number == layout.first.number)
            raise line_error(
                number, line, f"it has {len(cells)} values where the table has {layout.width}{lacking}{hint}"
            )
        for place, column in enumerate(columns):
            if (value := layout.cells.value(cells[column])) is None:
                raise InputError(
                    f"line {number}, column {name_of(column)} is {shorten(cells[column])!r}, not 0/1, ±1 or "
                    "true/false; drop= or --drop leaves a column out"
                )
            row[place] = value
    return rows
