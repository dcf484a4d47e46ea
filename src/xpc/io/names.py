"""Finding columns by name or position."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from xpc.errors import InputError
from xpc.io.values import Label, suggestion


class Names:
    """The labels of a table's columns: a range if the columns are only numbered."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.labels = labels

    @cached_property
    def _exact(self) -> dict[Label, list[int]]:
        return _positions(self.labels)

    @cached_property
    def _folded(self) -> dict[Label, list[int]]:
        return _positions([str(label).casefold() for label in self.labels])

    def find(self, name: Label) -> int | None:
        """The position of the name, or of the only one that differs from it in case alone."""
        found = self._exact.get(name)
        if found and len(found) > 1:
            raise InputError(f"X has {len(found)} columns named {name!r}. Rename them.")
        found = found or self._folded.get(str(name).casefold(), [])
        return found[0] if len(found) == 1 else None

    def position(self, column: Any) -> int:
        """The position of a column that the caller gave by name or by position."""
        is_number = isinstance(column, int | np.integer) and not isinstance(column, bool)
        found = self.find(int(column) if is_number else str(column))
        if found is not None:
            return found
        if is_number and 0 <= column < len(self.labels) and isinstance(self.labels[column], str):
            return int(column)
        if isinstance(self.labels, range):
            hint = f"The columns are numbered 0 to {len(self.labels) - 1}."
        else:
            hint = suggestion(column, self.labels)
        raise InputError(f"There is no column {column!r}. {hint}")


def _positions(labels: Sequence[Label]) -> dict[Label, list[int]]:
    positions: dict[Label, list[int]] = {}
    for position, label in enumerate(labels):
        positions.setdefault(label, []).append(position)
    return positions
