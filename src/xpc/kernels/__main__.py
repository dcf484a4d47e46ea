"""Compiles the modules that it is given, sharing them with any process that does the same."""

import gc
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import filelock

from xpc._runtime import kernel_cache
from xpc._runtime.ahead import done_mark
from xpc.kernels.signatures import signatures


def kernels_of(name: str) -> list[Any]:
    """The entry points that a module defines."""
    module = import_module(f"xpc.kernels.{name}")
    return [
        member
        for member in vars(module).values()
        if isinstance(getattr(member, "_cache", None), kernel_cache.KernelCache)
        and member.__module__ == module.__name__
    ]


def compile_modules(names: list[str]) -> None:
    """Take those that nobody has taken, then wait for the rest."""
    kernel_cache.may_start_helpers = False  # they would wait for the lock that is held here
    for patience in (0, -1):
        for name in names:
            done = done_mark(kernel_cache.folder(), name)
            with suppress(filelock.Timeout), filelock.FileLock(f"{done}.lock", patience):
                if not done.exists():
                    for kernel in kernels_of(name):
                        for signature in signatures(kernel.py_func):
                            kernel.compile(signature)
                    done.touch()


if __name__ == "__main__":
    gc.disable()
    compile_modules(sys.argv[1:])
    gc.freeze()
