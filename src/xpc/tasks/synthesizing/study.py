"""The training rows, read only as far as a search asks."""

from functools import cached_property
from typing import Any

import numpy as np

from xpc.columns.schema import Schema
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.subsets import take_rows
from xpc.kernels.packing import Rows
from xpc.tasks.synthesizing.scales import Scale

# Fewer rows bear out no rule.
LEAST_ROWS = 100
_SCREEN_ROWS, _SCREEN_CELLS, _LEAST_SCREEN_ROWS = 2000, 200_000, 600
_TALLIED_CELLS, _MOST_TALLIED_ROWS = 5_000_000, 50_000


class Study:
    """Rows to find rules in. Most candidates fail on the few rows of `screen`."""

    def __init__(
        self, schema: Schema, scales: list[Scale], data: Any, rows: Rows, weights: np.ndarray | None
    ) -> None:
        self.schema, self.scales, self.data, self.rows = schema, scales, data, rows.coarse()
        self.weights = np.ones(len(rows)) if weights is None else weights
        self._places: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray) -> "Study":
        data, rows = take_rows(self.data, positions), self.rows.take(positions)
        return Study(self.schema, self.scales, data, rows, self.weights[positions])

    def some(self, count: int) -> np.ndarray:
        """The positions of at most so many rows, in a random order that is always the same."""
        return np.random.default_rng(0).choice(len(self), min(count, len(self)), replace=False)

    @cached_property
    def screen(self) -> np.ndarray:
        """The (columns, rows) places of a few rows, in random order."""
        count = np.clip(_SCREEN_CELLS // len(self.scales), _LEAST_SCREEN_ROWS, _SCREEN_ROWS)
        chosen = self.some(count)
        study, order = (self, chosen) if len(self) <= count else (self.take(chosen), slice(None))
        return np.array([study.places(j)[order] for j in range(len(self.scales))])

    @cached_property
    def screen_numbers(self) -> dict[int, np.ndarray]:
        """The quantities among those rows, by column."""
        return {j: s.numbers(self.screen[j]) for j, s in enumerate(self.scales) if s.quantity}

    @cached_property
    def tallied(self) -> np.ndarray:
        """The positions of enough rows to estimate small tables from."""
        count = min(_MOST_TALLIED_ROWS, _TALLIED_CELLS // len(self.schema.names))
        return np.arange(len(self)) if len(self) <= count else self.some(count)

    @cached_property
    def states(self) -> np.ndarray:
        """The (columns, rows) states of those rows. See `Scale.states`."""
        return np.ascontiguousarray(self.rows.take(self.tallied).codes().T) + 1

    @cached_property
    def table(self) -> Table:
        return as_table(self.data)

    @cached_property
    def _codes(self) -> np.ndarray:
        return self.rows.codes()

    def places(self, j: int) -> np.ndarray:
        if j not in self._places:
            scale = self.scales[j]
            if scale.axis or scale.column.cardinality < len(scale.column.values):
                self._places[j] = scale.read(self.table.factorised(self.schema.positions[j]))
            else:
                self._places[j] = np.where(self._codes[:, j] < 0, np.nan, self._codes[:, j])
        return self._places[j]

    def numbers(self, j: int) -> np.ndarray:
        return self.scales[j].numbers(self.places(j))
