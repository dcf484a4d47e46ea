"""The style of a column, from its survey. What is not plainly a number or a date is text."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import pyarrow as pa

from xpc.errors import InputError, warn
from xpc.io.files.marks import LOSS, MISSING, UNIT, UNITS, is_missing, with_offset
from xpc.io.files.options import Options
from xpc.io.files.style import GROUPING, Style
from xpc.io.files.survey import MAX_SHAPES, OVERFLOW, Example, Survey

DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(?:\d\d)?|[A-Za-z]{3,9} \d\d?, \d{4})([T ]\d\d?:\d\d.*)?"
)
_DAYS = [mark.join(["%Y", "%m", "%d"]) for mark in "-/."]
_DAYS += ["%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]
_TIMES = [t + clock + zone for zone in ("", "%z", " %z") for t in " T" for clock in _CLOCKS]
_NUMBERS = {
    mark: re.compile(
        rf"(?:[-+\u2212]?(?:[0-9]+|(?=[{mark}][0-9]))|[-\u2212]?[1-9][0-9]{{0,2}}"
        rf"(?:[{other}{GROUPING}][0-9]{{3}})+)(?:[{mark}][0-9]*)?(?:e[+-]?[0-9]+)?|[+-]?inf(inity)?",
        re.I,
    ).fullmatch
    for mark, other in (".,", ",.")
}
_ADDRESS_OR_PHONE = re.compile(r"\d{1,3}(\.\d{1,3}){3}|\d{3}([ .]\d{3}){2,}").fullmatch
_NO_QUANTITY = re.compile(rf"0\d[\d ]*|[+-]?({OVERFLOW}|\d{{20,}}|\d+(\D\d{{3}}){{6,}})").fullmatch
_NEAR_MISSES = {
    DATE: "for dates, pass --date-format, such as %d/%m/%y",
    rf"-?[{UNITS}] ?-?[\d.,]+|-?[\d.,]+( ?[{UNITS}]| [^\d ]{{1,4}})": "move the unit to the header",
    r"-?\d+[.,]\d+|-?\d+": "for numbers, pass another --decimal",
}
_KEY_NAME = re.compile(
    r"(\b|_|(?<=[a-z])(?=[A-Z]))(?i:id|no|nr|number|code|key|ref|reference)\.?$"
).search
_CODE = re.compile(r"(?=.*\d)\w+([-/ ]\w+)*").fullmatch
_FIGURE = re.compile(rf"[-+\u2212]?[\d.,{GROUPING}]+( [^\d ]{{1,4}})?").fullmatch
_AS_TEXT = "pass --categorical COLUMN (text_columns=) to keep the column as text"


def _filled(examples: list[Example]) -> dict[str, Example]:
    """The examples that are not missing, by their text without a unit, in the order of the rows."""
    present = (e for e in sorted(examples) if not is_missing(e.text))
    bare = {re.sub(LOSS, r"-\1\2", e.text.strip()): e for e in present}
    has_one_unit = len(set("".join(bare)) & set(UNITS)) == 1
    return {UNIT.sub(r"\1", text, 1): e for text, e in bare.items()} if has_one_unit else bare


def _are_codes(texts: Collection[str]) -> bool:
    """Whether the digits name something, or would not all survive in a number."""
    return all(map(_ADDRESS_OR_PHONE, texts)) or any(map(_NO_QUANTITY, texts))


def _proven_marks(texts: Collection[str]) -> set[str]:
    """The decimal marks without which a column of numbers would hold a word."""
    fits = [{mark for mark, is_number in _NUMBERS.items() if is_number(text)} for text in texts]
    is_numeric = 2 * sum(map(bool, fits)) > len(fits) and not _are_codes(texts)
    return {mark for marks in fits if len(marks) == 1 and is_numeric for mark in marks}


def with_points(texts: list[str], decimal: str | None) -> dict[str, str]:
    """Those that have a decimal comma, spelled with a point. None are, if any is a word."""
    bare = {text: UNIT.sub(r"\1", text.strip(), 1) for text in texts if not is_missing(text)}
    if not all(_NUMBERS["."](text) or _NUMBERS[","](text) for text in bare.values()):
        return {}
    marks = {decimal} if decimal else _proven_marks(bare.values())
    if not marks and (odd := [text for text in bare if "," in text]):
        raise InputError(f"{odd[0]!r} may have a thousands mark; pass --decimal, or {_AS_TEXT}")
    commas = [text for text in bare if "," in marks and _NUMBERS[","](bare[text])]
    return {text: text.replace(".", "").replace(",", ".") for text in commas}


def choose_styles(
    surveys: dict[int, Survey], labels: list[Any], options: Options, file: Any, place: Callable
) -> dict[int, Style]:
    """The styles of all columns together, since one may prove the decimal mark of another."""
    columns = {at: list(found.values()) for at, found in surveys.items()}
    marks = {mark for examples in columns.values() for mark in _proven_marks(_filled(examples))}
    # Where decimal commas are likely, a point may set thousands apart.
    marks = marks or ({",", "."} if file.layout and file.layout.separator == ";" else set())
    styles = {}
    for at, examples in columns.items():

        def locate(example: Example, label: Any = labels[at]) -> str:
            return f"{place(example.row)}, column {label!r}: {example.text.strip()[:60]!r}"

        if str(labels[at]).casefold() in options.text_columns:
            styles[at] = Style(pa.string(), examples)
            continue
        is_string = file.valued is not None and at not in file.valued
        is_key = bool(_KEY_NAME(str(labels[at])))
        styles[at] = _choose_style(examples, options, None if is_string else marks, is_key, locate)
        _warn_of_guesses(styles[at], locate)
    firsts = [e for style in styles.values() for e in style.words if not e.row]
    if len(firsts) > max(1, sum(style.type != pa.string() for style in styles.values()) / 2):
        raise InputError(f"{place(0)} holds words above numbers; pass --header-rows 2 to skip it")
    return styles


def _warn_of_guesses(style: Style, locate: Callable) -> None:
    for example in sorted(style.examples):
        if style.type != pa.string() and (unit := set(example.text) & set(UNITS)):
            warn(f"{locate(example)} was read as a number without {unit.pop()!r}; or {_AS_TEXT}")
            break
        if example.text.strip() == "NA" and style.is_coded():
            advice = "empty it if it is a missing value"
            warn(f"{locate(example)} was read as a label like the others; {advice}")
    last = max(style.examples)
    if last.cells == 1 < last.row and re.fullmatch("(?i)(grand )?totals?:?|sum:?", last.text):
        warn(f"{locate(last)} was read as data; delete the line if it sums up the others")


def _choose_style(
    examples: list[Example],
    options: Options,
    marks: set[str] | None,
    is_key: bool,
    locate: Callable,
) -> Style:
    """The style that fits every cell. `marks` are those the table may have; None bars numbers."""
    values = _filled(examples)
    if all(example.text.strip() in MISSING for example in examples):
        return Style(pa.float64(), examples, max(marks or "."))
    for kind, style, fitting in _readings(examples, values, options, marks):
        strays = [example for text, example in values.items() if text not in fitting]
        if style is None and not strays:
            raise InputError(f"{locate(values[fitting[0]])} {kind}, or {_AS_TEXT}")
        if style and not strays:
            return style
        count, total = (sum(e.cells for e in some) for some in (strays, values.values()))
        if style and 2 * count <= total:
            found = f"{locate(strays[0])} is not {kind}, unlike most cells"
            # Words in the first or the last rows alone are units, totals or notes.
            is_inside = 1 < strays[0].row + count < sum(e.cells for e in examples)
            if style.type == pa.int64() and is_key and is_inside:
                return Style(pa.string(), examples)
            has_codes = style.type == pa.int64() and all(_CODE(e.text.strip()) for e in strays)
            # With more kinds of words, or a larger share, they are labels and not slips.
            are_slips = len(strays) <= 10 and (10 * count <= total or (count == 1 and total > 3))
            has_codes &= not options.keeps_words or count > max(2, total / 1000)
            if options.keeps_words and (are_slips or 10 * count <= total) and not has_codes:
                texts = {e.text.strip() for e in strays}
                words = [e for e in examples if e.text.strip() in texts]
                return style._replace(examples=[e for e in examples if e not in words], words=words)
            if are_slips and not has_codes:
                units = "" if strays[0].row else "pass --header-rows 2 if the row is no data, "
                raise InputError(f"{found}; correct or empty the cell, {units}or {_AS_TEXT}")
            warn(f"{found}, so the column was read as text; correct such cells, or {_AS_TEXT}")
            return Style(pa.string(), examples)
    # Whole numbers stored as strings are likely codes, but not many figures with decimals.
    figures = [text for text in values if re.search(r"\d[.,]\d\d|\d\d[.,]\d", text)]
    are_many = marks is None and figures and sum(e.cells for e in values.values()) > 20
    if are_many and not _are_codes(values) and all(map(_FIGURE, values)):
        found = f"{locate(values[figures[0]])} is stored as a string, so the column is text"
        warn(f"{found}; store numbers, or save the table as CSV, or {_AS_TEXT}")
    may_be_values = marks is not None and not _are_codes(values)
    for pattern, advice in _NEAR_MISSES.items():
        if may_be_values and all(re.fullmatch(pattern, text) for text in values):
            warn(f"{locate(min(values.values()))} was read as text; {advice}, or {_AS_TEXT}")
    return Style(pa.string(), examples)


def _readings(
    examples: list[Example], texts: Collection[str], options: Options, marks: set[str] | None
) -> Iterator[tuple[str, Style | None, list[str]]]:
    """A kind of value, its style, and the texts that it fits. No style stands for a doubt."""
    if not texts or len(examples) > MAX_SHAPES:
        return
    if given := options.date_format:
        # Parsing takes unpadded fields, so that "%Y%m%d" would make a date of the number 202411.
        width = len(datetime(2000, 10, 10).strftime(given))
        dates = [t for t in texts if _format(t, [given]) and (len(t) == width or not t.isdigit())]
        # The dates that a sheet stores are ISO, whatever the format of those typed as text.
        stored = _date_formats([t for t in texts if re.match(r"\d{4}-", t) and t not in dates], "")
        stored = {t: f for t, f in stored.items() if dates and _time_type(f) == _time_type(given)}
        stored = {} if given.startswith("%Y-%d") else stored
        formats = [given, *dict.fromkeys(stored.values())]
        style = Style(_time_type(given), examples, formats=formats)
        yield f"a date like {given}", style, [*dates, *stored]
    if marks is not None and not _are_codes(texts):
        has_comma = any("," in text for text in texts)
        if not marks or (marks == {","} and not has_comma):
            marks = {".", ","} if has_comma or marks else {"."}
        marks = {options.decimal} if options.decimal else _proven_marks(texts) or marks
        numbers = {mark: list(filter(_NUMBERS[mark], texts)) for mark in sorted(marks)[::-1]}
        mark = max(numbers, key=lambda mark: len(numbers[mark]))
        marked = [text for text in numbers[mark] if re.search("[.,]", text)]
        if marked and len(marks) > 1 and numbers["."] == numbers[","]:
            yield "may have a thousands mark; pass --decimal", None, marked + numbers[mark]
        has_missing = any(is_missing(example.text) for example in examples)
        whole = rf"[^{mark}eEiI]*" + (rf"|-?\d{{1,15}}[{mark}]0*" if has_missing else "")
        are_whole = all(re.fullmatch(whole, text) for text in numbers[mark])
        name = "a number with a decimal " + ("point" if mark == "." else "comma")
        yield name, Style(pa.int64() if are_whole else pa.float64(), examples, mark), numbers[mark]
    truths = [text for text in texts if text.lower() in ("true", "false") and marks is not None]
    yield "true or false", Style(pa.bool_(), examples), truths
    day_first, month_first = (_date_formats(texts, order) for order in ("%d/%m/%Y", "%m/%d/%Y"))
    if day_first != month_first and len(day_first) == len(month_first) == len(texts):
        either = f"{min(day_first.values())!r} or {min(month_first.values())!r}"
        yield f"may have the day or the month first; pass --date-format {either}", None, list(texts)
    if found := max(day_first, month_first, key=len):
        formats = list(dict.fromkeys(found.values()))
        kind = _time_type(formats[0])
        dates = [text for text in found if _time_type(found[text]) == kind]
        yield f"a date like {formats[0]}", Style(kind, examples, formats=formats), dates


def _date_formats(texts: Collection[str], order: str) -> dict[str, str]:
    days, formats = [*_DAYS, *(order.replace("/", mark) for mark in "/-.")], dict[str, str]()
    for text in texts:
        if (match := re.fullmatch(DATE, text)) and (day := _format(match[1], days)):
            time = _format(re.sub(r"(\.\d{6})\d+", r"\1", match[2]), _TIMES) if match[2] else ""
            formats |= {} if time is None else {text: day + time}
    return formats


def _format(text: str, formats: list[str]) -> str | None:
    for each in formats:
        with suppress(ValueError):
            datetime.strptime(with_offset(text) if "%z" in each else text, each)
            return each
    return None


def _time_type(date_format: str) -> pa.DataType:
    return pa.timestamp("us", "UTC" if "%z" in date_format else None)
