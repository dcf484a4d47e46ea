"""What any model looks for in a table, as features of its rows.

Cells put a row in one class of each of many partitions: a column, a strong pair of columns, a
range of the model's loss, a component of its mixture. Scores are standardised numbers and labels,
and the products of all their pairs are features too.
"""

import numpy as np
import scipy

from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import blocks
from xpc.circuit.leaf_pass import leaf_block_size
from xpc.kernels.rows.packing import Rows, pack_codes
from xpc.learn.training import Training
from xpc.learn.trees import learn_tree

CLASSES = 256  # of one partition
# A column of a pair has so many classes: a few rows cannot fill a finer table of two numbers.
_PAIRED_LABELS, _PAIRED_RANGES = 16, 5
_LOSS_RANGES = 16
# The commonest labels have a score, and the strongest directions among all scores are kept.
_MOST_SCORES, _MOST_DIRECTIONS = 1024, 192
# A label that a coreset would hold fewer times than this is scaled as if it were commoner.
_RARE_ROWS = 10
# Strong directions are damped by this power of their spread. At 1, noise would count as much.
_WHITENING = 0.6
_ROWS_TO_RELATE, _BLOCK_ROWS = 20_000, 4096


def describe(
    circuit: Circuit,
    rows: Rows,
    shares: np.ndarray,
    losses: np.ndarray,
    is_number: np.ndarray,
    size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The (partitions, rows) cells and the (rows, directions) scores. `shares` sum to 1."""
    codes = rows.codes().T
    # Missing values are one more class.
    missing = rows.cardinalities.clip(max=CLASSES - 1).astype(np.uint8)
    labels = np.where(codes < 0, missing[:, None], codes).astype(np.uint8, order="C")
    ranks = {}
    for j in np.flatnonzero(is_number).tolist():
        values = np.where(codes[j] < 0, np.nan, codes[j])
        if rows.detail is not None and np.isfinite(rows.detail.positions[:, j]).any():
            values = np.where(codes[j] < 0, np.nan, rows.detail.positions[:, j])
        ranks[j] = _ranks(values, shares)
    of_model = [_ranges(_ranks(losses, shares), _LOSS_RANGES), *_components(circuit, rows, shares)]
    cells = np.vstack([labels, *_strong_pairs(labels, ranks, shares), *of_model])
    return cells, _scores(labels, ranks, shares, size)


def _ranks(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The share of the rows below each value, with half of its ties; NaN for NaN."""
    ranks, known = np.full(len(values), np.nan), ~np.isnan(values)
    codes = np.unique(values[known], return_inverse=True)[1]
    tally = np.bincount(codes, shares[known] + 1e-12)
    ranks[known] = ((np.cumsum(tally) - tally / 2) / tally.sum())[codes]
    return ranks


def _ranges(ranks: np.ndarray, count: int) -> np.ndarray:
    return np.nan_to_num(ranks * count, nan=count).astype(np.uint8)


def _commonest(labels: np.ndarray, shares: np.ndarray, count: int) -> np.ndarray:
    """Labels numbered from the commonest, with the rarest as one class."""
    by_count = np.argsort(np.argsort(-np.bincount(labels, shares), kind="stable"))
    return by_count.clip(max=count - 1).astype(np.uint8)[labels]


def _strong_pairs(
    labels: np.ndarray, ranks: dict[int, np.ndarray], shares: np.ndarray
) -> list[np.ndarray]:
    """The joint classes along the edges of a Chow-Liu tree."""
    coarse = np.empty_like(labels)
    for j, column in enumerate(labels):
        if j in ranks:
            coarse[j] = _ranges(ranks[j], _PAIRED_RANGES)
        else:
            coarse[j] = _commonest(column, shares, _PAIRED_LABELS)
    some = slice(None, None, 1 + len(shares) // _ROWS_TO_RELATE)
    rows = pack_codes(coarse.T[some], coarse.max(axis=1).astype(int).clip(1) + 1)
    training = Training(rows, shares[some] * len(shares), np.zeros(len(labels), bool))
    columns, parents, _ = learn_tree(training, 1.0).slots.T
    pairs = zip(columns[parents >= 0], columns[parents[parents >= 0]], strict=True)
    return [coarse[first] * np.uint8(_PAIRED_LABELS) + coarse[second] for first, second in pairs]


def _components(circuit: Circuit, rows: Rows, shares: np.ndarray) -> list[np.ndarray]:
    """Each row's likeliest component in the circuit's first mixture of Gaussians, if it has one."""
    leaf = next((leaf for leaf in circuit.leaves if leaf.n_parts > 1), None)
    if leaf is None or rows.detail is None:
        return []
    steps = blocks(len(rows), leaf_block_size(circuit))
    parts = [leaf.observe(rows.detail.take(block), {}).shares() for block in steps]
    if parts[0] is None:
        return []
    return [_commonest(scipy.sparse.vstack(parts, "csr").argmax(axis=1), shares, CLASSES)]


def _scores(
    labels: np.ndarray, ranks: dict[int, np.ndarray], shares: np.ndarray, size: int
) -> np.ndarray:
    """Centred, and of length 1 in the mean square unless all rows are alike."""
    tallies = np.array([np.bincount(column, shares, CLASSES) for column in labels])
    held = np.count_nonzero(tallies, axis=1)
    spreads = tallies * (1 - tallies)
    # The second of two labels says nothing new.
    spreads[held <= 2, tallies[held <= 2].argmax(axis=1)] = 0
    spreads[list(ranks)] = 0
    strongest = np.argsort(-spreads, axis=None, kind="stable")[:_MOST_SCORES]
    columns, values = np.divmod(strongest[spreads.ravel()[strongest] > 0], CLASSES)
    scales = (spreads[columns, values] + _RARE_ROWS / size) ** -0.5
    # Or a column of many labels would drown the others.
    scales /= np.where(held > 2, held, 1)[columns] ** 0.25
    levels = np.reshape(list(ranks.values()), (-1, len(shares)))
    numbers = np.nan_to_num(scipy.special.ndtri(levels))
    numbers -= (numbers @ shares)[:, None]

    def standardised(which: slice) -> np.ndarray:
        is_held = labels[columns, which] == values[:, None]
        of_labels = (is_held - tallies[columns, values, None]) * scales[:, None]
        return np.vstack([numbers[:, which], of_labels], dtype=np.float32).T

    some = slice(None, None, 1 + len(shares) // _ROWS_TO_RELATE)
    sample = standardised(some) * np.sqrt(shares[some, None], dtype=np.float32)
    variances, directions = np.linalg.eigh(sample.T @ sample / (shares[some].sum() + 1e-300))
    directions = directions * (variances.clip(0) + 0.01) ** (-_WHITENING / 2)
    directions = directions[:, -_MOST_DIRECTIONS:].astype(np.float32)
    steps = blocks(len(shares), _BLOCK_ROWS)
    scores = np.vstack([standardised(block) @ directions for block in steps])
    scores /= max(float(np.einsum("ij,ij->i", scores, scores) @ shares) ** 0.5, 1e-6)
    return scores
