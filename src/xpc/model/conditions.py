"""From boxes of a table's columns to boxes of the circuit's, or else to weighted rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xpc.circuit.leaves.functions import Functions
from xpc.inference import weighing
from xpc.inference.boxes import Box
from xpc.inference.quantiles import Ladder
from xpc.model.cases import log_gain, open_rows
from xpc.model.table_model import BINDING_SHARE, DRAWS, TRIAL_DRAWS, TableModel
from xpc.rules.constraints import Constraint
from xpc.rules.equations import Equation
from xpc.rules.formulas import Formula
from xpc.rules.lookups import Lookup
from xpc.rules.scales import Scale
from xpc.schema.categorical import Subset
from xpc.schema.column import Selection
from xpc.schema.ranges import Ranges

_FEW_HITS = 1000  # among the draws: rarer conditions are aimed at


class Weighted(NamedTuple):
    """Rows that stand for a part of the distribution."""

    cells: np.ndarray
    weights: np.ndarray  # which add up to 1, or are all 0
    log_mass: float

    @classmethod
    def of(cls, cells: np.ndarray, logs: np.ndarray) -> "Weighted":
        cells, logs = cells[:, logs > -np.inf], logs[logs > -np.inf]
        weights = np.exp(logs - (top := logs.max(initial=-1e300)))
        total = weights.sum()
        return cls(cells, weights / (total or 1), top + np.log(total) if total else -np.inf)

    @property
    def effective_rows(self) -> float:
        return 1 / (self.weights @ self.weights) if len(self.weights) else 0


@dataclass(frozen=True, eq=False)
class Condition:
    """One box of an event. It is exact if the circuit can weigh it in one pass."""

    model: TableModel
    whole: Box  # by variable; a column that it names has a value, and so applies
    box: Box  # what the circuit can weigh, by its column
    rest: dict[int, Selection]  # by computed variable
    named: tuple[Constraint, ...]  # that lie within the columns of the question

    @classmethod
    def of(cls, model: TableModel, box: Box, present: Iterable[int] = ()) -> "Condition":
        """The rows of a box in which the columns `present` apply."""
        rules, selections = model.rules, dict(box.selections)
        if not rules:
            return cls(model, box, box, {}, ())
        for j in rules.applies.keys() & {*selections, *present}:
            source, labels = rules.applies[j]
            selections[source] = selections.get(source, labels) & labels
        whole, rest = Box(dict(selections), box.pinned), {}
        for equation in reversed(rules.equations):
            if (selection := selections.pop(equation.target, None)) is None:
                continue
            is_pinned = equation.target in box.pinned
            mapped = None if is_pinned else _mapped_back(equation, selection, rules.scales)
            if mapped is None:
                rest[equation.target] = selection
            else:
                j = equation.inputs[0]
                selections[j] = selections.get(j, mapped) & mapped
        at = rules.circuit_column
        pinned = frozenset(at[j] for j in box.pinned if j in selections)
        learned = Box({at[j]: selection for j, selection in selections.items()}, pinned)
        named = [c for c in rules.orders if {*c.variables} <= {*whole.selections, *present}]
        return cls(model, whole, learned, rest, tuple(named))

    @cached_property
    def constraints(self) -> list[Constraint]:
        """Those that change its probability: an order that seldom binds may do so in this box."""
        binding = self.model.binding_constraints
        if not (others := [rule for rule in self.named if rule not in binding]):
            return binding
        if (cells := self._plain).shape[1] < 1 / BINDING_SHARE:
            if self.log_box_mass == -np.inf:
                return binding
            cells = self.model.draw(self.box, TRIAL_DRAWS, np.random.default_rng(0))
        shares = self.model.rules.breaches(cells, others).mean(axis=1)
        is_binding = (shares > BINDING_SHARE) | bool(self.rest)
        return binding + [rule for rule, binds in zip(others, is_binding, strict=True) if binds]

    @property
    def is_exact(self) -> bool:
        return not (self.rest or self.constraints)

    @cached_property
    def log_box_mass(self) -> float:
        return float(weighing.log_masses(self.model.circuit, [self.box])[0])

    @cached_property
    def _plain(self) -> np.ndarray:
        """The model's plain draws that lie in the box. A common one needs no others."""
        return self.model.plain_draws[:, self.holds(self.model.plain_draws)]

    @cached_property
    def log_mass(self) -> float:
        if self.is_exact:
            return self.log_box_mass
        if (listed := self._listed(())) is not None:
            return listed.log_mass
        if self.rest or self.log_box_mass == -np.inf:
            return self._drawn.log_mass
        # Only the share that keeps the constraints is estimated, and it is mostly near 1.
        is_kept, rng = self._keeps(self._plain), np.random.default_rng(0)
        while len(is_kept) < (count := min(DRAWS, _draws_needed(is_kept))):
            more = self.model.draw(
                self.box, min(count - len(is_kept), 3 * len(is_kept)) + _FEW_HITS, rng
            )
            is_kept = np.append(is_kept, self._keeps(more))
        share = is_kept.mean() / self.model.kept_share
        return self.log_box_mass + np.log(share) if share else -np.inf

    def holds(self, cells: np.ndarray, selections: Any = None) -> np.ndarray:
        """A mask of the rows that lie in the box, or in some of its selections."""
        chosen = self.whole.selections if selections is None else selections
        tests = (selection.contains(cells[j]) for j, selection in chosen.items())
        return np.all([np.ones(cells.shape[1], bool), *tests], axis=0)

    def weighted(self, asked: Iterable[int]) -> Weighted:
        """Rows in which these variables are known. They are exact if they can all be listed."""
        model, sources = self.model, sorted(self.model.rules.sources(asked))
        if (listed := self._listed(asked)) is not None:
            return listed
        if not (self.is_exact and len(sources) == 1) or self.log_box_mass == -np.inf:
            return self._drawn
        # One variable decides, and its posterior is at hand.
        at, scale = model.rules.circuit_column[sources[0]], model.rules.scales[sources[0]]
        column: Any = model.learned.fine.column(at)
        shares = weighing.expectations(
            model.circuit, self.box, {at: Functions(model.circuit.nesting(at))}
        )[at]
        ladder = Ladder(column, self.box.selections.get(at))
        below = ladder.below(shares[None])
        if scale.axis:
            levels = (np.arange(DRAWS) + 0.5) / DRAWS
            positions, masses = ladder.positions(below, np.zeros(DRAWS, np.intp), levels), levels**0
            positions = column.within_observed(scale.axis.rounded(positions))
        else:
            positions, masses = ladder.ends[0], np.diff(below[0], prepend=0).clip(0)
        cells = model.unknown(len(positions))
        cells[sources[0]] = positions
        model.rules.compute(cells)
        return Weighted(cells, masses / masses.sum(), self.log_box_mass)

    def _listed(self, asked: Iterable[int]) -> Weighted | None:
        model = self.model
        variables = {*asked, *self.whole.selections, *model.rules.concerned(self.constraints)}
        if (cells := model.assignments(variables)) is None:
            return None
        cells = cells[:, self.holds(cells) & self._keeps(cells)]
        scores = model.circuit_scores(cells) if cells.size else np.empty(0)
        return Weighted.of(cells, scores - np.log(model.kept_share))

    def _keeps(self, cells: np.ndarray) -> np.ndarray:
        return np.asarray(~self.model.rules.breaches(cells, self.constraints).any(axis=0))

    @cached_property
    def _drawn(self) -> Weighted:
        """Always the same draws, so that an answer does not change."""
        model, rng = self.model, np.random.default_rng(0)
        if self.log_box_mass == -np.inf:
            return Weighted.of(model.unknown(0), np.empty(0))
        cells = model.draw(self.box, DRAWS, rng)
        log_weight = self.log_box_mass - np.log(DRAWS * model.kept_share)
        is_hit = self.holds(cells, self.rest) & self._keeps(cells)
        found = Weighted.of(cells, np.where(is_hit, log_weight, -np.inf))
        if found.effective_rows >= _FEW_HITS or not self.rest:
            return found
        return max(found, self.aimed(DRAWS, rng), key=lambda rows: rows.effective_rows)

    def aimed(self, count: int, rng: np.random.Generator) -> Weighted:
        """Importance draws: computed cells take values in their selections, and rows follow."""
        model, rules, at = self.model, self.model.rules, self.model.rules.circuit_column
        sources, aims = rules.sources(self.rest), dict(self.rest)
        for j in (j for j in sources if at[j] in self.box.selections):
            if not rules.scales[j].axis or is_single_values(self.box.selections[at[j]]):
                aims[j] = self.box.selections[at[j]]
        others = {c: s for c, s in self.box.selections.items() if rules.learned[c] not in sources}
        box, cells = Box(others, frozenset(self.box.pinned & others.keys())), model.unknown(count)
        variables = [rules.learned[c] for c in others]
        cells[variables] = model.draw(box, count, rng)[variables]
        before, logs = cells.copy(), np.full(count, weighing.log_masses(model.circuit, [box])[0])
        for j, selection in aims.items():
            if not (shares := selection.shares(j in self.whole.pinned)).any():
                return Weighted.of(model.unknown(0), np.empty(0))
            column, total = rules.columns[j], shares.sum()
            cells[j] = column.draw(rng.choice(len(shares), count, p=shares / total), rng, selection)
            logs += np.log(total) - column.encode(cells[j])[1]
        parts = list(open_rows(model, cells, count=1, rng=rng))
        logs += log_gain(model, before, cells) - np.log(count * model.kept_share)
        logs = np.concatenate([logs[cases.rows] + cases.logs for cases in parts])
        cells = np.hstack([cases.cells for cases in parts])[:, logs > -np.inf]
        if cells.size:
            cells[rules.learned] = model.draw_learned(cells, rng)
            rules.compute(cells, rng)
        is_kept = self.holds(cells) & self._keeps(cells)
        is_kept &= ~np.any([rule.breaks(cells, rules.scales) for rule in rules.equations], axis=0)
        return Weighted.of(cells, np.where(is_kept, logs[logs > -np.inf], -np.inf))


def _draws_needed(is_kept: np.ndarray) -> int:
    """For a relative standard error of 0.003 in the share that is kept."""
    return int((np.sum(~is_kept) + 1) / (is_kept.sum() + 1) / 0.003**2)


def is_single_values(selection: Any) -> bool:
    """Whether a selection of numbers is of single values, which no draw would meet."""
    widths = np.diff(selection.cuts, prepend=-np.inf, append=np.inf)[selection.between]
    return bool((widths <= selection.column.axis.whole).all())


def _mapped_back(equation: Equation, selection: Selection, scales: list[Scale]) -> Selection | None:
    """The values of a lone input for which the target is selected; None if they do not tell."""
    j, scale = equation.inputs[0], scales[equation.inputs[0]]
    if len(equation.inputs) > 1:
        return None

    def is_selected(positions: np.ndarray) -> np.ndarray:
        return selection.contains(equation.compute({j: positions}, scales))

    found: Selection
    if not scale.axis:
        found = Subset(scale.column, is_selected(np.arange(len(scale.column.values), dtype=float)))
    elif (cuts := _cuts(equation, selection, scales)) is None:
        return None
    else:
        below, above = cuts[:1] - 1 - abs(cuts[:1]), cuts[-1:] + 1 + abs(cuts[-1:])
        inner = np.concatenate([below, cuts[:-1] / 2 + cuts[1:] / 2, above])
        between = is_selected(scale.axis.rounded(inner))
        at = between[1:] if scale.axis.whole else is_selected(cuts)
        is_kept = (between[:-1] != between[1:]) | (at != between[1:])
        ranges = Ranges(scale.column, cuts[is_kept], at[is_kept], between[np.append(True, is_kept)])
        found = scale.column.bounded(ranges)
    # With rounding, a value may occur that no input gives exactly.
    return None if found.is_empty and isinstance(equation, Formula) else found


def _cuts(equation: Equation, selection: Any, scales: list[Scale]) -> np.ndarray | None:
    """Places on the input's axis between which the target does not enter or leave a selection."""
    scale, target, near = scales[equation.inputs[0]], scales[equation.target], 2
    if isinstance(equation, Lookup):
        cuts = equation.keys[0, :-1] / 2 + equation.keys[0, 1:] / 2
    elif equation.kind == "sum" and not (scale.digits or target.digits):
        assert isinstance(equation, Formula)
        if target.axis:
            numbers = target.axis.grid.numbers(selection.cuts)
        else:
            numbers = np.add.outer(target.column.values, [-0.5, 0.5]).ravel()
        cuts = scale.axis.grid.steps((numbers - equation.constant) / equation.coefficients[0])
    else:
        return None
    if scale.axis.whole:
        cuts = np.add.outer(
            np.floor(cuts.clip(-(2.0**51), 2.0**51)) + 0.5, np.arange(-near, near + 1)
        )
    return np.unique(np.append(cuts, 0.5))
