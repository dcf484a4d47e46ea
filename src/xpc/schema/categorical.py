"""Columns with a finite list of values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xpc.errors import InputError
from xpc.io.values import (
    Factorised,
    as_objects,
    as_times,
    convert,
    parse,
    require_finite,
    suggestion,
)
from xpc.schema import stored
from xpc.schema.axis import Axis
from xpc.schema.column import (
    COMPARISONS,
    Column,
    Label,
    Nesting,
    Selection,
    greatest,
    pick,
    weighted_means,
)

MAX_CATEGORIES = 100_000
MAX_FINE_CODES = 10_000
# Numbers with more values than this may be quantities, and a mean this likely shows that they are.
_FEW_NUMBERS, _LIKELY_MEAN = 12, 0.25


@dataclass(frozen=True, eq=False)
class CategoricalColumn(Column):
    name: Label
    values: np.ndarray  # (k,) sorted, or in their declared order
    codes: np.ndarray  # (k,) rare values may share the last code
    shares: np.ndarray  # (k,) the probability of each value within its code
    ordered: bool = False  # the order was declared
    zone: str | None = None

    @classmethod
    def plain(cls, name: Label, values: np.ndarray) -> "CategoricalColumn":
        """A column with a code for each value."""
        return cls(name, values, np.arange(len(values)), np.ones(len(values)))

    @classmethod
    def fit(
        cls, name: Label, values: np.ndarray, counts: np.ndarray, cells: Factorised, max_codes: int
    ) -> "CategoricalColumn":
        if len(values) > MAX_CATEGORIES:
            raise InputError(f"{len(values):,} categories are over the limit, {MAX_CATEGORIES:,}.")
        return cls(name, values, *_pool_rare(counts, max_codes), cells.ordered, cells.zone)

    @cached_property
    def fine(self) -> "CategoricalColumn":
        if self.cardinality == len(self.values):
            return self
        is_alone = np.bincount(self.codes)[self.codes] == 1
        codes, shares = _pool_rare(self.shares + is_alone, MAX_FINE_CODES)
        return replace(self, codes=codes, shares=shares)

    @cached_property
    def nesting(self) -> Nesting:
        codes = np.zeros(self.fine.cardinality, np.int64)
        codes[self.fine.codes] = self.codes
        return Nesting(codes, np.bincount(self.fine.codes, self.shares))

    @property
    def is_ordered(self) -> bool:
        return self.ordered or self.values.dtype != object

    @cached_property
    def cardinality(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def kind(self) -> str:
        is_pair = self.values.dtype.kind in "biuf" and self.cardinality == len(self.values) == 2
        is_binary = is_pair and self.values.tolist() == self.codes.tolist() == [0, 1]
        return "binary" if is_binary else "categorical"

    def positions(self, cells: Factorised) -> np.ndarray:
        found = self._find(cells)
        return np.where(found < 0, np.nan, found)

    def values_at(self, positions: np.ndarray) -> np.ndarray:
        return self.values[np.nan_to_num(positions).astype(np.intp)]

    def encode(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = positions.astype(np.intp)
        return self.codes[found], np.log(self.shares)[found]

    def _find(self, cells: Factorised) -> np.ndarray:
        """The position in `values` of each distinct value, or -1."""
        given, kind = cells.distinct, self.values.dtype.kind
        require_finite(given)
        if kind in "Mm":
            given = as_times(given, cells.zone, kind, self.zone)
        return np.array([self._position(item) for item in _keys(given)], np.int64)

    def _position(self, item: Any) -> int:
        if (position := self._exact.get(item)) is not None:
            return position
        if not isinstance(item, str):
            return self._loose.get(item, -1)
        return self._loose.get(item.casefold(), self._exact.get(parse(item), -1))

    @cached_property
    def _exact(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(_keys(self.values))}

    @cached_property
    def _loose(self) -> dict[Any, int]:
        """Labels without case, and as the numbers or dates that they spell; -1 where two agree."""
        loose: dict[Any, int] = {}
        for label, position in self._exact.items():
            for key in (label.casefold(), parse(label)) if isinstance(label, str) else ():
                loose[key] = -1 if key in loose or key is None else position
        return loose

    def categories(self) -> np.ndarray:
        return as_objects(self.values, self.zone) if self.zone else self.values.copy()

    def categories_at(self, positions: np.ndarray) -> np.ndarray:
        return np.fmax(positions, -1).astype(np.intp)

    def expand(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[:, self.codes] * self.shares

    def best(self, probabilities: np.ndarray) -> np.ndarray:
        top = greatest(self.codes, self.shares)
        chances, values = probabilities * self.shares[top], self.values[top]
        modes = np.argmax(chances, axis=1)
        if values.dtype.kind not in "iuf" or len(values) <= _FEW_NUMBERS:
            return top[modes]
        nearest = np.abs(values - (probabilities @ values)[:, None]).argmin(axis=1)
        is_likely = chances[np.arange(len(modes)), nearest] >= _LIKELY_MEAN * chances.max(axis=1)
        return top[np.where(is_likely, nearest, modes)]

    def draw(
        self, codes: np.ndarray, rng: np.random.Generator, selection: Any = None
    ) -> np.ndarray:
        return pick(self.codes, self._masses(selection), codes, rng)

    def modes(self) -> tuple[np.ndarray, np.ndarray]:
        top = greatest(self.codes, self.shares)
        return top, np.log(self.shares[top])

    def entropies(self) -> np.ndarray:
        return np.bincount(self.codes, -self.shares * np.log(self.shares))

    def means(self, selection: Any = None) -> np.ndarray:
        if self.values.dtype == object:
            raise InputError(f"Column {self.name!r} holds text, which has no mean.")
        numbers = self.numbers_at(np.arange(len(self.values)))
        return weighted_means(self.codes, self._masses(selection), numbers, self.cardinality)

    def numbers_at(self, positions: np.ndarray) -> np.ndarray:
        return self._axis.positions(self.values_at(positions)) + self._axis.origin

    def from_mean(self, mean: float) -> Any:
        return self._axis.from_mean(mean)

    @cached_property
    def _axis(self) -> Axis:
        return Axis.fit(np.sort(self.values), self.zone)

    def _masses(self, selection: Any) -> np.ndarray:
        return self.shares if selection is None else self.shares * selection.chosen

    def select_category(self, at: int) -> Selection:
        return Subset(self, np.arange(len(self.values)) == at)

    def _select(self, op: str, cells: Factorised) -> Selection:
        if op in COMPARISONS and not self.ordered:
            if self.values.dtype == object:
                raise InputError(f"its labels have no order, so {op} does not apply.")
            kind = self.values.dtype.kind if self.values.dtype.kind in "Mm" else "f"
            bound = convert(cells.distinct, cells.zone, kind, self.zone)
            return Subset(self, COMPARISONS[op](self.values, bound))
        found, positions = self._find(cells), np.arange(len(self.values))
        if (found < 0).any():
            wanted = as_objects(cells.distinct, cells.zone)[found < 0][0]
            hint = suggestion(wanted, as_objects(self.values, self.zone))
            raise InputError(f"{wanted!r} is not one of its values. {hint}")
        return Subset(self, COMPARISONS.get(op, np.isin)(positions, found))

    def to_json(self) -> dict[str, Any]:
        return {
            "type": "categorical",
            "values": stored.values_to_json(self.values),
            "codes": self.codes.tolist(),
            "shares": self.shares.tolist(),
            "ordered": self.ordered,
            "zone": self.zone,
        }

    @classmethod
    def from_json(cls, name: Label, record: Any) -> "CategoricalColumn":
        values = stored.values_field(record, "values")
        stored.require(len(set(values.tolist())) == len(values) <= MAX_CATEGORIES, "categories")
        codes = stored.array_field(record, "codes", np.int64, len(values))
        shares = stored.array_field(record, "shares", float, len(values))
        stored.require_shares(codes, shares)
        ordered = stored.field(record, "ordered", bool)
        return cls(name, values, codes, shares, ordered, stored.zone_field(record, values))


def _pool_rare(counts: np.ndarray, max_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each value's code and its share there. The rarest values share the last code."""
    codes = np.arange(len(counts))
    if len(counts) > max_codes:
        common = np.sort(np.argsort(-counts, kind="stable")[: max_codes - 1])
        codes[:] = max_codes - 1
        codes[common] = np.arange(max_codes - 1)
    return codes, np.maximum(counts / np.bincount(codes, counts)[codes], 1e-300)


def _keys(values: np.ndarray) -> list[Any]:
    """Python objects that are equal where the values are, whatever their dtypes."""
    if values.dtype.kind in "Mm":
        return pd.Index(values).tolist()
    return values.tolist()


@dataclass(frozen=True, eq=False)
class Subset(Selection):
    column: CategoricalColumn
    chosen: np.ndarray  # a mask over the column's values

    def __and__(self, other: "Subset") -> "Subset":
        return Subset(self.column, self.chosen & other.chosen)

    def __invert__(self) -> "Subset":
        return Subset(self.column, ~self.chosen)

    @property
    def is_empty(self) -> bool:
        return not self.chosen.any()

    def contains(self, positions: np.ndarray) -> np.ndarray:
        return np.append(self.chosen, False)[self.column.categories_at(positions)]

    def shares(self, density: bool = False) -> np.ndarray:
        return np.bincount(self.column.codes, self.column.shares * self.chosen)
