"""Every column's values as floats, called places, so that one matrix holds a table.

The place of a label is its position among the column's values. That of a number or a time is its
position on the column's axis. A gap is NaN.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xpc.columns import stored
from xpc.columns.column import Column, pick
from xpc.columns.numeric import NumericColumn
from xpc.io.values import Factorised, about_column

_LARGEST = 1e100  # so that squares and sums of numbers stay finite
_SINGLE_ERROR, _DOUBLE_ERROR = 2.0**-22, 2.0**-48


class Scale:
    """One column's places, and what they stand for."""

    def __init__(self, column: Column) -> None:
        self.column: Any = column
        self.axis: Any = column.axis if isinstance(column, NumericColumn) else None
        # Days and seconds can be compared.
        self.seconds = 86_400 if self.axis and self.axis.unit == "D" else 1

    @cached_property
    def quantity(self) -> tuple[str, bool, bool] | None:
        """What the column measures, if it can be added. Only like quantities have an order."""
        values = self.axis.extent if self.axis else self.column.values
        if self.axis and self.axis.unit:
            return values.dtype.kind, self.axis.zone is None, self.axis.local
        if values.dtype.kind not in "biuf":
            return None
        limit = _LARGEST if values.dtype.kind == "f" else 2**51
        return ("f", True, False) if np.abs(values.astype(float)).max() < limit else None

    @property
    def is_time(self) -> bool:
        return bool(self.axis and self.axis.unit)

    @cached_property
    def step(self) -> float:
        """What the numbers are rounded to."""
        if self.axis and self.axis.whole:
            return float(self.axis.grid.step)
        is_whole = not self.axis and (self.column.values % 1 == 0).all()
        return 1.0 if is_whole else self.error

    @cached_property
    def error(self) -> float:
        """How far a number may be off for being a float."""
        is_rough = self.axis and not self.axis.whole and not self.is_time
        ends = self.numbers(self.ends)
        is_single = is_rough and (ends.clip(-1e38, 1e38).astype(np.float32) == ends).all()
        return float(np.abs(ends).max()) * (_SINGLE_ERROR if is_single else _DOUBLE_ERROR)

    @cached_property
    def ends(self) -> np.ndarray:
        """The least and the greatest place seen."""
        if self.axis:
            return self.axis.positions(self.axis.extent)
        return np.array([0.0, len(self.column.values) - 1])

    @cached_property
    def _unpooled(self) -> Any:
        count = len(self.column.values)
        return replace(self.column, codes=np.arange(count), shares=np.ones(count))

    def read(self, cells: Factorised) -> np.ndarray:
        """The place of each cell; NaN for an unknown label too."""
        with about_column(self.column.name):
            if self.axis:
                return cells.spread(self.axis.positions(self.axis.read(cells)), np.nan)
            found = self._unpooled.encode(cells)[0]
        return cells.spread(np.where(found < 0, np.nan, found), np.nan)

    def draw(
        self, fine: Any, codes: np.ndarray, rng: np.random.Generator, selection: Any
    ) -> np.ndarray:
        """A place within each code of `fine`, the column as the circuit has it."""
        if self.axis:
            return self.axis.positions(fine.draw(codes, rng, selection))
        masses = fine.shares if selection is None else fine.shares * selection.chosen
        return pick(fine.codes, masses, codes, rng)

    def values(self, places: np.ndarray) -> np.ndarray:
        """The values at the places, and any value at a gap."""
        places = np.where(np.isnan(places), self.ends[0], places)
        return self.axis.values(places) if self.axis else self.column.values[places.astype(int)]

    def states(self, places: np.ndarray) -> np.ndarray:
        """0 for a gap, or else one more than the code."""
        is_seen = ~np.isnan(places)
        places = np.where(is_seen, places, self.ends[0])
        if self.axis:
            return (self.column.encode_positions(places)[0] + 1) * is_seen
        return (self.column.codes[places.astype(int)] + 1) * is_seen

    def selects(self, selection: Any, places: np.ndarray) -> np.ndarray:
        """Whether each place is in the selection. A gap is in none."""
        if self.axis:
            return selection.contains(places) & ~np.isnan(places)
        return np.append(selection.chosen, False)[np.fmax(places, -1).astype(int)]

    def numbers(self, places: np.ndarray) -> np.ndarray:
        """The quantity at each place. Times count the days or seconds of their axis."""
        if self.axis:
            return self.axis.grid.numbers(places)
        return np.append(self.column.values, np.nan)[np.fmax(places, -1).astype(int)]

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `numbers`, rounded to the column's grid; NaN where it lacks the value."""
        if self.axis:
            places = self.axis.grid.steps(numbers)
            return np.rint(places) if self.axis.whole else places
        wanted = np.rint(numbers) + 0.0 if self.step == 1 else numbers
        found = pd.Index(self.column.values.astype(float)).get_indexer(wanted)
        return np.where(found < 0, np.nan, found)

    def in_range(self, places: np.ndarray) -> np.ndarray:
        """Whether each place is within the range seen."""
        return (places >= self.ends[0]) & (places <= self.ends[1])


def stored_columns(record: Any, scales: list[Scale], least: int, most: int) -> tuple[int, ...]:
    """The distinct modelled columns that a stored rule names."""
    columns = stored.array_field(record, "columns", np.int64).tolist()
    stored.require(least <= len(set(columns)) == len(columns) <= most, "'columns' of a rule")
    stored.require(min(columns) >= 0 and max(columns) < len(scales), "'columns' of a rule")
    return tuple(columns)


def state_counts(scales: list[Scale], keys: int = 0) -> np.ndarray:
    """The number of states of each column, and then of each key."""
    return np.array([scale.column.cardinality + 1 for scale in scales] + [2] * keys)
