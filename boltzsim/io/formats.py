"""`read_model` and `write_model`: which formats there are, and how a file shows its own."""

import gzip
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from boltzsim.core.arguments import one_of
from boltzsim.core.errors import InputError
from boltzsim.core.storage import PathLike, as_path, atomic_path
from boltzsim.io import arrays, bqm, edge_lists, edge_writers, rbm_files, uai
from boltzsim.io.source import HDF5_MAGIC, naming, read_bytes, suffix_of
from boltzsim.io.terms import Terms, negated
from boltzsim.models import Model, require_energy_model


class _TermFormat(NamedTuple):
    """How a format of plain terms is written, and what it holds. `binary=None` keeps the model's coding."""

    write: Callable[[Terms, BinaryIO], None]
    binary: bool | None
    holds_offset: bool = False
    holds_labels: bool = True


_READERS: dict[str, Callable[[bytes], Model]] = {
    "uai": uai.read_uai,
    "qubo": edge_lists.read_qubo,
    "maxcut": edge_lists.read_maxcut,
    "ising": edge_lists.read_ising,
    "coo": edge_lists.read_coo,
    "coo-spin": partial(edge_lists.read_coo, vartype="SPIN"),
    "coo-binary": partial(edge_lists.read_coo, vartype="BINARY"),
    "json": bqm.read_json,
    "bqm": bqm.read_bqm,
    "npz": lambda raw: rbm_files.read_rbm(arrays.npz_arrays(raw)),
    "mat": lambda raw: rbm_files.read_rbm(arrays.mat_arrays(raw)),
}
_TERM_FORMATS = {
    "qubo": _TermFormat(edge_writers.write_qubo, True),
    "maxcut": _TermFormat(edge_writers.write_maxcut, False, holds_labels=False),
    "ising": _TermFormat(edge_writers.write_ising, False),
    "coo": _TermFormat(edge_writers.write_coo, None),
    "coo-spin": _TermFormat(edge_writers.write_coo, False),
    "coo-binary": _TermFormat(edge_writers.write_coo, True),
    "json": _TermFormat(bqm.write_json, None, holds_offset=True),
    "bqm": _TermFormat(bqm.write_bqm, None, holds_offset=True),
}
_READABLE = ("h5", *_READERS)
_WRITABLE = ("h5", *_TERM_FORMATS, "npz")

# "maxcut" and "ising" are absent: no extension is agreed to mean a sign or an index base.
_SUFFIXES = {f".{name}": name for name in ("h5", "uai", "qubo", "coo", "json", "bqm", "npz", "mat")}
_SUFFIXES |= {".hdf5": "h5", ".nc": "h5"}
_SIGNS = {
    "npz": rb"\APK\x03\x04",
    "mat": rb"\AMATLAB \d",
    "bqm": rb"\ADIMODBQM",
    "json": rb"\A\s*\{",
    "uai": rb"(?m)^[ \t]*(MARKOV|BAYES)\b",
    "qubo": rb"(?m)^[ \t]*p[ \t]+qubo\b",
    "coo": edge_lists.VARTYPE.encode(),
    "ising": re.escape(edge_lists.ISING_NOTE.encode()),
}
_EDGE_LIST_CHOICES = """\
the file does not say its format. An edge list does not state its sign or its first index, so give the format:
  maxcut      header 'n m', then 'i j w', from 1:  E = +Σ w s s, with s = ±1 (Gset, Biq Mac)
  ising       'i j J' and 'i i h', from 1:         E = +Σ J s s + Σ h s, with s = ±1
  coo-spin    'i j J' and 'i i h', from 0:         E = +Σ J s s + Σ h s, with s = ±1 (dimod)
  coo-binary  'i j Q' and 'i i Q', from 0:         E = +Σ Q x x + Σ Q x, with x = 0 or 1 (dimod)
as in format="maxcut" or --format maxcut. For E = -Σ J s s - Σ h s, add negate=True or --negate"""


def read_model(
    path: PathLike,
    format: str | None = None,
    *,
    negate: bool = False,
    evidence: PathLike | Mapping[int, int] | bool | None = None,
    name: str | None = None,
) -> Any:
    """Read a model from a file, which may be gzipped.

    `format` is "h5", "uai", "qubo", "maxcut", "ising", "coo", "coo-spin", "coo-binary", "json" or "bqm" (dimod's), or
    "npz" or "mat" (an RBM). By default the contents or the extension tell; a bare edge list needs it.

    `negate=True` changes the sign of every energy, for a file whose value is to be maximised. `evidence` fixes
    variables of a UAI model: a file, a dict from variable to value, or False for none; by default the file
    `NAME.uai.evid` beside it, if there is one. `name` picks one of several models in an HDF5 file.
    """
    path = as_path(path)
    with naming(path):
        raw = read_bytes(path)
        format = _detect(raw, path) if format is None else one_of(format, "format", _READABLE)
        if evidence not in (None, False) and format != "uai":
            raise InputError(f"evidence is only for UAI files, and this is {format!r}")
        if name is not None and format != "h5":
            raise InputError(f"name is only for HDF5 files, and this is {format!r}")
        if raw == HDF5_MAGIC and format != "h5":
            raise InputError(f"this is an HDF5 file, not {format!r}")
        if format == "uai":
            model: Model = uai.read_uai(raw, uai.load_evidence(evidence, path))
        elif format != "h5":
            model = _READERS[format](raw)
    if format == "h5":
        model = _read_hdf5(path, name)
    return negated(model) if negate else model


def _detect(raw: bytes, path: Path) -> str:
    if raw.startswith(HDF5_MAGIC):
        return "h5"
    top = raw[: 2**16].removeprefix(b"\xef\xbb\xbf")
    stated = next((format for format, sign in _SIGNS.items() if re.search(sign, top)), None)
    if (format := stated or _SUFFIXES.get(suffix_of(path))) is None:
        raise InputError(_EDGE_LIST_CHOICES)
    return format


def _read_hdf5(path: Path, name: str | None) -> Model:
    from boltzsim.io.load import load

    stored = load(path, "model")
    if not isinstance(stored, dict):
        if name is not None:
            raise InputError(f"{path} holds one model, with no name")
        return stored
    if name is None and len(stored) == 1:
        return next(iter(stored.values()))
    if name not in stored:
        raise InputError(f"{path} holds the models {list(stored)}; pick one with name= or --name")
    return stored[name]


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
    format = _SUFFIXES.get(suffix_of(path)) if format is None else format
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
