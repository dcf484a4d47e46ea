"""One block's Gaussians within the sides of a box.

Two sides are integrated by the trapezoid rule, and more by Genz's quasi-random points.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from xpc.circuit.leaves.functions import Functions
from xpc.kernels.gaussian.boxes import SCORES_PER_UNIT, place_points
from xpc.kernels.rows.packing import frozen

TOLERANCE = 0.02  # one mixture's relative standard error, which only rare events come near
# Points: at first for each component, and at least in all; the most in all; to draw a row from.
_USUAL_POINTS, _FEWEST_POINTS, MAX_POINTS, _POINTS_PER_ROW = 16, 1024, 1 << 16, 3
_SPACING, _REACH = 1.15, 5.9  # of the trapezoid rule, in the integrand's scale: an error of 1e-6
# The roots of primes leave no pattern between the columns of the points.
_STRIDES = frozen(np.sqrt([0, *(n for n in range(2, 99) if all(n % d for d in range(2, n)))]))


class Side(NamedTuple):
    """Functions of one column, with what each component's table makes of them."""

    functions: Functions
    off_lattice: np.ndarray  # (components, functions) expectations
    on_lattice: np.ndarray  # (components,) probabilities

    def at(self, owners: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """The one function's expectation under each of some components' (2, nodes) Gaussians."""
        positions, weights = np.arange(len(owners)), self.on_lattice[owners]
        found = self.functions.under_gaussians(moments, weights, positions, len(owners))
        return np.asarray(found[:, 0] + self.off_lattice[owners, 0])


class Nodes(NamedTuple):
    """Weighted Gaussians of one column, grouped by the component that they make up."""

    owners: np.ndarray
    weights: np.ndarray
    moments: np.ndarray  # (2, nodes): means and variances


@cache
def _scores() -> np.ndarray:
    roots = np.arange(10 * SCORES_PER_UNIT) / SCORES_PER_UNIT
    return frozen(-scipy.special.ndtri(np.exp(-(roots**2) / 2).clip(0, 0.9)))


class BlockBox:
    """`shares` are the components' weights. With `is_asked`, the caller weighs the last side."""

    def __init__(
        self,
        means: np.ndarray,
        covariances: np.ndarray,
        sides: list[Side],
        shares: np.ndarray,
        is_asked: bool,
    ) -> None:
        self.means, self.covariances, self.sides, self.shares = means, covariances, sides, shares
        self.every, self.is_asked, self.error = np.arange(len(means)), is_asked, 0.0
        self.alone, self.doubts = np.ones((2, *means.shape))
        for k, side in enumerate(sides[: len(sides) - is_asked]):
            self.alone[:, k] = side.at(self.every, self._moments(k))
            cut = self.alone[:, k] - side.off_lattice[:, 0]
            most = side.functions.pieces[1].max() * side.on_lattice
            self.doubts[:, k] = np.minimum(cut, most - cut)
        # Dependence matters only where a side cuts through a component that has some weight.
        self.bounds = shares * self.alone.min(axis=1)
        has_weight = self.bounds > 1e-10 * (shares @ self.alone.prod(axis=1))
        self.is_linked = (self.doubts > 1e-7 * self.alone) & has_weight[:, None]
        self.is_linked[:, -1] |= is_asked
        self.is_joint = self.is_linked.sum(axis=1) > 1
        self.usual_points = max(_FEWEST_POINTS, _USUAL_POINTS * int(self.is_joint.sum()))

    def _moments(self, k: int) -> np.ndarray:
        return np.array([self.means[:, k], self.covariances[:, k, k]])

    def masses(self) -> np.ndarray:
        """Each component's probability of the box."""
        masses, is_joint = self.alone.prod(axis=1), self.is_joint
        if not is_joint.any():
            return masses
        if len(self.sides) == 2:
            owners, weights, moments = self._trapezoid()
            found = np.bincount(owners, weights * self.sides[1].at(owners, moments), len(masses))
            return np.where(is_joint, found, masses)
        total = self.usual_points
        while True:
            counts = self._counts(total)
            runs = np.arange(2 * len(counts)).repeat(counts.repeat(2))
            halves = np.bincount(runs, self._points(counts)[0], 2 * len(counts)).reshape(-1, 2)
            masses = np.where(is_joint, halves.sum(axis=1), masses)
            spread = np.linalg.norm(self.shares * (halves[:, 0] - halves[:, 1]))
            self.error = float(spread / (self.shares @ masses + 1e-300))
            if self.error <= TOLERANCE or total >= MAX_POINTS:
                return masses
            total *= 4

    def nodes(self) -> Nodes:
        """The last side's column, weighed by the others."""
        plain = np.flatnonzero(~self.is_joint & (self.bounds > 0))
        parts = [Nodes(plain, self.alone[plain].prod(axis=1), self._moments(-1)[:, plain])]
        if self.is_joint.any() and len(self.sides) == 2:
            parts.append(self._trapezoid())
        elif self.is_joint.any():
            counts = self._counts(4 * self.usual_points)
            parts.append(Nodes(self.every.repeat(2 * counts), *self._points(counts)))
        return Nodes(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def draws(self, rows: np.ndarray, rng: np.random.Generator) -> Nodes:
        """Weighted (sides, points) steps, enough to draw so many rows from each component."""
        counts = (rows * _POINTS_PER_ROW // 2 + _USUAL_POINTS) * (rows > 0)
        weights, points = self._points(counts, int(rng.integers(2**62)))
        return Nodes(self.every.repeat(2 * counts), weights, np.rint(points[2:]).astype(np.int64))

    def _trapezoid(self) -> Nodes:
        """Given a shared factor the two columns are independent, and smooth in that factor."""
        chosen = np.flatnonzero(self.is_joint)
        variances = np.diagonal(self.covariances[chosen], axis1=1, axis2=2).T
        slopes = self.covariances[chosen, 0, 1] / np.sqrt(variances.prod(axis=0))
        shared = np.abs(slopes)
        spacings = _SPACING / np.sqrt(1 + 2 * shared / (1 - shared))
        reach = (_REACH / spacings).astype(int)
        parents = np.arange(len(chosen)).repeat(2 * reach + 1)
        middles = np.cumsum(2 * reach + 1) - reach - 1
        factors = (np.arange(len(parents)) - middles[parents]) * spacings[parents]
        loadings = np.sqrt(variances * shared) * [np.ones(len(chosen)), np.sign(slopes)]
        owners, noise = chosen[parents], (variances * (1 - shared))[:, parents]
        first, second = np.stack([self.means[owners].T + loadings[:, parents] * factors, noise], 1)
        weights = spacings[parents] * np.exp(-(factors**2) / 2) / np.sqrt(2 * np.pi)
        return Nodes(owners, weights * self.sides[0].at(owners, first), second)

    def _counts(self, total: int) -> np.ndarray:
        """The points of one run, by how far dependence could move each component's mass."""
        second_doubts = np.sort(self.doubts, axis=1)[:, -2]
        room = np.minimum(self.bounds, self.shares * second_doubts).clip(0) ** 0.5
        return ((total / 2 * room / (room.sum() + 1e-300)).astype(np.int64) + 1) * self.is_joint

    def _points(self, counts: np.ndarray, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """With a seed, every side is drawn. Tight sides go first, which evens the weights."""
        is_linked, sides = self.is_linked | (seed is not None), self.sides
        keys = np.where(is_linked, self.alone, np.inf)
        keys[:, -1] += 1e300 * self.is_asked
        pieces = [side.functions.pieces for side in sides[: len(sides) - self.is_asked]]
        tables = [[side.off_lattice[:, 0] for side in sides], [side.on_lattice for side in sides]]
        (cuts, levels), weights = np.hstack(pieces), np.empty(2 * counts.sum())
        points = np.empty((2 + len(sides) * (seed is not None), len(weights)))
        place_points(
            frozen(self.means),
            frozen(self.covariances),
            frozen(np.array(tables).mT),
            frozen(cuts),
            frozen(levels),
            frozen(np.cumsum([0, *(each.shape[1] for each in pieces)])),
            frozen(keys.argsort(axis=1)),
            frozen(is_linked.sum(axis=1)),
            frozen(counts),
            _STRIDES,
            _scores(),
            seed or 0,
            self.is_asked,
            weights,
            points,
        )
        return weights * np.where(is_linked, 1, self.alone).prod(axis=1).repeat(2 * counts), points
