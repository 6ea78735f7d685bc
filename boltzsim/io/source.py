"""From a path to bytes within the limits, and from bytes to numbered lines."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
# Bare edge lists are absent: no extension is agreed to mean a sign, a coding or a first index.
MODEL_SUFFIXES = {f".{name}": name for name in ("h5", "uai", "qubo", "coo", "json", "bqm", "npz", "mat")}
MODEL_SUFFIXES |= {".hdf5": "h5", ".nc": "h5"}
MAX_FILE_BYTES = 4_000_000_000
# Floats of which one in 300 is not 0 shrink by about 330 times, and one repeated line by up to 1,000.
_FREELY_EXPANDED_BYTES, _MOST_EXPANSION = 500_000_000, 500
MATRIX_MARKET = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?[ \t\"]*%+[ \t]*MatrixMarket[ \t,;]+(?:matrix|vector)")
# This much of a gzip file is unpacked before its whole size is judged.
_GZIP_SAMPLE = 128_000_000
_BLOCK = 2**21
_NOT_BLANK = re.compile(r"\S")


def require_file_size(n_bytes: float, what: str = "the file", packed_bytes: float = np.inf) -> None:
    """Refuse contents that are too large, or that are large and come from next to nothing."""
    if n_bytes > max(_FREELY_EXPANDED_BYTES, _MOST_EXPANSION * packed_bytes):
        raise InputError(
            f"{what} comes to over {_FREELY_EXPANDED_BYTES / 1e6:.0f} MB and over {_MOST_EXPANSION} times its "
            "packed size, which is over the limit; if you trust it, store it uncompressed or as a sparse matrix"
        )
    if n_bytes > MAX_FILE_BYTES:
        raise InputError(
            f"{what} comes to {n_bytes / 1e9:,.1f} GB, over the limit of {MAX_FILE_BYTES / 1e9:.0f} GB; split it"
        )
    require_memory(3 * n_bytes, f"reading {what}", "split it")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name in front of the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Guards another library's parser, which may meet damage with an exception of any type."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot be read as {kind} ({type(error).__name__}: {shorten(str(error), 200)})") from None


def read_bytes(path: Path) -> bytes:
    """The contents of a file, unpacked if it is gzip. Of an HDF5 file, which has its own reader, only the start."""
    try:
        with path.open("rb") as file:
            start = file.peek(len(HDF5_MAGIC))
            if start.startswith(HDF5_MAGIC):
                return HDF5_MAGIC
            require_file_size(os.fstat(file.fileno()).st_size)
            raw = _drain(file.read, lambda: 1)
        if raw.startswith(b"\x1f\x8b"):
            packed = io.BytesIO(raw)
            raw = _drain(gzip.GzipFile(fileobj=packed).read, lambda: packed.tell() / len(raw), len(raw))
            if raw.startswith(HDF5_MAGIC):
                raise InputError("an HDF5 file cannot be read through gzip; unpack it first")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the gzip file is truncated or damaged ({error})") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if not raw or raw.isspace():
        raise InputError("the file is empty")
    return raw


def _drain(read: Callable[[int], bytes], share_read: Callable[[], float], packed_bytes: float = np.inf) -> bytes:
    """gzip states no size that can be trusted, so the size of the whole is projected from the share read so far."""
    contents = io.BytesIO()
    while contents.write(read(_BLOCK)):
        if contents.tell() > _GZIP_SAMPLE:
            require_file_size(
                contents.tell() / share_read(), "the file, at the rate at which it expands,", packed_bytes
            )
    return contents.getvalue()


def suffix_of(path: Path) -> str:
    """The extension in lower case, looking through ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def as_text(raw: bytes, encoding: str = "utf-8-sig") -> str:
    """Text whose lines all end in a line feed."""
    try:
        return io.TextIOWrapper(io.BytesIO(raw), encoding).read()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not {error.encoding.upper()} text; save the file as UTF-8") from None
    except (LookupError, UnicodeError) as error:
        raise InputError(f"cannot be decoded: {error}") from None


def shorten(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


class Line(NamedTuple):
    """A line without its surrounding space, its number from 1, and where it starts and ends in the whole text."""

    text: str
    number: int
    start: int
    end: int

    def error(self, problem: str) -> InputError:
        return line_error(self.number, self.text, problem)


def line_error(number: int, text: str, problem: str) -> InputError:
    return InputError(f"line {number} is {shorten(text.strip())!r}: {problem}")


def filled_lines(text: str) -> Iterator[Line]:
    """The lines that are not blank, one at a time: for the top of a file."""
    end, number = 0, 1
    while filled := _NOT_BLANK.search(text, end):
        start = text.rfind("\n", 0, filled.start()) + 1
        number += text.count("\n", end, start)
        end = text.find("\n", start) + 1 or len(text)
        yield Line(text[start:end].strip(), number, start, end)
        number += 1


def blocks(text: str, start: int, number: int) -> Iterator[tuple[str, int]]:
    """Runs of whole lines from the position `start`, where line `number` begins, each with its first line's number."""
    while start < len(text):
        end = text.find("\n", start + _BLOCK) + 1 or len(text)
        yield text[start:end], number
        start, number = end, number + text.count("\n", start, end)


def parse_number(text: str) -> float | None:
    """As `float`, with the minus sign of typeset text, and without the underscores that only Python allows."""
    try:
        return None if "_" in text else float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def comma_hint(*fields: str) -> str:
    """The end of a message about fields that are not numbers, if a decimal comma is the cause."""
    found = next(
        (field for field in fields if re.fullmatch(r'[-+\N{MINUS SIGN}"]*[\d.]*,\d+([eE][-+]?\d+)?"?', field)), None
    )
    return f"; {found} has a decimal comma or a thousands separator, so write numbers as in 1234.5" if found else ""


def first_true(mask: np.ndarray) -> int | None:
    return int(np.argmax(mask)) if mask.any() else None
