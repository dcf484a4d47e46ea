"""Synthetic tables, and the rules that they keep."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from xpc import _options
from xpc.errors import InputError
from xpc.estimators.chunked import sample_rows
from xpc.estimators.event_queries import MAX_SAMPLED_CELLS
from xpc.estimators.row_queries import RowQueries
from xpc.io.sources import as_partitioned
from xpc.io.subsets import stack_rows
from xpc.queries.boxes import condition_boxes
from xpc.tasks.synthesis import Synthesis
from xpc.tasks.synthesizing.blueprint import Blueprint, scales_of
from xpc.tasks.synthesizing.filling import fill_by_rules, unbroken
from xpc.tasks.synthesizing.protection import Protection

MAX_ROWS = 10**12


class Synthesizing(RowQueries):
    """What a model knows of its table beyond the circuit."""

    _blueprint = Blueprint()

    @property
    def rules_(self) -> list[str]:
        """The relations that held in training, such as "start <= stop"."""
        schema, rules = self._fitted_schema(), self._blueprint.rules
        scales = scales_of(schema) if rules else []
        return [text for rule in rules for text in rule.texts(scales)]

    def synthesize(
        self,
        n_samples: int | None = None,
        *,
        given: Any = None,
        rules: bool = True,
        random_state: Any = None,
    ) -> Any:
        """A table that can stand in for the training one, by default with as many rows.

        Unlike `sample`, it has every column and gaps, and keeps `rules_`. Identifiers get
        stand-ins, free text comes back empty, and no label or extreme number is shown that fewer
        than five entities hold. The event `given` holds in every row.
        """
        most = MAX_SAMPLED_CELLS // len(self._fitted_schema().input_names)
        table = stack_rows(
            list(self._synthetic_chunks(n_samples, given, rules, random_state, most))
        )
        return table.reset_index(drop=True) if hasattr(table, "reset_index") else table

    def _synthetic_chunks(
        self, n_samples: Any, given: Any, rules: Any, random_state: Any, most: int = MAX_ROWS
    ) -> Iterator[Any]:
        schema, blueprint = self._fitted_schema(), self._blueprint
        count = self._rows_learned() if n_samples is None else n_samples
        count = _options.whole_number("n_samples", count, 1, most)
        if not _options.switch("rules", rules):
            blueprint = replace(blueprint, rules=())
        boxes, rng = condition_boxes(given, schema), _options.generator(random_state)
        return Synthesis(schema, self.circuit_, blueprint, boxes, rng, self._workers()).chunks(
            count
        )

    def _synthetic_rules(self) -> list[str]:
        """Those of `rules_` that can be kept without showing what few entities hold."""
        rules = Protection(self._schema, np.random.default_rng(0)).rules(self._blueprint.rules)
        return [text for rule in rules for text in rule.texts(scales_of(self._schema))]

    def _rows_learned(self) -> int:
        rows, circuit = self._blueprint.rows or self._schema.row_count, self.circuit_
        if hasattr(self, "_given"):  # its schema has seen no rows
            rows = circuit.structure.weight_counted(circuit.statistics)
        if not rows:
            raise InputError("this model was not learned from rows, so give n_samples (-n)")
        return max(1, round(rows))

    def _impute(self, X: Any, strategy: str, random_state: Any) -> Any:
        fixed = fill_by_rules(self._schema, self._blueprint.rules, X)
        return super()._impute(fixed, strategy, random_state)

    def _without_rules_broken_by(self, X: Any) -> Self:
        """Forget the rules that further training rows break."""
        if rules := self._blueprint.rules:
            rows = sample_rows(as_partitioned(X), self._workers())
            self._blueprint = replace(self._blueprint, rules=unbroken(self._schema, rules, rows))
        return self
