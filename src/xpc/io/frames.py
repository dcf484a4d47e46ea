"""The choice of a view for any table in memory."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
import scipy

from xpc.errors import InputError
from xpc.io.arrow_tables import ArrowTable
from xpc.io.containers import ArrayTable, SparseTable, Table
from xpc.io.pandas_frames import PandasTable
from xpc.io.polars_frames import PolarsTable
from xpc.io.values import COMPLEX_MESSAGE


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(scipy.sparse.issparse(X))


def as_table(X: Any) -> Table:
    if isinstance(X, Table):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf":
        return ArrayTable(X)
    # A library that nobody has imported made none of the input.
    for library, name in (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table")):
        if isinstance(X, getattr(sys.modules.get(library), name, ())):
            return CONTAINERS[library](X)
    if hasattr(X, "__dask_graph__"):
        raise InputError(
            "this call needs rows in memory, not a Dask collection: pass X.compute() or a sample,"
            " or apply it to each partition."
        )
    cells = X if is_sparse(X) or type(X) is np.ndarray else _as_array(X)
    if cells.ndim == 0 or cells.dtype.kind == "V":
        raise InputError(f"X must be a 2-D array or a data frame, not this {type(X).__name__}.")
    if cells.ndim != 2:
        raise InputError(
            f"X must have rows of equal length, but its shape is {cells.shape}. Reshape your data"
            " with reshape(1, -1) if it is one row, or reshape(-1, 1) if it is one column."
        )
    if cells.dtype.kind == "c":
        raise InputError(COMPLEX_MESSAGE)
    return SparseTable(cells) if is_sparse(X) else ArrayTable(cells)


def _as_array(X: Any) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        array = np.array(X.data, X.dtype if X.dtype.kind in "fMm" else object)
        array[X.mask] = None
        return array
    with suppress(ValueError):  # rows of unequal length
        array = np.asarray(X)
        # Among lists, NumPy would turn the numbers beside text into text.
        if array.dtype.kind not in "US" or hasattr(X, "dtype"):
            return array
    return np.array(X, object)


CONTAINERS: dict[str, type[Table]] = {
    table.container: table for table in (ArrayTable, PandasTable, PolarsTable, ArrowTable)
}
