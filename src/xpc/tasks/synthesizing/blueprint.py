"""What a table has beyond its circuit: rules and gaps."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xpc._parallel import one_blas_thread
from xpc.columns import stored
from xpc.columns.entities import Entities
from xpc.columns.schema import Schema
from xpc.io.containers import Table
from xpc.kernels.packing import Rows
from xpc.tasks.synthesizing.conditional import Conditional
from xpc.tasks.synthesizing.gaps import learn_gaps
from xpc.tasks.synthesizing.lookup_search import find_lookups
from xpc.tasks.synthesizing.lookups import Lookup
from xpc.tasks.synthesizing.order_search import find_orders
from xpc.tasks.synthesizing.orders import Order
from xpc.tasks.synthesizing.scales import Scale, state_counts
from xpc.tasks.synthesizing.study import LEAST_ROWS, Study
from xpc.tasks.synthesizing.sum_search import find_sums
from xpc.tasks.synthesizing.sums import Sum

Rule = Lookup | Order | Sum
_KINDS: dict[str, Any] = {"lookup": Lookup, "order": Order, "sum": Sum}


@dataclass(frozen=True, eq=False)
class Blueprint:
    rows: int = 0  # that were learned from; 0 if that is not known
    rules: tuple[Rule, ...] = ()
    gaps: dict[int, Conditional] = field(default_factory=dict)  # by modelled column, then by key

    def to_json(self) -> dict[str, Any]:
        kinds = {kind: name for name, kind in _KINDS.items()}
        return {
            "rows": self.rows,
            "rules": [{"kind": kinds[type(rule)], **rule.to_json()} for rule in self.rules],
            "gaps": [{"column": j, **own.to_json()} for j, own in self.gaps.items()],
        }

    @classmethod
    def from_json(cls, record: Any, schema: Schema) -> "Blueprint":
        rules, gaps = (stored.field(record, key, list) for key in ("rules", "gaps"))
        stored.require(0 <= (rows := stored.field(record, "rows", int)) < 2**63, "'rows'")
        blueprint, scales = cls(rows), scales_of(schema) if rules or gaps else []
        sizes = state_counts(scales, len(schema.identifiers)).tolist()
        for own in gaps:
            stored.require(0 <= (j := stored.field(own, "column", int)) < len(sizes), "'column'")
            blueprint.gaps[j] = Conditional.from_json(own, sizes, 2)
        for own in rules:
            stored.require(stored.field(own, "kind", str) in _KINDS, "kind of rule")
        return replace(
            blueprint, rules=tuple(_KINDS[r["kind"]].from_json(r, scales) for r in rules)
        )


def scales_of(schema: Schema) -> list[Scale]:
    return list(map(Scale, schema.all_columns))


def learn_blueprint(
    schema: Schema,
    table: Table,
    rows: Rows,
    weights: np.ndarray | None,
    entities: Entities,
    count: int,
) -> Blueprint:
    """Study the rows of a fit, which come from a table that counts so many."""
    is_searched = not schema.is_binary and len(rows) >= LEAST_ROWS and len(schema.names) > 1
    if not is_searched and rows.gaps is None and not schema.identifiers:
        return Blueprint(count)
    study = Study(schema, table, rows, weights, entities)
    rules: tuple[Rule, ...] = ()
    if is_searched:
        with one_blas_thread():
            sums = find_sums(study)
            lookups = find_lookups(study, [set(own.columns) for own in sums])
            rules = (*lookups, *find_orders(study, sums), *sums)
    key_states, gaps = [_has_value(study, at) for at in schema.identifiers], {}
    if rows.gaps is not None or not np.all(key_states):
        sizes = np.append(schema.cardinalities + 1, np.full(len(key_states), 2))
        states = np.vstack([study.states, *key_states]) if key_states else study.states
        gaps = learn_gaps(states, sizes, study.weights[study.tallied])
    return Blueprint(count, rules, gaps)


def _has_value(study: Study, at: int) -> np.ndarray:
    return study.cells(at).index[study.tallied] >= 0
