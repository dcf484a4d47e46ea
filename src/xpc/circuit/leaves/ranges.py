"""A mixture given a box: sets of labels, and ranges of correlated numbers."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from xpc.circuit.leaves.base import Factors, Posterior
from xpc.circuit.leaves.components import Components
from xpc.circuit.leaves.functions import Functions
from xpc.circuit.leaves.unfolding import Nodes, unfold
from xpc.errors import warn
from xpc.schema.column import pick

_TOLERANCE = 1e-6
_DRAWS_AT_ONCE = 512


class _ColumnFunctions(NamedTuple):
    """Functions of one column, with what each component's table makes of them."""

    functions: Functions
    off_lattice: np.ndarray  # (components, functions) expectations
    on_lattice: np.ndarray  # (components,) probabilities

    def at(self, owners: np.ndarray, moments: np.ndarray) -> np.ndarray:
        positions, weights = np.arange(len(owners)), self.on_lattice[owners]
        found = self.functions.under_gaussians(moments, weights, positions, len(owners))
        return found + self.off_lattice[owners]


class BoxPosterior(Posterior):
    """Columns that the box holds at one fine code count as observed. The others have sides."""

    def __init__(self, components: Components, factors: Factors) -> None:
        self.components, layout = components, components.layout
        self.layout, self.factors = layout, dict[int, Functions]()
        self.fine, offset = np.full((1, len(layout.scope)), -1), 0.0
        for j, factor in factors.items():
            if len(held := np.flatnonzero(factor.factor)) == 1:
                self.fine[0, layout.place_of[j]] = held[0]
                offset += np.log(factor.factor[held[0]])
            else:
                self.factors[layout.place_of[j]] = factor
        logs = components.logs(layout.points(self.fine))[0, : len(components.masses)]
        self.shares_before, self.errors = np.exp(logs - logs.max()), np.zeros(len(logs))
        # By block, or by column without a lattice: each component's probability of its sides.
        self.masses = {key: self._integrate(key)[:, 0] for key in set(map(self._key, self.factors))}
        with np.errstate(divide="ignore"):
            logs = logs + sum(map(np.log, self.masses.values()))
            self.log_likelihoods = np.array([logsumexp(logs) + offset])
        self.posterior = np.exp(logs - max(logsumexp(logs), -1e300))
        if (error := np.linalg.norm(self.posterior * self.errors)) > _TOLERANCE:
            warn(
                "the event has ranges on too many related numbers to integrate to 1e-6;"
                f" its probability has a relative error of about {10 ** np.ceil(np.log10(error)):g}"
            )

    def _key(self, at: int) -> int:
        return int(self.layout.block_of[at]) if self.layout.steps[at] else -1 - at

    def _side(self, at: int, functions: Functions) -> _ColumnFunctions:
        tables, layout = self.components.tables, self.layout
        off_lattice = functions.under(tables[:, layout.off_lattice(at)], layout.steps[at])
        return _ColumnFunctions(functions, off_lattice, tables[:, layout.starts[at]])

    def _sides(self, key: int) -> dict[int, _ColumnFunctions]:
        return {at: self._side(at, f) for at, f in self.factors.items() if self._key(at) == key}

    def _nodes(
        self,
        block: int,
        sides: dict[int, _ColumnFunctions],
        chosen: np.ndarray,
        asked: Collection[int],
    ) -> Iterator[Nodes]:
        """The block's Gaussians over the columns of the sides, given the observed ones."""
        columns, gaussians = self.layout.blocks[block], self.components.gaussians[block]
        x, wanted = self.layout.points(self.fine).steps[block][0], columns.searchsorted(list(sides))
        known = np.flatnonzero(~np.isnan(x))
        roots, given = (gaussians.roots[:, lines].astype(float) for lines in (wanted, known))
        slopes = np.linalg.solve(given @ given.mT, given @ roots.mT).mT
        means = gaussians.means[:, wanted] + np.matvec(slopes, x[known] - gaussians.means[:, known])
        roots -= slopes @ given
        covariances, every = roots @ roots.mT, np.arange(len(means))
        # Dependence matters only where a side cuts through a component that has some weight.
        is_linked, alone = np.ones(means.shape, bool), np.ones(means.shape)
        for k, (at, side) in enumerate(sides.items()):
            if at not in asked:
                alone[:, k] = side.at(every, np.array([means[:, k], covariances[:, k, k]]))[:, 0]
                most = side.functions.factor[: self.layout.steps[at]].max() * side.on_lattice
                cut = alone[:, k] - side.off_lattice[:, 0]
                is_linked[:, k] = (cut > 0) & (cut < most * (1 - 1e-7))
        bounds = self.shares_before * alone.min(axis=1)
        is_linked &= (
            bounds >= 1e-11 * (self.shares_before @ alone.prod(axis=1)) * (alone < 1).any()
        )[:, None]
        return unfold(means, covariances, is_linked, chosen)

    def _integrate(
        self, key: int, asked: int = -1, functions: Functions | None = None
    ) -> np.ndarray:
        """Each component's (functions,) expectations, over the sides of one key."""
        sides, count = self._sides(key), len(self.shares_before)
        if functions is not None:
            sides.pop(asked, None)
            sides[asked] = self._side(asked, functions.times(self.factors.get(asked)))
        *others, last = sides.values()
        if key < 0:
            return last.off_lattice
        found = np.zeros((count, last.functions.width))
        chosen = np.arange(count) if functions is None else np.flatnonzero(self.posterior > 1e-12)
        for owners, weights, moments, is_random in self._nodes(key, sides, chosen, [asked]):
            for k, side in enumerate(others):
                weights = weights * side.at(owners, moments[:, k])[:, 0]
            halves = 2 * owners
            if is_random:
                halves = halves + np.arange(len(owners)) // (np.sum(owners == owners[0]) // 2) % 2
            on_lattice = weights * last.on_lattice[owners]
            parts = last.functions.under_gaussians(moments[:, -1], on_lattice, halves, 2 * count)
            parts += np.bincount(halves, weights, 2 * count)[:, None] * last.off_lattice.repeat(
                2, 0
            )
            found += parts[::2] + parts[1::2]
            if is_random and functions is None:
                self.errors += np.abs(parts[::2] - parts[1::2])[:, 0] / (found[:, 0] + 1e-300)
        return found

    def expect(self, weights: np.ndarray, asked: Mapping[int, Functions]) -> dict[int, np.ndarray]:
        found = {}
        for j, functions in asked.items():
            at = self.layout.place_of[j]
            if self.fine[0, at] >= 0:
                found[j] = weights * functions.at(self.fine[:, at])
                continue
            shares = self.posterior / np.maximum(self.masses.get(self._key(at), 1), 1e-300)
            found[j] = weights * shares[None] @ self._integrate(self._key(at), at, functions)
        return found

    def fill(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        assert rng is not None
        chosen = rng.choice(len(self.posterior), len(rows), p=self.posterior)
        fine, layout = self.fine[rows], self.layout
        for key in sorted(self.masses):
            sides = self._sides(key)
            if key < 0:
                fine[:, -1 - key] = self._draw_off_lattice(-1 - key, chosen, rng)
                continue
            for owners, weights, moments, _ in self._nodes(key, sides, np.unique(chosen), sides):
                masses = [
                    side.at(owners, moments[:, k])[:, 0] for k, side in enumerate(sides.values())
                ]
                some = np.flatnonzero(np.isin(chosen, owners))
                nodes = pick(owners, weights * np.prod(masses, axis=0) + 1e-300, chosen[some], rng)
                for k, (at, side) in enumerate(sides.items()):
                    chance = side.off_lattice[chosen[some], 0] / masses[k][nodes]
                    is_off = rng.random(len(some)) < chance
                    fine[some[is_off], at] = self._draw_off_lattice(at, chosen[some[is_off]], rng)
                    fine[some[~is_off], at] = _draw_steps(
                        side.functions, moments[:, k], nodes[~is_off], rng
                    )
        return layout.fine_codes(self.components.draw(layout.points(fine), chosen, rng))

    def _draw_off_lattice(
        self, at: int, chosen: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        used, chosen = np.unique(chosen, return_inverse=True)
        steps, factor = self.layout.steps[at], self.factors[at].factor
        tables = self.components.tables[used, self.layout.off_lattice(at)]
        return steps + _draw_positions(tables * factor[steps:], chosen, rng)


def _draw_steps(
    factor: Functions, moments: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A step from each of these nodes' Gaussians, weighed by the factor."""
    (used, nodes), drawn = np.unique(nodes, return_inverse=True), np.empty(len(nodes), np.int64)
    for first in range(0, len(used), _DRAWS_AT_ONCE):
        some = used[first : first + _DRAWS_AT_ONCE]
        ones, positions = np.ones(len(some)), np.arange(len(some))
        masses = Functions(factor.nesting).under_gaussians(
            moments[:, some], ones, positions, len(some)
        )
        selected = np.flatnonzero((nodes >= first) & (nodes < first + len(some)))
        drawn[selected] = _draw_positions(masses * factor.factor, nodes[selected] - first, rng)
    return drawn


def _draw_positions(masses: np.ndarray, lines: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A place in each of these lines of masses."""
    if not len(lines):
        return lines
    owners, positions = np.nonzero(masses)
    return positions[pick(owners, masses[owners, positions], lines, rng)]
