"""Quantiles of a column, from posteriors over its codes."""

from typing import Any

import numpy as np

from xpc.errors import InputError
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.column import Column
from xpc.schema.numeric import NumericColumn

MAX_QUANTILES = 1000


def check_levels(quantiles: Any) -> np.ndarray:
    """The levels as floats."""
    try:
        levels = np.atleast_1d(np.asarray(quantiles, float))
    except (TypeError, ValueError):
        levels = np.empty(0)
    if (
        levels.ndim > 1
        or not 0 < len(levels) <= MAX_QUANTILES
        or not np.all(abs(levels - 0.5) <= 0.5)
    ):
        raise InputError(
            f"quantiles must be 1 to {MAX_QUANTILES} numbers from 0 to 1; got {quantiles!r}"
        )
    return levels


class Ladder:
    """A column's values in order, as rungs that each lie within one code."""

    def __init__(self, column: Column, selection: Any = None) -> None:
        self.column = column
        if isinstance(column, NumericColumn):
            parts = column.parts(selection)
            ends = np.sort([parts.near, parts.far], axis=0).clip(*column.bins.edges[[0, -1]])
            order = np.lexsort(ends[::-1])
            self.ends = ends[:, order]
            self.owners, self.shares = parts.owners[order], parts.masses[order]
        else:
            assert isinstance(column, CategoricalColumn)
            self.owners, self.shares = column.codes, column.shares * getattr(selection, "chosen", 1)
            self.ends = np.tile(np.arange(len(column.codes), dtype=float), (2, 1))
        if selection is not None:
            totals = np.bincount(self.owners, self.shares).clip(1e-300)
            self.shares = self.shares / totals[self.owners]

    def below(self, posteriors: np.ndarray) -> np.ndarray:
        """The (rows, rungs) probability of each rung and of those under it."""
        below = posteriors[:, self.owners] * self.shares
        return np.cumsum(below, axis=1, out=below)

    def quantiles(self, below: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The (rows, levels) least positions at which the probability reaches each level."""
        levels = np.broadcast_to(levels, (len(below), levels.shape[-1]))
        rows = np.arange(len(below)).repeat(levels.shape[1])
        found = self.positions(below, rows, levels.ravel())
        if isinstance(self.column, NumericColumn):
            found = self.column.nearest(found)
        return found.reshape(levels.shape)

    def positions(self, below: np.ndarray, rows: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The place, perhaps between two values, at which each of these rows reaches its level."""
        wanted = below[rows, -1] * levels.clip(1e-12, 1 - 1e-12)
        rungs = np.zeros(len(rows), np.intp)
        for step in 2 ** np.arange(below.shape[1].bit_length())[::-1]:
            further = np.minimum(rungs + step, below.shape[1])
            rungs = np.where(below[rows, further - 1] < wanted, further, rungs)
        rungs = rungs.clip(max=below.shape[1] - 1)
        if not isinstance(self.column, NumericColumn):
            return rungs.astype(float)
        upper, lower = below[rows, rungs], below[rows, rungs - 1] * (rungs > 0)
        share = (wanted - lower) / np.maximum(upper - lower, 1e-300)
        low, high = self.ends[:, rungs]
        return self.column.weights.place(low, high, share)
