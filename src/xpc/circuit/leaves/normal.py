"""The leaf that is written by hand: a normal density on one column."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from xpc.circuit.leaves.base import Factors, Leaf, Posterior
from xpc.circuit.leaves.functions import Functions, Mean
from xpc.errors import InputError, NotTractableError
from xpc.kernels.rows.packing import Detail
from xpc.schema.axis import Axis
from xpc.schema.binning import NO_BOUNDS, Bins
from xpc.schema.column import Column, Label
from xpc.schema.grid_weights import GridWeights
from xpc.schema.lattice import MAX_STEPS, Lattice
from xpc.schema.numeric import NumericColumn
from xpc.schema.ranges import Ranges

BINS = 32
# Beyond these a float could not tell a leaf's steps apart, or its squares would overflow.
LARGEST, LEAST_STD, LEAST_RELATIVE_STD = 1e12, 1e-12, 1e-9
# In standard deviations. Steps are even in the quantiles of a wider normal, to reach the tails.
_REACH, _WIDENING, _STEPS_OF_A_LEAF = 7.5, 2.5, 2400
# When a leaf is refitted, its old self counts as so many rows.
_INERTIA = 0.01
_NEGLIGIBLE_SCORE = 20  # so many standard deviations below the mean, a float sees no mass
# A draw is even within its step. So few may come from steps on which the density falls by a nat.
_STEEP, _MOST_STEEP = 1.0, 0.01


class _Stretches(NamedTuple):
    """A normal density on parts of the line."""

    codes: np.ndarray  # the fine code that each lies in
    logs: np.ndarray  # of their masses
    means: np.ndarray
    falls: np.ndarray  # of the log density, from one end to the other


def column_for(name: Label, normals: Sequence[tuple[float, float]]) -> NumericColumn:
    """A column whose steps are fine wherever one of these (mean, std) pairs has mass."""
    means, stds = np.unique(normals, axis=0).T
    count = np.clip(MAX_STEPS // len(means), 2 * BINS, _STEPS_OF_A_LEAF)
    end = scipy.special.ndtr(-_REACH / _WIDENING)
    scores = _WIDENING * scipy.special.ndtri(np.linspace(end, 1 - end, count))
    edges = np.unique(means[:, None] + stds[:, None] * scores)
    edges = _some(edges, min(len(edges) - 1, MAX_STEPS))
    bounds, owners = _some(edges, BINS), np.arange(-1, BINS + 1).clip(0, BINS - 1)
    shares, none = 1 / np.bincount(owners)[owners], np.empty(0)
    bins = Bins(
        bounds, owners, shares, np.full(2, stds.max()), none, none.astype(np.int64), none,
        bounds[:-1] / 2 + bounds[1:] / 2, bounds[[0, -1]], none, none, NO_BOUNDS,
    )  # fmt: skip
    axis = Axis(edges[[0, -1]], False, None, None)
    return NumericColumn(name, axis, bins, GridWeights(False), lattice=Lattice(edges, none))


def _some(edges: np.ndarray, steps: int) -> np.ndarray:
    return edges[np.linspace(0, len(edges) - 1, steps + 1).round().astype(int)]


def checked(mean: Any, std: Any, what: str = "a Gaussian") -> tuple[float, float]:
    """The parameters as floats, if a column can hold them."""
    real = int | float | np.integer | np.floating
    if not (isinstance(mean, real) and abs(float(mean)) <= LARGEST):
        raise InputError(f"the mean of {what} must be a number within ±{LARGEST:g}, not {mean!r}")
    least = _least_std(float(mean))
    if not (isinstance(std, real) and least <= float(std) <= LARGEST):
        raise InputError(f"the std of {what} must be from {least:g} to {LARGEST:g}, not {std!r}")
    return float(mean), float(std)


def _least_std(mean: float) -> float:
    return max(LEAST_STD, LEAST_RELATIVE_STD * abs(mean))


class Normal(Leaf):
    """Its statistics are the rows' weight, and their first two moments about `origin`."""

    kind, n_parameters = "normal", 2

    def __init__(
        self,
        columns: Sequence[Column],
        j: int,
        mean: float,
        std: float,
        origin: float | None = None,
        moments: Sequence[float] | np.ndarray = (0, 0, 0),
    ) -> None:
        super().__init__(columns, [j])
        self.j, self.mean, self.std = j, mean, std
        self.origin, self._moments = mean if origin is None else origin, np.array(moments, float)

    def describe(self) -> str:
        return f"Gaussian({self.mean:.4g}, {self.std:.4g})"

    @property
    def fine(self) -> NumericColumn:
        """The column, in its fine codes."""
        fine = self.columns[self.j].fine
        assert isinstance(fine, NumericColumn)
        return fine

    def log_density(self, x: np.ndarray) -> np.ndarray:
        scores = (x.clip(-1e130, 1e130) - self.mean) / self.std
        return -(scores**2) / 2 - np.log(self.std * np.sqrt(2 * np.pi))

    def stretches(self, selection: Ranges | None) -> _Stretches:
        """A selection, cut into parts of fine codes. Points have their density for a mass."""
        parts = self.fine.parts(selection)
        ends = (np.array([parts.near, parts.far]).clip(-1e130, 1e130) - self.mean) / self.std
        # Mirrored into the upper tail and scaled by the density there, so that nothing underflows.
        signs = np.where(ends.sum(axis=0) < 0, -1, 1)
        low, high = np.sort(signs * ends, axis=0).clip(-_NEGLIGIBLE_SCORE)
        falls = (high - low) * (high + low) / 2
        near, far = scipy.special.erfcx(low / 2**0.5), scipy.special.erfcx(high / 2**0.5)
        scaled = (near - np.exp(-falls) * far).clip(1e-300)
        logs = np.log(scaled / 2) - low**2 / 2
        logs = np.where(parts.near == parts.far, self.log_density(parts.near), logs)
        scores = np.clip(-np.expm1(-falls) * (2 / np.pi) ** 0.5 / scaled, low, high)
        return _Stretches(parts.owners, logs, self.mean + self.std * signs * scores, falls)

    @cached_property
    def whole(self) -> _Stretches:
        """The parts of the whole line."""
        return self.stretches(None)

    def moments(self, x: np.ndarray) -> np.ndarray:
        """The (3, rows) statistics of each position, or those expected of a missing value."""
        offsets = np.where(np.isnan(x), self.mean, x.clip(-LARGEST, LARGEST)) - self.origin
        return np.array([offsets**0, offsets, offsets**2 + np.isnan(x) * self.std**2])

    def observe(self, rows: Detail, factors: Factors) -> Posterior:
        return _NormalPosterior(self, rows, factors.get(self.j))

    @property
    def statistics(self) -> np.ndarray:
        return self._moments

    def with_statistics(self, statistics: np.ndarray) -> Self:
        weight, first, second = statistics + _INERTIA * self.moments(np.array([np.nan]))[:, 0]
        mean = float(np.clip(self.origin + first / weight, -LARGEST, LARGEST))
        std = np.sqrt(max(0, second / weight - (first / weight) ** 2))
        std = float(np.clip(std, _least_std(mean), LARGEST))
        return type(self)(self.columns, self.j, mean, std, self.origin, statistics)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"numbers": np.array([self.mean, self.std, self.origin, *self._moments])}

    @classmethod
    def from_arrays(
        cls, columns: Sequence[Column], scope: np.ndarray, arrays: Mapping[str, np.ndarray]
    ) -> Self:
        numbers, column = arrays.get("numbers", np.empty(0)).tolist(), columns[scope[0]]
        is_continuous = isinstance(column, NumericColumn) and not column.axis.whole
        if len(scope) != 1 or len(numbers) != 6 or numbers[3] < 0 or not is_continuous:
            raise InputError("a Gaussian leaf in it is not valid")
        return cls(columns, int(scope[0]), *checked(*numbers[:2]), numbers[2], numbers[3:])


class _NormalPosterior(Posterior):
    def __init__(self, leaf: Normal, rows: Detail, factor: Functions | None) -> None:
        self.leaf, self.factor, self.fine = leaf, factor, rows.fine[:, leaf.j]
        self.x = np.where(self.fine < 0, np.nan, rows.positions[:, leaf.j])
        self.log_likelihoods = np.zeros(len(self.x))
        if factor is not None:
            self.log_likelihoods += scipy.special.logsumexp(self._stretches.logs)
            return
        if (has_position := ~np.isnan(self.x)).any():
            # The schema adds its own density within the fine code, so that is taken out here.
            x = self.x[has_position]
            within = leaf.fine.encode(x)[1]
            self.log_likelihoods[has_position] = leaf.log_density(x) - within
        if (has_code_only := (self.fine >= 0) & ~has_position).any():
            with np.errstate(divide="ignore"):
                self.log_likelihoods[has_code_only] = np.log(self._shares[self.fine[has_code_only]])

    @cached_property
    def _stretches(self) -> _Stretches:
        if self.factor is None:
            return self.leaf.whole
        found = self.leaf.stretches(self.factor.selection)
        # A selection has cut the parts already, so its factor only rules out whole fine codes.
        factors = self.factor.factor[found.codes]
        with np.errstate(divide="ignore"):
            logs = np.log(1.0 * (factors > 0) if self.factor.selection else factors)
        return found._replace(logs=found.logs + logs)

    @cached_property
    def _weights(self) -> np.ndarray:
        return scipy.special.softmax(self._stretches.logs)

    @cached_property
    def _shares(self) -> np.ndarray:
        return np.bincount(self._stretches.codes, self._weights, self.leaf.fine.cardinality)

    def expect(self, weights: np.ndarray, asked: Mapping[int, Functions]) -> dict[int, np.ndarray]:
        def answer(functions: Functions) -> np.ndarray:
            if isinstance(functions, Mean):
                return np.array([[self._weights @ self._stretches.means, 1]])
            return functions.under(self._shares[None])

        return {j: weights[:, None] * answer(functions) for j, functions in asked.items()}

    def fill(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        if rng is None:
            chosen = self.leaf.fine.encode(np.array([self.leaf.mean]))[0]
        elif self.factor and self._weights @ (self._stretches.falls > _STEEP) > _MOST_STEEP:
            raise NotTractableError(
                f"the condition on column {self.leaf.fine.name!r} lies too far in the tail of "
                f"{self.leaf.describe()} to draw from; probabilities and means there are exact"
            )
        else:
            chosen = rng.choice(len(self._shares), len(rows), p=self._shares)
        return np.where(self.fine[rows] < 0, chosen, self.fine[rows])[:, None]

    def count(self, weights: np.ndarray, statistics: np.ndarray) -> None:
        statistics += self.leaf.moments(self.x) @ weights
