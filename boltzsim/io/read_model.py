"""`read_model`: which formats there are, and how a file shows its own."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from boltzsim.core.arguments import one_of
from boltzsim.core.errors import InputError
from boltzsim.core.storage import PathLike, as_path
from boltzsim.io import arrays, bqm, edge_lists, hdf5_arrays, rbm_files, uai
from boltzsim.io.source import HDF5_MAGIC, MATRIX_MARKET, MODEL_SUFFIXES, naming, read_bytes, suffix_of
from boltzsim.io.terms import negated
from boltzsim.models import Model

_READERS: dict[str, Callable[[bytes], Model]] = {
    "uai": uai.read_uai,
    "qubo": edge_lists.read_qubo,
    "biqmac": edge_lists.read_biqmac,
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
_NO_MATRIX_MARKET = (
    "this is a Matrix Market file, which is not read as a model: a matrix does not state the units' coding, the sign, "
    "whether a pair counts once or twice, or what the diagonal means. Load it with scipy.io.mmread, and build an Ising "
    "or a BoltzmannMachine from it as its source describes"
)


def read_model(
    path: PathLike,
    format: str | None = None,
    *,
    negate: bool = False,
    evidence: PathLike | Mapping[int, int] | bool | None = None,
    name: str | None = None,
) -> Any:
    """Read a model from a file, which may be gzipped.

    `format` is "h5", "uai", "qubo", "biqmac", "maxcut", "ising", "coo", "coo-spin", "coo-binary", "json" or "bqm"
    (dimod's), or "npz" or "mat" (an RBM). By default the contents or the extension tell; a bare edge list needs it.

    `negate=True` changes the sign of every energy, for a file whose value is to be maximised. `evidence` fixes
    variables of a UAI model: a file, a dict from variable to value, or False for none; by default the file
    `NAME.uai.evid` beside it, if there is one. `name` picks one of several models in an HDF5 file, or an
    update, such as "update_100", of a checkpoint of the rbms package; by default that is the last.
    """
    path = as_path(path)
    model: Model | None = None
    with naming(path):
        raw = read_bytes(path)
        if MATRIX_MARKET.search(raw, 0, 2**16):
            raise InputError(_NO_MATRIX_MARKET)
        format = _detect(raw, path) if format is None else one_of(format, "format", _READABLE)
        if evidence not in (None, False) and format != "uai":
            raise InputError(f"evidence is only for UAI files, and this is {format!r}")
        if name is not None and format != "h5":
            raise InputError(f"name is only for HDF5 files, and this is {format!r}")
        if raw == HDF5_MAGIC and format != "h5":
            raise InputError(f"this is an HDF5 file, not {format!r}")
        if format == "uai":
            model = uai.read_uai(raw, uai.load_evidence(evidence, path))
        elif raw == HDF5_MAGIC and hdf5_arrays.is_foreign(path):
            with hdf5_arrays.opened(path) as file:
                model = rbm_files.read_hdf5_rbm(file, name)
        elif format != "h5":
            model = _READERS[format](raw)
    if model is None:
        model = _read_hdf5(path, name)
    return negated(model) if negate else model


def _detect(raw: bytes, path: Path) -> str:
    if raw.startswith(HDF5_MAGIC):
        return "h5"
    top = raw[: 2**16].removeprefix(b"\xef\xbb\xbf")
    stated = next((format for format, sign in _SIGNS.items() if re.search(sign, top)), None)
    if (format := stated or MODEL_SUFFIXES.get(suffix_of(path))) is None:
        raise InputError(f"the file does not say its format. {edge_lists.CHOICES}")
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
