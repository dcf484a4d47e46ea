"""Counts of the rows that pairs of columns share, by AND and popcount."""

from typing import NamedTuple

import numpy as np

from xpc._jit import helper, inlined
from xpc.kernels.lanes import (
    LANES,
    add_shifted,
    aligned,
    splat,
    tally,
)
from xpc.kernels.packing import ONE, frozen
from xpc.kernels.planes import NONE, present, words_for
from xpc.kernels.simd import popcount

_counts = np.arange(1 << 16, dtype=np.float64)
# c log c for the counts that most cells hold. It is an argument, as a global would be copied
# into every cached kernel.
C_LOG_C = frozen(_counts * np.log(np.maximum(_counts, 1)))
# Weights that are not small whole numbers are rounded to this many binary digits. They only
# choose a tree's shape; its tables get the exact weights.
_WEIGHT_DIGITS = 20


class Pool(NamedTuple):
    """The columns not yet taken, with their planes kept together for counting against one.

    If every column is binary, the columns left and the places keep the same order.
    """

    planes: np.ndarray  # (vectors, words, LANES)
    digits: np.ndarray  # (binary digits, words): the rows whose weight has that digit
    plane_at: np.ndarray  # by plane of the table: its place here
    owner: np.ndarray  # by place: the plane of the table
    ones: np.ndarray  # by place: the weight of its rows
    inverses: np.ndarray  # (2, places): 1 over the weight of its rows, and of the other rows
    totals: np.ndarray  # by plane of the table: the weight of its rows
    spread: np.ndarray  # by column: the sum of c log c over its values
    seen: np.ndarray  # by column: the number of values that occur
    varying: np.ndarray  # the columns in which more than one value occurs
    size: np.ndarray  # the places in use, the weight of all rows, and the varying columns
    taken: np.ndarray  # (planes of a column, words): the planes of the column last taken
    joint: np.ndarray  # (planes of a column, places): their counts with each place
    masks: np.ndarray  # scratch, by word
    offsets: np.ndarray  # scratch, by word


@inlined
def c_log_c(table: np.ndarray, count: int) -> float:
    return table[np.uint64(count)] if count < len(table) else count * np.log(count)


@helper
def _weight_digits(count: int, weights: np.ndarray) -> np.ndarray:
    words = words_for(count)
    heaviest, whole = 1.0 if len(weights) == 0 else 0.0, True
    for row in range(min(count, len(weights))):
        heaviest, whole = (
            max(heaviest, weights[row]),
            whole and weights[row] == np.rint(weights[row]),
        )
    # The heaviest row weighs `top`. Its reciprocal could overflow, so weights are divided by it.
    top = heaviest if whole and heaviest < 2**30 else 2.0**_WEIGHT_DIGITS - 1
    places = 1
    while 2**places <= top:
        places += 1
    digits = np.zeros((places, words), np.uint64)
    for word in range(words if len(weights) == 0 else 0):
        digits[0, word] = present(count, word)
    for row in range(min(count, len(weights))):
        rounded = np.uint64(weights[row] / heaviest * top + 0.5)
        for place in range(places):
            digits[place, row >> 6] |= (rounded >> np.uint64(place) & ONE) << np.uint64(row & 63)
    return digits


@inlined
def _count_against(
    planes: np.ndarray,
    stride: int,
    step: int,
    places: int,
    mask: np.ndarray,
    pool: Pool,
    out: np.ndarray,
) -> None:
    """The weight of the rows that each plane shares with `mask`.

    Words are `stride` apart in `planes`, and vectors of LANES planes `step` apart.
    """
    masks, offsets = pool.masks, pool.offsets
    for at in range(-(-places // LANES) * LANES):
        out[at] = 0
    for digit in range(len(pool.digits)):
        used = 0
        for word in range(len(mask)):
            masks[used], offsets[used] = mask[word] & pool.digits[digit, word], word * stride
            used += masks[used] != 0
        for vector in range(-(-places // LANES)):
            counts = splat(0)
            for at in range(used):
                counts = tally(counts, planes, vector * step + offsets[at], masks[at])
            add_shifted(out, vector * LANES, counts, digit)


@helper
def open_pool(
    planes: np.ndarray,
    count: int,
    weights: np.ndarray,
    plane_start: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
) -> Pool:
    """A pool of those of `columns` that vary in the rows of `planes`."""
    words, width = words_for(count), planes.shape[1]
    widest = 1
    for column in columns:
        widest = max(widest, plane_start[column + 1] - plane_start[column])
    pool = Pool(
        aligned(words * width, np.uint64).reshape((width // LANES, words, LANES)),
        _weight_digits(count, weights),
        np.empty(width, np.int64),
        np.empty(width, np.int64),
        aligned(width, np.int64),
        aligned(2 * width, np.float64).reshape((2, width)),
        np.empty(width, np.int64),
        np.empty(len(plane_start)),
        np.empty(len(plane_start), np.int64),
        np.empty(len(plane_start), np.int64),
        np.zeros(3, np.int64),
        np.empty((widest, words), np.uint64),
        aligned(widest * width, np.int64).reshape((widest, width)),
        np.empty(words + 1, np.uint64),
        np.empty(words + 1, np.int64),
    )
    for word in range(words):
        pool.taken[0, word] = ~NONE
        for digit in range(len(pool.digits)):
            pool.size[1] += popcount(pool.digits[digit, word]) << digit
    _count_against(planes, width, LANES, plane_start[-1], pool.taken[0], pool, pool.totals)
    places = 0
    for column in columns:
        zeros, spread, seen = pool.size[1], 0.0, 0
        for plane in range(plane_start[column], plane_start[column + 1]):
            zeros -= pool.totals[plane]
            spread += c_log_c(table, pool.totals[plane])
            seen += pool.totals[plane] > 0
        pool.spread[column], pool.seen[column] = spread + c_log_c(table, zeros), seen + (zeros > 0)
        pool.varying[pool.size[2]] = column
        pool.size[2] += pool.seen[column] > 1
        for plane in range(plane_start[column], plane_start[column + 1]):
            if pool.seen[column] > 1 and pool.totals[plane] > 0:
                pool.plane_at[plane], pool.owner[places] = places, plane
                ones = pool.ones[places] = pool.totals[plane]
                pool.inverses[0, places] = 1 / ones
                pool.inverses[1, places] = 1 / (pool.size[1] - ones)
                places += 1
    pool.size[0] = places
    for vector in range(-(-places // LANES)):
        owners = pool.owner[vector * LANES : min(places, (vector + 1) * LANES)]
        for word in range(words):
            for lane in range(len(owners)):
                pool.planes[vector, word, lane] = planes[word, np.uint64(owners[lane])]
    return pool


@inlined
def take_column(pool: Pool, low: int, high: int, counts: bool) -> None:
    """Remove the column of planes `low` to `high`; if it `counts`, against those left."""
    words, totals = pool.planes.shape[1], pool.totals
    for plane in range(low, high):
        if totals[plane] > 0:
            place, last = pool.plane_at[plane], pool.size[0] - 1
            freed = pool.planes[place // LANES, :, place % LANES]
            moved = pool.planes[last // LANES, :, last % LANES]
            for word in range(words):
                pool.taken[plane - low, word], freed[word] = freed[word], moved[word]
            pool.owner[place], pool.size[0] = pool.owner[last], last
            pool.plane_at[pool.owner[last]] = place
            pool.ones[place] = pool.ones[last]
            for side in range(2):
                pool.inverses[side, place] = pool.inverses[side, last]
    for plane in range(low, high):
        if counts and totals[plane] > 0:
            mask, joint = pool.taken[plane - low], pool.joint[plane - low]
            _count_against(pool.planes, LANES, words * LANES, pool.size[0], mask, pool, joint)
