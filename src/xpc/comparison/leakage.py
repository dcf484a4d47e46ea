"""Whether synthetic rows give away the rows that they were learned from.

`columns` are by their position in the training table.
"""

import operator
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import scipy

from xpc._runtime.parallel import Workers
from xpc.comparison.chance import FALSE_ALARMS, SIGMAS, Score
from xpc.comparison.pooled import Pooled
from xpc.errors import warn
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.partitioned import Chunk, Partitioned

MIN_ASKED, MAX_ASKED = 300, 2000
_COMPARED_CELLS = 2 * 10**9  # A few seconds.
_BLOCK_DISTANCES = 2**21


def measure_copies(columns: dict[int, Pooled], train: Partitioned, workers: Workers) -> Score:
    """The share of the other table's rows that are in `train`, all of which is searched."""
    hashes = row_hashes(c.spread(value_hashes(c.distinct), np.uint64(0)) for c in columns.values())
    step = partial(_found, columns, hashes)
    found = train.fold(step, operator.or_, workers, "Looking for copies")
    real, drawn = next(iter(columns.values())).sides(found)
    if real.mean() > 0.9 and len(np.unique(hashes[: len(real)])) > 0.9 * len(real):
        warn("the reference's rows are in train, which hides any leak; use rows held back", 3)
    # Real rows repeat each other too. This is Fisher's test of whether the others do so more.
    most = scipy.stats.hypergeom.isf(FALSE_ALARMS, len(found), found.sum(), len(drawn))
    return Score(float(drawn.mean()), float(real.mean()), bool(drawn.sum() > most))


def _found(columns: dict[int, Pooled], hashes: np.ndarray, chunk: Chunk) -> np.ndarray:
    table = as_table(chunk.data)
    read = ((column, table.factorised(at)) for at, column in columns.items())
    real = row_hashes(cells.spread(value_hashes(column.read(cells)), 0) for column, cells in read)
    return pd.Index(hashes).isin(real)


def value_hashes(values: np.ndarray) -> np.ndarray:
    """They are odd, so that 0 can stand for a missing value."""
    return pd.util.hash_array(values, categorize=False) | np.uint64(1)


def row_hashes(columns: Iterable[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        hashes = pd.util.hash_array(hashes + column)
    return hashes


def measure_closeness(
    columns: dict[int, Pooled], train: Table, rng: np.random.Generator, workers: Workers
) -> Score:
    """The share of the other table's rows whose nearest real row is one of `train`.

    A row counts inversely to the size of its neighbour's table, so that fresh rows give a half.
    """
    points = np.column_stack([_points(column, train, at) for at, column in columns.items()])
    n_train, first = train.shape[0], next(iter(columns.values()))
    known, drawn = np.split(points, [n_train + first.n_reference])
    asked = rng.permutation(drawn)[: np.clip(_COMPARED_CELLS // known.size, MIN_ASKED, MAX_ASKED)]
    is_ordered = np.array([column.is_ordered for column in columns.values()])
    numbers, labels = known[:, is_ordered].copy(), known[:, ~is_ordered].copy()

    def nearer_to_train(rows: np.ndarray) -> np.ndarray:
        distances = scipy.spatial.distance.cdist(rows[:, is_ordered], numbers, "cityblock")
        if labels.size:
            unequal = scipy.spatial.distance.cdist(rows[:, ~is_ordered], labels, "hamming")
            distances += unequal * labels.shape[1]
        is_nearest = distances <= distances.min(axis=1, keepdims=True) + 1e-12
        return is_nearest[:, :n_train].sum(axis=1) / is_nearest.sum(axis=1)

    size = max(1, _BLOCK_DISTANCES // len(known))
    blocks = [asked[start : start + size] for start in range(0, len(asked), size)]
    share = np.concatenate(list(workers.map(nearer_to_train, blocks, "Finding neighbours"))).mean()
    fair = n_train / len(known)
    # The real rows are a draw as well, and each of them wins or loses all its neighbours.
    limit = min(1, fair + SIGMAS * np.sqrt(fair * (1 - fair) * (1 / len(asked) + 2 / len(known))))
    value, chance = (s / fair / (s / fair + (1 - s) / (1 - fair)) for s in (share, limit))
    return Score(float(value), float(chance), bool(share > limit))


def _points(column: Pooled, train: Table, position: int) -> np.ndarray:
    """The rows of `train`, then of both tables: as ranks from 0 to 1, or as codes of labels."""
    cells = train.factorised(position)
    values = np.concatenate([column.read(cells), column.distinct])
    trained, pooled = np.split(pd.factorize(values, sort=True)[0], [len(cells.distinct)])
    codes = np.concatenate([cells.spread(trained, -1), column.spread(pooled, -1)])
    if not column.is_ordered:
        return codes.astype(float)
    return np.where(codes < 0, -1, scipy.stats.rankdata(codes) / len(codes))
