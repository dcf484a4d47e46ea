"""The passes over a partitioned table that fitting and scoring need."""

from typing import Any, NamedTuple

import numpy as np

from xpc import _options
from xpc._parallel import Workers
from xpc.columns.census import Census, take_census
from xpc.columns.inference import declared_types, require_cells
from xpc.io.frames import as_table
from xpc.io.partitioned import Chunk, Partitioned, draw_rows
from xpc.io.subsets import stack_rows, take_rows

SAMPLE_ROWS, SAMPLE_CELLS = 250_000, 25_000_000


class Survey(NamedTuple):
    """A uniform sample of a table. Unless it is all the rows, a census of those goes with it."""

    rows: Any
    weights: np.ndarray | None
    census: Census | None


def sample_size(width: int) -> int:
    """The number of rows to hold in memory."""
    return max(1, min(SAMPLE_ROWS, SAMPLE_CELLS // max(1, width)))


def survey(
    table: Partitioned,
    column_types: Any,
    with_census: bool,
    rng: np.random.Generator,
    workers: Workers,
) -> Survey:
    """Sample the rows and take their census, in one pass."""
    chance = sample_size(table.width) / max(1, table.measure())
    # A table that fits leaves the generator as it is, and so gives the model of one in memory.
    seed = int(rng.integers(2**63)) if chance < 1 else 0

    def step(chunk: Chunk) -> Survey:
        own = as_table(chunk.data)
        require_cells(own)
        weights = _options.row_weights(chunk.weights, own.shape[0], need_some=False)
        census = None
        # It is taken of small tables too, as it finds columns whose type changes.
        if with_census:
            census = take_census(own, weights, declared_types(own, column_types))
        drawn = draw_rows(chunk, chance, seed)
        kept = None if weights is None else weights[drawn]
        return Survey([take_rows(chunk.data, drawn)], kept, census)

    parts, weights, census = table.fold(step, _join_surveys, workers, "Sampling")
    return Survey(stack_rows(parts), weights, census if chance < 1 else None)


def sample_rows(table: Partitioned, workers: Workers) -> Any:
    """A uniform sample that fits in memory, always the same."""
    return survey(table, None, False, np.random.default_rng(0), workers).rows


def _join_surveys(first: Survey, second: Survey) -> Survey:
    weights = None if second.weights is None else np.append(first.weights, second.weights)  # type: ignore[arg-type]
    census = first.census and second.census and first.census.join(second.census)
    return Survey(first.rows + second.rows, weights, census)


def count_chunks(model: Any, table: Partitioned, workers: Workers) -> tuple[np.ndarray, float]:
    """The counts of all the rows, and their weight."""
    return table.fold(
        lambda chunk: model._count_in_memory(chunk.data, chunk.weights), _add, workers, "Counting"
    )


def mean_score(model: Any, table: Partitioned, workers: Workers) -> float:
    """The mean score of all the rows."""
    total, rows = table.fold(
        lambda chunk: (model.score_samples(chunk.data).sum(), len(chunk.data)),
        _add,
        workers,
        "Scoring",
    )
    return float(total / rows)


def _add(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    return first[0] + second[0], first[1] + second[1]
