"""Reading and filling the tables of a tree whose states are all observed.

A tree is given as the `columns` and `parents` of its slots, and its tables lie end to end.
"""

import numpy as np

from xpc._jit import inlined, loop
from xpc.kernels.lanes import LANES, load, splat, total, where
from xpc.kernels.planes import ALL, NONE, decode_word, present, words_for
from xpc.kernels.simd import add_selected, popcount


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
) -> None:
    """Set `sums` to the total of each row's table entries. `codes` is (2, 64) scratch."""
    words, at = words_for(count), 0
    for lane in range(64 * words):
        sums[lane] = 0.0
    for slot in range(len(columns)):
        low, high, above_low, above_high = _slot_planes(plane_start, columns, parents, slot)
        values, rows = high - low + 1, above_high - above_low + 1
        if values == 2 and rows <= 2:
            last = at + 2 * rows - 2
            entries = (tables[at], tables[at + 1], tables[last], tables[last + 1])
            for word in range(words):
                add_selected(sums, 64 * word, planes[word, above_low], planes[word, low], entries)
        else:
            for word in range(words):
                decode_word(planes, word, low, high, codes[0])
                decode_word(planes, word, above_low, above_high, codes[1])
                for lane in range(64):
                    sums[64 * word + lane] += tables[at + codes[1, lane] * values + codes[0, lane]]
        at += rows * values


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
        own, parents = planes[word, plane], planes[word, above] & has_parent
        ones += popcount(own)
        above_ones += popcount(parents)
        both += popcount(own & parents)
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
    neither = only_own = only_above = both = splat(0.0)
    for word in range(words_for(count)):
        own, parents = planes[word, plane], planes[word, above] & has_parent
        zeros = present(count, word) & ~(own | parents)
        for half in (0, LANES):
            weight, shift = load(weights, 64 * word + half), np.uint64(half)
            neither = neither + where(zeros >> shift, weight, 0.0)
            only_own = only_own + where((own & ~parents) >> shift, weight, 0.0)
            only_above = only_above + where((parents & ~own) >> shift, weight, 0.0)
            both = both + where((own & parents) >> shift, weight, 0.0)
    return total(neither), total(only_own), total(only_above), total(both)
