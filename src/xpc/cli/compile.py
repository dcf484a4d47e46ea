"""`xpc compile`: run a little of each job, so that its kernels are in the cache."""

import sys
import warnings
from typing import Any

import xpc
from xpc.cli.common import Jobs, note
from xpc.errors import InputError


def compile(jobs: Jobs = None) -> None:
    """Compile the kernels now, on all cores, so that later runs do not wait."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    from xpc import _options
    from xpc._kernel_cache import folder

    try:
        folder().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {folder()}: {error.strerror}; set NUMBA_CACHE_DIR"
        ) from None
    team = _options.workers(jobs, sys.stderr.isatty())
    # Numba compiles one function at a time, so each core needs a process.
    with ProcessPoolExecutor(
        min(team.threads, len(_FIRST)), multiprocessing.get_context("spawn")
    ) as pool:
        for label, stage in (("Compiling passes", _FIRST), ("Compiling the rest", _SECOND)):
            list(team.track(pool.map(_run, stage), len(stage), label))
    note(f"Compiled into {folder()}")


def _run(job: Any) -> None:
    import logging

    import numpy as np

    logging.getLogger("xpc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", xpc.XPCWarning)
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(600, 2)) @ rng.normal(size=(2, 12)) + rng.normal(size=(600, 12))
    bits = (numbers > 0).astype(float)
    numbers[:, 4:], gaps = bits[:, 4:], np.where(rng.random(bits.shape) < 0.02, np.nan, 0)
    job(bits, numbers, gaps)


def _coin() -> Any:
    return xpc.from_nodes(xpc.Sum([xpc.Categorical(0, [p, 1 - p]) for p in (0.2, 0.7)], [0.5, 0.5]))


def _growing(bits: Any, *_: Any) -> None:
    for structured in (False, True):
        xpc.XPC(structured=structured, min_samples_leaf=50).fit(bits)


def _scoring(bits: Any, *_: Any) -> None:
    _coin().score(bits[:, :1])
    _coin().edge_counts(bits[:, :1])
    _coin().sample()


def _numbers(bits: Any, numbers: Any, gaps: Any) -> None:
    model = xpc.AutoCircuit(effort="fast", random_state=0).fit(numbers + gaps)
    for strategy in ("best", "median", "sample"):
        model.impute(numbers + gaps, strategy)
    model.synthesize(given=(xpc.col(0) > 0) & (xpc.col(1) > 0))
    xpc.coreset(model, numbers, 50)


def _bits(bits: Any, _: Any, gaps: Any) -> None:
    for dtype in ("float32", "int64", "uint8"):
        xpc.ChowLiuTree().fit(bits.astype(dtype))
    xpc.RandomCircuit().fit(bits)
    model = xpc.XPC(structured=True, min_samples_leaf=50, random_state=0).fit(bits)
    model.kl_divergence(model.fit_on_vtree(bits[:400]))
    model.most_likely(bits + gaps, columns=[0, 1, 2])
    for method in ("match", "greedy", "random"):
        xpc.coreset(model, bits, 20, method=method)
    xpc.AutoCircuit(effort="fast", random_state=0).fit(bits)


# The jobs of a stage share few kernels, and so seldom compile the same one.
_FIRST, _SECOND = (_growing, _scoring), (_numbers, _bits)
