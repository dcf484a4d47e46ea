"""Weighted points of Gaussians within a box, by Genz's sequential conditioning."""

import math

import numpy as np

from xpc._runtime.jit import kernel, loop
from xpc.kernels.chance import mix, uniform
from xpc.kernels.signatures import Floats, Floats2D, Floats3D, Ints, Ints2D, Writable

SCORES_PER_UNIT = 400  # entries of the table of normal scores, for each unit of sqrt(-2 log p)
_FARTHEST = 9.0  # standard deviations


@loop
def _tail(z: float) -> float:
    return math.erfc(abs(z) * 0.5**0.5) / 2 if abs(z) < _FARTHEST else 0.0


@loop
def _score(tail: float, scores: np.ndarray) -> float:
    place = min(math.sqrt(-2 * math.log(max(tail, 1e-300))) * SCORES_PER_UNIT, len(scores) - 2)
    return scores[int(place)] + (scores[int(place) + 1] - scores[int(place)]) * (place - int(place))


@loop
def _factorise(covariance: np.ndarray, order: np.ndarray, depth: int, root: np.ndarray) -> None:
    for a in range(depth):
        for b in range(a + 1):
            # Sheppard's correction: rounding a continuous Gaussian adds a twelfth.
            rest = covariance[order[a], order[b]] - (a == b) / 12
            for c in range(b):
                rest -= root[a, c] * root[b, c]
            root[a, b] = math.sqrt(rest) if a == b else rest / root[b, b]


@kernel
def place_points(
    means: Floats2D,
    covariances: Floats3D,
    tables: Floats3D,
    cuts: Floats,
    levels: Floats,
    side_start: Ints,
    orders: Ints2D,
    depths: Ints,
    counts: Ints,
    strides: Floats,
    scores: Floats,
    seed: int,
    is_last_free: bool,
    weights: Writable[Floats],
    points: Writable[Floats2D],
) -> None:
    """Two runs of `counts` points for each component, through the first `depths` of its `orders`.

    A side has `levels` up to its `cuts`, of which the last is infinite. A component weighs a step
    by tables[0] + tables[1] * level. A free last side gives its mean and variance as the first two
    lines of `points`. If that has a further line for each side, all of them are drawn.
    """
    width, at = means.shape[1], 0
    root, noise, shifts = np.empty((width, width)), np.empty(width), np.empty(width)
    tails, masses, is_drawn = np.empty(len(cuts)), np.empty(len(cuts)), len(points) == width + 2
    for k in range(len(means)):
        order, depth, count = orders[k], depths[k], counts[k]
        _factorise(covariances[k], order, depth if count else 0, root)
        for i in range(2 * count):
            if i % count == 0:
                key = mix(seed, int(means[k, 0] * 2**30) + k + i)
                for a in range(depth):
                    shifts[a] = uniform(key, a)
            weight = 0.5 / count
            for a in range(depth):
                j, mean, scale = order[a], means[k, order[a]], root[a, a]
                for b in range(a):
                    mean += root[a, b] * noise[b]
                if is_last_free and a == depth - 1:
                    points[0, at], points[1, at] = mean, scale**2 + 1 / 12
                    break
                first, total, low, below = side_start[j], 0.0, -np.inf, 0.0
                for p in range(first, side_start[j + 1]):
                    high = (cuts[p] - mean) / scale
                    tails[p] = above = _tail(high)
                    share = 1 - below - above if low < 0 < high else abs(above - below)
                    masses[p] = share * (tables[0, k, j] + tables[1, k, j] * levels[p])
                    total, low, below = total + masses[p], high, above
                weight *= total
                if a == depth - 1 and not is_drawn:
                    break
                level = (shifts[a] + (i % count) * (strides[a] if a else 1)) / (1 if a else count)
                level = abs(2 * (level - math.floor(level)) - 1) if a else level
                level, p = level * total, first
                while p < side_start[j + 1] - 1 and level >= masses[p]:
                    level, p = level - masses[p], p + 1
                level /= tables[0, k, j] + tables[1, k, j] * levels[p] + 1e-300
                start, below = (cuts[p - 1], tails[p - 1]) if p > first else (-np.inf, 0.0)
                tail = below - level if start >= mean else below + level
                z = _score(min(tail, 1 - tail), scores) * (1 if start >= mean or tail > 0.5 else -1)
                x = min(max(mean + scale * z, start + 1e-6), cuts[p] - 1e-6)
                noise[a] = (x - mean) / scale
                if is_drawn:
                    points[2 + j, at] = x
            weights[at], at = weight, at + 1
