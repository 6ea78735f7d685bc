"""`scan`."""

import inspect
import itertools
import logging
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import xarray as xr

from boltzsim.checkpoints import Pace
from boltzsim.core.errors import InputError, WithheldWarning
from boltzsim.core.progress import progress_bar
from boltzsim.core.seeds import resolve_seed
from boltzsim.core.storage import PathLike, check_writable, remove_leftovers
from boltzsim.core.threads import resolve_threads
from boltzsim.scans.executors import Failure, Task, checked_executor, outcomes, threads_for_each
from boltzsim.scans.files import ScanFile
from boltzsim.scans.grids import Grid, parse_grid, point_seed
from boltzsim.scans.identity import Identity
from boltzsim.scans.joining import join
from boltzsim.scans.journal import held_journal

_log = logging.getLogger(__name__)


def scan(
    function: Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    out: PathLike | None = None,
    executor: Any = None,
    seed: int | None = None,
    allow_edits: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Call `function(**point, seed=...)` at every point of `grid`, and join the results along the grid's names.

    `grid` maps names to lists of values, or to dicts `{label: value}` for values such as models. The function
    returns a Dataset or a dict of numbers. Its seed depends only on `seed` and the point's values.

    With `out`, each finished point is stored at once, and a rerun does only what is missing. A file from another
    seed, other grid names or another function is refused, as is one whose function reads something that cannot be
    compared; `allow_edits=True` vouches that the stored points are still valid. `executor` is a `concurrent.futures`
    executor or a Dask client. `threads` is the default for the calls inside each point: its worker's share of the
    cores, unless given.

    A point that raises loses no other: it is padded, `point_error` holds its message, and a warning is raised. The
    attributes `n_failed` and `n_withheld` count such points and the withheld estimates; average with `skipna=False`.
    """
    asked, values = parse_grid(grid)
    name = _checked_name(function, asked)
    executor = checked_executor(executor, function)
    threads = threads_for_each(executor) if threads is None else resolve_threads(threads)
    failures: dict[str, Failure] = {}

    with ExitStack() as stack:
        file = None
        if out is not None:
            path, identity = check_writable(out), Identity(function, asked.named_values(values))
            file = ScanFile(path, stack.enter_context(held_journal(path)), identity, asked, seed, allow_edits)
            remove_leftovers(path)
        run_seed, records = (file.seed, file.records) if file else (resolve_seed(seed), {})

        def joined(over: Grid) -> xr.Dataset:
            return join(over, records, {key: failure.message for key, failure in failures.items()}, run_seed, name)

        def store() -> None:
            if file:
                file.write(joined(file.grid))

        points = dict(zip(asked.keys(), itertools.product(*values.values()), strict=True))
        missing = [key for key in points if key not in records]
        tasks = (
            Task(function, key, dict(zip(values, points[key], strict=True)), point_seed(run_seed, key), threads)
            for key in missing
        )
        if missing:
            store()
        pace = Pace()
        try:
            with progress_bar(progress, "scan") as report, closing(outcomes(tasks, executor)) as finishing:
                for done, (task, outcome) in enumerate(finishing, len(points) - len(missing) + 1):
                    if isinstance(outcome, Failure):
                        if not failures:  # Said at once, or a broken function would be found only after the last point.
                            _log.warning("scan goes on, but %s failed with %s", task.key, outcome.message)
                        failures[task.key] = outcome
                    else:
                        records[task.key] = outcome  # First, so that a Ctrl-C during the append still stores it.
                        if file:
                            file.append(outcome)
                    report(done / len(points), f"{done} of {len(points)} points, {len(failures)} failed")
                    pace.run_if_due(store)
        finally:
            if file and not records:
                file.path.unlink(missing_ok=True)
            else:
                store()

    _report_failures({key: failures[key] for key in missing if key in failures}, len(points))
    result = joined(asked)
    if count := result.attrs["n_withheld"]:
        message = (
            f"{count} of the scan's estimates were withheld; average with skipna=False, or easy cases will bias it"
        )
        warnings.warn(message, WithheldWarning, stacklevel=2)
    return result


def _checked_name(function: Any, grid: Grid) -> str:
    if not callable(function):
        raise InputError(f"scan takes the function first and then the grid, not a {type(function).__name__}")
    try:
        inspect.signature(function).bind(**dict.fromkeys(grid.axes), seed=None)
    except TypeError as error:
        raise InputError(f"the function must take the keywords {', '.join(grid.axes)} and seed: {error}") from None
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _report_failures(failures: Mapping[str, Failure], n_points: int) -> None:
    if not failures:
        return
    key, first = next(iter(failures.items()))
    if len(failures) == n_points:
        summary = f"every point of the scan failed; the first, {key}, with"
        if first.is_bad_input:
            raise InputError(f"{summary} {first.message}")
        raise RuntimeError(f"{summary}\n{first.traceback}")
    summary = f"{len(failures)} of {n_points} points failed (see point_error), and a rerun tries them again"
    warnings.warn(f"{summary}. The first, {key}:\n{first.traceback}", RuntimeWarning, stacklevel=3)
