"""The forms of array that kernels take, so that each can be compiled before it is called.

All are C-ordered, and read-only unless `Writable`. A union makes a signature for each member.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba import types

Array = TypeVar("Array")
Writable = Annotated[Array, "writable"]

Flags = Annotated[np.ndarray, "bool", 1]
Flags2D = Annotated[np.ndarray, "bool", 2]
Bytes = Annotated[np.ndarray, "uint8", 1]
Bytes2D = Annotated[np.ndarray, "uint8", 2]
Int16s = Annotated[np.ndarray, "int16", 1]
Int16s2D = Annotated[np.ndarray, "int16", 2]
UInt16s2D = Annotated[np.ndarray, "uint16", 2]
Int32s = Annotated[np.ndarray, "int32", 1]
Int32s2D = Annotated[np.ndarray, "int32", 2]
Ints = Annotated[np.ndarray, "int64", 1]
Ints2D = Annotated[np.ndarray, "int64", 2]
Words = Annotated[np.ndarray, "uint64", 1]
Words2D = Annotated[np.ndarray, "uint64", 2]
Float32s = Annotated[np.ndarray, "float32", 1]
Float32s2D = Annotated[np.ndarray, "float32", 2]
Floats = Annotated[np.ndarray, "float64", 1]
Floats2D = Annotated[np.ndarray, "float64", 2]
Floats3D = Annotated[np.ndarray, "float64", 3]

_NUMBERS = {bool: types.boolean, int: types.int64, float: types.float64}


def signatures(function: Callable[..., Any]) -> list[tuple[Any, ...]]:
    """The Numba types that a function's annotations name."""
    choices = [get_args(hint) if get_origin(hint) is Union else [hint] for hint in _hints(function)]
    return [
        tuple(_numba_type(options[at % len(options)]) for options in choices)
        for at in range(max(map(len, choices)))
    ]


def _hints(annotated: Any) -> list[Any]:
    hints = get_type_hints(annotated, include_extras=True)
    return [hint for name, hint in hints.items() if name != "return"]


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        _, dtype, dimensions, *writable = get_args(hint)
        return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", not writable)
    if get_origin(hint) is tuple:
        return types.BaseTuple.from_types(list(map(_numba_type, get_args(hint))))
    if hint in _NUMBERS:
        return _NUMBERS[hint]
    return types.BaseTuple.from_types(list(map(_numba_type, _hints(hint))), hint)
