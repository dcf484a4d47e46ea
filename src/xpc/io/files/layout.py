"""The layout of delimited text, worked out from its head: separator, title lines and header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from xpc.errors import InputError, warn
from xpc.io.files.inference import DATE
from xpc.io.files.marks import LOSS, is_missing
from xpc.io.files.options import Options

_VALUE = rf"(?i)[-+\u2212$€£¥]*[.,]?\d[\d.,'\s]*(e[+-]?\d+)?[%$€£¥]?|[+-]?inf|true|false|{DATE}"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)([.,]\d*)?([eE][+-]?\d+)?").fullmatch


class FileLayout(NamedTuple):
    separator: str
    width: int
    header: list[str] | None  # as spelled
    first_line: int  # of the data


def records(text: str, separator: str, line: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts."""
    is_spaced, done = separator == " " or f'{separator} "' in text, 0
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="")
    for cells in (reader := csv.reader(lines, delimiter=separator, skipinitialspace=is_spaced)):
        if any(map(str.strip, cells)):
            yield line + done, cells
        done = reader.line_num


def fitted(line: int, cells: list[str], width: int, least: int) -> list[Any]:
    """The row, without what separators at the end of its line add, and with None for omissions."""
    if len(cells) < least or any(map(str.strip, cells[width:])):
        raise InputError(f"line {line} {misfit(len(cells), width)}")
    return cells[:width] + [None] * (width - len(cells))


def misfit(count: int, width: int) -> str:
    fault = f"has {count} cell{'s' * (count > 1)} where the table has {width}"
    return f"{fault}; correct the line, or set --separator or --skip-rows"


def find_layout(text: str, line: int, options: Options, path: str) -> FileLayout | None:
    """Settle what the options leave open, from text that starts on `line`. None without rows."""
    # On a tie the earlier one wins, since commas and spaces also occur inside values.
    separator = options.separator or max("\t;|, ", key=lambda mark: _evenness(text, mark))
    if not (head := list(islice(records(text, separator, line), 200))):
        return None
    usual = Counter(len(cells) for _, cells in reversed(head)).most_common(1)[0][0]
    width = max(_extent(cells) for _, cells in head if len(cells) == usual)
    while options.skip_rows is None and _starts_with_title(head, width, options):
        del head[0]
    width = max(width, _extent(head[0][1]))  # Most rows may omit their empty last cells.
    rows = [
        ["" if c.strip() in options.missing else c for c in (cells + [""] * width)[:width]]
        for _, cells in head
    ]
    is_open = options.header is not False and options.header_rows is None
    while is_open and options.skip_rows is None and _names_groups(rows, options):
        skipped = f"line {head[0][0]} was skipped as names of groups above the header"
        warn(f"{path}: {skipped}; if it is the header, pass --skip-rows {head[0][0] - 1}")
        del head[0], rows[0]
    line, first = head[0][0], fitted(*head[0], width, least=width)
    if (has_header := True if options.header_rows else options.header) is None:
        has_header, is_sure = _judge_header(rows, options)
        if not is_sure:
            taken = "names" if has_header else "data"
            warn(f"{path}: line {line} was read as {taken}; pass --header or --no-header")
    if not has_header:
        return FileLayout(separator, width, None, line)
    count = options.header_rows or 1
    while is_open and _describes_columns(rows[count:]):
        skipped = f"line {head[count][0]} was skipped as units or notes below the header"
        warn(f"{path}: {skipped}; if it is data, pass --header-rows {count}")
        count += 1
    return FileLayout(separator, width, first, head[count][0]) if head[count:] else None


def _names_groups(rows: list[list[str]], options: Options) -> bool:
    """Whether the first row, with its blanks or repeats, stands above a row of proper names."""
    if len(rows) < 3 or (all(map(_kind, rows[0][1:])) and len(set(rows[0])) == len(rows[0])):
        return False
    names = rows[1]
    if _kind(names[0]) > 0 or set(map(_kind, names[1:])) != {-1} or len(set(names)) < len(names):
        return False
    recurs = any(top in below for top, *below in zip(*rows[1:], strict=True))
    return not recurs and all(_judge_header(rows[1:], options))


def _describes_columns(rows: list[list[str]]) -> bool:
    """Whether the first row holds units or the like: words that no later row has."""
    if len(rows) < 3 or max(map(_kind, rows[0])) > 0:
        return False
    columns = [(top, below) for top, *below in zip(*rows, strict=True)]
    words = [(top, below) for top, below in columns if _kind(top)]
    if any(below.count(top) > len(below) // 20 for top, below in words):
        return False
    over_values = sum(sum(map(_kind, below[:20])) > 0 for _, below in words)
    # One word above numbers may be a slip, unless the row has nothing else.
    if over_values > 1 or over_values == len(words) == 1 < len(columns):
        return True
    has_blank = any(not top.strip() and all(map(_kind, below)) for top, below in columns)
    is_new = not any(top in below for top, below in words)
    return has_blank and is_new and len(dict(words)) < len(words)


def _evenness(text: str, separator: str) -> float:
    """The share of rows to which the separator gives one and the same width."""
    rows = list(islice(records(text, separator), 200)) if separator in text else []
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    share = max(widths.values(), default=0.001 * (separator == ",")) / max(1, len(rows))
    if separator != " " and widths:  # Rows may omit their empty last cells.
        fitting = sum(count for width, count in widths.items() if width <= next(iter(widths)))
        share = max(share, 0.99 * fitting / len(rows))
    if separator == " " and share:  # Phrases, dates and phone numbers have spaces too.
        last = rows[-1][1]
        values = [cell for cell in last if _kind(cell) > 0 and not re.fullmatch(DATE, cell)]
        is_table = values and all(map(_PLAIN_NUMBER, values)) and share == 1
        return 0.5 * bool(is_table and not re.fullmatch(DATE, " ".join(last)))
    return share


def _extent(cells: list[str]) -> int:
    return next(at for at in range(len(cells), 0, -1) if cells[at - 1].strip())


def _kind(cell: str) -> int:
    """1 for a number, date or truth value, -1 for a word, and 0 for a missing value."""
    return 1 if re.fullmatch(f"{_VALUE}|{LOSS}", cell.strip()) else -(not is_missing(cell))


def _starts_with_title(head: list[tuple[int, list[str]]], width: int, options: Options) -> bool:
    (line, cells), below = head[0], [cells for _, cells in head[1:]]
    if not below or _kind(cells[0]) >= 0:
        return False
    is_set_apart = head[1][0] > line + 1 or cells[0].startswith("#")
    if not is_set_apart and width < _extent(cells) in map(_extent, below[1:]):
        return False  # It is a header, and most rows omit their empty last cells.
    if not _extent(cells) <= width <= len(cells):  # It may also be a header that lacks a name.
        return is_set_apart or (_extent(cells) == 1 and width > 2) or max(map(_kind, below[0])) < 1
    # A padded title looks like a row with missing values, unless names or numbers come below it.
    is_sparse = 2 * _extent(cells) <= min(width, 6) and all(cells[0] != row[0] for row in below)
    if options.header is False or not is_sparse:
        return False
    return is_set_apart or _kind(below[-1][0]) > 0 or _judge_header(below, options)[0]


def _judge_header(rows: list[list[str]], options: Options) -> tuple[bool, bool]:
    """Whether the first row differs from those below as names do, and whether that is sure."""
    columns = [(top, below) for top, *below in zip(*rows, strict=False) if any(map(_kind, below))]
    words, values = ([c.strip() for c in rows[0] if _kind(c) == kind] for kind in (-1, 1))
    if any(word.casefold() in options.text_columns for word in words) or not columns:
        return bool(words) and not values, True
    # Numbers may be names where they count the columns: 0,1,2 or 1,2,3 or 2019,2020.
    first = int(values[0]) if values[1:] and re.fullmatch(r"[01]|(19|20)\d\d", values[0]) else 0
    counts_up = values[1:] and values == [str(first + at) for at in range(len(values))]
    if counts_up and (words or first != 1 or values[2:]):
        is_sure = any(_is_unlike(top, below[:20]) for top, below in columns)
        return is_sure or bool(words and first > 1) or len(values) > 4, is_sure
    if not words:
        return False, True
    over_values = sum(_kind(top) for top, below in columns if sum(map(_kind, below[:20])) > 0)
    if over_values or values:
        return over_values < 0, over_values > 0 or not values
    recurring = sum(top in below for top, below in columns)
    repeating = sum(len(set(below)) < len(below) for _, below in columns)
    return not recurring or 2 * recurring < repeating, (2 * recurring or 2 * repeating) > repeating


def _is_unlike(top: str, below: list[str]) -> bool:
    """Whether a word stands above values, or a whole number above bits or above none."""
    if _kind(top) < 1:
        return _kind(top) < 0 < sum(map(_kind, below))
    wholes = {cell.strip() for cell in below if cell.strip().lstrip("-").isdecimal()}
    return not wholes or (len(below) > 1 and wholes <= {"0", "1"} and int(top) > 1)
