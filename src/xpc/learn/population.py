"""The components of several mixtures as one population, which gradient steps can move."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from xpc._runtime.parallel import Workers
from xpc.circuit.leaves.components import Components
from xpc.circuit.leaves.gaussians import Gaussians
from xpc.circuit.leaves.layout import Points
from xpc.kernels.gaussian.conjunctions import GROUP, add_probabilities, find_slopes
from xpc.learn.conjunctions import Conditions

_MOMENTUM = 0.85
# A count is matched as if it had so many rows more. Steps
# end once the mean and the worst divergence of the counts are down to what chance would leave.
PRIOR_ROWS, _TOLERANCE, _WORST = 4.0, 0.3, 6.0
# What is kept of an entry, and how many times a weight may grow or fall. Rows not yet seen would
# pay for any closer agreement.
_LEAST_KEPT, _MOST_GROWTH = 0.15, 3.0
_RELAXATION = 0.15  # of the way back to the start, so that changes which are not needed fade
_SPAN = 512  # components for one thread at a time; whole vectors on any processor
_PROBIT = 0.851  # tanh of so many standard deviations follows the normal distribution


class Parameters(NamedTuple):
    """Components come last in each array. A move has this form too, but for logarithms."""

    weights: np.ndarray
    states: np.ndarray  # (states, components) probabilities
    means: np.ndarray  # (columns with a lattice, components)


def spaced(weights: np.ndarray, draws: int) -> np.ndarray:
    """Positions that repeat in proportion to the weights, in order."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends[:-1], (np.arange(draws) + 0.5) * (ends[-1] / draws))


class Goal(NamedTuple):
    """By conjunction: the least and most rows, and those that the circuit expects."""

    lowest: np.ndarray
    highest: np.ndarray
    fixed: np.ndarray
    factors: np.ndarray  # rows for a unit of the mixtures' probability
    rows: float
    mended: int = 0  # the first so many are to be mended

    @classmethod
    def of(
        cls, real: np.ndarray, fixed: np.ndarray, factors: np.ndarray, rows: float, errors: float
    ) -> "Goal":
        observed = real * rows + PRIOR_ROWS
        slack = errors * np.sqrt(observed * (1 - observed / (rows + 2 * PRIOR_ROWS)))
        ends = observed - slack, observed + slack
        return cls(*ends, fixed * rows + PRIOR_ROWS, factors * rows, rows)

    def holding(self, probabilities: np.ndarray, first: int) -> "Goal":
        """The conjunctions from `first` on need only get no worse."""
        expected = probabilities * self.factors + self.fixed
        expected[:first] = self.lowest[:first]
        return self._replace(
            lowest=np.minimum(self.lowest, expected),
            highest=np.maximum(self.highest, expected),
            mended=first,
        )

    def losses(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The divergences of the expected rows from the nearest allowed, and which way to pull."""
        expected = probabilities * self.factors + self.fixed
        nearest = expected.clip(self.lowest, self.highest)
        logs = np.log(nearest / expected)
        return nearest - expected * (1 + logs), logs * self.factors / self.rows


class Population:
    """The components of all the mixtures, and weightless ones that fill the last vector."""

    def __init__(
        self,
        mixtures: Sequence[Components],
        shares: np.ndarray,
        conditions: Conditions,
        workers: Workers,
    ) -> None:
        self.members, self.conditions, self.workers = mixtures, conditions, workers
        layout = conditions.layout
        weights = np.concatenate([m.weights * s for m, s in zip(mixtures, shares, strict=True)])
        padded = np.arange(len(weights) + -len(weights) % GROUP) % len(weights)
        entries = np.arange(len(conditions.state_of))
        merging = scipy.sparse.csr_array((entries**0, (conditions.state_of, entries)))
        states = np.hstack([merging @ mixture.tables.T for mixture in mixtures]).take(padded, 1)
        blocks = list(zip(*(mixture.gaussians for mixture in mixtures), strict=True))
        self.roots = [np.vstack([g.roots for g in block])[padded] for block in blocks]
        self.covariances = [roots @ roots.mT for roots in self.roots]
        none = np.empty((0, len(padded)), np.float32)
        means = [np.vstack([g.means for g in block])[padded].T for block in blocks]
        self.start = Parameters(
            np.pad(weights, (0, len(padded) - len(weights))),
            states.astype(np.float32),
            np.vstack([none, *means], dtype=np.float32),
        )
        self.spreads = np.vstack([none, *(np.linalg.norm(r, axis=2).T for r in self.roots)])
        sizes = [len(mixture.masses) for mixture in mixtures]
        self.shares, self.member_of = shares, np.arange(len(sizes)).repeat(sizes)[padded]
        self.block_starts = np.cumsum([len(block) for block in layout.blocks], dtype=int)
        # The conditions that cut a lattice, with its line among the means and its state.
        numbers = np.concatenate([entries[:0], *layout.blocks])
        self.cuts = np.flatnonzero(conditions.last_steps > 0)
        self.is_cut_of = np.equal.outer(numbers, conditions.columns[self.cuts]).astype(np.float32)
        self.number_of = np.nonzero(self.is_cut_of.T)[1]
        self.lattices = conditions.state_of[layout.starts[numbers]]
        self.holds = conditions.holds.astype(np.float32)
        self.spans = [(at, min(at + _SPAN, len(padded))) for at in range(0, len(padded), _SPAN)]

    def relaxed(self, moved: Parameters) -> Parameters:
        parts = zip(moved, self.start, strict=True)
        return Parameters(*(now + _RELAXATION * (start - now) for now, start in parts))

    def draw(self, moved: Parameters, draws: int, rng: np.random.Generator) -> Points:
        """Rows of states, and of places on the lattices."""
        chosen, starts = spaced(moved.weights, draws), self.conditions.state_starts
        times = np.bincount(chosen, minlength=len(moved.weights))
        states = np.empty((len(starts) - 1, draws), np.int16)
        for at, (first, end) in enumerate(pairwise(starts)):
            states[at], chances = first, rng.random(draws, np.float32)
            for below in np.cumsum(moved.states[first : end - 1], axis=0):
                states[at] += below.repeat(times) < chances
        steps = []
        for means, roots in zip(np.split(moved.means, self.block_starts), self.roots, strict=False):
            noise = rng.standard_normal((len(means), draws), np.float32)
            places = means.repeat(times, axis=1)
            for a, b in zip(*np.tril_indices(len(means)), strict=True):
                places[a] += roots[:, a, b].repeat(times) * noise[b]
            steps.append(places.T)
        return Points(states.T, tuple(steps))

    def chances(self, moved: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Of each condition in each component; and of each cut, on its lattice alone."""
        distances = self.conditions.last_steps[self.cuts, None] - moved.means[self.number_of]
        below = (1 + np.tanh(distances * (_PROBIT / self.spreads)[self.number_of])) / 2
        chances = self.holds @ moved.states
        chances[self.cuts] += moved.states[self.lattices[self.number_of]] * below
        chances = chances.clip(1e-6, 1 - 1e-6)  # subnormal products would be slow
        chances[0] = 1
        return chances, below

    def probabilities(
        self, chances: np.ndarray, moved: Parameters, conjunctions: np.ndarray
    ) -> np.ndarray:
        weights = moved.weights.astype(np.float32)

        def of_span(span: tuple[int, int]) -> np.ndarray:
            found = np.zeros(len(conjunctions))
            add_probabilities(chances, weights, span, conjunctions, found)
            return found

        work = 0.5 * len(conjunctions) * len(moved.weights)
        return np.sum(list(self.workers.map(of_span, self.spans, "Matching", work)), axis=0)

    def _gradient(
        self,
        moved: Parameters,
        found: tuple[np.ndarray, np.ndarray],
        conjunctions: np.ndarray,
        pulls: np.ndarray,
    ) -> Parameters:
        """The natural gradient, which moves a mean along its Gaussian and not off it."""
        (chances, below), slopes = found, np.empty_like(found[0])
        pulled = conjunctions[pulls != 0], pulls[pulls != 0]

        def of_span(span: tuple[int, int]) -> None:
            find_slopes(chances, span, *pulled, slopes)

        list(self.workers.map(of_span, self.spans, "Matching", len(pulled[1]) * len(moved.weights)))
        states, of_cuts = self.holds.T @ slopes, slopes[self.cuts] * below
        states[self.lattices] += self.is_cut_of @ of_cuts
        states -= self._by_column(states * moved.states)
        means = self.is_cut_of @ (of_cuts * (below - 1))
        means *= moved.states[self.lattices] * (2 * _PROBIT / self.spreads)
        by_block = np.split(means, self.block_starts)
        for lines, covariances in zip(by_block, self.covariances, strict=False):
            lines[:] = np.matvec(covariances, lines.T).T
        weights = slopes[0] - self._by_member(slopes[0] * moved.weights)
        return Parameters(weights, states, means)

    def _by_member(self, weights: np.ndarray) -> np.ndarray:
        return (np.bincount(self.member_of, weights) / self.shares)[self.member_of]

    def _by_column(self, states: np.ndarray) -> np.ndarray:
        starts = self.conditions.state_starts
        sums = [part.sum(axis=0) for part in np.split(states, starts[1:-1])]
        return np.repeat(sums, np.diff(starts), axis=0)

    def _after(self, moved: Parameters, move: Parameters) -> Parameters:
        weights = moved.weights * np.exp(move.weights.clip(-1, 1))
        weights = weights.clip(self.start.weights / _MOST_GROWTH, self.start.weights * _MOST_GROWTH)
        states = moved.states * np.exp(move.states.clip(-1, 1))
        states = np.maximum(states, _LEAST_KEPT * self.start.states)
        weights, states = weights / self._by_member(weights), states / self._by_column(states)
        return Parameters(weights, states, moved.means + move.means)

    def _scales(self, conjunctions: np.ndarray, probabilities: np.ndarray) -> tuple[Any, ...]:
        """Shorter steps for a column that many conjunctions pull on at once."""
        layout, columns = self.conditions.layout, self.conditions.columns_of(conjunctions).ravel()
        loads = np.bincount(columns + 1, probabilities.repeat(4), len(layout.scope) + 1)[1:] + 1e-9
        scales = (loads.mean() / (loads + loads.mean() / 10)).astype(np.float32)
        of_states = scales.repeat(np.diff(self.conditions.state_starts))[:, None]
        return 1.0, of_states, scales[layout.steps > 0].min(initial=10)

    def descend(
        self, moved: Parameters, conjunctions: np.ndarray, goal: Goal, steps: int, rate: float
    ) -> tuple[Parameters, float]:
        """Steps with momentum, and their last rate. One that does harm is taken back."""
        found = self.chances(moved)
        probabilities = self.probabilities(found[0], moved, conjunctions)
        loss, pulls = goal.losses(probabilities)
        rest = move = Parameters(*(0 * part for part in moved))
        scales = self._scales(conjunctions[pulls != 0], probabilities[pulls != 0])
        for _ in range(steps):
            if loss.sum() <= _TOLERANCE * goal.mended and loss.max() < _WORST:
                break
            gradient = self._gradient(moved, found, conjunctions, pulls)
            for _ in range(6):
                parts = zip(move, gradient, scales, strict=True)
                move = Parameters(*(_MOMENTUM * a + rate * c * b for a, b, c in parts))
                tried = self._after(moved, move)
                found = self.chances(tried)
                new_loss, pulls = goal.losses(self.probabilities(found[0], tried, conjunctions))
                if new_loss.sum() < loss.sum():
                    break
                move, rate = rest, 0.6 * rate
            else:
                break
            moved, loss, rate = tried, new_loss, 1.15 * rate
        return moved, rate

    def mixtures(self, moved: Parameters) -> list[Components]:
        layout, found, first = self.conditions.layout, [], 0
        for mixture in self.members:
            span = slice(first, first := first + len(mixture.masses))
            tilts = (moved.states[:, span] / self.start.states[:, span])[self.conditions.state_of]
            means = np.split(moved.means[:, span].T.astype(float), self.block_starts, axis=1)
            parts = zip(layout.blocks, means, mixture.gaussians, strict=False)
            gaussians = [Gaussians.within(layout.steps[b], x, g.covariances) for b, x, g in parts]
            masses = mixture.masses * moved.weights[span] / self.start.weights[span]
            found.append(Components(layout, masses, mixture.sparse * tilts.T, gaussians))
        return found
