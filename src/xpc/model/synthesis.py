"""A table that can stand in for the real one: samples, with missing cells and no one real."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from xpc._runtime import checks
from xpc.errors import InputError, warn
from xpc.inference.boxes import EVERYTHING, Box
from xpc.io.containers import Storage, Values
from xpc.io.frames import CONTAINERS
from xpc.io.subsets import stack_rows
from xpc.io.values import listing
from xpc.model.conditions import Condition
from xpc.model.draws import MAX_SAMPLED_CELLS, Drawer, build_table, table_columns
from xpc.model.missingness import draw_missing
from xpc.model.protection import Protection
from xpc.model.table_model import TableModel
from xpc.schema.column import Selection
from xpc.schema.left_out import LeftOut, stand_in_makers

MAX_ROWS = 10**12
CHUNK_CELLS, _MOST_CHUNK_ROWS = 2_000_000, 100_000
# Changes drawn cells in place, before they are protected and tested against the rules.
Adjust = Callable[[np.ndarray, Condition], None]
# Gives so many rows: their cells, with NaN where missing, then 1 for each missing identifier.
Propose = Callable[[int, Adjust | None], np.ndarray]


class Selector(ABC):
    """A last step that chooses among proposed rows."""

    @abstractmethod
    def prepare(self, propose: Propose, rng: np.random.Generator) -> bool:
        """Learn from rows without a condition; False if there is nothing to choose by."""

    @abstractmethod
    def choose(self, propose: Propose, count: int, rng: np.random.Generator) -> np.ndarray:
        """So many of the rows that are proposed."""


def synthesize(
    model: TableModel,
    n_samples: Any,
    given: Any,
    rules: Any,
    random_state: Any,
    selector: Selector | None = None,
) -> Any:
    most = MAX_SAMPLED_CELLS // len(model.schema.input_names)
    chunks = synthetic_chunks(model, n_samples, given, rules, random_state, selector, most)
    table = stack_rows(list(chunks))
    return table.reset_index(drop=True) if hasattr(table, "reset_index") else table


def synthetic_chunks(
    model: TableModel,
    n_samples: Any,
    given: Any,
    rules: Any,
    random_state: Any,
    selector: Selector | None = None,
    most: int = MAX_ROWS,
) -> Iterator[Any]:
    """Tables of so many rows in all, with stand-ins that agree across them."""
    if n_samples is None and not model.rows:
        raise InputError("this model was not learned from rows, so give n_samples (-n)")
    total = checks.whole_number(
        "n_samples", model.rows if n_samples is None else n_samples, 1, most
    )
    boxes, rng = model.given(given), checks.generator(random_state)
    protection = Protection(model, rng)
    boxes, rules = protection.narrowed(boxes), checks.switch("rules", rules)
    synthesis = _Synthesis(protection, boxes, rules, rng)
    if selector is None or not rules:
        return synthesis.chunks(total, None)
    plain = _Synthesis(protection, [EVERYTHING], True, rng)
    return synthesis.chunks(total, selector if selector.prepare(plain.propose, rng) else None)


class _Synthesis:
    def __init__(
        self, protection: Protection, boxes: list[Box], keeps_rules: bool, rng: np.random.Generator
    ) -> None:
        model, self.protection, self.boxes, self.rng = protection.model, protection, boxes, rng
        if not keeps_rules:
            model = replace(model, rules=replace(model.rules, orders=()), binding=(), kept_share=1)
        self.model, computed = model, model.rules.computing.keys()
        # Each drawer, with what its condition says of computed columns where the rules give way.
        self.drawers: list[tuple[Drawer, dict[int, Selection]]] = []
        if keeps_rules or not any(computed & box.selections.keys() for box in boxes):
            self.drawers.append((Drawer(model, boxes, rng), {}))
            return
        for box in boxes:
            free = {j: chosen for j, chosen in box.selections.items() if j not in computed}
            forced = {j: chosen for j, chosen in box.selections.items() if j in computed}
            self.drawers.append((Drawer(model, [Box(free, box.pinned)], rng), forced))

    def propose(self, count: int, adjust: Adjust | None = None) -> np.ndarray:
        def protect(cells: np.ndarray, condition: Condition) -> np.ndarray:
            if adjust:
                adjust(cells, condition)
            return self.protection.protect(cells, condition)

        # Against the rules, the model cannot say how likely each box is.
        shares = np.full(len(self.drawers), 1 / len(self.drawers))
        parts = zip(self.drawers, self.rng.multinomial(count, shares).tolist(), strict=True)
        drawn = [self._forced(d.draw(rows, protect), forced) for (d, forced), rows in parts if rows]
        cells = drawn[0] if len(drawn) == 1 else self.rng.permutation(np.hstack(drawn), axis=1)
        schema, is_named = self.model.schema, np.zeros(cells.shape, bool)
        for box in self.boxes:  # a cell that meets the condition is not missing
            for j, selection in box.selections.items():
                is_named[j] |= selection.contains(cells[j])
        is_missing = draw_missing(self.model.missingness, schema, cells, is_named, self.rng)
        width = len(schema.names)
        return np.vstack([np.where(is_missing[:width], np.nan, cells[:width]), is_missing[width:]])

    def _forced(self, cells: np.ndarray, forced: dict[int, Selection]) -> np.ndarray:
        for j, selection in forced.items():
            shares = selection.shares(density=True)
            codes = self.rng.choice(len(shares), cells.shape[1:], p=shares / shares.sum())
            cells[j] = self.model.rules.columns[j].draw(codes, self.rng, selection)
        return cells

    def chunks(self, total: int, selector: Selector | None) -> Iterator[Any]:
        schema, names = self.model.schema, self.model.schema.input_names
        others = sorted(set(range(len(names))) - set(schema.positions))
        left_out = {at: schema.left_out.get(at, LeftOut()) for at in others}
        empty = {
            at: Storage(c.dtype) if c.dtype else None for at, c in left_out.items() if not c.pattern
        }
        if lost := [names[at] for at in empty if left_out[at].had_values]:
            warn(
                f"These columns come back empty: {listing(lost, 10)}. The model holds neither"
                " their values nor the pattern of a key, and free text is never copied.",
                stacklevel=4,
            )
        self.protection.warn()
        makers = stand_in_makers(schema.left_out, total, self.rng)
        # Only an array has no dtype for each column.
        shared = schema.storages[0].name if schema.container == "numpy" else None
        widened = CONTAINERS[schema.container].storage_for
        storages = {
            at: widened(left_out[at].greatest(total), shared or left_out[at].dtype) for at in makers
        }
        size = int(np.clip(CHUNK_CELLS // len(schema.names), 1, _MOST_CHUNK_ROWS))
        starts = range(0, total, size)
        for start in self.model.workers.track(starts, len(starts), "Synthesizing"):
            rows = np.arange(start, min(start + size, total))
            if selector is None:
                cells = self.propose(len(rows))
            else:
                cells = selector.choose(self.propose, len(rows), self.rng)
            columns = table_columns(schema, cells, self.boxes)
            for j, at in enumerate(schema.positions):
                columns[at] = self.protection.relabelled(j, cells[j], *columns[at])
            columns |= {at: (Values(make(rows), None), storages[at]) for at, make in makers.items()}
            width = len(schema.names)
            is_missing = np.vstack([np.isnan(cells[:width]), cells[width:] > 0])
            missing = dict(zip([*schema.positions, *schema.identifiers], is_missing, strict=True))
            yield build_table(schema, columns, missing, empty)
