"""Files as one partitioned table."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpc._parallel import Workers, on_threads
from xpc.errors import InputError, PlacedError, gathered_warnings, warn
from xpc.io.files import binary
from xpc.io.files.layout import NoRowsError
from xpc.io.files.listing import Entry
from xpc.io.files.parquet_blocks import ParquetBlocks
from xpc.io.files.reading import in_file, read_whole
from xpc.io.files.source import open_unzipped, reading_errors
from xpc.io.files.text import TextOptions
from xpc.io.files.text_blocks import TextBlocks
from xpc.io.names import Names
from xpc.io.partitioned import Chunk, Outcome, Partitioned, report, run_step
from xpc.io.values import listing

# Text up to this size, and Parquet of one block, are read whole.
WHOLE_TEXT_BYTES = 2**26
# Each holds a block in memory. Further cores work within a block.
_MAX_READERS = 4


class _WholeFile(NamedTuple):
    """A file that cannot be read in parts: .npy, or gzipped Parquet."""

    path: str
    sizes: list[int]

    def loaders(self) -> Iterator[Any]:
        yield lambda: (read_whole(self.path, TextOptions()), lambda row: f"row {row + 1}")


class _Piece(NamedTuple):
    entry: Entry
    start: int
    load: Callable[[], tuple[pd.DataFrame, Callable[[int], str]]]


def _format(path: str) -> str:
    with reading_errors(), open_unzipped(path) as stream:
        start = stream.read(8)
        is_plain = hasattr(stream, "raw")
    if binary.is_parquet(start) or path.lower().endswith(".parquet"):
        return "parquet" if is_plain else "whole"
    return "whole" if binary.is_npy(start) or path.lower().endswith(".npy") else "text"


def is_small(entries: Sequence[Entry]) -> bool:
    """Whether this is one file that is best read whole, or a pipe that can be read only once."""
    path = entries[0].path
    if len(entries) > 1 or entries[0].keys:
        return False
    if path == "-" or not os.path.isfile(path):
        return True
    with in_file(path), reading_errors():
        if (kind := _format(path)) != "text":
            return kind == "whole" or len(ParquetBlocks.scan(path).sizes) <= 1
        with open_unzipped(path) as stream:
            stream.seek(WHOLE_TEXT_BYTES)
            return not stream.read(1)


def _scan(path: str, options: TextOptions) -> Any:
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError("a pipe can be read only once, so it cannot join other files")
    # Workers have folders of their own.
    kind, path = _format(path), os.path.abspath(path)
    if kind == "whole":
        return _WholeFile(path, [len(read_whole(path, options))])
    try:
        return ParquetBlocks.scan(path) if kind == "parquet" else TextBlocks.scan(path, options)
    except NoRowsError as error:
        warn(str(error))
        return _WholeFile(path, [])


class FileTable(Partitioned):
    """The rows of some files, one after another. All have the first one's columns, in any order."""

    def __init__(self, entries: Sequence[Entry], options: TextOptions, workers: Workers) -> None:
        self._said: dict[str, None] = {}
        self._files = []
        for entry in workers.track(entries, len(entries), "Scanning files"):
            with gathered_warnings() as notes, in_file(entry.path):
                self._files.append((entry, _scan(entry.path, options)))
            report(notes, self._said)
        self.weight_column: Any = None
        self.rows_read = 0

    @cached_property
    def head(self) -> pd.DataFrame:
        """The first row."""
        with gathered_warnings():
            for piece in self._pieces():
                if len(frame := _load(piece)[0]):
                    return frame.iloc[:1].copy()
        raise PlacedError(f"{self._files[0][0].path}: the table is empty")

    @property
    def columns(self) -> pd.Index:
        """The labels, without that of the weights."""
        return without_weights(self.head, self.weight_column)[0].columns

    @property
    def width(self) -> int:
        return len(self.columns)

    def measure(self) -> int:
        return sum(sum(blocks.sizes) for _, blocks in self._files)

    def threads_per_step(self, workers: Workers) -> int:
        return 1 if workers.cluster else workers.threads // self._readers(workers)

    def fold(
        self,
        step: Callable[[Chunk], Any],
        combine: Callable[[Any, Any], Any],
        workers: Workers,
        label: str,
    ) -> Any:
        results = self._map(step, workers, label)
        _, folded = next(results)
        for path, result in results:
            with in_file(path):
                folded = combine(folded, result)
        return folded

    def map_rows(self, step: Callable[[Chunk], Any], workers: Workers) -> Iterator[Any]:
        return (result for _, result in self._map(step, workers, "Working through the rows"))

    map_numbers = map_rows

    def _map(
        self, step: Callable[[Chunk], Any], workers: Workers, label: str
    ) -> Iterator[tuple[str, Any]]:
        run = partial(_run, step, self.head.columns, self.weight_column)
        if workers.cluster:
            results = workers.cluster.map(run, self._pieces())
        else:
            results = on_threads(
                run, self._pieces(), self._readers(workers), self._readers(workers)
            )
        self.rows_read = 0
        for path, rows, outcome in workers.track(results, self._count, label):
            self.rows_read += rows
            report(outcome.notes, self._said)
            if rows:
                yield path, outcome.value

    @property
    def _count(self) -> int:
        return sum(len(blocks.sizes) for _, blocks in self._files)

    def _readers(self, workers: Workers) -> int:
        return min(workers.threads, _MAX_READERS, self._count)

    def _pieces(self) -> Iterator[_Piece]:
        start = 0
        for entry, blocks in self._files:
            loaders = blocks.loaders()
            for size in blocks.sizes:
                with in_file(entry.path):
                    load = next(loaders)
                yield _Piece(entry, start, load)
                start += size


def without_weights(frame: pd.DataFrame, label: Any) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The frame without its column of weights, if it has one, and that column."""
    if label is None:
        return frame, None
    rest = frame.drop(columns=[label])
    # Rows that had no header got numbers for one when their weights were written.
    if list(map(str, rest.columns)) == list(map(str, range(rest.shape[1]))):
        rest.columns = pd.RangeIndex(rest.shape[1])
    return rest, frame[label].to_numpy()


def _load(piece: _Piece) -> tuple[pd.DataFrame, Callable[[int], str]]:
    with in_file(piece.entry.path):
        frame, name_row = piece.load()
    keys = {name: value for name, value in piece.entry.keys.items() if name not in frame}
    return frame.assign(**keys) if keys else frame, name_row


def _run(
    step: Callable[[Chunk], Any], labels: pd.Index, weight_column: Any, piece: _Piece
) -> tuple[str, int, Outcome]:
    path = piece.entry.path
    with gathered_warnings() as notes:
        frame, name_row = _load(piece)
    if len(frame) and not frame.columns.equals(labels):
        frame = _with_labels(frame, labels.tolist(), path).set_axis(labels, axis=1)
    data, weights = without_weights(frame, weight_column if len(frame) else None)

    def place(row: int | None) -> str:
        return path if row is None else f"{path}: {name_row(row)}"

    outcome = run_step(step, Chunk(data, weights, piece.start, place))
    return path, len(data), outcome._replace(notes=(*notes, *outcome.notes))


def _with_labels(frame: pd.DataFrame, labels: list[Any], path: str) -> pd.DataFrame:
    own = frame.columns.tolist()
    sources = list(map(Names(own).find, labels))
    if lacking := [label for label, source in zip(labels, sources, strict=True) if source is None]:
        raise PlacedError(f"{path}: it lacks columns of the first file: {listing(lacking)}")
    if extra := [own[at] for at in sorted(set(range(len(own))) - set(sources))]:
        raise PlacedError(f"{path}: it has columns that the first file lacks: {listing(extra)}")
    return frame.iloc[:, sources]
