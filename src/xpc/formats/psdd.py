"""Probabilistic sentential decision diagrams, as text."""

from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import Builder, assemble, distribution
from xpc.formats.lines import Line, read_nodes


def read_psdd(content: bytes) -> Circuit:
    """The circuit in a .psdd file. Its primes are not assumed to be disjoint."""
    builder = Builder()

    def read(line: Line) -> int:
        line.integer("the vtree")
        if line.kind == "L":
            return builder.indicator(*line.literal(), 2)
        if line.kind == "T":
            column, true = line.column(), line.probability()
            return builder.leaf(column, distribution([max(0, 1 - true), true], "the probabilities"))
        elements = [
            (builder.product([line.child(), line.child()]), line.probability())
            for _ in range(line.arity())
        ]
        children, weights = zip(*elements, strict=True)
        return builder.sum(children, distribution(weights))

    root = read_nodes(content, "psdd", "LTD", read, counted=False)
    return assemble(builder.finish(root), first_column=1)
