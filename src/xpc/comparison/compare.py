"""How two tables differ: real and synthetic rows, or last month's and this month's."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xpc._runtime import checks
from xpc._runtime.files import in_file
from xpc._runtime.parallel import Workers
from xpc.comparison.columns import compare_columns
from xpc.comparison.entities import by_entity
from xpc.comparison.leakage import measure_closeness, measure_copies
from xpc.comparison.pairs import compare_pairs
from xpc.comparison.people import measure_identifiers, measure_people
from xpc.comparison.pooled import pool
from xpc.comparison.realism import measure_realism
from xpc.comparison.report import Comparison
from xpc.errors import InputError, warn
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.names import Names
from xpc.io.partitioned import Chunk, Partitioned, draw_rows
from xpc.io.sources import as_partitioned
from xpc.io.subsets import stack_rows
from xpc.io.values import Label, listing
from xpc.model.survey import all_rows
from xpc.schema.identifiers import find_identifiers
from xpc.schema.inference import declared_types

SAMPLE_ROWS, SAMPLE_CELLS, MAX_COLUMNS = 100_000, 5_000_000, 10_000


class _ComparedTable(NamedTuple):
    rows: Partitioned
    sample: Table
    is_sampled: bool


def compare(
    reference: Any,
    other: Any,
    *,
    train: Any = None,
    entity: Any = None,
    order: Any = None,
    column_types: dict[Any, str] | None = None,
    random_state: Any = None,
    verbose: bool = False,
) -> Comparison:
    """Report how `other` differs from `reference`, beside what chance alone gives.

    The tables may be of any kind and size; large ones are sampled. If `other` is synthetic, `train`
    is the table that it was learned from, and `reference` holds real rows that are not in `train`.
    The report then also says whether `other` gives rows or people of `train` away.
    `column_types` says which columns are "identifier", and which "categorical" and so public.

    With `entity`, that column says whose each row is, and `order` sorts each entity's rows. The
    tables are then compared entity by entity, in memory.
    """
    rng, workers = checks.generator(random_state), checks.workers(None, verbose)
    given = {"reference": reference, "other": other} | ({} if train is None else {"train": train})
    if entity is None and order is not None:
        raise InputError("order needs entity, the column that says whose each row is")
    for name, table in given.items() if entity is not None else ():
        with in_file(name):
            whole = as_table(all_rows(as_partitioned(table), workers))
            given[name] = by_entity(whole, entity, order)
        column_types = {given[name].columns[0]: "identifier"} | (column_types or {})
    sides = {name: _sampled(name, table, rng, workers) for name, table in given.items()}
    first, second = sides["reference"].sample, sides["other"].sample
    shared = _matched(first.labels, second.labels, "other")
    # Real rows decide, since the other table may repeat keys or leave text out.
    real = sides.get("train", sides["reference"])
    in_train = _matched(first.labels, real.sample.labels, "train")
    declared = declared_types(first, column_types)
    types = {in_train[at]: kind for at, kind in declared.items() if at in in_train}
    sampled = min(1, real.sample.shape[0] / real.rows.measure()) if real.is_sampled else 1
    found = find_identifiers(real.sample, types, None, sampled)
    identifiers = {at for at in in_train if in_train[at] in found.positions}
    if len(in_train) < len(first.labels):
        identifiers |= set(find_identifiers(first, declared).positions) - in_train.keys()
    pooled = {
        at: pool(first.labels[at], first.factorised(at), second.factorised(to), at in identifiers)
        for at, to in workers.track(shared.items(), len(shared), "Reading columns")
        if declared.get(at) != "ignore"
    }
    alone = {name: "reference" for at, name in enumerate(first.labels) if at not in shared}
    matched = set(shared.values())
    alone |= {name: "other" for at, name in enumerate(second.labels) if at not in matched}
    columns, profiles = compare_columns(list(pooled.values()), alone, rng, workers)
    # Keys and free text would tell any two tables apart, and hide a copy under a new key.
    informative = {at: column for at, column in pooled.items() if column.is_informative}
    changed = set(columns.index[columns["changed"]])
    pairs, grids = compare_pairs(list(informative.values()), changed, rng, workers)
    scores = {"realism": measure_realism(list(informative.values()), rng, workers)}
    if train is not None:
        rows, sample, _ = real
        if lacking := [column.name for at, column in informative.items() if at not in in_train]:
            warn(f"train lacks {listing(lacking)}; rows were matched on the other columns", 2)
        known = {in_train[at]: column for at, column in informative.items() if at in in_train}
        if not known:
            raise InputError("train shares only keys and free text with the other tables")
        with in_file("train"):
            scores["closeness"] = measure_closeness(known, sample, rng, workers)
            scores["copies"] = measure_copies(known, rows, workers)
            compared = identifiers & in_train.keys() & pooled.keys()
            if keys := {in_train[at]: pooled[at] for at in compared}:
                scores["identifiers"] = measure_identifiers(keys, sample, rows, workers)
            if found.entity_columns:
                scores["people"] = measure_people(known, sample, [*found.entity_columns])
    sizes = {name: (side.rows.measure(), side.sample.shape[0]) for name, side in sides.items()}
    return Comparison(columns, pairs, scores, sizes, profiles, grids)


def _sampled(name: str, data: Any, rng: np.random.Generator, workers: Workers) -> _ComparedTable:
    with in_file(name):
        rows = as_partitioned(data)
        if not rows.measure() or not 0 < rows.width <= MAX_COLUMNS:
            shape = f"{rows.measure():,} rows and {rows.width:,} columns"
            raise InputError(f"X has {shape}; it needs rows, and 1 to {MAX_COLUMNS:,} columns")
        chance = min(SAMPLE_ROWS, SAMPLE_CELLS // rows.width) / rows.measure()
        step = partial(_draw, chance, int(rng.integers(2**63)))
        sample = as_table(stack_rows(rows.fold(step, operator.add, workers, f"Sampling {name}")))
        names = Names(sample.labels)
        for label in sample.labels:
            names.find(label)  # which refuses a repeated name
    return _ComparedTable(rows, sample, chance < 1)


def _draw(chance: float, seed: int, chunk: Chunk) -> list[Any]:
    return [chunk.data if chance >= 1 else chunk.take(draw_rows(chunk, chance, seed)).data]


def _matched(wanted: Sequence[Label], labels: Sequence[Label], side: str) -> dict[int, int]:
    """For each of the reference's columns that the side has too, its position there."""
    if len(wanted) == len(labels) and range in (type(wanted), type(labels)):
        return {at: at for at in range(len(wanted))}
    here, there = Names(wanted), Names(labels)
    found = {
        at: match
        for at, name in enumerate(wanted)
        if (match := there.find(name)) is not None and here.find(labels[match]) == at
    }
    if not found:
        raise InputError(
            f"reference and {side} share no column: one has {listing(list(wanted))}, "
            f"and the other {listing(list(labels))}"
        )
    return found
