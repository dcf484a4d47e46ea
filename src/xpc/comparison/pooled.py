"""One column of both tables, on a common scale whatever its dtype is in each."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xpc.errors import InputError, warn
from xpc.io.values import Factorised, Label, about_column, convert, in_zone

_ZONED_MICROSECONDS = 9e15  # pandas may fail to put a farther date into a time zone.
_TIMES = {"date": "M", "duration": "m"}


@dataclass(frozen=True, eq=False)
class Pooled:
    name: Label
    kind: str  # number, date, duration, label, key or text
    zone: str | None
    distinct: np.ndarray  # sorted floats, with times in microseconds; strings for labels and text
    codes: np.ndarray  # (rows of both,) positions in `distinct`; -1 where missing
    n_reference: int  # The reference's rows come first.

    @property
    def is_ordered(self) -> bool:
        return self.kind in ("number", *_TIMES)

    @property
    def is_informative(self) -> bool:
        return self.kind not in ("key", "text")

    def counts(self) -> np.ndarray:
        """The rows of both tables that hold each value."""
        return np.bincount(self.codes + 1, minlength=len(self.distinct) + 1)[1:]

    def sides(self, per_row: np.ndarray) -> list[np.ndarray]:
        return np.split(per_row, [self.n_reference])

    def cells(self, most: int) -> np.ndarray:
        """For each value, one of at most `most` cells: a quantile, a common label, or the rest."""
        counts = self.counts()
        if not self.is_informative:
            return np.zeros(len(counts), int)
        if len(counts) <= most and self.is_ordered:
            return np.arange(len(counts))
        if self.is_ordered:
            return np.unique((self.ranks() * most).astype(int), return_inverse=True)[1]
        by_count = np.argsort(np.argsort(-counts, kind="stable"))
        # A cell for each rare label would add more noise than it could show change.
        return np.minimum(by_count, min(most - 1, max(10, int((counts >= 10).sum()))))

    def ranks(self) -> np.ndarray:
        """For each value, the share of values below it, with half of its own."""
        counts = self.counts()
        return (np.cumsum(counts) - counts / 2) / counts.sum()

    def spread(self, per_value: np.ndarray, missing: Any) -> np.ndarray:
        """One entry for each row, from one for each value."""
        return np.append(per_value, missing)[self.codes]

    def read(self, cells: Factorised) -> np.ndarray:
        """The distinct values of a third table's column, in the form of `distinct`."""
        with about_column(self.name):
            return _read(cells, self.kind, self.zone)

    def spell(self, value: Any) -> str:
        if self.kind == "number":
            return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"
        if self.kind in _TIMES:
            times = np.array([int(value)], f"{_TIMES[self.kind]}8[us]")
            zone = self.zone if abs(value) < _ZONED_MICROSECONDS else None
            return str(in_zone(times, zone)[0])[:19].removesuffix(" 00:00:00")
        return str(value)


def pool(
    name: Label, reference: Factorised, other: Factorised, is_identifier: bool = False
) -> Pooled:
    filled = [cells for cells in (reference, other) if len(cells.distinct)]
    kind, zone = _kind(filled), next((cells.zone for cells in filled if cells.zone), None)
    values = None
    with suppress(InputError):
        values = [_read(cells, kind, zone) for cells in (reference, other)]
    if values is None:
        warn(f"column {name!r} holds {kind}s in only one table, and was compared as labels", 3)
        kind, values = "label", [_read(cells, "label", None) for cells in (reference, other)]
    positions, distinct = pd.factorize(np.concatenate(values), sort=True)
    firsts, seconds = np.split(positions, [len(reference.distinct)])
    codes = np.concatenate([reference.spread(firsts, -1), other.spread(seconds, -1)])
    if is_identifier and kind in ("number", "label"):
        kind = "key" if kind == "number" else "text"
    return Pooled(name, kind, zone, distinct, codes, len(reference.index))


def _kind(columns: list[Factorised]) -> str:
    kinds = {cells.distinct.dtype.kind for cells in columns}
    for kind, letter in _TIMES.items():
        if letter in kinds:
            return kind
    is_declared = any(cells.declared for cells in columns)
    return "number" if kinds & set("iuf") and not is_declared else "label"


def _read(cells: Factorised, kind: str, zone: str | None) -> np.ndarray:
    is_text = kind in ("label", "text")
    if not len(cells.distinct):
        return np.empty(0, object if is_text else float)
    values = convert(cells.distinct, cells.zone, "U" if is_text else _TIMES.get(kind, "f"), zone)
    if kind in _TIMES:
        values = values.astype(f"{_TIMES[kind]}8[us]").view(np.int64)
    if is_text:  # Bytes that are no UTF-8 could be neither hashed nor printed.
        texts = [text.encode(errors="backslashreplace").decode() for text in values]
        return np.array(texts, object)
    return values.astype(float)
