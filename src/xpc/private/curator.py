"""The only module that touches the rows. All that it returns has passed through `Budget`.

A row adds 1 to one cell of each table of counts, and a unit has at most `cap` rows. So a unit moves
a table, or the distance between it and a fixed one, by at most `cap`.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xpc._runtime.parallel import Workers
from xpc.io.frames import is_sparse
from xpc.io.partitioned import Chunk, Partitioned
from xpc.private.budget import Budget
from xpc.private.cells import Cells
from xpc.private.junction import Columns

# Gives each distinct value of a column a code. It may depend only on earlier releases.
Coder = Callable[[Cells], np.ndarray]
_CAPS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
_CAP_SHARE, _UNCUT = 0.03, 0.8  # of the budget; of the entities that are to keep all their rows
_KEPT_CELLS = 1 << 30  # codes that stay in memory; more are read again for each count


class Curator:
    def __init__(
        self,
        table: Partitioned,
        entity: int | None,
        cap: int | None,
        budget: Budget,
        workers: Workers,
    ) -> None:
        """`entity` is the column that names the units. Without `cap`, a noisy one is chosen."""
        self.budget, self.cap, self._table, self._workers = budget, 1, table, workers
        self._is_kept: dict[int, np.ndarray] | None = None
        self._is_empty, self._exact = not table.measure(), dict[Columns, np.ndarray]()
        if entity is not None:
            self._cap_entities(entity, cap)

    def _fold(self, step: Callable[[pd.DataFrame, int], Any], combine: Any) -> Any:
        """Over the rows that count. No progress is shown, as that would tell their number."""
        is_kept = self._is_kept

        def run(chunk: Chunk) -> Any:
            frame = _as_frame(chunk.data)
            return step(frame if is_kept is None else frame[is_kept[chunk.start]], chunk.start)

        if self._is_empty:
            return step(pd.DataFrame(columns=range(self._table.width)), 0)
        silent = Workers(self._workers.threads, False, self._workers.cluster)
        return self._table.fold(run, combine, silent, "")

    def _cap_entities(self, entity: int, cap: int | None) -> None:
        """Keep each entity's first rows by a hash of their own. Rows without an entity go."""

        def hashes(frame: pd.DataFrame, start: int) -> list[Any]:
            cells = (Cells.of(column) for _, column in frame.items())
            names = {at: np.array(c.names(), object)[c.places] for at, c in enumerate(cells)}
            labels = pd.DataFrame(names, dtype=object)
            ids, rows = (
                pd.util.hash_pandas_object(some.fillna(""), index=False)
                for some in (labels[entity], labels)
            )
            return [(start, ids.to_numpy() * labels[entity].notna().to_numpy(), rows.to_numpy())]

        starts, ids, rows = zip(*self._fold(hashes, operator.add), strict=True)
        order = np.lexsort([np.concatenate(rows), owners := np.concatenate(ids)])
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        if cap is None:  # An entity adds 1 to one of these counts.
            sizes = np.unique(owners[owners > 0], return_counts=True)[1]
            exact = np.bincount(_CAPS[:-1].searchsorted(sizes), minlength=len(_CAPS))
            below = np.cumsum(self.budget.noisy_counts(exact, 1, _CAP_SHARE, "rows of an entity"))
            cap = int(_CAPS[np.argmax(below >= _UNCUT * below[-1])])
        masks = np.split((ranks < cap) & (owners > 0), np.cumsum(list(map(len, ids)))[:-1])
        self.cap, self._is_kept = cap, dict(zip(starts, masks, strict=True))

    def histograms(
        self, coders: Mapping[int, tuple[Coder, int]], share: float, use: str
    ) -> dict[int, np.ndarray]:
        """For each column, the noisy counts of so many codes. Each column takes the `share`."""

        def count(frame: pd.DataFrame, _: int) -> list[np.ndarray]:
            return [
                np.bincount(_coded(frame, at, coder), minlength=size)
                for at, (coder, size) in coders.items()
            ]

        exact = zip(coders, self._fold(count, _add_each) if coders else (), strict=True)
        return {at: self.budget.noisy_counts(counts, self.cap, share, use) for at, counts in exact}

    def common_labels(
        self, shares: Mapping[int, float], delta_share: float
    ) -> dict[int, dict[str, int]]:
        """For each column, the labels that many rows hold, with noisy counts."""

        def count(frame: pd.DataFrame, _: int) -> list[Counter[str]]:
            found = [Counter[str]() for _ in shares]
            for at, counter in zip(shares, found, strict=True):
                cells = Cells.of(frame.iloc[:, at])
                sizes = np.bincount(cells.places[cells.places >= 0]).tolist()
                for label, rows in zip(cells.labels(), sizes, strict=False):
                    if label is not None:
                        counter[label] += rows
            return found

        exact = zip(shares, self._fold(count, _add_each) if shares else (), strict=True)
        return {
            at: self.budget.common_keys(dict(counts), self.cap, shares[at], delta_share, "labels")
            for at, counts in exact
        }

    def set_codes(self, coders: Mapping[int, tuple[Coder, int]]) -> None:
        """The codes that `marginal` and `worst` count. Their columns are numbered in this order."""
        self._encode, self._codes = _encoder(coders), None
        self._sizes = [size for _, size in coders.values()]
        if self._table.measure() * len(coders) <= _KEPT_CELLS:
            encode = self._encode
            self._codes = self._fold(lambda frame, _: [encode(frame)], operator.add)

    def _counts(self, sets: Sequence[Columns]) -> list[np.ndarray]:
        new, sizes, encode = [s for s in sets if s not in self._exact], self._sizes, self._encode

        def count(codes: np.ndarray) -> list[np.ndarray]:
            return [tabulate(codes, sizes, columns) for columns in new]

        if new:
            found = (
                self._fold(lambda frame, _: count(encode(frame)), _add_each)
                if self._codes is None
                else reduce(_add_each, map(count, self._codes))
            )
            self._exact.update(zip(new, found, strict=True))
        return [self._exact[columns] for columns in sets]

    def marginal(self, columns: Columns, share: float) -> np.ndarray:
        """The noisy table of some columns' codes."""
        return self.budget.noisy_counts(self._counts([columns])[0], self.cap, share, "measuring")

    def worst(self, expected: Mapping[Columns, tuple[np.ndarray, float]], share: float) -> Columns:
        """About the set whose table lies furthest from the expected one, less a handicap."""
        pairs = zip(self._counts(list(expected)), expected.values(), strict=True)
        scores = [
            float(np.abs(exact - table).sum() - handicap) for exact, (table, handicap) in pairs
        ]
        return list(expected)[self.budget.noisy_best(scores, self.cap, share, "choosing")]


def _as_frame(data: Any) -> pd.DataFrame:
    """With no conversion that one cell could break, or change for the others."""
    if hasattr(data, "to_pandas"):
        return data.to_pandas(types_mapper=_unconverted)
    if isinstance(data, pd.DataFrame):
        return data
    data = data.toarray() if is_sparse(data) else data
    return pd.DataFrame(data, dtype=object if data.dtype.kind in "OU" else None)


def _unconverted(kind: pa.DataType) -> pd.ArrowDtype | None:
    is_kept = pa.types.is_integer(kind) or pa.types.is_temporal(kind) or pa.types.is_nested(kind)
    return pd.ArrowDtype(kind) if is_kept else None


def _coded(frame: pd.DataFrame, at: int, coder: Coder) -> np.ndarray:
    return coder(cells := Cells.of(frame.iloc[:, at]))[cells.places]


def _encoder(coders: Mapping[int, tuple[Coder, int]]) -> Callable[[pd.DataFrame], np.ndarray]:
    return lambda frame: np.array(
        [_coded(frame, at, coder) for at, (coder, _) in coders.items()], np.uint8
    )


def _add_each(first: list[Any], second: list[Any]) -> list[Any]:
    return list(map(operator.add, first, second))


def tabulate(codes: np.ndarray, sizes: Sequence[int], columns: Columns) -> np.ndarray:
    """The table of counts of some of the (columns, rows) codes."""
    cells, shape = codes[columns[0]].astype(np.intp), [sizes[j] for j in columns]
    for j in columns[1:]:
        cells *= sizes[j]
        cells += codes[j]
    return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
