"""How far rows agree with one row, cell by cell."""

import numpy as np

from xpc._runtime.jit import kernel, loop
from xpc.kernels.signatures import Bytes, Bytes2D, Float32s, Writable


@loop
def _add_where_equal(line: np.ndarray, value: int, added: float, out: np.ndarray) -> None:
    """Apart from its kernel, where counting references would keep it from being vectorised."""
    for row in range(len(out)):
        out[row] += added if line[row] == value else np.float32(0)


@kernel
def add_agreement(
    cells: Bytes2D, values: Bytes, worth: Writable[Float32s], out: Writable[Float32s]
) -> None:
    """To each row of the (features, rows) `cells`, add the `worth` of the `values` that it has."""
    for feature in range(len(cells)):
        _add_where_equal(cells[feature], values[feature], worth[feature], out)
