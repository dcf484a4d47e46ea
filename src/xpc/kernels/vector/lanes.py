"""A vector of LANES floats, one for each row or component: masks, sums, exp and log."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xpc._runtime.jit import helper, inlined
from xpc.kernels.vector.simd import HAS_AVX512, broadcast, constant
from xpc.kernels.vector.vectors import Vector, as_floats, lanewise, loader, splatter

# Four registers' worth: enough to hide each instruction's delay, and few enough not to spill.
LANES = 32 if HAS_AVX512 else 16
LOG_2 = math.log(2)
_FLOATS = Vector(types.float64, LANES)
load, splat = loader(_FLOATS), splatter(_FLOATS)


def _wholes(kind: Vector) -> Vector:
    return Vector(types.uint64, kind.width)


def _larger(builder: Any, kind: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def maximum(a: Any, b: Any) -> Any:
    """The larger in each lane."""


lanewise(maximum, _larger)


@intrinsic
def if_positive(typing_context: Any, test: Any, vector: Any, otherwise: Any) -> Any:
    """`vector` in the lanes where `test` is above 0; elsewhere a number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.fcmp_ordered(">", args[0], test.filled(0))
        return builder.select(chosen, args[1], broadcast(builder, args[2], test.width))

    return vector(test, vector, types.float64), generate


def _negated_bits(builder: Any, bits: Any) -> Any:
    """-1.0 for each set bit and 0.0 for the others, from a table of the bytes.

    Without mask registers, this is quicker than a comparison in each lane.
    """
    eight, name = ir.VectorType(ir.DoubleType(), 8), "xpc_negated_bits"
    if (table := builder.module.globals.get(name)) is None:
        lines = [eight([float(-(byte >> at & 1)) for at in range(8)]) for byte in range(256)]
        table = cgutils.global_constant(builder, name, ir.Constant.literal_array(lines), "weak_odr")
    parts = []
    for shift in range(0, bits.type.width, 8):
        byte = builder.and_(builder.lshr(bits, bits.type(shift)), bits.type(255))
        parts.append(builder.load(builder.gep(table, [bits.type(0), byte])))
    while len(parts) > 1:
        order = constant(ir.IntType(32), range(2 * parts[0].type.count))
        parts = [
            builder.shuffle_vector(a, b, order)
            for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


def _chosen(builder: Any, kind: Vector, mask: Any) -> Any:
    bits = builder.trunc(mask, ir.IntType(kind.width))
    if HAS_AVX512:
        return builder.bitcast(bits, ir.VectorType(ir.IntType(1), kind.width))
    signs = builder.bitcast(_negated_bits(builder, bits), _wholes(kind).llvm)
    return builder.icmp_signed("<", signs, _wholes(kind).filled(0))


@intrinsic
def where(typing_context: Any, mask: Any, vector: Any, otherwise: Any) -> Any:
    """`vector` in the lanes whose bit is set at the low end of `mask`; elsewhere a number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        others = broadcast(builder, args[2], vector.width)
        return builder.select(_chosen(builder, vector, args[0]), args[1], others)

    return vector(types.uint64, vector, types.float64), generate


@intrinsic
def add_where(typing_context: Any, vector: Any, mask: Any, amount: Any) -> Any:
    """`vector`, plus a finite `amount` in the lanes whose bit is set at the low end of `mask`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        amounts = broadcast(builder, args[2], vector.width)
        if HAS_AVX512:
            chosen = _chosen(builder, vector, args[1])
            return builder.select(chosen, builder.fadd(args[0], amounts), args[0])
        negated = _negated_bits(builder, builder.trunc(args[1], ir.IntType(vector.width)))
        return builder.fsub(args[0], builder.fmul(negated, amounts))

    return vector(vector, types.uint64, types.float64), generate


@intrinsic
def above(typing_context: Any, vector: Any, bound: Any) -> Any:
    """A mask of the lanes that exceed `bound`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        exceeds = builder.fcmp_ordered(">", args[0], broadcast(builder, args[1], vector.width))
        return builder.zext(builder.bitcast(exceeds, ir.IntType(vector.width)), ir.IntType(64))

    return types.uint64(vector, types.float64), generate


def _reduction(emit: Callable[..., Any]) -> Callable[[Any], Any]:
    """From a vector to one number, by halves, so that the order is fixed."""

    @intrinsic
    def reduce(typing_context: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            rest, width = args[0], vector.width
            while width > 1:
                width //= 2
                positions = (constant(ir.IntType(32), range(at, at + width)) for at in (0, width))
                halves = (builder.shuffle_vector(rest, rest, half) for half in positions)
                rest = emit(builder, vector, *halves)
            return builder.extract_element(rest, ir.IntType(32)(0))

        return vector.element(vector), generate

    return reduce


total = _reduction(lambda builder, kind, a, b: builder.fadd(a, b))
largest = _reduction(_larger)


@intrinsic
def _bits(typing_context: Any, vector: Any) -> Any:
    """Floats read as whole numbers, or the reverse."""
    kind = _wholes(vector) if vector.is_float else Vector(types.float64, vector.width)
    return kind(vector), lambda _c, builder, _s, args: builder.bitcast(args[0], kind.llvm)


@intrinsic
def _floats(typing_context: Any, wholes: Any) -> Any:
    kind = Vector(types.float64, wholes.width)
    return kind(wholes), lambda _c, builder, _s, args: as_floats(builder, args[0])


def _polynomial(terms: list[float]) -> Any:
    """With these coefficients, highest first."""

    @intrinsic
    def polynomial(typing_context: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = x.filled(terms[0])
            for term in terms[1:]:
                value = builder.fadd(builder.fmul(value, args[0]), x.filled(term))
            return value

        return x(x), generate

    return polynomial


# Adding this rounds to a whole number, and leaves it in the low bits with a float's bias.
_ROUNDER = 1.5 * 2**52 + 1023
# log 2 in two parts, the first so short that its multiples are exact.
_LOG_2_HEAD = math.ldexp(math.floor(math.ldexp(LOG_2, 32)), -32)
_LOG_2_TAIL = 1.9082149292705877e-10
_exp_series = _polynomial([1 / math.factorial(power) for power in range(12, -1, -1)])
_atanh_series = _polynomial([2 / power for power in range(19, 0, -2)])


@inlined
def split_exponent(x: Any) -> tuple[Any, Any]:
    """For each non-negative x, the whole e = floor(log2 x) and the exact factor 2 ** -e."""
    biased = _bits(x) >> 52
    return _floats(biased) - 1023.0, _bits((2046 - biased) << 52)


@inlined
def exp(x: Any) -> Any:
    """exp(x) for x below 709, within 1e-15 relative; 0 where it would be subnormal."""
    x = maximum(x, -1023 * LOG_2)
    rounded = x * (1 / LOG_2) + _ROUNDER
    doublings = rounded - _ROUNDER
    rest = x - doublings * _LOG_2_HEAD - doublings * _LOG_2_TAIL
    return _exp_series(rest) * _bits(_bits(rounded) << 52)


@inlined
def log(x: Any) -> Any:
    """log(x) for non-negative x, within 1e-15 relative."""
    exponent, factor = split_exponent(x * math.sqrt(2))
    near_one = x * factor
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return if_positive(x, _atanh_series(ratio * ratio) * ratio + exponent * LOG_2, -np.inf)


@inlined
def log_or_more(x: Any) -> Any:
    """From log(x) to 0.06 more, for a fraction of its cost. It is finite at 0."""
    return _floats(_bits(x) >> 12) * (LOG_2 / 2**40) + (0.06 - 1023 * LOG_2)


@helper
def aligned(size: int, dtype: Any) -> np.ndarray:
    """Room for `size` items, starting on a cache line so that no vector straddles two."""
    padded = np.empty(size + 16, dtype)
    skipped = (-np.int64(padded.ctypes.data) & 63) // padded.itemsize
    return padded[skipped : skipped + size]
