"""Delimited text, row by row, with the line on which each row starts."""

import csv
import io
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xpc.errors import InputError


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """The number of cells, not counting empty ones at the end."""
        extent = len(self.cells)
        while extent and not self.cells[extent - 1].strip():
            extent -= 1
        return extent

    def fits(self, width: int) -> bool:
        return self.extent <= width <= len(self.cells)


class Lines(NamedTuple):
    """Some lines of a file, as UTF-8, with the number of each."""

    content: bytes
    numbers: Sequence[int]

    @classmethod
    def starting_at(cls, content: bytes, first_line: int) -> "Lines":
        """The rest of a whole file."""
        parts = content.split(b"\n", first_line - 1)
        rest = parts[-1] if len(parts) == first_line else b""
        return cls(rest, range(first_line, sys.maxsize))


def records(lines: Lines, separator: str) -> Iterator[Record]:
    """Yield the rows that are not blank."""
    text = io.TextIOWrapper(io.BytesIO(lines.content), encoding="utf-8")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(lines.numbers[done], cells)
            done = reader.line_num
    except csv.Error as error:
        raise open_quote_error(lines.numbers[done]) from error


def open_quote_error(line: int) -> InputError:
    return InputError(
        f"line {line} has a quote that is never closed, "
        f"or a cell of over {csv.field_size_limit():,} characters"
    )


def ragged_error(record: Record, width: int, separator: str) -> InputError:
    count = len(record.cells)
    return InputError(
        f"line {record.line} has {count} {'cell' if count == 1 else 'cells'} where the table has "
        f"{width}, split at {separator!r}; correct the line, or set --separator (separator=) or, "
        "for lines above the table, --skip-rows (skip_rows=)"
    )
