"""The dependence of two columns among the rows in which both are observed."""

import numpy as np

from xpc._runtime.jit import loop
from xpc.kernels.rows.pairs import ColumnPool, c_log_c


@loop
def observed_information(
    pool: ColumnPool, low: int, high: int, first: int, end: int, unit: float, table: np.ndarray
) -> float:
    """A cautious estimate for the column just taken and another. One row weighs `unit`."""
    gain, weight, rows, columns = 0.0, 0, 0, 0
    for other in range(first, end):
        line = 0
        for plane in range(low, high if pool.totals[other] else low):
            both = pool.joint[plane - low, pool.plane_at[other]] if pool.totals[plane] else 0
            gain, line = gain + c_log_c(table, both), line + both
        gain, weight, columns = gain - c_log_c(table, line), weight + line, columns + (line > 0)
    for plane in range(low, high):
        line = 0
        for other in range(first, end if pool.totals[plane] else first):
            line += pool.joint[plane - low, pool.plane_at[other]] if pool.totals[other] else 0
        gain, rows = gain - c_log_c(table, line), rows + (line > 0)
    if weight == 0:
        return 0.0
    gain = max(gain + c_log_c(table, weight), 0.0) / unit
    # Pairs rest on different numbers of rows, so each loses its bias and a standard error.
    # A table with more cells than rows has less bias than its size suggests.
    bias = min((rows - 1) * (columns - 1), weight / unit) / 2
    return (gain - bias - np.sqrt(2 * gain)) * unit / weight
