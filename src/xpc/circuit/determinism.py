"""Whether the children of every sum have disjoint supports.

Deciding this is hard in general. A proof is sought by comparing nodes in pairs, which succeeds
on deterministic circuits that share a vtree, and on every learned one. Failing that, a sum over
few assignments is enumerated. Past that, the answer is no: a yes is always right.
"""

import itertools
import math
from collections.abc import Generator
from functools import cached_property

import numpy as np

from xpc.circuit.general_pass import part_of, pass_up
from xpc.circuit.recursion import solve
from xpc.circuit.structure import Structure, all_assignments
from xpc.kernels.graph import PRODUCT, SUM, TREE
from xpc.kernels.packing import MISSING, pack_codes
from xpc.kernels.passes import Arrays

MAX_ENUMERATED = 1 << 16
MAX_PAIRS = 2_000_000
_ROWS_PER_CALL = 1024


def is_deterministic(structure: Structure, arrays: Arrays, last: int) -> bool:
    """Whether nodes up to `last` are deterministic. Hidden states and leaves never are."""
    if structure.hides[: last + 1].any():
        return False
    prover = Prover(structure, arrays)
    sums = np.flatnonzero(structure.graph.kind[: last + 1] == SUM)
    return all(prover.proves(node) or prover.enumerates(node) for node in sums[::-1].tolist())


class Prover:
    """Compares the supports of nodes in pairs."""

    def __init__(self, structure: Structure, arrays: Arrays) -> None:
        self.structure, self.arrays, self.support = structure, arrays, arrays.support
        self.kinds = structure.graph.kind.tolist()
        self.scopes = structure.scopes()
        self.known: dict[tuple[int, int], bool] = {}
        # A box holds a bit for each value that may occur, and after each column a guard bit.
        # Adding `everything` carries into the guard of each column that has a value left.
        widths = (structure.cardinalities + 1).tolist()
        self.offsets = [0, *itertools.accumulate(widths)]
        self.guards = sum(1 << end - 1 for end in self.offsets[1:])
        self.everything = (1 << self.offsets[-1]) - 1 - self.guards

    def branches(self, node: int) -> list[int]:
        children = self.structure.children_of(node)
        if self.kinds[node] == SUM:
            children = children[self.arrays.probabilities[self.structure.parameters_of(node)] > 0]
        return children.tolist()

    @cached_property
    def boxes(self) -> list[int]:
        support, boxes = self.support, list[int]()
        limit_start, columns = support.limit_start.tolist(), support.limit_column.tolist()
        allowed_start, allowed = support.allowed_start.tolist(), support.allowed.tolist()
        for node, kind in enumerate(self.kinds):
            box = 0 if kind == SUM else self.everything
            for limit in range(limit_start[node], limit_start[node + 1]):
                low, end = self.offsets[columns[limit] : columns[limit] + 2]
                kept = sum(1 << v for v in allowed[allowed_start[limit] : allowed_start[limit + 1]])
                box &= ~((((1 << end - low) - 1) ^ kept) << low)
            for child in self.branches(node) if kind != TREE else ():
                box = box | boxes[child] if kind == SUM else box & boxes[child]
            boxes.append(box)
        return boxes

    def proves(self, node: int) -> bool:
        children = self.branches(node)
        if self._are_distinct_rows(children):
            return True
        pairs = itertools.combinations(children, 2)
        return all(solve(self._disjoint, pair, self.known) for pair in pairs)

    def _are_distinct_rows(self, children: list[int]) -> bool:
        """A shortcut for sums over thousands of single assignments."""
        support = self.support
        if not support.certain[children].all():
            return False
        columns, values = set(), set()
        for first, end in zip(
            support.limit_start[children], support.limit_start[1:][children], strict=True
        ):
            columns.add(support.limit_column[first:end].tobytes())
            values.add(
                support.allowed[support.allowed_start[first] : support.allowed_start[end]].tobytes()
            )
        return len(columns) == 1 and len(values) == len(children)

    def _disjoint(self, pair: tuple[int, int]) -> Generator[tuple[int, int], bool, bool]:
        a, b = pair
        if a == b or len(self.known) > MAX_PAIRS:
            return False
        if not (self.support.limited[a] and self.support.limited[b]):
            return False
        if ((self.boxes[a] & self.boxes[b]) + self.everything) & self.guards != self.guards:
            return True
        if SUM in (self.kinds[a], self.kinds[b]):
            opened, other = pair if self.kinds[a] == SUM else (b, a)
            for child in self.branches(opened):
                if not (yield (child, other)):
                    return False
            return True
        if PRODUCT in (self.kinds[a], self.kinds[b]):
            factors = (self.branches(x) if self.kinds[x] == PRODUCT else [x] for x in pair)
            for left, right in itertools.product(*factors):
                if self.scopes[left] & self.scopes[right] and (yield (left, right)):
                    return True
        return False

    def enumerates(self, node: int) -> bool:
        structure, scope = self.structure, self.scopes[node]
        columns = [column for column in range(scope.bit_length()) if scope >> column & 1]
        if math.prod(structure.cardinalities[columns].tolist()) > MAX_ENUMERATED:
            return False
        every = all_assignments(structure.cardinalities[columns])
        for part in np.array_split(every, -(-len(every) // _ROWS_PER_CALL)):
            codes = np.full((len(part), len(structure.cardinalities)), MISSING, np.int16)
            codes[:, columns] = part
            rows = pack_codes(codes, structure.cardinalities)
            covered = np.zeros(len(rows), bool)
            for child in self.branches(node):
                scores = pass_up(self.arrays, part_of(structure.lowest[child], child), rows)[0]
                if np.any(covered & (scores > -np.inf)):
                    return False
                covered |= scores > -np.inf
        return True
