"""The two decorators that all compiled code uses."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core import event

from boltzsim.core.clock import clock
from boltzsim.kernels.simd.cache import KernelCache

# Without numba's runtime no array is reference-counted, which would cost more than a small sweep. Compiled code
# therefore cannot allocate: callers pass in its scratch space.
OPTIONS: Any = {"nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache it on disk."""
    compiled = njit(**OPTIONS)(function)
    # With no writable folder numba refuses to cache, and each process compiles for itself.
    with suppress(RuntimeError, OSError):
        compiled._cache = KernelCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls. It is inlined, and may take and return vectors."""
    return njit(**OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True})(function)


class _StopClockWhileCompiling(event.Listener):
    def on_start(self, event: event.Event) -> None:
        clock.pause()

    def on_end(self, event: event.Event) -> None:
        clock.resume()


event.register("numba:compiler_lock", _StopClockWhileCompiling())
