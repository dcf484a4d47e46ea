"""Delimited text, row by row, with the line on which each row starts."""

import csv
import io
from collections.abc import Iterator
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


def records(content: bytes, separator: str, first_line: int = 1) -> Iterator[Record]:
    """Yield the rows that are not blank, from `first_line` on."""
    lines = io.TextIOWrapper(io.BytesIO(drop_lines(content, first_line - 1)), encoding="utf-8")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"line {line} has a quote that is never closed, "
            f"or a cell of over {csv.field_size_limit():,} characters"
        ) from error


def drop_lines(content: bytes, count: int) -> bytes:
    parts = content.split(b"\n", count)
    return parts[count] if count < len(parts) else b""


def ragged_error(record: Record, width: int, separator: str) -> InputError:
    count = len(record.cells)
    return InputError(
        f"line {record.line} has {count} {'cell' if count == 1 else 'cells'} where the table has "
        f"{width}, split at {separator!r}; correct the line, or set --separator (separator=) or, "
        "for lines above the table, --skip-rows (skip_rows=)"
    )
