"""The passes that serve any circuit and any evidence: up for values, down for flows or choices.

`leaves` has a line for each LEAF node of the circuit, and a column for each row. It brings their
log-values up, and takes back what comes down.
"""

from typing import NamedTuple

import numpy as np

from xpc._runtime.jit import helper, kernel, loop
from xpc.kernels.chance import uniform
from xpc.kernels.circuit.binary_trees import is_binary_tree, score_binary_tree
from xpc.kernels.circuit.complete import FLOOR, finish_mix, mix_in
from xpc.kernels.circuit.graph import LEAF, MAX_STATES, PRODUCT, SUM, TREE, Graph, Support
from xpc.kernels.circuit.messages import ALL_LANES, Evidence, assign, collect, distribute
from xpc.kernels.circuit.routing import find_live, find_possible
from xpc.kernels.rows.packing import NONE, ONE
from xpc.kernels.rows.planes import (
    all_planes,
    count_rows,
    empty_planes,
    gather_planes,
    list_rows,
    value_mask,
    words_for,
)
from xpc.kernels.signatures import Floats, Floats2D, Int16s2D, Ints, Ints2D, Words2D, Writable
from xpc.kernels.vector.lanes import (
    LANES,
    above,
    aligned,
    exp,
    if_positive,
    load,
    log,
    maximum,
    splat,
    total,
    where,
)
from xpc.kernels.vector.simd import popcount
from xpc.kernels.vector.vectors import store

# A tree that gets less than this share of a row changes no sum, and is passed over.
_NEGLIGIBLE = 1e-18


class Arrays(NamedTuple):
    """A circuit with its parameters, as kernels take it."""

    graph: Graph
    support: Support
    probabilities: Floats
    log_probabilities: Floats
    most_states: int


class RowBlock(NamedTuple):
    """Some rows, and the room to evaluate trees on them."""

    bits: np.ndarray
    missing: np.ndarray
    whole: Evidence  # of every row
    gathered: Evidence  # room for the rows that reach one tree
    tree_values: np.ndarray  # by position in the evidence of one tree
    beliefs: np.ndarray
    scratch: np.ndarray


@helper
def _open_block(
    bits: np.ndarray, missing: np.ndarray, soft: np.ndarray, most_states: int
) -> RowBlock:
    count, words = len(bits), words_for(len(bits))
    whole = Evidence(all_planes(bits), all_planes(missing), np.arange(count), soft)
    gathered = Evidence(
        empty_planes(bits, count),
        empty_planes(missing, len(missing)),
        np.arange(count),
        soft,
    )
    return RowBlock(
        bits,
        missing,
        whole,
        gathered,
        aligned(words * 64, np.float64),
        aligned(most_states * LANES, np.float64),
        aligned(MAX_STATES * LANES, np.float64),
    )


@loop
def _lanes_of(mask: np.ndarray, at: int) -> np.uint64:
    return (mask[at >> 6] >> np.uint64(at & 63)) & ALL_LANES


@helper
def _gather(block: RowBlock, mask: np.ndarray) -> Evidence:
    scratch = block.gathered
    rows = scratch.rows[: list_rows(mask, scratch.rows)]
    gather_planes(block.bits, rows, scratch.planes)
    if len(block.missing):
        gather_planes(block.missing, rows, scratch.missing_planes)
    return Evidence(scratch.planes, scratch.missing_planes, rows, scratch.soft)


@loop
def _is_dense(mask: np.ndarray, slots: int) -> bool:
    """Whether running a tree over every vector that has a marked row beats gathering them."""
    rows = vectors = 0
    for at in range(0, 64 * len(mask), LANES):
        rows += popcount(_lanes_of(mask, at))
        vectors += _lanes_of(mask, at) != 0
    return vectors * LANES * slots <= rows * (slots + slots // 4 + 8)


@loop
def _combine_children(
    graph: Graph,
    log_probabilities: np.ndarray,
    first: int,
    node: int,
    live: np.ndarray,
    values: np.ndarray,
    maximise: bool,
) -> None:
    """Fill the values of a sum or a product. A tree gets 0 where it is live."""
    children = graph.children[graph.child_start[node] : graph.child_start[node + 1]]
    weights, kind = log_probabilities[graph.parameter_start[node] :], graph.kind[node]
    for at in range(0, values.shape[1], LANES):
        lanes, value = _lanes_of(live, at), splat(0.0)
        if lanes and kind == PRODUCT:
            for child in children:
                value = value + load(values[child - first], at)
        elif lanes and kind == SUM:
            top = splat(-np.inf)
            for edge in range(len(children)):
                top = maximum(top, load(values[children[edge] - first], at) + weights[edge])
            if maximise:
                value = top
            else:
                top = maximum(top, FLOOR)
                for edge in range(len(children)):
                    line = values[children[edge] - first]
                    value = value + exp(load(line, at) + weights[edge] - top)
                value = log(value) + top
        store(values[node - first], at, where(lanes, value, -np.inf))


@helper
def _ascend(
    arrays: Arrays,
    first: int,
    root: int,
    block: RowBlock,
    leaves: np.ndarray,
    maximise: bool,
    values: np.ndarray,
) -> None:
    graph, whole = arrays.graph, block.whole
    masks = np.empty((2, root - first + 3, len(whole.planes)), np.uint64)
    tables, count = arrays.probabilities, len(block.bits)
    find_possible(
        graph, arrays.support, tables, first, root, whole.planes, whole.missing_planes, count,
        masks[0],
    )  # fmt: skip
    find_live(graph, tables, first, root, masks[0], masks[1], masks[1, -1])
    for node in range(first, root + 1):
        node_values, live = values[node - first], masks[1, node - first]
        _combine_children(graph, arrays.log_probabilities, first, node, live, values, maximise)
        for row in range(count if graph.kind[node] == LEAF else 0):
            node_values[row] += leaves[graph.leaf_start[node], row]
        if graph.kind[node] != TREE or (arrays.support.certain[node] and len(whole.soft) == 0):
            continue
        slots, found = graph.slot_start[node + 1] - graph.slot_start[node], block.tree_values
        is_binary = not maximise and len(whole.soft) == 0 and is_binary_tree(graph, node)
        if is_binary:
            in_place = count * slots <= count_rows(live) * (slots + slots // 4 + 32)
        else:
            in_place = _is_dense(live, slots)
        evidence = whole if in_place else _gather(block, live)
        rows = len(evidence.rows)
        if is_binary and rows:
            score_binary_tree(
                graph, tables, node, evidence.planes, evidence.missing_planes, rows, found
            )
        for at in range(0, 0 if is_binary else rows, LANES):
            if not in_place or _lanes_of(live, at):
                beliefs, scratch = block.beliefs, block.scratch
                value = collect(graph, tables, node, evidence, at, maximise, beliefs, scratch)
                store(found, at, value)
        for at in range(0, rows if in_place else 0, LANES):
            store(node_values, at, where(_lanes_of(live, at), load(found, at), -np.inf))
        for at in range(0 if in_place else rows):
            node_values[np.uint64(evidence.rows[at])] = found[at]


@kernel
def score_rows(
    arrays: Arrays,
    parts: Ints2D,
    log_weights: Floats,
    bits: Words2D,
    missing: Words2D,
    soft: Floats2D,
    leaves: Writable[Floats2D],
    maximise: bool,
    values: Writable[Floats2D],
    out: Writable[Floats],
) -> None:
    """Write each row's log-probability in the mixture of `parts`, or that of its likeliest path.

    `values` is (nodes of the longest part, rows padded to whole words). It is left with the logs
    of the last part's nodes, -inf where a row does not reach one, for a pass down.
    """
    block = _open_block(bits, missing, soft, arrays.most_states)
    tops, masses = np.full(values.shape[1], FLOOR), np.zeros(values.shape[1])
    for part in range(len(parts)):
        first, root = parts[part, 0], parts[part, 1]
        _ascend(arrays, first, root, block, leaves, maximise, values)
        mix_in(tops, masses, values[root - first], log_weights[part])
    finish_mix(tops, masses, out)


@kernel
def spread_flows(
    arrays: Arrays,
    first: int,
    root: int,
    bits: Words2D,
    missing: Words2D,
    soft: Floats2D,
    leaves: Writable[Floats2D],
    weights: Floats,
    counts: Writable[Floats],
    marginals: Writable[Floats2D],
    values: Writable[Floats2D],
) -> None:
    """Spread each row's weight over a part, by its posterior.

    `values` come from `score_rows`, with as many lines to spare. Expected counts are added to
    `counts`, which start at node `first`, and the posterior of each value to `marginals`:
    (values, rows padded to whole words). Either may be empty.
    """
    graph, tables = arrays.graph, arrays.probabilities
    span, width = root - first + 1, values.shape[1]
    block, live = (
        _open_block(bits, missing, soft, arrays.most_states),
        np.empty(width >> 6, np.uint64),
    )
    flows, counts_at = values[span:], graph.parameter_start[first]
    flows[:] = 0.0
    entering, ratios = aligned(LANES, np.float64), aligned(MAX_STATES * LANES, np.float64)
    for row in range(len(bits)):
        flows[root - first, row] = weights[row] if values[root - first, row] > -np.inf else 0.0
    for node in range(root, first - 1, -1):
        node_flows = flows[node - first]
        for row in range(len(bits) if graph.kind[node] == LEAF else 0):
            leaves[graph.leaf_start[node], row] = node_flows[row]
        if graph.kind[node] != TREE:
            _pass_flows(arrays, first, node, values, flows, counts)
            continue
        for at in range(0, width, LANES):
            felt = above(load(node_flows, at) - load(flows[root - first], at) * _NEGLIGIBLE, 0.0)
            live[at >> 6] = live[at >> 6] | felt << np.uint64(at & 63) if at & 63 else felt
        in_place = _is_dense(live, graph.slot_start[node + 1] - graph.slot_start[node])
        evidence = block.whole if in_place else _gather(block, live)
        for at in range(0, min(width, len(evidence.rows)), LANES):
            if in_place and not _lanes_of(live, at):
                continue
            store(entering, 0, splat(0.0))
            for lane in range(min(LANES, len(evidence.rows) - at)):
                entering[lane] = node_flows[evidence.rows[at + lane]]
            beliefs, scratch = block.beliefs, block.scratch
            collect(graph, tables, node, evidence, at, False, beliefs, scratch)
            distribute(
                graph, tables, node, evidence, at, entering, beliefs, scratch, ratios, counts,
                counts_at, marginals, in_place,
            )  # fmt: skip

    for column in range(len(graph.plane_start) - 1 if len(marginals) else 0):
        _show_observed(graph, column, block.whole, flows[root - first], marginals)


@loop
def _show_observed(
    graph: Graph, column: int, evidence: Evidence, weights: np.ndarray, marginals: np.ndarray
) -> None:
    low, high = graph.plane_start[column], graph.plane_start[column + 1]
    for value in range(high - low + 1):
        line = marginals[low + column + value]
        for at in range(0, len(line), LANES):
            missing = (
                evidence.missing_planes[at >> 6, column] if len(evidence.missing_planes) else NONE
            )
            observed = value_mask(evidence.planes, at >> 6, low, high, value) & ~missing
            shift = np.uint64(at & 63)
            inferred = where(missing >> shift, load(line, at), 0.0)
            store(line, at, inferred + where(observed >> shift, load(weights, at), 0.0))


@loop
def _pass_flows(
    arrays: Arrays,
    first: int,
    node: int,
    values: np.ndarray,
    flows: np.ndarray,
    counts: np.ndarray,
) -> None:
    graph = arrays.graph
    for at in range(0, values.shape[1], LANES):
        flow, value = load(flows[node - first], at), maximum(load(values[node - first], at), FLOOR)
        if not above(flow, 0.0):
            continue
        for edge in range(graph.child_start[node + 1] - graph.child_start[node]):
            line, passed = graph.children[graph.child_start[node] + edge] - first, flow
            if graph.kind[node] == SUM:
                parameter = graph.parameter_start[node] + edge
                share = exp(load(values[line], at) + arrays.log_probabilities[parameter] - value)
                passed = if_positive(flow, flow * share, 0.0)
                if len(counts):
                    counts[parameter - graph.parameter_start[first]] += total(passed)
            store(flows[line], at, load(flows[line], at) + passed)


@kernel
def choose_codes(
    arrays: Arrays,
    bits: Words2D,
    missing: Words2D,
    soft: Floats2D,
    leaves: Writable[Floats2D],
    maximise: bool,
    alike: bool,
    keys: Ints,
    codes: Writable[Int16s2D],
    values: Writable[Floats2D],
) -> None:
    """Write a posterior draw of each row, or its max-product completion, by the `values` given.

    `alike` says that all rows hold the same evidence. A row's key fixes its draw. Impossible
    rows are left as they are. `leaves` gets 1 where a row is theirs to fill, and 0 elsewhere.
    """
    graph, count, root = arrays.graph, len(bits), len(arrays.graph.kind) - 1
    known = 1 if alike else count
    block = _open_block(bits, missing, soft, arrays.most_states)
    reached = np.zeros((root + 1, words_for(count)), np.uint64)
    rows = np.empty(count, np.int64)
    chosen = np.empty((arrays.most_states, LANES), np.int64)
    for row in range(count):
        if values[root, min(row, known - 1)] > -np.inf:
            reached[root, row >> 6] |= ONE << np.uint64(row & 63)
    for node in range(root, -1, -1):
        if graph.kind[node] == LEAF:
            for row in range(count):
                is_reached = reached[node, row >> 6] >> np.uint64(row & 63) & ONE
                leaves[graph.leaf_start[node], row] = is_reached
            continue
        if graph.kind[node] == TREE:
            evidence, tables = _gather(block, reached[node]), arrays.probabilities
            beliefs, scratch = block.beliefs, block.scratch
            for at in range(0, len(evidence.rows), LANES):
                if at == 0 or not alike:
                    collect(graph, tables, node, evidence, at, maximise, beliefs, scratch)
                assign(
                    graph, tables, node, evidence, at, maximise, keys, beliefs, scratch, chosen,
                    codes,
                )  # fmt: skip
            continue
        children = graph.children[graph.child_start[node] : graph.child_start[node + 1]]
        if graph.kind[node] == PRODUCT:
            for child in children:
                for word in range(reached.shape[1]):
                    reached[child, word] |= reached[node, word]
            continue
        weights = arrays.log_probabilities[graph.parameter_start[node] :]
        for row in rows[: list_rows(reached[node], rows)]:
            chance = -1.0 if maximise else uniform(keys[row], -1 - node)
            child = _choose(values, min(row, known - 1), node, children, weights, chance)
            reached[child, row >> 6] |= ONE << np.uint64(row & 63)


@loop
def _choose(
    values: np.ndarray,
    row: int,
    node: int,
    children: np.ndarray,
    weights: np.ndarray,
    chance: float,
) -> int:
    """A child by its posterior; the likeliest if `chance` is negative, or rounding misses all."""
    best, best_value, draws = children[0], -np.inf, chance >= 0
    for edge in range(len(children)):
        value = values[children[edge], row] + weights[edge]
        if value > best_value:
            best, best_value = children[edge], value
        if draws and value > -np.inf:
            chance -= np.exp(value - values[node, row])
            if chance < 0:
                return children[edge]
    return best
