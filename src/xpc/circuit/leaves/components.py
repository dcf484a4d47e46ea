"""The parameters of a mixture, and what they make of rows."""

from collections.abc import Mapping

import numpy as np
import scipy

from xpc.circuit.leaves.base import Posterior
from xpc.circuit.leaves.functions import Functions
from xpc.circuit.leaves.gaussians import Gaussians, Pairs
from xpc.circuit.leaves.layout import Layout, Points
from xpc.kernels.gaussian.components import (
    count_entries,
    list_shares,
    look_up_components,
    mix_tables,
    share_out,
)
from xpc.kernels.rows.packing import frozen, on_cache_lines
from xpc.kernels.vector.lanes import LANES

# Of each table, spread over its entries, so that nothing is impossible.
_FLOOR = 1e-7
_PRIOR_MASS = 1e-3  # of the mean, for each component
# Shares of a row below these are left out: of queries, and of counts.
_NEGLIGIBLE, _UNCOUNTED = 1e-9, 1e-4


class Components:
    """Each has a mass of rows, a table for each column, and a Gaussian for each block.

    `sparse` are the (components, entries) tables without their floor: most entries are 0.
    """

    def __init__(
        self, layout: Layout, masses: np.ndarray, sparse: np.ndarray, gaussians: list[Gaussians]
    ) -> None:
        self.layout, self.masses, self.gaussians = layout, masses, gaussians
        floor = np.repeat(_FLOOR / layout.sizes, layout.sizes)
        self.sparse = np.where(sparse > floor, sparse, 0).astype(np.float32)
        self.tables = frozen(layout.normalised(self.sparse + floor))
        self.weights = masses + _PRIOR_MASS * masses.mean() + 1e-300
        self.weights /= self.weights.sum()
        # Only differences from the usual row are looked up; a missing cell removes the usual entry.
        count, starts, shares = len(masses), layout.starts, self.weights @ self.tables
        modes = [np.argmax(table) for table in np.split(shares, starts[1:-1])]
        self._usual = frozen(starts[:-1] + modes)
        changes = on_cache_lines((starts[-1] + len(layout.sizes), count + -count % LANES), 0)
        np.log(self.tables.T, out=changes[: starts[-1], :count])
        usual = changes[self._usual]
        changes -= usual[np.append(np.arange(len(usual)).repeat(layout.sizes), range(len(usual)))]
        base = usual.sum(axis=0) + np.append(np.log(self.weights), [-np.inf] * (-count % LANES))
        self._base, self._changes = frozen(base), frozen(changes)
        self._ends: np.ndarray | None = None

    def logs(self, points: Points) -> np.ndarray:
        """The (rows, padded components) log-probabilities of each row with each component."""
        entries = frozen(points.entries, np.int64)
        logs = on_cache_lines((len(entries), len(self._base)))
        look_up_components(self._base, self._changes, self._usual, entries, logs)
        for gaussians, x in zip(self.gaussians, points.steps, strict=True):
            gaussians.add_logs(x, logs)
        return logs

    def draw(self, points: Points, chosen: np.ndarray, rng: np.random.Generator) -> Points:
        """The rows with their missing values drawn from the chosen components."""
        if self._ends is None:
            self._ends = np.cumsum(self.tables)
        starts, (rows, positions) = self.layout.starts, np.nonzero(points.entries < 0)
        marks = chosen[rows] * (len(starts) - 1) + positions + rng.random(len(rows))
        drawn, entries = np.searchsorted(self._ends, marks), points.entries.copy()
        drawn -= chosen[rows] * starts[-1]
        entries[rows, positions] = drawn.clip(starts[positions], starts[positions + 1] - 1)
        blocks = zip(self.gaussians, points.steps, strict=True)
        return Points(entries, tuple(gaussians.draw(x, chosen, rng) for gaussians, x in blocks))

    def peak(self, points: Points, chosen: np.ndarray) -> Points:
        """The rows with their missing values at the modes of the chosen components' parts."""
        starts, steps = self.layout.starts, []
        modes = [table.argmax(axis=1) for table in np.split(self.tables, starts[1:-1], axis=1)]
        entries = (starts[:-1] + np.transpose(modes))[chosen]
        pairs = frozen(np.arange(len(chosen))), frozen(chosen), frozen(np.ones(len(chosen)))
        for gaussians, x in zip(self.gaussians, points.steps, strict=True):
            steps.append(np.where(np.isnan(x), np.rint(gaussians.infer(x, pairs)[0].T), x))
        return Points(np.where(points.entries < 0, entries, points.entries), tuple(steps))


class RowPosterior(Posterior):
    """Rows, each shared among the components."""

    def __init__(self, components: Components, points: Points) -> None:
        self.components, self.points, self._shares = components, points, components.logs(points)
        self.log_likelihoods, self._totals = np.empty((2, len(points.entries)))
        share_out(self._shares, self.log_likelihoods, self._totals)

    def pairs(self, weights: np.ndarray, least: np.ndarray | float) -> Pairs:
        """Rows, components, and the rows' weights divided among the shares over `least`."""
        bounds = np.where(weights > 0, np.minimum(least * self._totals, 0.5), np.inf)
        pairs, shares = np.empty((2, self._shares.size), np.int64), np.empty(self._shares.size)
        count = list_shares(self._shares, bounds, pairs, shares)
        (rows, chosen), shares = pairs[:, :count], shares[:count]
        shares *= weights[rows] / np.bincount(rows, shares)[rows]
        return frozen(rows), frozen(chosen), frozen(shares)

    def expect(self, weights: np.ndarray, asked: Mapping[int, Functions]) -> dict[int, np.ndarray]:
        components, layout, count = self.components, self.components.layout, len(weights)
        positions = {j: layout.place_of[j] for j in asked}
        is_missing = self.points.entries < 0
        weights = weights * is_missing[:, list(positions.values())].any(axis=1)
        pairs = rows, chosen, shares = self.pairs(weights, _NEGLIGIBLE / (weights + 1e-300))
        blocks = set(layout.block_of[list(positions.values())].tolist()) - {-1}
        moments = {b: components.gaussians[b].infer(self.points.steps[b], pairs) for b in blocks}
        found = {}
        for j, at in positions.items():
            some = np.flatnonzero(is_missing[:, at][rows])
            entries, steps = layout.off_lattice(at), layout.steps[at]
            mixed = np.zeros((count, entries.stop - entries.start))
            mix_tables(components.tables, entries.start, some, *pairs, mixed)
            found[j] = asked[j].under(mixed, steps)
            if steps:
                block = layout.block_of[at]
                normals = moments[block][:, layout.blocks[block].searchsorted(at)][:, some]
                on_lattice = shares[some] * components.tables[chosen[some], layout.starts[at]]
                found[j] += asked[j].under_gaussians(normals, on_lattice, rows[some], count)
        return found

    def choose(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A component for each of these rows, by its share."""
        owners, chosen, shares = self.pairs(np.ones(len(self._totals)), _NEGLIGIBLE)
        drawn = np.searchsorted(np.cumsum(shares), rows + rng.random(len(rows)))
        first = np.searchsorted(owners, np.arange(len(self._totals) + 1))
        return chosen[drawn.clip(first[rows], first[rows + 1] - 1)]

    def fill(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        components, points = self.components, self.points.take(rows)
        if rng is None:
            filled = components.peak(points, self._shares.argmax(axis=1)[rows])
        else:
            filled = components.draw(points, self.choose(rows, rng), rng)
        return components.layout.fine_codes(filled)

    def count(self, weights: np.ndarray, statistics: np.ndarray, least: float = _UNCOUNTED) -> None:
        masses, tables, moments = self.components.layout.split(statistics)
        pairs = self.pairs(weights, least)
        masses += np.bincount(pairs[1], pairs[2], len(masses))
        count_entries(self.points.entries, *pairs, tables)
        blocks = zip(self.components.gaussians, self.points.steps, moments, strict=True)
        for gaussians, x, block in blocks:
            gaussians.add_moments(x, pairs, block)

    def shares(self) -> "scipy.sparse.csr_array":
        rows, chosen, shares = self.pairs(np.ones(len(self._totals)), 0.01)
        shape = len(self._totals), len(self.components.masses)
        return scipy.sparse.csr_array((shares, (rows, chosen)), shape)
