"""Whether the first row of a table holds names or data."""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from xpc.io.files.dates import DATE
from xpc.io.files.marks import MISSING, MISSING_AMONG_VALUES

_VALUE = re.compile(
    rf"[-+\u2212($€£¥ ]*[.,]?\d[\d.,'\s]*(e[+-]?\d+)?[%$€£¥)]?|[+-]?inf|true|false|{DATE}", re.I
)


class Verdict(NamedTuple):
    is_header: bool
    is_sure: bool


def is_value(cell: str) -> bool:
    """Tell a number, date or boolean, in any spelling, from a word."""
    return _VALUE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_value(cell) and cell.lower() not in MISSING_AMONG_VALUES


def holds_values(column: Collection[str]) -> bool:
    return sum(map(is_value, column)) > sum(map(is_word, column))


def judge_header(rows: list[list[str]], known_names: Collection[str] = ()) -> Verdict:
    """Compare the first row with those below it. `known_names` are case-folded."""
    first, *below = rows
    words = [cell for cell in first if is_word(cell)]
    counts_up = _counts_up([cell for cell in first if is_value(cell)])
    if not words and not counts_up:
        return Verdict(False, True)
    if any(word.casefold() in known_names for word in words):
        return Verdict(True, True)
    if all(cell in MISSING for row in below for cell in row):
        return Verdict(len(words) == len(first), True)

    columns = [
        (cell, [value for value in column if value])
        for cell, *column in zip(first, *below, strict=False)
    ]
    if not words:
        if any(_cannot_hold(column, int(cell)) for cell, column in columns if cell.isdecimal()):
            return Verdict(True, True)
        return Verdict(len(first) > 4, False)

    over_values = [cell for cell, column in columns if holds_values(column[:20])]
    names, values = sum(map(is_word, over_values)), sum(map(is_value, over_values))
    if names:
        return Verdict(names >= values or counts_up, not values or counts_up)
    recurring = sum(cell in column for cell, column in columns if is_word(cell))
    if values:
        # Years beside a name, as in "country,2019,2020", look like a row of data.
        return Verdict(True, False) if counts_up and not recurring else Verdict(False, True)
    repeating = sum(len(set(column)) < len(column) for _, column in columns)
    if recurring:
        return Verdict(2 * recurring < repeating, 2 * recurring > repeating)
    return Verdict(True, repeating > 0)


def _counts_up(cells: list[str]) -> bool:
    """Tell whether the cells number the columns: 0,1 or 1,2,3 or 2019,2020."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 7 for cell in cells):
        return False
    numbers = [int(cell) for cell in cells]
    plausible = numbers[0] == 0 or 1900 <= numbers[0] <= 2100 or len(numbers) > 2
    return plausible and all(b == a + 1 for a, b in pairwise(numbers))


def _cannot_hold(column: list[str], number: int) -> bool:
    values = {cell for cell in column if cell.lower() not in MISSING_AMONG_VALUES}
    if number > 1 and len(column) > 1 and values and values <= {"0", "1"}:
        return True
    return bool(values) and not any(value.lstrip("-").isdecimal() for value in values)
