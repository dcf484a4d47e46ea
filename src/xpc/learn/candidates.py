"""The kinds of member that AutoCircuit tries, each with its size and the work that it takes.

Work is a formula of the data's shape, in about a nanosecond of one core. It is never measured,
so a seed fixes the result on any machine.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xpc._parallel import SERIAL
from xpc.circuit.evaluate import count_rows
from xpc.circuit.pieces import Piece
from xpc.kernels.lanes import LANES
from xpc.kernels.regions import Growth
from xpc.learn.hidden_trees import BATCH_ROWS, learn_hidden_tree
from xpc.learn.tree_mixtures import Components, learn_mixture
from xpc.learn.trees import Training, learn_tree
from xpc.learn.xpcs import Recipe, learn_xpcs

# What any member costs in Python, however small.
_OVERHEAD = 3e6
_MOSTLY_COMPLETE = 0.25


class Ground:
    """The rows that members learn from, in the forms that they share."""

    def __init__(self, training: Training, filled: Training, valid: Training) -> None:
        self.training, self.filled, self.valid = training, filled, valid
        self.sizes, self.rows = training.rows.cardinalities, len(training.rows)
        self.codes = filled.rows.codes()
        own = self.codes if filled is training else training.rows.codes()
        self.independent = Components.independent(own, self.sizes)
        self.columns, self.values = len(self.sizes), int(self.sizes.sum())
        self.tree_entries = float(np.sum(self.sizes**2))
        self.incomplete_rows = int(training.rows.incomplete().sum())
        self.unusual_cells = len(self.independent.entries)

    @cached_property
    def tree(self) -> np.ndarray:
        """The Chow-Liu tree, as rows of (column, parent)."""
        return learn_tree(self.filled, 1.0).slots[:, :2]

    def pair_work(self, trees: float) -> float:
        """The work of finding the shapes of this many trees, which share the rows."""
        return (self.values - self.columns) ** 2 * (trees + self.rows / 2000)


class Candidate(ABC):
    """A kind of member, with its settings."""

    first_members = 2

    @abstractmethod
    def learn(self, ground: Ground, rng: np.random.Generator) -> Piece:
        """One member."""

    @abstractmethod
    def work(self, ground: Ground) -> float:
        """The work of learning and scoring one member."""

    @abstractmethod
    def parameters(self, ground: Ground) -> float:
        """About how many parameters one member has."""

    @abstractmethod
    def larger(self, ground: Ground) -> "Candidate | None":
        """What to try next if this does well."""


@dataclass(frozen=True)
class TreeMixture(Candidate):
    """A soft mixture of trees, or of independent columns."""

    components: int
    has_edges: bool = True

    def __str__(self) -> str:
        return (
            f"mixture of {self.components} {'trees' if self.has_edges else 'independent classes'}"
        )

    def learn(self, ground: Ground, rng: np.random.Generator) -> Piece:
        codes = ground.codes if self.has_edges else None
        # Wide rows sit firmly in one component, where they would be learned by heart.
        shrinkage = float(np.clip(np.sqrt(ground.columns) / 4, 2, 8))
        steps = self._steps(ground)
        return learn_mixture(
            ground.filled, ground.independent, codes, self.components, steps, shrinkage, rng
        )

    def _step_work(self, ground: Ground, has_edges: bool) -> float:
        cells = min(ground.unusual_cells * (1 + has_edges), ground.rows * ground.columns)
        entries = ground.tree_entries if has_edges else ground.values
        return (
            (3 * cells + 30 * ground.rows) * -(-self.components // LANES)
            + 25 * entries * self.components
            + 1e5
        )

    def _steps(self, ground: Ground) -> int:
        # Narrow rows are shared among components, and take many steps to settle.
        return int(np.clip(1000 / ground.columns, 5, 40))

    def work(self, ground: Ground) -> float:
        work = 7 * self._step_work(ground, False) + self._steps(ground) * self._step_work(
            ground, self.has_edges
        )
        if self.has_edges:
            work += ground.pair_work(self.components) + 4 * ground.rows * ground.columns
        return _OVERHEAD + work + _scoring_work(ground, self.components, self.parameters(ground))

    def parameters(self, ground: Ground) -> float:
        return self.components * (ground.tree_entries if self.has_edges else ground.values)

    def larger(self, ground: Ground) -> Candidate | None:
        fits = 4 * self.components <= ground.rows / 8
        return replace(self, components=4 * self.components) if fits else None


@dataclass(frozen=True)
class Conditioning(Candidate):
    """A deterministic XPC with shrinkage."""

    leaf_rows: int
    regions: int
    first_members: int = 4

    def __str__(self) -> str:
        return f"XPC with min_samples_leaf={self.leaf_rows}, max_regions={self.regions}"

    def learn(self, ground: Ground, rng: np.random.Generator) -> Piece:
        growth = Growth(3, 8, float(self.leaf_rows), self.regions)
        recipe = Recipe(growth, 0.01, True, False, "random", shrinkage=2.0)
        (piece,), _ = learn_xpcs(ground.filled, recipe, 1, rng, SERIAL)
        if ground.filled is ground.training:
            return piece
        rows, weights = ground.training.rows, ground.training.weights
        return piece._replace(counts=count_rows(piece.circuit(ground.sizes), rows, weights))

    def _trees(self, ground: Ground) -> float:
        # Sparse columns seldom allow a split.
        density = ground.unusual_cells / (ground.rows * ground.columns)
        possible = ground.training.total_weight / self.leaf_rows * min(0.5, 4 * density)
        return max(1.0, min(self.regions / 2.5, possible))

    def work(self, ground: Ground) -> float:
        trees = self._trees(ground)
        counting = ground.rows * (ground.columns * 0.15 + 2 * np.sum(ground.sizes > 2))
        work = ground.pair_work(trees) + trees * counting + 40 * self.parameters(ground)
        return (
            _OVERHEAD
            + work
            + _scoring_work(ground, 1, self.parameters(ground) * min(1, 12 / trees))
        )

    def parameters(self, ground: Ground) -> float:
        return self._trees(ground) * ground.tree_entries

    def larger(self, ground: Ground) -> Candidate | None:
        deeper = replace(self, regions=4 * self.regions)
        return (
            deeper
            if deeper.regions <= 10_000 and deeper._trees(ground) > 1.5 * self._trees(ground)
            else None
        )


@dataclass(frozen=True)
class HiddenTree(Candidate):
    """A Chow-Liu tree over hidden states."""

    states: int
    batches: int
    first_members = 1

    def __str__(self) -> str:
        return f"tree with {self.states} hidden states"

    def learn(self, ground: Ground, rng: np.random.Generator) -> Piece:
        return learn_hidden_tree(
            ground.training, ground.valid, ground.tree, self.states, self._batches(ground), rng
        )

    def _batches(self, ground: Ground) -> int:
        return int(min(self.batches, 24 + 60 * ground.rows / BATCH_ROWS))

    def work(self, ground: Ground) -> float:
        rows = self._batches(ground) * min(BATCH_ROWS, ground.rows + LANES) + 3 * len(
            ground.valid.rows
        )
        return (
            _OVERHEAD
            + 1e5 * self._batches(ground)
            + rows * (0.3 * self.parameters(ground) + 10 * ground.columns)
        )

    def parameters(self, ground: Ground) -> float:
        return self.states * (self.states * ground.columns + ground.values)

    def larger(self, ground: Ground) -> Candidate | None:
        fits = 2 * self.states <= min(128, ground.rows / 16)
        return HiddenTree(2 * self.states, int(1.3 * self.batches)) if fits else None


def _scoring_work(ground: Ground, trees: int, parameters: float) -> float:
    valid = ground.valid.rows
    lookups = trees * (0.1 * ground.columns + 2 * np.sum(ground.sizes > 2))
    # Rows with gaps take the general pass, and will again when the user imputes them.
    return float(len(valid) * lookups + 0.7 * ground.incomplete_rows * parameters)


def first_candidates(ground: Ground, affordable: float) -> list[Candidate]:
    """What to try first. The leading one is tried whatever it costs."""
    few = int(np.clip(ground.rows // 16, 1, 8))
    found: list[Candidate] = [TreeMixture(few), TreeMixture(32), Conditioning(16, 600)]
    # Trees within classes learn from guessed gaps, which misleads if there are many.
    if ground.incomplete_rows > _MOSTLY_COMPLETE * ground.rows:
        found = [Conditioning(128, 200, 2)]
    # On complete binary rows, a tree within each class always did better than none.
    if ground.sizes.max() > 2 or ground.filled is not ground.training:
        found = [TreeMixture(few, False), TreeMixture(64, False), *found]
    trees = [HiddenTree(16, 300), HiddenTree(16, 150), HiddenTree(8, 150), HiddenTree(8, 75)]
    found += [tree for tree in trees if tree.work(ground) <= affordable][:1]
    return found[:1] + [
        candidate
        for candidate in found[1:]
        if candidate.first_members * candidate.work(ground) <= affordable
        and getattr(candidate, "components", 0) <= ground.rows / 8
    ]
