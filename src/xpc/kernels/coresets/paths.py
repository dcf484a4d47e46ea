"""The edges that each row uses, as sparse lists, and the coreset paper's loops over them."""

import heapq

import numpy as np

from xpc._runtime.jit import helper, inlined, kernel
from xpc.kernels.circuit.graph import SUM, Graph, Support
from xpc.kernels.circuit.routing import find_live, find_possible
from xpc.kernels.rows.planes import (
    all_planes,
    decode_word,
    empty_planes,
    gather_planes,
    list_rows,
    words_for,
)
from xpc.kernels.signatures import Floats, Int32s, Int32s2D, Ints, UInt16s2D, Words2D, Writable

# What is left of a count below this share is a rounding error.
_EMPTY = 1e-9


@kernel
def longest_paths(graph: Graph, support: Support) -> np.ndarray:
    """The most edges that a row can use from each node down."""
    longest = np.zeros(len(graph.kind), np.int64)
    for node in range(len(graph.kind)):
        if not support.certain[node]:
            longest[node] = graph.slot_start[node + 1] - graph.slot_start[node]
        for child in graph.children[graph.child_start[node] : graph.child_start[node + 1]]:
            if graph.kind[node] == SUM:
                longest[node] = max(longest[node], longest[child] + 1)
            else:
                longest[node] += longest[child]
    return longest


@kernel
def list_edges(
    graph: Graph,
    support: Support,
    probabilities: Floats,
    first: int,
    root: int,
    bits: Words2D,
    edge_of: Writable[Int32s],
    lengths: Writable[Ints],
    paths: Writable[UInt16s2D] | Writable[Int32s2D],
) -> None:
    """Append each complete row's edges in a deterministic part to its line of `paths`.

    `edge_of` numbers the parameters that are edges, and is negative for the others.
    """
    count, words, planes = len(bits), words_for(len(bits)), all_planes(bits)
    span = root - first + 2
    possible, live = np.empty((span, words), np.uint64), np.empty((span, words), np.uint64)
    passing, rows = np.zeros(words, np.uint64), np.empty(count, np.int64)
    gathered, columns = empty_planes(bits, count), len(graph.plane_start) - 1
    codes, found = np.empty((columns, 64), np.int64), np.empty((columns, 64), np.int32)
    find_possible(graph, support, probabilities, first, root, planes, planes[:0], count, possible)
    find_live(graph, probabilities, first, root, possible, live, passing)
    for node in range(first, root + 1):
        mask, low, high = live[node - first], graph.slot_start[node], graph.slot_start[node + 1]
        for at in range(graph.child_start[node + 1] - graph.child_start[node]):
            line = graph.children[graph.child_start[node] + at] - first
            if graph.kind[node] != SUM or line < 0 or edge_of[graph.parameter_start[node] + at] < 0:
                continue
            for word in range(words):
                passing[word] = mask[word] & possible[line, word]
            for row in rows[: list_rows(passing, rows)]:
                if lengths[row] < paths.shape[1]:
                    paths[row, lengths[row]] = edge_of[graph.parameter_start[node] + at]
                    lengths[row] += 1
        if low == high or support.certain[node]:
            continue
        reached = rows[: list_rows(mask, rows)]
        gather_planes(bits, reached, gathered)
        for word in range(words_for(len(reached))):
            for slot in range(low, high):
                column, above = graph.column[slot], graph.parent[slot]
                first_plane, end = graph.plane_start[column], graph.plane_start[column + 1]
                slot_codes, table = codes[slot - low], edge_of[graph.table_at[slot] :]
                decode_word(gathered, word, first_plane, end, slot_codes)
                # A root has one row in its table, whatever line of codes stands in for a parent.
                above_codes, stride = codes[max(above, 0)], (end - first_plane + 1) * (above >= 0)
                for lane in range(64):
                    found[slot - low, lane] = table[
                        np.uint64(above_codes[lane] * stride + slot_codes[lane])
                    ]
            for lane in range(min(64, len(reached) - 64 * word)):
                row = reached[64 * word + lane]
                unfilled, used = paths[row, lengths[row] :], 0
                for slot in range(high - low):
                    if found[slot, lane] >= 0 and used < len(unfilled):
                        unfilled[np.uint64(used)] = found[slot, lane]
                        used += 1
                lengths[row] += used


@inlined
def _bound(edges: np.ndarray, left: np.ndarray) -> float:
    """Equation 10: the most weight that a row can take."""
    # Floats that are not negative sort as their bits do, and integers compare in one cycle.
    least, ordered = 2**63 - 1, left.view(np.int64)
    for at in range(len(edges)):
        least = min(least, ordered[np.uint32(edges[at])])
        if least == 0:
            break
    return float(np.int64(least).view(np.float64))


@helper
def _take(edges: np.ndarray, weight: float, counts: np.ndarray, left: np.ndarray) -> None:
    for edge in edges:
        left[edge] -= weight
        if left[edge] < _EMPTY * counts[edge]:
            left[edge] = 0


@kernel
def weight_bounds(
    paths: Writable[UInt16s2D] | Writable[Int32s2D], left: Writable[Floats]
) -> np.ndarray:
    """Equation 10 for each row. Here and below, the padding edge has an infinite count."""
    bounds = np.empty(len(paths))
    for row in range(len(bounds)):
        bounds[row] = _bound(paths[row], left)
    return bounds


@kernel
def pick_greedily(
    paths: Writable[UInt16s2D] | Writable[Int32s2D],
    counts: Writable[Floats],
    losses: Writable[Floats],
    size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Algorithm 1, lazily: a gain only falls, so a row is looked at only when it leads."""
    left, rows, weights, taken = counts.copy(), np.empty(size, np.int64), np.empty(size), 0
    bounds = weight_bounds(paths, counts)
    queue = [(-bounds[row] * losses[row], row) for row in range(len(losses))]
    heapq.heapify(queue)
    while taken < size and len(queue):
        promised, row = heapq.heappop(queue)
        path = paths[row]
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
    paths: Writable[UInt16s2D] | Writable[Int32s2D],
    counts: Writable[Floats],
    order: Writable[Ints],
    shares: Writable[Floats],
) -> tuple[np.ndarray, np.ndarray]:
    """Give rows in turn a share of their bound, passing over those that can take nothing.

    Returns positions in `order`, at most one for each share, and their weights.
    """
    left, taken = counts.copy(), 0
    chosen, weights = np.empty(len(shares), np.int64), np.empty(len(shares))
    for at in range(len(order)):
        if taken == len(shares):
            break
        path = paths[order[at]]
        weight = shares[taken] * _bound(path, left)
        if weight > 0:
            _take(path, weight, counts, left)
            chosen[taken], weights[taken] = at, weight
            taken += 1
    return chosen[:taken], weights[:taken]
