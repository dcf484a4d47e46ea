"""Columns of numbers, dates and durations, with a density within each code.

A tail of scale s has the share (1 + d / s) ** -2 beyond the distance d. It falls slowly enough
that any float has a finite score, and fast enough to have a mean. A number on a grid has the
mass within half a step of it, and its density is that mass over the step.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xpc.io.values import Factorised, as_objects, require_finite
from xpc.schema import stored
from xpc.schema.axis import FARTHEST, Axis
from xpc.schema.binning import Bins, find_bins, find_sentinels, find_spikes
from xpc.schema.calendar import CLOSED
from xpc.schema.column import (
    COMPARISONS,
    Column,
    Label,
    Nesting,
    Selection,
    greatest,
    pick,
    weighted_means,
)
from xpc.schema.entities import LEAST_HOLDERS
from xpc.schema.grid import UNIT
from xpc.schema.grid_weights import GridWeights
from xpc.schema.lattice import Lattice
from xpc.schema.ranges import Parts, Ranges

_MIDDLE = 0.499  # of a weight: exactly half may fall between two open days


@dataclass(frozen=True, eq=False)
class NumericColumn(Column):
    name: Label
    axis: Axis
    bins: Bins
    weights: GridWeights
    zone: str | None = None
    lattice: Lattice | None = None

    @classmethod
    def fit(
        cls,
        name: Label,
        values: np.ndarray,
        counts: np.ndarray,
        zone: str | None,
        max_bins: int,
        holders: np.ndarray | None = None,
        sentinels: Any = slice(0),
    ) -> "NumericColumn":
        """`holders` are the entities that hold each value, if those have several rows.

        `sentinels` picks the values that are known to stand for a state.
        """
        axis = Axis.fit(values, zone).on_grid(values)
        x, index = np.unique(axis.positions(values), return_inverse=True)
        is_shared = holders is None or np.bincount(index, holders) >= LEAST_HOLDERS
        counts = np.bincount(index, counts)
        numbers = np.abs(x) + 0.5 if axis.unit else axis.grid.numbers(x)  # times have no odd digits
        is_sentinel = find_sentinels(x, counts, numbers, is_shared)
        is_sentinel |= np.isin(x, axis.positions(values[sentinels]))
        weights = GridWeights.find(axis, x[~is_sentinel], counts[~is_sentinel])
        if len(weights.periods) > 1:  # spikes tell round figures better, if they all repeat
            hours = GridWeights(True, calendar=weights.calendar)
            is_plain = ~(is_sentinel | (find_spikes(x, counts, hours) & is_shared))
            is_needed = len(GridWeights.find(axis, x[is_plain], counts[is_plain]).periods) > 1
            weights = weights if is_needed else hours
        bins = find_bins(x, counts, weights, max_bins, is_shared, is_sentinel)
        return cls(name, axis, bins, weights, zone)

    @property
    def cardinality(self) -> int:
        return len(self.bins.centres)

    @property
    def kind(self) -> str:
        return {"M": "date", "m": "duration"}.get(self.axis.extent.dtype.kind, "numeric")

    @cached_property
    def fine(self) -> "NumericColumn":
        return self if self.lattice is None else FineNumbers(self)

    @cached_property
    def nesting(self) -> Nesting:
        return self.fine.within if isinstance(self.fine, FineNumbers) else super().nesting

    def positions(self, cells: Factorised) -> np.ndarray:
        values = self.axis.read(cells)
        require_finite(values)
        x = self._snap(self.axis.positions(values))
        if self.axis.whole:
            return np.floor(x) if self.axis.unit else np.rint(x)
        return x

    def values_at(self, positions: np.ndarray) -> np.ndarray:
        return self.axis.values(np.where(np.isnan(positions), self._ordinary[0], positions))

    def encode(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes, logs = self._locate(positions)
        return codes, logs - np.log(self.axis.grid.step)

    @property
    def sentinels(self) -> np.ndarray:
        return self.bins.sentinels

    def _snap(self, x: np.ndarray) -> np.ndarray:
        """Move to a spike what differs from it only as a float32 or printed copy would."""
        spikes, span = self.bins.spikes, self.bins.edges[-1] - self.bins.edges[0]
        if not len(spikes):
            return x
        nearest = spikes[np.searchsorted(spikes[:-1] / 2 + spikes[1:] / 2, x)]
        is_close = np.abs(x - nearest) <= np.minimum(1e-7 * np.abs(nearest), 1e-4 * span)
        return np.where(is_close, nearest, x)

    @cached_property
    def _log_densities(self) -> np.ndarray:
        """Of each piece, and of each tail where it starts."""
        bins = self.bins
        widths = np.concatenate([bins.scales[:1] / 2, self._widths, bins.scales[1:] / 2])
        return np.log(bins.shares) - np.log(widths)

    @cached_property
    def _widths(self) -> np.ndarray:
        return self.weights.between(self.bins.edges[:-1], self.bins.edges[1:])

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bins = self.bins
        pieces = np.searchsorted(bins.edges, x, side="right") - (x == bins.edges[-1])
        codes, logs = bins.owners[pieces], self._log_densities[pieces]
        if not self.weights.is_even:
            is_inside = (pieces > 0) & (pieces < len(bins.edges))
            logs[is_inside] += np.log(self.weights.at(x[is_inside]))
        for side, outside in ((0, x < bins.edges[0]), (-1, x > bins.edges[-1])):
            if not outside.any():
                continue
            scale = bins.scales[side]
            stretched = scale + np.abs(x[outside] - bins.edges[side])
            logs[outside] -= 3 * (np.log(stretched) - np.log(scale))
            if self.axis.whole:
                logs[outside] -= 2 * np.log1p(-((0.5 / stretched) ** 2))
        if not len(bins.spikes):
            return codes, logs
        spikes = bins.spikes[:-1].searchsorted(x)
        at_spike = bins.spikes[spikes] == x
        codes[at_spike] = bins.spike_codes[spikes[at_spike]]
        logs[at_spike] = np.log(bins.spike_shares[spikes[at_spike]])
        return codes, logs

    def categories(self) -> np.ndarray:
        """The range of each code. A bin does not hold the spikes that lie within its range."""
        bins, inset = self.bins, 0.5 * self.axis.whole
        least, most = self.axis.positions(self.axis.extent)
        ends = np.empty((2, self.cardinality))
        for code in range(self.cardinality):
            at = np.flatnonzero(bins.owners[1:-1] == code)
            ends[:, code] = bins.edges[[at[0], at[-1] + 1]] if len(at) else bins.edges[[0, -1]]
        ends += [[inset], [-inset]]
        is_alone = ~np.isin(bins.spike_codes, bins.owners)
        ends[:, bins.spike_codes[is_alone]] = bins.spikes[is_alone]
        closed = self.axis.whole | (ends[0] == ends[1]) | (ends[1] >= most)
        values = (self.axis.values(np.clip(end, least, most)) for end in ends)
        if self.axis.extent.dtype == "M8[D]":  # an Interval takes Timestamps, but not dates
            values = (end.astype("M8[s]") for end in values)
        lows, highs = (as_objects(end, self.zone) for end in values)
        sides = np.where(closed, "both", "left").tolist()
        return np.fromiter(map(pd.Interval, lows, highs, sides), object)

    def expand(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    @property
    def centres(self) -> np.ndarray:
        """The position that each code fills a missing value with."""
        return self.bins.centres

    def best(self, probabilities: np.ndarray) -> np.ndarray:
        return self.likeliest_or_mean(probabilities @ self.fill_functions)

    @cached_property
    def fill_functions(self) -> np.ndarray:
        """`fill_terms` for each code. A sentinel that shares its code counts as ordinary."""
        centres, (codes, logs) = self.centres.copy(), self._locate(self.sentinels)
        centres[codes[logs > -0.1]] = self.sentinels[logs > -0.1]
        return self.fill_terms(centres)

    def fill_terms(self, x: np.ndarray) -> np.ndarray:
        """For each position: its place if it is ordinary, and whether it is each sentinel."""
        is_sentinel = np.equal.outer(x, self.sentinels)
        return np.column_stack([(x - self._middle) * ~is_sentinel.any(axis=1), is_sentinel])

    def mean_of(self, expectations: np.ndarray) -> np.ndarray:
        """The mean position, for expectations of `fill_terms`."""
        return expectations @ np.append(1, self.sentinels - self._middle) + self._middle

    @cached_property
    def _middle(self) -> float:
        """Positions count from here in a mean, so that its error is relative to the spread."""
        return float(np.median(self.bins.centres).clip(*self.bins.usual))

    def likeliest_or_mean(self, expectations: np.ndarray, is_computed: bool = False) -> np.ndarray:
        """The fills for expectations of `fill_terms`: the likeliest state, and no blend."""
        chances = expectations[:, 1:]
        ordinary = (1 - chances.sum(axis=1)).clip(1e-12)
        means = expectations[:, 0] / ordinary + self._middle
        if is_computed:  # which may lie beyond the range seen
            means = self.axis.rounded(means)
        else:
            means = self.nearest(means.clip(*self._ordinary))
        states = np.column_stack([ordinary, chances]).argmax(axis=1)
        return np.where(states == 0, means, np.append(0, self.sentinels)[states])

    def nearest(self, x: np.ndarray) -> np.ndarray:
        """The positions nearest to these that are on the grid, and like those that were seen."""
        x = self.within_observed(self.axis.rounded(x))
        usual = self.weights.usual_near(x.clip(*self._ordinary), *self._ordinary)
        return np.where(np.isin(x, self.bins.far_points), x, usual)

    @cached_property
    def _ordinary(self) -> np.ndarray:
        """The least and the greatest value that is neither wild nor a sentinel."""
        half = 0.5 * self.axis.whole
        return np.add(self.bins.usual, [half, -half]).clip(*self.axis.positions(self.axis.extent))

    def within_observed(self, x: np.ndarray) -> np.ndarray:
        """Positions beyond the ordinary values move to the end of these, but for far points."""
        return np.where(np.isin(x, self.bins.far_points), x, x.clip(*self._ordinary))

    def is_possible(self, positions: np.ndarray) -> np.ndarray:
        is_possible = (positions >= self.bins.bounds[0]) & (positions <= self.bins.bounds[1])
        if self.weights.calendar:
            is_possible &= self.weights.calendar.at(positions) > 1e3 * CLOSED
        return is_possible | np.isin(positions, self.bins.far_points)

    @property
    def _edges(self) -> np.ndarray:
        return self.bins.edges

    def parts(self, selection: Ranges | None, density: bool = True) -> Parts:
        """The selection, cut at the edges of pieces and at spikes."""
        bins = self.bins
        selection = selection or Ranges(self, np.empty(0), np.empty(0, bool), np.ones(1, bool))
        cuts = np.union1d(self._edges, np.append(selection.cuts, bins.spikes))
        cuts = np.concatenate([[-np.inf], cuts, [np.inf]])
        chosen = selection.just_above(cuts[:-1])
        low, high = cuts[:-1][chosen], cuts[1:][chosen]
        pieces = np.searchsorted(bins.edges, low, side="right")
        lower, tail = pieces == 0, (pieces == 0) | (pieces == len(bins.edges))
        near, far = np.where(lower, high, low), np.where(lower, low, high)
        side = np.where(lower, 0, -1)[tail]
        reach, fractions = np.zeros(len(low)), np.empty(len(low))
        reach[tail] = bins.scales[side] + np.abs(near[tail] - bins.edges[side])
        parts = Parts(bins.owners[pieces], fractions, near, far, np.where(lower, -reach, reach))
        fractions[tail] = (bins.scales[side] / reach[tail]) ** 2 * (1 - parts.ratios()[tail] ** 2)
        fractions[~tail] = (
            self.weights.between(low[~tail], high[~tail]) / self._widths[pieces[~tail] - 1]
        )
        parts = parts._replace(masses=fractions * bins.shares[pieces])

        points = bins.spikes[selection.contains(bins.spikes)]
        if density and not (len(low) or len(points)):
            points = selection.cuts[selection.at]
        codes, logs = NumericColumn._locate(self, points)
        exact = (codes, np.exp(np.minimum(logs, 700)), points, points, np.zeros(len(points)))
        return Parts(*map(np.append, parts, exact))

    def draw(
        self, codes: np.ndarray, rng: np.random.Generator, selection: Any = None
    ) -> np.ndarray:
        parts = self.parts(selection)
        chosen = pick(parts.owners, parts.masses, codes, rng)
        parts, uniform = Parts(*(part[chosen] for part in parts)), rng.random(len(codes))
        x = self.weights.place(
            parts.near, np.where(parts.reach == 0, parts.far, parts.near), uniform
        )
        with np.errstate(over="ignore"):
            beyond = parts.reach * ((1 - uniform * (1 - parts.ratios() ** 2)) ** -0.5 - 1)
            x = np.where((parts.reach == 0) & (parts.near < parts.far), x, parts.near + beyond)
            x = np.clip(x, -FARTHEST, FARTHEST)
        if self.axis.whole:
            ends = np.sort([parts.near, parts.far], axis=0)
            x = np.where(ends[0] < ends[1], np.clip(np.rint(x), ends[0] + 0.5, ends[1] - 0.5), x)
        # A draw from a tail moves to the end of the range seen, unless that is not selected.
        clipped = self.within_observed(x)
        return clipped if selection is None else np.where(selection.contains(clipped), clipped, x)

    def spike_heights(self) -> np.ndarray:
        # A spike is at least as narrow as the narrowest bin.
        heights = np.zeros(self.cardinality)
        spikes = np.setdiff1d(self.bins.spike_codes, self.bins.owners)
        heights[spikes] = np.delete(self.modes()[1], spikes).max(initial=-np.inf)
        return np.nan_to_num(heights, neginf=0)

    def modes(self) -> tuple[np.ndarray, np.ndarray]:
        bins = self.bins
        x = (bins.edges[:-1] + bins.edges[1:]) / 2
        x = np.where(np.isin(x, bins.spikes), (x + bins.edges[1:]) / 2, x)
        if not self.weights.is_even:
            x = self.weights.place(bins.edges[:-1], bins.edges[1:], _MIDDLE)
        if self.axis.whole:
            x = np.concatenate([np.rint(x), bins.edges[[0, -1]] + [-0.5, 0.5]])
            owners, logs = self._locate(x)
        else:
            x, owners = np.append(x, bins.spikes), np.append(bins.owners[1:-1], bins.spike_codes)
            logs = np.append(self._log_densities[1:-1], np.log(bins.spike_shares))
        top = greatest(owners, logs)
        return x[top], logs[top] - np.log(self.axis.grid.step)

    def entropies(self) -> np.ndarray:
        bins = self.bins
        surprises = -self._log_densities
        for side, direction in ((0, -1), (-1, 1)):
            # Far out, whole numbers have the entropy of the continuous tail.
            steps = 4096 if self.axis.whole else 0
            logs = self._locate(bins.edges[side] + direction * (np.arange(steps) + 0.5))[1]
            ratio = bins.scales[side] / (bins.scales[side] + steps)
            surprises[side] = ratio**2 * (surprises[side] + 1.5 - 3 * np.log(ratio))
            surprises[side] -= np.exp(logs) @ logs / bins.shares[side]
        terms = np.append(bins.shares * surprises, -bins.spike_shares * np.log(bins.spike_shares))
        within = np.bincount(np.append(bins.owners, bins.spike_codes), terms, self.cardinality)
        return within + np.log(self.axis.grid.step)

    def means(self, selection: Any = None) -> np.ndarray:
        parts = self.parts(selection)
        x = self.numbers_at(self._part_means(parts))
        return weighted_means(parts.owners, parts.masses, x, self.cardinality)

    def _part_means(self, parts: Parts) -> np.ndarray:
        x, is_inner = parts.means(self.axis.whole), parts.reach == 0
        x[is_inner] = self.weights.means(parts.near[is_inner], parts.far[is_inner])
        is_beyond = (x < self.bins.bounds[0]) | (x > self.bins.bounds[1])
        return np.where(is_beyond, self.within_observed(x), x)

    def numbers_at(self, positions: np.ndarray) -> np.ndarray:
        return self.axis.grid.numbers(positions) + float(self.axis.origin)

    def from_mean(self, mean: float) -> Any:
        return self.axis.from_mean(mean)

    def select_category(self, at: int | np.ndarray) -> Selection:
        cuts = np.union1d(self.bins.edges, self.bins.spikes)
        pieces = np.searchsorted(self.bins.edges, np.append(-np.inf, cuts), side="right")
        between = np.isin(self.bins.owners[pieces], at)
        at_cuts = between[1:] if self.axis.whole else np.isin(self._locate(cuts)[0], at)
        return Ranges(self, cuts, at_cuts, between)

    def _select(self, op: str, cells: Factorised) -> Selection:
        return self.bounded(self._compare(op, cells))

    def bounded(self, chosen: Ranges) -> Ranges:
        """What a Gaussian spills over a bound counts as the outermost value, as in draws."""
        for is_upper, (bound, end) in enumerate(zip(self.bins.bounds, self._ordinary, strict=True)):
            if abs(bound) < FARTHEST:
                at, sides = [is_upper and self.axis.whole], [not is_upper, is_upper]
                beyond = Ranges(self, np.array([bound]), np.array(at, bool), np.array(sides, bool))
                inside = ~(beyond & ~self._points(self.bins.far_points))
                chosen = ~(~chosen & inside) if chosen.contains(np.array(end)) else chosen & inside
        return chosen

    def _points(self, x: np.ndarray) -> Ranges:
        """The selection of sorted positions."""
        if not self.axis.whole:
            return Ranges(self, x, np.ones(len(x), bool), np.zeros(len(x) + 1, bool))
        cuts = np.union1d(x - 0.5, x + 0.5)
        at = np.isin(cuts, x - 0.5)
        return Ranges(self, cuts, at, np.append(False, at))

    def _compare(self, op: str, cells: Factorised) -> Ranges:
        values = self.axis.read(cells)
        x, firsts = np.unique(self._snap(self.axis.positions(values)), return_index=True)
        if op in COMPARISONS:
            below = op in ("<", "<=")
            at = np.array([not below if self.axis.whole else op in ("<=", ">=")])
            if self.axis.whole:
                x = np.floor(x) + 0.5 if op in ("<=", ">") else np.ceil(x) - 0.5
            return Ranges(self, x, at, np.array([below, not below]))
        # A number between the steps of a grid has no mass, but can be given by its density.
        is_between = self.axis.grid != UNIT and not (x == np.rint(x)).any()
        if not self.axis.whole or is_between:
            at, between = np.ones(len(x), bool), np.zeros(len(x) + 1, bool)
            return Ranges(self, x, at, between, dict(zip(x, values[firsts], strict=True)))
        return self._points(x[(x == np.rint(x)) & (np.abs(x) < 2**52)])

    def to_json(self) -> dict[str, Any]:
        lattice = None if self.lattice is None else self.lattice.to_json()
        parts = self.axis.to_json() | self.bins.to_json() | self.weights.to_json()
        return {"type": "numeric", **parts, "lattice": lattice}

    @classmethod
    def from_json(cls, name: Label, record: Any) -> "NumericColumn":
        axis = Axis.from_json(record)
        bins = Bins.from_json(record, axis.whole)
        least, most = axis.positions(axis.extent)
        stored.require(bins.edges[0] <= least <= most <= bins.edges[-1], "'extent'")
        column = cls(name, axis, bins, GridWeights.from_json(record, axis), axis.zone)
        if (lattice := stored.field(record, "lattice", dict, type(None))) is None:
            return column
        column = replace(column, lattice=Lattice.from_json(lattice, axis.whole))
        stored.require(column.is_nested, "lattice")
        return column

    @property
    def is_nested(self) -> bool:
        """Whether each fine code has values, all in one code."""
        codes, shares, _ = self.nesting
        totals = np.bincount(codes, shares, self.cardinality)
        return bool((shares > 0).all() and np.allclose(totals, 1, rtol=0, atol=1e-7))


class FineNumbers(NumericColumn):
    """A column's values in the codes of its lattice. Within each, they keep their proportions."""

    lattice: Lattice

    def __init__(self, coarse: NumericColumn) -> None:
        super().__init__(
            coarse.name, coarse.axis, coarse.bins, coarse.weights, coarse.zone, coarse.lattice
        )

    @property
    def cardinality(self) -> int:
        return self.lattice.size

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.union1d(self.bins.edges, self.lattice.edges)

    @cached_property
    def within(self) -> Nesting:
        """Where these codes lie in those of the bins."""
        parts = super().parts(None)
        fine, codes = self._owners(parts), np.zeros(self.cardinality, np.int64)
        codes[fine] = parts.owners
        return Nesting(codes, np.bincount(fine, parts.masses, len(codes)), self.lattice.steps)

    def _owners(self, parts: Parts) -> np.ndarray:
        low, high = np.minimum(parts.near, parts.far), np.maximum(parts.near, parts.far)
        is_point = high - low == self.axis.whole
        is_point |= low == high
        points = self.lattice.codes_at(np.where(is_point, low / 2 + high / 2, 0))
        return np.where(is_point, points, self.lattice.steps_at(low))

    def parts(self, selection: Ranges | None, density: bool = True) -> Parts:
        parts = super().parts(selection, density)
        owners = self._owners(parts)
        return parts._replace(owners=owners, masses=parts.masses / self.within.shares[owners])

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = self.lattice.codes_at(x)
        return codes, super()._locate(x)[1] - np.log(self.within.shares[codes])

    @cached_property
    def centres(self) -> np.ndarray:
        parts = self.parts(None)
        means = weighted_means(
            parts.owners, parts.masses, self._part_means(parts), self.cardinality
        )
        return means.clip(*self.bins.usual)

    def entropies(self) -> np.ndarray:
        # A step of a tail is narrow enough to count as even, and the rest has next to no mass.
        parts = self.parts(None)
        logs = self.encode(self.axis.rounded(parts.means(False)))[1]
        return np.bincount(parts.owners, -parts.masses * logs, self.cardinality)

    def modes(self) -> tuple[np.ndarray, np.ndarray]:
        parts = self.parts(None)
        x, is_inner = parts.means(self.axis.whole), parts.reach == 0
        x[is_inner] = self.weights.place(parts.near[is_inner], parts.far[is_inner], _MIDDLE)
        x = self.axis.rounded(x[greatest(parts.owners, parts.masses)])
        return x, self.encode(x)[1]
