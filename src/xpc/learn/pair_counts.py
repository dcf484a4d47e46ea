"""Making mixtures agree with the rows on each pair of columns.

Within a component labels are independent, and tables shrink toward their parents'. Both weaken the
dependence of two columns. Many components have room to give it back by slight changes.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from xpc._runtime.parallel import one_blas_thread
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import drawn_rows
from xpc.circuit.leaves.components import Components
from xpc.circuit.leaves.functions import Functions
from xpc.circuit.leaves.layout import Layout
from xpc.learn.training import Training

# The states that are matched, of one column and of all. A lattice has so many ranges.
_MOST_OF_A_COLUMN, _MOST_STATES, _RANGES = 128, 512, 12
_MOST_ROWS = 100_000
# A count is matched to within a standard error, as if it had so many rows more.
# Missing values widen that.
_PRIOR_ROWS, _ERRORS_PER_MISSING = 8, 8
_STEPS, _MOMENTUM = 32, 0.88
_ENOUGH_WEIGHT = 0.3
_LEAST_KEPT = 0.15  # of an entry, or rows not yet seen would pay for the agreement


def matching_work(layout: Layout) -> float:
    """The nanoseconds that one component takes."""
    states = min(
        _MOST_STATES, layout.sizes.clip(max=_MOST_OF_A_COLUMN).sum() + _RANGES * len(layout.sizes)
    )
    return _STEPS * states * (25 + 0.06 * states)


def match_pairs(
    mixtures: Sequence[Components], weights: np.ndarray, training: Training, circuit: Circuit
) -> list[Components]:
    """The mixtures, of one layout, with tables moved so that together they match the rows.

    They have these weights in `circuit`. If that is enough, they make up for its other members too.
    """
    states = _States(mixtures[0].layout, training)
    if len(states.sizes) < 2:
        return list(mixtures)
    used, firsts, entry_of = np.unique(states.entries, return_index=True, return_inverse=True)
    tables = np.vstack([mixture.tables[:, used] for mixture in mixtures], dtype=np.float32)
    within = np.vstack([states.within_entries(mixture) for mixture in mixtures], dtype=np.float32)
    shares = np.concatenate(
        [mixture.weights * w for mixture, w in zip(mixtures, weights / weights.sum(), strict=True)]
    )
    roots, sizes = np.sqrt(shares, dtype=np.float32)[:, None], states.layout.sizes[states.positions]
    moves, least = np.zeros_like(tables), _LEAST_KEPT * tables
    with one_blas_thread():
        weighed, share, others = roots * tables[:, entry_of] * within, 1.0, 0.0
        if _ENOUGH_WEIGHT < weights.sum() < 0.99:
            drawn = drawn_rows(circuit, _MOST_ROWS).detail
            assert drawn is not None
            whole = states.count(drawn.fine, np.full(_MOST_ROWS, 1 / _MOST_ROWS))
            share = weights.sum()
            others = (whole - share * weighed.T @ weighed).clip(0)
        # A state is always together with itself.
        rows, lowest, highest = states.bounds(
            whole.diagonal() if share < 1 else (roots * weighed).sum(axis=0)
        )
        # Mirror descent on the pairs' log-likelihood, with momentum.
        for _ in range(_STEPS):
            chances = tables[:, entry_of] * within
            chances[chances < 1e-8] = 0  # subnormal products would be slow
            weighed = roots * chances
            expected = (share * weighed.T @ weighed + others) * rows + _PRIOR_ROWS
            misses = np.log(expected.clip(lowest, highest) / expected) * states.is_matched
            pulls = chances @ misses.astype(np.float32) * within
            moves = _MOMENTUM * moves + np.add.reduceat(pulls, firsts, axis=1) / len(sizes)
            tables = np.maximum(tables * np.exp(moves), least)
            tables /= np.add.reduceat(tables, np.cumsum(sizes) - sizes, axis=1).repeat(sizes, 1)
    matched, ends = [], np.cumsum([len(mixture.masses) for mixture in mixtures])
    for mixture, moved in zip(mixtures, np.split(tables, ends[:-1]), strict=True):
        sparse = mixture.sparse.copy()
        sparse[:, used] = moved * (sparse[:, used] > 0)
        matched.append(Components(mixture.layout, mixture.masses, sparse, mixture.gaussians))
    return matched


class _States:
    """The rows in each pair of states. A state is an entry of a table, or a range of steps."""

    def __init__(self, layout: Layout, training: Training) -> None:
        assert training.rows.detail is not None
        some = slice(None, None, 1 + len(training.rows) // _MOST_ROWS)
        fine, weights = training.rows.detail.fine[some], training.row_weights[some]
        sizes = layout.sizes + (layout.steps > 0) * (_RANGES - 1)
        by_size = np.argsort(sizes, kind="stable")
        is_kept = (np.cumsum(sizes[by_size]) <= _MOST_STATES) & (
            sizes[by_size] <= _MOST_OF_A_COLUMN
        )
        self.layout, self.positions = layout, np.sort(by_size[is_kept])
        self.sizes, self.missing_share = (
            sizes[self.positions],
            np.average((fine < 0).mean(axis=1), weights=weights),
        )
        self.starts = np.cumsum(self.sizes) - self.sizes
        # By state, its entry in the tables; and by column with a lattice, its ranges.
        self.entries, self.ranges = np.empty(self.sizes.sum(), np.int64), dict[int, Functions]()
        self.state_of = list[np.ndarray]()
        for k, (at, start) in enumerate(zip(self.positions.tolist(), self.starts, strict=True)):
            nesting, steps, codes = layout.columns[at].nesting, layout.steps[at], fine[:, at]
            state_of = np.arange(len(nesting.codes)) - steps + _RANGES * (steps > 0)
            if steps:
                below = np.cumsum(np.bincount(codes + 1, weights, steps + 1)[1 : steps + 1] + 1e-9)
                state_of[:steps] = below * (_RANGES - 1e-6) // below[-1]
                self.ranges[k] = Functions(nesting, np.equal.outer(state_of, range(_RANGES)) * 1.0)
            positions = np.arange(self.sizes[k]) - (_RANGES - 1) * (steps > 0)
            self.entries[start : start + self.sizes[k]] = layout.starts[at] + positions.clip(0)
            self.state_of.append(np.append(start + state_of, -1))
        self.counts = self.count(fine, weights)
        owners = np.arange(len(self.sizes)).repeat(self.sizes)
        # Two lattices have their Gaussian, which tables cannot mend.
        is_range = np.isin(self.entries, layout.starts[:-1][layout.steps > 0])
        self.is_matched = (owners[:, None] != owners) & ~(is_range[:, None] & is_range)

    def count(self, fine: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weight of the rows in each pair of states."""
        states = np.array(
            [states[fine[:, at]] for at, states in zip(self.positions, self.state_of, strict=True)]
        )
        rows, columns = np.nonzero(states.reshape(-1, len(fine)).T >= 0)
        cells = (
            np.sqrt(weights)[rows],
            (rows, states.reshape(-1, len(fine))[columns, rows].astype(int)),
        )
        marks = scipy.sparse.csr_array(cells, (len(fine), len(self.entries)))
        return (marks.T @ marks).toarray()

    def within_entries(self, components: Components) -> np.ndarray:
        """The (components, states) share of each state in its entry."""
        count = len(components.masses)
        within, ones, every = np.ones((count, len(self.entries))), np.ones(count), np.arange(count)
        for k, ranges in self.ranges.items():
            block = self.layout.block_of[self.positions[k]]
            gaussians, at = (
                components.gaussians[block],
                self.layout.blocks[block].searchsorted(self.positions[k]),
            )
            moments = np.array([gaussians.means[:, at], (gaussians.roots[:, at] ** 2).sum(axis=1)])
            found = ranges.under_gaussians(moments, ones, every, count)
            within[:, self.starts[k] : self.starts[k] + _RANGES] = found
        return within

    def bounds(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each pair of states: the rows that show both columns, and its least and most rows.

        The counts are first scaled to the mixtures' own margins, which missing values may bias.
        """
        shares = self.counts + 1e-3 * np.outer(margins, margins) + 1e-30
        for _ in range(8):
            shares = (shares * margins[:, None] / self._by_column(shares)).T + 1e-300
        rows = self._by_column(self._by_column(self.counts).T)
        counts = (shares + shares.T) / 2 * rows + _PRIOR_ROWS
        slack = (1 + _ERRORS_PER_MISSING * self.missing_share) * np.sqrt(counts)
        return rows, counts - slack, counts + slack

    def _by_column(self, matrix: np.ndarray) -> np.ndarray:
        return np.add.reduceat(matrix, self.starts, axis=1).repeat(self.sizes, axis=1)
