"""Soft mixtures of trees that share one shape, or of independent columns."""

import numpy as np

from xpc.circuit.fragments import Fragment, independent_slots
from xpc.kernels.circuit.graph import SUM, TREE
from xpc.kernels.rows.packing import plane_starts
from xpc.kernels.trees.mixtures import list_entries, mixture_step
from xpc.kernels.trees.shrinkage import shrink_trees
from xpc.kernels.vector.lanes import LANES
from xpc.learn.training import Training
from xpc.learn.trees import information_within, spanning_slots

_SOFT, _LIKELIEST, _GIVEN = range(3)
HARD_STEPS = 6
# Members that each see only a share of the rows differ more, and mix better.
_BAG_SHARE = 0.8
_FLOOR_COUNT = 1e-3


class TreeComponents:
    """The rows as entries of one tree's tables, with both steps of EM for many such trees."""

    def __init__(self, codes: np.ndarray, sizes: np.ndarray, slots: np.ndarray) -> None:
        self.slots, self.plane_start = slots, plane_starts(sizes)
        self.columns, self.parents = (np.ascontiguousarray(slots[:, at]) for at in (0, 1))
        values = sizes[self.columns]
        rows = np.where(self.parents < 0, 1, values[self.parents])
        self.table_at = np.concatenate([[0], np.cumsum(rows * values)])
        self.group_sizes = np.repeat(values, rows)
        self.group_start = np.cumsum(self.group_sizes) - self.group_sizes
        self.slot_of = np.repeat(np.arange(len(slots)), rows * values)
        self.usual, self.starts, self.entries = list_entries(codes, sizes, slots, self.table_at)

    @classmethod
    def independent(cls, codes: np.ndarray, sizes: np.ndarray) -> "TreeComponents":
        """Trees without edges, which alone may be given codes with missing values."""
        return cls(codes, sizes, independent_slots(np.arange(len(sizes))))

    def fit(
        self, weights: list[np.ndarray], owners: np.ndarray, count: int, rule: int, shrinkage: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From `owners`, one step for each set of row weights. Returns masses, counts and prior."""
        size, width = self.table_at[-1], count + -count % LANES
        base, changes = np.full(width, -np.inf), np.zeros((size + len(self.slots), width))
        for step, shares in enumerate(weights):
            masses, sums = mixture_step(
                self.starts, self.entries, shares, base, changes, owners, rule if step else _GIVEN
            )
            masses, counts = masses[:count], sums[:size, :count].T.copy()
            missing = sums[size:, :count].T
            others = np.add.reduceat(counts, self.table_at[:-1], axis=1)
            counts[:, self.usual] = np.maximum(masses[:, None] - missing - others, 0)
            prior = _FLOOR_COUNT + shrink_trees(
                self.plane_start, self.columns, self.parents, counts, counts.sum(axis=0), shrinkage
            )
            if step + 1 == len(weights):
                break
            logs = counts + prior
            totals = np.add.reduceat(logs, self.group_start, axis=1)
            logs /= np.repeat(totals, self.group_sizes, axis=1)
            logs = np.log(logs, out=logs).T.copy()
            usual = logs[self.usual]
            changes[:size, :count], changes[size:, :count] = logs - usual[self.slot_of], -usual
            base[:count] = usual.sum(axis=0) + np.log(masses + _FLOOR_COUNT)
        return masses, counts, prior


def learn_mixture(
    training: Training,
    independent: TreeComponents,
    codes: np.ndarray | None,
    count: int,
    steps: int,
    shrinkage: float,
    rng: np.random.Generator,
) -> Fragment:
    """A mixture of `count` trees over the complete `codes`; without them, of independent columns.

    Random cells are sharpened by hard steps on independent columns. The tree is that of the
    dependence left within the cells.
    """
    rows, sizes = len(training.rows), training.rows.cardinalities
    weights = np.array(training.row_weights)
    bag, owners = training.thinned(_BAG_SHARE, rng), rng.integers(count, size=rows)
    independent.fit([bag] * (HARD_STEPS + 1), owners, count, _LIKELIEST, shrinkage)
    components = independent
    if codes is not None:
        components = TreeComponents(codes, sizes, _tree_within_cells(training, owners, bag > 0))
    masses, counts, prior = components.fit(
        [bag] * steps + [weights], owners, count, _SOFT, shrinkage
    )
    kept = np.flatnonzero(masses >= min(0.5, masses.max()))
    return Fragment(
        np.array([(TREE, len(sizes))] * len(kept) + [(SUM, len(kept))]),
        np.arange(len(kept)),
        np.tile(components.slots, (len(kept), 1)),
        np.append(counts[kept], masses[kept]),
        np.append(prior[kept], np.full(len(kept), 0.1)),
    )


def _tree_within_cells(training: Training, owners: np.ndarray, used: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(used)
    by_cell = rows[np.argsort(owners[rows], kind="stable")]
    matrix = information_within(training, by_cell, np.bincount(owners[rows]))
    return spanning_slots(matrix, np.arange(len(matrix)))
