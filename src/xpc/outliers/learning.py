"""Learning a detector. A flexible model would learn the outliers too, so they are set aside."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import log_likelihoods
from xpc.errors import gathered_warnings
from xpc.io.containers import Table
from xpc.learn.auto import EFFORTS, learn_auto
from xpc.learn.base_tree import learn_independent
from xpc.learn.training import Training
from xpc.model.table_model import TableModel
from xpc.outliers.audited import AuditedRows
from xpc.outliers.strangeness import Detector, learn_remoteness
from xpc.rules.rule_set import RuleSet

Learn = Callable[[RuleSet, Training], Circuit]

# The shares of the rows that are set aside, and the weight that keeps their labels known.
_REMOTEST, _MOST_SURPRISING, _SET_ASIDE = 0.01, 0.02, 1e-3
_FIRST_LOOK = EFFORTS["fast"]._replace(rounds=0, matching_rounds=0, rows=5000)
# Past so many rows, scoring is the wait. The model is then smaller, and has fewer sets of centres.
LONG_TABLE = 100_000
FOR_LONG_TABLES = EFFORTS["fast"]._replace(work=2e8, matching_rounds=0, rows=16_000, lone_rows=160)
_ROWS_TO_HALVE, SCALE_ROWS = 200, 20_000


class DetectorLearner:
    """Wraps the learner of a circuit, and keeps what it finds out about the table's rows."""

    def __init__(
        self, table: Table, learn: Learn, is_long: bool, rng: np.random.Generator, workers: Workers
    ) -> None:
        self.table, self.learn, self.rng, self.workers = table, learn, rng, workers.quiet()
        self.order, self.is_long = rng.permutation(table.shape[0]), is_long

    def __call__(self, rules: RuleSet, training: Training) -> Circuit:
        surprises, circuit = self._first_look(training)
        model = TableModel(rules, circuit, workers=self.workers).with_circuit(circuit)
        with gathered_warnings():
            self.audited = AuditedRows.of(self.table, model)
        rows, points = self.order, self.audited.points
        if training.entities is not None:  # a centre is to be a mean of different people
            rows = rows[np.sort(np.unique(training.entities[rows], return_index=True)[1])]
        self.remoteness = learn_remoteness(model, points[rows[:SCALE_ROWS]], self.rng, self.is_long)
        is_aside = _is_top(self.remoteness.distances(points), _REMOTEST)
        is_aside |= _is_top(surprises, _MOST_SURPRISING)
        weights = np.where(is_aside, _SET_ASIDE, 1)
        return self.learn(rules, replace(training, weights=weights, units=weights))

    def _first_look(self, training: Training) -> tuple[np.ndarray, Circuit]:
        """How much less likely each row is than its cells apart, under a model of the other half.

        The last such model comes too.
        """
        rows, found = training.rows, np.zeros(len(self.order))
        circuit = apart = learn_independent(training).circuit(rows.cardinalities)
        halves = np.array_split(self.order, 2)
        for held_out, other in (halves, halves[::-1]) if len(rows) >= _ROWS_TO_HALVE else ():
            half, some = training.take(other, None), rows.take(held_out)
            circuit = learn_auto(half, None, _FIRST_LOOK, self.rng, self.workers)[0]
            alone, together = (log_likelihoods(c, some, self.workers) for c in (apart, circuit))
            found[held_out] = alone - together
        return found, circuit

    def detector(self, model: TableModel) -> Detector:
        """The detector around the model that was learned."""
        self.audited = self.audited.packed_for(model)
        some = self.audited.take(self.order[:SCALE_ROWS])
        return Detector.scaled(model, self.remoteness, some, len(self.order), self.is_long)


def _is_top(scores: np.ndarray, share: float) -> np.ndarray:
    return scores > np.quantile(scores, 1 - share)
