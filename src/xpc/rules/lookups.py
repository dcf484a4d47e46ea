"""The rule that one or two columns fix another by a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xpc.rules.equations import Equation
from xpc.rules.scales import Cells, Scale
from xpc.schema import stored


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Equation):
    """A lone input that is a number takes the entry of the nearest key, as an age takes a band."""

    kind = "lookup"
    keys: np.ndarray  # (inputs, entries) positions, sorted by the first input
    values: np.ndarray  # (entries,) positions of the target
    rare_shares: np.ndarray  # by entry: its share of the rows if few entities hold it, or else 0

    def texts(self, scales: list[Scale]) -> list[str]:
        names, target = [scales[j].name for j in sorted(self.inputs)], scales[self.target].name
        is_mutual = len(np.unique(self.values)) == len(self.values)
        reverse = [f"{target} -> {name}" for name in names if is_mutual]
        return [f"{', '.join(names)} -> {target}", *reverse]

    def entries(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        """The entry of each row; -1 if it has none."""
        first = cells[self.inputs[0]]
        if scales[self.inputs[0]].axis:
            found = np.searchsorted(self.keys[0, :-1] / 2 + self.keys[0, 1:] / 2, first)
            return np.where(np.isnan(first), -1, found)
        sizes = np.array([1, len(scales[self.inputs[0]].column.values)])[: len(self.inputs)]
        asked = sum(size * cells[j] for size, j in zip(sizes, self.inputs, strict=True))
        return pd.Index(sizes @ self.keys).get_indexer(np.ravel(asked)).reshape(np.shape(asked))

    def compute(
        self, cells: Cells, scales: list[Scale], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        return np.append(self.values, np.nan)[self.entries(cells, scales)]

    def log_match(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        return np.where(_are_equal(self.compute(cells, scales), cells[self.target]), 0, -np.inf)

    def solve(self, cells: dict[int, np.ndarray], scales: list[Scale]) -> np.ndarray:
        values, firsts, counts = np.unique(self.values, return_index=True, return_counts=True)
        found = np.searchsorted(values[:-1] / 2 + values[1:] / 2, cells[self.target])
        is_fixed = _are_equal(values[found], cells[self.target]) & (counts[found] == 1)
        logs = np.full(len(found), np.log1p(-self.exceptions) - scales[self.target].log_width)
        for j, keys in zip(self.inputs, self.keys[:, firsts[found]], strict=True):
            is_fixed &= np.isnan(cells[j]) | (cells[j] == keys)
        for j, keys in zip(self.inputs, self.keys[:, firsts[found]], strict=True):
            logs += scales[j].log_width * np.isnan(cells[j])
            cells[j][is_fixed] = keys[is_fixed]
        return np.where(is_fixed, logs, np.nan)

    def allows(self, j: int, candidates: np.ndarray, cells: Cells, scales: list[Scale]) -> Any:
        others = {v: cells[v][:, None] for v in self.variables if v != j}
        is_open = np.isnan(list(others.values())).any(axis=0)
        return is_open | (self.log_match(others | {j: candidates[None]}, scales) == 0)

    @classmethod
    def _fields(cls, record: Any, target: Scale, inputs: list[Scale]) -> dict[str, Any]:
        values = stored.array_field(record, "values", float)
        keys = stored.array_field(record, "keys", float, len(inputs) * len(values))
        keys = keys.reshape(len(inputs), -1)
        has_steps = any(scale.axis for scale in inputs)
        stored.require(len(values) and len(inputs) <= 2 - has_steps, "look-up")
        stored.require(np.unique(keys, axis=1).shape == keys.shape, "'keys'")
        stored.require((np.diff(keys[0]) >= 0).all(), "'keys'")
        for scale, positions in zip((target, *inputs), (values, *keys), strict=True):
            stored.require(
                scale.ends[0] <= positions.min() <= positions.max() <= scale.ends[1], "entry"
            )
            stored.require(scale.axis or (positions % 1 == 0).all(), "entry")
        rare_shares = stored.array_field(record, "rare_shares", float, len(values))
        return {"keys": keys, "values": values, "rare_shares": rare_shares}


def _are_equal(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Fractions that differ as a float32 or a printed copy would are equal."""
    return np.abs(one - other) <= 1e-7 * np.abs(one) * (one % 1 != 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Indicator(Lookup):
    """One of a group of columns of which exactly one is 1. A latent label says which."""

    kind = "indicator"

    def texts(self, scales: list[Scale]) -> list[str]:
        return [f"{scales[self.inputs[0]].name} = 1"]
