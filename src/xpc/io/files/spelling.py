"""From frames to the cells of a file. Cells that were read from one pass through as they were."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xpc._files import PathLike, format_suffix
from xpc._parallel import Workers
from xpc.io.files.marks import escape, unescape
from xpc.io.files.table import FileTable
from xpc.io.files.writing import JSON, TYPED, write_tables

_JSON_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$"


def write_frames(frames: Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write the pieces of a table that xpc made. The path "-" is standard output."""
    first, suffix = next(frames := iter(frames)), format_suffix(path)
    named = list(first) != list(range(first.shape[1]))

    def table(frame: pd.DataFrame) -> pa.Table:
        # Empty cells alone would pass for a blank row or, without names, for a trailing separator.
        gap = "NaN" if not named or frame.isna().all(axis=1).any() else ""
        columns = [_finished(_arrow(column), suffix, ".", gap) for _, column in frame.items()]
        return pa.table(columns, list(map(str, frame)))

    write_tables(map(table, chain([first], frames)), path, ",", named)


def rewrite(
    table: FileTable, edit: Callable, path: PathLike, workers: Workers, order: Any = None
) -> None:
    """Write the frame that `edit` makes of each chunk, whose index it keeps.

    It may fill gaps, drop rows and add columns. Every other cell is written as it was read.
    `order` rearranges all the rows, which are then held in memory.
    """
    files, suffix = table.files, format_suffix(path)
    styles, layout, valued = files.styles, files.files[0].layout, files.files[0].valued
    is_converted = (format_suffix(files.files[0].path), suffix) == (".tsv", ".csv")
    separator = layout.separator if layout and not is_converted else ","
    decimal = min((style.decimal for style in styles.values()), default=".")
    kept = [at for at, label in enumerate(files.labels) if label != table.weight_column]
    names = [str((files.labels if suffix in TYPED + JSON else files.names)[at]) for at in kept]

    def restored(at: int, new: pd.Series, old: pd.Series, cells: pa.Array, is_text: bool) -> Any:
        is_filled = (old.isna() & new.notna()).to_numpy()
        fills, values = _arrow(new[is_filled]), _arrow(new)
        if not is_text:
            with suppress(pa.ArrowException):  # Such as labels for a column of nulls.
                values = pc.replace_with_mask(cells, is_filled, fills.cast(cells.type))
            return _finished(values, suffix, decimal)
        styled = styles[at].spell(fills)
        spelled = pa.array(styled or _finished(fills, "", decimal), pa.string())
        if all(e.text.startswith(" ") for e in styles[at].examples):  # as in "39, Male"
            spelled = pc.binary_join_element_wise(" ", spelled, "")
        cells = pc.replace_with_mask(cells, is_filled, spelled)
        if suffix not in TYPED + JSON:
            return cells
        if styled:  # so that fills have the column's decimals in every format
            values = styles[at].parse(cells, str)
        if valued is not None and (
            styles[at].type == pa.string() or (styles[at].formats and suffix in JSON)
        ):
            values = pc.if_else(values.is_valid(), unescape(cells), None)
        if suffix in TYPED or at not in (valued or ()):
            return _finished(values, suffix)
        is_number = pc.match_substring_regex(cells, _JSON_NUMBER)
        return pc.if_else(is_number, cells, _finished(values, suffix))

    def finish(new: pd.DataFrame, old: pd.DataFrame, cells: pa.Table, is_text: bool) -> pa.Table:
        rows, added = new.index.to_numpy(), new.iloc[:, len(kept) :]
        old, cells = old.iloc[rows], cells.take(rows)
        columns = [
            restored(at, new.iloc[:, own], old.iloc[:, at], cells[at].combine_chunks(), is_text)
            for own, at in enumerate(kept)
        ]
        columns += [_finished(_arrow(column), suffix, decimal) for _, column in added.items()]
        return pa.table(columns, [*names, *added])

    tables = table.map_rows(edit, workers, "Writing", finish)
    if order is not None:
        tables = iter([pa.concat_tables(tables, promote_options="permissive").take(order)])
    first = next(tables)
    named = layout.header is not None if layout else files.labels[0] != 0
    write_tables(chain([first], tables), path, separator, named or first.num_columns > len(kept))


def _arrow(column: pd.Series) -> pa.Array:
    with suppress(pa.ArrowException):
        return pa.chunked_array([pa.array(column)]).combine_chunks()
    return pa.array(column.map(str, na_action="ignore"))  # numbers among words


def _finished(column: pa.Array, suffix: str, decimal: str = ".", gap: str = "") -> pa.Array:
    """Values as the cells that `write_tables` takes."""
    if suffix in TYPED:
        return column
    if pd.ArrowDtype(column.type).kind in "iuf" and suffix not in JSON:
        return pc.replace_substring(column.cast(pa.string()), ".", decimal).fill_null(gap)
    if pa.types.is_temporal(column.type) or suffix not in JSON:
        column = pa.array(
            column.to_pandas().astype("string").to_numpy(), pa.string(), from_pandas=True
        )
    if suffix not in JSON:
        return escape(column).fill_null(gap)
    literals = [json.dumps(cell, ensure_ascii=False, default=str) for cell in column.to_pylist()]
    return pa.array(literals, pa.string())
