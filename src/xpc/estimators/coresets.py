"""Coresets of a table under a fitted model, at once or from a stream."""

import copy
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from xpc import _options
from xpc.coresets.exact import exact
from xpc.coresets.greedy import greedy, random_rows
from xpc.coresets.match import match
from xpc.coresets.milp import solve_milp
from xpc.coresets.problem import Choice, Problem, judge
from xpc.coresets.uniform import uniform
from xpc.errors import InputError, XPCWarning, gathered_warnings
from xpc.estimators.base import CircuitModel
from xpc.estimators.coreset_inputs import gather_candidates, pool_rows, read_problem, total_loss
from xpc.io.frames import as_table
from xpc.io.partitioned import Partitioned, as_partitioned
from xpc.io.subsets import stack_rows, take_rows
from xpc.kernels.packing import concatenate_rows

METHODS = ("match", "greedy", "milp", "random", "random_weights", "uniform", "exact")
# A stream keeps this many times the size of its coreset, to choose among at the end.
_STREAM_SLACK = 3


@dataclass(frozen=True, eq=False)
class Coreset:
    """Weighted rows that stand in for a table. L is the model's negative log-likelihood.

    Attributes
    ----------
    indices : the rows' positions in the table, ascending.
    weights : their positive weights.
    rows : the rows themselves, in the form of the table.
    objective : |L(table) - L(coreset)| at the model's parameters.
    relative_error : the objective over L(table).
    error_bound : a proven limit of the relative error for any parameters of the circuit; None
        unless it is deterministic and the rows are complete.
    stopped_early : whether the method ran out of usable rows, or of time.
    gap : for "milp", the share by which the loss carried may fall short of the best possible.
    """

    indices: np.ndarray = field(repr=False)
    weights: np.ndarray = field(repr=False)
    rows: Any = field(repr=False)
    objective: float
    relative_error: float
    error_bound: float | None
    stopped_early: bool = False
    gap: float | None = None

    def __len__(self) -> int:
        return len(self.indices)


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
    seconds, rng = (
        _options.number("time_limit", time_limit, 0, 1e9),
        _options.generator(random_state),
    )
    _require_model(model)
    if table := as_partitioned(X, sample_weight):
        return _of_partitioned(model, table, size, method, rng, seconds)
    problem, positions, rows = read_problem(model, X, sample_weight)
    _options.check_total_weight(problem.weights.sum())
    if method == "exact" and size is not None:
        raise InputError("method='exact' takes as many rows as it needs; leave out the size")
    count = len(positions) if method == "exact" else _row_count(size, rows)
    if method not in ("match", "uniform"):
        problem.require_one_path(method)
    loss = total_loss(problem, positions)
    choice = _choose(problem, count, method, rng, seconds)
    order = np.argsort(choice.positions)
    chosen, weights = choice.positions[order], choice.weights[order]
    kept = Problem(problem.incidence.take(chosen), weights)
    quality = judge(kept, problem.counts, loss, problem.incidence.rows.gaps is None)
    # With nothing left to gain, stopping is no shortfall.
    stopped_early = choice.stopped_early and quality.relative_error > 1e-9
    if stopped_early:
        _warn_of_stop(method, choice, count)
    indices = positions[chosen]
    return Coreset(indices, weights, take_rows(X, indices), *quality, stopped_early, choice.gap)


def _require_model(model: Any) -> None:
    if not isinstance(model, CircuitModel):
        raise InputError(f"model must be a fitted xpc model, not {type(model).__name__}")
    model._fitted_schema()


def _of_partitioned(
    model: CircuitModel,
    table: Partitioned,
    size: Any,
    method: str,
    rng: np.random.Generator,
    seconds: float,
) -> Coreset:
    """Choose among candidates from every chunk, to match the counts of all the rows."""
    most = table.measure()
    wanted = pool_rows(table.width, 0 if method == "exact" else _row_count(size, most))
    if most > wanted and method not in ("match", "uniform"):
        raise InputError(
            f"method={method!r} needs all rows in memory, and takes at most {wanted:,} from files "
            "or partitions; use method='match'"
        )
    pool = gather_candidates(model, table, wanted / max(most, 1), method == "match", rng)
    _options.check_total_weight(pool.weight)
    count = size if method == "exact" else _row_count(size, pool.seen)
    rows, weights = stack_rows(pool.rows), np.concatenate(pool.weights)
    # The chunks have already warned of their values.
    with gathered_warnings():
        if most <= wanted:
            core = coreset(
                model,
                rows,
                count,
                method=method,
                sample_weight=weights,
                random_state=rng,
                time_limit=seconds,
            )
            return replace(core, indices=pool.indices[core.indices])
        problem = read_problem(model, rows, weights * (pool.weight / weights.sum()))[0]
    if method == "match":
        merged, firsts, _ = problem.merged
        choice = match(merged.incidence, merged.weights, pool.counts, count, rng)
        choice = choice._replace(positions=firsts[choice.positions])
    else:
        choice = _choose(problem, count, method, rng, seconds)
    order = np.argsort(choice.positions)
    chosen, weights = choice.positions[order], choice.weights[order]
    kept = Problem(problem.incidence.take(chosen), weights)
    quality = judge(kept, pool.counts, pool.loss, pool.is_complete)
    return Coreset(pool.indices[chosen], weights, take_rows(rows, chosen), *quality)


def _row_count(size: Any, rows: int) -> int:
    if isinstance(size, float | np.floating) and 0 < size <= 1:
        return max(1, round(float(size) * rows))
    return _options.whole_number("size, unless a fraction above 0 and up to 1.0,", size, 1)


def _choose(
    problem: Problem, size: int, method: str, rng: np.random.Generator, seconds: float
) -> Choice:
    merged, firsts, _ = problem.merged
    if method == "exact":
        return exact(problem)
    if size >= len(firsts if method == "match" else problem.weights):
        return problem.lossless()._replace(gap=0.0 if method == "milp" else None)
    if method == "match":
        choice = match(merged.incidence, merged.weights, problem.counts, size, rng)
        return choice._replace(positions=firsts[choice.positions])
    if method == "uniform":
        return uniform(problem.weights, size, rng)
    if method == "greedy":
        return greedy(problem, size)
    if method == "milp":
        return solve_milp(problem, size, seconds)
    return random_rows(problem, size, rng, scaled=method == "random_weights")


def _warn_of_stop(method: str, choice: Choice, size: int) -> None:
    if choice.gap is None:
        reason = (
            f"after {len(choice.positions):,} of {size:,} rows: every other row uses an edge "
            "whose count is spent. method='match' does not stall"
        )
    else:
        reason = f"at its time limit, with a gap of {choice.gap:.2%}"
    warnings.warn(f"method={method!r} stopped early, {reason}", XPCWarning, stacklevel=3)


class StreamingCoreset:
    """A "match" coreset of at most `size` rows, from chunks that are seen once.

    It holds the exact edge counts of all chunks so far, and up to three times `size` rows. Each
    chunk competes with those rows to match the counts, so errors do not pile up.
    """

    def __init__(self, model: CircuitModel, size: int, *, random_state: Any = None) -> None:
        _require_model(model)
        # The caller may go on fitting their model; the counts belong to this circuit.
        self._model, self.size = copy.copy(model), _options.whole_number("size", size, 1)
        self._seed = int(_options.generator(random_state).integers(2**63))
        self.n_rows_seen_ = 0
        self._counts, self._loss = np.zeros(len(model.circuit_.edges)), 0.0
        self._is_complete = True
        self._held: Problem | None = None
        self._indices, self._rows = np.empty(0, np.int64), None

    def partial_fit(self, X: Any, sample_weight: Any = None) -> Self:
        """Take in the next rows."""
        if as_table(X).shape[0] == 0:
            return self
        chunk, positions, count = read_problem(self._model, X, sample_weight)
        if len(positions):
            self._take_in(chunk, positions + self.n_rows_seen_, X)
        self.n_rows_seen_ += count
        return self

    def coreset(self) -> Coreset:
        """The coreset of all rows so far. Its indices count through the whole stream."""
        if self._held is None:
            raise InputError("the stream has no rows yet; call partial_fit first")
        chosen, weights = self._reduce(self._held, self._counts, self.size)
        kept = Problem(self._held.incidence.take(chosen), weights)
        quality = judge(kept, self._counts, self._loss, self._is_complete)
        return Coreset(self._indices[chosen], weights, take_rows(self._rows, chosen), *quality)

    def _take_in(self, chunk: Problem, indices: np.ndarray, X: Any) -> None:
        loss, counts = total_loss(chunk, indices), self._counts + chunk.counts
        pool, held = chunk, len(self._indices)
        if self._held is not None:
            rows = concatenate_rows([self._held.incidence.rows, chunk.incidence.rows])
            weights = np.concatenate([self._held.weights, chunk.weights])
            pool = Problem(replace(chunk.incidence, rows=rows), weights)
        merged, firsts, _ = pool.merged
        chosen, weights = self._reduce(merged, counts, _STREAM_SLACK * self.size)
        old, new = np.split(firsts[chosen], [np.searchsorted(firsts[chosen], held)])
        table = take_rows(X, indices[new - held] - self.n_rows_seen_)
        if self._held is not None:
            table = stack_rows([take_rows(self._rows, old), table])
        self._held, self._rows = Problem(merged.incidence.take(chosen), weights), table
        self._indices = np.concatenate([self._indices[old], indices[new - held]])
        self._counts, self._loss = counts, self._loss + loss
        self._is_complete &= chunk.incidence.rows.gaps is None

    def _reduce(
        self, pool: Problem, counts: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Ascending positions in a pool of distinct rows, and their weights."""
        if len(pool.weights) <= size and np.allclose(pool.counts, counts, rtol=1e-9, atol=0):
            return np.arange(len(pool.weights)), pool.weights
        rng = np.random.default_rng([self._seed, self.n_rows_seen_])
        choice = match(pool.incidence, pool.weights, counts, size, rng)
        order = np.argsort(choice.positions)
        return choice.positions[order], choice.weights[order]
