"""Bringing a file of version 1 or 2 up to version 3.

Those kept their rules beside a circuit over all columns. Now a rule computes its column, so the
circuit's column for that becomes a latent variable that is always summed out.
"""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.functions import Functions
from xpc.circuit.normal_columns import moved
from xpc.circuit.structure import Structure
from xpc.inference.boxes import EVERYTHING
from xpc.inference.quantiles import Ladder
from xpc.inference.weighing import expectations
from xpc.kernels.circuit.graph import PRODUCT, TREE
from xpc.rules.equations import exception_chance
from xpc.rules.rule_set import RuleSet
from xpc.rules.scales import Scale, stored_number, stored_variables
from xpc.schema import stored
from xpc.schema.binning import NO_BOUNDS
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.disclosure import Disclosure, find_disclosure
from xpc.schema.entities import LEAST_HOLDERS
from xpc.schema.identifier_signs import Hint, hint_of_look, hint_of_name
from xpc.schema.schema import Schema, column_from_json
from xpc.schema.stand_ins import numbered_positions

_VAST = 2**40  # so many keys that a new one hardly ever meets a real one
_OUTERMOST_ROWS = 50  # more than a column's wild values and the rows that give its bounds


def upgrade_schema(header: dict[str, Any]) -> None:
    """Give the header a schema of version 3."""
    schema = stored.field(header, "schema", dict)
    nothing = {"left_out": [], "rules": [], "gaps": [], "rows": 0}
    header["synthesis"] = synthesis = stored.field(header, "synthesis", dict, type(None)) or nothing
    schema["left_out"] = list(map(_left_out, stored.field(synthesis, "left_out", list)))
    schema["disclosures"] = []
    for column in stored.field(schema, "columns", list, type(None)) or ():
        if stored.field(column, "type", str) == "numeric":
            _upgrade_numbers(column)


def _upgrade_numbers(column: dict[str, Any]) -> None:
    edges, spikes = (stored.array_field(column, key, float) for key in ("edges", "spikes"))
    column.setdefault("grid", [1, 0])
    column.setdefault("spike_shares", [1.0] * len(spikes))
    column.setdefault("usual", np.append(edges[:1], edges[-1:]).tolist())
    low, high = stored.array_field(column, "usual", float, 2)
    points = edges[:-1][np.diff(edges) == 1] + 0.5 if column.get("whole") else spikes
    far_points = points[(points < low) | (points > high)].tolist()
    column.update(far_points=far_points, sentinels=[], bounds=NO_BOUNDS.tolist())
    column.update(periods=[1], weights=[1.0], calendar=None)


def _left_out(record: Any) -> dict[str, Any]:
    key, pattern = stored.field(record, "key", dict, type(None)), None
    if key is not None and "alphabets" in key:
        alphabets = tuple(map(str, stored.field(key, "alphabets", list)))
        space = numbered_positions(alphabets)[1]
        vacancies = {"low": 0, "high": space, "modulus": 1, "residues": [0] * (space > _VAST)}
        pattern = {**key, "longest": len(alphabets), "vacancies": vacancies}
    elif key is not None:
        ends = dict.fromkeys(("low", "high"), key.get("next"))
        pattern = {**key, "vacancies": {**ends, "modulus": 1, "residues": []}}
    return {**record, "pattern": pattern, "within": None, "repeats": [1], "shares": [1.0]}


def upgrade_rules(
    header: dict[str, Any], schema: Schema, circuit: Circuit
) -> tuple[RuleSet, Circuit]:
    """The rules, and the circuit for them. The header gets the other entries of version 3."""
    synthesis, is_given = header["synthesis"], header.get("estimator") == "GivenCircuit"
    counted = circuit.structure.weight_counted(circuit.statistics) if is_given else schema.row_count
    rows = stored.field(synthesis, "rows", int) or round(counted if counted < 2**62 else 0)
    header.update(rows=rows, missingness=synthesis.get("gaps"), binding=[], kept_share=1.0)
    records = stored.field(synthesis, "rules", list)
    if schema.is_binary or not (circuit.is_smooth and circuit.is_decomposable):
        return RuleSet(schema), circuit
    codes = {j: Functions(circuit.nesting(j)) for j in range(len(schema.names))}
    shares = expectations(circuit, EVERYTHING, codes)
    schema = replace(schema, disclosures=_disclosures(schema, shares, header.get("options")))
    if not records:
        return RuleSet(schema), circuit
    upgrade = _Upgrade(schema, circuit, shares, max(rows, 1))
    adders = {"sum": upgrade.add_sum, "lookup": upgrade.add_lookup, "order": upgrade.add_order}
    for kind, add in adders.items():
        for record in records:
            if stored.field(record, "kind", str) == kind:
                add(record)
    if isinstance(tree := stored.field(header, "learned", dict).get("tree"), list):
        tree += [[at, -1] for at in range(len(schema.names), len(upgrade.learned))]
    return upgrade.finish()


def _disclosures(
    schema: Schema, shares: dict[int, np.ndarray], options: Any
) -> dict[int, Disclosure]:
    """What to hide, going by the rows that the circuit expects of each value."""
    types = stored.field(options, "column_types", list, type(None)) or ()
    declared = [pair[:1] for pair in types if isinstance(pair, list) and "categorical" in pair]
    found, rows = {}, schema.row_count
    for j, column in enumerate(schema.all_columns):
        fine = schema.fine.column(j)
        if [column.name] in declared or [schema.positions[j]] in declared:
            continue
        if isinstance(column, CategoricalColumn):
            values, counts = column.values, rows * fine.expand(shares[j][None])[0]
            is_text = values.dtype == object and len(values) > 2 * LEAST_HOLDERS
            hints = (hint_of_name(column.name), hint_of_look(values)) if is_text else ()
            holders = np.rint(counts) * (Hint.PERSON not in hints)
        else:
            levels = (np.arange(min(_OUTERMOST_ROWS, math.ceil(rows / 2))) + 0.5) / rows
            ladder = Ladder(fine)
            ends = ladder.quantiles(ladder.below(shares[j][None]), np.append(levels, 1 - levels))
            values, counts = np.unique(column.values_at(ends[0]), return_counts=True)
            holders = counts
        found[j] = find_disclosure(column, values, counts, holders, np.array([holders, holders]))
    return {j: disclosure for j, disclosure in found.items() if disclosure}


class _Upgrade:
    """Writes the rules as version 3 has them, so that its reader checks them."""

    def __init__(
        self, schema: Schema, circuit: Circuit, shares: dict[int, np.ndarray], rows: int
    ) -> None:
        self.schema, self.circuit, self.shares, self.rows = schema, circuit, shares, rows
        self.scales = list(map(Scale, schema.all_columns))
        self.learned = list(range(len(schema.names)))
        self.record: dict[str, Any] = {"latent": [], "equations": [], "orders": [], "absences": []}
        self.inputs: dict[int, Any] = {}  # by computed column
        self.durations: list[np.ndarray] = []  # the probabilities of their codes

    def _latent(self, name: str, column: dict[str, Any]) -> int:
        self.record["latent"].append({**column, "name": name, "disclosure": None})
        return len(self.schema.names) + len(self.record["latent"]) - 1

    def _is_free(self, target: int, inputs: Any) -> bool:
        return target not in self.inputs and not any(
            j == target or (j in self.inputs and not self._is_free(target, self.inputs[j]))
            for j in inputs
        )

    def _unused(self, j: int) -> int:
        """The latent variable that takes a column's place in the circuit."""
        scale = self.scales[j]
        self.learned[j] = self._latent(f"unused {scale.name}", scale.column.to_json())
        return self.learned[j]

    def _add(self, kind: str, target: int, inputs: Any, **fields: Any) -> None:
        if self.learned[target] == target:
            self._unused(target)
        marginal = np.bincount(self.circuit.nesting(target).codes, self.shares[target]) + 1e-9
        fields["marginal"] = (marginal / marginal.sum()).tolist()
        fields |= {"kind": kind, "target": target, "inputs": list(inputs)}
        self.record["equations"].append(fields | {"exceptions": exception_chance(0, self.rows)})
        self.inputs[target] = inputs

    def add_sum(self, record: Any) -> None:
        columns = stored_variables(record, "columns", self.scales, 100)
        factors = stored.array_field(record, "coefficients", float, len(columns))
        stored.require(factors.all() and all(self.scales[j].quantity for j in columns), "sum")
        for at, target in enumerate(columns):
            if self._is_free(target, inputs := columns[:at] + columns[at + 1 :]):
                scale, size = self.scales[target], abs(factors[at])
                noise = max(0.0, stored_number(record, "tolerance", 0) / size - scale.step / 2)
                is_exact = stored_number(record, "scatter", 0) / size <= scale.step / 2
                fields = {
                    "coefficients": (np.delete(factors, at) / -factors[at]).tolist(),
                    "constant": stored_number(record, "constant") / factors[at],
                    "slack": 4 * scale.error + noise * is_exact,
                    "noise": 0 if is_exact else noise,
                    "exact_share": 1 if is_exact else scale.step / (scale.step + 2 * noise),
                }
                return self._add("sum", target, inputs, **fields)

    def add_lookup(self, record: Any) -> None:
        *sources, target = columns = stored_variables(record, "columns", self.scales, 3)
        weights = stored.array_field(record, "weights", float)
        entries = stored.array_field(record, "entries", float, len(columns) * len(weights))
        entries = entries.reshape(len(columns), -1)
        unknown = stored.array_field(record, "unknown", np.int64)
        is_known = ~np.isin(np.arange(len(weights)), unknown)
        stored.require(sources and is_known.any() and weights.min() > 0, "look-up")
        order = np.flatnonzero(is_known)[np.argsort(entries[0, is_known], kind="stable")]
        entries, shares = entries[:, order], weights[order] / weights.sum()
        fields = {
            "keys": entries[:-1].ravel().tolist(),
            "rare_shares": (shares * (shares * self.rows < LEAST_HOLDERS - 0.5)).tolist(),
        }
        has_numbers = any(self.scales[j].axis for j in sources)
        if not self._is_free(target, sources) or (has_numbers and len(sources) > 1):
            return
        if has_numbers and sources[0] not in self.inputs:  # which takes its nearest entry, too
            unused = self._unused(sources[0])
            self._add("lookup", sources[0], [unused], values=fields["keys"], **fields)
        self._add("lookup", target, sources, values=entries[-1].tolist(), **fields)

    def add_order(self, record: Any) -> None:
        ends = stored_variables(record, "columns", self.scales, 2)
        stored.require(len(ends) == 2, "order")
        (a, b), chance = ends, exception_chance(0, self.rows)
        self.record["orders"].append({"variables": ends, "is_strict": False, "exceptions": chance})
        if "duration" not in record or not self._is_free(b, [a]):
            return
        _upgrade_numbers(column := stored.field(record, "duration", dict))
        size = column_from_json("duration", column).cardinality
        given = stored.field(record, "given", dict)
        shares = stored.array_field(given, "shares", float)
        count = stored.field(given, "outcomes", int)
        stored.require(0 < count <= size and len(shares) % count == 0, "'given'")
        shares = np.pad(shares.clip(0, 1).reshape(-1, count).sum(axis=0), (0, size - count)) + 1e-9
        self.durations.append(shares / shares.sum())
        self.learned.append(self._latent(f"{self.scales[b].name} - {self.scales[a].name}", column))
        rates = [self.scales[a].seconds / self.scales[b].seconds, 1 / self.scales[b].seconds]
        fields = {"constant": 0, "noise": 0, "exact_share": 1, "slack": 4 * self.scales[b].error}
        self._add("duration", b, [a, self.learned[-1]], coefficients=rates, **fields)

    def finish(self) -> tuple[RuleSet, Circuit]:
        """The rules, each after those that compute its inputs, and their circuit."""
        waiting, ordered = self.record["equations"], []
        while waiting:
            unknown = {equation["target"] for equation in waiting}
            ordered.append(next(e for e in waiting if unknown.isdisjoint(e["inputs"])))
            waiting.remove(ordered[-1])
        record = self.record | {"equations": ordered, "learned": self.learned if ordered else None}
        rules = RuleSet.from_json(json.loads(json.dumps(record)), self.schema)
        return rules, self._with_durations(rules.learned_schema)

    def _with_durations(self, schema: Schema) -> Circuit:
        """Each duration joins the circuit as a factor of its own."""
        circuit, old, count = self.circuit, self.circuit.structure, len(self.durations)
        leaves = [moved(leaf, schema.all_columns, leaf.scope) for leaf in circuit.leaves]
        if not count:
            return circuit.with_leaves(leaves)
        structure = Structure(
            schema.cardinalities,
            np.vstack([old.nodes, [(TREE, count), (PRODUCT, 2)]]),
            np.append(old.children, [old.root, old.root + 1]),
            np.vstack([old.slots, [(len(old.cardinalities) + at, -1, 0) for at in range(count)]]),
            [leaf.scope for leaf in leaves],
        )
        shares = np.concatenate(self.durations)
        probabilities = np.append(circuit.probabilities, shares)
        counts = np.append(circuit.counts, self.rows * shares)
        prior = np.append(circuit.prior, np.full(len(shares), 1e-9))
        return Circuit(structure, probabilities, counts, prior, False, leaves)
