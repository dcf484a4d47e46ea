"""How far a row lies from the others: the mean distance to the nearest of a few random rows.

Each set of rows is a small mixture of Gaussians of one width. It seldom holds an outlier,
so it cannot learn them, as a flexible model would; and unlike ranks, it sees how far out one lies.
"""

from typing import Any

import numpy as np

from xpc._runtime.parallel import one_blas_thread
from xpc.circuit.evaluate import blocks
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.numeric import NumericColumn
from xpc.schema.schema import Schema

# Sets, and rows in each. Small sets find clusters of outliers, and large ones holes in the data.
_FIRST_SETS, _SETS = [(64, 8)], [(32, 32), (16, 128)]
_APART, _LEAST_KEPT = 5, 0.9  # in quartile distances of the logarithm; a share of the rows
_MOST_LABELS = 16
_FARTHEST = 1e6  # standard deviations
_BLOCK_FLOATS = 1 << 20


def coordinates(schema: Schema, cells: np.ndarray) -> np.ndarray:
    """Complete rows as points: numbers as they are, and labels on a few axes of their own."""
    axes: list[Any] = []
    for column, positions in zip(schema.all_columns, cells, strict=False):
        if isinstance(column, NumericColumn) or schema.is_binary:
            axes.append(positions)
        elif _is_quantity(column):
            axes.append(_numbers(column)[column.codes_at(positions)])
        else:
            labels = np.arange(min(column.cardinality, _MOST_LABELS))
            axes.append(column.codes_at(positions)[:, None] % _MOST_LABELS == labels)
    return np.column_stack(axes).astype(float)


def _is_quantity(column: Any) -> bool:
    return isinstance(column, NumericColumn) or column.is_ordered


def _numbers(column: Any) -> np.ndarray:
    assert isinstance(column, CategoricalColumn)
    return np.arange(column.cardinality) if column.values.dtype == object else column.means()


class Remoteness:
    """Learned from points of `coordinates`."""

    def __init__(self, schema: Schema, points: np.ndarray, rng: np.random.Generator) -> None:
        # A wild value must not set the scale, and a rare label must not be stretched to 1.
        lows, highs, is_label = np.full((3, points.shape[1]), [[-np.inf], [np.inf], [0]])
        at = 0
        for column in () if schema.is_binary else schema.all_columns:
            if isinstance(column, NumericColumn):
                lows[at], highs[at] = column.bins.usual
            width = 1 if _is_quantity(column) else min(column.cardinality, _MOST_LABELS)
            is_label[at : at + width], at = not _is_quantity(column), at + width
        tame = np.ma.masked_invalid(points.clip(lows, highs))
        self.unit = np.abs(tame).max(axis=0).filled(1) + 1e-300  # so that squares stay finite
        self.centre, spread = (
            statistic(tame / self.unit, axis=0).filled(0) for statistic in (np.ma.mean, np.ma.std)
        )
        self.spread = np.where((is_label > 0) | (spread < 1e-15), 1 / self.unit.clip(1), spread)
        # Rows that stand apart by very small sets are kept out of the others: a large set would
        # hold one of a cluster, and then hide the rest.
        self._draw_sets(points, _FIRST_SETS, rng)
        logs = np.log(self.distances(points))
        middle, upper = np.quantile(logs, [0.5, 0.75])
        bound = max(middle + _APART * (upper - middle), np.quantile(logs, _LEAST_KEPT))
        self._draw_sets(points[logs <= bound], _SETS, rng)

    def _draw_sets(self, points: np.ndarray, sets: Any, rng: np.random.Generator) -> None:
        self.sets = [(count, min(size, max(1, len(points) // 4))) for count, size in sets]
        drawn = [
            rng.choice(len(points), size, False) for count, size in self.sets for _ in range(count)
        ]
        self.centres = self._standardised(points[np.concatenate(drawn)])

    def _standardised(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            scores = np.nan_to_num((points / self.unit - self.centre) / self.spread)
        return scores.clip(-_FARTHEST, _FARTHEST)

    def distances(self, points: np.ndarray) -> np.ndarray:
        """The distance of each point, averaged over the sets and their sizes."""
        found, lengths = np.zeros(len(points)), (self.centres**2).sum(axis=1)[:, None]
        with one_blas_thread():
            for block in blocks(len(points), _BLOCK_FLOATS // max(self.centres.shape)):
                batch, first = self._standardised(points[block]), 0
                squares, norms = lengths - 2 * self.centres @ batch.T, (batch**2).sum(axis=1)
                for count, size in self.sets:
                    nearest = (
                        squares[first : first + count * size].reshape(count, size, -1).min(axis=1)
                    )
                    # Rounding must not decide among rows that coincide with a centre.
                    found[block] += np.sqrt((nearest + norms).clip(1e-6)).mean(axis=0)
                    first += count * size
        return found / len(self.sets)
