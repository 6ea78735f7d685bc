import errno
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import xarray as xr
from killing import forked, kill_when, limit_file_size, needs_fork
from threadpoolctl import threadpool_info

import boltzsim as bs
from boltzsim import checkpoints
from boltzsim.core.threads import resolve_threads
from boltzsim.scans.journal import held_journal

# Dask's executor takes "key" and "priority" for its own, unless they are hidden from it.
GRID = {"size": [2, 3, 4], "key": [0, 1], "priority": [1.5, 3.0]}


def glass_point(size, key, priority, seed, fuse):
    if (size, key, priority) == (3, 1, 1.5) and fuse.exists():
        fuse.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return bs.gibbs(bs.Ising.spin_glass((size, size), seed=key), kT=priority, chains=4, draws=20, seed=seed)


@pytest.fixture
def point(tmp_path):
    return partial(glass_point, fuse=tmp_path / "fuse")


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("fork"))


@needs_fork
def test_pools_give_the_serial_result_also_after_losing_a_worker(point, tmp_path):
    serial = bs.scan(point, GRID, seed=5)
    for make in (process_pool, ThreadPoolExecutor):
        with make() as pool:
            xr.testing.assert_identical(bs.scan(point, GRID, seed=5, executor=pool), serial)

    (tmp_path / "fuse").touch()
    with process_pool() as pool, pytest.warns(RuntimeWarning, match="(?s)points failed.*terminated abruptly"):
        broken = bs.scan(point, GRID, seed=5, executor=pool, out=tmp_path / "scan.h5")
    assert 0 < broken.attrs["n_failed"] < 12
    with process_pool() as pool:
        xr.testing.assert_identical(bs.scan(point, GRID, seed=5, executor=pool, out=tmp_path / "scan.h5"), serial)


@needs_fork
def test_a_dask_cluster_gives_the_serial_result_also_when_it_loses_a_worker(point, tmp_path):
    distributed = pytest.importorskip("distributed")
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import a test.
    serial = bs.scan(point, GRID, seed=5)
    (tmp_path / "fuse").touch()
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        result = bs.scan(point, GRID, seed=5, executor=client, out=tmp_path / "scan.h5")
        threads = bs.scan(lambda x, seed: {"n": resolve_threads(None)}, {"x": [1]}, executor=client)
    assert not (tmp_path / "fuse").exists()
    xr.testing.assert_identical(result, serial)
    assert threads.n == 1


def threads_used(x, seed):
    blas = [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]
    return {"ours": resolve_threads(None), "blas": max(blas, default=1)}


@needs_fork
def test_workers_share_the_cores():
    cores = resolve_threads(None)
    assert bs.scan(threads_used, {"x": [1]}).ours == cores
    with process_pool() as pool:
        used = bs.scan(threads_used, {"x": [1]}, executor=pool)
        assert (used.ours, used.blas) == (max(1, cores // 2), 1)
        assert bs.scan(threads_used, {"x": [1]}, executor=pool, threads=3).ours == 3
        with pytest.raises(bs.InputError, match="top level of a module"):
            bs.scan(lambda x, seed: {}, {"x": [1]}, executor=pool)


def logged(x, seed, log):
    with log.open("a") as stream:
        stream.write(f"{x:04}\n")
    time.sleep(0.002)
    return xr.Dataset({"draws": ("draw", np.random.default_rng(seed).random(1 + x % 500))})


@needs_fork
def test_a_scan_killed_twenty_times_repeats_only_the_points_under_way(tmp_path, monkeypatch):
    # Frequent rewrites of the HDF5 file, so that kills fall into them too.
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0.01)
    monkeypatch.setattr(checkpoints, "WORK_PER_SAVE", 0)
    log, out, grid = tmp_path / "log", tmp_path / "scan.h5", {"x": range(500)}
    point = partial(logged, log=log)
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda seconds: None)
        unbroken = bs.scan(point, grid, seed=3)
    log.write_text("")
    run = partial(bs.scan, point, grid, out=out, seed=3)
    for delay in np.random.default_rng(0).uniform(0, 0.04, 20):
        size = log.stat().st_size
        assert kill_when(run, lambda size=size: log.stat().st_size > size, delay)
        assert bs.load(out).attrs["kind"] == "scan"
    monkeypatch.undo()
    xr.testing.assert_identical(run(), unbroken)
    assert 500 <= len(log.read_text().split()) <= 520
    assert set(tmp_path.iterdir()) == {log, out}


@needs_fork
def test_a_scan_that_fills_the_disk_stops_and_keeps_what_fitted(tmp_path):
    log, grid, seed = tmp_path / "log", {"x": range(400, 460)}, 2**127 + 1
    run = partial(bs.scan, partial(logged, log=log), grid, seed=seed)

    def without_room():
        limit_file_size(100_000)
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            run(out=tmp_path / "scan.h5")

    (process := forked(without_room)).join()
    assert process.exitcode == 0
    assert 20 < len(log.read_text().split()) < 40
    resumed = run(out=tmp_path / "scan.h5")
    assert len(log.read_text().split()) == 61
    xr.testing.assert_identical(resumed, run())
    assert bs.load(tmp_path / "scan.h5").attrs["seed"] == seed


@needs_fork
def test_a_second_process_cannot_scan_into_a_file_in_use(tmp_path):
    def wait(x, seed):
        (tmp_path / "started").touch()
        time.sleep(120)

    run = partial(bs.scan, wait, {"x": [1]}, out=tmp_path / "scan.h5")
    first = forked(run)
    try:
        while first.is_alive() and not (tmp_path / "started").exists():
            time.sleep(0.01)
        with pytest.raises(bs.InputError, match="another scan is writing"):
            run()
    finally:
        first.kill()
        first.join()


@needs_fork
def test_a_worker_that_outlives_a_killed_scan_does_not_hold_its_file(tmp_path):
    def killed():
        with held_journal(tmp_path / "scan.h5"):
            if os.fork() == 0:
                (tmp_path / "forked").touch()
                os.read(reading, 1)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)

    reading, writing = os.pipe()
    first = forked(killed)
    try:
        while first.is_alive() or not (tmp_path / "forked").exists():
            time.sleep(0.01)
        assert bs.scan(lambda x, seed: {"y": x}, {"x": [1]}, out=tmp_path / "scan.h5").y == 1
    finally:
        os.write(writing, b".")
