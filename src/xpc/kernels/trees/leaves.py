"""Trees for groups of rows: the leaves of a circuit."""

from typing import NamedTuple

import numpy as np

from xpc._runtime.jit import helper, kernel
from xpc.kernels.circuit.tables import count_tree
from xpc.kernels.rows.pairs import open_pool
from xpc.kernels.rows.planes import empty_planes, gather_planes, words_for
from xpc.kernels.signatures import Flags2D, Float32s2D, Floats, Ints, Ints2D, Words2D, Writable
from xpc.kernels.trees.dependence import add_information, span_columns
from xpc.kernels.trees.shrinkage import shrink_tree


class Sample(NamedTuple):
    """Complete training rows."""

    bits: Words2D
    weights: Floats  # positive and padded with zeros to whole words, or empty for all ones
    plane_start: Ints


class Smoothing(NamedTuple):
    """How a leaf's tables are smoothed."""

    alpha: float
    noisy: bool  # values become latent states, shown faithfully but for the pseudo-counts
    shrinkage: float  # pseudo-rows from the tables of the whole sample
    planes: Writable[Words2D]  # of the whole sample; only shrinkage reads them


class Slices(NamedTuple):
    """The rows and the values of each leaf."""

    rows: Writable[Ints]
    row_start: Writable[Ints]  # by leaf, one more: its range in `rows`
    allowed: Writable[Flags2D]  # (leaves, all values); a column with none is out of scope


@helper
def _open_leaf(
    sample: Sample, slices: Slices, leaf: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A leaf's rows, planes, padded weights and columns."""
    rows = slices.rows[slices.row_start[leaf] : slices.row_start[leaf + 1]]
    planes = empty_planes(sample.bits, len(rows))
    gather_planes(sample.bits, rows, planes)
    weights = np.zeros(64 * words_for(len(rows)) if len(sample.weights) else 0)
    for at in range(min(len(rows), len(weights))):
        weights[at] = sample.weights[rows[at]]
    starts = sample.plane_start
    columns, size = np.empty(len(starts), np.int64), 0
    for column in range(len(starts) - 1):
        in_scope = False
        for value in range(starts[column] + column, starts[column + 1] + column + 1):
            in_scope |= slices.allowed[leaf, value]
        columns[size] = column
        size += in_scope
    return rows, planes, weights, columns[:size]


@kernel
def sum_information(
    sample: Sample,
    slices: Slices,
    first: int,
    end: int,
    by_weight: bool,
    observations: float,
    share: tuple[int, int],
    table: Floats,
    matrix: Writable[Float32s2D],
) -> None:
    """Add the mutual information within leaves `first` to `end`; Theorem 1 is not `by_weight`.

    With a number of `observations`, code 0 marks a missing value: see `observed_pairs`.
    """
    gains = np.empty(len(matrix))
    for leaf in range(first, end):
        rows, planes, weights, columns = _open_leaf(sample, slices, leaf)
        pool = open_pool(sample.bits, rows, planes, weights, sample.plane_start, columns, table)
        scale = 1.0 if by_weight else 1 / pool.size[1]
        unit = pool.size[1] / observations if observations else 0.0
        add_information(pool, sample.plane_start, table, scale, unit, share, gains, matrix)


@kernel
def fit_leaves(
    sample: Sample,
    slices: Slices,
    first: int,
    end: int,
    shared: Ints2D,
    smoothing: Smoothing,
    table: Floats,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Trees for leaves `first` to `end`: their sizes, their slots, counts and prior.

    Slots are rows of (column, parent, latent states). `shared` is one tree for all, as rows of
    (column, parent), of which each leaf takes its scope; if empty, each learns its own.
    """
    starts, noisy = sample.plane_start, smoothing.noisy
    sizes = np.empty(end - first, np.int64)
    slots = np.empty(((end - first) * (len(starts) - 1), 3), np.int64)
    counts, prior = np.empty(0), np.empty(0)
    codes = np.empty((2, 64), np.int64)
    slot_at = at = 0
    for leaf in range(first, end):
        rows, planes, weights, columns = _open_leaf(sample, slices, leaf)
        order, parents = np.empty(len(columns), np.int64), np.empty(len(columns), np.int64)
        if len(shared):
            _restrict(shared, columns, order, parents)
        else:
            pool = open_pool(sample.bits, rows, planes, weights, starts, columns, table)
            span_columns(pool, starts, columns, table, order, parents)
        plain = emitted = 0
        for slot in range(len(order)):
            values = _values(starts, order[slot])
            plain += values * (1 if parents[slot] < 0 else _values(starts, order[parents[slot]]))
            emitted += values * values * noisy
        tables = np.zeros(plain)
        count_tree(starts, order, parents, planes, len(rows), weights, tables, codes)
        pull = np.zeros(plain)
        if smoothing.shrinkage:
            whole, everyone = np.zeros(plain), len(sample.bits)
            count_tree(
                starts, order, parents, smoothing.planes, everyone, sample.weights, whole, codes
            )
            shrink_tree(starts, order, parents, tables, whole, smoothing.shrinkage, pull)
        if at + plain + emitted > len(counts):
            needed = at + (plain + emitted + 4) * (end - leaf)
            counts, prior = _extended(counts, at, needed), _extended(prior, at, needed)
        weight, read = tables[: _values(starts, order[0])].sum(), 0
        for slot in range(len(order)):
            column, values = order[slot], _values(starts, order[slot])
            slots[slot_at, 0], slots[slot_at, 1] = column, parents[slot]
            slots[slot_at, 2] = values * noisy
            slot_at += 1
            for _ in range(1 if parents[slot] < 0 else _values(starts, order[parents[slot]])):
                for value in range(values):
                    counts[at] = tables[read]
                    is_open = noisy or slices.allowed[leaf, starts[column] + column + value]
                    prior[at] = (smoothing.alpha + pull[read]) * is_open
                    at, read = at + 1, read + 1
            for state in range(values * noisy):
                for value in range(values):
                    counts[at], prior[at] = weight * (state == value), smoothing.alpha
                    at += 1
        sizes[leaf - first] = len(order)
    return sizes, slots[:slot_at], counts[:at], prior[:at]


@helper
def _values(plane_start: np.ndarray, column: int) -> int:
    return plane_start[column + 1] - plane_start[column] + 1


@helper
def _extended(array: np.ndarray, used: int, size: int) -> np.ndarray:
    longer = np.empty(size, array.dtype)
    for at in range(used):
        longer[at] = array[at]
    return longer


@helper
def _restrict(
    shared: np.ndarray, columns: np.ndarray, order: np.ndarray, parents: np.ndarray
) -> None:
    in_scope, slot_of, size = np.zeros(len(shared), np.bool_), np.full(len(shared), -1), 0
    for column in columns:
        in_scope[column] = True
    for at in range(len(shared)):
        if in_scope[shared[at, 0]]:
            order[size], slot_of[at] = shared[at, 0], size
            parents[size] = -1 if shared[at, 1] < 0 else slot_of[shared[at, 1]]
            size += 1
