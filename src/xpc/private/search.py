"""Rounds that each measure the table which the model gets most wrong, and fit the model again."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy

from xpc._runtime.parallel import Workers
from xpc.private.columns import PrivateColumn
from xpc.private.curator import Curator, tabulate
from xpc.private.junction import Columns, JunctionTree, marginal

MAX_CELLS = 150_000  # of the junction tree
# Measurements for each column, at this number of rows times the root of rho; and the power of that.
_PER_COLUMN, _USUAL_SIGNAL, _SIGNAL_POWER = 2.1, 5800, 0.4
_CHOOSING = 0.1  # of a measurement's budget
_MOST_FITS, _STEPS, _LAST_STEPS, _DRAWS, _MOST_TRIPLES = 30, 10, 120, 30_000, 300
_NOISE = 0.8  # a cell's mean error, in deviations
_RIDGE = 2.0  # over a cell's expected count, in variances


@dataclass
class _Measured:
    counts: np.ndarray
    variance: float  # of a cell
    expected: np.ndarray  # by the model before it


class Search:
    def __init__(self, curator: Curator, columns: list[PrivateColumn], rows: float) -> None:
        self.curator, self.rows, self.rng = curator, rows, np.random.default_rng(0)
        self.sizes = [len(column.counts) for column in columns]
        self.measured = dict[Columns, _Measured]()
        for j, column in enumerate(columns):
            expected = column.counts.clip(np.sqrt(column.variances))
            self.measured[j,] = _Measured(column.counts, float(column.variances.mean()), expected)
        self.weights = {key: np.log(found.expected) for key, found in self.measured.items()}
        self.start, self.tree = dict(self.weights), JunctionTree(self.sizes, [])
        self._fit(_STEPS)

    def run(self, share: float, workers: Workers) -> None:
        """Spend this share of the budget."""
        width, cap, budget = len(self.sizes), self.curator.cap, self.curator.budget
        signal = self.rows / cap * np.sqrt(budget.rho) / _USUAL_SIGNAL
        most = min(width * (width - 1) // 2 + width // 3, 6 * width)
        count = max(1, min(int(_PER_COLUMN * width * signal**_SIGNAL_POWER), most))
        choosing, measuring = share / count * _CHOOSING, share / count * (1 - _CHOOSING)
        deviation = budget.deviation(cap, measuring)
        batches = np.array_split(np.arange(count), min(count, _MOST_FITS))
        for batch in workers.track(batches, len(batches), "Measuring"):
            # The tree grows with the rounds, or the first few would take all of its room.
            room = max(MAX_CELLS * (batch[-1] + 1) / count, self.tree.size)
            drawn, expected = self.tree.draw(self.beliefs, _DRAWS, self.rng), {}
            for columns in self._candidates(room):
                table = tabulate(drawn, self.sizes, columns) * (self.rows / _DRAWS)
                expected[columns] = table, self._handicap(table, deviation)
            for _ in batch:
                expected = {c: e for c, e in expected.items() if self.tree.size_with(c) <= room}
                if not expected:
                    break
                columns = self.curator.worst(expected, choosing)
                counts = self.curator.marginal(columns, measuring)
                self._add(columns, counts, deviation**2, expected[columns][0])
                # The others of a batch would be chosen for the same error.
                expected = {c: e for c, e in expected.items() if len({*c} & {*columns}) < 2}
            self._fit(_STEPS)
        self._fit(_LAST_STEPS)

    def _handicap(self, table: np.ndarray, deviation: float) -> float:
        """The error that a measurement would leave, and that which the draws add."""
        errors = _NOISE * np.sqrt(deviation**2 + table * self.rows / _DRAWS)
        return float(np.minimum(errors, table).sum())

    def _candidates(self, room: float) -> list[Columns]:
        """Pairs, and triples with two measured pairs, that keep the tree small."""
        pairs = {pair for columns in self.measured for pair in combinations(columns, 2)}
        triples = {tuple(sorted({*a, *b})) for a, b in combinations(pairs, 2) if {*a} & {*b}}
        every = list(combinations(range(len(self.sizes)), min(2, len(self.sizes))))
        every += sorted(triples, key=self.tree.cells)[:_MOST_TRIPLES]
        return [columns for columns in every if self.tree.size_with(columns) <= room]

    def _add(
        self, columns: Columns, counts: np.ndarray, variance: float, expected: np.ndarray
    ) -> None:
        if (earlier := self.measured.get(columns)) is None:
            self.measured[columns] = _Measured(counts, variance, expected)
            self.weights[columns] = np.zeros(counts.shape)
        else:
            share = earlier.variance / (earlier.variance + variance)
            earlier.counts += (counts - earlier.counts) * share
            earlier.variance = variance * share
        trees = (
            JunctionTree(self.sizes, self.measured, order) for order in (None, self.tree.order)
        )
        self.tree = min(trees, key=lambda tree: tree.size)

    def _consistent(self) -> dict[Columns, np.ndarray]:
        """The tables after least squares has made them agree wherever they overlap."""
        tables = {key: m.counts.copy() for key, m in self.measured.items()}
        holders = dict[Columns, list[Columns]]()
        for key in tables:
            for size in range(min(len(key), 2) + 1):
                for part in combinations(key, size):
                    holders.setdefault(part, []).append(key)
        for part in sorted(holders, key=len):
            sums = [marginal(tables[key], key, part) for key in holders[part]]
            precisions = [
                1 / (self.measured[key].variance * tables[key].size) for key in holders[part]
            ]
            mean = np.average(sums, axis=0, weights=precisions)
            for key, own in zip(holders[part], sums, strict=True):
                shape = [self.sizes[j] if j in part else 1 for j in key]
                tables[key] += np.reshape(mean - own, shape) * (own.size / tables[key].size)
        self.rows = max(1.0, float(tables[0,].sum()))
        return tables

    def _fit(self, steps: int) -> None:
        """Maximum likelihood by L-BFGS, with a ridge for the cells that noise swamps."""
        tables, keys = self._consistent(), list(self.measured)
        counts = np.concatenate(list(tables.values()), None)
        ends = np.cumsum([t.size for t in tables.values()])
        ridge = np.concatenate(
            [_RIDGE * m.variance / m.expected.clip(1) for m in self.measured.values()], None
        )
        centre = np.concatenate([self.start.get(key, 0 * tables[key]) for key in keys], None)
        scale = (counts.clip(0) + ridge + 1) ** -0.5

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            parts = np.split(weights := x * scale, ends[:-1])
            self.weights = {
                key: part.reshape(tables[key].shape) for key, part in zip(keys, parts, strict=True)
            }
            log_total, self.beliefs = self.tree.calibrated(self.weights)
            fitted = np.concatenate([self.tree.marginal(self.beliefs, key) for key in keys], None)
            pull = ridge * (weights - centre)
            value = self.rows * log_total - counts @ weights + pull @ (weights - centre) / 2
            return value, (self.rows * fitted - counts + pull) * scale

        start = np.concatenate([self.weights[key] for key in keys], None) / scale
        options = {"maxiter": steps, "ftol": 0}
        loss(scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)
