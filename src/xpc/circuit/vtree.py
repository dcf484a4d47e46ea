"""The vtree that a circuit's scopes form, if they form one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from xpc.circuit.structure import Structure
from xpc.kernels.circuit.graph import TREE


@dataclass(frozen=True)
class Vtree:
    """A hierarchy of columns.

    Nodes below `n_columns` are the columns. Node `n_columns + i` has `children[i]`, which come
    before it. The root is last.
    """

    n_columns: int
    children: tuple[tuple[int, ...], ...]

    def scopes(self) -> list[int]:
        """Each node's columns, as the bits of an integer."""
        scopes = [1 << column for column in range(self.n_columns)]
        for children in self.children:
            scopes.append(sum(scopes[child] for child in children))
        return scopes

    def binarised(self, leads: Sequence[int] = ()) -> "Vtree":
        """With each node's children paired up, round by round, which keeps the vtree shallow.

        `leads` gives, by inner node, how many first children are each joined to all the later.
        """
        id_of, pairs = list(range(self.n_columns)), list[tuple[int, ...]]()
        for children, lead in zip(self.children, leads or repeat(0), strict=False):
            level = [id_of[child] for child in children[lead:]]
            while len(level) > 1:
                first = self.n_columns + len(pairs)
                pairs += zip(level[::2], level[1::2], strict=False)
                level = [*range(first, self.n_columns + len(pairs)), *level[len(level) // 2 * 2 :]]
            for child in children[:lead][::-1]:
                pairs.append((id_of[child], level[0]))
                level = [self.n_columns + len(pairs) - 1]
            id_of += level
        return Vtree(self.n_columns, tuple(pairs))


def find_vtree(structure: Structure) -> Vtree | None:
    """The vtree of a decomposable circuit, or None if two scopes overlap without nesting."""
    columns = len(structure.cardinalities)
    scopes, shapes = set(structure.scopes()), set()
    for node in np.flatnonzero(structure.graph.kind == TREE).tolist():
        slots = structure.slots[structure.slots_of(node), :2]
        if (shape := slots.tobytes()) in shapes:
            continue
        shapes.add(shape)
        below = [1 << column for column in slots[:, 0].tolist()]
        for slot, parent in reversed(list(enumerate(slots[:, 1].tolist()))):
            if parent >= 0:
                below[parent] |= below[slot]
        scopes.update(below)
        if len(scopes) >= 2 * columns:
            return None
    return nest(scopes, columns)


def nest(scopes: Collection[int], columns: int) -> Vtree | None:
    """The hierarchy of these sets of columns, which include the whole; None if they cross."""
    # From small to large, each scope must be exactly a union of the largest ones so far.
    tops = {1 << column: (column, 1 << column) for column in range(columns)}
    inner: list[tuple[int, ...]] = []
    for scope in sorted((scope for scope in scopes if scope & scope - 1), key=_small_first):
        children, left = [], scope
        while left:
            child, covered = tops.pop(left & -left, (-1, -1))
            if covered & ~left:
                return None
            children.append(child)
            left &= ~covered
        tops[scope & -scope] = (columns + len(inner), scope)
        inner.append(tuple(children))
    return Vtree(columns, tuple(inner))


def _small_first(scope: int) -> tuple[int, int]:
    return scope.bit_count(), scope
