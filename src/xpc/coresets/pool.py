"""The rows that a coreset is chosen among, gathered from the chunks of a table."""

from typing import Any, NamedTuple

import numpy as np

from xpc._runtime import checks
from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import log_likelihoods
from xpc.coresets.incidence import Incidence, has_matchable_edges
from xpc.coresets.problem import Choice, Problem
from xpc.errors import InputError
from xpc.io.partitioned import Chunk, draw_rows
from xpc.io.subsets import stack_rows, take_rows
from xpc.kernels.rows.packing import Rows, concatenate_rows


class Pool(NamedTuple):
    """Weighted candidates, and the totals of all the rows that they stand for."""

    tables: list[Any]  # the candidates as they came, in parts
    rows: list[Rows]  # the same, encoded
    weights: np.ndarray
    losses: np.ndarray
    indices: np.ndarray  # among all the rows
    holds_all: bool  # no row with weight has been dropped
    seen: int
    weight: float
    counts: np.ndarray
    loss: float
    is_complete: bool

    def join(self, later: "Pool") -> "Pool":
        """The pool of both."""
        return Pool(
            self.tables + later.tables,
            self.rows + later.rows,
            np.append(self.weights, later.weights),
            np.append(self.losses, later.losses),
            np.append(self.indices, later.indices + self.seen),
            self.holds_all and later.holds_all,
            self.seen + later.seen,
            self.weight + later.weight,
            self.counts + later.counts,
            self.loss + later.loss,
            self.is_complete and later.is_complete,
        )

    def problem(self, circuit: Circuit, is_number: np.ndarray, workers: Workers) -> Problem:
        """To match the counts of all the rows with the candidates."""
        incidence = Incidence(circuit, concatenate_rows(self.rows), workers)
        return Problem(incidence, self.weights, self.losses, self.counts, self.holds_all, is_number)

    def keep(self, problem: Problem, choice: Choice) -> "Pool":
        """A copy of the chosen candidates of this pool's problem, in the table's order."""
        order = np.argsort(choice.positions)
        chosen = choice.positions[order]
        return self._replace(
            tables=[take_rows(stack_rows(self.tables), chosen)],
            rows=[problem.incidence.rows.take(chosen)],
            weights=choice.weights[order],
            losses=self.losses[chosen],
            indices=self.indices[chosen],
            holds_all=self.holds_all and choice.is_lossless,
        )


def gather(
    chunk: Chunk,
    rows: Rows,
    circuit: Circuit,
    workers: Workers,
    share: float = 1.0,
    seeks_rare: bool = False,
    seed: int = 0,
) -> Pool:
    """About this share of a chunk's encoded rows, weighted to stand for all.

    With `seeks_rare`, half are drawn for the rarity of their edges, which a plain sample misses.
    """
    circuit.require_marginals()
    seen, weights = len(rows), checks.row_weights(chunk.weights, len(rows), need_some=False)
    weights = np.ones(seen) if weights is None else weights
    indices = np.flatnonzero(weights)
    rows, weights = rows.take(indices), weights[indices]
    incidence, losses = Incidence(circuit, rows, workers), -log_likelihoods(circuit, rows, workers)
    if np.isinf(losses).any():
        row = indices[np.argmax(losses)]
        raise InputError(f"row {row} has probability 0 under the model, so no coreset can match it")
    counts = np.empty(0)
    if has_matchable_edges(circuit):
        counts = incidence.counts(None if np.all(weights == 1) else weights)
    totals = seen, weights.sum(), counts, float(weights @ losses), rows.missing is None
    if share < 1 and len(rows):
        pulls, chances = weights / weights.mean(), np.zeros(seen)
        if seeks_rare:
            rarity = weights * incidence.dot(1 / (counts + weights.max()))
            pulls = (pulls + rarity.clip(0) / max(rarity.mean(), 1e-300)) / 2
        chances[indices] = np.minimum(1, share * pulls)
        drawn = np.searchsorted(indices, draw_rows(chunk, chances, seed))
        rows, losses, indices = rows.take(drawn), losses[drawn], indices[drawn]
        weights = weights[drawn] / chances[indices]
    table = chunk.data if len(indices) == seen else take_rows(chunk.data, indices)
    return Pool([table], [rows], weights, losses, indices, share >= 1, *totals)
