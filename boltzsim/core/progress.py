"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from boltzsim.core.threads import inside_scan


@contextmanager
def progress_bar(progress: bool | None, description: str) -> Iterator[Callable[..., None]]:
    """Yields `report(fraction, note="")`. With None, the bar shows in a terminal or notebook only."""
    if progress is None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        # Inside a scan's point, the scan has the bar.
        progress = watched and not inside_scan()
    if not progress:
        yield lambda fraction, note="": None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = description, BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda fraction, note="": bar.update(task, completed=fraction, description=note or None)
