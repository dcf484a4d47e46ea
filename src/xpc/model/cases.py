"""Rows that the circuit cannot answer in one pass, as weighted cases that it can.

A row is open if it has a computed cell but lacks what that follows from, such as a total without
two of its terms. One missing variable after another then takes values from its exact posterior:
all of them if they are few labels, or else evenly spaced quantiles. The last term is solved for.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xpc.circuit.evaluate import blocks
from xpc.circuit.leaves.functions import Functions
from xpc.inference.posterior import map_expectations
from xpc.inference.quantiles import Ladder
from xpc.model.table_model import TableModel
from xpc.rules.constraints import Constraint, Order
from xpc.rules.formulas import Formula

CASES = 64  # for a row
_LABELS_PER_CASE = 16  # so many more are allowed where that makes the answer exact
_BLOCK_CELLS = 1 << 24


class Cases(NamedTuple):
    rows: np.ndarray  # the row that each is a case of, ascending
    cells: np.ndarray
    # With the circuit's density of what the row itself fixes, these add up to the row's density.
    logs: np.ndarray
    is_settled: np.ndarray  # see `RuleSet.deduce`

    def take(self, which: np.ndarray) -> "Cases":
        return Cases(*(part[..., which] for part in self))

    @property
    def starts(self) -> np.ndarray:
        """The first case of each row."""
        return np.flatnonzero(np.diff(self.rows, prepend=-1))

    def spread(self, by_row: np.ndarray) -> np.ndarray:
        """An entry for each case, from one for each row."""
        return by_row.repeat(np.diff(self.starts, append=len(self.rows)), axis=0)

    def log_totals(self) -> np.ndarray:
        tops = np.maximum.reduceat(self.logs, self.starts).clip(-1e300)
        with np.errstate(divide="ignore"):
            return tops + np.log(
                np.add.reduceat(np.exp(self.logs - self.spread(tops)), self.starts)
            )

    def weights(self) -> np.ndarray:
        """Of each case within its row."""
        logs = self._replace(logs=self.logs.clip(-1e300))
        return np.exp(logs.logs - self.spread(logs.log_totals()))

    def means(self, by_case: np.ndarray) -> np.ndarray:
        """By row, the weighted mean of (cases, ...) figures."""
        if len(starts := self.starts) == len(self.rows):
            return by_case
        return np.add.reduceat((by_case.T * self.weights()).T, starts)

    def least(self, costs: np.ndarray) -> "Cases":
        """The case of each row that costs least."""
        return self.take(np.lexsort((costs, self.rows))[self.starts])


def open_rows(
    model: TableModel,
    cells: np.ndarray,
    wanted: Iterable[int] = (),
    constraints: Sequence[Constraint] = (),
    count: int = CASES,
    rng: np.random.Generator | None = None,
    *,
    masks: Sequence[Constraint] = (),
    present: Iterable[int] = (),
    only_closed: bool = False,
) -> Iterator[Cases]:
    """The cases of the rows, in batches. Sets the cells that the rows fix.

    In each case the `wanted` variables are known, and those of the `constraints`. No value breaks
    an order among those or `masks`, if its other end is known. The columns `present` apply. With
    `rng`, the quantiles are shifted at random. The first batch has the rows that are not open, if
    there are any or `only_closed` is set.
    """
    rules, is_given = model.rules, ~np.isnan(cells)
    is_given[list(present)] = True
    is_settled = np.zeros((len(rules.equations), cells.shape[1]), bool)
    logs = rules.deduce(cells, is_settled)
    every = Cases(np.arange(cells.shape[1]), cells, logs, is_settled)
    known = {*wanted} | rules.concerned(constraints)
    opener = _Opener(model, known, [*constraints, *masks], is_given, count, rng)
    is_open = opener.needs(every).any(axis=0)
    if only_closed or not is_open.all():
        yield opener.judged(every.take(np.flatnonzero(~is_open)) if is_open.any() else every)
    rows = np.flatnonzero(is_open)
    for block in blocks(len(rows), max(1, _BLOCK_CELLS // (len(cells) * count * _LABELS_PER_CASE))):
        yield opener.judged(opener.opened(every.take(rows[block])))


class _Opener:
    def __init__(
        self,
        model: TableModel,
        wanted: set[int],
        constraints: Sequence[Constraint],
        is_given: np.ndarray,
        count: int,
        rng: np.random.Generator | None,
    ) -> None:
        self.model, self.rules, self.wanted, self.is_given = model, model.rules, wanted, is_given
        self.orders = [rule for rule in constraints if isinstance(rule, Order)]
        self.count, self.rng = count, rng
        self.ladder = cache(lambda at: Ladder(model.learned.fine.column(at)))

    def needs(self, cases: Cases) -> np.ndarray:
        """A (learned variables, cases) mask of those to give values next."""
        rules, is_unknown = self.rules, np.isnan(cases.cells)
        needs, is_busy = np.zeros_like(is_unknown), np.zeros(len(cases.rows), bool)
        for equation, is_settled in zip(rules.equations[::-1], cases.is_settled[::-1], strict=True):
            is_pending = ~(is_settled | is_unknown[equation.target] | is_busy)
            is_busy |= is_pending
            may_solve = isinstance(equation, Formula) & (
                is_unknown[list(equation.inputs)].sum(axis=0) > 1
            )
            for j in equation.inputs:
                is_last = may_solve & is_unknown[j] & bool(rules.scales[j].axis)
                needs[j] |= is_pending & is_unknown[j] & ~is_last
                may_solve &= ~is_last
        for target, source in (rule.variables for rule in rules.absences):
            needs[source] |= self.is_given[target, cases.rows] & is_unknown[source] & ~is_busy
        for j in self.wanted:
            needs[j] |= is_unknown[j] & ~is_busy
        for equation in reversed(rules.equations):
            inputs = list(equation.inputs)
            needs[inputs] |= needs[equation.target] & is_unknown[inputs]
        return needs[rules.learned]

    def opened(self, cases: Cases) -> Cases:
        is_number = np.array([bool(self.rules.scales[j].axis) for j in self.rules.learned])
        while (needs := self.needs(cases)).any():
            # Labels come first, while there is room to list them all.
            at = int(np.lexsort((is_number, ~needs.any(axis=1)))[0])
            parts = cases.take(np.flatnonzero(~needs[at])), self._branch(cases, needs[at], at)
            cases = Cases(*(np.concatenate(pair, axis=-1) for pair in zip(*parts, strict=True)))
            cases = cases.take(np.argsort(cases.rows, kind="stable"))
        return cases

    def judged(self, cases: Cases) -> Cases:
        """The cases, weighed down for each constraint that they break."""
        rules, logs = self.rules, cases.logs
        for rule, is_broken in zip(rules.constraints, rules.breaches(cases.cells), strict=True):
            # The exception of a duration has been paid for already.
            is_paid = isinstance(rule, Order) and rules.has_duration(rule)
            logs = logs + np.log(rule.exceptions) * (is_broken & (not is_paid))
        for absence in rules.absences:
            is_broken = (
                absence.holds_in(cases.cells) & self.is_given[absence.variables[0], cases.rows]
            )
            logs = logs + np.log(absence.exceptions) * is_broken
        return cases._replace(logs=logs)

    def _branch(self, cases: Cases, is_chosen: np.ndarray, at: int) -> Cases:
        """The cases in which the circuit's column `at` has each of some values."""
        model, j, ladder = self.model, self.rules.learned[at], self.ladder(at)
        scale, chosen = self.rules.scales[j], np.flatnonzero(is_chosen)
        siblings = cases.spread(np.diff(cases.starts, append=len(cases.rows)))[chosen]
        # Where a case gets one value, its siblings' levels still spread out evenly.
        ranks = (np.arange(len(cases.rows)) - cases.spread(cases.starts))[chosen]
        shifts = (0.5 + ranks * (np.sqrt(4 * j + 2) % 1)) % 1
        shifts, parents = self.rng.random(len(chosen)) if self.rng else shifts, cases.take(chosen)

        def choose(block: slice, found: dict[int, np.ndarray], _: np.ndarray) -> list[np.ndarray]:
            masses = found[at][:, ladder.owners] * ladder.shares
            allowed = masses * self._allowed(
                j, ladder, parents.take(np.arange(block.start, block.stop))
            )
            masses = np.where(allowed.any(axis=1)[:, None], allowed, masses).clip(0)
            listed = siblings[block] * np.count_nonzero(masses, axis=1)
            is_listed = (listed > 0) & (listed <= self.count * _LABELS_PER_CASE) & (not scale.axis)
            owners, labels = np.nonzero(masses * is_listed[:, None])
            counts = np.maximum(1, self.count // siblings[block]) * ~is_listed
            others = np.arange(len(counts)).repeat(counts)
            places = np.arange(len(others)) - (np.cumsum(counts) - counts)[others]
            levels = (places + shifts[block][others]) / counts[others]
            positions = ladder.positions(np.cumsum(masses, axis=1), others, levels)
            if scale.axis:
                positions = scale.column.within_observed(scale.axis.rounded(positions))
            weights = np.append(masses[owners, labels], masses.sum(axis=1)[others] / counts[others])
            return [block.start + np.append(owners, others), np.append(labels, positions), weights]

        asked, rows = {at: Functions(model.circuit.nesting(at))}, model.pack(parents.cells).rows
        found = map_expectations(model.circuit, rows, asked, choose, model.workers.quiet())
        owners, positions, weights = map(np.concatenate, zip(*found, strict=True))
        children = parents.take(owners)
        children.cells[j] = positions
        before = children.cells.copy()
        with np.errstate(divide="ignore"):
            logs = children.logs + np.log(weights)
            logs += self.rules.deduce(children.cells, children.is_settled)
        return children._replace(logs=logs + log_gain(model, before, children.cells))

    def _allowed(self, j: int, ladder: Ladder, cases: Cases) -> Any:
        """A (cases, rungs) mask that is false where a rule would surely be broken."""
        rules, cells, scale = self.rules, cases.cells, self.rules.scales[j]
        half = 0.5 * bool(scale.axis and scale.axis.whole)
        found: Any = False
        for candidates in (ladder.ends[0] + half, ladder.ends[1] - half)[: 1 + bool(scale.axis)]:
            allowed: Any = True
            for equation in (rule for rule in rules.equations if j in rule.inputs):
                allowed = allowed & equation.allows(j, candidates, cells, rules.scales)
            for order in (rule for rule in self.orders if j in rule.variables):
                ends = {v: cells[v][:, None] for v in order.variables} | {j: candidates[None]}
                allowed = allowed & ~order.breaks(ends, rules.scales)
            for rule in (rule for rule in rules.absences if j == rule.variables[1]):
                is_given = self.is_given[rule.variables[0], cases.rows]
                allowed = allowed & ~(is_given[:, None] & rule.holds_in({j: candidates}))
            found = found | allowed
        return found


def log_gain(model: TableModel, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The circuit's log density of the learned cells that have become known, given the others."""
    learned, logs = model.rules.learned, np.zeros(before.shape[1])
    rows = np.flatnonzero((np.isnan(before[learned]) & ~np.isnan(after[learned])).any(axis=0))
    if len(rows):
        first, second = (model.circuit_scores(cells[:, rows]) for cells in (before, after))
        logs[rows] = second - first.clip(-1e300)
    return logs
