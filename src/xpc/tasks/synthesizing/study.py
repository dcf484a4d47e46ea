"""The training rows, read only as far as a search asks."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from xpc.columns.entities import Entities
from xpc.columns.schema import Schema
from xpc.io.containers import Table
from xpc.io.values import Factorised
from xpc.kernels.packing import Rows
from xpc.tasks.synthesizing.scales import Scale

# Fewer rows bear out no rule.
LEAST_ROWS = 100
_SCREEN_ROWS, _SCREEN_CELLS, _LEAST_SCREEN_ROWS = 2000, 200_000, 600
_TALLIED_CELLS, _MOST_TALLIED_ROWS = 5_000_000, 50_000


class Study:
    """The rows that have weight. Most candidates for a rule fail on the few rows of `screen`."""

    def __init__(
        self,
        schema: Schema,
        table: Table,
        rows: Rows,
        weights: np.ndarray | None,
        entities: Entities,
    ):
        self.schema, self.table = schema, table
        self._used = None if weights is None or weights.all() else weights > 0
        self.rows = rows.coarse() if self._used is None else rows.coarse().take(self._used)
        self.weights = np.ones(len(rows)) if weights is None else weights[weights > 0]
        self.entities = entities
        if self._used is not None:
            self.entities = Entities.of(group.index[self._used] for group in entities.groupings)
        self._places: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def scales(self) -> list[Scale]:
        return list(map(Scale, self.schema.all_columns))

    def cells(self, position: int) -> Factorised:
        """A column, by its position in the table."""
        cells = self.table.factorised(position)
        return cells if self._used is None else _take(cells, self._used)

    def places(self, j: int) -> np.ndarray:
        if j not in self._places:
            self._places[j] = self.scales[j].read(self.cells(self.schema.positions[j]))
        return self._places[j]

    def is_public(self, j: int) -> bool:
        """Whether the column was declared to hold public labels."""
        return self.schema.positions[j] in self.schema.declared_labels

    def is_evidence(self, *columns: int) -> np.ndarray:
        """A mask of the rows that count for a rule: an entity that repeats itself counts once."""
        return self.entities.is_evidence(*map(self.places, columns))

    def numbers(self, j: int) -> np.ndarray:
        return self.scales[j].numbers(self.places(j))

    @cached_property
    def screen(self) -> np.ndarray:
        """The (columns, rows) places of a few rows, in random order."""
        count = np.clip(_SCREEN_CELLS // len(self.scales), _LEAST_SCREEN_ROWS, _SCREEN_ROWS)
        chosen = self._some(count)
        codes = self.rows.take(chosen).codes().T
        screen = np.where(codes < 0, np.nan, codes).astype(float, order="C")
        for j, (scale, at) in enumerate(zip(self.scales, self.schema.positions, strict=True)):
            if scale.axis or scale.column.cardinality < len(scale.column.values):
                screen[j] = scale.read(_take(self.cells(at), chosen))
        return screen

    @cached_property
    def screen_numbers(self) -> dict[int, np.ndarray]:
        """The quantities among those rows, by column."""
        return {j: s.numbers(self.screen[j]) for j, s in enumerate(self.scales) if s.quantity}

    @cached_property
    def tallied(self) -> np.ndarray:
        """The positions of enough rows to estimate small tables from."""
        count = min(_MOST_TALLIED_ROWS, _TALLIED_CELLS // len(self.schema.names))
        return np.arange(len(self)) if len(self) <= count else self._some(count)

    @cached_property
    def states(self) -> np.ndarray:
        """The (columns, rows) states of those rows. See `Scale.states`."""
        return np.ascontiguousarray(self.rows.take(self.tallied).codes().T) + 1

    def _some(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).choice(len(self), min(count, len(self)), replace=False)


def _take(cells: Factorised, rows: np.ndarray) -> Factorised:
    """Some rows, with only their own values."""
    index, is_used = cells.index[rows], np.zeros(len(cells.distinct) + 1, bool)
    is_used[index] = True
    moved = np.append(np.cumsum(is_used[:-1]) - 1, -1)
    return replace(cells, distinct=cells.distinct[is_used[:-1]], index=moved[index])
