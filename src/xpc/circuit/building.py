"""From nodes as objects to a circuit and its columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xpc.circuit.by_hand import AnyLeaf, AnyNode, Categorical, Gaussian, LearnedLeaf, Product
from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.base import Leaf
from xpc.circuit.leaves.normal import BINS, Normal, checked, column_for
from xpc.circuit.normal_columns import moved
from xpc.circuit.scalar import TABLE, Node, assemble, children_first, distribution, require_numbered
from xpc.errors import InputError
from xpc.io.containers import Storage
from xpc.kernels.circuit.graph import LEAF, MAX_COLUMNS, PRODUCT, SUM
from xpc.schema.schema import Schema

# How NumPy and pandas name float64. Other tables name it as Narwhals does.
_FLOATS = {"numpy": "f8", "pandas": "float64"}


def build(root: AnyNode) -> tuple[Schema, Circuit]:
    """The columns, and the circuit as it is written."""
    order = children_first(_checked(root), _children)
    ends = [node for node in order if isinstance(node, AnyLeaf)]
    tables = {
        node: distribution(node.probabilities, f"the probabilities of column {node.column!r}")
        for node in ends
        if isinstance(node, Categorical)
    }
    schema = _known_columns(ends) or _new_columns(ends, tables)
    schema = _with_gaussians(schema, ends)
    positions: dict[Any, int] = {name: j for j, name in enumerate(schema.names)}
    id_of, nodes, leaves = {node: at for at, node in enumerate(order)}, [], list[Leaf]()
    sizes = schema.cardinalities.tolist()
    for node in order:
        if isinstance(node, Categorical):
            if (size := sizes[positions[node.column]]) != len(tables[node]):
                raise InputError(
                    f"column {node.column!r} has {size} values in one leaf "
                    f"and {len(tables[node])} in another"
                )
            nodes.append(Node(TABLE, (), tables[node], positions[node.column]))
        elif isinstance(node, Gaussian):
            nodes.append(Node(LEAF))
            numbers = float(node.mean), float(node.std)
            leaves.append(Normal(schema.all_columns, positions[node.column], *numbers))
        elif isinstance(node, LearnedLeaf):
            nodes.append(Node(LEAF))
            scope = [positions[name] for name in node.columns]
            leaves.append(moved(node._leaf, schema.all_columns, scope))
        elif isinstance(node, Product):
            nodes.append(Node(PRODUCT, tuple(id_of[child] for child in node.children)))
        else:
            weights = distribution(node.weights, "the weights of a Sum")
            if len(weights) != (count := len(node.children)):
                raise InputError(f"a Sum has {count} children and {len(weights)} weights")
            nodes.append(Node(SUM, tuple(id_of[child] for child in node.children), weights))
    return schema, assemble(nodes, leaves=leaves)


def _names(leaves: Sequence[AnyLeaf]) -> dict[Any, None]:
    """The columns of these leaves, in the order that they appear."""
    scopes = (leaf.columns if isinstance(leaf, LearnedLeaf) else [leaf.column] for leaf in leaves)
    return dict.fromkeys(name for names in scopes for name in names)


def _new_columns(leaves: list[AnyLeaf], tables: dict[Categorical, tuple[float, ...]]) -> Schema:
    """Columns whose values are their codes."""
    sizes = dict.fromkeys(_names(leaves), BINS)
    sizes |= {leaf.column: len(table) for leaf, table in reversed(tables.items())}
    if all(isinstance(name, str) for name in sizes):
        return Schema.of_codes([*sizes.values()], [*sizes])
    if any(isinstance(name, str) for name in sizes):
        raise InputError("give every column by name, or every column by position")
    if min(sizes) < 0:
        raise InputError(f"a column is a name or a position from 0, not {min(sizes)!r}")
    if max(sizes) >= MAX_COLUMNS:
        raise InputError(f"a circuit has up to {MAX_COLUMNS:,} columns")
    require_numbered(sizes)
    return Schema.of_codes([sizes[j] for j in range(len(sizes))])


def _known_columns(leaves: list[AnyLeaf]) -> Schema | None:
    """The schema that leaves bring from a model. It ignores the columns that have no leaf."""
    schemas = list(dict.fromkeys(leaf._schema for leaf in leaves if leaf._schema is not None))
    if not schemas:
        return None
    used, (schema, *others) = _names(leaves), schemas
    # The columns of Gaussians are made anew, and so need not agree.
    free = _names([leaf for leaf in leaves if isinstance(leaf, Gaussian)])
    if strangers := [name for name in used if name not in schema.names]:
        raise InputError(
            f"the model that the other leaves come from has no column {strangers[0]!r}"
        )
    if shared := {name: None for name in used if name not in free}:
        first = _only(schema, shared)
        if not all(first.same_codes(_only(other, shared)) for other in others):
            raise InputError(
                "the leaves come from models that differ in their columns, categories or bins; "
                "make the second model with first.refit(X) or first.fit_on_vtree(X)"
            )
    return _only(schema, used)


def _only(schema: Schema, names: dict[Any, None]) -> Schema:
    kept, storages = [j for j, name in enumerate(schema.names) if name in names], schema.storages
    if len(kept) == len(schema.names):
        return schema
    return replace(
        schema,
        positions=tuple(schema.positions[j] for j in kept),
        columns=schema.columns and tuple(schema.columns[j] for j in kept),
        storages=storages if len(storages) == 1 else tuple(storages[j] for j in kept),
    )


def _with_gaussians(schema: Schema, leaves: list[AnyLeaf]) -> Schema:
    """The schema in which each column that has Gaussians holds any float."""
    normals = defaultdict[Any, list[tuple[float, float]]](list)
    for leaf in leaves:
        if isinstance(leaf, Gaussian):
            what = f"the Gaussian on column {leaf.column!r}"
            normals[leaf.column].append(checked(leaf.mean, leaf.std, what))
    if not normals:
        return schema
    for name in _names([leaf for leaf in leaves if not isinstance(leaf, Gaussian)]):
        if name in normals:
            raise InputError(f"column {name!r} has a Gaussian, so all its leaves must be Gaussians")
    columns = [
        column_for(c.name, normals[c.name]) if c.name in normals else c for c in schema.all_columns
    ]
    floats = Storage(_FLOATS.get(schema.container, "Float64"))
    if schema.container == "numpy":
        storages = [schema.storages[0] if np.dtype(schema.storages[0].name) == object else floats]
    else:
        pairs = zip(schema.names, schema.storages, strict=True)
        storages = [floats if name in normals else storage for name, storage in pairs]
    return replace(schema, columns=tuple(columns), storages=tuple(storages), has_detail=True)


def _checked(node: Any) -> Any:
    if not isinstance(node, AnyNode):
        raise InputError(
            f"a node is a Sum, a Product, a Categorical or a Gaussian, not {type(node).__name__}"
        )
    if isinstance(node, Categorical | Gaussian):
        column = node.column
        if not (isinstance(column, str) or np.issubdtype(type(column), np.integer)):
            raise InputError(f"a column is a name or a position from 0, not {column!r}")
    elif not isinstance(node, LearnedLeaf) and not (
        isinstance(node.children, Sequence | np.ndarray) and len(node.children)
    ):
        raise InputError(f"a {type(node).__name__} needs a list of one or more children")
    return node


def _children(node: AnyNode) -> list[Any]:
    return [] if isinstance(node, AnyLeaf) else list(map(_checked, node.children))
