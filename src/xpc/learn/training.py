"""The rows that a learner is given."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xpc.circuit.evaluate import UNIT_WEIGHTS
from xpc.kernels.rows.packing import Rows, frozen, plane_starts
from xpc.kernels.rows.planes import planes_by_column, planes_by_word
from xpc.kernels.trees.leaves import Sample, Slices, Smoothing
from xpc.schema.column import Column


@dataclass(frozen=True)
class Training:
    """Rows to learn from. Learners of structure need them complete."""

    rows: Rows
    weights: np.ndarray | None
    is_ordered: np.ndarray  # by column: whether neighbouring codes are neighbouring values
    columns: tuple[Column, ...] = ()  # for leaves, if the rows have their detail
    # By row, the weight of one observation, if weights sum to the effective rows; None for counts.
    units: np.ndarray | None = None
    entities: np.ndarray | None = None  # by row, a number that is the same for rows of one entity

    @cached_property
    def sample(self) -> Sample:
        """The rows as kernels take them."""
        return Sample(self.rows.bits, _padded(self.weights), plane_starts(self.rows.cardinalities))

    @cached_property
    def planes(self) -> np.ndarray:
        """The bit planes of every row, by column."""
        return frozen(planes_by_column(self.rows.bits, self.sample.plane_start[-1]))

    @cached_property
    def total_weight(self) -> float:
        """The number of rows that the weights stand for."""
        return float(len(self.rows) if self.weights is None else self.weights.sum())

    @cached_property
    def row_weights(self) -> np.ndarray:
        """The weights, or ones."""
        return np.ones(len(self.rows)) if self.weights is None else self.weights

    @cached_property
    def observations(self) -> float:
        """The rows that a model can rest on: slight weights still stand for a row each."""
        return max(self.total_weight, float(len(self.rows) if self.units is None else 1))

    @cached_property
    def evidence(self) -> float:
        """The observations, of which those of one entity count once."""
        entities = np.inf if self.entities is None else len(np.unique(self.entities))
        return min(self.observations, entities)

    @cached_property
    def marginals(self) -> list[np.ndarray]:
        """Each column's share of each value among its observed cells, none of them zero."""
        tallies = (
            np.bincount(codes + 1, self.weights, size + 1)[1:] + 0.1
            for codes, size in zip(self.rows.codes().T.copy(), self.rows.cardinalities, strict=True)
        )
        return [tally / tally.sum() for tally in tallies]

    def merged(self) -> "Training":
        """Distinct rows in a fixed order: less work, and the same for weights as for repeats."""
        firsts, groups = self.rows.distinct()
        if self.entities is not None:  # like rows of two entities may fall on two sides of a split
            pairs = groups * (self.entities.max() + 1) + self.entities
            _, firsts, groups = np.unique(pairs, return_index=True, return_inverse=True)
        weights = np.bincount(groups, self.weights).astype(float)
        order = np.lexsort(self.rows.take(firsts).words().T)
        units = None
        if self.units is not None:
            units = (weights / np.bincount(groups, self.row_weights / self.units))[order]
        return replace(self.take(firsts[order], weights[order]), units=units)

    def thinned(self, share: float, rng: np.random.Generator) -> np.ndarray:
        """The weights left when each observation is kept with chance `share`."""
        times = self.row_weights if self.units is None else (self.row_weights / self.units).round(9)
        whole = np.floor(times)
        kept = rng.binomial(whole.astype(np.int64), share)
        kept = kept + (times - whole) * (rng.random(len(times)) < share)
        return kept if self.units is None else self.row_weights * (kept / np.maximum(times, 1e-9))

    def split(self, share: float, rng: np.random.Generator) -> tuple["Training", "Training | None"]:
        """A random share of the rows, and the rest. If either would be empty, all and None.

        An entity stays whole, or a model that learns it by heart would seem to predict well.
        """
        kept = self.row_weights
        if share < 1 and self.entities is None:
            kept = self.thinned(share, rng)
        elif share < 1 and self.entities is not None:
            sizes = np.bincount(self.entities)
            order = rng.permutation(len(sizes))
            is_kept = np.empty(len(sizes), bool)
            is_kept[order] = np.cumsum(sizes[order]) - sizes[order] / 2 < share * sizes.sum()
            kept = kept * is_kept[self.entities]
        sides = kept, self.row_weights - kept
        if not all(side.any() for side in sides):
            return self, None
        first, second = (self.take(side > 0, side[side > 0]) for side in sides)
        return first, second

    def hold_out(
        self, valid: "Training | None", share: float, most: int, rng: np.random.Generator
    ) -> tuple["Training", "Training", "Training | None"]:
        """The rows to learn from, those to judge by, and those held out for want of `valid`."""
        if valid is not None:
            return self, valid.merged(), None
        kept, held_out = self.split(1 - min(share, most / len(self.rows)), rng)
        return kept, held_out or kept, held_out

    def coarse(self) -> "Training":
        """The rows as trees see them."""
        if not self.columns:
            return self
        return replace(self, rows=self.rows.coarse(), columns=(), entities=None).merged()

    def take(self, which: np.ndarray, weights: np.ndarray | None) -> "Training":
        """The rows at some positions or a mask, with new weights."""
        units, entities = (None if a is None else a[which] for a in (self.units, self.entities))
        rows = self.rows.take(which)
        return replace(self, rows=rows, weights=weights, units=units, entities=entities)

    def smoothing(self, alpha: float, noisy: bool = False, shrinkage: float = 0.0) -> Smoothing:
        """The smoothing of trees on parts of these rows."""
        planes = planes_by_word(self.rows.bits) if shrinkage else np.empty((0, 0), np.uint64)
        return Smoothing(alpha, noisy, shrinkage, planes)

    def whole(self) -> Slices:
        """One leaf that holds everything."""
        allowed = np.ones((1, self.rows.cardinalities.sum()), bool)
        return Slices(np.arange(len(self.rows)), np.array([0, len(self.rows)]), allowed)

    def resample(self, seed: int) -> Sample:
        """A bootstrap sample, as weights. Whole weights draw as repeated rows would."""
        count, total = len(self.rows), self.total_weight
        draws = int(np.clip(total, count, max(count, 1e7)))
        chosen: np.ndarray = np.random.default_rng(seed).random(draws) * total
        if self.weights is not None:
            chosen = np.searchsorted(np.cumsum(self.weights)[:-1], chosen, side="right")
        times = np.bincount(chosen.astype(np.intp), minlength=count)
        return self.sample._replace(weights=_padded(times * (total / draws)))


def _padded(weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        return UNIT_WEIGHTS
    return frozen(np.concatenate([weights, np.zeros(-len(weights) % 64)]))
