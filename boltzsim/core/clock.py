"""Time limits, on a clock that stands still while kernels compile."""

import time

import numpy as np

from boltzsim.core.arguments import positive_number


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
