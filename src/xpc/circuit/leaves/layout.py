"""Where the parameters of a mixture lie, and rows in that layout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpc.kernels.rows.packing import frozen
from xpc.schema.column import Column


class Points(NamedTuple):
    """Rows as a mixture sees them."""

    entries: np.ndarray  # (rows, scope) positions in a component's tables; -1 for a missing value
    steps: tuple[np.ndarray, ...]  # by block, (rows, its columns); NaN if missing or an atom

    def take(self, which: np.ndarray | slice) -> "Points":
        """The rows at a slice or positions."""
        return Points(frozen(self.entries[which]), tuple(frozen(x[which]) for x in self.steps))


class Layout:
    """Each column has a table with an entry for each fine code, but one for a whole lattice.

    `block_of` numbers the Gaussian block of each column that has a lattice, and is -1 for others.
    """

    def __init__(self, columns: Sequence[Column], scope: np.ndarray, block_of: np.ndarray) -> None:
        self.columns, self.scope, self.block_of = columns, scope, block_of
        nestings = [columns[j].nesting for j in scope]
        self.steps = np.array([nesting.steps for nesting in nestings])
        self._merged = np.maximum(self.steps - 1, 0)
        self.sizes = np.array([len(nesting.codes) for nesting in nestings]) - self._merged
        self.starts = np.append(0, np.cumsum(self.sizes))
        self.blocks = [np.flatnonzero(block_of == block) for block in range(block_of.max() + 1)]
        self.place_of = {j: at for at, j in enumerate(scope.tolist())}

    def points(self, fine: np.ndarray) -> Points:
        """From the (rows, scope) fine codes."""
        entries = np.where(fine < 0, -1, self.starts[:-1] + np.maximum(fine - self._merged, 0))
        steps = np.where((fine >= 0) & (fine < self.steps), fine, np.nan)
        return Points(
            frozen(entries, np.int32), tuple(frozen(steps[:, block]) for block in self.blocks)
        )

    def fine_codes(self, points: Points) -> np.ndarray:
        """The inverse of `points`, for rows without missing values."""
        fine = points.entries - self.starts[:-1] + self._merged
        for block, x in zip(self.blocks, points.steps, strict=True):
            steps = self.steps[block]
            fine[:, block] = np.where(fine[:, block] < steps, x.clip(0, steps - 1), fine[:, block])
        return fine

    def off_lattice(self, at: int) -> slice:
        """The entries of a column that stand for one fine code each."""
        return slice(self.starts[at] + (self.steps[at] > 0), self.starts[at + 1])

    def normalised(self, tables: np.ndarray) -> np.ndarray:
        """The (components, entries) tables, each scaled to sum to 1."""
        totals = np.add.reduceat(tables, self.starts[:-1], axis=1)
        return tables / np.repeat(totals, self.sizes, axis=1)

    def split(self, statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Views of the components' masses, their tables' counts, and each block's moments."""
        count = len(statistics) // self.statistics_of_one
        sizes = [1, self.starts[-1], *((len(block) + 1) ** 2 for block in self.blocks)]
        masses, tables, *moments = np.split(statistics, count * np.cumsum(sizes[:-1]))
        shapes = ((count, len(block) + 1, -1) for block in self.blocks)
        return masses, tables.reshape(count, -1), list(map(np.reshape, moments, shapes))

    @property
    def statistics_of_one(self) -> int:
        return 1 + int(self.starts[-1]) + sum((len(block) + 1) ** 2 for block in self.blocks)
