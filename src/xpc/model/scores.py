"""The likelihood of rows."""

from functools import partial
from typing import Any

import numpy as np

from xpc._runtime import checks
from xpc.circuit.evaluate import score_one_path
from xpc.io.partitioned import Chunk
from xpc.kernels.rows.packing import pack_row
from xpc.model.cases import open_rows
from xpc.model.table_model import TableModel


def score_samples(model: TableModel, X: Any) -> Any:
    """Each row's natural log-probability, or log-density."""
    table, local = model.chunks(X)
    return table.map_numbers(lambda chunk: _score_rows(local, chunk.data), model.workers)


def mean_score(model: TableModel, X: Any, sample_weight: Any = None) -> float:
    table, local = model.chunks(X, sample_weight)
    total, weight = table.fold(partial(_sum_scores, local), add_pairs, model.workers, "Scoring")
    checks.check_total_weight(weight)
    return float(total / weight)


def score_lone_row(model: TableModel, X: Any) -> np.ndarray | None:
    """The short way for a service: one complete row of a binary array. Otherwise None."""
    schema = model.schema
    if type(X) is not np.ndarray or X.shape != (1, len(schema.input_names)):
        return None
    is_bits = model.is_bits and schema.names is schema.input_names and X.dtype.kind in "biuf"
    bits = pack_row(X[0]) if is_bits else None
    return None if bits is None else score_one_path(model.circuit, bits)


def score_cells(model: TableModel, cells: np.ndarray) -> np.ndarray:
    """As `score_samples`. Sets the cells that the rows fix."""
    scores = np.full(cells.shape[1], -np.log(model.kept_share))
    for cases in open_rows(model, cells, constraints=model.binding_constraints):
        scores[cases.rows[cases.starts]] += cases.log_totals()
    return scores + model.circuit_scores(cells)


def _score_rows(model: TableModel, X: Any) -> np.ndarray:
    if not model.rules:
        return model.score_encoded(model.encode(X))
    cells, offsets = model.read(X)
    return score_cells(model, cells) + offsets


def _sum_scores(model: TableModel, chunk: Chunk) -> tuple[float, float]:
    scores = _score_rows(model, chunk.data)
    if (weights := checks.row_weights(chunk.weights, len(scores), need_some=False)) is None:
        return scores.sum(), len(scores)
    # A row without weight may be impossible.
    return (weights * np.where(weights > 0, scores, 0)).sum(), weights.sum()


def add_pairs(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    return first[0] + second[0], first[1] + second[1]
