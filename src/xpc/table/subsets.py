"""Taking and stacking rows of a table in the form that it came in."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from xpc.errors import InputError
from xpc.table.frames import as_table


def take_rows(X: Any, positions: np.ndarray) -> Any:
    """A copy of the rows at these positions."""
    data = as_table(X).data
    if scipy.sparse.issparse(data):
        return data.tocsr()[positions]
    return data.iloc[positions] if isinstance(data, pd.DataFrame) else data[positions]


def stack_rows(upper: Any, lower: Any) -> Any:
    """The rows of two results of `take_rows`, one after the other."""
    if type(upper) is not type(lower):
        kinds = f"{type(lower).__name__} follows {type(upper).__name__}"
        raise InputError(f"all chunks must be tables of one kind, but {kinds}")
    if scipy.sparse.issparse(upper):
        return scipy.sparse.vstack([upper, lower], format="csr")
    if isinstance(upper, np.ndarray):
        return np.concatenate([upper, lower])
    if isinstance(upper, pd.DataFrame):
        return pd.concat([upper, lower])
    import polars

    return polars.concat([upper, lower], how="diagonal_relaxed")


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
