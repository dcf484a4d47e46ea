"""Quantiles of a column, from posteriors over its codes."""

from typing import Any

import numpy as np

from xpc.columns.categorical import CategoricalColumn
from xpc.columns.column import Column
from xpc.columns.numeric import NumericColumn
from xpc.errors import InputError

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

    def __init__(self, column: Column) -> None:
        if not column.is_ordered:
            raise InputError(
                f"Column {column.name!r} holds labels without an order, so it has no quantiles."
            )
        self.column = column
        if isinstance(column, NumericColumn):
            parts = column.parts(None)
            ends = np.sort([parts.near, parts.far], axis=0).clip(*column.bins.edges[[0, -1]])
            order = np.lexsort(ends[::-1])
            self.ends, self.owners, self.shares = (
                ends[:, order],
                parts.owners[order],
                parts.masses[order],
            )
        else:
            assert isinstance(column, CategoricalColumn)
            self.owners, self.shares = column.codes, column.shares

    def below(self, posteriors: np.ndarray) -> np.ndarray:
        """The (rows, rungs) probability of each rung and of those under it."""
        below = posteriors[:, self.owners] * self.shares
        return np.cumsum(below, axis=1, out=below)

    def quantiles(self, below: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The (rows, levels) least values at which the probability reaches each level."""
        wanted = below[:, -1:] * levels.clip(1e-12, 1 - 1e-12)
        rungs = np.column_stack([(below < own[:, None]).sum(axis=1) for own in wanted.T])
        if isinstance(self.column, CategoricalColumn):
            return self.column.values[rungs]
        assert isinstance(self.column, NumericColumn)
        upper = np.take_along_axis(below, rungs, 1)
        lower = np.take_along_axis(below, rungs - 1, 1) * (rungs > 0)
        low, high = self.ends[:, rungs]
        x = low + (high - low) * (wanted - lower) / np.maximum(upper - lower, 1e-300)
        return self.column.nearest(x.ravel()).reshape(x.shape)
