"""Nodes for writing a circuit by hand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import LEAF, Node, assemble, children_first, distribution
from xpc.errors import InputError
from xpc.kernels.graph import PRODUCT, SUM


# Children stay out of the repr: with shared nodes it would grow exponentially.
@dataclass(eq=False)
class Sum:
    """A mixture of its children. The weights, one for each child, sum to 1."""

    children: Sequence["Sum | Product | Categorical"] = field(repr=False)
    weights: Sequence[float] | np.ndarray


@dataclass(eq=False)
class Product:
    """The product of its children."""

    children: Sequence["Sum | Product | Categorical"] = field(repr=False)


@dataclass(eq=False)
class Categorical:
    """The probabilities of the values 0 to k - 1 of a column, given by position or by name."""

    column: int | str
    probabilities: Sequence[float] | np.ndarray


def build(root: Sum | Product | Categorical) -> tuple[Circuit, list[str] | None]:
    """The circuit as it is written, and the names of its columns in the order that they appear."""
    order = children_first(_checked(root), _children)
    columns = [node.column for node in order if isinstance(node, Categorical)]
    names = dict.fromkeys(column for column in columns if isinstance(column, str))
    if names and not all(isinstance(column, str) for column in columns):
        raise InputError("give every column by name, or every column by position")
    positions: dict[Any, int] = {name: at for at, name in enumerate(names)}
    places, nodes, sizes = {node: at for at, node in enumerate(order)}, [], dict[Any, int]()
    for node in order:
        if isinstance(node, Categorical):
            column = node.column
            weights = distribution(node.probabilities, f"the probabilities of column {column!r}")
            if sizes.setdefault(column, len(weights)) != len(weights):
                raise InputError(
                    f"column {column!r} has {sizes[column]} values in one leaf "
                    f"and {len(weights)} in another"
                )
            nodes.append(Node(LEAF, (), weights, positions[column] if names else int(column)))
            continue
        children = tuple(places[child] for child in node.children)
        if isinstance(node, Product):
            nodes.append(Node(PRODUCT, children))
            continue
        weights = distribution(node.weights, "the weights of a Sum")
        if len(weights) != len(children):
            raise InputError(f"a Sum has {len(children)} children and {len(weights)} weights")
        nodes.append(Node(SUM, children, weights))
    return assemble(nodes), list(names) or None


def _checked(node: Any) -> Any:
    if not isinstance(node, Sum | Product | Categorical):
        raise InputError(f"a node is a Sum, a Product or a Categorical, not {type(node).__name__}")
    if isinstance(node, Categorical):
        column = node.column
        is_position = np.issubdtype(type(column), np.integer) and int(column) >= 0
        if not (is_position or isinstance(column, str)):
            raise InputError(f"a column is a name or a position from 0, not {column!r}")
    elif not isinstance(node.children, Sequence | np.ndarray) or not len(node.children):
        raise InputError(f"a {type(node).__name__} needs a list of one or more children")
    return node


def _children(node: Sum | Product | Categorical) -> list[Any]:
    return [] if isinstance(node, Categorical) else list(map(_checked, node.children))
