"""Expectation-maximisation, and learning from rows that have gaps."""

from collections.abc import Callable

import numpy as np

from xpc._parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import complete, count_rows
from xpc.circuit.pieces import Piece, independent_slots
from xpc.kernels.graph import TREE
from xpc.kernels.packing import Rows, pack_codes
from xpc.learn.trees import NO_CHILDREN, Training, learn_tree

_GAP_STEPS = 20
# Settled: a step moves less than this share of the counts.
_GAP_TOLERANCE = 2e-3
_FILLING_ALPHA = 0.1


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
    tallies = [
        np.bincount(codes + 1, training.weights, size + 1)[1:]
        for codes, size in zip(training.rows.codes().T, sizes, strict=True)
    ]
    counts = np.concatenate(tallies, dtype=float)
    slots = independent_slots(np.arange(len(sizes)))
    nodes, prior = np.array([[TREE, len(sizes)]]), np.full(len(counts), _FILLING_ALPHA)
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
    settled = count_rows(circuit, *whole, workers.quiet())
    for _ in workers.track(range(_GAP_STEPS), _GAP_STEPS, "Learning from gaps"):
        counts = settled + count_rows(circuit, *partial, workers.quiet())
        moved = np.abs(counts - circuit.counts).sum() / counts.sum()
        circuit = circuit.with_counts(counts)
        if moved < _GAP_TOLERANCE:
            break
    return circuit
