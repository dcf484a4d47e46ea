"""The coreset paper's random circuits (appendix C.1)."""

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows
from xpc.circuit.fragments import NO_CHILDREN, Fragment, independent_slots
from xpc.errors import InputError
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE
from xpc.kernels.trees.regions import split_in_two
from xpc.learn.training import Training

MAX_DEPTH = 60
MAX_RANDOM_NODES = 500_000


def learn_random_circuit(
    training: Training,
    max_depth: int,
    min_weight: float,
    alpha: float,
    rng: np.random.Generator,
    workers: Workers,
) -> Circuit:
    """Layers of sums, which cut the rows on one column, and products, which cut the columns."""
    sizes = training.rows.cardinalities
    owners = np.repeat(np.arange(len(sizes)), sizes)
    nodes: list[tuple[int, int]] = []
    children: list[int] = []
    scopes: list[np.ndarray] = []
    entries: list[np.ndarray] = []

    def add(kind: int, size: int) -> int:
        if len(nodes) == MAX_RANDOM_NODES:
            raise InputError(
                f"the circuit would have over {MAX_RANDOM_NODES:,} nodes; lower max_depth, "
                "or raise min_samples_leaf"
            )
        nodes.append((kind, size))
        return len(nodes) - 1

    def grow_sum(mask: np.ndarray, allowed: np.ndarray, columns: np.ndarray, depth: int) -> int:
        masks, sides = split_in_two(
            training.sample, training.planes, training.is_ordered, mask, allowed,
            rng.permutation(columns) if depth < max_depth else NO_CHILDREN, min_weight,
            int(rng.integers(2**63 - 1)),
        )  # fmt: skip
        if not len(masks):
            return add_leaf(allowed, columns)
        children.extend(
            [grow_product(*side, columns, depth + 1) for side in zip(masks, sides, strict=True)]
        )
        entries.append(np.ones(2, bool))
        return add(SUM, 2)

    def grow_product(mask: np.ndarray, allowed: np.ndarray, columns: np.ndarray, depth: int) -> int:
        if depth == max_depth:
            return add_leaf(allowed, columns)
        if len(columns) == 1:
            return grow_sum(mask, allowed, columns, depth + 1)
        shuffled, cut = rng.permutation(columns), rng.integers(1, len(columns))
        halves = shuffled[:cut], shuffled[cut:]
        children.extend([grow_sum(mask, allowed, half, depth + 1) for half in halves])
        return add(PRODUCT, 2)

    def add_leaf(allowed: np.ndarray, columns: np.ndarray) -> int:
        in_scope = np.zeros(len(sizes), bool)
        in_scope[columns] = True
        scopes.append(np.flatnonzero(in_scope))
        entries.append(allowed[in_scope[owners]])
        return add(TREE, len(columns))

    present = np.arange(64 * training.planes.shape[1]) < len(training.rows)
    everything = np.packbits(present, bitorder="little").view("<u8")
    grow_sum(everything, np.ones(len(owners), bool), np.arange(len(sizes)), 0)
    prior, slots = alpha * np.concatenate(entries), independent_slots(np.concatenate(scopes))
    fragment = Fragment(np.array(nodes), np.array(children, int), slots, 0 * prior, prior)
    empty = fragment.circuit(sizes)
    return empty.with_counts(count_rows(empty, training.rows, training.weights, workers))
