"""Rows of nearly equal weight whose features have the means of the whole table.

It starts from a subsample, and exchanges one row at a time for the candidate that most lowers the
squared error of the features: the maximum mean discrepancy under their kernel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpc._runtime.parallel import one_blas_thread
from xpc.circuit.evaluate import blocks
from xpc.coresets.features import CLASSES, describe
from xpc.coresets.problem import Choice, Problem
from xpc.coresets.uniform import uniform
from xpc.kernels.coresets.agreement import add_agreement
from xpc.kernels.rows.packing import frozen

# Candidates are a sample of so many rows or cells, and of at least so many for each chosen row.
_MOST_CANDIDATES, _MOST_CELLS, _LEAST_PER_ROW = 1 << 17, 1 << 25, 8
# A batch of chosen rows is offered so many candidates. Their features should stay in the cache.
_BATCH, _OFFERED = 128, 4096
_SWEEPS = 8
# Rows of high loss or rare features teach more, so more of them are taken, each with less weight.
# Both are measured against their means, up to a factor.
_LOSS_POWER, _RARITY_POWER, _RANGE = 0.3, 0.2, 4.0
# Against the cells, for each column: the weight of the scores' products, and the constant score
# that makes the scores themselves features.
_PRODUCTS, _CONSTANT = 40.0, 0.35


class _Sums(NamedTuple):
    """Features, added over weighted rows."""

    cells: np.ndarray  # (partitions, CLASSES)
    products: np.ndarray  # (directions, directions)

    def plus(self, other: "_Sums") -> "_Sums":
        return _Sums(self.cells + other.cells, self.products + other.products)


@dataclass(frozen=True)
class _Features:
    cells: np.ndarray  # (partitions, rows)
    scores: np.ndarray  # (directions, rows)
    worth: np.ndarray  # (partitions, CLASSES): the weight of a class's squared error

    def take(self, rows: np.ndarray) -> "_Features":
        return _Features(frozen(self.cells.take(rows, 1)), self.scores.take(rows, 1), self.worth)

    def sums(self, weights: np.ndarray) -> _Sums:
        cells = np.array([np.bincount(classes, weights, CLASSES) for classes in self.cells])
        return _Sums(cells, ((self.scores * weights.astype("f4")) @ self.scores.T).astype(float))

    def dot(self, sums: _Sums) -> np.ndarray:
        """Each row's kernel with the weighted rows of these sums."""
        turned = sums.products.astype(np.float32) @ self.scores
        return self._look_up(sums.cells * self.worth) + np.einsum("ij,ij->j", turned, self.scores)

    def squares(self) -> np.ndarray:
        """Each row's kernel with itself."""
        return self._look_up(self.worth) + np.einsum("ij,ij->j", self.scores, self.scores) ** 2

    def kernel(self, rows: np.ndarray) -> np.ndarray:
        """The (these rows, all rows) kernel."""
        lines = np.square(self.scores[:, rows].T @ self.scores)
        partitions = np.arange(len(self.cells))
        for line, values in zip(lines, frozen(self.cells[:, rows].T), strict=True):
            add_agreement(self.cells, values, self.worth[partitions, values], line)
        return lines

    def _look_up(self, tables: np.ndarray) -> np.ndarray:
        found = np.zeros(self.cells.shape[1])
        for table, classes in zip(tables, self.cells, strict=True):
            found += table.take(classes)
        return found


def balance(problem: Problem, size: int, rng: np.random.Generator) -> Choice:
    """`size` of the problem's rows, with their total weight."""
    most = min(_MOST_CANDIDATES, _MOST_CELLS // len(problem.is_number))
    candidates = uniform(problem.weights, max(most, _LEAST_PER_ROW * size), rng)
    if size >= len(candidates.positions):
        return candidates
    total = float(candidates.weights.sum())
    positions, shares = candidates.positions, candidates.weights / total
    with one_blas_thread():
        features = _features(problem, positions, shares, size)
        squares = features.squares()
        appeal = _relative(problem.losses[positions], shares) ** _LOSS_POWER
        appeal *= _relative(squares, shares) ** _RARITY_POWER
        chosen, drawn, *_ = uniform(shares * appeal, size, rng)
        # What each candidate would weigh, about 1. One that is heavier by itself stays so.
        weights = size * np.maximum(drawn[-1] / appeal, shares)
        errors = features.sums(np.bincount(chosen, weights[chosen], len(shares)) - size * shares)
        batches = blocks(len(chosen), _BATCH) * _SWEEPS
        for batch in problem.incidence.workers.track(batches, len(batches), "Balancing"):
            if not batch.start:
                rng.shuffle(chosen)
            offered = rng.choice(len(shares), min(len(shares), _OFFERED), replace=False)
            rows = np.append(chosen[batch], offered[~np.isin(offered, chosen)])
            offer, count = features.take(rows), batch.stop - batch.start
            kept = _exchange(offer, offer.dot(errors), squares[rows], weights[rows], count)
            moved = np.append(kept, np.arange(count))
            changes = np.repeat([1, -1], count) * weights[rows[moved]]
            errors = errors.plus(offer.take(moved).sums(changes))
            chosen[batch] = rows[kept]
    return Choice(positions[chosen], weights[chosen] / weights[chosen].sum() * total)


def _relative(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return (values / max(float(np.abs(values) @ shares), 1e-300)).clip(1 / _RANGE, _RANGE)


def _features(problem: Problem, positions: np.ndarray, shares: np.ndarray, size: int) -> _Features:
    circuit, rows = problem.incidence.circuit, problem.incidence.rows.take(positions)
    losses = problem.losses[positions]
    cells, scores = describe(circuit, rows, shares, losses, problem.is_number, size)
    scores = np.vstack([scores.T, np.full(len(rows), _CONSTANT, np.float32)])
    scores *= (_PRODUCTS * len(problem.is_number)) ** 0.25
    # An error counts against the noise of its class, as in a likelihood.
    worth = 1 / (np.array([np.bincount(classes, shares, CLASSES) for classes in cells]) + 1 / size)
    return _Features(cells, np.ascontiguousarray(scores), worth.astype(np.float32))


def _exchange(
    offer: _Features, slopes: np.ndarray, squares: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """The best row for the place of each of the first `count`, in turn. It may be the same."""
    kept, lines = np.arange(count), offer.kernel(np.arange(count))
    # Adding a row raises the squared error by twice its weight times this.
    costs = slopes + weights * squares / 2
    barred = np.where(np.arange(len(costs)) < count, np.inf, 0)
    for place, line in enumerate(lines):
        costs -= weights[place] * line
        barred[place] = 0
        kept[place] = best = np.argmin(weights * costs + barred)
        barred[best] = np.inf
        costs += weights[best] * (line if best == place else offer.kernel(kept[[place]])[0])
    return kept
