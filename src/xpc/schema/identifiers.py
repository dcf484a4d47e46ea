"""Finding the columns that name someone or something, and the rows that belong together."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xpc.errors import InputError
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.subsets import take_rows
from xpc.io.values import Factorised, is_whole
from xpc.schema.entities import LEAST_HOLDERS, Grouping
from xpc.schema.identifier_signs import Hint, hint_of_look, hint_of_name

_LOOKED_AT_ROWS, _LOOKED_AT_CELLS, _FEWEST_LOOKED_AT = 50_000, 2_000_000, 2000
# Fewer values are all different by chance. Named as people, fewer are enough.
_MANY_VALUES, _SOME_PEOPLE, _A_FEW = 20, 10, 3
_COUNTER_VALUES = 100  # a shorter run of numbers may be years or ages
_FEW_ROWS, _SOME_ROWS = 10, 20  # for each value: a label has tens, and a key may have some more
_DENSE = 0.25  # numbers that fill so much of their range may come from a counter
_LONG_NUMBER_DIGITS, _KEY_DIGITS = range(8, 17), range(4, 17)
_MOST_CANDIDATES, _MOST_TARGETS = 32, 100  # to try as fixing other columns, and as being fixed
_REPEATED_SHARE = 0.02  # of the rows: fewer repeats of an identifier are namesakes or slips


class Identifiers(NamedTuple):
    positions: list[int]
    # The columns whose repeats tell that rows belong together, the main one first. A date of
    # birth may do so, although it is modelled.
    entity_columns: tuple[int, ...]


class _Candidate:
    """A column, as far as the signs need it."""

    def __init__(self, name: object, cells: Factorised, repeats: Any, sampled: float) -> None:
        self.name, self.values, self.index = name, cells.distinct, cells.index
        self.sampled, self.grouping = sampled, Grouping(cells.index)
        self.counts = cells.counts(repeats)
        self.count, self.rows = len(self.values), int(self.counts.sum())
        self.is_text = self.values.dtype == object
        kind = self.values.dtype.kind
        self.is_whole = kind in "iu" or (kind == "f" and is_whole(self.values))

    @cached_property
    def named(self) -> Hint:
        return hint_of_name(self.name)

    @cached_property
    def look(self) -> Hint:
        return hint_of_look(self.values) if self.is_text else Hint.NONE

    @cached_property
    def rows_each(self) -> float:
        """The rows of a value in the whole table, of which a sample has lost repeats."""
        if self.sampled == 1:
            return self.rows / self.count
        return 1 + self.counts @ (self.counts - 1) / self.rows / self.sampled

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each cell's rank among the values; for text, any order will do."""
        order = np.arange(self.count) if self.is_text else np.argsort(np.argsort(self.values))
        return np.append(order, -1)[self.index]

    def _fills(self, share: float) -> bool:
        """Whether the numbers fill this share of their range."""
        span = self.values.max().item() - self.values.min().item() + 1
        return self.rows / self.sampled / self.rows_each >= share * span

    def _are_spread_over(self, digits: range) -> bool:
        """Whether the numbers have one length, and start with all digits about alike."""
        least, most = str(int(self.values.min())), str(int(self.values.max()))
        if least[0] == "-" or len(most) not in digits:
            return False
        starts = np.bincount((self.values // 10 ** (len(most) - 1)).astype(int), minlength=10)
        return bool((starts >= self.count / 30).sum() >= 7 and starts.max() < self.count / 3)

    def is_identifier_alone(self) -> bool:
        """Whether its name, look and number of values are enough."""
        if not (self.is_text or self.is_whole) or self.count < 2:
            return False
        is_many, is_distinct = self.count >= _MANY_VALUES, self.count >= 0.9 * self.rows
        if self.look is Hint.PERSON or (self.is_text and is_distinct and self.rows >= _MANY_VALUES):
            return True
        if Hint.LABEL in (self.named, self.look):
            return not self.is_text and self._is_counter()
        if self.named is Hint.PERSON:
            is_telling = self.look is Hint.CODE or (is_distinct and self.count >= _A_FEW)
            return is_telling or self.count >= _SOME_PEOPLE
        if self.named is Hint.KEY:
            return is_many or (is_distinct and self.count >= LEAST_HOLDERS)
        if not self.is_text:
            is_long = is_many and self._are_spread_over(_LONG_NUMBER_DIGITS)
            return is_long or self._is_counter()
        signs = [self.named, self.look].count(Hint.CODE)
        if signs and is_distinct and self.count >= _A_FEW and self.named is Hint.CODE:
            return True
        return (is_many and self.rows_each < (_SOME_ROWS if signs else 2)) or (
            signs == 2 and self.count >= _SOME_PEOPLE and self.rows_each < LEAST_HOLDERS
        )

    def _is_counter(self) -> bool:
        return self.count == self.rows >= _COUNTER_VALUES and self._fills(0.95)

    def is_like_a_key(self) -> bool:
        """Whether it would be an identifier, if it fixed other columns."""
        if Hint.LABEL in (self.named, self.look) or not (self.is_text or self.is_whole):
            return False
        if self.is_text:
            return self.rows_each < _FEW_ROWS or Hint.CODE in (self.named, self.look)
        return self.named is Hint.CODE or self._fills(_DENSE) or self._are_spread_over(_KEY_DIGITS)

    def is_like(self, other: "_Candidate") -> bool:
        """Whether its values are a function of the other's that neighbours share, as a tax is."""
        if other.is_text:
            return False
        in_both, ranks = (other.index >= 0) & (self.index >= 0), np.full(other.count, -1)
        ranks[other.ranks[in_both]] = self.ranks[in_both]
        ranks = ranks[ranks >= 0]
        steps, shuffled = np.diff(ranks), np.diff(np.random.default_rng(0).permutation(ranks))
        is_rough = np.abs(steps).sum() >= np.abs(shuffled).sum() / 2
        return not (is_rough and np.count_nonzero(steps) >= LEAST_HOLDERS)


def find_identifiers(
    table: Table, types: dict[int, str], weights: np.ndarray | None = None, sampled: float = 1.0
) -> Identifiers:
    """The identifiers of a table, which is the share `sampled` of all rows.

    A declared type stands. An ignored column is looked at, as it may tell whose rows these are.
    """
    rows = np.arange(table.shape[0]) if weights is None else np.flatnonzero(weights)
    most = int(np.clip(_LOOKED_AT_CELLS // table.shape[1], _FEWEST_LOOKED_AT, _LOOKED_AT_ROWS))
    if len(rows) > most:
        sampled *= most / len(rows)
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    if len(rows) < table.shape[0]:
        table = as_table(take_rows(table.data, rows))
    # Whole weights are repeats. Others say nothing of how often a value occurs.
    repeats = weights[rows] if weights is not None and is_whole(weights) else None
    columns = {}
    for at, name in enumerate(table.labels):
        try:
            cells = table.factorised(at)
        except InputError:  # an ignored column may hold anything, and inference reports the others
            continue
        if len(cells.distinct):
            columns[at] = _Candidate(name, cells, repeats, sampled)
    undeclared = {at for at in columns if types.get(at, "ignore") == "ignore"}
    found = {at for at in undeclared if columns[at].is_identifier_alone()}
    found |= {at for at, kind in types.items() if kind == "identifier"}
    labels = {
        at: column
        for at, column in columns.items()
        if at not in found
        and column.count >= _MANY_VALUES
        and (types.get(at) == "categorical" or (column.is_text and column.named is Hint.LABEL))
    }
    fixed = {}  # by repeating identifier, or by what stands for one: the columns that it fixes
    for at in _may_tell_entities(columns, found):
        column = columns[at]
        targets = _fixed_by(at, columns, found)
        if at in found:
            fixed[at] = targets
        elif targets and not any(label.grouping.fixes(column.index) for label in labels.values()):
            # What a place or a product fixes, or is fixed by, is no sign of a person.
            targets = [j for j in targets if j not in labels and not columns[j].is_like(column)]
            has_few_rows = column.rows_each < _FEW_ROWS
            if at in undeclared and column.is_like_a_key() and len(targets) >= 2 - has_few_rows:
                found.add(at)
                fixed[at] = targets
            elif has_few_rows and sum(1 + (columns[j].count >= _MANY_VALUES) for j in targets) >= 2:
                fixed[at] = targets
    for at, targets in fixed.items():  # another text for each entity is another name for it
        least = 0.9 * columns[at].count
        found |= {
            j for j in undeclared & {*targets} if columns[j].is_text and columns[j].count >= least
        }
    return Identifiers(sorted(found), _different(fixed, columns, found))


def _may_tell_entities(columns: dict[int, _Candidate], found: set[int]) -> list[int]:
    """The identifiers that repeat, then the other columns of many values that do."""
    repeating = [
        at
        for at, column in columns.items()
        if column.rows - column.count >= max(2, _REPEATED_SHARE * column.rows * column.sampled)
        and (
            at in found
            or (
                column.count >= _MANY_VALUES
                and (column.rows_each < _FEW_ROWS or column.is_like_a_key())
            )
        )
    ]
    repeating.sort(key=lambda at: (at not in found, not columns[at].is_like_a_key()))
    return repeating[:_MOST_CANDIDATES]


def _fixed_by(at: int, columns: dict[int, _Candidate], found: set[int]) -> list[int]:
    """The columns nearby that are constant for each value of one."""
    others = sorted(columns.keys() - {at}, key=lambda j: abs(j - at))[:_MOST_TARGETS]
    grouping = columns[at].grouping
    pairs = grouping.pairs
    if at not in found and others:  # in rows that repeat as a whole, every column fixes all others
        differ = [np.not_equal(*columns[j].index[pairs]) for j in others]
        pairs = pairs[:, np.any(differ, axis=0)]
    return [j for j in others if grouping.fixes(columns[j].index, pairs)]


def _different(
    fixed: dict[int, list[int]], columns: dict[int, _Candidate], found: set[int]
) -> tuple[int, ...]:
    """One column for each way of grouping the rows, by how much it fixes."""
    kept: list[int] = []

    def rank(at: int) -> tuple[bool, int, bool, int]:
        is_person = Hint.PERSON in (columns[at].named, columns[at].look)
        return at not in found, -len(fixed[at]), not is_person, -columns[at].count

    for at in sorted(fixed, key=rank):
        is_known = any(
            at in fixed[j] and (at not in found or columns[at].count >= 0.9 * columns[j].count)
            for j in kept
        )
        kept += [] if is_known else [at]
    return tuple(kept)
