"""Files as earlier versions wrote them, which every later one must open. Never rewrite them.

When the format changes, `python tests/stored/test_stored.py` adds a folder for the new one.
"""

import json
import math
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr

import boltzsim as bs
from boltzsim.core.storage import FORMAT_VERSION

HERE = Path(__file__).parent
SEED = 2**127 + 1
PAIR = bs.Ising([[0, 1.5], [1.5, 0]], [0, 0], offset=-3, labels=["x10", "é"])
RBM = bs.RBM([[1e-12, -2, 3], [4, 5, 6]], [1, 2, 3], [-1, -2])
MODELS = {
    "ising": PAIR,
    "sparse_ising": bs.Ising(sp.csr_array([[0, -1, 0], [-1, 0, 2], [0, 2, 0]]), [0.5, 0, 0], labels=[7, -1, 3]),
    "hopfield": bs.Hopfield([[0, 1, 1], [1, 0, 1]], "storkey"),
    "boltzmann_machine": bs.BoltzmannMachine([[0, 2], [2, 0]], [1, -1], n_visible=1, offset=0.25),
    "rbm": RBM,
    "dbn": bs.DBN([RBM, bs.RBM([[1, 2]], [0, 0], [0.5])]),
    "named_models": {"b/m": RBM, "a": PAIR},
}
ROWS = [[0, 0]] * 4 + [[0, 1]] * 3 + [[1, 0]] * 2 + [[1, 1]]
GRID = {"x": [2, 1], "name": ["b", "a"]}


def point(x, name, seed):
    if (x, name) == (1, "a"):
        raise ValueError("no luck")
    return xr.Dataset({"given": seed, "state": ("unit", np.full(x, x, np.int8))}, {"unit": list("uvw"[:x])})


def write(folder):
    folder.mkdir()
    for name, model in MODELS.items():
        bs.save(model, folder / f"{name}.h5")
    bs.save(bs.log_z(PAIR, kT=[2, 1], seed=SEED), folder / "estimate.h5", model=PAIR)
    draws = bs.gibbs(PAIR, kT=2, chains=2, draws=8, seed=SEED, checkpoint=folder / "checkpoint.h5")
    bs.save(draws, folder / "draws.h5")
    bs.save(bs.fit(bs.BoltzmannMachine, ROWS, kT=1, l2=0, seed=SEED), folder / "fit.h5")
    bs.scan(point, GRID, out=folder / "scan.h5", seed=SEED)


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def folder(request):
    return HERE / f"format_{request.param}"


@pytest.mark.parametrize("name", MODELS)
def test_models(folder, name):
    assert bs.load(folder / f"{name}.h5") == MODELS[name]


def test_an_estimate_with_its_model(folder):
    result = bs.load(folder / "estimate.h5")
    assert result.kT.values.tolist() == [2, 1]
    np.testing.assert_allclose(result.log_z, [math.log(4 * math.cosh(1.5 / kT)) + 3 / kT for kT in (2, 1)])
    assert result.status.values.tolist() == ["exact", "exact"]
    assert result.attrs["seed"] == json.loads(result.attrs["settings"])["seed"] == SEED
    assert bs.load(folder / "estimate.h5", part="model") == PAIR


def test_draws(folder):
    result = bs.load(folder / "draws.h5")
    assert (result.state.dims, result.state.dtype) == (("chain", "draw", "unit"), np.int8)
    assert result.unit.values.tolist() == ["x10", "é"]
    np.testing.assert_allclose(result.energy, -1.5 * result.state.prod("unit") - 3)
    assert "r_hat" in result.coords


def test_a_fit(folder):
    model, history = bs.load(folder / "fit.h5")
    np.testing.assert_allclose(model.biases, np.log([2 / 4, 3 / 4]), atol=1e-4)
    np.testing.assert_allclose(model.weights[0, 1], np.log(4 / 6), atol=1e-4)
    assert history.converged.item() is True


@pytest.mark.parametrize("name", ["estimate", "draws", "fit", "scan"])
def test_results_still_plot_and_open_without_boltzsim(folder, name):
    assert bs.plot(bs.load(folder / f"{name}.h5")).axes
    with xr.open_dataset(folder / f"{name}.h5") as plain, h5py.File(folder / f"{name}.h5") as raw:
        xr.testing.assert_equal(plain, bs.load(folder / f"{name}.h5", part="result"))
        assert set(plain.variables) <= set(raw)


def test_a_scan_goes_on_with_the_same_seeds(folder, tmp_path):
    stored, calls = bs.load(folder / "scan.h5"), []
    assert stored.point_error.values.tolist() == [["", ""], ["", "ValueError: no luck"]]
    assert stored.state.sel(name="b").values.tolist() == [[2, 2], [1, -128]]

    def mended(x, name, seed):
        calls.append((x, name, seed))
        return point(x, "b", seed)

    resumed = bs.scan(mended, GRID, out=shutil.copy(folder / "scan.h5", tmp_path), allow_edits=True)
    assert calls == [(1, "a", stored.point_seed.sel(x=1, name="a"))]
    np.testing.assert_array_equal(resumed.given, stored.point_seed)


def test_a_checkpoint_is_known_for_what_it_is(folder, tmp_path):
    np.testing.assert_array_equal(bs.load(folder / "checkpoint.h5").state, bs.load(folder / "draws.h5").state)
    with pytest.raises(bs.InputError, match="is a checkpoint.*boltzsim.load"):
        bs.gibbs(PAIR, kT=3, chains=2, draws=8, checkpoint=shutil.copy(folder / "checkpoint.h5", tmp_path))


if __name__ == "__main__":
    write(HERE / f"format_{FORMAT_VERSION}")
