"""The leaf for real tables: a mixture of Gaussians over numbers and sparse tables over labels."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from xpc.circuit.leaves.base import Factors, Leaf, Posterior
from xpc.circuit.leaves.components import Components, RowPosterior
from xpc.circuit.leaves.gaussians import MAX_BLOCK, Gaussians, central
from xpc.circuit.leaves.layout import Layout
from xpc.circuit.leaves.ranges import BoxPosterior
from xpc.errors import InputError
from xpc.kernels.rows.packing import Detail
from xpc.schema.column import Column

# When a component is refitted, its old self counts as so many rows: the prior that it came from
# is not kept.
_INERTIA = 5.0
MAX_STATISTICS = 1 << 25


class GaussianMixture(Leaf):
    """Within a component, numbers on a lattice are jointly normal, and all else is independent."""

    kind = "gaussian mixture"
    _last_box: tuple[dict[int, bytes], BoxPosterior] | None = None

    def __init__(self, components: Components) -> None:
        self.components, self.layout = components, components.layout
        super().__init__(self.layout.columns, self.layout.scope)
        self.n_parts = len(components.masses)
        numbers = sum(len(block) * (len(block) + 3) // 2 for block in self.layout.blocks)
        self.n_parameters = self.n_parts * (1 + numbers) + int(np.count_nonzero(components.sparse))

    def describe(self) -> str:
        return f"{self.n_parts:,} Gaussian{'s' * (self.n_parts > 1)} with tables"

    def observe(self, rows: Detail, factors: Factors) -> Posterior:
        if not factors:
            return RowPosterior(self.components, self.layout.points(rows.fine[:, self.scope]))
        # A query weighs a box and then draws or averages within it. Once is enough to integrate.
        box = {j: functions.factor.tobytes() for j, functions in factors.items()}
        if (last := self._last_box) is None or last[0] != box:
            self._last_box = last = box, BoxPosterior(self.components, factors)
        last[1].warn_if_inexact()
        return last[1]

    @property
    def statistics(self) -> np.ndarray:
        return self._statistics(self.components.masses)

    def _statistics(self, masses: np.ndarray) -> np.ndarray:
        moments = (gaussians.moments(masses) for gaussians in self.components.gaussians)
        return np.concatenate([masses, masses[:, None] * self.components.tables, *moments], None)

    def with_statistics(self, statistics: np.ndarray) -> Self:
        layout, gaussians = self.layout, []
        inertia = self._statistics(np.full(self.n_parts, _INERTIA))
        _, counts, moments = layout.split(statistics + inertia)
        for block, (rows, means, scatter) in zip(layout.blocks, map(central, moments), strict=True):
            covariances = scatter / rows[:, None, None]
            gaussians.append(Gaussians.within(layout.steps[block], means, covariances))
        masses = statistics[: self.n_parts].copy()
        return type(self)(Components(layout, masses, layout.normalised(counts), gaussians))

    def take(self, kept: np.ndarray) -> Self:
        """The mixture of some of the components."""
        old = self.components
        gaussians = [Gaussians(g.means[kept], g.roots[kept]) for g in old.gaussians]
        return type(self)(Components(self.layout, old.masses[kept], old.sparse[kept], gaussians))

    def shortened(self) -> Self:
        old = self.components
        gaussians = [Gaussians(_rounded(g.means, 16), _rounded(g.roots, 16)) for g in old.gaussians]
        return type(self)(Components(self.layout, old.masses, _rounded(old.sparse, 8), gaussians))

    def to_arrays(self) -> dict[str, np.ndarray]:
        mix, none = self.components, np.empty(0, np.float32)
        triangles = (g.roots[:, *np.tril_indices(g.means.shape[1])].T for g in mix.gaussians)
        listed = np.flatnonzero(mix.sparse.T)
        return {
            "blocks": self.layout.block_of.astype(np.int32),
            "masses": mix.masses,
            "skips": np.diff(listed, prepend=-1).astype(np.int32),
            "entries": mix.sparse.T.ravel()[listed],
            "means": np.concatenate([none, *(g.means.T for g in mix.gaussians)], None, dtype="f4"),
            "roots": np.concatenate([none, *triangles], None),
        }

    @classmethod
    def from_arrays(
        cls, columns: Sequence[Column], scope: np.ndarray, arrays: Mapping[str, np.ndarray]
    ) -> Self:
        _require(arrays.keys() == {"blocks", "masses", "skips", "entries", "means", "roots"})
        block_of, masses = arrays["blocks"].astype(np.int64), arrays["masses"].astype(float)
        _require(
            len(block_of) == len(scope) and -1 <= block_of.min() <= block_of.max() < len(scope)
        )
        layout, count = Layout(columns, scope, block_of), len(masses)
        sizes = np.array([len(block) for block in layout.blocks], int)
        _require(np.array_equal(block_of >= 0, layout.steps > 0))
        _require(0 < count * layout.statistics_of_one <= MAX_STATISTICS)
        _require(masses.min() >= 0 and ((sizes > 0) & (sizes <= MAX_BLOCK)).all())
        listed = np.cumsum(arrays["skips"], dtype=np.int64) - 1
        sparse = np.zeros((layout.starts[-1], count), np.float32)
        _require(len(listed) == len(arrays["entries"]) and (arrays["skips"] >= 1).all())
        _require((listed < sparse.size).all() and (np.abs(arrays["entries"]) <= 2).all())
        sparse.ravel()[listed] = arrays["entries"]
        ends = count * np.cumsum(np.pad([sizes, sizes * (sizes + 1) // 2], ((0, 0), (1, 0))), 1)
        _require([len(arrays["means"]), len(arrays["roots"])] == ends[:, -1].tolist())
        _require(np.abs(np.append(arrays["means"], arrays["roots"])).max(initial=0) < 1e6)
        gaussians = []
        for block, members in enumerate(layout.blocks):
            means, triangle = (
                arrays[name][slice(*ends[at, block : block + 2])].reshape(-1, count).T
                for at, name in enumerate(["means", "roots"])
            )
            roots = np.zeros((count, len(members), len(members)))
            roots[:, *np.tril_indices(len(members))] = triangle
            _require(np.diagonal(roots, axis1=1, axis2=2).min() > 0.9)
            gaussians.append(Gaussians(means, roots))
            _require(gaussians[-1].fit_within(layout.steps[members]))
        return cls(Components(layout, masses, sparse.T, gaussians))


def _rounded(numbers: np.ndarray, digits: int) -> np.ndarray:
    fractions, exponents = np.frexp(numbers)
    return np.ldexp(np.rint(np.ldexp(fractions, digits)), exponents - digits)


def _require(condition: Any) -> None:
    if not condition:
        raise InputError("a mixture in it has arrays that do not fit, or numbers out of range")
