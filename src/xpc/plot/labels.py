"""Short texts for columns, codes and sets of codes, and the look that the pictures share."""

from typing import Any

import numpy as np

from xpc.io.values import value_text as long_text
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.column import Column

MODEL_COLOUR, DATA_COLOUR = "#d55e00", "#9ecae1"
# For users' text, in which a dollar sign must not start a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LINE_LENGTH = 26


def shorten(value: Any, most: int = 24) -> str:
    """One line of at most `most` characters. Names often differ only at their ends."""
    text = " ".join(str(value).split())
    return text if len(text) <= most else f"{text[: most - 8]}…{text[-7:]}"


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def column_name(column: Column) -> str:
    """A column's name, or its number."""
    return shorten(column.name) if isinstance(column.name, str) else f"x{column.name}"


def value_text(value: Any) -> str:
    """A value as a short label."""
    return shorten(long_text(value))


def code_labels(column: Column) -> list[str]:
    """What each code stands for."""
    values = column.categories()
    if not isinstance(column, CategoricalColumn):
        return [_span(bin_.left, bin_.right) for bin_ in values]
    groups = (values[column.codes == code] for code in range(column.cardinality))
    return [value_text(g[0]) if len(g) == 1 else f"{len(g):,} rare values" for g in groups]


def condition(column: Column, allowed: np.ndarray) -> str:
    """The statement that a column has one of the codes in a mask, in short lines."""
    sign, *phrases = _phrases(column, allowed)
    lines = [column_name(column) + sign]
    for phrase in phrases:
        if len(lines[-1]) + len(phrase) < _LINE_LENGTH:
            lines[-1] += f" {phrase}"
        else:
            lines.append(f"  {phrase}")
    return "\n".join(lines)


def _phrases(column: Column, allowed: np.ndarray) -> list[str]:
    labels, codes = code_labels(column), np.flatnonzero(allowed)
    is_run = codes[-1] - codes[0] == len(codes) - 1
    if is_run and not isinstance(column, CategoricalColumn):
        bins = column.categories()
        low, high = min(b.left for b in bins[codes]), max(b.right for b in bins[codes])
        spikes = [b.left for b in bins[~allowed] if low <= b.left == b.right <= high]
        return [":", _span(low, high), *(f"but not {value_text(spike)}" for spike in spikes)]
    if len(codes) == 1:
        return [" =", labels[codes[0]]]
    if is_run and column.is_ordered:
        return [":", f"{labels[codes[0]]} to {labels[codes[-1]]}"]
    if len(codes) == len(allowed) - 1:
        return [" ≠", labels[np.argmin(allowed)]]
    sign, listed = (" ∈", codes) if allowed.mean() <= 0.5 else (" ∉", np.flatnonzero(~allowed))
    shown = [labels[code] for code in listed]
    if len(shown) > 3:
        shown[2:] = [f"{len(shown) - 2} more"]
    return [sign, f"{{{shown[0]},", *(f"{label}," for label in shown[1:-1]), f"{shown[-1]}}}"]


def _span(low: Any, high: Any) -> str:
    if hasattr(low, "date") and (high - low).days >= 2:
        low, high = low.date(), high.date()
    return value_text(low) if low == high else f"{value_text(low)} to {value_text(high)}"
