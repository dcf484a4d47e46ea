"""Binary vtrees, as text."""

from xpc.circuit.circuit import Circuit
from xpc.circuit.vtree import Vtree
from xpc.errors import InputError
from xpc.formats.decisions import binary_vtree
from xpc.formats.lines import Line, read_nodes
from xpc.kernels.circuit.graph import MAX_COLUMNS


def write_vtree(circuit: Circuit) -> str:
    """The binary vtree of a structured circuit."""
    vtree = binary_vtree(circuit)
    lines = [f"L {column} {column + 1}\n" for column in range(vtree.n_columns)]
    lines += [f"I {at} {a} {b}\n" for at, (a, b) in enumerate(vtree.children, vtree.n_columns)]
    return f"vtree {len(lines)}\n{''.join(lines)}"


def read_vtree(content: bytes) -> Vtree:
    """The vtree in a .vtree file."""
    columns, pairs, used = set[int](), list[tuple[int, int]](), set[int]()

    def read(line: Line) -> int:
        if line.kind == "L":
            if (column := line.column()) in columns:
                raise InputError(f"the variable {column + 1} already has a leaf")
            columns.add(column)
            return column
        pairs.append((line.child(), line.child()))
        used.update(pairs[-1])
        if len(used) != 2 * len(pairs):
            raise InputError("a child already has a parent")
        # Inner nodes are numbered past any column, until the number of columns is known.
        return MAX_COLUMNS + len(pairs) - 1

    read_nodes(content, "vtree", "LI", read)
    if absent := set(range(len(columns))) - columns:
        raise InputError(f"the variable {min(absent) + 1} has no leaf")
    if len(pairs) != len(columns) - 1:
        raise InputError(f"its nodes form {len(columns) - len(pairs)} trees, not one")
    shift = MAX_COLUMNS - len(columns)
    children = (tuple(at if at < MAX_COLUMNS else at - shift for at in pair) for pair in pairs)
    return Vtree(len(columns), tuple(children))
