"""The quantities that a column's positions stand for, so that rules can compute with them."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xpc.schema import stored
from xpc.schema.calendar import DAY, days_of_digits, digits_of_days
from xpc.schema.column import Column
from xpc.schema.numeric import NumericColumn

_LARGEST = 1e100  # so that squares and sums of numbers stay finite
_SINGLE_ERROR, _DOUBLE_ERROR = 2.0**-22, 2.0**-48

Cells = Any  # the positions of some rows, by variable: a matrix or a dict


class Scale:
    """One column's numbers. Times count the days or seconds of their axis."""

    def __init__(self, column: Column) -> None:
        self.column: Any = column
        self.axis: Any = column.axis if isinstance(column, NumericColumn) else None
        calendar = column.weights.calendar if isinstance(column, NumericColumn) else None
        self.digits = calendar and calendar.digits
        # Days and seconds can be compared.
        self.seconds = DAY if self.axis and (self.axis.unit == "D" or self._spells_days) else 1

    @property
    def _spells_days(self) -> bool:
        return self.digits == "YYYYMMDD"

    @property
    def name(self) -> str:
        return str(self.column.name)

    @cached_property
    def quantity(self) -> tuple[str, bool, bool] | None:
        """What the column measures, if it can be added. Only like quantities have an order."""
        values = self.axis.extent if self.axis else self.column.values
        if self._spells_days:
            return "M", True, False
        if self.axis and self.axis.unit:
            return values.dtype.kind, self.axis.zone is None, self.axis.local
        if values.dtype.kind not in "biuf":
            return None
        limit = _LARGEST if values.dtype.kind == "f" else 2**51
        return ("f", True, False) if np.abs(values.astype(float)).max() < limit else None

    @property
    def is_time(self) -> bool:
        return bool(self.quantity and self.quantity[0] != "f")

    @cached_property
    def is_on_grid(self) -> bool:
        return bool(self.axis.whole if self.axis else (self.column.values % 1 == 0).all())

    @cached_property
    def step(self) -> float:
        """What the numbers are rounded to."""
        return (
            self.error if not self.is_on_grid else float(self.axis.grid.step) if self.axis else 1.0
        )

    @cached_property
    def log_width(self) -> float:
        """What turns the log density of a value into its log probability."""
        return float(np.log(self.axis.grid.step)) if self.axis else 0.0

    @cached_property
    def error(self) -> float:
        """How far a number may be off for being a float."""
        ends = self.numbers(self.ends)
        is_rough = self.axis and not self.axis.whole and not self.is_time
        is_single = is_rough and (ends.clip(-1e38, 1e38).astype(np.float32) == ends).all()
        largest = float(np.nan_to_num(np.abs(ends)).max())
        return max(largest * (_SINGLE_ERROR if is_single else _DOUBLE_ERROR), 1e-300)

    @cached_property
    def ends(self) -> np.ndarray:
        """The least and the greatest position seen."""
        if self.axis:
            return self.axis.positions(self.axis.extent)
        return np.array([0.0, len(self.column.values) - 1])

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        """The quantity at each position; NaN for a sentinel, which is none."""
        if not self.axis:
            return np.append(self.column.values, np.nan)[self.column.categories_at(positions)]
        if len(self.column.sentinels):
            positions = np.where(np.isin(positions, self.column.sentinels), np.nan, positions)
        return days_of_digits(positions) if self._spells_days else self.axis.grid.numbers(positions)

    def positions(self, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `numbers`, rounded to the column's grid; NaN where it lacks the value."""
        numbers = np.where(np.abs(numbers) < _LARGEST, numbers, np.nan)
        if self._spells_days:
            return digits_of_days(numbers)
        if self.axis:
            positions = self.axis.grid.steps(numbers)
            return np.rint(positions) + 0.0 if self.axis.whole else positions
        wanted = np.rint(numbers) + 0.0 if self.is_on_grid else numbers
        found = pd.Index(self.column.values.astype(float)).get_indexer(wanted)
        return np.where(found < 0, np.nan, found)


def stored_variables(record: Any, key: str, scales: list[Scale], most: int) -> tuple[int, ...]:
    """The distinct variables that a stored rule names."""
    found = stored.array_field(record, key, np.int64).tolist()
    stored.require(0 < len(set(found)) == len(found) <= most, f"{key!r} of a rule")
    stored.require(min(found) >= 0 and max(found) < len(scales), f"{key!r} of a rule")
    return tuple(found)


def stored_number(record: Any, key: str, low: float = -1e200, high: float = 1e200) -> float:
    stored.require(low <= (number := stored.field(record, key, float, int)) <= high, repr(key))
    return float(number)
