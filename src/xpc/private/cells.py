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

    @classmethod
    def of(cls, column: pd.Series) -> "Cells":
        kind = column.dtype.kind
        if kind == "O" and column.dtype == object:
            column = column.map(str, na_action="ignore")
        index, distinct = column.factorize()
        numbers, seconds = np.full((2, len(distinct) + 1), np.nan)
        texts = np.full(len(numbers), None)
        if kind in "iuf":
            numbers[:-1] = distinct.to_numpy(float)
        else:
            for at, text in enumerate(map(str, distinct)):
                numbers[at], seconds[at], texts[at] = _read(text.strip())
        return cls(index, np.where(np.isfinite(numbers), numbers + 0.0, np.nan), seconds, texts)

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


def _read(text: str) -> tuple[float, float, str | None]:
    if text in MISSING or text.lower().lstrip("+-") in ("inf", "infinity"):
        return np.nan, np.nan, None
    if _NUMBER(text):
        return float(text), np.nan, None
    with suppress(ValueError, OverflowError):
        if _DATE(text):
            time = dt.datetime.fromisoformat(text)
            return (
                np.nan,
                (
                    time.replace(tzinfo=None) - _EPOCH - (time.utcoffset() or dt.timedelta())
                ).total_seconds(),
                None,
            )
    text = text.capitalize() if text.lower() in ("true", "false") else text
    return np.nan, np.nan, text[:_LONGEST].replace("\0", "").encode(errors="replace").decode()
