"""The probability of evidence under a tree whose every state and value is binary.

Unlike `messages.collect`, this keeps no belief once it is passed on. So it can take each slot for
hundreds of rows at once, on a stack that stays in the first-level cache.
"""

from typing import Any

import numpy as np

from xpc._runtime.jit import helper, inlined, loop
from xpc.kernels.circuit.graph import Graph, values_of
from xpc.kernels.rows.packing import NONE
from xpc.kernels.rows.planes import words_for
from xpc.kernels.vector.lanes import (
    LANES,
    LOG_2,
    aligned,
    load,
    log,
    maximum,
    splat,
    split_exponent,
    where,
)
from xpc.kernels.vector.vectors import store

_ROWS = 256
# Beliefs are scaled back up once the larger of a pair could be this small.
_SMALL = 1e-60


@loop
def is_binary_tree(graph: Graph, node: int) -> bool:
    """Whether `score_binary_tree` can take this tree."""
    for slot in range(graph.slot_start[node], graph.slot_start[node + 1]):
        if graph.states[slot] != 2 or values_of(graph, graph.column[slot]) != 2:
            return False
    return True


@loop
def _order_depth_first(parents: np.ndarray, scratch: np.ndarray, order: np.ndarray) -> None:
    """List the slots so that each is followed by its descendants. `scratch` starts as zeros."""
    for slot in range(len(parents) - 1, -1, -1):
        scratch[slot] += 1
        if parents[slot] >= 0:
            scratch[parents[slot]] += scratch[slot]
    # The room that a slot needs becomes the next free place in it. The last item serves the roots.
    for slot in range(len(parents)):
        place = scratch[parents[slot]]
        scratch[parents[slot]] += scratch[slot]
        order[place], scratch[slot] = slot, place + 1


@inlined
def _emission(graph: Graph, tables: np.ndarray, slot: int) -> tuple[float, float, float, float]:
    """The chances that state 0 shows a 0 and a 1, then those of state 1."""
    if not graph.latent[slot]:
        return 1.0, 0.0, 0.0, 1.0
    at = graph.table_at[slot] + (2 if graph.parent[slot] < 0 else 4)
    return tables[at], tables[at + 1], tables[at + 2], tables[at + 3]


@inlined
def _shown(ones: np.uint64, missing: np.uint64, factors: Any) -> Any:
    """The first factor for a 0, the second for a 1, and their sum for a missing value."""
    shown = where(ones, splat(factors[1]), factors[0])
    return where(~missing, shown, factors[0] + factors[1]) if missing else shown


@inlined
def _send(stack: np.ndarray, at: int, lines: Any, zero: Any, one: Any, table: Any) -> None:
    """Multiply what a parent has heard by the message of a slot whose cell shows these factors."""
    source, heard, target = lines
    if source >= 0:
        zero, one = zero * load(stack, source + at), one * load(stack, source + _ROWS + at)
        zero, one = zero * table[0] + one * table[1], zero * table[2] + one * table[3]
    store(stack, target + at, zero * load(stack, heard + at))
    store(stack, target + _ROWS + at, one * load(stack, heard + _ROWS + at))


@inlined
def _least(emission: Any) -> float:
    """A lower bound on the larger of the two factors that a cell shows."""
    return min(max(emission[0], emission[2]), max(emission[1], emission[3]))


@helper
def score_binary_tree(
    graph: Graph,
    tables: np.ndarray,
    node: int,
    planes: np.ndarray,
    missing_planes: np.ndarray,
    count: int,
    out: np.ndarray,
) -> None:
    """Write the log-probabilities of `count` rows, and scraps to the end of the last word."""
    first = graph.slot_start[node]
    parents = graph.parent[first : graph.slot_start[node + 1]]
    order = np.empty(len(parents), np.int64)
    _order_depth_first(parents, np.zeros(len(parents) + 1, np.int64), order)
    # The stack has a level for each slot that has heard from some of its children. Level 0
    # gathers the roots, and the last holds ones.
    owners, floors = np.full(len(parents) + 1, -1), np.empty(len(parents) + 1)
    top = deepest = 0
    for place in range(len(order) - 1, -1, -1):
        top -= owners[top] == order[place]
        top += owners[top] != parents[order[place]]
        owners[top], deepest = parents[order[place]], max(deepest, top)
    stack = aligned((deepest + 2) * 2 * _ROWS, np.float64)
    _pass_up(graph, tables, first, order, planes, missing_planes, count, stack, owners, floors, out)


@loop
def _pass_up(
    graph: Graph,
    tables: np.ndarray,
    first: int,
    order: np.ndarray,
    planes: np.ndarray,
    missing_planes: np.ndarray,
    count: int,
    stack: np.ndarray,
    owners: np.ndarray,
    floors: np.ndarray,
    out: np.ndarray,
) -> None:
    """By level of the stack: its slot is in `owners`, and a bound on its beliefs in `floors`."""
    parents, top, neutral = graph.parent[first:], 0, len(stack) - 2 * _ROWS
    for at in range(0, 2 * _ROWS, LANES):
        store(stack, neutral + at, splat(1.0))
    for start in range(0, count, _ROWS):
        width, floors[0] = min(_ROWS, 64 * words_for(count) - start), 1.0
        for at in range(0, width, LANES):
            store(stack, at, splat(1.0))
            store(stack, _ROWS + at, splat(1.0))
            store(out, start + at, splat(0.0))
        for place in range(len(order) - 1, -1, -1):
            slot, parent = first + order[place], parents[order[place]]
            table, column = graph.table_at[slot], np.uint64(graph.column[slot])
            last, plane = table if parent < 0 else table + 2, np.uint64(graph.plane_start[column])
            a, b, c, d = moves = tables[table], tables[table + 1], tables[last], tables[last + 1]
            e, f, g, h = emission = _emission(graph, tables, slot)
            is_leaf, source = owners[top] != order[place], top * 2 * _ROWS
            floor = min(a, b, c, d) * _least(emission) * (1.0 if is_leaf else floors[top])
            top -= not is_leaf
            is_first = owners[top] != parent
            top += is_first
            floor *= 1.0 if is_first else floors[top]
            target, owners[top] = top * 2 * _ROWS, parent
            heard = neutral if is_first else target
            # Without children, a slot's message depends on its cell alone.
            of_zero = (a * e + b * g, a * f + b * h) if is_leaf else (e, f)
            of_one = (c * e + d * g, c * f + d * h) if is_leaf else (g, h)
            for at in range(0, width, 64):
                word = np.uint64((start + at) >> 6)
                ones, missing = (
                    planes[word, plane],
                    missing_planes[word, column] if len(missing_planes) else NONE,
                )
                lines = (-1 if is_leaf else source, heard, target)
                # Each case is compiled apart, so that a plain one pays nothing for the others.
                if not (missing or ones):
                    for part in range(0, 64, LANES):
                        _send(stack, at + part, lines, splat(of_zero[0]), splat(of_one[0]), moves)
                elif not missing:
                    for part in range(0, 64, LANES):
                        bits = ones >> np.uint64(part)
                        zero, one = _shown(bits, NONE, of_zero), _shown(bits, NONE, of_one)
                        _send(stack, at + part, lines, zero, one, moves)
                for part in range(0, 64 if missing else 0, LANES):
                    bits, unseen = ones >> np.uint64(part), missing >> np.uint64(part)
                    zero, one = _shown(bits, unseen, of_zero), _shown(bits, unseen, of_one)
                    _send(stack, at + part, lines, zero, one, moves)
            floors[top] = 1.0 if floor < _SMALL else floor
            for at in range(0, width if floor < _SMALL else 0, LANES):
                zero, one = load(stack, target + at), load(stack, target + _ROWS + at)
                exponent, factor = split_exponent(maximum(zero, one))
                store(stack, target + at, zero * factor)
                store(stack, target + _ROWS + at, one * factor)
                store(out, start + at, load(out, start + at) + exponent)
        for at in range(0, width, LANES):
            store(out, start + at, log(load(stack, at)) + load(out, start + at) * LOG_2)
