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
    synthesis = stored.field(header, "synthesis", dict, type(None))
    header["synthesis"] = synthesis = synthesis or {
        "left_out": [],
        "rules": [],
        "gaps": [],
        "rows": 0,
    }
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
    header["rows"] = rows = stored.field(synthesis, "rows", int) or round(
        counted if counted < 2**62 else 0
    )
    header.update(missingness=synthesis.get("gaps"), binding=[], kept_share=1.0)
    records = stored.field(synthesis, "rules", list)
    if schema.is_binary or not (circuit.is_smooth and circuit.is_decomposable):
        return RuleSet(schema), circuit
    shares = expectations(
        circuit, EVERYTHING, {j: Functions(circuit.nesting(j)) for j in range(len(schema.names))}
    )
    schema = replace(schema, disclosures=_disclosures(schema, shares, header.get("options")))
    if not records:
        return RuleSet(schema), circuit
    upgrade = _Upgrade(schema, circuit, shares, max(rows, 1))
    for kind in ("sum", "lookup", "order"):
        for record in (record for record in records if stored.field(record, "kind", str) == kind):
            getattr(upgrade, f"add_{kind}")(record)
    if isinstance(tree := stored.field(header, "learned", dict).get("tree"), list):
        tree += [[at, -1] for at in range(len(schema.names), len(upgrade.learned))]
    return upgrade.finish()


def _disclosures(
    schema: Schema, shares: dict[int, np.ndarray], options: Any
) -> dict[int, Disclosure]:
    """What to hide, going by the rows that the circuit expects of each value."""
    types = stored.field(options, "column_types", list, type(None)) or ()
    declared, rows = (
        [pair[:1] for pair in types if isinstance(pair, list) and "categorical" in pair],
        schema.row_count,
    )
    found = {}
    for j, (column, fine) in enumerate(
        zip(schema.all_columns, schema.fine.all_columns, strict=True)
    ):
        if [column.name] in declared or [schema.positions[j]] in declared:
            continue
        if isinstance(column, CategoricalColumn):
            values, counts = column.values, rows * fine.expand(shares[j][None])[0]
            is_text = values.dtype == object and len(values) > 2 * LEAST_HOLDERS
            hints = (hint_of_name(column.name), hint_of_look(values)) if is_text else ()
            holders = np.rint(counts) * (Hint.PERSON not in hints)
        else:
            levels, ladder = (
                (np.arange(min(_OUTERMOST_ROWS, math.ceil(rows / 2))) + 0.5) / rows,
                Ladder(fine),
            )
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
        self.scales, self.learned = (
            list(map(Scale, schema.all_columns)),
            list(range(len(schema.names))),
        )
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
        self.learned[j] = self._latent(
            f"unused {self.scales[j].name}", self.scales[j].column.to_json()
        )
        return self.learned[j]

    def _add(self, kind: str, target: int, inputs: Any, **fields: Any) -> None:
        if self.learned[target] == target:
            self._unused(target)
        marginal = np.bincount(self.circuit.nesting(target).codes, self.shares[target]) + 1e-9
        self.inputs[target], chance = inputs, exception_chance(0, self.rows)
        fields |= {"marginal": (marginal / marginal.sum()).tolist(), "exceptions": chance}
        self.record["equations"].append(
            {"kind": kind, "target": target, "inputs": list(inputs), **fields}
        )

    def add_sum(self, record: Any) -> None:
        columns = stored_variables(record, "columns", self.scales, 100)
        factors = stored.array_field(record, "coefficients", float, len(columns))
        stored.require(factors.all() and all(self.scales[j].quantity for j in columns), "sum")
        for at, target in enumerate(columns):
            if self._is_free(target, inputs := columns[:at] + columns[at + 1 :]):
                scale, size = self.scales[target], abs(factors[at])
                noise = max(0.0, stored_number(record, "tolerance", 0) / size - scale.step / 2)
                is_exact = stored_number(record, "scatter", 0) / size <= scale.step / 2
                fields = {"coefficients": (np.delete(factors, at) / -factors[at]).tolist()}
                fields |= {
                    "constant": stored_number(record, "constant") / factors[at],
                    "slack": 4 * scale.error + noise * is_exact,
                }
                fields |= {
                    "noise": 0 if is_exact else noise,
                    "exact_share": 1 if is_exact else scale.step / (scale.step + 2 * noise),
                }
                return self._add("sum", target, inputs, **fields)

    def add_lookup(self, record: Any) -> None:
        *sources, target = columns = stored_variables(record, "columns", self.scales, 3)
        weights = stored.array_field(record, "weights", float)
        entries = stored.array_field(record, "entries", float, len(columns) * len(weights)).reshape(
            len(columns), -1
        )
        is_known = ~np.isin(
            np.arange(len(weights)), stored.array_field(record, "unknown", np.int64)
        )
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
            self._add(
                "lookup", sources[0], [self._unused(sources[0])], values=fields["keys"], **fields
            )
        self._add("lookup", target, sources, values=entries[-1].tolist(), **fields)

    def add_order(self, record: Any) -> None:
        stored.require(
            len(ends := stored_variables(record, "columns", self.scales, 2)) == 2, "order"
        )
        chance, (a, b) = exception_chance(0, self.rows), ends
        self.record["orders"].append(
            {"variables": [a, b], "is_strict": False, "exceptions": chance}
        )
        if "duration" not in record or not self._is_free(b, [a]):
            return
        _upgrade_numbers(column := stored.field(record, "duration", dict))
        size, given = (
            column_from_json("duration", column).cardinality,
            stored.field(record, "given", dict),
        )
        shares = stored.array_field(given, "shares", float)
        stored.require(
            0 < (count := stored.field(given, "outcomes", int)) <= size
            and len(shares) % count == 0,
            "'given'",
        )
        shares = np.pad(shares.clip(0, 1).reshape(-1, count).sum(axis=0), (0, size - count)) + 1e-9
        self.durations.append(shares / shares.sum())
        self.learned.append(self._latent(f"{self.scales[b].name} - {self.scales[a].name}", column))
        rates = [self.scales[a].seconds / self.scales[b].seconds, 1 / self.scales[b].seconds]
        fields = {"constant": 0, "noise": 0, "exact_share": 1, "slack": 4 * self.scales[b].error}
        self._add("duration", b, [a, self.learned[-1]], coefficients=rates, **fields)

    def finish(self) -> tuple[RuleSet, Circuit]:
        """Each duration joins the circuit as a factor of its own."""
        equations, done = list(self.record["equations"]), set[int]()
        self.record["equations"] = ordered = list[Any]()
        while equations:
            ready = next(
                e for e in equations if all(j in done or j not in self.inputs for j in e["inputs"])
            )
            ordered.append(equations.pop(equations.index(ready)))
            done.add(ready["target"])
        learned = {"learned": self.learned if ordered else None}
        rules, circuit, count = (
            RuleSet.from_json(json.loads(json.dumps(self.record | learned)), self.schema),
            self.circuit,
            len(self.durations),
        )
        columns, old = rules.learned_schema.all_columns, circuit.structure
        leaves = [moved(leaf, columns, leaf.scope) for leaf in circuit.leaves]
        if not count:
            return rules, circuit.with_leaves(leaves)
        nodes = np.vstack([old.nodes, [(TREE, count), (PRODUCT, 2)]])
        slots = np.vstack(
            [old.slots, [(len(old.cardinalities) + at, -1, 0) for at in range(count)]]
        )
        children = np.append(old.children, [old.root, old.root + 1])
        structure = Structure(
            rules.learned_schema.cardinalities,
            nodes,
            children,
            slots,
            [leaf.scope for leaf in leaves],
        )
        shares = np.concatenate(self.durations)
        arrays = (
            np.append(circuit.probabilities, shares),
            np.append(circuit.counts, self.rows * shares),
        )
        return rules, Circuit(
            structure, *arrays, np.append(circuit.prior, np.full(len(shares), 1e-9)), False, leaves
        )
