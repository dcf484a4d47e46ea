"""A text file of any size, cut into blocks of whole rows that are typed alike.

One scan finds the blocks, and takes a few rows from all along the file. Every block is parsed
below those rows. So a block reads a date or a decimal mark as the whole file would, even where
its own cells leave that open.
"""

import codecs
import csv
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, NamedTuple

import pandas as pd

from xpc.errors import InputError
from xpc.io.files.layout import Layout
from xpc.io.files.parsing import line_of_row
from xpc.io.files.records import Lines, open_quote_error
from xpc.io.files.source import NAME_ENCODING, open_unzipped, reading_errors, to_utf8
from xpc.io.files.text import TextOptions

BLOCK_CHARACTERS = 2**23
_SNIPPETS_PER_BLOCK, _SNIPPET_CHARACTERS, _PROBE_CHARACTERS = 8, 2**10, 2**18
_HEAD_CHARACTERS, _LONGEST_ROW = 2**22, 2**24


class _Span(NamedTuple):
    position: int  # as the text stream tells it
    characters: int
    first_line: int
    lines: int


@dataclass(frozen=True)
class TextBlocks:
    """A scanned file."""

    path: str
    options: TextOptions
    layout: Layout
    spans: list[_Span]
    probe: Lines
    probe_rows: int
    is_seekable: bool

    @classmethod
    def scan(cls, path: str, options: TextOptions) -> "TextBlocks":
        with reading_errors(), _open(path, options.encoding) as stream:
            head = _read_lines(stream, _HEAD_CHARACTERS, 1, options.encoding)
            layout = options.layout(to_utf8(head.encode(), "utf-8"))
            stream.seek(0)
            for _ in range(layout.first_data_line - 1):
                stream.readline()
            spans, snippets = _find_spans(stream, layout, options.encoding)
            is_seekable = not isinstance(stream.buffer, gzip.GzipFile)
        if len(spans) == 1:
            return cls(path, options, layout, spans, Lines(b"", []), 0, is_seekable)
        numbers = [line + at for line, text in snippets for at in range(text.count("\n"))]
        probe = Lines(_utf8("".join(text for _, text in snippets), numbers[0]), numbers)
        frame = options.read(probe, layout)
        texts = [label for label, dtype in frame.dtypes.items() if dtype == "str"]
        options = replace(options, text_columns=[*options.text_columns, *texts])
        return cls(path, options, layout, spans, probe, len(frame), is_seekable)

    @property
    def sizes(self) -> list[int]:
        return [span.lines for span in self.spans]

    def loaders(self) -> Iterator[Any]:
        """For each block, a function that gives its rows and a function that names one."""
        bare = replace(self, spans=[])
        if self.is_seekable:
            yield from (partial(bare._seek, span) for span in self.spans)
            return
        with reading_errors(), _open(self.path, self.options.encoding) as stream:
            for _ in range(self.layout.first_data_line - 1):
                stream.readline()
            for span in self.spans:
                yield partial(bare._parse, span, stream.read(span.characters))

    def _seek(self, span: _Span) -> tuple[pd.DataFrame, Any]:
        with reading_errors(), _open(self.path, self.options.encoding) as stream:
            stream.seek(span.position)
            return self._parse(span, stream.read(span.characters))

    def _parse(self, span: _Span, text: str) -> tuple[pd.DataFrame, Any]:
        if len(text) != span.characters:
            raise InputError("the file changed while it was being read")
        numbers = range(span.first_line, span.first_line + span.lines + 1)
        own = Lines(_utf8(text, span.first_line), numbers)
        if not (self.probe_rows or own.content.strip()):
            return pd.DataFrame(columns=self.layout.labels), None
        joined = Lines(self.probe.content + own.content, [*self.probe.numbers, *numbers])
        frame = self.options.read(joined, self.layout).iloc[self.probe_rows :]
        return frame, lambda row: f"line {line_of_row(own, self.layout.separator, row)}"


def _open(path: str, encoding: str) -> io.TextIOWrapper:
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise InputError(f"--encoding (encoding=) {encoding!r} is not a known encoding") from error
    # Bad bytes are let through, so that `_read_lines` can name their line.
    return io.TextIOWrapper(open_unzipped(path), encoding, "surrogateescape")


def _utf8(text: str, first_line: int) -> bytes:
    return (text.removeprefix("\ufeff") if first_line == 1 else text).encode()


def _read_lines(stream: IO[str], characters: int, line: int, encoding: str) -> str:
    """At least this many characters, up to the end of a line."""
    try:
        text = stream.read(characters) + (last := stream.readline(_LONGEST_ROW))
        text.encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeEncodeError):
            line += error.object.count("\n", 0, error.start)
        raise InputError(f"line {line} is not {encoding} text; {NAME_ENCODING}") from error
    if len(last) == _LONGEST_ROW:
        line += text.count("\n", 0, -1)
        raise InputError(f"line {line} is over the limit of {_LONGEST_ROW:,} characters")
    return text


def _read_rows(stream: IO[str], characters: int, line: int, separator: str, encoding: str) -> str:
    """At least this many characters, up to the end of a line that is not inside quotes."""
    text = _read_lines(stream, characters, line, encoding)
    if '"' not in text:
        return text
    mark = re.escape(separator)
    cell = rf' *+(?:"(?:[^"]++|"")*+"|(?!"))[^{mark}\n]*+'
    whole_rows = re.compile(rf"(?:{cell}(?:{mark}{cell})*+(?:\n|\Z))*+")
    closed = whole_rows.match(text).end()  # type: ignore[union-attr]
    limit, next_line = len(text) + csv.field_size_limit(), line + text.count("\n")
    while closed < len(text):
        more = _read_lines(stream, 0, next_line, encoding)
        if not more or len(text) > limit:
            raise open_quote_error(line + text.count("\n", 0, closed))
        text, next_line = text + more, next_line + 1
        if '"' in more:
            closed = whole_rows.match(text, closed).end()  # type: ignore[union-attr]
    return text


def _find_spans(
    stream: IO[str], layout: Layout, encoding: str
) -> tuple[list[_Span], list[tuple[int, str]]]:
    """The blocks, and evenly spread snippets of whole rows, each with its first line."""
    spans, snippets = list[_Span](), list[tuple[int, str]]()
    line, taken, stride = layout.first_data_line, 0, 1
    while True:
        position, first_line, characters = stream.tell(), line, 0
        for _ in range(_SNIPPETS_PER_BLOCK):
            snippet = _read_rows(stream, _SNIPPET_CHARACTERS, line, layout.separator, encoding)
            if snippet.endswith("\n") and taken % stride == 0:
                snippets.append((line, snippet))
            line, taken = line + snippet.count("\n"), taken + 1
            size = BLOCK_CHARACTERS // _SNIPPETS_PER_BLOCK
            rest = _read_rows(stream, size, line, layout.separator, encoding)
            line, characters = line + rest.count("\n"), characters + len(snippet) + len(rest)
        if not characters:
            return spans, snippets
        # The last line may have no end.
        lines = line - first_line + (not rest.endswith("\n"))
        spans.append(_Span(position, characters, first_line, lines))
        while len(snippets) > 1 and sum(len(text) for _, text in snippets) > _PROBE_CHARACTERS:
            snippets, stride = snippets[::2], 2 * stride
