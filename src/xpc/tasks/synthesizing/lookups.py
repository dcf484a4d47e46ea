"""The rule that one or two columns fix another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xpc.columns import stored
from xpc.columns.column import pick
from xpc.tasks.synthesizing.draft import SETTLED, Draft
from xpc.tasks.synthesizing.scales import Scale, stored_columns

# Real tables have their slips. A rule may fail in this share of the rows that repeat its sources.
EXCEPTIONS = 0.001


@dataclass(frozen=True, eq=False)
class Lookup:
    columns: tuple[int, ...]  # the sources, the one with more values first, then the target
    entries: np.ndarray  # (columns, entries) places; the target is NaN where it was never seen
    weights: np.ndarray
    is_mutual: bool  # the target fixes the sources too
    is_rare: np.ndarray  # by entry: too few entities hold it for a synthetic table to show it

    def without(self, is_dropped: np.ndarray) -> "Lookup":
        """The rule with fewer entries."""
        kept = ~is_dropped
        parts = {"weights": self.weights[kept], "is_rare": self.is_rare[kept]}
        return replace(self, entries=self.entries[:, kept], **parts)

    def texts(self, scales: list[Scale]) -> list[str]:
        names = [str(scales[j].column.name) for j in sorted(self.columns[:-1])]
        sources, target = ", ".join(names), scales[self.columns[-1]].column.name
        backward = [f"{target} -> {name}" for name in names if self.is_mutual]
        return [f"{sources} -> {target}", *backward]

    def _look_up(self, places: Any, known: Sequence[int], wanted: int) -> np.ndarray:
        owners, found = _match(self.entries[known], [places[self.columns[at]] for at in known])
        table = np.full(len(owners) + 1, np.nan)
        table[owners] = self.entries[wanted]
        return table[found]

    def solve(self, j: int, places: Any, scales: list[Scale]) -> np.ndarray | None:
        """Column j's place in each row where the rule fixes it, or else NaN."""
        at, last = self.columns.index(j), len(self.columns) - 1
        if at == last:
            return self._look_up(places, range(last), last)
        if not self.is_mutual:
            return None
        found = self._look_up(places, [last], at)
        return np.where(np.isnan(places[self.columns[-1]]), np.nan, found)

    def breaks(self, places: Any, scales: list[Scale]) -> np.ndarray:
        """The rows that contradict an entry."""
        solved = ((j, self.solve(j, places, scales)) for j in self.columns)
        return np.any([abs(own - places[j]) > 0 for j, own in solved if own is not None], axis=0)

    def keep(self, draft: Draft) -> None:
        """Give each row that is not an entry one that lies in the same codes, or nearly."""
        columns, last = np.array(self.columns), len(self.columns) - 1
        rows = np.flatnonzero(_match(self.entries, draft.places[columns])[1] < 0)
        is_settled = draft.firmness[columns] == SETTLED

        def marks(at: int, places: np.ndarray) -> np.ndarray:
            return places if is_settled[at] else draft.scales[columns[at]].states(places)

        settled = np.flatnonzero(is_settled).tolist()
        for alike in (range(last + 1), range(last), [0], []):
            shared = sorted({*alike, *settled})
            if not shared or not len(rows):
                break
            owners, found = _match(
                [marks(at, self.entries[at]) for at in shared],
                [marks(at, draft.places[columns[at], rows]) for at in shared],
            )
            chosen = pick(owners, self.weights, found[found >= 0], draft.rng)
            draft.places[np.ix_(columns, rows[found >= 0])] = self.entries[:, chosen]
            rows = rows[found < 0]
        # Behind a gap, a source has no value to look up.
        is_unknown = np.isnan(draft.places[columns[:-1]][:, rows]).any(axis=0)
        draft.failed[rows[~is_unknown]] = True
        draft.hidden[columns[-1]] |= np.isnan(draft.places[columns[-1]])
        draft.firmness[columns] = SETTLED

    def to_json(self) -> dict[str, Any]:
        is_unknown = np.isnan(self.entries[-1])
        places = np.nan_to_num(self.entries).ravel().tolist()
        return {
            "columns": list(self.columns),
            "entries": [int(x) if abs(x) < 2**53 and x % 1 == 0 else x for x in places],
            "unknown": np.flatnonzero(is_unknown).tolist(),
            "weights": self.weights.tolist(),
            "mutual": self.is_mutual,
            "rare": np.flatnonzero(self.is_rare).tolist(),
        }

    @classmethod
    def from_json(cls, record: Any, scales: list[Scale]) -> "Lookup":
        columns = stored_columns(record, scales, 2, 3)
        weights = stored.array_field(record, "weights", float)
        stored.require(len(weights) and ((weights > 0) & (weights <= 1)).all(), "'weights'")
        entries = stored.array_field(record, "entries", float, len(columns) * len(weights))
        entries = entries.reshape(len(columns), -1)
        unknown = stored.array_field(record, "unknown", np.int64)
        stored.require(((unknown >= 0) & (unknown < len(weights))).all(), "'unknown'")
        entries[-1, unknown] = np.nan
        for j, places in zip(columns, entries, strict=True):
            places = places[~np.isnan(places)]
            stored.require(scales[j].in_range(places).all(), "'entries'")
            stored.require(scales[j].axis or (places % 1 == 0).all(), "'entries'")
        is_rare = np.isin(np.arange(len(weights)), stored.array_field(record, "rare", np.int64))
        return cls(columns, entries, weights, stored.field(record, "mutual", bool), is_rare)


def _match(entries: Any, rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """Number the different entries, and give each row the number of its equal, or -1."""
    owners, found = np.zeros(len(entries[0]), np.int64), np.zeros(len(rows[0]), np.int64)
    for own, asked in zip(entries, rows, strict=True):
        index, distinct = pd.factorize(own, use_na_sentinel=False)
        at = pd.Index(distinct).get_indexer(asked)
        owners, joint = pd.factorize(owners * len(distinct) + index)
        found = pd.Index(joint).get_indexer(np.where(at < 0, -1, found * len(distinct) + at))
    return owners, found
