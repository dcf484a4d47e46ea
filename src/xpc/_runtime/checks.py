"""Checks of the options that callers give."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from xpc._runtime.cluster import active_cluster
from xpc._runtime.parallel import Workers, core_count
from xpc.errors import InputError

# Beyond these, products of counts and logarithms could leave the range of a float.
MAX_TOTAL_WEIGHT = 1e18
ALPHA_RANGE = (1e-12, 1e12)


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def whole_number(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """`value` as an int, if it is one from `low` to `high`."""
    if not (_is_whole(value) and low <= value <= high):
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise InputError(f"{name} must be a whole number {span}; got {value!r}")
    return int(value)


def number(name: str, value: Any, low: float, high: float) -> float:
    """`value` as a float, if it is one from `low` to `high`."""
    is_number = _is_whole(value) or isinstance(value, float | np.floating)
    if not (is_number and low <= value <= high):
        raise InputError(f"{name} must be a number from {low:g} to {high:g}; got {value!r}")
    return float(value)


def smoothing(alpha: Any) -> float:
    """The pseudo-count `alpha`. It is never 0, which would rule out whatever was not seen."""
    return number("alpha", alpha, *ALPHA_RANGE)


def one_or_many(names: Any) -> list[Any]:
    """Column names as a list, whether one was given or several."""
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def switch(name: str, value: Any) -> bool:
    """`value` as a bool, if it is one."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def workers(n_jobs: Any, verbose: Any) -> Workers:
    """Read `n_jobs` as scikit-learn does, except that None means every core."""
    n_jobs = -1 if n_jobs is None else n_jobs
    if not _is_whole(n_jobs) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or a whole number other than 0; got {n_jobs!r}")
    threads = int(n_jobs) if n_jobs > 0 else max(1, core_count() + 1 + int(n_jobs))
    return Workers(threads, bool(verbose), active_cluster.get())


def generator(random_state: Any) -> np.random.Generator:
    """A generator from None, a seed, a Generator or a RandomState."""
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise InputError(
            "random_state must be None, a whole number of at least 0 or a NumPy generator; "
            f"got {random_state!r}"
        ) from error


def row_weights(sample_weight: Any, rows: int, *, need_some: bool = True) -> np.ndarray | None:
    """One finite, non-negative float for each row; None if none are given."""
    if sample_weight is None:
        return None
    try:
        weights = np.array(np.asarray(sample_weight), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from error
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise InputError(
            f"sample_weight needs one weight for each of {rows} rows; its shape is {weights.shape}"
        )
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(bad):
        raise InputError(
            f"weights must be finite and not negative; row {bad[0]} has {weights[bad[0]]}"
        )
    with np.errstate(over="ignore"):
        check_total_weight(weights.sum(), need_some and rows > 0)
    return weights


def check_total_weight(total: float, need_some: bool = True) -> None:
    """Refuse weights that add up to too much, or to nothing."""
    if total > MAX_TOTAL_WEIGHT:
        raise InputError(f"the weights add up to more than the limit of {MAX_TOTAL_WEIGHT:g}")
    if need_some and not total:
        raise InputError("every weight is zero; at least one row needs a positive weight")
