"""`xpc compile`: put every kernel in the cache."""

from xpc.cli.arguments import Jobs
from xpc.cli.common import note, workers
from xpc.errors import InputError


def compile(jobs: Jobs = None) -> None:
    """Compile the kernels now, on all cores, so that later runs do not wait."""
    from xpc._runtime import ahead
    from xpc._runtime.kernel_cache import folder
    from xpc.kernels.__main__ import compile_modules

    modules = [*ahead.COMMON, *ahead.RARE]
    try:
        ahead.compile_ahead(folder(), modules, workers(jobs))
        compile_modules(modules)  # shows the error, if the helpers met one
    except OSError as error:
        raise InputError(
            f"cannot write {folder()}: {error.strerror}; set NUMBA_CACHE_DIR"
        ) from None
    note(f"Compiled into {folder()}")
