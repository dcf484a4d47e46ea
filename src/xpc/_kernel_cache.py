"""One cache of compiled kernels, shared between environments and never stale.

Numba's own lies beside the source and watches only a kernel's own file. This one is keyed by all
the kernels' source, Numba's version and the processor.
"""

import contextlib
import copy
import functools
import hashlib
import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs
from numba.core import caching, codegen

from xpc._ahead import COMMON, compile_ahead
from xpc._parallel import Workers, core_count

_waits: dict[int, float] = {}  # by cache: when its kernel was found missing
_spent = [0.0]
# A frozen program's executable is not Python.
may_start_helpers = not hasattr(sys, "frozen")


def seconds_compiling() -> float:
    """The time that this process has spent compiling."""
    return _spent[0]


@functools.cache
def folder() -> Path:
    """Where the kernels of this source and processor are kept."""
    package, config = Path(__file__).parent, numba.config
    sources = [package / "_jit.py", package / "_compiler.py", *sorted(package.glob("kernels/*.py"))]
    machine = (
        numba.__version__,
        config.CPU_NAME or llvmlite.binding.get_host_cpu_name(),
        config.CPU_FEATURES or codegen.get_host_cpu_features(),
        config.BOUNDSCHECK,
    )
    digest = hashlib.sha256(b"".join([repr(machine).encode(), *map(Path.read_bytes, sources)]))
    home = config.CACHE_DIR or platformdirs.user_cache_path("xpc") / "kernels"
    return Path(home, digest.hexdigest()[:16])


def _compile_common(module: str, log: logging.Logger) -> bool:
    """One common kernel foretells the others, and several cores are quicker with them all."""
    global may_start_helpers
    name = module.rpartition(".")[2]
    if not (may_start_helpers and name in COMMON and core_count() > 1):
        return False
    may_start_helpers = False
    is_watched = log.isEnabledFor(logging.WARNING) and os.isatty(2)
    with contextlib.suppress(OSError):
        compile_ahead(folder(), COMMON, Workers(core_count(), is_watched))
    return True


class _Locator(caching._CacheLocator):
    def get_cache_path(self) -> str:
        return os.fspath(folder())

    def get_source_stamp(self) -> str:
        return folder().name

    def get_disambiguator(self) -> str:
        return "0"

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        return cls()


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class KernelCache(caching.FunctionCache):
    """Where its folder cannot be written, kernels are compiled in each process."""

    _impl_class = _Storage

    def _of_signature(self, signature: Any, generator: Any) -> "KernelCache":
        """Files of its own, or two processes could each take the same one for another signature."""
        types = getattr(signature, "args", signature)
        key = hashlib.sha256(repr((types, generator.magic_tuple())).encode()).hexdigest()[:12]
        own, name = copy.copy(self), f"{self._impl.filename_base}.{key}"
        own._cache_file = caching.IndexDataCacheFile(self._cache_path, name, folder().name)
        return own

    def _load(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError):
            own = self._of_signature(signature, context.codegen())
            return own._load_overload(signature, context)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if found := self._load(signature, context):
            return found
        log, started = logging.getLogger("xpc"), time.perf_counter()
        if not _waits and not _spent[0]:
            log.warning(
                "xpc is compiling for this processor, which takes about a minute."
                " Later runs load the result; `xpc compile` does it ahead."
            )
        if _compile_common(self._py_func.__module__, log) and (
            found := self._load(signature, context)
        ):
            _spent[0] += time.perf_counter() - started
            return found
        _waits[id(self)] = started
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        started = _waits.pop(id(self))
        if not _waits:  # else it is a part of another kernel's wait
            _spent[0] += time.perf_counter() - started
        with contextlib.suppress(OSError):
            self._of_signature(signature, compiled.codegen)._save_overload(signature, compiled)
