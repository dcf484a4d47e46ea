"""The pass over pairs of nodes of two deterministic circuits that share a binary vtree."""

from typing import NamedTuple

import numpy as np

from xpc._runtime.jit import inlined, kernel
from xpc.kernels.circuit.graph import MAX_STATES, PRODUCT, SUM, TREE
from xpc.kernels.signatures import Flags, Floats, Ints, Ints2D, Writable

# Assignments are counted modulo the largest prime whose square fits 63 bits. Unlike a mass, a
# count shows an assignment that one circuit lacks, however improbable the other makes it.
PRIME = 3_037_000_493


class Flat(NamedTuple):
    """Sums, products and one-column leaves (of kind TREE), children first."""

    kind: Writable[Ints]  # by node
    start: Writable[Ints]  # by node, one more: its range of entries
    child: Writable[Ints]  # by entry; of a leaf, its column
    weight: Writable[Floats]  # by entry, of a sum's child or a leaf's value


@kernel
def binarise(
    flat: Flat, parent: Writable[Ints], is_first: Writable[Flags]
) -> tuple[Flat, np.ndarray, np.ndarray]:
    """The circuit with each product cut into pairs along a vtree, given by each node's parent.

    By node, also gives a pin and the number of assignments allowed. A pin is a column that has
    one value throughout the node, as `column * MAX_STATES + value`, or -1.
    """
    most = len(flat.kind) + len(flat.child)
    kind, start = np.empty(most, np.int64), np.zeros(most + 1, np.int64)
    child, weight = np.empty(2 * len(flat.child), np.int64), np.empty(2 * len(flat.child))
    pin, allowed, place = np.empty(most, np.int64), np.zeros(most, np.int64), np.empty_like(kind)
    # By vtree node: the factor that waits there for its sibling.
    waiting, moved, new = np.full(len(parent), -1), np.empty(len(flat.kind), np.int64), 0
    for node in range(len(flat.kind)):
        first, end = flat.start[node], flat.start[node + 1]
        if flat.kind[node] == PRODUCT:
            last = new + end - first - 1
            for entry in range(first, end):
                factor = moved[flat.child[entry]]
                while new < last and waiting[parent[place[factor]]] >= 0:
                    above = parent[place[factor]]
                    other, waiting[above] = waiting[above], -1
                    left, right = (factor, other) if is_first[place[factor]] else (other, factor)
                    kind[new], place[new], start[new + 1] = PRODUCT, above, start[new] + 2
                    child[start[new]], child[start[new] + 1] = left, right
                    pin[new] = pin[left] if pin[left] >= 0 else pin[right]
                    allowed[new] = allowed[left] * allowed[right] % PRIME
                    factor, new = new, new + 1
                if new < last:
                    waiting[parent[place[factor]]] = factor
        else:
            kind[new], start[new + 1] = flat.kind[node], start[new] + end - first
            for entry in range(first, end):
                at, below = start[new] + entry - first, flat.child[entry]
                child[at], weight[at] = below, flat.weight[entry]
                if kind[new] == SUM:
                    child[at] = below = moved[below]
                    place[new] = place[below]
                    pin[new] = pin[below] if entry == first or pin[new] == pin[below] else -1
                    allowed[new] = (allowed[new] + allowed[below]) % PRIME
                elif weight[at] > 0:
                    pin[new] = -1 if allowed[new] else below * MAX_STATES + entry - first
                    place[new], allowed[new] = below, allowed[new] + 1
            new += 1
        moved[node] = new - 1
    return Flat(kind[:new], start[: new + 1], child, weight), pin[:new], allowed[:new]


@kernel
def outline_supports(flat: Flat, pin: Writable[Ints], watched: Writable[Ints]) -> np.ndarray:
    """By node: its pin, then for each watched column a bit for each value allowed, modulo 64."""
    marks = np.full((len(pin), 1 + len(watched)), -1)
    for node in range(len(pin)):
        marks[node, 0], first, end = pin[node], flat.start[node], flat.start[node + 1]
        for word in range(1, 1 + len(watched)):
            if flat.kind[node] == TREE and flat.child[first] != watched[word - 1]:
                continue
            bits = -1 if flat.kind[node] == PRODUCT else 0
            for entry in range(first, end):
                if flat.kind[node] == PRODUCT:
                    bits &= marks[flat.child[entry], word]
                elif flat.kind[node] == SUM:
                    bits |= marks[flat.child[entry], word]
                elif flat.weight[entry] > 0:
                    bits |= 1 << (entry - first) % 64
            marks[node, word] = bits
    return marks


@inlined
def _may_meet(p_marks: np.ndarray, a: int, q_marks: np.ndarray, b: int) -> bool:
    # Pins on one column differ only in their low bits.
    meets, word = not 0 < p_marks[a, 0] ^ q_marks[b, 0] < MAX_STATES, 1
    while meets and word < p_marks.shape[1]:
        meets, word = p_marks[a, word] & q_marks[b, word] != 0, word + 1
    return meets


@kernel
def overlap(
    p: Flat, p_marks: Writable[Ints2D], q: Flat, q_marks: Writable[Ints2D], max_pairs: int
) -> tuple[float, float, int]:
    """Over the assignments that both allow: the sums of p, of p log q, and of 1 modulo PRIME.

    The count is -1 if that takes more than `max_pairs` pairs of nodes.
    """
    width, depth = len(q.kind), len(p.kind) + len(q.kind)
    known = {-1: (0.0, 0.0, 0)}
    # A frame of the stack is a pair, its next step, and its three sums so far.
    frames, sums = np.empty((depth, 4), np.int64), np.empty((depth, 2))
    top, opens, left, right = -1, True, len(p.kind) - 1, width - 1
    while len(known) <= max_pairs:
        if opens:
            top += 1
            unit = int(p.kind[left] == PRODUCT and q.kind[right] == PRODUCT)
            frames[top, 0], frames[top, 1], frames[top, 2], frames[top, 3] = left, right, 0, unit
            sums[top, 0], sums[top, 1] = unit, 0.0
        a, b, step, count = frames[top, 0], frames[top, 1], frames[top, 2], frames[top, 3]
        mass, expected, opens = sums[top, 0], sums[top, 1], False
        a_at, a_size = p.start[a], p.start[a + 1] - p.start[a]
        b_at, b_size = q.start[b], q.start[b + 1] - q.start[b]
        a_forks, b_forks = p.kind[a] == SUM, q.kind[b] == SUM
        if a_forks or b_forks:
            across = b_size if b_forks else 1
            i, j = step // across, step % across
            while i < (a_size if a_forks else 1):
                left = p.child[a_at + i] if a_forks else a
                right = q.child[b_at + j] if b_forks else b
                if _may_meet(p_marks, left, q_marks, right):
                    if left * width + right not in known:
                        step, opens = i * across + j, True
                        break
                    m, e, c = known[left * width + right]
                    share = p.weight[a_at + i] if a_forks else 1.0
                    e += m * np.log(q.weight[b_at + j]) if b_forks else 0.0
                    mass, expected = mass + share * m, expected + share * e
                    count = (count + c) % PRIME
                i, j = (i, j + 1) if j + 1 < across else (i + 1, 0)
        elif p.kind[a] == TREE:
            for value in range(a_size):
                share, other = p.weight[a_at + value], q.weight[b_at + value]
                if share > 0 and other > 0:
                    mass += share
                    expected += share * np.log(other)
                    count += 1
        else:
            while step < 2 and (count or mass):
                left, right = p.child[a_at + step], q.child[b_at + step]
                if left * width + right not in known:
                    opens = True
                    break
                m, e, c = known[left * width + right]
                mass, expected, count = mass * m, expected * m + mass * e, count * c % PRIME
                step += 1
        if opens:
            frames[top, 2], frames[top, 3], sums[top, 0], sums[top, 1] = step, count, mass, expected
        elif top:
            known[a * width + b] = (mass, expected, count)
            top -= 1
        else:
            return mass, expected, count
    return 0.0, 0.0, -1
