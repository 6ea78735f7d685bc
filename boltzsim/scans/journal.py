"""An append-only file of records, in which a write that was cut short costs that record alone."""

import errno
import math
import os
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from boltzsim.core.errors import InputError

_FRAME = struct.Struct("<QI")  # The record's length and CRC-32.
_MAGIC = b"boltzsim journal\n"
_SECONDS_BETWEEN_SYNCS = 0.2
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def held_journal(out: Path) -> Iterator[Journal]:
    """The journal beside `out`, for this scan alone. It is removed afterwards if it holds no records."""
    path = out.with_name(out.name + ".journal")
    with _locked(out):
        try:
            with path.open("a+b") as stream:
                stream.seek(0)
                if not _MAGIC.startswith(stream.read(len(_MAGIC))):
                    raise InputError(f"{path} is in the way of the scan's journal; move it, or choose another file")
                yield Journal(stream)
        finally:
            with suppress(OSError):
                if path.stat().st_size == 0:
                    path.unlink()


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    """The system's own lock, which ends with the process and which forked workers do not inherit."""
    path = out.with_name(f".{out.name}.lock")
    lock = FileLock(path, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another scan is writing {out}; wait for it, or choose another file") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:  # Some clusters' file systems have none.
            raise
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove it while it is open; filelock does so there.
            path.unlink()
        lock.release()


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
