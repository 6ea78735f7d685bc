"""Compiled kernels on disk. Whatever state the cache is in, it costs a recompile at most.

Numba's own cache numbers its files through a shared index, with no lock and no checksum, so racing processes can load
each other's code. Here each signature has one file, which is named after it, replaced whole and checked when read.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from boltzsim.core.storage import atomic_path

_CHECKSUM_BYTES = 32


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _sources(entry)
        elif entry.name.endswith(".py") and entry.is_file():
            yield entry.name.encode() + entry.read_bytes()


# A kernel inlines helpers from other files, so an edit to any of them outdates all.
SOURCE_HASH = hashlib.sha256(b"".join(_sources(files("boltzsim.kernels")))).hexdigest()[:16]


def _spelled_out(argument: Any) -> Any:
    """A type's name, with the module of each named tuple in it: two modules may use one name."""
    if isinstance(argument, tuple | numba.types.BaseTuple):
        members: Any = argument
        return [str(getattr(argument, "instance_class", "")), *map(_spelled_out, members)]
    return str(argument)


class KernelCache(FunctionCache):
    """The files of one kernel. Numba still chooses their folder, and turns machine code into bytes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._stamp = repr(self._impl.locator.get_source_stamp())

    def _path(self, signature: Any, codegen: Any) -> Path:
        _, *machine_and_code = self._index_key(signature, codegen)
        key = [self._impl.filename_base, _spelled_out(signature), machine_and_code, numba.__version__, sys.version]
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return Path(self.cache_path, f"{SOURCE_HASH}-{self._py_func.__name__.strip('<>')}-{digest}.nbc")

    def _checksum(self, path: Path, payload: bytes) -> bytes:
        """It covers the file's name, so another signature's file fails it too."""
        return hashlib.sha256(f"{path.name} {self._stamp}".encode() + payload).digest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        with suppress(Exception):
            stored = (path := self._path(sig, target_context.codegen())).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == self._checksum(path, payload):
                return self._impl.rebuild(target_context, pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            if not self._impl.check_cachable(data):
                return
            path, payload = self._path(sig, data.codegen), dumps(self._impl.reduce(data))
            self._impl.locator.ensure_cache_path()
            _remove_outdated(path.parent)
            path.unlink(missing_ok=True)  # It did not load, and may be read-only.
            with atomic_path(path) as temporary:
                temporary.write_bytes(self._checksum(path, payload) + payload)


def _remove_outdated(folder: Path) -> None:
    """Numba gives each folder of sources a cache folder of its own, so these are from older kernels."""
    for path in folder.iterdir():
        if path.suffix in (".nbc", ".nbi", ".tmp") and SOURCE_HASH not in path.name:
            with suppress(OSError):
                path.unlink()
