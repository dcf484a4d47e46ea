"""Tables that follow a tree of splits only as far as the rows bear out.

A child's table is its parent's times the chance of the child's side given each value. That
chance shrinks toward the side's overall share, and in an ordered column toward its neighbours.
Each lane tries one way of shrinking, and the ways are averaged by how they predict rows left out.
"""

import numpy as np
from numba import types

from xpc._runtime.jit import kernel
from xpc.kernels.signatures import Flags, Floats2D, Ints, Writable
from xpc.kernels.vector.lanes import aligned, exp, largest, log, total, where
from xpc.kernels.vector.vectors import Vector, loader, splatter, store

# Pseudo-rows, from a rule to independence, and the weight of the next value.
_PULLS = np.tile([1e-8, 0.05, 0.3, 1.0, 3.0, 8.0, 24.0, 200.0], 4)
_DECAYS = np.repeat([0.0, 0.25, 0.6, 0.85], 8)
_WAYS = len(_PULLS)
load, splat = loader(Vector(types.float64, _WAYS)), splatter(Vector(types.float64, _WAYS))
# In nats. A column that decides the side so plainly, without exception, is taken to do so always.
_EVIDENCE_OF_A_RULE = 30


@kernel
def inherit_tables(
    children: Writable[Ints],
    starts: Writable[Ints],
    is_ordered: Flags,
    counts: Writable[Floats2D],
    tables: Writable[Floats2D],
) -> None:
    """Fill the (nodes, entries) tables below the root's, from the counts of all nodes."""
    widest = 0
    for column in range(len(is_ordered)):
        widest = max(widest, starts[column + 1] - starts[column])
    near = aligned(2 * widest * _WAYS, np.float64).reshape((2, widest * _WAYS))
    pulls, shares, listed = load(_PULLS, 0), np.empty(2), np.empty(_WAYS)
    for node in range(len(children)):
        child = children[node]
        for column in range(len(is_ordered) if child else 0):
            first, size = starts[column], starts[column + 1] - starts[column]
            sides = counts[child : child + 2, first : first + size]
            decays, lower, upper = load(_DECAYS, 0) * (1.0 * is_ordered[column]), 1e-9, 1e-9
            for value in range(size):
                lower, upper = lower + sides[0, value], upper + sides[1, value]
            shares[0], shares[1] = lower / (lower + upper), upper / (lower + upper)
            for side in range(2):
                passed = splat(0.0)
                for value in range(size):
                    store(near[side], value * _WAYS, passed + pulls * shares[side])
                    passed = (passed + sides[side, value]) * decays
                passed = splat(0.0)
                for value in range(size - 1 if is_ordered[column] else -1, -1, -1):
                    store(near[side], value * _WAYS, load(near[side], value * _WAYS) + passed)
                    passed = (passed + sides[side, value]) * decays
            scores = splat(0.0)
            for value in range(size):
                for side in range(2):
                    count = sides[side, value]
                    if count > 0.02:
                        this = load(near[side], value * _WAYS) + (count - min(count, 1.0))
                        other = load(near[1 - side], value * _WAYS) + sides[1 - side, value]
                        scores = scores + log(this / (this + other)) * count
            store(listed, 0, scores)
            is_rule = listed[0] >= largest(scores) and listed[0] > listed[7] + _EVIDENCE_OF_A_RULE
            trust = (
                where(np.uint64(1), splat(1.0), 0.0) if is_rule else exp(scores - largest(scores))
            )
            for side in range(2):
                table, mass = tables[child + side, first : first + size], 0.0
                for value in range(size):
                    table[value] = tables[node, first + value]
                    if table[value] > 1e-12:
                        chance = shares[side]
                        if is_ordered[column] or counts[node, first + value] > 0:
                            this = load(near[side], value * _WAYS) + sides[side, value]
                            other = load(near[1 - side], value * _WAYS) + sides[1 - side, value]
                            chance = total(trust * this / (this + other)) / total(trust)
                        table[value] *= chance
                    mass += table[value]
                for value in range(size):
                    table[value] /= mass
