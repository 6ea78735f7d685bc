"""What the benchmarks share: timing, public files and Markdown tables."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from boltzsim.core.threads import resolve_threads

CORES = resolve_threads(None)


def data_file(name: str) -> Path:
    if "BOLTZSIM_TEST_DATA" not in os.environ:
        raise SystemExit("Set BOLTZSIM_TEST_DATA to the folder of public benchmark files.")
    return Path(os.environ["BOLTZSIM_TEST_DATA"]) / name


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The best of `repeats` timings."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def long_enough(work: Callable[[int], object], duration: float, start: int) -> tuple[int, float]:
    """Steps that make `work(steps)` last `duration` or more twice running, and the shorter of those two times.

    One timing is not enough: a pause of the machine or of the garbage collector would pass for a slow call.
    """
    steps = start
    while True:
        if (taken := seconds(lambda: work(steps))) >= duration:  # noqa: B023
            taken = min(taken, seconds(lambda: work(steps)))  # noqa: B023
        if taken >= duration:
            return steps, taken
        steps = max(steps + 1, int(steps * min(30, 1.3 * duration / taken)))


def per_second(work: Callable[[int], object], duration: float = 0.5, start: int = 1) -> float:
    """Steps a second of `work(steps)`, set-up included, in a call of `duration` or more, after one that compiles."""
    work(start)
    steps, taken = long_enough(work, duration, start)
    return steps / taken


def chosen(names: Iterable[str], words: Sequence[str]) -> list[str]:
    """The names that contain one of the words, or all of them if there is none."""
    return [name for name in names if not words or any(word in name for word in words)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Rows are printed as they come, so that a long run shows its progress."""
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_machine() -> None:
    from llvmlite.binding import get_host_cpu_name

    found = []
    for name in ("numba", "numpy", "mcising", "peapods", "dwave-samplers", "scikit-learn", "rbms", "torch"):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            found.append(f"no {name}")
    print(f"{get_host_cpu_name()}, {CORES} cores, Python {platform.python_version()}; {', '.join(found)}")
