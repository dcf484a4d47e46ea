"""For each node, the values that each column can take under it: a box around its support."""

import itertools
from collections.abc import Sequence

import numpy as np

from xpc.circuit.scalar import TABLE, Node
from xpc.kernels.graph import PRODUCT


class Boxes:
    """Boxes as integers: a bit for each value, and after each column a guard bit."""

    def __init__(self, nodes: Sequence[Node], cardinalities: np.ndarray) -> None:
        offsets = [0, *itertools.accumulate((cardinalities + 1).tolist())]
        self.guards = sum(1 << end - 1 for end in offsets[1:])
        self.everything = (1 << offsets[-1]) - 1 - self.guards
        self.of: list[int] = []
        for node in nodes:
            if node.kind == TABLE:
                barred = sum(1 << value for value, p in enumerate(node.weights) if not p)
                box = self.everything ^ barred << offsets[node.column]
            elif node.kind == PRODUCT:
                box = self.shared(node.children)
            else:
                box = 0
                for child in node.children:
                    box |= self.of[child]
            # Most nodes allow everything, and then hold no integer of their own.
            self.of.append(self.everything if box == self.everything else box)

    def shared(self, nodes: Sequence[int]) -> int:
        """The box that all these nodes allow."""
        box = self.everything
        for node in nodes:
            box &= self.of[node]
        return box

    def is_empty(self, box: int) -> bool:
        """Adding `everything` carries into the guard of each column that has a value left."""
        return (box + self.everything) & self.guards != self.guards
