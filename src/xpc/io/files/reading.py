"""read_table: from a path to a typed frame."""

import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

import pandas as pd

from xpc._files import PathLike
from xpc.errors import InputError, PlacedError, gathered_warnings, warn
from xpc.io.files import binary
from xpc.io.files.records import Lines
from xpc.io.files.source import read_bytes, to_utf8
from xpc.io.files.text import TextOptions


def read_table(
    path: PathLike,
    *,
    separator: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    date_format: str | None = None,
    text_columns: Iterable[Hashable] = (),
) -> pd.DataFrame:
    """Read delimited text, Parquet or .npy, gzipped or not, into a frame of typed columns.

    The options apply to text only. Those left as None are worked out from the file.

    Parameters
    ----------
    path : The file, or "-" for standard input.
    separator : One character, "tab" or "space".
    header : Whether the first row holds names. Without names, columns are labelled 0, 1, ...
    skip_rows : The number of lines above the header, or above the data if there is no header.
    decimal : "." or ",". The other one then sets thousands apart.
    encoding : Any encoding that Python knows. A byte-order mark is dropped.
    date_format : A `strptime` format, such as "%d/%m/%Y".
    text_columns : Columns to keep as text, named in any letter case. Absent ones are ignored.

    Raises
    ------
    InputError
        If the file is unreadable or ambiguous. The message names the place and the remedy.
    """
    names = [text_columns] if isinstance(text_columns, str) else text_columns
    options = TextOptions(separator, header, skip_rows, decimal, encoding, date_format, list(names))
    with in_file("standard input" if path == "-" else os.fspath(path)):
        frame = read_whole(path, options)
        if frame.empty:
            raise InputError("the table is empty")
    return frame


def read_whole(path: PathLike, options: TextOptions) -> pd.DataFrame:
    """The rows of a file, which may be none."""
    content, name = read_bytes(path), os.fspath(path).lower()
    if binary.is_parquet(content) or name.endswith(".parquet"):
        return binary.read_parquet(content)
    if binary.is_npy(content) or name.endswith(".npy"):
        return binary.read_npy(content)
    content = to_utf8(content, options.encoding)
    layout = options.layout(content)
    return options.read(Lines.starting_at(content, layout.first_data_line), layout)


@contextmanager
def in_file(name: str) -> Iterator[None]:
    """Name the file in errors and warnings."""
    try:
        with gathered_warnings() as notes:
            yield
    except InputError as error:
        raise PlacedError(f"{name}: {error}") from error.__cause__
    for note in notes:
        warn(f"{name}: {note}", stacklevel=4)
