"""The scores of rows in which one cell has another value."""

import numpy as np

from xpc.circuit.evaluate import blocks, log_likelihoods
from xpc.model.cases import open_rows
from xpc.model.table_model import TableModel

_BLOCK_CELLS = 1 << 20


class Variations:
    """Some rows, encoded once. Scores are those of `score_cells`, without constraints."""

    def __init__(self, model: TableModel, cells: np.ndarray) -> None:
        self.model, self.given, rules = model, cells, model.rules
        self.cells = cells.copy()
        self.rule_logs = self._deduce(self.cells)
        parts = (
            model.learned.encode_column(at, self.cells[j]) for at, j in enumerate(rules.learned)
        )
        self.codes, self.fine, self.logs = map(np.array, zip(*parts, strict=True))
        self.in_rules = np.isin(
            range(len(cells)), [j for e in rules.equations for j in e.variables]
        )
        self.is_open = np.isnan(self.cells[self.in_rules]).any(axis=0)

    def _deduce(self, cells: np.ndarray) -> np.ndarray:
        logs = np.zeros(cells.shape[1])
        for cases in open_rows(self.model, cells) if self.model.rules and len(logs) else ():
            logs[cases.rows[cases.starts]] = cases.log_totals()
        return logs

    def scores(self, rows: np.ndarray, columns: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Of each of these rows, with a column at a position, or masked by NaN."""
        parts = blocks(len(rows), max(64, _BLOCK_CELLS // len(self.cells)))
        found = (self._scores(rows[b], columns[b], positions[b]) for b in parts)
        return np.concatenate([np.empty(0), *found])

    def _scores(self, rows: np.ndarray, columns: np.ndarray, positions: np.ndarray) -> np.ndarray:
        model, learned, scores = self.model, self.model.rules.learned, self.rule_logs[rows]
        cells = self.cells.take(rows, axis=1)
        again = np.flatnonzero(self.in_rules[columns] | self.is_open[rows])
        cells[:, again] = self.given[:, rows[again]]
        cells[columns, np.arange(len(rows))] = positions
        scores[again] = self._deduce(some := cells[:, again])
        cells[:, again] = some
        codes, fine = self.codes.take(rows, axis=1), self.fine.take(rows, axis=1)
        scores += self.logs.sum(axis=0)[rows]
        for at, j in enumerate(learned):
            is_changed = columns == j
            is_changed[again] = cells[j, again] != self.cells[j, rows[again]]
            if len(new := np.flatnonzero(is_changed)):
                codes[at, new], fine[at, new], logs = model.learned.encode_column(at, cells[j, new])
                scores[new] += logs - self.logs[at, rows[new]]
        packed = model.learned.rows_of(codes, fine, cells[learned])
        return scores + log_likelihoods(model.circuit, packed, model.workers)
