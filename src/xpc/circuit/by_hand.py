"""Circuits as objects, to write by hand or to walk and change."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import TABLE, Node, assemble, children_first, distribution, expand
from xpc.columns.schema import Schema
from xpc.errors import InputError
from xpc.kernels.graph import PRODUCT, SUM

MAX_WRITTEN_NODES, MAX_WRITTEN_EDGES = 4_000_000, 16_000_000


# Children stay out of the repr: with shared nodes it would grow exponentially.
@dataclass(eq=False)
class Sum:
    """A mixture of its children. The weights, one for each child, sum to 1."""

    children: Sequence["AnyNode"] = field(repr=False)
    weights: Sequence[float] | np.ndarray


@dataclass(eq=False)
class Product:
    """The product of its children."""

    children: Sequence["AnyNode"] = field(repr=False)


@dataclass(eq=False)
class Categorical:
    """The probabilities of the values 0 to k - 1 of a column, given by position or by name.

    A leaf from `to_nodes` also knows its model's columns. Its probabilities, and those of any
    leaf in one circuit with it, are then in the order of `model.categories(column)`.
    """

    column: int | str
    probabilities: Sequence[float] | np.ndarray
    _schema: Schema | None = field(default=None, repr=False, kw_only=True)


AnyNode = Sum | Product | Categorical


def written_out(circuit: Circuit) -> list[Node]:
    """The expanded circuit, unless it is too large to hold as objects or as text."""
    if circuit.n_nodes > MAX_WRITTEN_NODES or circuit.n_edges > MAX_WRITTEN_EDGES:
        raise InputError(
            f"the circuit has {circuit.n_nodes:,} nodes and {circuit.n_edges:,} edges, and the "
            f"limits are {MAX_WRITTEN_NODES:,} and {MAX_WRITTEN_EDGES:,}; prune the model first"
        )
    return expand(circuit)


def nodes_of(circuit: Circuit, schema: Schema) -> AnyNode:
    """The root of a circuit whose trees are written out."""
    made: list[AnyNode] = []
    for kind, children, weights, column in written_out(circuit):
        below = [made[child] for child in children]
        if kind == TABLE:
            made.append(Categorical(schema.names[column], list(weights), _schema=schema))
        else:
            made.append(Sum(below, list(weights)) if kind == SUM else Product(below))
    return made[-1]


def build(root: AnyNode) -> tuple[Schema, Circuit]:
    """The columns, and the circuit as it is written."""
    order = children_first(_checked(root), _children)
    leaves = [node for node in order if isinstance(node, Categorical)]
    schema, names = _known_columns(leaves), dict.fromkeys(leaf.column for leaf in leaves)
    sizes: dict[Any, int] = {}
    if schema is not None:
        names = dict.fromkeys(schema.names)
        sizes = dict(zip(names, schema.cardinalities.tolist(), strict=True))
    elif not any(isinstance(name, str) for name in names):
        if min(map(int, names)) < 0:
            raise InputError(f"a column is a name or a position from 0, not {min(names)!r}")
        names = {}
    elif not all(isinstance(name, str) for name in names):
        raise InputError("give every column by name, or every column by position")
    positions: dict[Any, int] = {name: at for at, name in enumerate(names)}
    places, nodes = {node: at for at, node in enumerate(order)}, []
    for node in order:
        if isinstance(node, Categorical):
            column = node.column
            weights = distribution(node.probabilities, f"the probabilities of column {column!r}")
            if sizes.setdefault(column, len(weights)) != len(weights):
                raise InputError(
                    f"column {column!r} has {sizes[column]} values in one leaf "
                    f"and {len(weights)} in another"
                )
            nodes.append(Node(TABLE, (), weights, positions[column] if names else int(column)))
            continue
        children = tuple(places[child] for child in node.children)
        if isinstance(node, Product):
            nodes.append(Node(PRODUCT, children))
            continue
        weights = distribution(node.weights, "the weights of a Sum")
        if len(weights) != len(children):
            raise InputError(f"a Sum has {len(children)} children and {len(weights)} weights")
        nodes.append(Node(SUM, children, weights))
    circuit = assemble(nodes)
    return schema or Schema.of_codes(circuit.structure.cardinalities, [*names] or None), circuit


def _known_columns(leaves: list[Categorical]) -> Schema | None:
    """The schema that leaves bring from a model. It ignores the columns that have no leaf."""
    schemas = list(dict.fromkeys(leaf._schema for leaf in leaves if leaf._schema is not None))
    if not schemas:
        return None
    schema, used = schemas[0], dict.fromkeys(leaf.column for leaf in leaves)
    if not all(map(schema.same_codes, schemas[1:])):
        raise InputError(
            "the leaves come from models that differ in their columns, categories or bins; "
            "make the second model with first.refit(X) or first.fit_on_vtree(X)"
        )
    known = set(schema.names)
    if strangers := [name for name in used if name not in known]:
        raise InputError(
            f"the model that the other leaves come from has no column {strangers[0]!r}"
        )
    kept = [j for j, name in enumerate(schema.names) if name in used]
    if len(kept) == len(known):
        return schema
    storages = schema.storages
    return replace(
        schema,
        positions=tuple(schema.positions[j] for j in kept),
        columns=schema.columns and tuple(schema.columns[j] for j in kept),
        storages=storages if len(storages) == 1 else tuple(storages[j] for j in kept),
    )


def _checked(node: Any) -> Any:
    if not isinstance(node, AnyNode):
        raise InputError(f"a node is a Sum, a Product or a Categorical, not {type(node).__name__}")
    if isinstance(node, Categorical):
        column = node.column
        if not (isinstance(column, str) or np.issubdtype(type(column), np.integer)):
            raise InputError(f"a column is a name or a position from 0, not {column!r}")
    elif not isinstance(node.children, Sequence | np.ndarray) or not len(node.children):
        raise InputError(f"a {type(node).__name__} needs a list of one or more children")
    return node


def _children(node: AnyNode) -> list[Any]:
    return [] if isinstance(node, Categorical) else list(map(_checked, node.children))
