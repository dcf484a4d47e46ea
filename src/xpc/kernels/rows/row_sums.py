"""Counting every plane among some rows, by adding the rows up as they lie, bit by bit.

The cost follows the number of those rows. So for a sparse column, or a wide table, this beats
AND and popcount. Rows are cut into strips of STRIP words, one vector each.
"""

from typing import Any

import numpy as np
from numba import types

from xpc._runtime.jit import inlined, loop
from xpc.kernels.rows.packing import NONE, ONE
from xpc.kernels.vector.simd import lowest_bit, popcount
from xpc.kernels.vector.vectors import Vector, loader, splatter, store

STRIP = 4
MOST_WORDS = 1023  # of rows in one sum, whose counts have 16 bits
_STRIPS = Vector(types.uint64, STRIP)
_load, _splat = loader(_STRIPS), splatter(_STRIPS)
_NIBBLES, _FIELDS = 0x1111_1111_1111_1111, 0x0007_0007_0007_0007


@loop
def cut_strips(bits: np.ndarray, rows: np.ndarray, strips: np.ndarray) -> None:
    """Write `bits[rows]` as (strips, rows, STRIP), and zeros to the spare row that comes last."""
    for strip in range(len(strips)):
        store(strips[strip, -1], 0, _splat(0))
        for at in range(len(rows)):
            words = bits[np.uint64(rows[at]), strip * STRIP : (strip + 1) * STRIP]
            for word in range(STRIP):
                strips[strip, at, word] = words[word] if word < len(words) else NONE


@inlined
def place_in_sums(plane: int) -> int:
    """Where `sum_rows` leaves a plane's count, among its 16-bit fields."""
    return plane & ~255 | (plane & 15) << 4 | plane >> 4 & 15


@inlined
def list_word(word: np.uint64, first: int, offsets: np.ndarray, count: int) -> int:
    """Add the offsets of a word's rows to `count` others, and write scraps after them."""
    end = count + popcount(word)
    while True:  # in fours, for a branch on each bit would often be mispredicted
        for step in range(4):
            offsets[np.uint64(count + step)] = (first + lowest_bit(word)) * STRIP
            word &= word - ONE
        count += 4
        if count >= end:
            return end


@inlined
def _add(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """The low and the high bit of each sum of three."""
    odd = a ^ b
    return odd ^ c, a & b | odd & c


@inlined
def _add_four(ones: Any, twos: Any, words: np.ndarray, offsets: np.ndarray, at: int) -> Any:
    spot = np.uint64(at)
    ones, first = _add(_load(words, offsets[spot]), _load(words, offsets[spot + ONE]), ones)
    spot += np.uint64(2)
    ones, second = _add(_load(words, offsets[spot]), _load(words, offsets[spot + ONE]), ones)
    twos, fours = _add(first, second, twos)
    return ones, twos, fours


@loop
def sum_rows(
    strips: np.ndarray, offsets: np.ndarray, count: int, carries: np.ndarray, sums: np.ndarray
) -> None:
    """Write the counts of all planes among the `count` rows of `offsets[0]`.

    Each stage leaves three binary digits, and one carry for eight rows, which the next stage adds
    up. `offsets[1]` lists all vectors in order.
    """
    for at in range(count, count + 8):
        offsets[0, at] = (strips.shape[1] - 1) * STRIP
    for strip in range(len(strips)):
        words, listed, left, shift = strips[strip], offsets[0], count, 0
        while True:
            ones = twos = fours = _splat(0)
            for at in range(0, left, 8):
                ones, twos, first = _add_four(ones, twos, words, listed, at)
                ones, twos, second = _add_four(ones, twos, words, listed, at + 4)
                fours, eights = _add(first, second, fours)
                store(carries, at // 8 * STRIP, eights)
            for bit in range(4):
                digits = ones >> bit & _NIBBLES | (twos >> bit & _NIBBLES) << 1
                digits = digits | (fours >> bit & _NIBBLES) << 2
                for nibble in range(0, 16, 4):
                    at, found = (16 * strip + nibble + bit) * STRIP, digits >> nibble & _FIELDS
                    store(sums, at, _load(sums, at) + (found << shift) if shift else found)
            words, listed, left, shift = carries, offsets[1], -(-left // 8), shift + 3
            if count >> shift == 0:
                break
            for at in range(8):
                store(carries, (left + at) * STRIP, _splat(0))
