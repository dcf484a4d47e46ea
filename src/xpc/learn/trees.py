"""Chow-Liu trees: alone, as the leaves of a circuit, and shared among leaves."""

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.evaluate import finish
from xpc.circuit.fragments import NO_CHILDREN, Fragment, join
from xpc.kernels.circuit.graph import TREE
from xpc.kernels.rows.packing import frozen
from xpc.kernels.rows.pairs import C_LOG_C
from xpc.kernels.trees.leaves import Sample, Slices, Smoothing, fit_leaves, sum_information
from xpc.kernels.trees.orderings import span_matrix
from xpc.learn.training import Training

SEPARATE_TREES = frozen(np.empty((0, 2), np.int64))
# Leaves are fitted in calls of about this length, to share them out and to let Ctrl-C through.
_CALL_NANOSECONDS = 2e5


def learn_tree(training: Training, alpha: float) -> Fragment:
    """The Chow-Liu tree of all the rows."""
    return fit_trees(training.sample, training.whole(), training.smoothing(alpha))


def fit_trees(
    sample: Sample,
    slices: Slices,
    smoothing: Smoothing,
    shared: np.ndarray = SEPARATE_TREES,
    workers: Workers = SERIAL,
) -> Fragment:
    """A tree for each slice: its own Chow-Liu tree, or its part of `shared`."""

    def fit_range(leaves: tuple[int, int]) -> Fragment:
        sizes, slots, counts, prior = fit_leaves(
            sample, slices, *leaves, shared, smoothing, C_LOG_C
        )
        nodes = np.empty((len(sizes), 2), np.int64)
        nodes[:, 0], nodes[:, 1] = TREE, sizes
        return Fragment(nodes, NO_CHILDREN, slots, counts, prior)

    ranges, nanoseconds = _leaf_ranges(sample, slices, pairwise=len(shared) == 0)
    return join(list(workers.map(fit_range, ranges, "Fitting trees", nanoseconds)))


def _leaf_ranges(
    sample: Sample, slices: Slices, pairwise: bool
) -> tuple[list[tuple[int, int]], float]:
    """Runs of leaves that are worth a call each, and roughly the time that all will take."""
    leaves, planes = len(slices.allowed), int(sample.plane_start[-1])
    per_leaf = planes * (150 + planes / 2) if pairwise else 20 * planes
    per_row = planes**2 / 1500 if pairwise else planes / 20
    nanoseconds = leaves * per_leaf + len(slices.rows) * (per_row + 2)
    if nanoseconds < 2 * _CALL_NANOSECONDS:
        return [(0, leaves)], nanoseconds
    calls = np.arange(leaves) * per_leaf + slices.row_start[:-1] * (per_row + 2)
    calls //= max(_CALL_NANOSECONDS, min(nanoseconds / 6, 100 * _CALL_NANOSECONDS))
    firsts = [0, *(np.flatnonzero(calls[1:] > calls[:-1]) + 1).tolist()]
    return list(zip(firsts, [*firsts[1:], leaves], strict=True)), nanoseconds


def information(
    sample: Sample,
    slices: Slices,
    workers: Workers = SERIAL,
    by_weight: bool = False,
    observations: float = 0.0,
) -> np.ndarray:
    """The lower triangle of the columns' mutual information, summed over the slices."""
    columns = len(sample.plane_start) - 1
    matrix = np.zeros((columns, columns), np.float32)
    ranges, nanoseconds = _leaf_ranges(sample, slices, pairwise=True)
    # Threads take lines, not leaves, so that each sum keeps its order.
    shares = workers.threads_for(len(slices.allowed) * columns**2)

    def add_lines(share: int) -> None:
        for first, end in ranges:
            sum_information(
                sample,
                slices,
                first,
                end,
                by_weight,
                observations,
                (share, shares),
                C_LOG_C,
                matrix,
            )

    finish(workers.quiet().map(add_lines, range(shares), "", max(nanoseconds, 1e6)))
    return matrix


def information_within(
    training: Training, rows: np.ndarray, sizes: np.ndarray, workers: Workers = SERIAL
) -> np.ndarray:
    """The `information` that is left within cells, which take so many of these rows in turn."""
    sizes = sizes[sizes > 0]
    allowed = np.ones((len(sizes), training.rows.cardinalities.sum()), bool)
    slices = Slices(rows, np.append(0, np.cumsum(sizes)), allowed)
    return information(training.sample, slices, workers, by_weight=True)


def spanning_slots(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The slots of the tree over these columns that has the most information."""
    return np.column_stack([*span_matrix(matrix, columns), 0 * columns])


def shared_tree(matrix: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    """The tree of Theorem 1, as rows of (column, parent).

    Each block of conditioning columns has its best tree, and so have the columns left. Each
    hangs from the root of the one before, so that the scopes of all regions nest.
    """
    is_free = np.ones(len(matrix), bool)
    is_free[np.concatenate([NO_CHILDREN, *blocks])] = False
    tree, size, previous_root = np.empty((len(matrix), 2), np.int64), 0, -1
    for columns in [*blocks, np.flatnonzero(is_free)]:
        order, parents = span_matrix(matrix, columns)
        end = size + len(order)
        tree[size:end, 0], tree[size:end, 1] = order, parents + size
        tree[size, 1] = previous_root
        previous_root, size = size, end
    return frozen(tree)
