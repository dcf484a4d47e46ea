"""Numbers, dates and durations as positions on a line of floats."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpc.io.values import Factorised, as_times, convert, in_zone, is_whole
from xpc.schema import stored
from xpc.schema.grid import UNIT, Grid

FARTHEST = 1e307  # positions stop here, so that their sums and differences are finite


@dataclass(frozen=True, eq=False)
class Axis:
    extent: np.ndarray  # the least and the greatest value seen
    whole: bool  # the values lie on whole positions
    unit: str | None  # what a position counts in times: "D" for days or "s" for seconds
    zone: str | None
    local: bool = False  # days are counted on the zone's clock, and so begin at its midnight
    grid: Grid = UNIT  # a position counts its steps

    @classmethod
    def fit(cls, values: np.ndarray, zone: str | None) -> "Axis":
        """The axis of sorted values."""
        extent, unit = values[[0, -1]], None
        if zone not in (None, "UTC"):
            days = cls(extent, True, "D", zone, local=True)
            if is_whole(days.positions(values)):
                return days
        if values.dtype.kind in "Mm":
            unit = "D" if is_whole(cls(extent, False, "D", zone).positions(values)) else "s"
        return cls(extent, is_whole(cls(extent, False, unit, zone).positions(values)), unit, zone)

    def on_grid(self, values: np.ndarray) -> "Axis":
        """This axis in steps of the grid that the values lie on, if there is one."""
        grid = None if self.origin else Grid.of(self.positions(values))
        return self if grid is None else replace(self, whole=True, grid=grid)

    @cached_property
    def origin(self) -> int:
        """The value at position 0. Integers too large for a float count from the least."""
        is_large = self.extent.dtype.kind in "iu" and not is_whole(self.extent.astype(float))
        return int(self.extent[0]) if is_large else 0

    def read(self, cells: Factorised) -> np.ndarray:
        """The distinct values in a dtype that `positions` takes."""
        kind = self.extent.dtype.kind if self.unit else "f"
        return convert(cells.distinct, cells.zone, kind, self.zone)

    def positions(self, values: np.ndarray) -> np.ndarray:
        if self.unit:
            if np.datetime_data(values.dtype)[0] == "D":
                values = values.astype(f"{values.dtype.kind}8[s]")
            if self.local:
                values = as_times(values, self.zone, "M", None)
            ticks = self._ticks(values.dtype)
            units, rest = np.divmod(values.view(np.int64), ticks)
            return self.grid.steps(units + rest / ticks)
        if self.origin:
            values = values.astype(object) - self.origin
        return self.grid.steps(np.clip(values.astype(float), -FARTHEST, FARTHEST))

    def rounded(self, positions: np.ndarray) -> np.ndarray:
        """The nearest positions that values can have."""
        return np.rint(positions) if self.whole else positions

    def _from_clock(self, times: np.ndarray) -> np.ndarray:
        return as_times(times, None, "M", self.zone) if self.local else times

    def _ticks(self, dtype: np.dtype) -> int:
        """The number of steps of a time dtype in one unit."""
        return int(np.array(1, f"m8[{self.unit}]").astype(dtype.str.replace("M", "m")).view("i8"))

    def values(self, positions: np.ndarray) -> np.ndarray:
        """The value at each position, or the nearest that the dtype has."""
        low, high = self.positions(self.extent)
        inside = (positions >= low) & (positions <= high)
        positions, dtype = self.grid.numbers(positions), self.extent.dtype
        if self.unit:
            ticks = self._ticks(dtype)
            units, rest = np.divmod(np.clip(positions, -9.2e18 / ticks, 9.2e18 / ticks), 1)
            steps = units.astype(np.int64) * ticks + np.rint(rest * ticks).astype(np.int64)
            values = self._from_clock(steps.view(dtype))
        elif dtype.kind == "f":
            values = positions + 0.0
        elif self.origin:
            limits = np.iinfo(dtype)
            exact = np.fromiter(map(round, positions.tolist()), object) + self.origin
            values = np.clip(exact, limits.min, limits.max).astype(dtype)
        else:
            values = np.clip(np.rint(positions), -9.2e18, 9.2e18).astype(dtype)
        # Rounding must not carry a value out of the range seen.
        return np.where(inside, np.clip(values, self.extent[0], self.extent[1]), values)

    def from_mean(self, mean: float) -> Any:
        if not self.unit:
            return float(mean)
        microseconds = round(mean * self._ticks(np.dtype("m8[us]")))
        times = np.array([microseconds], f"{self.extent.dtype.kind}8[us]")
        return in_zone(self._from_clock(times), self.zone)[0]

    def to_json(self) -> dict[str, Any]:
        extent = stored.values_to_json(self.extent)
        plain = {"whole": self.whole, "unit": self.unit, "zone": self.zone, "local": self.local}
        return {"extent": extent, "grid": list(self.grid), **plain}

    @classmethod
    def from_json(cls, record: Any) -> "Axis":
        extent = stored.values_field(record, "extent", 2)
        stored.require(extent.dtype.kind in "iufMm" and extent[0] <= extent[1], "'extent'")
        unit = stored.field(record, "unit", str, type(None))
        units = ("D",) if extent.dtype.str.endswith("[D]") else ("D", "s")
        stored.require(unit in (units if extent.dtype.kind in "Mm" else (None,)), "'unit'")
        whole, zone = stored.field(record, "whole", bool), stored.zone_field(record, extent)
        local = bool(stored.field(record, "local", bool, type(None)))
        stored.require(zone or not local, "'local'")
        return cls(extent, whole, unit, zone, local, Grid.from_json(record))
