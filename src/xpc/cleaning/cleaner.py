"""Learning a table and its slips in turn, and mending rows by both."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import blocks
from xpc.cleaning import numbers
from xpc.cleaning.company import Company
from xpc.cleaning.labels import LabelSlips
from xpc.cleaning.letters import Typos
from xpc.cleaning.posterior import RowJudge, Verdicts, kind_shares
from xpc.cleaning.readings import Kind, Readings
from xpc.errors import gathered_warnings
from xpc.io.containers import Table, Values
from xpc.io.frames import as_table
from xpc.io.pandas_frames import frame_of
from xpc.io.values import Factorised, about_column
from xpc.learn.auto import EFFORTS, learn_auto
from xpc.learn.missing_values import learn_with_missing
from xpc.learn.training import Training
from xpc.model.learning import TableOptions, learn_model
from xpc.rules.rule_set import RuleSet

_EFFORT = EFFORTS["fast"]._replace(matching_rounds=0, members=2, searched_rows=0, lone_rows=100)
_FOLDS, _FEW_ROWS = (4, 2), 2000  # more folds for so few rows
_MAX_BINS, _ROUNDS, _SPELLING_ROUNDS, _RATE_STEPS = 32, 2, 3, 15
_MODEL_ROWS, _MODEL_CELLS, _BLOCK_CELLS = 8000, 120_000, 200_000
_SET_ASIDE = 0.1  # a model that has learned a slip takes it for half right, so less doubt counts
_FIRST_RATE = 3e-3
# Rates that are not learned. Cells that are odd but right look just like swapped ones.
_ODD_NUMBER, _ODD_LABEL, _RULE_RATE, _WILD_RATE = 3e-3, 6e-4, 2e-4, 1e-5
_LEARNED = [Kind.SWAP, Kind.UNIT, Kind.SIGN, Kind.SENTINEL]
# A column's rate leans on the table's by so many cells, and the table's on one slip in so many.
_COLUMN_PRIOR, _TABLE_PRIOR = 2000, 3000
_MOST_SLIPS = 0.03  # a commoner kind would be the table's own way, unless a reference says no
_NO_EXCEPTION = 1e-12


class Change(NamedTuple):
    """To some cells of one column."""

    column: int  # its position in the table
    rows: np.ndarray
    values: Values  # `only` marks those that are known; the other cells become missing
    chances: np.ndarray
    kinds: np.ndarray


class Cleaner:
    """The model of a table without its slips, with the rates of those."""

    rates: np.ndarray  # (columns, kinds)

    def __init__(
        self,
        table: Table,
        columns: dict[int, Factorised],
        types: dict[int, str],
        row_numbers: np.ndarray,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        """`columns` are those of `table` to model, without words. Its last rows are a sample of
        the rows to mend, with these numbers. Any rows before them are known to be right.
        """
        self.workers, self.rng, self.labels = workers, rng, table.labels
        trusted, company = table.shape[0] - len(row_numbers), Company(columns)
        self.spellers = {
            at: LabelSlips(at, cells, company, trusted)
            for at, cells in columns.items()
            if cells.distinct.dtype == object
        }
        self._judge_spellings(table.shape[0])
        most = min(_MODEL_ROWS, max(1000, _MODEL_CELLS // len(columns)))
        judged = np.sort(rng.permutation(len(row_numbers))[:most])
        rows = rng.permutation(trusted)[:most] if trusted else judged
        written = {at: table.factorised(at).take(trusted + judged) for at in columns}
        columns = columns | {at: speller.first_guess() for at, speller in self.spellers.items()}
        known = {at: cells.take(rows) for at, cells in columns.items()}
        guess = {
            at: cells if trusted or at in self.spellers else numbers.first_guess(at, cells, company)
            for at, cells in columns.items()
        }
        guess = {at: cells.take(rows) for at, cells in guess.items()}
        for _ in workers.track(range(1 if trusted else _ROUNDS), _ROUNDS, "Learning slips"):
            self._learn_model(guess, types, None if trusted else row_numbers[judged])
            verdicts = self._verdicts(written, row_numbers[judged], with_repairs=False)
            self._learn_rates(verdicts.evidence, written, 1 if trusted else _MOST_SLIPS)
            if trusted:
                continue
            chances = kind_shares(verdicts.evidence, self.rates)[..., Kind.RULE :].sum(axis=2)
            for j, at in enumerate(self.sources):
                is_wrong = chances[j] > _SET_ASIDE
                if at in self.spellers:  # a wrong spelling is mended already
                    is_wrong &= verdicts.evidence[j, :, Kind.SWAP] > -np.inf
                guess[at] = replace(known[at], index=np.where(is_wrong, -1, known[at].index))

    def _judge_spellings(self, rows: int) -> None:
        typos = Typos(_FIRST_RATE, {})
        for _ in range(_SPELLING_ROUNDS):
            count, letters = 1.0, defaultdict[str, float](float)
            for speller in self.spellers.values():
                speller.judge(typos)
                for some, weight in speller.typo_letters():
                    count += weight
                    letters |= {letter: letters[letter] + weight for letter in some}
            typos = Typos(count / (rows * len(self.spellers) + _TABLE_PRIOR), letters)

    def _learn_model(
        self, columns: dict[int, Factorised], types: dict[int, str], row_numbers: np.ndarray | None
    ) -> None:
        """With `row_numbers`, those rows will be judged, so each fold is left out in turn."""
        workers, frame = self.workers.quiet(), frame_of({str(at): c for at, c in columns.items()})

        count, circuits = _FOLDS[len(frame) > _FEW_ROWS], list[Circuit]()
        parts = [np.ones(len(frame), bool)]
        if row_numbers is not None:
            parts = [_fold_of(row_numbers, count) != fold for fold in range(count)]

        def learn_circuit(training: Training) -> Circuit:
            return learn_auto(training, None, _EFFORT, self.rng, workers)[0]

        def learn(_: RuleSet, training: Training) -> Circuit:
            for rows in parts:
                some = training.take(rows, None) if rows.any() else training
                circuits.append(learn_with_missing(some, learn_circuit, workers))
            return max(circuits, key=lambda circuit: len(circuit.leaves))  # which keeps fine codes

        declared = {str(at): kind for at, kind in types.items()}
        options = TableOptions(declared, _MAX_BINS, "auto", "missing", 0, True, True)
        with gathered_warnings():
            model = learn_model(frame, None, options, learn, workers)
            cells = model.read(frame).positions
        # The slips account for a rule's exceptions, and orders are too weak to name a cell.
        equations = tuple(replace(rule, exceptions=_NO_EXCEPTION) for rule in model.rules.equations)
        model = replace(model, rules=replace(model.rules, equations=equations), binding=())
        self.model, self.sources = model, [int(name) for name in model.schema.names]
        self.folds = [replace(model.with_circuit(circuit), binding=()) for circuit in circuits]
        self.shares = []
        for column, positions in zip(model.schema.all_columns, cells, strict=False):
            counts = np.bincount(column.codes_at(positions) + 1, minlength=column.cardinality + 1)
            self.shares.append((counts[1:] + 0.1) / (counts[1:] + 0.1).sum())
        self.usual = np.full(len(self.sources), np.inf)
        self.rates = np.full((len(self.sources), len(Kind)), _FIRST_RATE)
        self.rates[:, [Kind.USUAL, Kind.RULE, Kind.WILD]] = 1, _RULE_RATE, _WILD_RATE
        scales = model.rules.scales[: len(self.sources)]
        self.rates[:, Kind.ODD] = [_ODD_NUMBER if scale.axis else _ODD_LABEL for scale in scales]

    def _learn_rates(
        self, evidence: np.ndarray, written: dict[int, Factorised], most: float
    ) -> None:
        """By EM. Each kind's rate in the whole table is that in the columns where it can occur."""
        medians = np.ma.median(np.ma.masked_invalid(evidence[..., Kind.USUAL]), axis=1)
        self.usual = medians.filled(np.inf)
        cells = np.array([np.sum(written[at].index >= 0) for at in self.sources])[:, None]
        is_label = np.isin(self.sources, list(self.spellers))[:, None]
        cells = cells * (is_label == np.equal(_LEARNED, Kind.SWAP))
        chances = kind_shares(evidence, self.rates) / self.rates[:, None]
        for _ in range(_RATE_STEPS):
            totals = (chances @ self.rates[..., None]).clip(1e-300)
            slips = ((1 / totals).mT @ chances)[:, 0, _LEARNED] * self.rates[:, _LEARNED]
            overall = (slips.sum(axis=0) + 0.3) / (cells.sum(axis=0) + _TABLE_PRIOR)
            rates = (slips + _COLUMN_PRIOR * overall) / (cells + _COLUMN_PRIOR)
            self.rates[:, _LEARNED] = rates.clip(max=most)

    def _readings(self, j: int, cells: Factorised) -> Readings:
        scale, speller = self.model.rules.scales[j], self.spellers.get(self.sources[j])
        with about_column(self.labels[self.sources[j]]):
            if speller:
                return speller.readings(cells, scale.column, self.shares[j])
            return numbers.readings(cells, scale, self.shares[j], self.model.rows)

    def _verdicts(
        self, written: dict[int, Factorised], row_numbers: np.ndarray, with_repairs: bool
    ) -> Verdicts:
        columns = [self._readings(j, written[at]) for j, at in enumerate(self.sources)]
        readings = Readings(*map(np.concatenate, zip(*columns, strict=True)))
        sizes = np.array([[len(column.positions)] for column in columns])
        index = np.array([written[at].index for at in self.sources]) % sizes
        index += np.cumsum(sizes, axis=0) - sizes
        folds = _fold_of(row_numbers, len(self.folds))
        order = np.argsort(folds, kind="stable")

        def judge(rows: np.ndarray) -> Verdicts:
            model = replace(self.folds[folds[rows[0]]], workers=Workers(1))
            row_judge = RowJudge(model, readings, index[:, rows], self.rates, self.usual)
            return row_judge.verdicts(with_repairs)

        parts = np.split(order, np.flatnonzero(np.diff(folds[order])) + 1)
        found = self.workers.quiet().spread(judge, parts, "")
        back, fields = np.argsort(order), zip(*found, strict=True)
        return Verdicts(*(np.concatenate(field, axis=1)[:, back] for field in fields))

    def changes(self, X: Any, start: int, confidence: float) -> list[Change]:
        """The changes to rows that are numbered from `start`, by column."""
        table, found = as_table(X), list[Change]()
        written = {at: table.factorised(at) for at in self.sources}
        parts = blocks(table.shape[0], len(self.folds) * max(64, _BLOCK_CELLS // len(written)))
        for block in self.workers.track(parts, len(parts), "Cleaning"):
            rows = np.arange(block.start, block.stop)
            some = {at: cells.take(rows) for at, cells in written.items()}
            verdicts = self._verdicts(some, start + rows, with_repairs=True)
            for j, at in enumerate(self.sources):
                wrong = np.flatnonzero(verdicts.chances[j] >= confidence)
                chances, kinds, repairs, sure = (part[j, wrong] for part in verdicts[1:])
                is_known = sure >= confidence
                values = self.model.schema.values(j, repairs, is_known)
                chances = np.where(is_known, sure, chances)
                found.append(Change(at, rows[wrong], values, chances, kinds))
        return found


def _fold_of(row_numbers: np.ndarray, count: int) -> np.ndarray:
    """By a hash, since rows may repeat a pattern."""
    return (pd.util.hash_array(row_numbers.astype(np.int64)) % np.uint64(count)).astype(np.intp)
