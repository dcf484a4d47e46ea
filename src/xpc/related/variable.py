"""One variable given its context: it equals an anchor, or lies at a drawn distance from a base.

Anchors are the previous value and common constants. A base is another cell, such as the previous
value or the parent's date. Distances are measured in the column's own weights, so that calendars
and round figures hold, and each value owns an interval. So the probabilities add up to 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpc.related.gates import Gates
from xpc.rules.scales import Scale

_FLOAT_WIDTH = 1e-7  # of its column's range: what a number on no grid owns
_EXCEPTIONS = 1e-4  # the probability of a value that follows only its column
_NOTHING, _ATTEMPTS = 1e-6, 8  # a mass within rounding; draws until one is no anchor


class Context(NamedTuple):
    """What is known of some rows before a variable is drawn, as (lines, rows) arrays."""

    values: np.ndarray
    bins: np.ndarray
    scales: list[Scale | None]  # of the lines that hold cells
    is_label: np.ndarray


class Source(NamedTuple):
    """A line of the context, times a factor."""

    line: int
    factor: float = 1.0

    def positions(self, scale: Scale, context: Context, rows: np.ndarray) -> np.ndarray:
        other, values = context.scales[self.line], context.values[self.line, rows]
        if other is scale and self.factor == 1:
            return values
        assert other is not None
        numbers = other.numbers(values) * (self.factor * other.seconds / scale.seconds)
        return scale.positions(np.floor(numbers) if scale.seconds > other.seconds else numbers)


class Bound(NamedTuple):
    source: Source
    is_upper: bool
    margin: float  # in positions: 1 if the two are never equal


class Ruler:
    """Turns a column's positions into places on a line, where each value owns an interval."""

    def __init__(self, scale: Scale) -> None:
        self.ends, self.weights = scale.ends, None
        self.is_whole = not scale.axis or scale.axis.whole
        if scale.axis:
            usual = np.add(scale.column.bins.usual, [0.5, -0.5] if self.is_whole else 0)
            self.ends = usual.clip(*scale.ends)
            self.weights = None if scale.column.weights.is_even else scale.column.weights
        self.half = 0.5 if self.is_whole else _FLOAT_WIDTH * (np.ptp(self.ends) or 1) / 2

    def interval(self, x: np.ndarray) -> np.ndarray:
        ends = np.array([x - self.half, x + self.half])
        return ends if self.weights is None else self.weights.below(np.nan_to_num(ends)) + 0 * ends

    def position(self, places: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        if self.weights is not None:
            places = self.weights.inverse(places, low - self.half, high + self.half)
        return (np.rint(places) if self.is_whole else places).clip(low, high)


@dataclass(frozen=True, eq=False)
class Part:
    """The distribution in those rows that have its base, and if it `needs` one, that line too."""

    base: Source | None
    needs: int | None
    edges: np.ndarray  # of the bins of distance. The symbols are the anchors, then these bins.
    gates: Gates

    def below(self, leaves: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """The probability of the anchors and of all less than each distance."""
        places = np.interp(distances, self.edges, np.arange(len(self.edges)))
        bins, first = np.minimum(places, len(self.edges) - 2).astype(np.intp), self.anchors
        low, high = (self.gates.below[leaves, first + bins + k].astype(float) for k in (0, 1))
        return low + (high - low) * (places - bins)

    def distances(self, leaves: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The inverse of `below`."""
        table = self.gates.below[leaves, self.anchors :]
        bins = (table[:, 1:-1] < levels[:, None]).sum(axis=1)
        low, high = (table[np.arange(len(bins)), bins + k] for k in (0, 1))
        share = ((levels - low) / np.maximum(high - low, 1e-30)).clip(1e-9, 1 - 1e-9)
        return self.edges[bins] + share * np.diff(self.edges)[bins]

    @property
    def anchors(self) -> int:
        return self.gates.symbols - len(self.edges) + 1


def origins(base: Source | None, scale: Scale, context: Context, rows: np.ndarray) -> np.ndarray:
    """The place from which each row's distance counts; NaN if it lacks the base."""
    if base is None:
        return np.zeros(len(rows))
    return Ruler(scale).interval(base.positions(scale, context, rows)).mean(axis=0)


@dataclass(frozen=True, eq=False)
class Variable:
    scale: Scale
    anchor_lines: tuple[int, ...]
    constants: np.ndarray  # further anchors
    bounds: tuple[Bound, ...]
    shares: np.ndarray  # of the column's codes
    parts: tuple[Part, ...] = ()  # the last takes any row

    def anchors(self, context: Context, rows: np.ndarray) -> np.ndarray:
        """(anchors, rows) positions; NaN for one that repeats an earlier one."""
        lines = context.values[np.array(self.anchor_lines, int)[:, None], rows]
        found = np.vstack([lines, self.constants[:, None].repeat(len(rows), axis=1)])
        for at in range(1, len(found)):
            found[at, (found[:at] == found[at]).any(axis=0)] = np.nan
        return found

    def _choices(
        self, context: Context, rows: np.ndarray, ends: np.ndarray | None
    ) -> list["_Choice"]:
        found, open_rows = [], np.arange(len(rows))
        for part in self.parts:
            origin = origins(part.base, self.scale, context, rows[open_rows])
            needed = 0 if part.needs is None else context.values[part.needs, rows[open_rows]]
            is_taken = ~np.isnan(origin + needed)
            if len(at := open_rows[is_taken]):
                found.append(_Choice(self, part, context, rows, at, origin[is_taken], ends))
            if not len(open_rows := open_rows[~is_taken]):
                break
        return found

    def log_chances(self, context: Context, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The log probability of each row's position."""
        chances, ruler = np.zeros(len(rows)), Ruler(self.scale)
        for choice in self._choices(context, rows, None):
            trees, own = range(len(choice.part.gates.roots)), x[choice.at]
            chances[choice.at] = np.mean([choice.chances(tree, own) for tree in trees], axis=0)
        codes, within = self.scale.column.encode(x)
        exceptions = _EXCEPTIONS * self.shares[codes] * 2 * ruler.half
        alone = np.log(exceptions) + within + self.scale.log_width
        with np.errstate(divide="ignore"):
            return np.logaddexp(np.log((1 - _EXCEPTIONS) * chances), alone)

    def draw(
        self, context: Context, rows: np.ndarray, ends: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """A position for each row, within `ends` if they are given."""
        found = np.empty(len(rows))
        for choice in self._choices(context, rows, ends):
            found[choice.at] = choice.draw(rng)
        return found


class _Choice:
    """What is open to the rows of one part."""

    def __init__(
        self,
        variable: Variable,
        part: Part,
        context: Context,
        rows: np.ndarray,
        at: np.ndarray,
        origin: np.ndarray,
        ends: np.ndarray | None,
    ) -> None:
        self.part, self.bins, self.origin = part, context.bins, origin
        self.at, self.rows = at, rows[at]
        self.ruler = ruler = Ruler(scale := variable.scale)
        least, most = ruler.ends if ends is None else ends.clip(*ruler.ends)
        limits = np.array([[least], [most]]).repeat(len(at), axis=1)
        for source, is_upper, margin in variable.bounds:
            found = source.positions(scale, context, self.rows) + (-margin if is_upper else margin)
            limits[int(is_upper)] = (np.fmin if is_upper else np.fmax)(limits[int(is_upper)], found)
        self.low = limits[0].clip(least, most)
        self.high = np.maximum(limits[1], self.low)
        anchors = variable.anchors(context, self.rows)
        self.is_inside = (anchors >= self.low) & (anchors <= self.high)
        is_state = np.isin(anchors, scale.column.sentinels)
        self.anchors = np.where(self.is_inside | is_state, anchors, np.nan)
        self.span = np.array([ruler.interval(self.low)[0], ruler.interval(self.high)[1]]) - origin

    def _mass(self, leaves: np.ndarray, x: np.ndarray) -> np.ndarray:
        below = self.part.below(leaves, self.ruler.interval(x) - self.origin)
        return (below[1] - below[0]).clip(0)

    def _weights(self, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each anchor and then of the other values; the mass of those; the span's levels."""
        levels, table = self.part.below(leaves, self.span), self.part.gates.below
        mass = levels[1] - levels[0]
        for anchor, is_inside in zip(self.anchors, self.is_inside, strict=True):
            mass = mass - is_inside * self._mass(leaves, np.where(is_inside, anchor, self.low))
        ends = table[leaves[:, None], [*range(len(self.anchors) + 1), -1]]
        weights = np.diff(ends).T.astype(float)
        weights *= np.vstack([~np.isnan(self.anchors), mass > _NOTHING * weights[-1] + 1e-12])
        return weights / weights.sum(axis=0).clip(1e-300), mass, levels

    def chances(self, tree: int, x: np.ndarray) -> np.ndarray:
        leaves = self.part.gates.leaves(self.bins, self.rows, tree)
        (weights, mass, _), is_anchor = self._weights(leaves), self.anchors == x
        is_inside = (x >= self.low) & (x <= self.high)
        other = weights[-1] * self._mass(leaves, x) / mass.clip(1e-300) * is_inside
        found = np.where(is_anchor.any(axis=0), (weights[:-1] * is_anchor).sum(axis=0), other)
        # Where the bounds leave nothing that was seen, any value within them will do.
        low, high = self.ruler.interval(x)
        even = (high - low) / (self.span[1] - self.span[0]).clip(1e-300)
        return np.where(weights.any(axis=0), found, even * is_inside)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        gates, count = self.part.gates, len(self.rows)
        leaves = gates.leaves(self.bins, self.rows, rng.integers(len(gates.roots), size=count))
        weights, _, levels = self._weights(leaves)
        chosen = (np.cumsum(weights[:-1], axis=0) <= rng.random(count)).sum(axis=0)
        x = np.vstack([self.anchors, self.low])[chosen, np.arange(count)]
        rows, is_even = np.flatnonzero(chosen == len(self.anchors)), weights.sum(axis=0) == 0
        for _ in range(_ATTEMPTS):
            if not len(rows):
                break
            share = rng.random(len(rows))
            (first, last), (start, end) = levels[:, rows], self.span[:, rows]
            distances = self.part.distances(leaves[rows], first + share * (last - first))
            distances = np.where(is_even[rows], start + share * (end - start), distances)
            places = distances + self.origin[rows]
            x[rows] = self.ruler.position(places, self.low[rows], self.high[rows])
            rows = rows[(self.anchors[:, rows] == x[rows]).any(axis=0) & ~is_even[rows]]
        return x
