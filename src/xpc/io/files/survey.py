"""A column of any length, reduced to the few cells that show how it is spelled."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Numbers and dates have few shapes. A column with more than these is text.
MAX_SHAPES = 2000
_DIGITS_AS_NINES = bytes.maketrans(b"012345678", b"9" * 9)
# What a shape hides. Where a cell has the first pattern, one with the second is looked for.
_WITNESSES = [
    (r"^\s*\d\d[\d ]*$", r"^\s*0\d"),  # a leading zero
    (r"^\s*-?\d{19}\s*$", r"^\s*-?9\d{18}"),  # about the end of 64 bits
    (r"^\s*-?\d[.,]\d{3}\s*$", r"^\s*-?0[.,]"),  # a mark that cannot be for thousands
    (r"\d[.,]0+\s*$", r"[.,]\d*[1-9]"),  # a fraction
    (r"^\s*\d\d[-/.]\d\d?[-/.]\d{4}", r"^\s*(1[3-9]|[23]\d)[-/.]"),  # the day first
    (r"^\s*\d\d?[-/.]\d\d[-/.]\d{4}", r"^\s*\d\d?[-/.](1[3-9]|[23]\d)"),  # the month first
]


class Example(NamedTuple):
    row: int
    text: str
    cells: int  # how many it stands for


Survey = dict[str, Example]


def survey(cells: pa.Array) -> Survey:
    """The first cell of each shape, which is its text with nines for digits, and any witnesses."""
    validity, offsets, characters = cells.buffers()
    nines = pa.py_buffer(characters.to_pybytes().translate(_DIGITS_AS_NINES))
    shapes = pa.Array.from_buffers(
        cells.type, len(cells), [validity, offsets, nines], 0, cells.offset
    )
    codes = (shapes := shapes.dictionary_encode()).indices.to_numpy()
    counts = np.bincount(codes)[: MAX_SHAPES + 1]
    rows = np.searchsorted(np.maximum.accumulate(codes), np.arange(len(counts), dtype=codes.dtype))
    texts = cells.take(rows).to_pylist()
    examples = map(Example, rows.tolist(), texts, counts.tolist())
    found = dict(zip(shapes.dictionary[: len(rows)].to_pylist(), examples, strict=True))
    for sign, witness in _WITNESSES:
        if any(re.search(sign, text) for text in texts):
            row = pc.index(pc.match_substring_regex(cells, witness), True).as_py()
            found |= {witness: Example(row, cells[row].as_py(), 0)} if row >= 0 else {}
    return found


def extend(earlier: Survey, later: Survey, first_row: int) -> None:
    for shape, (row, text, cells) in later.items() if len(earlier) <= MAX_SHAPES else ():
        known = earlier.get(shape, Example(first_row + row, text, 0))
        earlier[shape] = known._replace(cells=known.cells + cells)
