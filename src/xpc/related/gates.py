"""A conditional circuit: sums whose gates read a row's context, with a table at each leaf.

Given the context, it is a mixture of one table from each of a few trees.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xpc.kernels.rows.packing import frozen
from xpc.kernels.trees.gating import BINS, grow_gates
from xpc.schema import stored

NO_CUT = 1e300
_LEAF_ROWS = _LEAF_ENTITIES = 10  # smaller leaves would copy them
_LEAST_GAIN, _TRIED = 3.2, 0.8  # variances; the share of the features
_FEW_ENTITIES = 500  # so many raise the least gain by 1, or chance splits would copy them
_SHRINKAGE = 0.3  # rows that a table takes from the one above it


def find_cuts(values: np.ndarray, is_label: bool) -> np.ndarray:
    """What `binned` needs of a feature: its common labels, or else its quantiles."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if is_label or len(distinct) <= BINS - 2:
        cuts = np.sort(distinct[np.argsort(-counts, kind="stable")[: BINS - 2]])
    else:
        levels = np.linspace(0, 1, BINS - 2) * (counts.sum() - 1)
        cuts = np.unique(distinct[np.searchsorted(np.cumsum(counts), levels, "right")])
    return np.append(cuts.clip(-NO_CUT / 2, NO_CUT / 2), [NO_CUT] * (BINS - 2 - len(cuts)))


def binned(values: np.ndarray, cuts: np.ndarray, is_label: bool) -> np.ndarray:
    """0 stands for a missing value, and the last bin for a rare label."""
    bins = cuts.searchsorted(values)
    if is_label:
        bins[cuts.take(bins, mode="clip") != values] = BINS - 2
    return ((bins + 1) * ~np.isnan(values)).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Gates:
    nodes: np.ndarray  # as from `grow_gates`, one tree after another
    roots: np.ndarray
    counts: np.ndarray  # (entries, 3): a leaf, a symbol, and its rows there
    symbols: int

    @classmethod
    def learn(
        cls,
        bins: np.ndarray,
        is_label: np.ndarray,
        outputs: list[np.ndarray],
        symbols: np.ndarray,
        size: int,
        entities: np.ndarray,
        rng: np.random.Generator,
    ) -> "Gates":
        """A tree for each of `outputs`, which tell the rows' symbols apart as (rows, k) numbers."""
        varied = np.flatnonzero(bins.min(axis=1) < bins.max(axis=1))
        bins, is_label = frozen(bins[varied]), frozen(is_label[varied])
        gain = _LEAST_GAIN + min(2.0, _FEW_ENTITIES / len(np.unique(entities)))
        trees, counts, roots = [], [], [0]
        for some in outputs:
            nodes = np.zeros((2 * len(symbols) // _LEAF_ROWS + 1, 3), np.int64)
            leaves = np.empty(len(symbols), np.int64)
            limits = _LEAF_ROWS, _LEAF_ENTITIES, gain, _TRIED if len(outputs) > 1 else 1.0
            given = bins, is_label, frozen(some, np.float64), frozen(entities, np.int64), limits
            nodes = nodes[: grow_gates(*given, int(rng.integers(2**62)), nodes, leaves)]
            is_split = nodes[:, 2] > 0
            nodes[is_split, 0] = varied[nodes[is_split, 0]]
            nodes[is_split, 2] += roots[-1]
            pairs, rows = np.unique((leaves + roots[-1]) * size + symbols, return_counts=True)
            trees.append(nodes)
            counts.append(np.column_stack([*np.divmod(pairs, size), rows]))
            roots.append(roots[-1] + len(nodes))
        return cls(np.concatenate(trees), np.array(roots[:-1]), np.concatenate(counts), size)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's line, and for each leaf the probability below each symbol, then 1."""
        left, tables = self.nodes[:, 2], np.zeros((len(self.nodes), self.symbols), np.float32)
        tables[self.counts[:, 0], self.counts[:, 1]] = self.counts[:, 2]
        levels, nodes = [], self.roots
        while len(above := nodes[left[nodes] > 0]):
            levels.append(above)
            nodes = np.append(left[above], left[above] + 1)
        for above in reversed(levels):
            tables[above] = tables[left[above]] + tables[left[above] + 1]
        tables[self.roots] /= tables[self.roots].sum(axis=1, keepdims=True)
        for above in levels:
            for nodes in (left[above], left[above] + 1):
                rows = tables[nodes].sum(axis=1, keepdims=True)
                # A leaf that never saw an exception, such as a change in a constant, keeps to that.
                is_pure = tables[nodes].max(axis=1, keepdims=True) == rows
                weight = _SHRINKAGE / np.where(is_pure, rows, 1)
                tables[nodes] = (tables[nodes] + weight * tables[above]) / (rows + weight)
        below = np.cumsum(np.pad(tables[left == 0], ((0, 0), (1, 0))), axis=1)
        return np.cumsum(left == 0) - 1, below

    @property
    def below(self) -> np.ndarray:
        return self._tables[1]

    def leaves(self, bins: np.ndarray, rows: np.ndarray, trees: np.ndarray | int) -> np.ndarray:
        """The line in `below` that each of these rows reaches in its tree."""
        nodes = np.broadcast_to(self.roots[trees], len(rows)).copy()
        walking = np.flatnonzero(self.nodes[nodes, 2])
        while len(walking):
            feature, right, left = self.nodes[nodes[walking]].T
            nodes[walking] = reached = left + ((right >> bins[feature, rows[walking]]) & 1)
            walking = walking[self.nodes[reached, 2] > 0]
        return self._tables[0][nodes]

    def require_valid(self, features: int) -> None:
        """Check arrays that come from a file."""
        shapes = self.nodes.shape[1:], self.counts.shape[1:], self.roots.shape[1:]
        stored.require(shapes == ((3,), (3,), ()) and 0 < self.symbols <= 2**12, "gates")
        (feature, _, left), count = self.nodes.T, len(self.nodes)
        stored.require(((feature >= 0) & (feature < features)).all(), "feature")
        stored.require(((left == 0) | (left > np.arange(count))).all(), "gates")
        reached = np.sort(np.concatenate([self.roots, left[left > 0], left[left > 0] + 1]))
        stored.require(np.array_equal(reached, np.arange(count)), "gates")
        leaves, symbols, _ = self.counts.T
        stored.require(np.array_equal(np.unique(leaves), np.flatnonzero(left == 0)), "counts")
        stored.require((self.counts >= [0, 0, 1]).all() and symbols.max() < self.symbols, "counts")
