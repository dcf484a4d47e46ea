"""A Chow-Liu tree that trusts each pair of columns as far as its observed rows bear out."""

import numpy as np
from scipy.special import softmax

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.fragments import NO_CHILDREN, Fragment, independent_slots
from xpc.kernels.circuit.graph import TREE
from xpc.kernels.rows.packing import pack_codes
from xpc.learn.em import CONVERGING_WORK, converge
from xpc.learn.training import Training
from xpc.learn.trees import information, learn_tree, spanning_slots

# The pseudo-rows that may pull a conditional toward its marginal: from a rule to independence.
_PULLS = 4.0 ** np.arange(-1, 9)


def learn_base_tree(
    training: Training, workers: Workers, work: float = CONVERGING_WORK
) -> Fragment:
    """The tree of rows that may have missing values, with each table's smoothing chosen for it."""
    sizes, codes = training.rows.cardinalities, training.rows.codes().T + 1
    slots, codes = _shape(training, codes), np.ascontiguousarray(codes)
    tables, priors = [], []
    for column, parent, _ in slots.tolist():
        size = sizes[column] + 1
        marginal = np.bincount(codes[column], training.weights, size)[1:] + 0.5
        marginal /= marginal.sum()
        above = slots[parent, 0]
        given, rows = (1, 2) if parent < 0 else (codes[above].astype(np.intp), sizes[above] + 1)
        pairs = np.bincount(given * size + codes[column], training.weights, rows * size)
        pairs = pairs.reshape(rows, size)[1:, 1:].astype(float)
        prior = np.full(size - 1, 0.5) if parent < 0 else best_pull(pairs, marginal) * marginal
        tables.append(pairs.ravel())
        priors.append(np.tile(prior, len(pairs)))
    nodes = np.array([[TREE, len(slots)]])
    tree = Fragment(nodes, NO_CHILDREN, slots, np.concatenate(tables), np.concatenate(priors))
    # Observed pairs alone would be biased where missing values depend on other columns.
    return tree._replace(counts=converge(tree.circuit(sizes), training, workers, work).counts)


def learn_independent(training: Training) -> Fragment:
    """A tree without edges."""
    slots = independent_slots(np.arange(len(training.marginals)))
    counts = np.concatenate(training.marginals) * training.total_weight
    return Fragment(
        np.array([[TREE, len(slots)]]), NO_CHILDREN, slots, counts, np.full(len(counts), 0.5)
    )


def _shape(training: Training, codes: np.ndarray) -> np.ndarray:
    if training.rows.missing is None:
        return learn_tree(training, 1.0).slots
    return spanning_slots(observed_dependence(training), np.arange(len(codes)))


def observed_dependence(training: Training) -> np.ndarray:
    """The lower triangle of the columns' mutual information, where both are observed."""
    rows = pack_codes(training.rows.codes() + 1, training.rows.cardinalities + 1)
    shifted = Training(rows, training.weights, training.is_ordered)
    return information(shifted.sample, shifted.whole(), SERIAL, True, training.observations)


def best_pull(pairs: np.ndarray, marginal: np.ndarray) -> float:
    """The pulls averaged by how well each predicts every row from the others."""
    rows, values = np.nonzero(pairs)
    counts, totals = pairs[rows, values], pairs.sum(axis=1)[rows]
    left_out, pulls = np.minimum(counts, 1), _PULLS[:, None]
    shares = (counts - left_out + pulls * marginal[values]) / (totals - left_out + pulls)
    return float(np.exp(softmax(np.log(shares) @ counts) @ np.log(_PULLS)))
