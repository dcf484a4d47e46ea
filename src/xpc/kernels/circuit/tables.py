"""Reading and filling the tables of a tree whose states are all observed.

A tree is given as the `columns` and `parents` of its slots, and its tables lie end to end.
"""

from typing import NamedTuple

import numpy as np

from xpc._runtime.jit import helper, inlined, loop
from xpc.kernels.rows.packing import NONE
from xpc.kernels.rows.planes import ALL, decode_word, present, words_for
from xpc.kernels.vector.lanes import LANES, add_where, load, splat, total, where
from xpc.kernels.vector.simd import popcount
from xpc.kernels.vector.vectors import store


@inlined
def _slot_planes(
    plane_start: np.ndarray, columns: np.ndarray, parents: np.ndarray, slot: int
) -> tuple[int, int, int, int]:
    """The range of planes of a slot's column, then of its parent's, which is empty at a root."""
    low, high = plane_start[columns[slot]], plane_start[columns[slot] + 1]
    if parents[slot] < 0:
        return low, high, low, low
    above = columns[parents[slot]]
    return low, high, plane_start[above], plane_start[above + 1]


class Terms(NamedTuple):
    """Room to write a tree's binary tables as amounts to add where bits are set."""

    planes: np.ndarray  # (slots, 2): a slot's plane and its parent's
    amounts: np.ndarray  # (slots, 2): for its own bit, and for both bits
    masks: np.ndarray  # of one word: the rows of each term that has some
    listed: np.ndarray  # of one word: the amounts of those terms


@helper
def empty_terms(slots: int) -> Terms:
    """Room for a tree of so many slots."""
    return Terms(
        np.empty((slots, 2), np.uint64),
        np.empty((slots, 2)),
        np.empty(2 * slots, np.uint64),
        np.empty(2 * slots),
    )


@loop
def look_up_tree(
    plane_start: np.ndarray,
    columns: np.ndarray,
    parents: np.ndarray,
    tables: np.ndarray,
    planes: np.ndarray,
    count: int,
    sums: np.ndarray,
    codes: np.ndarray,
    terms: Terms,
) -> None:
    """Set `sums` to the total of each row's table entries. `codes` is (2, 64) scratch."""
    words, at, base = words_for(count), 0, 0.0
    term_planes, amounts, masks, listed = terms
    for lane in range(64 * words):
        sums[lane] = 0.0
    for slot in range(len(columns)):
        low, high, above_low, above_high = _slot_planes(plane_start, columns, parents, slot)
        values, rows = high - low + 1, above_high - above_low + 1
        term_planes[slot, 0] = low if values == 2 else 0
        term_planes[slot, 1] = amounts[slot, 0] = amounts[slot, 1] = 0
        alone = above = both = np.nan
        if values == 2 and rows <= 2:
            last = at + 2 * rows - 2
            alone, above = tables[at + 1] - tables[at], tables[last] - tables[at]
            both = tables[last + 1] - tables[last] - alone
        if np.isfinite(both):
            base += tables[at]
            term_planes[slot, 1], amounts[slot, 0], amounts[slot, 1] = above_low, alone, both
            amounts[max(parents[slot], 0), 0] += above
        else:
            for word in range(words):
                decode_word(planes, word, low, high, codes[0])
                decode_word(planes, word, above_low, above_high, codes[1])
                for lane in range(64):
                    sums[64 * word + lane] += tables[at + codes[1, lane] * values + codes[0, lane]]
        at += rows * values
    for word in range(words):
        line, used = planes[word], np.uint64(0)
        for slot in range(len(columns)):
            ones = line[term_planes[slot, 0]]
            masks[used], listed[used] = ones, amounts[slot, 0]
            used += np.uint64(ones != 0)
            ones &= line[term_planes[slot, 1]]
            masks[used], listed[used] = ones, amounts[slot, 1]
            used += np.uint64(ones != 0)
        for part in range(0, 64, 2 * LANES):
            at = 64 * word + part
            first, second = load(sums, at) + base, load(sums, at + LANES) + base
            for term in range(used):
                mask = masks[term] >> np.uint64(part)
                first = add_where(first, mask, listed[term])
                second = add_where(second, mask >> np.uint64(LANES), listed[term])
            store(sums, at, first)
            store(sums, at + LANES, second)


@loop
def count_tree(
    plane_start: np.ndarray,
    columns: np.ndarray,
    parents: np.ndarray,
    planes: np.ndarray,
    count: int,
    weights: np.ndarray,
    tables: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Add the rows to `tables`. `weights` is padded to whole words, or empty for all ones."""
    at = 0
    for slot in range(len(columns)):
        low, high, above_low, above_high = _slot_planes(plane_start, columns, parents, slot)
        values, rows = high - low + 1, above_high - above_low + 1
        if values == 2 and rows <= 2:
            has_parent = ALL if rows == 2 else NONE
            if len(weights):
                cells = _weigh_pair(planes, low, above_low, has_parent, count, weights)
            else:
                cells = _count_pair(planes, low, above_low, has_parent, count)
            for cell in range(2 * rows):
                tables[at + cell] += cells[cell]
        else:
            for word in range(words_for(count)):
                decode_word(planes, word, low, high, codes[0])
                decode_word(planes, word, above_low, above_high, codes[1])
                for lane in range(min(64, count - 64 * word)):
                    weight = weights[64 * word + lane] if len(weights) else 1.0
                    tables[at + codes[1, lane] * values + codes[0, lane]] += weight
        at += rows * values


@inlined
def _count_pair(
    planes: np.ndarray, plane: int, above: int, has_parent: np.uint64, count: int
) -> tuple[float, float, float, float]:
    ones = above_ones = both = 0
    for word in range(words_for(count)):
        child, parents = planes[word, plane], planes[word, above] & has_parent
        ones += popcount(child)
        above_ones += popcount(parents)
        both += popcount(child & parents)
    neither = count - ones - above_ones + both
    return float(neither), float(ones - both), float(above_ones - both), float(both)


@loop
def _weigh_pair(
    planes: np.ndarray,
    plane: int,
    above: int,
    has_parent: np.uint64,
    count: int,
    weights: np.ndarray,
) -> tuple[float, float, float, float]:
    # Each cell has its own sum: subtracting would leave rounding errors in empty cells.
    neither = only_child = only_above = both = splat(0.0)
    for word in range(words_for(count)):
        child, parents = planes[word, plane], planes[word, above] & has_parent
        zeros = present(count, word) & ~(child | parents)
        for part in range(0, 64, LANES):
            weight, shift = load(weights, 64 * word + part), np.uint64(part)
            neither = neither + where(zeros >> shift, weight, 0.0)
            only_child = only_child + where((child & ~parents) >> shift, weight, 0.0)
            only_above = only_above + where((parents & ~child) >> shift, weight, 0.0)
            both = both + where((child & parents) >> shift, weight, 0.0)
    return total(neither), total(only_child), total(only_above), total(both)
