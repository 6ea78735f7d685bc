"""Writers of the formats that list one term a line. None of them can hold an offset."""

import json
from typing import BinaryIO

import numpy as np

from boltzsim.core.errors import InputError
from boltzsim.io.edge_lists import ISING_NOTE, LABELS_NOTE
from boltzsim.io.terms import Terms

_LINES_AT_ONCE = 2**16


def _decimal(value: float) -> str:
    """The shortest digits that read back exactly, with no exponent, since dimod skips a line that has one."""
    text = repr(value)
    return np.format_float_positional(value, trim="-") if "e" in text else text.removesuffix(".0")


def _write_lines(file: BinaryIO, first: np.ndarray, second: np.ndarray, values: np.ndarray) -> None:
    for start in range(0, len(values), _LINES_AT_ONCE):
        columns = (column[start : start + _LINES_AT_ONCE].tolist() for column in (first, second, values))
        file.write("".join(f"{i} {j} {_decimal(value)}\n" for i, j, value in zip(*columns, strict=True)).encode())


def _write_terms(file: BinaryIO, terms: Terms, numbers: np.ndarray, singles: np.ndarray) -> None:
    _write_lines(file, numbers[singles], numbers[singles], terms.linear[singles])
    i, j = numbers[terms.first], numbers[terms.second]
    _write_lines(file, np.minimum(i, j), np.maximum(i, j), terms.quadratic)


def _number_units(file: BinaryIO, terms: Terms, comment: str, low: int, gaps: bool) -> np.ndarray:
    """Each unit's number in the file: its label where that is allowed. Labels that numbers cannot tell are noted."""
    numbers = np.arange(low, low + len(terms.linear))
    if terms.labels is None:
        return numbers
    if isinstance(terms.labels[0], int):
        labels = np.array(terms.labels)
        if labels.min() >= low and labels.max() < (2**53 if gaps else low + len(labels)):
            numbers = labels
    file.write(f"{comment} {LABELS_NOTE} {json.dumps(terms.labels)}\n".encode())
    return numbers


def _write_without_count(file: BinaryIO, terms: Terms, low: int) -> None:
    """With no header to count the units, one that has no term is written with a zero."""
    numbers = _number_units(file, terms, "#", low, gaps=True)
    alone = np.ones(len(numbers), bool)
    alone[terms.first] = alone[terms.second] = False
    _write_terms(file, terms, numbers, np.flatnonzero(alone | (terms.linear != 0)))


def write_ising(terms: Terms, file: BinaryIO) -> None:
    file.write(ISING_NOTE.encode() + b"\n")
    _write_without_count(file, terms, 1)


def write_coo(terms: Terms, file: BinaryIO) -> None:
    file.write(b"# vartype=BINARY\n" if terms.binary else b"# vartype=SPIN\n")
    _write_without_count(file, terms, 0)


def write_qubo(terms: Terms, file: BinaryIO) -> None:
    numbers = _number_units(file, terms, "c", 0, gaps=False)
    file.write(f"p qubo 0 {len(numbers)} {len(numbers)} {len(terms.quadratic)}\n".encode())
    _write_terms(file, terms, numbers, np.arange(len(numbers)))


def write_biqmac(terms: Terms, file: BinaryIO) -> None:
    singles = np.flatnonzero(terms.linear)
    file.write(f"{len(terms.linear)} {len(singles) + len(terms.quadratic)}\n".encode())
    _write_terms(file, terms._replace(quadratic=terms.quadratic / 2), np.arange(1, len(terms.linear) + 1), singles)


def write_maxcut(terms: Terms, file: BinaryIO) -> None:
    if terms.linear.any():
        count = np.count_nonzero(terms.linear)
        raise InputError(f"'maxcut' cannot hold fields, and this model has {count:,} as spins; 'ising' can")
    file.write(f"{len(terms.linear)} {len(terms.quadratic)}\n".encode())
    _write_lines(file, terms.first + 1, terms.second + 1, terms.quadratic)
