"""The matrix of rows by edges, as an operator. Only its sparse form is ever built."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import (
    blocks,
    complete_block_size,
    count_rows,
    finish,
    score_terms,
    sum_paths,
)
from xpc.circuit.general_pass import Mixture
from xpc.errors import InputError
from xpc.kernels.circuit.passes import Arrays
from xpc.kernels.coresets.paths import list_edges, longest_paths
from xpc.kernels.rows.packing import Rows, frozen

MAX_LISTED_EDGES = 1 << 29
MAX_SHARED_EDGES = 20_000
_NUDGE = 1e-6


def has_matchable_edges(circuit: Circuit) -> bool:
    """Whether edge counts are all its statistics, and few enough if each row shares in them all."""
    if circuit.leaves:
        return False
    return len(circuit.edges) <= MAX_SHARED_EDGES or circuit.has_deterministic_members


@dataclass(frozen=True)
class Incidence:
    """Entry (i, e) is the share of row i that passes edge e: 0 or 1 if it takes one path."""

    circuit: Circuit
    rows: Rows
    workers: Workers = SERIAL

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray | slice) -> "Incidence":
        """The same for some of the rows."""
        return replace(self, rows=self.rows.take(positions))

    def counts(self, weights: np.ndarray | None) -> np.ndarray:
        """The weighted sum of the rows."""
        return count_rows(self.circuit, self.rows, weights, self.workers)[self.circuit.edges]

    def dot(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum of `values` over its edges."""
        circuit = self.circuit
        entries = np.zeros(circuit.structure.n_parameters)
        entries[circuit.edges] = values
        sums = np.zeros(len(self))
        if circuit.is_ensemble:
            shares = circuit.structure.parameters_of(circuit.structure.root)
            sums += entries[shares] @ circuit.probabilities[shares]
        one_path, forking = self._kinds
        sums[one_path] += self._along_paths(self._one_path_rows, frozen(entries))
        if len(forking):
            sums[forking] += self._slope(entries)
        return sums

    def sparse(self) -> scipy.sparse.csr_array:
        """The matrix of `paths`."""
        paths, edges = self.paths(), len(self.circuit.edges)
        is_edge = paths < edges
        starts = np.concatenate([[0], np.cumsum(is_edge.sum(axis=1))]).astype(np.int32)
        ones = np.ones(starts[-1], np.int8)
        return scipy.sparse.csr_array((ones, paths[is_edge], starts), (len(self), edges))

    def paths(self) -> np.ndarray:
        """The edges of each row, which must take one path, padded with the number of edges.

        An ensemble's own sum is left out.
        """
        circuit, edges = self.circuit, self.circuit.edges
        longest = longest_paths(circuit.structure.graph, circuit.support)
        width = sum(longest[root] for _, root in circuit.members)
        if len(self) * width > MAX_LISTED_EDGES:
            raise InputError(
                f"the distinct rows use {len(self) * width:,} edges in all, and this method's "
                f"limit is {MAX_LISTED_EDGES:,}; method='match' has no such limit"
            )
        edge_of = np.full(circuit.structure.n_parameters, -1, np.int32)
        edge_of[edges] = np.arange(len(edges))
        dtype = np.uint16 if len(edges) < 2**16 else np.int32
        paths = np.full((len(self), width), len(edges), dtype)

        def list_block(block: slice) -> None:
            lengths = np.zeros(len(paths[block]), np.int64)
            for first, root in circuit.members:
                list_edges(
                    circuit.structure.graph, circuit.support, circuit.probabilities, first, root,
                    self.rows.bits[block], edge_of, lengths, paths[block],
                )  # fmt: skip

        # A tree decodes 64 rows at a time, and in a small block few rows reach it.
        steps = blocks(len(self), 4 * complete_block_size(self.rows))
        finish(self.workers.map(list_block, steps, "Listing edges", 3.0 * paths.size))
        return paths

    @cached_property
    def _kinds(self) -> tuple[np.ndarray | slice, np.ndarray]:
        """The rows that take one path through each member, and the others."""
        forks = self.rows.incomplete() | (not self.circuit.has_deterministic_members)
        forks |= self.circuit.support.entangled[-1]
        return np.flatnonzero(~forks) if forks.any() else slice(None), np.flatnonzero(forks)

    @cached_property
    def _one_path_rows(self) -> Rows:
        return self.rows.take(self._kinds[0])

    @cached_property
    def _members(self) -> list[Mixture]:
        return [Mixture.of(*member) for member in self.circuit.members]

    def _along_paths(self, rows: Rows, entries: np.ndarray) -> np.ndarray:
        circuit, sums = self.circuit, np.zeros(len(rows))

        def add_block(block: slice) -> None:
            for member in self._members:
                sums[block] += sum_paths(circuit, member, rows.bits[block], entries)[0]

        nanoseconds = len(rows) * len(self._members) * (10 + 10 * rows.bits.shape[1])
        steps = blocks(len(rows), complete_block_size(rows))
        finish(self.workers.map(add_block, steps, "Scoring", nanoseconds))
        return sums

    def _slope(self, entries: np.ndarray) -> np.ndarray:
        """Expected counts are the derivatives of a row's score by the log-parameters."""
        arrays, step = self.circuit.arrays, _NUDGE / max(np.abs(entries).max(), 1e-300)
        change = step * entries
        nudged = arrays._replace(
            probabilities=frozen(arrays.probabilities * (1 + change)),
            log_probabilities=frozen(arrays.log_probabilities + change),
        )
        return (self._member_scores(nudged) - self._forking_scores) / step

    @cached_property
    def _forking_scores(self) -> np.ndarray:
        return self._member_scores(self.circuit.arrays)

    def _member_scores(self, arrays: Arrays) -> np.ndarray:
        rows = self.rows.take(self._kinds[1])

        def score_member(member: Mixture) -> np.ndarray:
            # A row that a member rules out is not counted there.
            return np.nan_to_num(score_terms(arrays, member, rows), neginf=0.0)

        nanoseconds = 0.1 * len(rows) * len(arrays.probabilities)
        scores = self.workers.map(score_member, self._members, "Scoring", nanoseconds)
        return sum(scores, np.zeros(len(rows)))
