"""Delimited text, from its lines to a typed frame, under the user's options."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from xpc.errors import InputError, warn
from xpc.io.files.column_types import as_text, type_columns
from xpc.io.files.layout import Layout, find_layout
from xpc.io.files.parsing import line_of_row, parse, replace_columns
from xpc.io.files.records import Lines
from xpc.io.files.spellings import Spellings

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class TextOptions:
    """The options of `read_table`."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    text_columns: Sequence[Hashable] = ()

    def layout(self, head: bytes) -> Layout:
        """The layout of the file that starts with `head`."""
        separator = self.separator
        if separator is not None:
            separator = _SEPARATOR_NAMES.get(separator.lower(), separator)
        _check_options(separator, self.header, self.skip_rows, self.decimal)
        return find_layout(
            head,
            separator=separator,
            header=self.header,
            skip_rows=self.skip_rows,
            known_names=set(map(_fold, self.text_columns)),
        )

    def read(self, lines: Lines, layout: Layout) -> pd.DataFrame:
        """The rows of lines that lie below the header."""
        labels, text_names = layout.labels, set(map(_fold, self.text_columns))
        text = {position for position, label in enumerate(labels) if _fold(label) in text_names}
        # A format such as %Y%m%d makes dates of what would otherwise be numbers.
        keep_raw = range(len(labels)) if self.date_format else text
        frame, raw = parse(lines, layout, keep_raw=keep_raw, decimal=self.decimal)

        line_of = partial(line_of_row, lines, layout.separator)
        columns = {at: Spellings(labels[at], frame[at], line_of) for at in raw}
        if columns and len(frame) > 2:
            _warn_of_total_row(columns[raw[0]])
        typed = {position: as_text(columns.pop(position)) for position in sorted(text)}
        typed |= type_columns(
            columns, separator=layout.separator, decimal=self.decimal, date_format=self.date_format
        )
        frame = replace_columns(frame, typed)
        frame.columns = labels
        return frame


def _warn_of_total_row(column: Spellings) -> None:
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
