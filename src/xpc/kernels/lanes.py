"""A vector of LANES numbers as a value that kernels can add and multiply.

Each lane holds one row. Explicit vectors stay in registers, and need neither the alias checks
nor the remainder loops of automatic vectorisation. They exist only inside compiled code.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from xpc._jit import INNER_OPTIONS, helper, inlined
from xpc.kernels.simd import broadcast, constant, vector_pointer

LANES = 32
LOG_2 = math.log(2)
_I64 = ir.IntType(64)
_FLOATS, _INTEGERS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(_I64, LANES)


class _Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(name=f"Lanes[{element}]")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind.element == types.float64 else _INTEGERS)


_Floats, _Integers = _Vector(types.float64), _Vector(types.int64)


def _lanewise(emit: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """An operation on two vectors of floats, either of which may be given as one number."""

    @intrinsic
    def operation(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            wide = [x if x.type == _FLOATS else broadcast(builder, x, LANES) for x in args]
            return emit(builder, *wide)

        return _Floats(*(x if x == _Floats else types.float64 for x in (left, right))), generate

    return operation


def _define_operator(function: Any, instruction: str) -> None:
    operation = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))

    def implementation(left, right):  # type: ignore[no-untyped-def]
        if _Floats in (left, right):
            return lambda left, right: operation(left, right)
        return None

    overload(function, jit_options=INNER_OPTIONS)(implementation)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _quotient(builder: Any, top: Any, bottom: Any) -> Any:
    zeros = constant(ir.DoubleType(), [0.0] * LANES)
    return builder.select(
        builder.fcmp_ordered(">", bottom, zeros), builder.fdiv(top, bottom), zeros
    )


maximum, quotient_or_zero = _lanewise(_larger), _lanewise(_quotient)


def _integers(value: int) -> Any:
    return constant(_I64, [value] * LANES)


@intrinsic
def splat(typing_context: Any, value: Any) -> Any:
    """One number in every lane."""
    kind = _Integers if isinstance(value, types.Integer) else _Floats
    return kind(kind.element), lambda _c, builder, _s, args: broadcast(builder, args[0], LANES)


@intrinsic
def load(typing_context: Any, array: Any, at: Any) -> Any:
    """The LANES numbers from flat position `at`, as floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = vector_pointer(context, builder, array, args[0], args[1], LANES)
        loaded = builder.load(pointer, align=8)
        return loaded if loaded.type == _FLOATS else builder.sitofp(loaded, _FLOATS)

    return _Floats(array, types.int64), generate


@intrinsic
def store(typing_context: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write `vector` from flat position `at`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(
            args[2], vector_pointer(context, builder, array, args[0], args[1], LANES), align=8
        )

    return types.void(array, types.int64, vector), generate


def _has_mask_registers(context: Any) -> bool:
    return "+avx512f" in context.codegen().magic_tuple()[2]


def _negated_bits(builder: Any, bits: Any) -> Any:
    """-1.0 for each set bit and 0.0 for the others, from a table of the bytes.

    Without mask registers, this is quicker than a comparison in each lane.
    """
    eight, name = ir.VectorType(ir.DoubleType(), 8), "xpc_negated_bits"
    if (table := builder.module.globals.get(name)) is None:
        lines = [eight([float(-(byte >> at & 1)) for at in range(8)]) for byte in range(256)]
        table = cgutils.global_constant(builder, name, ir.Constant.literal_array(lines), "weak_odr")
    parts = []
    for shift in range(0, LANES, 8):
        byte = builder.and_(builder.lshr(bits, bits.type(shift)), bits.type(255))
        parts.append(builder.load(builder.gep(table, [_I64(0), byte])))
    while len(parts) > 1:
        order = constant(ir.IntType(32), range(2 * parts[0].type.count))
        parts = [
            builder.shuffle_vector(a, b, order)
            for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


def _chosen(context: Any, builder: Any, bits: Any) -> Any:
    if _has_mask_registers(context):
        return builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
    signs = builder.bitcast(_negated_bits(builder, bits), _INTEGERS)
    return builder.icmp_signed("<", signs, _integers(0))


@intrinsic
def where(typing_context: Any, mask: Any, vector: Any, otherwise: Any) -> Any:
    """`vector` in the lanes whose bit is set in the low half of `mask`; elsewhere a number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = _chosen(context, builder, builder.trunc(args[0], ir.IntType(LANES)))
        return builder.select(chosen, args[1], broadcast(builder, args[2], LANES))

    return _Floats(types.uint64, _Floats, types.float64), generate


@intrinsic
def add_where(typing_context: Any, vector: Any, masks: Any, half: Any, amount: Any) -> Any:
    """`vector`, plus a finite `amount` in the lanes whose bit is set in a half word of `masks`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(masks)(context, builder, args[1]).data
        halves = builder.bitcast(data, ir.IntType(LANES).as_pointer())
        bits = builder.load(builder.gep(halves, [args[2]]))
        amounts = broadcast(builder, args[3], LANES)
        if _has_mask_registers(context):
            chosen = _chosen(context, builder, bits)
            return builder.select(chosen, builder.fadd(args[0], amounts), args[0])
        negated = builder.fmul(_negated_bits(builder, bits), amounts, flags=["contract"])
        return builder.fsub(args[0], negated, flags=["contract"])

    return _Floats(_Floats, masks, types.int64, types.float64), generate


@intrinsic
def above(typing_context: Any, vector: Any, bound: Any) -> Any:
    """A mask of the lanes that exceed `bound`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        exceeds = builder.fcmp_ordered(">", args[0], broadcast(builder, args[1], LANES))
        return builder.zext(builder.bitcast(exceeds, ir.IntType(LANES)), _I64)

    return types.uint64(_Floats, types.float64), generate


def _reduction(emit: Callable[..., Any]) -> Callable[[Any], Any]:
    """From a vector to one number, by halves, so that the order is fixed."""

    @intrinsic
    def reduce(typing_context: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            rest, width = args[0], LANES
            while width > 1:
                width //= 2
                halves = (constant(ir.IntType(32), range(at, at + width)) for at in (0, width))
                rest = emit(builder, *(builder.shuffle_vector(rest, rest, half) for half in halves))
            return builder.extract_element(rest, ir.IntType(32)(0))

        return types.float64(_Floats), generate

    return reduce


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(_larger)


@intrinsic
def tally(typing_context: Any, counts: Any, words: Any, at: Any, mask: Any) -> Any:
    """`counts` plus the number of bits that each of LANES words shares with `mask`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = builder.load(
            vector_pointer(context, builder, words, args[1], args[2], LANES), align=8
        )
        count_bits = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_INTEGERS, [_INTEGERS]), f"llvm.ctpop.v{LANES}i64"
        )
        shared = builder.and_(loaded, broadcast(builder, args[3], LANES))
        return builder.add(args[0], builder.call(count_bits, [shared]))

    return _Integers(_Integers, words, types.int64, types.uint64), generate


@intrinsic
def add_shifted(typing_context: Any, array: Any, at: Any, counts: Any, shift: Any) -> Any:
    """Add `counts << shift` to LANES integers of `array`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = vector_pointer(context, builder, array, args[0], args[1], LANES)
        shifted = builder.shl(args[2], broadcast(builder, args[3], LANES))
        builder.store(builder.add(builder.load(pointer, align=8), shifted), pointer, align=8)

    return types.void(array, types.int64, _Integers, types.int64), generate


@intrinsic
def split_exponent(typing_context: Any, vector: Any) -> Any:
    """For each non-negative x, the whole e = floor(log2 x) and the exact factor 2 ** -e."""
    pair = types.UniTuple(_Floats, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.lshr(builder.bitcast(args[0], _INTEGERS), _integers(52))
        exponent = builder.sitofp(builder.sub(biased, _integers(1023)), _FLOATS)
        factor = builder.shl(builder.sub(_integers(2046), biased), _integers(52))
        return context.make_tuple(builder, pair, [exponent, builder.bitcast(factor, _FLOATS)])

    return pair(_Floats), generate


@intrinsic
def _low_bits_as_exponent(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifted = builder.shl(builder.bitcast(args[0], _INTEGERS), _integers(52))
        return builder.bitcast(shifted, _FLOATS)

    return _Floats(_Floats), generate


@intrinsic
def _bits_as_number(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], _INTEGERS), _FLOATS)

    return _Floats(_Floats), generate


# Adding this rounds to a whole number, and leaves it in the low bits with a float's bias.
_ROUNDER = 1.5 * 2**52 + 1023
# log 2 in two parts, the first so short that its multiples are exact.
_LOG_2_HEAD = math.ldexp(math.floor(math.ldexp(LOG_2, 32)), -32)
_LOG_2_TAIL = 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))


@inlined
def exp(x: Any) -> Any:
    """exp(x) for x below 709, within 1e-15 relative; 0 where it would be subnormal."""
    x = maximum(x, -1023 * LOG_2)
    rounded = x * (1 / LOG_2) + _ROUNDER
    doublings = rounded - _ROUNDER
    rest = x - doublings * _LOG_2_HEAD - doublings * _LOG_2_TAIL
    series = splat(0.0)
    for term in _EXP_SERIES:
        series = series * rest + term
    return series * _low_bits_as_exponent(rounded)


@inlined
def log(x: Any) -> Any:
    """log(x) for non-negative x, within 1e-15 relative."""
    exponent, factor = split_exponent(x * math.sqrt(2))
    near_one = x * factor
    ratio = (near_one - 1.0) / (near_one + 1.0)
    square, series = ratio * ratio, splat(0.0)
    for term in _ATANH_SERIES:
        series = series * square + term
    return where(above(x, 0.0), series * ratio + exponent * LOG_2, -np.inf)


@inlined
def log_or_more(x: Any) -> Any:
    """From log(x) to 0.06 more, for a fraction of its cost. It is finite at 0."""
    return _bits_as_number(x) * (LOG_2 / 2**52) + (0.06 - 1023 * LOG_2)


@helper
def aligned(size: int, dtype: Any) -> np.ndarray:
    """Room for `size` 8-byte items, starting on a cache line so that no vector straddles two."""
    room = np.empty(size + 8, dtype)
    skipped = -np.int64(room.ctypes.data >> 3) & 7
    return room[skipped : skipped + size]
