"""For each node, the values that each column can take under it: a box around its support."""

from collections.abc import Sequence

import numpy as np

from xpc.circuit.determinism import BoxBits
from xpc.circuit.scalar import TABLE, Node
from xpc.kernels.circuit.graph import PRODUCT


class Boxes(BoxBits):
    """The box of each of a list of nodes."""

    def __init__(self, nodes: Sequence[Node], cardinalities: np.ndarray) -> None:
        super().__init__(cardinalities)
        self.of: list[int] = []
        for node in nodes:
            if node.kind == TABLE:
                barred = sum(1 << value for value, p in enumerate(node.weights) if not p)
                box = self.everything ^ barred << self.offsets[node.column]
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
