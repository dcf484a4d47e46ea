"""The rows of some files. One pass over all their cells settles the types."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from xpc._runtime.files import PathLike, in_file
from xpc._runtime.parallel import Workers, core_count, on_threads
from xpc.errors import PlacedError, warn
from xpc.io.files.blocks import Block, labels_of, positions
from xpc.io.files.inference import choose_styles
from xpc.io.files.layout import misfit
from xpc.io.files.listing import list_files
from xpc.io.files.marks import without_marks
from xpc.io.files.opening import open_file
from xpc.io.files.options import Options
from xpc.io.files.survey import Example, Survey, extend, survey
from xpc.io.files.typed import common_type

MAX_CELLS = 2**30
MAX_READERS = 4  # Each holds a block in memory. Further cores work within a block.


class Files:
    """Files one after another. All have the first one's columns, in any order."""

    def __init__(
        self, patterns: Sequence[str], options: Options, workers: Workers, keeps: bool = False
    ) -> None:
        """With `keeps`, the cells of text stay in memory, and are not parsed again."""
        listed = [open_file(*entry, options) for entry in list_files(patterns).items()]
        self.files, self.starts = [file for file in listed if file.has_rows], [0]
        if not self.files:
            raise PlacedError(
                f"{patterns[0]}: it is empty, or has no rows below the header or --skip-rows"
            )
        for path in (file.path for file in listed if not file.has_rows):
            warn(f"{path}: there are no rows")
        self.names, self._missing = self.files[0].schema.names, options.missing
        self._compare_columns()
        surveys = self._scan(workers, keeps)
        if short := surveys.pop(len(self.labels), None):
            row, cells, count = short["short"]
            if count == 1 and self.starts[-1] > 100:  # One among many is damage, and no habit.
                raise PlacedError(f"{self._place(row)} {misfit(int(cells), len(self.labels))}")
            fate = f"rows that lack their last cells get missing values ({count:,} in all)"
            warn(f"{self._place(row)}: {fate}")
        options = options if self.valued is None else replace(options, decimal=".")
        first = self.files[0]._replace(valued=self.valued)
        styles = choose_styles(surveys, self.labels, options, first, self._place)
        self.styles = {at: style._replace(missing=self._missing) for at, style in styles.items()}
        has_commas = any(style.decimal == "," for style in styles.values())
        if has_commas and (sheets := [f.path for f in self.files if f.valued is not None]):
            raise PlacedError(f"{sheets[0]}: it cannot be read beside text with decimal commas")

    def _scan(self, workers: Workers, keeps: bool) -> dict[int, Survey]:
        """Count the rows of each block, and survey its text."""
        surveys, self._kept, kept = defaultdict[int, Survey](dict), list[Block](), []
        scan, blocks = partial(_survey, self.labels, keeps), self._blocks(loads=keeps)
        for block, found in self._map(scan, blocks, workers, "Scanning"):
            for at, examples in enumerate(found):
                extend(surveys[at], examples, self.starts[-1])
            kept.append(block._replace(start=self.starts[-1]))
            self.starts.append(self.starts[-1] + block.size)
            if keeps and self.starts[-1] * len(self.labels) > MAX_CELLS:
                raise PlacedError(f"{block.path}: the limit in memory is {MAX_CELLS:,} cells")
        self._kept = kept if keeps else []
        return surveys

    def _compare_columns(self) -> None:
        """Settle the `labels`, their `types` in typed files, and which are `valued` in sheets."""
        stored, valued, self.labels = defaultdict[int, list](list), set(), list[Any]()
        for file in self.files:
            with in_file(file.path):
                found = labels_of(file.schema.names)
                self.labels = self.labels or found
                sources = positions(self.labels, found)
            empty = file.schema.metadata or {}
            for at, field in enumerate(() if file.layout else map(file.schema.field, sources)):
                stored[at].append((field.type, field.name.encode() in empty))
            valued |= {at for at, source in enumerate(sources) if source in (file.valued or ())}
        self.types = [common_type(self.labels[at], fields) for at, fields in stored.items()]
        are_sheets = all(file.valued is not None for file in self.files)
        self.valued = valued if are_sheets else None

    def text_labels(self) -> list[Any]:
        """The columns of text files that are read as text."""
        return [self.labels[at] for at, style in self.styles.items() if style.type == "string"]

    def map(self, task: Callable[[Block], Any], workers: Workers, label: str) -> Iterable[Any]:
        return self._map(task, self._kept or self._blocks(), workers, label)

    def _map(
        self, task: Callable[[Block], Any], blocks: Iterable[Block], workers: Workers, label: str
    ) -> Iterable[Any]:
        readers, count = min(workers.threads, MAX_READERS), len(self.starts) - 1 or None
        if workers.cluster:
            return workers.track(workers.cluster.map(task, blocks), count, label)
        return workers.track(on_threads(task, blocks, readers, readers), count, label)

    def read(self, workers: Workers) -> pd.DataFrame:
        """All the rows, in memory."""
        task = partial(Block.read, labels=self.labels, styles=self.styles)
        frames = [read[0] for read in self.map(task, workers, "Reading")]
        return pd.concat(frames, ignore_index=True)

    def _blocks(self, loads: bool = True) -> Iterator[Block]:
        """Without `loads`, blocks whose sizes are known come with no loader."""
        starts = iter(list(self.starts))
        for path, keys, blocks, _, _, layout, _, sizes in self.files:
            with in_file(path):
                for size, load in blocks() if loads or not sizes else zip(sizes, repeat(None)):
                    block = Block(path, keys, layout is not None, size, load, next(starts, 0))
                    yield block._replace(types=self.types, missing=self._missing)

    def _place(self, row: int) -> str:
        ends = zip(self._kept or self._blocks(), self.starts[1:], strict=True)
        block = next(block for block, end in ends if row < end)
        return str(block.cells(self.labels)[1](row - block.start))


def _survey(labels: list[Any], keeps: bool, block: Block) -> tuple[Block, list[Survey]]:
    """A survey for each column, and one more if rows omit cells, which are null."""
    found = []
    if block.size is None:
        cells = block.cells(labels)[0]
        columns = (without_marks(c.chunk(0), block.missing) for c in cells.columns if len(cells))
        found = [survey(column.fill_null("")) for column in columns]
        if omitted := [c.is_null().to_numpy() for c in cells.columns if c.null_count]:
            widths = len(labels) - np.sum(omitted, axis=0)
            rows = np.flatnonzero(widths < len(labels)).tolist()
            found.append({"short": Example(rows[0], str(widths[rows[0]]), len(rows))})
        load = block.load
        block = block._replace(size=len(cells), load=lambda: (cells, lambda row: load()[1](row)))
    return block if keeps else block._replace(load=None), found


def read_table(
    path: PathLike,
    *,
    separator: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    header_rows: int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    date_format: str | None = None,
    text_columns: Iterable[Hashable] = (),
    sheet: str | None = None,
    missing: Iterable[str | float] = (),
) -> pd.DataFrame:
    """Read delimited text, JSON Lines, .xlsx, Parquet or .npy into a frame of typed columns.

    `path` is a file, gzipped or not, a folder, a glob, or "-" for standard input. `skip_rows`
    counts the lines above the table, and `header_rows` its names and any units below them.
    `date_format` is that of `strptime`, and `text_columns` stay as spelled. Cells equal to a mark
    in `missing`, such as "-200", are missing values.
    Options left as None are worked out from the file; docs/files.md says how.
    """
    layout = separator, header, skip_rows, header_rows
    options = Options(*layout, decimal, encoding, date_format, text_columns, sheet, missing)
    workers = Workers(core_count())
    return Files([os.fspath(path)], options, workers, keeps=True).read(workers)
