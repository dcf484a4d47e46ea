"""The links between tables: as typed, as found, and from each row to its parent."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpc.errors import InputError
from xpc.io.containers import Table
from xpc.io.names import Names
from xpc.io.values import Factorised, Label, as_objects, convert, suggestion, value_text

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ENDINGS, _OWN_TABLE = {"id", "key", "code", "no", "nr", "number"}, (["parent"], ["manager"])
_CONTAINED, _MANY_TEXTS = 0.95, 20  # the share of a link's values that its parent must have


class Link(NamedTuple):
    """A foreign key."""

    child: str
    columns: tuple[Label, ...]
    parent: str
    keys: tuple[Label, ...]

    def __str__(self) -> str:
        columns, keys = (",".join(map(str, names)) for names in (self.columns, self.keys))
        return f"{self.child}.{columns} -> {self.parent}.{keys}"


def table_name(name: Any, tables: Mapping[str, Table]) -> str:
    """The table's own spelling of its name."""
    names = list(tables)
    if (at := Names(names).find(str(name).strip())) is None:
        raise InputError(f"there is no table {name!r}. {suggestion(name, names)}")
    return names[at]


def column_names(
    table: str, names: Sequence[Any], tables: Mapping[str, Table]
) -> tuple[Label, ...]:
    labels = tables[table].labels
    try:
        return tuple(labels[Names(labels).position(name)] for name in names)
    except InputError as error:
        raise InputError(f"table {table!r}: {error}") from None


def qualified(text: str, tables: Mapping[str, Table]) -> tuple[str, tuple[Label, ...]]:
    """The table and columns of "table.column" or "table.a,b". Names may have dots and commas."""
    text = text.strip()
    starts = [name for name in tables if text.casefold().startswith(name.casefold() + ".")]
    cut = max(map(len, starts), default=text.find("."))
    if cut < 0:
        raise InputError(f"{text!r} is not of the form TABLE.COLUMN")
    table, rest = table_name(text[:cut], tables), text[cut + 1 :]
    parts = [rest] if rest in tables[table].labels else map(str.strip, rest.split(","))
    return table, column_names(table, list(parts), tables)


def read_link(link: Any, tables: Mapping[str, Table]) -> Link:
    if not isinstance(link, Link):
        if not isinstance(link, str) or len(sides := link.split("->")) != 2:
            raise InputError(f'a link is written "child.column -> parent.column"; got {link!r}')
        link = Link(*qualified(sides[0], tables), *qualified(sides[1], tables))
    child, parent = table_name(link.child, tables), table_name(link.parent, tables)
    columns = column_names(child, link.columns, tables)
    keys = column_names(parent, link.keys, tables)
    if len(columns) != len(keys) or (child, columns) == (parent, keys):
        raise InputError(f"the link {link} needs as many columns on each side, and different ones")
    return Link(child, columns, parent, keys)


def cells_of(table: Table, name: Label) -> Factorised:
    return table.factorised(table.labels.index(name))


def _comparable(*columns: Factorised) -> list[np.ndarray]:
    """The distinct values of some columns, as text unless all are whole numbers or all floats."""
    if len({cells.distinct.dtype.kind for cells in columns}) == 1:
        return [cells.distinct for cells in columns]
    return [convert(cells.distinct, cells.zone, "U", None) for cells in columns]


def joint_index(indexes: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each combination of some columns' indexes; -1 where any is missing."""
    joint = np.zeros(len(indexes[0]), np.int64)
    for index in indexes:
        joint = pd.factorize(joint * (index.max(initial=0) + 2) + index + 1)[0]
    return np.where(np.min(indexes, axis=0) < 0, -1, joint)


def repeated_rows(index: np.ndarray) -> np.ndarray:
    return np.flatnonzero(pd.Index(index).duplicated() & (index >= 0))


def require_unique(name: str, table: Table, key: Sequence[Label]) -> None:
    index = joint_index([cells_of(table, column).index for column in key])
    if len(rows := repeated_rows(index)):
        raise InputError(
            f"table {name!r}, row {rows[0] + 1}: the key {_spelled(table, key, rows[0])} is also"
            f" that of row {np.argmax(index == index[rows[0]]) + 1};"
            f" {len(rows):,} rows repeat a key"
        )


def parent_rows(link: Link, tables: Mapping[str, Table]) -> np.ndarray:
    """For each child row, the row of its parent; -1 if its key is missing."""
    child, parent, indexes = tables[link.child], tables[link.parent], []
    require_unique(link.parent, parent, link.keys)
    for column, key in zip(link.columns, link.keys, strict=True):
        sides = cells_of(parent, key), cells_of(child, column)
        codes = pd.factorize(np.concatenate(_comparable(*sides)))[0]
        parts = zip(sides, np.split(codes, [len(sides[0].distinct)]), strict=True)
        indexes.append(np.concatenate([cells.spread(some, -1) for cells, some in parts]))
    theirs, ours = np.split(joint := joint_index(indexes), [parent.shape[0]])
    rows = np.full(joint.max(initial=0) + 2, -1)
    rows[theirs[theirs >= 0]] = np.flatnonzero(theirs >= 0)
    if len(orphans := np.flatnonzero((rows[ours] < 0) & (ours >= 0))):
        raise InputError(
            f"table {link.child!r}, row {orphans[0] + 1}:"
            f" {_spelled(child, link.columns, orphans[0])}"
            f" is in no row of {link.parent!r}; {len(orphans):,} rows have no parent by {link}."
            " Drop them, or empty those keys."
        )
    return rows[ours]


def _spelled(table: Table, columns: Sequence[Label], row: int) -> str:
    cells = (cells_of(table, name).take(np.array([row])) for name in columns)
    values = (value_text(as_objects(cell.distinct, cell.zone)[0]) for cell in cells)
    return ", ".join(f"{name} = {value:.60}" for name, value in zip(columns, values, strict=True))


def find_links(tables: Mapping[str, Table]) -> list[Link]:
    """The columns whose name or text points to a key, and nearly all of whose values are in it."""
    keys = [(name, key) for name, table in tables.items() for key in _unique_columns(table)]
    found = []
    for child, table in tables.items():
        for column, cells in _key_like_columns(table):
            scored = []
            for parent, key in keys:
                link, theirs = Link(child, (column,), parent, (key,)), cells_of(tables[parent], key)
                is_unique = len(cells.distinct) == table.shape[0]
                if (child, column) == (parent, key):
                    continue
                if not (fit := _fit_of_names(link, is_unique, cells)):
                    continue
                # Of two equal keys, the larger or first table has the parent's, unless named so.
                sizes = [(-tables[t].shape[0], list(tables).index(t)) for t in (parent, child)]
                is_parent = not is_unique or fit > 2 or sizes[0] < sizes[1]
                if is_parent and _share_within(cells, theirs) >= _CONTAINED:
                    scored.append(((fit, tables[parent].shape[0]), link))
            found += [max(scored, key=lambda pair: pair[0])[1]] if scored else []
    return found


def _share_within(cells: Factorised, others: Factorised) -> float:
    ours, theirs = _comparable(cells, others)
    return float(pd.Index(ours).isin(theirs).mean())


def _key_like_columns(table: Table) -> Iterator[tuple[Label, Factorised]]:
    for at, name in enumerate(table.labels):
        with suppress(InputError):
            values = (cells := table.factorised(at)).distinct
            is_whole = values.dtype == float and not (values % 1).any()
            if len(values) and (values.dtype.kind in "iuO" or is_whole):
                yield name, cells


def _unique_columns(table: Table) -> list[Label]:
    return [
        name for name, cells in _key_like_columns(table) if len(cells.distinct) == table.shape[0]
    ]


def _words(name: Any) -> list[str]:
    """In lower case, and singular as far as an ending tells."""
    words = (word.lower() for word in _WORD.findall(str(name)))
    return [re.sub(r"(ie|se|xe|e)?s$|[eysx]$", "", w) if w not in _ENDINGS else w for w in words]


def _fit_of_names(link: Link, is_unique: bool, cells: Factorised) -> int:
    """3 if the column is named for the parent, 2 if for its key, 1 if its texts must tell."""
    column, key, parent = map(_words, (link.columns[0], link.keys[0], link.parent))
    stem, key_stem = ([word for word in words if word not in _ENDINGS] for words in (column, key))
    is_own_key = not key_stem or key_stem[-1:] == parent[-1:]
    if link.child == link.parent:
        return 3 * (is_own_key and not is_unique and stem[-1:] in _OWN_TABLE)
    if stem and stem[-1:] == parent[-1:] and is_own_key:
        return 3
    is_text = cells.distinct.dtype == object
    if column == key and (is_text or column != stem) and (stem or not is_unique):
        return 2
    return int(is_text and len(cells.distinct) >= _MANY_TEXTS)
