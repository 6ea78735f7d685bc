"""dimod's `BinaryQuadraticModel`, in memory and in its two file formats."""

import io
import json
import shutil
from typing import Any, BinaryIO

import numpy as np

from boltzsim.core.errors import InputError, require_extra
from boltzsim.io.source import as_text, decoding
from boltzsim.io.terms import Terms, labels_from
from boltzsim.models import BoltzmannMachine, Ising, Model


def from_bqm(bqm: Any) -> Ising | BoltzmannMachine:
    """An `Ising` for a SPIN model and a `BoltzmannMachine` for a BINARY one, with every energy as it is in dimod.

    The units are `bqm.variables`, in that order. Names that are not all strings or all integers become their text.
    """
    dimod = require_extra("dimod", "dimod")
    if not isinstance(bqm, dimod.BinaryQuadraticModel):
        raise InputError(f"expected a dimod.BinaryQuadraticModel, not {type(bqm).__name__}")
    variables = list(bqm.variables)
    linear, (first, second, quadratic), offset = bqm.to_numpy_vectors(variables)
    linear, quadratic = np.asarray(linear, np.float64), np.asarray(quadratic, np.float64)
    binary = bqm.vartype is dimod.BINARY
    return Terms(binary, linear, first, second, quadratic, float(offset), labels_from(variables)).model()


def to_bqm(model: Model) -> Any:
    """A `dimod.BinaryQuadraticModel` in the model's own coding, with the same energies, labels and order."""
    return _bqm(Terms.of(model))


def _bqm(terms: Terms) -> Any:
    quadratic = terms.first, terms.second, terms.quadratic
    return require_extra("dimod", "dimod").BinaryQuadraticModel.from_numpy_vectors(
        terms.linear, quadratic, terms.offset, "BINARY" if terms.binary else "SPIN", variable_order=terms.labels
    )


def read_json(raw: bytes) -> Ising | BoltzmannMachine:
    dimod = require_extra("dimod", "dimod")
    with decoding("the JSON of a dimod BinaryQuadraticModel"):
        document = json.loads(as_text(raw))
        # dimod trusts these indices, and makes room for as many units as they ask for.
        ends = np.array([document["quadratic_head"], document["quadratic_tail"]])
        n_units = len(document["variable_labels"])
        if ends.size and (ends.dtype.kind != "i" or ends.min() < 0 or ends.max() >= n_units):
            raise InputError(f"quadratic_head and quadratic_tail must be whole numbers from 0 to {n_units - 1}")
        if len(document["linear_biases"]) != n_units:
            raise InputError(f"there are {n_units} variable_labels, but {len(document['linear_biases'])} linear_biases")
        return from_bqm(dimod.BinaryQuadraticModel.from_serializable(document))


def write_json(terms: Terms, file: BinaryIO) -> None:
    # dimod sorts the labels as it writes, so they are put in afterwards.
    document = _bqm(terms._replace(labels=None)).to_serializable()
    document["variable_labels"] = terms.labels or document["variable_labels"]
    file.write(json.dumps(document).encode())


def _check_neighbours(raw: bytes) -> None:
    """dimod trusts the indices in the file, and a negative one crashes the process."""
    stream = io.BytesIO(raw)
    header = require_extra("dimod.serialization.fileview", "dimod").read_header(stream, b"DIMODBQM").data
    (n_units, n_pairs), bias = header["shape"], np.dtype(header["dtype"])
    start = stream.tell() + bias.itemsize + n_units * (np.dtype(header["ntype"]).itemsize + bias.itemsize)
    neighbours = np.frombuffer(raw, [("unit", header["itype"]), ("bias", bias)], 2 * n_pairs, start)["unit"]
    if ((neighbours < 0) | (neighbours >= n_units)).any():
        raise InputError(f"the file is damaged: it joins units that are not among its {n_units}")


def read_bqm(raw: bytes) -> Ising | BoltzmannMachine:
    dimod = require_extra("dimod", "dimod")
    with decoding("a dimod .bqm file"):
        _check_neighbours(raw)
        return from_bqm(dimod.BinaryQuadraticModel.from_file(io.BytesIO(raw)))


def write_bqm(terms: Terms, file: BinaryIO) -> None:
    with _bqm(terms).to_file() as source:
        shutil.copyfileobj(source, file)
