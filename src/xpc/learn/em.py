"""Expectation-maximisation, and learning from rows that have gaps."""

from collections.abc import Callable

import numpy as np

from xpc._parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import complete, count_rows, log_likelihoods, pass_nanoseconds
from xpc.circuit.pieces import Piece, independent_slots
from xpc.kernels.graph import TREE
from xpc.kernels.packing import Rows, pack_codes
from xpc.learn.trees import NO_CHILDREN, Training, learn_tree

_LEAST_GAIN, _PATIENCE = 1e-5, 2
_GAP_STEPS, _GAP_NANOSECONDS = 20, 1e9
# Settled: a step moves less than this share of the counts.
_GAP_TOLERANCE = 2e-3
_FILLING_ALPHA = 0.1


def refine(
    circuit: Circuit, training: Training, valid: Training, steps: int, workers: Workers
) -> Circuit:
    """The best circuit on `valid` along EM's way, which ends when it stops gaining there."""
    quiet = workers.quiet()
    best, best_score, misses = circuit, mean_score(circuit, valid, quiet), 0
    for _ in workers.track(range(steps), steps, "Refining"):
        counts = count_rows(circuit, training.rows, training.weights, quiet, jointly=True)
        circuit = circuit.with_counts(counts)
        score = mean_score(circuit, valid, quiet)
        misses = 0 if score > best_score + _LEAST_GAIN else misses + 1
        if score > best_score:
            best, best_score = circuit, score
        if misses == _PATIENCE:
            break
    return best


def mean_score(circuit: Circuit, rows: Training, workers: Workers = SERIAL) -> float:
    """The weighted mean log-probability."""
    return float(np.average(log_likelihoods(circuit, rows.rows, workers), weights=rows.weights))


def learn_with_gaps(
    training: Training, learn: Callable[[Training], Circuit], workers: Workers
) -> Circuit:
    """Learn a structure with gaps filled from a tree, then parameters by EM on the true rows."""
    if training.rows.gaps is None:
        return learn(training)
    return _settle(learn(fill_gaps(training, workers)), training, workers)


def fill_gaps(training: Training, workers: Workers) -> Training:
    """The rows with each gap drawn from the posterior of a Chow-Liu tree."""
    if training.rows.gaps is None:
        return training
    rough = _draw_gaps(_independent(training), training, workers)
    tree = learn_tree(rough, _FILLING_ALPHA).circuit(training.rows.cardinalities)
    return _draw_gaps(_settle(tree, training, workers.quiet()), training, workers)


def _independent(training: Training) -> Circuit:
    sizes = training.rows.cardinalities
    counts = np.concatenate(training.marginals)
    slots = independent_slots(np.arange(len(sizes)))
    nodes, prior = np.array([[TREE, len(sizes)]]), np.zeros(len(counts))
    return Piece(nodes, NO_CHILDREN, slots, counts, prior).circuit(sizes)


def _draw_gaps(circuit: Circuit, training: Training, workers: Workers) -> Training:
    rows = training.rows
    codes, _ = complete(circuit, rows, _content_keys(rows), workers.quiet())
    return Training(pack_codes(codes, rows.cardinalities), training.weights, training.is_ordered)


def _content_keys(rows: Rows) -> np.ndarray:
    """Equal rows get equal keys, so that a weight of 2 is the same as a repeat."""
    keys = np.zeros(len(rows), np.uint64)
    for word in (*rows.bits.T, *rows.gap_words().T):
        keys = (keys ^ (keys >> 29) ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return keys.view(np.int64)


def _settle(circuit: Circuit, training: Training, workers: Workers) -> Circuit:
    """EM on the rows that have gaps. The complete rows are counted once."""
    incomplete, weights = training.rows.incomplete(), training.weights
    whole, partial = (
        (training.rows.take(chosen), None if weights is None else weights[chosen])
        for chosen in (~incomplete, incomplete)
    )
    # The filled rows gave a good start, so a large circuit can do with few steps.
    steps = int(np.clip(_GAP_NANOSECONDS / pass_nanoseconds(circuit, partial[0]), 1, _GAP_STEPS))
    settled = count_rows(circuit, *whole, workers.quiet())
    for _ in workers.track(range(steps), steps, "Learning from gaps"):
        counts = settled + count_rows(circuit, *partial, workers.quiet())
        moved = np.abs(counts - circuit.counts).sum() / counts.sum()
        circuit = circuit.with_counts(counts)
        if moved < _GAP_TOLERANCE:
            break
    return circuit
