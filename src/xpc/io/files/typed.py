"""Parquet and .npy, which carry their own types."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from xpc.errors import InputError
from xpc.io.files.marks import decoded

BLOCK_CELLS = 2**25


def parquet_footer(source: str | bytes) -> tuple[list[int], pa.Schema]:
    """The rows of each block, and the columns. Their metadata names those without a value."""
    with _open(source) as file:
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        sizes = [size for group in range(len(groups)) for size in _cut(file, group)]
        schema = _block(file.schema_arrow.empty_table(), 0, sum(sizes))[0].schema
        empty = {
            column.path
            for at, column in enumerate(map(file.schema.column, range(len(file.schema))))
            if all(_is_empty(group.column(at)) for group in groups)
        }
        return sizes, schema.with_metadata(dict.fromkeys(empty, "empty"))


def _is_empty(chunk: Any) -> bool:
    return chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values


def common_type(label: Any, fields: list[tuple[pa.DataType, bool]]) -> pa.DataType:
    """The type that holds a column of all files. Those in which it is empty have no say."""
    kinds = list(dict.fromkeys(kind for kind, is_empty in fields if not is_empty)) or [fields[0][0]]
    if len(kinds) == 1:
        return kinds[0]
    schemas = [pa.schema({"": decoded(pa.nulls(0, kind)).type}) for kind in kinds]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException as error:
        found = " and ".join(map(str, kinds))
        raise InputError(f"the files give the column {label!r} the types {found}") from error


def parquet_blocks(source: str | bytes) -> Iterator[tuple[int, Any]]:
    """The row groups. One that is too large for a block is read here, in batches."""
    with _open(source) as file:
        start, total = 0, file.metadata.num_rows
        for group in range(file.num_row_groups):
            sizes = _cut(file, group)
            batches = file.iter_batches(sizes[0], [group]) if len(sizes) > 1 else None
            for size in sizes:
                if batches is None:
                    yield size, partial(_read_group, source, group, start)
                else:
                    yield size, partial(_block, _next_rows(batches, size), start, total)
                start += size


def _cut(file: pq.ParquetFile, group: int) -> list[int]:
    most = max(1, BLOCK_CELLS // max(32, file.metadata.num_columns))
    size = file.metadata.row_group(group).num_rows
    return [min(most, size - at) for at in range(0, size, most)]


def _next_rows(batches: Iterator[pa.RecordBatch], size: int) -> pa.Table:
    """Arrow splits a batch whose text is too long for one array."""
    parts = [next(batches)]
    while sum(map(len, parts)) < size:
        parts.append(next(batches))
    return pa.Table.from_batches(parts)


def npy_blocks(content: bytes) -> Iterator[tuple[int, Any]]:
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError) as error:
        raise InputError("the .npy file is damaged or holds Python objects") from error
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufUM":
        raise InputError(f"an array of shape {array.shape} and type {array.dtype} is not a table")
    frame = pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False))
    yield len(frame), partial(_block, pa.Table.from_pandas(frame), 0, len(frame))


@contextmanager
def _open(source: str | bytes) -> Iterator[pq.ParquetFile]:
    stream = pa.BufferReader(source) if isinstance(source, bytes) else source
    try:
        # In nanoseconds, INT96 dates would wrap around after the year 2262.
        with pq.ParquetFile(stream, buffer_size=2**16, coerce_int96_timestamp_unit="us") as file:
            yield file
    except pa.ArrowException as error:
        raise InputError("the Parquet file is cut short or damaged") from error


def _read_group(source: str | bytes, group: int, start: int) -> Any:
    with _open(source) as file:
        return _block(file.read_row_group(group, use_threads=False), start, file.metadata.num_rows)


def _block(table: pa.Table, start: int, total: int) -> Any:
    # A named index is data; an unnamed one only numbers the rows.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == total:  # A part of a frame keeps the range of the whole.
                numbers = ids.start + ids.step * np.arange(start, start + len(table))
                table = table.add_column(0, str(index["name"]), pa.array(numbers))
        elif index in table.column_names and index.startswith("__"):
            table = table.drop_columns(index)
    return table.replace_schema_metadata(), lambda row: f"row {start + row + 1}"
