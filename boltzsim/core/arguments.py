"""Checks of plain arguments. Each returns the clean value or raises `InputError`."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from boltzsim.core.errors import InputError


def real_array(value: Any, name: str) -> np.ndarray:
    """A finite float64 copy, in C order."""
    try:
        given = np.asarray(value)
        if given.dtype.kind not in "biufO":
            raise TypeError(f"got {given.dtype}")
        array = np.array(given, dtype=np.float64, order="C")
    except OverflowError:
        raise InputError(f"{name} is too large for a float, which ends near 1e308") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers in a regular shape ({error})") from None
    if not (finite := np.isfinite(array)).all():
        where = np.unravel_index(np.argmin(finite), array.shape)
        entry = f"{name}{[int(i) for i in where]}" if array.ndim else "it"
        raise InputError(f"{name} must be finite, but {entry} is {array[where]}")
    return array


def real_number(value: Any, name: str) -> float:
    array = real_array(value, name)
    if array.ndim:
        raise InputError(f"{name} must be one number, not an array of shape {array.shape}")
    return float(array)


def positive_number(value: Any, name: str) -> float:
    """A number above 0; infinity is allowed, and means no limit."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or not value > 0:  # type: ignore[operator]
        raise InputError(f"{name} must be a number above 0, not {value!r}")
    return float(value) if value < 1e308 else np.inf


def tolerance(value: Any, name: str) -> float:
    """An error to aim for. Beyond these bounds it is never met, or always, and its square would overflow."""
    return min(max(positive_number(value, name), 1e-100), 1e100)


def require_no_overflow(values: np.ndarray, what: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError(f"{what} overflows: it is past 1e308, the largest float. Use smaller parameters")
    return values


def whole_number(value: Any, name: str, minimum: int = 1) -> int:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of {minimum} or more, not {value!r}")
    return int(value)


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def temperatures(kT: Any, name: str = "kT", *, allow_zero: bool = False) -> np.ndarray:
    """A 0-d array for a number and a 1-d array for a sequence, in the order given."""
    values = real_array(kT, name)
    if values.ndim > 1 or values.size == 0:
        raise InputError(f"{name} must be a number or a flat, non-empty sequence, not of shape {values.shape}")
    if values.min() < 0 or (values.min() == 0 and not allow_zero):
        raise InputError(f"{name} must be {'0 or more' if allow_zero else 'above 0'}, not {values.min():g}")
    if ((values > 0) & (values < 1e-300)).any():
        raise InputError(f"{name} is too small to invert; rescale the energy and {name} together")
    if values.max() > 1e300:
        raise InputError(f"{name} is too large to invert; rescale the energy and {name} together")
    return values


def one_temperature(kT: Any) -> float:
    return real_number(temperatures(kT), "kT")
