"""Rows of codes as bits.

A column with k values owns k - 1 consecutive bits of each row, one for each value but 0. So a
binary column is one bit. Unobserved cells are marked in a second matrix, and have no bit set.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xpc._runtime.jit import inlined, kernel, loop
from xpc._runtime.parallel import SERIAL, Workers
from xpc.kernels.chance import mix
from xpc.kernels.signatures import Bytes, Float32s, Floats, Int16s2D, Ints, Words2D, Writable
from xpc.kernels.vector.simd import is_bits, lowest_bit, match

MISSING = -1
NONE, ONE = np.uint64(0), np.uint64(1)
_PACKED_TYPES = (np.float64, np.float32, np.int64, np.uint8)
_CELLS_PER_CALL = 1 << 20


def frozen(array: Any, dtype: Any = None) -> np.ndarray:
    """A read-only, C-ordered view. Kernels take this one form, and so compile once."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def on_cache_lines(shape: tuple[int, ...], content: Any = None) -> np.ndarray:
    """Room for floats, placed so that no vector of them straddles two cache lines."""
    padded = np.empty(math.prod(shape) + 8)
    array = padded[-(padded.ctypes.data >> 3) & 7 :][: math.prod(shape)].reshape(shape)
    if content is not None:
        array[:] = content
    return array


def plane_starts(cardinalities: np.ndarray) -> np.ndarray:
    """The first bit of each column, then the number of bits in a row."""
    starts = np.zeros(len(cardinalities) + 1, np.int64)
    np.cumsum(cardinalities - 1, out=starts[1:])
    return frozen(starts)


class Detail(NamedTuple):
    """What leaves see of each cell, beyond its code. Both arrays are (rows, columns)."""

    fine: np.ndarray  # int16 fine codes; MISSING where unobserved
    positions: np.ndarray  # of numbers on their axes; otherwise NaN

    def take(self, which: Any) -> "Detail":
        """The rows at a slice, positions or mask."""
        return Detail(frozen(_take(self.fine, which)), _take(self.positions, which))


@dataclass(frozen=True)
class Rows:
    """A packed table."""

    bits: np.ndarray  # (rows, words) uint64
    missing: (
        np.ndarray | None
    )  # (rows, words) uint64, a bit a column; None if every cell is observed
    cardinalities: np.ndarray  # (columns,) int64
    detail: Detail | None = None

    def __len__(self) -> int:
        return len(self.bits)

    def take(self, which: Any) -> "Rows":
        """The rows at a slice, positions or mask."""
        missing = None if self.missing is None else _take(self.missing, which)
        detail = self.detail and self.detail.take(which)
        return _rows(_take(self.bits, which), missing, self.cardinalities, detail)

    def incomplete(self) -> np.ndarray:
        """A mask of the rows that have an unobserved cell."""
        return np.zeros(len(self), bool) if self.missing is None else self.missing.max(axis=1) > 0

    def incomplete_columns(self) -> list[int]:
        """The columns that have an unobserved cell."""
        words = np.bitwise_or.reduce(self.missing_words(), axis=0).astype("<u8")
        return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist()

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The first position of each different row, ascending, and each row's place among them."""
        return _distinct(self.words())

    def words(self) -> np.ndarray:
        """Words that are equal where rows are, as far as their fine codes tell."""
        if self.detail is not None:
            fine = self.detail.fine
            return frozen(np.pad(fine, ((0, 0), (0, -fine.shape[1] % 4))).view(np.uint64))
        return self.bits if self.missing is None else frozen(np.hstack([self.bits, self.missing]))

    def coarse(self) -> "Rows":
        """The codes alone."""
        return replace(self, detail=None)

    def missing_words(self) -> np.ndarray:
        """`missing` as kernels take it: with no rows if there are none."""
        return frozen(np.empty((0, 1), np.uint64)) if self.missing is None else self.missing

    def codes(self) -> np.ndarray:
        """The (rows, columns) int16 codes, with MISSING where a cell is unobserved."""
        codes = np.zeros((len(self), len(self.cardinalities)), np.int16)
        _unpack(self.bits, self.missing_words(), plane_starts(self.cardinalities), codes)
        return codes


def concatenate_rows(parts: list[Rows]) -> Rows:
    """The rows of all the parts, which have the same columns."""
    columns = len(parts[0].cardinalities)
    missing = [
        _blank(len(part), columns) if part.missing is None else part.missing for part in parts
    ]
    bits = np.concatenate([part.bits for part in parts])
    details = [part.detail for part in parts if part.detail]
    detail = Detail(*map(np.concatenate, zip(*details, strict=True))) if details else None
    return _rows(bits, np.concatenate(missing), parts[0].cardinalities, detail)


def pack_codes(codes: np.ndarray, cardinalities: np.ndarray, detail: Detail | None = None) -> Rows:
    """Pack (rows, columns) codes, each MISSING or below its column's cardinality."""
    cardinalities = np.asarray(cardinalities, np.int64)
    starts = plane_starts(cardinalities)
    bits, missing = _blank(len(codes), starts[-1]), _blank(*codes.shape)
    fits = codes.shape[1] == len(cardinalities)
    if not (fits and _pack_codes(frozen(codes, np.int16), starts, bits, missing)):
        raise ValueError("the codes do not fit the columns")
    return _rows(bits, missing, cardinalities, detail)


def pack_binary(cells: np.ndarray, workers: Workers = SERIAL) -> Rows | None:
    """Pack a matrix of numbers or booleans; None if it holds anything but 0, 1 and NaN."""
    count, columns = cells.shape
    if cells.dtype in (np.bool_, np.int8):
        cells = cells.view(np.uint8)
    dtype = cells.dtype if cells.dtype in _PACKED_TYPES else np.dtype(np.float64)
    bits, missing = _blank(count, columns), _blank(count, columns)
    step, any_missing = max(1, _CELLS_PER_CALL // max(columns, 1)), False

    def pack(first: int) -> int:
        part = slice(first, first + step)
        return _pack_binary(frozen(cells[part], dtype).ravel(), columns, bits[part], missing[part])

    for n_missing in workers.quiet().map(pack, range(0, count, step), "", cells.nbytes / 30):
        if n_missing < 0:
            return None
        any_missing |= n_missing > 0
    return _rows(bits, missing if any_missing else None, all_binary(columns))


def pack_row(cells: np.ndarray) -> np.ndarray | None:
    """The `bits` of one row of numbers; None unless all are 0 or 1."""
    words = np.empty((1, (len(cells) + 63) // 64), np.uint64)
    if _pack_binary(frozen(cells, np.float64), len(cells), words, words):
        return None
    words.setflags(write=False)
    return words


def pack_sparse_binary(matrix: Any) -> Rows | None:
    """As `pack_binary`, for a SciPy sparse matrix, which is never made dense."""
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    is_one, is_missing = entries.data == 1, entries.data != entries.data
    if not np.all(is_one | is_missing | (entries.data == 0)):
        return None
    bits, missing = _blank(*matrix.shape), _blank(*matrix.shape)
    for words, chosen in ((bits, is_one), (missing, is_missing)):
        columns = entries.col[chosen].astype(np.uint64)
        np.bitwise_or.at(words, (entries.row[chosen], columns >> 6), ONE << (columns & 63))
    return _rows(bits, missing if is_missing.any() else None, all_binary(matrix.shape[1]))


@lru_cache(16)
def all_binary(columns: int) -> np.ndarray:
    """The cardinalities of so many binary columns."""
    return frozen(np.full(columns, 2), np.int64)


def _take(words: np.ndarray, which: Any) -> np.ndarray:
    # `take` copies short rows several times faster than indexing does.
    is_listed = isinstance(which, np.ndarray) and which.dtype != bool
    return words.take(which, axis=0) if is_listed else words[which]


def _blank(count: int, width: int) -> np.ndarray:
    return np.zeros((count, max(1, (width + 63) // 64)), np.uint64)


def _rows(
    bits: np.ndarray,
    missing: np.ndarray | None,
    cardinalities: np.ndarray,
    detail: Detail | None = None,
) -> Rows:
    kept = frozen(missing) if missing is not None and missing.any() else None
    return Rows(frozen(bits), kept, frozen(cardinalities, np.int64), detail)


@kernel
def _pack_binary(
    cells: Bytes | Float32s | Floats | Ints,
    columns: int,
    bits: Writable[Words2D],
    missing: Writable[Words2D],
) -> int:
    """Return the number of NaN cells, or -1 at the first other value than 0 and 1."""
    n_missing, words = 0, (len(cells) >> 6) + 1
    flat = np.zeros((2, words + 1), np.uint64)
    for word in range(words):
        ones, others = NONE, (ONE << np.uint64(len(cells) & 63)) - ONE
        if word < words - 1:
            ones = match(cells, 64 * word, 1)
            others = NONE if is_bits(cells, 64 * word) else ~(ones | match(cells, 64 * word, 0))
        while others:
            bit, cell = others & -others, cells[64 * word + lowest_bit(others)]
            others ^= bit
            if cell == 1:
                ones |= bit
            elif cell != cell:
                flat[1, word] |= bit
                n_missing += 1
            elif cell != 0:
                return -1
        flat[0, word] = ones
    for line in range(1 + (n_missing > 0)):
        _cut_rows(flat[line], columns, missing if line else bits)
    return n_missing


@inlined
def _word_from(flat: np.ndarray, first: int) -> np.uint64:
    at, shift = np.uint64(first) >> np.uint64(6), np.uint64(first & 63)
    return flat[at] >> shift | flat[at + ONE] << ONE << (np.uint64(63) - shift)


@loop
def _cut_rows(flat: np.ndarray, columns: int, rows: np.ndarray) -> None:
    last = rows.shape[1] - 1
    for row in range(len(rows) if last else 0):  # one shift for all of a row's words
        at, shift = (row * columns) >> 6, np.uint64((row * columns) & 63)
        line, source = rows[row], flat[at:]
        for word in range(last):
            line[word] = source[word] >> shift | source[word + 1] << ONE << (np.uint64(63) - shift)
    inside = ~np.uint64(0) >> np.uint64(64 - min(64, columns - 64 * last))
    for row in range(len(rows)):
        rows[row, last] = _word_from(flat, row * columns + 64 * last) & inside


@kernel
def _pack_codes(
    codes: Int16s2D, starts: Ints, bits: Writable[Words2D], missing: Writable[Words2D]
) -> bool:
    for row in range(codes.shape[0]):
        for column in range(codes.shape[1]):
            code = codes[row, column]
            plane = starts[column] + code - 1
            if code < MISSING or plane >= starts[column + 1]:
                return False
            if code == MISSING:
                missing[row, column >> 6] |= ONE << np.uint64(column & 63)
            elif code > 0:
                bits[row, plane >> 6] |= ONE << np.uint64(plane & 63)
    return True


@kernel
def _unpack(bits: Words2D, missing: Words2D, starts: Ints, codes: Writable[Int16s2D]) -> None:
    owner = np.empty(starts[-1], np.int64)
    for column in range(len(starts) - 1):
        owner[starts[column] : starts[column + 1]] = column
    for row in range(len(bits)):
        for word in range(bits.shape[1]):
            remaining = bits[row, word]
            while remaining:
                plane = 64 * word + lowest_bit(remaining)
                remaining &= remaining - ONE
                codes[row, owner[plane]] = plane - starts[owner[plane]] + 1
    for row in range(len(missing)):
        for word in range(missing.shape[1]):
            remaining = missing[row, word]
            while remaining:
                codes[row, 64 * word + lowest_bit(remaining)] = MISSING
                remaining &= remaining - ONE


@kernel
def _distinct(words: Words2D) -> tuple[np.ndarray, np.ndarray]:
    capacity = 2
    while capacity < 2 * len(words):
        capacity *= 2
    table, size = np.full(capacity, -1, np.int32), 0
    firsts, groups = np.empty(len(words), np.int64), np.empty(len(words), np.int64)
    for row in range(len(words)):
        key = 0
        for at in range(words.shape[1]):
            key = (key ^ key >> 29) * 0x2545F4914F6CDD1D + np.int64(words[row, at])  # type: ignore[assignment]
        key = mix(key, 0)
        while True:
            key &= capacity - 1
            if table[key] < 0:
                table[key], firsts[size] = size, row
                size += 1
            differences = np.uint64(0)
            for at in range(words.shape[1]):
                differences |= words[row, at] ^ words[firsts[table[key]], at]
            if not differences:
                break
            key += 1
        groups[row] = table[key]
    return firsts[:size].copy(), groups
