"""`read_model`: which formats there are, and how a file shows its own."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from boltzsim.core.arguments import one_of
from boltzsim.core.errors import InputError
from boltzsim.core.storage import PathLike, as_path
from boltzsim.io import arrays, bqm, edge_lists, rbm_files, uai
from boltzsim.io.source import HDF5_MAGIC, MODEL_SUFFIXES, naming, read_bytes, suffix_of
from boltzsim.io.terms import negated
from boltzsim.models import Model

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
_READABLE = ("h5", *_READERS)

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
    if (format := stated or MODEL_SUFFIXES.get(suffix_of(path))) is None:
        raise InputError(_EDGE_LIST_CHOICES)
    return format


def _read_hdf5(path: Path, name: str | None) -> Model:
    from boltzsim.io.store import load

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
