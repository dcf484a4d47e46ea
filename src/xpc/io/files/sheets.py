"""Workbooks and JSON Lines, turned into delimited text so that one set of rules reads all."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from math import inf
from typing import Any

from xpc._files import check_size
from xpc.errors import InputError, MissingExtraError
from xpc.io.files.marks import NEEDS_ESCAPE
from xpc.io.values import suggestion

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class _Literal(str):
    """A JSON number, as spelled."""


def as_csv(rows: Iterable[Any]) -> tuple[bytes, set[int]]:
    """The text, and the positions of the columns in which a cell is more than a string."""
    text, valued = io.StringIO(), set[int]()
    writer = csv.writer(text)
    for row in rows:
        valued.update(at for at, cell in enumerate(row) if type(cell) not in (str, type(None)))
        writer.writerow(f"'{c}" if type(c) is str and NEEDS_ESCAPE.match(c) else c for c in row)
        check_size(text.tell())
    return text.getvalue().encode(errors="replace"), valued


def json_rows(content: bytes) -> Iterator[list[Any]]:
    """The keys, in the order in which they first appear, and then the values of each line."""
    objects, decode = [], json.JSONDecoder(parse_int=_Literal, parse_float=_Literal).decode
    for number, line in enumerate(content.splitlines(), 1):
        try:
            objects.append(decode(line.decode("utf-8-sig").strip() or "{}"))
            if any(isinstance(cell, list | dict) for cell in objects[-1].values()):
                raise ValueError("a value is nested")
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"line {number} is not one flat JSON object: {error}") from error
    yield (keys := list({key: None for each in objects for key in each}))
    check_size(len(keys) * len(objects))
    for each in objects:
        is_blank = each and not any(cell not in (None, "") for cell in each.values())
        yield [float("nan")] * len(keys) if is_blank else [each.get(key) for key in keys]


def sheet_rows(content: bytes, name: str | None) -> Iterator[tuple[Any, ...]]:
    """The values in a sheet, by default the first. A formula gives its last result."""
    try:
        check_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        book = _openpyxl().load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        if name not in (None, *book.sheetnames):
            raise InputError(f"there is no sheet {name!r}. {suggestion(name, book.sheetnames)}")
        sheet = book.worksheets[0] if name is None else book[name]
        sheet.reset_dimensions()  # Some programs state them wrongly.
        rows = list(sheet.values)
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError) as error:
        raise InputError("this is no Excel workbook (.xlsx), or it is damaged") from error
    width = max(map(len, rows), default=0)
    return ((*row, *[None] * (width - len(row))) for row in rows)


def write_sheet(tables: Iterable[Any], stream: Any, header: list[str] | None) -> None:
    """Text goes into string cells, which a spreadsheet never runs."""
    book, rows = _openpyxl().Workbook(), list[Any]([header] if header else [])
    for table in tables:
        rows += zip(*(column.to_pylist() for column in table.columns), strict=True)
        if len(rows) > 2**20 or table.num_columns > 2**14:
            raise TypeError(f"a sheet holds at most {2**20:,} rows and {2**14:,} columns")
    for number, row in enumerate(rows, 1):
        for at, value in enumerate(row, 1):
            # A sheet has no lists, time zones or infinity, and numbers of 15 digits.
            is_inexact = isinstance(value, int | Decimal) and abs(int(value)) >= 10**15
            is_foreign = isinstance(value, list | dict | bytes) or getattr(value, "tzinfo", None)
            if is_foreign or is_inexact or value in (inf, -inf):
                value = str(value)
            if isinstance(value, str) and (len(value) > 32_767 or _CONTROL.search(value)):
                raise TypeError(f"row {number} has text too long for a cell, or a control code")
            cell = book.active.cell(number, at, value)
            cell.data_type = "s" if isinstance(value, str) else cell.data_type
    book.save(stream)


def _openpyxl() -> Any:
    try:
        import openpyxl
    except ImportError as error:
        raise MissingExtraError("xlsx", ".xlsx files need openpyxl") from error
    return openpyxl
