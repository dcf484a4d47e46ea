"""Vector operations, written as portable LLVM IR.

LLVM lowers each to the widest instructions that the processor has, so none needs AVX-512.
Arrays given to them must be contiguous, with room for the whole vector.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xpc._runtime.kernel_cache import cpu_features

_FEATURES = cpu_features()
HAS_AVX512, HAS_VECTOR_POPCOUNT = "+avx512f" in _FEATURES, "+avx512vpopcntdq" in _FEATURES
_I1, _I32, _I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_BYTES, _AHEAD = ir.IntType(8).as_pointer(), 3072


def vector_pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int) -> Any:
    """The address of `lanes` items of an array, from flat position `at`."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())


def constant(element: Any, values: Any) -> Any:
    """A vector of given numbers."""
    return ir.Constant(ir.VectorType(element, len(values)), list(values))


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """A vector of one value."""
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, constant(_I32, [0] * lanes))


@intrinsic
def popcount(typing_context: Any, word: Any) -> Any:
    """The number of set bits."""
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(typing_context: Any, word: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.cttz(args[0], _I1(0))


def _equal(builder: Any, cells: Any, a: Any, b: Any) -> Any:
    is_float = isinstance(cells.dtype, types.Float)
    return (builder.fcmp_ordered if is_float else builder.icmp_unsigned)("==", a, b)


@intrinsic
def match(typing_context: Any, cells: Any, at: Any, value: Any) -> Any:
    """A mask of which among `cells[at : at + 64]` equal `value`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = vector_pointer(context, builder, cells, args[0], args[1], 64)
        loaded, wanted = builder.load(pointer, align=1), broadcast(builder, args[2], 64)
        return builder.bitcast(_equal(builder, cells, loaded, wanted), _I64)

    return types.uint64(cells, types.int64, cells.dtype), generate


@intrinsic
def is_bits(typing_context: Any, cells: Any, at: Any) -> Any:
    """Whether `cells[at : at + 64]` are all +0 or 1. It asks for later cells from memory, too."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = vector_pointer(context, builder, cells, args[0], args[1], 64)
        form = ir.FunctionType(ir.VoidType(), [_BYTES, _I32, _I32, _I32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=form)
        size = cells.dtype.bitwidth
        for line in range(size // 8):
            later = builder.gep(builder.bitcast(pointer, _BYTES), [_I64(_AHEAD + 64 * line)])
            builder.call(prefetch, [later, _I32(0), _I32(3), _I32(1)])
        loaded = builder.load(pointer, align=1)
        is_one = _equal(builder, cells, loaded, constant(loaded.type.element, [1] * 64))
        rest = builder.select(is_one, ir.Constant(loaded.type, None), loaded)
        words = builder.bitcast(rest, ir.VectorType(_I64, size))
        name, form = f"llvm.vector.reduce.or.v{size}i64", ir.FunctionType(_I64, [words.type])
        either = builder.call(builder.module.declare_intrinsic(name, fnty=form), [words])
        return builder.icmp_unsigned("==", either, _I64(0))

    return types.boolean(cells, types.int64), generate


@intrinsic
def transpose_square(typing_context: Any, words: Any, at: Any) -> Any:
    """Transpose in place the 64 x 64 bits that start at flat position `at`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = vector_pointer(context, builder, words, args[0], args[1], 64)
        square = builder.load(pointer, align=8)
        for step in (32, 16, 8, 4, 2, 1):
            low = sum(1 << bit for bit in range(64) if not bit & step)
            is_upper = [bool(lane & step) for lane in range(64)]
            kept = constant(_I64, [~low if upper else low for upper in is_upper])
            partners = constant(_I32, [lane ^ step for lane in range(64)])
            partner = builder.shuffle_vector(square, square, partners)
            distance = constant(_I64, [step] * 64)
            moved = builder.select(
                constant(_I1, is_upper),
                builder.lshr(partner, distance),
                builder.shl(partner, distance),
            )
            square = builder.xor(moved, builder.and_(builder.xor(square, moved), kept))
        builder.store(square, pointer, align=8)

    return types.void(words, types.int64), generate
