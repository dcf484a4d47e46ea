"""A Chow-Liu tree that trusts each pair of columns as far as its observed rows bear out."""

import numpy as np
import scipy

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.fragments import Fragment, independent_slots
from xpc.kernels.rows.packing import pack_codes
from xpc.learn.em import CONVERGING_WORK, converge
from xpc.learn.training import Training
from xpc.learn.trees import information, learn_tree, spanning_slots

# The pseudo-rows that may pull a conditional toward its marginal: from a rule to independence.
_PULLS = 4.0 ** np.arange(-1, 9)
_EXCEPTION = 0.02  # the chance that a value depends on the other column more than the rest do


def learn_base_tree(
    training: Training, workers: Workers, work: float = CONVERGING_WORK
) -> Fragment:
    """The tree of rows that may have missing values, with each table's smoothing chosen for it."""
    sizes, codes = training.rows.cardinalities, np.ascontiguousarray(training.rows.codes().T + 1)
    if training.rows.missing is None:
        slots = learn_tree(training, 1.0).slots
    else:
        slots = spanning_slots(observed_dependence(training), np.arange(len(sizes)))
    tables, priors = [], []
    for column, parent, _ in slots.tolist():
        size = sizes[column] + 1
        marginal = np.bincount(codes[column], training.weights, size)[1:] + 0.5
        marginal /= marginal.sum()
        above = slots[parent, 0]
        given, rows = (1, 2) if parent < 0 else (codes[above].astype(np.intp), sizes[above] + 1)
        pairs = np.bincount(given * size + codes[column], training.weights, rows * size)
        pairs = pairs.reshape(rows, size)[1:, 1:].astype(float)
        prior = np.full(pairs.shape, 0.5) if parent < 0 else _prior(pairs, marginal)
        tables.append(pairs.ravel())
        priors.append(prior.ravel())
    tree = Fragment.of_tree(slots, np.concatenate(tables), np.concatenate(priors))
    # Observed pairs alone would be biased where missing values depend on other columns.
    return tree._replace(counts=converge(tree.circuit(sizes), training, workers, work).counts)


def learn_independent(training: Training) -> Fragment:
    """A tree without edges."""
    slots = independent_slots(np.arange(len(training.marginals)))
    counts = np.concatenate(training.marginals) * training.total_weight
    return Fragment.of_tree(slots, counts, np.full(len(counts), 0.5))


def observed_dependence(training: Training) -> np.ndarray:
    """The lower triangle of the columns' mutual information, where both are observed."""
    rows = pack_codes(training.rows.codes() + 1, training.rows.cardinalities + 1)
    shifted = Training(rows, training.weights, training.is_ordered)
    return information(shifted.sample, shifted.whole(), SERIAL, True, training.observations)


def _prior(pairs: np.ndarray, marginal: np.ndarray) -> np.ndarray:
    """Pseudo-rows for a table. A value with a strong dependence of its own gets fewer."""
    pull, of_parents = best_pulls(pairs, marginal)
    if max(pairs.shape) <= 2:
        return np.tile(pull * marginal, (len(pairs), 1))
    totals = pairs.sum(axis=1) + 0.5
    of_values = best_pulls(pairs.T, totals / totals.sum())[1]
    return pull * marginal * np.minimum.outer(of_parents, of_values)


def best_pulls(pairs: np.ndarray, marginal: np.ndarray) -> tuple[float, np.ndarray]:
    """The pulls averaged by how well each predicts every row from the others.

    Then, for each line of the table, the share of that pull which its own rows bear out.
    """
    lines, values = np.nonzero(pairs)
    counts, totals = pairs[lines, values], pairs.sum(axis=1)[lines]
    left_out, pulls = np.minimum(counts, 1), _PULLS[:, None]
    logs = np.log((counts - left_out + pulls * marginal[values]) / (totals - left_out + pulls))
    trust, scales = scipy.special.softmax(logs @ counts), np.log(_PULLS)
    of_lines = np.array([np.bincount(lines, line * counts, len(pairs)) for line in logs])
    of_lines = scipy.special.softmax(of_lines.T + np.log(trust + _EXCEPTION / len(trust)), axis=1)
    return float(np.exp(trust @ scales)), np.exp((of_lines - trust) @ scales).clip(max=1)
