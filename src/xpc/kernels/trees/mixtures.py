"""EM for a mixture of trees of one shape. Each lane is a component.

A row is listed by the table entries in which it differs from the usual row, so that sparse data
costs little.
"""

import numpy as np

from xpc._runtime.jit import kernel
from xpc.kernels.signatures import Floats, Floats2D, Int16s2D, Int32s, Ints, Ints2D, Writable
from xpc.kernels.vector.lanes import (
    LANES,
    above,
    aligned,
    exp,
    largest,
    load,
    maximum,
    splat,
    total,
)
from xpc.kernels.vector.simd import lowest_bit
from xpc.kernels.vector.vectors import store


@kernel
def list_entries(
    codes: Writable[Int16s2D], cardinalities: Ints, tree: Writable[Ints2D], table_at: Writable[Ints]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each slot's usual entry, where each row's other entries start, and those entries.

    `tree` has rows of (column, parent). A missing value (only in a tree without edges) is an
    entry of its own for each slot, after the tables.
    """
    count, slots, size = len(codes), len(tree), table_at[-1]
    columns, above_columns = tree[:, 0].copy(), np.empty(slots, np.int64)
    strides = np.empty(slots, np.int64)
    for slot in range(slots):
        above_columns[slot] = tree[max(tree[slot, 1], 0), 0]
        strides[slot] = cardinalities[columns[slot]] * (tree[slot, 1] >= 0)
    uses, usual = np.zeros(size + slots, np.int64), table_at[:-1].copy()
    starts, entries = np.zeros(count + 1, np.int64), np.empty(0, np.int32)
    for is_listing in (False, True):
        listed = 0
        for row in range(count):
            row_codes = codes[row]
            for slot in range(slots):
                code, above_code = (
                    row_codes[np.uint64(columns[slot])],
                    row_codes[np.uint64(above_columns[slot])],
                )
                entry = (
                    size + slot if code < 0 else table_at[slot] + above_code * strides[slot] + code
                )
                if is_listing:
                    entries[np.uint64(listed)] = entry
                    listed += entry != usual[slot]
                else:
                    uses[np.uint64(entry)] += 1
            starts[row + 1] = listed
        if not is_listing:
            for slot in range(slots):
                for entry in range(table_at[slot], table_at[slot + 1]):
                    usual[slot] = entry if uses[entry] > uses[usual[slot]] else usual[slot]
                listed += count - uses[usual[slot]]
            entries = np.empty(listed + 1, np.int32)
    return usual, starts, entries


@kernel
def mixture_step(
    starts: Writable[Ints],
    entries: Writable[Int32s],
    weights: Writable[Floats],
    base: Writable[Floats],
    changes: Writable[Floats2D],
    owners: Writable[Ints],
    rule: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each component, and the (entries, components) weight of the listed entries.

    A row's log-probability in a component is `base` plus its `changes`; the components are
    padded to whole vectors. By `rule` a row is shared by its posterior (0), goes to the likeliest
    component, which is written to `owners` (1), or goes to the one in `owners` (2).
    """
    width = len(base)
    sums = aligned(changes.size, np.float64)
    sums[:] = 0.0
    masses, shares = np.zeros(width), aligned(width, np.float64)
    for row in range(len(weights)):
        row_entries = entries[starts[row] : starts[row + 1]]
        if weights[row] == 0:
            continue
        tops = splat(-np.inf)
        for at in range(0, width if rule < 2 else 0, LANES):
            logs = load(base, at)
            for entry in row_entries:
                logs = logs + load(changes, entry * width + at)
            store(shares, at, logs)
            tops = maximum(tops, logs)
        top, mass = largest(tops), splat(0.0)
        if rule:
            for at in range(0, width if rule == 1 else 0, LANES):
                found = above(load(shares, at) - top, -1e-300)
                if found:
                    owners[row] = at + lowest_bit(found)
            masses[owners[row]] += weights[row]
            for entry in row_entries:
                sums[np.uint64(entry * width + owners[row])] += weights[row]
            continue
        for at in range(0, width, LANES):
            store(shares, at, exp(load(shares, at) - top))
            mass = mass + load(shares, at)
        scale = 1 / total(mass)
        for at in range(0, width, LANES):
            if above(load(shares, at), 1e-9):
                share = load(shares, at) * (scale * weights[row])
                store(masses, at, load(masses, at) + share)
                for entry in row_entries:
                    store(sums, entry * width + at, load(sums, entry * width + at) + share)
    return masses, sums.reshape(changes.shape)
