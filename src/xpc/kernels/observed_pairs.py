"""The dependence of two columns among the rows in which both are observed."""

import numpy as np

from xpc._jit import kernel, loop
from xpc.kernels.leaves import Sample
from xpc.kernels.pairs import Pool, c_log_c, open_pool, take_column
from xpc.kernels.planes import all_planes
from xpc.kernels.signatures import Floats


@loop
def _information(
    pool: Pool, low: int, high: int, first: int, end: int, unit: float, table: np.ndarray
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


@kernel
def observed_information(sample: Sample, total_weight: float, table: Floats) -> np.ndarray:
    """The lower triangle of the columns' mutual information. Code 0 of `sample` marks a gap."""
    starts, width = sample.plane_start, len(sample.plane_start) - 1
    planes, matrix = all_planes(sample.bits), np.zeros((width, width), np.float32)
    pool = open_pool(planes, len(sample.bits), sample.weights, starts, np.arange(width), table)
    left, unit = pool.varying[: pool.size[2]], pool.size[1] / total_weight
    for count in range(len(left) - 1, 0, -1):
        low, high = starts[left[count]], starts[left[count] + 1]
        take_column(pool, low, high, True)
        for other in left[:count]:
            matrix[left[count], other] = _information(
                pool, low, high, starts[other], starts[other + 1], unit, table
            )
    return matrix
