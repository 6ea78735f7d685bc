"""How a table of text is laid out, judged from its top: the separator, titles, the header and row names."""

import csv
import math
import re
from collections.abc import Callable
from itertools import dropwhile, pairwise
from statistics import multimode
from typing import NamedTuple

from boltzsim.core.errors import InputError
from boltzsim.io.source import Line, comma_hint, filled_lines, parse_number

_LINES_JUDGED = 200
_CHARACTERS_JUDGED = 10**6
_EXAMPLES = 20
# Row names are looked for this far from either side.
_OUTER_COLUMNS = 10
_ENOUGH_TO_DIFFER = 8
VALUES = "0/1, ±1, true/false, yes/no, y/n or t/f"
# Words that can also head a column, each with its opposite.
_NAME_LIKE = {"yes": "no", "y": "n", "t": "f", "no": "yes", "n": "y", "f": "t"}
_WORDS = dict.fromkeys(["true", "yes", "y", "t"], 1.0) | dict.fromkeys(["false", "no", "n", "f"], 0.0)
_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "?", ".")
_ROW_NAME = re.compile(r"(?i)|#|rownames|row[ ._]?(names?|id|number|num|no)?|index|idx|id|sample|cue|unnamed: 0")
_SAMPLER_INDEX = ["chain", "draw"]
_BINARY = (-1, 0, 1)
# Separators beside single characters: any run of blanks, and none between the digits.
BLANKS, NOTHING = " ", ""


def is_comment(line: str) -> bool:
    """Not every line that starts with "#": a spreadsheet writes "#N/A" and "###" into cells."""
    return line.startswith("# ") or line == "#"


class Cells(NamedTuple):
    """How lines split into cells, and how cells read."""

    separator: str
    decimal_comma: bool = False

    def split(self, line: str) -> list[str]:
        """The cells of a line, less the empty ones at its end."""
        if self.separator == NOTHING:
            return list(line.strip())
        if self.separator == BLANKS:
            line = line.replace("\t", " ").strip()
        try:
            row = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
        except csv.Error:
            return [line]
        return list(dropwhile(lambda cell: not cell, map(str.strip, reversed(row))))[::-1]

    def value(self, cell: str) -> float | None:
        """NaN for a missing value, and None for text."""
        number = cell.replace(",", ".") if self.decimal_comma else cell
        return math.nan if cell.lower() in _MISSING else _WORDS.get(cell.lower(), parse_number(number))


class Layout(NamedTuple):
    cells: Cells
    first: Line
    width: int
    names: list[str] | None
    row_names: list[int]


def find_layout(text: str, skip_lines: int, header_line: int | None, levels: bool) -> Layout:
    """`levels` says that the values are not binary. `header_line` is the header's number, 0 for none, or None."""
    top = _top_lines(text, skip_lines, header_line or 0)
    body = [line for line in top if line.number != header_line and not is_comment(line.text)]
    if not body:
        raise InputError("there are no rows of data")
    # Titles come first, so the later lines with values show what a row is like.
    valued = [line for line in body if re.search(rf"(?i)\d|\b({'|'.join(_WORDS)})\b", line.text)] or body[-1:]
    later = valued[len(valued) // 2 :][-_EXAMPLES:]
    cells = _choose_cells([top[line] for line in later], levels)
    rows = {line: cells.split(top[line]) for line in body}
    with_values = [rows[line] for line in valued[-_EXAMPLES:] if any(cells.value(c) is not None for c in rows[line])]
    width = max(multimode(map(len, with_values or rows.values())))
    examples = [rows[line] for line in later]

    is_data = _data_test(examples if len(body) > 1 else [], cells, width)
    if not (data := list(dropwhile(lambda line: not is_data(rows[line]), body))):
        raise body[-1].error(f"expected values ({VALUES}), but there is no row of them up to here")
    has_header = any(len(row) >= width for line, row in rows.items() if line.number == data[0].number - 1)
    may_be_header = header_line is None and not has_header and any(row[0] for row in examples if row)
    if may_be_header and _is_numbered_header(rows[data[0]], cells, data[0], levels):
        if len(data) == 1:
            raise data[0].error("this numbers the columns, and no row of values follows" + comma_hint(*rows[data[0]]))
        header_line = data.pop(0).number

    above = {line: _header_cells(written, cells) for line, written in top.items() if line.number < data[0].number}
    outer = [k for k in range(width) if min(k, width - 1 - k) < _OUTER_COLUMNS]
    columns = {k: [rows[line][k] if k < len(rows[line]) else "" for line in data] for k in outer}
    names = _names(above, header_line, width, any(cells.value(cell) not in _BINARY for cell in columns[0]), cells)
    row_names = [k for k in outer if _names_rows(columns[k], names[k] if names else None, cells, levels)]
    row_names += [0, 1] if names and names[:2] == _SAMPLER_INDEX else []
    return Layout(cells, data[0], len(names) if names else width, names, row_names)


def _top_lines(text: str, skip_lines: int, header_line: int) -> dict[Line, str]:
    """The lines to judge by, each also as it is written, since a leading tab is an empty cell."""
    top, count = {}, 0
    for line in filled_lines(text):
        if line.number == header_line or (line.number > max(skip_lines, header_line) and line.text.strip(",;|\t ")):
            top[line] = text[line.start : line.end].rstrip("\n")
            count += not is_comment(line.text)
            if count == _LINES_JUDGED or (count > _ENOUGH_TO_DIFFER and line.end > _CHARACTERS_JUDGED):
                break
    return top


def _choose_cells(lines: list[str], levels: bool) -> Cells:
    """The separator under which most cells are values."""

    def share_of_values(cells: Cells) -> float:
        values = [cells.value(cell) is not None for line in lines for cell in cells.split(line[:2000])]
        return sum(values) / max(len(values), 1)

    if 2 * sum(bool(re.fullmatch("[01]{2,}", line.strip())) for line in lines) > len(lines):
        return Cells(NOTHING)
    # Between tabs, "1,000" could also be a thousand.
    options = [Cells("\t", not levels), Cells(";", True), Cells(","), Cells("|")]
    present = [cells for cells in options if 2 * sum(cells.separator in line.strip() for line in lines) >= len(lines)]
    return max([*present, Cells(BLANKS)], key=share_of_values)


def _data_test(examples: list[list[str]], cells: Cells, width: int) -> Callable[[list[str]], bool]:
    """Whether a line starts the data. A damaged first row must count, or it would be skipped as a title."""
    filled = [[row[k] for row in examples if k < len(row) and row[k]] for k in range(width)]
    share_of_text = [sum(cells.value(c) is None for c in column) / len(column) if column else 1 for column in filled]
    text = {k for k, share in enumerate(share_of_text) if examples and share >= 0.5}
    words = {cell.lower() for k, column in enumerate(filled) if k not in text for cell in column} & set(_WORDS)
    unused = {word for word, opposite in _NAME_LIKE.items() if not words & {word, opposite}}

    def is_data(row: list[str]) -> bool:
        if cells.separator == NOTHING:
            return 2 * sum(cell in "01" for cell in row) >= len(row) and row[0] != "#"
        judged = [cell for k, cell in enumerate(row) if cell and k not in text]
        # A word that the rows do not use, such as the y of `x,y`, is a name beside other names or above numbers.
        names = unused if (examples and not words) or None in map(cells.value, judged) else ()
        values = [None if cell.lower() in names else cells.value(cell) for cell in judged]
        if not (count := len(values) - values.count(None)):
            return False
        return 2 * count > len(values) or (2 * count == len(values) if len(row) == width else values[0] in _BINARY)

    return is_data


def _is_numbered_header(row: list[str], cells: Cells, line: Line, levels: bool) -> bool:
    """Whether a line of numbers names the columns, as `0,1,2,3` from pandas or `id,1990,1995` do."""
    values = [cells.value(cell) for cell in row]
    numbers = [value for value in values if value is not None and value.is_integer()]
    if len(set(row)) < len(row) or not numbers or cells.separator == NOTHING:
        return False
    counts = numbers[0] in (0, 1) and all(b == a + 1 for a, b in pairwise(numbers))
    if _ROW_NAME.fullmatch(row[0]) and len(numbers) == len(row) - 1 and (row[0] or counts):
        return True
    if row[:2] == _SAMPLER_INDEX:
        return True
    unlike_data = sum(value not in _BINARY for value in numbers)
    if counts and len(numbers) == len(row) > 2 and (levels or unlike_data == 1):
        raise line.error(
            f"either a header or a row of data that is not binary; say which with header_line={line.number} or 0"
        )
    return not levels and unlike_data > 1 and all(value is None or value.is_integer() for value in values)


def _header_cells(line: str, cells: Cells) -> list[str]:
    """NumPy writes a header as a comment. Above digits with no separator, names need one."""
    line = line.removeprefix("# ")
    return re.split(r"[,;\s]+", line.strip()) if cells.separator == NOTHING else cells.split(line)


def _names(
    above: dict[Line, list[str]], header_line: int | None, width: int, may_be_unnamed: bool, cells: Cells
) -> list[str] | None:
    """The column names. R leaves out the one over the row names; names past `width` are over empty columns."""

    def fitted(names: list[str]) -> list[str] | None:
        if len(names) == width - 1 and may_be_unnamed and names:
            return ["", *names]
        return names if len(names) == width else None

    if header_line is not None:
        found = [line for line in above if line.number == header_line]
        if header_line and not found:
            raise InputError(f"header_line is {header_line}, but that line is blank")
    else:
        last = list(above)[-1:]
        split = [line for line in last if cells.separator not in (BLANKS, NOTHING)]
        found = [line for line, names in above.items() if fitted(names) and 2 * names[1:].count("") < width]
        found = [line for line in found if not is_comment(line.text)] or [line for line in last if line in found]
        found = [line for line in found if len(set(above[line])) == len(above[line])] or found
        found = [line for line in found if line.number >= found[-1].number - 1]
        found = [line for line in split if len(above[line]) > width and not is_comment(line.text)] or found
        found = found or [line for line in split if len(above[line]) > 2 and all(map(str.isidentifier, above[line]))]
    if len(found) > 1:
        numbers = " and ".join(str(line.number) for line in found[-2:])
        raise InputError(f"lines {numbers} could each be the header; say which with header_line= or --header-line")
    if not found:
        return None
    names = above[found[0]]
    if len(names) < width and not fitted(names):
        raise found[0].error(f"it names {len(names)} columns, but the rows have {width}; header_line=0 ignores it")
    return fitted(names) or names


def _names_rows(column: list[str], name: str | None, cells: Cells, levels: bool) -> bool:
    """Whether a column numbers or names the rows, by its name or because no two rows agree in it."""
    values = [cells.value(cell) for cell in column]
    if name is not None and _ROW_NAME.fullmatch(name):
        not_binary = sum(value not in _BINARY for value in values)
        return len(set(column)) == len(column) or 2 * not_binary > len(column)
    if None in values and all(cells.value(cell) is None or cell.lower() in list("yntf") for cell in column):
        return len(set(column)) == len(column) > 2
    numbers = [value for value in values if value is not None and value.is_integer()]
    if len(numbers) < max(len(values), 3) or cells.separator == NOTHING:
        return False
    counts_up = numbers[-1] > 1 and all(b == a + 1 for a, b in pairwise(numbers))
    return counts_up or (not levels and len(set(numbers)) == len(numbers) >= _ENOUGH_TO_DIFFER)
