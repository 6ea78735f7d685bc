"""Readers of the formats that list one term a line, as `i j value`: qbsolv, Biq Mac, max-cut, Ising and COO."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.io.source import Line, as_text, blocks, comma_hint, filled_lines, first_true, line_error, parse_number
from boltzsim.io.terms import Terms, require_room
from boltzsim.models import EnergyModel
from boltzsim.models.parameters import Labels, unit_labels

# Comments that other tools skip, and that bring the labels and the convention back here.
LABELS_NOTE = "boltzsim labels:"
ISING_NOTE = "# i j J_ij or i i h_i, from 1: E = +sum J_ij s_i s_j + sum h_i s_i"
VARTYPE = r"#[^\n]{0,200}?vartype[:=][ \t]*(\w+)"
CHOICES = """\
An edge list does not state its coding, its sign or its first index, so look them up at its source and give one of:
  --format maxcut      'n m', then 'i j w', from 1:  E = +Σ w s s, with s = ±1 (Gset, Biq Mac's graphs)
  --format biqmac      'n m', then 'i j Q', from 1:  E = +2 Σ Q x x + Σ Q x, with x = 0 or 1 (Biq Mac's QUBOs)
  --format ising       'i j J' and 'i i h', from 1:  E = +Σ J s s + Σ h s, with s = ±1
  --format coo-spin    'i j J' and 'i i h', from 0:  E = +Σ J s s + Σ h s, with s = ±1 (dimod)
  --format coo-binary  'i j Q' and 'i i Q', from 0:  E = +Σ Q x x + Σ Q x, with x = 0 or 1 (dimod)
In Python, that is format=. For the other sign, as in E = -Σ J s s - Σ h s, add negate=True or --negate"""
_COMMENTS = "#%"
_VALUE_NAMES = {"w", "weight", "value", "coupling", "bias"}


class _Listing(NamedTuple):
    """The terms of a file, with the units numbered as they are there, and the line that each came from."""

    pairs: np.ndarray
    values: np.ndarray
    lines: np.ndarray

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        if (row := first_true(wrong)) is not None:
            i, j = self.pairs[row]
            raise line_error(self.lines[row], f"{i:.15g} {j:.15g} {self.values[row]:.15g}", problem)

    def require_units(self, low: int, count: int) -> None:
        outside = np.logical_or(*((self.pairs < low) | (self.pairs >= low + count)).T)
        self.refuse(outside, f"the header numbers the units from {low} to {low + count - 1}")

    def require_count(self, header: Line, promised: int, found: int, what: str) -> None:
        if found != promised:
            cause = "; the file may be truncated" if found < promised else ""
            raise header.error(f"it promises {promised:,} {what}, but the file has {found:,}{cause}")

    def require_each_pair_once(self) -> None:
        """A list that gives both i j and j i may mean their sum or one coupling, and does not say which."""
        low, high = self.pairs.min(axis=1).astype(np.uint64), self.pairs.max(axis=1).astype(np.uint64)
        keys = np.sort(low * np.uint64(2**32 + 1) + high)
        if (keys[1:] != keys[:-1]).all():
            return
        order = np.lexsort((high, low))
        if (k := first_true((np.diff(low[order]) == 0) & (np.diff(high[order]) == 0))) is not None:
            earlier, later = order[k : k + 2]
            problem = f"line {self.lines[earlier]} has the same pair; list each pair once, with its whole value"
            self.refuse(np.arange(len(order)) == later, problem)

    def model(self, text: str, binary: bool, low: int, count: int | None) -> EnergyModel:
        """Units are `count` numbers from `low`. Without a count they are those that occur, so that none is made up."""
        numbers = np.arange(low, low + count, dtype=np.int32) if count else np.unique(self.pairs)
        require_room(len(numbers), len(self.values))
        in_a_row = numbers[0] == low and numbers[-1] == low + len(numbers) - 1
        places = self.pairs - low if in_a_row else np.searchsorted(numbers, self.pairs).astype(np.int32)
        labels = _noted_labels(text, len(numbers))
        if labels is None:
            labels = None if in_a_row else tuple(numbers.tolist())
        elif sorted(labels) == numbers.tolist():
            places = np.argsort(labels)[places]
        single = places[:, 0] == places[:, 1]
        linear = np.bincount(places[single, 0], self.values[single], len(numbers))
        return Terms(binary, linear, places[~single, 0], places[~single, 1], self.values[~single], 0.0, labels).model()


def _noted_labels(text: str, n_units: int) -> Labels:
    if (at := text.find(LABELS_NOTE)) < 0:
        return None
    note = text[at + len(LABELS_NOTE) :].partition("\n")[0]
    try:
        return unit_labels(json.loads(note), n_units)
    except (ValueError, RecursionError) as error:
        raise line_error(text.count("\n", 0, at) + 1, LABELS_NOTE + note, f"{error}; mend or remove it") from None


def _fields(line: str) -> list[str]:
    return re.sub('[,;"]', " ", line.partition("#")[0]).split()


def _first_line(text: str) -> Line:
    """The first line that is neither a comment nor, like a title or `i,j,weight`, made of words alone."""
    for line in filled_lines(text):
        if line.text[0] not in _COMMENTS and any(parse_number(field) is not None for field in _fields(line.text)):
            return line
        if len(names := _fields(line.text)) == 3 and (
            _VALUE_NAMES & {name.lower() for name in names[:2]} or (names[2] in ("i", "j") and "J" in names)
        ):
            raise line.error("the columns must be in the order 'i j value'")
    last = text.rstrip().count("\n") + 1
    raise InputError(f"there is no line of numbers up to the end, on line {last}")


def _counts(header: Line, fields: list[str], size: int, form: str) -> list[int]:
    numbers = [parse_number(field) for field in fields]
    if len(numbers) != size or not all(n is not None and n.is_integer() and n >= 0 for n in numbers):
        raise header.error(f"expected the header {form}")
    counts = [int(number or 0) for number in numbers]
    try:
        require_room(counts[0], 0)
    except InputError as error:
        raise header.error(str(error)) from None
    return counts


def _numbers(lines: list[str], numbers: np.ndarray, width: int, separator: str | None) -> np.ndarray:
    with suppress(ValueError):
        if (table := np.loadtxt(lines, delimiter=separator, quotechar='"', ndmin=2)).shape == (len(lines), width):
            return table
    rows = []
    for line, number in zip(lines, numbers, strict=True):
        fields = line.partition("#")[0].rstrip(f" \t{separator or ''}").split(separator)
        rows.append([parse_number(field.strip(' "')) for field in fields])
        if len(fields) != width or None in rows[-1]:
            form = "three numbers, 'i j value'" if width == 3 else "two numbers, 'i j', as on the first such line"
            raise line_error(number, line, f"expected {form}" + comma_hint(*re.split(r"[;\s]+", line.strip())[2:]))
    return np.array(rows)


def _checked(table: np.ndarray, numbers: np.ndarray) -> _Listing:
    pairs = table[:, :2]
    listing = _Listing(pairs, table[:, 2].copy() if table.shape[1] == 3 else np.ones(len(table)), numbers)
    listing.refuse(~np.isfinite(listing.values), "the value must be finite")
    is_unit = (pairs >= 0) & (pairs < 2**53) & (pairs == np.floor(pairs))
    listing.refuse(~is_unit.all(axis=1), "the first two numbers name units, so they must be whole and not negative")
    return listing._replace(pairs=pairs.astype(np.int32 if pairs.max(initial=0) < 2**31 else np.int64))


def _listing(text: str, start: int, number: int, comments: str = _COMMENTS, unweighted: bool = False) -> _Listing:
    """Every term from the position `start`, where line `number` begins."""
    require_memory(200 * text.count("\n"), "reading the file", "use a smaller model")
    parts = [_checked(np.empty((0, 3)), np.empty(0, np.uint32))]
    width, separator = 0, None
    for block, first in blocks(text, start, number):
        lines = block.split("\n")
        # The empty string is in every string, so blank lines go with the comments.
        if not (kept := [k for k, line in enumerate(lines) if line.lstrip(" \t,;")[:1] not in comments]):
            continue
        if not width:
            example = lines[kept[0]].partition("#")[0]
            width = 2 if unweighted and len(_fields(example)) == 2 else 3
            separator = next((mark for mark in ";," if mark in example), None)
        numbers = first + np.array(kept, np.uint32)
        parts.append(_checked(_numbers([lines[k] for k in kept], numbers, width, separator), numbers))
    return _Listing(*map(np.concatenate, zip(*parts, strict=True)))


def read_qubo(raw: bytes) -> EnergyModel:
    text, comments = as_text(raw), "cC" + _COMMENTS
    form = "'p qubo 0 VARIABLES DIAGONAL_LINES COUPLER_LINES'"
    header = next((line for line in filled_lines(text) if line.text[0] not in comments), None)
    if header is None:
        raise InputError(f"there are only comments from line 1 on; expected the header {form}")
    fields = header.text.lower().split()
    n_units, n_singles, n_pairs = _counts(header, fields[3:] if fields[:2] == ["p", "qubo"] else [], 3, form)
    listing = _listing(text, header.end, header.number + 1, comments)
    listing.require_units(0, n_units)
    singles = int((listing.pairs[:, 0] == listing.pairs[:, 1]).sum())
    listing.require_count(header, n_singles, singles, "diagonal lines")
    listing.require_count(header, n_pairs, len(listing.values) - singles, "coupler lines")
    return listing.model(text, True, 0, n_units)


def _counted_listing(text: str, header: Line, unweighted: bool) -> tuple[_Listing, int]:
    form = (
        "'UNITS LINES'; a list with no header is format='ising' (±1, from 1), 'coo-spin' (±1, from 0) or "
        "'coo-binary' (0/1, from 0), and only its source can say which"
    )
    n_units, n_lines = _counts(header, _fields(header.text), 2, form)
    listing = _listing(text, header.end, header.number + 1, unweighted=unweighted)
    listing.require_units(1, n_units)
    listing.require_count(header, n_lines, len(listing.values), "more lines")
    return listing, n_units


def _vartype(text: str, vartype: str | None) -> str | None:
    """The coding that the format or a comment states. The two must agree."""
    for stated in re.finditer(VARTYPE, text):
        vartype = vartype or stated[1].upper()
        if vartype != stated[1].upper() or vartype not in ("SPIN", "BINARY"):
            expected = vartype if vartype in ("SPIN", "BINARY") else "SPIN or BINARY"
            raise line_error(text.count("\n", 0, stated.start()) + 1, stated[0], f"expected the vartype {expected}")
    return vartype


def read_biqmac(raw: bytes) -> EnergyModel:
    """x'Qx for a symmetric Q of which one triangle is listed, so that a line with i ≠ j counts twice."""
    text = as_text(raw)
    _vartype(text, "BINARY")
    listing, n_units = _counted_listing(text, _first_line(text), unweighted=False)
    listing.require_each_pair_once()
    times = 1 + (listing.pairs[:, 0] != listing.pairs[:, 1])
    listing.refuse(abs(listing.values) > np.finfo(float).max / times, "twice the value must be finite")
    return listing._replace(values=times * listing.values).model(text, True, 1, n_units)


def read_maxcut(raw: bytes) -> EnergyModel:
    text = as_text(raw)
    _vartype(text, "SPIN")
    listing, n_units = _counted_listing(text, _first_line(text), unweighted=True)
    loops = listing.pairs[:, 0] == listing.pairs[:, 1]
    listing.refuse(
        loops,
        "a max-cut graph has no loops. This may be a QUBO's diagonal (format 'biqmac', units of 0/1) or a field "
        "('ising', units of ±1), and only the file's source can say which",
    )
    listing.require_each_pair_once()
    return listing.model(text, False, 1, n_units)


def read_ising(raw: bytes) -> EnergyModel:
    text = as_text(raw)
    _vartype(text, "SPIN")
    first, n_units = _first_line(text), None
    if len(_fields(first.text)) == 2:
        listing, n_units = _counted_listing(text, first, unweighted=False)
    else:
        listing = _listing(text, first.start, first.number)
        listing.refuse(
            (listing.pairs == 0).any(axis=1),
            "'ising' counts from 1; a list from 0 is 'coo-spin' if its units are ±1, and 'coo-binary' if they are 0/1",
        )
    listing.require_each_pair_once()
    return listing.model(text, False, 1, n_units)


def read_coo(raw: bytes, vartype: str | None = None) -> EnergyModel:
    text = as_text(raw)
    if (vartype := _vartype(text, vartype)) is None:
        raise InputError(f"line 1 should be '# vartype=SPIN' or '# vartype=BINARY'. {CHOICES}")
    first = _first_line(text)
    return _listing(text, first.start, first.number).model(text, vartype == "BINARY", 0, None)
