"""Any input as a table of chunks."""

from typing import Any

from xpc.io.partitioned import InMemory, Partitioned


def as_partitioned(X: Any, sample_weight: Any = None) -> Partitioned:
    """The rows of `X` with their weights. Files bring their own."""
    if isinstance(X, Partitioned):
        return X
    if not hasattr(X, "__dask_graph__"):
        return InMemory(X, sample_weight)
    from xpc.io.dask_tables import DaskTable  # Dask is an extra

    return DaskTable(X, sample_weight)
