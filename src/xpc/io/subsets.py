"""Taking and stacking rows and columns of a table, in the form that it came in."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from xpc.errors import InputError
from xpc.io.frames import as_table
from xpc.io.names import Names
from xpc.io.values import Label


def take_rows(data: Any, positions: np.ndarray) -> Any:
    """A copy of the rows at these positions."""
    if scipy.sparse.issparse(data):
        return data.tocsr()[positions]
    return data.take(positions) if isinstance(data, pd.DataFrame | pa.Table) else data[positions]


def stack_rows(parts: list[Any]) -> Any:
    """The rows of some tables, one after the other. A lone table is not copied."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if all(map(scipy.sparse.issparse, parts)):
        return scipy.sparse.vstack(parts, format="csr")
    for part in parts:
        if type(part) is not type(first):
            kinds = f"{type(part).__name__} follows {type(first).__name__}"
            raise InputError(f"all chunks must be tables of one kind, but {kinds}")
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, pd.DataFrame):
        return pd.concat(parts)
    # Narwhals would refuse a column whose type widens, as from whole numbers to floats.
    if isinstance(first, pa.Table):
        return pa.concat_tables(parts, promote_options="permissive")
    return nw.get_native_namespace(nw.from_native(first)).concat(parts, how="diagonal_relaxed")


def with_column(X: Any, name: str, values: np.ndarray) -> Any:
    """A copy with one more column of numbers, named only if the others are."""
    table = as_table(X)
    data = table.data
    if scipy.sparse.issparse(data):
        return scipy.sparse.hstack([data, scipy.sparse.csr_array(values[:, None])], format="csr")
    if isinstance(data, np.ndarray):
        return np.column_stack([data if data.dtype.kind in "biuf" else data.astype(object), values])
    if isinstance(data, pd.DataFrame):
        joined = data.copy(deep=False)
        joined[len(table.labels) if isinstance(table.labels, range) else name] = values
        return joined
    frame = nw.from_native(data, eager_only=True)
    return frame.with_columns(nw.new_series(name, values, backend=frame.implementation)).to_native()


def in_order_of(X: Any, labels: Sequence[Label]) -> Any:
    """A frame of just these columns in their order; any other table as it is."""
    frame = nw.from_native(X, pass_through=True)
    if frame is X or len(frame.columns) != len(labels):
        return X
    sources: list[Any] = list(map(Names(frame.columns).find, labels))
    return (
        frame.select(nw.nth(sources)).to_native() if len({*sources} - {None}) == len(labels) else X
    )
