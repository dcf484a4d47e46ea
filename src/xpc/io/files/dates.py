"""Dates as people spell them. The order of day and month is proven or asked for, never guessed."""

import re

import pandas as pd

from xpc.errors import InputError
from xpc.io.files.spellings import KEEP_AS_TEXT, Spellings

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}\.?"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_ZONE = r" ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)"
_TIME = rf"(?:(?:T|,? +){_CLOCK}(?:{_ZONE})?)?"
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
_YEAR_LAST = r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
_NAMED_MONTH = (
    rf"(?:[A-Z][a-z]{{2,8}}, )?"
    rf"(?:\d{{1,2}}\.?[- /]{_MONTH}[- /]|{_MONTH} \d{{1,2}}(?:st|nd|rd|th)?,? )\d{{4}}"
)
_SHORT_YEAR = rf"(?:\d{{1,2}}/\d{{1,2}}/|\d\d[-.]\d\d[-.]|\d{{1,2}}[- /]{_MONTH}[- /])\d\d"
DATE = f"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH}|{_SHORT_YEAR}){_TIME}"


def parse_dates(column: Spellings) -> pd.Series:
    """Return the value of each spelling that is a date, if most of the column looks like dates."""
    text = column.filled[column.filled.str.fullmatch(DATE)]
    if 2 * column.count(text) < column.count(column.filled):
        return text.iloc[:0]
    short = text[text.str.fullmatch(_SHORT_YEAR + _TIME)]
    if len(short) and pd.to_datetime(short[:20], format="mixed", errors="coerce", utc=True).count():
        raise InputError(
            f"{column.locate(short)} has a year of two digits; give the order, as in "
            f"--date-format %d/%m/%y (date_format='%d/%m/%y'), or {KEEP_AS_TEXT}"
        )
    text = _year_first(text.drop(short.index), column)
    has_zone = text.str.contains(f"{_CLOCK}{_ZONE}$")
    if has_zone.any() and not has_zone.all():
        raise InputError(
            f"{column.locate(text[~has_zone])} has no time zone, though others in the column do; "
            f"add it, or {KEEP_AS_TEXT}"
        )
    # The ISO parser is much the faster; the general one takes month names and AM/PM.
    options = {"errors": "coerce", "utc": bool(has_zone.any())}
    dates = pd.to_datetime(text, format="ISO8601", **options)
    if dates.hasnans:
        dates = pd.to_datetime(text, format="mixed", **options)
    return dates.dropna()


def parse_dates_as(column: Spellings, date_format: str) -> pd.Series:
    """Return the value of each spelling that has the given format."""
    text = column.filled
    try:
        dates = pd.to_datetime(text, format=date_format, errors="coerce", utc="%z" in date_format)
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format (date_format=) is not valid: {error}") from error
    # Parsing takes unpadded fields, so that "%Y%m%d" would make a date of the number 202411.
    return dates[dates.notna() & (~text.str.isdigit() | (dates.dt.strftime(date_format) == text))]


def _year_first(text: pd.Series, column: Spellings) -> pd.Series:
    year_last = text[text.str.match(_YEAR_LAST)]
    if year_last.empty:
        return text
    fields = year_last.str.extract(_YEAR_LAST).astype(int)
    day_first, month_first = year_last[fields[0] > 12], year_last[fields[1] > 12]
    doubtful = year_last[fields[0] != fields[1]]
    if len(day_first) and len(month_first):
        raise InputError(
            f"{column.locate(day_first)} has the day first, but {column.locate(month_first)} "
            f"has the month first; correct the dates, or {KEEP_AS_TEXT}"
        )
    if len(doubtful) and day_first.empty and month_first.empty:
        mark = doubtful.iloc[0].lstrip("0123456789")[0]
        clock = " and the time's fields" if ":" in doubtful.iloc[0] else ""
        raise InputError(
            f"{column.locate(doubtful)} may have the day or the month first; pass --date-format "
            f"(date_format=) with %d{mark}%m{mark}%Y or %m{mark}%d{mark}%Y{clock}"
        )
    order = r"\3-\2-\1" if len(day_first) else r"\3-\1-\2"
    return text.str.replace(f"^{_YEAR_LAST}", order, regex=True)
