import errno
import json
import multiprocessing
import os
import stat

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from killing import forked, kill_when, limit_file_size, needs_fork

import boltzsim as bs
from boltzsim.core import results
from boltzsim.core.results import Fit

RBM = bs.RBM([[1e-12, -2, 3], [4, 5, 1e300]], [1, 2, 3], [-1, -2], labels=["x10", "x2", "x1", "é/ü", ""])
MODELS = {
    "sparse": bs.Ising.spin_glass((3, 4), seed=1, field=0.1),
    "dense, with a/slash": bs.Ising([[0, 1], [1, 0]], [0.5, 0], offset=-3, labels=[2**62, -1]),
    "no couplings": bs.Ising(sp.csr_array((1, 1))),
    "hopfield": bs.Hopfield([[0, 1, 1], [1, 0, 1]], "storkey"),
    "bm": RBM.to_boltzmann_machine(),
    "rbm": RBM,
    "no hidden units": bs.RBM(np.ones((0, 2)), 1, 0),
    "dbn": bs.DBN([RBM, bs.RBM([[1, 2]], 0, 0)]),
}
RESULT = results.build(
    "log_z",
    {"log_z": (("kT",), [1.5, np.nan]), "reason": (("kT",), ["", "stuck"]), "state": (("unit",), [True] * 5)},
    units=np.array(list("abcde")),
    kT=np.array([2.0, 1.0]),
    seed=2**127 + 1,
    settings={"starts": None, "cluster": False},
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.h5"


@pytest.mark.parametrize("name", MODELS)
def test_models_come_back_equal_and_stay_sparse_or_dense(path, name):
    bs.save(MODELS[name], path)
    loaded = bs.load(path)
    assert loaded == MODELS[name] == bs.load(path, part="model")
    assert list(map(type, loaded.arguments().values())) == list(map(type, MODELS[name].arguments().values()))
    with xr.open_dataset(path) as plain:
        assert plain.attrs["kind"] == type(loaded).__name__


@pytest.mark.parametrize("model", [RBM, MODELS["dbn"], MODELS])
def test_results_come_back_identical_with_their_models(path, model):
    bs.save(RESULT, path, model=model)
    xr.testing.assert_identical(bs.load(path), RESULT)
    assert bs.load(path).attrs["seed"] == 2**127 + 1
    assert bs.load(path, part="model") == model
    with xr.open_dataset(path) as plain, h5py.File(path) as raw:
        xr.testing.assert_equal(plain, RESULT)
        assert raw["log_z"][0] == 1.5
        assert json.loads(raw.attrs["settings"]) == {"starts": None, "cluster": False, "seed": 2**127 + 1}
        assert json.loads(raw.attrs["boltzsim"])["format"] == 1


def test_fits_and_named_models(path):
    bs.save(Fit(RBM, RESULT), path)
    fit = bs.load(path)
    assert fit.model == RBM == bs.load(path, part="model")
    xr.testing.assert_identical(fit.history, RESULT)
    xr.testing.assert_identical(bs.load(path, part="result"), RESULT)
    bs.save(MODELS, path)
    assert list(bs.load(path).items()) == list(MODELS.items())


NAMES = st.text("aB_%2F/ .é", min_size=1, max_size=4) | st.sampled_from(["boltzsim_model", "NAME"])
ATTRS = st.dictionaries(
    NAMES | st.sampled_from(["units", "scale_factor", "_FillValue", "coordinates", "dtype", "boltzsim"]),
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.lists(st.integers()),
    max_size=3,
)


@given(st.lists(NAMES, min_size=3, max_size=3, unique=True), ATTRS, ATTRS, st.sampled_from("?bBqQfdDU"), st.booleans())
def test_any_dataset_comes_back_identical(tmp_path_factory, names, attrs, own_attrs, dtype, empty):
    path = tmp_path_factory.mktemp("any") / "file.h5"
    variable, dim, coord = names
    values = np.arange(0 if empty else 3).astype(dtype)
    dataset = xr.Dataset({variable: (dim, values, own_attrs)}, {coord: 2.5}, attrs)
    before = dataset.copy(deep=True)
    bs.save(dataset, path, model=RBM)
    loaded = bs.load(path)
    xr.testing.assert_identical(loaded, before)
    xr.testing.assert_identical(dataset, before)
    assert loaded[variable].dtype == values.dtype or dtype == "U"
    assert {name: type(value) for name, value in loaded.attrs.items()} == {k: type(v) for k, v in attrs.items()}


@pytest.mark.parametrize(
    ("thing", "model", "cause"),
    [
        ([1, 2], None, "save takes"),
        (RBM, RBM, "beside a result"),
        (RESULT, "rbm", "expected a model"),
        ({1: RBM}, None, "expected a model"),
        (xr.Dataset({"a": ("x", np.array([{}, []], object))}), None, "cannot be stored"),
        (xr.Dataset(attrs={"a": print}), None, "cannot be stored"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, thing, model, cause):
    path.write_text("old")
    with pytest.raises(bs.InputError, match=cause):
        bs.save(thing, path, model=model)
    assert path.read_text() == "old"
    assert os.listdir(path.parent) == [path.name]


def test_bad_paths_and_parts(path):
    for target, cause in [(path / "no.h5", "does not exist"), (path.parent, "a folder"), (3, "path of a file")]:
        with pytest.raises(bs.InputError, match=cause):
            bs.save(RBM, target)
    with pytest.raises(bs.InputError, match="No such file"):
        bs.load(path)
    for thing, part in [(RESULT, "model"), (RBM, "result")]:
        bs.save(thing, path)
        with pytest.raises(bs.InputError, match=f"no {part}"):
            bs.load(path, part=part)


def test_foreign_truncated_and_newer_files_are_refused(path):
    bs.save(RESULT, path, model=RBM)
    whole = path.read_bytes()
    for size in (0, 5, 8, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(bs.InputError, match="not an HDF5|truncated"):
            bs.load(path)
    path.write_bytes(whole)
    with h5py.File(path, "a") as file:
        file.attrs["boltzsim"] = json.dumps({"format": 2, "version": "9.0"})
    with pytest.raises(bs.InputError, match="format 2, from boltzsim 9.0.*upgrade"):
        bs.load(path)
    xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bs.InputError, match="did not write it"):
        bs.load(path)


def test_a_file_that_claims_too_much_or_points_outside_its_matrix_is_refused(path):
    bs.save(MODELS["sparse"], path)
    with h5py.File(path, "a") as file:
        file["couplings_indices"][0] = 10**9
    with pytest.raises(bs.InputError, match="damaged"):
        bs.load(path)
    with h5py.File(path, "a") as file:
        file.create_dataset("huge", shape=(10**13,), dtype="f8", chunks=(100,))
    with pytest.raises(bs.InputError, match="over the limit"):
        bs.load(path)


def test_an_overwrite_leaves_readers_their_file_and_gives_later_ones_the_new(path):
    bs.save(xr.Dataset({"a": ("x", [1, 2])}), path)
    assert bs.load(path).a.values.tolist() == [1, 2]
    with xr.open_dataset(path) as lazy, h5py.File(path) as raw:
        bs.save(xr.Dataset({"a": ("x", [3])}), path)
        assert bs.load(path).a.values.tolist() == [3]
        assert lazy.a.values.tolist() == raw["a"][:].tolist() == [1, 2]


@needs_fork
def test_an_overwrite_does_not_wait_for_another_process_nor_disturb_it(path):
    opened, replaced = (multiprocessing.get_context("fork").Event() for _ in range(2))

    def hold():
        with h5py.File(path) as raw:
            opened.set()
            assert replaced.wait(120)
            assert (raw["a"][:] == 1).all()

    bs.save(xr.Dataset({"a": ("x", np.ones(100_000))}), path)
    reader = forked(hold)
    assert opened.wait(120)
    bs.save(xr.Dataset({"a": ("x", [2])}), path)
    with xr.open_dataset(path) as plain:
        assert bs.load(path).a.values.tolist() == plain.a.values.tolist() == [2]
    replaced.set()
    reader.join()
    assert reader.exitcode == 0


def test_a_runs_settings_come_back_with_none_bools_and_a_long_seed(path):
    seed = 2**128 - 1
    bs.save(bs.gibbs(MODELS["sparse"], kT=1, draws=5, states=False, seed=seed), path)
    loaded = bs.load(path)
    settings = json.loads(loaded.attrs["settings"])
    assert settings["seed"] == loaded.attrs["seed"] == seed
    assert settings["clamp"] is None
    assert settings["states"] is False
    xr.testing.assert_identical(bs.gibbs(MODELS["sparse"], kT=1, draws=5, states=False, seed=settings["seed"]), loaded)


def test_an_overwrite_follows_links_and_keeps_permissions(path):
    path.touch(0o600)
    (link := path.with_name("link.h5")).symlink_to(path)
    bs.save(RBM, link)
    assert link.is_symlink()
    assert bs.load(path) == RBM
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@needs_fork
def test_a_full_disk_leaves_the_old_file(path):
    def save_without_room():
        for room in (0, 1000, 500_000, 801_000):
            limit_file_size(room)
            with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
                bs.save(xr.Dataset({"a": ("x", np.ones(100_000))}), path, model=MODELS)

    bs.save(RBM, path)
    process = forked(save_without_room)
    process.join()
    assert process.exitcode == 0
    assert bs.load(path) == RBM
    assert os.listdir(path.parent) == [path.name]


@needs_fork
def test_a_killed_save_leaves_a_whole_file(path):
    def save_forever():
        for value in range(10**6):
            bs.save(xr.Dataset({"a": ("x", np.full(200_000, value))}), path)

    bs.save(xr.Dataset({"a": ("x", np.full(200_000, -1))}), path)
    for delay in np.random.default_rng(0).uniform(0, 0.05, 20):
        assert kill_when(save_forever, lambda: True, delay)
        values = bs.load(path).a.values
        assert values.shape == (200_000,)
        assert (values == values[0]).all()
