"""Bit planes: chosen rows turned on their side, so that one word holds a bit of 64 rows.

`planes[w, p]` holds bit p of rows 64 w to 64 w + 63. Bits past the last row are 0.
"""

import numpy as np

from xpc._runtime.jit import helper, inlined, kernel, loop
from xpc.kernels.rows.packing import NONE, ONE
from xpc.kernels.signatures import Words2D
from xpc.kernels.vector.lanes import LANES, aligned, load, splat, total, where
from xpc.kernels.vector.simd import lowest_bit, popcount, transpose_square

ALL = ~np.uint64(0)


@loop
def words_for(count: int) -> int:
    """The words that hold `count` bits."""
    return (count + 63) >> 6


@loop
def present(count: int, word: int) -> np.uint64:
    """The bits of a word that stand for one of `count` rows."""
    left = count - 64 * word
    return ALL if left >= 64 else (ONE << np.uint64(max(left, 0))) - ONE


@loop
def count_rows(mask: np.ndarray) -> int:
    """The number of set bits."""
    count = 0
    for word in range(len(mask)):
        count += popcount(mask[word])
    return count


@inlined
def is_empty(mask: np.ndarray) -> bool:
    """Whether no bit is set."""
    word = 0
    while word < len(mask) and not mask[word]:
        word += 1
    return word == len(mask)


@loop
def list_rows(mask: np.ndarray, rows: np.ndarray) -> int:
    """Write the positions of the set bits to `rows`, and return their number."""
    count = 0
    for word in range(len(mask)):
        remaining = mask[word]
        while remaining:
            rows[count] = 64 * word + lowest_bit(remaining)
            remaining &= remaining - ONE
            count += 1
    return count


@loop
def weigh_rows(mask: np.ndarray, weights: np.ndarray) -> float:
    """The weight of the set bits. `weights` is padded to whole words, or empty for all ones."""
    if len(weights) == 0:
        return float(count_rows(mask))
    sums = splat(0.0)
    for word in range(len(mask)):
        for part in range(0, 64 if mask[word] else 0, LANES):
            sums = sums + where(mask[word] >> np.uint64(part), load(weights, 64 * word + part), 0.0)
    return total(sums)


@helper
def empty_planes(bits: np.ndarray, count: int) -> np.ndarray:
    """Room for the planes of `count` rows."""
    shape = (words_for(count), 64 * bits.shape[1])
    return aligned(shape[0] * shape[1], np.uint64).reshape(shape)


@loop
def gather_planes(bits: np.ndarray, rows: np.ndarray, planes: np.ndarray) -> None:
    """Fill `planes` from `bits[rows]`."""
    width = bits.shape[1]
    for word in range(words_for(len(rows))):
        chosen = rows[64 * word : 64 * word + 64]
        for part in range(width):
            square = planes[word, 64 * part : 64 * part + 64]
            for lane in range(len(chosen)):
                square[lane] = bits[np.uint64(chosen[lane]), part]
            for lane in range(len(chosen), 64):
                square[lane] = 0
            transpose_square(square, 0)


@helper
def all_planes(bits: np.ndarray) -> np.ndarray:
    """The planes of every row."""
    planes = empty_planes(bits, len(bits))
    gather_planes(bits, np.arange(len(bits)), planes)
    return planes


@kernel
def planes_by_word(bits: Words2D) -> np.ndarray:
    """`all_planes`, for Python to call."""
    return all_planes(bits)


@kernel
def planes_by_column(bits: Words2D, planes_used: int) -> np.ndarray:
    """The planes of every row as `[p, w]`, for work that reads a few planes whole."""
    by_column = np.empty((planes_used, words_for(len(bits))), np.uint64)
    for first in range(0, len(bits), 512):
        planes = all_planes(bits[first : first + 512])
        for plane in range(planes_used):
            for word in range(len(planes)):
                by_column[plane, first // 64 + word] = planes[word, plane]
    return by_column


@inlined
def value_mask(planes: np.ndarray, word: int, first: int, end: int, value: int) -> np.uint64:
    """The rows that have `value` in the column that owns planes `first` to `end`.

    Rows in which the column is unobserved, or that do not exist, count as having 0.
    """
    if value > 0:
        return planes[word, first + value - 1]
    others = NONE
    for plane in range(first, end):
        others |= planes[word, plane]
    return ~others


@inlined
def decode_word(planes: np.ndarray, word: int, first: int, end: int, codes: np.ndarray) -> None:
    """The 64 codes of the column that owns planes `first` to `end`."""
    ones = planes[word, first] if end > first else NONE
    for lane in range(64):
        codes[lane] = ones >> np.uint64(lane) & ONE
    for plane in range(first + 1, end):
        remaining = planes[word, plane]
        while remaining:
            codes[lowest_bit(remaining)] = plane - first + 1
            remaining &= remaining - ONE
