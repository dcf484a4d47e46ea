"""A Gaussian for each component, on the lattices of a block of columns.

With no variance under 1 in any direction, the density at whole points sums to 1 within 1e-8 a
column, and so do all its marginals and conditionals.
"""

from functools import cached_property

import numpy as np

from xpc.kernels.gaussian.gaussians import add_gaussians, draw_gaussians, infer_gaussians
from xpc.kernels.rows.packing import frozen, on_cache_lines
from xpc.kernels.vector.lanes import LANES

MAX_BLOCK = 24
# A Gaussian keeps this many standard deviations between its mean and each end of a lattice.
_CLEARANCE = 5.7
Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, components and weights
_NOTHING = np.empty((0, 0, 0))


class Gaussians:
    """`roots` are the Cholesky factors of the covariances."""

    def __init__(self, means: np.ndarray, roots: np.ndarray) -> None:
        self.means = frozen(means.astype(np.float32), np.float64)
        self.roots = roots.astype(np.float32)
        inverse = np.linalg.inv(self.roots.astype(float))
        self.precisions = frozen(inverse.mT @ inverse)
        (count, size), diagonal = means.shape, np.diagonal(inverse, axis1=1, axis2=2)
        self._centre = frozen(np.rint(self.means.mean(axis=0)))
        offsets = self.means - self._centre
        linear = np.matvec(self.precisions, offsets)
        constant = np.log(diagonal / np.sqrt(2 * np.pi)).sum(axis=1)
        constant -= np.vecdot(linear, offsets) / 2
        square = (self.precisions * (np.eye(size) / 2 - 1))[:, np.tri(size, dtype=bool)]
        lines = np.column_stack([constant, linear, square])
        lines = lines[np.arange(count + -count % LANES) % count].reshape(-1, LANES, lines.shape[1])
        self._packed = frozen(on_cache_lines(lines.mT.shape, lines.mT).reshape(len(lines), -1))

    @classmethod
    def within(cls, steps: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> "Gaussians":
        """The nearest Gaussians that lattices of so many steps can hold."""
        means = means.clip(_CLEARANCE * 1.5, steps - 1 - _CLEARANCE * 1.5)
        margin = np.minimum(means, steps - 1 - means) / _CLEARANCE
        spreads = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2).clip(0) + 1)
        scales = np.minimum(1, np.sqrt(margin**2 - 1) / spreads)
        covariances, unit = covariances * scales[:, :, None] * scales[:, None], np.eye(len(steps))
        narrow = np.trace(np.linalg.inv(covariances + 0.01 * unit), axis1=1, axis2=2)
        narrow = (narrow > 0.98) | (narrow < 0)
        variances, axes = np.linalg.eigh(covariances[narrow])
        covariances[narrow] = axes * np.maximum(variances, 1)[:, None] @ axes.mT
        return cls(means, np.linalg.cholesky(covariances))

    @cached_property
    def covariances(self) -> np.ndarray:
        roots = self.roots.astype(float)
        return roots @ roots.mT

    def fit_within(self, steps: np.ndarray) -> bool:
        """Whether `within` could have given them, but for rounding."""
        covariances = self.covariances
        reach = 0.97 * _CLEARANCE * np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        is_inside = (self.means >= reach) & (self.means + reach <= steps - 1)
        return bool(is_inside.all() and np.linalg.eigvalsh(covariances).min() > 0.85)

    def add_logs(self, x: np.ndarray, logs: np.ndarray) -> None:
        """Add the log-probability of each row of steps in each component."""
        add_gaussians(self._packed, self._centre, x, logs)

    def infer(self, x: np.ndarray, pairs: Pairs) -> np.ndarray:
        """The (2, columns, pairs) means and variances of the missing values."""
        found = np.empty((2, x.shape[1], len(pairs[0])))
        infer_gaussians(self.precisions, self.means, x, *pairs, found, _NOTHING)
        return found

    def add_moments(self, x: np.ndarray, pairs: Pairs, moments: np.ndarray) -> None:
        """Add to the lower triangles of the moments of the row and 1, inferring missing cells."""
        infer_gaussians(self.precisions, self.means, x, *pairs, _NOTHING, moments)

    def draw(self, x: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The rows with their missing values drawn."""
        drawn, noise, chances = x.copy(), rng.standard_normal(x.shape), rng.random(x.shape)
        draw_gaussians(self.precisions, self.means, frozen(components), noise, chances, drawn)
        return drawn

    def moments(self, masses: np.ndarray) -> np.ndarray:
        """Those of `add_moments`, for so many rows from each component."""
        ones = np.pad(self.means, ((0, 0), (0, 1)), constant_values=1)
        second = ones[:, :, None] * ones[:, None]
        second[:, :-1, :-1] += self.covariances
        return np.tril(second) * masses[:, None, None]


def central(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The masses, means and scatter matrices in lower triangles of moments."""
    masses = moments[:, -1, -1]
    means = moments[:, -1, :-1] / np.maximum(masses, 1e-300)[:, None]
    second = moments[:, :-1, :-1] + np.tril(moments[:, :-1, :-1], -1).mT
    return masses, means, second - masses[:, None, None] * means[:, :, None] * means[:, None]
