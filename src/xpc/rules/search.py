"""Finding a table's rules, before its circuit is learned."""

from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np

from xpc._runtime.parallel import one_blas_thread
from xpc.io.containers import Table
from xpc.kernels.rows.packing import Rows
from xpc.rules.constraints import NotApplicable, Order
from xpc.rules.equations import exception_chance
from xpc.rules.evidence import NATS, NATS_PER_EXCEPTION, RuleEvidence, may_fail_in
from xpc.rules.formula_search import find_formulas
from xpc.rules.indicator_search import find_indicators
from xpc.rules.lookup_search import find_lookups
from xpc.rules.order_search import find_orders
from xpc.rules.rule_set import RuleSet
from xpc.schema.fitting import ColumnFitter
from xpc.schema.schema import Schema

_FEWEST_ROWS, _BINARY_ROWS = 20, 1000
_MOST_SOURCES, _MOST_LABELS = 200, 256  # columns that may say where another does not apply
_EXCEPTIONS, _NATS_OF_A_LABEL, _FEWEST_EMPTY_ROWS = 0.005, 7, 10


def find_rules(schema: Schema, table: Table, rows: Rows, fitter: ColumnFitter) -> RuleSet:
    """The rules of a table with these codes. A binary table has only groups of indicators."""
    if len(rows) < _FEWEST_ROWS or len(schema.names) < 2:
        return RuleSet(schema)
    evidence = RuleEvidence(schema, table, fitter)
    orders, absences = list[Order](), list[NotApplicable]()
    binary = [j for j, scale in enumerate(evidence.scales) if scale.column.kind == "binary"]
    if len(binary) > 1:
        used = np.flatnonzero(evidence.is_used)
        codes = rows.take(used[:: 1 + len(used) // _BINARY_ROWS]).codes().T[binary]
        find_indicators(evidence, np.where(codes < 0, np.nan, codes), binary)
    if not schema.is_binary:
        with one_blas_thread():
            find_formulas(evidence)
            find_lookups(evidence)
            orders = find_orders(evidence)
            absences = _find_absences(evidence, rows.incomplete_columns())
    if not (evidence.equations or orders or absences):
        return RuleSet(schema)
    columns, width = tuple(scale.column for scale in evidence.scales), len(schema.names)
    schema = replace(schema, columns=columns[:width], disclosures=evidence.disclosures)
    needs = {target: rule.inputs for target, rule in evidence.equations.items()}
    equations = (
        evidence.equations[j] for j in TopologicalSorter(needs).static_order() if j in needs
    )
    return RuleSet(schema, columns[width:], tuple(equations), tuple(orders), tuple(absences))


def _find_absences(evidence: RuleEvidence, incomplete: list[int]) -> list[NotApplicable]:
    """For each column with missing values, the labels beside which it never has one, if any."""
    if not incomplete:
        return []
    screen, found = evidence.screen, dict[int, tuple[float, NotApplicable]]()
    is_missing = np.isnan(screen[incomplete]).astype(np.float32)
    scales = enumerate(evidence.scales[: len(screen)])
    sources = [j for j, s in scales if not s.axis and len(s.column.values) <= _MOST_LABELS]
    for source in sources[:_MOST_SOURCES]:
        count = len(evidence.scales[source].column.values)
        has_label = np.equal.outer(screen[source], np.arange(count)).astype(np.float32)
        rows, missing = has_label.sum(axis=0), is_missing @ has_label
        explained = (missing * (missing >= 0.98 * rows - 1) * (missing > rows / 2)).sum(axis=1)
        for target in np.array(incomplete)[explained >= _FEWEST_EMPTY_ROWS / 2].tolist():
            nats, rule = _absence(evidence, target, source, count)
            if target != source and nats > found.get(target, (NATS,))[0]:
                found[target] = nats, rule
    return [rule for _, rule in found.values()]


def _absence(
    evidence: RuleEvidence, target: int, source: int, count: int
) -> tuple[float, NotApplicable]:
    """The rule, and the nats against its rows being empty by chance."""
    is_counted = evidence.counts(target, source) & ~np.isnan(evidence.positions(source))
    labels = evidence.positions(source)[is_counted].astype(np.intp)
    rows = np.bincount(labels, minlength=count)
    present = np.bincount(labels, ~np.isnan(evidence.positions(target)[is_counted]), count)
    is_empty = (present <= np.maximum(1, _EXCEPTIONS * rows)) & (rows > 20 * present)
    chance = ((rows - present)[~is_empty].sum() + 0.5) / (rows[~is_empty].sum() + 1)
    nats = (rows - present) * -np.log(chance) - 3 * NATS_PER_EXCEPTION * present
    is_empty &= nats > _NATS_OF_A_LABEL
    total, wrong = rows[is_empty].sum(), present[is_empty].sum()
    rule = NotApplicable(
        (target, source), np.flatnonzero(is_empty) * 1.0, exception_chance(wrong, total)
    )
    is_rule = (
        total >= _FEWEST_EMPTY_ROWS and wrong <= may_fail_in(total) and present[~is_empty].any()
    )
    return float(nats[is_empty].sum()) * is_rule, rule
