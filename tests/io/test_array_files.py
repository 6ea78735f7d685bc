"""Arrays as MATLAB, SciPy, h5py and the rbms package store them."""

import gzip
import struct

import h5py
import naive
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import boltzsim as bs
from boltzsim.io import source

ROWS = np.random.default_rng(0).integers(2, size=(7, 3))


def save_matlab_73(path, variables):
    """The layout that MATLAB writes: a block of text, then HDF5 with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in variables.items():
            stored = np.uint8 if array.dtype == bool else float
            if sp.issparse(array):
                item, columns = file.create_group(name), sp.csc_array(array)
                item.attrs["MATLAB_sparse"] = np.uint64(array.shape[0])
                item["jc"] = columns.indptr.astype(np.uint64)
                if columns.nnz:
                    item["data"], item["ir"] = columns.data.astype(stored), columns.indices.astype(np.uint64)
            else:
                item = file.create_dataset(name, data=np.atleast_2d(array).T.astype(stored))
            item.attrs["MATLAB_class"] = np.bytes_("logical" if array.dtype == bool else "double")
        file.create_dataset("title", data=np.uint16([[104], [105]])).attrs["MATLAB_class"] = np.bytes_("char")
        file.create_group("#refs#")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64")


def save(path, array):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["group/x"] = array
    elif path.suffix == ".mat":
        (save_matlab_73 if path.stem == "v73" else scipy.io.savemat)(path, {"x": array})
    elif path.suffix == ".idx":
        path.write_bytes(struct.pack(">4I", 2051, *array.shape) + array.astype(np.uint8).tobytes())
    else:
        (np.save if path.suffix == ".npy" else np.savez)(path, array)
    return path


@pytest.mark.parametrize(
    ("names", "shape", "axis"),
    [
        ("v5.mat v73.mat", (28, 28, 20), -1),
        ("v5.mat v73.mat", (4, 4, 90), -1),
        ("v5.mat v73.mat", (8, 8, 3, 5), -1),
        ("v5.mat v73.mat a.npy a.h5", (90, 4, 4), 0),
        ("v5.mat v73.mat", (20, 28, 28), None),
        ("v5.mat v73.mat", (4, 4, 4), None),
        ("v5.mat v73.mat a.h5", (4, 5, 30), None),
        ("v5.mat v73.mat a.h5", (3, 30), None),
        ("a.npy a.npz a.h5", (28, 28, 20), None),
        ("a.npy a.npz a.h5 a.idx", (20, 28, 28), 0),
        ("a.idx", (28, 28, 20), 0),
    ],
)
def test_the_axis_of_the_samples_is_evident_or_asked_for(tmp_path, names, shape, axis):
    stack = np.random.default_rng(0).integers(2, size=shape)
    samples = {k: [stack.take(i, k).ravel().tolist() for i in range(shape[k])] for k in (0, -1)}
    for path in (save(tmp_path / name, stack) for name in names.split()):
        assert bs.read_data(path, orientation="rows").tolist() == samples[0]
        assert bs.read_data(path, orientation="columns").tolist() == samples[-1]
        if axis is None:
            with pytest.raises(bs.InputError, match="orientation="):
                bs.read_data(path)
        else:
            assert bs.read_data(path).tolist() == samples[axis]


@pytest.mark.parametrize("rows", [ROWS * 1.0, ROWS == 1, 0.0 * ROWS])
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_matlab_arrays_read_alike_in_both_formats(tmp_path, name, form, rows):
    assert bs.read_data(save(tmp_path / name, form(rows))).tolist() == rows.tolist()


def test_a_square_rbm_from_matlab_73_is_not_transposed(tmp_path):
    rbm = naive.random_rbm(3, 3, np.random.default_rng(0))
    for weights in (rbm.weights.T, sp.csc_array(rbm.weights.T)):
        save_matlab_73(tmp_path / "m", {"vishid": weights, "visbiases": rbm.visible_bias, "hidbiases": rbm.hidden_bias})
        assert bs.read_model(tmp_path / "m") == rbm


def test_rbms_checkpoints(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "RBM.h5"
    rbms = {update: naive.random_rbm(3, 3, rng) for update in (1, 9, 10)}
    with h5py.File(path, "w") as file:
        file["model_type"], file["parallel_chains"] = "BBRBM", ROWS
        for update, rbm in rbms.items():
            params = file.create_group(f"update_{update}/params")
            params["weight_matrix"], params["vbias"], params["hbias"] = rbm.weights.T, rbm.visible_bias, rbm.hidden_bias
    assert bs.read_model(path) == rbms[10]
    assert bs.read_model(path, name="update_9") == bs.read_model(path, name="9") == rbms[9]
    assert bs.read_data(path, array="parallel_chains").tolist() == ROWS.tolist()
    with pytest.raises(bs.InputError, match="update_1, update_9, update_10"):
        bs.read_model(path, name="2")
    with h5py.File(path, "a") as file:
        file["model_type"][()] = "IIRBM"
    with pytest.raises(bs.InputError, match="is IIRBM"):
        bs.read_model(path)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipy_sparse_files(tmp_path, layout):
    sp.save_npz(tmp_path / "a.npz", sp.csr_array(ROWS).asformat(layout))
    assert bs.read_data(tmp_path / "a.npz", drop=2).tolist() == ROWS[:, [0, 2]].tolist()
    assert bs.read_data(tmp_path / "a.npz", orientation="columns").tolist() == ROWS.T.tolist()


@pytest.mark.parametrize(("shape", "index", "message"), [((1, 2), 10**8, "sparse"), ((1, 10**15), 0, "over the limit")])
def test_a_sparse_file_is_checked_before_it_is_written_out(tmp_path, shape, index, message):
    np.savez(tmp_path / "a.npz", format="csr", shape=shape, data=[1], indices=[index], indptr=[0, 1])
    with pytest.raises(bs.InputError, match=message):
        bs.read_data(tmp_path / "a.npz")


@pytest.mark.parametrize("rows", [ROWS, ROWS[:3] | ROWS[:3].T])
@pytest.mark.parametrize("form", [np.asarray, sp.coo_array])
def test_matrix_market_is_data_and_never_a_model(tmp_path, form, rows):
    scipy.io.mmwrite(path := tmp_path / "a.mtx", form(rows))
    assert bs.read_data(path).tolist() == rows.tolist()
    for format in (None, "ising", "biqmac", "maxcut", "coo-spin", "coo-binary", "qubo"):
        with pytest.raises(bs.InputError, match="Matrix Market"):
            bs.read_model(path, format)
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(bs.InputError, match="Matrix Market"):
        bs.read_data(path)


def test_data_that_packs_well_is_no_bomb(tmp_path, monkeypatch):
    rows = np.zeros((17_000, 1000))
    rows[::7, 3] = 1
    np.savez_compressed(tmp_path / "a.npz", rows)
    assert (tmp_path / "a.npz").stat().st_size < rows.nbytes / 500
    assert (bs.read_data(tmp_path / "a.npz") == rows).all()
    monkeypatch.setattr(source, "_GZIP_SAMPLE", 1000)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"0,0,0,0\n" * 10**6))
    assert bs.read_data(tmp_path / "a.gz").shape == (10**6, 4)
