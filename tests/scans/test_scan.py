import itertools
import os
import threading
from fractions import Fraction
from functools import partial
from types import ModuleType

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import boltzsim as bs
from boltzsim import checkpoints
from boltzsim.core import results


def noisy(x, kind, seed):
    return xr.Dataset({"value": x + np.random.default_rng(seed).random(), "name": kind})


GRID = {"x": [3, 1, 2], "kind": ["b", "a"]}


def test_points_land_under_their_own_labels_with_their_own_seeds():
    result = bs.scan(noisy, GRID, seed=1)
    assert result.value.dims == ("x", "kind")
    assert result.x.values.tolist() == [3, 1, 2]
    assert len(np.unique(result.point_seed)) == 6
    for x, kind in itertools.product(*GRID.values()):
        point = result.sel(x=x, kind=kind)
        assert point.value == noisy(x, kind, int(point.point_seed)).value
        assert point["name"] == kind
    assert (bs.scan(noisy, GRID, seed=2).value != result.value).all()


def test_order_width_and_number_type_change_no_point():
    wide = bs.scan(noisy, {"kind": ["a", "c", "b"], "x": np.array([1.0, 1.5, 2.0, 3.0])}, seed=1)
    np.testing.assert_array_equal(wide.value.sel(GRID).T, bs.scan(noisy, GRID, seed=1).value)


def test_a_rerun_does_only_what_is_missing_and_keeps_the_drawn_seed(tmp_path):
    calls = []

    def counted(x, kind, seed):
        calls.append((x, kind))
        return noisy(x, kind, seed)

    out = tmp_path / "scan.h5"
    first = bs.scan(counted, GRID, out=out)
    xr.testing.assert_identical(bs.load(out), first)
    xr.testing.assert_identical(bs.scan(counted, GRID, out=out), first)
    assert len(calls) == 6
    wider = GRID | {"x": [0, 1, 2, 3]}
    second = bs.scan(counted, wider, out=out)
    assert calls[6:] == [(0, "b"), (0, "a")]
    xr.testing.assert_identical(second, bs.scan(counted, wider, seed=first.attrs["seed"]))
    with xr.open_dataset(out) as plain:
        np.testing.assert_array_equal(plain.value, second.value)
    assert os.listdir(tmp_path) == ["scan.h5"]


def test_a_narrower_grid_loses_no_stored_point(tmp_path):
    out = tmp_path / "scan.h5"
    whole = bs.scan(noisy, GRID, out=out, seed=1)
    assert bs.scan(noisy, {"x": [1, 9], "kind": ["a"]}, out=out, seed=1).value.shape == (2, 1)
    stored = bs.load(out)
    np.testing.assert_array_equal(stored.value.sel(GRID), whole.value)
    assert stored.point_error.sel(x=9).values.tolist() == ["not run", ""]


def scaled(x, seed, factor=1):
    return {"value": factor * x}


def shifted_by(shift):
    return lambda x, seed: {"value": x + shift["by"]}


def scaled_by_ratio(x, seed, by):
    return {"value": x * float(by)}


def reading_module(n):
    settings = ModuleType("settings")
    settings.n = n
    return lambda x, seed: {"value": x * settings.n}


class Settings:
    def __init__(self, model):
        self.model = model

    def run(self, x, seed):
        return {"value": x * self.model.n_units}


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (partial(scaled, factor=2), partial(scaled, factor=3), "factor was 2 and is now 3"),
        (scaled, partial(scaled, factor=3), "bound arguments"),
        (lambda x, seed: {"value": x + 1}, lambda x, seed: {"value": x + 2}, "code differs"),
        (shifted_by({"by": 1}), shifted_by({"by": 2}), "shift was"),
        (Settings(bs.Ising.lattice(9)).run, Settings(bs.Ising.lattice(10)).run, "self differs"),
        (partial(scaled_by_ratio, by=Fraction(1, 2)), partial(scaled_by_ratio, by=Fraction(1, 3)), "by was"),
        (reading_module(1), reading_module(2), "settings.n was 1 and is now 2"),
    ],
)
def test_a_file_from_another_function_is_refused_and_untouched(tmp_path, first, second, cause):
    out = tmp_path / "scan.h5"
    stored = bs.scan(first, {"x": [1]}, out=out, seed=1)
    before = out.read_bytes()
    with pytest.raises(bs.InputError, match=cause):
        bs.scan(second, {"x": [1, 2]}, out=out, seed=1)
    assert out.read_bytes() == before
    assert bs.scan(second, {"x": [1, 2]}, out=out, seed=1, allow_edits=True).value[0] == stored.value[0]
    bs.scan(second, {"x": [1, 2]}, out=out, seed=1)


def test_other_seeds_axes_and_files_are_refused_and_untouched(tmp_path):
    out = tmp_path / "scan.h5"
    bs.scan(scaled, {"x": {"low": 1}}, out=out, seed=1)
    bs.save(xr.Dataset({"a": 1}), tmp_path / "result.h5")
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "new.h5.journal").write_text("mine too")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options, cause in [
        ({"seed": 2}, "its seed is 1"),
        ({"grid": {"x": {"low": 1}, "factor": [2]}}, "grid is over x"),
        ({"grid": {"x": {"low": 2}}}, "x='low' differs"),
        ({"out": tmp_path / "result.h5"}, "scan did not write"),
        ({"out": tmp_path / "notes.txt"}, "not an HDF5"),
        ({"out": tmp_path / "new.h5"}, "in the way"),
    ]:
        with pytest.raises(bs.InputError, match=cause):
            bs.scan(scaled, **{"grid": {"x": {"low": 1}}, "out": out, "seed": 1, "allow_edits": True} | options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failing_point_is_reported_and_tried_again(tmp_path, caplog):
    def fragile(x, seed):
        if x == 2 and not (tmp_path / "mended").exists():
            raise ZeroDivisionError("no luck")
        return xr.Dataset({"count": x, "state": ("unit", np.ones(2, np.int8))})

    with pytest.warns(RuntimeWarning, match="(?s)1 of 3 points failed.*no luck"):
        result = bs.scan(fragile, {"x": [1, 2, 3]}, out=tmp_path / "scan.h5", seed=1)
    np.testing.assert_array_equal(result["count"], [1, np.nan, 3])
    assert result.state.dtype == np.int8
    assert result.point_error.values.tolist() == ["", "ZeroDivisionError: no luck", ""]
    assert result.attrs["n_failed"] == 1
    assert '{"x":2} failed with ZeroDivisionError' in caplog.text
    (tmp_path / "mended").touch()
    mended = bs.scan(fragile, {"x": [1, 2, 3]}, out=tmp_path / "scan.h5", seed=1)
    xr.testing.assert_identical(mended, bs.scan(fragile, {"x": [1, 2, 3]}, seed=1))


def test_a_scan_without_one_good_point_raises_and_leaves_no_file(tmp_path):
    with pytest.raises(RuntimeError, match="must return a Dataset"):
        bs.scan(lambda x, seed: None, {"x": [1, 2]}, out=tmp_path / "scan.h5")
    with pytest.raises(bs.InputError, match="each side"):
        bs.scan(lambda x, seed: bs.Ising.lattice(x), {"x": [0]}, out=tmp_path / "scan.h5")
    assert not os.listdir(tmp_path)


def estimate(size, seed, kT=2.0):
    kT = np.asarray(kT)
    failed = np.atleast_1d(size * kT > 5)
    variables = {
        "log_z": (("kT",), np.where(failed, np.nan, size)),
        "status": (("kT",), np.where(failed, "failed", "exact")),
    }
    return results.build("log_z", variables, kT=kT, seed=seed, settings={"tol": 0.1, "size": size})


def test_withheld_estimates_are_counted():
    with pytest.warns(bs.WithheldWarning, match="3 of the scan's estimates"):
        result = bs.scan(partial(estimate, kT=[1, 2]), {"size": [1, 3, 6]})
    assert (result.attrs["n_withheld"], result.attrs["point_kind"]) == (3, "log_z")
    assert result.log_z.attrs["long_name"] == "ln Z"


def test_a_result_at_one_temperature_fits_any_grid():
    assert bs.scan(estimate, {"size": [1, 2], "kT": [1, 2]}).log_z.dims == ("size", "kT")
    assert bs.scan(estimate, {"size": [1, 2]}).kT.shape == ()


@pytest.mark.parametrize("result", [{"x": 7}, {"y": ("x", [1])}, {"point_seed": 1}])
def test_a_clashing_name_stops_the_scan_at_once(result):
    calls = []
    with pytest.raises(bs.InputError, match="both use the name"):
        bs.scan(lambda x, seed: calls.append(x) or result, {"x": [1, 2]})
    assert calls == [1]


@given(st.lists(st.lists(st.sampled_from(["x10", "x2", "x1", "é"]), unique=True, min_size=1), min_size=1, max_size=4))
def test_points_of_different_sizes_keep_their_labels_and_types(labels):
    def point(index, seed):
        units = labels[index]
        state = np.arange(2 * len(units), dtype=np.int8).reshape(2, -1) + index
        return xr.Dataset({"state": (("chain", "unit"), state), "up": ("draw", [True] * len(units))}, {"unit": units})

    result = bs.scan(point, {"index": range(len(labels))})
    assert result.unit.values.tolist() == list(dict.fromkeys(itertools.chain(*labels)))
    assert (result.state.dtype, result.up.dtype) == (np.int8, bool)
    for index, units in enumerate(labels):
        np.testing.assert_array_equal(result.state.sel(index=index, unit=units), point(index, 0).state)
        assert (result.state.sel(index=index).drop_sel(unit=units) == result.state.attrs.get("padding")).all()
        assert result.up.sel(index=index).sum() == len(units)


def test_rising_temperatures_merge_in_order_and_dimensions_may_differ():
    def point(step, seed):
        kT = np.arange(0.0, 4, step)
        return xr.Dataset({"y": ("kT", 10 * kT), "z": ("kT", kT) if step == 2 else 7.0}, {"kT": kT})

    result = bs.scan(point, {"step": [2, 1]})
    np.testing.assert_array_equal(result.y, [[0, np.nan, 20, np.nan], [0, 10, 20, 30]])
    np.testing.assert_array_equal(result.z, [[0, np.nan, 2, np.nan], [7, 7, 7, 7]])


def test_bare_arrays_in_a_dict_stay_with_their_points():
    def point(x, seed):
        return {"pair": (x, -x), "grid": np.full((1, 2), x), "list": [x], "kT": [1, 2], "y": ("kT", [x, 2 * x])}

    result = bs.scan(point, {"x": [3, 4]})
    assert result.pair.values.tolist() == [[3, -3], [4, -4]]
    assert result["list"].values.tolist() == [[3], [4]]
    assert result.grid.dims == ("x", "grid_dim_0", "grid_dim_1")
    assert result.y.sel(kT=2).values.tolist() == [6, 8]


def test_shapes_none_classes_and_named_models_can_be_axes(tmp_path):
    def point(shape, limit, family, model, seed):
        return {"n": np.prod(shape) + model.n_units + (limit is None) + (family is bs.RBM)}

    models = {"ring": bs.Ising.lattice(100), "long": bs.Ising.lattice(200)}
    grid = {"shape": [(2, 3), (4, 4)], "limit": [None, 1], "family": [bs.RBM], "model": models}
    result = bs.scan(point, grid, out=tmp_path / "scan.h5")
    assert result.n.sel(shape="(2, 3)", limit="None", family="RBM", model="long") == 208
    xr.testing.assert_identical(bs.load(tmp_path / "scan.h5"), result)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": {}}, "must be a dict"),
        ({"grid": {"x": 3}}, "must be a list"),
        ({"grid": {"x": "abc"}}, "must be a list"),
        ({"grid": {"x": []}}, "empty"),
        ({"grid": {"x": [1, 1.0]}}, "repeats"),
        ({"grid": {"x": [np.nan]}}, "NaN"),
        ({"grid": {"x": [bs.Ising.lattice(3)]}}, "as a dict"),
        ({"grid": {"x": [1], "seed": [1]}}, "realization"),
        ({"grid": {"y": [1]}}, "must take the keywords"),
        ({"grid": {"x": range(10**12)}}, "over the limit"),
        ({"function": lambda x: x}, "must take the keywords"),
        ({"executor": 4}, "executor must be"),
        ({"seed": -1}, "seed"),
        ({"out": "no/such/folder/scan.h5"}, "does not exist"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.scan(**{"function": scaled, "grid": {"x": [1]}} | options)


def test_ctrl_c_keeps_the_finished_points(tmp_path):
    def interrupted(x, seed):
        if x == 3:
            raise KeyboardInterrupt
        return {"value": 2.0 * x}

    with pytest.raises(KeyboardInterrupt):
        bs.scan(interrupted, {"x": [1, 2, 3]}, out=tmp_path / "scan.h5")
    np.testing.assert_array_equal(bs.load(tmp_path / "scan.h5").value, [2, 4, np.nan])


def test_the_file_can_be_read_during_the_run_but_not_scanned_into(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoints, "WORK_PER_SAVE", 0)
    out, held, refusals = tmp_path / "scan.h5", [], []

    def intrude():
        with pytest.raises(bs.InputError, match="another scan is writing") as refusal:
            bs.scan(scaled, {"x": [1]}, out=out)
        refusals.append(refusal)

    def reader(x, seed):
        held.append(h5py.File(out))
        (thread := threading.Thread(target=intrude)).start()
        thread.join()
        return {"to_go": bs.load(out).attrs["n_failed"]}

    assert bs.scan(reader, {"x": [1, 2, 3]}, out=out).to_go.values.tolist() == [3, 2, 1]
    assert len(refusals) == 3
