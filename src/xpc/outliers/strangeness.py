"""A model with one scale for remote rows, surprising cells and plain faults."""

from dataclasses import dataclass, fields, replace

import numpy as np

from xpc.errors import gathered_warnings
from xpc.model.draws import sample
from xpc.model.table_model import TableModel
from xpc.outliers.audited import AuditedRows, axes, tamed
from xpc.outliers.remoteness import FEW_SETS, SETS, Remoteness
from xpc.outliers.surprises import Surprises
from xpc.schema import stored

# A cell's surprise counts beyond the second, and half the step between the two is then a unit
# of remoteness: as quantiles of the training rows, and at the least in nats.
_CELL_QUANTILES, _CELL_NATS = (0.97, 0.993), (7.0, 11.0)
# A fault counts from the first of these nats. By the second it puts its row over the cutoff.
_FAULT_NATS, _PAST_CUTOFF = (8.0, 10.5), 1.25
# Cells cost a pass each. In a large table, only the rows that surprise most as a whole get them.
_SMALL_TABLE, _PASSES, _WIDEST = 5e6, 1.5, 256
_LONG_SHARE = 0.03  # of the rows of a long table, at most
_ROW_SPREADS, _ROW_NATS = 3, 3.0  # standard deviations; the least that a unit of strangeness takes
_NEVER = 1e300
_CUTOFF = 3.5  # beyond so many robust standard deviations of the logarithm, a row is remote
# Rows at the edge of an even spread lie up to so many medians further out, or so many units.
_EDGE = (1.5, 2.5)
_DRAWN_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Detector:
    """Gives each row's strangeness: 0 for the median training row, and 1 for one in a hundred."""

    model: TableModel
    remoteness: Remoteness
    surprises: Surprises
    usual_row: float = 0.0  # the median surprise of a row as a whole
    row_spread: float = 1.0  # from which on that surprise counts only by its logarithm
    row_weight: float = 1.0  # beside the distances
    middle: float = 0.0  # of the two together
    unit: float = 1.0
    cutoff: float = 0.0  # of the strangeness, where rows stand apart from the bulk
    suspicious: float = -_NEVER  # the surprise of a row whose cells are worth a look
    usual_cell: float = 0.0  # the surprise from which a row's worst cell counts
    cell_unit: float = 1.0

    @classmethod
    def of_model(cls, model: TableModel, rng: np.random.Generator) -> "Detector":
        """From a model alone. Its draws show what is usual."""
        with gathered_warnings():
            audited = AuditedRows.of(sample(model, _DRAWN_ROWS, None, rng), model)
        return cls.scaled(model, learn_remoteness(model, audited.points, rng), audited, model.rows)

    @classmethod
    def scaled(
        cls,
        model: TableModel,
        remoteness: Remoteness,
        audited: AuditedRows,
        rows: int,
        is_long: bool = False,
    ) -> "Detector":
        """From a random sample of so many training rows."""
        surprises, width = Surprises.learn(model, audited), len(model.schema.names)
        wholes = surprises.of_rows(model, audited)
        usual, far = np.quantile(wholes, [0.5, 0.99]).tolist()
        spread = _ROW_SPREADS * max(1, float(wholes.clip(max=far).std()))
        found = cls(model, remoteness, surprises, usual, spread)
        found = replace(found, row_weight=1 / np.arcsinh(max(far - usual, _ROW_NATS) / spread))
        middle, upper, far = np.quantile(found._apart(audited, wholes), [0.5, 0.75, 0.99]).tolist()
        unit, spread = max(far - middle, 0.05 * middle), np.log(upper / middle) / 0.6745
        edge = min(_EDGE[0] * middle / unit, _EDGE[1])
        cutoff = float(max(middle * np.expm1(_CUTOFF * spread) / unit, edge))
        found = replace(found, middle=middle, unit=unit, cutoff=cutoff)
        if width > _WIDEST:
            found = replace(found, suspicious=_NEVER)
        elif rows * width**2 > _SMALL_TABLE:
            share = min(_PASSES / max(width, 8), _LONG_SHARE if is_long else 1)
            found = replace(found, suspicious=np.quantile(wholes, 1 - share))
        worst = found._worst_cells(audited, wholes)
        low, high = np.maximum(np.quantile(worst, _CELL_QUANTILES), _CELL_NATS)
        return replace(found, usual_cell=max(high, low + 2), cell_unit=max(high - low, 2) / 2)

    def strangeness(self, audited: AuditedRows) -> np.ndarray:
        wholes = self.surprises.of_rows(self.model, audited)
        found = (self._apart(audited, wholes) - self.middle) / self.unit
        found += ((self._worst_cells(audited, wholes) - self.usual_cell) / self.cell_unit).clip(0)
        faults = np.interp(self.surprises.faults(audited).max(axis=1), _FAULT_NATS, (0, 1))
        return found + faults * (_PAST_CUTOFF * max(1, self.cutoff) - found.clip(max=0))

    def suspects(self, audited: AuditedRows) -> np.ndarray:
        """A mask of the rows whose cells are worth a look."""
        return self.surprises.of_rows(self.model, audited) >= self.suspicious

    def _apart(self, audited: AuditedRows, wholes: np.ndarray) -> np.ndarray:
        """A positive measure of remoteness and of the surprise of rows as a whole."""
        # A high score is no excuse: a tight cluster of outliers has one.
        of_rows = np.arcsinh((wholes - self.usual_row).clip(0) / self.row_spread)
        return self.remoteness.distances(audited.points) + self.row_weight * of_rows

    def _worst_cells(self, audited: AuditedRows, wholes: np.ndarray) -> np.ndarray:
        worst = self.surprises.faults(audited).max(axis=1).astype(float)
        if len(rows := np.flatnonzero(wholes >= self.suspicious)):
            worst[rows] = self.surprises.of_cells(self.model, audited.take(rows)).max(axis=1)
        return worst

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All but the model, for its file."""
        figures = np.array([getattr(self, field.name) for field in fields(self)[3:]], float)
        parts = (self.remoteness, self.surprises)
        return {f.name: getattr(p, f.name) for p in parts for f in fields(p)} | {"scale": figures}

    @classmethod
    def from_arrays(cls, model: TableModel, arrays: dict[str, np.ndarray]) -> "Detector":
        names = [[field.name for field in fields(part)] for part in (Remoteness, Surprises)]
        stored.require(arrays.keys() == {"scale", *names[0], *names[1]}, "detector")
        stored.require(arrays["scale"].shape == (len(fields(cls)) - 3,), "detector")
        remoteness = Remoteness(*map(arrays.__getitem__, names[0]))
        surprises = Surprises(*map(arrays.__getitem__, names[1]))
        found = cls(model, remoteness, surprises, *arrays["scale"].tolist())
        stored.require(min(found.unit, found.cell_unit) > 0, "detector")
        remoteness.require_width(int(np.maximum(axes(model.rules), 1).sum()))
        surprises.require_fit(model)
        return found


def learn_remoteness(
    model: TableModel, points: np.ndarray, rng: np.random.Generator, is_long: bool = False
) -> Remoteness:
    return Remoteness.learn(points, *tamed(model.rules, points), rng, FEW_SETS if is_long else SETS)
