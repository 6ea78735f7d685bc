"""What every long call shares: its seed, threads, clock and progress bar."""

import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np

from boltzsim.arguments import positive_number, whole_number

T = TypeVar("T")
R = TypeVar("R")

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def resolve_seed(seed: int | None) -> int:
    """The seed to use and record: a fresh one for None."""
    return secrets.randbits(53) if seed is None else whole_number(seed, "seed", 0)


def generator(seed: int, *purpose: int) -> np.random.Generator:
    """Random numbers that are independent for each `purpose` under one seed."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=purpose))


def resolve_threads(threads: int | None) -> int:
    """The number of threads to use: by default the cores this process may use."""
    if threads is not None:
        return whole_number(threads, "threads")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _thread_limit.get() or cores or 1


@contextmanager
def default_threads(threads: int) -> Iterator[None]:
    """Change the default of `threads=` for calls made from this thread."""
    token = _thread_limit.set(threads)
    try:
        yield
    finally:
        _thread_limit.reset(token)


class Workers:
    """A thread pool that lives for one call, so a forked child never inherits dead threads."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = resolve_threads(threads)
        self._pool = ThreadPoolExecutor(self.threads)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Results in order. Keep each item well under a second: Ctrl-C waits for those under way."""
        items = list(items)
        if self.threads == 1 or len(items) == 1:
            return [function(item) for item in items]
        return list(self._pool.map(function, items))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)


@cache
def _blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _SerialBlas:
    """Pins BLAS to one thread, since its bits depend on the count. Counted, since overlapping limits race."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = _blas_controller().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset)


class WorkClock:
    """Seconds that pass outside compilation. The kernels' decorator reports when that starts and ends."""

    def __init__(self) -> None:
        self._depth = 0
        self._paused_at = 0.0
        self._lost = 0.0

    def pause(self) -> None:
        if self._depth == 0:
            self._paused_at = time.perf_counter()
        self._depth += 1

    def resume(self) -> None:
        if self._depth == 1:
            self._lost += time.perf_counter() - self._paused_at
        self._depth = max(self._depth - 1, 0)

    def now(self) -> float:
        return (self._paused_at if self._depth else time.perf_counter()) - self._lost


clock = WorkClock()


class OutOfTime(Exception):
    """Raised inside a question to abandon work that cannot finish by its deadline."""


class Deadline:
    """A `time_limit` that has started to run."""

    def __init__(self, time_limit: float = np.inf) -> None:
        self.limit = positive_number(time_limit, "time_limit")
        self._start = clock.now()

    @property
    def elapsed(self) -> float:
        return clock.now() - self._start

    @property
    def remaining(self) -> float:
        return self.limit - self.elapsed

    def check(self) -> None:
        """Raise `OutOfTime` once the limit is passed by more than it is worth waiting for nearly finished work."""
        if self.elapsed > 1.1 * self.limit + 0.2:
            raise OutOfTime


@contextmanager
def progress_bar(progress: bool | None, description: str) -> Iterator[Callable[..., None]]:
    """Yields `report(fraction, note="")`. With None, the bar shows in a terminal or notebook only."""
    if progress is None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        # Inside a scan's point, the scan has the bar.
        progress = watched and _thread_limit.get() is None
    if not progress:
        yield lambda fraction, note="": None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = description, BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda fraction, note="": bar.update(task, completed=fraction, description=note or None)
