"""The strange cells of rows, each beside what the rest of its row leads one to expect."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from xpc.errors import gathered_warnings
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.pandas_frames import frame_of
from xpc.io.subsets import take_rows
from xpc.io.values import as_objects
from xpc.model import predictions
from xpc.model.table_model import TableModel
from xpc.outliers.audited import AuditedRows
from xpc.outliers.strangeness import Detector
from xpc.outliers.surprises import STRANGE_NATS

_RUNNERS_UP = 3  # an outlier's cells that are tried, since the strangest may be just as expected


def explain(
    detector: Detector, X: Any, audited: AuditedRows, is_outlier: np.ndarray
) -> pd.DataFrame:
    """See `CircuitOutlierDetector.explain`."""
    model, table = detector.model, as_table(X)
    has_fault = detector.surprises.faults(audited).max(axis=1) >= STRANGE_NATS
    rows = np.flatnonzero(is_outlier | has_fault | detector.suspects(audited))
    audited = audited.take(rows)
    surprises = detector.surprises.of_cells(model, audited)
    is_listed = surprises >= STRANGE_NATS
    needs_one = is_outlier[rows] & ~is_listed.any(axis=1)
    ranks = np.argsort(np.argsort(-surprises, axis=1, kind="stable"), axis=1)
    is_listed |= needs_one[:, None] & (ranks < _RUNNERS_UP) & (surprises > 0)
    at, columns = np.nonzero(is_listed)
    order = np.lexsort([-surprises[at, columns], at])
    at, columns = at[order], columns[order]
    is_faulty = (audited.faults > 0) | audited.is_new
    is_hidden = is_faulty | (surprises >= 2 * STRANGE_NATS) & (ranks == 0)
    values, sources = np.full((4, len(at)), None), model.schema.sources(table)
    for j in np.unique(columns).tolist():
        some = columns == j
        chosen = as_table(take_rows(table.data, rows[at[some]]))
        cells = chosen.factorised(sources[j])
        values[0, some] = cells.spread(as_objects(cells.distinct, cells.zone), None)
        hidden = is_hidden[at[some]]
        # What is computed from a cell would only give it back, unless the two disagree.
        for k in (k for k in model.rules.computing if k < len(sources)):
            hidden[:, k] |= (j in model.rules.sources([k])) & ~is_faulty[at[some], j]
        hidden[:, j] = True
        found = _expected(model, _without(chosen, model, hidden), j)
        values[1 : 1 + len(found), some] = found
    names = np.fromiter(model.schema.names, object)[columns]
    frame = pd.DataFrame(
        {"row": rows[at], "column": names, "value": values[0], "surprise": surprises[at, columns]}
        | dict(zip(["expected", "low", "high"], values[1:], strict=True))
    )
    frame = frame[pd.notna(values[0]) & (values[0] != values[1])]
    is_shown = (frame["surprise"] >= STRANGE_NATS) | ~frame["row"].duplicated()
    return frame[is_shown].reset_index(drop=True)


def _without(table: Table, model: TableModel, is_hidden: np.ndarray) -> pd.DataFrame:
    """The modelled columns, without the cells of a (rows, columns) mask."""
    columns = {}
    for j, at in enumerate(model.schema.sources(table)):
        cells = table.factorised(at)
        index = np.where(is_hidden[:, j], -1, cells.index)
        columns[model.schema.names[j]] = replace(cells, index=index)
    return frame_of(columns)


def _expected(model: TableModel, X: Any, j: int) -> np.ndarray:
    """The median, low and high of a column given each row, or only its likeliest label."""
    column, model = model.schema.column(j), replace(model, is_partial=True)
    with gathered_warnings():
        if not column.is_ordered:
            return column.categories()[predictions.probabilities(model, X, j).argmax(axis=1)][None]
        found = predictions.quantiles(model, X, j, (0.5, 0.05, 0.95)).T
    return found if column.zone else as_objects(found.ravel(), None).reshape(found.shape)
