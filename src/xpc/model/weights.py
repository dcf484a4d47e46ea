"""What row weights mean: counts of observations, or the importance of single ones."""

import math
from typing import Any

import numpy as np

from xpc._runtime import checks
from xpc.errors import warn
from xpc.io.frames import as_table
from xpc.io.values import about_column, is_whole

WEIGHT_TYPES = ("auto", "counts", "importance")
# Counts show themselves by rows that were seen only a few times, or by rows that fill their table.
_FEW_TIMES, _SHARE_SEEN_FEW_TIMES = 3, 0.1
_FULL_TABLE, _EMPTY_TABLE = 0.05, 1e-4


def importance_scale(weight_type: Any, X: Any, weights: np.ndarray | None) -> float | None:
    """What scales importance weights to the effective number of rows; None for counts."""
    checks.choice("weight_type", weight_type, WEIGHT_TYPES)
    if weights is None or weight_type == "counts" or not weights.any():
        return None
    if weight_type == "auto" and _are_counts(X, weights):
        return None
    relative = weights / weights.max()
    return float(relative.sum() / (relative**2).sum()) / max(float(weights.max()), 1e-305)


def _are_counts(X: Any, weights: np.ndarray) -> bool:
    is_used = weights > 0
    if not is_whole(weights):
        return False
    if np.mean(weights[is_used] <= _FEW_TIMES) >= _SHARE_SEEN_FEW_TIMES:
        return True
    table, rows, columns = as_table(X), int(is_used.sum()), []
    for position in range(table.shape[1]):
        with about_column(table.labels[position]):
            columns.append(
                np.unique(table.factorised(position).index[is_used], return_inverse=True)
            )
        if (filled := rows / math.prod(len(values) for values, _ in columns)) < _EMPTY_TABLE:
            return False
    is_tallied = len(np.unique([codes for _, codes in columns], axis=1).T) == rows
    # A small subsample may repeat no row either, but its weights are all the same.
    if is_tallied and filled >= _FULL_TABLE and (filled == 1 or np.ptp(weights[is_used])):
        return True
    warn(
        "the weights are whole, but do not look like counts, so each row is taken as one"
        " observation. To choose, set weight_type (--weight-type) to 'counts' or 'importance'.",
        stacklevel=5,
    )
    return False
