"""Finding the pairs of columns that are always in order, and learning their durations."""

from collections.abc import Iterator

import numpy as np

from xpc.columns.entities import LEAST_HOLDERS
from xpc.columns.numeric import NumericColumn
from xpc.tasks.synthesizing.conditional import Conditional
from xpc.tasks.synthesizing.orders import Order
from xpc.tasks.synthesizing.scales import state_counts
from xpc.tasks.synthesizing.study import LEAST_ROWS, Study
from xpc.tasks.synthesizing.sums import Sum

MAX_ORDERS, MAX_DURATIONS, _MOST_CHECKS = 200, 20, 2000
_FIRST_ROWS = 24
# Unrelated rows must be reversed at least so often, or the order only tells of the ranges.
_LEAST_CHANCE, _LEAST_REVERSALS = 0.005, 10
# Where they seldom are, exceptions are as seldom seen, and more rows must vouch for the order.
_PLAIN_CHANCE, _MANY_ROWS = 0.2, 1000
# Two columns are close if, in a typical row, at most this share of the values lies between them.
_CLOSE = 0.05
_DURATION_BINS, _DURATION_ROWS, _SEARCHED_ROWS = 16, 5000, 2000


def find_orders(study: Study, sums: list[Sum]) -> list[Order]:
    """The orders that do not follow from others, from the lowest columns up."""
    scales, above, orders = study.scales, dict[int, set[int]](), list[Order]()
    gapped = set[int]()  # these pass no order on
    checks = durations = 0
    for a, b in _candidates(study):
        if len(orders) == MAX_ORDERS or checks == _MOST_CHECKS:
            break
        if any(b in above.get(via, ()) for via in above.get(a, set()) - gapped):
            above[a].add(b)
            continue
        shared = [own for own in sums if {a, b} <= {*own.columns}]
        if not scales[a].is_time and any(_is_part(own) for own in shared):
            continue
        low, high = Order((a, b)).sides(study.screen, scales)
        some, checks = (low[low <= high], high[low <= high]), checks + 1
        if (chance := _chance(*some)) < max(_LEAST_CHANCE, _LEAST_REVERSALS / len(study)):
            continue
        low, high = Order((a, b)).sides({j: study.places(j) for j in (a, b)}, scales)
        rows = np.count_nonzero((low <= high) & study.is_evidence(a, b))
        if (low > high).any() or rows < (LEAST_ROWS if chance >= _PLAIN_CHANCE else _MANY_ROWS):
            continue
        above.setdefault(a, set()).add(b)
        gapped |= {a} if np.isnan(low).any() else set()
        is_close = bool(scales[b].axis) and not shared and _are_close(*some)
        is_close &= (durations := durations + is_close) <= MAX_DURATIONS
        orders.append(Order((a, b), _learn_duration(study, a, b, high - low) if is_close else None))
    return orders[::-1]


def _is_part(rule: Sum) -> bool:
    """Whether the sum is so plain that the ranges of its terms give their orders."""
    return len(rule.columns) <= 3 and not rule.constant


def _candidates(study: Study) -> Iterator[tuple[int, int]]:
    """The pairs in order on the screen: from the highest column down, the nearest first."""
    scales, numbers = study.scales, study.screen_numbers
    for quantity in dict.fromkeys(scales[j].quantity for j in numbers):
        columns = [j for j in numbers if scales[j].quantity == quantity]
        columns = [j for j in columns if scales[j].column.kind != "binary"]
        if len(columns) < 2:
            continue
        cells = np.array([numbers[j] * scales[j].seconds for j in columns])
        least, first = np.fmin.reduce(cells, axis=1), cells[:, :_FIRST_ROWS].T.copy()
        most = np.fmax.reduce(cells, axis=1)
        means = np.nansum(cells, axis=1) / (cells == cells).sum(axis=1).clip(1)
        for a in np.argsort(-means, kind="stable").tolist():
            others = np.flatnonzero((least < most[a]) & ~(first[:, a, None] > first).any(axis=0))
            if not len(others := others[others != a]):
                continue
            others = others[~(cells[a] > cells[others]).any(axis=1)]
            for b in others[np.argsort(means[others], kind="stable")].tolist():
                yield columns[a], columns[b]


def _chance(low: np.ndarray, high: np.ndarray) -> float:
    """How often unrelated rows would be reversed; 0 if the columns are equal."""
    if not (low < high).any():
        return 0.0
    return float(np.searchsorted(np.sort(high), np.sort(low)).mean() / len(low))


def _are_close(low: np.ndarray, high: np.ndarray) -> bool:
    ranks = np.sort(low)
    between = np.searchsorted(ranks, high) - np.searchsorted(ranks, low)
    return bool(np.median(between) <= _CLOSE * len(low))


def _learn_duration(
    study: Study, a: int, b: int, lengths: np.ndarray
) -> tuple[NumericColumn, Conditional] | None:
    lengths = np.where(study.is_evidence(a, b), lengths, np.nan)
    lengths, axes = lengths[study.tallied], [study.scales[j].axis for j in (a, b)]
    if len(rows := np.flatnonzero(~np.isnan(lengths))) < LEAST_ROWS // 2:
        return None
    rows = rows[:: 1 + len(rows) // _DURATION_ROWS]
    lengths, weights = lengths[rows], study.weights[study.tallied][rows]
    if all(axis is None or axis.whole for axis in axes):
        lengths = lengths.round(max(axis.grid.decimals for axis in axes if axis))
    # The longest and the shortest duration are someone's, too.
    lengths = lengths.clip(*np.sort(lengths)[[LEAST_HOLDERS - 1, -LEAST_HOLDERS]])
    values, index = np.unique(lengths, return_inverse=True)
    counts = np.bincount(index, weights / weights.mean())
    column = NumericColumn.fit("duration", values, counts, None, _DURATION_BINS)
    codes = column.encode_positions(column.axis.positions(values))[0][index]
    ranks = ((np.cumsum(counts) - counts / 2) / counts.sum())[index]
    sizes, others = state_counts(study.scales), np.delete(np.arange(len(study.scales)), b)
    searched = np.arange(0, len(rows), 1 + len(rows) // _SEARCHED_ROWS)
    states = study.states[:, rows]
    return column, Conditional.learn(codes, ranks, weights, states, sizes, others, searched)
