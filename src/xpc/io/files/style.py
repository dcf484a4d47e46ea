"""How a column of text spells its values: from cells to values, and from new values to cells."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xpc.errors import PlacedError
from xpc.io.files.marks import MISSING, UNIT, UNITS, is_gap, unescape
from xpc.io.files.survey import MAX_SHAPES, Example, single_digits

GROUPING = " \u00a0\u202f'\u2019"


class Style(NamedTuple):
    type: pa.DataType
    examples: list[Example]
    decimal: str = "."
    formats: tuple[str, ...] | list[str] = ()  # of dates

    def is_coded(self) -> bool:
        """Whether these are two-letter codes, among which NA is Namibia or North America."""
        labels = {example.text.strip() for example in self.examples} - MISSING
        return bool(labels) and all(re.fullmatch("[A-Z]{2}", label) for label in labels)

    def parse(self, cells: pa.Array, place: Callable[[int], str]) -> pa.Array:
        """The values. The survey has checked every cell, but for dates such as 30 February."""
        if self.type == pa.int64() and (digits := single_digits(cells)) is not None:
            return pa.array(digits.astype(np.int64))
        texts, is_known = {e.text.strip() for e in self.examples}, len(self.examples) <= MAX_SHAPES
        if not is_known or any(e.text not in texts for e in self.examples):
            cells = pc.utf8_trim_whitespace(cells)
        if self.type == pa.string():
            marks = MISSING & texts if is_known else MISSING
            return unescape(_without(cells, marks - {"NA"} if self.is_coded() else marks))
        cells = _without(cells, set(filter(is_gap, texts)))
        if self.decimal == "." and all(each.startswith("%Y-%m-%d") for each in self.formats):
            with suppress(pa.ArrowInvalid):
                return cells.cast(self.type)
        if self.formats:
            options = {"errors": "coerce", "utc": bool(self.type.tz)}
            dates = [pd.to_datetime(cells.to_pandas(), format=f, **options) for f in self.formats]
            found = pc.coalesce(*(pa.array(each).cast(self.type, safe=False) for each in dates))
            if (row := pc.index(pc.and_(found.is_null(), cells.is_valid()), True).as_py()) >= 0:
                raise PlacedError(f"{place(row)}: {cells[row].as_py()!r} is not a date")
            return found
        ignored = f"[+{GROUPING}{UNITS}{'.,'.replace(self.decimal, '')}]"
        ignored += rf"|[{self.decimal}]0*\D*$" if self.type == pa.int64() else ""
        digits = pc.replace_substring(pc.replace_substring_regex(cells, ignored, ""), ",", ".")
        return pc.replace_substring(digits, "\u2212", "-").cast(self.type)

    def spell(self, fills: pa.Array) -> list[str] | None:
        """New values, written like the cells that are there. None if those are no guide."""
        by_use = sorted(self.examples, key=lambda example: -example.cells)
        texts = [example.text.strip() for example in by_use if not is_gap(example.text)]
        kinds = {pd.ArrowDtype(kind).kind.replace("i", "f") for kind in (self.type, fills.type)}
        if not (texts and (values := fills.to_pylist())) or len(kinds) > 1 or "U" in kinds:
            return None
        if self.type == pa.bool_():
            words = [str(value).upper() if texts[0].isupper() else str(value) for value in values]
            return [word.lower() for word in words] if texts[0].islower() else words
        if self.formats:
            times, form = pd.DatetimeIndex(values), self.formats[0]
            if zone := self.type.tz and re.search(r"(Z|UTC|GMT|[+-][\d:]+)$", texts[0]):
                times = times.tz_convert(pd.Timestamp(f"2000-01-01T00:00 {zone[0]}").tz)
                form = re.sub("%[zZ]", zone[0], form)
            return times.strftime(form).tolist()
        _, before, after = unit.groups("") if (unit := UNIT.search(texts[0])) else ("", "", "")
        places = [len(UNIT.sub("", text).partition(self.decimal)[2]) for text in texts]
        most = max(places) if places and not re.search("[eE]", "".join(texts)) else None
        least = min(places) if most else 0
        numbers = (
            str(v) + "." + "0" * least
            if type(v) is int
            else np.format_float_positional(v, most, min_digits=least)
            for v in values
        )
        return [before + n.rstrip(".").replace(".", self.decimal) + after for n in numbers]


def _without(cells: pa.Array, marks: set[str]) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(marks)), None, cells) if marks else cells
