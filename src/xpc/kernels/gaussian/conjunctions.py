"""Conjunctions of four conditions: their rows, and their probability under a mixture.

Condition 0 always holds. With C conditions in all, condition C + a is the negation of a.
"""

import numpy as np
from numba import float32

from xpc._runtime.jit import kernel, loop
from xpc.kernels.signatures import Float32s, Float32s2D, Floats, Int16s2D, Words2D, Writable
from xpc.kernels.vector.lanes import aligned, total
from xpc.kernels.vector.simd import popcount
from xpc.kernels.vector.vectors import Vector, loader, store

GROUP = 32  # components in one vector of single floats
load = loader(Vector(float32, GROUP))


@kernel
def count_extensions(
    bits: Writable[Words2D], conjunctions: Writable[Int16s2D], counts: Writable[Float32s2D]
) -> None:
    """For each conjunction, the rows that also meet each of the first conditions.

    `bits` has a line for each condition and negation, with a bit for each row.
    """
    met = np.empty(bits.shape[1], np.uint64)
    for at, parts in enumerate(conjunctions):
        a, b, c, d = bits[parts[0]], bits[parts[1]], bits[parts[2]], bits[parts[3]]
        for word in range(len(met)):
            met[word] = a[word] & b[word] & c[word] & d[word]
        for condition in range(counts.shape[1]):
            line, rows = bits[condition], 0
            for word in range(len(met)):
                rows += popcount(met[word] & line[word])
            counts[at, condition] = rows


@loop
def _open_group(chances: np.ndarray, first: int, lines: np.ndarray) -> None:
    """A vector of components for each condition, and then for each negation."""
    for condition in range(len(chances)):
        chance = load(chances, condition * chances.shape[1] + first)
        store(lines, condition * GROUP, chance)
        store(lines, (len(chances) + condition) * GROUP, 1 - chance)


@kernel
def add_probabilities(
    chances: Writable[Float32s2D],
    weights: Writable[Float32s],
    span: tuple[int, int],
    conjunctions: Writable[Int16s2D],
    out: Writable[Floats],
) -> None:
    """Add what a span of components gives each conjunction, if its conditions are independent.

    `chances` is (conditions, components padded to whole vectors).
    """
    lines = aligned(2 * len(chances) * GROUP, np.float32)
    for first in range(span[0], span[1], GROUP):
        _open_group(chances, first, lines)
        weight = load(weights, first)
        for at in range(len(conjunctions)):
            product = weight
            for part in range(4):
                product = product * load(lines, conjunctions[at, part] * GROUP)
            out[at] += total(product)


@kernel
def find_slopes(
    chances: Writable[Float32s2D],
    span: tuple[int, int],
    conjunctions: Writable[Int16s2D],
    pulls: Writable[Floats],
    slopes: Writable[Float32s2D],
) -> None:
    """For each component, the slope in each chance of the sum of pulls times probabilities.

    Line 0 gets the sum itself, since the chance of condition 0 cannot change.
    """
    size = len(chances) * GROUP
    lines, found = aligned(2 * size, np.float32), aligned(2 * size + GROUP, np.float32)
    for first in range(span[0], span[1], GROUP):
        _open_group(chances, first, lines)
        found[:] = 0.0
        whole = load(found, 0)
        for at in range(len(conjunctions)):
            i, j = conjunctions[at, 0] * GROUP, conjunctions[at, 1] * GROUP
            k, m = conjunctions[at, 2] * GROUP, conjunctions[at, 3] * GROUP
            front = load(lines, i) * load(lines, j) * pulls[at]
            store(found, k, load(found, k) + front * load(lines, m))
            store(found, m, load(found, m) + front * load(lines, k))
            back = load(lines, k) * load(lines, m)
            whole = whole + front * back
            back = back * pulls[at]
            store(found, i, load(found, i) + back * load(lines, j))
            store(found, j, load(found, j) + back * load(lines, i))
        store(found, 0, whole)
        for condition in range(len(chances)):
            for lane in range(GROUP):
                at = condition * GROUP + lane
                slopes[condition, first + lane] = found[at] - found[size + at]
