"""Gaussians by their precision matrices, for rows in which NaN marks a missing value.

In that form a missing value costs only the factorisation of the missing values' own block.
"""

import math
from typing import Any

import numpy as np

from xpc._runtime.jit import inlined, kernel, loop
from xpc.kernels.signatures import Floats, Floats2D, Floats3D, Ints, Writable
from xpc.kernels.vector.lanes import LANES, aligned, load, log, splat
from xpc.kernels.vector.vectors import store

_HALF_LOG_TAU = math.log(2 * math.pi) / 2
_ROWS = 64  # whose results stay in the cache while every component passes


@inlined
def _part_columns(row: np.ndarray, order: np.ndarray) -> int:
    """List the observed columns, then the missing, each ascending; return the number observed."""
    observed = 0
    for column in range(len(row)):
        order[observed] = column
        observed += row[column] == row[column]
    at = observed
    for column in range(len(row) if observed < len(row) else 0):
        order[at] = column
        at += row[column] != row[column]
    return observed


@inlined
def _triangle(a: int, b: int) -> int:
    """The place of a vector in a lower triangle, for a >= b."""
    return (((a * (a + 1)) >> 1) + b) * LANES


@kernel
def add_gaussians(packed: Floats2D, centre: Floats, x: Floats2D, logs: Writable[Floats2D]) -> None:
    """Add each row's log-density in each component. Each lane is a component.

    A log-density is a quadratic in `x - centre`. A line of `packed` has vectors for its constant,
    its linear terms, and the lower triangle of the others. A missing cell counts as 0 at first.
    """
    count, size = x.shape
    # Rows go in pairs, which share each load.
    offsets, found = np.zeros((count + 1, size)), aligned(2 * LANES, np.float64)
    orders, observed = np.empty((count, size + 1), np.int64), np.empty(count, np.int64)
    for row in range(count):
        observed[row] = _part_columns(x[row], orders[row])
        for a in orders[row, : observed[row]]:
            offsets[row, a] = x[row, a] - centre[a]
    scratch = aligned(3 * size**2 * LANES, np.float64).reshape((3, -1))
    for start in range(0, count, _ROWS):
        for group in range(len(packed)):
            rows = start, min(count, start + _ROWS)
            _add_group(packed[group], offsets, orders, observed, rows, found, scratch, logs, group)


@loop
def _add_group(
    line: np.ndarray,
    offsets: np.ndarray,
    orders: np.ndarray,
    observed: np.ndarray,
    rows: tuple[int, int],
    found: np.ndarray,
    scratch: np.ndarray,
    logs: np.ndarray,
    group: int,
) -> None:
    size = offsets.shape[1]
    for pair in range(rows[0], rows[1], 2):
        one, other, at = offsets[pair], offsets[pair + 1], (1 + size) * LANES
        store(found, 0, load(line, 0))
        store(found, LANES, load(line, 0))
        for a in range(size):
            first = second = load(line, (1 + a) * LANES)
            for b in range(a + 1):
                term = load(line, at)
                first, second, at = first + term * one[b], second + term * other[b], at + LANES
            store(found, 0, load(found, 0) + first * one[a])
            store(found, LANES, load(found, LANES) + second * other[a])
        for row in range(pair, min(pair + 2, rows[1])):
            density, at = load(found, (row - pair) * LANES), row * logs.shape[1] + group * LANES
            if 0 < observed[row] < size:
                density = density + _gain_of_missing(
                    line, offsets[row], orders[row], observed[row], scratch
                )
            if observed[row]:
                store(logs, at, load(logs, at) + density)


@inlined
def _gain_of_missing(
    line: np.ndarray, offsets: np.ndarray, order: np.ndarray, observed: int, scratch: np.ndarray
) -> Any:
    """The log of the integral over the missing values, less the log-density with them at 0."""
    size, pulls, factors, scaled = len(offsets), scratch[0], scratch[1], scratch[2]
    terms, determinant, gain = line[(1 + size) * LANES :], splat(1.0), splat(0.0)
    # L D L' of the missing values' precisions, with 1 / D on the diagonal of `factors`.
    for a in range(size - observed):
        column = order[observed + a]
        pull = load(line, (1 + column) * LANES)
        for b in range(size):
            pull = pull + load(terms, _triangle(max(column, b), min(column, b))) * offsets[b]
        for b in range(a + 1):
            rest = load(terms, _triangle(column, order[observed + b])) * (-1.0 if b < a else -2.0)
            for c in range(b):
                rest = rest - load(factors, _triangle(a, c)) * load(scaled, _triangle(b, c))
            if b < a:
                factor = rest * load(factors, _triangle(b, b))
                store(scaled, _triangle(a, b), rest)
                pull = pull - factor * load(pulls, b * LANES)
            else:
                factor, determinant = 1.0 / rest, determinant * rest
                gain = gain + pull * pull * factor
            store(factors, _triangle(a, b), factor)
        store(pulls, a * LANES, pull)
    return (gain - log(determinant)) * 0.5 + (size - observed) * _HALF_LOG_TAU


@loop
def _condition(
    precision: np.ndarray,
    mean: np.ndarray,
    row: np.ndarray,
    order: np.ndarray,
    factor: np.ndarray,
    filled: np.ndarray,
) -> int:
    """Fill the row's missing values with their means, and return the number of the observed.

    `factor` gets a lower triangle F such that F'F is the covariance of the missing values.
    """
    observed = _part_columns(row, order)
    missing = len(row) - observed
    for column in range(len(row)):
        filled[column] = row[column] - mean[column] if row[column] == row[column] else 0.0
    # The last line of `factor` is spare: it takes the pull of the observed, solved forward.
    pulls = factor[-1]
    for a in range(missing):
        line, pull = precision[order[observed + a]], 0.0
        for column in range(len(row)):
            pull += line[column] * filled[column]
        for b in range(a + 1):
            rest = line[order[observed + b]]
            for c in range(b):
                rest -= factor[a, c] * factor[b, c]
            factor[a, b] = rest * factor[b, b] if b < a else 1 / np.sqrt(rest)
            pull -= factor[a, b] * pulls[b] if b < a else 0.0
        pulls[a] = pull * factor[a, a]
    for a in range(missing):
        for b in range(a):
            rest = 0.0
            for c in range(b, a):
                rest -= factor[a, c] * factor[c, b]
            factor[a, b] = rest * factor[a, a]
        for b in range(a + 1):
            filled[order[observed + b]] -= factor[a, b] * pulls[a]
    for column in range(len(row)):
        filled[column] += mean[column]
    return observed


@kernel
def infer_gaussians(
    precisions: Floats3D,
    means: Floats2D,
    x: Floats2D,
    rows: Ints,
    components: Ints,
    weights: Floats,
    posteriors: Writable[Floats3D],
    moments: Writable[Floats3D],
) -> None:
    """For each pair of a row and a component, infer the missing values. Either result may be empty.

    `posteriors` is (2, columns, pairs) for the means and variances. `moments` gains each
    component's weighted sum of v v', where v is the row and then 1.
    """
    size = x.shape[1]
    order, factor = np.empty(size + 1, np.int64), np.empty((size + 1, size))
    filled = np.ones(size + 1)
    for pair in range(len(rows)):
        at, weight = components[pair], weights[pair]
        observed = _condition(precisions[at], means[at], x[rows[pair]], order, factor, filled)
        for a in range(size - observed):
            for b in range(0 if len(moments) else a, a + 1):
                covariance = 0.0
                for c in range(a, size - observed):
                    covariance += factor[c, a] * factor[c, b]
                if len(moments):
                    moments[at, order[observed + a], order[observed + b]] += weight * covariance
                else:
                    posteriors[0, order[observed + a], pair] = filled[order[observed + a]]
                    posteriors[1, order[observed + a], pair] = covariance
        for a in range(size + 1 if len(moments) else 0):
            line, weighted = moments[at, a], weight * filled[a]
            for b in range(a + 1):
                line[b] += weighted * filled[b]


@kernel
def draw_gaussians(
    precisions: Floats3D,
    means: Floats2D,
    components: Ints,
    noise: Writable[Floats2D],
    chances: Writable[Floats2D],
    x: Writable[Floats2D],
) -> None:
    """Fill each row's missing values with whole numbers, one after another, from its component.

    A Gaussian on whole numbers is one of variance 1 about a point that is normal with the rest of
    the variance. `noise` is normal and `chances` uniform, both shaped as `x`.
    """
    size = x.shape[1]
    order, factor = np.empty(size + 1, np.int64), np.empty((size + 1, size))
    filled = np.empty(size)
    for row in range(len(x)):
        at = components[row]
        observed = _condition(precisions[at], means[at], x[row], order, factor, filled)
        for a in range(size - observed - 1, -1, -1):
            column, spread = order[observed + a], factor[a, a]
            point = filled[column] + np.sqrt(max(spread**2 - 1, 0.0)) * noise[row, column]
            drawn = np.rint(point) - 6
            mass, ratio = np.exp(-((drawn - point) ** 2) / 2), np.exp(point - drawn - 0.5)
            chance = chances[row, column] * math.sqrt(2 * math.pi) - mass
            while chance > 0 and drawn < point + 6:
                drawn, mass, ratio = drawn + 1, mass * ratio, ratio / math.e
                chance -= mass
            x[row, column] = drawn
            for b in range(a):
                filled[order[observed + b]] += factor[a, b] / spread * (drawn - filled[column])
