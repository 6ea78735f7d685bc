"""Truncated, reordered and corrupted input gives the model that its bytes describe, or an error with a line."""

import gzip
import io
import itertools
import pickle
import re
import subprocess
import sys
import warnings
import zipfile
import zlib

import h5py
import naive
import numpy as np
import pytest
import scipy.io
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import boltzsim as bs

SAMPLES = {
    "maxcut": "4 4\n1 2 1.5\n2 3 -12\n4 3 2\n1 4 1e-1\n",
    "biqmac": "4 4\n1 2 1.5\n2 3 -12\n3 3 2\n1 4 1e-1\n",
    "ising": "1 2 1.5\n2 3 -12\n3 3 0.25\n1 4 2\n",
    "coo": "# vartype=SPIN\n0 1 1.5\n1 2 -12\n2 2 0.25\n0 3 2\n",
    "qubo": "c note\np qubo 0 4 1 3\n2 2 0.25\n0 1 1.5\n1 2 -12\n0 3 2\n",
    "uai": "MARKOV\n3\n2 2 2\n3\n1 2\n2 0 1\n2 2 1\n2\n0.5 3\n4\n1 2 3 4.5\n4\n12 1 0.25 2\n",
}


@st.composite
def damaged(draw, text):
    for _ in range(draw(st.integers(1, 2))):
        lines, at = text.splitlines(keepends=True) or [""], draw(st.integers(0, len(text)))
        line = draw(st.integers(0, len(lines) - 1))
        character = draw(st.sampled_from(["", *"0123456789 .-+ex#_\n\0é"]))
        text = draw(
            st.sampled_from(
                [
                    text[:at],
                    text[:at] + character + text[at + 1 :],
                    text[:at] + character + text[at:],
                    "".join(lines[:line] + lines[line + 1 :]),
                    "".join(lines[: line + 1] + lines[line:]),
                    "".join(draw(st.permutations(lines))),
                ]
            )
        )
    return text


def listed_energies(format, text):
    """What the lines say, read plainly: fails on any text that is not a whole file of the format."""
    rows = [line.split("#")[0].split() for line in text.split("\n")]
    rows = [row for row in rows if row and not (format == "qubo" and row[0][0] == "c")]
    if format != "qubo":
        rows = list(itertools.dropwhile(lambda row: not any(re.fullmatch(r"[-+.e\d]*\d\.?", w) for w in row), rows))
    assert format == "qubo" or not any("_" in word for row in rows for word in row)
    units = None
    if format == "qubo":
        n_units, singles, pairs = map(float, rows.pop(0)[3:])
        units = range(int(n_units))
        assert len(rows) == singles + pairs
    elif format == "maxcut" or len(rows[0]) == 2:
        n_units, count = map(float, rows.pop(0))
        units = range(1, int(n_units) + 1)
        assert len(rows) == count
        rows = [[*row, 1] for row in rows] if format == "maxcut" and {len(row) for row in rows} == {2} else rows
    terms = [(float(i), float(j), float(value)) for i, j, value in rows]
    terms = [(i, j, value * (2 if format == "biqmac" and i != j else 1)) for i, j, value in terms]
    units = list(units or sorted({unit for i, j, _ in terms for unit in (i, j)}))

    def energy(state):
        u = dict(zip(units, state, strict=True))
        return sum(value * u[i] * (u[j] if i != j else 1) for i, j, value in terms)

    return energy


def uai_energies(_, text):
    words = iter(re.sub("#.*", "", text).split()[1:])
    sizes = [int(next(words)) for _ in range(int(next(words)))]
    scopes = [[int(next(words)) for _ in range(int(next(words)))] for _ in range(int(next(words)))]
    tables = [np.reshape([float(next(words)) for _ in range(int(next(words)))], [sizes[v] for v in s]) for s in scopes]
    assert not list(words)

    def energy(state):
        free = iter(state)
        x = [next(free) if size == 2 else 0 for size in sizes]
        return -sum(np.log(table[tuple(x[v] for v in scope)]) for table, scope in zip(tables, scopes, strict=True))

    return energy


@pytest.mark.parametrize("format", SAMPLES)
@settings(max_examples=300)
@given(st.data())
def test_a_damaged_model_is_what_its_bytes_say_or_an_error_with_a_line(tmp_path_factory, format, data):
    text, path = data.draw(damaged(SAMPLES[format])), tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text, encoding="utf-8")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "zeros in the tables")
            model = bs.read_model(path, format)
    except UserWarning:
        return  # The damage made zeros that remove a variable, which test_uai_zeros.py covers.
    except bs.InputError as error:
        assert re.search(r"line \d+|is empty", str(error))
        return
    energy = (uai_energies if format == "uai" else listed_energies)(format, text)
    states = np.random.default_rng(0).choice(model.values, (12, model.n_units))
    assert model.energy(states) == pytest.approx([energy(state) for state in states], abs=1e-9)


@pytest.mark.parametrize("separator", [",", " ", ""])
@settings(max_examples=400)
@given(st.data())
def test_a_damaged_table_loses_and_changes_no_row(tmp_path_factory, separator, data):
    clean = "".join(separator.join(row) + "\n" for row in ["01101", "10110", "11000", "00011", "11101", "01000"])
    text, path = data.draw(damaged(clean)), tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text, encoding="utf-8")
    try:
        rows = np.asarray(bs.read_data(path))
    except bs.InputError as error:
        assert re.search(r"line \d+|is empty|no rows", str(error))
        return
    lines = [line for line in text.split("\n") if re.search("[01]", line) and not line.startswith("# ")]
    assume(len(lines) > 2)  # Of two lines, a damaged first one cannot be told from a header.
    cells = [re.findall(r"[^,\s]+" if separator else r"\S", line) for line in lines]
    assert rows.tolist() == [[float(cell) for cell in row] for row in cells]


@pytest.mark.parametrize("name", ["rbm.npz", "rbm.json", "rbm.bqm", "rbm.coo.gz", "rbm.mat"])
@pytest.mark.filterwarnings("ignore:.*hidden units")
def test_a_binary_file_cut_anywhere_is_refused(tmp_path, name):
    rbm, path = naive.random_rbm(3, 2, np.random.default_rng(0)), tmp_path / name
    if name == "rbm.mat":
        scipy.io.savemat(path, {"W": rbm.weights, "a": rbm.visible_bias, "b": rbm.hidden_bias})
    else:
        bs.write_model(rbm, path)
    whole = path.read_bytes()
    for size in range(0, len(whole), 3):
        path.write_bytes(whole[:size])
        with pytest.raises(bs.InputError, match=name):
            bs.read_model(path)


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("a reader unpickled its input",)


def test_no_reader_unpickles(tmp_path):
    objects = np.array([[Tripwire()]], dtype=object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", W=objects, a=np.ones(1), b=np.ones(1))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(Tripwire()))
    (tmp_path / "b.npz").write_bytes(pickle.dumps(Tripwire()))
    for name in ("a.npy", "a.npz", "b.npy", "b.npz"):
        for reader in (bs.read_model, lambda path: bs.read_data(path, array="W" if path.suffix == ".npz" else None)):
            with pytest.raises(bs.InputError):
                reader(tmp_path / name)


def npy_header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return stream.getvalue()


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
import boltzsim as bs
for path in sys.argv[1:]:
    try:
        bs.read_data(path) if "data." in path else bs.read_model(path, "maxcut" if path.endswith("txt") else None)
        print("read")
    except bs.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a working limit on memory")
def test_huge_claims_and_archives_are_refused_within_2_gb(tmp_path, monkeypatch):
    files = {
        "graph.txt": (b"1000000000000 1\n1 2 1\n", "over the limit"),
        "within-the-unit-limit.txt": (b"49000000 1\n1 2 1\n", "over the limit"),
        "edges.txt": (b"2 1000000000000\n1 2 1\n", "truncated"),
        "huge.qubo": (b"p qubo 0 1000000000000 0 1\n0 1 1\n", "over the limit"),
        "huge.uai": (b"MARKOV\n1000000000000\n2 2\n", "over the limit"),
        "factors.uai": (b"MARKOV\n1\n2\n1000000000000\n1 0", "truncated"),
        "data.npy": (npy_header((10**6, 10**6)), "too short"),
        "data.idx": (b"\0\0\x08\x02" + b"\x7f\xff\xff\xff" * 2, "IDX"),
        "data.csv.gz": (gzip.compress(b"0,1\n" * 2**22) * 600, "expands"),
        "huge.uai.gz": (gzip.compress(b" " * 2**24) * 600, "expands"),
    }
    zeros = np.zeros((5000, 4000))
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy_header((20_000, 20_000)))
        archive.getinfo("x.npy").file_size += 8 * 20_000**2
    files["data.npz"] = (packed.getvalue(), "over the limit")
    scipy.io.savemat(packed := io.BytesIO(), {"x": np.zeros((3, 5))})
    small, large = np.array([[3, 5], [20_000, 20_000]], "<u4")
    files["data.mat"] = (packed.getvalue().replace(small.tobytes(), large.tobytes()), "over the limit")
    with h5py.File(packed := io.BytesIO(), "w") as file:
        file.create_dataset("x", (10**6, 10**6), float, chunks=True)
    files["data.h5"] = (packed.getvalue(), "over the limit")
    files["data.mtx"] = (b"%%MatrixMarket matrix array real general\n1000000 1000000\n1\n", "over the limit")
    # A variable that calls itself small, with far more behind it.
    scipy.io.savemat(plain := io.BytesIO(), {"x": np.zeros((2, 2))})
    element = zlib.compress(plain.getvalue()[128:-36] + zeros.nbytes.to_bytes(4, "little") + zeros.tobytes())
    lie = plain.getvalue()[:128] + np.array([15, len(element)], "<u4").tobytes() + element
    files["lying-data.mat"] = (lie, "cannot be read")

    for name, (contents, _) in files.items():
        (tmp_path / name).write_bytes(contents)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    run = subprocess.run([sys.executable, "-c", CAPPED, *(str(tmp_path / name) for name in files)], capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    for line, (_, message) in zip(run.stdout.decode().splitlines(), files.values(), strict=True):
        assert re.search(message, line), line
