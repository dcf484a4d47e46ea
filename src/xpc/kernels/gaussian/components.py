"""Sharing rows among the components of a mixture. Each lane is a component.

`logs` and `shares` are (rows, components padded to whole vectors).
"""

import numpy as np

from xpc._runtime.jit import kernel
from xpc.kernels.rows.packing import ONE
from xpc.kernels.signatures import Floats, Floats2D, Int32s2D, Ints, Ints2D, Writable
from xpc.kernels.vector.lanes import LANES, above, exp, largest, load, maximum, splat, total
from xpc.kernels.vector.simd import lowest_bit
from xpc.kernels.vector.vectors import store


@kernel
def look_up_components(
    base: Floats, changes: Floats2D, usual: Ints, entries: Ints2D, logs: Writable[Floats2D]
) -> None:
    """Set each row to `base` plus the lines of `changes` at its entries that are not `usual`.

    A negative entry is a missing cell. `changes` ends with a line for each column's.
    """
    width, listed = len(base), np.empty(entries.shape[1], np.int64)
    for row in range(len(entries)):
        count = 0
        for column in range(len(usual)):
            entry = entries[row, column]
            listed[count] = (entry if entry >= 0 else len(changes) - len(usual) + column) * width
            count += entry != usual[column]
        for at in range(0, width, LANES):
            found = load(base, at)
            for line in range(count):
                found = found + load(changes, listed[line] + at)
            store(logs, row * width + at, found)


@kernel
def share_out(logs: Writable[Floats2D], scores: Writable[Floats], masses: Writable[Floats]) -> None:
    """Write each row's log-sum. Its `logs` become shares, of the total in `masses`."""
    width = logs.shape[1]
    for row in range(len(logs)):
        tops, mass = splat(-np.inf), splat(0.0)
        for at in range(row * width, (row + 1) * width, LANES):
            tops = maximum(tops, load(logs, at))
        top = largest(tops)
        for at in range(row * width, (row + 1) * width, LANES):
            share, below = splat(0.0), load(logs, at) - top
            if above(below, -40.0):
                share = exp(below)
            store(logs, at, share)
            mass = mass + share
        masses[row] = total(mass)
        scores[row] = top + np.log(masses[row])


@kernel
def list_shares(
    shares: Writable[Floats2D],
    least: Writable[Floats],
    pairs: Writable[Ints2D],
    found: Writable[Floats],
) -> int:
    """List the (row, component) pairs whose share is over the row's `least`; return how many."""
    width, count = shares.shape[1], 0
    for row in range(len(shares)):
        for at in range(0, width, LANES):
            lanes = above(load(shares, row * width + at), least[row])
            while lanes:
                component = at + lowest_bit(lanes)
                lanes &= lanes - ONE
                pairs[0, count], pairs[1, count] = row, component
                found[count] = shares[row, component]
                count += 1
    return count


@kernel
def count_entries(
    entries: Int32s2D,
    rows: Ints,
    components: Ints,
    weights: Floats,
    counts: Writable[Floats2D],
) -> None:
    """Add each pair's weight to the (components, entries) counts. Negative entries are missing."""
    for pair in range(len(rows)):
        table = counts[components[pair]]
        for entry in entries[rows[pair]]:
            if entry >= 0:
                table[np.uint64(entry)] += weights[pair]


@kernel
def mix_tables(
    tables: Floats2D,
    first: int,
    chosen: Writable[Ints],
    rows: Ints,
    components: Ints,
    weights: Floats,
    out: Writable[Floats2D],
) -> None:
    """For the `chosen` pairs, add to the row's line the component's entries from `first` on."""
    for pair in chosen:
        line, table = out[rows[pair]], tables[components[pair], first:]
        for entry in range(len(line)):
            line[entry] += weights[pair] * table[entry]
