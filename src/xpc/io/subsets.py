"""Taking and stacking rows and columns of a table, in the form that it came in."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy

from xpc.errors import InputError
from xpc.io.arrow_columns import take_cells
from xpc.io.containers import Table, Values
from xpc.io.frames import as_table, is_sparse
from xpc.io.pandas_frames import take_frame_rows
from xpc.io.values import Label


def take_rows(data: Any, positions: np.ndarray) -> Any:
    """A copy of the rows at these positions."""
    if is_sparse(data):
        return data.tocsr()[positions]
    if isinstance(data, pa.Table):
        columns = [take_cells(cells, positions) for cells in data.columns]
        return pa.table(columns, schema=data.schema)
    return take_frame_rows(data, positions) if isinstance(data, pd.DataFrame) else data[positions]


def stack_rows(parts: list[Any]) -> Any:
    """The rows of some tables, one after the other. A lone table is not copied."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if all(map(is_sparse, parts)):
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


def with_column(X: Any, name: Any, values: np.ndarray) -> Any:
    """A copy with one more column of numbers, named only if the others are."""
    table = as_table(X)
    data = table.data
    if is_sparse(data):
        return scipy.sparse.hstack([data, scipy.sparse.csr_array(values[:, None])], format="csr")
    if isinstance(data, np.ndarray):
        return np.column_stack([data if data.dtype.kind in "biuf" else data.astype(object), values])
    if isinstance(data, pd.DataFrame):
        joined = data.copy(deep=False)
        is_numbered = isinstance(table.labels, range)
        joined[len(table.labels) if is_numbered else name] = values
        return joined
    frame = nw.from_native(data, eager_only=True)
    return frame.with_columns(nw.new_series(name, values, backend=frame.implementation)).to_native()


def with_cells(table: Table, edits: Mapping[int, tuple[np.ndarray, Values]]) -> Any:
    """A copy in which, by column, some rows have other values, or none where not `only`."""
    data, count, labels = table.data, table.shape[0], table.labels
    if is_sparse(data):
        return type(data)(with_cells(as_table(data.toarray()), edits))
    masks, fills = {}, {}
    for at, (rows, values) in edits.items():
        index = np.zeros(count, np.intp)
        index[rows], masks[labels[at]] = np.arange(len(rows)), np.isin(np.arange(count), rows)
        only = masks[labels[at]] & values.only[index]
        fills[at] = values._replace(array=values.array[index], only=only)
    if not isinstance(data, pd.DataFrame):
        table = as_table(data.copy()) if isinstance(data, np.ndarray) else table
        return as_table(table.with_missing(masks, {}, labels)).filled(fills)
    # NumPy's whole numbers and truth values cannot be missing, so they pass through nullable types.
    plain = [at for at in edits if str(data.dtypes.iloc[at]).startswith(("int", "uint", "bool"))]
    nullable = data.copy()
    for at in plain:
        nullable.isetitem(at, data.iloc[:, at].convert_dtypes())
    found = as_table(
        as_table(nullable.reset_index(drop=True)).with_missing(masks, {}, labels)
    ).filled(fills)
    for at in (at for at in plain if not found.iloc[:, at].hasnans):
        found.isetitem(at, found.iloc[:, at].astype(data.dtypes.iloc[at]))
    return found.set_axis(data.index).set_axis(data.columns, axis=1)


def select_columns(frame: Any, sources: Mapping[Label, int | None]) -> Any:
    """A frame with these names, each for the column at its position, or for an empty one."""
    table = as_table(frame)
    found = {name: at for name, at in sources.items() if at is not None}
    if isinstance(frame, pd.DataFrame):
        # A label may stand for a name that is not text, such as a tuple.
        names = [frame.columns[at] if table.labels[at] == n else n for n, at in found.items()]
        selected = frame.iloc[:, list(found.values())].set_axis(pd.Index(names), axis=1)
    elif isinstance(frame, pa.Table):
        selected = frame.select(list(found.values())).rename_columns(list(map(str, found)))
    else:
        selected = frame.select([frame[:, at].alias(name) for name, at in found.items()])
    empty = dict.fromkeys(name for name in sources if name not in found)
    return as_table(selected).with_missing({}, empty, list(sources)) if empty else selected
