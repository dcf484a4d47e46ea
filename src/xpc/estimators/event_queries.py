"""Queries about the model's distribution: events, samples and information."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from xpc import _options
from xpc.circuit.leaves.functions import Functions, Mean
from xpc.circuit.normal_columns import require_same_but_steps
from xpc.columns.categorical import CategoricalColumn
from xpc.columns.column import Selection
from xpc.errors import InputError
from xpc.estimators.fitted import Fitted
from xpc.queries import information, weighing
from xpc.queries.boxes import EVERYTHING, Box, boxes_of, condition_boxes, overlaps

MAX_SAMPLED_CELLS = 1 << 31
MAX_GROUPS = 2000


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

    def expectation(self, column: Any, given: Any = None, *, by: Any = None) -> Any:
        """The mean of a column of numbers or dates, given an event.

        With `by`, a column or a list of them, it is a series with an entry for each group.
        """
        j, boxes = self._fitted_schema().index(column), condition_boxes(given, self._schema)
        fine = self._schema.fine.column(j)

        def mean(box: Box) -> float:
            asked = Mean(self.circuit_.nesting(j), fine.means(box.selections.get(j)))
            return np.divide(*weighing.expectations(self.circuit_, box, {j: asked})[j])

        if by is None:
            return fine.from_mean(float(self._average(boxes, mean)))
        groups, index = self._groups(boxes, by)
        means = [fine.from_mean(float(self._average(own, mean))) for own in groups]
        return pd.Series(means, index, name=fine.name)

    def distribution(self, column: Any, given: Any = None, *, by: Any = None) -> Any:
        """The probability of each of a column's values or bins, given an event, as a series.

        With `by`, a column or a list of them, it is a frame with a row for each group.
        """
        j, boxes = self._fitted_schema().index(column), condition_boxes(given, self._schema)
        fine, nesting = self._schema.fine.column(j), self.circuit_.nesting(j)
        asked = Functions.of_codes(nesting) if nesting.steps else Functions(nesting)

        def shares(box: Box) -> np.ndarray:
            found = weighing.expectations(self.circuit_, box, {j: asked})[j]
            if isinstance(fine, CategoricalColumn):
                # Labels that share a code share its probability, as far as the box allows them.
                within = fine.shares * getattr(box.selections.get(j), "chosen", 1)
                return (
                    within
                    * (found / np.maximum(np.bincount(fine.codes, within), 1e-300))[fine.codes]
                )
            return found

        if by is None:
            return pd.Series(self._average(boxes, shares), self._index(j), name="probability")
        groups, index = self._groups(boxes, by)
        return pd.DataFrame([self._average(own, shares) for own in groups], index, self._index(j))

    def _average(self, boxes: list[Box], answer: Callable[[Box], Any]) -> np.ndarray:
        boxes, weights = weighing.likely_boxes(self.circuit_, boxes)
        return weights @ np.array(list(map(answer, boxes)))

    def _index(self, j: int) -> pd.Index:
        column = self._schema.column(j)
        return pd.Index(column.categories(), name=column.name, tupleize_cols=False)

    def _groups(self, boxes: list[Box], by: Any) -> tuple[list[list[Box]], pd.Index]:
        """The boxes of each group that is possible, and the groups' labels."""
        chosen = [self._schema.index(own) for own in (by if isinstance(by, list | tuple) else [by])]
        indexes = list(map(self._index, chosen))
        if not 0 < len(set(chosen)) == len(chosen) or math.prod(map(len, indexes)) > MAX_GROUPS:
            raise InputError(f"by must name different columns that make 1 to {MAX_GROUPS:,} groups")
        weighing.likely_boxes(self.circuit_, boxes)
        selections = (
            [(j, self._schema.column(j).select_category(at)) for at in range(len(index))]
            for j, index in zip(chosen, indexes, strict=True)
        )
        groups = [overlaps(boxes, [Box(dict(own))]) for own in itertools.product(*selections)]
        kept = [
            at for at, own in enumerate(groups) if weighing.log_mass(self.circuit_, own) > -np.inf
        ]
        index = indexes[0] if len(indexes) == 1 else pd.MultiIndex.from_product(indexes)
        return [groups[at] for at in kept], index[kept]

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
        schemas = self._fitted_schema(), other._fitted_schema()
        require_same_but_steps(*schemas, self.circuit_, other.circuit_)
        return information.kl_divergence(self.circuit_, other.circuit_)
