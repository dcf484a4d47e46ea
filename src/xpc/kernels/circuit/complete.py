"""Scoring and counting for complete rows that take one path through each part.

Such a row's log-probability is a sum of table entries. Rows that turn out to fork at a sum are
reported, and left to `passes`.
"""

from typing import NamedTuple

import numpy as np

from xpc._runtime.jit import kernel, loop
from xpc.kernels.circuit.graph import SUM, TREE, Graph, Support
from xpc.kernels.circuit.routing import find_live, find_possible
from xpc.kernels.circuit.tables import Terms, count_tree, empty_terms, look_up_tree
from xpc.kernels.rows.planes import (
    all_planes,
    count_rows,
    empty_planes,
    gather_planes,
    is_empty,
    list_rows,
    weigh_rows,
    words_for,
)
from xpc.kernels.signatures import Floats, Ints2D, Words2D, Writable
from xpc.kernels.vector.lanes import LANES, aligned, exp, load, log, maximum, splat, where
from xpc.kernels.vector.vectors import store

# Stands for "no value yet" in a running maximum; unlike -inf, it can be subtracted.
FLOOR = -1e300
# Gathering a row costs about as much as looking it up in this many binary slots.
_GATHER_SLOTS = 32


@loop
def _add_where(scores: np.ndarray, mask: np.ndarray, also: np.ndarray, value: float) -> None:
    for word in range(len(mask)):
        passing = mask[word] & also[word]
        for part in range(0, 64 if passing else 0, LANES):
            at, added = 64 * word + part, where(passing >> np.uint64(part), splat(value), 0.0)
            store(scores, at, load(scores, at) + added)


@loop
def mix_in(tops: np.ndarray, masses: np.ndarray, scores: np.ndarray, log_weight: float) -> None:
    """Add exp(scores + log_weight) to running sums, each held as mass * exp(top)."""
    for at in range(0, len(tops), LANES):
        old, score = load(tops, at), load(scores, at) + log_weight
        top = maximum(old, score)
        store(masses, at, load(masses, at) * exp(old - top) + exp(score - top))
        store(tops, at, top)


@loop
def finish_mix(tops: np.ndarray, masses: np.ndarray, out: np.ndarray) -> None:
    """Write the logarithms of the running sums."""
    for at in range(0, len(tops), LANES):
        store(tops, at, load(tops, at) + log(load(masses, at)))
    for row in range(len(out)):
        out[row] = tops[row]


class _ScoringScratch(NamedTuple):
    """What scoring a block of rows works in."""

    planes: np.ndarray
    gathered: np.ndarray  # the planes of the rows that reach a tree
    possible: np.ndarray  # see `routing`
    live: np.ndarray
    forked: np.ndarray
    rows: np.ndarray
    sums: np.ndarray
    codes: np.ndarray
    terms: Terms


@loop
def _total_paths(
    graph: Graph,
    support: Support,
    probabilities: np.ndarray,
    entries: np.ndarray,
    first: int,
    root: int,
    bits: np.ndarray,
    scratch: _ScoringScratch,
    scores: np.ndarray,
) -> None:
    """Write the total of `entries` along each row's path through one part."""
    planes, gathered, possible, live, forked, rows, sums, codes, terms = scratch
    count = len(bits)
    find_possible(graph, support, probabilities, first, root, planes, planes[:0], count, possible)
    find_live(graph, probabilities, first, root, possible, live, forked)
    for at in range(0, len(scores), LANES):
        reaching = live[root - first, at >> 6] >> np.uint64(at & 63)
        store(scores, at, where(reaching, splat(0.0), -np.inf))
    for node in range(first, root + 1):
        node_rows, parameter = live[node - first], graph.parameter_start[node]
        if is_empty(node_rows):
            continue
        if graph.kind[node] == SUM:
            for at in range(graph.child_start[node + 1] - graph.child_start[node]):
                line = graph.children[graph.child_start[node] + at] - first
                if line >= 0 and probabilities[parameter + at] > 0:
                    _add_where(scores, node_rows, possible[line], entries[parameter + at])
        elif graph.kind[node] == TREE and not support.certain[node]:
            reached = count_rows(node_rows)
            low, high = graph.slot_start[node], graph.slot_start[node + 1]
            gathers = reached * (high - low + _GATHER_SLOTS) < count * (high - low)
            if gathers:
                list_rows(node_rows, rows)
                gather_planes(bits, rows[:reached], gathered)
            look_up_tree(
                graph.plane_start,
                graph.column[low:high],
                graph.parent[low:high],
                entries[parameter:],
                gathered if gathers else planes,
                reached if gathers else count,
                sums,
                codes,
                terms,
            )
            if gathers:
                for at in range(reached):
                    scores[np.uint64(rows[at])] += sums[at]
            else:
                for at in range(0, len(scores), LANES):
                    added = where(node_rows[at >> 6] >> np.uint64(at & 63), load(sums, at), 0.0)
                    store(scores, at, load(scores, at) + added)


@kernel
def score_complete(
    graph: Graph,
    support: Support,
    probabilities: Floats,
    entries: Floats,
    parts: Ints2D,
    log_weights: Floats,
    bits: Words2D,
    out: Writable[Floats],
) -> np.ndarray:
    """Write each row's log-probability in the mixture of `parts`; return the rows that fork.

    `entries` are the log-probabilities, or any other numbers to total along each row's path.
    """
    count, words = len(bits), words_for(len(bits))
    span = 0
    for part in range(len(parts)):
        span = max(span, parts[part, 1] - parts[part, 0] + 2)
    scratch = _ScoringScratch(
        all_planes(bits), empty_planes(bits, count), np.empty((span, words), np.uint64),
        np.empty((span, words), np.uint64), np.zeros(words, np.uint64), np.empty(count, np.int64),
        aligned(64 * words, np.float64), np.empty((2, 64), np.int64),
        empty_terms(len(graph.plane_start)),
    )  # fmt: skip
    scores = aligned(64 * words, np.float64)
    tops, masses = np.full(64 * words, FLOOR), np.zeros(64 * words)
    for part in range(len(parts)):
        first, root = parts[part, 0], parts[part, 1]
        _total_paths(graph, support, probabilities, entries, first, root, bits, scratch, scores)
        if len(parts) > 1:
            mix_in(tops, masses, scores, log_weights[part])
    if len(parts) > 1:
        finish_mix(tops, masses, out)
    for row in range(count if len(parts) == 1 else 0):
        out[row] = scores[row] + log_weights[0]
    return scratch.rows[: list_rows(scratch.forked, scratch.rows)]


@kernel
def count_complete(
    graph: Graph,
    support: Support,
    probabilities: Floats,
    first: int,
    root: int,
    bits: Words2D,
    weights: Floats,
    counts: Writable[Floats],
) -> np.ndarray:
    """Add the rows' paths to `counts`, which start at node `first`; return the rows that fork.

    `weights` is empty for all ones. Rows that the part rules out are not counted.
    """
    count, words = len(bits), words_for(len(bits))
    planes, gathered = all_planes(bits), empty_planes(bits, count)
    span = root - first + 2
    possible, live = np.empty((span, words), np.uint64), np.empty((span, words), np.uint64)
    forked, passing = np.zeros(words, np.uint64), np.empty(words, np.uint64)
    rows, codes = np.empty(count, np.int64), np.empty((2, 64), np.int64)
    padded = np.zeros(64 * words if len(weights) else 0)
    chosen_weights = padded.copy()
    for row in range(len(weights)):
        padded[row] = weights[row]
    find_possible(graph, support, probabilities, first, root, planes, planes[:0], count, possible)
    find_live(graph, probabilities, first, root, possible, live, forked)
    for node in range(first, root + 1):
        node_rows, parameter = live[node - first], graph.parameter_start[node]
        tables = counts[parameter - graph.parameter_start[first] :]
        for word in range(words):
            node_rows[word] &= ~forked[word]
        if graph.kind[node] == SUM:
            for at in range(graph.child_start[node + 1] - graph.child_start[node]):
                line = graph.children[graph.child_start[node] + at] - first
                if line >= 0 and probabilities[parameter + at] > 0:
                    for word in range(words):
                        passing[word] = node_rows[word] & possible[line, word]
                    tables[at] += weigh_rows(passing, padded)
        elif graph.kind[node] == TREE:
            reached = list_rows(node_rows, rows)
            if reached < count:
                gather_planes(bits, rows[:reached], gathered)
            for at in range(reached if len(weights) else 0):
                chosen_weights[at] = weights[rows[at]]
            low, high = graph.slot_start[node], graph.slot_start[node + 1]
            count_tree(
                graph.plane_start,
                graph.column[low:high],
                graph.parent[low:high],
                gathered if reached < count else planes,
                reached,
                chosen_weights,
                tables,
                codes,
            )
    return rows[: list_rows(forked, rows)]
