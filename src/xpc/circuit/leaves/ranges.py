"""A mixture given a box: sets of labels, and ranges of correlated numbers."""

from collections.abc import Mapping

import numpy as np

from xpc.circuit.leaves.base import Factors, Posterior
from xpc.circuit.leaves.block_box import TOLERANCE, BlockBox, Side
from xpc.circuit.leaves.components import Components
from xpc.circuit.leaves.functions import Functions
from xpc.errors import warn
from xpc.schema.column import pick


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
        self.log_priors, self.error = np.log(components.weights), 0.0
        if (self.fine >= 0).any():
            self.log_priors = components.logs(layout.points(self.fine))[0, : len(components.masses)]
        # Each component's probability of the sides of a block, or of a column without a lattice.
        self.masses = dict[int, np.ndarray]()
        for key in sorted(set(map(self._key, self.factors))):
            self.masses[key] = self._mass(key)
        shares, log_scale = self._shares_without(None)
        total = shares.sum()
        self.posterior = shares / (total or 1)
        self.log_likelihoods = np.array([np.log(total) + log_scale + offset if total else -np.inf])

    def _shares_without(self, key: int | None) -> tuple[np.ndarray, float]:
        """The components' weights over the greatest, and its log. Products would underflow."""
        with np.errstate(divide="ignore"):
            logs = self.log_priors + sum(np.log(m) for at, m in self.masses.items() if at != key)
        top = logs.max(initial=-1e300)
        return np.exp(logs - top), top

    def warn_if_inexact(self) -> None:
        if self.error > 5 * TOLERANCE:
            warn(
                "the event has ranges on so many related numbers that its probability has a"
                f" relative error of about {10 ** np.ceil(np.log10(self.error)):g}"
            )

    def _key(self, at: int) -> int:
        return int(self.layout.block_of[at]) if self.layout.steps[at] else -1 - at

    def _side(self, at: int, functions: Functions) -> Side:
        tables, layout = self.components.tables, self.layout
        off_lattice = functions.under(tables[:, layout.off_lattice(at)], layout.steps[at])
        return Side(functions, off_lattice, tables[:, layout.starts[at]])

    def _sides(self, key: int) -> dict[int, Side]:
        return {at: self._side(at, f) for at, f in self.factors.items() if self._key(at) == key}

    def _box(self, block: int, sides: dict[int, Side], is_asked: bool = False) -> BlockBox:
        """The block's Gaussians over the columns of the sides, given the observed ones."""
        columns, gaussians = self.layout.blocks[block], self.components.gaussians[block]
        x, wanted = self.fine[0, columns], columns.searchsorted(list(sides))
        means, lines = gaussians.means[:, wanted], gaussians.covariances[:, wanted]
        covariances = lines[:, :, wanted]
        if len(known := np.flatnonzero((x >= 0) & (x < self.layout.steps[columns]))):
            given, between = gaussians.covariances[:, known][:, :, known], lines[:, :, known]
            slopes = np.linalg.solve(given, between.mT).mT
            means += np.matvec(slopes, x[known] - gaussians.means[:, known])
            covariances -= slopes @ between.mT
        shares, _ = self._shares_without(block)
        return BlockBox(means, covariances, list(sides.values()), shares, is_asked)

    def _mass(self, key: int) -> np.ndarray:
        if key < 0:
            return self._sides(key)[-1 - key].off_lattice[:, 0]
        masses = (box := self._box(key, self._sides(key))).masses()
        self.error = max(self.error, box.error)
        return masses

    def _expectations(self, at: int, functions: Functions) -> np.ndarray:
        """Of a column's functions, given the box."""
        key, factor, count = self._key(at), self.factors.get(at), len(self.posterior)
        asked = self._side(at, functions.times(factor))
        if key < 0:
            return self.posterior / np.maximum(self.masses.get(key, 1), 1e-300) @ asked.off_lattice
        sides = self._sides(key)
        own = sides.pop(at, None)
        owners, weights, moments = self._box(key, sides | {at: asked}, True).nodes()
        # The nodes' own total keeps the error of integration out of the sum.
        totals = np.bincount(owners, weights * (own.at(owners, moments) if own else 1), count)
        weights = weights * (self.posterior / np.maximum(totals, 1e-300))[owners]
        on_lattice = weights * asked.on_lattice[owners]
        found = asked.functions.under_gaussians(moments, on_lattice, 0 * owners, 1)[0]
        return np.asarray(found + np.bincount(owners, weights, count) @ asked.off_lattice)

    def expect(self, weights: np.ndarray, asked: Mapping[int, Functions]) -> dict[int, np.ndarray]:
        found = {}
        for j, functions in asked.items():
            at = self.layout.place_of[j]
            if self.fine[0, at] >= 0:
                found[j] = weights * functions.at(self.fine[:, at])
            else:
                found[j] = weights * self._expectations(at, functions)[None]
        return found

    def fill(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        assert rng is not None
        chosen = rng.choice(len(self.posterior), len(rows), p=self.posterior)
        fine, layout = self.fine[rows], self.layout
        for key in self.masses:
            if key < 0:
                fine[:, -1 - key] = self._draw_off_lattice(-1 - key, chosen, rng)
                continue
            sides, counts = self._sides(key), np.bincount(chosen, minlength=len(self.posterior))
            owners, weights, steps = self._box(key, sides).draws(counts, rng)
            picked = steps[:, pick(owners, weights + 1e-300, chosen, rng)]
            for (at, side), x in zip(sides.items(), picked, strict=True):
                fine[:, at] = x = x.clip(0, layout.steps[at] - 1)
                off, on = side.off_lattice[chosen, 0], side.on_lattice[chosen]
                is_off = rng.random(len(x)) * (off + on * side.functions.factor[x]) < off
                fine[is_off, at] = self._draw_off_lattice(at, chosen[is_off], rng)
        return layout.fine_codes(self.components.draw(layout.points(fine), chosen, rng))

    def _draw_off_lattice(
        self, at: int, chosen: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if not len(chosen):
            return chosen
        used, lines = np.unique(chosen, return_inverse=True)
        steps, factor = self.layout.steps[at], self.factors[at].factor
        masses = self.components.tables[used, self.layout.off_lattice(at)] * factor[steps:]
        owners, positions = np.nonzero(masses)
        return steps + positions[pick(owners, masses[owners, positions], lines, rng)]
