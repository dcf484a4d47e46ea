"""The people or things that several rows belong to, so that evidence counts each of them once."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

LEAST_HOLDERS = 5  # a value that fewer entities hold may tell who they are
_MOST_PAIRS = 1000
# A column is fixed if it differs in at most this share of the pairs in which chance would have it
# differ. It is steady if it does so in under half. Either takes so many differences to tell.
_SLIPS, _STEADY, _EXPECTED_DIFFERENCES = 0.08, 0.5, 8


class Grouping:
    """The rows that share a value. In an index, each value has a number, and a missing one -1."""

    def __init__(self, index: np.ndarray) -> None:
        self.index = index

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each row's group. A row without a value is a group of its own."""
        is_missing = self.index < 0
        return np.where(is_missing, self.index.max() + np.cumsum(is_missing), self.index)

    @cached_property
    def pairs(self) -> np.ndarray:
        """Some (2, pairs) rows of one group. They are random, as neighbours are alike anyway."""
        rng = np.random.default_rng(0)
        rows = np.flatnonzero((np.bincount(self.numbers) > 1)[self.numbers])
        rows = rng.permutation(rows)
        rows = rows[np.argsort(self.index[rows], kind="stable")]
        firsts = np.flatnonzero(self.index[rows[1:]] == self.index[rows[:-1]])
        firsts = rng.permutation(firsts)[:_MOST_PAIRS]
        return np.array([rows[firsts], rows[firsts + 1]])

    def change(self, index: np.ndarray, pairs: np.ndarray | None = None) -> float:
        """How often a column differs within a group, over how often it does between groups."""
        one, other = index[self.pairs if pairs is None else pairs].astype(np.int64)
        is_observed = (one >= 0) & (other >= 0)
        one, other = one[is_observed], other[is_observed]
        expected = np.count_nonzero(one != np.roll(other, 1))
        return np.count_nonzero(one != other) / expected if expected >= _EXPECTED_DIFFERENCES else 1

    def fixes(self, index: np.ndarray, pairs: np.ndarray | None = None) -> bool:
        """Whether a column is constant within each group, but for a few slips."""
        return self.change(index, pairs) <= _SLIPS


@dataclass(frozen=True, eq=False)
class Entities:
    """The groupings by the identifiers that repeat, the main one first. Without any, rows count."""

    groupings: tuple[Grouping, ...] = ()

    @classmethod
    def of(cls, indexes: Iterable[np.ndarray]) -> "Entities":
        return cls(tuple(map(Grouping, indexes)))

    def __bool__(self) -> bool:
        return bool(self.groupings)

    def owners(self, index: np.ndarray) -> np.ndarray:
        """The entity that each of a column's cells belongs to: the largest that fixes it."""
        fixing = [group for group in self.groupings if group.fixes(index)]
        return min(fixing or self.groupings[:1], key=lambda group: group.numbers.max()).numbers

    def is_steady(self, index: np.ndarray) -> bool:
        """Whether a column mostly keeps its value within an entity."""
        return any(group.change(index) < _STEADY for group in self.groupings)

    def is_evidence(self, *columns: np.ndarray) -> np.ndarray:
        """A mask of the rows that are the first of their entity with their values."""
        if not self:
            return np.ones(len(columns[0]), bool)
        indexes = [pd.factorize(column)[0] for column in columns]
        keys = self.owners(indexes[0])
        for index in indexes:
            keys = pd.factorize(keys * (index.max() + 2) + index + 1)[0]
        return ~pd.Index(keys).duplicated()

    def holders(self, index: np.ndarray, count: int) -> np.ndarray:
        """The number of entities that hold each of a column's `count` values."""
        return np.bincount(index[self.is_evidence(index)] + 1, minlength=count + 1)[1:]

    def ends(self, index: np.ndarray, count: int) -> np.ndarray:
        """For each of a column's sorted values, the entities whose least it is; whose greatest."""
        cells = pd.Series(index[index >= 0]).groupby(self.owners(index)[index >= 0], sort=False)
        return np.array([np.bincount(end, minlength=count) for end in (cells.min(), cells.max())])
