"""Message passing within one tree, for LANES rows at a time.

`beliefs` holds a vector for each state of each slot. Beliefs are plain products, kept in range
by exact powers of two.
"""

from typing import Any, NamedTuple

import numpy as np

from xpc._runtime.jit import inlined, loop
from xpc.kernels.chance import uniform
from xpc.kernels.circuit.graph import Graph, first_value, parent_states, values_of
from xpc.kernels.rows.packing import NONE, ONE
from xpc.kernels.vector.lanes import (
    LANES,
    LOG_2,
    if_positive,
    load,
    log,
    maximum,
    splat,
    split_exponent,
    total,
    where,
)
from xpc.kernels.vector.simd import lowest_bit
from xpc.kernels.vector.vectors import store

ALL_LANES = np.uint64(2**LANES - 1)


class Evidence(NamedTuple):
    """What is known of some rows."""

    planes: np.ndarray
    missing_planes: np.ndarray  # empty if every cell is observed
    rows: np.ndarray  # the row of the block that each position of the planes holds
    soft: np.ndarray  # (rows of the block or 1, values of all columns) factors, or empty


@inlined
def _observe(
    evidence: Evidence, at: int, column: int, low: int, high: int, out: np.ndarray, out_at: int
) -> None:
    """Write the factor of each value of a column, for the rows from position `at`."""
    word, shift = at >> 6, np.uint64(at & 63)
    missing = evidence.missing_planes[word, column] if len(evidence.missing_planes) else NONE
    planes, others = evidence.planes[word, low:high], NONE
    for plane in range(len(planes)):
        others |= planes[plane]
        allowed = (missing | planes[plane]) >> shift
        store(out, out_at + (plane + 1) * LANES, where(allowed, splat(1.0), 0.0))
    store(out, out_at, where(~others >> shift, splat(1.0), 0.0))
    if len(evidence.soft):
        for lane in range(min(LANES, len(evidence.rows) - at)):
            factors = evidence.soft[min(evidence.rows[at + lane], len(evidence.soft) - 1)]
            for value in range(high - low + 1):
                out[out_at + value * LANES + lane] *= factors[low + column + value]


@inlined
def _combine(
    table: np.ndarray, at: int, vectors: np.ndarray, vectors_at: int, size: int, maximise: bool
) -> Any:
    """The sum, or the largest, of `size` vectors times their table entries."""
    result = load(vectors, vectors_at) * table[np.uint64(at)]
    for state in range(1, size):
        vector, entry = load(vectors, vectors_at + state * LANES), table[np.uint64(at + state)]
        result = maximum(result, vector * entry) if maximise else result + vector * entry
    return result


@loop
def collect(
    graph: Graph,
    tables: np.ndarray,
    node: int,
    evidence: Evidence,
    at: int,
    maximise: bool,
    beliefs: np.ndarray,
    scratch: np.ndarray,
) -> Any:
    """Pass messages to the roots, and return the rows' log-probabilities.

    Afterwards a belief is proportional to the probability of the evidence below it.
    """
    first, end = graph.slot_start[node], graph.slot_start[node + 1]
    columns, parents, latents = (
        graph.column[first:end],
        graph.parent[first:end],
        graph.latent[first:end],
    )
    sizes, state_at, table_at = (
        graph.states[first:end],
        graph.state_at[first:end],
        graph.table_at[first:end],
    )
    word, shift, is_soft = np.uint64(at >> 6), np.uint64(at & 63), len(evidence.soft) > 0
    for slot in range(len(columns)):
        column, base = np.uint64(columns[slot]), state_at[slot] * LANES
        low, high = graph.plane_start[column], graph.plane_start[column + ONE]
        latent, values = latents[slot], high - low + 1
        rows = 1 if parents[slot] < 0 else sizes[np.uint64(parents[slot])]
        emission = table_at[slot] + rows * latent
        if values == 2 and not (is_soft or maximise):
            # A binary cell selects a state's factor: of a 0, of a 1, or of either.
            missing = (
                evidence.missing_planes[word, column] >> shift
                if len(evidence.missing_planes)
                else NONE
            )
            ones = evidence.planes[word, np.uint64(low)] >> shift
            for state in range(latent):
                cell = np.uint64(emission + 2 * state)
                shown = where(ones, splat(tables[cell + ONE]), tables[cell])
                either = tables[cell] + tables[cell + ONE]
                store(beliefs, base + state * LANES, where(~missing, shown, either))
            if not latent:
                store(beliefs, base, where(~ones, splat(1.0), 0.0))
                store(beliefs, base + LANES, where(ones | missing, splat(1.0), 0.0))
            continue
        _observe(
            evidence,
            at,
            columns[slot],
            low,
            high,
            scratch if latent else beliefs,
            0 if latent else base,
        )
        for state in range(latent):
            shown = _combine(tables, emission + state * values, scratch, 0, values, maximise)
            store(beliefs, base + state * LANES, shown)
    mass, doublings = splat(1.0), splat(0.0)
    for step in range(len(columns)):
        last = np.uint64(len(columns) - 1 - step)
        base, states, table = state_at[last] * LANES, sizes[last], table_at[last]
        if parents[last] < 0:
            mass = mass * _combine(tables, table, beliefs, base, states, maximise)
            exponent, factor = split_exponent(mass)
            mass, doublings = mass * factor, doublings + exponent
            continue
        parent = np.uint64(parents[last])
        above, rows = state_at[parent] * LANES, sizes[parent]
        if states == 2 and rows == 2 and not maximise:
            zero = load(beliefs, above) * _combine(tables, table, beliefs, base, 2, False)
            one = load(beliefs, above + LANES) * _combine(
                tables, table + 2, beliefs, base, 2, False
            )
            exponent, factor = split_exponent(maximum(zero, one))
            store(beliefs, above, zero * factor)
            store(beliefs, above + LANES, one * factor)
        else:
            top = splat(0.0)
            for row in range(rows):
                message = _combine(tables, table + row * states, beliefs, base, states, maximise)
                belief = load(beliefs, above + row * LANES) * message
                store(beliefs, above + row * LANES, belief)
                top = maximum(top, belief)
            exponent, factor = split_exponent(top)
            for row in range(rows):
                store(beliefs, above + row * LANES, load(beliefs, above + row * LANES) * factor)
        doublings = doublings + exponent
    return log(mass) + doublings * LOG_2


@inlined
def _quotient_or_zero(top: Any, bottom: Any) -> Any:
    return if_positive(bottom, top / bottom, 0.0)


@inlined
def _share_out(
    tables: np.ndarray,
    table: int,
    rows: int,
    states: int,
    sources: np.ndarray,
    sources_at: int,
    beliefs: np.ndarray,
    base: int,
    ratios: np.ndarray,
    counts: np.ndarray,
    counts_at: int,
) -> None:
    """Spread the posteriors of a table's rows over its states, whose beliefs they replace."""
    if rows == 2 and states == 2 and len(counts) == 0:
        zero, one, cell = load(beliefs, base), load(beliefs, base + LANES), np.uint64(table)
        a, b, c, d = tables[cell], tables[cell + ONE], tables[table + 2], tables[table + 3]
        if_zero = _quotient_or_zero(load(sources, sources_at), zero * a + one * b)
        if_one = _quotient_or_zero(load(sources, sources_at + LANES), zero * c + one * d)
        store(beliefs, base, zero * (if_zero * a + if_one * c))
        store(beliefs, base + LANES, one * (if_zero * b + if_one * d))
        return
    for row in range(rows):
        message = _combine(tables, table + row * states, beliefs, base, states, False)
        store(
            ratios, row * LANES, _quotient_or_zero(load(sources, sources_at + row * LANES), message)
        )
    for state in range(states):
        belief, share = load(beliefs, base + state * LANES), splat(0.0)
        for row in range(rows):
            cell, ratio = np.uint64(table + row * states + state), load(ratios, row * LANES)
            share = share + ratio * tables[cell]
            if len(counts):
                counts[cell - np.uint64(counts_at)] += tables[cell] * total(ratio * belief)
        store(beliefs, base + state * LANES, belief * share)


@loop
def distribute(
    graph: Graph,
    tables: np.ndarray,
    node: int,
    evidence: Evidence,
    at: int,
    flows: np.ndarray,
    beliefs: np.ndarray,
    scratch: np.ndarray,
    ratios: np.ndarray,
    counts: np.ndarray,
    counts_at: int,
    marginals: np.ndarray,
    in_place: bool,
) -> None:
    """After `collect`, spread the LANES `flows` into the tree over its tables and values.

    `counts` starts at parameter `counts_at`, and `marginals` is (values, rows of the block).
    Either may be empty. `in_place` says that positions are the block's own rows.
    """
    first = graph.slot_start[node]
    for slot in range(first, graph.slot_start[node + 1]):
        column, states, table = graph.column[slot], graph.states[slot], graph.table_at[slot]
        base, rows = graph.state_at[slot] * LANES, parent_states(graph, node, slot)
        is_root, values = graph.parent[slot] < 0, values_of(graph, column)
        sources = flows if is_root else beliefs
        above = 0 if is_root else graph.state_at[first + graph.parent[slot]] * LANES
        _share_out(
            tables, table, rows, states, sources, above, beliefs, base, ratios, counts, counts_at
        )
        shown, shown_at = beliefs, base
        if graph.latent[slot]:
            low, emission = graph.plane_start[column], table + rows * states
            _observe(evidence, at, column, low, low + values - 1, scratch, 0)
            _share_out(
                tables,
                emission,
                states,
                values,
                beliefs,
                base,
                scratch,
                0,
                ratios,
                counts,
                counts_at,
            )
            shown, shown_at = scratch, 0
        if len(marginals) == 0 or len(evidence.missing_planes) == 0:
            continue
        # Only missing values are added to: an observed cell's posterior is known without a pass.
        missing = evidence.missing_planes[at >> 6, column] >> np.uint64(at & 63) & ALL_LANES
        top = first_value(graph, column)
        for value in range(values if in_place and missing else 0):
            line = marginals[top + value]
            store(line, at, load(line, at) + load(shown, shown_at + value * LANES))
        while missing and not in_place:
            lane = lowest_bit(missing)
            missing &= missing - ONE
            row, source = np.uint64(evidence.rows[at + lane]), shown_at + lane
            if values == 2:
                marginals[np.uint64(top), row] += shown[np.uint64(source)]
                marginals[np.uint64(top + 1), row] += shown[np.uint64(source + LANES)]
                continue
            for value in range(values):
                marginals[np.uint64(top + value), row] += shown[np.uint64(source + value * LANES)]


@inlined
def _pick(
    tables: np.ndarray, at: int, beliefs: np.ndarray, base: int, size: int, chance: float
) -> int:
    """A state in proportion to entry times belief; the likeliest if `chance` is negative."""
    if size == 2:
        zero, one = tables[at] * beliefs[base], tables[at + 1] * beliefs[base + LANES]
        return int(one > zero if chance < 0 else chance * (zero + one) < one)
    best, best_mass, mass = 0, 0.0, 0.0
    for state in range(size):
        share = tables[at + state] * beliefs[base + state * LANES]
        mass += share
        if share > best_mass:
            best, best_mass = state, share
    left = chance * mass
    for state in range(size if chance >= 0 else 0):
        left -= tables[at + state] * beliefs[base + state * LANES]
        if left < 0:
            return state
    return best


@loop
def assign(
    graph: Graph,
    tables: np.ndarray,
    node: int,
    evidence: Evidence,
    at: int,
    maximise: bool,
    keys: np.ndarray,
    beliefs: np.ndarray,
    scratch: np.ndarray,
    chosen: np.ndarray,
    codes: np.ndarray,
) -> None:
    """After `collect`, draw or maximise each slot in turn, and write the values to `codes`."""
    first, rows = graph.slot_start[node], evidence.rows[at : at + LANES]
    for slot in range(first, graph.slot_start[node + 1]):
        column, states, table = graph.column[slot], graph.states[slot], graph.table_at[slot]
        base, parent = graph.state_at[slot] * LANES, graph.parent[slot]
        for lane in range(len(rows)):
            row = table if parent < 0 else table + chosen[parent, lane] * states
            chance = -1.0 if maximise else uniform(keys[rows[lane]], 2 * slot)
            state = _pick(tables, row, beliefs, base + lane, states, chance)
            chosen[slot - first, lane] = codes[rows[lane], column] = state
        if graph.latent[slot]:
            low, values = graph.plane_start[column], values_of(graph, column)
            emission = table + parent_states(graph, node, slot) * states
            _observe(evidence, at, column, low, low + values - 1, scratch, 0)
            for lane in range(len(rows)):
                row = emission + chosen[slot - first, lane] * values
                chance = -1.0 if maximise else uniform(keys[rows[lane]], 2 * slot + 1)
                codes[rows[lane], column] = _pick(tables, row, scratch, lane, values, chance)
