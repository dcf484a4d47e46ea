"""Which rows reach which nodes, as bit masks. Passes then do only that live work.

A part is a node with its descendants, given as the range of nodes `first` to `root`. Masks have
one line for each node of that range.
"""

import numpy as np

from xpc._runtime.jit import loop
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE, Graph, Support
from xpc.kernels.rows.packing import NONE
from xpc.kernels.rows.planes import ALL, is_empty, present, value_mask


@loop
def find_possible(
    graph: Graph,
    support: Support,
    probabilities: np.ndarray,
    first: int,
    root: int,
    planes: np.ndarray,
    missing_planes: np.ndarray,
    count: int,
    possible: np.ndarray,
) -> None:
    """Mark the rows that no limit below a node rules out."""
    words = possible.shape[1]
    for node in range(first, root + 1):
        mask, kind = possible[node - first], graph.kind[node]
        for word in range(words):
            mask[word] = NONE if kind == SUM else present(count, word)
        for limit in range(support.limit_start[node], support.limit_start[node + 1]):
            if is_empty(mask):
                break
            column = support.limit_column[limit]
            low, high = graph.plane_start[column], graph.plane_start[column + 1]
            start, end = support.allowed_start[limit], support.allowed_start[limit + 1]
            is_bit = high - low == end - start == 1
            flip = ALL if is_bit and support.allowed[start] == 0 else NONE
            for word in range(words):
                met = missing_planes[word, np.uint64(column)] if len(missing_planes) else NONE
                if is_bit:
                    met |= planes[word, np.uint64(low)] ^ flip
                elif mask[word]:
                    for at in range(start, end):
                        met |= value_mask(planes, word, low, high, support.allowed[at])
                mask[word] &= met
        for at in range(graph.child_start[node + 1] - graph.child_start[node]):
            # A stranger inside the range may have children before it, and is never live.
            childs = possible[max(graph.children[graph.child_start[node] + at] - first, 0)]
            if kind == PRODUCT:
                for word in range(words):
                    mask[word] &= childs[word]
            elif probabilities[graph.parameter_start[node] + at] > 0:
                for word in range(words):
                    mask[word] |= childs[word]


@loop
def find_live(
    graph: Graph,
    probabilities: np.ndarray,
    first: int,
    root: int,
    possible: np.ndarray,
    live: np.ndarray,
    forked: np.ndarray,
) -> None:
    """Mark the rows that reach each node, and add to `forked` those that go two ways at a sum.

    One line past the root's is used as scratch.
    """
    words, taken = live.shape[1], live[root - first + 1]
    for line in range(root - first + 1):
        for word in range(words):
            live[line, word] = possible[line, word] if line == root - first else NONE
    for node in range(root, first - 1, -1):
        reached = live[node - first]
        if graph.kind[node] == TREE or is_empty(reached):
            continue
        for word in range(words):
            taken[word] = NONE
        for at in range(graph.child_start[node + 1] - graph.child_start[node]):
            line = max(graph.children[graph.child_start[node] + at] - first, 0)
            if graph.kind[node] == PRODUCT:
                for word in range(words):
                    live[line, word] |= reached[word]
            elif probabilities[graph.parameter_start[node] + at] > 0:
                for word in range(words):
                    passing = reached[word] & possible[line, word]
                    live[line, word] |= passing
                    forked[word] |= taken[word] & passing
                    taken[word] |= passing
