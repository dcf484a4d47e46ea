"""Runs of nodes with their counts, which learners join into a circuit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.base import Leaf
from xpc.circuit.structure import Structure, check_parameter_count
from xpc.kernels.circuit.graph import LEAF, SUM, TREE

NO_CHILDREN, NO_SLOTS = np.empty(0, np.int64), np.empty((0, 3), np.int64)


class Fragment(NamedTuple):
    """The arrays of a `Structure`, with counts and a prior."""

    nodes: np.ndarray
    children: np.ndarray
    slots: np.ndarray
    counts: np.ndarray
    prior: np.ndarray
    leaves: tuple[Leaf, ...] = ()

    def circuit(self, cardinalities: np.ndarray, is_ensemble: bool = False) -> Circuit:
        """The circuit whose root is the last node."""
        scopes = [leaf.scope for leaf in self.leaves]
        structure = Structure(cardinalities, self.nodes, self.children, self.slots, scopes)
        return Circuit.from_counts(structure, self.counts, self.prior, is_ensemble, self.leaves)

    @classmethod
    def of_tree(cls, slots: np.ndarray, counts: np.ndarray, prior: np.ndarray) -> "Fragment":
        """One TREE node."""
        return cls(np.array([[TREE, len(slots)]]), NO_CHILDREN, slots, counts, prior)

    @classmethod
    def of_leaf(cls, leaf: Leaf) -> "Fragment":
        """One LEAF node."""
        return cls(np.array([[LEAF, 0]]), NO_CHILDREN, NO_SLOTS, np.empty(0), np.empty(0), (leaf,))


def join(fragments: Sequence[Fragment]) -> Fragment:
    """One run from several, whose children already count from the start of the first."""
    check_parameter_count(sum(len(fragment.counts) for fragment in fragments))
    if len(fragments) == 1:
        return fragments[0]
    *arrays, leaves = zip(*fragments, strict=True)
    return Fragment._make([*map(np.concatenate, arrays), sum(leaves, ())])


def mix(members: Sequence[Fragment], counts: np.ndarray) -> Fragment:
    """A sum over whole circuits, with `counts` on its edges."""
    ends = np.cumsum([len(member.nodes) for member in members])
    moved = [
        member._replace(children=member.children + end - len(member.nodes))
        for member, end in zip(members, ends, strict=True)
    ]
    nodes = np.array([[SUM, len(members)]])
    return join([*moved, Fragment(nodes, ends - 1, NO_SLOTS, counts, np.zeros(len(counts)))])


def independent_slots(columns: np.ndarray) -> np.ndarray:
    """The slots of trees without edges."""
    slots = np.zeros((len(columns), 3), np.int64)
    slots[:, 0], slots[:, 1] = columns, -1
    return slots
