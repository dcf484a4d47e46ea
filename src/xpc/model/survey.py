"""The rows that a structure is learned from, and the census of the others."""

import operator
from typing import Any, NamedTuple

import numpy as np

from xpc._runtime import checks
from xpc._runtime.parallel import Workers
from xpc.io.frames import as_table
from xpc.io.partitioned import Chunk, Partitioned, draw_rows
from xpc.io.subsets import stack_rows
from xpc.schema.census import Census, take_census
from xpc.schema.inference import declared_types, require_cells

SAMPLE_ROWS, SAMPLE_CELLS = 250_000, 25_000_000


class Survey(NamedTuple):
    """A uniform sample of a table. Unless it is all the rows, a census of those goes with it."""

    rows: Any
    weights: np.ndarray | None
    census: Census | None


def sample_size(table: Partitioned) -> int:
    """The number of rows to hold in memory: all of them, if they are there already."""
    most = min(SAMPLE_ROWS, SAMPLE_CELLS // max(1, table.width))
    return max(1, table.measure() if table.is_in_memory else most)


def survey(
    table: Partitioned, column_types: Any, with_census: bool, random_state: Any, workers: Workers
) -> Survey:
    """Sample the rows and take their census, in one pass."""
    chance = sample_size(table) / max(1, table.measure())
    # A table that fits leaves the generator as it is, and so gives one model wherever it lies.
    seed = int(checks.generator(random_state).integers(2**63)) if chance < 1 else 0
    # Of chunks that all fit it is taken too, as it finds columns whose type changes.
    with_census &= not table.is_in_memory

    def step(chunk: Chunk) -> Survey:
        rows, census = as_table(chunk.data), None
        require_cells(rows)
        weights = checks.row_weights(chunk.weights, rows.shape[0], need_some=False)
        if with_census:
            census = take_census(rows, weights, declared_types(rows, column_types))
        chunk = chunk._replace(weights=weights)
        kept = chunk.take(draw_rows(chunk, chance, seed)) if chance < 1 else chunk
        return Survey([kept.data], kept.weights, census)

    parts, weights, census = table.fold(step, _join_surveys, workers, "Sampling")
    if weights is not None:
        checks.check_total_weight(weights.sum())
    return Survey(stack_rows(parts), weights, census if chance < 1 else None)


def sample_rows(table: Partitioned, workers: Workers) -> Any:
    """A uniform sample that fits in memory, always the same."""
    return survey(table, None, False, 0, workers).rows


def all_rows(table: Partitioned, workers: Workers) -> Any:
    """The whole table, in memory."""
    return stack_rows(table.fold(lambda chunk: [chunk.data], operator.add, workers, "Reading"))


def _join_surveys(first: Survey, second: Survey) -> Survey:
    weights = None if second.weights is None else np.append(first.weights, second.weights)  # type: ignore[arg-type]
    census = first.census and second.census and first.census.join(second.census)
    return Survey(first.rows + second.rows, weights, census)
