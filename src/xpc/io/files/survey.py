"""A column of any length, reduced to the few cells that show how it is spelled."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Numbers and dates have few shapes. A column with more than these is text.
MAX_SHAPES = 2000
_LARGEST = str(2**63 - 1)
OVERFLOW = "|".join(
    rf"{_LARGEST[:at]}[{int(digit) + 1}-9]\d{{{18 - at}}}"
    for at, digit in enumerate(_LARGEST)
    if digit != "9"
)
# What a shape hides. Where a cell has the first pattern, one with the second is looked for.
_WITNESSES = [
    (r"^\s+\d\d[\d ]*$", r"^\s+0\d"),  # a leading zero after a space
    (r"^\D*\d{19}\D*$", rf"^\D*({OVERFLOW})\D*$"),  # beyond 64 bits
    (r"^\D+\d[.,]\d{3}\D*$", r"^\D+0[.,]"),  # a mark that cannot be for thousands
    (r"\d[.,]0+\D*$", r"[.,]\d*[1-9]"),  # a fraction
    (r"^\s*\d\d[-/.]\d\d?[-/.]\d{4}", r"^\s*(1[3-9]|[23]\d)[-/.]"),  # the day first
    (r"^\s*\d\d?[-/.]\d\d[-/.]\d{4}", r"^\s*\d\d?[-/.](1[3-9]|[23]\d)"),  # the month first
]


class Example(NamedTuple):
    row: int
    text: str
    cells: int  # how many it stands for


Survey = dict[str, Example]


def survey(cells: pa.Array) -> Survey:
    """The first cell of each shape, and any witnesses."""
    if single_digits(cells) is not None:
        return {"9": Example(0, cells[0].as_py(), len(cells))}
    shapes = shapes_of(cells).dictionary_encode()
    codes = shapes.indices.to_numpy()
    counts = np.bincount(codes)[: MAX_SHAPES + 1]
    rows = np.searchsorted(np.maximum.accumulate(codes), np.arange(len(counts), dtype=codes.dtype))
    texts = [cells[row].as_py() for row in rows]
    examples = map(Example, rows.tolist(), texts, counts.tolist())
    found = dict(zip(shapes.dictionary[: len(rows)].to_pylist(), examples, strict=True))
    for sign, witness in _WITNESSES:
        if any(map(re.compile(sign).search, texts)):
            row = pc.index(pc.match_substring_regex(cells, witness), True).as_py()
            found |= {witness: Example(row, cells[row].as_py(), 0)} if row >= 0 else {}
    return found


def single_digits(cells: pa.Array) -> np.ndarray | None:
    """The values if each cell is one digit. Tables of bits are read twice as fast this way."""
    _, offsets, content = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    is_short = 0 < len(cells) == starts[-1] - starts[0] and not cells.null_count
    if not is_short or (np.diff(starts) != 1).any():
        return None
    digits = np.frombuffer(content, np.uint8, len(cells), starts[0]) - ord("0")
    return digits if digits.max() < 10 else None


def shapes_of(cells: pa.Array) -> pa.Array:
    """The cells with nines for their digits, but for a zero at the start."""
    _, offsets, content = cells.buffers()
    text = np.frombuffer(content, np.uint8)
    shapes = np.maximum(text, (text >= ord("0")).view(np.uint8) * np.uint8(ord("9")))
    starts = np.frombuffer(offsets, np.int32, len(cells))
    shapes[starts[pc.starts_with(cells, "0").to_numpy(zero_copy_only=False)]] = ord("0")
    return pa.StringArray.from_buffers(len(cells), offsets, pa.py_buffer(shapes))


def extend(earlier: Survey, later: Survey, first_row: int) -> None:
    for shape, (row, text, cells) in later.items() if len(earlier) <= MAX_SHAPES else ():
        known = earlier.get(shape, Example(first_row + row, text, 0))
        earlier[shape] = known._replace(cells=known.cells + cells)
