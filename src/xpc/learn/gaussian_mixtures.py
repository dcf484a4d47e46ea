"""Mixtures of Gaussians and tables: splits that follow the data, then EM.

Components are small, so each shrinks toward the nodes above it in the tree of splits.
"""

import copy
from typing import NamedTuple

import numpy as np

from xpc.circuit.evaluate import blocks
from xpc.circuit.leaves.components import Components, RowPosterior
from xpc.circuit.leaves.gaussians import MAX_BLOCK, Gaussians, central
from xpc.circuit.leaves.layout import Layout, Points
from xpc.circuit.leaves.mixture import GaussianMixture
from xpc.kernels.gaussian.components import count_entries
from xpc.kernels.gaussian.inheritance import inherit_tables
from xpc.kernels.gaussian.splits import NO_TARGET, SplitRows, Target, grow_splits
from xpc.kernels.rows.packing import frozen
from xpc.learn.base_tree import observed_dependence
from xpc.learn.label_order import rank_entries
from xpc.learn.relations import fixed_columns, group_numbers
from xpc.learn.training import Training

# Rows that a covariance takes from the components around it: so many, and so many for a column.
_SHRINKAGE, _SHRINKAGE_PER_COLUMN = 2.0, 0.5
# A missing cell is filled from its component, so confirms it: such cells call for more shrinkage.
_SHRINKAGE_PER_MISSING, _MOST_SHRINKAGE = 10, 6
_DRAWS = 4  # of each missing value, whose mean the splits see
_ROOT_PRIOR = 0.1  # rows, for each entry of the root's tables
_LEAST_SHARE = 0.01  # of a row that a component counts
_PILOT_COMPONENTS, _PILOT_STEPS, _PILOT_ROWS = 16, 4, 2500
_BLOCK_FLOATS = 1 << 16
_RELATED_ROWS, _GUIDES = 10_000, 32
_NO_SPLITS = np.zeros(1, np.int64)


class Focus(NamedTuple):
    """The column that a mixture is to predict from the others."""

    column: int
    is_pure: bool  # each class gets components of its own, which makes the numbers tell linearly
    # Times the usual: noise in a covariance would drown what it says of the column.
    shrinkage: float


class MixtureRows:
    """Training rows in the layout that all mixtures of them share."""

    def __init__(self, training: Training) -> None:
        assert training.rows.detail is not None
        # Merged rows come sorted, and splits are judged on the first of a node's rows.
        self.order = order = np.random.default_rng(0).permutation(len(training.rows))
        fine, columns = training.rows.detail.fine[order], training.columns
        scale = training.observations / training.total_weight
        self.weights = frozen(training.row_weights[order] * scale)
        steps = np.array([column.nesting.steps for column in columns])
        block_of = group_numbers(fine, steps, self.weights, MAX_BLOCK)
        self.layout = Layout(columns, np.arange(len(columns)), block_of)
        self.points = self.layout.points(fine)
        is_unordered = ~training.is_ordered & (steps == 0)
        self._ranks, is_sorted = rank_entries(self.layout, self.points, self.weights, is_unordered)
        has_own_order = training.is_ordered & (steps == 0) & (self.layout.sizes > 3)
        self.is_ordered = frozen(is_sorted | has_own_order)
        self._shrinkage = min(1 + _SHRINKAGE_PER_MISSING * np.mean(fine < 0), _MOST_SHRINKAGE)
        self._labels = self._describe_labels(training)
        self._pilot: Components | None = None
        self.missing_share = max((np.isnan(x).mean() for x in self.points.steps), default=0.0)
        if self.missing_share:
            count = int(_PILOT_ROWS / max(1 - self.missing_share, 0.5) ** 2)
            some = self.some(count, np.random.default_rng(0))
            some._start_pilot()
            self._pilot = some._pilot

    def some(self, count: int, rng: np.random.Generator) -> "MixtureRows":
        """At most so many of the rows."""
        if count >= len(self.weights):
            return self
        some, first = copy.copy(self), int(rng.integers(len(self.weights) - count))
        span = slice(first, first + count)
        some.points, some.weights = self.points.take(span), self.weights[span]
        some._labels = self._labels[0][span], *self._labels[1:]
        return some

    def _start_pilot(self) -> None:
        """Small mixtures, each learned from missing values that the one before has drawn."""
        rng, owners = np.random.default_rng(0), np.zeros(len(self.weights), np.int64)
        rough = [np.where(np.isnan(x), np.nanmean(x, axis=0), x) for x in self._with_ends()]
        start = Points(self.points.entries, tuple(frozen(x[:-1]) for x in rough))
        self._pilot = self.fit(_NO_SPLITS, owners, start, _PILOT_STEPS)
        leaf_rows = max(self.weights.sum() / _PILOT_COMPONENTS, 100)
        self._pilot = self.learn(leaf_rows, 2 * _PILOT_COMPONENTS, _PILOT_STEPS, rng).components

    def _with_ends(self) -> list[np.ndarray]:
        """The steps, and a last row in the middle of each lattice, for columns without any."""
        blocks = zip(self.points.steps, self.layout.blocks, strict=True)
        return [np.vstack([x, self.layout.steps[block] / 2]) for x, block in blocks]

    def filled(self, rng: np.random.Generator, times: int = 1) -> list[Points]:
        """Copies of the rows with a step drawn for each missing number and atom, not for labels."""
        if self._pilot is None:
            return [self.points]
        copies = [[x.copy() for x in self.points.steps] for _ in range(times)]
        for block in blocks(len(self.weights), 8192):
            points = self.points.take(block)
            rows = np.tile(np.arange(len(points.entries)), times)
            chosen = RowPosterior(self._pilot, points).choose(rows, rng).reshape(times, -1)
            for steps, components in zip(copies, chosen, strict=True):
                for x, gaussians in zip(steps, self._pilot.gaussians, strict=True):
                    x[block] = gaussians.draw(x[block], components, rng)
        return [Points(self.points.entries, tuple(map(frozen, steps))) for steps in copies]

    def _describe_labels(self, training: Training) -> tuple[np.ndarray, ...]:
        """For `SplitRows`: the entries of the columns that vary, and what is known of each."""
        entries, layout = self.points.entries, self.layout
        least = np.where(entries < 0, entries.max(), entries).min(axis=0)
        self._varied = varied = np.flatnonzero(entries.max(axis=0) > least)
        is_fixed = fixed_columns(entries[:, varied] - layout.starts[varied], self.weights)
        # Labels are sorted by a column that they tell much about.
        some = training.take(self.order[:_RELATED_ROWS], self.weights[:_RELATED_ROWS])
        told = observed_dependence(some).clip(0)
        told = (told + told.T)[varied][:, np.concatenate([*layout.blocks, varied])] + 1e-3
        ends = np.cumsum(told / told.sum(axis=1, keepdims=True), axis=1)
        marks = (np.arange(_GUIDES) + 0.5) / _GUIDES
        guides = np.reshape([np.searchsorted(bounds, marks) for bounds in ends], (-1, _GUIDES))
        return (
            frozen(np.append(self._ranks, -1)[entries[:, varied]], np.int32),
            frozen(self.is_ordered[varied]),
            frozen(is_fixed),
            frozen(guides, np.int64),
        )

    def learn(
        self,
        leaf_rows: float,
        most: int,
        steps: int,
        rng: np.random.Generator,
        focus: Focus | None = None,
    ) -> GaussianMixture:
        """A mixture of at most `most` components, of about `leaf_rows` each."""
        filled, sizes = self.filled(rng, _DRAWS), [len(b) for b in self.layout.blocks] or [0]
        none = np.empty((len(self.weights), 0))
        numbers = frozen(sum(np.hstack([none, *copy.steps]) for copy in filled) / len(filled))
        entries = int(self.layout.starts[-1])
        cells = SplitRows._make(
            [numbers, np.cumsum([0, *sizes]), *self._labels, entries, self.weights, NO_TARGET]
        )
        cells = cells if focus is None else self._focused(cells, focus)
        children, owners = grow_splits(cells, float(leaf_rows), most, int(rng.integers(2**62)))
        factor = focus.shrinkage if focus else 1
        return GaussianMixture(self.fit(children, owners, filled[0], steps, factor))

    def _focused(self, cells: SplitRows, focus: Focus) -> SplitRows:
        """The rows for splits that are judged by the target."""
        layout, at, label = self.layout, focus.column, -1
        if layout.steps[at]:
            count, number = cells.numbers.shape[1], np.concatenate(layout.blocks).tolist().index(at)
            blocks = np.split(np.arange(count), cells.block_start[1:-1])
            blocks = [np.append(block[block != number], number) for block in blocks]
            order = np.concatenate(blocks)
            of_labels = len(order) + np.arange(len(self._varied))
            guides = np.append(np.unique(order, return_index=True)[1], of_labels)
            cells = cells._replace(
                numbers=frozen(cells.numbers[:, order]),
                block_start=np.cumsum([0, *map(len, blocks)]),
                guides=frozen(guides[cells.guides], np.int64),
            )
        elif at in self._varied:
            label = int(self._varied.searchsorted(at))
        else:
            return cells
        entries = int(layout.starts[at]), int(layout.starts[at + 1] - 1)
        target = Target(label < 0, label, *entries, focus.is_pure)
        return cells._replace(is_fixed=frozen(np.zeros_like(cells.is_fixed)), target=target)

    def fit(
        self,
        children: np.ndarray,
        owners: np.ndarray,
        filled: Points,
        steps: int,
        factor: float = 1,
    ) -> Components:
        """Components for the childless nodes, from each row's node and then by steps of EM.

        Covariances shrink by `factor` times the usual.
        """
        layout, leaf_of = self.layout, np.cumsum(children == 0) - 1
        count = leaf_of[-1] + 1
        statistics = np.zeros(count * layout.statistics_of_one)
        masses, counts, moments = layout.split(statistics)
        pairs = frozen(np.arange(len(owners))), frozen(leaf_of[owners]), self.weights
        masses += np.bincount(pairs[1], self.weights, count)
        count_entries(filled.entries, *pairs, counts)
        for x, sums in zip(filled.steps, moments, strict=True):
            unit = np.tile(np.eye(x.shape[1]), (count, 1, 1))
            Gaussians(unit[:, 0], unit).add_moments(x, pairs, sums)
        for _ in range(steps):
            components = self._maximise(children, statistics, factor)
            statistics = np.zeros(len(statistics))
            for block in blocks(len(owners), max(128, _BLOCK_FLOATS // max(count, 32))):
                posterior = RowPosterior(components, self.points.take(block))
                posterior.count(self.weights[block], statistics, _LEAST_SHARE)
        return self._maximise(children, statistics, factor)

    def _maximise(self, children: np.ndarray, statistics: np.ndarray, factor: float) -> Components:
        layout, lineage, gaussians = self.layout, _Lineage(children), []
        masses, counts, moments = layout.split(statistics)
        counts = lineage.totals(counts.take(np.argsort(self._ranks), axis=1))
        tables = np.empty(counts.shape)
        tables[0] = layout.normalised(counts[:1] + _ROOT_PRIOR)
        inherit_tables(children, layout.starts, self.is_ordered, counts, tables)
        for columns, block in zip(layout.blocks, moments, strict=True):
            rows, means, scatter = central(block)
            whole = central(block.sum(axis=0, keepdims=True))
            means[rows < 1e-6] = whole[1]
            free = lineage.totals(rows - np.minimum(rows, 1))[:, None, None]
            usual = _SHRINKAGE + _SHRINKAGE_PER_COLUMN * len(columns)
            shrinkage, covariances = factor * self._shrinkage * usual, lineage.totals(scatter)
            # With nothing above it, the root shrinks toward independence.
            apart = np.diag(np.diag(whole[2][0])) / whole[0]
            covariances[0] += apart / (1 + free[0])
            covariances[0] /= free[0] + 1 / (1 + free[0])
            for nodes, above in lineage.levels:
                pooled = covariances[nodes] + shrinkage * covariances[above]
                covariances[nodes] = pooled / (free[nodes] + shrinkage)
            covariances = covariances[children == 0]
            gaussians.append(Gaussians.within(layout.steps[columns], means, covariances))
        return Components(layout, masses.copy(), tables[children == 0][:, self._ranks], gaussians)


class _Lineage:
    """A tree of splits by its levels, each as nodes and their parents. Siblings are neighbours."""

    def __init__(self, children: np.ndarray) -> None:
        self.children, self.levels, nodes = children, [], np.zeros(1, np.int64)
        while len(above := nodes[children[nodes] > 0].repeat(2)):
            nodes = children[above] + np.arange(len(above)) % 2
            self.levels.append((nodes, above))

    def totals(self, of_components: np.ndarray) -> np.ndarray:
        """For each node, the sum over the components below it."""
        totals = np.empty((len(self.children), *of_components.shape[1:]))
        totals[self.children == 0] = of_components
        for nodes, above in reversed(self.levels):
            totals[above[::2]] = totals[nodes[::2]] + totals[nodes[1::2]]
        return totals
