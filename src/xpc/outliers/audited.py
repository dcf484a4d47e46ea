"""A table as an audit reads it, once: the circuit's rows, points in space, and plain faults."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpc.errors import gathered_warnings, warn
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.values import Factorised, as_objects, listing
from xpc.kernels.rows.packing import Rows
from xpc.model.fills import fill_cells
from xpc.model.scores import score_cells
from xpc.model.table_model import TableModel
from xpc.rules.constraints import NotApplicable, Order
from xpc.rules.equations import TOLERATED
from xpc.rules.formulas import Duration, Formula
from xpc.rules.rule_set import RuleSet
from xpc.rules.scales import Scale
from xpc.schema.numeric import NumericColumn
from xpc.schema.schema import Schema
from xpc.schema.strays import split_words, without_words

_MOST_LABELS = 16  # axes for one column
_WORD_NATS = 25.0
# Nats beyond the chance of an exception, for the value that it then has. An order says less.
_BROKEN_RULE, _BROKEN_ORDER = 6.0, 4.0
_TARGET_NATS = 3.5  # where all cells of a broken rule fit alike, the one that it computes is named
TAIL_POWER = 4  # a number far outside its column is as surprising as under this power law


class AuditedRows(NamedTuple):
    rows: Rows  # without the cells that have faults
    numbers: np.ndarray  # (rows, circuit's columns) their positions; empty for plain bits
    points: np.ndarray  # (rows, axes)
    # (rows, table's columns) the nats of stray words, of broken rules, and of far new numbers.
    faults: np.ndarray
    is_new: np.ndarray  # (rows, table's columns) values that the model has never seen

    @classmethod
    def of(cls, X: Any, model: TableModel) -> "AuditedRows":
        rules, schema, table = model.rules, model.schema, as_table(X).remembering(np.inf)
        faults = np.zeros((table.shape[0], len(schema.names)), np.float32)
        if model.is_bits and table.container == "numpy":
            rows = model.encode(table).rows
            if rows.missing is None:
                return cls(rows, faults[:, :0], rows.codes().astype(np.float32), faults, faults > 0)
        sources = schema.sources(table)
        quantities = [at for j, at in enumerate(sources) if at >= 0 and _is_quantity(schema, j)]
        table, words = without_words(table, quantities)
        for at, is_word in words.items():
            faults[is_word, sources.index(at)] = _WORD_NATS
        cells, is_new, new_numbers = _read(model, table)
        points = _points(model, cells, new_numbers)
        for j, numbers in new_numbers.items():
            seen = rules.scales[j].column.values.astype(float)
            faults[:, j] += is_new[:, j] * tail_nats(numbers, seen.min(), seen.max())
        for j, some, nats in _blamed_cells(model, cells):
            faults[some, j], cells[j, some] = np.maximum(faults[some, j], nats), np.nan
        rules.deduce(cells)
        return cls(model.pack(cells).rows, cells[rules.learned].T, points, faults, is_new)

    def packed_for(self, model: TableModel) -> "AuditedRows":
        """The same rows for another circuit on the same rules, which may see finer codes."""
        is_same = model.learned.has_detail == (self.rows.detail is not None)
        return self if is_same else self._replace(rows=model.learned.pack(self.numbers.T).rows)

    def take(self, which: Any) -> "AuditedRows":
        return AuditedRows(self.rows.take(which), *(part[which] for part in self[1:]))


def tail_nats(numbers: np.ndarray, low: float, high: float) -> np.ndarray:
    """What each number adds to its surprise by lying beyond a range."""
    with np.errstate(over="ignore"):
        beyond = np.fmax(0, np.maximum(low - numbers, numbers - high))
        spans = (beyond / (high - low or max(1, abs(low)))).clip(max=1e12)
    return TAIL_POWER * np.log1p(4 * spans)


def _is_quantity(schema: Schema, j: int) -> bool:
    column: Any = schema.column(j)
    return isinstance(column, NumericColumn) or column.values.dtype != object


def _read(model: TableModel, table: Table) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
    """The cells, a mask of the new values, and the numbers of those columns that have new ones."""
    rules, sources = model.rules, model.schema.sources(table)
    with gathered_warnings():
        cells = model.read(table).positions
    is_new, numbers, said = np.zeros((table.shape[0], len(sources)), bool), {}, []
    for j in np.flatnonzero(np.isnan(cells[: len(sources)]).any(axis=1)).tolist():
        if sources[j] < 0 or model.handle_unknown == "missing":
            continue
        written = table.factorised(sources[j])
        is_new[:, j] = np.isnan(cells[j]) & (written.index >= 0)
        if is_new[:, j].any() and rules.scales[j].quantity:
            numbers[j] = _floats(written)
            if isinstance(rule := rules.computing.get(j), Formula):  # a new sum may be right
                off = np.abs(rule.value(cells, rules.scales) - numbers[j])
                is_new[:, j] &= ~(off <= rules.scales[j].step / 2 + rule.noise)
        if len(new := np.unique(written.index[is_new[:, j]])):
            values = as_objects(written.distinct[new], written.zone).tolist()
            said.append(f"column {model.schema.names[j]!r} has {listing(values, 3)}")
    if said:
        warn(f"Unknown values, not seen in training: {'; '.join(said[:10])}.", stacklevel=5)
    return cells, is_new, numbers


def _floats(cells: Factorised) -> np.ndarray:
    cells = split_words(cells)[0]
    return cells.spread(cells.distinct.astype(float), np.nan)


def _blamed_cells(model: TableModel, cells: np.ndarray) -> Iterator[tuple[int, np.ndarray, float]]:
    """For each broken rule, the cell without which a row fits best: its column, rows and nats."""
    rules, width = model.rules, len(model.schema.names)
    for rule, is_broken in rules.broken_rules(cells[:width].copy()).items() if rules else ():
        variables = [j for j in rule.variables if j < width][:: -1 if type(rule) is Order else 1]
        rows = np.flatnonzero(is_broken & ~np.isnan(cells[variables]).any(axis=0))
        if rule.exceptions > 2 * TOLERATED or not len(rows):
            continue
        is_equation = not isinstance(rule, Order | Duration)
        fits = np.zeros((len(variables), len(rows)))
        for fit, j in zip(fits, variables, strict=True):
            others = np.where(np.arange(len(cells))[:, None] == j, np.nan, cells[:, rows])
            fit += score_cells(replace(model, binding=()), others) - _log_range(rules.scales[j])
            fit -= _BROKEN_RULE * rules.breaches(others).sum(axis=0)
        fits[0] += np.inf if isinstance(rule, NotApplicable) else _TARGET_NATS * is_equation
        nats = _BROKEN_ORDER if isinstance(rule, Order) else _BROKEN_RULE
        nats -= np.log(rule.exceptions)
        for at, j in enumerate(variables):
            yield j, rows[np.nan_to_num(fits, nan=np.inf).argmax(axis=0) == at], nats


def _log_range(scale: Scale) -> float:
    """The surprise of a wrong value, if it may be any."""
    if not scale.axis:
        return float(np.log(len(scale.column.values)))
    return float(np.log(np.ptp(scale.column.bins.usual) + 1e-300) + scale.log_width)


def axes(rules: RuleSet) -> list[int]:
    """For each column, the axes that its labels take; 0 for a quantity, which takes one."""
    columns = rules.schema.columns or ()
    sizes = [0 if c.is_ordered else min(c.cardinality, _MOST_LABELS) for c in columns]
    return sizes or [0] * len(rules.schema.names)


def _points(model: TableModel, cells: np.ndarray, new_numbers: dict[int, np.ndarray]) -> np.ndarray:
    """Rows are filled first, so that a missing value makes none remote."""
    cells, found = cells.copy(), list[np.ndarray]()
    rows = np.flatnonzero(np.isnan(cells[: len(model.schema.names)]).any(axis=0))
    cells[:, rows] = fill_cells(model, cells[:, rows], "best", None, rows)
    for j, (size, scale) in enumerate(zip(axes(model.rules), model.rules.scales, strict=False)):
        if size:
            codes = scale.column.codes_at(cells[j]) % _MOST_LABELS
            found += list(codes == np.arange(size)[:, None])
        elif scale.axis or not scale.quantity:
            found.append(cells[j])
        else:
            numbers, written = scale.numbers(cells[j]), new_numbers.get(j, np.nan)
            found.append(np.where(np.isnan(written), numbers, written))
    return np.array([x if x.dtype == bool else np.nan_to_num(x) for x in found], float).T


def tamed(rules: RuleSet, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points with wild numbers at the ends of the usual ones, and a mask of labels' axes."""
    sizes = axes(rules)
    ends = np.tile([-np.inf, np.inf], (len(sizes), 1))
    for j, column in enumerate(rules.schema.columns or ()):
        ends[j] = column.bins.usual if isinstance(column, NumericColumn) else ends[j]
    is_label = [size or rules.schema.column(j).cardinality <= 2 for j, size in enumerate(sizes)]
    repeats = np.maximum(sizes, 1)
    return points.clip(*ends.repeat(repeats, axis=0).T), np.repeat(is_label, repeats) > 0
