"""Runs that are killed or run out of room. Forking from the warm test process makes each restart cheap."""

import multiprocessing
import os
import signal
import time
import warnings

import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")


def forked(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pytest-xdist has a thread.
        process.start()
    return process


def kill_when(function, ready, delay):
    """Kill `function` with SIGKILL `delay` seconds after `ready()` holds. False if it finished first."""
    process = forked(function)
    deadline = time.monotonic() + 120
    try:
        while process.is_alive() and not ready():
            assert time.monotonic() < deadline
            time.sleep(0.001)
        process.join(delay)
    finally:
        process.kill()
        process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def limit_file_size(room):
    """From now on this process's writes fail past `room` bytes of a file, as they do on a full disk."""
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
