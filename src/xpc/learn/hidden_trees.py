"""Chow-Liu trees over hidden states (Liu and Van den Broeck, 2021), by mini-batch EM."""

from collections.abc import Iterator

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import add_expected_counts
from xpc.circuit.fragments import Fragment
from xpc.circuit.structure import Structure
from xpc.kernels.graph import TREE, normalise
from xpc.kernels.packing import Rows, frozen
from xpc.learn.em import mean_score
from xpc.learn.training import Training
from xpc.learn.trees import NO_CHILDREN

BATCH_ROWS = 256
_FIRST_RATE, _LAST_RATE = 0.9, 0.05
_CHECKS, _PATIENCE = 12, 2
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
    sizes = training.rows.cardinalities
    nodes, slots = (
        np.array([[TREE, len(tree)]]),
        np.column_stack([tree, np.full(len(tree), states)]),
    )
    structure = Structure(sizes, nodes, NO_CHILDREN, slots)
    start, prior = _starting_point(training, tree, states, rng)
    counts = start * training.total_weight / states
    circuit = Circuit.from_counts(structure, counts, prior)
    arrays, prior = circuit.arrays, circuit.prior
    best, best_counts, misses = -np.inf, counts, 0
    for step, (rows, weights) in enumerate(_batches(training, batches, rng), 1):
        seen = np.zeros(len(counts))
        add_expected_counts(arrays, 0, 0, rows, weights, seen)
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** (step / batches)
        counts = frozen(counts + rate * (seen - counts))
        arrays = arrays._replace(
            probabilities=frozen(normalise(structure.group_start, counts, prior, prior))
        )
        if step * _CHECKS % batches < _CHECKS:
            score = mean_score(Circuit.from_counts(structure, counts, prior), valid)
            best, best_counts, misses = (
                (score, counts, 0) if score > best else (best, best_counts, misses + 1)
            )
            if misses > _PATIENCE:
                break
    return Fragment(nodes, NO_CHILDREN, slots, best_counts, prior)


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
        shown = _first_emissions(marginals[column], states, training.is_ordered[column], rng)
        tables += [(table / table.sum(axis=1, keepdims=True)).ravel() for table in (moves, shown)]
        priors += [
            np.full(moves.size, _PSEUDO_ROWS / states),
            np.tile(_PSEUDO_ROWS * marginals[column], states),
        ]
    return np.concatenate(tables), np.concatenate(priors)


def _first_emissions(
    marginal: np.ndarray, states: int, is_ordered: bool, rng: np.random.Generator
) -> np.ndarray:
    """Each state leans to the value at a quantile of its own, so that EM starts with a signal."""
    ends = np.cumsum(np.sqrt(marginal))
    quantiles = (rng.permutation(states) + rng.random(states)) / states
    favourite = np.searchsorted(ends[:-1], quantiles * ends[-1])
    shown = 0.3 * marginal * rng.exponential(size=(states, len(marginal)))
    shown[np.arange(states), favourite] += 1
    return shown


def _batches(
    training: Training, count: int, rng: np.random.Generator
) -> Iterator[tuple[Rows, np.ndarray]]:
    """Batches whose weights stand for all the rows. A heavy row is in every one."""
    weights = training.row_weights
    is_heavy = (weights > training.total_weight / BATCH_ROWS) | (len(weights) <= BATCH_ROWS)
    heavy, light = np.flatnonzero(is_heavy), np.flatnonzero(~is_heavy)
    per_epoch = max(1, round(len(light) / BATCH_ROWS))
    for step in range(count):
        if step % per_epoch == 0:
            parts = np.array_split(rng.permutation(light), per_epoch)
        part = parts[step % per_epoch]
        chosen = np.concatenate([heavy, part])
        yield (
            training.rows.take(chosen),
            np.concatenate([weights[heavy], per_epoch * weights[part]]),
        )
