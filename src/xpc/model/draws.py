"""Drawing rows that meet a condition and keep the rules."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from xpc._runtime import checks
from xpc.errors import InputError
from xpc.inference import weighing
from xpc.inference.boxes import EVERYTHING, Box
from xpc.io.containers import Storage, Values
from xpc.io.frames import CONTAINERS, as_table
from xpc.model.conditions import Condition
from xpc.model.events import likely_conditions
from xpc.model.table_model import DRAWS, TableModel
from xpc.schema.schema import Schema

MAX_SAMPLED_CELLS = 1 << 31
_BATCH_CELLS = 1 << 24
# Drawing stops once so many rows were tried, and under this share of them was kept.
_PATIENCE, _LEAST_YIELD = 100_000, 0.001
_LOW_YIELD, _ROWS_TO_TELL, _MENDING_ROUNDS = 0.05, 500, 30
_AIMED_PER_ROW = 8

# Changes a batch of cells, and gives a mask of the rows that are not to be kept.
Protector = Callable[[np.ndarray, Condition], np.ndarray]


class Drawer:
    """Draws from the circuit, and keeps the rows that are in order."""

    def __init__(self, model: TableModel, boxes: list[Box], rng: np.random.Generator) -> None:
        self.model, self.rng, self.faults = model, rng, Counter[str]()
        self.tried, self.kept = Counter[Condition](), Counter[Condition]()
        if boxes == [EVERYTHING]:
            self.conditions, self.chances = [Condition.of(model, EVERYTHING)], np.ones(1)
        else:
            self.conditions, self.chances, _ = likely_conditions(model, boxes)

    def draw(self, count: int, protect: Protector | None = None) -> np.ndarray:
        """The cells of so many rows, without those that do not apply."""
        if len(self.conditions) == 1:
            return self._draw_within(self.conditions[0], count, protect)
        chosen = self.rng.choice(len(self.conditions), count, p=self.chances)
        cells = self.model.unknown(count)
        for at in np.unique(chosen):
            cells[:, chosen == at] = self._draw_within(
                self.conditions[at], np.sum(chosen == at), protect
            )
        return cells

    def _draw_within(
        self, condition: Condition, count: int, protect: Protector | None
    ) -> np.ndarray:
        rules, parts = self.model.rules, []
        while count:
            tried, kept = self.tried[condition], self.kept[condition]
            size = count if kept == tried else int(1.2 * count * tried / (kept + 1)) + 50
            most = max(count, _BATCH_CELLS // len(self.model.unknown(0)))
            size = min(size, most, _PATIENCE + count)
            is_hard = tried >= _ROWS_TO_TELL and kept < _LOW_YIELD * tried
            cells = self._propose(condition, size, is_hard)
            faults = {"the condition": ~condition.holds(cells, condition.rest)}
            if protect:
                faults["values that too few entities hold"] = protect(cells, condition)
            for rule, rows in zip(rules.constraints, rules.breaches(cells), strict=True):
                faults[repr(rule.texts(rules.scales)[0])] = rows
            good = np.flatnonzero(~np.any(list(faults.values()), axis=0))
            self.faults.update({name: int(rows.sum()) for name, rows in faults.items()})
            self.tried[condition], self.kept[condition] = tried + size, kept + len(good)
            parts.append(cells[:, good[:count]] if len(good) < size or size > count else cells)
            count -= parts[-1].shape[1]
            if count and tried >= _PATIENCE and kept + len(good) < _LEAST_YIELD * tried:
                raise InputError(
                    f"only {kept + len(good):,} of {tried + size:,} rows drawn keep both the"
                    f" rules and the condition; most fail on {self.faults.most_common(1)[0][0]}"
                )
        return rules.shown(parts[0] if len(parts) == 1 else np.hstack(parts))

    def _propose(self, condition: Condition, count: int, is_hard: bool) -> np.ndarray:
        model, rules, rng = self.model, self.model.rules, self.rng
        if is_hard and condition.rest:
            size = int(np.clip(_AIMED_PER_ROW * count, DRAWS / 4, 8 * DRAWS))
            if len((aimed := condition.aimed(size, rng)).weights):
                return aimed.cells[:, rng.choice(len(aimed.weights), count, p=aimed.weights)]
        cells = model.draw(condition.box, count, rng)
        # Many constraints together leave no row, so then only what breaks one is drawn again.
        given = list(rules.sources(condition.whole.selections))
        for _ in range(_MENDING_ROUNDS * is_hard):
            is_redrawn = np.zeros(cells.shape, bool)
            for rule, is_broken in zip(rules.constraints, rules.breaches(cells), strict=True):
                is_redrawn[list(rules.sources(rule.variables))] |= is_broken
            is_redrawn[given] = False
            if not len(rows := np.flatnonzero(is_redrawn.any(axis=0))):
                break
            cells[:, rows] = redrawn(model, np.where(is_redrawn, np.nan, cells)[:, rows], rng)
        return cells


def redrawn(model: TableModel, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows with their unknown learned cells drawn, and all the others computed anew."""
    found = model.unknown(cells.shape[1])
    found[model.rules.learned] = model.draw_learned(cells, rng)
    model.rules.compute(found, rng)
    return found


def sample(model: TableModel, n_samples: int, given: Any, random_state: Any) -> Any:
    """Rows drawn given an event, in the form of the training table."""
    schema, rng = model.schema, checks.generator(random_state)
    count = checks.whole_number("n_samples", n_samples, 1, MAX_SAMPLED_CELLS // len(schema.names))
    boxes = model.given(given)
    is_array = schema.container == "numpy" and schema.names is schema.input_names
    is_bits = model.is_bits and is_array and np.dtype(schema.storages[0].name).kind in "biuf"
    if is_bits and len(boxes) == 1:
        if given is not None:
            likely_conditions(model, boxes)
        codes = weighing.draw_within(model.circuit, boxes[0], count, rng, model.workers)
        return codes.astype(schema.storages[0].name)
    cells = Drawer(model, boxes, rng).draw(count)
    missing = dict(zip(schema.positions, np.isnan(cells), strict=False))
    return build_table(schema, table_columns(schema, cells, boxes), missing, {})


def table_columns(
    schema: Schema, cells: np.ndarray, boxes: list[Box]
) -> dict[int, tuple[Values, Storage]]:
    """The modelled columns of drawn rows, by position in the table."""
    columns = {}
    for j, at in enumerate(schema.positions):
        values = schema.values(j, cells[j])
        # A float may not hold a whole number that the condition names.
        for box in boxes:
            for position, value in getattr(box.selections.get(j), "named", {}).items():
                values.array[cells[j] == position] = value
        columns[at] = values, schema.storage(j)
    return columns


def build_table(
    schema: Schema,
    columns: dict[int, tuple[Values, Storage]],
    missing: dict[int, np.ndarray],
    empty: dict[int, Storage | None],
) -> Any:
    """A table like the training one. Its parts are given by their position in it."""
    names = schema.input_names
    storages = [storage for _, storage in columns.values()]
    if schema.container == "numpy":  # which widens as a whole for its stand-ins
        storages.sort(key=lambda storage: storage.name == schema.storages[0].name)
    try:
        named = {names[at]: values for at, (values, _) in columns.items()}
        table = CONTAINERS[schema.container].build(named, storages, len(names))
        masks = {names[at]: rows for at, rows in missing.items() if rows.any()}
        if not (masks or empty) and list(columns) == sorted(columns):
            return table
        order = [names[at] for at in sorted([*columns, *empty])]
        return as_table(table).with_missing(masks, {names[at]: s for at, s in empty.items()}, order)
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        raise InputError(f"The values drawn do not fit the model's dtypes: {error}") from None
