"""Numbers as people spell them: decimal commas, thousands marks, currency and percent signs."""

import pandas as pd

from xpc.errors import InputError
from xpc.io.files.spellings import KEEP_AS_TEXT, Spellings

_UNIT = "[$€£¥%]"
_WITH_UNIT_WORD = r"-?[0-9][0-9.,]* [A-Za-z°µ/]{1,6}"
_GROUPING = " \u00a0\u202f'\u2019"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GROUPING}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return rf"[+-]?(?:{digits}|(?i:inf|infinity))"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_THOUSANDS = {".": ",", ",": "."}


class Numerals:
    """The spellings of a column that are numbers under either decimal mark."""

    def __init__(self, column: Spellings):
        self._column = column
        bare = column.filled.str.replace("\u2212", "-")
        units = bare[bare.str.contains(_UNIT)]
        self.unit = units.iloc[:1].str.extract(f"({_UNIT})").iloc[0, 0] if len(units) else None
        if self.unit:
            unit = f"[{_GROUPING}]*[{self.unit}][{_GROUPING}]*"
            bare = bare.str.replace(f"^([+-]?){unit}|{unit}$", r"\1", regex=True)
        self._bare = bare
        self._fits = {mark: bare.str.fullmatch(pattern) for mark, pattern in _PATTERNS.items()}

    def proven_marks(self) -> set[str]:
        """Return the decimal marks without which some spelling is no number."""
        point, comma = self._fits["."], self._fits[","]
        if (point | comma).mean() <= 0.5:
            return set()
        return {mark for mark, only in [(".", point & ~comma), (",", comma & ~point)] if only.any()}

    def decimal_mark(self, proven_in_file: set[str], separator: str) -> str:
        """Return the decimal mark that this column, or else the rest of the file, proves."""
        point, comma = self._fits["."], self._fits[","]
        if self.proven_marks() or not (point | comma).all():
            return "," if comma.sum() > point.sum() else "."
        doubtful = self._bare[self._bare.str.contains("[.,]")]
        has_comma = doubtful.str.contains(",", regex=False).any()
        if doubtful.empty or proven_in_file == {"."}:
            return "."
        if has_comma and proven_in_file == {","}:
            return ","
        if not has_comma and not proven_in_file and separator != ";":
            return "."
        raise InputError(
            f"{self._column.locate(doubtful)} may have a decimal mark or a thousands mark; "
            f"pass --decimal , (decimal=',') or --decimal . (decimal='.'), or {KEEP_AS_TEXT}"
        )

    def are_codes(self) -> bool:
        """Tell whether a number would lose something: leading zeros, or digits past 64 bits."""
        long = self._bare[self._bare.str.fullmatch(r"[+-]?[0-9]{19,}")]
        too_long = any(len(text) > 20 or not -(2**63) <= int(text) < 2**63 for text in long)
        return too_long or bool(self._bare.str.fullmatch("0[0-9]+").any())

    def have_unit_word(self) -> bool:
        """Tell measurements such as "3.5 kg" from a few labels such as "36 months"."""
        return len(self._bare) > 10 and self._bare.str.fullmatch(_WITH_UNIT_WORD).all()

    def values(self, decimal: str) -> pd.Series:
        """Return the value of each spelling that is a number."""
        digits = self._bare[self._fits[decimal]]
        digits = digits.str.replace(f"^[+]|[{_THOUSANDS[decimal]}{_GROUPING}]", "", regex=True)
        if digits.str.fullmatch("-?[0-9]{1,19}").all() and not self.are_codes():
            return digits.astype("int64")
        return digits.str.replace(",", ".").astype("float64")
