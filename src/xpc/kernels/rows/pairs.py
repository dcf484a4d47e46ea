"""Counts of the rows that pairs of columns share, by AND and popcount or by adding rows."""

from typing import NamedTuple

import numpy as np
from numba import types

from xpc._runtime.jit import helper, inlined, loop
from xpc.kernels.rows.packing import NONE, ONE, frozen
from xpc.kernels.rows.planes import present, words_for
from xpc.kernels.rows.row_sums import (
    MOST_WORDS,
    STRIP,
    cut_strips,
    list_word,
    place_in_sums,
    sum_rows,
)
from xpc.kernels.vector.lanes import LANES, aligned
from xpc.kernels.vector.simd import HAS_VECTOR_POPCOUNT, popcount
from xpc.kernels.vector.vectors import Vector, loader, popcounts, splatter, store

load_words, splat_word = loader(Vector(types.uint64, LANES)), splatter(Vector(types.uint64, LANES))
# In cycles: to AND and count a word, to list a row, to add a strip of it, and to read a sum.
_WORD_COST = 0.2 if HAS_VECTOR_POPCOUNT else 0.7
_ROW_COST, _STRIP_COST, _SUM_COST = 4.0, 1.6, 2.5
_counts = np.arange(1 << 16, dtype=np.float64)
# c log c for the counts that most cells hold. It is an argument, as a global would be copied
# into every cached kernel.
C_LOG_C = frozen(_counts * np.log(np.maximum(_counts, 1)))
# Weights that are not small whole numbers are rounded to this many binary digits. They only
# choose a tree's shape; its tables get the exact weights.
_WEIGHT_DIGITS = 20


class ColumnPool(NamedTuple):
    """The columns not yet taken, with their planes kept together for counting against one.

    If every column is binary, the columns left and the positions keep the same order.
    """

    source: np.ndarray  # (words, planes of the table)
    planes: np.ndarray  # (vectors, words, LANES), by position; unused if rows are added instead
    strips: np.ndarray  # the rows, if they are added: see `row_sums`
    digits: np.ndarray  # (binary digits, words): the rows whose weight has that digit
    plane_at: np.ndarray  # by plane of the table: its position here
    owner: np.ndarray  # by position: the plane of the table
    sum_at: np.ndarray  # by position: its field in `sums`
    ones: np.ndarray  # by position: the weight of its rows
    inverses: np.ndarray  # (3, positions): 1 / weight of its rows, of the others, and their sum
    totals: np.ndarray  # by plane of the table: the weight of its rows
    spread: np.ndarray  # by column: the sum of c log c over its values
    n_values: np.ndarray  # by column: the number of values that occur
    varying: np.ndarray  # the columns in which more than one value occurs
    size: np.ndarray  # positions in use, weight of all rows, varying columns, 1 if rows are added
    joint: np.ndarray  # (planes of the column last taken, positions): their counts
    masks: np.ndarray  # scratch from here on: (2, words)
    offsets: np.ndarray
    carries: np.ndarray
    sums: np.ndarray
    fields: np.ndarray  # `sums` in 16 bits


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
    top = heaviest if whole and heaviest < 2**24 else 2.0**_WEIGHT_DIGITS - 1
    n_digits = 1
    while 2**n_digits <= top:
        n_digits += 1
    digits = np.zeros((n_digits, words), np.uint64)
    for word in range(words if len(weights) == 0 else 0):
        digits[0, word] = present(count, word)
    for row in range(min(count, len(weights))):
        rounded = np.uint64(weights[row] / heaviest * top + 0.5)
        for digit in range(n_digits):
            digits[digit, row >> 6] |= (rounded >> np.uint64(digit) & ONE) << np.uint64(row & 63)
    return digits


@loop
def _count_against(
    planes: np.ndarray, stride: int, step: int, n_used: int, pool: ColumnPool, out: np.ndarray
) -> None:
    """The weight of the rows that each plane shares with `pool.masks[0]`.

    Words are `stride` apart in `planes`, and vectors of LANES planes `step` apart.
    """
    mask, masks, offsets = pool.masks[0], pool.masks[1], pool.offsets[0]
    for digit in range(len(pool.digits)):
        used = np.uint64(0)
        for word in range(len(mask)):
            masks[used], offsets[used] = mask[word] & pool.digits[digit, word], word * stride
            used += np.uint64(masks[used] != 0)
        for vector in range(-(-n_used // LANES)):
            counts = splat_word(0)
            for at in range(used):
                words = load_words(planes, vector * step + offsets[at])
                counts = counts + popcounts(words & masks[at])
            at = vector * LANES
            store(out, at, load_words(out, at) + (counts << digit) if digit else counts)


@loop
def _add_rows_against(pool: ColumnPool, is_mostly_set: bool, out: np.ndarray) -> None:
    """As `_count_against` for the positions in use, from the mask's rows or else the others."""
    mask, flip, n_used = pool.masks[0], ~NONE if is_mostly_set else NONE, pool.size[0]
    for at in range(n_used):
        out[at] = 0
    for digit in range(len(pool.digits)):
        for first in range(0, len(mask), MOST_WORDS):
            count = 0
            for word in range(first, min(len(mask), first + MOST_WORDS)):
                rows = (mask[np.uint64(word)] ^ flip) & pool.digits[digit, np.uint64(word)]
                count = list_word(rows, 64 * word, pool.offsets[0], count)
            sum_rows(pool.strips, pool.offsets, count, pool.carries, pool.sums)
            for at in range(n_used):
                out[at] += np.int64(pool.fields[pool.sum_at[at]]) << digit
    for at in range(n_used if is_mostly_set else 0):
        out[at] = pool.ones[at] - out[at]


@loop
def _choose_positions(
    pool: ColumnPool, plane_start: np.ndarray, columns: np.ndarray, table: np.ndarray
) -> float:
    """Give a position to each plane that varies. Returns the sum of their rarer sides' shares."""
    at, rare, weight = 0, 0.0, pool.size[1]
    for column in columns:
        zeros, spread, found = weight, 0.0, 0
        for plane in range(plane_start[column], plane_start[column + 1]):
            zeros -= pool.totals[plane]
            spread += c_log_c(table, pool.totals[plane])
            found += pool.totals[plane] > 0
        pool.spread[column] = spread + c_log_c(table, zeros)
        pool.n_values[column] = found + (zeros > 0)
        pool.varying[pool.size[2]] = column
        pool.size[2] += pool.n_values[column] > 1
        for plane in range(plane_start[column], plane_start[column + 1]):
            if pool.n_values[column] > 1 and pool.totals[plane] > 0:
                pool.plane_at[plane], pool.owner[at] = at, plane
                pool.sum_at[at] = place_in_sums(plane)
                ones = pool.ones[at] = pool.totals[plane]
                pool.inverses[0, at], pool.inverses[1, at] = 1 / ones, 1 / (weight - ones)
                pool.inverses[2, at] = 1 / ones + 1 / (weight - ones)
                at, rare = at + 1, rare + min(ones, weight - ones) / weight
    pool.size[0] = at
    return rare


@helper
def open_pool(
    bits: np.ndarray,
    rows: np.ndarray,
    planes: np.ndarray,
    weights: np.ndarray,
    plane_start: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
) -> ColumnPool:
    """A pool of those of `columns` that vary in `bits[rows]`, whose `planes` these are."""
    (words, width), strips = planes.shape, -(-bits.shape[1] // STRIP)
    widest, listed = 1, 64 * min(words, MOST_WORDS) + 16
    for column in columns:
        widest = max(widest, plane_start[column + 1] - plane_start[column])
    wholes = aligned((4 + widest) * width, np.int64).reshape((4 + widest, width))
    by_column = np.empty((2, len(plane_start)), np.int64)
    # The planes by position and the strips share their memory, as only one of them is filled.
    scratch = aligned((64 * words + 1) * strips * STRIP, np.uint64)
    sums = aligned(16 * STRIP * strips, np.uint64)
    pool = ColumnPool(
        planes, scratch[: words * width].reshape((width // LANES, words, LANES)),
        scratch.reshape((strips, 64 * words + 1, STRIP)), _weight_digits(len(rows), weights),
        wholes[0], wholes[1], np.empty(width, np.uint64), wholes[2],
        aligned(3 * width, np.float64).reshape((3, width)), wholes[3], np.empty(len(plane_start)),
        by_column[0], by_column[1], np.zeros(4, np.int64), wholes[4:],
        np.empty((2, words), np.uint64), np.empty((2, max(listed, words, width)), np.int64),
        aligned((listed // 8 + 8) * STRIP, np.uint64).reshape((-1, STRIP)), sums,
        sums.view(np.uint16),
    )  # fmt: skip
    _fill_pool(pool, bits, rows, plane_start, columns, table)
    return pool


@loop
def _fill_pool(
    pool: ColumnPool,
    bits: np.ndarray,
    rows: np.ndarray,
    plane_start: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
) -> None:
    words, width = pool.source.shape
    for word in range(words):
        pool.masks[0, word] = ~NONE
        for digit in range(len(pool.digits)):
            pool.size[1] += popcount(pool.digits[digit, word]) << digit
    _count_against(pool.source, width, LANES, plane_start[-1], pool, pool.totals)
    added = len(rows) * _choose_positions(pool, plane_start, columns, table)
    n_used = pool.size[0]
    by_rows = (added + len(rows)) * (_ROW_COST + _STRIP_COST * len(pool.strips))
    by_planes = min(words * n_used, added) * (n_used + LANES) / 2 * _WORD_COST + 3 * words * n_used
    pool.size[3] = by_rows + n_used * width / 2 * _SUM_COST < by_planes
    if pool.size[3]:
        cut_strips(bits, rows, pool.strips)
        for at in range(len(pool.carries)):
            pool.offsets[1, at] = at * STRIP
        return
    for low in range(0, n_used, LANES):
        owners = pool.owner[low : min(n_used, low + LANES)]
        for word in range(words):
            for lane in range(len(owners)):
                pool.planes[low // LANES, word, lane] = pool.source[word, np.uint64(owners[lane])]


@loop
def take_column(pool: ColumnPool, low: int, high: int, counts: bool) -> None:
    """Remove the column of planes `low` to `high`; if it `counts`, against those left."""
    words, totals, adds_rows = len(pool.source), pool.totals, pool.size[3]
    for plane in range(low, high):
        if totals[plane] > 0:
            at, last = pool.plane_at[plane], pool.size[0] - 1
            freed = pool.planes[at // LANES, :, at % LANES]
            moved = pool.planes[last // LANES, :, last % LANES]
            for word in range(0 if adds_rows else words):
                freed[word] = moved[word]
            pool.owner[at], pool.size[0] = pool.owner[last], last
            pool.plane_at[pool.owner[last]] = at
            pool.ones[at], pool.sum_at[at] = pool.ones[last], pool.sum_at[last]
            for side in range(3):
                pool.inverses[side, at] = pool.inverses[side, last]
    for plane in range(low, high if counts else low):
        if totals[plane] > 0:
            for word in range(words):
                pool.masks[0, word] = pool.source[word, np.uint64(plane)]
            joint = pool.joint[plane - low]
            if adds_rows:
                _add_rows_against(pool, 2 * totals[plane] > pool.size[1], joint)
            else:
                _count_against(pool.planes, LANES, words * LANES, pool.size[0], pool, joint)
