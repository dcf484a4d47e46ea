"""A circuit's arrays as kernels see them, and the loops that check and index them."""

from typing import NamedTuple

import numpy as np

from xpc._runtime.jit import inlined, kernel
from xpc.kernels.rows.packing import ONE
from xpc.kernels.signatures import Flags, Floats, Int16s, Ints, Ints2D, Words2D, Writable

SUM, PRODUCT, TREE, LEAF = 0, 1, 2, 3
MAX_COLUMNS = 10_000
MAX_STATES = 256

# The faults that `index_graph` finds, by their number.
FAULTS = (
    "",
    "has an unknown kind",
    "needs children if it is a sum or a product, and columns if it is a tree",
    "has a child that does not come before it",
    "has a column that the circuit lacks",
    "has a tree parent that does not come before its child",
    f"has a number of hidden states that is not from 0 to {MAX_STATES}",
    "cannot be reached from the root",
)


class Graph(NamedTuple):
    """Nodes come children first. A slot is one column of one tree; parents come first.

    Parameters follow node order. A sum has one for each child. A slot has a table of
    (parent's states, states), then, if its states are hidden, one of (states, values).
    A LEAF keeps its own, and is evaluated outside: see `xpc.circuit.leaves`.
    """

    plane_start: Ints  # by column, one more: see `packing`
    kind: Ints  # by node
    child_start: Ints  # by node, one more: its range in `children`
    children: Ints
    slot_start: Ints  # by node, one more: its range of slots
    parameter_start: Ints  # by node, one more
    leaf_start: Ints  # by node, one more: the number of LEAF nodes before it
    column: Ints  # by slot
    parent: Ints  # by slot: a position within the tree, or -1
    latent: Ints  # by slot: the number of latent states, or 0 if the states are the values
    states: Ints  # by slot
    state_at: Ints  # by slot: the states of the tree's slots before it
    table_at: Ints  # by slot: its first parameter


class Support(NamedTuple):
    """Which values each tree rules out. A limit is a column that has only some values allowed."""

    limit_start: Ints  # by node, one more: its range of limits
    limit_column: Ints  # by limit
    allowed_start: Ints  # by limit, one more: its range in `allowed`
    allowed: Int16s
    certain: Flags  # by node: a tree that allows one assignment, with probability 1
    limited: Flags  # by node: it, or a node below it, has a limit
    entangled: Flags  # by node: it, or a node below it, has a zero that is not a limit


@inlined
def values_of(graph: Graph, column: int) -> int:
    """The number of values of a column."""
    return graph.plane_start[column + 1] - graph.plane_start[column] + 1


@inlined
def first_value(graph: Graph, column: int) -> int:
    """The place of a column's value 0 among the values of all columns."""
    return graph.plane_start[column] + column


@inlined
def parent_states(graph: Graph, node: int, slot: int) -> int:
    """The number of rows of a slot's table."""
    parent = graph.parent[slot]
    return 1 if parent < 0 else graph.states[graph.slot_start[node] + parent]


@kernel
def index_graph(
    graph: Graph,
    parameter_start: Writable[Ints],
    slot_index: Writable[Ints2D],
    lowest: Writable[Ints],
    hides: Writable[Flags],
) -> tuple[int, int, int, int]:
    """Check the given arrays of `graph`, whose ranges are in order, and fill the derived ones.

    `slot_index` holds states, state_at and table_at. `lowest` is each node's first descendant,
    and `hides` whether any has latent states or is a LEAF.
    Returns a fault, its node, the number of
    distributions and the most states in one tree.
    """
    states, state_at, table_at = slot_index[0], slot_index[1], slot_index[2]
    nodes = len(graph.kind)
    reached = np.zeros(nodes, np.bool_)
    parameters = groups = most_states = 0
    for node in range(nodes):
        kind, first_slot = graph.kind[node], graph.slot_start[node]
        arity = graph.child_start[node + 1] - graph.child_start[node]
        slots = graph.slot_start[node + 1] - first_slot
        if kind < SUM or kind > LEAF:
            return 1, node, 0, 0
        if (kind == TREE) != (slots > 0) or (kind >= TREE) != (arity == 0):
            return 2, node, 0, 0
        parameter_start[node], lowest[node], hides[node] = parameters, node, kind == LEAF
        for edge in range(graph.child_start[node], graph.child_start[node + 1]):
            child = graph.children[edge]
            if child < 0 or child >= node:
                return 3, node, 0, 0
            reached[child] = True
            lowest[node] = min(lowest[node], lowest[child])
            hides[node] |= hides[child]
        if kind == SUM:
            parameters += arity
            groups += 1
        tree_states = 0
        for slot in range(first_slot, first_slot + slots):
            column, parent, latent = graph.column[slot], graph.parent[slot], graph.latent[slot]
            if column < 0 or column >= len(graph.plane_start) - 1:
                return 4, node, 0, 0
            if parent < -1 or parent >= slot - first_slot:
                return 5, node, 0, 0
            if latent < 0 or latent > MAX_STATES:
                return 6, node, 0, 0
            values = values_of(graph, column)
            rows = 1 if parent < 0 else states[first_slot + parent]
            states[slot] = latent if latent else values
            state_at[slot], table_at[slot] = tree_states, parameters
            tree_states += states[slot]
            parameters += rows * states[slot] + latent * values
            groups += rows + latent
            hides[node] |= latent > 0
        most_states = max(most_states, tree_states)
    parameter_start[nodes] = parameters
    for node in range(nodes - 1):
        if not reached[node]:
            return 7, node, 0, 0
    return 0, 0, groups, most_states


@kernel
def list_groups(graph: Graph, groups: int) -> np.ndarray:
    """The first parameter of each distribution, then the number of parameters."""
    starts = np.zeros(groups + 1, np.int64)
    group = 0
    for node in range(len(graph.kind)):
        if graph.kind[node] == SUM:
            starts[group + 1] = graph.parameter_start[node + 1]
            group += 1
        for slot in range(graph.slot_start[node], graph.slot_start[node + 1]):
            rows = parent_states(graph, node, slot)
            for row in range(rows + graph.latent[slot]):
                size = graph.states[slot] if row < rows else values_of(graph, graph.column[slot])
                starts[group + 1] = starts[group] + size
                group += 1
    return starts


@kernel
def normalise(group_start: Ints, counts: Floats, prior: Floats, fallback: Floats) -> np.ndarray:
    """Scale counts plus prior to sum to 1 in each distribution; an empty one takes `fallback`."""
    probabilities = np.empty(len(counts))
    for group in range(len(group_start) - 1):
        first, end = np.uint64(group_start[group]), np.uint64(group_start[group + 1])
        mass = 0.0
        for at in range(first, end):
            mass += counts[at] + prior[at]
        for at in range(first, end):
            probabilities[at] = (counts[at] + prior[at]) / mass if mass > 0 else fallback[at]
    return probabilities


@kernel
def find_support(graph: Graph, probabilities: Floats) -> tuple[np.ndarray, ...]:
    """The arrays of a `Support`."""
    nodes = len(graph.kind)
    limit_start = np.zeros(nodes + 1, np.int64)
    limit_column = np.empty(len(graph.column), np.int64)
    allowed_start = np.zeros(len(graph.column) + 1, np.int64)
    allowed = np.empty(len(probabilities) + 1, np.int16)
    certain, limited = np.zeros(nodes, np.bool_), np.zeros(nodes, np.bool_)
    entangled, limits = np.zeros(nodes, np.bool_), 0
    for node in range(nodes):
        certain[node] = graph.kind[node] == TREE
        for slot in range(graph.slot_start[node], graph.slot_start[node + 1]):
            values, table = values_of(graph, graph.column[slot]), graph.table_at[slot]
            rows = parent_states(graph, node, slot)
            if graph.latent[slot]:
                table, rows = table + rows * graph.states[slot], graph.states[slot]
            end = allowed_start[limits]
            for value in range(values):
                positive = 0
                for row in range(rows):
                    positive += probabilities[np.uint64(table + row * values + value)] > 0
                allowed[end] = value
                end += positive > 0
                entangled[node] |= 0 < positive < rows
            certain[node] &= end - allowed_start[limits] == 1
            if end - allowed_start[limits] < values:
                limit_column[limits] = graph.column[slot]
                limits += 1
                allowed_start[limits] = end
        limit_start[node + 1] = limits
        limited[node] = limits > limit_start[node]
        for edge in range(graph.child_start[node], graph.child_start[node + 1]):
            limited[node] |= limited[graph.children[edge]]
            entangled[node] |= entangled[graph.children[edge]]
    return (
        limit_start,
        limit_column[:limits].copy(),
        allowed_start[: limits + 1].copy(),
        allowed[: allowed_start[limits]].copy(),
        certain,
        limited,
        entangled,
    )


@kernel
def find_scopes(graph: Graph, scopes: Writable[Words2D]) -> tuple[bool, bool]:
    """Whether the circuit is smooth and decomposable.

    `scopes` has the columns of each LEAF as a row of bits, and gets those of the other nodes.
    """
    words, smooth, decomposable = scopes.shape[1], True, True
    for node in range(len(graph.kind)):
        for slot in range(graph.slot_start[node], graph.slot_start[node + 1]):
            word, bit = graph.column[slot] >> 6, ONE << np.uint64(graph.column[slot] & 63)
            decomposable &= not scopes[node, word] & bit
            scopes[node, word] |= bit
        for edge in range(graph.child_start[node], graph.child_start[node + 1]):
            for word in range(words):
                scope, child_scope = scopes[node, word], scopes[graph.children[edge], word]
                if graph.kind[node] == PRODUCT:
                    decomposable &= not scope & child_scope
                elif edge > graph.child_start[node]:
                    smooth &= scope == child_scope
                scopes[node, word] = scope | child_scope
    return smooth, decomposable
