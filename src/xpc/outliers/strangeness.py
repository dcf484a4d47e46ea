"""One scale for remote rows and for surprising cells."""

from dataclasses import replace
from typing import Any

import numpy as np

from xpc.errors import gathered_warnings
from xpc.model.fills import fill_cells
from xpc.model.table_model import TableModel
from xpc.outliers.remoteness import Remoteness, coordinates
from xpc.outliers.surprises import AuditedRows, Surprises

# A cell's surprise counts beyond the second, and half the step between the two is then a unit
# of remoteness: as quantiles of the training rows, and at the least in nats.
_CELL_QUANTILES, _CELL_NATS = (0.97, 0.993), (7.0, 11.0)
# Cells cost a pass each. In a large table, only the rows that surprise most as a whole get them.
_SMALL_TABLE, _PASSES, _WIDEST = 5e6, 1.5, 256
# Beyond so many robust standard deviations of the logarithm, a row is remote.
_CUTOFF = 3.5


class StrangenessScale:
    """Gives each row's strangeness: 0 for the median training row, and 1 for one in a hundred."""

    def __init__(self, model: TableModel, X: Any, rng: np.random.Generator) -> None:
        self.model, schema = replace(model, workers=model.workers.quiet()), model.schema
        self.workers = self.model.workers
        with gathered_warnings():
            audited = AuditedRows.of(X, replace(self.model, handle_unknown="rare"))
        points, width = points_of(self.model, X, audited), len(schema.names)
        self.remoteness = Remoteness(schema, points, rng)
        distances = self.remoteness.distances(points)
        self.middle, far = np.quantile(distances, [0.5, 0.99])
        self.unit = max(far - self.middle, 0.05 * self.middle)
        spread = np.log(np.quantile(distances, 0.75) / self.middle) / 0.6745
        self.cutoff = max(
            self.middle * np.expm1(_CUTOFF * spread) / self.unit, 1.2 * (spread < 1e-3)
        )

        self.surprises = Surprises(model, audited.take(rng.permutation(len(points))), self.workers)
        self.suspicious = -np.inf if width <= _WIDEST else np.inf
        if width <= _WIDEST and len(points) * width**2 > _SMALL_TABLE:
            self.suspicious = np.quantile(
                self.surprises.of_rows(audited, self.workers), 1 - _PASSES / max(width, 8)
            )
        worst = self._worst_cells(audited)
        self.cell_scale = np.maximum(np.quantile(worst, _CELL_QUANTILES), _CELL_NATS)
        self.cell_scale[1] = max(self.cell_scale[1], self.cell_scale[0] + 2)
        self.of_training = self._combine(distances, worst)

    def strangeness(self, X: Any, audited: AuditedRows) -> np.ndarray:
        """Of each row of a table, which is `audited`."""
        return self._combine(
            self.remoteness.distances(points_of(self.model, X, audited)), self._worst_cells(audited)
        )

    def suspects(self, audited: AuditedRows) -> np.ndarray:
        """A mask of the rows whose cells are worth a look."""
        if np.isinf(self.suspicious):
            return np.full(len(audited.rows), self.suspicious < 0)
        return self.surprises.of_rows(audited, self.workers) >= self.suspicious

    def _worst_cells(self, audited: AuditedRows) -> np.ndarray:
        worst, suspects = np.zeros(len(audited.rows)), np.flatnonzero(self.suspects(audited))
        if len(suspects):
            worst[suspects] = self.surprises.of_cells(audited.take(suspects), self.workers).max(
                axis=1
            )
        return worst

    def _combine(self, distances: np.ndarray, worst: np.ndarray) -> np.ndarray:
        of_cells = (worst - self.cell_scale[1]) / (np.diff(self.cell_scale) / 2)
        return (distances - self.middle) / self.unit + of_cells.clip(0)


def points_of(model: TableModel, X: Any, audited: AuditedRows) -> np.ndarray:
    """Rows as points. They are filled first, so that a missing value makes no row remote."""
    if model.is_bits and audited.rows.missing is None:
        return audited.rows.codes().astype(np.float32)
    with gathered_warnings():
        cells = model.read(X).positions
    rows = np.flatnonzero(np.isnan(cells[: len(model.schema.names)]).any(axis=0))
    cells[:, rows] = fill_cells(model, cells[:, rows], "best", None, rows)
    return coordinates(model.schema, cells)
