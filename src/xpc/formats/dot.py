"""A circuit as a Graphviz graph, with the names of its columns and values."""

import heapq

from xpc.circuit.by_hand import written_out
from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import TABLE
from xpc.io.values import one_line
from xpc.kernels.circuit.graph import LEAF, SUM
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.column import Column
from xpc.schema.schema import Schema

_SHOWN_VALUES, _SHOWN_CHARACTERS = 4, 60
# Graphviz reads backslashes and HTML entities within quotes.
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}


def write_dot(circuit: Circuit, schema: Schema) -> str:
    """Sums, products and leaves, with the root on top and weights on the edges."""
    names = [_text(name) for name in schema.names]
    values = [_code_names(schema.column(j)) for j in range(len(names))]
    lines = ["digraph circuit {", "  node [shape=circle];"]
    for at, (kind, children, weights, column) in enumerate(written_out(circuit)):
        if kind == TABLE:
            label = _leaf_label(names[column], values[column], weights)
            lines.append(f'  n{at} [shape=box, label="{label}"];')
        elif kind == LEAF:
            leaf = circuit.leaves[column]
            label = "\\n".join([*(names[j] for j in leaf.scope), _text(leaf.describe())])
            lines.append(f'  n{at} [shape=box, style=rounded, label="{label}"];')
        elif kind == SUM:
            lines.append(f'  n{at} [label="+"];')
            edges = zip(children, weights, strict=True)
            lines += (f'  n{at} -> n{child} [label="{weight:.3g}"];' for child, weight in edges)
        else:
            lines.append(f'  n{at} [label="&times;"];')
            lines += (f"  n{at} -> n{child};" for child in children)
    return "\n".join([*lines, "}\n"])


def _leaf_label(name: str, values: list[str], weights: tuple[float, ...]) -> str:
    possible = [code for code, weight in enumerate(weights) if weight]
    if len(possible) == 1:
        return f"{name} = {values[possible[0]]}"
    shown = sorted(heapq.nlargest(_SHOWN_VALUES, possible, key=weights.__getitem__))
    lines = [name, *(f"{values[code]}: {weights[code]:.3g}" for code in shown)]
    if len(possible) > len(shown):
        lines.append(f"and {len(possible) - len(shown)} more")
    return "\\n".join(lines)


def _code_names(column: Column) -> list[str]:
    labels = column.categories()
    if not isinstance(column, CategoricalColumn):
        return [_text(interval) for interval in labels]
    groups = (labels[column.codes == code] for code in range(column.cardinality))
    return [
        _text(group[0]) if len(group) == 1 else f"{len(group):,} rare values" for group in groups
    ]


def _text(value: object) -> str:
    """A user's name or value, as it can stand between quotes."""
    return one_line(value, _SHOWN_CHARACTERS).translate(_ESCAPES)
