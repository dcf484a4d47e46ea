"""read_table: from a path to a typed frame."""

import os
import warnings
from collections.abc import Callable, Hashable, Iterable
from functools import partial

import pandas as pd

from xpc._files import PathLike
from xpc.errors import InputError, XPCWarning
from xpc.table.files import binary
from xpc.table.files.column_types import as_text, type_columns
from xpc.table.files.layout import find_layout
from xpc.table.files.parsing import line_of_row, parse, replace_columns
from xpc.table.files.source import read_bytes, to_utf8
from xpc.table.files.spellings import Spellings

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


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
    name = "standard input" if path == "-" else os.fspath(path)
    notes: list[str] = []
    try:
        content = read_bytes(path)
        if binary.is_parquet(content) or name.lower().endswith(".parquet"):
            frame = binary.read_parquet(content)
        elif binary.is_npy(content) or name.lower().endswith(".npy"):
            frame = binary.read_npy(content)
        else:
            content = to_utf8(content, encoding)
            options = (separator, header, skip_rows, decimal, date_format, text_columns)
            frame = _read_text(content, *options, warn=notes.append)
        if frame.empty:
            raise InputError("the table is empty")
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__
    for note in notes:
        warnings.warn(f"{name}: {note}", XPCWarning, stacklevel=2)
    return frame


def _read_text(
    content: bytes,
    separator: str | None,
    header: bool | None,
    skip_rows: int | None,
    decimal: str | None,
    date_format: str | None,
    text_columns: Iterable[Hashable],
    warn: Callable[[str], None],
) -> pd.DataFrame:
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator.lower(), separator)
    _check_options(separator, header, skip_rows, decimal)
    if isinstance(text_columns, str):
        text_columns = [text_columns]
    text_names = {_fold(label) for label in text_columns}
    layout = find_layout(
        content,
        separator=separator,
        header=header,
        skip_rows=skip_rows,
        known_names=text_names,
        warn=warn,
    )

    labels = layout.labels
    text = {position for position, label in enumerate(labels) if _fold(label) in text_names}
    # A format such as %Y%m%d makes dates of what would otherwise be numbers.
    keep_raw = range(len(labels)) if date_format else text
    frame, raw = parse(content, layout, keep_raw=keep_raw, decimal=decimal)

    line_of = partial(line_of_row, content, layout)
    columns = {position: Spellings(labels[position], frame[position], line_of) for position in raw}
    if columns and len(frame) > 2:
        _warn_of_total_row(columns[raw[0]], warn)
    typed = {position: as_text(columns.pop(position), warn) for position in sorted(text)}
    typed |= type_columns(
        columns, separator=layout.separator, decimal=decimal, date_format=date_format, warn=warn
    )
    frame = replace_columns(frame, typed)
    frame.columns = labels
    return frame


def _warn_of_total_row(column: Spellings, warn: Callable[[str], None]) -> None:
    last = column.last_if_unique()
    if last.str.fullmatch("(grand )?totals?:?|sum:?", case=False).any():
        warn(f"{column.locate(last)} was read as data; delete the line if it sums up the others")


def _fold(label: Hashable) -> str:
    return str(label).strip().casefold()


def _check_options(
    separator: str | None, header: bool | None, skip_rows: int | None, decimal: str | None
) -> None:
    if separator is not None and (
        len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'
    ):
        raise InputError(
            f"--separator (separator=) takes one ASCII character, tab or space, not {separator!r}"
        )
    # In pandas header=0 means "the first row", which here would mean the opposite.
    if header is not None and not isinstance(header, bool):
        raise InputError(f"header= takes True, False or None, not {header!r}")
    if skip_rows is not None and (not isinstance(skip_rows, int) or not 0 <= skip_rows < 2**31):
        raise InputError(f"--skip-rows (skip_rows=) takes a number of lines, not {skip_rows!r}")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal (decimal=) takes '.' or ',', not {decimal!r}")
