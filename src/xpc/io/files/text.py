"""Delimited text of any size, as blocks of cells that are spelled as in the file."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from xpc._runtime.files import is_gzipped, open_unzipped
from xpc.errors import InputError
from xpc.io.files.layout import FileLayout, fitted, records

BLOCK_BYTES, MAX_ROW_BYTES = 2**22, 2**24
_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n)|[^\r\n]+")
_NAME_ENCODING = "name its encoding, as in --encoding cp1252 or --encoding utf-16"


def _whole_lines(source: str | bytes, encoding: str, first: int, size: int) -> Iterator[Any]:
    """Runs of lines as UTF-8, from the line `first` on, each with its offset and its line."""
    with open_unzipped(source) as stream:
        parts: Any = iter(partial(stream.read, size), b"")
        if encoding != "utf-8":
            parts = map(str.encode, codecs.iterdecode(parts, encoding))
        line, offset, rest = 1, 0, b""
        try:
            for part in chain(parts, [b""]):
                rest += part
                end = rest.rfind(b"\n") + 1 or rest.rfind(b"\r", 0, -1) + 1 if part else len(rest)
                run, rest = rest[:end], rest[end:]
                if len(rest) > MAX_ROW_BYTES:
                    raise InputError(f"a line is over the limit of {MAX_ROW_BYTES:,} bytes")
                skipped = list(islice(_LINE.finditer(run), max(0, first - line)))
                if (start := skipped[-1].end() if skipped else 0) < end:
                    yield run[start:], offset + start, line + len(skipped)
                line, offset = line + _lines(run), offset + end
        except UnicodeError as error:
            raise InputError(f"this is not {encoding} text; {_NAME_ENCODING}") from error


def read_head(source: str | bytes, encoding: str, line: int) -> str:
    """The lines that show the layout: from this one on, at least 20 if there are as many."""
    head = b""
    for run, _, _ in _whole_lines(source, encoding, line, 2**18):
        if _lines(head := head + run) >= 20:
            break
    return _decode(head, line)


def _decode(content: bytes, line: int) -> str:
    try:
        return content.replace(b"\0", b"\xff").decode()  # NUL marks UTF-16, or binary data.
    except UnicodeDecodeError as error:
        line += _lines(content[: error.start])
        raise InputError(f"line {line} is not utf-8 text; {_NAME_ENCODING}") from error


def text_blocks(
    source: str | bytes, encoding: str, layout: FileLayout
) -> Iterator[tuple[None, Any]]:
    """For each run of whole rows, a function that gives them and a function that names one."""
    ends = re.escape(layout.separator) + r"\r\n"
    opens = rf"(?:(?<![^{ends}])|(?<=[{ends}] )|(?<=^\xef\xbb\xbf))"
    closed: Any = re.compile(rf'(?:[^"]++|{opens}"(?:[^"]++|"")*+"|(?!{opens})")*+'.encode()).match
    is_plain = isinstance(source, str) and not is_gzipped(source) and encoding == "utf-8"
    size = BLOCK_BYTES * min(4, 1 + layout.width // 64)  # Each column costs time in each block.
    for run, offset, line in (runs := _whole_lines(source, encoding, layout.first_line, size)):
        while b'"' in run and (end := closed(run).end()) < len(run):
            if len(run) - end > MAX_ROW_BYTES or not (more := next(runs, None)):
                opened = line + _lines(run[:end])
                raise InputError(f"line {opened} has a quote that is never closed")
            run += more[0]
        # A worker on another machine reads its own block, where the file allows that.
        read = partial(_read_again, source, offset, len(run)) if is_plain else partial(bytes, run)
        yield None, partial(_parse, read, layout, line)


def _lines(content: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == 10)) or content.count(b"\r")


def _read_again(path: Any, offset: int, size: int) -> bytes:
    with open(path, "rb") as stream:
        stream.seek(offset)
        return stream.read(size)


def _parse(read: Callable[[], bytes], layout: FileLayout, line: int) -> tuple[pa.Table, Any]:
    content, separator, table = read(), layout.separator, None
    names = list(map(str, range(layout.width)))
    is_spaced = separator == " " or (b'"' in content and f'{separator} "'.encode() in content)
    with suppress(pa.ArrowInvalid):
        table = csv.read_csv(
            pa.py_buffer(content),
            csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )

    def rows() -> Iterator[tuple[int, list[str]]]:
        return records(_decode(read(), line), separator, line)

    # Arrow takes neither spaces before quotes nor uneven rows, and keeps rows of empty cells.
    if table is None or is_spaced or b"\0" in content or _has_blank_row(table):
        least = 1 + (layout.width > 2)  # A line without a separator is a note, and not a row.
        cells = [fitted(*row, layout.width, least) for row in rows()]
        columns = zip(*cells, strict=True) if cells else [()] * layout.width
        table = pa.table([pa.array(column, pa.string()) for column in columns], names)
    table = table.rename_columns(layout.header or names)
    return table, lambda row: f"line {next(islice(rows(), row, None))[0]}"


def _has_blank_row(table: pa.Table) -> bool:
    for at in range(table.num_columns):
        is_empty = pc.equal(pc.ascii_trim_whitespace(table[at]), "")
        if not pc.any(is_empty).as_py():
            return False
        table = table.filter(is_empty)
    return True
