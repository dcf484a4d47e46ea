"""The tables of a SQLite database, with its keys, and a database of the same schema."""

import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from shutil import copyfileobj
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpc._runtime.files import PathLike, atomic_write
from xpc.errors import InputError, warn
from xpc.related.learning import MAX_CELLS
from xpc.related.links import Link

SUFFIXES, _MAGIC = (".sqlite", ".sqlite3", ".db"), b"SQLite format 3\0"
_SCHEMA = (
    "SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL AND name NOT GLOB 'sqlite_*'"
)
_LINKS = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
_UNIQUE = 'SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial'
# What the statements of a stored schema may do. They come from a file.
_DENIED = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_CREATE_VTABLE)


class Database(NamedTuple):
    tables: dict[str, pd.DataFrame]
    links: list[Link]
    keys: dict[str, list[list[str]]]
    statements: list[str]  # that make its tables, indexes, views and triggers


def is_database(path: PathLike) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


def _quoted(*names: Any) -> str:
    return ", ".join('"' + str(name).replace('"', '""') + '"' for name in names)


@contextmanager
def _connected(path: PathLike, mode: str, doing: str) -> Iterator[sqlite3.Connection]:
    try:
        address = f"{Path(path).resolve().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(address, uri=True)) as db:
            yield db
    except (sqlite3.Error, OverflowError) as error:
        raise InputError(f"cannot {doing}: {error}") from error


def read_database(path: PathLike) -> Database:
    with _connected(path, "ro", f"read {path}") as db:
        entries = db.execute(_SCHEMA).fetchall()
        for _, name, sql in entries:
            if sql.upper().startswith("CREATE VIRTUAL"):
                raise InputError(f"{path}: {name!r} is a virtual table; drop it from a copy")
        found, cells = Database({}, [], {}, [sql for _, _, sql in entries]), 0
        for name in (name for kind, name, _ in entries if kind == "table"):
            columns = _column(db, "SELECT name FROM pragma_table_info(?)", name)
            (count,) = db.execute(f"SELECT count(*) FROM {_quoted(name)}").fetchone()
            cells += len(columns) * count
            if cells > MAX_CELLS:
                raise InputError(f"{path} has over the limit of {MAX_CELLS:,} cells")
            rows = db.execute(f"SELECT {_quoted(*columns)} FROM {_quoted(name)}").fetchall()
            cells_by_column = zip(*rows, strict=True) if rows else [()] * len(columns)
            arrays = (pd.array(np.array(some, object)) for some in cells_by_column)
            found.tables[name] = pd.DataFrame(dict(zip(columns, arrays, strict=True)))
            keys = [_primary_key(db, name)]
            for index in _column(db, _UNIQUE, name):
                keys.append(_column(db, "SELECT name FROM pragma_index_info(?)", index))
            found.keys[name] = [key for key in keys if key and {*key} <= {*columns}]
            references = db.execute(_LINKS, [name])
            for (_, parent), pairs in groupby(references.fetchall(), lambda row: row[:2]):
                _, _, ours, theirs = zip(*pairs, strict=True)
                theirs = theirs if all(theirs) else tuple(_primary_key(db, parent))
                found.links.append(Link(name, ours, parent, theirs))
    # The statements alone bring an empty table back.
    if not (tables := {name: frame for name, frame in found.tables.items() if len(frame)}):
        raise InputError(f"{path} has no table with rows")
    empty = {name.casefold() for name in found.tables.keys() - tables.keys()}
    links = [k for k in found.links if not {k.child.casefold(), k.parent.casefold()} & empty]
    return Database(tables, links, {name: found.keys[name] for name in tables}, found.statements)


def _column(db: sqlite3.Connection, query: str, name: str) -> list[str]:
    return [row[0] for row in db.execute(query, [name])]


def _primary_key(db: sqlite3.Connection, table: str) -> list[str]:
    return _column(db, "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", table)


def plain_schema(tables: Mapping[str, pd.DataFrame], links: Sequence[Link]) -> list[str]:
    """Statements for tables that came from elsewhere."""
    statements = []
    for name, frame in tables.items():
        kinds = {"i": "INTEGER", "u": "INTEGER", "b": "INTEGER", "f": "REAL"}
        parts = [
            f"{_quoted(c)} {kinds.get(dtype.kind, 'TEXT')}" for c, dtype in frame.dtypes.items()
        ]
        parts += dict.fromkeys(f"UNIQUE ({_quoted(*k.keys)})" for k in links if k.parent == name)
        parts += [
            f"FOREIGN KEY ({_quoted(*k.columns)})"
            f" REFERENCES {_quoted(k.parent)} ({_quoted(*k.keys)})"
            for k in links
            if k.child == name
        ]
        statements.append(f"CREATE TABLE {_quoted(name)} ({', '.join(parts)})")
    return statements


def write_database(
    tables: Mapping[str, pd.DataFrame], statements: Sequence[str], path: PathLike
) -> None:
    """Atomically. Triggers and indexes are made after the rows are in."""
    with tempfile.TemporaryDirectory() as folder:
        with _connected(draft := Path(folder, "draft"), "rwc", f"write {path}") as db:
            db.execute("PRAGMA ignore_check_constraints = ON")
            _run(db, (sql for sql in statements if sql.upper().startswith("CREATE TABLE")))
            for name, frame in tables.items():
                needed = _column(db, 'SELECT name FROM pragma_table_info(?) WHERE "notnull"', name)
                columns = [_cells(cells, "" if c in needed else None) for c, cells in frame.items()]
                marks = ", ".join("?" * len(columns))
                insert = f"INSERT INTO {_quoted(name)} ({_quoted(*frame)}) VALUES ({marks})"
                db.executemany(insert, zip(*columns, strict=True))
            _run(db, (sql for sql in statements if not sql.upper().startswith("CREATE TABLE")))
            db.commit()
            db.execute("PRAGMA ignore_check_constraints = OFF")
            if (fault := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                warn(f"{path}: some synthetic rows break a constraint of the schema: {fault}")
        with open(draft, "rb") as content, atomic_write(path) as stream:
            copyfileobj(content, stream)


def _run(db: sqlite3.Connection, statements: Iterable[str]) -> None:
    db.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action in _DENIED))
    for sql in statements:
        if not sql.upper().startswith("CREATE "):
            raise InputError(f"a schema only creates things, unlike {sql[:40]!r}")
        db.execute(sql)
    db.set_authorizer(None)


def _cells(column: pd.Series, blank: str | None) -> list[Any]:
    plain = column.astype(str) if column.dtype.kind in "Mm" else column
    cells = zip(plain.tolist(), column.isna().tolist(), strict=True)
    return [
        blank if is_missing else c if isinstance(c, int | float | bytes) else str(c)
        for c, is_missing in cells
    ]
