"""The compile decorators."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from xpc._compiler import KernelCompiler
from xpc._kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Fused multiply-add is the only liberty taken: the other fast-math flags break infinities.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}
INNER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, cached on disk where a folder is writable."""
    compiled = numba.njit(pipeline_class=KernelCompiler, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as a part of them."""
    return cast(Function, _once_for_each_type(numba.njit(_nrt=True, **INNER_OPTIONS)(function)))


def loop(function: Function) -> Function:
    """Compile a helper that counts no references, and so must neither make nor return an array."""
    return cast(Function, _once_for_each_type(numba.njit(_nrt=False, **INNER_OPTIONS)(function)))


def inlined(function: Function) -> Function:
    """Compile a `loop` so short and so hot that a call would cost more than its work."""
    compiled = numba.njit(_nrt=False, forceinline=True, **INNER_OPTIONS)(function)
    return cast(Function, _once_for_each_type(compiled))


def _once_for_each_type(dispatcher: Any) -> Any:
    """Numba would compile again for each constant argument, which doubles the wait."""
    if resolve := getattr(dispatcher, "get_call_template", None):
        plain = numba.types.unliteral
        dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(plain, args)), kws)
    return dispatcher
