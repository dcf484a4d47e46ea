"""Sets of a numeric column's values, and the parts into which its pieces cut them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy

from xpc.schema.column import Selection


class Parts(NamedTuple):
    """Stretches that each lie within one piece or tail, and points, whose ends are equal."""

    owners: np.ndarray
    masses: np.ndarray
    near: np.ndarray  # the lower end; in a tail, the end nearer to the pieces
    far: np.ndarray
    reach: np.ndarray  # in a tail, the scale of what lies beyond `near`, with its sign; else 0

    def ratios(self) -> np.ndarray:
        """The root of the share of a tail beyond `near` that lies beyond `far` too."""
        reach = np.abs(self.reach) + (self.reach == 0)
        return reach / (reach + np.abs(self.far - self.near))

    def means(self, whole: bool) -> np.ndarray:
        """The mean position in each."""
        ratios = self.ratios()
        x = np.where(self.reach == 0, self.near / 2 + self.far / 2, self.near)
        x += self.reach * ((1 - ratios) / (1 + ratios))
        if whole:
            tails = Parts(*(field[self.reach != 0] for field in self))
            x[self.reach != 0] += np.sign(tails.reach) * _rounding_shift(tails)
        return x


def _rounding_shift(parts: Parts) -> np.ndarray:
    """How much further out the mean of a stretch of tail lies once its values are rounded."""
    # The shift falls as 1 / reach, so beyond a million it is lost in the error of the sums.
    near = np.clip(np.abs(parts.reach), 1, 1e6)
    far = near + np.minimum(np.abs(parts.far - parts.near), 1e12).clip(1)
    sums = scipy.special.zeta(2, near) - scipy.special.zeta(2, far) - (1 / near - 1 / far)
    shift = near**2 * sums / (1 - (near / far) ** 2) - 0.5
    return np.where(np.abs(parts.reach) < 1e4, shift, 0.0)


@dataclass(frozen=True, eq=False)
class Ranges(Selection):
    """A set of positions. Among whole numbers, a cut goes with what lies above it."""

    column: Any
    cuts: np.ndarray  # (m,) sorted
    at: np.ndarray  # (m,) whether each cut is selected
    between: np.ndarray  # (m + 1,) whether each stretch around the cuts is
    # The values that were named at some cuts, where a float may not hold them.
    named: dict[float, Any] = field(default_factory=dict)

    def just_above(self, x: np.ndarray) -> np.ndarray:
        return self.between[np.searchsorted(self.cuts, x, side="right")]

    def contains(self, positions: np.ndarray) -> np.ndarray:
        found = np.searchsorted(self.cuts, positions, side="right")
        is_cut = np.append(np.nan, self.cuts)[found] == positions
        is_selected = np.where(is_cut, np.append(False, self.at)[found], self.between[found])
        return is_selected & ~np.isnan(positions)

    def __and__(self, other: "Ranges") -> "Ranges":
        cuts = np.union1d(self.cuts, other.cuts)
        starts = np.append(-np.inf, cuts)
        at = self.contains(cuts) & other.contains(cuts)
        between = self.just_above(starts) & other.just_above(starts)
        return Ranges(self.column, cuts, at, between, self.named | other.named)

    def __invert__(self) -> "Ranges":
        return Ranges(self.column, self.cuts, ~self.at, ~self.between, self.named)

    @property
    def is_empty(self) -> bool:
        return not (self.at.any() or self.between.any())

    def shares(self, density: bool = False) -> np.ndarray:
        parts = self.column.parts(self, density)
        return np.bincount(parts.owners, parts.masses, self.column.cardinality).astype(float)
