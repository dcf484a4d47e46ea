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
import time
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs
from numba.core import caching

_waits: dict[int, float] = {}  # by cache: when its kernel was found missing
_spent = [0.0]


def seconds_compiling() -> float:
    """The time that this process has spent compiling."""
    return _spent[0]


@functools.cache
def folder() -> Path:
    """Where the kernels of this source and processor are kept."""
    package, config = Path(__file__).parent, numba.config
    sources = [package / "_jit.py", *sorted(package.glob("kernels/*.py"))]
    machine = (
        numba.__version__,
        llvmlite.binding.get_host_cpu_name(),
        config.CPU_NAME,
        config.BOUNDSCHECK,
    )
    digest = hashlib.sha256(b"".join([repr(machine).encode(), *map(Path.read_bytes, sources)]))
    home = config.CACHE_DIR or platformdirs.user_cache_path("xpc") / "kernels"
    return Path(home, digest.hexdigest()[:16])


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

    def _of_signature(self, signature: Any, codegen: Any) -> "KernelCache":
        """Files of its own, or two processes could each take the same one for another signature."""
        types = getattr(signature, "args", signature)
        key = hashlib.sha256(repr((types, codegen.magic_tuple())).encode()).hexdigest()[:12]
        own, name = copy.copy(self), f"{self._impl.filename_base}.{key}"
        own._cache_file = caching.IndexDataCacheFile(self._cache_path, name, folder().name)
        return own

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with contextlib.suppress(OSError):
            if found := self._of_signature(signature, context.codegen())._load_overload(
                signature, context
            ):
                return found
        if not _waits and not _spent[0]:
            logging.getLogger("xpc").warning(
                "xpc is compiling for this processor, which takes up to two minutes in all."
                " Later runs load the result; `xpc compile` does it ahead."
            )
        _waits[id(self)] = time.perf_counter()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        started = _waits.pop(id(self))
        if not _waits:  # else it is a part of another kernel's wait
            _spent[0] += time.perf_counter() - started
        with contextlib.suppress(OSError):
            self._of_signature(signature, compiled.codegen)._save_overload(signature, compiled)
