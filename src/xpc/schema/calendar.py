"""The days and hours that a column's times keep to, such as weekdays from 8 to 17."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy

from xpc.schema import stored
from xpc.schema.axis import Axis

CLOSED = 1e-6  # the weight of a time that never occurs, so that its score is finite
DAY, _HALF_HOUR = 86_400, 1800
_MOST_SLOTS = 2_000_000  # over a century of half hours
_FEWEST_VALUES, _NATS = 10, 15
# The classes of each cycle, and the days that must have been seen: fewer show only a trend.
_CYCLES = {"month": (12, 1000), "day": (32, 58), "weekday": (7, 14), "half hour": (48, 2)}
# Whole numbers that spell a time, with the least and the greatest that may.
_DIGITS = {"YYYYMMDD": (18000101, 22001231), "YYYYMM": (180001, 220012), "HHMM": (0, 2400)}


def days_of_digits(numbers: np.ndarray) -> np.ndarray:
    """The days since 1970 that numbers such as 20230623 spell; NaN if they spell none."""
    whole = np.nan_to_num(numbers).clip(0, 99991231).astype(np.int64)
    month, day = whole // 100 % 100, whole % 100
    months = ((whole // 10_000 - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    is_real = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months) & (whole == numbers)
    return np.where(is_real, days.astype(float), np.nan)


def digits_of_days(days: np.ndarray) -> np.ndarray:
    """The inverse of `days_of_digits`."""
    dates = pd.DatetimeIndex((np.rint(np.nan_to_num(days)).clip(-7e5, 2.9e6) * DAY).astype("M8[s]"))
    digits = dates.year.to_numpy(float) * 10_000 + dates.month.to_numpy() * 100
    return np.where(np.isnan(days), np.nan, digits + dates.day.to_numpy())


@dataclass(frozen=True, eq=False)
class Calendar:
    """A weight for each slot of time: the product of a weight for its class in each cycle."""

    axis: Axis
    span: tuple[float, float]  # the positions that it covers
    digits: str | None = None  # how whole numbers spell the times, if they do
    cycles: tuple[tuple[str, np.ndarray], ...] = ()

    @cached_property
    def slot(self) -> float:
        """The positions in a slot."""
        return max(1.0, _HALF_HOUR / self.axis.grid.step) if self.axis.unit == "s" else 1.0

    @cached_property
    def start(self) -> float:
        return self.span[0] // self.slot * self.slot - 0.5 * self.axis.whole

    @cached_property
    def weights(self) -> np.ndarray:
        """Of the slots from `start` to the end of the span."""
        return self.at(self._slots)

    @property
    def _slots(self) -> np.ndarray:
        count = int((self.span[1] - self.start) // self.slot) + 1
        return self.start + 0.5 * self.axis.whole + self.slot * np.arange(count)

    def at(self, x: np.ndarray) -> np.ndarray:
        """The weight at any positions."""
        is_real, classes = self._classes(x)
        weights = is_real.astype(float)
        for name, by_class in self.cycles:
            weights *= by_class[classes[name]]
        return weights.clip(CLOSED)

    def _classes(self, x: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Whether each position is a time, and its class in each cycle."""
        if self.digits == "HHMM":
            return x % 100 < 60, {}
        if self.digits:
            seconds = DAY * days_of_digits(x if self.digits == "YYYYMMDD" else 100 * x + 1)
        else:
            seconds = self.axis.grid.numbers(x) * (DAY if self.axis.unit == "D" else 1)
        # From the year 1 to 9999, which is as far as a time zone goes.
        times = pd.DatetimeIndex(
            np.floor(np.nan_to_num(seconds)).clip(-6.2e10, 2.5e11).astype("M8[s]")
        )
        if self.axis.zone and not self.axis.local:
            times = times.tz_localize("UTC").tz_convert(self.axis.zone).tz_localize(None)
        classes = {"month": times.month - 1}
        if self.digits != "YYYYMM":
            classes |= {"day": times.day * ~times.is_month_end, "weekday": times.day_of_week}
        if self.axis.unit == "s":
            classes["half hour"] = 2 * times.hour + times.minute // 30
        return ~np.isnan(seconds), {name: np.asarray(found) for name, found in classes.items()}

    @classmethod
    def find(cls, axis: Axis, x: np.ndarray, counts: np.ndarray) -> "Calendar | None":
        """The calendar of sorted positions with these counts, if they keep to one."""
        calendar = cls(axis, (float(x[0]), float(x[-1])), _spelling(axis, x))
        is_time = axis.extent.dtype.kind == "M" or calendar.digits
        if not is_time or len(x) < _FEWEST_VALUES or not calendar._is_small:
            return None
        is_real, all_classes = calendar._classes(calendar._slots)
        weights, classes = is_real.astype(float), calendar._classes(x)[1]
        per_day = {"YYYYMMDD": 10_000 / 365, "YYYYMM": 100 / 365}.get(
            calendar.digits or "", (DAY if axis.unit == "s" else 1) / axis.grid.step
        )
        while found := [
            (*_cycle(classes[name], counts, np.bincount(slots, weights, _CYCLES[name][0])), name)
            for name, slots in all_classes.items()
            if name not in dict(calendar.cycles) and x[-1] - x[0] >= _CYCLES[name][1] * per_day
        ]:
            nats, by_class, name = max(found, key=lambda cycle: cycle[0])
            if nats < _NATS:
                break
            weights *= by_class[all_classes[name]]
            calendar = replace(calendar, cycles=(*calendar.cycles, (name, by_class)))
        return calendar if calendar.cycles or calendar.digits else None

    @property
    def _is_small(self) -> bool:
        return self.slot % 1 == 0 and 0 <= (self.span[1] - self.span[0]) / self.slot < _MOST_SLOTS

    def to_json(self) -> dict[str, Any]:
        cycles = {name: weights.tolist() for name, weights in self.cycles}
        return {"span": list(self.span), "digits": self.digits, "cycles": cycles}

    @classmethod
    def from_json(cls, record: Any, axis: Axis) -> "Calendar":
        low, high = stored.array_field(record, "span", float, 2).tolist()
        digits, cycles = record.get("digits"), stored.field(record, "cycles", dict)
        stored.require(digits in (*_DIGITS,) or (digits is None and axis.unit), "'digits'")
        calendar = cls(axis, (low, high), digits)
        stored.require(abs(low) < 2**52 and calendar._is_small, "'span'")
        stored.require(cycles.keys() <= calendar._classes(np.zeros(1))[1].keys(), "'cycles'")
        weights = [stored.array_field(cycles, name, float, _CYCLES[name][0]) for name in cycles]
        stored.require(all(0 <= w.min() <= w.max() < 1e6 for w in weights), "'cycles'")
        return replace(calendar, cycles=tuple(zip(cycles, weights, strict=True)))


def _spelling(axis: Axis, x: np.ndarray) -> str | None:
    """How the numbers spell times, if more of them do than chance would allow."""
    if axis.unit or axis.origin or not axis.whole or axis.grid.step != 1:
        return None
    for digits, (least, most) in _DIGITS.items():
        if least <= x[0] and x[-1] <= most:
            calendar = Calendar(axis, (float(x[0]), float(x[-1])), digits)
            chance = np.mean(calendar.weights > CLOSED)
            is_real = calendar.at(x) > CLOSED
            if is_real.mean() > 0.99 and (
                digits == "YYYYMMDD" or chance ** len(x) < np.exp(-_NATS)
            ):
                return digits
    return None


def _cycle(classes: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> tuple[float, np.ndarray]:
    """The nats beyond chance that a cycle gains, and its weights, which average 1."""
    tally, expected = np.bincount(classes, counts, len(sizes)), sizes / sizes.sum() * counts.sum()
    is_possible, is_empty = expected > 0, (expected > 0) & (tally == 0)
    nats = scipy.special.xlogy(tally, tally / expected.clip(1e-300)).sum() - is_possible.sum()
    weights = np.where(is_possible, tally / expected.clip(1e-9), 1.0)
    # Classes that were not seen are together about as likely as those that were seen once.
    seen_once = np.count_nonzero((tally > 0) & (tally <= 1))
    weights[is_empty] = seen_once / expected[is_empty].sum().clip(1)
    return float(nats), weights.clip(max=1e5)
