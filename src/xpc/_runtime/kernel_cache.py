"""One cache of compiled kernels, shared between environments and never stale.

Numba's own lies beside the source and watches only a kernel's own file. This one is keyed by all
the kernels' source, the versions of Python and Numba, and the processor. Whatever is wrong with it,
or with the private parts of Numba that it uses, the kernel is compiled again.
"""

import contextlib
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
import numba.core.runtime
import platformdirs

from xpc._runtime.ahead import COMMON, compile_ahead
from xpc._runtime.parallel import Workers, core_count

# A later Numba works in its own, slower way: a change in its private parts could be silent.
IS_TESTED_NUMBA = numba.version_info.short <= (0, 68)
_waits: dict[int, float] = {}  # by cache: when its kernel was found missing
_spent = [0.0]
# A frozen program's executable is not Python.
may_start_helpers = not hasattr(sys, "frozen")


def seconds_compiling() -> float:
    """The time that this process has spent compiling."""
    return _spent[0]


def cpu_features() -> str:
    """Those that kernels may use, as LLVM lists them. A generic processor has none."""
    if numba.config.CPU_FEATURES is not None:
        return numba.config.CPU_FEATURES
    with contextlib.suppress(RuntimeError):  # LLVM cannot tell on every system
        features = llvmlite.binding.get_host_cpu_features().flatten()
        return features if numba.config.ENABLE_AVX else features.replace("+avx", "-avx")
    return ""


@functools.cache
def folder() -> Path:
    """Where the kernels of this source and processor are kept."""
    package, config = Path(__file__).parent, numba.config
    sources = [
        package / "jit.py",
        package / "compiler.py",
        *sorted(package.parent.glob("kernels/**/*.py")),
    ]
    machine = (
        sys.implementation.cache_tag,
        getattr(sys, "abiflags", ""),
        numba.__version__,
        llvmlite.__version__,
        llvmlite.binding.get_process_triple(),
        config.CPU_NAME or llvmlite.binding.get_host_cpu_name(),
        cpu_features(),
        config.BOUNDSCHECK,
    )
    digest = hashlib.sha256(b"".join([repr(machine).encode(), *map(Path.read_bytes, sources)]))
    home = config.CACHE_DIR or platformdirs.user_cache_path("xpc") / "kernels"
    return Path(home, digest.hexdigest()[:16])


def _announcement(module: str) -> str:
    is_first = module.removeprefix("xpc.kernels.") in COMMON or not any(folder().glob("*.nbc"))
    wait = "for this processor, which takes about a minute" if is_first else "one more part"
    return f"xpc is compiling {wait}. Later runs load the result; `xpc compile` does it ahead."


def _compile_common(module: str, log: logging.Logger) -> bool:
    """One common kernel foretells the others, and several cores are quicker with them all."""
    global may_start_helpers
    name = module.removeprefix("xpc.kernels.")
    if not (may_start_helpers and name in COMMON and core_count() > 1):
        return False
    may_start_helpers = False
    is_watched = log.isEnabledFor(logging.WARNING) and os.isatty(2)
    with contextlib.suppress(OSError):
        compile_ahead(folder(), COMMON, Workers(core_count(), is_watched))
    return True


class _Entry:
    """The files of one kernel and signature, so that no two processes take one for another."""

    def __init__(self, function: Any, signature: Any) -> None:
        types = getattr(signature, "args", signature)
        key = hashlib.sha256(repr(types).encode()).hexdigest()[:12]
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}.{key}"
        self.files = numba.core.caching.IndexDataCacheFile(folder(), self.name, folder().name)
        self.checksum_path = folder() / f"{self.name}.sha256"

    def _checksum(self) -> bytes:
        paths = sorted(folder().glob(f"{self.name}*.nb[ci]"))
        return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest().encode()

    def load(self, context: Any) -> Any:
        # Damaged machine code would raise no error: it would crash, or give wrong answers.
        if self.checksum_path.read_bytes() == self._checksum():
            return numba.core.compiler.CompileResult._rebuild(context, *self.files.load(self.name))

    def save(self, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses hold only in this process
            folder().mkdir(parents=True, exist_ok=True)
            self.files.flush()  # saving would read the index, which may be damaged
            self.files.save(self.name, compiled._reduce())
            self.checksum_path.unlink(missing_ok=True)
            self.checksum_path.write_bytes(self._checksum())


class KernelCache:
    """Stands in for a dispatcher's empty cache, and leaves to that all but loading and saving."""

    def __init__(self, function: Any, empty_cache: Any) -> None:
        self._function, self._empty_cache = function, empty_cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._empty_cache, name)

    def _load(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception):
            # Loading needs Numba's runtime alone. `refresh` takes a third of a second.
            numba.core.runtime.rtsys.initialize(context) if IS_TESTED_NUMBA else context.refresh()
            return _Entry(self._function, signature).load(context)

    def load_overload(self, signature: Any, context: Any = None, *_: Any, **__: Any) -> Any:
        if found := self._load(signature, context):
            return found
        log, started = logging.getLogger("xpc"), time.perf_counter()
        if not _waits and not _spent[0]:
            log.warning(_announcement(self._function.__module__))
        if _compile_common(self._function.__module__, log) and (
            found := self._load(signature, context)
        ):
            _spent[0] += time.perf_counter() - started
            return found
        _waits[id(self)] = started
        return None

    def save_overload(self, signature: Any, compiled: Any = None, *_: Any, **__: Any) -> None:
        with contextlib.suppress(Exception):
            started = _waits.pop(id(self))
            if not _waits:  # else it is a part of another kernel's wait
                _spent[0] += time.perf_counter() - started
            _Entry(self._function, signature).save(compiled)
