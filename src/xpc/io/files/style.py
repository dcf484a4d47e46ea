"""How a column of text spells its values: from cells to values, and from new values to cells."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xpc.errors import PlacedError
from xpc.io.files.marks import (
    LOSS,
    MISSING,
    OFFSETS,
    UNIT,
    UNITS,
    decoded,
    is_missing,
    unescape,
    with_offset,
    without_marks,
)
from xpc.io.files.survey import MAX_SHAPES, Example, shapes_of, single_digits

GROUPING = " \u00a0\u202f'\u2019"


class Style(NamedTuple):
    type: pa.DataType
    examples: list[Example]
    decimal: str = "."
    formats: tuple[str, ...] | list[str] = ()  # of dates
    missing: Sequence[str] = ()  # the user's marks
    words: Sequence[Example] = ()  # among numbers or dates, where an audit is to report them

    def is_word(self, cells: pa.Array) -> pa.Array:
        """A mask of the cells that are spelled like one of the `words`."""
        known = shapes_of(pa.array([example.text for example in self.words], pa.string()))
        return pc.is_in(shapes_of(without_marks(cells, self.missing).fill_null("")), known)

    def is_coded(self) -> bool:
        """Whether these are two-letter codes, among which NA is Namibia or North America."""
        labels = {example.text.strip() for example in self.examples} - MISSING
        return bool(labels) and all(re.fullmatch("[A-Z]{2}", label) for label in labels)

    def missing_mark(self) -> str:
        """The commonest spelling of a missing value."""
        marks = MISSING - {"NA"} if self.is_coded() else MISSING
        is_mark = marks.__contains__ if self.type == pa.string() else is_missing
        missing = [(e.cells, e.text) for e in self.examples if is_mark(e.text.strip())]
        return max(missing, default=(0, ""))[1]

    def parse(self, cells: pa.Array, place: Callable[[int], str]) -> pa.Array:
        """The values. The survey has checked every cell, but for dates such as 30 February."""
        cells = pc.if_else(self.is_word(cells), None, cells) if self.words else cells
        cells = without_marks(cells, self.missing)
        return without_marks(self._values(cells, place), self.missing)

    def _values(self, cells: pa.Array, place: Callable[[int], str]) -> pa.Array:
        if self.type == pa.int64() and (digits := single_digits(cells)) is not None:
            return pa.array(digits.astype(np.int64))
        texts, is_known = {e.text.strip() for e in self.examples}, len(self.examples) <= MAX_SHAPES
        if not is_known or any(e.text not in texts for e in self.examples):
            cells = pc.utf8_trim_whitespace(cells)
        if self.type == pa.string():
            marks = MISSING & texts if is_known else MISSING
            return unescape(_without(cells, marks - {"NA"} if self.is_coded() else marks))
        cells = _without(cells, set(filter(is_missing, texts)))
        for zone, offset in OFFSETS.items() if self.formats and self.type.tz else ():
            if any(re.search(zone, text) for text in texts):
                cells = pc.replace_substring_regex(cells, zone, offset)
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
        if any(re.search(LOSS, text) for text in texts):
            cells = pc.replace_substring_regex(cells, LOSS, r"-\1\2")
        ignored = f"[+{GROUPING}{UNITS}{'.,'.replace(self.decimal, '')}]"
        ignored += rf"|[{self.decimal}]0*\D*$" if self.type == pa.int64() else ""
        digits = pc.replace_substring(pc.replace_substring_regex(cells, ignored, ""), ",", ".")
        return pc.replace_substring(digits, "\u2212", "-").cast(self.type)

    def spell(self, fills: pa.Array) -> pa.Array | None:
        """New values, written like the cells that are there. None if those are no guide."""
        by_use = sorted(self.examples, key=lambda example: -example.cells)
        texts = [re.sub(LOSS, r"-\1\2", e.text.strip()) for e in by_use if not is_missing(e.text)]
        fills = decoded(fills)
        kinds = {pd.ArrowDtype(kind).kind for kind in (self.type, fills.type)}
        if not (texts and len(fills)) or not (kinds <= {*"iuf"} or kinds in ({"b"}, {"M"})):
            return None
        distinct = fills.dictionary_encode()
        spell = self._dates if self.formats else _truths if "b" in kinds else self._numbers
        return pa.array(spell(distinct.dictionary, texts), pa.string()).take(distinct.indices)

    def _dates(self, values: pa.Array, texts: list[str]) -> list[str]:
        times, form = pd.DatetimeIndex(values.to_pandas()), max(self.formats, key=len)
        if zone := self.type.tz and re.search(r"([A-Z]+|[+-][\d:]+)$", texts[0]):
            times = times.tz_convert(pd.Timestamp(with_offset(f"2000-01-01T00:00 {zone[0]}")).tz)
            form = form.replace("%z", zone[0])
        spelled = times.strftime(form)
        if fractions := re.findall(r":\d\d\.(\d+)", " ".join(texts)):
            kept = rf"(:\d\d\.\d{{1,{max(map(len, fractions))}}})\d*"
            spelled = spelled.str.replace(kept, r"\1", regex=True)
        if any(re.match(r"(\w+\W)?\d[-/., ]", text) for text in texts):  # as in 1/5/2024
            return [re.sub(r"(?<![\d:])0(?=\d[-/., ])", "", date) for date in spelled]
        return list(spelled)

    def _numbers(self, values: pa.Array, texts: list[str]) -> list[str]:
        _, before, after = unit.groups("") if (unit := UNIT.search(texts[0])) else ("", "", "")
        parts = [UNIT.sub("", text).partition(self.decimal) for text in texts]
        decimals = [len(fraction) for _, _, fraction in parts]
        most = None if re.search("[eE]", "".join(texts)) else max(decimals)
        least = min(decimals) if most else 0
        # What stands before the last three digits: a thousands mark, or another digit.
        marks = {whole[-4] for whole, _, _ in parts if re.search(r"\d\D?\d{3}$", whole)}
        thousands = marks.pop() if len(marks) == 1 and not min(marks).isdigit() else ""

        def spell(value: float) -> str:
            digits = str(abs(value))
            if type(value) is float:
                digits = np.format_float_positional(abs(value), most)
            whole, _, fraction = digits.partition(".")
            whole = re.sub(r"\B(?=(\d{3})+$)", thousands, whole) if thousands else whole
            fraction = fraction.rstrip("0").ljust(least, "0")
            sign = "-" * (value < 0 and bool(digits.strip("0.")))
            return sign + before + whole + (fraction and self.decimal + fraction) + after

        return list(map(spell, values.to_pylist()))


def _truths(values: pa.Array, texts: list[str]) -> list[str]:
    case = str.upper if texts[0].isupper() else str.lower if texts[0].islower() else str
    return [case(str(value)) for value in values.to_pylist()]


def _without(cells: pa.Array, marks: set[str]) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(marks)), None, cells) if marks else cells
