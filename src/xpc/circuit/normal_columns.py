"""Keeping the columns of Gaussian leaves fitted to those leaves, as refitting moves them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.base import Leaf
from xpc.circuit.leaves.normal import BINS, Normal, column_for
from xpc.schema.column import Column
from xpc.schema.schema import Schema


def moved(leaf: Leaf, columns: Sequence[Column], scope: Sequence[int] | np.ndarray) -> Leaf:
    """The same leaf in a model of other columns, among which its own lie at `scope`."""
    return type(leaf).from_arrays(columns, np.asarray(scope), leaf.to_arrays())


def follow_normals(schema: Schema, circuit: Circuit) -> tuple[Schema, Circuit]:
    """The same model, with new steps in each column that only Gaussian leaves describe."""
    normals, others = defaultdict[int, list[tuple[float, float]]](list), set[int]()
    for leaf in circuit.leaves:
        if isinstance(leaf, Normal):
            normals[leaf.j].append((leaf.mean, leaf.std))
        else:
            others.update(leaf.scope.tolist())
    if not normals:
        return schema, circuit
    others.update(circuit.structure.graph.column.tolist())
    columns = tuple(
        column_for(column.name, normals[j])
        if j in normals and j not in others and column.cardinality == BINS
        else column
        for j, column in enumerate(schema.all_columns)
    )
    leaves = [moved(leaf, columns, leaf.scope) for leaf in circuit.leaves]
    return replace(schema, columns=columns), circuit.with_leaves(leaves)


def normal_columns(p: Circuit, q: Circuit) -> set[int]:
    """The columns that have Gaussian leaves in both circuits, each with steps of its own."""
    first, second = ({leaf.j for leaf in c.leaves if isinstance(leaf, Normal)} for c in (p, q))
    return first & second


def require_same_but_steps(first: Schema, second: Schema, p: Circuit, q: Circuit) -> None:
    """Refuse two models whose columns differ in more than the steps of their Gaussian leaves."""
    if shared := normal_columns(p, q):
        columns = (first.column(j) if j in shared else c for j, c in enumerate(second.all_columns))
        second = replace(second, columns=tuple(columns))
    first.require_same_codes(second)
