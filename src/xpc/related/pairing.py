"""Choosing the parents of drawn rows along a further link, by which they are not modelled."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from xpc.rules.scales import Scale

# How a row stands to such a link. Its table's model draws that, and must not take it for a bit.
OTHER, NONE, SAME = 2, 3, 4  # another parent; no parent; the parent that the row hangs from
_MOST_ROWS, _FEWEST_ROWS, _LATE = 20_000, 20, 0.01


class Side(NamedTuple):
    """The rows of one table."""

    scales: list[Scale]
    cells: np.ndarray  # (columns, rows)

    def seconds(self, j: int) -> np.ndarray:
        return self.scales[j].numbers(self.cells[j]) * self.scales[j].seconds


class Pairing(NamedTuple):
    """What is kept between a row and its parent. Each pair is a column of each, or empty."""

    alike: tuple[int, ...] = ()  # the most correlated pair
    correlation: float = 0.0
    times: tuple[int, ...] = ()  # of which the child's is hardly ever the earlier

    @classmethod
    def learn(cls, child: Side, parent: Side, parents: np.ndarray) -> "Pairing":
        rows = np.flatnonzero(parents >= 0)
        if len(rows := rows[:: 1 + len(rows) // _MOST_ROWS]) < _FEWEST_ROWS:
            return cls()
        child = child._replace(cells=child.cells[:, rows])
        parent = parent._replace(cells=parent.cells[:, parents[rows]])
        ours, theirs = (
            np.array([_scores(line) for line in side.cells]) for side in (child, parent)
        )
        correlations = ours @ theirs.T / len(rows)
        best = np.unravel_index(np.abs(correlations).argmax(), correlations.shape)
        times = [
            (j, k)
            for j, one in enumerate(child.scales)
            for k, other in enumerate(parent.scales)
            if one.is_time
            and one.quantity == other.quantity
            and np.mean(child.seconds(j) + one.seconds <= parent.seconds(k)) <= _LATE
        ]
        tightest = max(times, key=correlations.__getitem__, default=())
        return cls(tuple(map(int, best)), float(correlations[best].clip(-1, 1)), tightest)

    def deal(
        self, child: Side, parent: Side, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A parent for each row, so that each parent gets rows in proportion to its weight."""
        count, ends = child.cells.shape[1], np.cumsum(weights)
        levels = (np.arange(count) + rng.random()) * ends[-1] / max(1, count)
        slots = rng.permutation(ends.searchsorted(levels))
        if not self.alike:
            return slots
        wanted = self.correlation * _scores(child.cells[self.alike[0]])
        wanted += np.sqrt(1 - self.correlation**2) * rng.standard_normal(count)
        slots = slots[np.argsort(parent.cells[self.alike[1], slots], kind="stable")]
        return slots[np.argsort(np.argsort(wanted))]


def _scores(x: np.ndarray) -> np.ndarray:
    ranks = pd.Series(x).rank().to_numpy()
    return np.nan_to_num(scipy.special.ndtri(ranks / (np.sum(ranks > 0) + 1)))


class Candidates:
    """The parents that each row may have: those of its group whose time is under its limit."""

    def __init__(
        self,
        groups: tuple[np.ndarray, np.ndarray],
        times: tuple[np.ndarray, np.ndarray],
        weights: np.ndarray,
    ) -> None:
        """Each pair is of the rows and of the parents. A missing time rules nothing out."""
        both = np.append(np.nan_to_num(times[0], nan=np.inf), np.nan_to_num(times[1], nan=-np.inf))
        ranks = np.unique(both, return_inverse=True)[1]
        self.starts = groups[0] * len(both)
        keys = np.concatenate(groups) * len(both) + ranks
        self.limits, self.keys = np.split(keys, [len(groups[0])])
        self.order = np.argsort(self.keys, kind="stable")
        self.below = np.append(0, np.cumsum(weights[self.order]))

    def allow(self, parents: np.ndarray) -> np.ndarray:
        keys = self.keys[parents]
        return (parents >= 0) & (keys >= self.starts) & (keys < self.limits)

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """By weight; -1 where there is none."""
        keys = self.keys[self.order]
        first, end = keys.searchsorted(self.starts[rows]), keys.searchsorted(self.limits[rows])
        levels = rng.uniform(self.below[first], self.below[end])
        chosen = self.below.searchsorted(levels, "right") - 1
        return np.where(first < end, self.order.take(chosen.clip(first, end - 1), mode="clip"), -1)
