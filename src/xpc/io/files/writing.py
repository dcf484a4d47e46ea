"""Tables of finished cells to a file, in the format that its suffix names."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from xpc._runtime.files import PathLike, format_suffix, open_output
from xpc.errors import InputError, warn
from xpc.io.files.marks import decoded, escape, guard
from xpc.io.files.sheets import write_sheet

TYPED, JSON = (".parquet", ".npy", ".xlsx"), (".jsonl", ".ndjson")
# Writing CSV under one of these names would give a file that its program cannot open.
_OTHERS = (".xls", ".ods", ".json", ".npz", ".feather", ".zip", ".bz2", ".xz", ".zst")


def as_cells(column: pa.Array, suffix: str, decimal: str = ".", mark: str = "") -> pa.Array:
    """Values as the cells that `write_tables` takes."""
    if suffix in TYPED:
        return column
    kind = (column := decoded(column)).type
    if pa.types.is_temporal(kind) or (kind == pa.bool_() and suffix not in JSON):
        column = pa.array(column.to_pandas().astype("string"), from_pandas=True)
    if suffix in JSON:
        return pa.array(map(_json, column.to_pylist()), pa.string())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pc.replace_substring(column.cast(pa.string()), ".", decimal).fill_null(mark)
    if column.type not in (pa.string(), pa.large_string()):
        column = pa.array(map(_text, column.to_pylist()), pa.string())
    return escape(column.cast(pa.string())).fill_null(mark)


def _text(value: Any) -> str | None:
    """Lists and records are JSON, and bytes must be UTF-8."""
    if isinstance(value, list | dict):
        return _json(value)
    return None if value is None else value.decode() if isinstance(value, bytes) else str(value)


def _json(value: Any) -> str:
    """Unlike `json.dumps`, this keeps decimals as numbers, and writes no bare NaN or Infinity."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(key)}: {_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_json, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return "null" if math.isnan(value) else f'"{value}"'
    return str(value) if isinstance(value, Decimal) else _ENCODE(value)


_ENCODE = json.JSONEncoder(ensure_ascii=False, default=_text).encode


def write_tables(tables: Iterator[pa.Table], path: PathLike, separator: str, named: bool) -> None:
    """Unless the format is TYPED, the cells are strings: for JSON, its literals."""
    if (suffix := format_suffix(path)) in _OTHERS:
        raise InputError(f"cannot write {path}: use .csv, .tsv, .jsonl, .xlsx, .parquet or .npy")
    with open_output(path) as stream, explained(path):
        first = next(tables)
        names, tables = first.column_names, chain([first], tables)
        if suffix == ".parquet":
            with pq.ParquetWriter(stream, first.schema) as writer:
                for table in tables:
                    writer.write_table(table.cast(first.schema))
        elif suffix == ".npy":
            arrays = [np.column_stack([c.to_numpy() for c in t.columns]) for t in tables]
            if arrays[0].dtype.kind not in "biuf":
                raise TypeError(".npy holds only numbers")
            np.save(stream, np.concatenate(arrays))
        elif suffix == ".xlsx":
            stream.write(write_sheet(tables, names if named else None, _text))
        elif suffix in JSON:
            keys = [f"{', ' if at else '{'}{json.dumps(n)}: " for at, n in enumerate(names)]
            for table in tables:
                _write_lines([*chain(*zip(keys, table.columns, strict=True)), "}"], "", stream)
        else:
            header = [pa.table([[name] for name in names], names)] * named
            _write_text(chain(header, tables), stream, "\t" if suffix == ".tsv" else separator)


@contextmanager
def explained(path: PathLike) -> Iterator[None]:
    """One line for a value that the format cannot hold."""
    try:
        yield
    except (pa.ArrowException, TypeError, OverflowError, UnicodeDecodeError) as error:
        is_binary = isinstance(error, UnicodeDecodeError)
        fault = "a column holds bytes that are no text" if is_binary else error
        other = ".csv" if format_suffix(path) == ".parquet" else ".parquet"
        raise InputError(f"cannot write {path}: {fault}; use {other}") from error


def _write_text(tables: Iterator[pa.Table], stream: Any, separator: str) -> None:
    is_guarded, special = False, rf'["\r\n\x{ord(separator):02x}]'
    for table in tables:
        chunks = [chunk for column in table.columns for chunk in column.chunks]
        safe = guard(cells := pa.chunked_array(chunks).combine_chunks())
        is_guarded |= not safe.equals(cells)
        if pc.any(needs := pc.match_substring_regex(safe, special)).as_py():
            doubled = pc.replace_substring(safe, '"', '""')
            safe = pc.if_else(needs, pc.binary_join_element_wise('"', doubled, '"', ""), safe)
        columns = [safe.slice(at * len(table), len(table)) for at in range(table.num_columns)]
        _write_lines(columns, separator, stream)
    if is_guarded:
        warn("text that a spreadsheet would run as a formula was written with a leading apostrophe")


def _write_lines(parts: list[Any], separator: str, stream: Any) -> None:
    lines = pc.binary_join_element_wise(*parts, separator).to_pylist()
    stream.write("\n".join([*lines, ""]).encode())
