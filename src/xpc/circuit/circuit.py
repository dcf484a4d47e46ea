"""A structure with its parameters."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from xpc.circuit.determinism import is_deterministic
from xpc.circuit.general_pass import Mixture
from xpc.circuit.leaves.base import Leaf
from xpc.circuit.size import expanded_size
from xpc.circuit.structure import Structure
from xpc.circuit.vtree import Vtree, find_vtree
from xpc.errors import InputError, NotTractableError
from xpc.kernels.circuit.graph import SUM, Support, find_support, normalise
from xpc.kernels.circuit.passes import Arrays
from xpc.kernels.rows.packing import frozen
from xpc.schema.column import Nesting


class Circuit:
    """An immutable probabilistic circuit: sums and products over trees and leaves.

    Learned probabilities are `counts + prior`, normalised. In an ensemble the root's children
    are members: each is counted on every row, and their weights stay as they are.
    """

    def __init__(
        self,
        structure: Structure,
        probabilities: np.ndarray,
        counts: np.ndarray,
        prior: np.ndarray,
        is_ensemble: bool = False,
        leaves: Sequence[Leaf] = (),
    ) -> None:
        if not len(probabilities) == len(counts) == len(prior) == structure.n_parameters:
            raise InputError("the number of parameters does not fit the structure")
        if is_ensemble and structure.graph.kind[-1] != SUM:
            raise InputError("the root of an ensemble must be a sum")
        self.structure, self.is_ensemble, self.leaves = structure, is_ensemble, tuple(leaves)
        self.probabilities = frozen(probabilities, np.float64)
        self.counts, self.prior = frozen(counts, np.float64), frozen(prior, np.float64)
        self.support = Support(*map(frozen, find_support(structure.graph, self.probabilities)))
        with np.errstate(divide="ignore"):
            self.log_probabilities = frozen(np.log(self.probabilities))
        self.arrays = Arrays(
            structure.graph,
            self.support,
            self.probabilities,
            self.log_probabilities,
            structure.most_states,
        )
        self.plain_terms, self.latent_terms = self._flatten()

    @classmethod
    def from_counts(
        cls,
        structure: Structure,
        counts: np.ndarray,
        prior: np.ndarray,
        is_ensemble: bool = False,
        leaves: Sequence[Leaf] = (),
    ) -> "Circuit":
        """The circuit of these counts. No distribution may be without counts and prior."""
        counts, prior = frozen(counts), frozen(prior)
        probabilities = normalise(structure.group_start, counts, prior, counts)
        return cls(structure, probabilities, counts, prior, is_ensemble, leaves)

    def with_counts(self, counts: np.ndarray, alpha: float | None = None) -> "Circuit":
        """The same structure with other `statistics`, and with `alpha` for a prior if given."""
        prior, (counts, *statistics) = self.prior, self.split_statistics(counts)
        leaves = [
            leaf.with_statistics(sums) for leaf, sums in zip(self.leaves, statistics, strict=True)
        ]
        if alpha is not None:
            prior = alpha * ((self.probabilities > 0) | (prior > 0))
            if self.is_ensemble:
                prior[self.structure.parameters_of(self.structure.root)] = 0
        counts, prior = frozen(counts), frozen(prior)
        probabilities = normalise(self.structure.group_start, counts, prior, self.probabilities)
        return Circuit(self.structure, probabilities, counts, prior, self.is_ensemble, leaves)

    def rescaled(self, factor: float) -> "Circuit":
        """The same distribution, with counts and prior in another unit."""
        leaves = [
            leaf.with_statistics(factor * leaf.statistics).shortened() for leaf in self.leaves
        ]
        arrays = self.probabilities, factor * self.counts, factor * self.prior
        return Circuit(self.structure, *arrays, self.is_ensemble, leaves)

    def with_leaves(self, leaves: Sequence[Leaf]) -> "Circuit":
        """The same with other leaves, of the same scopes."""
        arrays = self.probabilities, self.counts, self.prior
        return Circuit(self.structure, *arrays, self.is_ensemble, leaves) if leaves else self

    @property
    def statistics(self) -> np.ndarray:
        """The counts, then the statistics of each leaf: what `count_rows` gives."""
        return np.concatenate([self.counts, *(leaf.statistics for leaf in self.leaves)])

    @cached_property
    def statistics_start(self) -> np.ndarray:
        """Where the statistics of each leaf start, then the number of all."""
        return np.cumsum([len(self.counts), *(len(leaf.statistics) for leaf in self.leaves)])

    def split_statistics(self, statistics: np.ndarray) -> list[np.ndarray]:
        """Views of the counts, and of each leaf's part."""
        return np.split(statistics, self.statistics_start[:-1]) if self.leaves else [statistics]

    def nesting(self, j: int) -> Nesting:
        """The fine codes of a column. Without leaves, they are its codes."""
        if self.leaves:
            return self.leaves[0].columns[j].nesting
        size = self.structure.cardinalities[j]
        return Nesting(np.arange(size), np.ones(size))

    @property
    def members(self) -> list[tuple[int, int]]:
        """The (first node, root node) of each part that is counted on its own."""
        structure = self.structure
        roots = structure.children_of(structure.root) if self.is_ensemble else [structure.root]
        return [(int(structure.lowest[root]), int(root)) for root in roots]

    @property
    def n_nodes(self) -> int:
        """The number of nodes, with trees expanded to sums, products and one-column leaves."""
        return self._size[0] + sum(leaf.n_parts for leaf in self.leaves)

    @property
    def n_edges(self) -> int:
        """The number of edges of the expanded circuit: its size, as the XPC paper counts it.

        A leaf counts one for each parameter.
        """
        return self._size[1] + sum(leaf.n_parameters for leaf in self.leaves)

    @cached_property
    def edges(self) -> np.ndarray:
        """The parameters that are sum edges: all but zeros, and the ones of indicators."""
        structure, positive = self.structure, self.probabilities > 0
        starts = structure.group_start
        has_choice = np.repeat(
            np.diff(np.append(0, np.cumsum(positive))[starts]) > 1, np.diff(starts)
        )
        of_sum = np.repeat(structure.graph.kind == SUM, np.diff(structure.graph.parameter_start))
        return frozen(np.flatnonzero(positive & (has_choice | of_sum)))

    @property
    def edge_log_weights(self) -> np.ndarray:
        """The log weight of each sum edge, in the order of `edge_counts`."""
        return self.log_probabilities[self.edges]

    @property
    def is_smooth(self) -> bool:
        """Whether the children of each sum have the same columns."""
        return self.structure.is_smooth

    @property
    def is_decomposable(self) -> bool:
        """Whether the children of each product have no column in common."""
        return self.structure.is_decomposable

    @cached_property
    def is_deterministic(self) -> bool:
        """Whether no complete row is possible under two children of a sum."""
        return is_deterministic(self.structure, self.arrays, self.structure.root)

    @cached_property
    def has_deterministic_members(self) -> bool:
        """Whether the circuit is deterministic, or an ensemble of circuits that are."""
        if not self.is_ensemble:
            return self.is_deterministic
        return is_deterministic(self.structure, self.arrays, self.structure.root - 1)

    @property
    def is_structured(self) -> bool:
        """Whether all products decompose along one vtree."""
        return self.vtree is not None

    @cached_property
    def vtree(self) -> Vtree | None:
        """The vtree of a structured circuit; otherwise None."""
        return find_vtree(self.structure) if self.is_decomposable and not self.leaves else None

    def require_marginals(self) -> None:
        """Refuse a circuit on which a pass does not give probabilities."""
        if not self.structure.is_smooth:
            raise NotTractableError(
                "the circuit is not smooth: give the children of each sum the same columns"
            )
        if not self.structure.is_decomposable:
            raise NotTractableError(
                "the circuit is not decomposable: give the children of each product "
                "different columns"
            )

    @cached_property
    def _size(self) -> tuple[int, int]:
        return expanded_size(self.structure, self.probabilities)

    def _flatten(self) -> tuple[Mixture, Mixture]:
        """Open the top sums at which every row forks, into terms without and with latent states."""
        structure = self.structure
        terms: tuple[list[tuple[int, int, float]], ...] = ([], [])
        waiting = [(structure.root, 0.0)]
        while waiting:
            node, log_weight = waiting.pop()
            if (self.is_ensemble and node == structure.root) or self._always_forks(node):
                weights = self.log_probabilities[structure.parameters_of(node)] + log_weight
                waiting += zip(structure.children_of(node).tolist(), weights.tolist(), strict=True)
            else:
                terms[int(structure.hides[node])].append((structure.lowest[node], node, log_weight))
        plain, latent = (np.array(chosen[::-1]).reshape(-1, 3) for chosen in terms)
        return (
            Mixture(frozen(plain[:, :2], np.int64), frozen(plain[:, 2])),
            Mixture(frozen(latent[:, :2], np.int64), frozen(latent[:, 2])),
        )

    def _always_forks(self, node: int) -> bool:
        structure = self.structure
        if structure.graph.kind[node] != SUM or structure.hides[node] or self.support.limited[node]:
            return False
        # Children that share nodes are better evaluated together.
        children = structure.children_of(node)
        return bool(np.all(structure.lowest[children[1:]] > children[:-1]))

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = self.probabilities, self.counts, self.prior
        return Circuit, (self.structure, *arrays, self.is_ensemble, self.leaves)

    def __repr__(self) -> str:
        columns = len(self.structure.cardinalities)
        return f"<Circuit: {columns:,} columns, {self.n_nodes:,} nodes, {self.n_edges:,} edges>"
