"""Columns of numbers, dates and durations, with a density within each code.

A tail of scale s has the share (1 + d / s) ** -2 beyond the distance d. It falls slowly enough
that any float has a finite score, and fast enough to have a mean. A number on a grid has the
mass within half a step of it, and its density is that mass over the step.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xpc.columns import stored
from xpc.columns.axis import FARTHEST, Axis
from xpc.columns.binning import Bins, find_bins
from xpc.columns.column import COMPARISONS, Column, Label, Selection, greatest, pick, weighted_means
from xpc.columns.grid import UNIT
from xpc.io.values import Factorised, as_objects, require_finite


class _Parts(NamedTuple):
    """Stretches that each lie within one piece or tail, and points, whose ends are equal."""

    owners: np.ndarray
    masses: np.ndarray
    near: np.ndarray  # the lower end; in a tail, the end nearer to the pieces
    far: np.ndarray
    reach: np.ndarray  # in a tail, the scale of what lies beyond `near`, with its sign; else 0

    def ratios(self) -> np.ndarray:
        """The root of the share of a tail beyond `near` that lies beyond `far` too."""
        reach = np.abs(self.reach) + (self.reach == 0)
        return reach / (reach + np.abs(self.far - self.near))


@dataclass(frozen=True, eq=False)
class NumericColumn(Column):
    name: Label
    axis: Axis
    bins: Bins
    zone: str | None = None

    @classmethod
    def fit(
        cls, name: Label, values: np.ndarray, counts: np.ndarray, zone: str | None, max_bins: int
    ) -> "NumericColumn":
        axis = Axis.fit(values, zone).on_grid(values)
        x, index = np.unique(axis.positions(values), return_inverse=True)
        return cls(name, axis, find_bins(x, np.bincount(index, counts), axis.whole, max_bins), zone)

    @property
    def cardinality(self) -> int:
        return len(self.bins.centres)

    @property
    def kind(self) -> str:
        return {"M": "date", "m": "duration"}.get(self.axis.extent.dtype.kind, "numeric")

    def encode(self, cells: Factorised) -> tuple[np.ndarray, np.ndarray]:
        values = self.axis.read(cells)
        require_finite(values)
        x = self._snap(self.axis.positions(values))
        if self.axis.whole:
            x = np.floor(x) if self.axis.unit else np.rint(x)
        codes, logs = self._locate(x)
        return codes, logs - np.log(self.axis.grid.step)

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
        widths = np.concatenate([bins.scales[:1] / 2, np.diff(bins.edges), bins.scales[1:] / 2])
        return np.log(bins.shares) - np.log(widths)

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bins = self.bins
        pieces = np.searchsorted(bins.edges, x, side="right") - (x == bins.edges[-1])
        codes, logs = bins.owners[pieces], self._log_densities[pieces]
        for side, outside in ((0, x < bins.edges[0]), (-1, x > bins.edges[-1])):
            scale = bins.scales[side]
            stretched = scale + np.abs(x[outside] - bins.edges[side])
            logs[outside] -= 3 * (np.log(stretched) - np.log(scale))
            if self.axis.whole:
                logs[outside] -= 2 * np.log1p(-((0.5 / stretched) ** 2))
        at_spike = np.isin(x, bins.spikes)
        spikes = np.searchsorted(bins.spikes, x[at_spike])
        codes[at_spike], logs[at_spike] = (
            bins.spike_codes[spikes],
            np.log(bins.spike_shares[spikes]),
        )
        return codes, logs

    def categories(self) -> np.ndarray:
        """The range of each code. A bin does not hold the spikes that lie within its range."""
        import pandas as pd

        bins, inset = self.bins, 0.5 * self.axis.whole
        least, most = self.axis.positions(self.axis.extent)
        ends = np.empty((2, self.cardinality))
        for code in range(self.cardinality):
            own = np.flatnonzero(bins.owners[1:-1] == code)
            ends[:, code] = bins.edges[[own[0], own[-1] + 1]] if len(own) else bins.edges[[0, -1]]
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

    def best(self, probabilities: np.ndarray) -> np.ndarray:
        means = self._clip(probabilities @ self.bins.centres)
        return self.axis.values(np.rint(means) if self.axis.whole else means)

    def _clip(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, *self.axis.positions(self.axis.extent))

    def parts(self, selection: "Ranges | None", density: bool = True) -> _Parts:
        """The selection, cut at the edges of pieces."""
        bins = self.bins
        selection = selection or Ranges(self, np.empty(0), np.empty(0, bool), np.ones(1, bool))
        cuts = np.concatenate([[-np.inf], np.union1d(bins.edges, selection.cuts), [np.inf]])
        chosen = selection.just_above(cuts[:-1])
        low, high = cuts[:-1][chosen], cuts[1:][chosen]
        pieces = np.searchsorted(bins.edges, low, side="right")
        lower, tail = pieces == 0, (pieces == 0) | (pieces == len(bins.edges))
        near, far = np.where(lower, high, low), np.where(lower, low, high)
        side = np.where(lower, 0, -1)[tail]
        reach, fractions = np.zeros(len(low)), np.empty(len(low))
        reach[tail] = bins.scales[side] + np.abs(near[tail] - bins.edges[side])
        parts = _Parts(bins.owners[pieces], fractions, near, far, np.where(lower, -reach, reach))
        fractions[tail] = (bins.scales[side] / reach[tail]) ** 2 * (1 - parts.ratios()[tail] ** 2)
        fractions[~tail] = (high - low)[~tail] / np.diff(bins.edges)[pieces[~tail] - 1]
        parts = parts._replace(masses=fractions * bins.shares[pieces])

        points = bins.spikes[selection.contains(bins.spikes)]
        if density and not (len(low) or len(points)):
            points = selection.cuts[selection.at]
        codes, logs = self._locate(points)
        exact = (codes, np.exp(np.minimum(logs, 700)), points, points, np.zeros(len(points)))
        return _Parts(*map(np.append, parts, exact))

    def draw(
        self, codes: np.ndarray, rng: np.random.Generator, selection: Any = None
    ) -> np.ndarray:
        parts = self.parts(selection)
        chosen = pick(parts.owners, parts.masses, codes, rng)
        parts, uniform = _Parts(*(part[chosen] for part in parts)), rng.random(len(codes))
        stretch = np.where(parts.reach == 0, parts.far - parts.near, 0) * uniform
        with np.errstate(over="ignore"):
            beyond = parts.reach * ((1 - uniform * (1 - parts.ratios() ** 2)) ** -0.5 - 1)
            x = np.clip(parts.near + stretch + beyond, -FARTHEST, FARTHEST)
        if self.axis.whole:
            ends = np.sort([parts.near, parts.far], axis=0)
            x = np.where(ends[0] < ends[1], np.clip(np.rint(x), ends[0] + 0.5, ends[1] - 0.5), x)
        # A draw from a tail moves to the end of the range seen, unless that is not selected.
        seen = self._clip(x)
        return self.axis.values(np.where(selection.contains(seen), seen, x) if selection else seen)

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
        if self.axis.whole:
            x = np.concatenate([np.rint(x), bins.edges[[0, -1]] + [-0.5, 0.5]])
            owners, logs = self._locate(x)
        else:
            x, owners = np.append(x, bins.spikes), np.append(bins.owners[1:-1], bins.spike_codes)
            logs = np.append(self._log_densities[1:-1], np.log(bins.spike_shares))
        top = greatest(owners, logs)
        return self.axis.values(x[top]), logs[top] - np.log(self.axis.grid.step)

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
        ratios = parts.ratios()
        x = np.where(parts.reach == 0, parts.near / 2 + parts.far / 2, parts.near)
        x += parts.reach * ((1 - ratios) / (1 + ratios))
        if self.axis.whole:
            x += np.sign(parts.reach) * _rounding_shift(parts)
        x = self.axis.grid.numbers(x) + float(self.axis.origin)
        return weighted_means(parts.owners, parts.masses, x, self.cardinality)

    def from_mean(self, mean: float) -> Any:
        return self.axis.from_mean(mean)

    def _select(self, op: str, cells: Factorised) -> Selection:
        x = np.unique(self._snap(self.axis.positions(self.axis.read(cells))))
        if op in COMPARISONS:
            below = op in ("<", "<=")
            at = np.array([not below if self.axis.whole else op in ("<=", ">=")])
            if self.axis.whole:
                x = np.floor(x) + 0.5 if op in ("<=", ">") else np.ceil(x) - 0.5
            return Ranges(self, x, at, np.array([below, not below]))
        # A number between the steps of a grid has no mass, but can be given by its density.
        is_between = self.axis.grid != UNIT and not (x == np.rint(x)).any()
        if not self.axis.whole or is_between:
            return Ranges(self, x, np.ones(len(x), bool), np.zeros(len(x) + 1, bool))
        x = x[(x == np.rint(x)) & (np.abs(x) < 2**52)]
        cuts = np.union1d(x - 0.5, x + 0.5)
        at = np.isin(cuts, x - 0.5)
        return Ranges(self, cuts, at, np.append(False, at))

    def to_json(self) -> dict[str, Any]:
        return {"type": "numeric", **self.axis.to_json(), **self.bins.to_json()}

    @classmethod
    def from_json(cls, name: Label, record: Any) -> "NumericColumn":
        axis = Axis.from_json(record)
        bins = Bins.from_json(record, axis.whole)
        least, most = axis.positions(axis.extent)
        stored.require(bins.edges[0] <= least <= most <= bins.edges[-1], "'extent'")
        return cls(name, axis, bins, axis.zone)


def _rounding_shift(parts: _Parts) -> np.ndarray:
    """How much further out the mean of a stretch of tail lies once its values are rounded."""
    from scipy.special import zeta

    # The shift falls as 1 / reach, so beyond a million it is lost in the error of the sums.
    near = np.clip(np.abs(parts.reach), 1, 1e6)
    far = near + np.minimum(np.abs(parts.far - parts.near), 1e12).clip(1)
    sums = zeta(2, near) - zeta(2, far) - (1 / near - 1 / far)
    shift = near**2 * sums / (1 - (near / far) ** 2) - 0.5
    return np.where(np.abs(parts.reach) < 1e4, shift, 0.0)


@dataclass(frozen=True, eq=False)
class Ranges(Selection):
    """A set of positions. Among whole numbers, a cut goes with what lies above it."""

    column: NumericColumn
    cuts: np.ndarray  # (m,) sorted
    at: np.ndarray  # (m,) whether each cut is selected
    between: np.ndarray  # (m + 1,) whether each stretch around the cuts is

    def just_above(self, x: np.ndarray) -> np.ndarray:
        return self.between[np.searchsorted(self.cuts, x, side="right")]

    def contains(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isin(x, self.cuts), np.isin(x, self.cuts[self.at]), self.just_above(x))

    def __and__(self, other: "Ranges") -> "Ranges":
        cuts = np.union1d(self.cuts, other.cuts)
        starts = np.append(-np.inf, cuts)
        at = self.contains(cuts) & other.contains(cuts)
        return Ranges(self.column, cuts, at, self.just_above(starts) & other.just_above(starts))

    def __invert__(self) -> "Ranges":
        return Ranges(self.column, self.cuts, ~self.at, ~self.between)

    @property
    def is_empty(self) -> bool:
        return not (self.at.any() or self.between.any())

    def shares(self, density: bool = False) -> np.ndarray:
        parts = self.column.parts(self, density)
        return np.bincount(parts.owners, parts.masses, self.column.cardinality).astype(float)
