"""Text that stands for something else: missing marks, and the escape that protects a label."""

import re
from collections.abc import Iterable

# Matched with their case, since "Na", "Nan" and "Null" are an element and two names.
MISSING = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"]
)
# Real labels in a text column ("None" for no garage), but gaps among numbers, dates or booleans.
MISSING_AMONG_VALUES = frozenset(
    [mark.lower() for mark in MISSING]
    + ["none", "nil", "missing", "n.a.", "-", "--", ".", "\u2013", "\u2014"]
)

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
# The optional quote leaves the quoted class labels of ARFF files, such as '-1', as they are.
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?'?")


def is_na_a_label(labels: Iterable[str]) -> bool:
    """Tell whether NA stands among two-letter codes, as Namibia and North America do."""
    others = set(labels) - MISSING
    return bool(others) and all(re.fullmatch("[A-Z]{2}", label) for label in others)


def escape(text: str) -> str:
    """Put an apostrophe before text that would be run as a formula or read as missing."""
    return "'" + text if _needs_escape(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _needs_escape(text) else text


def _needs_escape(text: str) -> bool:
    bare = text.lstrip("'")
    if _FORMULA.match(bare):
        return not _SIGNED_NUMBER.fullmatch(bare)
    return bare != "" and bare in MISSING
