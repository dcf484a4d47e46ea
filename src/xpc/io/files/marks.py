"""Text that stands for something else: missing marks, units, zones and escaped formulas."""

import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

# Matched with their case, since "Na", "Nan" and "Null" are an element and two names.
MISSING = {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"}
# Real labels in a text column ("None" for no garage), but missing among numbers, dates or booleans.
_WORDS = {"none", "nil", "missing", "n.a.", "--", *"-.\u2013\u2014"}
_SHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
_MISSING_MARKS = {*map(str.lower, MISSING), *_WORDS, *_SHEET_ERRORS}
UNITS = "$€£¥%"
UNIT = re.compile(rf"^([-+\u2212]?)([{UNITS}]\s*)|(\s*[{UNITS}])$")  # sign and prefix, or suffix
# Accounts write (12.50) or 12.50- for a loss. Without decimals, these may be notes or grades.
LOSS = r"^\(([^()]*\d[.,]\d+[^\d()]*)\)$|^([^-]*\d[.,]\d+)-$"

# strptime knows only the zones of the machine it runs on. CST, CDT, BST and IST each name several.
_ZONES = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"JST": 9, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
OFFSETS = {rf"(\d| ){name}\b": rf"\1{hours:+03}:00" for name, hours in _ZONES.items()}
OFFSETS[r"([+-]\d\d)$"] = r"\1:00"

_PLAIN = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_PLAIN[pa.time64("ns")] = pa.time64("us")

_MARK = "|".join(map(re.escape, sorted(MISSING - {""})))
# The quoted class labels of ARFF files, such as '-1', are not escaped text.
_ESCAPED = rf"'('*(?:\s*[=@].*|\s*[+-].*[^']|{_MARK}))"
NEEDS_ESCAPE = re.compile(f"(?s)^(?:{_MARK}|{_ESCAPED})$")
# Functions and cells have letters in their names, so a phone number calls nothing.
_FORMULA = r"(?s)^\s*([=@]|[+-].*\pL)"
_SIGNED_FIGURE = r"(?i)^\s*[+-]([\d.,]+( ?\pL+|e[+-]?\d+)|inf|infinity)\s*$"


def is_missing(text: str) -> bool:
    """Whether the cell is a missing value if it stands among numbers, dates or booleans."""
    return text.strip().lower() in _MISSING_MARKS


def with_offset(time: str) -> str:
    """The time with its zone as %z reads it: EST and -05 become -05:00."""
    for zone, offset in OFFSETS.items():
        time = re.sub(zone, offset, time)
    return time


def decoded(column: pa.Array) -> pa.Array:
    """The same values in a type that Arrow's functions and pandas take."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return column.cast(_PLAIN.get(kind, kind), safe=False)


def without_marks(column: pa.Array, marks: Sequence[str]) -> pa.Array:
    """The column with nulls for the user's missing marks, each read as a value of its type."""
    if not marks or pa.types.is_boolean(column.type):  # Arrow would read the mark 0 as false.
        return column
    values = decoded(column)
    if values.type in (pa.string(), pa.large_string()):
        values = pc.utf8_trim_whitespace(values)
    else:  # A comma is a decimal mark, unless it may set thousands apart. Integers have no point.
        marks = [re.sub(r"\.0*$", "", re.sub(r",(?!\d{3}$)", ".", mark)) for mark in marks]
        is_time = pa.types.is_timestamp(values.type)
        values = values.cast(pa.timestamp("us"), safe=False) if is_time else values
    for mark in marks:
        with suppress(pa.ArrowException):  # A word is no value of a column of numbers.
            is_mark = pc.equal(values, pa.scalar(mark).cast(values.type))
            column = pc.if_else(is_mark, pa.scalar(None, column.type), column)
    return column


def escape(labels: pa.Array) -> pa.Array:
    """Put an apostrophe before labels that would be read as missing, or lose their own."""
    return pc.replace_substring_regex(labels, NEEDS_ESCAPE.pattern, r"'\0")


def unescape(cells: pa.Array) -> pa.Array:
    has_any = pc.any(pc.starts_with(cells, "'")).as_py()
    return pc.replace_substring_regex(cells, f"(?s)^{_ESCAPED}$", r"\1") if has_any else cells


def guard(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run."""
    runs = pc.match_substring_regex(cells, _FORMULA)
    if not pc.any(runs).as_py():
        return cells
    runs = pc.and_not(runs, pc.match_substring_regex(cells, _SIGNED_FIGURE))
    return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
