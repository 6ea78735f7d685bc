import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from killing import forked, needs_fork
from threadpoolctl import threadpool_info, threadpool_limits

import boltzsim as bs
from boltzsim.core import cgroups, threads
from boltzsim.core.limits import memory_limit
from boltzsim.core.threads import Workers, resolve_threads, serial_blas

FINGERPRINT = "bs.gibbs(bs.Ising.spin_glass((5, 5), seed=1), kT=2, chains=64, draws=2000, seed=7).energy.sum().item()"


def fingerprint(_=None):
    return eval(FINGERPRINT)


def test_a_read_only_install_without_a_home_samples_and_a_fresh_process_repeats_the_bits(tmp_path):
    shutil.copytree(Path(bs.__file__).parent, tmp_path / "boltzsim", ignore=shutil.ignore_patterns("__pycache__"))
    # Files stand where the cache folders would go, since permissions do not stop root.
    (tmp_path / "home").touch()
    for package in (tmp_path / "boltzsim").rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    environment = {
        name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    }
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    script = f"import boltzsim as bs; print({FINGERPRINT})"
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.stdout.strip() == str(fingerprint()), run.stderr
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_pool_samples_after_its_parent_did():
    expected = fingerprint()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(fingerprint, range(2)).get(120) == [expected] * 2


def test_two_python_threads_share_a_model_without_disturbing_each_other():
    model = bs.Ising.sherrington_kirkpatrick(20, seed=1)

    def work(_):
        return [bs.log_z(model, kT=1, method=method, seed=1).log_z.item() for method in ("exact", "ais", "tempering")]

    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(4))) == [work(0)] * 4
    assert [library["num_threads"] for library in threadpool_info()][: len(before)] == before


def test_blas_stays_serial_until_the_last_user_leaves():
    with serial_blas:
        with serial_blas:
            pass
        assert {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"} == {1}


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def users_limit():
    """The user has set a limit, which makes the main thread the only one that threadpoolctl obeys."""
    with serial_blas:  # It loads SciPy's BLAS.
        pass
    with threadpool_limits(3, "blas"):
        yield
        assert blas_threads() == {3}


def product(x, seed):
    matrix = np.random.default_rng(seed).random((150, 1100))
    return {"threads": max(blas_threads()), "bits": (matrix @ matrix[::-1].T).ravel()}


def test_a_scan_in_a_thread_pool_is_pinned_and_gives_the_limit_back(users_limit):
    serial = bs.scan(product, {"x": range(8)}, seed=1)
    with ThreadPoolExecutor(3) as pool:
        pooled = bs.scan(product, {"x": range(8)}, seed=1, executor=pool)
        assert blas_threads() == {3}
        with threadpool_limits(2, "blas"):  # No worker has kept OpenBLAS to itself.
            assert blas_threads() == {2}
    assert (pooled.threads == 1).all()
    assert pooled.identical(serial)


def test_the_last_thread_to_leave_gives_the_limit_back(users_limit):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(serial_blas.__enter__).result()
        second.submit(serial_blas.__enter__).result()
        first.submit(serial_blas.__exit__).result()
        assert second.submit(blas_threads).result() == {1}
        second.submit(serial_blas.__exit__).result()


def test_a_library_with_a_limit_for_each_thread_is_pinned_in_each(monkeypatch):
    class LikeMkl(threading.local):
        num_threads = 4

        def set_num_threads(self, count):
            self.num_threads = count

    def used(_):
        before = library.num_threads
        with serial_blas:
            inside = library.num_threads
        return before, inside, library.num_threads

    library = LikeMkl()
    monkeypatch.setattr(threads, "_blas_libraries", lambda: threads._Libraries([library], []))
    with serial_blas, ThreadPoolExecutor(1) as pool, Workers(2) as workers:
        assert pool.submit(used, None).result() == (4, 1, 4)
        assert workers.map(lambda _: library.num_threads, range(4)) == [1] * 4
    assert library.num_threads == 4


@needs_fork
def test_a_forked_child_is_pinned_only_by_the_thread_that_lives_on(users_limit):
    def free():
        assert blas_threads() == {3}
        with serial_blas:
            assert blas_threads() == {1}

    def pinned():
        assert blas_threads() == {1}
        serial_blas.__exit__()
        free()

    with ThreadPoolExecutor(1) as other:
        other.submit(serial_blas.__enter__).result()
        children = [forked(free)]
        with serial_blas:
            children.append(forked(pinned))
        other.submit(serial_blas.__exit__).result()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]


V1 = ["/ {}/memory rw - cgroup cgroup rw,memory", "/ {}/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct"]
# The process's groups, the mounts, and files that allow 1.5 cores and 2 GB.
CGROUPS = {
    "Docker, v2": ("0::/", ["/ {} rw - cgroup2 cgroup2 rw"], {"cpu.max": "150000 100000", "memory.max": "2000000000"}),
    "Slurm, v2": (
        "0::/slurm/job/task",
        ["/ / rw - ext4 /dev/sda rw", "/ {} rw - cgroup2 cgroup2 rw"],
        {"slurm/cpu.max": "15000 10000", "slurm/job/task/cpu.max": "max 100000", "slurm/memory.max": "9000000000"}
        | {"slurm/job/memory.max": "2000000000", "slurm/job/task/memory.max": "max", "slurm/other/memory.max": "1"},
    ),
    "Slurm, v1": (
        "4:memory:/job/task\n1:cpu,cpuacct:/job\n0::/",
        V1,
        {"memory/job/memory.limit_in_bytes": "2000000000", "memory/job/task/memory.limit_in_bytes": str(2**63 - 4096)}
        | {"cpu/job/cpu.cfs_quota_us": "150000", "cpu/job/cpu.cfs_period_us": "100000"}
        | {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
    ),
    "Docker, v1": (
        "4:memory:/docker/id\n1:cpu,cpuacct:/docker/id",
        [f"/docker/id{mount[1:]}" for mount in V1],
        {"memory/memory.limit_in_bytes": "2000000000", "cpu/cpu.cfs_quota_us": "3", "cpu/cpu.cfs_period_us": "2"},
    ),
}


@pytest.mark.parametrize("name", CGROUPS)
def test_quotas_and_memory_limits_hold_from_any_level(tmp_path, monkeypatch, request, name):
    groups, mounts, files = CGROUPS[name]
    mountinfo = "\n".join(f"1 2 0:3 {mount.format(tmp_path)}" for mount in mounts)
    for file, text in (files | {"cgroup": groups, "mountinfo": mountinfo}).items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for cached in (cgroups.allowed_cores, cgroups.allowed_bytes):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    assert (resolve_threads(None), memory_limit()) == (2, 10**9)


def test_no_global_random_state_is_used():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    bs.log_z(bs.Ising.spin_glass((4, 4)), kT=1, method="sampling")
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_ctrl_c_stops_a_run_that_would_take_years():
    script = """
import boltzsim as bs, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
model = bs.Ising.lattice((64, 64))
bs.gibbs(model, kT=2)
threading.Timer(0.3, lambda: print("running", flush=True)).start()
bs.gibbs(model, kT=2, warmup=10**14)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            assert run.stdout.readline() == "running\n"
            run.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in run.communicate(timeout=60)[1]
        finally:
            run.kill()


def test_progress_is_silent_off_a_terminal_unless_asked_for(capsys, monkeypatch):
    bs.gibbs(bs.Ising.lattice(4), kT=1)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    bs.gibbs(bs.Ising.lattice(4), kT=1, progress=True)
    assert "gibbs" in capsys.readouterr().err
