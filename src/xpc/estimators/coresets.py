"""Coresets of a table under a fitted model, at once or from a stream."""

import copy
from typing import Any, Self

import numpy as np

from xpc import _options
from xpc.coresets.pool import Pool, gather
from xpc.coresets.problem import Problem
from xpc.coresets.selection import GENERAL_METHODS, METHODS, Coreset, choose, select
from xpc.errors import InputError
from xpc.estimators.base import CircuitModel
from xpc.estimators.chunked import sample_size
from xpc.io.partitioned import Chunk, InMemory, Partitioned

MAX_POOL_CELLS = 2**30
_CANDIDATES_PER_ROW = 4
# A stream keeps this many times the size of its coreset, to choose among at the end.
_STREAM_SLACK = 3


def coreset(
    model: CircuitModel,
    X: Any,
    size: float | None = None,
    *,
    method: str = "match",
    sample_weight: Any = None,
    random_state: Any = None,
    time_limit: float = 30,
) -> Coreset:
    """At most `size` weighted rows of `X` that `model` cannot tell from all of them.

    `size` is a number of rows, or a fraction as a float up to 1. The methods are "match" (match
    the edge counts), "exact" (lossless; no size), "uniform" (a subsample), and the paper's
    "greedy", "milp" (for `time_limit` seconds), "random" and "random_weights".
    """
    _options.choice("method", method, METHODS)
    seconds = _options.number("time_limit", time_limit, 0, 1e9)
    rng = _options.generator(random_state)
    if method == "exact" and size is not None:
        raise InputError("method='exact' takes as many rows as it needs; leave out the size")
    table, local = _require_model(model)._chunks(X, sample_weight)
    share = _share_of_candidates(table, _row_count(size, table.measure(), method), method)
    draws = share, method == "match", int(rng.integers(2**63)) if share < 1 else 0
    workers = model._workers()
    pool = table.fold(
        lambda chunk: _gather(local, chunk, *draws), Pool.join, workers, "Gathering candidates"
    )
    _options.check_total_weight(pool.weight)
    if not pool.holds_all:
        pool = pool._replace(weights=pool.weights * (pool.weight / pool.weights.sum()))
    count = _row_count(size, pool.seen, method)
    return select(pool, pool.problem(model.circuit_, workers), count, rng, method, seconds)


def _require_model(model: Any) -> CircuitModel:
    if not isinstance(model, CircuitModel):
        raise InputError(f"model must be a fitted xpc model, not {type(model).__name__}")
    model._fitted_schema()
    return model


def _gather(model: CircuitModel, chunk: Chunk, *draws: Any) -> Pool:
    return gather(chunk, model._encode(chunk.data).rows, model.circuit_, model._workers(), *draws)


def _row_count(size: Any, rows: int, method: str) -> int:
    if method == "exact":
        return 0
    if isinstance(size, float | np.floating) and 0 < size <= 1:
        return max(1, round(float(size) * rows))
    return _options.whole_number("size, unless a fraction above 0 and up to 1.0,", size, 1)


def _share_of_candidates(table: Partitioned, size: int, method: str) -> float:
    rows, room = table.measure(), sample_size(table)
    wanted = min(rows, max(room, _CANDIDATES_PER_ROW * size))
    if wanted < rows and method not in GENERAL_METHODS:
        raise InputError(
            f"method={method!r} needs all rows in memory, and takes at most {wanted:,} from files "
            "or partitions; use method='match'"
        )
    if wanted > room and (cells := wanted * table.width) > MAX_POOL_CELLS:
        raise InputError(
            f"a coreset of this size needs {cells:,} cells of candidates in memory, and the "
            f"limit is {MAX_POOL_CELLS:,}; ask for fewer rows"
        )
    return wanted / rows if rows else 1.0


class StreamingCoreset:
    """A "match" coreset of at most `size` rows, from chunks that are seen once.

    It holds the exact edge counts of all chunks so far, and up to three times `size` rows. Each
    chunk competes with those rows to match the counts, so errors do not pile up.
    """

    def __init__(self, model: CircuitModel, size: int, *, random_state: Any = None) -> None:
        # The caller may go on fitting their model; the counts belong to this circuit.
        self._model = copy.copy(_require_model(model))
        self.size = _options.whole_number("size", size, 1)
        self._seed = int(_options.generator(random_state).integers(2**63))
        self.n_rows_seen_ = 0
        self._pool: Pool | None = None

    def partial_fit(self, X: Any, sample_weight: Any = None) -> Self:
        """Take in the next rows."""
        table = InMemory(X, sample_weight)
        if not table.measure():
            return self
        chunk = _gather(self._model, table.chunk)
        pool = chunk if self._pool is None else self._pool.join(chunk)
        if chunk.weight:
            problem = self._problem(pool)
            pool = pool.keep(problem, choose(problem, _STREAM_SLACK * self.size, self._rng()))
        self._pool, self.n_rows_seen_ = pool, pool.seen
        return self

    def coreset(self) -> Coreset:
        """The coreset of all rows so far. Its indices count through the whole stream."""
        if self._pool is None or not self._pool.weight:
            raise InputError("the stream has no rows yet; call partial_fit first")
        return select(self._pool, self._problem(self._pool), self.size, self._rng())

    def _problem(self, pool: Pool) -> Problem:
        return pool.problem(self._model.circuit_, self._model._workers())

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.n_rows_seen_])
