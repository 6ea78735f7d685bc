import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import boltzsim as bs
from boltzsim.core.threads import serial_blas

FINGERPRINT = "bs.gibbs(bs.Ising.spin_glass((5, 5), seed=1), kT=2, chains=64, draws=2000, seed=7).energy.sum().item()"


def fingerprint(_=None):
    return eval(FINGERPRINT)


def test_a_read_only_install_without_a_home_samples_and_a_fresh_process_repeats_the_bits(tmp_path):
    shutil.copytree(Path(bs.__file__).parent, tmp_path / "boltzsim", ignore=shutil.ignore_patterns("__pycache__"))
    # Files stand where the cache folders would go, since permissions do not stop root.
    for blocked in ("home", "boltzsim/kernels/__pycache__"):
        (tmp_path / blocked).touch()
    environment = {
        name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    }
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    script = f"import boltzsim as bs; print({FINGERPRINT})"
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.stdout.strip() == str(fingerprint()), run.stderr
    assert not list(tmp_path.rglob("*.nbi"))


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
