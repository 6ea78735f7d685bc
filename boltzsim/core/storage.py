"""Files that are written whole or not at all, and the HDF5 container that all of ours share."""

import glob
import io
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boltzsim._version import __version__
from boltzsim.core.errors import InputError

if TYPE_CHECKING:
    import h5py

FORMAT_VERSION = 1
type PathLike = str | os.PathLike[str]


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a file, not {type(path).__name__}")
    return Path(os.path.expanduser(path))


def check_writable(path: PathLike) -> Path:
    """The file that a write to `path` would replace, links followed. Raises `InputError` if it cannot be written."""
    target = Path(os.path.realpath(as_path(path)))
    try:
        if not target.parent.is_dir():
            raise InputError(f"cannot write {path}: the folder {target.parent} does not exist")
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not a regular file'}")
        if not os.access(target.parent, os.W_OK | os.X_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise InputError(f"cannot write {path}: the file or its folder is read-only")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return target


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _temporary_prefix(target: Path) -> str:
    """The name is cut so that it stays legal, and the checksum tells long names apart."""
    return f".{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}."


def remove_leftovers(target: Path) -> None:
    """Delete what killed writes of `target` left beside it. Only for a caller that is its one writer."""
    with suppress(OSError):
        for path in target.parent.glob(f"{glob.escape(_temporary_prefix(target))}*.tmp"):
            path.unlink()


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path that takes the place of `path` if the block succeeds, and is removed if not."""
    target = check_writable(path)
    temporary = target.with_name(f"{_temporary_prefix(target)}{secrets.token_hex(6)}.tmp")
    try:
        yield temporary
        _sync(temporary, os.O_RDWR)
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        _sync(target.parent, os.O_RDONLY)


@contextmanager
def create_hdf5(path: PathLike, content: str) -> Iterator[h5py.File]:
    """Yields a new HDF5 file, stamped as holding `content`, that replaces `path` once it is whole."""
    import h5py

    # It is built in memory, since HDF5 can crash on a write that fails, or on reading back one that was dropped.
    with atomic_path(path) as temporary:
        with h5py.File(image := io.BytesIO(), "w", track_order=True) as file:
            yield file
            file.attrs["boltzsim"] = json.dumps({"format": FORMAT_VERSION, "content": content, "version": __version__})
        try:
            with temporary.open("xb") as stream, image.getbuffer() as whole:
                stream.write(whole)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextmanager
def open_hdf5(path: PathLike) -> Iterator[tuple[h5py.File, str]]:
    """Yields one of our files and the name of its content. Damage that the block runs into is an `InputError`."""
    import h5py

    try:
        # Through a stream, HDF5 takes no lock and keeps no handle, so readers and writers never meet.
        stream = as_path(path).open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    with stream:
        if stream.read(8) != b"\x89HDF\r\n\x1a\n":
            raise InputError(f"{path} is not an HDF5 file written by boltzsim")
        try:
            with h5py.File(stream, "r") as file:
                yield file, _content(file, path)
        except InputError:
            raise
        except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"{path} is truncated or damaged: {error}") from error


def _content(file: h5py.File, path: PathLike) -> str:
    if "boltzsim" not in file.attrs:
        raise InputError(f"{path} is an HDF5 file, but boltzsim did not write it; try xarray.open_dataset or h5py")
    stamp = json.loads(file.attrs["boltzsim"])
    if stamp["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path} is in format {stamp['format']}, from boltzsim {stamp.get('version')}, and this boltzsim "
            f"({__version__}) reads up to format {FORMAT_VERSION}; upgrade it"
        )
    return stamp["content"]
