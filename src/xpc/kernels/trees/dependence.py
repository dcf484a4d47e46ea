"""Mutual information between columns, and the Chow-Liu trees that it gives."""

import numpy as np

from xpc._runtime.jit import helper, inlined, loop
from xpc.kernels.rows.packing import ONE
from xpc.kernels.rows.pairs import ColumnPool, c_log_c, take_column
from xpc.kernels.rows.planes import present
from xpc.kernels.trees.observed_pairs import observed_information
from xpc.kernels.vector.lanes import LANES, above, largest, load, log_or_more, maximum, splat
from xpc.kernels.vector.simd import lowest_bit


@loop
def _find_gains(
    pool: ColumnPool,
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
    base = c_log_c(table, weight) - pool.spread[column]
    if len(pool.joint) == 1 and weight < len(table):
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
    pool: ColumnPool, low: int, high: int, first: int, end: int, zeros: int, table: np.ndarray
) -> float:
    """The sum of c log c over a pair's table. Value 0 has no plane: its cells are what is left."""
    cells, totals = 0.0, pool.totals
    for other in range(first, end):
        left = totals[other]
        for plane in range(low, high):
            if totals[other] > 0 and totals[plane] > 0:
                left -= pool.joint[plane - low, pool.plane_at[other]]
        cells += c_log_c(table, left)
        zeros -= left
    for plane in range(low, high):
        left = totals[plane]
        for other in range(first, end):
            if totals[other] > 0 and totals[plane] > 0:
                both = pool.joint[plane - low, pool.plane_at[other]]
                cells += c_log_c(table, both)
                left -= both
        cells += c_log_c(table, left)
    return cells + c_log_c(table, zeros)


@loop
def _offer_binary_parent(
    pool: ColumnPool,
    slot: int,
    column: int,
    ones: int,
    others: np.ndarray,
    table: np.ndarray,
    best: np.ndarray,
    best_parent: np.ndarray,
) -> None:
    """Let `slot` be the parent wherever it is better.

    A pair's gain is at most its chi-squared, which rules out most pairs without a table. Cell by
    cell it is at most half that, and a cubic term where rows are lacking. That is loose where two
    rare columns meet, so their cell gets a rough logarithm.
    """
    joint, totals, weight = pool.joint[0], pool.ones, pool.size[1]
    base, share = c_log_c(table, weight) - pool.spread[column], ones / weight
    per_one, per_zero = weight / ones, weight / (weight - ones)
    hopeful_at, vectors = pool.offsets[0], 0
    for first in range(0, len(others), LANES):
        excess = load(joint, first) - load(totals, first) * share
        chi_squared = excess * excess * load(pool.inverses[2], first) * (per_one + per_zero)
        hopeful_at[vectors] = first
        vectors += above(chi_squared - load(best, first), 0.0) != 0
    for first in hopeful_at[:vectors]:
        met, per_other = load(joint, first), load(pool.inverses[0], first)
        excess, per_rest = met - load(totals, first) * share, load(pool.inverses[1], first)
        square = excess * excess
        chi_squared = square * (per_other + per_rest) * (per_one + per_zero)
        per_met = per_other * per_one
        other, rest = per_other * per_other * excess, per_rest * per_rest * excess
        cubic = maximum(
            rest * per_one**2 + other * per_zero**2, other * -(per_one**2) - rest * per_zero**2
        )
        slack = square * per_met * 0.5 + excess - met * log_or_more(met * per_met)
        bound = (chi_squared + square * cubic) * 0.5 - maximum(slack, 0.0)
        hopeful = above(bound - load(best, first), 0.0) & present(len(others) - first, 0)
        while hopeful:
            at = np.uint64(first + lowest_bit(hopeful))
            hopeful &= hopeful - ONE
            both, only_other = joint[at], totals[at] - joint[at]
            with_one = c_log_c(table, both) + c_log_c(table, ones - both)
            with_zero = c_log_c(table, only_other) + c_log_c(table, weight - ones - only_other)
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
    pool: ColumnPool,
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
        take_column(pool, plane_start[column], plane_start[column + 1], True)
        if len(pool.joint) == 1:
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
    pool: ColumnPool,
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
        if pool.n_values[column] <= 1:
            order[size], parents[size] = column, previous
            previous = size
            size += 1


@loop
def add_information(
    pool: ColumnPool,
    plane_start: np.ndarray,
    table: np.ndarray,
    scale: float,
    unit: float,
    share: tuple[int, int],
    gains: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """Add each pair's gain, times `scale`, to the lower triangle of `matrix`.

    A `share` of (i, n) takes only every nth line from line i. `gains` is scratch. With the
    `unit` that one row weighs, gains are those of `observed_information`.
    """
    left = pool.varying[: pool.size[2]]
    for count in range(len(left) - 1, 0, -1):
        column, is_wanted = left[count], left[count] % share[1] == share[0]
        low, high = plane_start[column], plane_start[column + 1]
        take_column(pool, low, high, is_wanted)
        if not is_wanted:
            continue
        if not unit:
            _find_gains(pool, plane_start, column, left[:count], table, gains)
        for at in range(count if unit else 0):
            first, end = plane_start[left[at]], plane_start[left[at] + 1]
            gains[at] = observed_information(pool, low, high, first, end, unit, table)
        line = matrix[column]
        for at in range(count):
            line[np.uint64(left[at])] += gains[at] * scale
