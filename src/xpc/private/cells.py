"""What a cell means by itself. No other cell and no dtype has a say, and none is refused."""

import datetime as dt
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpc.io.files.marks import MISSING

_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*|(?=\.\d))(\.\d*)?([eE][-+]?\d+)?", re.ASCII).fullmatch
_DATE = re.compile(r"\d{4}-\d\d-\d\d").match
_EPOCH, _LONGEST = dt.datetime(1970, 1, 1), 200


class Cells(NamedTuple):
    """A column by its distinct values. The last of them is the missing one."""

    places: np.ndarray
    numbers: np.ndarray  # NaN where it is none
    seconds: np.ndarray  # of a date, since 1970 in UTC
    texts: np.ndarray  # None where it is a number, a date or missing
    written: Any  # the values as they came, without the missing one

    @classmethod
    def of(cls, column: pd.Series) -> "Cells":
        is_plain = isinstance(column.array, pd.arrays.NumpyExtensionArray)
        cells = np.asarray(column) if is_plain else column.array
        if _may_hold_anything(column.dtype):
            cells = np.array([_text(cells, at) for at in range(len(cells))], object)
        with np.errstate(over="ignore"):  # a long double may exceed any float
            index, distinct = pd.factorize(cells)
        numbers, seconds = np.full((2, len(distinct) + 1), np.nan)
        texts = np.full(len(numbers), None)
        if column.dtype.kind in "iuf":
            with np.errstate(over="ignore"):
                numbers[:-1] = np.asarray(distinct, float)
        else:
            for at in range(len(distinct)):
                numbers[at], seconds[at], texts[at] = _read(_text(distinct, at))
        numbers = np.where(np.isfinite(numbers), numbers + 0.0, np.nan)
        return cls(index, numbers, seconds, texts, distinct)

    @classmethod
    def of_values(cls, values: Iterable[Any]) -> "Cells":
        return cls.of(pd.Series(np.fromiter(values, object), dtype=object))

    def labels(self) -> list[str | None]:
        """Each distinct value in one spelling."""
        found = self.texts.copy()
        for at in np.flatnonzero(~np.isnan(self.numbers)):
            found[at] = repr(float(self.numbers[at])).removesuffix(".0")
        for at in np.flatnonzero(~np.isnan(self.seconds)):
            found[at] = str(np.datetime64(int(self.seconds[at]), "s")).removesuffix("T00:00:00")
        return list(found)

    def names(self) -> list[str | None]:
        """As `labels`, but neither rounded nor cut, which would make one entity of several."""
        return [
            _text(self.written, at)
            if abs(number) >= 2**53 or len(label or "") >= _LONGEST
            else label
            for at, (label, number) in enumerate(zip(self.labels(), self.numbers, strict=True))
        ]


def _may_hold_anything(dtype: Any) -> bool:
    """Such as lists, or Python's strings, which pandas compares only up to a NUL."""
    if isinstance(dtype, pd.StringDtype):
        return bool(dtype.storage == "python")
    return dtype.kind == "O" and not isinstance(dtype, pd.CategoricalDtype)


def _text(cells: Any, at: int) -> str:
    """Empty if the cell is missing or has no text, since an error would tell of its row."""
    try:
        cell = cells[at]
        text = "" if not isinstance(cell, str) and pd.isna(cell) is True else str(cell)
    except Exception:
        return ""
    return text.replace("\0", "").encode(errors="replace").decode().strip()


def _read(text: str) -> tuple[float, float, str | None]:
    if text in MISSING or text.lower().lstrip("+-") in ("inf", "infinity"):
        return np.nan, np.nan, None
    if _NUMBER(text):
        return float(text), np.nan, None
    with suppress(ValueError, OverflowError):
        if _DATE(text):
            time = dt.datetime.fromisoformat(text)
            since = time.replace(tzinfo=None) - _EPOCH - (time.utcoffset() or dt.timedelta())
            return np.nan, since.total_seconds(), None
    text = text.capitalize() if text.lower() in ("true", "false") else text
    return np.nan, np.nan, text[:_LONGEST]
