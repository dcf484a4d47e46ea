"""The edges that each row uses, as sparse lists, and the coreset paper's loops over them."""

import heapq

import numpy as np

from xpc._jit import helper, inlined, kernel
from xpc.kernels.graph import SUM, Graph, Support, values_of
from xpc.kernels.packing import ONE
from xpc.kernels.planes import all_planes, list_rows, words_for
from xpc.kernels.routing import find_live, find_possible

# What is left of a count below this share is a rounding error.
_EMPTY = 1e-9


@inlined
def _code(row: np.ndarray, low: int, high: int) -> int:
    code = 0
    for plane in range(low, high):
        code += (plane - low + 1) * (row[np.uint64(plane >> 6)] >> np.uint64(plane & 63) & ONE > 0)
    return code


@kernel
def list_edges(
    graph: Graph,
    support: Support,
    probabilities: np.ndarray,
    first: int,
    root: int,
    bits: np.ndarray,
    edge_of: np.ndarray,
    cursors: np.ndarray,
    ends: np.ndarray,
    edges: np.ndarray,
) -> None:
    """Append each complete row's edges in a deterministic part to `edges`, at its cursor.

    `edge_of` numbers the parameters that are edges, and is negative for the others.
    """
    count, words, planes = len(bits), words_for(len(bits)), all_planes(bits)
    span = root - first + 2
    possible, live = np.empty((span, words), np.uint64), np.empty((span, words), np.uint64)
    passing, rows = np.zeros(words, np.uint64), np.empty(count, np.int64)
    codes = np.empty(len(graph.plane_start), np.int64)
    find_possible(graph, support, probabilities, first, root, planes, planes[:0], count, possible)
    find_live(graph, probabilities, first, root, possible, live, passing)
    for node in range(first, root + 1):
        own, low, high = live[node - first], graph.slot_start[node], graph.slot_start[node + 1]
        for at in range(graph.child_start[node + 1] - graph.child_start[node]):
            line = graph.children[graph.child_start[node] + at] - first
            if graph.kind[node] != SUM or line < 0 or edge_of[graph.parameter_start[node] + at] < 0:
                continue
            for word in range(words):
                passing[word] = own[word] & possible[line, word]
            for row in rows[: list_rows(passing, rows)]:
                if cursors[row] < ends[row]:
                    edges[cursors[row]] = edge_of[graph.parameter_start[node] + at]
                    cursors[row] += 1
        columns, parents, tables = (
            graph.column[low:high],
            graph.parent[low:high],
            graph.table_at[low:high],
        )
        for row in rows[: 0 if low == high or support.certain[node] else list_rows(own, rows)]:
            cursor, cells = cursors[row], bits[row]
            for slot in range(len(columns)):
                column = columns[slot]
                codes[slot] = _code(cells, graph.plane_start[column], graph.plane_start[column + 1])
                above = 0 if parents[slot] < 0 else codes[parents[slot]]
                edge = edge_of[tables[slot] + above * values_of(graph, column) + codes[slot]]
                if edge >= 0 and cursor < ends[row]:
                    edges[cursor] = edge
                    cursor += 1
            cursors[row] = cursor


@inlined
def _bound(edges: np.ndarray, left: np.ndarray) -> float:
    """Equation 10: the most weight that a row can take."""
    least = np.inf
    for edge in edges:
        least = min(least, left[np.uint32(edge)])
        if least == 0:
            break
    return least


@helper
def _take(edges: np.ndarray, weight: float, counts: np.ndarray, left: np.ndarray) -> None:
    for edge in edges:
        left[edge] -= weight
        if left[edge] < _EMPTY * counts[edge]:
            left[edge] = 0


@kernel
def weight_bounds(starts: np.ndarray, edges: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Equation 10 for each row."""
    bounds = np.empty(len(starts) - 1)
    for row in range(len(bounds)):
        bounds[row] = _bound(edges[starts[row] : starts[row + 1]], left)
    return bounds


@kernel
def pick_greedily(
    starts: np.ndarray,
    edges: np.ndarray,
    counts: np.ndarray,
    losses: np.ndarray,
    bounds: np.ndarray,
    size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Algorithm 1, lazily: a gain only falls, so a row is looked at only when it leads."""
    left, rows, weights, taken = counts.copy(), np.empty(size, np.int64), np.empty(size), 0
    queue = [(-bounds[row] * losses[row], row) for row in range(len(losses))]
    heapq.heapify(queue)
    while taken < size and len(queue):
        promised, row = heapq.heappop(queue)
        path = edges[starts[row] : starts[row + 1]]
        bound = _bound(path, left)
        if bound > 0 and -bound * losses[row] > promised:
            heapq.heappush(queue, (-bound * losses[row], row))
        elif bound > 0:
            _take(path, bound, counts, left)
            rows[taken], weights[taken] = row, bound
            taken += 1
    return rows[:taken], weights[:taken]


@kernel
def pick_in_order(
    starts: np.ndarray, edges: np.ndarray, counts: np.ndarray, order: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give rows in turn a share of their bound, passing over those that can take nothing.

    Returns positions in `order`, at most one for each share, and their weights.
    """
    left, taken = counts.copy(), 0
    chosen, weights = np.empty(len(shares), np.int64), np.empty(len(shares))
    for at in range(len(order)):
        if taken == len(shares):
            break
        path = edges[starts[order[at]] : starts[order[at] + 1]]
        weight = shares[taken] * _bound(path, left)
        if weight > 0:
            _take(path, weight, counts, left)
            chosen[taken], weights[taken] = at, weight
            taken += 1
    return chosen[:taken], weights[:taken]
