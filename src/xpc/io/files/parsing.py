"""Delimited text of a known layout, parsed into columns of plain values and of raw text."""

import csv
import io
import re
import warnings
from collections import deque
from collections.abc import Collection
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from xpc.errors import InputError
from xpc.io.files.layout import Layout
from xpc.io.files.marks import MISSING
from xpc.io.files.records import Lines, ragged_error, records

_QUOTED_COMMA_NUMBER = re.compile(rb'"[-+\d. ]+,\d')
_PARSED_AT_ONCE = 2**24
# Later releases read floats exactly by default, and deprecate the option.
_EXACT_FLOATS = {"float_precision": "round_trip"} if pd.__version__.startswith("3.0.") else {}


def parse(
    lines: Lines, layout: Layout, *, keep_raw: Collection[int], decimal: str | None
) -> tuple[pd.DataFrame, list[int]]:
    """Return the rows, with columns labelled by position, and the positions left as raw text.

    A column is converted only where its spelling leaves no doubt, and never if in `keep_raw`.
    """
    body, frame = _parse_even_rows(lines, layout)
    kinds = np.array([dtype.kind for dtype in frame.dtypes])
    is_plain = np.isin(kinds, ["i", "f", "b"])
    is_plain[list(keep_raw)] = False
    if _has_leading_zeros(body, layout.separator):
        is_plain[:] = False
    if "f" in kinds and _point_is_in_doubt(body, layout.separator, decimal):
        is_plain[kinds == "f"] = False

    # pandas makes floats of integers with gaps, and of integers too long for 64 bits.
    replaced = {}
    floats = np.flatnonzero(is_plain & (kinds == "f"))
    values = frame[floats].to_numpy(dtype=float)
    gaps = np.isnan(values)
    is_whole = ((values == np.trunc(values)) | gaps).all(axis=0) & ~gaps.all(axis=0)
    is_exact = ~(np.abs(values) >= 2**53).any(axis=0)
    is_plain[floats[is_whole & ~is_exact]] = False
    for index in np.flatnonzero(is_whole & is_exact & gaps.any(axis=0)):
        whole = np.nan_to_num(values[:, index]).astype(np.int64)
        replaced[int(floats[index])] = pd.arrays.IntegerArray(whole, gaps[:, index].copy())

    raw = np.flatnonzero(~is_plain).tolist()
    if raw:
        replaced |= dict(_read_csv(body, layout, usecols=raw, dtype="str", na_filter=False).items())
    return replace_columns(frame, replaced), raw


def replace_columns(frame: pd.DataFrame, columns: dict[int, Any]) -> pd.DataFrame:
    """Swap columns in one step, as assigning them singly takes quadratic time."""
    return pd.DataFrame(dict(frame.items()) | columns, copy=False) if columns else frame


def line_of_row(lines: Lines, separator: str, row: int) -> int:
    return next(islice(records(lines, separator), row, None)).line


def _parse_even_rows(lines: Lines, layout: Layout) -> tuple[bytes, pd.DataFrame]:
    """Return the text, tidied if need be, and its cells, having refused ragged rows."""
    body, width = lines.content, len(layout.labels)
    frame = None
    try:
        frame = _read_csv(body, layout, na_values=MISSING)
        # pandas pads short rows silently, but those and blank rows show in the last column.
        last = frame.iloc[:, -1]
        has_blanks = last.dtype == "str" and last.str.isspace().any()
        if frame.shape[1] == width and not last.hasnans and not has_blanks:
            return body, frame
    except pd.errors.ParserError as error:
        if "EOF inside string" in str(error):
            line = deque(records(lines, layout.separator), 1)[0].line
            raise InputError(f"line {line} has a quote that is never closed") from error

    count = 0
    for record in records(lines, layout.separator):
        if not record.fits(width):
            raise ragged_error(record, width, layout.separator)
        count += 1
    if frame is not None and frame.shape == (count, width):
        return body, frame

    tidy = io.StringIO()
    csv.writer(tidy, delimiter=layout.separator, quoting=csv.QUOTE_ALL).writerows(
        cells[:width] for _, cells in records(lines, layout.separator)
    )
    body = tidy.getvalue().encode()
    return body, _read_csv(body, layout, na_values=MISSING)


def _read_csv(body: bytes, layout: Layout, **options: Any) -> pd.DataFrame:
    with warnings.catch_warnings():
        # Columns of mixed types are read again, as text.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        return pd.read_csv(
            io.BytesIO(body),
            sep=layout.separator,
            header=None,
            skipinitialspace=True,
            keep_default_na=False,
            # Blocks are parsed on threads, among which the filter above is not safe.
            low_memory=len(body) > _PARSED_AT_ONCE,
            **_EXACT_FLOATS,
            **options,
        )


def _has_leading_zeros(body: bytes, separator: str) -> bool:
    characters = np.frombuffer(b"\n" + body, np.uint8)
    before_digit = characters[2:] - np.uint8(ord("0")) < 10
    preceding = characters[:-2][(characters[1:-1] == ord("0")) & before_digit]
    return bool(np.isin(preceding, list(f'\n\t" {separator}'.encode())).any())


def _point_is_in_doubt(body: bytes, separator: str, decimal: str | None) -> bool:
    """Tell whether a point may set thousands apart, as it does beside decimal commas."""
    if decimal is not None or b"." not in body:
        return decimal == ","
    if separator == ",":
        return _QUOTED_COMMA_NUMBER.search(body) is not None
    return separator == ";" or b"," in body
