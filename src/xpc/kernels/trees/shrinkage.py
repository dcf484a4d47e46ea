"""Priors that pull a tree's tables toward those of all the rows."""

import numpy as np

from xpc._runtime.jit import helper, kernel
from xpc.kernels.circuit.graph import MAX_STATES
from xpc.kernels.signatures import Floats, Floats2D, Ints, Writable

_SCALING_STEPS = 3
# A conditional rests on fewer rows than a marginal, and shrinks harder.
_CONDITIONAL_PULL = 2.0


@helper
def shrink_tree(
    plane_start: np.ndarray,
    columns: np.ndarray,
    parents: np.ndarray,
    tables: np.ndarray,
    whole: np.ndarray,
    pseudo_rows: float,
    prior: np.ndarray,
) -> None:
    """Write pseudo-counts for `tables`, from the same tables of all rows, `whole`.

    A marginal shrinks toward the whole's. A conditional, toward the whole's odds ratios, scaled to
    the tree's own marginals.
    """
    work = np.empty((5, MAX_STATES))
    row_goals, goals, row_wholes, wholes, factors = work[0], work[1], work[2], work[3], work[4]
    at = 0
    for slot in range(len(columns)):
        values, rows = plane_start[columns[slot] + 1] - plane_start[columns[slot]] + 1, 1
        if parents[slot] >= 0:
            above = columns[parents[slot]]
            rows = plane_start[above + 1] - plane_start[above] + 1
        table, all_rows, cells = tables[at:], whole[at:], prior[at : at + rows * values]
        at += rows * values
        total = 0.5 * values
        for value in range(values):
            goals[value], wholes[value], factors[value] = 0.0, 0.5, 1.0
        for row in range(rows):
            row_goals[row], row_wholes[row] = 0.0, 0.5 * values / rows
            for value in range(values):
                cell = np.uint64(row * values + value)
                row_goals[row] += table[cell]
                goals[value] += table[cell]
                row_wholes[row] += all_rows[cell]
                wholes[value] += all_rows[cell]
                total += all_rows[cell]
        for value in range(values):
            wholes[value] /= total
            goals[value] += pseudo_rows * wholes[value]
        if parents[slot] < 0:
            for value in range(values):
                cells[value] = pseudo_rows * wholes[value]
            continue
        for row in range(rows):
            row_goals[row] += pseudo_rows * row_wholes[row] / total
            for value in range(values):
                cell = np.uint64(row * values + value)
                cells[cell] = all_rows[cell] + 0.25 * values * wholes[value]
        # Iterative proportional fitting: scale rows and columns in turn to the tree's marginals.
        for _ in range(_SCALING_STEPS):
            for value in range(values):
                wholes[value] = 0.0
            for row in range(rows):
                line, mass = cells[row * values : (row + 1) * values], 0.0
                for value in range(values):
                    mass += line[value] * factors[value]
                for value in range(values):
                    wholes[value] += line[value] * (row_goals[row] / mass)
            for value in range(values):
                factors[value] = goals[value] / wholes[value]
        for row in range(rows):
            line, mass = cells[row * values : (row + 1) * values], 0.0
            for value in range(values):
                mass += line[value] * factors[value]
            for value in range(values):
                line[value] *= factors[value] * (_CONDITIONAL_PULL * pseudo_rows / mass)


@kernel
def shrink_trees(
    plane_start: Ints,
    columns: Writable[Ints],
    parents: Writable[Ints],
    counts: Writable[Floats2D],
    whole: Writable[Floats],
    pseudo_rows: float,
) -> np.ndarray:
    """The priors of (trees, entries) counts, for trees of one shape."""
    prior = np.empty(counts.shape)
    for tree in range(len(counts)):
        shrink_tree(plane_start, columns, parents, counts[tree], whole, pseudo_rows, prior[tree])
    return prior
