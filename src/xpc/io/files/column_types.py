"""Columns of raw text, turned into numbers, booleans, dates or labels."""

from collections.abc import Iterator

import pandas as pd

from xpc.errors import InputError, warn
from xpc.io.files.dates import parse_dates, parse_dates_as
from xpc.io.files.marks import MISSING, is_na_a_label, unescape
from xpc.io.files.numbers import Numerals
from xpc.io.files.spellings import KEEP_AS_TEXT, Spellings

# With more kinds of words than this, or a larger share, the words are labels and not slips.
_MAX_STRAY_SPELLINGS = 10
_MAX_STRAY_SHARE = 0.1


def type_columns(
    columns: dict[int, Spellings],
    *,
    separator: str,
    decimal: str | None,
    date_format: str | None,
) -> dict[int, pd.Series]:
    """Type the columns together, since one may prove the decimal mark of another."""
    numerals = {position: Numerals(column) for position, column in columns.items()}
    proven = {mark for each in numerals.values() for mark in each.proven_marks()}

    def readings(column: Spellings, numbers: Numerals) -> Iterator[tuple[str, pd.Series]]:
        if date_format:
            yield f"a date like {date_format}", parse_dates_as(column, date_format)
        if not numbers.are_codes():
            mark = decimal or numbers.decimal_mark(proven, separator)
            flag = f" with --decimal {mark} (decimal={mark!r})"
            is_disputed = numbers.proven_marks() - {mark}
            yield "a number" + (flag if is_disputed else ""), numbers.values(mark)
        lower = column.filled.str.lower()
        yield "true or false", lower[lower.isin(["true", "false"])] == "true"
        yield "a date", parse_dates(column)

    def typed(column: Spellings, numbers: Numerals) -> pd.Series:
        if column.distinct.isin(MISSING).all():
            return column.expand(pd.Series(dtype=float))
        if column.filled.empty:
            return as_text(column)
        for kind, values in readings(column, numbers):
            if len(values) == len(column.filled):
                if numbers.unit:
                    warn(f"column {column.label!r} was read as numbers, without {numbers.unit!r}")
                return column.expand(values)
            if 2 * column.count(values) >= column.count(column.filled):
                _report_strays(column, column.filled.drop(values.index), kind)
                break
        else:
            if numbers.have_unit_word():
                warn(
                    f"{column.locate(column.filled)} and the cells below have a unit, so they were "
                    f"read as text; move the unit to the header, or {KEEP_AS_TEXT}"
                )
            if decimal and numbers.proven_marks() - {decimal}:
                other = numbers.values("," if decimal == "." else ".")
                strays = other.drop(numbers.values(decimal).index, errors="ignore")
                raise InputError(
                    f"{column.locate(strays)} is not a number with --decimal {decimal} "
                    f"(decimal={decimal!r}); change the flag, or {KEEP_AS_TEXT}"
                )
        return as_text(column)

    return {position: typed(column, numerals[position]) for position, column in columns.items()}


def as_text(column: Spellings) -> pd.Series:
    is_label = ~column.distinct.isin(MISSING)
    is_na = column.distinct == "NA"
    if is_na.any() and is_na_a_label(column.distinct):
        is_label |= is_na
        warn(
            f"{column.locate(column.distinct[is_na])} stands among two-letter codes and was read "
            "as one; leave the cell empty if it is missing"
        )
    labels = column.distinct[is_label]
    is_escaped = labels.str.startswith("'")
    return column.expand(labels.mask(is_escaped, labels[is_escaped].map(unescape)).astype("str"))


def _report_strays(column: Spellings, strays: pd.Series, kind: str) -> None:
    count, total = column.count(strays), column.count(column.filled)
    found = f"{column.locate(strays)} is not {kind}, unlike {total - count} of {total} cells"
    is_rare = count <= _MAX_STRAY_SHARE * total or (count == 1 and total > 3)
    if is_rare and len(strays) <= _MAX_STRAY_SPELLINGS:
        raise InputError(f"{found}; correct or empty the cell, or {KEEP_AS_TEXT}")
    warn(f"{found}, so the column was read as text; correct such cells, or {KEEP_AS_TEXT}")
