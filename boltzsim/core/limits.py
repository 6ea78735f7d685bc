"""Sizes past which a request is refused before it can exhaust the machine."""

import sys

from boltzsim.core.cgroups import allowed_bytes
from boltzsim.core.errors import InputError

MAX_UNITS = 50_000_000
MAX_COUPLINGS = 500_000_000


def memory_limit() -> int:
    """Bytes that one call may take: half of what the machine, the container or batch job, and `ulimit -v` allow."""
    import psutil

    allowed = [psutil.virtual_memory().total, allowed_bytes()]
    if sys.platform != "win32":
        import resource

        allowed.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return int(min(size for size in allowed if size > 0)) // 2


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
