"""`write_model`: the formats that can be written, and what each can hold."""

import gzip
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from boltzsim.core.errors import InputError
from boltzsim.core.storage import PathLike, as_path, atomic_path
from boltzsim.io import bqm, edge_writers, rbm_files
from boltzsim.io.source import MODEL_SUFFIXES, suffix_of
from boltzsim.io.terms import Terms
from boltzsim.models import Model, require_energy_model


class _TermFormat(NamedTuple):
    """How a format of plain terms is written, and what it holds. `binary=None` keeps the model's coding."""

    write: Callable[[Terms, BinaryIO], None]
    binary: bool | None
    holds_offset: bool = False
    holds_labels: bool = True


_TERM_FORMATS = {
    "qubo": _TermFormat(edge_writers.write_qubo, True),
    "biqmac": _TermFormat(edge_writers.write_biqmac, True, holds_labels=False),
    "maxcut": _TermFormat(edge_writers.write_maxcut, False, holds_labels=False),
    "ising": _TermFormat(edge_writers.write_ising, False),
    "coo": _TermFormat(edge_writers.write_coo, None),
    "coo-spin": _TermFormat(edge_writers.write_coo, False),
    "coo-binary": _TermFormat(edge_writers.write_coo, True),
    "json": _TermFormat(bqm.write_json, None, holds_offset=True),
    "bqm": _TermFormat(bqm.write_bqm, None, holds_offset=True),
}
_WRITABLE = ("h5", *_TERM_FORMATS, "npz")


def write_model(model: Model, path: PathLike, format: str | None = None, *, drop_offset: bool = False) -> None:
    """Write a model whole or not at all, gzipped if `path` ends in ".gz".

    `format` is as in `read_model`, less "uai" and "mat"; by default the extension tells. The model is converted to the
    format's coding, and every state keeps its energy. A format that cannot hold the model's fields or offset refuses
    it; `drop_offset=True` leaves out the offset, which shifts every energy by it and ln Z by offset / kT.
    """
    if not isinstance(model, Model):
        raise InputError(f"write_model takes a model and then the path; got {type(model).__name__}")
    path = as_path(path)
    format = format_to_write(path, format)
    if format == "h5":
        from boltzsim.io.save import save

        save(model, path)
        return
    write = partial(rbm_files.write_npz, model) if format == "npz" else _term_writer(model, format, drop_offset)
    with atomic_path(path) as temporary, ExitStack() as stack:
        file: Any = stack.enter_context(temporary.open("wb"))
        if path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        write(file)


def format_to_write(path: Path, format: str | None) -> str:
    format = MODEL_SUFFIXES.get(suffix_of(path)) if format is None else format
    if format not in _WRITABLE:
        problem = f"the name {path.name!r} does not tell a format" if format is None else f"cannot write {format!r}"
        raise InputError(f"{problem}; give one of {', '.join(map(repr, _WRITABLE))}")
    if format in ("h5", "npz") and path.suffix.lower() == ".gz":
        raise InputError(f"{format!r} is not written as gzip; leave '.gz' off the name")
    return format


def _term_writer(model: Model, format: str, drop_offset: bool) -> Callable[[BinaryIO], None]:
    model, spec = require_energy_model(model), _TERM_FORMATS[format]
    terms = Terms.of(model, spec.binary)
    if terms.offset and not spec.holds_offset and not drop_offset:
        raise InputError(
            f"{format!r} cannot hold an offset, and in units of {'0/1' if terms.binary else '±1'} this model has one "
            f"of {terms.offset:.12g}. Use 'h5', 'json' or 'bqm', or shift every energy with drop_offset=True or "
            "--drop-offset"
        )

    def write(file: BinaryIO) -> None:
        spec.write(terms._replace(offset=0.0) if drop_offset else terms, file)
        if model.labels is not None and not spec.holds_labels:
            warnings.warn(f"{format!r} holds no labels, so the units are numbered from 1, in order", stacklevel=3)
        if model.n_hidden:
            warnings.warn(f"{format!r} does not mark hidden units: they are the last {model.n_hidden}", stacklevel=3)

    return write
