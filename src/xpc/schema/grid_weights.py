"""How much likelier some values are than their neighbours: round figures, and open hours.

Within a piece of a bin, a value's probability follows its weight. Widths are then measured in
weight, and everything else stays as it is for an even column.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from xpc.schema import stored
from xpc.schema.axis import Axis
from xpc.schema.calendar import CLOSED, DAY, Calendar

_FEWEST_VALUES, _NATS = 10, 15
_LEAST_EXCESS, _FEWEST_PERIODS = 1.5, 4
_ROUND_SECONDS = (60, 300, 900, 1800, 3600, DAY)
_MEAN_LEVELS = (np.arange(8)[:, None] + 0.5) / 8


@dataclass(frozen=True, eq=False)
class GridWeights:
    whole: bool
    # Each period divides the next. A position has the weight of the last one that divides it.
    periods: tuple[int, ...] = (1,)
    weights: tuple[float, ...] = (1.0,)
    calendar: Calendar | None = None

    @property
    def is_even(self) -> bool:
        return self.periods == (1,) and self.calendar is None

    def at(self, x: np.ndarray) -> np.ndarray:
        """The weight of each position."""
        weights = np.full(np.shape(x), self.weights[0])
        for period, weight in zip(self.periods[1:], self.weights[1:], strict=True):
            weights[x % period == 0] = weight
        return weights * self.calendar.weights[self._slots(x)] if self.calendar else weights

    def below(self, x: np.ndarray) -> np.ndarray:
        """The weight of all that lies below each place, counted from some fixed place."""
        if self.calendar is None:
            return self._round_below(x)
        slots = self._slots(x)
        within = self._round_below(x) - self._round_below(self._slot_starts[slots])
        return self._below_slots[slots] + self.calendar.weights[slots] * within

    def between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The width of each stretch, in weight."""
        if self.is_even:
            return high - low
        return np.maximum(self.below(high) - self.below(low), CLOSED**2 * (high - low))

    def place(self, low: np.ndarray, high: np.ndarray, share: Any) -> np.ndarray:
        """The place in each stretch that has this share of its weight below it."""
        if self.is_even:
            return low + (high - low) * share
        found = self.inverse(self.below(low) + self.between(low, high) * share, low, high)
        return np.where(low < high, found, low)

    def inverse(self, weight: np.ndarray, low: Any, high: Any) -> np.ndarray:
        """The places from `low` to `high` that have so much weight below them, by bisection."""
        for _ in range(min(60, int(np.log2(np.max(high - low, initial=1))) + 24 - 22 * self.whole)):
            middle = low / 2 + high / 2
            middle = np.floor(middle) + 0.5 if self.whole else middle
            is_low = self.below(middle) < weight
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        return high - 0.5 if self.whole else low / 2 + high / 2

    def means(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The mean place in each stretch."""
        if self.is_even:
            return low / 2 + high / 2
        return np.where(low < high, self.place(low, high, _MEAN_LEVELS).mean(axis=0), low)

    def usual_near(self, x: np.ndarray, low: float, high: float) -> np.ndarray:
        """The positions nearest to x whose weight is not far under the mean, such as weekdays."""
        if self.is_even or low >= high:
            return x
        half, weight = 0.5 * self.whole, self.below(x)
        reach = self.between(np.array(low - half), np.array(high + half)) / (high - low) / 8
        down, up = (
            self.inverse(weight + side, low - half, high + half) for side in (-reach, reach)
        )
        nearest = np.where(x - down <= up - x, down, up).clip(low, high)
        return np.where(self.at(x) >= reach, x, nearest)

    def _round_below(self, x: np.ndarray) -> np.ndarray:
        if len(self.periods) == 1:
            return x
        excess = np.diff(self.weights, prepend=0)
        origin = self.calendar.start // self.periods[-1] * self.periods[-1] if self.calendar else 0
        terms = zip(self.periods, excess, strict=True)
        return np.sum([more * np.floor((x - origin) / period) for period, more in terms], axis=0)

    def _slots(self, x: np.ndarray) -> np.ndarray:
        """Beyond the calendar's span, its outer slots go on."""
        assert self.calendar is not None
        slots = (x - self.calendar.start) // self.calendar.slot
        return np.clip(slots, 0, len(self.calendar.weights) - 1).astype(np.intp)

    @cached_property
    def _slot_starts(self) -> np.ndarray:
        assert self.calendar is not None
        return self.calendar.start + self.calendar.slot * np.arange(len(self.calendar.weights) + 1)

    @cached_property
    def _below_slots(self) -> np.ndarray:
        assert self.calendar is not None
        widths = np.diff(self._round_below(self._slot_starts))
        return np.append(0, np.cumsum(self.calendar.weights * widths))

    @classmethod
    def find(cls, axis: Axis, x: np.ndarray, counts: np.ndarray) -> "GridWeights":
        """The weights of sorted, distinct positions."""
        if len(x) < _FEWEST_VALUES or np.abs(x).max() >= 2**51:
            return cls(axis.whole)
        # One heavy value, such as 0, is a spike and no habit.
        counts = counts / max(1.0, counts.min())
        counts = counts.clip(max=np.sort(counts)[-_FEWEST_VALUES // 2])
        calendar = Calendar.find(axis, x, counts.clip(max=np.quantile(counts, 0.9)))
        if not axis.whole or axis.origin or (calendar and calendar.digits):
            return cls(axis.whole, calendar=calendar)
        return cls(True, *_round_figures(x, counts, _periods(axis, calendar)), calendar)

    def to_json(self) -> dict[str, Any]:
        calendar = self.calendar and self.calendar.to_json()
        return {"periods": list(self.periods), "weights": list(self.weights), "calendar": calendar}

    @classmethod
    def from_json(cls, record: Any, axis: Axis) -> "GridWeights":
        periods = stored.array_field(record, "periods", np.int64)
        weights = stored.array_field(record, "weights", float, len(periods))
        stored.require(0 < len(periods) <= 1 + 40 * axis.whole and periods[0] == 1, "'periods'")
        stored.require(
            (np.diff(periods) > 0).all() and not (periods[1:] % periods[:-1]).any(), "'periods'"
        )
        stored.require(CLOSED <= weights.min() <= weights.max() < 2**52, "'weights'")
        stored.require(len(periods) > 1 or weights[0] == 1, "'weights'")
        calendar = stored.field(record, "calendar", dict, type(None))
        calendar = None if calendar is None else Calendar.from_json(calendar, axis)
        return cls(axis.whole, tuple(periods.tolist()), tuple(weights.tolist()), calendar)


def _periods(axis: Axis, calendar: Calendar | None) -> list[int]:
    """The round figures that there could be, in steps of the grid."""
    figures = [first * 10**power for power in range(15) for first in (1, 5)]
    if axis.unit:  # a calendar has weights for half hours itself
        has_hours = calendar is not None and "half hour" in dict(calendar.cycles)
        seconds = _ROUND_SECONDS[: 4 if has_hours else None] if axis.unit == "s" else ()
        figures = [figure * 10**axis.grid.decimals for figure in (1, *seconds)]
    multiple = axis.grid.multiple
    return [
        figure // multiple for figure in figures if figure % multiple == 0 and figure > multiple
    ]


def _round_figures(
    x: np.ndarray, counts: np.ndarray, candidates: list[int]
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The periods whose multiples are commoner than chance, and weights that average 1."""
    # The first few values of a skewed column hold most rows, and 0 divides by everything.
    periods, shares = [1], [1.0]
    for period in candidates:
        is_among = (x % periods[-1] == 0) & (np.abs(x) >= period / 2)
        is_round, rows = is_among & (x % period == 0), counts[is_among].sum()
        if np.count_nonzero(is_round) < _FEWEST_PERIODS:
            continue
        share, chance = counts[is_round].sum() / rows, periods[-1] / period
        nats = rows * (
            scipy.special.xlogy(share, share / chance)
            + scipy.special.xlogy(1 - share, (1 - share) / (1 - chance))
        )
        if nats > _NATS and share / chance > _LEAST_EXCESS * (1 - share) / (1 - chance):
            periods.append(period)
            shares.append(shares[-1] * share)
    masses, chances = (-np.diff([*levels, 0]) for levels in (shares, 1 / np.array(periods)))
    return tuple(periods), tuple((masses / chances).clip(CLOSED).tolist())
