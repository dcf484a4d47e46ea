"""Splitting rows in two, again and again, where that most helps Gaussians and tables to fit them.

A split is a threshold on a feature: a direction among the numbers, the distance from a line, or
a score for each label of a column. Each node draws a candidate for each column, and judges them
on some of its rows. With a target, what counts is how well it follows from the other columns.
"""

from typing import NamedTuple

import numpy as np

from xpc._runtime.jit import helper, kernel, loop
from xpc.kernels.chance import draw_below, shuffle_front, uniform
from xpc.kernels.signatures import Flags, Floats, Floats2D, Int32s2D, Ints, Ints2D, Writable
from xpc.kernels.vector.lanes import LANES, load, splat, total

_SAMPLE, _CANDIDATES = 384, 24
# To judge a split, a side shrinks toward the whole by so many rows: its covariance, and each label.
_COVARIANCE_ROWS, _LABEL_ROWS = 8.0, 1.0
# With a target: what the other columns' fit still counts, and the fewest rows that are parted from
# the rest for their class. A component of fewer would show them.
_JOINT_SHARE, _CLASS_ROWS = 0.02, 5.0
_AXIS, _SLANT, _DISTANCE, _LABEL = 0, 1, 2, 3


class Target(NamedTuple):
    """The column that splits serve. If it is a number, it comes last in every block."""

    is_number: bool
    label: int  # its column of `SplitRows.entries`, or -1
    first_entry: int
    last_entry: int
    is_pure: bool  # nodes that are too small for any other split are split by class


NO_TARGET = Target(False, -1, 0, -1, False)


class SplitRows(NamedTuple):
    """Rows in random order. Numbers are never missing, and their blocks are runs of columns."""

    numbers: Floats2D  # (rows, columns with a lattice)
    block_start: Writable[Ints]
    entries: Int32s2D  # (rows, columns with a table worth splitting); -1 for a missing value
    is_ordered: Flags  # by column of `entries`
    is_fixed: Flags  # another column decides it, so a component may hold one value only
    guides: Ints2D  # by column of `entries`: some of `_GaussianSplit.guide` to draw among
    n_entries: int
    weights: Floats
    target: Target


class _GaussianSplit(NamedTuple):
    kind: int
    column: int
    guide: int  # of a label's score: a number, then a column of entries; -1 for its own order
    key: int


class _SplitScratch(NamedTuple):
    x: np.ndarray  # (block, sample) standardised numbers
    shares: np.ndarray  # (2, sample) weights: of the node, and of the upper side
    weighted: np.ndarray
    moments: np.ndarray  # (3, block + 1, block + 1): of the node, the upper side, and scratch
    scales: np.ndarray  # (2, block) means and standard deviations
    directions: np.ndarray  # (2, block) of the candidate, and of the best so far
    tallies: np.ndarray  # (4, entries): the node's, the upper side's, and for labels' scores
    features: np.ndarray


@loop
def _measure(scratch: _SplitScratch, size: int, count: int, side: int) -> None:
    x, weighted, moments = scratch.x, scratch.weighted, scratch.moments[side]
    for a in range(size + 1):
        for at in range(count + -count % LANES):
            weighted[at] = scratch.shares[side, at] * (x[a, at] if a < size else 1.0)
        for b in range(a + 1):
            found = splat(0.0)
            for at in range(0, count, LANES):
                found = found + (
                    load(weighted, at) * load(x[b], at) if b < size else load(weighted, at)
                )
            moments[a, b] = total(found)


@loop
def _side_cost(
    scratch: _SplitScratch, size: int, of_node: float, of_upper: float
) -> tuple[float, float]:
    """Half the log-determinant of a side's covariance for each row, and the last number's part."""
    node, upper, factor = scratch.moments[0], scratch.moments[1], scratch.moments[2]
    rows, cost = of_node * node[size, size] + of_upper * upper[size, size], 1.0
    shrinkage = _COVARIANCE_ROWS / node[size, size]
    for a in range(size):
        factor[size, a] = of_node * node[size, a] + of_upper * upper[size, a]
        for b in range(a + 1):
            rest = (of_node + shrinkage) * node[a, b] + of_upper * upper[a, b]
            rest = (rest - factor[size, a] * factor[size, b] / rows) / (rows + _COVARIANCE_ROWS)
            rest += (a == b) / scratch.scales[1, a] ** 2
            for c in range(b):
                rest -= factor[a, c] * factor[b, c]
            factor[a, b] = rest / factor[b, b] if b < a else np.sqrt(max(rest, 1e-12))
        cost *= factor[a, a]
    return rows * np.log(cost), rows * np.log(factor[size - 1, size - 1]) if size else 0.0


@loop
def _open_node(
    cells: SplitRows, rows: np.ndarray, first: int, size: int, scratch: _SplitScratch
) -> None:
    mass = 0.0
    for at in range(scratch.shares.shape[1]):
        scratch.shares[0, at] = scratch.shares[1, at] = 0.0
    for at, row in enumerate(rows):
        scratch.shares[0, at] = cells.weights[row]
        mass += cells.weights[row]
        for entry in cells.entries[row]:
            scratch.tallies[0, entry] += cells.weights[row]
    for a in range(size):
        mean, variance = 0.0, 1.0
        for at, row in enumerate(rows):
            mean += scratch.shares[0, at] / mass * cells.numbers[row, first + a]
        for at, row in enumerate(rows):
            scratch.x[a, at] = cells.numbers[row, first + a] - mean
            variance += scratch.shares[0, at] / mass * scratch.x[a, at] ** 2
        scratch.scales[0, a], scratch.scales[1, a] = mean, np.sqrt(variance)
        for at in range(len(rows)):
            scratch.x[a, at] /= scratch.scales[1, a]
    _measure(scratch, size, len(rows), 0)


@loop
def _aim(scratch: _SplitScratch, size: int, mass: float, split: _GaussianSplit) -> None:
    """Draw the direction of a split among the first numbers."""
    kind, column, _, key = split
    node, direction, turned = scratch.moments[0], scratch.directions[0], scratch.weighted
    for a in range(size):
        direction[a] = uniform(key, a) - 0.5 if kind == _SLANT else a == column
    for _ in range(2 * (kind == _SLANT)):
        for a in range(size):
            turned[a] = 0.0
            for b in range(size):
                turned[a] += node[max(a, b), min(a, b)] / mass * direction[b]
        for a in range(size):
            direction[a] = turned[a]
    partner, link = 0, 0.0
    for b in range(size if kind == _DISTANCE else 0):
        covariance = node[max(column, b), min(column, b)] / mass
        if b != column and abs(covariance) * (0.5 + uniform(key, b)) > abs(link):
            partner, link = b, covariance
    direction[partner] -= np.sign(link) * (abs(link) > 0)


@loop
def _features(
    cells: SplitRows,
    rows: np.ndarray,
    first: int,
    size: int,
    split: _GaussianSplit,
    best: int,
    scratch: _SplitScratch,
) -> None:
    features, sums, masses = scratch.features, scratch.tallies[2], scratch.tallies[3]
    for at, row in enumerate(rows if split.kind != _LABEL else rows[:0]):
        features[at] = 0.0
        for a in range(size):
            scaled = (cells.numbers[row, first + a] - scratch.scales[0, a]) / scratch.scales[1, a]
            features[at] += scratch.directions[best, a] * scaled
        features[at] = abs(features[at]) if split.kind == _DISTANCE else features[at]
    if split.kind != _LABEL:
        return
    numbers = cells.numbers.shape[1]
    for row in rows:
        entry = guide = cells.entries[row, split.column]
        if split.guide >= numbers:
            guide = uniform(split.key, cells.entries[row, split.guide - numbers])
        elif split.guide >= 0:
            guide = cells.numbers[row, split.guide]
        sums[entry] += cells.weights[row] * guide
        masses[entry] += cells.weights[row]
    for at, row in enumerate(rows):
        entry = cells.entries[row, split.column]
        features[at] = sums[entry] / masses[entry] if entry >= 0 else np.nan
    for row in rows:
        sums[cells.entries[row, split.column]] = masses[cells.entries[row, split.column]] = 0.0


@loop
def _divide(
    cells: SplitRows, rows: np.ndarray, split: _GaussianSplit, features: np.ndarray
) -> float:
    """Turn the features into 1 for the upper side and 0 for the lower; return the upper's weight.

    A missing value goes either way, in proportion.
    """
    mass = mean = square = upper = 0.0
    low, high = np.inf, -np.inf
    for at, row in enumerate(rows):
        if features[at] == features[at]:
            mass += cells.weights[row]
            step = (features[at] - mean) * cells.weights[row] / mass
            square += (features[at] - mean) * (features[at] - mean - step) * cells.weights[row]
            mean, low, high = mean + step, min(low, features[at]), max(high, features[at])
    chance = uniform(split.key, -2)
    threshold = mean + np.sqrt(square / mass) * (chance - 0.5) * (
        0.5 if split.kind == _LABEL else 1.0
    )
    threshold = mean * (0.05 + chance) if split.kind == _DISTANCE else threshold
    threshold = min(max(threshold, (low + mean) / 2), (mean + high) / 2)
    if not square > 1e-18 * mass * mean**2:
        return 0.0
    for at, row in enumerate(rows):
        upper += cells.weights[row] * (features[at] > threshold)
    share, upper = upper / mass, 0.0
    for at, row in enumerate(rows):
        is_missing = features[at] != features[at]
        features[at] = uniform(split.key, row) < share if is_missing else features[at] > threshold
        upper += cells.weights[row] * features[at]
    return upper


@loop
def _gain(
    cells: SplitRows, rows: np.ndarray, size: int, used: np.ndarray, scratch: _SplitScratch
) -> float:
    """The log-likelihood gained by the division in `features`. Labels are judged left out."""
    node, upper = scratch.tallies[0], scratch.tallies[1]
    for at, row in enumerate(rows):
        scratch.shares[1, at] = scratch.shares[0, at] * scratch.features[at]
        for entry in cells.entries[row] if scratch.features[at] else cells.entries[row][:0]:
            upper[entry] += scratch.shares[0, at]
    _measure(scratch, size, len(rows), 1)
    mass = scratch.moments[0, size, size]
    share = scratch.moments[1, size, size] / mass
    gain = mass * (share * np.log(share) + (1 - share) * np.log1p(-share))
    above, below = _side_cost(scratch, size, 0.0, 1.0), _side_cost(scratch, size, 1.0, -1.0)
    gain, target = gain - above[0] - below[0], cells.target
    told = -above[1] - below[1] if target.is_number else 0.0
    for entry in used:
        before = gain
        for count, prior in ((upper[entry], share), (node[entry] - upper[entry], 1 - share)):
            if count > 1e-9:
                others = count - min(count, 1.0)
                gain += count * np.log(
                    (others / prior + _LABEL_ROWS) / (node[entry] - count + others + _LABEL_ROWS)
                )
        upper[entry] = 0.0
        told += (gain - before) * (target.first_entry <= entry <= target.last_entry)
    return told + _JOINT_SHARE * gain if target.is_number or target.label >= 0 else gain


@helper
def _best_split(
    cells: SplitRows,
    rows: np.ndarray,
    first: int,
    size: int,
    least: float,
    state: np.ndarray,
    scratch: _SplitScratch,
) -> _GaussianSplit:
    """Each side must have the share `least`, unless the split is on a fixed column."""
    numbers, labels = cells.numbers.shape[1], cells.entries.shape[1]
    _open_node(cells, rows, first, size, scratch)
    used, count = np.empty(len(rows) * labels, np.int64), 0
    for row in rows:
        for entry in cells.entries[row]:
            if entry >= 0 and scratch.tallies[1, entry] == 0:
                scratch.tallies[1, entry], used[count] = 1.0, entry
                count += 1
    for entry in used[:count]:
        scratch.tallies[1, entry] = 0.0
    free = size - cells.target.is_number
    choices = np.arange(labels + free + 6 * (free > 1))
    shuffle_front(state, choices, len(choices))
    best, best_gain, mass = _GaussianSplit(-1, 0, 0, 0), -np.inf, scratch.moments[0, size, size]
    for tried, choice in enumerate(choices):
        is_forced = choice < labels and cells.is_fixed[choice]
        smallest = 1e-9 if is_forced else least
        if choice == cells.target.label:
            is_forced, smallest = cells.target.is_pure and least > 0.5, (_CLASS_ROWS - 0.5) / mass
            if not is_forced:
                continue
        elif not is_forced and (tried >= _CANDIDATES or least > 0.5):
            continue
        key, guide = draw_below(state, 1 << 52), draw_below(state, cells.guides.shape[1])
        if choice < labels:
            guide = numbers + choice if is_forced else cells.guides[choice, guide]
            is_cut = cells.is_ordered[choice] and (key % 2 != 0 or choice == cells.target.label)
            split = _GaussianSplit(_LABEL, choice, -1 if is_cut else guide, key)
        elif choice < labels + free:
            split = _GaussianSplit(_AXIS, choice - labels, 0, key)
        else:
            split = _GaussianSplit(_SLANT + choice % 2, key % free, 0, key)
        if split.kind != _LABEL:
            _aim(scratch, free, mass, split)
        _features(cells, rows, first, free, split, 0, scratch)
        upper = _divide(cells, rows, split, scratch.features) / mass
        if min(upper, 1 - upper) <= smallest:
            continue
        gain = _gain(cells, rows, size, used[:count], scratch) / mass + 100 * is_forced
        if gain > best_gain:
            best, best_gain = split, gain
            for a in range(free):
                scratch.directions[1, a] = scratch.directions[0, a]
    for entry in used[:count]:
        scratch.tallies[0, entry] = 0.0
    return best


@kernel
def grow_splits(
    cells: SplitRows, leaf_rows: float, most: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's first child, which its sibling follows, or 0; and each row's node.

    Nodes are split, level by level, until they have about `leaf_rows` or number `most` leaves.
    """
    count, widest = len(cells.weights), cells.numbers.shape[1] + 1
    widest = min(widest, 32)
    scratch = _SplitScratch(
        np.zeros((widest, _SAMPLE)), np.zeros((2, _SAMPLE)), np.zeros(_SAMPLE),
        np.zeros((3, widest, widest)), np.ones((2, widest)), np.zeros((2, widest)),
        np.zeros((4, cells.n_entries + 1)), np.zeros(count),
    )  # fmt: skip
    order, moved, state = np.arange(count), np.empty(count, np.int64), np.full(1, seed)
    children, spans = np.zeros(2 * most, np.int64), np.zeros((2 * most, 2), np.int64)
    owners, nodes, node, spans[0, 1] = np.zeros(count, np.int64), 1, -1, count
    while (node := node + 1) < nodes and nodes < 2 * most - 1:
        rows, mass = order[spans[node, 0] : spans[node, 1]], 0.0
        for row in rows:
            mass += cells.weights[row]
        block = draw_below(state, len(cells.block_start) - 1)
        first, size = (
            cells.block_start[block],
            cells.block_start[block + 1] - cells.block_start[block],
        )
        least = max(0.02, leaf_rows / 4 / mass) if mass >= 1.4 * leaf_rows else 1.0
        split = _best_split(cells, rows[:_SAMPLE], first, size, least, state, scratch)
        if split.kind < 0:
            continue
        _features(cells, rows, first, size - cells.target.is_number, split, 1, scratch)
        if not 0 < _divide(cells, rows, split, scratch.features) < mass * (1 - 1e-12):
            continue
        listed, children[node] = 0, nodes
        for side in range(2):
            spans[nodes, 0] = spans[node, 0] + listed
            for at, row in enumerate(rows):
                if scratch.features[at] == side:
                    moved[listed], owners[row] = row, nodes
                    listed += 1
            spans[nodes, 1] = spans[node, 0] + listed
            nodes += 1
        for at in range(listed):
            rows[at] = moved[at]
    return children[:nodes], owners
