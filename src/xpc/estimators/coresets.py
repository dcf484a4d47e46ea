"""Coresets of a table under a fitted model, at once or from a stream."""

from typing import Any, Self

import numpy as np

from xpc._runtime import checks
from xpc.coresets.incidence import has_matchable_edges
from xpc.coresets.pool import Pool, gather
from xpc.coresets.problem import Problem
from xpc.coresets.selection import GENERAL_METHODS, METHODS, Coreset, choose, select
from xpc.coresets.uniform import uniform
from xpc.errors import InputError
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel
from xpc.estimators.queries import model_of
from xpc.io.partitioned import Chunk, InMemory, Partitioned
from xpc.model.survey import sample_size
from xpc.model.table_model import TableModel

MAX_POOL_CELLS = 2**30
_CANDIDATES_PER_ROW = 4
# A stream keeps this many times the size of its coreset, to choose among at the end.
_STREAM_SLACK = {"match": 3, "balance": 32}
# Ordered columns of up to so many values are taken as labels.
_FEW_VALUES = 4


def coreset(
    model: CircuitModel,
    X: Any,
    size: float | None = None,
    *,
    method: str = "auto",
    sample_weight: Any = None,
    random_state: Any = None,
    time_limit: float = 30,
) -> Coreset:
    """At most `size` weighted rows of `X` that `model` cannot tell from all of them.

    `size` is a number of rows, or a fraction as a float up to 1. The methods are "balance" (for
    any new model), "match" (for `refit`), "exact" (lossless; no size), "uniform" (a subsample),
    and the paper's "greedy", "milp" (for `time_limit` seconds), "random" and "random_weights".
    "auto" is "balance" for an `AutoCircuit`, and otherwise "match".
    """
    fitted = model_of(model)
    method = _settled(checks.choice("method", method, ("auto", *METHODS)), model)
    seconds = checks.number("time_limit", time_limit, 0, 1e9)
    rng = checks.generator(random_state)
    if method == "exact" and size is not None:
        raise InputError("method='exact' takes as many rows as it needs; leave out the size")
    table, local = fitted.chunks(X, sample_weight)
    share = _share_of_candidates(table, _row_count(size, table.measure(), method), method)
    draws = share, method == "match", int(rng.integers(2**63)) if share < 1 else 0
    pool = table.fold(
        lambda chunk: _gather(local, chunk, *draws),
        Pool.join,
        fitted.workers,
        "Gathering candidates",
    )
    checks.check_total_weight(pool.weight)
    if not pool.holds_all:
        pool = pool._replace(weights=pool.weights * (pool.weight / pool.weights.sum()))
    count = _row_count(size, pool.seen, method)
    return select(pool, _problem(fitted, pool), count, rng, method, seconds)


def _settled(method: str, model: CircuitModel) -> str:
    """The method to run. Where edges cannot be matched, "match" has the features of "balance"."""
    if method not in ("auto", "match"):
        return method
    is_for_new_models = method == "auto" and isinstance(model, AutoCircuit)
    return "balance" if is_for_new_models or not has_matchable_edges(model.circuit_) else "match"


def _problem(model: TableModel, pool: Pool) -> Problem:
    schema = model.learned
    is_number = schema.cardinalities > _FEW_VALUES
    is_number[is_number] = [schema.column(int(j)).is_ordered for j in np.flatnonzero(is_number)]
    return pool.problem(model.circuit, is_number, model.workers)


def _gather(model: TableModel, chunk: Chunk, *draws: Any) -> Pool:
    return gather(chunk, model.encode(chunk.data).rows, model.circuit, model.workers, *draws)


def _row_count(size: Any, rows: int, method: str) -> int:
    if method == "exact":
        return 0
    if isinstance(size, float | np.floating) and 0 < size <= 1:
        return max(1, round(float(size) * rows))
    return checks.whole_number("size, unless a fraction above 0 and up to 1.0,", size, 1)


def _share_of_candidates(table: Partitioned, size: int, method: str) -> float:
    rows, affordable = table.measure(), sample_size(table)
    wanted = min(rows, max(affordable, _CANDIDATES_PER_ROW * size))
    if wanted < rows and method not in GENERAL_METHODS:
        raise InputError(
            f"method={method!r} needs all rows in memory, and takes at most {wanted:,} from files "
            "or partitions; use method='match'"
        )
    if wanted > affordable and (cells := wanted * table.width) > MAX_POOL_CELLS:
        raise InputError(
            f"a coreset of this size needs {cells:,} cells of candidates in memory, and the "
            f"limit is {MAX_POOL_CELLS:,}; ask for fewer rows"
        )
    return wanted / rows if rows else 1.0


class StreamingCoreset:
    """A coreset of at most `size` rows, from chunks that are seen once.

    For "match" it holds the exact edge counts of all chunks so far, and up to three times `size`
    rows, with which each chunk competes. For "balance" it holds a sample of 32 times `size` rows.
    Either way, errors do not pile up.
    """

    def __init__(
        self, model: CircuitModel, size: int, *, method: str = "auto", random_state: Any = None
    ) -> None:
        self._model = model_of(model)
        self._method = _settled(checks.choice("method", method, ("auto", *_STREAM_SLACK)), model)
        self.size = checks.whole_number("size", size, 1)
        self._seed = int(checks.generator(random_state).integers(2**63))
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
            problem, capacity = _problem(self._model, pool), _STREAM_SLACK[self._method] * self.size
            if self._method == "match":
                pool = pool.keep(problem, choose(problem, capacity, self._rng(), "match"))
            else:
                pool = pool.keep(problem, uniform(pool.weights, capacity, self._rng()))
        self._pool, self.n_rows_seen_ = pool, pool.seen
        return self

    def coreset(self) -> Coreset:
        """The coreset of all rows so far. Its indices count through the whole stream."""
        if self._pool is None or not self._pool.weight:
            raise InputError("the stream has no rows yet; call partial_fit first")
        problem = _problem(self._model, self._pool)
        return select(self._pool, problem, self.size, self._rng(), self._method)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.n_rows_seen_])
