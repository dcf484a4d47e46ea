"""From a table to the rows that a coreset is chosen among."""

from typing import Any, NamedTuple

import numpy as np

from xpc import _options
from xpc.coresets.incidence import Incidence
from xpc.coresets.problem import Problem
from xpc.errors import InputError
from xpc.estimators.base import CircuitModel
from xpc.estimators.chunked import sample_size
from xpc.io.partitioned import Chunk, Partitioned, draw_rows
from xpc.io.subsets import take_rows

MAX_POOL_CELLS = 2**30
_CANDIDATES_PER_ROW = 4


class Pool(NamedTuple):
    """Candidate rows from some chunks, and the totals of all the rows of those chunks."""

    rows: list[Any]
    weights: list[np.ndarray]
    indices: np.ndarray
    seen: int
    weight: float
    counts: np.ndarray
    loss: float
    is_complete: bool

    def join(self, later: "Pool") -> "Pool":
        """The pool of both."""
        return Pool(
            self.rows + later.rows,
            self.weights + later.weights,
            np.append(self.indices, later.indices + self.seen),
            self.seen + later.seen,
            self.weight + later.weight,
            self.counts + later.counts,
            self.loss + later.loss,
            self.is_complete and later.is_complete,
        )


def read_problem(
    model: CircuitModel, X: Any, sample_weight: Any
) -> tuple[Problem, np.ndarray, int]:
    """The problem of the rows that have weight, their positions, and the number of all rows."""
    rows = model._encode(X).rows
    model.circuit_.require_marginals()
    weights = _options.row_weights(sample_weight, len(rows), need_some=False)
    weights = np.ones(len(rows)) if weights is None else weights
    positions = np.flatnonzero(weights)
    incidence = Incidence(model.circuit_, rows.take(positions), model._workers())
    return Problem(incidence, weights[positions]), positions, len(rows)


def total_loss(problem: Problem, positions: np.ndarray) -> float:
    """The weighted negative log-likelihood."""
    if np.isinf(problem.losses).any():
        row = positions[np.argmax(problem.losses)]
        raise InputError(f"row {row} has probability 0 under the model, so no coreset can match it")
    return float(problem.weights @ problem.losses)


def pool_rows(width: int, size: int) -> int:
    """The number of candidates for a coreset of `size` rows."""
    return max(sample_size(width), _CANDIDATES_PER_ROW * size)


def gather_candidates(
    model: CircuitModel,
    table: Partitioned,
    share: float,
    seeks_rare: bool,
    rng: np.random.Generator,
) -> Pool:
    """About this share of the rows, weighted to stand for all.

    With `seeks_rare`, half are drawn for the rarity of their edges, which a plain sample misses.
    """
    if (cells := min(1, share) * table.measure() * table.width) > MAX_POOL_CELLS:
        raise InputError(
            f"a coreset of this size needs {cells:,.0f} cells of candidates in memory, and the "
            f"limit is {MAX_POOL_CELLS:,}; ask for fewer rows"
        )
    local, seed = model._for_chunks(table), int(rng.integers(2**63)) if share < 1 else 0

    def step(chunk: Chunk) -> Pool:
        problem, positions, count = read_problem(local, chunk.data, chunk.weights)
        weights, chances = np.zeros(count), np.zeros(count)
        weights[positions], loss = problem.weights, 0.0
        if len(positions):
            loss, pulls = total_loss(problem, positions), problem.weights / problem.weights.mean()
            if seeks_rare and share < 1:
                rarity = problem.weights * problem.incidence.dot(
                    1 / (problem.counts + weights.max())
                )
                pulls = (pulls + rarity.clip(0) / max(rarity.mean(), 1e-300)) / 2
            chances[positions] = np.minimum(1, share * pulls) if share < 1 else 1
        drawn = draw_rows(chunk, chances, seed)
        return Pool(
            [take_rows(chunk.data, drawn)],
            [weights[drawn] / chances[drawn]],
            drawn,
            count,
            weights.sum(),
            problem.counts,
            loss,
            problem.incidence.rows.gaps is None,
        )

    return table.fold(step, Pool.join, model._workers(), "Gathering candidates")
