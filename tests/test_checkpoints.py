import threading
import time
from functools import partial
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import xarray as xr
from killing import kill_when, needs_fork

import boltzsim as bs
from boltzsim import checkpoints
from boltzsim.checkpoints import Checkpoint
from boltzsim.core.storage import atomic_path
from boltzsim.fingerprints import fingerprint
from boltzsim.samplers.replicas import Replicas

GLASS = bs.Ising.spin_glass((6, 6), seed=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


def test_arrays_come_back_with_their_types_and_the_drawn_seed(path):
    arrays = {"a/b": np.arange(6, dtype=np.uint32).reshape(2, 3).T, "text": "é", "none": np.zeros((0, 2)), "on": True}
    first = Checkpoint(path, {"model": GLASS}, None)
    assert first.restore() is None
    first.save(arrays)
    second = Checkpoint(path, {"model": bs.Ising.spin_glass((6, 6), seed=1)}, None)
    assert second.seed == first.seed
    for name, array in second.restore().items():
        np.testing.assert_array_equal(array, arrays.pop(name), strict=True)
    assert not arrays
    with pytest.raises(bs.InputError, match="is a checkpoint"):
        bs.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": bs.Ising.spin_glass((6, 6), seed=2)}, "model differs"),
        ({"kT": 2.5}, "kT was 2 and is now 2.5"),
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"observe": {"first": lambda s: s[..., 1]}}, "differs"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_untouched(path, change, cause):
    settings = {"model": GLASS, "kT": 2, "draws": 20, "seed": 1, "observe": {"first": lambda s: s[..., 0]}}
    bs.gibbs(**settings, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(bs.InputError, match=cause):
        bs.gibbs(**settings | change, checkpoint=path)
    assert path.read_bytes() == before


def test_other_files_and_damaged_checkpoints_are_refused(path):
    bs.save(GLASS, path)
    with pytest.raises(bs.InputError, match="not a checkpoint"):
        Checkpoint(path, {}, 1)
    path.unlink()
    Checkpoint(path, {}, 1).save({"state": np.frombuffer(b"some state", np.uint8)})
    path.write_bytes(path.read_bytes().replace(b"some state", b"same state"))
    with pytest.raises(bs.InputError, match="damaged"):
        Checkpoint(path, {}, 1).restore()


def test_a_new_start_removes_what_its_own_killed_saves_left_and_nothing_else(tmp_path):
    mine, other = (tmp_path / f"{'[long]' * 10}{end}.h5" for end in "ab")
    with atomic_path(other) as in_use:
        in_use.touch()
        cut_short = atomic_path(mine)
        cut_short.__enter__().touch()
        Checkpoint(mine, {}, 1)
        assert list(tmp_path.iterdir()) == [in_use]


def test_settings_follow_values_and_not_their_types(path):
    Checkpoint(path, {"kT": [1, 2.5]}, 1).save({"done": 1})
    for same in (np.array([1.0, 2.5]), (np.int8(1), 2.5)):
        assert Checkpoint(path, {"kT": same}, 1).restore()
    large = np.zeros(10_000)
    different = [
        1,
        True,
        "1",
        None,
        [1],
        large,
        large.reshape(100, 100),
        np.where(np.arange(10_000) == 5000, 1e-300, 0),
    ]
    assert len(set(map(fingerprint, different))) == len(different)


def test_fingerprints_see_into_graphs_and_hold_no_address():
    nx = pytest.importorskip("networkx")
    weighted = nx.cycle_graph(5)
    weighted.edges[0, 1]["weight"] = 2
    assert fingerprint(nx.cycle_graph(5)) == fingerprint(nx.cycle_graph(5)) != fingerprint(weighted)
    first, second = threading.Lock(), threading.Lock()
    assert fingerprint(first) == fingerprint(second)


def test_an_observer_that_cannot_be_compared_is_refused_by_name_and_its_draws_are_kept(path):
    rows = (k for k in range(3))
    pair = bs.Ising([[0, 1], [1, 0]], labels=["b", "a"])
    run = partial(bs.gibbs, pair, kT=np.linspace(1, 2, 30), draws=5, observe={"first": lambda s: rows and s[..., 0]})
    whole = run(checkpoint=path)
    with pytest.raises(bs.InputError, match=r"generator \(rows\), which cannot be compared.*load"):
        run(checkpoint=path)
    xr.testing.assert_equal(bs.load(path), whole.reset_coords(drop=True))


def fit(method, checkpoint):
    rows = np.random.default_rng(0).random((200, 12)) < 0.3
    return bs.fit(bs.RBM, rows, n_hidden=4, kT=1, method=method, updates=120, l2=0, seed=3, checkpoint=checkpoint)


def sampler(name, checkpoint):
    settings = {"kT": [1.0, 2.0], "warmup": 128, "draws": 60, "thin": 2, "seed": 3}
    return None, getattr(bs, name)(GLASS, **settings, checkpoint=checkpoint)


RUNS = {
    "gibbs": partial(sampler, "gibbs"),
    "parallel_tempering": partial(sampler, "parallel_tempering"),
    "fit": partial(fit, "pcd"),
}


@needs_fork
@pytest.mark.parametrize("name", RUNS)
def test_a_run_killed_twenty_times_goes_on_from_each_checkpoint_to_the_same_bits(tmp_path, path, monkeypatch, name):
    run, log, hold_at = RUNS[name], tmp_path / "steps", np.inf
    model, result = run(None)

    def steps():
        return log.stat().st_size

    def save_each_step(self, get_arrays):
        with log.open("a") as stream:
            stream.write(".")
        self.save(get_arrays())
        if steps() >= hold_at:  # However late the kill comes on a busy machine, the run has not finished.
            time.sleep(120)

    monkeypatch.setattr(Checkpoint, "save_if_due", save_each_step)
    monkeypatch.setattr(Replicas, "slice_sweeps", 2)
    run(None)
    needed = steps()
    assert needed >= 100
    log.write_text("")
    rng = np.random.default_rng(0)
    for moment in np.sort(rng.choice(np.arange(1, needed - 3, 3), 20, replace=False)):
        hold_at = moment + 2
        assert kill_when(partial(run, path), lambda moment=moment: steps() >= moment, rng.uniform(0, 0.02))
    hold_at = np.inf
    resumed_model, resumed = run(path)
    assert resumed_model == model
    xr.testing.assert_identical(resumed, result)
    assert needed <= steps() <= needed + 20, "a kill may cost the step under way, and no more"
    assert set(tmp_path.iterdir()) == {log, path}


ROWS = np.random.default_rng(0).integers(2, size=(60, 1)) ^ (np.random.default_rng(1).random((60, 6)) < 0.25)
SHORT = {"warmup": 128, "draws": 30, "thin": 2}
VARIANTS = {
    "clusters": partial(bs.gibbs, GLASS, kT=2, cluster=True, clamp={0: 1}, **SHORT),
    "observed": partial(bs.parallel_tempering, GLASS, kT=1, observe={"q": lambda s: s[0, :, 0] * s[1, :, 0]}, **SHORT),
    "an RBM's chains": partial(bs.gibbs, bs.RBM(ROWS[:3] - 0.5, 0, 0), kT=1, states=False, **SHORT),
    **{
        method: partial(bs.fit, bs.RBM, ROWS, n_hidden=2, kT=1, method=method, updates=40, l2=0.01, restarts=2)
        for method in ("cd", "jumps", "tempering", "exact")
    },
    "a chosen penalty": partial(bs.fit, bs.RBM, ROWS[:40], n_hidden=2, kT=1, updates=6, validation=ROWS[40:]),
    "hidden BM": partial(bs.fit, bs.BoltzmannMachine, ROWS, n_hidden=2, kT=1, method="pcd", updates=40, l2=0),
    "pseudolikelihood": partial(bs.fit, bs.BoltzmannMachine, ROWS, kT=1, method="pseudolikelihood", l1=0.01),
    "DBN": partial(bs.fit, bs.DBN, ROWS, n_hidden=[3, 2], kT=1, method="pcd", updates=30, l2=0),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_kind_of_run_goes_on_to_the_same_bits_on_any_threads(path, monkeypatch, name):
    run, steps, stops = partial(VARIANTS[name], seed=2**127 + 1), [], ()

    def save_and_stop(self, get_arrays):
        steps.append(None)
        if len(steps) in stops:
            self.save(get_arrays())
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save_if_due", save_and_stop)
    monkeypatch.setattr(Replicas, "slice_sweeps", 4)
    unbroken, needed = run(), len(steps)
    stops = {needed + max(1, int(share * needed)) for share in (0.05, 0.3, 0.55, 0.8)}
    for index in range(len(stops)):
        with pytest.raises(KeyboardInterrupt):
            run(checkpoint=path, threads=1 + index % 2)
    with h5py.File(path):  # Nor does a reader disturb it.
        resumed = run(checkpoint=path)
    assert len(steps) <= 2 * needed + len(stops)
    if isinstance(unbroken, tuple):
        assert resumed.model == unbroken.model
        resumed, unbroken = resumed.history, unbroken.history
    xr.testing.assert_identical(resumed, unbroken)


def test_saves_are_spaced_by_the_clock_and_by_their_own_cost(monkeypatch):
    now, saved_at = [0.0], []
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def save():
        saved_at.append(now[0])
        now[0] += 2 * (len(saved_at) == 2)

    pace = checkpoints.Pace()
    while now[0] < 55:
        pace.run_if_due(save)
        now[0] += 1
    assert saved_at == [5, 10, 52]
