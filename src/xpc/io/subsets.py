"""Taking and stacking rows of a table in the form that it came in."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from xpc.errors import InputError
from xpc.io.frames import as_table


def take_rows(X: Any, positions: np.ndarray) -> Any:
    """A copy of the rows at these positions."""
    data = as_table(X).data
    if scipy.sparse.issparse(data):
        return data.tocsr()[positions]
    return data.iloc[positions] if isinstance(data, pd.DataFrame) else data[positions]


def stack_rows(parts: list[Any]) -> Any:
    """The rows of results of `take_rows`, one after the other."""
    first = parts[0]
    for part in parts:
        if type(part) is not type(first):
            kinds = f"{type(part).__name__} follows {type(first).__name__}"
            raise InputError(f"all chunks must be tables of one kind, but {kinds}")
    if scipy.sparse.issparse(first):
        return scipy.sparse.vstack(parts, format="csr")
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, pd.DataFrame):
        return pd.concat(parts)
    import polars

    return polars.concat(parts, how="diagonal_relaxed")


def with_column(X: Any, name: str, values: np.ndarray) -> Any:
    """A copy with one more column of small whole numbers, named only if the others are."""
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
    return data.with_columns(**{name: values})
