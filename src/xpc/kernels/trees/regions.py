"""The random region graph: Algorithms 1 and 2 of the XPC paper, on bit masks of rows.

A region is split in one of two ways. A conjunction of binary columns gives Q-regions and an
R-region, and those columns leave the scope. A column with more values is cut into two sets of
values, and stays in scope, since the value within the set still matters.
"""

from typing import NamedTuple

import numpy as np

from xpc._runtime.jit import helper, kernel, loop
from xpc.kernels.chance import draw_below, shuffle_front, uniform
from xpc.kernels.rows.planes import list_rows, present, weigh_rows
from xpc.kernels.signatures import Flags, Floats, Floats2D, Ints, Ints2D, Words, Words2D, Writable
from xpc.kernels.trees.leaves import Sample

REMAINDER = -1
# A root that no draw splits gives a plain tree. Sparse data can need many draws.
_ROOT_DRAWS = 1000
# Candidate splits are compared by what they tell of this many planes.
_PROBES = 32


class Growth(NamedTuple):
    """The options of the region graph."""

    conjunction_length: int
    arity: int
    min_weight: float
    max_regions: int
    candidates: int = 1  # splits drawn for each region, of which the best is kept


class Regions(NamedTuple):
    """The S-regions, parents first. The children of each are consecutive."""

    first_child: Writable[Ints]
    arity: Writable[Ints]  # 0 for a leaf
    weight: Writable[Floats]
    cell: Writable[Ints]  # the assignment that leads here, a bit for each column; or REMAINDER
    conjunction: Writable[Ints2D]  # (regions, length): the columns that split it, padded with -1
    cell_weights: Writable[Floats2D]  # (regions, 2 ** length): the weight of each assignment


class _Split(NamedTuple):
    """A drawn split, and the room to draw it in."""

    columns: np.ndarray  # candidates, the drawn ones first
    cells: np.ndarray  # assignments or values in the order tried, the taken ones first
    cell_masks: np.ndarray
    cell_weights: np.ndarray


class _RegionToSplit(NamedTuple):
    """A region to split, and the room for its children."""

    mask: np.ndarray
    allowed: np.ndarray
    ordering: np.ndarray  # what is left of it
    child_masks: np.ndarray
    child_allowed: np.ndarray


@kernel
def grow_regions(
    sample: Sample,
    planes: Words2D,
    is_ordered: Flags,
    ordering: Ints,
    growth: Growth,
    seed: int,
) -> tuple[Regions, np.ndarray, np.ndarray, np.ndarray]:
    """The regions, then the arrays of the `Slices` of those that are leaves.

    `planes` is by column. `ordering` gives the columns to condition on; if it is empty, each
    region draws its own.
    """
    starts, count, words = sample.plane_start, len(sample.bits), planes.shape[1]
    columns, length = len(starts) - 1, growth.conjunction_length
    capacity = growth.max_regions
    regions = Regions(
        np.zeros(capacity, np.int64),
        np.zeros(capacity, np.int64),
        np.zeros(capacity),
        np.full(capacity, REMAINDER),
        np.full((capacity, length), -1),
        np.zeros((capacity, 1 << length)),
    )
    masks = np.empty((capacity, words), np.uint64)
    allowed = np.empty((capacity, starts[-1] + columns), np.bool_)
    depth, waiting = np.zeros(capacity, np.int64), np.zeros(capacity, np.int64)
    split = _Split(
        np.empty(columns, np.int64),
        np.empty(256, np.int64),
        np.empty((1 << length, words), np.uint64),
        np.empty(256),
    )
    for word in range(words):
        masks[0, word] = present(count, word)
    allowed[0, :] = True
    regions.weight[0] = weigh_rows(masks[0], sample.weights)
    state = np.full(1, seed)
    size = pending = leaves = 1
    while pending and leaves + 3 <= growth.max_regions:
        at = draw_below(state, pending)
        region, pending = waiting[at], pending - 1
        waiting[at] = waiting[pending]
        if regions.weight[region] < 2 * growth.min_weight:
            continue
        # Each child of a split is two leaves of the region graph, and replaces its parent.
        most = min(growth.arity, (growth.max_regions - leaves + 1) // 2)
        place = _RegionToSplit(
            masks[region], allowed[region], ordering[depth[region] :], masks[size:], allowed[size:]
        )
        tries = _ROOT_DRAWS if region == 0 and len(ordering) == 0 else 1
        arity, drawn = _best_split(
            sample, planes, is_ordered, place, len(ordering) == 0, most, tries, growth, state, split
        )
        column = split.columns[0]
        if arity and starts[column + 1] - starts[column] == 1:
            _copy(split.columns[:drawn], regions.conjunction[region])
            _copy(split.cell_weights[: 1 << drawn], regions.cell_weights[region])
        regions.first_child[region], regions.arity[region] = size, arity
        for at in range(arity):
            regions.cell[size] = split.cells[at] if at < arity - 1 else REMAINDER
            regions.weight[size] = weigh_rows(masks[size], sample.weights)
            depth[size], waiting[pending] = depth[region] + drawn, size
            size, pending = size + 1, pending + 1
        leaves += 2 * arity - 1 if arity else 0
    rows, row_start, leaf = np.empty(count, np.int64), np.zeros(size + 1, np.int64), 0
    for region in range(size):
        if regions.arity[region] == 0:
            row_start[leaf + 1] = row_start[leaf] + list_rows(
                masks[region], rows[row_start[leaf] :]
            )
            _copy(allowed[region], allowed[leaf])
            leaf += 1
    grown = Regions(
        regions.first_child[:size],
        regions.arity[:size],
        regions.weight[:size],
        regions.cell[:size],
        regions.conjunction[:size],
        regions.cell_weights[:size],
    )
    return grown, rows, row_start[: leaf + 1], allowed[:leaf]


@helper
def _best_split(
    sample: Sample,
    planes: np.ndarray,
    is_ordered: np.ndarray,
    place: _RegionToSplit,
    at_random: bool,
    most: int,
    tries: int,
    growth: Growth,
    state: np.ndarray,
    split: _Split,
) -> tuple[int, int]:
    """Write the best of some drawn splits. Returns its numbers of children and of columns."""
    starts, mask, allowed = sample.plane_start, place.mask, place.allowed
    probe_seed, best_seed, best_gain, is_repeat = state[0], 0, -np.inf, False
    drawn = attempt = 0
    while True:
        seed, arity = state[0], 0
        length = growth.conjunction_length
        drawn = _draw_columns(starts, allowed, place.ordering, at_random, length, state, split)
        column = split.columns[0]
        if drawn and starts[column + 1] - starts[column] > 1:
            arity = _cut_values(
                sample, planes, mask, allowed, is_ordered[column], growth, state, split,
                place.child_masks, place.child_allowed,
            )  # fmt: skip
        elif drawn:
            arity = _take_cells(
                sample, planes, mask, allowed, drawn, most, not at_random, growth, state, split,
                place.child_masks, place.child_allowed,
            )  # fmt: skip
        if is_repeat or not drawn or (arity and growth.candidates == 1):
            return arity, drawn
        if arity:
            gain = _purity(
                sample, planes, place.child_masks[:arity], probe_seed, split.cell_masks[0]
            )
            best_seed, best_gain = (seed, gain) if gain > best_gain else (best_seed, best_gain)
        attempt += 1
        if attempt >= growth.candidates and best_gain > -np.inf:
            # Drawing the winner again from its seed is simpler than keeping its children.
            state[0], is_repeat = best_seed, True
        elif attempt >= max(tries, growth.candidates):
            return 0, drawn


@loop
def _purity(
    sample: Sample, planes: np.ndarray, masks: np.ndarray, seed: int, scratch: np.ndarray
) -> float:
    """The log-likelihood of some planes, if each is independent within each child."""
    purity = 0.0
    for child in range(len(masks)):
        weight = weigh_rows(masks[child], sample.weights)
        for probe in range(min(_PROBES, len(planes))):
            plane = planes[
                int(uniform(seed, probe + 1) * len(planes)) if len(planes) > _PROBES else probe
            ]
            for word in range(len(scratch)):
                scratch[word] = masks[child, word] & plane[word]
            ones = weigh_rows(scratch, sample.weights)
            if 0 < ones < weight:
                purity += ones * np.log(ones / weight) + (weight - ones) * np.log1p(-ones / weight)
    return purity


@loop
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@loop
def _draw_columns(
    starts: np.ndarray,
    allowed: np.ndarray,
    ordering: np.ndarray,
    at_random: bool,
    length: int,
    state: np.ndarray,
    split: _Split,
) -> int:
    """Put the columns of the next split first in `split.columns`, and return their number."""
    columns, candidates, scope = split.columns, 0, 0
    for column in range(len(starts) - 1):
        values = 0
        for value in range(starts[column] + column, starts[column + 1] + column + 1):
            values += allowed[value]
        columns[candidates] = column
        candidates, scope = candidates + (values > 1), scope + (values > 0)
    if not at_random:
        candidates = min(len(ordering), length)
        _copy(ordering[:candidates], columns)
    drawn = 0
    while drawn < min(length, candidates):
        if at_random:
            shuffle_front(state, columns[drawn:candidates], 1)
        if starts[columns[drawn] + 1] - starts[columns[drawn]] == 1:
            drawn += 1
        elif drawn == 0:
            return 1
        elif at_random:
            candidates -= 1
            columns[drawn] = columns[candidates]
        else:
            break
    # Something must be left for the tree.
    return min(drawn, scope - 1)


@helper
def _take_cells(
    sample: Sample,
    planes: np.ndarray,
    mask: np.ndarray,
    allowed: np.ndarray,
    drawn: int,
    most: int,
    passes_constants: bool,
    growth: Growth,
    state: np.ndarray,
    split: _Split,
    masks: np.ndarray,
    child_allowed: np.ndarray,
) -> int:
    """Algorithm 2: try each assignment once. Write the children, and return their number.

    With `passes_constants`, columns on which all rows agree give a lone remainder. Otherwise a
    copy of an earlier column would end all growth along a fixed ordering.
    """
    starts, cells, cell_masks = sample.plane_start, split.cells[: 1 << drawn], split.cell_masks
    _copy(mask, cell_masks[0])
    for at in range(drawn):
        plane = planes[starts[split.columns[at]]]
        for cell in range(1 << at):
            zeros, ones = cell_masks[cell], cell_masks[cell + (1 << at)]
            for word in range(len(mask)):
                ones[word] = zeros[word] & plane[word]
                zeros[word] &= ~plane[word]
    left, occupied = 0.0, 0
    for cell in range(len(cells)):
        cells[cell], split.cell_weights[cell] = cell, weigh_rows(cell_masks[cell], sample.weights)
        left, occupied = left + split.cell_weights[cell], occupied + (split.cell_weights[cell] > 0)
    shuffle_front(state, cells, len(cells))
    taken = 0
    for at in range(len(cells)):
        weight = split.cell_weights[cells[at]]
        if taken < most - 1 and min(weight, left - weight) >= growth.min_weight:
            cells[taken] = cells[at]
            taken, left = taken + 1, left - weight
    if taken == 0 and not (passes_constants and occupied == 1):
        return 0
    remainder = masks[taken]
    _copy(mask, remainder)
    for child in range(taken):
        for word in range(len(mask)):
            masks[child, word] = cell_masks[cells[child], word]
            remainder[word] &= ~masks[child, word]
    for child in range(taken + 1):
        _copy(allowed, child_allowed[child])
        for column in split.columns[:drawn]:
            child_allowed[child, starts[column] + column] = False
            child_allowed[child, starts[column] + column + 1] = False
    return taken + 1


@helper
def _cut_values(
    sample: Sample,
    planes: np.ndarray,
    mask: np.ndarray,
    allowed: np.ndarray,
    is_ordered: bool,
    growth: Growth,
    state: np.ndarray,
    split: _Split,
    masks: np.ndarray,
    child_allowed: np.ndarray,
) -> int:
    """Cut a column's values in two at random. Write the children, and return their number."""
    column = split.columns[0]
    low, high = sample.plane_start[column], sample.plane_start[column + 1]
    values, weights, rest, found = split.cells, split.cell_weights, masks[1], split.cell_masks[0]
    _copy(mask, rest)
    count, weight = 0, 0.0
    for value in range(high - low, -1, -1):
        if allowed[low + column + value]:
            for word in range(len(mask)):
                found[word] = rest[word] & planes[low + value - 1, word] if value else rest[word]
                rest[word] &= ~found[word]
            values[count], weights[value] = value, weigh_rows(found, sample.weights)
            count, weight = count + 1, weight + weights[value]
    if not is_ordered:
        shuffle_front(state, values[:count], count)
    cut = cuts = 0
    before = 0.0
    for at in range(1, count):
        before += weights[values[at - 1]]
        if min(before, weight - before) >= growth.min_weight:
            cuts += 1
            cut = at if draw_below(state, cuts) == 0 else cut
    if cut == 0:
        return 0
    # The side without value 0 is the union of its planes.
    side = values[cut:count]
    for value in side:
        side = values[:cut] if value == 0 else side
    _copy(allowed, child_allowed[1])
    _copy(allowed, child_allowed[0])
    child_allowed[0, low + column : high + column + 1] = False
    masks[0, :] = 0
    for value in side:
        child_allowed[0, low + column + value], child_allowed[1, low + column + value] = True, False
        for word in range(len(mask)):
            masks[0, word] |= mask[word] & planes[low + value - 1, word]
    for word in range(len(mask)):
        rest[word] = mask[word] & ~masks[0, word]
    return 2


@kernel
def split_in_two(
    sample: Sample,
    planes: Words2D,
    is_ordered: Flags,
    mask: Writable[Words],
    allowed: Writable[Flags],
    columns: Writable[Ints],
    min_weight: float,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and allowed values of two sides, cut on the first of `columns` that can be.

    Both are empty if none can.
    """
    masks, sides = np.empty((2, len(mask)), np.uint64), np.empty((2, len(allowed)), np.bool_)
    scratch = np.empty((1, len(mask)), np.uint64)
    split = _Split(np.empty(1, np.int64), np.empty(256, np.int64), scratch, np.empty(256))
    growth, state, found = Growth(1, 2, min_weight, 4, 1), np.full(1, seed), 0
    for column in columns:
        split.columns[0] = column
        found = _cut_values(
            sample, planes, mask, allowed, is_ordered[column], growth, state, split, masks, sides
        )
        if found:
            break
    return masks[:found], sides[:found]
