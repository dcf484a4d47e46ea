"""The text format of ProbabilisticCircuits.jl."""

import math

from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import (
    TABLE,
    Builder,
    Node,
    assemble,
    children_first,
    distribution,
    expand,
    scopes_of,
)
from xpc.circuit.vtree import Vtree
from xpc.errors import InputError
from xpc.formats.decisions import binary_vtree
from xpc.formats.lines import Line, read_nodes
from xpc.kernels.circuit.graph import MAX_STATES, PRODUCT, SUM


def read_jpc(content: bytes) -> Circuit:
    """The circuit in a text .jpc file."""
    if content.startswith(b"\x80"):
        raise InputError(
            "it is a Python pickle, as PyJuice writes, and could run code if it were loaded; "
            "xpc reads only the text .jpc of ProbabilisticCircuits.jl"
        )
    builder = Builder()

    def read(line: Line) -> int:
        line.integer("the vtree")
        if line.kind == "L":
            return builder.indicator(*line.literal(), 2)
        if line.kind == "I":
            column, value = line.column(), line.integer("the value", 0, MAX_STATES - 1)
            return builder.indicator(column, value, max(2, value + 1))
        if line.kind == "B":
            column, trials = line.column(), line.integer("the number of trials", 1, MAX_STATES - 1)
            return builder.leaf(column, _binomial(trials, line.probability()))
        if line.kind == "C":
            column = line.column()
            if len(line.left) > MAX_STATES:
                raise InputError(f"a variable has at most {MAX_STATES} values")
            probabilities = [line.probability() for _ in range(len(line.left))]
            return builder.leaf(column, distribution(probabilities, "the probabilities"))
        if line.kind == "P":
            return builder.product([line.child() for _ in range(line.arity())])
        edges = [(line.child(), line.probability()) for _ in range(line.arity())]
        children, weights = zip(*edges, strict=True)
        return builder.sum(children, distribution(weights))

    return assemble(builder.finish(read_nodes(content, "jpc", "LIBCPS", read)), first_column=1)


def _binomial(trials: int, chance: float) -> tuple[float, ...]:
    if not 0 <= chance <= 1:
        raise InputError(f"the probability of a success is {chance:g}, which is not from 0 to 1")
    counts = range(trials + 1)
    masses = [math.comb(trials, k) * chance**k * (1 - chance) ** (trials - k) for k in counts]
    return distribution(masses, "the probabilities")


def write_jpc(circuit: Circuit) -> str:
    """The text of a circuit. A structured one has binary products, and the ids of its vtree."""
    nodes, vtree_ids = _with_literals(expand(circuit)), {}
    if circuit.is_smooth and circuit.vtree is not None:
        vtree = binary_vtree(circuit)
        vtree_ids = {scope: at for at, scope in enumerate(vtree.scopes())}
        nodes = _with_binary_products(nodes, vtree, vtree_ids)
    lines = [f"jpc {len(nodes)}\n"]
    for at, (node, scope) in enumerate(zip(nodes, scopes_of(nodes), strict=True)):
        kind, *fields = _fields(node)
        lines.append(f"{kind} {at} {vtree_ids.get(scope, 0)} {' '.join(map(str, fields))}\n")
    return "".join(lines)


def _fields(node: Node) -> list[object]:
    kind, children, weights, column = node
    if kind == PRODUCT:
        return ["P", len(children), *children]
    if kind == SUM:
        edges = zip(children, weights, strict=True)
        return ["S", len(children), *(f"{child} {math.log(weight)}" for child, weight in edges)]
    if all(weights):
        return ["C", column + 1, *map(math.log, weights)]
    if len(weights) == 2:
        return ["L", column + 1 if weights[1] else -column - 1]
    return ["I", column + 1, weights.index(1)]


def _with_literals(nodes: list[Node]) -> list[Node]:
    """Turn into sums of indicators the leaves with a zero, which has no log, and binary leaves.

    Learners of binary circuits work on literals.
    """
    builder, new_ids = Builder(), list[int]()
    for node in nodes:
        size = len(node.weights)
        if node.kind == TABLE and (size == 2 or not all(node.weights)):
            values = [value for value in range(size) if node.weights[value]]
            indicators = [builder.indicator(node.column, value, size) for value in values]
            new_ids.append(builder.sum(indicators, [node.weights[value] for value in values]))
        else:
            children = tuple(new_ids[child] for child in node.children)
            new_ids.append(builder.add(node._replace(children=children)))
    return builder.finish(new_ids[-1])


def _with_binary_products(nodes: list[Node], vtree: Vtree, vtree_ids: dict[int, int]) -> list[Node]:
    below: list[tuple[int, ...]] = [*[()] * vtree.n_columns, *vtree.children]
    rank = {at: rank for rank, at in enumerate(children_first(len(below) - 1, below.__getitem__))}
    parents = {pair: at for at, pair in enumerate(below)}
    homes = [vtree_ids[scope] for scope in scopes_of(nodes)]
    builder, new_ids = Builder(), list[int]()
    for node in nodes:
        if node.kind != PRODUCT:
            children = tuple(new_ids[child] for child in node.children)
            new_ids.append(builder.add(node._replace(children=children)))
            continue
        # The children tile a subtree, so from left to right siblings meet on top of a stack.
        stack: list[tuple[int, int]] = []
        for child in sorted(node.children, key=lambda child: rank[homes[child]]):
            home, new_id = homes[child], new_ids[child]
            while stack and (stack[-1][0], home) in parents:
                left_home, left = stack.pop()
                home, new_id = parents[left_home, home], builder.product([left, new_id])
            stack.append((home, new_id))
        new_ids.append(new_id)
    return builder.finish(new_ids[-1])
