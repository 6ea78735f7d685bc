"""The limits that Linux's control groups put on this process, as Docker, Slurm and systemd set them.

A limit may sit on the process's own group or on any above it. joblib and Dask each read only one level.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def _lines(path: Path) -> list[str]:
    """Empty where the system has no such file."""
    with suppress(OSError):
        return path.read_text(errors="surrogateescape").splitlines()
    return []


def _numbers(*paths: Path) -> list[int]:
    """What the files hold, less the "max" and -1 that stand for no limit."""
    return [int(word) for path in paths for line in _lines(path) for word in line.split() if word.isdigit()]


def _folders(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in cgroup v1 and v2."""
    # Lines of "number:controllers:group"; v2 names no controller.
    entries = (line.split(":", 2) for line in _lines(_PROCESS / "cgroup"))
    groups = {name: PurePosixPath(group) for _, names, group in entries for name in names.split(",")}
    for fields in map(str.split, _lines(_PROCESS / "mountinfo")):
        (top, mount), (kind, *_, options) = fields[3:5], fields[fields.index("-") + 1 :]
        name = "" if kind == "cgroup2" else controller
        if name in groups and (kind == "cgroup2" or (kind == "cgroup" and controller in options.split(","))):
            # A container has only its own part of the tree mounted, which starts at `top`.
            below = groups[name].relative_to(top) if groups[name].is_relative_to(top) else PurePosixPath()
            yield from (Path(mount, level) for level in (below, *below.parents))


@cache
def allowed_cores() -> float:
    """The tightest CPU quota, in cores; infinite if there is none."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    found = (_numbers(*(folder / name for name in names)) for folder in _folders("cpu"))
    return min((pair[0] / pair[1] for pair in found if len(pair) == 2), default=math.inf)


@cache
def allowed_bytes() -> float:
    """The tightest memory limit; infinite if there is none."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    return min(_numbers(*(folder / name for folder in _folders("memory") for name in names)), default=math.inf)
