"""A table that can stand in for the real one: samples, with missing cells and no one real."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from xpc._runtime import checks
from xpc.errors import InputError, warn
from xpc.inference.boxes import Box
from xpc.io.containers import Storage, Values
from xpc.io.frames import CONTAINERS
from xpc.io.subsets import stack_rows
from xpc.io.values import listing
from xpc.model.draws import MAX_SAMPLED_CELLS, Drawer, build_table, table_columns
from xpc.model.missingness import draw_missing
from xpc.model.protection import Protection
from xpc.model.table_model import TableModel
from xpc.schema.left_out import LeftOut, stand_in_makers

MAX_ROWS = 10**12
CHUNK_CELLS, _MOST_CHUNK_ROWS = 2_000_000, 100_000


def synthesize(model: TableModel, n_samples: Any, given: Any, rules: Any, random_state: Any) -> Any:
    most = MAX_SAMPLED_CELLS // len(model.schema.input_names)
    table = stack_rows(list(synthetic_chunks(model, n_samples, given, rules, random_state, most)))
    return table.reset_index(drop=True) if hasattr(table, "reset_index") else table


def synthetic_chunks(
    model: TableModel,
    n_samples: Any,
    given: Any,
    rules: Any,
    random_state: Any,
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
    model, boxes = protection.model, protection.narrowed(boxes)
    if checks.switch("rules", rules):
        return _Synthesis(Drawer(model, boxes, rng), protection, boxes, {}).chunks(total)
    # The rules give way: what the condition says of a computed column is written over it.
    computed = model.rules.computing.keys()
    free = [
        Box({j: s for j, s in b.selections.items() if j not in computed}, b.pinned) for b in boxes
    ]
    model = replace(model, rules=replace(model.rules, orders=()), binding=(), kept_share=1.0)
    if not any(computed & box.selections.keys() for box in boxes):
        return _Synthesis(Drawer(model, boxes, rng), protection, boxes, {}).chunks(total)
    forced = {j: chosen for j, chosen in boxes[0].selections.items() if j in computed}
    return _Synthesis(Drawer(model, free[:1], rng), protection, boxes, forced).chunks(total)


class _Synthesis:
    def __init__(
        self, drawer: Drawer, protection: Protection, boxes: list[Box], forced: dict[int, Any]
    ) -> None:
        self.drawer, self.protection, self.boxes, self.forced = drawer, protection, boxes, forced
        self.model, self.rng = drawer.model, drawer.rng

    def chunks(self, total: int) -> Iterator[Any]:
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
        for start in self.model.workers.track(
            starts := range(0, total, size), len(starts), "Synthesizing"
        ):
            rows = np.arange(start, min(start + size, total))
            cells = self.drawer.draw(len(rows), self.protection.protect)
            self._force(cells)
            columns = table_columns(schema, cells, self.boxes)
            for j, at in enumerate(schema.positions):
                columns[at] = self.protection.relabelled(j, cells[j], *columns[at])
            columns |= {at: (Values(make(rows), None), storages[at]) for at, make in makers.items()}
            is_named = np.zeros(cells.shape, bool)
            for box in self.boxes:  # a cell that meets the condition is not missing
                for j, selection in box.selections.items():
                    is_named[j] |= selection.contains(cells[j])
            is_missing = draw_missing(self.model.missingness, schema, cells, is_named, self.rng)
            missing = dict(zip([*schema.positions, *schema.identifiers], is_missing, strict=True))
            yield build_table(schema, columns, missing, empty)

    def _force(self, cells: np.ndarray) -> None:
        for j, selection in self.forced.items():
            shares = selection.shares(density=True)
            codes = self.rng.choice(len(shares), cells.shape[1], p=shares / shares.sum())
            cells[j] = selection.column.draw(codes, self.rng, selection)
