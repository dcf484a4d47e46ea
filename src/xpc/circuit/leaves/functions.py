"""Functions of a column's fine codes: what a query asks of a leaf, or tells it."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from xpc.kernels.gaussian.steps import MARGIN, add_densities, add_expectations
from xpc.kernels.rows.packing import frozen
from xpc.kernels.vector.lanes import LANES
from xpc.schema.column import Nesting


class Functions:
    """The columns of a (fine codes, functions) matrix. None stands for the identity.

    A factor may name the `selection` that it comes from, for leaves that see within fine codes.
    """

    def __init__(
        self, nesting: Nesting, values: np.ndarray | None = None, selection: Any = None
    ) -> None:
        self.nesting, self.values, self.selection = nesting, values, selection
        self.width = len(nesting.codes) if values is None else values.shape[1]
        self._pyramid: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of_codes(cls, nesting: Nesting) -> "Functions":
        """Whether a fine code lies in each code."""
        codes = nesting.codes
        return cls(nesting, np.equal.outer(codes, np.arange(codes.max() + 1)).astype(float))

    @cached_property
    def by_code(self) -> np.ndarray:
        """The (codes, functions) expectations within each code."""
        codes, shares, _ = self.nesting
        return self.under(np.equal.outer(np.arange(codes.max() + 1), codes) * shares)

    @property
    def factor(self) -> np.ndarray:
        """The values of a single function."""
        assert self.values is not None
        return self.values[:, 0]

    @cached_property
    def pieces(self) -> np.ndarray:
        """The upper end and the value of each level run of one function on the lattice."""
        values = self.factor[: self.nesting.steps]
        lasts = np.flatnonzero(np.diff(values))
        return np.array([np.append(lasts + 0.5, np.inf), values[np.append(lasts, -1)]])

    def times(self, factor: "Functions | None") -> "Functions":
        """Each function times a single one."""
        if factor is None:
            return self
        values = np.eye(self.width) if self.values is None else self.values
        return Functions(self.nesting, values * factor.factor[:, None])

    def at(self, fine: np.ndarray) -> np.ndarray:
        """The (rows, functions) values at these fine codes."""
        if self.values is not None:
            return self.values[fine]
        return np.equal.outer(fine, np.arange(self.width)).astype(float)

    def under(self, shares: np.ndarray, first: int = 0) -> np.ndarray:
        """The expectations under rows of shares of the fine codes from `first` on."""
        if self.values is None:
            return np.pad(shares, ((0, 0), (first, 0)))
        return shares @ self.values[first:]

    def under_gaussians(
        self, moments: np.ndarray, weights: np.ndarray, owners: np.ndarray, count: int
    ) -> np.ndarray:
        """For each owner, the weighted sum of expectations under Gaussians on the lattice."""
        given = frozen(moments[0]), frozen(moments[1]), frozen(weights), frozen(owners, np.int64)
        if self.values is None:
            found = np.zeros((count, self.nesting.steps + LANES))
            add_densities(*given, found)
            return np.pad(found[:, :-LANES], ((0, 0), (0, self.width - self.nesting.steps)))
        if self._pyramid is None:
            self._pyramid = _pyramid(self.values[: self.nesting.steps])
        found = np.zeros((count, self.width))
        add_expectations(*self._pyramid, *given, found)
        return found


class Mean(Functions):
    """A column's mean in each fine code, and 1. A leaf that sees within them gives its own mean.

    Dividing by the expectation of 1 keeps the error relative to the spread.
    """

    def __init__(self, nesting: Nesting, means: np.ndarray) -> None:
        super().__init__(nesting, np.column_stack([means, np.ones(len(means))]))


def _pyramid(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels of `add_expectations`, with which any Gaussian costs some forty terms."""
    taps = np.arange(-20, 21)
    levels = [_with_margins(values)]
    while 8 * 2 ** len(levels) < len(values):
        # In strides of the level below, the variance goes from 0 or 2 to 8.
        bell = np.exp(-(taps**2) / (2 * (6 if len(levels) > 1 else 8)))
        padded = _with_margins(levels[-1])
        levels.append(
            scipy.ndimage.correlate1d(padded, bell / bell.sum(), axis=0, mode="constant")[::2]
        )
    return frozen(np.concatenate(levels)), frozen(np.cumsum([0, *map(len, levels)]))


def _with_margins(values: np.ndarray) -> np.ndarray:
    margin = np.zeros((MARGIN, values.shape[1]))
    return np.concatenate([margin, values, margin])
