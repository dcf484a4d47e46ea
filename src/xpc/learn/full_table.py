"""Circuits that list whole rows: the empirical distribution, and a smoothed contingency table."""

import math

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.circuit.evaluate import count_rows, log_likelihoods
from xpc.circuit.fragments import Fragment, independent_slots
from xpc.circuit.structure import all_assignments, check_parameter_count
from xpc.errors import InputError
from xpc.kernels.circuit.graph import SUM, TREE
from xpc.kernels.rows.packing import pack_codes
from xpc.learn.base_tree import best_pulls, learn_base_tree
from xpc.learn.em import converge
from xpc.learn.training import Training

MAX_DISTINCT_ROWS = 100_000
_MOST_CELLS, _ROWS_PER_CELL = 1024, 4


def learn_empirical(training: Training) -> Fragment:
    """A sum with one leaf for each distinct row."""
    firsts, groups = training.rows.distinct()
    if (count := len(firsts)) > MAX_DISTINCT_ROWS:
        raise InputError(
            f"X has {count:,} distinct rows, and EmpiricalCircuit's limit is {MAX_DISTINCT_ROWS:,}"
        )
    weights, sizes = np.bincount(groups, training.weights), training.rows.cardinalities
    return _listing(training.rows.take(firsts).codes(), sizes, weights, np.zeros(count))


def fills_its_table(training: Training) -> bool:
    """Whether there are so few possible rows that the complete ones give the chance of each."""
    cells = math.prod(training.rows.cardinalities.tolist())
    complete = training.row_weights[~training.rows.incomplete()].sum()
    return cells <= min(_MOST_CELLS, float(complete) / _ROWS_PER_CELL)


def learn_full_table(training: Training, workers: Workers) -> Fragment:
    """Every possible row, shrunk toward the base tree as far as that predicts rows left out."""
    sizes, codes = training.rows.cardinalities, all_assignments(training.rows.cardinalities)
    tree = learn_base_tree(training, workers).circuit(sizes)
    shares = np.exp(log_likelihoods(tree, pack_codes(codes, sizes)))
    even = _listing(codes, sizes, 0 * shares, shares).circuit(sizes)
    weights = training.row_weights * ~training.rows.incomplete()
    counts = count_rows(even, training.rows, weights)[-len(codes) :]
    table = _listing(codes, sizes, counts, shares * best_pulls(counts[None], shares)[0])
    return table._replace(counts=converge(table.circuit(sizes), training, workers).counts)


def _listing(
    codes: np.ndarray, sizes: np.ndarray, counts: np.ndarray, prior: np.ndarray
) -> Fragment:
    count = len(codes)
    check_parameter_count(count * sizes.sum())
    marks = np.zeros((count, sizes.sum()))
    np.put_along_axis(marks, np.cumsum(sizes) - sizes + codes, 1, axis=1)
    nodes = np.array([(TREE, len(sizes))] * count + [(SUM, count)])
    slots = independent_slots(np.tile(np.arange(len(sizes)), count))
    counts, prior = (np.append(marks * cells[:, None], cells) for cells in (counts, prior))
    return Fragment(nodes, np.arange(count), slots, counts, prior)
