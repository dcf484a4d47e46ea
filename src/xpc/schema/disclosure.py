"""The values of a column that too few entities hold for a synthetic table to show them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpc.schema import stored
from xpc.schema.axis import FARTHEST
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.column import Column
from xpc.schema.entities import LEAST_HOLDERS
from xpc.schema.numeric import NumericColumn


@dataclass(frozen=True, eq=False)
class Disclosure:
    """In positions: those of labels among the column's values, or of numbers on its axis."""

    rare: np.ndarray  # sorted
    # For numbers: the least that may be shown, two inner marks, and the greatest. A number beyond
    # a bound moves to between that and the mark beside it. Each is a mean of five entities.
    bounds: np.ndarray | None = None
    rare_share: float = 0.0  # of the rows, for labels

    def hides(self, positions: np.ndarray) -> np.ndarray:
        """A mask of the cells that may not be shown."""
        is_rare = np.isin(positions, self.rare)
        if self.bounds is None:
            return is_rare
        return is_rare | (positions < self.bounds[0]) | (positions > self.bounds[-1])

    def moved(self, column: Any, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The cells of an ordered column, with those that may not be shown at a value nearby."""
        rows, moved = np.flatnonzero(self.hides(positions)), positions.copy()
        if self.bounds is not None:
            is_high = positions[rows] > self.bounds[1] / 2 + self.bounds[2] / 2
            start, end = self.bounds[np.where(is_high, [[2], [3]], [[0], [1]])]
            half = 0.5 * column.axis.whole
            start, end = (np.ceil(start), np.floor(end)) if half else (start, end)
            found = column.weights.place(start - half, end + half, rng.random(len(rows)))
            found = column.nearest(found) if not column.weights.is_even else found
            moved[rows] = (np.rint(found) if half else found).clip(*self.bounds[[0, -1]])
        elif len(common := np.setdiff1d(np.arange(len(column.values)), self.rare)):
            moved[rows] = common[np.searchsorted(common[1:] + common[:-1], 2 * positions[rows])]
        return moved

    def to_json(self) -> dict[str, Any]:
        bounds = None if self.bounds is None else self.bounds.tolist()
        return {"rare": self.rare.tolist(), "bounds": bounds, "rare_share": self.rare_share}

    @classmethod
    def from_json(cls, record: Any, column: Any) -> "Disclosure":
        rare, share = stored.array_field(record, "rare", float), record.get("rare_share")
        stored.require(isinstance(share, float) and 0 <= share <= 1, "'rare_share'")
        if isinstance(column, CategoricalColumn):
            stored.require(np.isin(rare, np.arange(len(column.values))).all(), "'rare'")
            return cls(rare, None, share)
        bounds = stored.array_field(record, "bounds", float, 4)
        stored.require((np.abs(bounds) <= FARTHEST).all() and bounds[0] <= bounds[3], "'bounds'")
        return cls(rare, bounds)


def find_disclosure(
    column: Column, values: np.ndarray, counts: np.ndarray, holders: np.ndarray, ends: np.ndarray
) -> Disclosure | None:
    """What to hide of a column, if anything. Its sorted values have these rows and entities.

    `ends` has for each value the entities whose least it is, and those whose greatest.
    """
    is_rare = holders < LEAST_HOLDERS
    if isinstance(column, NumericColumn):
        positions = column.axis.positions(values)
        # A wild value has a mass of its own, and would be drawn exactly.
        is_rare &= np.isin(positions, column.bins.far_points)
        bounds = _bounds(positions[~is_rare], ends[:, ~is_rare], column.axis.whole)
        return Disclosure(positions[is_rare], bounds)
    if column.kind == "binary" or not is_rare.any():  # both values are possible in any table
        return None
    share = float(counts[is_rare].sum() / counts.sum())
    if values.dtype != object and share > 0.5:  # a few rows of a quantity, rather than labels
        positions = np.arange(len(values), dtype=float)
        low, *_, high = _bounds(positions, ends, True)
        is_rare = (positions < low) | (positions > high)
    return Disclosure(np.flatnonzero(is_rare).astype(float), None, share)


def _bounds(positions: np.ndarray, ends: np.ndarray, whole: bool) -> np.ndarray:
    """The means of the five most extreme entities on each side, and of the next five."""
    lowest, highest = _outermost(positions, ends[0]), _outermost(positions[::-1], ends[1, ::-1])
    fifths = lowest[LEAST_HOLDERS - 1], highest[LEAST_HOLDERS - 1]
    # One far value would carry the mean far, and so tell its size.
    reach = abs(fifths[1] - fifths[0])
    (low, inner_low), (high, inner_high) = (
        fifth + ((side - fifth).clip(-reach, reach) / LEAST_HOLDERS).reshape(2, -1).sum(axis=1)
        for side, fifth in zip((lowest, highest), fifths, strict=True)
    )
    if whole:
        low, high = np.ceil(low), np.floor(high)
    if low > high:  # of five entities or fewer
        low = high = np.rint(low / 2 + high / 2) if whole else low / 2 + high / 2
    return np.array([low, inner_low, inner_high, high]).clip(low, high)


def _outermost(positions: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """The first ten entities' positions. Where there are fewer, the last stands for the others."""
    ranks = np.searchsorted(np.cumsum(entities), np.arange(2 * LEAST_HOLDERS) + 0.5)
    return positions[ranks.clip(max=len(positions) - 1)]
