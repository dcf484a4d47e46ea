"""Drawing a table that can stand in for the real one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpc._parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.columns.left_out import LeftOut, stand_in_makers
from xpc.columns.schema import Schema
from xpc.errors import InputError, warn
from xpc.io.containers import Storage, Values
from xpc.io.frames import CONTAINERS, as_table
from xpc.io.values import listing
from xpc.queries import weighing
from xpc.queries.boxes import Box
from xpc.tasks.synthesizing.blueprint import Blueprint, scales_of
from xpc.tasks.synthesizing.draft import GIVEN, SETTLED, Draft
from xpc.tasks.synthesizing.lookups import Lookup
from xpc.tasks.synthesizing.orders import Order, keep_orders
from xpc.tasks.synthesizing.protection import Protection
from xpc.tasks.synthesizing.sums import Sum

CHUNK_CELLS, _MOST_CHUNK_ROWS = 2_000_000, 100_000
# Drawing stops once so many rows were tried, and under this share of them was kept.
_PATIENCE, _LEAST_YIELD = 100_000, 0.001
_YIELD_TO_BORROW, _ROWS_TO_TELL = 0.2, 200


@dataclass(eq=False)
class Synthesis:
    """Draws from the circuit, rewritten to keep the rules. What cannot be mended is drawn again."""

    schema: Schema
    circuit: Circuit
    blueprint: Blueprint
    boxes: list[Box]
    rng: np.random.Generator
    workers: Workers

    def __post_init__(self) -> None:
        self.scales = scales_of(self.schema)
        self.protection = Protection(self.schema, self.rng)
        self.rules = self.protection.rules(self.blueprint.rules)
        weighing.likely_boxes(self.circuit, self.boxes)
        self.boxes, self.chances = weighing.likely_boxes(
            self.circuit, self.protection.narrowed(self.boxes)
        )
        self.given = sorted({j for box in self.boxes for j in box.selections})
        self.chunk_rows = int(np.clip(CHUNK_CELLS // len(self.scales), 1, _MOST_CHUNK_ROWS))
        self.tried = self.kept = 0
        self.borrows, self.faults = False, Counter[str]()

    def chunks(self, total: int) -> Iterator[Any]:
        """Tables of `total` rows in all, with stand-ins that agree across them."""
        names = self.schema.input_names
        others = sorted(set(range(len(names))) - set(self.schema.positions))
        left_out = {at: self.schema.left_out.get(at, LeftOut()) for at in others}
        if lost := [
            names[at] for at, own in left_out.items() if own.had_values and not own.pattern
        ]:
            warn(
                f"These columns come back empty: {listing(lost, 10)}. The model holds neither"
                " their values nor the pattern of a key, and free text is never copied.",
                stacklevel=3,
            )
        self.protection.warn()
        makers = dict(sorted(stand_in_makers(self.schema.left_out, total, self.rng).items()))
        container = CONTAINERS[self.schema.container]
        # Only an array has no dtype for each column.
        shared = self.schema.storages[0].name if self.schema.container == "numpy" else None
        storages = {
            at: container.storage_for(left_out[at].greatest(total), shared or left_out[at].dtype)
            for at in makers
        }
        starts = range(0, total, self.chunk_rows)
        for start in self.workers.track(starts, len(starts), "Synthesizing"):
            rows = np.arange(start, min(start + self.chunk_rows, total))
            made = {at: (Values(make(rows), None), storages[at]) for at, make in makers.items()}
            yield self._table(*self._rows(len(rows)), made, left_out)

    def _rows(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The places of so many good rows, and their gaps."""
        places, hidden = [], []
        while count:
            wanted = (
                count if self.kept == self.tried else 1.2 * count * self.tried / (self.kept + 1)
            )
            draft = self._draft(min(int(wanted) + 50 * (self.kept < self.tried), self.chunk_rows))
            good = np.flatnonzero(~draft.failed)
            self.tried, self.kept = self.tried + len(draft.failed), self.kept + len(good)
            self.borrows |= (
                self.tried >= _ROWS_TO_TELL and self.kept < _YIELD_TO_BORROW * self.tried
            )
            places.append(draft.places[:, good[:count]])
            hidden.append(draft.hidden[:, good[:count]])
            count -= len(good[:count])
            if count and self.tried >= _PATIENCE and self.kept < _LEAST_YIELD * self.tried:
                raise InputError(
                    f"only {self.kept:,} of {self.tried:,} rows drawn keep both the rules and the"
                    f" condition; most fail on {self.faults.most_common(1)[0][0]}. Change the"
                    " condition, or pass rules=False (--no-rules)."
                )
        return np.hstack(places), np.hstack(hidden)

    def _draw(self, count: int) -> np.ndarray:
        places, rng = np.empty((len(self.scales), count)), self.rng
        cases = (
            rng.choice(len(self.boxes), count, p=self.chances) if self.given else np.zeros(count)
        )
        for case in np.unique(cases):
            box, rows = self.boxes[int(case)], np.flatnonzero(cases == case)
            codes = weighing.draw_within(self.circuit, box, len(rows), rng, self.workers.quiet())
            for j, (scale, own) in enumerate(zip(self.scales, codes.T.copy(), strict=True)):
                fine = self.schema.fine.column(j)
                places[j, rows] = scale.draw(fine, own, rng, box.selections.get(j))
        return places

    def _draft(self, count: int) -> Draft:
        scales, rules = self.scales, self.rules
        draft = Draft(scales, self._draw(count), len(self.schema.identifiers), self.rng)
        drawn = draft.places[self.given]
        draft.firmness[self.given] = np.where(np.ptp(drawn, axis=1) == 0, SETTLED, GIVEN)
        self.protection.move(draft)
        for rule in rules:
            if isinstance(rule, Lookup):
                before = draft.failed.sum()
                rule.keep(draft)
                self.faults[repr(rule.texts(scales)[0])] += draft.failed.sum() - before
        # Gaps come before the orders, which must not move a value for the sake of a hidden one.
        for j, conditional in self.blueprint.gaps.items():
            draft.hidden[j] |= conditional.draw(draft.states, count, self.rng) > 0
        keep_orders(tuple(rule for rule in rules if isinstance(rule, Order)), draft)
        for rule in rules:
            if isinstance(rule, Sum):
                rule.keep(draft, self.borrows)
        breaches = {repr(rule.texts(scales)[0]): rule.breaks(draft, scales) for rule in rules}
        breaches["values that too few entities hold"] = self.protection.exposes(draft)
        if self.given:
            is_as_drawn = (np.array([draft[j] for j in self.given]) == drawn).all(axis=0)
            breaches["the condition"] = ~(is_as_drawn | self._meets_condition(draft))
        for name, rows in breaches.items():
            self.faults[name] += rows.sum()
            draft.failed |= rows
        return draft

    def _meets_condition(self, draft: Draft) -> np.ndarray:
        meets = np.zeros(len(draft.failed), bool)
        for box in self.boxes:
            tests = [self.scales[j].selects(own, draft[j]) for j, own in box.selections.items()]
            meets |= np.all(tests, axis=0)
        return meets

    def _table(
        self,
        places: np.ndarray,
        hidden: np.ndarray,
        keys: dict[int, tuple[Values, Storage]],
        left_out: dict[int, LeftOut],
    ) -> Any:
        schema, names, parts = self.schema, self.schema.input_names, {}
        for j, (at, scale) in enumerate(zip(schema.positions, self.scales, strict=True)):
            values, storage = scale.values(places[j]), schema.storage(j)
            # A float may not hold a whole number that the condition names.
            for box in self.boxes if scale.axis and scale.axis.origin else ():
                for place, value in getattr(box.selections.get(j), "named", {}).items():
                    values[places[j] == place] = value
            values, storage = self.protection.relabelled(j, places[j], values, storage)
            parts[at] = Values(values, scale.column.zone, storage.objects), storage
        container, parts = CONTAINERS[schema.container], parts | keys
        storages = [storage for _, storage in parts.values()]
        if schema.container == "numpy":  # which widens as a whole for its keys
            storages.sort(key=lambda own: own.name == schema.storages[0].name)
        try:
            table = container.build(
                {names[at]: p[0] for at, p in parts.items()}, storages, len(names)
            )
            gaps = {names[at]: rows for at, rows in zip(parts, hidden, strict=True) if rows.any()}
            empty = {
                names[at]: Storage(own.dtype) if own.dtype else None
                for at, own in left_out.items()
                if not own.pattern
            }
            return as_table(table).with_gaps(gaps, empty, names)
        except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
            raise InputError(f"The values drawn do not fit the model's dtypes: {error}") from None
