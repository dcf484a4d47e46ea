"""The shape of a circuit: flat, immutable and checked, since kernels check nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpc.errors import InputError
from xpc.kernels.circuit.graph import (
    FAULTS,
    LEAF,
    MAX_COLUMNS,
    MAX_STATES,
    PRODUCT,
    TREE,
    Graph,
    find_scopes,
    index_graph,
    list_groups,
)
from xpc.kernels.rows.packing import frozen, plane_starts

MAX_PARAMETERS = 1 << 26
MAX_NODES = 1 << 23
# The scopes of all nodes are held as bits.
MAX_NODES_TIMES_COLUMNS = 1 << 32


def check_parameter_count(parameters: float) -> None:
    """Refuse a circuit that is too large to hold."""
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"the circuit would have about {parameters:,.0f} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}; use fewer members, regions or bins"
        )


def all_assignments(cardinalities: np.ndarray) -> np.ndarray:
    """The codes of every possible row."""
    strides = np.cumprod(cardinalities) // cardinalities
    return np.arange(cardinalities.prod())[:, None] // strides % cardinalities


def columns_in(scope: int) -> list[int]:
    """The columns that are the bits of an integer."""
    return [column for column in range(scope.bit_length()) if scope >> column & 1]


class Structure:
    """Nodes, children first and root last.

    `nodes` has rows of (kind, size), where the size counts a sum's or product's entries in
    `children`, or a tree's in `slots`. `slots` has rows of (column, parent, latent states).
    A LEAF has size 0, and its columns in `leaf_scopes`.
    """

    def __init__(
        self,
        cardinalities: np.ndarray,
        nodes: np.ndarray,
        children: np.ndarray,
        slots: np.ndarray,
        leaf_scopes: Sequence[np.ndarray] = (),
    ) -> None:
        self.cardinalities = frozen(cardinalities, np.int64)
        self.nodes, self.children = frozen(nodes, np.int64), frozen(children, np.int64)
        slot_fields = frozen(slots.T, np.int64)
        self.slots, self.leaf_scopes = slot_fields.T, tuple(leaf_scopes)
        self._check_sizes()
        count, (kinds, sizes) = len(nodes), frozen(self.nodes.T)
        starts = np.zeros((4, count + 1), np.int64)
        tree_sizes = sizes * (kinds == TREE)
        np.cumsum(sizes - tree_sizes, out=starts[0, 1:])
        np.cumsum(tree_sizes, out=starts[1, 1:])
        if starts[0, -1] != len(children) or starts[1, -1] != len(slots):
            raise InputError("the sizes of the nodes do not add up to their children and slots")
        np.cumsum(kinds == LEAF, out=starts[3, 1:])
        if starts[3, -1] != len(leaf_scopes):
            raise InputError("the leaves are not as many as their nodes")
        slot_index = np.empty((3, len(slots)), np.int64)
        lowest, hides = np.empty(count, np.int64), np.empty(count, bool)
        child_start, slot_start, parameter_start, leaf_start = frozen(starts)
        self.graph = Graph(
            plane_starts(self.cardinalities), kinds, child_start, self.children, slot_start,
            parameter_start, leaf_start, *slot_fields, *frozen(slot_index),
        )  # fmt: skip
        fault, node, groups, self.most_states = index_graph(
            self.graph, starts[2], slot_index, lowest, hides
        )
        if fault:
            raise InputError(f"node {node} {FAULTS[fault]}")
        self.n_parameters = int(parameter_start[-1])
        check_parameter_count(self.n_parameters)
        # By node: its first descendant, and whether latent states or a LEAF lie at or below it.
        self.lowest, self.hides = frozen(lowest), frozen(hides)
        self.group_start = frozen(list_groups(self.graph, groups))
        scopes, self.is_smooth, self.is_decomposable = self._find_scopes()
        if np.bitwise_count(scopes[-1]).sum() != len(cardinalities):
            raise InputError("the root of the circuit does not cover every column")
        self.root = count - 1

    def _find_scopes(self) -> tuple[np.ndarray, bool, bool]:
        scopes = np.zeros((len(self.nodes), (len(self.cardinalities) + 63) // 64), np.uint64)
        nodes = np.flatnonzero(self.graph.kind == LEAF) if self.leaf_scopes else ()
        for node, columns in zip(nodes, self.leaf_scopes, strict=True):
            np.bitwise_or.at(scopes[node], columns >> 6, 1 << columns.astype(np.uint64) % 64)
        return scopes, *find_scopes(self.graph, scopes)

    def _check_sizes(self) -> None:
        columns, count = len(self.cardinalities), len(self.nodes)
        if not 1 <= columns <= MAX_COLUMNS:
            raise InputError(f"a circuit has from 1 to {MAX_COLUMNS:,} columns, not {columns:,}")
        if self.cardinalities.min() < 1 or self.cardinalities.max() > MAX_STATES:
            raise InputError(f"a column of a circuit has from 1 to {MAX_STATES} values")
        most = min(MAX_NODES, MAX_NODES_TIMES_COLUMNS // columns)
        if not 1 <= count <= most:
            raise InputError(
                f"a circuit on {columns:,} columns has from 1 to {most:,} nodes, not {count:,}"
            )
        if self.nodes.min() < 0 or self.nodes.max() > MAX_PARAMETERS:
            raise InputError("a node has a kind or size that is out of range")

    def children_of(self, node: int) -> np.ndarray:
        """The children of a sum or product."""
        return self.children[self.graph.child_start[node] : self.graph.child_start[node + 1]]

    def slots_of(self, node: int) -> slice:
        """The slots of a tree."""
        return slice(self.graph.slot_start[node], self.graph.slot_start[node + 1])

    def parameters_of(self, node: int) -> slice:
        """The weights of a sum, or the tables of a tree."""
        return slice(self.graph.parameter_start[node], self.graph.parameter_start[node + 1])

    def parent_slots(self) -> np.ndarray:
        """Each slot's parent as a position among all slots, or -1."""
        graph = self.graph
        first = np.repeat(graph.slot_start[:-1], np.diff(graph.slot_start))
        return np.where(graph.parent < 0, -1, first + graph.parent)

    def weight_counted(self, counts: np.ndarray) -> float:
        """The weight of the rows in `counts`, read from a distribution that every row passes.

        It is infinite if there is none but in leaves.
        """
        waiting = [self.root]
        while waiting and self.graph.kind[waiting[-1]] in (PRODUCT, LEAF):
            waiting += self.children_of(waiting.pop()).tolist()
        if not waiting:
            return np.inf
        group = np.searchsorted(self.group_start, self.graph.parameter_start[waiting[-1]])
        return float(counts[self.group_start[group] : self.group_start[group + 1]].sum())

    def scopes(self) -> list[int]:
        """Each node's columns, as the bits of an integer."""
        words = self._find_scopes()[0].astype("<u8")
        return [int.from_bytes(row.tobytes(), "little") for row in words]

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = self.cardinalities, self.nodes, self.children, self.slots
        return Structure, (*arrays, self.leaf_scopes)
