"""Vectors as values that kernels can add, multiply and mask. They exist only in compiled code.

Explicit vectors stay in registers, and need neither the alias checks nor the remainder loops of
automatic vectorisation. An operator takes two vectors of one kind, or a vector and a number.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from xpc.kernels.vector.simd import broadcast, constant, vector_pointer


class Vector(types.Type):
    """So many floats, or whole numbers of 64 bits."""

    def __init__(self, element: Any, width: int) -> None:
        floats = {types.float64: ir.DoubleType(), types.float32: ir.FloatType()}
        self.element, self.width, self.is_float = element, width, element in floats
        self.llvm = ir.VectorType(floats.get(element, ir.IntType(64)), width)
        super().__init__(name=f"Vector[{element}x{width}]")

    def filled(self, number: float) -> Any:
        """The constant with this number in every lane."""
        return constant(self.llvm.element, [number] * self.width)

    def wide(self, context: Any, builder: Any, value: Any, kind: Any) -> Any:
        """A vector as it is, or a number in every lane."""
        if kind == self:
            return value
        return broadcast(builder, context.cast(builder, value, kind, self.element), self.width)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


def lanewise(function: Any, emit: Callable[..., Any]) -> Any:
    """Give a function of two arguments its meaning for vectors."""

    def result(left: Any, right: Any) -> Any:
        kinds = {side for side in (left, right) if not isinstance(side, types.Number)}
        return kind if len(kinds) == 1 and isinstance(kind := kinds.pop(), Vector) else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, given = signature.return_type, zip(args, signature.args, strict=True)
        return emit(builder, kind, *(kind.wide(context, builder, *pair) for pair in given))

    type_callable(function)(lambda context: result)
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *kinds)(generate)
    return function


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, kind, a, b: getattr(builder, "f" * kind.is_float + name)(a, b)


for _name in "add", "sub", "mul", "and_", "or_", "xor":
    lanewise(getattr(operator, _name), _instruction(_name))
lanewise(operator.truediv, _instruction("div"))
lanewise(operator.lshift, _instruction("shl"))
lanewise(operator.rshift, _instruction("lshr"))


def splatter(kind: Vector) -> Any:
    """The function that puts one number in every lane."""

    @intrinsic
    def splat(typing_context: Any, number: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return broadcast(builder, args[0], kind.width)

        return kind(kind.element), generate

    return splat


def as_floats(builder: Any, wholes: Any) -> Any:
    """Whole numbers from 0 to 2 ** 52. Only AVX-512 has an instruction to convert them."""
    floats = Vector(types.float64, wholes.type.count)
    large = floats.filled(2.0**52)
    joined = builder.or_(wholes, builder.bitcast(large, wholes.type))
    return builder.fsub(builder.bitcast(joined, floats.llvm), large)


def loader(kind: Vector) -> Any:
    """The function that reads a vector from a flat position. Counts may be read as floats."""

    @intrinsic
    def load(typing_context: Any, array: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = vector_pointer(context, builder, array, args[0], args[1], kind.width)
            loaded = builder.load(pointer, align=4)
            return loaded if loaded.type == kind.llvm else as_floats(builder, loaded)

        return kind(array, types.int64), generate

    return load


@intrinsic
def store(typing_context: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write `vector` from flat position `at`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = vector_pointer(context, builder, array, args[0], args[1], vector.width)
        builder.store(args[2], pointer, align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def popcounts(typing_context: Any, words: Any) -> Any:
    """The number of set bits in each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, form = f"llvm.ctpop.v{words.width}i64", ir.FunctionType(words.llvm, [words.llvm])
        return builder.call(builder.module.declare_intrinsic(name, fnty=form), args)

    return words(words), generate
