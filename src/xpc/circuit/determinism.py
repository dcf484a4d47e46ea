"""Whether the children of every sum have disjoint supports.

Deciding this is hard in general. A proof is sought by comparing nodes in pairs, which succeeds
on deterministic circuits that share a vtree, and on every learned one. Failing that, a sum over
few assignments is enumerated. Past that, the answer is no: a yes is always right.
"""

import bisect
import itertools
import math
from collections.abc import Generator
from functools import cached_property

import numpy as np

from xpc.circuit.general_pass import Mixture, pass_up
from xpc.circuit.recursion import solve
from xpc.circuit.structure import Structure, all_assignments, columns_in
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE
from xpc.kernels.circuit.passes import Arrays
from xpc.kernels.rows.packing import MISSING, pack_codes

MAX_ENUMERATED = 1 << 16
MAX_PAIRS = 2_000_000
_ROWS_PER_CALL = 1024


def is_deterministic(structure: Structure, arrays: Arrays, last: int) -> bool:
    """Whether nodes up to `last` are deterministic. Latent states and leaves never are."""
    if structure.hides[: last + 1].any():
        return False
    prover = Prover(structure, arrays)
    sums = np.flatnonzero(structure.graph.kind[: last + 1] == SUM)
    return all(prover.proves(node) or prover.enumerates(node) for node in sums[::-1].tolist())


class BoxBits:
    """Boxes as integers: a bit for each value that may occur, and after each column a guard bit."""

    def __init__(self, cardinalities: np.ndarray) -> None:
        self.offsets = [0, *itertools.accumulate((cardinalities + 1).tolist())]
        self.guards = sum(1 << end - 1 for end in self.offsets[1:])
        self.everything = (1 << self.offsets[-1]) - 1 - self.guards

    def emptied(self, box: int) -> int:
        """The guards of the columns with no value left. In the others, the addition carries."""
        return ~(box + self.everything) & self.guards


class Prover(BoxBits):
    """Compares the supports of nodes in pairs, giving up after `most_pairs`."""

    def __init__(self, structure: Structure, arrays: Arrays, most_pairs: int = MAX_PAIRS) -> None:
        super().__init__(structure.cardinalities)
        self.structure, self.arrays, self.support = structure, arrays, arrays.support
        self.kinds, self.scopes = structure.graph.kind.tolist(), structure.scopes()
        self.known, self.most_pairs = dict[tuple[int, int], int](), most_pairs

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
        if len(children) < 2 or self._are_distinct_rows(children):
            return True
        return bool(self.witnesses(children))

    def witnesses(self, nodes: list[int]) -> int:
        """Columns that tell all these nodes apart, as the bits of an integer; 0 without a proof."""
        columns = 0
        for pair in itertools.combinations(nodes, 2):
            if not (found := solve(self._separating, pair, self.known)):
                return 0
            columns |= found
        return columns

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

    def _separating(self, pair: tuple[int, int]) -> Generator[tuple[int, int], int, int]:
        a, b = pair
        limited = self.support.limited
        if a == b or not (limited[a] and limited[b]) or len(self.known) > self.most_pairs:
            return 0
        if emptied := self.emptied(self.boxes[a] & self.boxes[b]):
            return 1 << bisect.bisect_left(self.offsets, emptied.bit_length()) - 1
        if SUM in (self.kinds[a], self.kinds[b]):
            (opened, other), columns = pair if self.kinds[a] == SUM else (b, a), 0
            for child in self.branches(opened):
                if not (found := (yield child, other)):
                    return 0
                columns |= found
            return columns
        if PRODUCT in (self.kinds[a], self.kinds[b]):
            factors = (self.branches(x) if self.kinds[x] == PRODUCT else [x] for x in pair)
            for left, right in itertools.product(*factors):
                if self.scopes[left] & self.scopes[right] and (found := (yield left, right)):
                    return found
        return 0

    def enumerates(self, node: int) -> bool:
        structure, columns = self.structure, columns_in(self.scopes[node])
        if math.prod(structure.cardinalities[columns].tolist()) > MAX_ENUMERATED:
            return False
        every = all_assignments(structure.cardinalities[columns])
        for part in np.array_split(every, -(-len(every) // _ROWS_PER_CALL)):
            codes = np.full((len(part), len(structure.cardinalities)), MISSING, np.int16)
            codes[:, columns] = part
            rows = pack_codes(codes, structure.cardinalities)
            covered = np.zeros(len(rows), bool)
            for child in self.branches(node):
                scores = pass_up(self.arrays, Mixture.of(structure.lowest[child], child), rows)[0]
                if np.any(covered & (scores > -np.inf)):
                    return False
                covered |= scores > -np.inf
        return True
