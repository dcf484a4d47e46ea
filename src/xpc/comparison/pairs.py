"""How far the dependence of each pair of columns has moved, apart from the columns themselves.

Each table's cross-tabulation is scaled to margins that both share. The distance is the share of
rows that would then have to move to another cell.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from xpc._runtime.parallel import Workers
from xpc.comparison.chance import chance_limit, exceeds
from xpc.comparison.pooled import Pooled
from xpc.io.values import Label

MAX_COLUMNS, MAX_PAIRS = 200, 500
_QUANTILES, _CELLS = 5, 8  # The last cell is for missing values.
_SCALINGS = 10
_TYPES = {"distance": float, "chance": float, "changed": bool}
_TYPES |= {"strength_reference": float, "strength_other": float}


class Grid(NamedTuple):
    """A pair in both tables, for a picture."""

    counts: np.ndarray  # (2, first's cells, second's cells)
    ends: list[tuple[str, str]]  # for each column, the names of its first and last cell


def compare_pairs(
    columns: list[Pooled], changed: Collection[Label], rng: np.random.Generator, workers: Workers
) -> tuple[pd.DataFrame, dict[tuple[Label, Label], Grid]]:
    """A row for each pair, most changed first, and each pair's counts in both tables."""
    columns, rows, grids = columns[:MAX_COLUMNS], {}, {}
    names = [column.name for column in columns]
    firsts, seconds = np.triu_indices(len(columns), 1)
    if len(firsts):
        cells = np.column_stack([_cells(each, each.name in changed, rng) for each in columns])
        sides, ends = columns[0].sides(cells), list(map(_ends, columns, cells.T))
        counts = np.stack([_cross_counts(side)[firsts, :, seconds] for side in sides], axis=1)
        distances = _distance(counts[:, 0], counts[:, 1])
        kept = np.argsort(-distances, kind="stable")[:MAX_PAIRS]
        for at in workers.track(kept, len(kept), "Comparing pairs"):
            both, pair = counts[at].sum(axis=0), (names[firsts[at]], names[seconds[at]])
            grid = counts[at][:, both.any(axis=1)][:, :, both.any(axis=0)]
            grids[pair] = Grid(grid, [ends[firsts[at]], ends[seconds[at]]])
            distance, limit = distances[at], chance_limit(grid, _distance, len(firsts), rng)
            rows[pair] = (distance, limit, exceeds(distance, limit), *map(_strength, grid))
    index = pd.MultiIndex.from_tuples(list(rows), names=["first", "second"])
    frame = pd.DataFrame(rows.values(), index, list(_TYPES)).astype(_TYPES)
    return frame.sort_values("changed", ascending=False, kind="stable"), grids


def _cells(column: Pooled, is_changed: bool, rng: np.random.Generator) -> np.ndarray:
    if not column.is_ordered or len(column.distinct) < _CELLS:
        return column.spread(column.cells(_CELLS - 1), _CELLS - 1)
    if not is_changed:
        return column.spread(column.cells(_QUANTILES), _CELLS - 1)
    # By each table's own quantiles, a column that has only shifted keeps its relations.
    cells = np.full(len(column.codes), _CELLS - 1)
    for side, codes in zip(column.sides(cells), column.sides(column.codes), strict=True):
        rows = rng.permutation(np.flatnonzero(codes >= 0))
        rows = rows[np.argsort(codes[rows], kind="stable")]
        side[rows] = np.arange(len(rows)) * _QUANTILES // max(1, len(rows))
    return cells


def _ends(column: Pooled, cells: np.ndarray) -> tuple[str, str]:
    names = []
    for cell, side in ((cells.min(), "low"), (cells.max(), "high")):
        values = np.unique(column.codes[cells == cell])
        many = side if column.is_ordered else "(rare labels)"
        one = "(missing)" if values[0] < 0 else column.spell(column.distinct[values[0]])
        names.append(one if len(values) == 1 else many)
    return names[0], names[1]


def _cross_counts(cells: np.ndarray) -> np.ndarray:
    """(columns, cells, columns, cells), from the cells of (rows, columns)."""
    marks = np.eye(_CELLS, dtype=np.float32)[cells].reshape(len(cells), -1)
    return (marks.T @ marks).astype(np.int64).reshape(2 * (cells.shape[1], _CELLS))


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For batches of counts, (pairs, cells, cells)."""
    shares = np.stack([first, second]).astype(float)
    shares /= shares.sum(axis=(2, 3), keepdims=True)
    for _ in range(_SCALINGS):
        for margin in ("tpab->tpa", "tpab->tpb"):
            sums = np.einsum(margin, shares)
            # The geometric mean drops a cell that one table lacks.
            factors = np.sqrt(sums[::-1] / np.maximum(sums, 1e-100))
            shares *= factors[..., None] if margin.endswith("a") else factors[..., None, :]
    total = np.maximum(shares.sum(axis=(0, 2, 3)), 1e-100)
    return np.abs(shares[0] - shares[1]).sum(axis=(1, 2)) / total


def _strength(counts: np.ndarray) -> float:
    """Cramér's V: 0 for independent columns, and 1 if one fixes the other."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    excess = (counts**2 / np.outer(counts.sum(axis=1), counts.sum(axis=0))).sum() - 1
    return float(np.sqrt(max(0, excess) / max(1, min(counts.shape) - 1)))
