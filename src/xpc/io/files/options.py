"""The options of `read_table`, checked."""

import codecs
from dataclasses import dataclass
from typing import Any

import pandas as pd

from xpc.errors import InputError


@dataclass
class Options:
    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    header_rows: int | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    text_columns: Any = ()  # one name, or several
    sheet: str | None = None
    missing: Any = ()  # one mark, or several
    keeps_words: bool = False  # among numbers or dates, for an audit to report

    def __post_init__(self) -> None:
        self.text_columns = [name.casefold() for name in _texts(self.text_columns)]
        self.missing = _texts(self.missing)
        self.date_format = self.date_format and self.date_format.replace("%Z", "%z")
        named = {"tab": "\t", "\\t": "\t", "space": " "}
        self.separator = mark = named.get(str(self.separator).lower(), self.separator)
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(f"--separator takes one ASCII character, tab or space, not {mark!r}")
        # In pandas header=0 means "the first row", which here would mean the opposite.
        if not isinstance(self.header, bool | None):
            raise InputError(f"header= takes True, False or None, not {self.header!r}")
        if not isinstance(self.skip_rows, int | None) or not 0 <= (self.skip_rows or 0) < 2**31:
            raise InputError(f"--skip-rows takes a number of lines, not {self.skip_rows!r}")
        if self.header_rows is not None and self.header_rows not in range(1, 100):
            raise InputError(f"--header-rows takes 1 to 99 rows, not {self.header_rows!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}")
        try:
            "".encode(self.encoding)  # which, unlike a lookup, refuses codecs such as hex
            self.encoding = codecs.lookup(self.encoding).name
            pd.to_datetime(["0"], format=self.date_format or "%Y", errors="coerce")
        except (LookupError, ValueError) as error:
            raise InputError(f"--encoding or --date-format is not valid: {error}") from error


def _texts(given: Any) -> list[str]:
    several = given if pd.api.types.is_list_like(given) else [given] * (given is not None)
    return [str(each).strip() for each in several]
