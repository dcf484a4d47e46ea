"""The grid that a column's numbers lie on, such as cents, halves or full hours."""

from typing import Any, NamedTuple

import numpy as np

from xpc.schema import stored

_MOST_DECIMALS = 9
# Fewer values may share a divisor by chance.
_VALUES_FOR_A_DIVISOR = 10
# The relative error of a decimal number in a float64 after a little arithmetic, and in a float32.
_DOUBLE_ERROR, _SINGLE_ERROR = 2.0**-49, 2.0**-23


class Grid(NamedTuple):
    """The multiples of `multiple / 10 ** decimals`."""

    multiple: int = 1
    decimals: int = 0

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Grid | None":
        """The coarsest grid of distinct numbers; None if they lie on none."""
        sizes = np.abs(numbers)
        if sizes.max() >= 2**51:
            return None
        is_single = (numbers.astype(np.float32) == numbers).all()
        for decimals in range(_MOST_DECIMALS + 1):
            error = 0 if decimals == 0 else _SINGLE_ERROR if is_single else _DOUBLE_ERROR
            if sizes.max() * 10**decimals * error > 0.25:
                break
            # A few values rule out most grids.
            parts = (part * 10**decimals for part in (sizes[:: 1 + len(sizes) // 64], sizes))
            if all((np.abs(part - np.rint(part)) <= part * error).all() for part in parts):
                steps = np.rint(sizes * 10**decimals).astype(np.int64)
                is_sure = len(steps) >= _VALUES_FOR_A_DIVISOR
                return cls(max(1, int(np.gcd.reduce(steps))) if is_sure else 1, decimals)
        return None

    @property
    def step(self) -> float:
        return self.multiple / 10**self.decimals

    def steps(self, numbers: np.ndarray) -> np.ndarray:
        """The numbers in steps: whole for those that are on the grid but for rounding."""
        if self == UNIT:
            return numbers
        steps = np.clip(numbers, -1e297, 1e297) * 10**self.decimals / self.multiple
        slack = np.minimum(np.abs(steps) * _SINGLE_ERROR, 0.25) * (self.decimals > 0)
        return np.where(np.abs(steps - np.rint(steps)) <= slack, np.rint(steps), steps)

    def numbers(self, steps: np.ndarray) -> np.ndarray:
        """The inverse of `steps`. Dividing last gives the float that prints as the decimal."""
        return steps * self.multiple / 10**self.decimals

    @classmethod
    def from_json(cls, record: Any) -> "Grid":
        multiple, decimals = stored.array_field(record, "grid", np.int64, 2).tolist()
        stored.require(1 <= multiple < 2**51 and 0 <= decimals <= _MOST_DECIMALS, "'grid'")
        return cls(multiple, decimals)


UNIT = Grid()
