"""The values of each column and their weights, in a form that adds up over chunks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpc.errors import InputError
from xpc.io.containers import Table
from xpc.io.values import Factorised, Label, about_column, factorise, require_finite
from xpc.kernels.rows.packing import Rows
from xpc.kernels.rows.planes import planes_by_column
from xpc.schema.categorical import MAX_CATEGORIES

# A column with more different numbers gets its bins from the sample, and its range from here.
_MAX_NUMBERS = 4096
_KINDS = {"M": "dates", "m": "durations", "O": "text"}


class Tally(NamedTuple):
    """One column's values, with the weight of each. Past the limit it holds only the extremes."""

    values: np.ndarray
    weights: np.ndarray
    is_whole: bool = True


class Census(NamedTuple):
    """The tallies of a table, by position."""

    tallies: dict[int, Tally]
    labels: dict[int, Label]
    lists_all: frozenset[int]  # the columns that count as labels whatever their type
    rows: int
    weight: float

    def join(self, later: "Census") -> "Census":
        """The census of both."""
        tallies = {}
        for position, tally in self.tallies.items():
            with about_column(self.labels[position]):
                joined = _join(tally, later.tallies[position])
            tallies[position] = _limited(joined, position in self.lists_all)
        rows, weight = self.rows + later.rows, self.weight + later.weight
        return self._replace(tallies=tallies, rows=rows, weight=weight)

    def scaled(self, factor: float) -> "Census":
        """With every weight times a factor."""
        tallies = {
            at: tally._replace(weights=factor * tally.weights) for at, tally in self.tallies.items()
        }
        return self._replace(tallies=tallies, weight=factor * self.weight)

    def factorised(
        self, sample: Table, position: int, sampled: Factorised, weights: np.ndarray | None
    ) -> tuple[Factorised, np.ndarray]:
        """A column as weighted cells: its tally, or else the sample's and the extremes."""
        values, counts, is_whole = self.tallies[position]
        if not is_whole:
            weighed = _weigh(sampled, weights)
            ends = Tally(values, np.full(len(values), weighed.weights.min(initial=1)))
            values, counts, _ = _join(weighed, ends)
        elif values.dtype == bool and sampled.distinct.dtype.kind in "iuf":
            values = values.astype(sampled.distinct.dtype)
        if sampled.ordered and (order := sample.storages([position])[0].categories) is not None:
            rank = {item: at for at, item in enumerate(order.tolist())}
            ranked = np.argsort([rank.get(item, len(rank)) for item in values.tolist()])
            values, counts = values[ranked], counts[ranked]
        return replace(sampled, distinct=values, index=np.arange(len(values))), counts


def take_census(table: Table, weights: np.ndarray | None, types: dict[int, str]) -> Census:
    """The census of the columns that `types` does not leave out."""
    count, width = table.shape
    positions = [at for at in range(width) if types.get(at) not in ("ignore", "identifier")]
    lists_all = {at for at in positions if types.get(at) == "categorical"}
    chosen = range(width) if len(positions) == width else positions
    rows = table.pack_binary(chosen) if weights is None and positions else None
    if rows is not None:
        tallies = dict(zip(positions, _binary_tallies(rows), strict=True))
    else:
        tallies = {}
        for position in positions:
            with about_column(table.labels[position]):
                cells = table.factorised(position)
                require_finite(cells.distinct)
            lists_all |= {position} if cells.declared else set()
            tallies[position] = _limited(_weigh(cells, weights), position in lists_all)
    labels = {position: table.labels[position] for position in positions}
    weight = float(count if weights is None else weights.sum())
    return Census(tallies, labels, frozenset(lists_all), count, weight)


def _weigh(cells: Factorised, weights: np.ndarray | None) -> Tally:
    counts = cells.counts(weights)
    return Tally(cells.distinct[counts > 0], counts[counts > 0])


def _binary_tallies(rows: Rows) -> list[Tally]:
    def totals(words: np.ndarray) -> np.ndarray:
        return np.bitwise_count(planes_by_column(words, len(rows.cardinalities))).sum(axis=1)

    ones = totals(rows.bits).astype(float)
    zeros = len(rows) - ones - (0 if rows.missing is None else totals(rows.missing))
    # Booleans take on the type of any numbers that they are joined to.
    values = np.array([False, True])
    return [Tally(values[pair > 0], pair[pair > 0]) for pair in np.column_stack([zeros, ones])]


def _join(first: Tally, second: Tally) -> Tally:
    is_whole = first.is_whole and second.is_whole
    if not (len(first.values) and len(second.values)):
        return (first if len(first.values) else second)._replace(is_whole=is_whole)
    kinds = [_KINDS.get(tally.values.dtype.kind, "numbers") for tally in (first, second)]
    if kinds[0] != kinds[1]:
        raise InputError(
            f"it holds {kinds[0]} in earlier rows, and {kinds[1]} in later ones; give it one "
            "type, as --categorical COLUMN does for text files"
        )
    cells = factorise(np.concatenate([first.values, second.values]))
    weights = np.bincount(cells.index, np.concatenate([first.weights, second.weights]))
    return Tally(cells.distinct, weights, is_whole)


def _limited(tally: Tally, lists_all: bool) -> Tally:
    values, is_text = tally.values, tally.values.dtype == object
    if tally.is_whole and len(values) <= (MAX_CATEGORIES if is_text or lists_all else _MAX_NUMBERS):
        return tally
    ends = [] if is_text or not len(values) else [values.argmin(), values.argmax()]
    return Tally(values[ends], tally.weights[ends], False)
