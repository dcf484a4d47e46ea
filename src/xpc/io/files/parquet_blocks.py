"""A Parquet file of any size, cut into blocks along its row groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from xpc.io.files.binary import from_arrow, parquet_errors
from xpc.io.files.source import check_width

BLOCK_BYTES = 2**27
MAX_BLOCK_ROWS = 2**20
# The room that a cell of text is taken to need, since the file states only its packed size.
_TEXT_BYTES = 64
# Arrow decodes small integers at four bytes each, and keeps that room until a batch is complete.
_BATCH_ROWS = 2**16


class _Run(NamedTuple):
    groups: list[int]
    first_row: int
    rows: int


@dataclass(frozen=True)
class ParquetBlocks:
    """A file's runs of row groups. A group that is too large for a block is read in batches."""

    path: str
    runs: list[_Run]
    block_rows: int

    @classmethod
    def scan(cls, path: str) -> "ParquetBlocks":
        with parquet_errors(), pq.ParquetFile(path) as file:
            check_width(file.metadata.num_columns)
            row_bytes = sum(map(_cell_bytes, file.schema_arrow.types))
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
        block_rows = min(MAX_BLOCK_ROWS, max(1, BLOCK_BYTES // max(1, row_bytes)))
        runs, before = list[_Run](), 0
        for group, rows in enumerate(sizes):
            if runs and runs[-1].rows + rows <= block_rows:
                runs[-1] = _Run([*runs[-1].groups, group], runs[-1].first_row, runs[-1].rows + rows)
            elif rows:
                runs.append(_Run([group], before, rows))
            before += rows
        return cls(path, runs, block_rows)

    @property
    def sizes(self) -> list[int]:
        step = self.block_rows
        return [min(step, run.rows - at) for run in self.runs for at in range(0, run.rows, step)]

    def loaders(self) -> Iterator[Any]:
        """For each block, a function that gives its rows and a function that names one."""
        for run in self.runs:
            if run.rows <= self.block_rows:
                yield partial(_read_run, self.path, run)
                continue
            options = {"buffer_size": 2**16, "pre_buffer": False}
            with parquet_errors(), pq.ParquetFile(self.path, **options) as file:
                for at, batch in enumerate(file.iter_batches(self.block_rows, run.groups)):
                    first_row = run.first_row + at * self.block_rows
                    yield partial(_convert, pa.Table.from_batches([batch]), first_row)


def _cell_bytes(kind: pa.DataType) -> int:
    return (
        max(1, kind.bit_width // 8)
        if pa.types.is_primitive(kind) and kind != pa.null()
        else _TEXT_BYTES
    )


def _read_run(path: str, run: _Run) -> tuple[pd.DataFrame, Any]:
    with parquet_errors(), pq.ParquetFile(path) as file:
        table = pa.Table.from_batches(file.iter_batches(_BATCH_ROWS, run.groups, use_threads=False))
    return _convert(table, run.first_row)


def _convert(table: pa.Table, first_row: int) -> tuple[pd.DataFrame, Any]:
    return from_arrow(table), lambda row: f"row {first_row + row + 1}"
