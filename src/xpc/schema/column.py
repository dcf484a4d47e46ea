"""What every column offers. A circuit models the codes; a column models the values within each."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpc.errors import InputError
from xpc.io.values import Factorised, Label, about_column, factorise_items

COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


class Nesting(NamedTuple):
    """Fine codes within codes."""

    codes: np.ndarray  # by fine code
    shares: np.ndarray  # by fine code: its probability within its code
    steps: int = 0  # so many of the first fine codes are the steps of a lattice


class Selection(ABC):
    """A set of one column's values."""

    column: Any

    def fine_shares(self, density: bool = False) -> np.ndarray:
        """As `shares`, for each fine code."""
        return replace(self, column=self.column.fine).shares(density)  # type: ignore[type-var]

    @abstractmethod
    def __and__(self, other: Any) -> "Selection": ...

    @abstractmethod
    def __invert__(self) -> "Selection": ...

    def __or__(self, other: Any) -> "Selection":
        return ~(~self & ~other)

    @property
    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def contains(self, positions: np.ndarray) -> np.ndarray:
        """Whether each position is selected. NaN is not."""

    @abstractmethod
    def shares(self, density: bool = False) -> np.ndarray:
        """The probability of the selection within each code.

        With `density`, a selection made only of points that have no mass gives their density.
        """


class Column(ABC):
    """One modelled column. Its values have the standard dtypes of `xpc.io.values`."""

    name: Label
    zone: str | None

    @property
    @abstractmethod
    def cardinality(self) -> int: ...

    @property
    @abstractmethod
    def kind(self) -> str:
        """One of "binary", "categorical", "numeric", "date" and "duration"."""

    @property
    def is_ordered(self) -> bool:
        """Whether the values have an order, which the codes follow."""
        return True

    @property
    def fine(self) -> "Column":
        """The same values in the finer codes that leaves see. Each lies within one code here."""
        return self

    @property
    def nesting(self) -> Nesting:
        """Where the codes of `fine` lie."""
        return Nesting(np.arange(self.cardinality), np.ones(self.cardinality))

    @abstractmethod
    def positions(self, cells: Factorised) -> np.ndarray:
        """Each distinct value as a float, so that one matrix can hold a table.

        That of a label is its place among the values, or NaN if it has none. That of a number or
        a time is its place on the axis.
        """

    @abstractmethod
    def values_at(self, positions: np.ndarray) -> np.ndarray:
        """The inverse of `positions`. NaN gives any value."""

    @abstractmethod
    def encode(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each position: its code, and its log share or density there."""

    def codes_at(self, positions: np.ndarray) -> np.ndarray:
        """The code of each position; -1 for NaN."""
        is_known = ~np.isnan(positions)
        return np.where(is_known, self.encode(np.where(is_known, positions, 0))[0], -1)

    @property
    def sentinels(self) -> np.ndarray:
        """The positions of the numbers that stand for a state, and are no quantity."""
        return np.empty(0)

    def is_possible(self, positions: np.ndarray) -> np.ndarray:
        """Whether the column can hold each position."""
        return ~np.isnan(positions)

    @abstractmethod
    def categories(self) -> np.ndarray:
        """All the values in order, or a pandas Interval for each bin."""

    def categories_at(self, positions: np.ndarray) -> np.ndarray:
        """The place of each position among `categories()`; -1 for NaN."""
        return self.codes_at(positions)

    @abstractmethod
    def expand(self, probabilities: np.ndarray) -> np.ndarray:
        """From (n, cardinality) probabilities of codes to those of `categories()`."""

    @abstractmethod
    def best(self, probabilities: np.ndarray) -> np.ndarray:
        """For each row of code probabilities, the position of the mode, or of the mean."""

    @abstractmethod
    def draw(
        self, codes: np.ndarray, rng: np.random.Generator, selection: Any = None
    ) -> np.ndarray:
        """A random position within each code, and within the selection."""

    @abstractmethod
    def modes(self) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest position within each code, and its log share or density."""

    def spike_heights(self) -> np.ndarray:
        """For each code, what turns the log of a point mass into a log density; 0 for others."""
        return np.zeros(self.cardinality)

    @abstractmethod
    def entropies(self) -> np.ndarray:
        """The entropy within each code."""

    @abstractmethod
    def means(self, selection: Any = None) -> np.ndarray:
        """The float mean within each code, given the selection; 0 where that is impossible."""

    @abstractmethod
    def numbers_at(self, positions: np.ndarray) -> np.ndarray:
        """Each position as a float in the units of `means()`."""

    @abstractmethod
    def from_mean(self, mean: float) -> Any:
        """An average of `means()` as users expect it: a float, Timestamp or Timedelta."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @abstractmethod
    def select_category(self, at: int) -> Selection:
        """The values of one of `categories()`."""

    @abstractmethod
    def _select(self, op: str, cells: Factorised) -> Selection: ...

    def select(self, op: str, value: Any) -> Selection:
        """The values v with `v op value`, where op is ==, <, <=, >, >= or in."""
        with about_column(self.name):
            if op not in ("==", "in", *COMPARISONS):
                raise InputError(f"{op!r} is not a comparison.")
            is_many = op == "in" and np.iterable(value) and not isinstance(value, str)
            cells = factorise_items(value if is_many else [value])
            if (cells.index < 0).any():
                raise InputError("an event cannot compare with a missing value.")
            return self._select(op, cells)


def pick(
    owners: np.ndarray, masses: np.ndarray, codes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each code, the position of a part that it owns, drawn in proportion to the masses."""
    parts = np.flatnonzero(masses > 0)
    parts = parts[np.argsort(owners[parts], kind="stable")]
    first = np.searchsorted(owners[parts], np.arange(owners.max() + 2))
    low, high = first[:-1][codes], first[1:][codes] - 1
    if (high < low).any():
        raise InputError("A code has no value within the selection.")
    if (high == low).all():
        return parts[low]
    ends = np.cumsum(masses[parts] / np.bincount(owners, masses)[owners[parts]])
    before = np.append(0.0, ends)[low]
    return parts[np.clip(np.searchsorted(ends, before + rng.random(len(codes))), low, high)]


def greatest(owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each code, the position of its first part with the greatest score."""
    order = np.lexsort((-scores, owners))
    return order[np.unique(owners[order], return_index=True)[1]]


def weighted_means(
    owners: np.ndarray, masses: np.ndarray, values: np.ndarray, cardinality: int
) -> np.ndarray:
    totals = np.bincount(owners, masses, cardinality)[owners]
    shares = np.divide(masses, totals, out=np.zeros(len(masses)), where=totals > 0)
    return np.bincount(owners, shares * values, cardinality).astype(float)
