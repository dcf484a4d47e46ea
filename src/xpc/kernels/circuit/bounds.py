"""The pass that maximises over some cells of a row and sums over others.

It maximises at a sum only if no summed cell is needed to tell the children apart. Elsewhere a
sum of maxima stands for the maximum of a sum, so the result is an upper bound.
"""

import numpy as np

from xpc._runtime.jit import kernel, loop
from xpc.kernels.circuit.graph import (
    PRODUCT,
    SUM,
    TREE,
    Graph,
    first_value,
    parent_states,
    values_of,
)
from xpc.kernels.circuit.passes import Arrays
from xpc.kernels.circuit.routing import find_live, find_possible
from xpc.kernels.rows.packing import MISSING, ONE
from xpc.kernels.rows.planes import all_planes, words_for
from xpc.kernels.signatures import Floats, Int16s2D, Ints, Words2D, Writable

FREE = -2  # the code of a cell to maximise over; MISSING ones are summed out


@loop
def _combine(
    tables: np.ndarray, at: int, beliefs: np.ndarray, base: int, size: int, sums: bool
) -> float:
    result = 0.0
    for state in range(size):
        term = tables[np.uint64(at + state)] * beliefs[np.uint64(base + state)]
        result = result + term if sums else max(result, term)
    return result


@loop
def _likeliest(tables: np.ndarray, at: int, beliefs: np.ndarray, base: int, size: int) -> int:
    best = 0
    for state in range(size):
        if tables[at + state] * beliefs[base + state] > tables[at + best] * beliefs[base + best]:
            best = state
    return best


@loop
def _bound_tree(
    graph: Graph,
    tables: np.ndarray,
    node: int,
    codes: np.ndarray,
    factors: np.ndarray,
    beliefs: np.ndarray,
) -> float:
    first, end = graph.slot_start[node], graph.slot_start[node + 1]
    for slot in range(first, end):
        column, base, states = graph.column[slot], graph.state_at[slot], graph.states[slot]
        top, values = first_value(graph, column), values_of(graph, column)
        emission = graph.table_at[slot] + parent_states(graph, node, slot) * states
        sums = codes[column] == MISSING
        for state in range(states):
            if graph.latent[slot]:
                shown = _combine(tables, emission + state * values, factors, top, values, sums)
            else:
                shown = factors[top + state]
            beliefs[base + state] = shown
    log_scale = 0.0
    for slot in range(end - 1, first - 1, -1):
        base, states, table = graph.state_at[slot], graph.states[slot], graph.table_at[slot]
        sums = graph.latent[slot] > 0 or codes[graph.column[slot]] == MISSING
        if graph.parent[slot] < 0:
            log_scale += np.log(_combine(tables, table, beliefs, base, states, sums))
            continue
        above, most = graph.state_at[first + graph.parent[slot]], 0.0
        rows = parent_states(graph, node, slot)
        for row in range(rows):
            beliefs[above + row] *= _combine(
                tables, table + row * states, beliefs, base, states, sums
            )
            most = max(most, beliefs[above + row])
        if 0 < most < 1e-30:
            log_scale += np.log(most)
            for row in range(rows):
                beliefs[above + row] /= most
    return log_scale


@loop
def _complete_tree(
    graph: Graph,
    tables: np.ndarray,
    node: int,
    factors: np.ndarray,
    beliefs: np.ndarray,
    chosen: np.ndarray,
    filled: np.ndarray,
) -> None:
    """After `_bound_tree`, fill the free cells along the likeliest states."""
    first = graph.slot_start[node]
    for slot in range(first, graph.slot_start[node + 1]):
        column, states, table = graph.column[slot], graph.states[slot], graph.table_at[slot]
        row = 0 if graph.parent[slot] < 0 else chosen[graph.parent[slot]]
        state = _likeliest(tables, table + row * states, beliefs, graph.state_at[slot], states)
        chosen[slot - first] = state
        if filled[column] == FREE:
            if graph.latent[slot]:
                values = values_of(graph, column)
                emission = table + parent_states(graph, node, slot) * states + state * values
                state = _likeliest(tables, emission, factors, first_value(graph, column), values)
            filled[column] = state


@kernel
def bound_rows(
    arrays: Arrays,
    decider_start: Ints,
    deciders: Ints,
    peaks: Floats,
    bits: Words2D,
    missing: Words2D,
    codes: Int16s2D,
    filled: Writable[Int16s2D],
    bounds: Writable[Floats],
) -> None:
    """Write each row's log bound, and in `filled`, a copy of `codes`, one way to fill the row.

    `bits` and `missing` pack the rows with free cells as missing. `peaks` weigh each value of the
    cells that are not summed out. A sum without deciders never maximises.
    """
    graph, tables, logs = arrays.graph, arrays.probabilities, arrays.log_probabilities
    root, count = len(graph.kind) - 1, len(codes)
    possible = np.empty((root + 1, words_for(count)), np.uint64)
    live = np.empty((root + 3, words_for(count)), np.uint64)
    planes, missing_planes = all_planes(bits), all_planes(missing)
    find_possible(graph, arrays.support, tables, 0, root, planes, missing_planes, count, possible)
    find_live(graph, tables, 0, root, possible, live, live[-1])
    values, best, reached = np.empty(root + 1), np.empty(root + 1, np.int64), np.full(root + 1, -1)
    factors, beliefs = np.empty(len(peaks)), np.empty(arrays.most_states)
    chosen = np.empty(arrays.most_states, np.int64)
    for row in range(count):
        row_codes = codes[row]
        for column in range(len(row_codes)):
            top, code = first_value(graph, column), row_codes[column]
            for value in range(values_of(graph, column)):
                fits = (code == FREE) | (code == value)
                factors[top + value] = 1.0 if code == MISSING else peaks[top + value] * fits
        for node in range(root + 1):
            values[node] = -np.inf
            if not live[node, row >> 6] >> np.uint64(row & 63) & ONE:
                continue
            first, end = graph.child_start[node], graph.child_start[node + 1]
            if graph.kind[node] == TREE:
                values[node] = _bound_tree(graph, tables, node, row_codes, factors, beliefs)
            elif graph.kind[node] == PRODUCT:
                values[node] = 0.0
                for edge in range(first, end):
                    values[node] += values[graph.children[edge]]
            else:
                shift, most, mass = graph.parameter_start[node] - first, -np.inf, 0.0
                for edge in range(first, end):
                    term = values[graph.children[edge]] + logs[shift + edge]
                    if term > most:
                        most, best[node] = term, graph.children[edge]
                sums = decider_start[node] == decider_start[node + 1]
                for at in range(decider_start[node], decider_start[node + 1]):
                    sums |= row_codes[deciders[at]] == MISSING
                for edge in range(first, end if sums and most > -np.inf else first):
                    mass += np.exp(values[graph.children[edge]] + logs[shift + edge] - most)
                values[node] = most + np.log(mass) if sums else most
        bounds[row], reached[root] = values[root], row
        for node in range(root if bounds[row] > -np.inf else -1, -1, -1):
            if reached[node] != row:
                continue
            if graph.kind[node] == TREE:
                _bound_tree(graph, tables, node, row_codes, factors, beliefs)
                _complete_tree(graph, tables, node, factors, beliefs, chosen, filled[row])
            elif graph.kind[node] == SUM:
                reached[best[node]] = row
            else:
                for edge in range(graph.child_start[node], graph.child_start[node + 1]):
                    reached[graph.children[edge]] = row
