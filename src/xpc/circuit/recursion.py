"""Memoised recursion without Python's depth limit, for walks over pairs of nodes."""

from collections.abc import Callable, Generator, Hashable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


def solve(
    step: Callable[[Key], Generator[Key, Value, Value]], key: Key, known: dict[Key, Value]
) -> Value:
    """Run `step(key)`, which yields the keys whose values it needs. `known` keeps the values."""
    stack = [] if key in known else [(key, step(key))]
    value = None
    while stack:
        current, running = stack[-1]
        try:
            needed = running.send(value)  # type: ignore[arg-type]
        except StopIteration as finished:
            value = known[current] = finished.value
            stack.pop()
            continue
        value = known.get(needed)
        if needed not in known:
            stack.append((needed, step(needed)))
    return known[key]
