"""How far a row lies from the others: the mean distance to the nearest centre of random sets.

A small set seldom holds an outlier, so it cannot learn them, as a flexible model would. Sets of 8
centres, in standard deviations, find clusters of outliers. Sets of 32 and 128 find holes in the
data: once in shares of each column's range, and once with the linear relations taken out.
"""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from xpc._runtime.parallel import one_blas_thread
from xpc.circuit.evaluate import blocks
from xpc.schema import stored

SETS, FEW_SETS = 32, 8
_SMALL, _LARGE, _JOINED = 8, 32, 4  # large sets also count in fours
_APART, _LEAST_KEPT = 5, 0.9  # in quartile distances of the logarithm; a share of the rows
_RANGE = (0.001, 0.999)
_NEIGHBOURS, _NEIGHBOURS_AMONG = 3, 4000
_MOST_AXES, _RIDGE = 256, 0.01  # principal axes, and the share of the mean variance added to each
_FARTHEST = 1e6  # spreads
_BLOCK_ROWS = 256


@dataclass(frozen=True, eq=False)
class Remoteness:
    """Of points: (rows, axes) floats. Each centre is the mean of three different rows."""

    standard: np.ndarray  # (3, axes): the mean, the standard deviation and the range
    small_sets: np.ndarray  # (sets, size, axes), in standard deviations
    large_sets: np.ndarray  # in ranges
    whitening: np.ndarray  # (2, directions, axes): principal axes, and the steps along them
    white_sets: np.ndarray
    units: np.ndarray  # for each kind of set, from the median distance to the 99th percentile

    @classmethod
    def learn(
        cls,
        points: np.ndarray,
        tame: np.ndarray,
        is_label: np.ndarray,
        rng: np.random.Generator,
        sets: int,
    ) -> "Remoteness":
        """`tame` are the points without wild values, which must not set the scale."""
        size = np.abs(tame).max(axis=0) + 1e-300  # so that squares stay finite
        tame = tame / size
        spreads = size * [tame.std(axis=0), np.ptp(np.quantile(tame, _RANGE, axis=0), axis=0)]
        # A rare label must not be stretched.
        spreads = np.where(is_label | (spreads < 1e-15 * size + 1e-300), size.clip(1), spreads)
        standard = np.vstack([size * tame.mean(axis=0), spreads])
        points = points[:_NEIGHBOURS_AMONG]
        scores = _standardised(points, standard, 1)
        with one_blas_thread():
            # Rows that stand apart by small sets are kept out of the others: a large set would
            # hold one of a cluster, and then hide the rest.
            first = scores[_drawn_sets(len(scores), _SMALL, rng)]
            logs = np.log(_nearest(first, scores).mean(axis=0))
            median, upper = np.quantile(logs, [0.5, 0.75])
            limit = max(median + _APART * (upper - median), np.quantile(logs, _LEAST_KEPT))
            is_usual = logs <= limit
            small = _centres(scores[is_usual], _SMALL, rng)
            large = _centres(_standardised(points[is_usual], standard, 2), _LARGE, rng)
            whitening = _whitening(scores[is_usual])
            white = _centres(_whitened(scores[is_usual], whitening), _LARGE, rng)
        found = cls(standard, small[:sets], large[:sets], whitening, white[:sets], np.ones(3))
        middles, fars = np.quantile(found._views(points), [0.5, 0.99], axis=1)
        return replace(found, units=np.maximum(fars - middles, 0.05 * middles))

    def distances(self, points: np.ndarray) -> np.ndarray:
        """The sum of each point's three distances, in their units."""
        return (1 / self.units) @ self._views(points)

    def _views(self, points: np.ndarray) -> np.ndarray:
        found = np.empty((3, len(points)))
        with one_blas_thread():
            for block in blocks(len(points), _BLOCK_ROWS * SETS // len(self.small_sets)):
                scores, shares = (_standardised(points[block], self.standard, k) for k in (1, 2))
                found[0, block] = _nearest(self.small_sets, scores).mean(axis=0)
                found[1, block] = _mean_distance(self.large_sets, shares)
                found[2, block] = _mean_distance(self.white_sets, _whitened(scores, self.whitening))
        return found

    def require_width(self, width: int) -> None:
        """Check arrays that come from a file."""
        for sets in (self.small_sets, self.large_sets, self.white_sets):
            fits = sets.ndim == 3 and sets.shape[::2] in ((SETS, width), (FEW_SETS, width))
            stored.require(fits, "detector")
        stored.require((self.standard.shape, self.units.shape) == ((3, width), (3,)), "detector")
        stored.require(self.whitening.ndim == 3 and self.whitening.shape[::2] == (2, width), "axes")
        stored.require(min(self.standard[1:].min(), self.units.min()) > 0, "detector")


def _standardised(points: np.ndarray, standard: np.ndarray, spread: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        scores = ((points - standard[0]) / standard[spread]).astype(np.float32)
    return scores.clip(-_FARTHEST, _FARTHEST, out=scores)


def _drawn_sets(rows: int, size: int, rng: np.random.Generator) -> np.ndarray:
    return np.array([rng.choice(rows, min(size, max(1, rows // 4)), False) for _ in range(SETS)])


def _nearest(sets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The (sets, rows) distances to the nearest centre."""
    centres = sets.reshape(-1, sets.shape[2])
    terms = np.column_stack([-2 * centres, (centres**2).sum(axis=1)])
    squares = terms @ np.vstack([scores.T, np.ones(len(scores), np.float32)])
    least = squares.reshape(*sets.shape[:2], -1).min(axis=1)
    # Rounding must not decide among rows that coincide with a centre.
    return np.sqrt((least + (scores**2).sum(axis=1)).clip(1e-5))


def _mean_distance(sets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    nearest = _nearest(sets, scores)
    return nearest.mean(axis=0) + nearest.reshape(-1, _JOINED, len(scores)).min(axis=1).mean(axis=0)


def _whitening(scores: np.ndarray) -> np.ndarray:
    """What shrinks each principal axis to the spread of those that have next to none."""
    off = (scores - scores.mean(axis=0)).astype(float)
    _, lengths, axes = randomized_svd(off, min(_MOST_AXES, *off.shape), n_iter=1, random_state=0)
    ridge = _RIDGE * (off**2).sum() / off.shape[1] + 1e-9
    return np.array([axes, (np.sqrt(ridge / (lengths**2 + ridge)) - 1)[:, None] * axes], np.float32)


def _whitened(scores: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return scores + scores @ whitening[0].T @ whitening[1]


def _centres(scores: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """For random rows, the mean of their nearest different rows, so that no row is kept."""
    drawn = _drawn_sets(len(scores), size, rng)
    chosen, back = np.unique(drawn, return_inverse=True)
    others = scores[np.unique(scores @ rng.random(scores.shape[1]), return_index=True)[1]]
    squares = (others**2).sum(axis=1) - 2 * scores[chosen] @ others.T
    count = min(_NEIGHBOURS, len(others))
    nearest = np.argpartition(squares, count - 1, axis=1)[:, :count]
    return others[nearest].mean(axis=1)[back.reshape(drawn.shape)]
