"""Probabilistic sentential decision diagrams, as text."""

import math
from collections.abc import Generator

from xpc.circuit.circuit import Circuit
from xpc.circuit.recursion import solve
from xpc.circuit.scalar import Builder, assemble, distribution
from xpc.errors import warn
from xpc.formats.decisions import Decisions, Terms
from xpc.formats.lines import Line, read_nodes


def read_psdd(content: bytes) -> Circuit:
    """The circuit in a .psdd file. Its primes are not assumed to be disjoint."""
    builder = Builder()

    def read(line: Line) -> int:
        line.integer("the vtree")
        if line.kind == "L":
            return builder.indicator(*line.literal(), 2)
        if line.kind == "T":
            column, first = line.column(), line.probability()
            # Some tools write log P(0) before log P(1).
            pair = [first, line.probability()] if line.left else [max(0, 1 - first), first]
            return builder.leaf(column, distribution(pair, "the probabilities"))
        elements = [
            (builder.product([line.child(), line.child()]), line.probability())
            for _ in range(line.arity())
        ]
        children, weights = zip(*elements, strict=True)
        return builder.sum(children, distribution(weights))

    root = read_nodes(content, "psdd", "LTD", read, counted=False)
    return assemble(builder.finish(root), first_column=1)


def write_psdd(circuit: Circuit) -> str:
    """The text of a circuit that is a PSDD, with the ids of its exported vtree."""
    decisions, lines = Decisions(circuit), dict[str, int]()
    vtree = decisions.vtree
    scopes = vtree.scopes()

    def add(kind: str, *fields: object) -> int:
        return lines.setdefault(f"{kind} {{}} {' '.join(map(str, fields))}\n", len(lines))

    def write(key: tuple[int, Terms]) -> Generator[tuple[int, Terms], int, int]:
        home, terms = key
        if home < vtree.n_columns:
            false, true = decisions.chances(terms)
            if false and true:
                return add("T", home, home + 1, math.log(true))
            return add("L", home, home + 1 if true else -home - 1)
        (left, right), elements = vtree.children[home - vtree.n_columns], []
        for prime, sub, weight in decisions.elements(terms, scopes[left]):
            ids = (yield left, ((prime, 1.0),)), (yield right, sub)
            elements.append(f"{ids[0]} {ids[1]} {math.log(weight)}")
        return add("D", home, len(elements), *elements)

    solve(write, (len(scopes) - 1, decisions.root), {})
    if decisions.primes_overlap:
        warn(
            "some primes of this PSDD overlap: its elements exclude each other only as wholes, "
            "which strict readers refuse",
            stacklevel=4,
        )
    return f"psdd {len(lines)}\n{''.join(line.format(at) for line, at in lines.items())}"
