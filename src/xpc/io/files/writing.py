"""Frames to standard output, or to a file in the format that its suffix names."""

import gzip
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xpc._files import PathLike, atomic_write
from xpc.errors import InputError
from xpc.io.files.marks import escape

# Writing CSV under one of these names would give a file that its program cannot open.
_OTHER_FORMATS = frozenset(
    [".xls", ".xlsx", ".ods", ".json", ".jsonl", ".npz", ".feather", ".zip", ".bz2", ".xz", ".zst"]
)


def write_frames(frames: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """Write a table's pieces without an index: as CSV to standard output if `path` is None or "-".

    The suffixes are .csv, .tsv, .parquet and .npy, each also with .gz; other text is CSV.
    """
    if path is None or path == "-":
        # Bytes where possible, so that the output is UTF-8 whatever the locale.
        sys.stdout.flush()
        _write(frames, getattr(sys.stdout, "buffer", sys.stdout), ".csv", "standard output")
        sys.stdout.flush()
        return
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in _OTHER_FORMATS:
        raise InputError(f"cannot write {path}: use .csv, .tsv, .parquet or .npy, not {suffix}")
    with atomic_write(path) as stream:
        if name.endswith(".gz"):
            # Without a name or a time inside, equal tables give equal files.
            with gzip.GzipFile("", "wb", 6, stream, mtime=0) as zipped:
                _write(frames, zipped, suffix, os.fspath(path))
        else:
            _write(frames, stream, suffix, os.fspath(path))


def _write(frames: Iterable[pd.DataFrame], stream: Any, suffix: str, name: str) -> None:
    if suffix == ".npy":
        array = np.concatenate([_to_array(frame, name) for frame in frames])
        np.save(stream, array, allow_pickle=False)
    elif suffix == ".parquet":
        _write_parquet(frames, stream, name)
    else:
        for number, frame in enumerate(frames):
            _write_text(frame, stream, "\t" if suffix == ".tsv" else ",", is_first=number == 0)


def _write_parquet(frames: Iterable[pd.DataFrame], stream: Any, name: str) -> None:
    import pyarrow.parquet as pq

    with ExitStack() as stack:
        writer = None
        for frame in frames:
            try:
                table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
                writer = writer or stack.enter_context(pq.ParquetWriter(stream, table.schema))
                writer.write_table(table.cast(writer.schema))
            except (pa.ArrowException, ValueError) as error:
                reason = "; ".join(map(str, error.args))
                if writer:
                    reason += "; later rows need other types than the first, so write .csv"
                raise InputError(f"cannot write {name}: {reason}") from error


def _to_array(frame: pd.DataFrame, name: str) -> np.ndarray:
    frame = frame.infer_objects()
    for label, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(
                f"cannot write {name}: .npy holds only numbers, and column {label!r} does not; "
                "use .csv or .parquet"
            )
    if frame.empty or frame.isna().any(axis=None):
        return frame.to_numpy(dtype=float, na_value=np.nan)
    return frame.to_numpy(np.result_type(*{dtype.type for dtype in frame.dtypes}))


def _write_text(frame: pd.DataFrame, stream: IO[Any], separator: str, is_first: bool) -> None:
    has_names = list(frame.columns) != list(range(frame.shape[1]))
    # Empty cells alone would pass for a blank row or, without names, for a trailing separator.
    needs_mark = not has_names or frame.isna().all(axis=1).any()
    escaped = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            cells = frame.iloc[:, position].astype("str")
            safe = {cell: _safe(cell) for cell in cells.dropna().unique()}
            escaped.isetitem(position, cells.map(safe))
    names = [_safe(str(label)) for label in frame.columns]
    escaped.to_csv(
        stream,
        sep=separator,
        header=names if has_names and is_first else False,
        index=False,
        na_rep="NaN" if needs_mark else "",
        lineterminator="\n",
    )


def _safe(text: str) -> str:
    # The csv module quotes "\n" but not a lone "\r", which would start a row of its own.
    return escape(text.replace("\r\n", "\n").replace("\r", "\n"))
