"""An event as disjoint boxes. A box selects values column by column, so one pass weighs it."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from xpc.errors import InputError
from xpc.inference.event_text import parse_event
from xpc.inference.events import ColumnName, Event, Join, Not, Test, col
from xpc.schema.column import Selection
from xpc.schema.schema import Schema

MAX_BOXES = 4096
MAX_OVERLAPS = 200_000


class Box(NamedTuple):
    """The rows whose value in each listed column lies in its selection."""

    selections: dict[int, Selection]
    # Columns held at points of no mass, which are weighed by their density.
    pinned: frozenset[int] = frozenset()

    def shares(self, j: int, within: Selection | None = None) -> np.ndarray:
        """The weight of each code of a listed column, or of its part `within` a selection."""
        selection = self.selections[j] if within is None else self.selections[j] & within
        return selection.shares(density=j in self.pinned)

    def fine_shares(self, j: int) -> np.ndarray:
        """The weight of each fine code of a listed column."""
        return self.selections[j].fine_shares(density=j in self.pinned)


EVERYTHING = Box({})
# For each column that does not always apply: the column that decides, and where it does.
Applies = Mapping[int, tuple[int, Selection]]
_EVERYWHERE: Applies = {}


def boxes_of(event: Any, schema: Schema, applies: Applies = _EVERYWHERE) -> list[Box]:
    """The boxes of an expression, a dict of columns to values, or text."""
    return _Resolver(schema, applies).boxes(_as_event(event), True)


def condition_boxes(given: Any, schema: Schema, applies: Applies = _EVERYWHERE) -> list[Box]:
    """The boxes of a condition, which may hold a continuous column at a point."""
    if given is None:
        return [EVERYTHING]
    boxes = [
        Box(box.selections, frozenset(j for j, s in box.selections.items() if not s.shares().any()))
        for box in boxes_of(given, schema, applies)
    ]
    # Beside a box with fewer points, a box has no mass at all.
    fewest = min((len(box.pinned) for box in boxes), default=0)
    return [box for box in boxes if len(box.pinned) == fewest]


def overlaps(first: list[Box], second: list[Box]) -> list[Box]:
    """The boxes of the rows that are in both."""
    _check_size(len(first) * len(second), MAX_OVERLAPS)
    found = [box for a in first for b in second if (box := _overlap(a, b))]
    _check_size(len(found), MAX_BOXES)
    return found


def _overlap(a: Box, b: Box) -> Box | None:
    selections = a.selections | b.selections
    for j in a.selections.keys() & b.selections.keys():
        selections[j] = a.selections[j] & b.selections[j]
        if selections[j].is_empty:
            return None
    return Box(selections, a.pinned | b.pinned)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"the event is too large: it falls into more than {MAX_BOXES:,} separate cases, or "
            f"takes over {MAX_OVERLAPS:,} comparisons in one step; use fewer 'or' across columns"
        )


def _as_event(event: Any) -> Event:
    if isinstance(event, str):
        return parse_event(event)
    if isinstance(event, Mapping):
        return Join(True, tuple(col(name).isin(values) for name, values in event.items()), 2)
    if not isinstance(event, Event):
        raise InputError(
            f"an event is a dict, text, or an expression such as col('x') > 1; got {event!r}"
        )
    return event


class _Resolver:
    def __init__(self, schema: Schema, applies: Applies) -> None:
        self.schema, self.applies = schema, applies
        self.known: dict[tuple[Event, bool], list[Box]] = {}

    def boxes(self, event: Event, holds: bool) -> list[Box]:
        """The boxes where the event holds, or where it does not."""
        if (event, holds) not in self.known:
            self.known[event, holds] = self._resolve(event, holds)
        return self.known[event, holds]

    def _resolve(self, event: Event, holds: bool) -> list[Box]:
        if isinstance(event, Not):
            return self.boxes(event.inner, not holds)
        if isinstance(event, Test):
            if isinstance(event.value, ColumnName):
                raise InputError("an event compares a column with values, not with another column")
            j = self.schema.index(event.column)
            selection = self.schema.column(j).select(event.operator, event.value)
            found = _single(j, selection if holds else ~selection)
            if j not in self.applies:
                return found
            # No test holds of a cell that does not apply.
            source, labels = self.applies[j]
            return overlaps(found, _single(source, labels)) + _single(source, ~labels) * (not holds)
        assert isinstance(event, Join)
        if event.needs_all == holds:
            return reduce(overlaps, (self.boxes(part, holds) for part in event.parts), [EVERYTHING])
        # Cases by the first part that settles the matter do not overlap.
        found, undecided = [], [EVERYTHING]
        for part in event.parts:
            found += overlaps(undecided, self.boxes(part, holds))
            _check_size(len(found), MAX_BOXES)
            if part is not event.parts[-1] or event.parts.count(part) > 1:
                undecided = overlaps(undecided, self.boxes(part, not holds))
        return _merged(found)


def _single(j: int, selection: Selection) -> list[Box]:
    return [] if selection.is_empty else [Box({j: selection})]


def _merged(boxes: list[Box]) -> list[Box]:
    """Boxes that all concern one and the same column are one box."""
    columns = {j for box in boxes for j in box.selections}
    if len(columns) != 1 or not all(box.selections for box in boxes):
        return boxes
    (j,) = columns
    return _single(j, reduce(lambda a, b: a | b, (box.selections[j] for box in boxes)))


def atoms(selections: Iterable[Selection]) -> list[Selection]:
    """The coarsest split of a column's values in which no part is cut by a selection."""
    parts: list[Selection] = []
    for selection in {id(selection): selection for selection in selections}.values():
        sides = [selection, ~selection]
        pieces = [part & side for part in parts for side in sides] if parts else sides
        parts = [piece for piece in pieces if not piece.is_empty]
    return parts
