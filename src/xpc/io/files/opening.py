"""One file, in the format that its start or its suffix shows."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from xpc._runtime.files import format_suffix, in_file, is_gzipped, open_unzipped, read_unzipped
from xpc.io.files.layout import FileLayout, find_layout
from xpc.io.files.options import Options
from xpc.io.files.sheets import as_csv, json_rows, sheet_rows
from xpc.io.files.text import read_head, text_blocks
from xpc.io.files.typed import npy_blocks, parquet_blocks, parquet_footer


class File(NamedTuple):
    path: str
    keys: dict[str, Any]
    blocks: Callable[[], Any]  # gives each block's size, if that is known, and its loader
    has_rows: bool
    schema: pa.Schema  # with the names as spelled, and those of the keys
    layout: FileLayout | None = None  # of cells that are text
    valued: Collection[int] | None = None  # the columns of a sheet that hold more than strings
    sizes: list[int] | None = None  # of the blocks, if they are known without reading


def open_file(path: str, keys: dict[str, Any], options: Options) -> File:
    with in_file(path):
        # A pipe can be read only once, and workers have folders of their own.
        source = os.path.abspath(path) if os.path.isfile(path) else read_unzipped(path)
        whole = partial(bytes, source) if type(source) is bytes else partial(read_unzipped, path)
        with open_unzipped(source) as stream:
            start, suffix, valued = stream.read(8), format_suffix(path), None
        if start.startswith(b"\x93NUMPY") or suffix == ".npy":
            size, load = next(npy_blocks(whole()))
            schema = _with_keys(load()[0].schema, keys)
            return File(path, keys, lambda: npy_blocks(whole()), bool(size), schema)
        if start.startswith(b"PAR1\x15") or suffix == ".parquet":
            is_packed = isinstance(source, bytes) or is_gzipped(source)
            sizes, schema = parquet_footer(whole() if is_packed else source)
            read = (
                (lambda: parquet_blocks(whole())) if is_packed else partial(parquet_blocks, source)
            )
            return File(path, keys, read, bool(sizes), _with_keys(schema, keys), sizes=sizes)
        line, layout = 1 + (options.skip_rows or 0), None
        if start.startswith(b'{"') or suffix in (".jsonl", ".ndjson"):
            names = list((rows := json_rows(whole()))[0])
            (source, valued), options = as_csv(rows, options, skipped=1), Options()
            layout = FileLayout(",", len(names), names, 1) if names else None
        else:
            if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                source, valued = as_csv(sheet_rows(whole(), options.sheet), options)
                options = replace(options, separator=",", encoding="utf-8")
            layout = find_layout(read_head(source, options.encoding, line), line, options, path)
    blocks: Any = layout and partial(text_blocks, source, options.encoding, layout)
    names = (layout.header or list(map(str, range(layout.width)))) if layout else []
    schema = _with_keys(pa.schema((name, pa.string()) for name in names), keys)
    return File(path, keys, blocks, bool(layout), schema, layout, valued)


def _with_keys(schema: pa.Schema, keys: dict[str, pa.Scalar]) -> pa.Schema:
    added = [pa.field(name, key.type) for name, key in keys.items() if name not in schema.names]
    return pa.schema([*schema, *added], schema.metadata)
