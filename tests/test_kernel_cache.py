"""The cache of compiled kernels costs a recompile at most."""

import importlib.util
import multiprocessing
import shutil
import sys

import numba
import numpy as np
import pytest
from killing import forked, limit_file_size, needs_fork

from boltzsim.kernels.simd import cache

SOURCE = """
from boltzsim.kernels.simd.jit import kernel

@kernel
def last(values):
    return values[-1]
"""
TYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "float32", "float64"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "tiny.py").write_text(SOURCE)
    return tmp_path / "__pycache__"


def fresh_kernel(folder):
    spec = importlib.util.spec_from_file_location("tiny", folder.parent / "tiny.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    sys.modules["tiny"] = module
    return module.last


def compilations(last, types=("int8", "float64")):
    assert [last(np.array([3, 5], name)) for name in types] == [5] * len(types)
    return last.stats.cache_misses.total()


DAMAGE = {
    "empty": lambda own, other: b"",
    "truncated": lambda own, other: own[:-100],
    "one byte changed": lambda own, other: own[:2000] + bytes([own[2000] ^ 1]) + own[2001:],
    "another signature's": lambda own, other: other,
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_file_costs_one_recompile(folder, name):
    assert compilations(fresh_kernel(folder)) == 2
    own, other = folder.iterdir()
    own.write_bytes(DAMAGE[name](own.read_bytes(), other.read_bytes()))
    own.chmod(0o444)
    assert compilations(fresh_kernel(folder)) == 1
    assert compilations(fresh_kernel(folder)) == 0


def test_files_and_folders_that_cannot_be_written_stop_nothing(folder):
    compilations(fresh_kernel(folder))
    for path in list(folder.iterdir()):
        path.unlink()
        path.mkdir()  # Permissions would not stop root.
    assert compilations(fresh_kernel(folder)) == 2
    last = fresh_kernel(folder)
    shutil.rmtree(folder)
    folder.touch()
    assert compilations(last) == 2


@needs_fork
def test_a_full_disk_stops_nothing_and_leaves_nothing(folder):
    (process := forked(lambda: (limit_file_size(100), compilations(fresh_kernel(folder))))).join()
    assert process.exitcode == 0
    assert not list(folder.iterdir())


@needs_fork
def test_eight_processes_fill_a_cold_cache_with_a_signature_each(folder):
    numba.njit(lambda: 0)()  # So that the children need not each start numba.
    start = multiprocessing.get_context("fork").Barrier(len(TYPES))

    def work(name):
        last = fresh_kernel(folder)
        start.wait(120)
        compilations(last, [name])

    processes = [forked(lambda name=name: work(name)) for name in TYPES]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(TYPES)
    assert compilations(fresh_kernel(folder), TYPES) == 0


def test_an_edit_to_any_kernel_outdates_the_files_and_removes_them(folder, monkeypatch):
    compilations(fresh_kernel(folder))
    monkeypatch.setattr(cache, "SOURCE_HASH", "edited")
    assert compilations(fresh_kernel(folder)) == 2
    assert [path.name[:6] for path in folder.iterdir()] == ["edited"] * 2


def test_sources_in_subfolders_count(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/deep.py").write_text("n = 1")
    assert b"n = 1" in b"".join(cache._sources(tmp_path))
