"""The part of a pass that the LEAF nodes take."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.base import Factors, Posterior
from xpc.circuit.leaves.functions import Functions
from xpc.kernels.rows.packing import MISSING, Detail, Rows

# The leaves' posteriors of one block of rows should stay in the third-level cache.
_BLOCK_FLOATS = 1 << 20


def leaf_block_size(circuit: Circuit) -> int:
    """The most rows in one `LeafPass`."""
    parts = sum(leaf.n_parts for leaf in circuit.leaves)
    return 64 * max(2, _BLOCK_FLOATS // (64 * parts)) if parts else 1 << 30


class LeafPass:
    """The leaves from node `first` to `root`, given rows, or a box for each row.

    `lines` go to the kernel as its `leaves`. Trees leave the share of a fine code within its
    code to the schema, so the lines leave it out too.
    """

    def __init__(
        self,
        circuit: Circuit,
        rows: Rows,
        boxes: Sequence[Factors] = (),
        first: int = 0,
        root: int = -1,
    ) -> None:
        self.leaves, self.count = circuit.leaves, len(rows)
        self.lines = np.zeros((len(self.leaves), len(rows)))
        self.posteriors: list[tuple[int, slice, Posterior]] = []
        if not self.leaves:
            return
        self.detail = _detail(rows)
        within = np.zeros(self.detail.fine.shape[::-1])
        for j, fine in enumerate(self.detail.fine.T):
            within[j] = np.where(fine < 0, 1, circuit.nesting(j).shares[fine])
        within, starts = np.log(within), circuit.structure.graph.leaf_start
        cases = [(slice(row, row + 1), box) for row, box in enumerate(boxes)]
        for at in range(starts[first], starts[1:][root]):
            leaf = self.leaves[at]
            for span, box in cases or [(slice(None), {})]:
                factors = {j: box[j] for j in box if j in leaf.scope}
                posterior = leaf.observe(self.detail.take(span), factors)
                left_out = within[leaf.scope, span].sum(axis=0)
                self.lines[at, span] = posterior.log_likelihoods - left_out
                self.posteriors.append((at, span, posterior))

    def _reached(self) -> Iterator[tuple[int, slice, Posterior, np.ndarray]]:
        for at, span, posterior in self.posteriors:
            if (flows := self.lines[at, span]).any():
                yield at, span, posterior, flows

    def expect(self, asked: Mapping[int, Functions]) -> dict[int, np.ndarray]:
        """After `flow_rows`: the leaves' share of missing cells' (rows, functions) expectations."""
        found = {j: np.zeros((self.count, functions.width)) for j, functions in asked.items()}
        for at, span, posterior, flows in self._reached():
            theirs = {j: asked[j] for j in self.leaves[at].scope.tolist() if j in asked}
            for j, part in posterior.expect(flows, theirs).items():
                found[j][span] += part * (self.detail.fine[span, j, None] < 0)
        return found

    def add_statistics(self, statistics: Sequence[np.ndarray]) -> None:
        """After `flow_rows`: add to the statistics of each leaf."""
        for at, _, posterior, flows in self._reached():
            posterior.count(flows, statistics[at])

    def fill(self, marks: np.ndarray, rng: np.random.Generator | None, fine: np.ndarray) -> None:
        """Write the fine codes of the rows that `fill_rows` marked, which one row may stand for."""
        for at, _, posterior in self.posteriors:
            if len(rows := np.flatnonzero(marks[at])):
                filled = posterior.fill(np.minimum(rows, self.count - 1), rng)
                fine[rows[:, None], self.leaves[at].scope] = filled


def _detail(rows: Rows) -> Detail:
    if rows.detail is not None:
        return rows.detail
    codes = rows.codes()
    assert (codes == MISSING).all(), "leaves need the fine codes of observed cells"
    return Detail(codes, np.full(codes.shape, np.nan))
