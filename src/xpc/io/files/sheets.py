"""Workbooks and JSON Lines, turned into delimited text so that one set of rules reads all."""

import csv
import importlib
import io
import json
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import takewhile
from math import inf
from typing import Any
from xml.etree import ElementTree

from xpc._runtime.files import check_size
from xpc.errors import InputError, MissingExtraError, warn
from xpc.io.files.inference import with_points
from xpc.io.files.marks import MISSING, NEEDS_ESCAPE
from xpc.io.files.options import Options
from xpc.io.values import listing, suggestion

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# The cell of a formula, up to its result. Only one that gives text may have an empty result.
_FORMULA = rb'<(?:\w+:)?c (?![^>]*t="str")([^>]*)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)\s*+'


class _Literal(str):
    """A JSON number, as spelled."""


def as_csv(rows: list[Sequence[Any]], options: Options, skipped: int = 0) -> tuple[bytes, set[int]]:
    """The text, with decimal points, and the columns in which a cell is more than a string."""
    columns, valued = list[Any](zip(*rows, strict=True)), set[int]()
    for at, cells in enumerate(columns):
        texts = [cell for cell in cells if type(cell) is str]
        spelled = {text: f"'{text}" for text in texts if NEEDS_ESCAPE.match(text)}
        if any(type(c) is not str and c is not None and c == c for c in cells):  # NaN is no value.
            valued.add(at)
            spelled = {text: spelled[text] for text in spelled.keys() - MISSING}
            spelled |= _typed_numbers(cells, at, options)
        columns[at] = [spelled.get(c, c) if type(c) is str else c for c in cells[skipped:]]
    csv.writer(text := io.StringIO()).writerows(zip(*columns, strict=True))
    return text.getvalue().encode(errors="replace"), valued


def _typed_numbers(cells: Sequence[Any], at: int, options: Options) -> dict[str, str]:
    """Numbers that were typed as text get the decimal point of the stored ones around them."""
    filled = [cell for cell in cells if cell is not None]
    is_figure = re.compile(r"\W*\d[\d\W]*").fullmatch
    names = list(takewhile(lambda cell: type(cell) is str and not is_figure(cell), filled))
    if {str(at), *(name.strip().casefold() for name in names)} & {*options.text_columns}:
        return {}
    texts = dict.fromkeys(cell for cell in filled[len(names) :] if type(cell) is str)
    return with_points([t for t in texts if t.strip() not in options.missing], options.decimal)


def json_rows(content: bytes) -> list[Sequence[Any]]:
    """The keys, in the order in which they first appear, and then the values of each line."""
    objects, decode = [], json.JSONDecoder(parse_int=_Literal, parse_float=_Literal).decode
    for number, line in enumerate(content.splitlines(), 1):
        try:
            objects.append(decode(line.decode("utf-8-sig").strip() or "{}"))
            if any(isinstance(cell, list | dict) for cell in objects[-1].values()):
                raise ValueError("a value is nested")
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"line {number} is not one flat JSON object: {error}") from error
    keys = list({key: None for each in objects for key in each})
    check_size(len(keys) * len(objects))
    rows: list[Sequence[Any]] = [keys]
    for each in objects:
        is_blank = each and not any(cell not in (None, "") for cell in each.values())
        rows.append([float("nan")] * len(keys) if is_blank else [each.get(key) for key in keys])
    return rows


def sheet_rows(content: bytes, name: str | None) -> list[Sequence[Any]]:
    """The values in a sheet, by default the first. An error such as #N/A is an empty cell."""
    calamine = _extra("python_calamine")
    try:
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        check_size(sum(part.file_size for part in archive.infolist()) if archive else 0)
        book = calamine.load_workbook(io.BytesIO(content))
        names = [s.name for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        if name not in (None, *names):
            raise InputError(f"there is no sheet {name!r}. {suggestion(name, names)}")
        sheet = book.get_sheet_by_name(name or names[0])
        if name is None and names[1:] and sheet.width < 2:  # It may be a cover, or notes.
            warn(f"the first sheet was read; for {listing(names[1:], 3)}, pass --sheet")
        # Empty rows above the table stay, so that line numbers are those of the sheet.
        rows = [row[sheet.start[1] :] for row in sheet.to_python(skip_empty_area=False)]
        if archive and "xl/workbook.xml" in archive.namelist():
            _require_results(archive, sheet.name)
    except (calamine.CalamineError, zipfile.BadZipFile, LookupError, SyntaxError) as error:
        fault = "this is no Excel workbook, or it is damaged or has a password"
        raise InputError(f"{fault} ({error})") from error
    # A sheet stores whole numbers as floats.
    return [
        [int(c) if type(c) is float and c.is_integer() and abs(c) < 2**53 else c for c in row]
        for row in rows
    ]


def _require_results(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse formulas that were never calculated, which calamine cannot tell from empty cells."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[name]
    link = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
    target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
    cells = archive.read(posixpath.join("/xl", target)[1:])
    # Some writers save 0 for every formula, and ask the spreadsheet to calculate them on opening.
    is_stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    has_results = re.search(_FORMULA + rb"<(?:\w+:)?v>(?!0?<)", cells) if is_stale else True
    lacking = rb"(?!<(?:\w+:)?v\b[^>/]*>[^<])" if has_results else b""
    if found := re.search(_FORMULA + lacking, cells):
        cell = b"".join(re.findall(rb'\br="(\w+)"', found[1])).decode()
        fault = f"the formula in cell {cell} has no saved result"
        raise InputError(f"{fault}; open the workbook in a spreadsheet program, and save it")


def write_sheet(tables: Iterable[Any], header: list[str] | None, text: Callable) -> bytes:
    """A workbook. What a sheet has no type for is `text`, in a string cell, which never runs."""
    book, rows = _extra("openpyxl").Workbook(), list[Any]([header] if header else [])
    for table in tables:
        rows += zip(*(column.to_pylist() for column in table.columns), strict=True)
        if len(rows) > 2**20 or table.num_columns > 2**14:
            raise TypeError(f"a sheet holds at most {2**20:,} rows and {2**14:,} columns")
    for number, row in enumerate(rows, 1):
        for at, value in enumerate(row, 1):
            value = value if _fits_a_cell(value) else text(value)
            if isinstance(value, str) and (len(value) > 32_767 or _NOT_XML.search(value)):
                raise TypeError(f"row {number} has text too long for a cell, or a control code")
            cell = book.active.cell(number, at, value)
            cell.data_type = "s" if isinstance(value, str) else cell.data_type
    book.save(content := io.BytesIO())  # A zip archive seeks, which a gzip stream cannot.
    return content.getvalue()


def _fits_a_cell(value: Any) -> bool:
    """A sheet has numbers of 15 digits, no zones, and a calendar that is right from March 1900."""
    if isinstance(value, int | Decimal):
        return len(str(value).replace(".", "").strip("-0")) <= 15 and abs(int(value)) < 10**15
    if isinstance(value, date | time):
        is_early = isinstance(value, date) and (value.year, value.month) < (1900, 3)
        return not (is_early or getattr(value, "tzinfo", None))
    return isinstance(value, float | timedelta) and value not in (inf, -inf)


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError("xlsx", f".xlsx files need {module}") from error
