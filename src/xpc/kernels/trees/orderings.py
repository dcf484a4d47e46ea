"""Trees and orderings of columns, from the lower triangle of their mutual information."""

import numpy as np

from xpc._runtime.jit import kernel, loop
from xpc.kernels.signatures import Float32s2D, Ints, Writable


@loop
def _between(matrix: np.ndarray, a: int, b: int) -> float:
    return matrix[max(a, b), min(a, b)]


@kernel
def span_matrix(
    matrix: Writable[Float32s2D], columns: Writable[Ints]
) -> tuple[np.ndarray, np.ndarray]:
    """The maximum spanning tree of `columns` from the first: an order, and parent positions."""
    order, parents, best = columns.copy(), np.full(len(columns), -1), np.full(len(columns), -np.inf)
    for slot in range(len(columns) - 1):
        chosen = slot + 1
        for at in range(slot + 1, len(columns)):
            gain = _between(matrix, order[slot], order[at])
            if gain > best[at]:
                best[at], parents[at] = gain, slot
            if best[at] > best[chosen]:
                chosen = at
        order[slot + 1], order[chosen] = order[chosen], order[slot + 1]
        parents[slot + 1], parents[chosen] = parents[chosen], parents[slot + 1]
        best[chosen] = best[slot + 1]
    return order, parents


@kernel
def order_greedily(
    matrix: Writable[Float32s2D], cardinalities: Ints, block_length: int, wanted: int
) -> np.ndarray:
    """The first `wanted` or so columns of the XPC paper's greedy ordering (section 4.4).

    A block starts with the column that has the most information with all the others, and goes
    on with its best partners. Only binary columns share a block.
    """
    size = len(cardinalities)
    sums, free = np.zeros(size), cardinalities > 1
    for a in range(size):
        for b in range(a):
            sums[a] += matrix[a, b]
            sums[b] += matrix[a, b]
    order, count = np.empty(size, np.int64), 0
    while count < wanted:
        leader = -1
        for place in range(block_length):
            chosen, top = -1, -np.inf
            for column in range(size):
                merit = sums[column] if place == 0 else _between(matrix, leader, column)
                if free[column] and (place == 0 or cardinalities[column] == 2) and merit > top:
                    chosen, top = column, merit
            if chosen < 0:
                break
            order[count], free[chosen] = chosen, False
            leader = chosen if place == 0 else leader
            count += 1
            if cardinalities[chosen] > 2:
                break
        if leader < 0:
            break
    return order[:count]
