"""Running the points: here, in a `concurrent.futures` executor, or on a Dask cluster."""

import pickle
import traceback
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple

from boltzsim.core.errors import InputError
from boltzsim.core.threads import default_threads, resolve_threads, serial_blas
from boltzsim.scans.records import Clash, encode


class Failure(NamedTuple):
    """An exception as text, since not every exception can leave its worker."""

    message: str
    traceback: str
    is_bad_input: bool

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        message = f"{type(error).__name__}: {error}"[:300].encode(errors="replace").decode().replace("\0", " ")
        return cls(message, "".join(traceback.format_exception(error)), isinstance(error, InputError))


class Task:
    """One point. It is a class, since Dask would look inside a tuple or a dict for tasks of its own."""

    def __init__(self, function: Callable[..., Any], key: str, point: dict[str, Any], seed: int, threads: int) -> None:
        self.function, self.key, self.point, self.seed, self.threads = function, key, point, seed, threads

    def __call__(self) -> bytes | Failure:
        try:
            # BLAS is pinned for the user's own code too: it would oversubscribe, and its bits depend on the count.
            with default_threads(self.threads), serial_blas:
                return encode(self.key, self.point, self.function(**self.point, seed=self.seed))
        except Clash:
            raise
        except Exception as error:
            return Failure.of(error)


def checked_executor(executor: Any, function: Callable[..., Any]) -> Executor | None:
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise InputError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}")
    if isinstance(executor, ProcessPoolExecutor):
        try:
            pickle.dumps(function)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"a process pool needs a function defined at the top level of a module, or a partial of one ({error})"
            ) from None
    return executor


def threads_for_each(executor: Executor | None) -> int:
    """A local pool's workers share this machine's cores. Elsewhere a task is taken to have one."""
    if executor is None:
        return resolve_threads(None)
    if isinstance(executor, ProcessPoolExecutor | ThreadPoolExecutor):
        return max(1, resolve_threads(None) // getattr(executor, "_max_workers", resolve_threads(None)))
    return 1


def outcomes(tasks: Iterable[Task], executor: Executor | None) -> Generator[tuple[Task, bytes | Failure]]:
    """Each task with its record or its failure, as they finish. Closing this cancels the rest."""
    if executor is None:
        yield from ((task, task()) for task in tasks)
        return
    pending: dict[Future[Any], Task] = {}
    finished: SimpleQueue[Future[Any]] = SimpleQueue()

    def collect() -> tuple[Task, bytes | Failure]:
        task = pending.pop(future := finished.get())
        error = RuntimeError("the executor cancelled it") if future.cancelled() else future.exception()
        if isinstance(error, Clash):
            raise error
        return task, future.result() if error is None else Failure.of(error)

    try:
        for task in tasks:
            try:
                future = executor.submit(task)
            except RuntimeError as error:  # The pool has lost a worker, or was shut down.
                yield task, Failure.of(error)
                continue
            pending[future] = task
            future.add_done_callback(finished.put)
            while not finished.empty():
                yield collect()
        while pending:
            yield collect()
    finally:
        for future in pending:
            future.cancel()
