"""Mutual information between columns, by AND and popcount, and the trees that it gives."""

from typing import NamedTuple

import numpy as np

from xpc._jit import helper, inlined, kernel, loop
from xpc.kernels.lanes import (
    LANES,
    above,
    add_shifted,
    aligned,
    largest,
    load,
    log_or_more,
    maximum,
    splat,
    tally,
)
from xpc.kernels.packing import ONE, frozen
from xpc.kernels.planes import NONE, present, words_for
from xpc.kernels.simd import lowest_bit, popcount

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
def _c_log_c(table: np.ndarray, count: int) -> float:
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
    scale = 1.0 if whole and heaviest < 2**30 else (2**_WEIGHT_DIGITS - 1) / heaviest
    places = 1
    while 2**places <= heaviest * scale + 0.5:
        places += 1
    digits = np.zeros((places, words), np.uint64)
    for word in range(words if len(weights) == 0 else 0):
        digits[0, word] = present(count, word)
    for row in range(min(count, len(weights))):
        rounded = np.uint64(weights[row] * scale + 0.5)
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
            spread += _c_log_c(table, pool.totals[plane])
            seen += pool.totals[plane] > 0
        pool.spread[column], pool.seen[column] = spread + _c_log_c(table, zeros), seen + (zeros > 0)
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
def _take_column(pool: Pool, low: int, high: int, counts: bool) -> None:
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


@loop
def _find_gains(
    pool: Pool,
    plane_start: np.ndarray,
    column: int,
    others: np.ndarray,
    table: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Write the mutual information of the column just taken with `others`, times the weight."""
    low, high = plane_start[column], plane_start[column + 1]
    zeros = weight = pool.size[1]
    for plane in range(low, high):
        zeros -= pool.totals[plane]
    base = _c_log_c(table, weight) - pool.spread[column]
    if len(pool.taken) == 1 and weight < len(table):
        joint, totals, spread, ones = pool.joint[0], pool.ones, pool.spread, weight - zeros
        for at in range(len(others)):
            both, only_other = joint[at], totals[at] - joint[at]
            with_one = table[np.uint64(both)] + table[np.uint64(ones - both)]
            with_zero = table[np.uint64(only_other)] + table[np.uint64(zeros - only_other)]
            gains[at] = (with_one + with_zero) + (base - spread[np.uint64(others[at])])
        return
    for at in range(len(others)):
        first, end = plane_start[others[at]], plane_start[others[at] + 1]
        cells = _pair_cells(pool, low, high, first, end, zeros, table)
        gains[at] = cells + base - pool.spread[others[at]]


@inlined
def _pair_cells(
    pool: Pool, low: int, high: int, first: int, end: int, zeros: int, table: np.ndarray
) -> float:
    """The sum of c log c over a pair's table. Value 0 has no plane: its cells are what is left."""
    cells, totals = 0.0, pool.totals
    for other in range(first, end):
        left = totals[other]
        for plane in range(low, high):
            if totals[other] > 0 and totals[plane] > 0:
                left -= pool.joint[plane - low, pool.plane_at[other]]
        cells += _c_log_c(table, left)
        zeros -= left
    for plane in range(low, high):
        left = totals[plane]
        for other in range(first, end):
            if totals[other] > 0 and totals[plane] > 0:
                both = pool.joint[plane - low, pool.plane_at[other]]
                cells += _c_log_c(table, both)
                left -= both
        cells += _c_log_c(table, left)
    return cells + _c_log_c(table, zeros)


@inlined
def _offer_binary_parent(
    pool: Pool,
    slot: int,
    column: int,
    ones: int,
    others: np.ndarray,
    table: np.ndarray,
    best: np.ndarray,
    best_parent: np.ndarray,
) -> None:
    """Let `slot` be the parent wherever it is better.

    A pair's gain is at most its chi-squared, cell by cell, which rules out most pairs without a
    table. That is loose where two rare columns meet, so their cell gets a rough logarithm.
    """
    joint, totals, weight = pool.joint[0], pool.ones, pool.size[1]
    base, share = _c_log_c(table, weight) - pool.spread[column], ones / weight
    per_one, per_zero = weight / ones, weight / (weight - ones)
    for first in range(0, len(others), LANES):
        met, per_other = load(joint, first), load(pool.inverses[0], first)
        excess, per_rest = met - load(totals, first) * share, load(pool.inverses[1], first)
        square, per_met = excess * excess, per_other * per_one
        slack = square * per_met + excess - met * log_or_more(met * per_met)
        bound = square * (per_other + per_rest) * (per_one + per_zero) - maximum(slack, 0.0)
        hopeful = above(bound - load(best, first), 0.0) & present(len(others) - first, 0)
        while hopeful:
            at = np.uint64(first + lowest_bit(hopeful))
            hopeful &= hopeful - ONE
            both, only_other = joint[at], totals[at] - joint[at]
            with_one = _c_log_c(table, both) + _c_log_c(table, ones - both)
            with_zero = _c_log_c(table, only_other) + _c_log_c(table, weight - ones - only_other)
            gain = (with_one + with_zero) + (base - pool.spread[np.uint64(others[at])])
            best_parent[at] = slot if gain > best[at] else best_parent[at]
            best[at] = max(gain, best[at])


@inlined
def _first_largest(best: np.ndarray, count: int) -> int:
    """The place of the largest of `count` items, which are followed by a vector of -inf."""
    tops = splat(-np.inf)
    for at in range(0, count, LANES):
        tops = maximum(tops, load(best, at))
    top = largest(tops)
    for at in range(0, count, LANES):
        found = above(load(best, at) - top, -1e-300)
        if found:
            return at + lowest_bit(found)
    return 0


@loop
def _span_varying(
    pool: Pool,
    plane_start: np.ndarray,
    table: np.ndarray,
    gains: np.ndarray,
    best: np.ndarray,
    best_parent: np.ndarray,
    order: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Prim's algorithm. `best` starts as -inf, with a vector to spare, and `best_parent` as -1."""
    left, count, chosen = pool.varying, pool.size[2], 0
    for slot in range(pool.size[2]):
        column, count = left[chosen], count - 1
        order[slot], parents[slot] = column, best_parent[chosen]
        left[chosen], best_parent[chosen] = left[count], best_parent[count]
        best[chosen], best[count] = best[count], -np.inf
        _take_column(pool, plane_start[column], plane_start[column + 1], True)
        if len(pool.taken) == 1:
            ones = pool.totals[plane_start[column]]
            _offer_binary_parent(pool, slot, column, ones, left[:count], table, best, best_parent)
        else:
            _find_gains(pool, plane_start, column, left[:count], table, gains)
            for at in range(count):
                best_parent[at] = slot if gains[at] > best[at] else best_parent[at]
                best[at] = max(gains[at], best[at])
        chosen = _first_largest(best, count)


@helper
def span_columns(
    pool: Pool,
    plane_start: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
    order: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Write the Chow-Liu tree, by Prim's algorithm. Pairs are counted as it goes: no matrix."""
    size = pool.size[2]
    gains, best, best_parent = np.empty(size), np.full(size + LANES, -np.inf), np.full(size, -1)
    _span_varying(pool, plane_start, table, gains, best, best_parent, order, parents)
    # Constant columns have no information to offer. They follow one another, which keeps each
    # table as sure as the rows allow.
    previous = -1
    for column in columns:
        if pool.seen[column] <= 1:
            order[size], parents[size] = column, previous
            previous = size
            size += 1


@loop
def add_information(
    pool: Pool,
    plane_start: np.ndarray,
    table: np.ndarray,
    scale: float,
    share: tuple[int, int],
    gains: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """Add each pair's gain, times `scale`, to the lower triangle of `matrix`.

    A `share` of (i, n) takes only every nth line from line i. `gains` is scratch.
    """
    left = pool.varying[: pool.size[2]]
    for count in range(len(left) - 1, 0, -1):
        column, is_wanted = left[count], left[count] % share[1] == share[0]
        _take_column(pool, plane_start[column], plane_start[column + 1], is_wanted)
        if is_wanted:
            _find_gains(pool, plane_start, column, left[:count], table, gains)
            line = matrix[column]
            for at in range(count):
                line[np.uint64(left[at])] += gains[at] * scale


@loop
def _between(matrix: np.ndarray, a: int, b: int) -> float:
    return matrix[max(a, b), min(a, b)]


@kernel
def span_matrix(matrix: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The maximum spanning tree of `columns` from the first: an order, and parent positions."""
    order, parents, best = columns.copy(), np.full(len(columns), -1), np.full(len(columns), -np.inf)
    for slot in range(len(columns) - 1):
        chosen = slot + 1
        for at in range(slot + 1, len(columns)):
            gain = _between(matrix, order[slot], order[at])
            if gain > best[at]:
                best[at], parents[at] = gain, slot
            if best[at] > best[chosen]:
                chosen = at
        order[slot + 1], order[chosen] = order[chosen], order[slot + 1]
        parents[slot + 1], parents[chosen] = parents[chosen], parents[slot + 1]
        best[chosen] = best[slot + 1]
    return order, parents


@kernel
def order_greedily(
    matrix: np.ndarray, cardinalities: np.ndarray, block_length: int, wanted: int
) -> np.ndarray:
    """The first `wanted` or so columns of the XPC paper's greedy ordering (section 4.4).

    A block starts with the column that has the most information with all the others, and goes
    on with its best partners. Only binary columns share a block.
    """
    size = len(cardinalities)
    sums, free = np.zeros(size), cardinalities > 1
    for a in range(size):
        for b in range(a):
            sums[a] += matrix[a, b]
            sums[b] += matrix[a, b]
    order, count = np.empty(size, np.int64), 0
    while count < wanted:
        leader = -1
        for place in range(block_length):
            chosen, top = -1, -np.inf
            for column in range(size):
                merit = sums[column] if place == 0 else _between(matrix, leader, column)
                if free[column] and (place == 0 or cardinalities[column] == 2) and merit > top:
                    chosen, top = column, merit
            if chosen < 0:
                break
            order[count], free[chosen] = chosen, False
            leader = chosen if place == 0 else leader
            count += 1
            if cardinalities[chosen] > 2:
                break
        if leader < 0:
            break
    return order[:count]
