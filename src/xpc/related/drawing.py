"""Synthetic related tables, with fresh keys that are unique and valid."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xpc.errors import InputError, warn
from xpc.io.containers import Storage, Values
from xpc.io.frames import CONTAINERS
from xpc.io.values import listing
from xpc.model.draws import build_table, table_columns
from xpc.model.protection import Protection
from xpc.related.chain import LONGEST_RUN, Sequences
from xpc.related.family import Family, Member, Rows, count_name, state_name
from xpc.related.learning import MAX_CELLS
from xpc.related.links import Link, joint_index, repeated_rows
from xpc.related.pairing import NONE, SAME, Candidates, Side
from xpc.schema.left_out import stand_in_makers

_PAIRING_ROUNDS, _IDLE_WEIGHT = 20, 1e-3  # of a parent that drew no children, should all have


@dataclass
class _Drawn:
    """One table so far. Its columns are by position."""

    member: Member
    rows: Rows
    columns: dict[int, tuple[Values, Storage]]
    missing: dict[int, np.ndarray]

    def __len__(self) -> int:
        return self.rows.cells.shape[1]

    @property
    def side(self) -> Side:
        width = len(self.member.model.schema.names)
        return Side(self.member.model.rules.scales[:width], self.rows.cells[:width])

    def at(self, name: Any) -> int:
        return self.member.model.schema.input_names.index(name)

    def whole_numbers(self, name: str) -> np.ndarray:
        j = (schema := self.member.model.schema).index(name)
        return schema.column(j).values_at(self.rows.cells[j]).astype(np.int64).clip(0)

    def index(self, at: int) -> np.ndarray:
        if at not in self.columns:
            return np.full(len(self), -1)
        return np.where(self.missing[at], -1, pd.factorize(self.columns[at][0].array)[0])

    def repeats(self, keys: Any) -> np.ndarray:
        """The rows that repeat an earlier one in some key."""
        found = (repeated_rows(joint_index(list(map(self.index, key)))) for key in keys)
        return np.unique(np.concatenate([np.empty(0, np.intp), *found]))

    def point_to(self, link: Link, parent: "_Drawn", rows: np.ndarray, kept: set[int]) -> None:
        """Set a link's columns to the keys of these rows of the parent, but for those `kept`."""
        for at, key in zip(map(self.at, link.columns), map(parent.at, link.keys), strict=True):
            if at in kept:
                continue
            values = parent.columns[key][0]
            array = values.array[rows] if len(parent) else np.zeros(len(rows), values.array.dtype)
            ours = self.member.storages[at]
            if array.dtype.kind in "iu" and len(array):
                ours = CONTAINERS[self.member.model.schema.container].storage_for(array, ours.name)
            self.columns[at] = values._replace(array=array), ours
            self.missing[at] = np.append(parent.missing[key], True)[rows]

    def without(self, rows: np.ndarray) -> "_Drawn":
        kept, (sequences, cells, _, _) = np.delete(np.arange(len(self)), rows), self.rows
        sequences = Sequences(sequences.inherited, *(part[kept] for part in sequences[1:]))
        columns = {at: (v._replace(array=v.array[kept]), s) for at, (v, s) in self.columns.items()}
        missing = {at: mask[kept] for at, mask in self.missing.items()}
        return _Drawn(self.member, Rows(sequences, cells[:, kept], kept, kept), columns, missing)

    def table(self) -> Any:
        schema, width = self.member.model.schema, self.member.width
        columns = {at: self.columns[at] for at in range(width) if at in self.columns}
        empty = {at: schema.left_out[at].dtype for at in range(width) if at not in columns}
        storages = {at: Storage(dtype) if dtype else None for at, dtype in empty.items()}
        return build_table(schema, columns, {at: self.missing[at] for at in columns}, storages)


def draw_tables(family: Family, scale: float, rng: np.random.Generator) -> dict[str, Any]:
    """Tables with `scale` times the rows."""
    plan, drawn = family.plan, dict[str, _Drawn]()
    cells = scale * sum(member.rows * member.width for member in family.members.values())
    if cells > MAX_CELLS:
        raise InputError(
            f"scale={scale:g} would make {cells:,.0f} cells; the limit is {MAX_CELLS:,}"
        )
    for name in plan.names:
        member, link = family.members[name], plan.hanging.get(name)
        inherited, counts = np.empty((0, 0)), np.empty(0, np.int64)
        if link:
            parent = drawn[link.parent]
            inherited = parent.rows.handed_down(len(parent.side.scales))
            counts = parent.whole_numbers(count_name(link))
        lone_rows = max(round(scale * member.lone_rows), int(link is None))
        sequences = Sequences.of(inherited, counts, lone_rows)
        drawn[name] = table = _draw_rows(name, member, sequences, rng)
        if link:
            table.point_to(link, drawn[link.parent], table.rows.sequences.parents, set())
        further = [link for link in plan.further(name) if link not in plan.loose]
        lost = [_pair(family, link, drawn, rng) for link in further]
        drawn[name] = table.without(np.concatenate([table.repeats(member.keys), *lost]))
    for link in plan.loose:
        _pair(family, link, drawn, rng)
    return {name: drawn[name].table() for name in family.members}


def _draw_rows(name: str, member: Member, sequences: Sequences, rng: np.random.Generator) -> _Drawn:
    schema, protection = member.model.schema, Protection(member.model, rng)
    clocks, count = list(member.order or ()), len(sequences.parents)
    cells = member.chain.draw(sequences, protection, clocks, member.is_strict)
    if clocks:
        _join_runs(member, cells, sequences.positions)
        runs = np.cumsum(sequences.positions == 0)
        cells = cells[:, np.lexsort([*cells[clocks[::-1]], runs])]
    columns = table_columns(schema, cells, [])
    missing = {at: np.isnan(cells[j]) for j, at in enumerate(schema.positions)}
    for j, at in enumerate(schema.positions):
        columns[at] = protection.relabelled(j, cells[j], *columns[at])
    protection.warn()
    for at, values, storage in _stand_ins(member, sequences, rng):
        columns[at] = values, storage
        missing[at] = rng.random(count) < member.missing_shares.get(at, 0)
    others = {*range(member.width)} - {*columns} - {*member.storages}
    if lost := [schema.input_names[at] for at in sorted(others) if schema.left_out[at].had_values]:
        warn(
            f"Table {name!r}: these columns come back empty, since free text is never"
            f" copied: {listing(lost, 10)}.",
            5,
        )
    every = np.arange(count)
    drawn = _Drawn(member, Rows(sequences, cells, every, every), columns, missing)
    if not member.is_strict:
        return drawn
    is_tied = (np.diff(cells[clocks]) == 0).all(axis=0) & (sequences.positions[1:] > 0)
    return drawn.without(np.flatnonzero(is_tied) + 1)  # where a clock has run out of values


def _join_runs(member: Member, cells: np.ndarray, positions: np.ndarray) -> None:
    """Let the clock of each later run go on from the run before it."""
    j, rules = (member.order or (0,))[0], member.model.rules
    if not rules.scales[j].axis or any(j in rule.variables for rule in rules.equations):
        return
    starts = np.flatnonzero(positions % LONGEST_RUN == 0)
    for start, end in zip(starts, [*starts[1:], len(positions)], strict=True):
        if positions[start]:
            shift = 2 * cells[j, start - 1] - cells[j, start - 2] - cells[j, start]
            cells[j, start:end] += np.nan_to_num(shift)


def _stand_ins(
    member: Member, sequences: Sequences, rng: np.random.Generator
) -> Iterator[tuple[int, Values, Storage]]:
    schema, count = member.model.schema, len(sequences.parents)
    columns = {
        at: c
        for at, c in schema.left_out.items()
        if c.pattern and at < member.width and at not in member.storages
    }
    alone = {*member.steady, *(key[0] for key in member.keys if len(key) == 1)}
    for at, column in columns.items():
        if at in alone or column.within not in {None, *columns} - alone:
            columns[at] = replace(column, within=None, repeats=(1,), shares=(1.0,))
    runs, container = np.cumsum(sequences.positions == 0) - 1, CONTAINERS[schema.container]
    for at, make in stand_in_makers(columns, max(1, count), rng).items():
        numbers = runs if at in member.steady else np.arange(count)
        storage = container.storage_for(columns[at].greatest(count), columns[at].dtype)
        yield at, Values(make(numbers), None), storage


def _pair(
    family: Family, link: Link, drawn: dict[str, _Drawn], rng: np.random.Generator
) -> np.ndarray:
    """Set the keys of a further link. Returns the rows that need a parent and can have none."""
    child, parent, pairing = drawn[link.child], drawn[link.parent], family.pairings[link]
    states, ours = child.whole_numbers(state_name(link)), list(map(child.at, link.columns))
    kept, chosen = {at for at in ours if at in child.columns}, np.full(len(child), -1)
    rows, schema = np.flatnonzero(states != NONE), child.member.model.schema
    is_needed = NONE not in schema.column(schema.index(state_name(link))).categories()
    if len(parent) and len(child):
        weights = parent.whole_numbers(count_name(link)) + _IDLE_WEIGHT
        groups = _groups(child, parent, link, kept)
        times = np.full(len(child), np.nan), np.full(len(parent), np.nan)
        if link.child == link.parent:  # an earlier row, so that no row is its own ancestor
            times = np.arange(len(child)), np.arange(len(child))
        elif pairing.times:
            j, k = pairing.times
            times = child.side.seconds(j) + child.side.scales[j].seconds, parent.side.seconds(k)
        allowed = Candidates(groups, times, weights)
        timeless = Candidates(groups, (times[0] * np.nan, times[1] * np.nan), weights)
        is_same = (states == SAME) & (child.rows.sequences.parents >= 0)
        chosen[is_same] = child.rows.sequences.parents[is_same]
        rows = np.flatnonzero((states != NONE) & ~is_same)
        waiting = child.side._replace(cells=child.side.cells[:, rows])
        chosen[rows] = pairing.deal(waiting, parent.side, weights, rng)
        again = rows[~allowed.allow(chosen)[rows]]
        keys = [k for k in child.member.keys if {*k} & {*ours} - kept]
        for _ in range(_PAIRING_ROUNDS):
            chosen[again] = allowed.draw(again, rng)
            again = again[chosen[again] < 0] if is_needed else again[:0]
            chosen[again] = timeless.draw(again, rng)
            child.point_to(link, parent, chosen, kept)
            if not len(again := child.repeats(keys)):
                break
        chosen[again] = -1
    child.point_to(link, parent, chosen, kept)
    return rows[chosen[rows] < 0] if is_needed else rows[:0]


def _groups(
    child: _Drawn, parent: _Drawn, link: Link, kept: set[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that are equal where a row and a parent agree in the columns that are set already."""
    indexes = [np.zeros(len(child) + len(parent), np.int64)]
    for at, key in zip(map(child.at, link.columns), map(parent.at, link.keys), strict=True):
        if at in kept:
            both = np.append(child.columns[at][0].array, parent.columns[key][0].array)
            indexes.append(pd.factorize(both)[0])
    joint = joint_index(indexes)
    return joint[: len(child)], joint[len(child) :]
