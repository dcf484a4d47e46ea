"""Dask DataFrames and Arrays as partitioned tables."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial, reduce
from typing import Any

import dask
import numpy as np
import pandas as pd

from xpc._runtime.cluster import RETRIES, Shipped, call, large_graphs_allowed
from xpc._runtime.parallel import Workers
from xpc.errors import InputError, XPCError
from xpc.io import partitioned
from xpc.io.pandas_frames import cast_column
from xpc.io.partitioned import Chunk, Outcome, Partitioned, RandomStep, Step

# Results are combined on the workers, this many at a time.
_FAN_IN = 8


class DaskTable(Partitioned):
    """A Dask collection, with weights that are partitioned as its rows are."""

    def __init__(self, data: Any, weights: Any = None) -> None:
        if data.ndim != 2:
            raise InputError(f"X must have rows and columns, but it has {data.ndim} dimensions")
        self.is_frame = hasattr(data, "columns")
        self.data = data if self.is_frame or data.numblocks[1] == 1 else data.rechunk({1: -1})
        self.weights = weights
        self._sizes: list[Any] | None = None

    @cached_property
    def _parts(self) -> list[tuple[Any, Any]]:
        """Each partition with its weights."""
        if self.weights is None:
            return [(part, None) for part in _partitions(self.data, optimize=True)]
        # Optimised apart, rows and weights would get a shuffle each, with an order of its own.
        parts = _partitions(self.data, optimize=False)
        if dask.is_dask_collection(self.weights) and self.weights.ndim == 1:
            weights = _partitions(self.weights, optimize=False)
            if len(weights) == len(parts):
                return list(zip(parts, weights, strict=True))
        raise InputError(
            "with Dask rows, sample_weight must be a Dask Series or Array with the same "
            f"{len(parts)} partitions, such as a column of the same frame"
        )

    @property
    def width(self) -> int:
        return int(self.data.shape[1])

    def measure(self) -> int:
        if self._sizes is None:
            self._sizes = [np.nan] if self.is_frame else list(self.data.chunks[0])
            if np.isnan(self._sizes).any():
                self._sizes = _compute([dask.delayed(len)(part) for part, _ in self._parts])
        return int(sum(self._sizes))

    def fold(self, step: Step, combine: Callable, workers: Workers, label: str) -> Any:
        shared = _once(partial(_run, step))
        starts = np.cumsum([0, *(self._sizes or [0] * len(self._parts))]).tolist()
        level = [
            dask.delayed(call)(shared, *part, starts[number], number)
            for number, part in enumerate(self._parts)
        ]
        join = dask.delayed(partial(_join, combine), name="xpc-join")
        while len(level) > 1:
            level = [join(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        (outcome,) = _compute(level)
        partitioned.report(outcome.notes, {})
        if outcome.value is None:
            raise InputError("X has no rows")
        return outcome.value

    def map_rows(self, step: Step, workers: Workers) -> Any:
        shared, meta = self._filling(step)
        if self.is_frame:
            return self.data.map_partitions(_on_partition, shared, meta=meta)
        return self.data.map_blocks(_on_block, shared, meta=meta)

    def map_draws(self, step: RandomStep, rng: np.random.Generator, workers: Workers) -> Any:
        if not self.is_frame:
            return super().map_draws(step, rng, workers)
        import dask.dataframe as dd  # not needed for arrays

        # For `tail()` and the like, Dask's optimiser would split and number the partitions anew,
        # and so change the draws. It does not look inside delayed partitions.
        shared, meta = self._filling(partitioned.seeded(step, rng))
        frame = self.data.optimize()
        parts = enumerate(_partitions(frame, optimize=False))
        drawn = [dask.delayed(call)(shared, part, number) for number, part in parts]
        divisions = frame.divisions if frame.known_divisions else None
        with dask.config.set({"dataframe.convert-string": False}):  # objects stay objects
            return dd.from_delayed(drawn, meta, divisions, verify_meta=False)

    def _filling(self, step: Step) -> tuple[Any, Any]:
        """The shared task of a step that fills cells, and the types that all its results have."""
        before = self.data._meta
        if self.is_frame:
            meta = _filled_frame_meta(step, before)
            finish = partial(_with_frame_types, before, meta)
        else:
            meta = _filled_array_meta(step, before, self.width)
            finish = partial(_with_array_type, meta)
        return _once(partial(_run_lazily, step, finish)), meta

    def map_numbers(self, step: Callable[[Chunk], np.ndarray], workers: Workers) -> Any:
        shared = _once(partial(_run_lazily, step, _as_column))
        if self.is_frame:
            return self.data.map_partitions(_on_partition, shared, meta=(None, "f8"))
        return self.data.map_blocks(_on_block, shared, drop_axis=1, meta=np.empty(0))


def _compute(tasks: list[Any]) -> list[Any]:
    with large_graphs_allowed():
        return list(dask.compute(*tasks, retries=RETRIES))


def _partitions(collection: Any, optimize: bool) -> list[Any]:
    """Optimising may join partitions, so that there are fewer than `npartitions`."""
    parts = collection.to_delayed(optimize_graph=optimize)
    return parts if isinstance(parts, list) else parts.ravel().tolist()


def _once(function: Callable[..., Any]) -> Any:
    """One key of the graph, which a worker fetches once however many tasks it runs."""
    return dask.delayed(Shipped(function), name=f"xpc-{uuid.uuid4().hex}", traverse=False)


def _place(number: int, row: int | None) -> str:
    return f"partition {number}" + ("" if row is None else f", row {row}")


def _run(step: Step, data: Any, weights: Any, start: int, number: int) -> Outcome:
    if weights is not None and len(weights := np.asarray(weights)) != len(data):
        raise InputError(f"partition {number} has {len(data):,} rows but {len(weights):,} weights")
    if hasattr(data, "tocsr"):
        raise InputError("the blocks of a Dask Array must be dense")
    return partitioned.run_step(step, Chunk(data, weights, start, partial(_place, number)))


def _join(combine: Callable[[Any, Any], Any], *outcomes: Outcome) -> Outcome:
    return reduce(partial(Outcome.join, combine=combine), outcomes)


def _run_lazily(step: Step, finish: Callable[[Any, Any], Any], data: Any, number: int) -> Any:
    # Without measuring, the partition's number is what sets its random draws apart.
    outcome = _run(step, data, None, number, number)
    partitioned.report(outcome.notes, {})
    return finish(data, outcome.value)


def _fill_blank(step: Step, blank: Any) -> Any:
    """A row of missing values, filled. This shows which types cannot hold their fills."""
    with suppress(XPCError):  # the real rows will raise it, if it applies to them
        return _run(step, blank, None, 0, 0).value
    return blank


def _holds_missing(dtype: Any) -> bool:
    return not isinstance(dtype, np.dtype) or dtype.kind in "fMmO"


def _filled_frame_meta(step: Step, before: Any) -> Any:
    from dask.dataframe.utils import clear_known_categories

    filled, meta = _fill_blank(step, before.reset_index(drop=True).reindex([0])), before.copy()
    for position, (old, new) in enumerate(zip(before.dtypes, filled.dtypes, strict=True)):
        if _holds_missing(old) and new != old:
            column = pd.Series([], meta.index, new)
            is_categorical = isinstance(new, pd.CategoricalDtype)  # each partition may gain others
            meta.isetitem(position, clear_known_categories(column) if is_categorical else column)
    return meta


def _with_frame_types(before: Any, meta: Any, data: Any, filled: Any) -> Any:
    """A filled partition, with the promised type in each column that changes its type."""
    if filled is None:
        return meta
    for position, (old, promised) in enumerate(zip(before.dtypes, meta.dtypes, strict=True)):
        column = filled.iloc[:, position]
        if column.dtype == promised or isinstance(promised, pd.CategoricalDtype):
            continue
        # Readers give a partition without values the type float, whatever the others have.
        may_be_empty = _holds_missing(old) and old != np.dtype(object)
        if old != promised or (may_be_empty and data.iloc[:, position].isna().all()):
            filled.isetitem(position, cast_column(column, promised))
    return filled


def _filled_array_meta(step: Step, before: Any, width: int) -> Any:
    if before.dtype.kind != "f":
        return before
    return _fill_blank(step, np.full((1, width), np.nan, before.dtype))[:0, :0]


def _with_array_type(meta: Any, data: Any, filled: Any) -> Any:
    filled = data if filled is None else filled
    return filled.astype(np.result_type(filled, meta), copy=False)


def _as_column(data: Any, values: np.ndarray | None) -> Any:
    values = np.empty(0) if values is None else values
    return pd.Series(values, data.index) if isinstance(data, pd.DataFrame) else values


def _on_partition(data: Any, shared: Shipped, partition_info: Any = None) -> Any:
    return call(shared, data, partition_info["number"])


def _on_block(data: Any, shared: Shipped, block_id: Any = None) -> Any:
    return call(shared, data, block_id[0])
