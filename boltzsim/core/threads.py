"""How many threads a call uses, its pool, and the pinning of BLAS to one."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, Self

from boltzsim.core.arguments import whole_number
from boltzsim.core.cgroups import allowed_cores

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def resolve_threads(threads: int | None) -> int:
    """The number of threads to use: by default the cores this process may use, within its CPU quota."""
    if threads is not None:
        return whole_number(threads, "threads")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _thread_limit.get() or math.ceil(min(cores or 1, allowed_cores()))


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


def _taken_from[T](queue: deque[T]) -> T | None:
    try:
        return queue.popleft()
    except IndexError:
        return None


class Workers:
    """A thread pool that lives for one call, so a forked child never inherits dead threads."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = resolve_threads(threads)
        self._pool = ThreadPoolExecutor(self.threads, initializer=lambda: _pin(_blas_libraries().per_thread))

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Results in order. Keep each item well under a second: Ctrl-C waits for those under way."""
        queue, results = deque(enumerate(items)), {}

        def work() -> None:
            try:
                while (job := _taken_from(queue)) is not None:
                    results[job[0]] = function(job[1])
            finally:
                queue.clear()

        # The caller works too, and no thread is woken twice, since that takes as long as a small item does.
        helpers = [self._pool.submit(work) for _ in range(min(self.threads, len(queue)) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return [results[index] for index in range(len(results))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)


class _Libraries(NamedTuple):
    """threadpoolctl's controllers of the loaded BLAS libraries, by how far a limit on them reaches."""

    per_thread: list[Any]
    shared: list[Any]


_Limits = list[tuple[Any, int]]


@cache
def _blas_libraries() -> _Libraries:
    import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    on_openmp = [each for each in found if each.internal_api == "openblas" and each.threading_layer == "openmp"]
    per_thread = [each for each in found if each.internal_api == "mkl" or (each in on_openmp and os.name != "nt")]
    return _Libraries(per_thread, [each for each in found if each not in per_thread])


def _set_limits(limits: _Limits) -> None:
    for library, threads in limits:
        # threadpoolctl gives OpenBLAS to the first thread that sets its limit, and silently ignores all others. So it
        # is taken from that thread, and is not kept from the next.
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(threads)
        release(force=True)


def _pin(libraries: list[Any]) -> _Limits:
    """Give each library one thread, and return the limits that this replaces."""
    before = [(library, threads) for library in libraries if (threads := library.num_threads) not in (1, None)]
    _set_limits([(library, 1) for library, _ in before])
    return before


class _ThreadsShare(threading.local):
    depth = 0
    before: _Limits


class _SerialBlas:
    """Pins BLAS to one thread, since its bits depend on the count.

    A limit that the process shares is set by the first thread to enter, and put back by the last to leave.
    """

    def __init__(self) -> None:
        self._lock, self._own = threading.RLock(), _ThreadsShare()
        self._users = 0
        self._before: _Limits = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._forget_other_threads
            )

    def __enter__(self) -> None:
        if self._own.depth == 0:
            libraries = _blas_libraries()
            self._own.before = _pin(libraries.per_thread)
            with self._lock:
                if self._users == 0:
                    self._before = _pin(libraries.shared)
                self._users += 1
        self._own.depth += 1

    def __exit__(self, *_: object) -> None:
        self._own.depth -= 1
        if self._own.depth == 0:
            with self._lock:
                self._keep_users(self._users - 1)
            _set_limits(self._own.before)

    def _keep_users(self, users: int) -> None:
        self._users = users
        if users == 0:
            _set_limits(self._before)
            self._before = []

    def _forget_other_threads(self) -> None:
        """Only the thread that forked lives on in the child."""
        self._keep_users(min(self._own.depth, 1))
        self._lock.release()


serial_blas = _SerialBlas()
