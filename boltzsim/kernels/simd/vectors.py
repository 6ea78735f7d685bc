"""A SIMD vector type for numba, of any scalar type and width.

LLVM lowers it to AVX-512, AVX2 or NEON, and splits a vector that is wider than a register. Only correctly rounded
operations are offered, so all of them give the same bits. Python's operators work lane by lane, a scalar operand is
spread over the lanes, and comparisons give boolean vectors for `select` and `bitmask`.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_CACHE_LINE = 64
_INDEX = ir.IntType(32)

# What an intrinsic returns to numba: a signature, and the function that emits its code.
Typed = tuple[Any, Callable[..., Any]]


class Vec(types.Type):
    def __init__(self, scalar: Any, width: int) -> None:
        self.scalar, self.width = scalar, width
        super().__init__(name=f"Vec({scalar}, {width})")


@register_model(Vec)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vec: Vec) -> None:
        super().__init__(manager, vec, ir.VectorType(manager.lookup(vec.scalar).get_value_type(), vec.width))


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that starts on a cache line and shares none, so loads don't straddle and threads don't collide."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 3 * _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    copy = aligned_zeros(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy


def _shuffle(builder: Any, a: Any, b: Any, indices: Iterable[int]) -> Any:
    indices = list(indices)
    return builder.shuffle_vector(a, b, ir.VectorType(_INDEX, len(indices))([_INDEX(i) for i in indices]))


def _call(builder: Any, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _spread(context: Any, builder: Any, value: Any, source: Any, vec: Vec) -> Any:
    if source == vec:
        return value
    scalar = context.cast(builder, value, source, vec.scalar)
    first = builder.insert_element(context.get_value_type(vec)(None), scalar, _INDEX(0))
    return _shuffle(builder, first, first, [0] * vec.width)


def _common(*operands: Any) -> Any:
    """The one vector type among the operands, or None."""
    vectors = {operand for operand in operands if isinstance(operand, Vec)}
    return vectors.pop() if len(vectors) == 1 else None


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [_spread(context, builder, value, kind, _common(*kinds)) for value, kind in zip(values, kinds, strict=True)]


def _is_float(vec: Vec) -> bool:
    return isinstance(vec.scalar, types.Float)


def _define(symbol: Any, emit: Callable[..., Any], result: Callable[[Vec], Vec] = lambda vec: vec) -> None:
    type_callable(symbol)(lambda _: lambda a, b: result(vec) if (vec := _common(a, b)) else None)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, _common(*signature.args), *_operands(context, builder, signature.args, args))

    for pair in ((Vec, Vec), (Vec, types.Number), (types.Number, Vec)):
        lower_builtin(symbol, *pair)(lower)


def _arithmetic(name: str, for_floats: str, for_signed: str, for_unsigned: str = "") -> None:
    def emit(builder: Any, vec: Vec, a: Any, b: Any) -> Any:
        for_integers = for_signed if getattr(vec.scalar, "signed", True) else for_unsigned or for_signed
        return getattr(builder, for_floats if _is_float(vec) else for_integers)(a, b)

    _define(getattr(operator, f"__{name}__"), emit)
    _define(getattr(operator, f"__i{name}__"), emit)


def _comparison(name: str, sign: str) -> None:
    def emit(builder: Any, vec: Vec, a: Any, b: Any) -> Any:
        if _is_float(vec):
            return builder.fcmp_ordered(sign, a, b)
        return (builder.icmp_signed if getattr(vec.scalar, "signed", False) else builder.icmp_unsigned)(sign, a, b)

    _define(getattr(operator, name), emit, lambda vec: Vec(types.boolean, vec.width))


for _names in [
    ("add", "fadd", "add"), ("sub", "fsub", "sub"), ("mul", "fmul", "mul"), ("truediv", "fdiv", ""),
    ("and", "", "and_"), ("or", "", "or_"), ("xor", "", "xor"), ("lshift", "", "shl"), ("rshift", "", "ashr", "lshr"),
]:  # fmt: skip
    _arithmetic(*_names)
for _name, _sign in [("lt", "<"), ("gt", ">"), ("le", "<="), ("ge", ">="), ("eq", "=="), ("ne", "!=")]:
    _comparison(_name, _sign)


def _intrinsic(function: Callable[..., Typed]) -> Any:
    return intrinsic(prefer_literal=True)(function)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, vec: Vec) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    element = builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])
    return builder.bitcast(element, context.get_value_type(vec).as_pointer())


@_intrinsic
def align_stack(_: Any) -> Typed:
    """Start the calling kernel's stack on a cache line. A spilled vector that straddles two can halve its speed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # llvmlite writes the alignment only beside some other attribute.
        builder.function.attributes.add("nounwind")
        builder.function.attributes.alignstack = _CACHE_LINE

    return types.void(), emit


@_intrinsic
def load(_: Any, array: Any, start: Any, width: Any) -> Typed:
    """`width` elements of a C-ordered array, from the flat position `start`. Bounds are not checked."""
    vec = Vec(array.dtype, width.literal_value)
    return vec(array, start, width), lambda c, b, sig, args: b.load(_pointer(c, b, sig, args, vec), align=1)


@_intrinsic
def load_beside(_: Any, array: Any, start: Any, other: Any) -> Typed:
    """The same, with as many elements as the vector `other` has."""
    vec = Vec(array.dtype, other.width)
    return vec(array, start, other), lambda c, b, sig, args: b.load(_pointer(c, b, sig, args, vec), align=1)


@_intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Typed:
    if value.scalar != array.dtype:
        raise TypeError(f"cannot store {value} in {array}")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, value), align=1)

    return types.void(array, start, value), emit


@_intrinsic
def splat(_: Any, value: Any, dtype: Any, width: Any) -> Typed:
    """`value` in every lane."""
    vec = Vec(dtype.instance_type, width.literal_value)
    return vec(value, dtype, width), lambda c, b, sig, args: _spread(c, b, args[0], value, vec)


@_intrinsic
def convert(_: Any, value: Any, dtype: Any) -> Typed:
    """The same numbers in another type. Integers that meet floats count as signed."""
    source, vec = value.scalar, Vec(dtype.instance_type, value.width)
    if _is_float(value) != _is_float(vec):
        name = "sitofp" if _is_float(vec) else "fptosi"
    elif source.bitwidth == vec.scalar.bitwidth:
        name = "bitcast"
    elif source.bitwidth > vec.scalar.bitwidth:
        name = "fptrunc" if _is_float(vec) else "trunc"
    else:
        name = "fpext" if _is_float(vec) else "sext" if source.signed else "zext"
    return vec(value, dtype), lambda c, b, sig, args: getattr(b, name)(args[0], c.get_value_type(vec))


@_intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Typed:
    """The same bits as lanes of another type."""
    vec = Vec(dtype.instance_type, value.width * value.scalar.bitwidth // dtype.instance_type.bitwidth)
    return vec(value, dtype), lambda c, b, sig, args: b.bitcast(args[0], c.get_value_type(vec))


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """a * b + c, rounded once."""
    vec = _common(a, b, c)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.fma.v{vec.width}f{vec.scalar.bitwidth}"
        return _call(builder, name, *_operands(context, builder, signature.args, args))

    return vec(a, b, c), emit


@_intrinsic
def sqrt(_: Any, value: Any) -> Typed:
    return value(value), lambda c, b, sig, args: _call(b, f"llvm.sqrt.v{value.width}f{value.scalar.bitwidth}", *args)


@_intrinsic
def select(_: Any, mask: Any, a: Any, b: Any) -> Typed:
    """`a` where the mask holds, else `b`. At least one of the two must be a vector."""
    return _common(a, b)(mask, a, b), lambda c, bl, sig, args: bl.select(args[0], *_operands(c, bl, (a, b), args[1:]))


@_intrinsic
def bitmask(_: Any, mask: Any) -> Typed:
    """Lane k of a boolean vector as bit k."""
    return types.uint64(mask), lambda c, b, sig, args: b.zext(
        b.bitcast(args[0], ir.IntType(mask.width)), ir.IntType(64)
    )


@_intrinsic
def from_bitmask(_: Any, bits: Any, width: Any) -> Typed:
    vec = Vec(types.boolean, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(vec.width)), context.get_value_type(vec))

    return vec(types.uint64, width), emit


@_intrinsic
def part(_: Any, value: Any, start: Any, width: Any) -> Typed:
    """`width` lanes from the constant position `start`."""
    lanes = range(start.literal_value, start.literal_value + width.literal_value)
    return Vec(value.scalar, len(lanes))(value, start, width), lambda c, b, sig, args: _shuffle(
        b, args[0], args[0], lanes
    )


@_intrinsic
def join(_: Any, first: Any, second: Any) -> Typed:
    vec = Vec(first.scalar, 2 * first.width)
    return vec(first, second), lambda c, b, sig, args: _shuffle(b, args[0], args[1], range(vec.width))


# x86's byte shuffles, widest first: the CPU feature, the instruction and its width.
_BYTE_SHUFFLES = [("+avx512bw", "llvm.x86.avx512.pshuf.b.512", 64), ("+avx2", "llvm.x86.avx2.pshuf.b", 32)]


@_intrinsic
def lookup(_: Any, table: Any, indices: Any) -> Typed:
    """`table[indices[k]]` in lane k, for a table of 16 bytes and 64 byte indices."""
    vec = Vec(table.scalar, indices.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        features = context.codegen().magic_tuple()[2].split(",")
        for feature, name, width in _BYTE_SHUFFLES:
            if feature in features:
                repeated = _shuffle(builder, args[0], args[0], [k % table.width for k in range(width)])
                pieces = [_shuffle(builder, args[1], args[1], range(at, at + width)) for at in range(0, 64, width)]
                found = [_call(builder, name, repeated, piece) for piece in pieces]
                return _shuffle(builder, found[0], found[-1], range(vec.width))
        result = context.get_value_type(vec)(None)
        for k in map(_INDEX, range(vec.width)):
            entry = builder.extract_element(args[0], builder.extract_element(args[1], k))
            result = builder.insert_element(result, entry, k)
        return result

    return vec(table, indices), emit


@_intrinsic
def total(_: Any, value: Any) -> Typed:
    """The sum of the lanes, added in a fixed order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        add, sums, width = builder.fadd if _is_float(value) else builder.add, args[0], value.width
        while width := width // 2:
            sums = add(*(_shuffle(builder, sums, sums, range(at, at + width)) for at in (0, width)))
        return builder.extract_element(sums, _INDEX(0))

    return value.scalar(value), emit


@_intrinsic
def lowest_bit(_: Any, bits: Any) -> Typed:
    """The position of the lowest set bit of a word that is not 0."""
    return types.uint64(types.uint64), lambda c, b, sig, args: b.cttz(args[0], cgutils.true_bit)


@_intrinsic
def array_at(_: Any, array: Any, start: Any, size: Any, dtype: Any) -> Typed:
    """Part of an array's memory as `size` elements of `dtype`, skipping `start` of them."""
    view = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.make_array(view)(context, builder)
        data = builder.bitcast(context.make_array(array)(context, builder, args[0]).data, result.data.type)
        itemsize = context.get_constant(types.intp, view.dtype.bitwidth // 8)
        first = builder.gep(data, [args[1]])
        context.populate_array(result, data=first, shape=[args[2]], strides=[itemsize], itemsize=itemsize, meminfo=None)
        return result._getvalue()

    return view(array, types.intp, types.intp, dtype), emit
