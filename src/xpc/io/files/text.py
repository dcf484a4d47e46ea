"""Delimited text of any size, as blocks of cells that are spelled as in the file."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from xpc._files import is_gzipped, open_unzipped
from xpc.errors import InputError
from xpc.io.files.layout import Layout, fitted, records

BLOCK_CHARACTERS, MAX_ROW_CHARACTERS = 2**23, 2**24


def open_text(source: str | bytes, encoding: str, first_line: int = 1) -> io.TextIOWrapper:
    # Bad bytes are let through, so that `read_lines` can name their line.
    stream = io.TextIOWrapper(open_unzipped(source), encoding, "surrogateescape", newline="")
    next(islice(iter(stream.readline, ""), first_line - 1, first_line - 1), None)
    return stream


def read_lines(stream: io.TextIOWrapper, characters: int, line: int) -> str:
    """At least this many characters, up to the end of a line."""
    try:
        text = stream.read(characters) + (last := stream.readline(MAX_ROW_CHARACTERS))
        text.replace("\0", "\ud800").encode()  # NUL is the sign of UTF-16, or of binary data.
    except UnicodeError as error:
        line += _lines(error.object[: error.start]) if type(error) is UnicodeEncodeError else 0
        hint = "name its encoding, as in --encoding cp1252 or --encoding utf-16"
        raise InputError(f"line {line} is not {stream.encoding} text; {hint}") from error
    if len(last) == MAX_ROW_CHARACTERS:
        raise InputError(f"a line is over the limit of {MAX_ROW_CHARACTERS:,} characters")
    return text


def text_blocks(source: str | bytes, encoding: str, layout: Layout) -> Iterator[tuple[None, Any]]:
    """For each run of whole rows, a function that gives them and a function that names one."""
    line, mark = layout.first_line, re.escape(layout.separator)
    opens = rf"(?:(?<![^{mark}\r\n\ufeff])|(?<=[{mark}\r\n] ))"
    closed: Any = re.compile(rf'(?:[^"]++|{opens}"(?:[^"]++|"")*+"|(?!{opens})")*+').match
    with open_text(source, encoding, line) as stream:
        position, end = stream.tell(), 0
        while text := read_lines(stream, BLOCK_CHARACTERS, line):
            while '"' in text and (end := closed(text, end).end()) < len(text):
                more = read_lines(stream, (len(text) - end) // 2, line + _lines(text))
                if not more or len(text) - end > MAX_ROW_CHARACTERS:
                    line += _lines(text[:end])
                    raise InputError(f"line {line} has a quote that is never closed")
                text += more
            # A worker on another machine reads its own block, where the file allows that.
            read = partial(_read_again, source, encoding, position, len(text))
            is_plain = isinstance(source, str) and not is_gzipped(source)
            yield None, partial(_parse, read if is_plain else partial(str, text), layout, line)
            position, end, line = stream.tell(), 0, line + _lines(text)


def _lines(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _read_again(source: str | bytes, encoding: str, position: int, characters: int) -> str:
    with open_text(source, encoding) as stream:
        stream.seek(position)
        return stream.read(characters)


def _parse(read: Callable[[], str], layout: Layout, line: int) -> tuple[pa.Table, Any]:
    text, separator, names = read(), layout.separator, list(map(str, range(layout.width)))
    rows, table = partial(records, text, separator, line), None
    with suppress(pa.ArrowInvalid):
        table = csv.read_csv(
            pa.py_buffer(text.encode()),
            csv.ReadOptions(column_names=names, block_size=4 * len(text), use_threads=False),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    # Arrow takes neither spaces before quotes nor uneven rows, and keeps rows of empty cells.
    is_spaced = separator == " " or ('"' in text and f'{separator} "' in text)
    if table is None or is_spaced or _has_blank_row(table):
        cells = [fitted(*row, layout.width) for row in rows()]
        columns = zip(*cells, strict=True) if cells else [()] * layout.width
        table = pa.table([pa.array(column, pa.string()) for column in columns], names)
    table = table.rename_columns(layout.header or names)
    return table, lambda row: f"line {next(islice(rows(), row, None))[0]}"


def _has_blank_row(table: pa.Table) -> bool:
    for at in range(table.num_columns):
        if not len(table := table.filter(pc.equal(pc.utf8_trim_whitespace(table[at]), ""))):
            return False
    return True
