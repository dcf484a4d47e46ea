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
    """The columns not yet taken, with their planes kept together for counting against one."""

    planes: np.ndarray  # (vectors, words, LANES)
    digits: np.ndarray  # (binary digits, words): the rows whose weight has that digit
    plane_at: np.ndarray  # by plane of the table: its place here
    owner: np.ndarray  # by place: the plane of the table
    totals: np.ndarray  # by plane of the table: the weight of its rows
    spread: np.ndarray  # by column: the sum of c log c over its values
    seen: np.ndarray  # by column: the number of values that occur
    size: np.ndarray  # the number of places in use, and the weight of all rows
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


@loop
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
        np.empty(width, np.int64),
        np.empty(len(plane_start)),
        np.empty(len(plane_start), np.int64),
        np.zeros(2, np.int64),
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
        for plane in range(plane_start[column], plane_start[column + 1]):
            if pool.seen[column] > 1 and pool.totals[plane] > 0:
                pool.plane_at[plane], pool.owner[places] = places, plane
                places += 1
    pool.size[0] = places
    for vector in range(-(-places // LANES)):
        owners = pool.owner[vector * LANES : min(places, (vector + 1) * LANES)]
        for word in range(words):
            for lane in range(len(owners)):
                pool.planes[vector, word, lane] = planes[word, np.uint64(owners[lane])]
    return pool


@loop
def take_column(
    pool: Pool,
    plane_start: np.ndarray,
    column: int,
    others: np.ndarray,
    table: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Remove a column, and write its mutual information with `others`, times the rows' weight."""
    low, high = plane_start[column], plane_start[column + 1]
    words, weight, totals = pool.planes.shape[1], pool.size[1], pool.totals
    for plane in range(low, high):
        if totals[plane] > 0:
            place, last = pool.plane_at[plane], pool.size[0] - 1
            freed = pool.planes[place // LANES, :, place % LANES]
            moved = pool.planes[last // LANES, :, last % LANES]
            for word in range(words):
                pool.taken[plane - low, word], freed[word] = freed[word], moved[word]
            pool.owner[place], pool.size[0] = pool.owner[last], last
            pool.plane_at[pool.owner[last]] = place
    zeros = weight
    for plane in range(low, high):
        zeros -= totals[plane]
        if totals[plane] > 0:
            mask, joint = pool.taken[plane - low], pool.joint[plane - low]
            _count_against(pool.planes, LANES, words * LANES, pool.size[0], mask, pool, joint)
    base = _c_log_c(table, weight) - pool.spread[column]
    if len(pool.taken) == 1 and weight < len(table):
        _binary_gains(pool, others, totals[low], zeros, base, table, gains)
        return
    for at in range(len(others)):
        first, end = plane_start[others[at]], plane_start[others[at] + 1]
        cells = _pair_cells(pool, low, high, first, end, zeros, table)
        gains[at] = cells + base - pool.spread[others[at]]


@loop
def _binary_gains(
    pool: Pool,
    others: np.ndarray,
    ones: int,
    zeros: int,
    base: float,
    table: np.ndarray,
    gains: np.ndarray,
) -> None:
    """With one plane for each column, `others` are in the order of the places."""
    joint, owner, totals, spread = pool.joint[0], pool.owner, pool.totals, pool.spread
    for at in range(len(others)):
        both = joint[at]
        only_other = totals[np.uint64(owner[at])] - both
        with_one = table[np.uint64(both)] + table[np.uint64(ones - both)]
        with_zero = table[np.uint64(only_other)] + table[np.uint64(zeros - only_other)]
        gains[at] = (with_one + with_zero) + (base - spread[np.uint64(others[at])])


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


@helper
def _varying(pool: Pool, columns: np.ndarray) -> np.ndarray:
    varying, count = np.empty(len(columns), np.int64), 0
    for column in columns:
        varying[count] = column
        count += pool.seen[column] > 1
    return varying[:count]


@loop
def _offer_parent(slot: int, gains: np.ndarray, best: np.ndarray, best_parent: np.ndarray) -> int:
    """Let `slot` be the parent wherever it is better, and return the place with the best link."""
    for at in range(len(gains)):
        best_parent[at] = slot if gains[at] > best[at] else best_parent[at]
        best[at] = max(gains[at], best[at])
    best[len(gains)] = -np.inf
    tops = splat(-np.inf)
    for at in range(0, len(gains), LANES):
        tops = maximum(tops, load(best, at))
    top = largest(tops)
    for at in range(0, len(gains), LANES):
        found = above(load(best, at) - top, -1e-300)
        if found:
            return at + lowest_bit(found)
    return 0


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
    left = _varying(pool, columns)
    count, size = len(left), len(left)
    gains, best, best_parent = np.empty(size), np.full(size + LANES, -np.inf), np.full(size, -1)
    chosen = 0
    for slot in range(size):
        order[slot], parents[slot] = left[chosen], best_parent[chosen]
        count -= 1
        left[chosen], best[chosen], best_parent[chosen] = (
            left[count],
            best[count],
            best_parent[count],
        )
        take_column(pool, plane_start, order[slot], left[:count], table, gains)
        chosen = _offer_parent(slot, gains[:count], best, best_parent)
    # Constant columns have no information to offer. They follow one another, which keeps each
    # table as sure as the rows allow.
    previous = -1
    for column in columns:
        if pool.seen[column] <= 1:
            order[size], parents[size] = column, previous
            previous = size
            size += 1


@helper
def add_information(
    pool: Pool,
    plane_start: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
    scale: float,
    matrix: np.ndarray,
) -> None:
    """Add each pair's gain, times `scale`, to the lower triangle of `matrix`."""
    left = _varying(pool, columns)
    gains = np.empty(len(left))
    for count in range(len(left) - 1, 0, -1):
        take_column(pool, plane_start, left[count], left[:count], table, gains)
        line = matrix[left[count]]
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
