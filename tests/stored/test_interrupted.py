"""Work that was stopped part-way, by 0.1.0 (`version_0_1/`, never to be rewritten) and by this version."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from stored import interrupted
from stored.interrupted import GRID, ORDINARY, RUNS, UNSEEN

import boltzsim as bs

OLD = Path(__file__).parent / "version_0_1"
# Scans know their functions by bytecode, which changes with Python's minor version.
same_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 14), reason="the scans were stored by Python 3.14")


def copied(name, folder, source=OLD / "python_3_14"):
    for path in source.glob(f"scan_{name}.h5*"):
        shutil.copy(path, folder)
    return folder / f"scan_{name}.h5"


@pytest.mark.parametrize(("name", "missing"), [("finished", []), ("stopped", [3]), ("killed", [3])])
def test_a_scan_of_an_older_python_goes_on_once_it_is_vouched_for(tmp_path, name, missing):
    out = copied(name, tmp_path, OLD)
    interrupted.CALLS.clear()
    with pytest.raises(bs.InputError, match="code differs.*version of Python.*allow_edits=True"):
        bs.scan(ORDINARY, GRID, out=out)
    for vouched in (True, False):
        xr.testing.assert_equal(
            bs.scan(ORDINARY, GRID, out=out, allow_edits=vouched), bs.load(OLD / "scan_finished.h5")
        )
    assert missing == interrupted.CALLS


@same_bytecode
@pytest.mark.parametrize(("name", "missing"), [("finished", []), ("stopped", [3]), ("killed", [3])])
def test_an_old_scan_goes_on_with_its_seeds(tmp_path, name, missing):
    out = copied(name, tmp_path)
    interrupted.CALLS.clear()
    with pytest.raises(bs.InputError, match="scale was 2 and is now 3"):
        bs.scan(partial(interrupted.ordinary, scale=3), GRID, out=out)
    for _ in range(2):
        xr.testing.assert_equal(bs.scan(ORDINARY, GRID, out=out), bs.load(OLD / "scan_finished.h5"))
    assert missing == interrupted.CALLS
    with h5py.File(out) as file:  # What makes 0.1.0 refuse to add to it.
        assert list(json.loads(file["boltzsim_scan"].attrs["state"])["function"]) == ["the version of boltzsim"]


@same_bytecode
@pytest.mark.parametrize(
    ("name", "cause"), [*zip(UNSEEN, ["Pair", "wrapper", "argument table", "'mine'"], strict=True)]
)
def test_what_an_old_scan_did_not_record_needs_vouching_for_once(tmp_path, name, cause):
    run = partial(bs.scan, *UNSEEN[name], out=copied(name, tmp_path))
    with pytest.raises(bs.InputError, match=f"did not record.*{cause}.*allow_edits=True"):
        run()
    assert run(allow_edits=True).value.item() == run().value.item() == 2


@pytest.fixture(params=["0.1.0", "this version"])
def stopped(request, tmp_path):
    """Gives the path of a run's checkpoint, and the result of the unbroken run."""

    def made(name):
        if request.param == "0.1.0":
            return OLD / f"checkpoint_{name}.h5", bs.load(OLD / f"result_{name}.h5")
        interrupted.run_until(name, tmp_path / "run.h5")
        return tmp_path / "run.h5", RUNS[name][0]()

    return made


@pytest.mark.parametrize("name", ["gibbs", "warming_up", "tempering"])
def test_a_samplers_checkpoint_gives_the_draws_so_far(stopped, name):
    path, whole = stopped(name)
    draws = bs.load(path)
    made = draws.sizes["draw"]
    assert made == 0 if name == "warming_up" else 0 < made < whole.sizes["draw"]
    assert set(whole.data_vars) <= set(draws.data_vars)
    np.testing.assert_array_equal(draws.kT, whole.kT)
    for variable in draws.data_vars:
        assert draws[variable].variable.equals(whole[variable].variable.isel(draw=slice(made)))
    with pytest.raises(bs.InputError, match="draws and no model"):
        bs.load(path, "model")


@pytest.mark.parametrize("name", ["restarts", "dbn", "penalty"])
def test_a_finished_fits_checkpoint_gives_its_model(stopped, name):
    path, whole = stopped(name)
    model, history = bs.load(path)
    assert model == whole.model == bs.load(path, "model")
    assert history.finished


@pytest.mark.parametrize(("name", "update"), [("rbm", 49), ("hidden_bm", None)])
def test_a_stopped_fits_checkpoint_gives_the_model_that_its_curve_scored(stopped, name, update):
    path, whole = stopped(name)
    model, history = bs.load(path)
    assert not history.finished
    assert 0 < history.model_update == (update or history["update"][-1])
    scored = whole.history.train_log_likelihood.sel(update=history.model_update)
    np.testing.assert_allclose(bs.log_likelihood(model, interrupted.ROWS, kT=2).mean_log_likelihood, scored, atol=1e-5)


def test_a_stopped_lbfgs_run_gives_its_newest_couplings(stopped):
    shorter = RUNS["hidden_bm"][0](updates=12).model
    np.testing.assert_allclose(bs.load(stopped("hidden_bm")[0]).history.latest_weights, shorter.weights, atol=1e-9)


def test_an_old_checkpoint_is_refused_with_a_pointer_to_load(tmp_path):
    with pytest.raises(bs.InputError, match=r"only boltzsim 0\.1\.0 can go on.*boltzsim\.load"):
        RUNS["rbm"][0](checkpoint=shutil.copy(OLD / "checkpoint_rbm.h5", tmp_path))


@pytest.mark.parametrize(("name", "shown"), [("tempering", "of 40 draws"), ("warming_up", "0 of 40"), ("rbm", "<RBM")])
def test_show_describes_a_checkpoint(name, shown, capsys):
    from boltzsim.cli.files import show
    from boltzsim.cli.options import ModelOptions

    show(str(OLD / f"checkpoint_{name}.h5"), ModelOptions())
    assert shown in capsys.readouterr().out
