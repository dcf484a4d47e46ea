"""The compile decorators."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

from xpc._runtime.kernel_cache import IS_TESTED_NUMBA, KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_PIPELINE: dict[str, Any] = {}
if IS_TESTED_NUMBA:
    with suppress(ImportError, AttributeError):
        from xpc._runtime.compiler import kernel_compiler

        _PIPELINE["pipeline_class"] = kernel_compiler


def _if_known(**options: bool) -> dict[str, bool]:
    """Those of these options that Numba has. They only save time."""
    with suppress(AttributeError):
        known = numba.core.cpu.CPUTargetOptions
        return {name: value for name, value in options.items() if hasattr(known, name)}
    return {}


# Fused multiply-add is the only liberty taken: the other fast-math flags break infinities.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    **_if_known(no_cfunc_wrapper=True),
}
INNER_OPTIONS = _OPTIONS | _if_known(no_cpython_wrapper=True)


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, cached on disk where a folder is writable."""
    compiled = numba.njit(**_PIPELINE, **_OPTIONS)(function)
    compiled._cache = KernelCache(function, getattr(compiled, "_cache", None))
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as a part of them."""
    return _inner(function, _nrt=True)


def loop(function: Function) -> Function:
    """Compile a helper that counts no references, and so must neither make nor return an array."""
    return _inner(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a `loop` so short and so hot that a call would cost more than its work."""
    return _inner(function, _nrt=False, forceinline=True)


def _inner(function: Function, **options: bool) -> Function:
    compiled = numba.njit(**INNER_OPTIONS, **_if_known(**options))(function)
    # Numba would compile again for each constant argument, which doubles the wait.
    with suppress(AttributeError):
        resolve, plain = compiled.get_call_template, numba.types.unliteral
        compiled.get_call_template = lambda args, *rest, **named: resolve(
            tuple(map(plain, args)), *rest, **named
        )
    return cast(Function, compiled)
