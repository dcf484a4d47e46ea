"""The columns that a model leaves out, and the stand-ins that it gives for identifiers."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpc.errors import InputError
from xpc.io.containers import Table
from xpc.schema import stored
from xpc.schema.entities import Grouping
from xpc.schema.stand_ins import (
    Maker,
    Pattern,
    find_pattern,
    pattern_from_json,
    pattern_to_json,
    shuffler,
)

_MOST_REPEATS = 2**40


@dataclass(frozen=True, eq=False)
class LeftOut:
    """What is kept of such a column: none of its values."""

    dtype: str | None = None  # None in an array
    had_values: bool = True
    pattern: Pattern | None = None  # of an identifier
    # Its values each cover some rows, or some values of the identifier at the position `within`.
    within: int | None = None
    repeats: tuple[int, ...] = (1,)
    shares: tuple[float, ...] = (1.0,)  # of those rows or values, for each number of repeats

    def greatest(self, total: int) -> np.ndarray:
        """A stand-in that takes as much room as any of so many."""
        assert self.pattern is not None
        return self.pattern.spell(np.array([self.pattern.vacancies.greatest(total)]))

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "pattern": self.pattern and pattern_to_json(self.pattern)}

    @classmethod
    def from_json(cls, record: Any) -> "LeftOut":
        pattern = stored.field(record, "pattern", dict, type(None))
        repeats = stored.array_field(record, "repeats", np.int64)
        shares = stored.array_field(record, "shares", float, len(repeats))
        stored.require(
            len(repeats) and 0 < repeats.min() <= repeats.max() <= _MOST_REPEATS, "repeats"
        )
        stored.require(0 < shares.min() <= shares.max() <= 1, "'shares'")
        return cls(
            stored.field(record, "dtype", str, type(None)),
            stored.field(record, "had_values", bool),
            None if pattern is None else pattern_from_json(pattern),
            stored.field(record, "within", int, type(None)),
            tuple(repeats.tolist()),
            tuple(shares.tolist()),
        )


def describe_left_out(
    table: Table, positions: list[int], identifiers: list[int], sampled: float
) -> dict[int, LeftOut]:
    """By position, each identifier after the one that it lies within."""
    found, cells = {}, {}
    for at in positions:
        dtype = None
        if table.container != "numpy":
            # The categories of such a column are the very values that must not be kept.
            storage = table.storages([at])[0]
            dtype = storage.name if storage.categories is None else None
        found[at] = LeftOut(dtype)
        with suppress(InputError):  # an ignored column may hold anything
            cells[at] = table.factorised(at)
            found[at] = LeftOut(dtype, len(cells[at].distinct) > 0)
    groupings: dict[int, Grouping] = {}
    for at in sorted(cells.keys() & identifiers, key=lambda at: (-len(cells[at].distinct), at)):
        if not found[at].had_values or not (pattern := find_pattern(cells[at].distinct, sampled)):
            continue
        index, sizes = cells[at].index, cells[at].counts(None)
        within = next((j for j in reversed(groupings) if groupings[j].fixes(index)), None)
        if within is not None:
            firsts = np.unique(groupings[within].numbers, return_index=True)[1]
            sizes = np.bincount(index[firsts] + 1)[1:]
        repeats, counts = np.unique(sizes[sizes > 0], return_counts=True)
        shares = repeats * counts / (repeats @ counts)
        if within is None:  # a sample has lost repeats
            repeats = 1 + np.rint((repeats - 1) / sampled)
        groups = tuple(repeats.astype(int).tolist()), tuple(shares.tolist())
        found[at] = LeftOut(found.pop(at).dtype, True, pattern, within, *groups)
        groupings[at] = Grouping(index)
    return found


def stand_in_makers(
    columns: dict[int, LeftOut], total: int, rng: np.random.Generator
) -> dict[int, Maker]:
    """For each identifier, a map from the row numbers of a table of `total` rows to stand-ins."""
    groups: dict[int | None, tuple[Maker, int]] = {None: (np.asarray, total)}
    makers = {}
    for at, column in columns.items():
        if column.pattern:
            groups[at] = _grouped(*groups[column.within], column, rng)
            makers[at] = _spelled(groups[at][0], column.pattern, rng)
    return makers


def _grouped(
    members: Maker, count: int, column: LeftOut, rng: np.random.Generator
) -> tuple[Maker, int]:
    """The number of each row's value, if values cover so many members; and how many there are."""
    if column.repeats == (1,):
        return members, count
    repeats, shares = np.array(column.repeats), np.cumsum([0, *column.shares])
    starts = np.rint(shares / shares[-1] * count).astype(np.int64)
    firsts, shuffle = np.cumsum([0, *-(-np.diff(starts) // repeats)]), shuffler(count, rng)

    def number(rows: np.ndarray) -> np.ndarray:
        shuffled = shuffle(members(rows))
        size = np.searchsorted(starts, shuffled, side="right") - 1
        return firsts[size] + (shuffled - starts[size]) // repeats[size]

    return number, int(firsts[-1])


def _spelled(numbers: Maker, pattern: Pattern, rng: np.random.Generator) -> Maker:
    vacant = pattern.vacancies.maker(rng)
    return lambda rows: pattern.spell(vacant(numbers(rows)))
