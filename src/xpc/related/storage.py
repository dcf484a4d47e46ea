"""A family in a model file: a header, and a model file for each table. See docs/model-file.md."""

from dataclasses import replace
from typing import Any

import numpy as np

from xpc.formats.model_file import Bundle, SavedModel, model_bytes, read_model
from xpc.io.containers import Storage
from xpc.io.frames import CONTAINERS
from xpc.kernels.trees.gating import BINS
from xpc.related.chain import Chain, Step
from xpc.related.family import Family, Member, Plan, count_name, handed_down_scales, state_name
from xpc.related.gates import Gates
from xpc.related.links import Link
from xpc.related.pairing import Pairing
from xpc.related.variable import Bound, Part, Source, Variable
from xpc.rules.scales import stored_number
from xpc.schema.stored import array_field, field, require

_GATE_ARRAYS = ("nodes", "roots", "counts")


def to_bundle(family: Family, header: dict[str, Any]) -> Bundle:
    plan, links = family.plan, []
    for link in plan.links:
        role = "loose" if link in plan.loose else "further"
        role = "hanging" if link in plan.hanging.values() else role
        pairing = family.pairings.get(link, Pairing())
        links.append(link._asdict() | {"role": role} | pairing._asdict())
    parts = {
        f"tables/{at}": _member_bytes(family.members[name]) for at, name in enumerate(plan.names)
    }
    tables = {"tables": list(plan.names), "given": list(family.members), "links": links}
    return Bundle(header | tables, parts)


def _member_bytes(member: Member) -> bytes:
    chain, arrays, variables = member.chain, {"cuts": member.chain.cuts}, list[Any]()
    for k, variable in enumerate(chain.variables):
        parts = []
        for at, part in enumerate(variable.parts if variable else ()):
            arrays |= {f"{k}/{at}/{name}": getattr(part.gates, name) for name in _GATE_ARRAYS}
            base = part.base and part.base._asdict()
            parts.append({"base": base, "needs": part.needs, "edges": part.edges.tolist()})
        variables.append(
            variable
            and {
                "anchor_lines": variable.anchor_lines,
                "constants": variable.constants.tolist(),
                "bounds": [
                    {**b._asdict(), **b.source._asdict(), "source": None} for b in variable.bounds
                ],
                "shares": variable.shares.tolist(),
                "parts": parts,
            }
        )
    record = {name: value for name, value in vars(member).items() if name != "chain"}
    record["keys"] = [{"columns": key} for key in member.keys]
    record["storages"] = [{"at": at, "dtype": s.name} for at, s in member.storages.items()]
    record["missing_shares"] = [{"at": at, "share": s} for at, s in member.missing_shares.items()]
    record["steps"] = [
        s._asdict() | {"variable": v} for s, v in zip(chain.steps, variables, strict=True)
    ]
    return model_bytes(SavedModel("RelatedTable", {}, record, member.model, arrays=arrays))


def from_bundle(bundle: Bundle) -> Family:
    """Checked throughout, since files are input."""
    names, given = (field(bundle.header, key, list) for key in ("tables", "given"))
    require(set(map(type, names + given)) == {str}, "tables")
    require(sorted({*names}) == sorted(given) == sorted(names), "tables")
    links, roles, pairings = [], dict[Link, str](), {}
    for record in field(bundle.header, "links", list):
        columns, keys = (
            tuple(array_field(record, key, object).tolist()) for key in ("columns", "keys")
        )
        link = Link(field(record, "child", str), columns, field(record, "parent", str), keys)
        links.append(link)
        require({link.child, link.parent} <= {*names} and 0 < len(columns) == len(keys), "link")
        roles[link] = field(record, "role", str)
        is_in_order = names.index(link.parent) < names.index(link.child)
        require(roles[link] == "loose" or is_in_order, "link")
        alike, times = (_positions(record, key, 2**31) for key in ("alike", "times"))
        pairings[link] = Pairing(alike, stored_number(record, "correlation", -1, 1), times)
    hanging = {link.child: link for link in links if roles[link] == "hanging"}
    plan = Plan(tuple(names), tuple(links), hanging, tuple(k for k in links if roles[k] == "loose"))
    members = dict[str, Member]()
    for at, name in enumerate(names):
        saved = read_model(bundle.parts.get(f"tables/{at}", b""))
        require(isinstance(saved, SavedModel), "table")
        main = hanging.get(name)
        inherited = handed_down_scales(members[main.parent].chain) if main else []
        members[name] = _read_member(saved, inherited)
    for link in links:
        child, parent = (members[name].model.schema for name in (link.child, link.parent))
        own = [child.input_names[at] for at in members[link.child].storages]
        require({*link.columns} <= {*own} and {*link.keys} <= {*parent.input_names}, "link")
        require(count_name(link) in parent.names, "link")
        require(link in hanging.values() or state_name(link) in child.names, "link")
        for pair in filter(None, (pairings[link].alike, pairings[link].times)):
            require(len(pair) == 2, "link")
            require(pair[0] < len(child.names) and pair[1] < len(parent.names), "link")
    return Family(plan, {name: members[name] for name in given}, pairings)


def _positions(record: Any, key: str, count: int) -> tuple[int, ...]:
    found = array_field(record, key, np.int64)
    require(((found >= 0) & (found < count)).all(), repr(key))
    return tuple(found.tolist())


def _read_member(saved: Any, inherited: list[Any]) -> Member:
    record, rules, schema = saved.learned, saved.model.rules, saved.model.schema
    entries, cuts = field(record, "steps", list), saved.arrays.get("cuts", np.empty(0))
    steps = tuple(Step(field(e, "j", int), field(e, "is_flag", bool)) for e in entries)
    drawn = sorted(j for j, is_flag in steps if not is_flag)
    require(drawn == list(range(len(rules.scales))), "steps")
    require(all(0 <= j < len(rules.scales) for j, _ in steps), "steps")
    chain = Chain(saved.model, inherited, steps, cuts)
    require(cuts.shape == (len(chain.scales), BINS - 2), "cuts")
    variables = tuple(
        None
        if j in rules.computing and not is_flag
        else _read_variable(field(e, "variable", dict), chain, k, saved.arrays)
        for k, (e, (j, is_flag)) in enumerate(zip(entries, steps, strict=True))
    )
    width, rows, lone_rows = (
        int(stored_number(record, key, 0, 2**40)) for key in ("width", "rows", "lone_rows")
    )
    require(width <= len(schema.input_names), "width")
    require({*range(width)} <= {*schema.positions, *schema.left_out}, "width")
    storages, shares = (
        {
            int(stored_number(e, "at", 0, width - 1)): field(e, name, kind)
            for e in field(record, key, list)
        }
        for key, name, kind in (("storages", "dtype", str), ("missing_shares", "share", float))
    )
    storages = {at: Storage(name) for at, name in storages.items()}
    require(all(map(CONTAINERS[schema.container].is_valid, storages.values())), "dtype")
    order = None if record.get("order") is None else _positions(record, "order", len(schema.names))
    keys = tuple(_positions(key, "columns", width) for key in field(record, "keys", list))
    is_strict = field(record, "is_strict", bool) and bool(order)
    steady = _positions(record, "steady", width)
    require(all(keys), "keys")
    chain = replace(chain, variables=variables)
    return Member(chain, width, rows, lone_rows, order, is_strict, keys, steady, storages, shares)


def _read_variable(record: Any, chain: Chain, k: int, arrays: dict[str, np.ndarray]) -> Variable:
    scale, lines, parts = chain.step_scales[k], chain.line(k), []

    def source(entry: Any) -> Source:
        line = int(stored_number(entry, "line", 0, lines - 1))
        found, other = Source(line, stored_number(entry, "factor")), chain.scales[line]
        is_same = other is scale and found.factor == 1
        require(is_same or (other and other.quantity and scale.axis), "source")
        return found

    anchor_lines = _positions(record, "anchor_lines", lines)
    constants = array_field(record, "constants", float)
    for at, entry in enumerate(field(record, "parts", list)):
        edges, needs = array_field(entry, "edges", float), field(entry, "needs", int, type(None))
        require(len(edges) > 1 and (np.diff(edges) > 0).all(), "part")
        require(needs in (None, *range(lines)), "part")
        found = [arrays.get(f"{k}/{at}/{name}", np.empty(0)) for name in _GATE_ARRAYS]
        require(all(array.dtype == np.int64 for array in found), "gates")
        symbols = len(anchor_lines) + len(constants) + len(edges) - 1
        gates = Gates(found[0], found[1], found[2], symbols)
        gates.require_valid(lines)
        base = field(entry, "base", dict, type(None))
        parts.append(Part(None if base is None else source(base), needs, edges, gates))
    require(parts and parts[-1].base is parts[-1].needs is None, "parts")
    bounds = (
        Bound(source(e), field(e, "is_upper", bool), stored_number(e, "margin", 0, 1))
        for e in field(record, "bounds", list)
    )
    shares = array_field(record, "shares", float, scale.column.cardinality)
    require((shares > 0).all(), "shares")
    return Variable(scale, anchor_lines, constants, tuple(bounds), shares, tuple(parts))
