"""The rows of one table, variable by variable, given their parent and the rows before them.

The lines of a row's context are: its ancestors' cells; its position, and the rows that remain; for
each variable the previous value, the one before the last change, and the mean; then for each
variable that has been drawn, its value and its step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.inference.boxes import EVERYTHING
from xpc.model.conditions import Condition
from xpc.model.protection import Protection
from xpc.model.table_model import TableModel
from xpc.related.gates import binned, find_cuts
from xpc.related.variable import Context, Variable
from xpc.related.variable_search import learn_variable
from xpc.rules.scales import Scale
from xpc.schema.categorical import CategoricalColumn

LONGEST_RUN = 1000  # rows; the later runs of a longer sequence are all drawn at once
_TRAINING_ROWS, _TRAINING_CELLS, _BLOCK_CELLS = 40_000, 500_000, 10_000_000
_ATTEMPTS, _MEMORY = 12, 8  # draws of a row that breaks a rule; rows that the mean looks back on
_FLAG = Scale(CategoricalColumn.plain("is missing", np.array([False, True])))


class Sequences(NamedTuple):
    """Rows that stand by parent, in order."""

    inherited: np.ndarray  # (lines, parents + 1) the cells of each parent and its ancestors
    parents: np.ndarray  # by row; -1 for none
    positions: np.ndarray  # by row, among its siblings
    remaining: np.ndarray

    @classmethod
    def of(cls, inherited: np.ndarray, counts: np.ndarray, lone_rows: int) -> "Sequences":
        """So many rows for each parent, and then some that have none."""
        parents = np.append(np.arange(len(counts)).repeat(counts), np.full(lone_rows, -1))
        counts = np.append(counts, np.ones(lone_rows, np.int64))
        remaining = np.cumsum(counts).repeat(counts) - np.arange(len(parents)) - 1
        inherited = np.pad(inherited, ((0, 0), (0, 1)), constant_values=np.nan)
        return cls(inherited, parents, counts.repeat(counts) - remaining - 1, remaining)

    def blocks(self, size: int, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """The rows in blocks of whole runs: of like lengths, or else in random order."""
        runs = np.cumsum(self.positions % LONGEST_RUN == 0) - 1
        lengths = np.bincount(runs)
        order = np.argsort(lengths, kind="stable") if rng is None else rng.permutation(len(lengths))
        blocks = np.empty(len(lengths), np.int64)
        blocks[order] = (np.cumsum(lengths[order]) - lengths[order]) // size
        # Later runs go on from the end of the first, so they come after it.
        is_later = (self.positions >= LONGEST_RUN) & (rng is None)
        return _groups(blocks[runs] + is_later * len(lengths))


def _groups(numbers: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []


class Step(NamedTuple):
    """A variable of the table's model, or else whether it is missing."""

    j: int
    is_flag: bool


def plan_steps(model: TableModel, cells: np.ndarray, clocks: Sequence[int]) -> tuple[Step, ...]:
    """Clocks come first, then labels, those with most values first: they often fix the others.

    A computed variable comes as soon as it can, to serve as context.
    """
    rules, steps, width = model.rules, list[Step](), len(model.schema.names)
    sizes = {
        j: 0 if rules.columns[j].is_ordered else len(np.unique(cells[j])) for j in rules.learned
    }
    others = sorted(rules.learned, key=lambda j: -sizes[j])
    firsts = [j for clock in clocks for j in sorted(rules.sources([clock]))]
    for learned in dict.fromkeys(firsts + others):
        waiting = [learned]
        while waiting:
            j = waiting.pop()
            if j < width and np.isnan(cells[j]).any():
                steps.append(Step(j, True))
            steps.append(Step(j, False))
            known = {step.j for step in steps}
            waiting = [
                e.target for e in rules.equations if e.target not in known and known >= {*e.inputs}
            ][:1]
    return tuple(steps)


@dataclass(frozen=True, eq=False)
class Chain:
    model: TableModel
    inherited: list[Scale]
    steps: tuple[Step, ...]
    cuts: np.ndarray = field(default_factory=lambda: np.empty(0))  # (lines, cuts)
    variables: tuple[Variable | None, ...] = ()  # by step; None for a computed one

    @cached_property
    def step_scales(self) -> list[Scale]:
        return [_FLAG if step.is_flag else self.model.rules.scales[step.j] for step in self.steps]

    @cached_property
    def scales(self) -> list[Scale | None]:
        """Of each line that a base or a bound may come from."""
        drawn = [each for scale in self.step_scales for each in (scale, None)]
        return [*self.inherited, None, None, *self.step_scales, *[None] * len(drawn), *drawn]

    @cached_property
    def is_label(self) -> np.ndarray:
        ours = np.array([not scale.column.is_ordered for scale in self.step_scales])
        theirs = [not scale.column.is_ordered for scale in self.inherited]
        drawn = np.c_[ours, 0 * ours].ravel()
        return np.concatenate([theirs, [0, 0], ours, ours, 0 * ours, drawn]) > 0

    def line(self, k: int) -> int:
        """Of the value of step k. All lines before it are its context."""
        return len(self.inherited) + 2 + 3 * len(self.steps) + 2 * k

    def _context(
        self, sequences: Sequences, rows: np.ndarray, cells: np.ndarray, earlier: np.ndarray
    ) -> Context:
        """A later run of a long sequence goes on from the `earlier` of the rows in `cells`."""
        values = np.full((len(self.scales), len(rows)), np.nan)
        values[: len(self.inherited)] = sequences.inherited[:, sequences.parents[rows]]
        values[len(self.inherited)] = sequences.positions[rows]
        values[len(self.inherited) + 1] = sequences.remaining[rows]
        at = np.flatnonzero(sequences.positions[rows] >= LONGEST_RUN)
        for line, (j, is_flag) in enumerate(self.steps, len(self.inherited) + 2):
            last = cells[j, earlier[at]]
            values[line, at] = np.isnan(last) if is_flag else last
        return Context(values, np.zeros(values.shape, np.uint8), self.scales, self.is_label)

    def _turns(self, context: Context) -> Iterator[np.ndarray]:
        """The first rows of all runs, then the second. Each comes with its history filled in."""
        values, first, count = context.values, len(self.inherited) + 2, len(self.steps)
        turns = values[first - 2].astype(np.int64) % LONGEST_RUN
        for turn, rows in enumerate(_groups(turns)):
            if turn:
                earlier = values[:, rows - 1]
                previous, before, mean = earlier[first : self.line(0)].reshape(3, count, -1)
                last = earlier[self.line(0) :: 2]
                last = np.where(np.isnan(last), previous, last)
                mean = np.where(np.isnan(mean), last, mean + (last - mean) / min(turn, _MEMORY))
                mean[self.is_label[first : first + count]] = np.nan
                history = last, np.where(last == previous, before, previous), mean
                values[first : self.line(0), rows] = np.concatenate(history)
            yield rows

    def _set(self, context: Context, k: int, rows: np.ndarray, x: np.ndarray) -> None:
        step = x - context.values[len(self.inherited) + 2 + k, rows]
        context.values[self.line(k), rows] = x
        context.values[self.line(k) + 1, rows] = (
            np.abs(np.sign(step)) if self.is_label[self.line(k)] else step
        )

    def _bin(self, context: Context, lines: range, rows: np.ndarray | slice = slice(None)) -> None:
        for line in lines:
            context.bins[line, rows] = binned(
                context.values[line, rows], self.cuts[line], self.is_label[line]
            )

    def _observed(
        self, sequences: Sequences, rows: np.ndarray, cells: np.ndarray
    ) -> tuple[Context, np.ndarray, np.ndarray]:
        """The context of real rows, each step's positions, and the log density of their rules."""
        context, shown = self._context(sequences, rows, cells, rows - 1), cells[:, rows]
        deduced = shown.copy()
        logs, width = self.model.rules.deduce(deduced), len(self.model.schema.names)
        shown[width:] = deduced[width:]
        x = np.array(
            [np.isnan(shown[j]) if is_flag else deduced[j] for j, is_flag in self.steps], float
        )
        for k, (j, is_flag) in enumerate(self.steps):
            context.values[self.line(k)] = x[k] if is_flag else shown[j]
        for _ in self._turns(context):
            pass
        for k in range(len(self.steps)):
            self._set(context, k, np.arange(len(rows)), context.values[self.line(k)])
        return context, x, logs

    def learned(
        self,
        sequences: Sequences,
        cells: np.ndarray,
        entities: np.ndarray,
        rng: np.random.Generator,
        workers: Workers,
    ) -> "Chain":
        """The chain with its variables, from the (variables, rows) cells of these sequences."""
        rows = sequences.blocks(min(_TRAINING_ROWS, _TRAINING_CELLS // len(self.steps)), rng)[0]
        context, x, _ = self._observed(sequences, rows, cells)
        chain = replace(self, cuts=np.array(list(map(find_cuts, context.values, self.is_label))))
        chain._bin(context, range(len(chain.cuts)))
        seeds, first = rng.integers(2**63, size=len(x)), len(self.inherited) + 2

        def learn(k: int) -> Variable | None:
            if not self.steps[k].is_flag and self.steps[k].j in self.model.rules.computing:
                return None
            history, own = (first + k, first + len(x) + k), np.random.default_rng(seeds[k])
            before = context._replace(scales=self.scales[: self.line(k)])
            return learn_variable(self.step_scales[k], x[k], before, history, entities[rows], own)

        variables = workers.map(learn, range(len(x)), f"Learning {len(x)} columns", ahead=len(x))
        return replace(chain, variables=tuple(variables))

    def scores(self, sequences: Sequences, cells: np.ndarray) -> np.ndarray:
        """The log probability of each row, given its context."""
        found = np.zeros(cells.shape[1])
        for rows in sequences.blocks(_BLOCK_CELLS // len(self.scales)):
            context, x, found[rows] = self._observed(sequences, rows, cells)
            self._bin(context, range(len(self.cuts)))
            for k, variable in enumerate(self.variables):
                if len(known := np.flatnonzero(~np.isnan(x[k]))) and variable:
                    found[rows[known]] += variable.log_chances(context, known, x[k, known])
                elif not variable:
                    found[rows[known]] += self.step_scales[k].log_width
        return found

    def draw(
        self, sequences: Sequences, protection: Protection, clocks: Sequence[int], is_strict: bool
    ) -> np.ndarray:
        """The cells of the rows. Within a run, the `clocks` do not go back."""
        cells = self.model.unknown(len(sequences.parents))
        condition = Condition.of(protection.model, EVERYTHING)
        blocks = sequences.blocks(_BLOCK_CELLS // len(self.scales))
        for block in self.model.workers.track(blocks, len(blocks), "Drawing"):
            ends = block - sequences.positions[block] + LONGEST_RUN - 1
            context = self._context(sequences, block, cells, ends)
            some = self.model.unknown(len(block))
            for turn, rows in enumerate(self._turns(context)):
                self._bin(context, range(self.line(0)), rows)
                for _ in range(_ATTEMPTS):
                    some[:, rows], is_bad = self._draw_rows(context, rows, protection, condition)
                    if turn and clocks:
                        steps = some[:, rows][list(clocks)] - some[:, rows - 1][list(clocks)]
                        is_bad |= _goes_back(steps, is_strict)
                    if not len(rows := rows[is_bad]):
                        break
                for j, disclosure in protection.withheld.items():  # rather missing than given away
                    some[j, rows[disclosure.hides(some[j, rows])]] = np.nan
            cells[:, block] = some
        return cells

    def _draw_rows(
        self, context: Context, rows: np.ndarray, protection: Protection, condition: Condition
    ) -> tuple[np.ndarray, np.ndarray]:
        """Their cells, and a mask of those that break a rule or show too much."""
        rules, rng, cells = protection.model.rules, protection.rng, self.model.unknown(len(rows))
        is_missing = np.zeros(cells.shape, bool)
        for k, ((j, is_flag), variable) in enumerate(zip(self.steps, self.variables, strict=True)):
            if variable is None:
                cells[j] = rules.computing[j].compute(cells, rules.scales, rng)
            elif is_flag:
                is_missing[j] = (x := variable.draw(context, rows, None, rng)) > 0
            else:
                bounds = protection.withheld[j].bounds if j in protection.withheld else None
                ends = None if bounds is None else bounds[[0, -1]]
                cells[j] = variable.draw(context, rows, ends, rng)
            self._set(context, k, rows, x if is_flag else np.where(is_missing[j], np.nan, cells[j]))
            self._bin(context, range(self.line(k), self.line(k) + 2), rows)
        is_bad = protection.protect(cells, condition)
        cells = rules.shown(np.where(is_missing, np.nan, cells))
        for k, (j, is_flag) in enumerate(self.steps):  # later rows go on from what is shown
            context.values[self.line(k), rows] = np.isnan(cells[j]) if is_flag else cells[j]
        is_broken = rules.breaches(cells) & ~np.array(
            [is_missing[list(c.variables)].any(axis=0) for c in rules.constraints], bool
        ).reshape(-1, len(rows))
        return cells, is_bad | is_broken.any(axis=0)


def _goes_back(steps: np.ndarray, is_strict: bool) -> np.ndarray:
    """Whether the first of each row's (clocks, rows) steps that is not 0 is negative."""
    first = steps[np.argmax(steps != 0, axis=0), np.arange(steps.shape[1])]
    return first <= 0 if is_strict else first < 0
