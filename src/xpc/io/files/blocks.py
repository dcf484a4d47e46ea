"""A block of a file's rows: its cells as they are stored, and their values."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xpc._runtime.files import in_file
from xpc.errors import InputError, PlacedError
from xpc.io.files.marks import decoded, unescape, without_marks
from xpc.io.files.style import Style
from xpc.io.names import Names

MAX_COLUMNS = 100_000


class Block(NamedTuple):
    path: str
    keys: dict[str, Any]  # the columns that its folders give
    is_text: bool
    size: int | None  # known beforehand, unless it is text
    load: Any
    start: int = 0
    types: Sequence[pa.DataType] = ()  # that hold the typed columns of all files
    missing: Sequence[str] = ()  # the user's marks

    def cells(self, labels: list[Any]) -> tuple[pa.Table, Any]:
        """The cells, in the order of `labels`, and a function that names a row or the file."""
        with in_file(self.path):
            table, name_row = self.load()
            for name, key in self.keys.items():
                key = pa.scalar(str(key) if key.is_valid else "") if self.is_text else key
                if name not in table.column_names:
                    table = table.append_column(name, pa.repeat(key, len(table)))
            if (found := labels_of(table.column_names)) != labels:
                table = table.select(positions(labels, found))
            for at, kind in () if self.is_text else enumerate(self.types):
                if (column := table[at]).type != kind:
                    is_empty = column.null_count == len(column)
                    column = pa.nulls(len(column), kind) if is_empty else column.cast(kind, False)
                    table = table.set_column(at, table.field(at).name, column)
        file = "standard input" if self.path == "-" else self.path
        cells = table.combine_chunks()
        return cells, lambda row: file if row is None else f"{file}: {name_row(row)}"

    def read(self, labels: list[Any], styles: dict[int, Style]) -> tuple[Any, pa.Table, Any]:
        """A frame of the values, and what `cells` gives."""
        cells, place = self.cells(labels)
        columns = cells.columns
        for at, column in enumerate(columns):
            if self.is_text and styles:
                columns[at] = styles[at].parse(column.combine_chunks(), place)
            else:
                column = column if pa.types.is_dictionary(column.type) else decoded(column)
                columns[at] = without_marks(column, self.missing)
        try:
            frame = _frame(columns).set_axis(labels, axis=1)
        except pa.ArrowException as error:
            raise PlacedError(f"{place(None)}: pandas cannot hold a column: {error}") from error
        for at in (at for at, style in styles.items() if style.words and self.is_text):
            is_word = styles[at].is_word(texts := cells[at].combine_chunks())
            if len(rows := pc.indices_nonzero(is_word).to_numpy()):
                mixed = frame.iloc[:, at].to_numpy(object, copy=True)
                mixed[rows] = pc.utf8_trim_whitespace(texts.take(rows)).to_pylist()
                frame.isetitem(at, mixed)
        return frame, cells, place


def _frame(columns: list[pa.Array]) -> pd.DataFrame:
    """Missing values do not turn whole numbers into floats, nor do long decimals lose digits."""
    frame = pa.table(columns, list(map(str, range(len(columns))))).to_pandas(date_as_object=False)
    nullable = {pa.bool_(): pd.BooleanDtype(), pa.uint64(): pd.UInt64Dtype()}
    for at, column in enumerate(columns):
        if column.null_count and (pa.types.is_integer(column.type) or column.type == pa.bool_()):
            frame.isetitem(at, nullable.get(column.type, pd.Int64Dtype()).__from_arrow__(column))
        elif pa.types.is_decimal(column.type) and column.type.precision <= 15:
            frame.isetitem(at, frame.iloc[:, at].astype(float))
        elif pa.types.is_nested(column.type):
            frame.isetitem(at, column.to_pandas(integer_object_nulls=True))
    return frame


def positions(labels: list[Any], found: list[Any]) -> list[Any]:
    """Where a file that has the columns `found` keeps each of the first file's."""
    sources = list(map(Names(found).find, labels))
    if None in sources or len(found) > len(labels):
        odd = labels[sources.index(None)] if None in sources else min({*found} - {*labels}, key=str)
        raise InputError(f"its columns differ from the first file's in {odd!r}")
    return sources


def labels_of(names: list[str]) -> list[Any]:
    """The labels of columns with these names. Names that count from 0 are positions."""
    bare = unescape(pc.utf8_trim_whitespace(pa.array(names, pa.string()))).to_pylist()
    labels = [name or f"Unnamed: {at}" for at, name in enumerate(bare)]
    if len(labels) > MAX_COLUMNS:
        raise InputError(f"{len(labels):,} columns are over the limit of {MAX_COLUMNS:,}")
    for name, count in Counter(labels).items():
        if count > 1:
            raise InputError(
                f"{count} columns are named {name!r}; rename, or pass --skip-rows or --no-header"
            )
    return list(range(len(labels))) if labels == list(map(str, range(len(labels)))) else labels
