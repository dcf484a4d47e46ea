"""One table with several rows for each entity, as a parent and its children."""

import re
from typing import Any

import numpy as np

from xpc.io.containers import Table
from xpc.io.names import Names
from xpc.io.subsets import select_columns, take_rows
from xpc.io.values import Label
from xpc.schema.identifiers import find_identifiers
from xpc.schema.inference import declared_types

ENTITIES, ROWS = "entities", "rows"
_CLOCK = re.compile(
    r"(?i)(^|[\W_])(year|month|week|day|date|time|wave|visit|period|step)(id)?s?$"
).search
_TIES = 0.2  # the most rows that may share their time with another of their entity


def repeating_identifier(table: Table, column_types: Any, sampled: float = 1.0) -> Label | None:
    """The main identifier that repeats, if there is one."""
    if isinstance(table.labels, range):
        return None
    types = declared_types(table, column_types)
    found = find_identifiers(table, types, None, sampled)
    repeating = [
        at for at in found.entity_columns if at in found.positions and types.get(at) != "ignore"
    ]
    return table.labels[repeating[0]] if repeating else None


def likely_order(table: Table, entity: Label) -> list[Label]:
    """A date, or a number named like a time, that tells an entity's rows apart. Else the rows'."""
    owners = table.factorised(table.labels.index(entity)).index
    for at, name in enumerate(table.labels):
        is_date = table.storages([at])[0].name.lower().startswith(("date", "timestamp"))
        if is_date or _CLOCK(str(name)):
            cells = table.factorised(at)
            pairs = np.unique(owners * len(owners) + cells.index)
            tells_apart = len(pairs) >= (1 - _TIES) * len(owners)
            if tells_apart and cells.distinct.dtype != object and cells.index.min() >= 0:
                return [name]
    return []


def as_family(table: Table, entity: Any) -> tuple[dict[str, Any], Label]:
    """A table of the entities, and the rows. The column that links them comes too."""
    at = Names(table.labels).position(entity)
    values, firsts = np.unique(table.factorised(at).index, return_index=True)
    rows = take_rows(table.data, np.sort(firsts[values >= 0]))
    entities = select_columns(rows, {table.labels[at]: at})
    return {ENTITIES: entities, ROWS: table.data}, table.labels[at]
