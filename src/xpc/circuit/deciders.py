"""The columns whose values leave a sum at most one child."""

import itertools
from collections.abc import Generator

from xpc.circuit.circuit import Circuit
from xpc.circuit.determinism import Prover
from xpc.circuit.recursion import solve
from xpc.kernels.graph import PRODUCT, SUM

# The children of a wider sum are not compared in pairs.
_MOST_CHILDREN = 256
_MOST_PAIRS = 200_000


def deciding_columns(circuit: Circuit) -> dict[int, int]:
    """For each sum that can be shown to have such columns, these as the bits of an integer."""
    witnesses, found = _Witnesses(circuit), {}
    for node, kind in enumerate(witnesses.kinds):
        if kind == SUM and circuit.support.limited[node]:
            if columns := witnesses.of_sum(node):
                found[node] = columns
            elif circuit.is_deterministic:
                found[node] = witnesses.scopes[node]
    return found


class _Witnesses(Prover):
    """The proofs of determinism, with the columns that each rests on; 0 where there is none."""

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit.structure, circuit.arrays)
        self.columns: dict[tuple[int, int], int] = {}
        self.guarded = {end: column for column, end in enumerate(self.offsets[1:])}

    def of_sum(self, node: int) -> int:
        children, columns = self.branches(node), 0
        for pair in itertools.combinations(children if len(children) <= _MOST_CHILDREN else (), 2):
            if not (own := solve(self._separating, pair, self.columns)):
                return 0
            columns |= own
        return columns

    def _separating(self, pair: tuple[int, int]) -> Generator[tuple[int, int], int, int]:
        a, b = pair
        limited = self.support.limited
        if a == b or not (limited[a] and limited[b]) or len(self.columns) > _MOST_PAIRS:
            return 0
        if emptied := ~((self.boxes[a] & self.boxes[b]) + self.everything) & self.guards:
            return 1 << self.guarded[emptied.bit_length()]
        if SUM in (self.kinds[a], self.kinds[b]):
            (opened, other), columns = pair if self.kinds[a] == SUM else (b, a), 0
            for child in self.branches(opened):
                if not (own := (yield child, other)):
                    return 0
                columns |= own
            return columns
        if PRODUCT in (self.kinds[a], self.kinds[b]):
            factors = (self.branches(x) if self.kinds[x] == PRODUCT else [x] for x in pair)
            for left, right in itertools.product(*factors):
                if self.scopes[left] & self.scopes[right] and (own := (yield left, right)):
                    return own
        return 0
