"""Queries about the model's distribution: events, samples and information."""

import math
from typing import Any

import numpy as np

from xpc import _options
from xpc.circuit.leaves.functions import Functions
from xpc.columns.column import Selection
from xpc.errors import InputError
from xpc.estimators.fitted import Fitted
from xpc.queries import information, weighing
from xpc.queries.boxes import EVERYTHING, boxes_of, condition_boxes, overlaps

MAX_SAMPLED_CELLS = 1 << 31


class EventQueries(Fitted):
    """The queries that take events.

    An event is a dict of columns to a value or a list of values, an expression on `xpc.col`, or
    text such as "age > 40 and sex == 'Male'".
    """

    def log_probability(self, event: Any, given: Any = None) -> float:
        """The natural log of `probability`."""
        schema = self._fitted_schema()
        boxes, condition = boxes_of(event, schema), condition_boxes(given, schema)
        below = 0.0 if given is None else weighing.log_mass(self.circuit_, condition)
        weighing.require_possible(below)
        return min(0.0, weighing.log_mass(self.circuit_, overlaps(condition, boxes)) - below)

    def probability(self, event: Any, given: Any = None) -> float:
        """The probability of an event, given another."""
        return math.exp(self.log_probability(event, given))

    def sample(self, n_samples: int = 1, given: Any = None, random_state: Any = None) -> Any:
        """Draw rows, given an event, in the form of the training table."""
        schema, rng = self._fitted_schema().fine, _options.generator(random_state)
        circuit, workers, columns = self.circuit_, self._workers(), len(schema.cardinalities)
        count = _options.whole_number("n_samples", n_samples, 1, MAX_SAMPLED_CELLS // columns)
        boxes = condition_boxes(given, self._schema)
        if given is None:
            return schema.decode(weighing.draw_within(circuit, boxes[0], count, rng, workers), rng)
        boxes, weights = weighing.likely_boxes(circuit, boxes)
        cases, codes = (
            rng.choice(len(boxes), count, p=weights),
            np.empty((count, columns), np.int16),
        )
        within: dict[int, list[tuple[np.ndarray, Selection]]] = {}
        for case in np.unique(cases):
            rows = np.flatnonzero(cases == case)
            codes[rows] = weighing.draw_within(circuit, boxes[case], len(rows), rng, workers)
            for j, selection in boxes[case].selections.items():
                within.setdefault(j, []).append((rows, selection))
        return schema.decode(codes, rng, within=within)

    def expectation(self, column: Any, given: Any = None) -> Any:
        """The mean of a column of numbers or dates, given an event."""
        schema = self._fitted_schema()
        j = schema.index(column)
        boxes, weights = weighing.likely_boxes(self.circuit_, condition_boxes(given, schema))
        fine, nesting, mean = schema.fine.column(j), self.circuit_.nesting(j), 0.0
        for box, weight in zip(boxes, weights, strict=True):
            # Dividing by the expectation of 1 keeps the error relative to the spread.
            means = np.column_stack([fine.means(box.selections.get(j)), np.ones(fine.cardinality)])
            total, mass = weighing.expectations(self.circuit_, box, {j: Functions(nesting, means)})[
                j
            ]
            mean += weight * total / mass
        return fine.from_mean(float(mean))

    def mutual_information(self, a: Any, b: Any, given: Any = None) -> float:
        """The mutual information of two columns in nats, given an event."""
        schema = self._fitted_schema()
        pair = schema.index(a), schema.index(b)
        if pair[0] == pair[1]:
            raise InputError(f"mutual_information needs two different columns; both are {a!r}")
        return weighing.mutual_information(self.circuit_, condition_boxes(given, schema), *pair)

    def entropy(self) -> float:
        """The entropy in nats; differential for continuous columns. Needs determinism."""
        schema = self._fitted_schema()
        of_codes = information.entropy(self.circuit_)
        if schema.is_binary:
            return of_codes
        asked = {
            j: Functions(self.circuit_.nesting(j), column.entropies()[:, None])
            for j, column in enumerate(schema.fine.all_columns)
        }
        return of_codes + float(
            np.sum(list(weighing.expectations(self.circuit_, EVERYTHING, asked).values()))
        )

    def kl_divergence(self, other: "EventQueries") -> float:
        """KL(self || other) in nats. Needs determinism, and one structure or one vtree."""
        if not isinstance(other, EventQueries):
            raise InputError(f"other must be a fitted xpc model, not {type(other).__name__}")
        if not self._fitted_schema().same_codes(other._fitted_schema()):
            raise InputError(
                "the models differ in their columns, categories or bins; make the second with "
                "first.refit(X) or first.fit_on_vtree(X)"
            )
        return information.kl_divergence(self.circuit_, other.circuit_)
