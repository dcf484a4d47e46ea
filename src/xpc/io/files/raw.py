"""Files whose cells stay text, for a private model: only the first line decides how they are read.

No later line causes an error or a warning. One with the wrong number of cells is passed over.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from xpc._runtime.files import format_suffix, in_file, open_unzipped
from xpc._runtime.parallel import Workers
from xpc.errors import InputError
from xpc.io.files.blocks import labels_of
from xpc.io.files.listing import list_files
from xpc.io.files.options import Options
from xpc.io.partitioned import Chunk, Partitioned, Step
from xpc.io.values import parse

_CHUNK_ROWS, _LONGEST_CELL = 200_000, 2**31 - 1


class RawFiles(Partitioned):
    def __init__(self, patterns: Sequence[str], options: Options) -> None:
        self.paths, self.options, self._rows = list(list_files(patterns)), options, -1
        for path in self.paths:
            if path == "-" or format_suffix(path) in (".xlsx", ".jsonl", ".ndjson", ".npy"):
                raise InputError(f"{path}: a private model reads delimited text or Parquet files")
        self.labels = self._layout(self.paths[0])[0]
        self._used = list(range(len(self.labels)))
        for path in self.paths:
            if self._layout(path)[0] != self.labels:
                raise InputError(f"{path}: its columns differ from the first file's")

    def leave_out(self, labels: Sequence[Any]) -> None:
        kept = [at for at, label in enumerate(self.labels) if label not in labels]
        self.labels, self._used = [self.labels[at] for at in kept], [self._used[at] for at in kept]

    def _lines(self, path: str) -> Iterator[str]:
        with in_file(path), open_unzipped(path) as stream:
            text = io.TextIOWrapper(stream, self.options.encoding, "replace", newline="")
            lines = (line.replace("\0", "").removeprefix("\ufeff") for line in text)
            yield from islice(lines, self.options.skip_rows, None)

    def _layout(self, path: str) -> tuple[list[Any], str, int]:
        """The labels, the separator, and the rows above the data."""
        if format_suffix(path) == ".parquet":
            with in_file(path):
                return labels_of(pq.read_schema(path).names), "", 0
        first, options = next(self._lines(path), ""), self.options
        separator = options.separator or max(",\t;|", key=first.count)
        cells = next(csv.reader([first.rstrip("\r\n")], delimiter=separator, skipinitialspace=True))
        has_names = (
            all(parse(cell) is None for cell in cells) if options.header is None else options.header
        )
        rows = options.header_rows or int(has_names)
        return labels_of(cells) if rows else list(range(len(cells))), separator, rows

    def _frames(self) -> Iterator[Any]:
        """Parquet stays in Arrow's types, since one cell could break a conversion."""
        csv.field_size_limit(_LONGEST_CELL)
        for path in self.paths:
            labels, separator, above = self._layout(path)
            if not separator:
                batches = pq.ParquetFile(path).iter_batches(_CHUNK_ROWS)
                yield from (batch.select(self._used).replace_schema_metadata() for batch in batches)
                continue
            records = csv.reader(self._lines(path), delimiter=separator, skipinitialspace=True)
            fitting = (cells for cells in islice(records, above, None) if len(cells) == len(labels))
            while rows := list(islice(fitting, _CHUNK_ROWS)):
                yield pd.DataFrame(rows, dtype="string")[self._used].apply(self._plain)

    def _plain(self, cells: pd.Series) -> pd.Series:
        """Each cell with a decimal point, an ISO date or a missing value, as the options say."""
        options = self.options
        if options.missing:
            cells = cells.mask(cells.str.strip().isin(options.missing))
        if options.decimal == ",":
            cells = cells.str.replace(r"^\s*(-?\d+),(\d+)\s*$", r"\1.\2", regex=True)
        if options.date_format:
            dates = pd.to_datetime(cells, format=options.date_format, errors="coerce", utc=True)
            cells = cells.mask(dates.notna(), dates.dt.strftime("%Y-%m-%d %H:%M:%S"))
        return cells

    @property
    def width(self) -> int:
        return len(self.labels)

    def measure(self) -> int:
        if self._rows < 0:
            self._rows = sum(map(len, self._frames()))
        return self._rows

    def map_rows(self, step: Step, workers: Workers) -> Iterator[Any]:
        start = 0
        for frame in self._frames():
            yield step(Chunk(frame, None, start, str))
            start += len(frame)

    map_numbers = map_rows

    def fold(self, step: Step, combine: Any, workers: Workers, label: str) -> Any:
        return reduce(combine, self.map_rows(step, workers))
