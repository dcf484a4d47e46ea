"""Finding the pairs of columns that are in order, and giving close ones a duration."""

from collections.abc import Iterator

import numpy as np
import scipy

from xpc.io.values import factorise
from xpc.rules.constraints import Order
from xpc.rules.equations import exception_chance
from xpc.rules.evidence import NATS_PER_EXCEPTION, RuleEvidence, may_fail_in
from xpc.rules.formulas import Duration, Formula

MAX_ORDERS, _MOST_CHECKS = 200, 2000
_FIRST_ROWS = 24
# Related numbers are often nearly in order, and their few reversed rows are then real.
_EXCEPTIONS, _NATS = 0.002, 20
# Unrelated rows must be reversed at least so often, or the order only tells of the ranges.
_LEAST_CHANCE = 0.005
# Where they seldom are, exceptions are as seldom seen, and more rows must vouch for the order.
_PLAIN_CHANCE, _MANY_ROWS = 0.2, 1000
_LEAST_NEAR_TIES = 5  # rows one step apart, which show that the ends could have been equal
# Two columns are close if, in a typical row, at most this share of the values lies between them.
_CLOSE = 0.05
# Under a Gaussian, over this share of reversed rows calls for a duration. Fewer are better left to
# be ruled out, since a duration blurs the distribution of the end that it gives.
_SPILLING = 0.15


def find_orders(evidence: RuleEvidence) -> list[Order]:
    """The orders that do not follow from others, from the lowest columns up."""
    scales, above, orders = evidence.scales, dict[int, set[int]](), list[Order]()
    formulas = [rule for rule in evidence.equations.values() if isinstance(rule, Formula)]
    incomplete, checks = set[int](), 0  # a column with missing values passes no order on
    for a, b in _candidates(evidence):
        if len(orders) == MAX_ORDERS or checks == _MOST_CHECKS:
            break
        if any(b in above.get(via, ()) for via in above.get(a, set()) - incomplete):
            above[a].add(b)
            continue
        # The ranges of a formula's other terms give the order of its result and one term.
        shared = (rule for rule in formulas if {a, b} <= {*rule.variables})
        if not scales[a].is_time and any(rule.target in (a, b) for rule in shared):
            continue
        checks += 1
        if order := _order(evidence, a, b):
            above.setdefault(a, set()).add(b)
            incomplete |= {a} if np.isnan(evidence.numbers(a)[evidence.is_used]).any() else set()
            orders.append(order)
    for order in reversed(orders):
        _add_duration(evidence, order)
    return orders[::-1]


def _order(evidence: RuleEvidence, a: int, b: int) -> Order | None:
    scales, order = evidence.scales, Order((a, b), False, 0)
    some = evidence.screen[[a, b]][:, ~np.isnan(order.margins(evidence.screen, scales))]
    shuffled = [order.breaks({a: some[0], b: np.roll(some[1], by)}, scales) for by in range(1, 9)]
    if (chance := np.mean(shuffled) if some.size else 0) < _LEAST_CHANCE:
        return None
    margins = order.margins({j: evidence.positions(j) for j in (a, b)}, scales)
    margins[~evidence.counts(a, b)] = np.nan
    rows, wrong = int(np.sum(~np.isnan(margins))), evidence.failures(margins < 0)
    is_sure = rows * -np.log1p(-min(chance, 0.5)) >= _NATS + 3 * NATS_PER_EXCEPTION * wrong
    is_plain = chance >= _PLAIN_CHANCE or (rows >= _MANY_ROWS and not wrong)
    if not (is_sure and is_plain and (margins > 0).any()) or wrong > may_fail_in(rows, _EXCEPTIONS):
        return None
    step = min(scales[a].step, scales[b].step) if scales[a].seconds == scales[b].seconds else 1
    near_ties = np.sum((margins > 0) & (margins < 1.5 * step))
    ties = evidence.failures(margins == 0)
    is_strict = bool(
        near_ties >= _LEAST_NEAR_TIES + NATS_PER_EXCEPTION * ties
        and wrong + ties <= may_fail_in(rows, _EXCEPTIONS)
    )
    return Order((a, b), is_strict, exception_chance(wrong + is_strict * ties, rows))


def _candidates(evidence: RuleEvidence) -> Iterator[tuple[int, int]]:
    """The pairs nearly in order on the screen: from the highest column down, the nearest first."""
    scales, numbers = evidence.scales, evidence.screen_numbers()
    for quantity in dict.fromkeys(scales[j].quantity for j in numbers):
        columns = [j for j in numbers if scales[j].quantity == quantity]
        columns = [j for j in columns if scales[j].column.kind != "binary"]
        if len(columns) < 2:
            continue
        cells = np.array([numbers[j] * scales[j].seconds for j in columns])
        # A day lasts until its last second.
        lasts = cells + np.array([scales[j].seconds - 1 for j in columns])[:, None]
        least, most = np.fmin.reduce(cells, axis=1), np.fmax.reduce(cells, axis=1)
        means = np.nansum(cells + lasts, axis=1) / (cells == cells).sum(axis=1).clip(1)
        allowed = 2 * may_fail_in(cells.shape[1], _EXCEPTIONS)
        for a in np.argsort(-means, kind="stable").tolist():
            is_early = (cells[a, :_FIRST_ROWS] > lasts[:, :_FIRST_ROWS]).sum(axis=1) > 1
            others = np.flatnonzero((least < most[a]) & ~is_early)
            others = others[(others != a) & ((cells[a] > lasts[others]).sum(axis=1) <= allowed)]
            for b in others[np.argsort(means[others], kind="stable")].tolist():
                yield columns[a], columns[b]


def _add_duration(evidence: RuleEvidence, order: Order) -> None:
    """Compute one end from the other, if a circuit over both would often reverse them."""
    scales, (a, b) = evidence.scales, order.variables
    low, high = (scales[j].numbers(evidence.screen[j]) * scales[j].seconds for j in (a, b))
    if not _would_spill(low[low <= high], high[low <= high]):
        return
    # The base should be the end that is known more often, and more finely.
    missing = [np.mean(np.isnan(ends)) for ends in (low, high)]
    is_backward = missing[0] > missing[1] + 0.1
    ways = [way for way in ((a, b, 1), (b, a, -1)) if _may_follow(evidence, *way[:2])]
    if not ways:
        return
    base, target, sign = ways[-1 if is_backward else 0]
    start, end = scales[base], scales[target]
    # The base is cut to the target's grid, so that a duration lies on that grid too.
    rate = start.seconds / end.seconds
    is_finer = end.is_on_grid and round(start.step * rate / end.step, 9) % 1 != 0
    shift = -sign * (end.step - min(start.step * rate, end.step / 2) / 2) / 2 * is_finer
    shift = abs(shift) * -1 if end.seconds > start.seconds else shift
    begins = start.numbers(evidence.positions(base)) * rate + shift
    lengths = sign * (evidence.numbers(target) - end.numbers(end.positions(begins)))
    lengths = lengths.round(end.axis.grid.decimals) if end.is_on_grid else lengths
    is_broken = order.breaks({j: evidence.positions(j) for j in (a, b)}, scales)
    lengths[is_broken | (lengths < 0)] = np.nan
    if np.isnan(lengths).all():
        return
    marks = (np.nanmax(lengths) + end.step) * 1000 * np.arange(1, len(end.column.sentinels) + 1)
    for mark, sentinel in zip(marks, end.column.sentinels, strict=True):
        lengths[evidence.positions(target) == sentinel] = mark
    name = f"{scales[b].name} - {scales[a].name}"
    fitted = evidence.fitter.fit_cells(
        name, factorise(lengths), "numeric" if len(marks) else None, marks
    )
    inputs, rows = [base, evidence.set_column(len(scales), *fitted)], int(np.sum(lengths >= 0))
    slack = 2 * (end.error + start.error * rate)
    fields = {"coefficients": (rate, float(sign)), "constant": float(shift), "slack": slack}
    evidence.add(Duration, target, inputs, order.exceptions * rows, rows, **fields)


def _may_follow(evidence: RuleEvidence, base: int, target: int) -> bool:
    start, end = evidence.scales[base], evidence.scales[target]
    is_plain = end.axis and end.digits in (None, "YYYYMMDD") and not len(start.column.sentinels)
    return bool(is_plain) and evidence.may_compute(target, [base])


def _would_spill(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether the ends lie closer than a circuit resolves, or a Gaussian would reverse them."""
    if len(low) < 3 or not (np.ptp(low) and np.ptp(high)):
        return False
    ranks = np.sort(low)
    if np.median(np.searchsorted(ranks, high) - np.searchsorted(ranks, low)) <= _CLOSE * len(low):
        return True
    scores = scipy.special.ndtri((np.argsort(np.argsort([low, high])) + 0.5) / len(low))
    drawn = np.random.default_rng(0).multivariate_normal([0, 0], np.corrcoef(scores), 4000)
    at = (scipy.special.ndtr(drawn) * len(low)).astype(int).clip(max=len(low) - 1)
    return bool(np.mean(ranks[at[:, 0]] > np.sort(high)[at[:, 1]]) > _SPILLING)
