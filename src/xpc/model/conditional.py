"""The distribution of one small variable, given the few columns that tell most about it.

Each step crosses the rows' groups with the states of one more column, and merges cells of like
means into new groups. So a table never has more than some thousands of entries.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpc.schema import stored

_MOST_STEPS, _GROUPS = 4, 16
# Means near 0 and 1 are told apart more finely. Exactly 0 and 1 are groups of their own.
_EDGES = np.sin(np.linspace(0, np.pi / 2, _GROUPS + 1)).clip(1e-6, 1 - 1e-12) ** 2
_STANDARD_ERRORS = 4


@dataclass(frozen=True, eq=False)
class Conditional:
    columns: tuple[int, ...]
    tables: tuple[np.ndarray, ...]  # for each column, the (groups, states) next group
    shares: np.ndarray  # (groups, outcomes)

    @classmethod
    def learn(
        cls,
        outcomes: np.ndarray,
        scores: np.ndarray,
        weights: np.ndarray,
        states: np.ndarray,
        sizes: np.ndarray,
        candidates: np.ndarray,
        searched: np.ndarray,
    ) -> "Conditional":
        """`scores` put the outcomes between 0 and 1. Columns are chosen on the rows `searched`."""
        groups, means = np.zeros(len(scores), np.intp), np.array([weights @ scores / weights.sum()])
        columns, tables = list[int](), list[np.ndarray]()
        while len(columns) < _MOST_STEPS and len(candidates):
            searched = searched[((means > 0) & (means < 1))[groups[searched]]]
            given = states[candidates[:, None], searched]
            best = _most_telling(scores[searched], groups[searched], given, sizes[candidates])
            if best is None:
                break
            j, candidates = int(candidates[best]), np.delete(candidates, best)
            cells, count = groups * sizes[j] + states[j], len(means) * sizes[j]
            totals = np.bincount(cells, weights, count)
            found = np.repeat(means, sizes[j])
            np.divide(np.bincount(cells, weights * scores, count), totals, found, where=totals > 0)
            levels = np.searchsorted(_EDGES, found)
            used = np.unique(levels[totals > 0])
            table = np.abs(levels[:, None] - used).argmin(axis=1)
            groups = table[cells]
            means = np.bincount(groups, weights * scores) / np.bincount(groups, weights)
            columns.append(j)
            tables.append(table.reshape(-1, sizes[j]))
        count = int(outcomes.max()) + 1
        tally = np.bincount(groups * count + outcomes, weights, len(means) * count)
        tally = tally.reshape(-1, count)
        return cls(tuple(columns), tuple(tables), (tally / tally.sum(axis=1)[:, None]).round(6))

    def draw(
        self, states: Callable[[int], np.ndarray], count: int, rng: np.random.Generator
    ) -> np.ndarray:
        groups = np.zeros(count, np.intp)
        for j, table in zip(self.columns, self.tables, strict=True):
            groups = table[groups, states(j)]
        ends = np.cumsum(self.shares, axis=1)
        return (rng.random(count)[:, None] >= (ends / ends[:, -1:])[groups]).sum(axis=1)

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": list(self.columns),
            "tables": [{"groups": table.ravel().tolist()} for table in self.tables],
            "outcomes": self.shares.shape[1],
            "shares": self.shares.ravel().tolist(),
        }

    @classmethod
    def from_json(cls, record: Any, sizes: Sequence[int], most_outcomes: int) -> "Conditional":
        records, tables, groups = stored.field(record, "tables", list), [], 1
        columns = stored.array_field(record, "columns", np.int64, len(records)).tolist()
        for j, entry in zip(columns, records, strict=True):
            stored.require(0 <= j < len(sizes), "'columns'")
            table = stored.array_field(entry, "groups", np.int64, groups * sizes[j])
            stored.require(table.min() >= 0 and table.max() <= len(_EDGES), "'groups'")
            tables.append(table.reshape(groups, -1))
            groups = int(table.max()) + 1
        count = stored.field(record, "outcomes", int)
        stored.require(0 < count <= most_outcomes, "size")
        shares = stored.array_field(record, "shares", float, groups * count).reshape(groups, -1)
        stored.require(((shares >= 0) & (shares <= 1)).all(), "'shares'")
        stored.require(np.allclose(shares.sum(axis=1), 1, atol=1e-3), "'shares'")
        return cls(tuple(columns), tuple(tables), shares)


def _most_telling(
    scores: np.ndarray, groups: np.ndarray, states: np.ndarray, sizes: np.ndarray
) -> int | None:
    """The line of `states` that explains most of the variance within groups, if beyond chance."""
    counts = np.bincount(groups)
    residuals = scores - (np.bincount(groups, scores) / counts.clip(1))[groups]
    if (variance := residuals @ residuals / max(len(scores), 1)) < 1e-12:
        return None
    starts = np.append(0, np.cumsum(sizes * len(counts)))
    cells = (states.astype(np.intp) * len(counts) + groups + starts[:-1, None]).ravel()
    rows = np.bincount(cells, None, starts[-1])
    sums = np.bincount(cells, np.tile(residuals, len(sizes)), starts[-1])
    freedom = np.add.reduceat(rows > 0, starts[:-1], dtype=int) - np.count_nonzero(counts)
    gains = np.add.reduceat(sums**2 / rows.clip(1), starts[:-1]) / variance - freedom
    gains[gains < _STANDARD_ERRORS * (np.sqrt(2 * freedom) + 2)] = 0
    return int(gains.argmax()) if gains.any() else None
