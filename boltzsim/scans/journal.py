"""An append-only file of records, in which a write that was cut short costs that record alone."""

import errno
import math
import os
import struct
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from boltzsim.core.errors import InputError

_FRAME = struct.Struct("<QI")  # The record's length and CRC-32.
_MAGIC = b"boltzsim journal\n"
_SECONDS_BETWEEN_SYNCS = 0.2

# POSIX locks keep other processes out, and unlike flock's do not live on in forked workers. This keeps threads out.
_claims: dict[tuple[int, Path], object] = {}


@contextmanager
def held_journal(out: Path) -> Iterator["Journal"]:
    """The journal beside `out`, for this scan alone. It is removed afterwards if it holds no records."""
    path = out.with_name(out.name + ".journal")
    busy = InputError(f"another scan is writing {out}; wait for it, or choose another file")
    claim, token = (os.getpid(), path), object()
    if _claims.setdefault(claim, token) is not token:
        raise busy
    try:
        with path.open("a+b") as stream:
            if not _lock(stream):
                raise busy
            stream.seek(0)
            if not _MAGIC.startswith(stream.read(len(_MAGIC))):
                raise InputError(f"{path} is in the way of the scan's journal; move it, or choose another file")
            try:
                yield Journal(stream)
            finally:
                if os.fstat(stream.fileno()).st_size == 0:
                    with suppress(OSError):  # Windows cannot remove an open file, and an empty one does no harm.
                        path.unlink()
    finally:
        del _claims[claim]


def _lock(stream: BinaryIO) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.lockf(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Any other error means a file system without locks, as some clusters have.
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return os.fstat(stream.fileno()).st_nlink > 0


class Journal:
    """A heading that names the file that the records belong to, then each record behind its length and checksum."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._synced = -math.inf

    def read(self, owner: str) -> list[bytes]:
        """The whole records that were written for `owner`. Anything else is cut off."""
        size, records = self._stream.seek(0, os.SEEK_END), []
        self._stream.seek(0)
        if self._stream.read(len(heading := _MAGIC + owner.encode())) != heading:
            self.clear()
            return []
        end = len(heading)
        while end + _FRAME.size <= size:
            length, checksum = _FRAME.unpack(self._stream.read(_FRAME.size))
            if (
                not 0 < length <= size - end - _FRAME.size
                or zlib.crc32(record := self._stream.read(length)) != checksum
            ):
                break
            records.append(record)
            end += _FRAME.size + length
        self._stream.truncate(end)
        return records

    def clear(self) -> None:
        self._stream.truncate(0)

    def append(self, owner: str, record: bytes) -> None:
        """The record outlives this process at once. Against a power cut, quick points share one sync."""
        heading = b"" if self._stream.seek(0, os.SEEK_END) else _MAGIC + owner.encode()
        self._stream.write(heading + _FRAME.pack(len(record), zlib.crc32(record)) + record)
        self._stream.flush()
        if time.monotonic() - self._synced > _SECONDS_BETWEEN_SYNCS:
            os.fsync(self._stream.fileno())
            self._synced = time.monotonic()
