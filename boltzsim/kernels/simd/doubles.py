"""Operations on float64 vectors for the exact sums. exp and log are right to a few units in the last place."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from boltzsim.kernels.simd.jit import helper
from boltzsim.kernels.simd.vectors import Typed, _call, _intrinsic, convert, fma, reinterpret, select

WIDTH = 8
UNDERFLOW = 708.0

_LN2 = math.log(2)
_LN2_REST = 2.3190468138462996e-17
# Adding this rounds to a whole number, and leaves that number plus the exponent's bias in the lowest bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))


@helper
def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    """An even number of coefficients, highest first, taken in pairs to halve the chain of dependent steps."""
    square, value = x * x, fma(x, coefficients[0], coefficients[1])
    for k in range(2, len(coefficients), 2):
        value = fma(value, square, fma(x, coefficients[k], coefficients[k + 1]))
    return value


@helper
def decay(x: Any) -> Any:
    """exp(-x) for x from 0 to infinity. It is 0 past `UNDERFLOW`, never a slow subnormal number."""
    rounded = fma(x, -1 / _LN2, _ROUNDER)
    halvings = _ROUNDER - rounded
    rest = fma(halvings, _LN2_REST, fma(halvings, _LN2, 0.0 - x))
    power = reinterpret(reinterpret(rounded, np.int64) << 52, np.float64)
    return select(x < UNDERFLOW, _polynomial(rest, _EXP_SERIES) * power, 0.0)


@helper
def log1p(x: Any) -> Any:
    """ln(1 + x) for x from 0 to 1."""
    high = x > math.sqrt(2) - 1
    z = select(high, x - 1.0, x) / select(high, x + 3.0, x + 2.0)
    value = z * _polynomial(z * z, _ATANH_SERIES)
    return select(high, value + _LN2, value)


@helper
def split(x: Any) -> tuple[Any, Any]:
    """A positive x as a mantissa from 1 to 2 and an int64 power of two."""
    bits = reinterpret(x, np.int64)
    return reinterpret((bits & (2**52 - 1)) | (1023 << 52), np.float64), (bits >> 52) - 1023


@helper
def log_of_split(mantissa: Any, exponent: Any) -> Any:
    return fma(convert(exponent, np.float64), _LN2, log1p(mantissa - 1.0))


@helper
def magnitude(x: Any) -> Any:
    return reinterpret(reinterpret(x, np.int64) & (2**63 - 1), np.float64)


@_intrinsic
def permute(_: Any, value: Any, indices: Any) -> Typed:
    """`value[indices[k]]` in lane k, for `WIDTH` lanes and int64 indices."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if "+avx512f" in context.codegen().magic_tuple()[2].split(","):
            return _call(builder, "llvm.x86.avx512.permvar.df.512", *args)
        result = args[0]
        for lane in map(ir.IntType(32), range(WIDTH)):
            entry = builder.extract_element(args[0], builder.extract_element(args[1], lane))
            result = builder.insert_element(result, entry, lane)
        return result

    return value(value, indices), emit
