"""Bringing the header and the model of an older file up to today's version."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.functions import Functions
from xpc.columns import stored
from xpc.columns.categorical import CategoricalColumn
from xpc.columns.disclosure import find_disclosure
from xpc.columns.entities import LEAST_HOLDERS
from xpc.columns.identifier_signs import Hint, hint_of_look, hint_of_name
from xpc.columns.schema import Schema
from xpc.columns.stand_ins import numbered_positions
from xpc.queries.boxes import EVERYTHING
from xpc.queries.quantiles import Ladder
from xpc.queries.weighing import expectations

_VAST = 2**40  # so many keys that a new one hardly ever meets a real one
_OUTERMOST_ROWS = 50  # more than a column's wild values and the rows that give its bounds


def upgrade_header(header: dict[str, Any]) -> None:
    """From version 1 or 2, which kept the left-out columns apart and counted no holders."""
    schema = stored.field(header, "schema", dict)
    synthesis = stored.field(header, "synthesis", dict, type(None)) or {"left_out": [], "rules": []}
    schema["left_out"] = list(map(_left_out, stored.field(synthesis, "left_out", list)))
    schema["disclosures"] = []
    for rule in stored.field(synthesis, "rules", list):
        if stored.field(rule, "kind", str) == "lookup":
            weights = stored.array_field(rule, "weights", float)
            rows = stored.field(synthesis, "rows", int) * weights / (weights.sum() or 1)
            rule["rare"] = np.flatnonzero(rows < LEAST_HOLDERS - 0.5).tolist()


def _left_out(record: Any) -> dict[str, Any]:
    key, pattern = stored.field(record, "key", dict, type(None)), None
    if key is not None and "alphabets" in key:
        alphabets = tuple(map(str, stored.field(key, "alphabets", list)))
        space = numbered_positions(alphabets)[1]
        vacancies = {"low": 0, "high": space, "modulus": 1, "residues": [0] * (space > _VAST)}
        pattern = {**key, "longest": len(alphabets), "vacancies": vacancies}
    elif key is not None:
        ends = dict.fromkeys(("low", "high"), key.get("next"))
        pattern = {**key, "vacancies": {**ends, "modulus": 1, "residues": []}}
    return {**record, "pattern": pattern, "within": None, "repeats": [1], "shares": [1.0]}


def with_disclosures(schema: Schema, circuit: Circuit, options: dict[str, Any]) -> Schema:
    """The schema with what to hide, going by the rows that the circuit expects of each value."""
    if schema.is_binary or not (circuit.is_smooth and circuit.is_decomposable):
        return schema
    asked = {j: Functions(circuit.nesting(j)) for j in range(len(schema.names))}
    types, rows, found = options.get("column_types"), schema.row_count, {}
    declared = [
        pair[:1] for pair in types or () if isinstance(pair, list) and "categorical" in pair
    ]
    for j, shares in expectations(circuit, EVERYTHING, asked).items():
        column, fine = schema.column(j), schema.fine.column(j)
        if [column.name] in declared or [schema.positions[j]] in declared:
            continue
        if isinstance(column, CategoricalColumn):
            values, counts = column.values, rows * fine.expand(shares[None])[0]
            is_text = values.dtype == object and len(values) > 2 * LEAST_HOLDERS
            hints = (hint_of_name(column.name), hint_of_look(values)) if is_text else ()
            holders = np.rint(counts) * (Hint.PERSON not in hints)
        else:
            levels = (np.arange(min(_OUTERMOST_ROWS, math.ceil(rows / 2))) + 0.5) / rows
            ladder = Ladder(fine)
            ends = ladder.quantiles(ladder.below(shares[None]), np.append(levels, 1 - levels))
            values, counts = np.unique(ends, return_counts=True)
            holders = counts
        found[j] = find_disclosure(column, values, counts, holders, np.array([holders, holders]))
    return replace(schema, disclosures={j: hidden for j, hidden in found.items() if hidden})
