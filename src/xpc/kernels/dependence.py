"""Mutual information between columns, by AND and popcount, and the trees that it gives."""

from typing import NamedTuple

import numpy as np

from xpc._jit import helper, inlined, kernel, loop
from xpc.kernels.lanes import LANES, add_shifted, aligned, splat, tally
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
    largest, whole = 1.0 if len(weights) == 0 else 0.0, True
    for row in range(min(count, len(weights))):
        largest, whole = max(largest, weights[row]), whole and weights[row] == np.rint(weights[row])
    scale = 1.0 if whole and largest < 2**30 else (2**_WEIGHT_DIGITS - 1) / largest
    places = 1
    while 2**places <= largest * scale + 0.5:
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
    base, joint, ones = _c_log_c(table, weight) - pool.spread[column], pool.joint[0], totals[low]
    for at in range(len(others)):
        other = np.uint64(others[at])
        first, end = np.uint64(plane_start[other]), np.uint64(plane_start[other + ONE])
        if high - low == 1 and end - first == 1:
            both = joint[np.uint64(pool.plane_at[first])]
            only_other = totals[first] - both
            cells = (_c_log_c(table, both) + _c_log_c(table, ones - both)) + (
                _c_log_c(table, only_other) + _c_log_c(table, zeros - only_other)
            )
        else:
            planes = plane_start[other], plane_start[other + ONE]
            cells = _many_valued_cells(pool, low, high, planes[0], planes[1], zeros, table)
        gains[at] = cells + base - pool.spread[other]


@loop
def _many_valued_cells(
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
    gains, best, best_parent = np.empty(size), np.full(size, -np.inf), np.full(size, -1)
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
        chosen, top = 0, -np.inf
        for at in range(count):
            if gains[at] > best[at]:
                best[at], best_parent[at] = gains[at], slot
            if best[at] > top:
                chosen, top = at, best[at]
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
    pool: Pool, plane_start: np.ndarray, columns: np.ndarray, table: np.ndarray, matrix: np.ndarray
) -> None:
    """Add each pair's mutual information to the lower triangle of `matrix`."""
    left = _varying(pool, columns)
    gains, scale = np.empty(len(left)), 1 / pool.size[1]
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
