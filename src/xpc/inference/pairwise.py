"""The joint distributions of all pairs of columns, from one posterior for each value."""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np
import scipy

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import blocks, drawn_rows, unobserved
from xpc.inference.posterior import posteriors
from xpc.kernels.rows.packing import MISSING, pack_codes

_ROWS_PER_BLOCK, _DRAWS = 512, 100_000


def value_starts(circuit: Circuit) -> np.ndarray:
    """The place of each column's first value among the values of all, then their number."""
    return np.append(0, np.cumsum(circuit.structure.cardinalities))


def value_shares(circuit: Circuit) -> np.ndarray:
    """The probability of each value of each column."""
    return posteriors(circuit, unobserved(1, circuit.structure.cardinalities), SERIAL)[0][:, 0]


def joints(circuit: Circuit, values: np.ndarray, workers: Workers = SERIAL) -> Iterator[np.ndarray]:
    """For each of these values in turn, the probability of it together with every value."""
    sizes, starts = circuit.structure.cardinalities, value_starts(circuit)
    for block in blocks(len(values), _ROWS_PER_BLOCK):
        columns = np.searchsorted(starts, values[block], side="right") - 1
        codes = np.full((len(columns), len(sizes)), MISSING, np.int16)
        codes[np.arange(len(columns)), columns] = values[block] - starts[columns]
        given, scores = posteriors(circuit, pack_codes(codes, sizes), workers)
        yield from np.where(scores > -np.inf, given * np.exp(scores), 0.0).T


def mutual_informations(circuit: Circuit, workers: Workers = SERIAL) -> np.ndarray:
    """The mutual information of each two columns, in nats, with 0 on the diagonal.

    With leaves, it is that of many drawn rows, which is near enough for a picture.
    """
    if circuit.leaves:
        return _drawn_informations(circuit, workers)
    starts, shares = value_starts(circuit), value_shares(circuit)
    # Each column's value 0 takes what the others leave, which halves the work on binary columns.
    rows = joints(circuit, np.delete(np.arange(starts[-1]), starts[:-1]), workers)
    matrix = np.zeros((len(starts) - 1,) * 2)
    for column, (first, end) in enumerate(pairwise(starts)):
        others = np.reshape([next(rows) for _ in range(first + 1, end)], (-1, len(shares)))
        joint = np.vstack([shares - others.sum(axis=0), others])
        apart = np.outer(shares[first:end], shares)
        ratios = np.divide(joint, apart, out=np.ones_like(joint), where=(joint > 0) & (apart > 0))
        matrix[column] = np.add.reduceat((joint * np.log(ratios)).sum(axis=0), starts[:-1])
    np.fill_diagonal(matrix, 0)
    return np.maximum(matrix, 0, out=matrix)


def _drawn_informations(circuit: Circuit, workers: Workers) -> np.ndarray:
    sizes = circuit.structure.cardinalities
    codes = drawn_rows(circuit, _DRAWS, workers).codes().T.astype(np.int32, order="C")

    def entropy(values: np.ndarray) -> float:
        """With the Miller-Madow correction."""
        counts = np.bincount(values)
        correction = (np.count_nonzero(counts) - 1) / (2 * _DRAWS)
        return float(scipy.special.entr(counts / _DRAWS).sum() + correction)

    alone, matrix = list(map(entropy, codes)), np.zeros((len(sizes),) * 2)
    for a, b in combinations(range(len(sizes)), 2):
        matrix[a, b] = matrix[b, a] = alone[a] + alone[b] - entropy(codes[a] * sizes[b] + codes[b])
    return matrix.clip(0)
