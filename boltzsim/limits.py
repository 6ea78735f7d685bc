"""Sizes past which a request is refused before it can exhaust the machine."""

import os
from pathlib import Path

from boltzsim.errors import InputError

MAX_UNITS = 50_000_000
MAX_COUPLINGS = 500_000_000

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ASSUMED_MEMORY = 16 * 2**30


def memory_limit() -> int:
    """Bytes that one call may take: half of the machine's, or the container's, memory."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else _ASSUMED_MEMORY
    if _CONTAINER_LIMIT.exists() and (allowed := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(allowed))
    return total // 2


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse `what` if it would not fit, saying what to do instead."""
    if n_bytes > 2**26 and n_bytes > (limit := memory_limit()):
        raise InputError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, over the limit of {limit / 1e9:.1f} GB "
            f"(half of this machine's memory); {advice}"
        )


def require_model_size(n_units: int, n_couplings: int = 0) -> None:
    """Refuse a model that is past the stated limits."""
    if n_units > MAX_UNITS:
        raise InputError(f"the model has {n_units:,} units, over the limit of {MAX_UNITS:,}")
    if n_couplings > MAX_COUPLINGS:
        raise InputError(f"the model has {n_couplings:,} couplings, over the limit of {MAX_COUPLINGS:,}")
