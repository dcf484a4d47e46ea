"""Rules against the caller's rows: the cells that they fix, and the rules that the rows break."""

from typing import Any

import numpy as np

from xpc.columns.schema import Schema
from xpc.io.containers import Values
from xpc.io.frames import as_table
from xpc.tasks.synthesizing.blueprint import Rule, scales_of
from xpc.tasks.synthesizing.lookups import EXCEPTIONS, Lookup
from xpc.tasks.synthesizing.orders import Order


class _Cells(dict[int, np.ndarray]):
    """A table's places by modelled column, read on demand."""

    def __init__(self, schema: Schema, X: Any) -> None:
        self.table, self.scales = as_table(X), scales_of(schema)
        self.sources = schema.sources(self.table)
        self.gaps: dict[int, np.ndarray] = {}  # an unknown label has no place, but is no gap

    def __missing__(self, j: int) -> np.ndarray:
        if self.sources[j] < 0:  # partial rows lack the column, and do not gain it
            rows = self.table.shape[0]
            self[j], self.gaps[j] = np.full(rows, np.nan), np.zeros(rows, bool)
            return self[j]
        cells = self.table.factorised(self.sources[j])
        self[j], self.gaps[j] = self.scales[j].read(cells), cells.index < 0
        return self[j]


def breaches(schema: Schema, rules: tuple[Rule, ...], X: Any) -> list[np.ndarray]:
    """For each rule, the rows of X that break it."""
    cells = _Cells(schema, X)
    with np.errstate(over="ignore", invalid="ignore"):
        return [rule.breaks(cells, cells.scales) for rule in rules]


def unbroken(schema: Schema, rules: tuple[Rule, ...], X: Any) -> tuple[Rule, ...]:
    """The rules that hold in X as they did in training."""
    pairs = zip(rules, breaches(schema, rules, X), strict=True)
    return tuple(rule for rule, rows in pairs if rows.mean() <= EXCEPTIONS * (type(rule) is Lookup))


def fill_by_rules(schema: Schema, rules: tuple[Rule, ...], X: Any) -> Any:
    """X with the gaps filled that a rule fixes, given the row's other cells."""
    if not (fixing := [rule for rule in rules if not isinstance(rule, Order)]):
        return X
    cells, filled, is_changed = _Cells(schema, X), dict[int, np.ndarray](), True
    while is_changed:  # one fill may lead to the next
        is_changed = False
        for rule, j in ((own, j) for own in fixing for j in own.columns):
            if not (is_open := np.isnan(cells[j]) & cells.gaps[j]).any():
                continue
            with np.errstate(over="ignore", invalid="ignore"):
                places = rule.solve(j, cells, cells.scales)
            if places is not None and (is_fixed := is_open & np.isfinite(places)).any():
                cells[j][is_fixed], is_changed = places[is_fixed], True
                filled[j] = filled.get(j, False) | is_fixed
    columns = {}
    for j, rows in filled.items():
        scale, storage = cells.scales[j], schema.storage(j)
        values = scale.values(np.where(rows, cells[j], np.nan))
        columns[cells.sources[j]] = Values(values, scale.column.zone, storage.objects, rows)
    return cells.table.filled(columns) if columns else X
