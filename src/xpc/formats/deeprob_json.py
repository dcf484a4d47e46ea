"""The JSON of deeprob-kit: a node-link graph whose root has id 0."""

import json
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import (
    Builder,
    Node,
    assemble,
    children_first,
    distribution,
    expand,
    scopes_of,
)
from xpc.errors import InputError
from xpc.kernels.circuit.graph import MAX_COLUMNS, MAX_STATES, PRODUCT, SUM

_BINARY = [2] * MAX_COLUMNS


def read_json(content: bytes) -> Circuit:
    """The circuit in a deeprob-kit file. The scopes of sums and products follow from the leaves."""
    try:
        graph = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}") from error
    listed = _field(graph, "nodes", list)
    records = {_field(record, "id", int): record for record in listed}
    if len(records) != len(listed):
        raise InputError("two nodes have the same id")
    if 0 not in records:
        raise InputError("it has no root: a node with id 0")
    edges = defaultdict(list)
    for edge in _field(graph, "links" if "links" in graph else "edges", list):
        child, parent, index = (_field(edge, key, int) for key in ("source", "target", "idx"))
        if child not in records or parent not in records:
            raise InputError(f"the edge from {child} to {parent} names a node that is not there")
        edges[parent].append((index, child))

    builder, new_ids = Builder(), dict[int, int]()
    for at in children_first(0, lambda at: (child for _, child in sorted(edges[at]))):
        below = sorted(edges[at])
        try:
            if [index for index, _ in below] != list(range(len(below))):
                raise InputError("the 'idx' of its edges must count from 0, without gaps")
            new_ids[at] = _read_node(builder, records[at], [new_ids[child] for _, child in below])
        except InputError as error:
            raise InputError(f"node {at}: {error}") from None
    return assemble(builder.finish(new_ids[0]))


def _read_node(builder: Builder, record: dict[str, Any], children: list[int]) -> int:
    kind = _field(record, "class", str)
    if (kind in ("Sum", "Product")) != bool(children):
        raise InputError(f"a {kind[:30]} cannot have {len(children)} children")
    if kind == "Product":
        return builder.product(children)
    if kind == "Sum":
        return builder.sum(children, distribution(_array(record, "weights", (len(children),))))
    if kind not in ("Bernoulli", "Categorical", "BinaryCLT"):
        raise InputError(
            f"xpc reads Bernoulli, Categorical and BinaryCLT leaves, not {kind[:30]!r}"
        )
    scope, params = _integers(record, "scope", 0, MAX_COLUMNS - 1), _field(record, "params", dict)
    if kind == "BinaryCLT":
        return _read_tree(builder, scope, params)
    if len(scope) != 1:
        raise InputError(f"a {kind} has one variable, not {len(scope)}")
    if kind == "Bernoulli":
        true = float(_array(params, "p", ()))
        return builder.leaf(scope[0], distribution([1 - true, true], "the probabilities"))
    values = _integers(params, "categories", 0, MAX_STATES - 1)
    if len(set(values)) != len(values):
        raise InputError("a category is repeated")
    probabilities = np.zeros(max(values) + 1)
    probabilities[values] = _array(params, "probabilities", (len(values),))
    return builder.leaf(scope[0], distribution(probabilities, "the probabilities"))


def _read_tree(builder: Builder, scope: list[int], params: dict[str, Any]) -> int:
    parents, offspring = _integers(params, "tree", -1, len(scope) - 1), defaultdict(list)
    for at, parent in enumerate(parents):
        offspring[parent].append(at)
    order = children_first(-1, offspring.__getitem__)[-2::-1]
    if not len(order) == len(parents) == len(scope):
        raise InputError("'tree' must give each variable of 'scope' a parent, without a cycle")
    slot_of = {-1: -1} | {at: slot for slot, at in enumerate(order)}
    with np.errstate(over="ignore"):
        tables = np.exp(_array(params, "params", (len(scope), 2, 2)))
    # A root's table has one row, written twice.
    rows = [row for at in order for row in tables[at][: 1 if parents[at] < 0 else 2]]
    return builder.tree(
        [(scope[at], slot_of[parents[at]], 0) for at in order],
        np.ravel([distribution(row, "the probabilities") for row in rows]),
        _BINARY,
    )


def _field(record: Any, key: str, kind: type) -> Any:
    if not isinstance(record, dict) or type(record.get(key)) is not kind:
        raise InputError(f"expected an object with the {kind.__name__} {key!r}, as in deeprob-kit")
    return record[key]


def _integers(record: dict[str, Any], key: str, low: int, high: int) -> list[int]:
    numbers = _field(record, key, list)
    if not numbers or not all(type(number) is int and low <= number <= high for number in numbers):
        raise InputError(f"{key!r} must hold whole numbers from {low} to {high:,}")
    return numbers


def _array(record: dict[str, Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.array(record[key], float).reshape(shape)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"{key!r} must hold {np.prod(shape, dtype=int)} number(s)") from None


def write_json(circuit: Circuit) -> str:
    """The text of a circuit, with sums, products and one-column leaves."""

    @cache
    def columns(scope: int) -> list[int]:
        return [column for column in range(scope.bit_length()) if scope >> column & 1]

    nodes, records, edges = expand(circuit), [], []
    root, scopes = len(nodes) - 1, scopes_of(nodes)
    for at in range(root, -1, -1):
        record, children = _record(nodes[at])
        records.append({"id": root - at, "scope": columns(scopes[at]), **record})
        edges += [
            {"source": root - child, "target": root - at, "idx": index}
            for index, child in enumerate(children)
        ]
    # Which of the two keys is read depends on the version of networkx.
    graph = {"directed": True, "multigraph": False, "graph": {}, "nodes": records}
    return json.dumps(graph | {"edges": edges, "links": edges}, separators=(",", ":"))


def _record(node: Node) -> tuple[dict[str, Any], list[int]]:
    if node.kind == PRODUCT:
        return {"class": "Product"}, list(node.children)
    if node.kind == SUM:
        # The graph cannot hold two edges between the same nodes.
        merged = defaultdict[int, float](float)
        for child, weight in zip(node.children, node.weights, strict=True):
            merged[child] += weight
        return {"class": "Sum", "weights": list(merged.values())}, list(merged)
    if len(node.weights) == 2:
        return {"class": "Bernoulli", "params": {"p": node.weights[1]}}, []
    params = {"categories": list(range(len(node.weights))), "probabilities": node.weights}
    return {"class": "Categorical", "params": params}, []
