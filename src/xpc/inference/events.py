"""Events: conditions on columns, joined by and, or and not."""

from dataclasses import dataclass
from typing import Any

from xpc.errors import InputError

MAX_DEPTH = 100


class Event:
    """A set of rows. Combine events with `&`, `|` and `~`."""

    depth = 1

    def __and__(self, other: "Event") -> "Event":
        return _join(True, self, other)

    def __or__(self, other: "Event") -> "Event":
        return _join(False, self, other)

    def __invert__(self) -> "Event":
        return self.inner if isinstance(self, Not) else Not(self, deeper(self.depth))

    def __bool__(self) -> bool:
        raise InputError(
            "an event is neither true nor false: combine events with &, | and ~, put each "
            "comparison in parentheses, and write a range as (col('x') > a) & (col('x') < b)"
        )


@dataclass(frozen=True, eq=False)
class Test(Event):
    """A condition on one column."""

    column: Any
    operator: str
    value: Any


@dataclass(frozen=True, eq=False)
class Not(Event):
    """The complement of an event."""

    inner: Event
    depth: int


@dataclass(frozen=True, eq=False)
class Join(Event):
    """All of some events, or any of them."""

    needs_all: bool
    parts: tuple[Event, ...]
    depth: int


def _join(needs_all: bool, *events: Any) -> Event:
    parts: list[Event] = []
    depth = 0
    for event in events:
        if not isinstance(event, Event):
            raise InputError(f"{event!r} is not an event; put each comparison in parentheses")
        # A chain of one operator stays flat, however long.
        is_chain = isinstance(event, Join) and event.needs_all == needs_all
        parts += event.parts if isinstance(event, Join) and is_chain else [event]
        depth = max(depth, event.depth - is_chain)
    return Join(needs_all, tuple(parts), deeper(depth))


def deeper(depth: int) -> int:
    """One more level of nesting, if that is allowed."""
    if depth >= MAX_DEPTH:
        raise InputError(f"an event may be nested at most {MAX_DEPTH} deep")
    return depth + 1


@dataclass(frozen=True, eq=False)
class ColumnName:
    """A column, to be compared with values."""

    name: Any

    def __eq__(self, value: object) -> Event:  # type: ignore[override]
        return Test(self.name, "==", value)

    def __ne__(self, value: object) -> Event:  # type: ignore[override]
        return ~Test(self.name, "==", value)

    def __lt__(self, value: Any) -> Event:
        return Test(self.name, "<", value)

    def __le__(self, value: Any) -> Event:
        return Test(self.name, "<=", value)

    def __gt__(self, value: Any) -> Event:
        return Test(self.name, ">", value)

    def __ge__(self, value: Any) -> Event:
        return Test(self.name, ">=", value)

    def isin(self, values: Any) -> Event:
        """The event that the column has one of `values`."""
        is_many = hasattr(values, "__iter__") and not isinstance(values, str)
        return Test(self.name, "in", list(values) if is_many else [values])

    def between(self, low: Any, high: Any) -> Event:
        """The event that the column is from `low` to `high`, both included."""
        return (self >= low) & (self <= high)

    def __and__(self, other: Any) -> Event:
        raise InputError("a column is not an event; put each comparison in parentheses")

    __rand__ = __or__ = __ror__ = __and__


def col(name: Any) -> ColumnName:
    """A column by name or position, for an event such as `col("age") > 40`."""
    return ColumnName(name)
