"""A log-linear model on a junction tree, and its circuit.

Columns are summed out in some order. Each has a clique: itself, and the later columns that it is
joined to by then. Its parent is the first of those. A table's axes are its columns, in order.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.fragments import Fragment, independent_slots, join
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE

Columns = tuple[int, ...]


class JunctionTree:
    def __init__(
        self, sizes: Sequence[int], sets: Iterable[Columns], order: Sequence[int] | None = None
    ) -> None:
        """Without an `order`, the column whose clique is smallest goes next."""
        self.sizes, self.cliques, self.order = sizes, dict[int, Columns](), list[int]()
        self.cells = cache(lambda columns: math.prod(sizes[j] for j in columns))
        joined = {j: frozenset([j]) for j in range(len(sizes))}
        for columns in sets:
            joined |= {j: joined[j].union(columns) for j in columns}
        while joined:
            if order is None:
                j = min(joined, key=lambda j: self.cells(joined[j]))
            else:
                j = order[len(self.order)]
            clique = joined.pop(j)
            joined |= {k: (joined[k] | clique) - {j} for k in clique - {j}}
            self.cliques[j] = tuple(sorted(clique))
            self.order.append(j)
        self.rank = {j: at for at, j in enumerate(self.order)}
        self.given = {j: tuple(k for k in clique if k != j) for j, clique in self.cliques.items()}
        self.size = sum(map(self.cells, self.cliques.values()))

    def home(self, columns: Iterable[int]) -> int:
        """The column whose clique holds a set that is joined."""
        return min(columns, key=self.rank.__getitem__)

    def size_with(self, columns: Columns) -> int:
        """The cells that there would be with one more set, in this order."""
        size, waiting = self.size, frozenset(columns)
        while waiting and not waiting.issubset(old := self.cliques[j := self.home(waiting)]):
            size += self.cells(waiting := waiting.union(old)) - self.cells(old)
            waiting -= {j}
        return size

    def _spread(self, table: np.ndarray, columns: Columns, j: int) -> np.ndarray:
        return table.reshape([self.sizes[k] if k in columns else 1 for k in self.cliques[j]])

    def calibrated(
        self, weights: Mapping[Columns, np.ndarray]
    ) -> tuple[float, dict[int, np.ndarray]]:
        """The log of the normaliser, and each clique's probabilities."""
        logs = {j: np.zeros([self.sizes[k] for k in clique]) for j, clique in self.cliques.items()}
        for columns, table in weights.items():
            j = self.home(columns)
            logs[j] += self._spread(table, columns, j)
        total, beliefs = 0.0, {}
        for j in self.order:
            beliefs[j] = np.exp((logs[j] - (top := logs[j].max())).clip(-200))
            sums = marginal(beliefs[j], self.cliques[j], self.given[j])
            beliefs[j] /= self._spread(sums, self.given[j], j)
            total += top + (0 if self.given[j] else np.log(sums))
            if self.given[j]:
                parent = self.home(self.given[j])
                logs[parent] += self._spread(np.log(sums), self.given[j], parent)
        for j in (j for j in reversed(self.order) if self.given[j]):
            beliefs[j] *= self._spread(self.marginal(beliefs, self.given[j]), self.given[j], j)
        return float(total), beliefs

    def marginal(self, beliefs: Mapping[int, np.ndarray], columns: Columns) -> np.ndarray:
        return marginal(beliefs[j := self.home(columns)], self.cliques[j], columns)

    def _rows(self, beliefs: Mapping[int, np.ndarray], j: int) -> np.ndarray:
        """A clique's table with a line for each combination of the given columns."""
        return np.moveaxis(beliefs[j], self.cliques[j].index(j), -1).reshape(-1, self.sizes[j])

    def _line(self, codes: Mapping[int, np.ndarray] | np.ndarray, j: int, count: int) -> np.ndarray:
        line = np.zeros(count, np.intp)
        for k in self.given[j]:
            line = line * self.sizes[k] + codes[k]
        return line

    def draw(
        self, beliefs: Mapping[int, np.ndarray], count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """(columns, rows) codes. Rows that agree so far share their values out evenly."""
        codes = np.zeros((len(self.sizes), count), np.uint8)
        for j in reversed(self.order):
            table = self._rows(beliefs, j) + 1e-300
            line = self._line(codes, j, count)
            order = rng.permutation(count)
            small = line[order].astype(np.min_scalar_type(len(table)))
            order = order[np.argsort(small, kind="stable")]
            rows, line = np.bincount(line, minlength=len(table)), line[order]
            places = np.arange(count) - (np.cumsum(rows) - rows)[line]
            levels = (places + rng.random(len(rows))[line]) / rows[line]
            found = np.cumsum(table / table.sum(axis=1, keepdims=True)).searchsorted(line + levels)
            codes[j, order] = (found - line * self.sizes[j]).clip(0, self.sizes[j] - 1)
        return codes

    def circuit(
        self, beliefs: Mapping[int, np.ndarray], cardinalities: Sequence[int], rows: float
    ) -> Circuit:
        """A sum for each line of each clique. The missing state stands for any code."""
        parts, first, made = list[Fragment](), dict[int, int](), 0

        def add(kind: int, children: np.ndarray | None, counts: np.ndarray, j: int = 0) -> int:
            """A node for each line. Returns the number of the first."""
            nonlocal made
            count = len(counts if children is None else children)
            nodes = np.tile([kind, 1 if children is None else children.shape[1]], (count, 1))
            slots = independent_slots(np.full(count * (children is None), j))
            listed = np.empty(0, np.int64) if children is None else children.ravel()
            counts = counts.ravel()
            parts.append(Fragment(nodes, listed, slots, rows * counts, 1e-9 * (counts > 0)))
            made += count
            return made - count

        for j in self.order:
            table, size = self._rows(beliefs, j) + 1e-300, cardinalities[j]
            shares = table[:, :size].sum(axis=0) / table[:, :size].sum()
            shown = np.vstack([np.eye(size), shares])[: self.sizes[j]]
            below = [k for k in self.order if self.given[k] and self.home(self.given[k]) == j]
            if not below:
                first[j] = add(TREE, None, table @ shown, j)
                continue
            axes = [*self.given[j], j]
            grid = np.indices([self.sizes[k] for k in axes]).reshape(len(axes), -1)
            codes = dict(zip(axes, grid, strict=True))
            factors = [add(TREE, None, shown, j) + codes[j]]
            factors += [first[k] + self._line(codes, k, table.size) for k in below]
            products = add(PRODUCT, np.transpose(factors), np.empty(0)) + np.arange(table.size)
            first[j] = add(SUM, products.reshape(table.shape), table)
        if len(roots := [first[j] for j in self.order if not self.given[j]]) > 1:
            add(PRODUCT, np.array([roots]), np.empty(0))
        return join(parts).circuit(np.array(cardinalities))


def marginal(table: np.ndarray, columns: Columns, kept: Columns) -> np.ndarray:
    return np.einsum(table, list(range(len(columns))), [columns.index(j) for j in kept])
