"""How far a row lies from the others, in three views of it.

Two take the mean distance to the nearest centre in small random sets: in columns of one spread,
and in normal scores. Such a set seldom holds an outlier, so it cannot learn them, as a flexible
model would. The third is the Mahalanobis distance, which sees rows that break a linear relation.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.utils.extmath import randomized_svd

from xpc._runtime.parallel import one_blas_thread
from xpc.circuit.evaluate import blocks
from xpc.schema import stored
from xpc.schema.entities import LEAST_HOLDERS

# Sets, and centres in each. Small sets find clusters of outliers. Joined in fours, they find holes.
_SETS, _SET_SIZE, _JOINED = 48, 32, 4
_FIRST_SETS, _FIRST_SIZE = 64, 8
_APART, _LEAST_KEPT = 5, 0.9  # in quartile distances of the logarithm; a share of the rows
_VIEW_WEIGHTS = np.array([2.0, 1.0, 2.0])
_LEVELS = np.linspace(-2.7, 2.7, 28)  # the normal scores whose quantiles are kept
_MOST_AXES, _RIDGE = 256, 0.01  # principal axes, and the share of the mean variance added to each
_NEIGHBOURS_AMONG = 4000
_FARTHEST = 1e6  # spreads
_BLOCK_FLOATS = 1 << 19


@dataclass(frozen=True, eq=False)
class Remoteness:
    """Of points: (rows, axes) floats. Each centre is the mean of five different rows."""

    standard: np.ndarray  # (2, axes): the middle and the spread
    quantiles: np.ndarray  # (2, axes, levels): standardised values, and their normal scores
    centres: np.ndarray  # (sets, size, axes), standardised
    principal: np.ndarray  # (1 + directions, axes): the mean, then unit vectors
    variances: np.ndarray  # along those directions, then along any other
    units: np.ndarray  # (2, views): the median distance, and from there to the 99th percentile

    @classmethod
    def learn(
        cls, points: np.ndarray, tame: np.ndarray, is_label: np.ndarray, rng: np.random.Generator
    ) -> "Remoteness":
        """`tame` are the points without wild values, which must not set the scale."""
        middle = np.median(tame, axis=0)
        spread = np.abs(tame / len(tame) - middle / len(tame)).sum(axis=0)
        # A rare label must not be stretched.
        standard = np.array([middle, np.where(is_label | (spread < 1e-300), 1, spread)])
        scores = _standardised(points, standard)
        with one_blas_thread():
            # Rows that stand apart by very small sets are kept out of the rest: a large set would
            # hold one of a cluster, and then hide the others.
            first = scores[_drawn_sets(len(scores), _FIRST_SETS, _FIRST_SIZE, rng)]
            logs = np.log(
                np.concatenate([_nearest(first, scores[b]).mean(0) for b in _rows(scores)])
            )
            median, upper = np.quantile(logs, [0.5, 0.75])
            bound = max(median + _APART * (upper - median), np.quantile(logs, _LEAST_KEPT))
            usual = scores[logs <= bound][:_NEIGHBOURS_AMONG]
            parts = _quantiles(scores), _centres(usual, rng), *_principal(usual)
        unscaled = cls(standard, *parts, np.array([[0.0] * 3, [1.0] * 3]))
        middles, fars = np.quantile(
            unscaled._views(points[:_NEIGHBOURS_AMONG]), [0.5, 0.99], axis=1
        )
        units = np.maximum(fars - middles, 0.05 * middles + 1e-3)
        return replace(unscaled, units=np.array([middles, units]))

    def distances(self, points: np.ndarray) -> np.ndarray:
        """The sum of each point's views, in their units. It is positive."""
        return (_VIEW_WEIGHTS / self.units[1]) @ self._views(points)

    def _views(self, points: np.ndarray) -> np.ndarray:
        found, (mean, *directions) = np.empty((3, len(points))), self.principal
        gains = 1 / self.variances[:-1] - 1 / self.variances[-1]
        with one_blas_thread():
            for block in _rows(points):
                scores = _standardised(points[block], self.standard)
                found[0, block] = _mean_distance(self.centres, scores)
                found[1, block] = _mean_distance(self._normal_centres, self._normal(scores))
                off = (scores - mean).astype(float)
                squares = (off**2).sum(axis=1) / self.variances[-1]
                squares += (off @ np.array(directions).T) ** 2 @ gains
                found[2, block] = np.sqrt(squares.clip(1e-6))
        return found

    def _normal(self, scores: np.ndarray) -> np.ndarray:
        columns = zip(scores.T, *self.quantiles, strict=True)
        return np.array([np.interp(*column) for column in columns], np.float32).T

    @cached_property
    def _normal_centres(self) -> np.ndarray:
        return self._normal(np.concatenate(self.centres)).reshape(self.centres.shape)

    def require_width(self, width: int) -> None:
        """Check arrays that come from a file."""
        shapes = [array.shape for array in vars(self).values()]
        size, directions = self.centres.shape[1:2], len(self.variances)
        wanted = [(2, width), (2, width, len(_LEVELS)), (_SETS, *size, width), (directions, width)]
        stored.require(shapes == [*wanted, (directions,), (2, 3)], "detector")
        positive = np.concatenate([self.standard[1], self.variances, self.units[1]])
        stored.require(self.centres.size and directions > 1 and positive.min() > 0, "detector")


def _rows(points: np.ndarray) -> list[slice]:
    return list(blocks(len(points), max(64, _BLOCK_FLOATS // (_SETS * _SET_SIZE))))


def _standardised(points: np.ndarray, standard: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        scores = np.nan_to_num((points - standard[0]) / standard[1])
    return scores.clip(-_FARTHEST, _FARTHEST).astype(np.float32)


def _drawn_sets(rows: int, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    return np.array([rng.choice(rows, min(size, max(1, rows // 8)), False) for _ in range(count)])


def _nearest(sets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The (sets, rows) distances to the nearest centre."""
    centres = sets.reshape(-1, sets.shape[2])
    terms = np.column_stack([-2 * centres, (centres**2).sum(axis=1)])
    squares = terms @ np.vstack([scores.T, np.ones(len(scores), np.float32)])
    least = squares.reshape(*sets.shape[:2], -1).min(axis=1)
    # Rounding must not decide among rows that coincide with a centre.
    return np.sqrt((least + (scores**2).sum(axis=1)).clip(1e-3))


def _mean_distance(sets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    nearest = _nearest(sets, scores)
    return nearest.mean(axis=0) + nearest.reshape(-1, _JOINED, len(scores)).min(axis=1).mean(axis=0)


def _centres(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For random rows, the mean of their nearest different rows, so that no row is kept."""
    drawn = _drawn_sets(len(scores), _SETS, _SET_SIZE, rng)
    chosen, back = np.unique(drawn, return_inverse=True)
    others = scores[np.unique(scores @ rng.random(scores.shape[1]), return_index=True)[1]]
    squares = (others**2).sum(axis=1) - 2 * scores[chosen] @ others.T
    count = min(LEAST_HOLDERS, len(others))
    nearest = np.argpartition(squares, count - 1, axis=1)[:, :count]
    return others[nearest].mean(axis=1)[back.reshape(drawn.shape)]


def _quantiles(scores: np.ndarray) -> np.ndarray:
    """Tied values share the normal score of their middle rank."""
    found, count = [], len(scores)
    for column in np.sort(scores, axis=0).T:
        values = column[(ndtr(_LEVELS) * count).astype(int)]
        ranks = np.searchsorted(column, values) + np.searchsorted(column, values, "right")
        found.append([values, ndtri((ranks + 1) / (2 * count + 2))])
    return np.array(found).swapaxes(0, 1)


def _principal(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = scores.mean(axis=0, dtype=float)
    off = (scores - mean) / np.sqrt(len(scores))
    _, lengths, directions = randomized_svd(
        off, min(_MOST_AXES, *off.shape), n_iter=1, random_state=0
    )
    total, others = (off**2).sum(), max(1, off.shape[1] - len(lengths))
    variances = np.append(lengths**2, max(0, total - lengths @ lengths) / others)
    return np.vstack([mean, directions]), variances + _RIDGE * total / off.shape[1] + 1e-9
