"""Sizes past which a request is refused before it can exhaust the machine."""

import os
import sys
from pathlib import Path

from boltzsim.core.errors import InputError

MAX_UNITS = 50_000_000
MAX_COUPLINGS = 500_000_000

_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_MEMORY = 16 * 2**30


def memory_limit() -> int:
    """Bytes that one call may take: half of what the machine, the container and `ulimit -v` allow."""
    if sys.platform == "win32":
        return _ASSUMED_MEMORY // 2
    import resource

    allowed = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    stated = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    allowed += [int(text) for text in stated if text.isdigit()]
    return min(size for size in allowed if size > 0) // 2


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse `what` if it would not fit, saying what to do instead."""
    if n_bytes > 2**26 and n_bytes > (limit := memory_limit()):
        raise InputError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, over the limit of {limit / 1e9:.1f} GB "
            f"(half of the memory there is); {advice}"
        )


def require_model_size(n_units: int, n_couplings: int = 0) -> None:
    """Refuse a model that is past the stated limits."""
    if n_units > MAX_UNITS:
        raise InputError(f"the model has {n_units:,} units, over the limit of {MAX_UNITS:,}")
    if n_couplings > MAX_COUPLINGS:
        raise InputError(f"the model has {n_couplings:,} couplings, over the limit of {MAX_COUPLINGS:,}")
