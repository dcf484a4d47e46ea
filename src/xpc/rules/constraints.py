"""Rules that compute nothing, but rule rows out: orders, and cells that do not apply."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpc.rules.equations import Equation
from xpc.rules.scales import Cells, Scale, stored_number, stored_variables
from xpc.schema import stored

_IMPOSSIBLE = 1e-6  # the weight of a computed value that its column cannot hold


@dataclass(frozen=True, eq=False)
class Order:
    """One number or time is never above another. A time is on its day, not after it."""

    variables: tuple[int, ...]  # the lower, then the higher
    is_strict: bool
    exceptions: float  # their probability

    def texts(self, scales: list[Scale]) -> list[str]:
        return [(" < " if self.is_strict else " <= ").join(scales[j].name for j in self.variables)]

    def margins(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        """How far the higher lies above the lower, in the larger of their units."""
        low, high = (scales[j] for j in self.variables)
        ends = [scales[j].numbers(cells[j]) for j in self.variables]
        if low.seconds != high.seconds:
            at = int(low.seconds > high.seconds)
            ends[at] = ends[at] // max(low.seconds, high.seconds)
        return ends[1] - ends[0]

    def breaks(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        margins = self.margins(cells, scales)
        return margins <= 0 if self.is_strict else margins < 0

    def nearest_allowed(self, j: int, cells: Cells, scales: list[Scale]) -> np.ndarray:
        """The position of one end that lies next to the other."""
        at, is_higher = sum(self.variables) - j, j == self.variables[1]
        other, scale = scales[at], scales[j]
        numbers = other.numbers(cells[at]) * other.seconds / scale.seconds
        if not scale.is_on_grid:
            return scale.positions(numbers + (1 if is_higher else -1) * 2 * scale.error)
        steps = (numbers / scale.step).round(6)
        if is_higher:
            steps = np.floor(steps) + 1 if self.is_strict else np.ceil(steps)
        else:
            steps = np.ceil(steps) - 1 if self.is_strict else np.floor(steps)
        return scale.positions(scale.step * steps)

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def from_json(cls, record: Any, scales: list[Scale]) -> "Order":
        variables = stored_variables(record, "variables", scales, 2)
        quantities = {scales[j].quantity for j in variables}
        stored.require(
            len(variables) == 2 and len(quantities) == 1 and None not in quantities, "order"
        )
        exceptions = stored_number(record, "exceptions", 1e-100, 1)
        return cls(variables, stored.field(record, "is_strict", bool), exceptions)


@dataclass(frozen=True, eq=False)
class Possible:
    """A computed value is one that its column can hold: within its bounds, and in open hours."""

    equation: Equation
    exceptions = _IMPOSSIBLE

    @property
    def variables(self) -> tuple[int, ...]:
        return self.equation.variables

    def texts(self, scales: list[Scale]) -> list[str]:
        return [f"the values of {scales[self.equation.target].name}"]

    def breaks(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        is_known = ~np.isnan([cells[j] for j in self.equation.inputs]).any(axis=0)
        j = self.equation.target
        return is_known & ~scales[j].column.is_possible(cells[j])


Constraint = Order | Possible


@dataclass(frozen=True, eq=False)
class NotApplicable:
    """A column has no value beside some labels of another, as a cause of death for the living.

    The circuit has a value for it in every row, which is shown only where it applies.
    """

    variables: tuple[int, ...]  # the column, then the one with the labels
    labels: np.ndarray  # their positions
    exceptions: float  # their probability

    def texts(self, scales: list[Scale]) -> list[str]:
        target, source = (scales[j] for j in self.variables)
        labels = source.column.categories()[self.labels.astype(int)].tolist()
        shown = ", ".join(map(repr, labels[:5])) + ", ..." * (len(labels) > 5)
        event = f"== {shown}" if len(labels) == 1 else f"in ({shown})"
        return [f"{target.name} does not apply if {source.name} {event}"]

    def holds_in(self, cells: Cells) -> np.ndarray:
        """A mask of the rows in which the column does not apply."""
        return np.isin(cells[self.variables[1]], self.labels)

    def breaks(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        return self.holds_in(cells) & ~np.isnan(cells[self.variables[0]])

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "labels": self.labels.tolist()}

    @classmethod
    def from_json(cls, record: Any, scales: list[Scale]) -> "NotApplicable":
        variables = stored_variables(record, "variables", scales, 2)
        stored.require(len(variables) == 2 and not scales[variables[1]].axis, "'variables'")
        labels = stored.array_field(record, "labels", float)
        known = range(len(scales[variables[1]].column.values))
        stored.require(0 < len(labels) < len(known) and np.isin(labels, known).all(), "'labels'")
        return cls(variables, labels, stored_number(record, "exceptions", 1e-100, 1))
