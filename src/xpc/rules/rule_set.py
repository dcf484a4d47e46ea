"""A table's rules together: from its columns to the variables that a circuit learns, and back.

The variables are the modelled columns, then latent ones such as durations. An equation computes
each that is not learned. Cells are (variables, rows) positions, with NaN where one is unknown.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.io.containers import Storage
from xpc.rules.constraints import Constraint, NotApplicable, Order, Possible
from xpc.rules.equations import TOLERATED, Equation, exception_chance
from xpc.rules.formulas import Duration, ProductFormula, SumFormula
from xpc.rules.lookups import Indicator, Lookup
from xpc.rules.scales import Scale
from xpc.schema import stored
from xpc.schema.categorical import Subset
from xpc.schema.column import Column
from xpc.schema.disclosure import Disclosure
from xpc.schema.schema import Encoded, Schema, column_from_json

_EQUATIONS: dict[str, Any] = {
    rule.kind: rule for rule in (SumFormula, ProductFormula, Duration, Lookup, Indicator)
}


@dataclass(frozen=True, eq=False)
class RuleSet:
    schema: Schema  # its disclosures are by variable
    latent: tuple[Column, ...] = ()
    equations: tuple[Equation, ...] = ()  # each after those that compute its inputs
    orders: tuple[Order, ...] = ()
    absences: tuple[NotApplicable, ...] = ()
    circuit_variables: tuple[int, ...] | None = None  # if the circuit has them in another order

    def __bool__(self) -> bool:
        return bool(self.equations or self.orders or self.absences)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.schema.all_columns + self.latent

    @cached_property
    def scales(self) -> list[Scale]:
        return list(map(Scale, self.columns))

    @cached_property
    def computing(self) -> dict[int, Equation]:
        """The equation of each computed variable."""
        return {equation.target: equation for equation in self.equations}

    @cached_property
    def learned(self) -> list[int]:
        """The variable of each of the circuit's columns."""
        count = len(self.schema.names) + len(self.latent)
        return list(self.circuit_variables or (j for j in range(count) if j not in self.computing))

    @cached_property
    def circuit_column(self) -> dict[int, int]:
        return {j: at for at, j in enumerate(self.learned)}

    @cached_property
    def learned_schema(self) -> Schema:
        """The circuit's columns, as if they were a table."""
        if not self.equations:
            return self.schema
        columns, width = tuple(self.columns[j] for j in self.learned), len(self.learned)
        names = tuple(column.name for column in columns)
        is_frame = self.schema.container == "pandas"
        storages = tuple(
            self.schema.storage(j) if is_frame and j < len(self.schema.names) else Storage("object")
            for j in self.learned
        )
        rows, has_detail = self.schema.row_count, self.schema.has_detail
        return Schema(names, range(width), columns, "pandas", storages, rows, has_detail)

    def with_learned(self, schema: Schema) -> "RuleSet":
        """The same rules on circuit's columns that have changed, as by gaining lattices."""
        if schema is self.learned_schema:
            return self
        if not self.equations:
            return replace(self, schema=schema)
        columns, width = list(self.columns), len(self.schema.names)
        for j, column in zip(self.learned, schema.all_columns, strict=True):
            columns[j] = column
        table = replace(self.schema, columns=tuple(columns[:width]), has_detail=schema.has_detail)
        return replace(self, schema=table, latent=tuple(columns[width:]))

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        """What a row must keep besides the equations. Only a table of pairs can lack an entry."""
        partial = (e for e in self.equations if not isinstance(e, Lookup) or len(e.inputs) > 1)
        return (*self.orders, *map(Possible, partial))

    @cached_property
    def applies(self) -> dict[int, tuple[int, Subset]]:
        """For each column that does not always apply: the column that decides, and its labels."""
        found = {}
        for rule in self.absences:
            column: Any = self.columns[rule.variables[1]]
            is_chosen = ~np.isin(np.arange(len(column.values)), rule.labels)
            found[rule.variables[0]] = rule.variables[1], Subset(column, is_chosen)
        return found

    def texts(self) -> list[str]:
        """The rules that hold, as users read them."""
        lookups = [rule for rule in self.equations if type(rule) is Lookup]
        rules: list[Any] = [*lookups, *self.orders, *self.equations, *self.absences]
        held = (rule for rule in rules if rule.exceptions <= 2 * TOLERATED)
        return list(dict.fromkeys(text for rule in held for text in rule.texts(self.scales)))

    def sources(self, variables: Iterable[int]) -> set[int]:
        """The learned variables that these follow from."""
        found = set(variables)
        for equation in reversed(self.equations):
            if equation.target in found:
                found = (found - {equation.target}) | set(equation.inputs)
        return found

    def concerned(self, constraints: Iterable[Constraint]) -> set[int]:
        """The variables that tell whether a row keeps these."""
        found = {j for rule in constraints for j in rule.variables}
        return found | {rule.variables[1] for rule in self.absences if rule.variables[0] in found}

    def has_duration(self, order: Order) -> bool:
        durations = (rule for rule in self.equations if isinstance(rule, Duration))
        return any({rule.target, rule.inputs[0]} == {*order.variables} for rule in durations)

    def usual_position(self, j: int) -> float:
        """What fills a computed cell for which its rule has no value."""
        rule = self.computing.get(j)
        return float(self.columns[j].best(rule.marginal[None])[0]) if rule else np.nan

    def with_latent(self, positions: np.ndarray) -> np.ndarray:
        """Cells from the positions of the table's columns."""
        if not self.latent:
            return positions
        return np.vstack([positions, np.full((len(self.latent), positions.shape[1]), np.nan)])

    def encode(self, X: Any, handle_unknown: str, workers: Workers) -> Encoded:
        """The circuit's rows for a table, as far as its cells fix them."""
        if not self.equations:
            return self.schema.encode(X, handle_unknown, workers=workers)
        self.deduce(cells := self.with_latent(self.schema.read(X, handle_unknown).positions))
        return self.learned_schema.pack(cells[self.learned])

    def deduce(self, cells: np.ndarray, is_settled: np.ndarray | None = None) -> np.ndarray:
        """Set the cells that equations fix. Returns the log density that they add to the circuit's.

        `is_settled` marks, by equation and row, those that are dealt with, and is kept up to date.
        """
        logs, scales = np.zeros(cells.shape[1]), self.scales
        if is_settled is None:
            is_settled = np.zeros((len(self.equations), len(logs)), bool)
        before = -1
        while before < (before := int(np.count_nonzero(is_settled))):
            for equation, settled in zip(self.equations[::-1], is_settled[::-1], strict=True):
                rows = np.flatnonzero(~settled & ~np.isnan(cells[equation.target]))
                if len(rows):
                    some = {j: cells[j, rows] for j in equation.variables}
                    found = _settle(equation, some, scales)
                    for j in equation.inputs:
                        cells[j, rows] = some[j]
                    settled[rows], logs[rows] = ~np.isnan(found), logs[rows] + np.nan_to_num(found)
            for equation, settled in zip(self.equations, is_settled, strict=True):
                is_ready = ~np.isnan(cells[list(equation.inputs)]).any(axis=0)
                rows = np.flatnonzero(~settled & is_ready & np.isnan(cells[equation.target]))
                if len(rows):
                    some = {j: cells[j, rows] for j in equation.inputs}
                    cells[equation.target, rows] = equation.compute(some, scales)
                    settled[rows] = True
        return logs

    def compute(self, cells: np.ndarray, rng: np.random.Generator | None = None) -> None:
        """Set the computed cells that are unknown, from known inputs.

        With `rng`, rounding adds its noise, and a rule that no longer holds has its exceptions.
        """
        for equation in self.equations:
            found = equation.compute(cells, self.scales, rng)
            if rng is not None and equation.exceptions > 2 * TOLERATED:
                rows = np.flatnonzero(rng.random(len(found)) < equation.exceptions)
                codes = rng.choice(len(equation.marginal), len(rows), p=equation.marginal)
                found[rows] = self.columns[equation.target].draw(codes, rng)
            np.copyto(cells[equation.target], found, where=np.isnan(cells[equation.target]))

    def shown(self, cells: np.ndarray, is_given: Any = False) -> np.ndarray:
        """The cells without those that do not apply, unless they were given."""
        if not self.absences:
            return cells
        shown, is_given = cells.copy(), np.broadcast_to(is_given, cells.shape)
        for rule in self.absences:
            shown[(j := rule.variables[0]), rule.holds_in(cells) & ~is_given[j]] = np.nan
        return shown

    def breaches(
        self, cells: np.ndarray, constraints: Iterable[Constraint] | None = None
    ) -> np.ndarray:
        """The (constraints, rows) mask of what each row breaks. Any row keeps those left out."""
        chosen = self.constraints if constraints is None else constraints
        found = [rule.breaks(cells, self.scales) & self._is_shown(rule, cells) for rule in chosen]
        return np.array(found, bool).reshape(len(found), cells.shape[1])

    def _is_shown(self, rule: Constraint, cells: np.ndarray) -> Any:
        """A cell that does not apply breaks nothing."""
        hiding = [a.holds_in(cells) for a in self.absences if a.variables[0] in rule.variables]
        return ~np.any(hiding, axis=0) if hiding else True

    def broken_rules(self, positions: np.ndarray) -> dict[Any, np.ndarray]:
        """For each rule, a mask of a table's rows that break it."""
        cells = self.with_latent(positions)
        self.deduce(cells)
        rules: list[Any] = [*self.equations, *self.orders]
        found = {rule: rule.breaks(cells, self.scales) for rule in rules}
        for rule in self.equations:  # a duration that would be negative stays unknown
            if isinstance(rule, Duration):
                has_ends = ~np.isnan(cells[rule.target] + cells[rule.inputs[0]])
                found[rule] = has_ends & np.isnan(cells[rule.inputs[1]])
        return found | {rule: rule.breaks(positions, self.scales) for rule in self.absences}

    def tested_on(self, positions: np.ndarray, earlier_rows: float) -> "RuleSet":
        """The rules with the exceptions of further rows. A constraint that they break goes."""
        broken, rows = self.broken_rules(positions), positions.shape[1] + earlier_rows

        def tested(rules: tuple[Any, ...]) -> tuple[Any, ...]:
            kept = []
            for rule in rules:
                chance = exception_chance(broken[rule].sum() + rule.exceptions * earlier_rows, rows)
                if isinstance(rule, Equation) or chance <= 2 * TOLERATED:
                    kept.append(replace(rule, exceptions=chance))
            return tuple(kept)

        equations, orders, absences = map(tested, (self.equations, self.orders, self.absences))
        return replace(self, equations=equations, orders=orders, absences=absences)

    def to_json(self) -> dict[str, Any]:
        disclosures, width = self.schema.disclosures, len(self.schema.names)
        return {
            "latent": [
                {
                    "name": c.name,
                    **c.to_json(),
                    "disclosure": disclosures[j].to_json() if j in disclosures else None,
                }
                for j, c in enumerate(self.latent, width)
            ],
            "equations": [rule.to_json() for rule in self.equations],
            "orders": [rule.to_json() for rule in self.orders],
            "absences": [rule.to_json() for rule in self.absences],
            "learned": self.circuit_variables,
        }

    @classmethod
    def from_json(cls, record: Any, schema: Schema) -> "RuleSet":
        latent, width = [], len(schema.names)
        for j, entry in enumerate(stored.field(record, "latent", list), width):
            latent.append(column_from_json(stored.field(entry, "name", str), entry))
            if (disclosure := stored.field(entry, "disclosure", dict, type(None))) is not None:
                schema.disclosures[j] = Disclosure.from_json(disclosure, latent[-1])
        lists = [stored.field(record, key, list) for key in ("equations", "orders", "absences")]
        scales = cls(schema, tuple(latent)).scales if any(lists) else []
        stored.require(
            all(stored.field(e, "kind", str) in _EQUATIONS for e in lists[0]), "kind of rule"
        )
        equations = tuple(_EQUATIONS[entry["kind"]].from_json(entry, scales) for entry in lists[0])
        learned = set(range(width + len(latent))) - {equation.target for equation in equations}
        known = set(learned)
        for equation in equations:
            stored.require(
                known >= {*equation.inputs} and equation.target not in known, "equations"
            )
            known.add(equation.target)
        order = None
        if record.get("learned") is not None:
            order = tuple(stored.array_field(record, "learned", np.int64).tolist())
            stored.require(equations and sorted(order) == sorted(learned), "'learned'")
        stored.require(learned and (equations or not latent), "'latent'")
        orders = tuple(Order.from_json(entry, scales) for entry in lists[1])
        absences = tuple(NotApplicable.from_json(entry, scales) for entry in lists[2])
        stored.require(all(max(rule.variables) < width for rule in orders + absences), "rule")
        return cls(schema, tuple(latent), equations, orders, absences, order)


def _settle(equation: Equation, cells: dict[int, np.ndarray], scales: list[Scale]) -> np.ndarray:
    """The log density of known targets, where their inputs are known or can be solved; else NaN."""
    unknown = np.isnan([cells[j] for j in equation.inputs]).sum(axis=0)
    logs = np.full(len(unknown), np.nan)
    if (is_open := unknown > 0).any():
        some = {j: known[is_open] for j, known in cells.items()}
        logs[is_open] = equation.solve(some, scales)
        for j in equation.inputs:
            cells[j][is_open] = some[j]
    if isinstance(equation, Duration):  # which no duration can mend, if its ends are reversed
        is_open &= np.isnan(cells[equation.inputs[0]]) | ~np.isnan(logs)
    if not is_open.all():
        logs[~is_open] = equation.log_density({j: c[~is_open] for j, c in cells.items()}, scales)
    return logs
