"""Growing a tree that gates a column's distribution by binned features of its context."""

import numpy as np

from xpc._runtime.jit import kernel, loop
from xpc.kernels.chance import uniform
from xpc.kernels.signatures import Bytes2D, Flags, Floats2D, Ints, Ints2D, Writable

BINS = 64  # so that a set of bins is one word


@kernel
def grow_gates(
    bins: Bytes2D,
    is_label: Flags,
    outputs: Floats2D,
    entities: Ints,
    limits: tuple[int, int, float, float],
    seed: int,
    nodes: Writable[Ints2D],
    leaves: Writable[Ints],
) -> int:
    """Split the rows so that their outputs vary least. Returns the number of nodes.

    `bins` are (features, rows). `limits` are the fewest rows and entities of a leaf, the least
    gain in variances, and the chance that a feature is tried. A line of `nodes` becomes a feature,
    the set of its bins that go right, and the left child or 0. The right child follows the left.
    """
    fewest_rows, fewest_entities, least_gain, tried = limits
    count, width = outputs.shape
    order, spans = np.arange(count), np.zeros((len(nodes), 2), np.int64)
    sums, sizes, totals = np.empty((BINS + 1, width)), np.empty(BINS), np.empty(width)
    keys, used, seen = (
        np.empty(BINS),
        np.empty(BINS + 1, np.int64),
        np.empty(fewest_entities, np.int64),
    )
    spans[0, 1], node, made = count, 0, 1
    while node < made:
        first, end = spans[node]
        rows, squares, totals[:], nodes[node, 2] = order[first:end], 0.0, 0.0, 0
        for row in rows:
            leaves[row] = node
            for k in range(width):
                totals[k] += outputs[row, k]
                squares += outputs[row, k] ** 2
        whole = np.sum(totals * totals) / len(rows)
        best = least_gain * (squares - whole) / len(rows) + 1e-7
        for turn in range(2 * len(bins) if len(rows) >= 2 * fewest_rows and squares > whole else 0):
            # The features that were passed over get their turn if no other will do.
            feature, is_spare = turn % len(bins), turn >= len(bins)
            if turn == len(bins) and nodes[node, 2]:
                break
            if (uniform(seed, node * len(bins) + feature) >= tried) == is_spare:
                listed = _tally(bins[feature], outputs, rows, sums, sizes, used)
                if is_label[feature]:
                    _sort_labels(sums, sizes, totals, len(rows), used[:listed], keys)
                gain, right = _best_cut(sums, sizes, totals, used[:listed], len(rows), fewest_rows)
                # Sorting labels by their outputs finds more by chance.
                gain -= whole + is_label[feature] * (listed - 2) * 0.5 * (squares - whole) / len(
                    rows
                )
                if gain > best and _has_entities(bins[feature], right, rows, entities, seen):
                    if not is_label[feature]:  # bins that no row had go with their neighbours
                        right = -(right & -right)
                    best, nodes[node, 0], nodes[node, 1], nodes[node, 2] = (
                        gain,
                        feature,
                        right,
                        made,
                    )
        if nodes[node, 2]:
            middle = first
            for at in range(first, end):
                if not (nodes[node, 1] >> bins[nodes[node, 0], order[at]]) & 1:
                    order[at], order[middle], middle = order[middle], order[at], middle + 1
            spans[made, 0], spans[made, 1] = first, middle
            spans[made + 1, 0], spans[made + 1, 1], made = middle, end, made + 2
        node += 1
    return made


@loop
def _tally(
    line: np.ndarray,
    outputs: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
    sizes: np.ndarray,
    used: np.ndarray,
) -> int:
    """Sum the outputs by bin. Lists the bins that have rows, and returns how many do."""
    for at in range(BINS):
        sizes[at] = 0
    for row in rows:
        at = line[row]
        is_new, sizes[at] = sizes[at] == 0, sizes[at] + 1
        for k in range(outputs.shape[1]):
            sums[at, k] = outputs[row, k] + (0.0 if is_new else sums[at, k])
    listed = 0
    for at in range(BINS):
        used[listed] = at
        listed += sizes[at] > 0
    return listed


@loop
def _sort_labels(
    sums: np.ndarray,
    sizes: np.ndarray,
    totals: np.ndarray,
    count: int,
    used: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Along the direction in which the label that differs most does so."""
    oddest, most = used[0], -1.0
    for at in used:
        odd = 0.0
        for k in range(len(totals)):
            odd += (sums[at, k] - totals[k] * sizes[at] / count) ** 2 / sizes[at]
        if odd > most:
            oddest, most = at, odd
    for place in range(len(used)):
        at, key = used[place], 0.0
        for k in range(len(totals)):
            key += sums[at, k] / sizes[at] * (sums[oddest, k] / sizes[oddest] - totals[k] / count)
        while place and keys[place - 1] > key:
            keys[place], used[place], place = keys[place - 1], used[place - 1], place - 1
        keys[place], used[place] = key, at


@loop
def _best_cut(
    sums: np.ndarray,
    sizes: np.ndarray,
    totals: np.ndarray,
    used: np.ndarray,
    count: int,
    fewest: int,
) -> tuple[float, int]:
    """The greatest sum of squared means, by rows, and the set of the bins after that cut."""
    best, chosen, right, size = 0.0, 0, 0, 0.0
    for k in range(len(totals)):
        sums[BINS, k] = 0
    for place in range(len(used) - 1, 0, -1):
        at, one, other = used[place], 0.0, 0.0
        right, size = right | (1 << at), size + sizes[at]
        for k in range(len(totals)):
            sums[BINS, k] += sums[at, k]
            one, other = one + sums[BINS, k] ** 2, other + (totals[k] - sums[BINS, k]) ** 2
        if fewest <= size <= count - fewest and one / size + other / (count - size) > best:
            best, chosen = one / size + other / (count - size), right
    return best, chosen


@loop
def _has_entities(
    line: np.ndarray, right: int, rows: np.ndarray, entities: np.ndarray, seen: np.ndarray
) -> bool:
    """Whether each side has as many different entities as `seen` has room for."""
    for side in range(2):
        count = 0
        for row in rows:
            is_new = (right >> line[row]) & 1 == side
            for at in range(count):
                is_new &= seen[at] != entities[row]
            if is_new:
                seen[count], count = entities[row], count + 1
                if count == len(seen):
                    break
        if count < len(seen):
            return False
    return True
