"""How far each column's distribution has moved.

The distance is the most by which the tables differ in their share of rows in a range (Kuiper's
statistic) or in a set of labels (total variation). Missing values are one more value.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpc._runtime.parallel import Workers
from xpc.comparison.chance import chance_limit, exceeds, surprising_cell
from xpc.comparison.pooled import Pooled
from xpc.io.values import Label

CELLS = 128
_BARS, _BINS = 6, 24
_FIELDS = ["distance", "chance", "changed", "gaps_reference", "gaps_other", "kind", "difference"]
_FIELDS += ["reason", "moved"]


class Profile(NamedTuple):
    """A column's distribution in both tables, for a picture."""

    names: list[str]  # of the bars, or of the two ends of a histogram
    shares: np.ndarray  # (2, bars or bins)
    is_histogram: bool


def compare_columns(
    columns: list[Pooled], alone: dict[Label, str], rng: np.random.Generator, workers: Workers
) -> tuple[pd.DataFrame, dict[Label, Profile]]:
    """A row for each column, most changed first. `alone` has those that only one table has."""
    rows, profiles = dict[Label, tuple[Any, ...]](), {}
    for column in workers.track(columns, len(columns), "Comparing columns"):
        cells = column.cells(CELLS)
        counts = _counts(column, cells)
        shares = counts / counts.sum(axis=1, keepdims=True)
        measure = _range_distance if column.is_ordered else _set_distance
        distance, limit = float(measure(*counts)), chance_limit(counts, measure, len(columns), rng)
        changed, span = exceeds(distance, limit), _most_changed(column, shares)
        reason = "the distance is beyond chance" * changed
        if not changed and (cell := surprising_cell(counts, len(columns))) is not None:
            changed, span = True, (cell, cell + 1)
            reason = f"the share of {_name(column, cells, *span)} alone is beyond chance"
        before, after = shares[:, slice(*span)].sum(axis=1)
        difference = f"{_name(column, cells, *span)}: {before:.1%} -> {after:.1%}" * (distance > 0)
        figures = distance, limit, changed, *shares[:, -1]
        rows[column.name] = (*figures, column.kind, difference, reason, _movement(column))
        has_many = column.is_ordered and np.isfinite(column.distinct).sum() > _BARS
        profiles[column.name] = _histogram(column) if has_many else _bars(column, cells, shares)
    rows = dict(sorted(rows.items(), key=lambda item: (not item[1][2], -item[1][0])))
    for name, side in alone.items():
        rows[name] = (np.nan, np.nan, True, np.nan, np.nan, "absent", *[f"only in {side}"] * 2, "")
    return pd.DataFrame(rows.values(), pd.Index(list(rows), name="column"), _FIELDS), profiles


def _counts(column: Pooled, cells: np.ndarray) -> np.ndarray:
    """(2, cells + 1): the rows of each table in each cell, and last those where it is missing."""
    missing = cells.max(initial=-1) + 1
    sides = column.sides(column.spread(cells, missing))
    return np.array([np.bincount(side, minlength=missing + 1) for side in sides])


def _excess(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return second / second.sum(axis=-1, keepdims=True) - first / first.sum(axis=-1, keepdims=True)


def _range_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.ptp(np.cumsum(_excess(first, second), axis=-1), axis=-1)


def _set_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(_excess(first, second)).sum(axis=-1) / 2


def _most_changed(column: Pooled, shares: np.ndarray) -> tuple[int, int]:
    """The start and end of the cells whose share has changed most: a range, a label or missing."""
    excess = shares[1] - shares[0]
    start = int(np.abs(excess).argmax())
    end = start + 1
    if column.is_ordered:
        below = np.cumsum([0, *excess[:-1]])
        start, end = sorted([int(below.argmin()), int(below.argmax())])
    # New missing values take their rows from all the ranges, and explain that loss better.
    is_missing = abs(excess[-1]) >= 0.7 * abs(excess[start:end].sum())
    return (len(excess) - 1, len(excess)) if is_missing else (start, end)


def _movement(column: Pooled) -> str:
    """How the median of a quantity has moved, or else its mean."""
    if not column.is_ordered or len(column.distinct) <= 2:
        return ""
    sides = [column.distinct[codes[codes >= 0]] for codes in column.sides(column.codes)]
    if not all(len(side) and np.isfinite(side).all() for side in sides):
        return ""
    medians = [np.quantile(side, 0.5, method="lower") for side in sides]
    means = [np.sum(side / len(side)) for side in sides]
    for name, figures in (("median", medians), ("mean", means)):
        before, after = map(column.spell, figures)
        if before != after:
            return f"{name} {before} -> {after}"
    return ""


def _name(column: Pooled, cells: np.ndarray, start: int, end: int) -> str:
    values = column.distinct[(cells >= start) & (cells < end)]
    if not len(values) or not column.is_informative:
        return "(filled)" if len(values) else "(missing)"
    if len(values) == 1:
        return column.spell(values[0])
    if column.is_ordered:
        return f"{column.spell(values[0])} to {column.spell(values[-1])}"
    return "(rare labels)"


def _bars(column: Pooled, cells: np.ndarray, shares: np.ndarray) -> Profile:
    """The cells whose shares differ most."""
    order = np.argsort(-np.abs(shares[1] - shares[0]), kind="stable")
    shown = np.sort(order[shares[:, order].any(axis=0)][:_BARS])
    return Profile([_name(column, cells, at, at + 1) for at in shown], shares[:, shown], False)


def _histogram(column: Pooled) -> Profile:
    """Bins of one width. The outer two take the tails, which would squeeze the rest."""
    values, ranks = column.distinct, column.ranks()
    inner: Any = values[np.isfinite(values) & (ranks > 0.005) & (ranks < 0.995)]
    inner = inner if len(inner) > _BARS else values[np.isfinite(values)]
    steps = np.linspace(0, 1, min(_BINS, len(inner)) + 1)[1:-1]
    bins = np.searchsorted(inner[0] * (1 - steps) + inner[-1] * steps, values)
    sides = column.sides(column.spread(bins, len(steps) + 1))
    shares = [np.bincount(side, minlength=len(steps) + 2)[:-1] / len(side) for side in sides]
    return Profile([column.spell(inner[0]), column.spell(inner[-1])], np.array(shares), True)
