"""The layout of delimited text, worked out from its head: separator, title lines and header."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from xpc.errors import InputError, warn
from xpc.io.files.dates import DATE
from xpc.io.files.header import holds_values, is_value, is_word, judge_header
from xpc.io.files.marks import unescape
from xpc.io.files.records import Lines, Record, ragged_error, records
from xpc.io.files.source import check_width

HEAD_ROWS = 200
_HEAD_BYTES = 2**17
_MIN_HEAD_ROWS = 20
# On a tie the earlier one wins, since commas and spaces also occur inside values.
_SEPARATORS = "\t;|, "


class NoRowsError(InputError):
    """A file holds no data, which is no fault in one of many."""


@dataclass(frozen=True)
class Layout:
    separator: str
    first_data_line: int
    labels: pd.Index


def find_layout(
    content: bytes,
    *,
    separator: str | None,
    header: bool | None,
    skip_rows: int | None,
    known_names: Collection[str],
) -> Layout:
    """Settle whatever the caller left as None. Only the head of `content` is looked at."""
    first_line = (skip_rows or 0) + 1
    separator = separator or _find_separator(content, first_line)
    head = _head(content, separator, first_line)
    if not head:
        raise NoRowsError(
            "no rows are left after --skip-rows" if skip_rows else "the file is empty"
        )
    width = _table_width(head)
    check_width(width)
    if skip_rows is None:
        head = _without_title(head, width, separator)
    for record in head[:2]:
        if not record.fits(width):
            raise ragged_error(record, width, separator)

    if header is None:
        header, is_sure = judge_header([record.cells[:width] for record in head], known_names)
        if not is_sure:
            warn(
                f"line {head[0].line} could be names or data, and was read as "
                f"{'names' if header else 'data'}; settle it with --header (header=True) "
                "or --no-header (header=False)"
            )
    if not header:
        return Layout(separator, head[0].line, pd.RangeIndex(width))
    if len(head) == 1:
        raise NoRowsError(
            f"there are no rows below the header; if line {head[0].line} is data, "
            "pass --no-header (header=False)"
        )
    return Layout(separator, head[1].line, _labels(head[0], width))


def _head(content: bytes, separator: str, first_line: int) -> list[Record]:
    head: list[Record] = []
    size = 0
    lines = Lines.starting_at(content, first_line)
    for line, cells in islice(records(lines, separator), HEAD_ROWS):
        head.append(Record(line, list(map(str.strip, cells))))
        size += len(cells) + sum(map(len, cells))
        if size > _HEAD_BYTES and len(head) >= _MIN_HEAD_ROWS:
            break
    return head


def _find_separator(content: bytes, first_line: int) -> str:
    """Pick the separator that gives the largest share of rows one and the same width."""
    best, best_share = ",", 0.0
    for separator in _SEPARATORS:
        if separator.encode() not in content or (separator == " " and best_share > 0.5):
            continue
        try:
            head = _head(content, separator, first_line)
        except InputError:
            continue  # Under the wrong separator, a long line is one oversized cell.
        widths = Counter(len(record.cells) for record in head if len(record.cells) > 1)
        share = max(widths.values()) / len(head) if widths else 0.0
        if share > best_share and (separator != " " or _is_spaced_table(head)):
            best, best_share = separator, share
    return best


def _is_spaced_table(head: list[Record]) -> bool:
    """Tell columns set apart by spaces from one column of phrases or dates."""
    last = head[-1].cells[: head[-1].extent]
    if re.fullmatch(DATE, " ".join(last)):
        return False
    values = sum(map(is_value, last))
    is_even = len({record.extent for record in head}) == 1
    return len(last) > 1 and (values == len(last) or (values > 0 and is_even))


def _table_width(head: list[Record]) -> int:
    """Return the usual number of cells, less any that separators at the ends of lines add."""
    # On a tie the wider one wins, since titles are narrower than their tables.
    counts = Counter(len(record.cells) for record in head)
    usual = max(counts, key=lambda length: (counts[length], length))
    return max(record.extent for record in head if len(record.cells) == usual)


def _without_title(head: list[Record], width: int, separator: str) -> list[Record]:
    start = 0
    while start < len(head) - 1 and _may_be_title(head[start], width):
        start += 1
    if start == 0:
        return head
    title, table = head[start - 1], head[start:]
    verdict = judge_header([record.cells[:width] for record in table])
    is_set_apart = table[0].line > title.line + 1 or title.cells[0].startswith("#")
    if title.fits(width):
        # A padded title looks like a row with gaps, unless names or numbers come below it.
        first_column = [record.cells[0] for record in table]
        is_title = title.cells[0] not in first_column and (
            verdict.is_header or is_set_apart or (title.extent == 1 and holds_values(first_column))
        )
        return table if is_title else head
    # Otherwise it may be a header that lacks a name, or one name above decimal commas.
    if is_set_apart or all(verdict) or (title.extent == 1 and (verdict.is_header or width > 2)):
        return table
    raise ragged_error(title, width, separator)


def _may_be_title(record: Record, width: int) -> bool:
    filled = [cell for cell in record.cells if cell]
    if not record.fits(width):
        return is_word(filled[0]) and (record.extent < width or not is_value(filled[-1]))
    is_sparse = record.extent < width and record.extent <= max(1, min(3, width // 2))
    return is_sparse and is_word(record.cells[0])


def _labels(header: Record, width: int) -> pd.Index:
    names = [
        unescape(name) or f"Unnamed: {position}"
        for position, name in enumerate(header.cells[:width])
    ]
    if names == [str(position) for position in range(width)]:
        return pd.RangeIndex(width)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"line {header.line} names {count} columns {name!r}; rename them or, if the line is "
            "data, pass --no-header (header=False)"
        )
    return pd.Index(names)
