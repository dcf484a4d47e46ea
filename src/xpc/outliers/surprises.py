"""How badly each cell fits its row: the nats that a row's score gains when the cell is hidden."""

from typing import Any, NamedTuple

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.circuit.evaluate import blocks, log_likelihoods, with_masked
from xpc.io.frames import as_table
from xpc.kernels.rows.packing import Rows
from xpc.model.table_model import TableModel
from xpc.rules.constraints import Order

_CELLS_AT_ONCE = 1 << 21
_TYPICAL_CELLS = 20_000  # from which each column's usual surprise is taken
# Codes hide how far out a number lies. Past these quantiles it adds nats, as a power law would.
_ENDS, _TAIL_POWER = (0.005, 0.995), 4
_BROKEN_RULE = 4.0  # nats beyond the chance of an exception, for the value that it then has
_WRONG_SIGN = 8.0  # nats, for a negative number among amounts


class AuditedRows(NamedTuple):
    """The circuit's rows, with the positions of their numbers by its columns."""

    rows: Rows
    positions: dict[int, np.ndarray]
    # (rows, table's columns): the surprise of labels never seen before, and of broken rules.
    faults: np.ndarray

    @classmethod
    def of(cls, X: Any, model: TableModel) -> "AuditedRows":
        table, rules, schema = as_table(X), model.rules, model.schema
        faults = np.zeros((table.shape[0], len(schema.names)), np.float32)
        if model.is_bits and (rows := model.encode(table).rows).missing is None:
            return cls(rows, {}, faults)
        cells, sources = model.read(table).positions, schema.sources(table)
        for j in np.flatnonzero(np.isnan(cells[: len(sources)]).any(axis=1)).tolist():
            is_unknown = np.isnan(cells[j]) & (table.factorised(sources[j]).index >= 0)
            faults[:, j] = (
                is_unknown * np.log(1000 * schema.row_count) * (model.handle_unknown == "rare")
            )
        for rule, is_broken in rules.broken_rules(cells[: len(sources)].copy()).items():
            j = rule.variables[isinstance(rule, Order)]
            faults[:, j] = np.maximum(
                faults[:, j], is_broken * (_BROKEN_RULE - np.log(rule.exceptions))
            )
        rules.deduce(cells)
        numbers = enumerate(rules.learned)
        return cls(
            model.pack(cells).rows,
            {at: cells[j] for at, j in numbers if rules.scales[j].axis},
            faults,
        )

    def take(self, which: Any) -> "AuditedRows":
        positions = {at: column[which] for at, column in self.positions.items()}
        return AuditedRows(self.rows.take(which), positions, self.faults[which])


class Surprises:
    """A label's is -log P(label | rest). A number's is counted from that of a usual cell."""

    def __init__(self, model: TableModel, audited: AuditedRows, workers: Workers) -> None:
        self.circuit, schema, rules = model.circuit, model.learned, model.rules
        # A latent variable is blamed on the first column that is computed from it.
        users = {j: rule.target for rule in reversed(rules.equations) for j in rule.inputs}
        self.blamed = [j if j < len(model.schema.names) else users.get(j) for j in rules.learned]
        self.ends = {j: _ends(x) for j, x in audited.positions.items()}
        self.usual = np.zeros(len(schema.names))
        if self.ends:
            some = audited.take(slice(max(64, _TYPICAL_CELLS // len(schema.names))))
            gains, is_spread = self._gains(some.rows, workers), self._is_spread(some.rows)
            self.usual = np.ma.median(np.ma.array(gains, mask=~is_spread), axis=0).filled(0)

    def of_cells(self, audited: AuditedRows, workers: Workers) -> np.ndarray:
        """The (rows, columns) surprises; 0 for a missing value."""
        learned, found = (
            self._gains(audited.rows, workers) + self._corrections(audited),
            audited.faults.astype(float),
        )
        for at, j in enumerate(self.blamed):
            if j is not None:
                found[:, j] = np.maximum(found[:, j], learned[:, at])
        return found

    def of_rows(self, audited: AuditedRows, workers: Workers) -> np.ndarray:
        """A row's surprise as a whole, which takes one pass."""
        scores = log_likelihoods(self.circuit, audited.rows, workers)
        return (
            (self._corrections(audited) - self._within(audited.rows)).sum(axis=1)
            + audited.faults.sum(axis=1)
            - scores
        )

    def _corrections(self, audited: AuditedRows) -> np.ndarray:
        found = -(self._is_spread(audited.rows) * self.usual)
        for j, (low, high) in self.ends.items():
            with np.errstate(over="ignore"):
                beyond = np.fmax(
                    0, np.maximum(low - audited.positions[j], audited.positions[j] - high)
                )
                found[:, j] += _TAIL_POWER * np.log1p((4 * beyond / (high - low)).clip(max=1e12))
            found[:, j] += _WRONG_SIGN * (
                (audited.positions[j] < 0) & (low >= 0) & (low < high / 2)
            )
        return found

    def _is_spread(self, rows: Rows) -> np.ndarray:
        """A mask of the cells that are steps or bins, and so only one of many usual ones."""
        codes = rows.detail.fine if rows.detail else rows.codes()
        is_spread = np.zeros(codes.shape, bool)
        for j in self.ends:
            is_spread[:, j] = (codes[:, j] >= 0) & (
                codes[:, j] < (self.circuit.nesting(j).steps or np.inf)
            )
        return is_spread

    def _within(self, rows: Rows) -> np.ndarray:
        """The log share of each cell's fine code in its code, which scores leave out."""
        found = np.zeros((len(rows), len(rows.cardinalities)))
        for j, fine in enumerate(rows.detail.fine.T if rows.detail else ()):
            found[:, j] = np.where(fine < 0, 0, np.log(self.circuit.nesting(j).shares)[fine])
        return found

    def _gains(self, rows: Rows, workers: Workers) -> np.ndarray:
        width, gains = len(rows.cardinalities), np.empty((len(rows), len(rows.cardinalities)))
        is_masked = np.eye(width + 1, width, dtype=bool)  # each column in turn, then none
        for block in blocks(len(rows), max(1, _CELLS_AT_ONCE // width**2)):
            batch = rows.take(block)
            scores = log_likelihoods(self.circuit, with_masked(batch, is_masked), workers.quiet())
            scores = scores.clip(-1e4).reshape(width + 1, -1)
            gains[block] = (scores[:-1] - scores[-1]).T - self._within(batch)
        return gains


def _ends(positions: np.ndarray) -> tuple[float, float]:
    known = positions[~np.isnan(positions)]
    low, high = np.quantile(known, _ENDS, method="nearest") if len(known) else (0.0, 0.0)
    if low == high and len(known):
        low, high = known.min(), known.max()
    return float(low), float(high if high > low else low + max(1, abs(low)))
