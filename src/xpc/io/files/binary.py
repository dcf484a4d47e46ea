"""Reading Parquet and .npy, which carry their own types."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError

import numpy as np
import pandas as pd
import pyarrow as pa

from xpc.errors import InputError
from xpc.io.files.source import check_width


def is_parquet(content: bytes) -> bool:
    # The byte after the magic word tells Parquet from a header that starts with "PAR1".
    return content.startswith(b"PAR1\x15")


def is_npy(content: bytes) -> bool:
    return content.startswith(b"\x93NUMPY")


def read_parquet(content: bytes) -> pd.DataFrame:
    import pyarrow.parquet as pq

    with parquet_errors():
        file = pq.ParquetFile(pa.BufferReader(content))
        check_width(file.metadata.num_columns)
        return from_arrow(file.read())


@contextmanager
def parquet_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError("the Parquet file is cut short or damaged") from error


def from_arrow(table: pa.Table) -> pd.DataFrame:
    frame = table.to_pandas()
    if len(set(table.column_names)) < table.num_columns:
        raise InputError("two columns have the same name; rename one")
    # A named index is data; an unnamed one only numbers the rows.
    unnamed = (None, "__null_dask_index__")
    named = [name for name in frame.index.names if name not in unnamed and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    nullable = {pa.bool_(): pd.BooleanDtype(), pa.uint64(): pd.UInt64Dtype()}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name not in frame:
            continue
        if column.null_count and (pa.types.is_integer(column.type) or column.type == pa.bool_()):
            frame[name] = nullable.get(column.type, pd.Int64Dtype()).__from_arrow__(column)
        elif pa.types.is_date(column.type):
            frame[name] = pd.to_datetime(frame[name])
        elif pa.types.is_decimal(column.type):
            frame[name] = frame[name].astype(float)
    if [str(name) for name in frame] == [str(position) for position in range(frame.shape[1])]:
        frame.columns = pd.RangeIndex(frame.shape[1])
    return frame


def read_npy(content: bytes) -> pd.DataFrame:
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError) as error:
        raise InputError(
            "the .npy file is damaged or holds Python objects, which are not loaded"
        ) from error
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufUM":
        raise InputError(
            f"an array of shape {array.shape} and type {array.dtype} is not a table of "
            "numbers, booleans, dates or text"
        )
    check_width(array.shape[1] if array.ndim == 2 else 1)
    return pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False))
