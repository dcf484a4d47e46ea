"""What a table has beyond its circuit: rules, gaps, and the columns that were left out."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xpc._parallel import one_blas_thread
from xpc.columns import stored
from xpc.columns.inference import IDENTIFIER_NAME
from xpc.columns.schema import Schema
from xpc.errors import InputError
from xpc.io.containers import Storage, Table
from xpc.io.frames import CONTAINERS
from xpc.kernels.packing import Rows
from xpc.tasks.synthesizing.conditional import Conditional
from xpc.tasks.synthesizing.gaps import learn_gaps
from xpc.tasks.synthesizing.keys import Serial, Shape, find_pattern, pattern_from_json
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
class LeftOut:
    """A column that the circuit does not model."""

    dtype: str | None = None  # None in an array
    key: Serial | Shape | None = None
    had_values: bool = True


@dataclass(frozen=True, eq=False)
class Blueprint:
    rows: int = 0  # that were learned from; 0 if that is not known
    rules: tuple[Rule, ...] = ()
    gaps: dict[int, Conditional] = field(default_factory=dict)  # by modelled column, then by key
    left_out: dict[int, LeftOut] = field(default_factory=dict)  # by position in the table

    @property
    def keys(self) -> dict[int, Serial | Shape]:
        return {at: own.key for at, own in self.left_out.items() if own.key}

    def to_json(self) -> dict[str, Any]:
        kinds = {kind: name for name, kind in _KINDS.items()}
        return {
            "rows": self.rows,
            "rules": [{"kind": kinds[type(rule)], **rule.to_json()} for rule in self.rules],
            "gaps": [{"column": j, **own.to_json()} for j, own in self.gaps.items()],
            "left_out": [
                {**vars(own), "position": at, "key": own.key and vars(own.key)}
                for at, own in self.left_out.items()
            ],
        }

    @classmethod
    def from_json(cls, record: Any, schema: Schema) -> "Blueprint":
        rules, gaps, others = (stored.field(record, k, list) for k in ("rules", "gaps", "left_out"))
        stored.require(0 <= (rows := stored.field(record, "rows", int)) < 2**63, "'rows'")
        blueprint, scales = cls(rows), scales_of(schema) if rules or gaps else []
        for own in others:
            at = stored.field(own, "position", int)
            is_free = 0 <= at < len(schema.input_names) and at not in schema.positions
            stored.require(is_free, "'position'")
            dtype = stored.field(own, "dtype", str, type(None))
            stored.require(
                not dtype or CONTAINERS[schema.container].is_valid(Storage(dtype)), "dtype"
            )
            key = stored.field(own, "key", dict, type(None))
            blueprint.left_out[at] = LeftOut(
                dtype,
                None if key is None else pattern_from_json(key),
                stored.field(own, "had_values", bool),
            )
        sizes = state_counts(scales, len(blueprint.keys)).tolist()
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
    schema: Schema, table: Table, rows: Rows, weights: np.ndarray | None, sampled: float, count: int
) -> Blueprint:
    """Study the rows of a fit, which are the share `sampled` of a table that counts so many."""
    is_searched = not schema.is_binary and len(rows) >= LEAST_ROWS and len(schema.names) > 1
    if not is_searched and rows.gaps is None and len(schema.names) == len(schema.input_names):
        return Blueprint(count)
    study = Study(schema, table, rows, weights)
    rules: tuple[Rule, ...] = ()
    if is_searched:
        with one_blas_thread():
            sums = find_sums(study)
            lookups = find_lookups(study, [set(own.columns) for own in sums])
            rules = (*lookups, *find_orders(study, sums), *sums)
    left_out, key_states, gaps = {}, [], {}
    for at in sorted(set(range(len(schema.input_names))) - set(schema.positions)):
        left_out[at], is_seen = _study_left_out(study, at, sampled)
        key_states += [is_seen[study.tallied]] if left_out[at].key else []
    if rows.gaps is not None or not np.all(key_states):
        sizes = np.append(schema.cardinalities + 1, np.full(len(key_states), 2))
        states = np.vstack([study.states, *key_states]) if key_states else study.states
        gaps = learn_gaps(states, sizes, study.weights[study.tallied])
    return Blueprint(count, rules, gaps, left_out)


def _study_left_out(study: Study, at: int, sampled: float) -> tuple[LeftOut, np.ndarray]:
    """What is kept of a column, and the rows that have a value in it."""
    table, dtype = study.table, None
    if table.container != "numpy":
        # The categories of such a column are the very values that must not be kept.
        storage = table.storages([at])[0]
        dtype = storage.name if storage.categories is None else None
    with suppress(InputError):  # an ignored column may hold anything
        cells, is_named = study.cells(at), IDENTIFIER_NAME.search(str(table.labels[at]))
        is_seen = cells.index >= 0
        key = find_pattern(cells.distinct, int(is_seen.sum()), sampled, bool(is_named))
        return LeftOut(dtype, key, bool(is_seen.any())), is_seen
    return LeftOut(dtype), np.ones(len(study), bool)
