"""Learning from rows that have missing values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import fill_codes, random_keys
from xpc.circuit.fragments import Fragment
from xpc.kernels.rows.packing import pack_codes
from xpc.learn.base_tree import learn_base_tree
from xpc.learn.em import converge
from xpc.learn.training import Training

_MOST_FURTHER_DRAWS = 20_000


def learn_with_missing(
    training: Training, learn: Callable[[Training], Circuit], workers: Workers
) -> Circuit:
    """Learn a structure from rows filled by a tree, then parameters by EM on the true rows."""
    if training.rows.missing is None or training.columns:  # leaves take missing cells as is
        return learn(training)
    training = training.merged()
    filled = fill_missing(training, learn_base_tree(training, workers.quiet()), workers)
    return converge(learn(filled), training, workers)


def fill_missing(training: Training, tree: Fragment, workers: Workers) -> Training:
    """The rows with each missing value drawn from the tree's posterior.

    A heavy row is drawn many times: one draw for all its weight would invent a dependence.
    """
    if training.rows.missing is None:
        return training
    weights, sizes = training.row_weights, training.rows.cardinalities
    further = np.maximum(weights - 1, 0) * training.rows.incomplete()
    draws = 1 + (further * min(1, _MOST_FURTHER_DRAWS / max(further.sum(), 1))).astype(np.intp)
    spread = training.take(np.arange(len(draws)).repeat(draws), (weights / draws).repeat(draws))
    keys = random_keys(np.random.default_rng(0), len(spread.rows))
    codes, _ = fill_codes(tree.circuit(sizes), spread.rows, keys, workers.quiet())
    return replace(spread, rows=pack_codes(codes, sizes))
