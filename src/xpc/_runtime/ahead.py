"""Compiling on all cores. Numba compiles one function at a time, so each core needs a process."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from xpc._runtime.parallel import Workers

# Modules of kernels, slowest first. Learning and querying any table needs nearly all of the first.
COMMON = (
    "circuit.passes",
    "gaussian.splits",
    "trees.leaves",
    "trees.shrinkage",
    "circuit.complete",
    "circuit.graph",
    "gaussian.gaussians",
    "trees.mixtures",
    "gaussian.inheritance",
    "rows.packing",
    "gaussian.components",
    "gaussian.conjunctions",
    "gaussian.steps",
    "trees.orderings",
    "rows.planes",
)
RARE = (
    "trees.regions",
    "trees.gating",
    "circuit.bounds",
    "coresets.paths",
    "gaussian.boxes",
    "circuit.overlap",
    "trees.assembly",
    "coresets.agreement",
)
_MOST_PROCESSES = 6  # more would only wait for the slowest module


def done_mark(folder: Path, module: str) -> Path:
    """A file by which one helper tells the others that it has compiled or checked a module."""
    return folder / f"{module}.done"


def compile_ahead(folder: Path, modules: Sequence[str], workers: Workers) -> None:
    """Fill the cache, as far as other processes can. What they leave is compiled on first use."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in modules:  # what an earlier run compiled may have been lost or damaged since
        done_mark(folder, name).unlink(missing_ok=True)
    settings = {"NUMBA_CACHE_DIR": str(folder.parent), "PYTHONPATH": os.pathsep.join(sys.path)}
    helpers = [
        subprocess.Popen(
            [sys.executable, "-P", "-m", "xpc.kernels", *modules],
            env=os.environ | settings | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for _ in range(min(workers.threads, _MOST_PROCESSES))
    ]

    def finished() -> Iterator[None]:
        for count in range(len(modules)):
            while sum(done_mark(folder, name).exists() for name in modules) <= count:
                if all(helper.poll() is not None for helper in helpers):
                    return
                time.sleep(0.05)
            yield

    try:
        list(workers.track(finished(), len(modules), "Compiling"))
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()
