"""From frames to the cells of a file. Cells that were read from one pass through as they were."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xpc._runtime.files import PathLike, format_suffix
from xpc._runtime.parallel import Workers
from xpc.io.files.marks import decoded, unescape
from xpc.io.files.reading import Files
from xpc.io.files.table import FileTable
from xpc.io.files.writing import JSON, TYPED, as_cells, explained, write_tables

_JSON_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$"


class _Spelling:
    """How the files that were read spell their cells, as far as the format of `path` allows."""

    def __init__(self, files: Files, path: PathLike) -> None:
        self.suffix, self.styles, self.valued = format_suffix(path), files.styles, files.valued
        layout = files.files[0].layout
        is_converted = (format_suffix(files.files[0].path), self.suffix) == (".tsv", ".csv")
        self.separator = layout.separator if layout and not is_converted else ","
        self.decimal = min((style.decimal for style in self.styles.values()), default=".")
        self.names = list(map(str, files.labels if self.suffix in TYPED + JSON else files.names))
        self.named = layout.header is not None if layout else files.labels[0] != 0

    def values(self, cells: pa.Array, new: pd.Series, is_new: Any, mark: str = "") -> pa.Array:
        """The typed cells, with the new values in their places."""
        if is_new.any():
            positions = np.where(is_new, len(cells) + is_new.cumsum() - 1, np.arange(len(cells)))
            try:
                fills = _arrow(new[is_new]).cast(cells.type)
                cells = _take(pa.concat_arrays([cells, fills]), positions)
            except pa.ArrowException:  # Such as labels for a column of nulls.
                cells = _arrow(new)
        return as_cells(cells, self.suffix, self.decimal, mark)

    def texts(self, at: int, cells: pa.Array, new: pd.Series, is_new: Any, mark: str = "") -> Any:
        """The cells of text, with the new values spelled like them."""
        style, suffix, fills = self.styles[at], self.suffix, _arrow(new[is_new])
        styled = style.spell(fills)
        spelled = as_cells(fills, "", self.decimal) if styled is None else styled
        if all(e.text.startswith(" ") for e in style.examples):  # as in "39, Male"
            spelled = pc.binary_join_element_wise(" ", spelled, "")
        cells = pc.replace_with_mask(cells, is_new, spelled)
        if suffix not in TYPED + JSON:
            return cells.fill_null(mark)
        # Parsed again, so that fills have the column's decimals in every format.
        is_text = style.type == pa.string()
        is_spelled = is_text or styled is not None or not len(fills)
        values = style.parse(cells, str) if is_spelled else _arrow(new)
        if self.valued is not None and (is_text or (style.formats and suffix in JSON)):
            values = pc.if_else(values.is_valid(), unescape(cells), None)
        if suffix in TYPED or at not in (self.valued or ()):
            return as_cells(values, suffix)
        is_number = pc.match_substring_regex(cells, _JSON_NUMBER).fill_null(False)
        return pc.if_else(is_number, cells, as_cells(values, suffix))


def write_frames(frames: Iterable[pd.DataFrame], path: PathLike, like: Files | None = None) -> None:
    """Write the pieces of a table that xpc made, spelled `like` the files that it stands for.

    The path "-" is standard output.
    """
    first, spelling = next(frames := iter(frames)), like and _Spelling(like, path)
    named = spelling.named if spelling else list(first) != list(range(first.shape[1]))
    positions = {label: at for at, label in enumerate(like.labels if like else ())}

    def column(new: pd.Series, mark: str) -> tuple[str, pa.Array]:
        if not (like and spelling):
            return str(new.name), as_cells(_arrow(new), format_suffix(path), ".", mark)
        at, is_new = positions[new.name], new.notna().to_numpy()
        if not like.styles:
            cells = pa.nulls(len(new), like.types[at])
            return spelling.names[at], spelling.values(cells, new, is_new, mark)
        cells, mark = pa.nulls(len(new), pa.string()), like.styles[at].missing_mark() or mark
        return spelling.names[at], spelling.texts(at, cells, new, is_new, mark)

    def table(frame: pd.DataFrame) -> pa.Table:
        # Empty cells alone would pass for a blank row or, without names, for a trailing separator.
        mark = "NaN" if not named or frame.isna().all(axis=1).any() else ""
        return pa.table(dict(column(new, mark) for _, new in frame.items()))

    separator = spelling.separator if spelling else ","
    write_tables(map(table, chain([first], frames)), path, separator, named)


def rewrite(
    table: FileTable, edit: Callable, path: PathLike, workers: Workers, order: Any = None
) -> None:
    """Write the frame that `edit` makes of each chunk, whose index it keeps.

    It may fill missing values, drop rows and add columns. To change other cells, it gives a
    (rows, columns) mask of those after the frame. Every other cell is written as it was
    read. `order` rearranges all the rows, which are then held in memory.
    """
    spelling = _Spelling(table.files, path)
    kept = [at for at, label in enumerate(table.files.labels) if label != table.weight_column]

    def finish(edited: Any, old: pd.DataFrame, cells: pa.Table, is_text: bool) -> pa.Table:
        new, is_changed = edited if isinstance(edited, tuple) else (edited, None)
        rows, added, columns = new.index.to_numpy(), new.iloc[:, len(kept) :], []
        old = old.iloc[rows]
        for at, (_, values) in zip(kept, new.items(), strict=False):
            is_new = old.iloc[:, at].isna().to_numpy() & values.notna().to_numpy()
            written, mark = _take(cells[at].combine_chunks(), rows), ""
            if is_changed is not None and is_changed[:, at].any():
                written = _take(written, pa.array(np.arange(len(rows)), mask=is_changed[:, at]))
                is_new |= is_changed[:, at] & values.notna().to_numpy()
                # An empty cell alone would pass for a blank row.
                mark = (is_text and spelling.styles[at].missing_mark()) or "NaN" * (len(kept) == 1)
            parts = written, values, is_new, mark
            columns.append(spelling.texts(at, *parts) if is_text else spelling.values(*parts))
        for _, values in added.items():
            columns.append(as_cells(_arrow(values), spelling.suffix, spelling.decimal))
        return pa.table(columns, [*(spelling.names[at] for at in kept), *added])

    tables = table.map_rows(edit, workers, "Writing", finish)
    with explained(path):
        if order is not None:
            whole = pa.concat_tables(tables, promote_options="permissive")
            tables = iter([pa.table([_take(c, order) for c in whole.columns], whole.column_names)])
        first = next(tables)
    named = spelling.named or first.num_columns > len(kept)
    write_tables(chain([first], tables), path, spelling.separator, named)


def _take(cells: pa.Array, rows: Any) -> pa.Array:
    if isinstance(rows, np.ndarray) and np.array_equal(rows, np.arange(len(cells))):
        return cells
    is_view = cells.type in (pa.string_view(), pa.binary_view())  # Arrow cannot take from those.
    return decoded(cells).take(rows).cast(cells.type) if is_view else cells.take(rows)


def _arrow(column: pd.Series) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError):
        values = pa.chunked_array([pa.array(column)]).combine_chunks()
        if values.type != pa.null():
            return values
    # Numbers among words, or a part of a text column that has only missing values.
    return pa.array(list(map(str, column)), pa.string(), mask=column.isna().to_numpy())
