"""Sizes past which a request is refused before it can exhaust the machine."""

import sys

from boltzsim.core.cgroups import allowed_bytes
from boltzsim.core.errors import InputError

MAX_UNITS = 50_000_000
MAX_COUPLINGS = 500_000_000
MAX_FILE_BYTES = 4_000_000_000
# Real files shrink by up to about 150 times, and one repeated line by 500 to 1,000.
MAX_EXPANSION = 300
FREELY_EXPANDED_BYTES = 128_000_000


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


def require_file_size(n_bytes: int, packed_bytes: int | None = None) -> None:
    """Refuse contents of `n_bytes`, or more, that came or would come from `packed_bytes` of an archive."""
    if packed_bytes is not None and n_bytes > max(FREELY_EXPANDED_BYTES, MAX_EXPANSION * packed_bytes):
        raise InputError(
            f"the file expands to over {FREELY_EXPANDED_BYTES / 1e6:.0f} MB and over {MAX_EXPANSION} times its size, "
            "which is past the limit; if you trust it, store it uncompressed"
        )
    if n_bytes > MAX_FILE_BYTES:
        raise InputError(f"the file holds over {MAX_FILE_BYTES / 1e9:.0f} GB, which is past the limit; split it")
    require_memory(3 * n_bytes, "reading the file", "split it")
