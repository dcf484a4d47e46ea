"""The rule that one number or time is never above another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpc.columns import stored
from xpc.columns.numeric import NumericColumn
from xpc.tasks.synthesizing.conditional import Conditional
from xpc.tasks.synthesizing.draft import FREE, SETTLED, Draft
from xpc.tasks.synthesizing.scales import Scale, state_counts, stored_columns

_FEW = 0.03


@dataclass(frozen=True, eq=False)
class Order:
    columns: tuple[int, ...]  # the lower, then the higher
    # If the two lie closer than a circuit resolves: their difference, and its code given the row.
    duration: tuple[NumericColumn, Conditional] | None = None

    def texts(self, scales: list[Scale]) -> list[str]:
        return [" <= ".join(str(scales[j].column.name) for j in self.columns)]

    def solve(self, j: int, places: Any, scales: list[Scale]) -> None:
        """An order fixes no cell."""

    def sides(self, places: Any, scales: list[Scale]) -> list[np.ndarray]:
        return [scales[j].numbers(places[j]) * scales[j].seconds for j in self.columns]

    def breaks(self, places: Any, scales: list[Scale]) -> np.ndarray:
        low, high = self.sides(places, scales)
        return low > high

    def keep_by_duration(self, draft: Draft) -> None:
        """Draw the difference, and compute the less firm end from the other."""
        assert self.duration is not None
        (column, conditional), (a, b) = self.duration, self.columns
        if min(draft.firmness[a], draft.firmness[b]) < SETTLED:
            low, high = self.sides(draft.places, draft.scales)
            lengths = column.draw(conditional.draw(draft.states, len(low), draft.rng), draft.rng)
            is_forward = draft.firmness[b] <= draft.firmness[a]
            j, numbers = (b, low + lengths) if is_forward else (a, high - lengths)
            draft.failed |= draft.write(j, numbers / draft.scales[j].seconds) & draft.shows(a, b)
        draft.firmness[[a, b]] = SETTLED

    def keep_by_mirroring(self, draft: Draft) -> bool:
        """Swap the ends of reversed rows, or mirror a free end in the other. Say if any moved."""
        (a, b), (low, high) = self.columns, self.sides(draft.places, draft.scales)
        is_reversed = (low > high) & draft.shows(a, b)
        free = [j for j in self.columns if draft.firmness[j] == FREE]
        if not (free and is_reversed.any()):
            return False
        ends = {a: high, b: low} if len(free) == 2 else {a: 2 * high - low, b: 2 * low - high}
        for j in free:
            draft.write(j, np.where(is_reversed, ends[j], np.nan) / draft.scales[j].seconds)
        return True

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {"columns": list(self.columns)}
        if self.duration:
            record.update(duration=self.duration[0].to_json(), given=self.duration[1].to_json())
        return record

    @classmethod
    def from_json(cls, record: Any, scales: list[Scale]) -> "Order":
        a, b = columns = stored_columns(record, scales, 2, 2)
        stored.require(scales[a].quantity and scales[a].quantity == scales[b].quantity, "order")
        if "duration" not in record:
            return cls(columns)
        column = NumericColumn.from_json("duration", stored.field(record, "duration", dict))
        stored.require(Scale(column).quantity and not Scale(column).is_time, "'duration'")
        given, sizes = stored.field(record, "given", dict), state_counts(scales).tolist()
        return cls(columns, (column, Conditional.from_json(given, sizes, column.cardinality)))


def keep_orders(orders: tuple[Order, ...], draft: Draft) -> None:
    """Lay durations end to end, outward from the firmest columns; then sort the rest."""
    waiting = [order for order in orders if order.duration]
    while waiting:
        order = max(waiting, key=lambda own: draft.firmness[list(own.columns)].max())
        order.keep_by_duration(draft)
        waiting.remove(order)
    # Mending moves a row to the border, where real rows are few. A few rows can be drawn again.
    if np.any([order.breaks(draft, draft.scales) for order in orders], axis=0).mean() <= _FEW:
        return
    for _ in orders:
        if not sum(order.keep_by_mirroring(draft) for order in orders):
            break
