"""The training rows as the searches for rules read them, and the rules found so far."""

from functools import cached_property
from typing import Any

import numpy as np

from xpc.io.containers import Table
from xpc.io.values import Factorised, about_column
from xpc.rules.equations import TOLERATED, Equation, exception_chance
from xpc.rules.scales import Scale
from xpc.schema.column import Column
from xpc.schema.disclosure import Disclosure
from xpc.schema.fitting import ColumnFitter
from xpc.schema.schema import Schema

NATS = 30  # how unlikely a rule must be by chance, among the many that are tried
NATS_PER_EXCEPTION = 10
_SCREEN_ROWS, _SCREEN_CELLS, _LEAST_SCREEN_ROWS = 2000, 200_000, 600


def may_fail_in(rows: Any, share: float = TOLERATED) -> float:
    """The rows in which a rule may fail. One slip is allowed, if the others outweigh it."""
    return max(1, share * rows)


class RuleEvidence:
    """The rows that have weight. Most candidates for a rule fail on the few rows of `screen`."""

    def __init__(self, schema: Schema, table: Table, fitter: ColumnFitter) -> None:
        self.schema, self.table, self.fitter = schema, table, fitter
        self.scales = list(map(Scale, schema.all_columns))
        self.disclosures = dict(schema.disclosures)
        self.equations: dict[int, Equation] = {}  # by target
        self._positions: dict[int, np.ndarray] = {}
        weights = fitter.weights
        self.is_used = np.ones(table.shape[0], bool) if weights is None else weights > 0
        self.weights = self.is_used * 1.0 if weights is None else weights

    def __len__(self) -> int:
        return int(np.count_nonzero(self.is_used))

    def cells(self, j: int) -> Factorised:
        return self.table.factorised(self.schema.positions[j])

    def positions(self, j: int) -> np.ndarray:
        """A column's positions. A row without weight has none."""
        if j not in self._positions:
            self._positions[j] = np.where(self.is_used, self._read(j, self.cells(j)), np.nan)
        return self._positions[j]

    def _read(self, j: int, cells: Factorised) -> np.ndarray:
        with about_column(self.scales[j].name):
            return cells.spread(self.scales[j].column.positions(cells), np.nan)

    def numbers(self, j: int) -> np.ndarray:
        return self.scales[j].numbers(self.positions(j))

    def is_public(self, j: int) -> bool:
        """Whether the column was declared to hold public labels."""
        return self.schema.positions[j] in self.schema.declared_labels

    def counts(self, *columns: int) -> np.ndarray:
        """A mask of the rows that count for a rule: an entity that repeats itself counts once."""
        return self.fitter.entities.is_evidence(*map(self.positions, columns)) & self.is_used

    def failures(self, rows: np.ndarray) -> float:
        """The exceptions that some rows count as. A heavy row is many."""
        return float((self.weights[rows] / self.weights[self.is_used].mean()).clip(1).sum())

    @cached_property
    def screen(self) -> np.ndarray:
        """The (columns, rows) positions of a few rows, in random order."""
        count = np.clip(_SCREEN_CELLS // len(self.scales), _LEAST_SCREEN_ROWS, _SCREEN_ROWS)
        rows = np.random.default_rng(0).choice(
            np.flatnonzero(self.is_used), min(count, len(self)), False
        )
        return np.array(
            [self._read(j, self.cells(j).take(rows)) for j in range(len(self.schema.names))]
        )

    def screen_numbers(self) -> dict[int, np.ndarray]:
        """The quantities among those rows, by column."""
        columns = enumerate(zip(self.scales, self.screen, strict=False))
        return {j: scale.numbers(positions) for j, (scale, positions) in columns if scale.quantity}

    def may_compute(self, target: int, inputs: Any) -> bool:
        """Whether no other rule computes the target, and none computes an input from it."""
        waiting, visited = list(inputs), set(inputs)
        while waiting:
            equation = self.equations.get(waiting.pop())
            waiting += (new := set(equation.inputs if equation else ()) - visited)
            visited |= new
        return target not in self.equations and target not in visited

    def add(
        self, kind: Any, target: int, inputs: Any, failures: float, rows: float, **fields: Any
    ) -> None:
        """Take an equation that fails in so many of the rows."""
        column = self.scales[target].column
        codes = column.codes_at(self.positions(target))
        marginal = np.bincount(codes + 1, self.weights, column.cardinality + 1)[1:]
        marginal = marginal + marginal.sum() / (1 + 100 * len(self))
        self.equations[target] = kind(
            target=target,
            inputs=tuple(inputs),
            exceptions=exception_chance(failures, rows),
            marginal=marginal / marginal.sum(),
            **fields,
        )

    def set_column(self, j: int, column: Column, disclosure: Disclosure | None) -> int:
        """Give a variable another column, or add a latent one at the end. Returns `j`."""
        if j < len(self.scales):
            values = self.scales[j].column.values_at(self.screen[j])
            moved = column.positions(Factorised(values, np.arange(len(values)), column.zone))
            self.screen[j] = np.where(np.isnan(self.screen[j]), np.nan, moved)
        self.scales[j : j + 1] = [Scale(column)]
        self._positions.pop(j, None)
        self.disclosures.pop(j, None)
        self.disclosures |= {j: disclosure} if disclosure else {}
        return j
