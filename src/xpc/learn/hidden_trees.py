"""Chow-Liu trees over latent states (Liu and Van den Broeck, 2021)."""

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.fragments import NO_CHILDREN, Fragment
from xpc.circuit.structure import Structure
from xpc.kernels.circuit.graph import TREE
from xpc.learn.batch_em import anneal
from xpc.learn.training import Training

_PSEUDO_ROWS = 0.3


def learn_hidden_tree(
    training: Training,
    valid: Training,
    tree: np.ndarray,
    states: int,
    batches: int,
    rng: np.random.Generator,
) -> Fragment:
    """The tree of (column, parent) rows with `states` for each column, stopped early on `valid`."""
    best = anneal(start_hidden_tree(training, tree, states, rng), training, valid, batches, rng)
    return Fragment.of_tree(best.structure.slots, best.counts, best.prior)


def start_hidden_tree(
    training: Training, tree: np.ndarray, states: int, rng: np.random.Generator
) -> Circuit:
    """The tree before EM."""
    slots = np.column_stack([tree, np.full(len(tree), states)])
    nodes = np.array([[TREE, len(tree)]])
    structure = Structure(training.rows.cardinalities, nodes, NO_CHILDREN, slots)
    start, prior = _starting_point(training, tree, states, rng)
    return Circuit.from_counts(structure, start * training.total_weight / states, prior)


def _starting_point(
    training: Training, tree: np.ndarray, states: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Random tables in which states tend to persist, and the prior."""
    tables, priors = [], []
    marginals = training.marginals
    for column, parent in tree.tolist():
        moves = rng.exponential(size=(1 if parent < 0 else states, states)) / states
        if parent >= 0:
            moves += np.eye(states)
        shown = _first_emissions(marginals[column], states, rng)
        tables += [(table / table.sum(axis=1, keepdims=True)).ravel() for table in (moves, shown)]
        priors += [
            np.full(moves.size, _PSEUDO_ROWS / states),
            np.tile(_PSEUDO_ROWS * marginals[column], states),
        ]
    return np.concatenate(tables), np.concatenate(priors)


def _first_emissions(marginal: np.ndarray, states: int, rng: np.random.Generator) -> np.ndarray:
    """Each state favours the value at a quantile of its own, so that EM starts with a signal."""
    ends = np.cumsum(np.sqrt(marginal))
    quantiles = (rng.permutation(states) + rng.random(states)) / states
    favourite = np.searchsorted(ends[:-1], quantiles * ends[-1])
    shown = 0.3 * marginal * rng.exponential(size=(states, len(marginal)))
    shown[np.arange(states), favourite] += 1
    return shown
