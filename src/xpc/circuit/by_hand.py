"""Circuits as objects, to write by hand or to walk and change."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.base import Leaf
from xpc.circuit.leaves.normal import Normal
from xpc.circuit.scalar import TABLE, Node, expand
from xpc.errors import InputError
from xpc.kernels.circuit.graph import LEAF, SUM
from xpc.schema.schema import Schema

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


@dataclass(eq=False)
class Gaussian:
    """A normal density on a column of numbers, given by position or by name."""

    column: int | str
    mean: float
    std: float
    _schema: Schema | None = field(default=None, repr=False, kw_only=True)


@dataclass(eq=False, frozen=True)
class LearnedLeaf:
    """A leaf of several columns, from `to_nodes`. It can be moved or dropped, but not opened."""

    columns: tuple[int | str, ...]
    description: str
    _leaf: Leaf = field(repr=False)
    _schema: Schema = field(repr=False)


AnyLeaf = Categorical | Gaussian | LearnedLeaf
AnyNode = Sum | Product | AnyLeaf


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
        elif kind == LEAF:
            made.append(_leaf_node(circuit.leaves[column], schema))
        else:
            made.append(Sum(below, list(weights)) if kind == SUM else Product(below))
    return made[-1]


def _leaf_node(leaf: Leaf, schema: Schema) -> AnyLeaf:
    names = tuple(schema.names[j] for j in leaf.scope.tolist())
    if isinstance(leaf, Normal):
        return Gaussian(names[0], leaf.mean, leaf.std, _schema=schema)
    return LearnedLeaf(names, leaf.describe(), leaf, schema)
