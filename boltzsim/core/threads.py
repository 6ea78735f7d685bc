"""How many threads a call uses, its pool, and the pinning of BLAS to one."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Self, TypeVar

from boltzsim.core.arguments import whole_number

T = TypeVar("T")
R = TypeVar("R")

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def resolve_threads(threads: int | None) -> int:
    """The number of threads to use: by default the cores this process may use."""
    if threads is not None:
        return whole_number(threads, "threads")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _thread_limit.get() or cores or 1


def inside_scan() -> bool:
    """Whether this thread is working on a point of a scan."""
    return _thread_limit.get() is not None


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
