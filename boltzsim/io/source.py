"""From a path to bytes within the limits, and from bytes to numbered lines."""

import gzip
import io
import os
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
# Real files shrink by up to about 150 times, and one repeated line by 500 to 1,000.
MAX_EXPANSION = 300
FREELY_EXPANDED_BYTES = 128_000_000
_BLOCK = 2**21


def require_file_size(n_bytes: int, packed_bytes: int | None = None) -> None:
    """Refuse contents of `n_bytes`, or more, that came or would come from `packed_bytes` of an archive."""
    if packed_bytes is not None and n_bytes > max(FREELY_EXPANDED_BYTES, MAX_EXPANSION * packed_bytes):
        raise InputError(
            f"the file expands to over {FREELY_EXPANDED_BYTES / 1e6:.0f} MB and over {MAX_EXPANSION} times its size, "
            "which is past the limit; if you trust it, store it uncompressed"
        )
    if n_bytes > MAX_FILE_BYTES:
        raise InputError(f"the file holds over {MAX_FILE_BYTES / 1e9:.0f} GB, which is past the limit; split it")
    require_memory(3 * n_bytes, "reading the file", "split it")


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
            size = os.fstat(file.fileno()).st_size
            require_file_size(size)
            raw = _drain(file.read, lambda: None)
        if raw.startswith(b"\x1f\x8b"):
            packed = io.BytesIO(raw)
            raw = _drain(gzip.GzipFile(fileobj=packed).read, packed.tell)
            if raw.startswith(HDF5_MAGIC):
                raise InputError("an HDF5 file cannot be read through gzip; unpack it first")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the gzip file is truncated or damaged ({error})") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if not raw or raw.isspace():
        raise InputError("the file is empty")
    return raw


def _drain(read: Callable[[int], bytes], packed_so_far: Callable[[], int | None]) -> bytes:
    contents = io.BytesIO()
    while contents.write(read(_BLOCK)):
        require_file_size(contents.tell(), packed_so_far())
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
    start, number = 0, 1
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        if stripped := text[start:end].strip():
            yield Line(stripped, number, start, end)
        start, number = end, number + 1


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


def first_true(mask: np.ndarray) -> int | None:
    return int(np.argmax(mask)) if mask.any() else None
