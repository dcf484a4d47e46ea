"""From related tables to their model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpc._runtime.files import in_file
from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.errors import InputError, gathered_warnings, warn
from xpc.io.containers import Storage, Table
from xpc.io.frames import as_table
from xpc.io.subsets import with_column
from xpc.io.values import Label, as_times, listing
from xpc.learn.base_tree import learn_independent
from xpc.learn.training import Training
from xpc.model.learning import TableOptions, learn_model
from xpc.model.table_model import TableModel
from xpc.related.chain import Chain, plan_steps
from xpc.related.family import (
    Family,
    Member,
    Plan,
    Rows,
    arranged,
    count_name,
    handed_down_scales,
    state_name,
)
from xpc.related.links import (
    Link,
    cells_of,
    joint_index,
    parent_rows,
    repeated_rows,
    require_unique,
)
from xpc.related.pairing import Pairing, Side
from xpc.rules.rule_set import RuleSet
from xpc.schema.entities import Grouping
from xpc.schema.inference import declared_types
from xpc.schema.stand_ins import Serial, Vacancies

MAX_TABLES, MAX_DEPTH, MAX_COLUMNS, MAX_CELLS = 200, 16, 200, 200_000_000
_MAX_BINS, _FEW = 32, 4  # more children than a few are a quantity, which a new parent may exceed
_FEWEST_ENTITIES = 20  # fewer roots are shops or sensors, whose rows count for themselves
_MOSTLY = 0.05  # links whose shares of missing keys differ by less are as good to hang from
_PAIRS_FOR_A_KEY = 5  # repeats that chance would have made in a link table that has none
_ENTITY = "entity id"


class Declared(NamedTuple):
    """What the user says of the tables, in their own names."""

    links: Sequence[Link]
    order: Mapping[str, tuple[Label, ...]]
    keys: Mapping[str, Sequence[tuple[Label, ...]]]
    column_types: Mapping[str, Any]


def require_size(tables: Mapping[str, Table]) -> None:
    sizes = [(len(tables), MAX_TABLES, "tables")]
    sizes += [(t.shape[1], MAX_COLUMNS, f"columns in {name!r}") for name, t in tables.items()]
    sizes.append((sum(t.shape[0] * t.shape[1] for t in tables.values()), MAX_CELLS, "cells"))
    for size, limit, what in sizes:
        if size > limit:
            raise InputError(
                f"there are {size:,} {what}; the limit for related tables is {limit:,}"
            )


def make_plan(tables: Mapping[str, Table], parents: Mapping[Link, np.ndarray]) -> Plan:
    """A table hangs by its most complete link, and of several, from the parent with most rows."""

    def rank(link: Link) -> tuple[float, int]:
        missing = np.sum(parents[link] < 0) / max(1, len(parents[link]))
        return missing // _MOSTLY, -tables[link.parent].shape[0]

    above, hanging, loose = {name: {name} for name in tables}, dict[str, Link](), list[Link]()
    for link in sorted(parents, key=rank):
        if link.child in above[link.parent]:
            loose.append(link)
            continue
        hanging.setdefault(link.child, link)
        for ancestors in above.values():
            ancestors |= above[link.parent] if link.child in ancestors else set()
    names, depths = sorted(tables, key=lambda name: len(above[name])), dict[str, int]()
    for name in names:
        depths[name] = depths[hanging[name].parent] + 1 if name in hanging else 1
        if depths[name] > MAX_DEPTH:
            raise InputError(f"table {name!r} lies over the limit of {MAX_DEPTH} tables deep")
    for link in loose:
        unset = {*link.columns} - _set_columns(link, parents, loose)
        if any(other.parent == link.child and {*other.keys} & unset for other in parents):
            raise InputError(
                f"the link {link} closes a cycle through a key, so no table can come first"
            )
        warn(f"The link {link} closes a cycle. Its keys are kept valid, but it is not modelled.", 4)
    return Plan(tuple(names), tuple(parents), hanging, tuple(loose))


def _set_columns(link: Link, links: Any, loose: list[Link]) -> set[Label]:
    """The columns of a loose link that have their values before it is paired."""
    pairs = zip(link.columns, link.keys, strict=True)
    own = {c for c, key in pairs if c == key and link.child == link.parent}
    others = (other for other in links if other.child == link.child and other not in loose)
    return own | {c for other in others for c in other.columns}


def learn_family(
    tables: Mapping[str, Table], declared: Declared, rng: np.random.Generator, workers: Workers
) -> Family:
    parents = {link: parent_rows(link, tables) for link in declared.links}
    plan, members = make_plan(tables, parents), dict[str, Member]()
    rows, sides = dict[str, tuple[Rows, int]](), dict[str, Side]()
    for name in plan.names:
        link, table = plan.hanging.get(name), tables[name]
        keys = _keys(name, tables, plan, declared, parents)
        with in_file(f"table {name!r}"):
            roots = np.arange(table.shape[0])
            if link:
                above = rows[link.parent][0]
                roots = np.append(above.roots[np.argsort(above.sources)], -1)[parents[link]]
            is_few = len(np.unique(roots)) < _FEWEST_ENTITIES
            entities = np.arange(len(roots)) if is_few else Grouping(roots).numbers
            extended = plan.extended(name, tables, parents)
            order = declared.order.get(name, _order_of_key(link, keys, plan)) if link else None
            types = _types(name, table, plan, declared, keys, order or ())
            counts = (count_name(each) for each in plan.links if each.parent == name)
            many = (c for c in counts if cells_of(extended, c).distinct.max(initial=0) > _FEW)
            types |= dict.fromkeys(many, "numeric")
            model = _learn_columns(name, extended, types, entities, table.shape[1], workers)
            clocks = None if order is None else tuple(map(model.schema.index, order))
            cells = model.read(extended).positions
        found = arranged(cells, clocks, link and parents[link], link and rows[link.parent], rng)
        inherited = handed_down_scales(members[link.parent].chain) if link else []
        chain = Chain(model, inherited, plan_steps(model, cells, clocks or ()))
        chain = chain.learned(found.sequences, found.cells, entities[found.sources], rng, workers)
        width = len(model.schema.names)
        rows[name], sides[name] = (found, width), Side(model.rules.scales[:width], cells[:width])
        members[name] = _member(chain, table, plan.foreign_columns(name), found, clocks, keys)
    pairings = {
        link: Pairing.learn(sides[link.child], sides[link.parent], parents[link])
        for name in plan.names
        for link in plan.further(name)
    }
    return Family(plan, {name: members[name] for name in tables}, pairings)


def _keys(
    name: str,
    tables: Mapping[str, Table],
    plan: Plan,
    declared: Declared,
    parents: Mapping[Link, np.ndarray],
) -> list[tuple[Label, ...]]:
    """The keys that are declared or linked to, and the pairs of links that never repeat."""
    found = list(declared.keys.get(name, ()))
    for key in found:
        require_unique(name, tables[name], key)
    found += [link.keys for link in plan.links if link.parent == name]
    if main := plan.hanging.get(name):
        has_only_links = len(plan.foreign_columns(name)) == tables[name].shape[1]
        for link in plan.further(name):
            ours, theirs = (parents[each][parents[link] >= 0] for each in (main, link))
            shuffled = np.random.default_rng(0).permutation(theirs)
            real, chance = (len(repeated_rows(joint_index([ours, t]))) for t in (theirs, shuffled))
            if not real and (chance >= _PAIRS_FOR_A_KEY or has_only_links):
                found.append(tuple(dict.fromkeys(main.columns + link.columns)))
    return list(dict.fromkeys(found))


def _order_of_key(
    link: Link, keys: list[tuple[Label, ...]], plan: Plan
) -> tuple[Label, ...] | None:
    """The rest of a key that starts with the parent's, such as a line's number in its order."""
    foreign = set(plan.foreign_columns(link.child))
    fitting = (key for key in keys if {*key} & foreign == {*link.columns})
    rests = (tuple(c for c in key if c not in foreign) for key in fitting)
    return next(filter(None, rests), None)


def _types(
    name: str,
    table: Table,
    plan: Plan,
    declared: Declared,
    keys: list[tuple[Label, ...]],
    order: Sequence[Label],
) -> dict[Label, str]:
    types: dict[Label, str] = {state_name(link): "categorical" for link in plan.further(name)}
    for at, label in enumerate(table.labels):
        with suppress(InputError):
            values = table.factorised(at).distinct
            kind, is_many = values.dtype.kind, len(values) > _MAX_BINS
            are_times = (
                not np.isnat(as_times(v, None, "M", None)).any() for v in (values[:9], values)
            )
            is_time = kind == "O" and is_many and all(are_times)
            if (label,) in keys and kind not in "Mm" and label not in order:
                types[label] = "identifier"
            elif is_time or (label in order and is_many and kind != "O"):
                types[label] = "numeric"
            elif label in order:
                types[label] = "categorical"
    given = declared_types(table, declared.column_types.get(name))
    types |= {table.labels[at]: kind for at, kind in given.items()}
    return types | dict.fromkeys(plan.foreign_columns(name), "ignore")


def _learn_columns(
    name: str,
    table: Table,
    types: dict[Label, str],
    entities: np.ndarray,
    width: int,
    workers: Workers,
) -> TableModel:
    """The table's columns, rules and stand-ins. Its circuit has no dependence; the chain has."""
    if len(np.unique(entities)) < len(entities):
        table = as_table(with_column(table.data, _ENTITY, entities))
        types = types | {_ENTITY: "ignore"}
    options = TableOptions(types, _MAX_BINS, "auto", "rare", 0, False, True)
    with gathered_warnings():
        model = learn_model(table, None, options, _independent, workers)
    schema = model.schema
    if found := [table.labels[at] for at in schema.identifiers if table.labels[at] not in types]:
        warn(
            f"Table {name!r}: stand-ins replace the identifiers {listing(found, 10)}."
            " To keep one, declare it categorical (--categorical).",
            5,
        )
    for at in (at for at in range(width) if types.get(table.labels[at]) == "identifier"):
        if not (column := schema.left_out[at]).pattern:  # a key needs values, even if it is prose
            is_text = table.factorised(at).distinct.dtype == object
            pattern = Serial("key " if is_text else None, "", 0, Vacancies(10**9, 10**9))
            schema.left_out[at] = replace(column, pattern=pattern)
    return replace(model, missingness={})


def _independent(_: RuleSet, training: Training) -> Circuit:
    return learn_independent(training).circuit(training.rows.cardinalities)


def _member(
    chain: Chain,
    table: Table,
    foreign: list[Label],
    rows: Rows,
    clocks: tuple[int, ...] | None,
    keys: list[tuple[Label, ...]],
) -> Member:
    labels, parents = table.labels, rows.sequences.parents
    is_later = rows.sequences.positions[1:] > 0
    is_tied = (np.diff(rows.cells[list(clocks or ())]) == 0).all(axis=0)
    is_strict = bool(clocks) and not is_tied[is_later].any()
    own = [at for at in chain.model.schema.identifiers if at < len(labels)]
    indexes = {at: table.factorised(at).index for at in own}
    changes = {at: np.diff(index[rows.sources])[is_later] for at, index in indexes.items()}
    steady = tuple(at for at in own if is_later.any() and not changes[at].any())
    shares = {at: float(np.mean(index < 0)) for at, index in indexes.items()}
    storages = {at: table.storages([at])[0] for at in map(labels.index, foreign)}
    for at, storage in storages.items():
        if storage.categories is not None:  # The categories of a key are its real values.
            is_text = storage.categories.dtype == object
            storages[at] = Storage(table.text_dtype if is_text else table.whole_dtype)
    positions = tuple(tuple(map(labels.index, key)) for key in keys)
    sizes = len(labels), len(parents), int(np.sum(parents < 0))
    return Member(chain, *sizes, clocks, is_strict, positions, steady, storages, shares)
