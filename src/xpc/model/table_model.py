"""The one value that is a model of a table."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import fill_codes, log_likelihoods, random_keys
from xpc.circuit.structure import all_assignments
from xpc.errors import InputError
from xpc.inference import weighing
from xpc.inference.boxes import EVERYTHING, Box, condition_boxes
from xpc.io.partitioned import Partitioned
from xpc.io.sources import as_partitioned
from xpc.model.conditional import Conditional
from xpc.rules.constraints import Constraint
from xpc.rules.rule_set import RuleSet
from xpc.schema.detail import without_detail
from xpc.schema.schema import Encoded, LocatedCells, Schema

DRAWS = 1 << 15  # behind an answer that is not exact: its standard error is at most 0.003
MOST_ASSIGNMENTS = 1 << 16
# A constraint binds if the circuit alone breaks it in this share of so many draws, or in any of so
# few assignments. Other constraints hold in draws and fills, but change no probability.
BINDING_SHARE, TRIAL_DRAWS, _FEW_ASSIGNMENTS = 0.01, 4096, 256
_PLAIN_DRAWS = WeakKeyDictionary[Circuit, tuple[RuleSet, np.ndarray]]()


@dataclass(frozen=True, eq=False)
class TableModel:
    """A circuit over the learned variables, of which the rules make a table.

    The distribution is that of the circuit's rows which keep the constraints.
    """

    rules: RuleSet
    circuit: Circuit
    missingness: Mapping[int, Conditional] = field(default_factory=dict)  # see `learn_missingness`
    rows: int = 0  # that it was learned from; 0 if there were none
    binding: tuple[int, ...] = ()  # positions among the constraints
    kept_share: float = 1.0  # the circuit's probability of keeping those
    # How it works, which is not saved.
    handle_unknown: str = "rare"
    workers: Workers = SERIAL
    is_partial: bool = False  # a frame may lack columns, which are then unobserved
    masked: tuple[int, ...] = ()  # computed columns that are unobserved, whatever a table holds

    @property
    def schema(self) -> Schema:
        return replace(self.rules.schema, is_lenient=True) if self.is_partial else self.rules.schema

    @property
    def learned(self) -> Schema:
        """The schema of the circuit's columns."""
        return self.rules.learned_schema

    @property
    def is_bits(self) -> bool:
        """Whether rows are the circuit's own bits, as in the papers."""
        return self.rules.schema.is_binary and not self.rules

    @property
    def binding_constraints(self) -> list[Constraint]:
        return [self.rules.constraints[at] for at in self.binding]

    def with_circuit(self, circuit: Circuit, rules: RuleSet | None = None) -> "TableModel":
        """The model with another circuit over the same variables, and all else as it was."""
        rules = self.rules if rules is None else rules
        if not circuit.leaves:
            rules = rules.with_learned(without_detail(rules.learned_schema))
        model = replace(self, rules=rules, circuit=circuit, binding=(), kept_share=1.0)
        if not rules.constraints:
            return model
        cells = model.draw(EVERYTHING, TRIAL_DRAWS, np.random.default_rng(0))
        is_binding = rules.breaches(cells).mean(axis=1) > BINDING_SHARE
        for at, rule in enumerate(rules.constraints):
            if (every := model.assignments(rule.variables, _FEW_ASSIGNMENTS)) is not None:
                is_binding[at] = rules.breaches(every, [rule]).any()
        model = replace(model, binding=tuple(np.flatnonzero(is_binding).tolist()))
        if not (binding := model.binding_constraints):
            return model
        if (every := model.assignments(rules.concerned(binding))) is not None:
            cells, weights = every, np.exp(model.circuit_scores(every))
        else:
            cells, weights = model.plain_draws, 1 / DRAWS
        kept = np.sum(weights * ~rules.breaches(cells, binding).any(axis=0))
        return replace(model, kept_share=float(np.clip(kept, 1 / DRAWS, 1)))

    def chunks(self, X: Any, sample_weight: Any = None) -> tuple[Partitioned, "TableModel"]:
        """The rows as chunks, and the model that a step over them is to use."""
        table = as_partitioned(X, sample_weight)
        if table.is_in_memory:
            return table, self
        return table, replace(self, workers=Workers(table.threads_per_step(self.workers)))

    def given(self, event: Any) -> list[Box]:
        """The boxes of a condition; of all rows for None."""
        return condition_boxes(event, self.schema, self.rules.applies)

    def read(self, X: Any, hide: int | None = None) -> LocatedCells:
        """The cells of X by variable. Column `hide` is unobserved, whatever X holds there."""
        positions, offsets = self.schema.read(X, self.handle_unknown, hide)
        _require_rows(len(offsets))
        positions[list(self.masked)] = np.nan
        return LocatedCells(self.rules.with_latent(positions), offsets)

    def encode(self, X: Any) -> Encoded:
        """The circuit's rows for X, as far as its cells fix them."""
        rules = replace(self.rules, schema=self.schema) if self.is_partial else self.rules
        encoded = rules.encode(X, self.handle_unknown, self.workers)
        _require_rows(len(encoded.rows))
        return encoded

    def pack(self, cells: np.ndarray) -> Encoded:
        return self.learned.pack(cells[self.rules.learned])

    def circuit_scores(self, cells: np.ndarray) -> np.ndarray:
        """The log density of the learned variables that are known."""
        return self.score_encoded(self.pack(cells))

    def score_encoded(self, encoded: Encoded) -> np.ndarray:
        scores = log_likelihoods(self.circuit, encoded.rows, self.workers)
        return scores if encoded.log_offsets is None else scores + encoded.log_offsets

    @property
    def plain_draws(self) -> np.ndarray:
        """Always the same cells, drawn once without a condition. They may break constraints."""
        rules, cells = _PLAIN_DRAWS.get(self.circuit, (None, None))
        if cells is None or rules is not self.rules:
            cells = self.draw(EVERYTHING, DRAWS, np.random.default_rng(0))
            _PLAIN_DRAWS[self.circuit] = self.rules, cells
        return cells

    def unknown(self, count: int) -> np.ndarray:
        """The cells of so many rows of which nothing is known."""
        return np.full((len(self.schema.names) + len(self.rules.latent), count), np.nan)

    def draw(self, box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
        """Cells drawn within a box of the circuit's columns. They may break constraints."""
        codes = weighing.draw_within(self.circuit, box, count, rng, self.workers.quiet())
        cells = self.unknown(count)
        cells[self.rules.learned] = self.learned.draw(codes, rng, box.selections)
        self.rules.compute(cells, rng)
        return cells

    def draw_learned(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The learned cells of some rows, with those that are unknown drawn."""
        known, keys = cells[self.rules.learned], random_keys(rng, cells.shape[1])
        codes = fill_codes(self.circuit, self.pack(cells).rows, keys, self.workers.quiet())[0]
        return np.where(np.isnan(known), self.learned.draw(codes, rng), known)

    def assignments(
        self, variables: Iterable[int], most: int = MOST_ASSIGNMENTS
    ) -> np.ndarray | None:
        """Cells with every combination of the labels that these follow from, if they are few."""
        sources = sorted(self.rules.sources(variables))
        if any(self.rules.scales[j].axis for j in sources):
            return None
        sizes = [len(self.rules.scales[j].column.values) for j in sources]
        if math.prod(sizes) > most:
            return None
        cells = self.unknown(math.prod(sizes))
        cells[sources] = all_assignments(np.array(sizes, np.int64)).T
        self.rules.compute(cells)
        return cells

    def __repr__(self) -> str:
        return f"<TableModel: {len(self.schema.names):,} columns, {self.circuit.n_edges:,} edges>"


def _require_rows(count: int) -> None:
    if not count:
        raise InputError("X has no rows")


def require_possible_rows(scores: np.ndarray, rows: np.ndarray | None = None) -> None:
    """Refuse rows that the model rules out. `rows` are their numbers in the caller's table."""
    if scores.min(initial=0) == -np.inf:
        row = np.argmin(scores) if rows is None else rows[np.argmin(scores)]
        raise InputError(f"row {row} is impossible: it has probability 0 under the model")
