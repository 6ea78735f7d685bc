"""Each study's --quick, run as a user runs it and set against what is known.

The statistical bounds are about 5 standard errors wide, and would fail about one seed in a hundred all together.
"""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import naive
import numpy as np
import pytest
import xarray as xr
from killing import needs_fork
from matplotlib.image import imread

import boltzsim as bs

STUDIES = Path(__file__).parents[1] / "studies"
# The studies must import the boltzsim that is being tested.
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(bs.__file__).parents[1]), "PYTHONUTF8": "1"}


def command(name, folder, *options):
    return [sys.executable, STUDIES / f"{name}.py", "--out", folder, *options]


def attempt(name, folder, *options):
    arguments = command(name, folder, "--quick", *options)
    return subprocess.run(arguments, capture_output=True, encoding="utf-8", env=ENVIRONMENT, timeout=600)


def run(name, folder, *options):
    """The study's result and what it printed. It must have written one HDF5 file and the figures that it names."""
    done = attempt(name, folder, *options)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    (stored,), figures = (re.findall(f"^{kind}: (.*)$", done.stdout, re.M) for kind in ("Results", "Figure"))
    assert figures
    assert all(imread(figure).std() > 0.05 for figure in figures)
    assert set(folder.resolve().iterdir()) == set(map(Path, [stored, *figures]))
    return bs.load(stored), done.stdout


def errors_off(values, expected, over):
    return abs(values.mean(over) - expected) / values.std(over, ddof=1) * np.sqrt(values.sizes[over])


def test_bm_vs_rbm(tmp_path, monkeypatch):
    result, _ = run("bm_vs_rbm", tmp_path)
    monkeypatch.syspath_prepend(STUDIES)
    from bm_vs_rbm import systems

    for name, system in systems().items():
        exact, found = bs.thermodynamics(system, kT=result.kT.values), result.sel(system=name, repeat=0)
        np.testing.assert_allclose(found.true_energy, exact.energy, rtol=1e-5)
        np.testing.assert_allclose(found.true_heat_capacity, exact.heat_capacity, rtol=1e-4)
    assert result.n_parameters.sel(kT=2, repeat=0)[0].values.tolist() == [78, 77, 171, 168]

    # A maximum-likelihood model of the right family is off by half a nat for each parameter and row (Wilks).
    visible = result.sel(model="BM, no hidden").mean("repeat")
    np.testing.assert_allclose(visible.kl.sel(system=["ferromagnet", "glass"], kT=[2, 4]), 78 / 2 / 40_000, rtol=0.6)
    assert visible.kl.sel(system="glass, half unobserved", kT=1) > 0.03
    heated = result.sel(kT=2)
    np.testing.assert_allclose(heated.heated_kl.sel(heating=1), heated.kl, rtol=1e-6)
    assert (heated.mean_log_likelihood.idxmax("heating") == 1).all()
    # That model is the ferromagnet itself, up to noise, and so has its ln Z.
    log_z = [naive.log_z(bs.Ising.lattice((3, 4)), kT) for kT in (2, 4)]
    np.testing.assert_allclose(visible.log_z.sel(system="ferromagnet", kT=2, heating=[1, 2]), log_z, atol=0.3)


def test_ising_free_energy(tmp_path):
    result, printed = run("ising_free_energy", tmp_path)
    sampled, exact = (result.sel(part=part).dropna("kT", subset=["energy"]) for part in ("sampling", "exact"))
    assert sampled.status.values.tolist() == ["converged"] * 17
    for name in ("free_energy", "energy", "entropy", "heat_capacity"):
        assert (abs(sampled[name] - exact[name]) < 5 * sampled[f"{name}_err"]).all()
    found = [float(text) for text in re.findall(r"Tc = (\S+)", printed)]
    np.testing.assert_allclose(found, [2.269185, 4.511523], rtol=0.008)


def test_spin_glass(tmp_path):
    result, _ = run("spin_glass", tmp_path)
    glass = bs.Ising.spin_glass((3, 3, 3), seed=5)
    exact, found = bs.thermodynamics(glass, kT=result.kT.values, correlations=True), result.sel(side=3, realization=5)
    np.testing.assert_allclose(found.free_energy, exact.free_energy / 27, atol=0.03)
    np.testing.assert_allclose(found.energy, exact.energy / 27, atol=0.04)
    np.testing.assert_allclose(found.q2, (exact.correlation**2).mean(["unit", "other_unit"]), atol=0.08)
    np.testing.assert_allclose(result.density.mean("q"), 1)
    assert (errors_off(result.imbalance, 0, "realization") < 5).all()
    # A new process knows the function again, whatever its addresses and hashes.
    xr.testing.assert_identical(run("spin_glass", tmp_path)[0], result)


def test_estimators(tmp_path):
    result, _ = run("estimators", tmp_path)
    assert (result.status == "converged").all()
    assert (result.stated <= result.tol).all()
    scores = result.error / result.stated
    assert abs(scores).max() < 5
    assert 0.4 < np.sqrt((scores**2).mean()) < 1.6


def test_hopfield_capacity_here_and_on_a_cluster(tmp_path):
    result, printed = run("hopfield_capacity", tmp_path / "here")
    retrieved = result.retrieved.sel(n_units=600).mean("realization")
    assert retrieved.sel(kT=0, load=0.11) > 0.9 > 0.2 > retrieved.sel(kT=0, load=0.23)
    assert retrieved.sel(kT=0.5, load=0.11) < 0.2
    assert "Infinite net: 0.138" in printed

    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster:
        remote, _ = run("hopfield_capacity", tmp_path / "there", "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == result.point_seed.size
    xr.testing.assert_identical(remote, result)


def test_training_methods(tmp_path):
    result, _ = run("training_methods", tmp_path)
    bars = result.sel(data="bars and stripes")
    # Independent units take the place of a run that ends below them.
    np.testing.assert_allclose(bars.final, np.maximum(bars.curve.isel(update=-1), -16 * np.log(2)), rtol=1e-6)
    assert 0 < result.failed.mean() < 1
    assert (bars.final < -np.log(30)).all()
    best = result.final.mean("repeat").max("rate")
    assert (best.sel(gradient="exact") > best.sel(gradient="CD-1")).all()
    assert (result.curve.sel(update=0).std(["gradient", "rate"]) < 1e-6).all(), "all start from the same weights"


def test_dbn_pretraining(tmp_path):
    pytest.importorskip("sklearn")
    errors = run("dbn_pretraining", tmp_path)[0].error.mean("repeat").min("decay")
    assert (errors.sel(labels=100) < errors.sel(labels=10)).all()
    assert errors.max() < 0.7, "guessing gives 0.9"
    assert (errors.sel(network="logistic, pretrained") != errors.sel(network="logistic")).any()


@pytest.fixture
def rows(tmp_path):
    """Two noisy prototypes of 8 bits, whose entropy is 2.28 nats a row."""
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(300, 1)) ^ (rng.random((300, 8)) < 0.05)
    np.savetxt(tmp_path / "mine.csv", rows, "%d", ",")
    return tmp_path / "mine.csv"


@pytest.mark.parametrize(
    ("name", "variable", "lowest", "highest"),
    [
        ("bm_vs_rbm", "mean_log_likelihood", -3.2, -1.5),
        ("training_methods", "final", -3.2, -1.5),
        ("dbn_pretraining", "error", 0, 0.7),
    ],
)
def test_the_studies_that_learn_take_a_file(tmp_path, rows, name, variable, lowest, highest):
    if name == "dbn_pretraining":
        pytest.importorskip("sklearn")
    result, printed = run(name, tmp_path / "out", "--data", rows)
    assert f"{name}_mine_quick.h5" in printed
    assert lowest < result[variable].max() < highest


def test_bad_options_and_another_scans_file_get_one_message(tmp_path, rows):
    (tmp_path / "short.csv").write_text("0,1\n1,0\n")
    bs.scan(lambda x, seed: {"y": x}, {"x": [1]}, out=tmp_path / "spin_glass_quick.h5")
    for name, folder, options, cause in [
        ("training_methods", tmp_path, ["--data", tmp_path / "short.csv"], "needs 25 rows"),
        ("training_methods", tmp_path, ["--data", tmp_path / "none.csv"], "none.csv"),
        ("spin_glass", rows, [], "File exists"),
        ("spin_glass", tmp_path, [], "holds another scan"),
    ]:
        done = attempt(name, folder, *options)
        assert done.returncode == 2
        assert cause in done.stderr
        assert "Traceback" not in done.stderr


@needs_fork
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_a_stopped_study_keeps_its_points_and_leaves_no_worker(tmp_path, how):
    journal, deadline = tmp_path / "spin_glass.h5.journal", time.monotonic() + 300
    study = subprocess.Popen(
        command("spin_glass", tmp_path),
        stderr=subprocess.PIPE,
        env=ENVIRONMENT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job would ignore it.
    )
    try:
        while not (journal.exists() and journal.stat().st_size):
            assert study.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.01)
        study.send_signal(getattr(signal, how))
        said = study.communicate(timeout=120)[1]  # The workers share this pipe, which ends only when they have.
    finally:
        study.kill()
    if how == "SIGINT":
        assert b"Stopped" in said
        assert b"Traceback" not in said
        assert bs.load(tmp_path / "spin_glass.h5").free_energy.notnull().any()
