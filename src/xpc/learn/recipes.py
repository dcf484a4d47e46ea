"""The kinds of member that AutoCircuit tries, each with its size and the work that it takes.

Work is a formula of the data's shape, in about a nanosecond of one core. It is never measured,
so a seed fixes the result on any machine. The factors of each formula were fitted to timings.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.fragments import Fragment
from xpc.kernels.trees.regions import Growth
from xpc.learn.base_tree import learn_base_tree
from xpc.learn.batch_em import BATCH_ROWS
from xpc.learn.em import converge
from xpc.learn.gaussian_mixtures import Focus, MixtureRows
from xpc.learn.hidden_trees import learn_hidden_tree
from xpc.learn.missing_values import fill_missing
from xpc.learn.training import Training
from xpc.learn.tree_mixtures import HARD_STEPS, TreeComponents, learn_mixture
from xpc.learn.xpcs import MAX_REGIONS, XPCOptions, learn_xpcs

# What any member, and any step of its learning, costs in Python however small it is.
_MEMBER_WORK, _STEP_WORK = 3e6, 1e5
_VECTOR = 32  # lanes, as the formulas count them on any processor
# Trees within components learn from imputed cells, which misleads if more rows than this have any.
_MOSTLY_COMPLETE = 0.25
# The fewest rows for each component of a mixture, and for each latent state.
_COMPONENT_ROWS, _STATE_ROWS = 8, 16
# A table of fewer columns is narrow.
_NARROW = 16
# A Gaussian with fewer rows would all but copy them.
_GAUSSIAN_ROWS = 16
_TRIAL_MEMBERS = 4
_MATCHING_WORK = 3e5  # for each component
# Components for splits on columns that others fix, and the floats that learning a mixture holds.
_FIXED_COMPONENTS, _MOST_STATISTICS = 256, 4e6


class SearchRows:
    """The rows that members learn from and are judged on, in the forms that they share."""

    def __init__(
        self,
        training: Training,
        valid: Training,
        targets: Sequence[int],
        tree_work: float,
        workers: Workers,
    ) -> None:
        self.detailed, self.valid, self.targets = training, valid, targets
        self.has_detail, self.evidence = bool(training.columns), training.evidence
        if self.has_detail:
            self.mixture_rows = MixtureRows(training)
        self.training = training = training.coarse()
        self.base_tree = learn_base_tree(training, workers, tree_work)
        self.sizes, self.distinct = training.rows.cardinalities, len(training.rows)
        self.is_mostly_numbers = self.has_detail and training.is_ordered.mean() > 0.5
        self.independent = TreeComponents.independent(codes := training.rows.codes(), self.sizes)
        self.columns, self.values = len(self.sizes), int(self.sizes.sum())
        self.tree_entries = float(np.sum(self.sizes**2))
        self.incomplete = int(training.rows.incomplete().sum())
        self.has_many_missing = self.incomplete > _MOSTLY_COMPLETE * self.distinct
        self.missing_share = float(np.mean(codes < 0))
        self.unusual_cells = len(self.independent.entries)

    @cached_property
    def filled(self) -> Training:
        """The rows with their missing values drawn."""
        return fill_missing(self.training, self.base_tree, SERIAL)

    @cached_property
    def filled_codes(self) -> np.ndarray:
        """The codes of the rows with their missing values drawn."""
        return self.filled.rows.codes()

    @cached_property
    def filled_independent(self) -> TreeComponents:
        """As `independent`, with the missing values drawn."""
        if not self.incomplete:
            return self.independent
        return TreeComponents.independent(self.filled_codes, self.sizes)

    def pair_work(self, trees: float) -> float:
        """The work of finding the shapes of this many trees, which share the rows."""
        return (self.values - self.columns) ** 2 * (trees + len(self.filled.rows) / 2000)

    def scoring_work(self, trees: int, parameters: float) -> float:
        """Incomplete rows take the general pass, and will again when the user imputes them."""
        lookups = trees * (0.1 * self.columns + 2 * np.sum(self.sizes > 2))
        return float(len(self.valid.rows) * lookups + 0.7 * self.incomplete * parameters)


class Recipe(ABC):
    """A kind of member, with its settings."""

    first_members: ClassVar[int] = 2
    most_members: ClassVar[int] = 1000  # beyond which more would add next to nothing

    @abstractmethod
    def learn(self, rows: SearchRows, rng: np.random.Generator) -> Fragment:
        """One member."""

    @abstractmethod
    def work(self, rows: SearchRows) -> float:
        """The work of learning and scoring one member."""

    @abstractmethod
    def parameters(self, rows: SearchRows) -> float:
        """About how many parameters one member has."""

    def suits(self, rows: SearchRows) -> bool:
        """Whether there are rows enough."""
        return True

    def larger(self, rows: SearchRows) -> "Recipe | None":
        """What to try next if this does well."""
        return None


@dataclass(frozen=True)
class BaseTree(Recipe):
    """The tree that every search starts from, and falls back on."""

    first_members = most_members = 1

    def __str__(self) -> str:
        return "Chow-Liu tree"

    def learn(self, rows: SearchRows, rng: np.random.Generator) -> Fragment:
        return rows.base_tree

    def work(self, rows: SearchRows) -> float:
        return _MEMBER_WORK

    def parameters(self, rows: SearchRows) -> float:
        return len(rows.base_tree.counts)


@dataclass(frozen=True)
class TreeMixture(Recipe):
    """A soft mixture of trees, or of independent columns."""

    components: int
    has_edges: bool = True

    def __str__(self) -> str:
        kind = "trees" if self.has_edges else "independent classes"
        return f"mixture of {self.components} {kind}"

    def learn(self, rows: SearchRows, rng: np.random.Generator) -> Fragment:
        # Wide rows sit firmly in one component, where they would be learned by heart. Among few
        # columns there is little to learn by heart, and pseudo-rows would only blur the rules.
        shrinkage = float(np.clip(np.sqrt(rows.columns) / 4, 2, 8))
        shrinkage *= min(1, rows.columns / _NARROW) ** 4
        source = rows.training, rows.independent, None
        if self.has_edges:
            source = rows.filled, rows.filled_independent, rows.filled_codes  # type: ignore[assignment]
        return learn_mixture(*source, self.components, self._steps(rows), shrinkage, rng)

    def _steps(self, rows: SearchRows) -> int:
        # Narrow rows are shared among components, and take many steps to settle.
        cheap = 5 * _MEMBER_WORK / self._step_work(rows, self.has_edges)
        most = np.clip(cheap, 40, 150) if rows.columns < _NARROW else 40
        return int(np.clip(1000 / rows.columns, 5, most))

    def _step_work(self, rows: SearchRows, has_edges: bool) -> float:
        cells = min(rows.unusual_cells * (1 + has_edges), rows.distinct * rows.columns)
        passes = (3 * cells + 30 * rows.distinct) * -(-self.components // _VECTOR)
        entries = rows.tree_entries if has_edges else rows.values
        return _STEP_WORK + passes + 25 * entries * self.components

    def work(self, rows: SearchRows) -> float:
        work = (HARD_STEPS + 1) * self._step_work(rows, False)
        work += self._steps(rows) * self._step_work(rows, self.has_edges)
        if self.has_edges:
            work += rows.pair_work(self.components) + 4 * rows.distinct * rows.columns
        return _MEMBER_WORK + work + rows.scoring_work(self.components, self.parameters(rows))

    def parameters(self, rows: SearchRows) -> float:
        return self.components * (rows.tree_entries if self.has_edges else rows.values)

    def suits(self, rows: SearchRows) -> bool:
        if self.has_edges and rows.has_many_missing:
            return False
        # On complete binary rows, a tree within each component always did better than none.
        if not self.has_edges and rows.sizes.max() <= 2 and not rows.incomplete:
            return False
        # A component starts from some of the distinct rows.
        most = min(rows.training.observations / _COMPONENT_ROWS, 4 * rows.distinct)
        return self.components <= most

    def larger(self, rows: SearchRows) -> Recipe:
        return replace(self, components=4 * self.components)


@dataclass(frozen=True)
class Conditioning(Recipe):
    """A deterministic XPC with shrinkage."""

    leaf_rows: int
    regions: int
    first_members = 4

    def __str__(self) -> str:
        return f"XPC with min_samples_leaf={self.leaf_rows}, max_regions={self.regions}"

    def learn(self, rows: SearchRows, rng: np.random.Generator) -> Fragment:
        growth = Growth(
            conjunction_length=3, arity=8, min_weight=self.leaf_rows * 1.0, max_regions=self.regions
        )
        options = XPCOptions(growth, 0.01, True, False, "random", shrinkage=2.0)
        (fragment,), _ = learn_xpcs(rows.filled, options, 1, rng, SERIAL)
        if not rows.incomplete:
            return fragment
        circuit = converge(fragment.circuit(rows.sizes), rows.training, SERIAL, self._em_work(rows))
        return fragment._replace(counts=circuit.counts)

    def _em_work(self, rows: SearchRows) -> float:
        """One step is part of the scoring work. A small table can afford some more."""
        return 10 * _MEMBER_WORK if rows.incomplete else 0

    def _trees(self, rows: SearchRows) -> float:
        # Sparse columns seldom allow a split, and a tree takes some 2.5 regions.
        density = rows.unusual_cells / (rows.distinct * rows.columns)
        possible = rows.training.total_weight / self.leaf_rows * min(0.5, 4 * density)
        return max(1.0, min(self.regions / 2.5, possible, len(rows.filled.rows)))

    def work(self, rows: SearchRows) -> float:
        trees, parameters = self._trees(rows), self.parameters(rows)
        counting = len(rows.filled.rows) * (rows.columns * 0.15 + 2 * np.sum(rows.sizes > 2))
        work = rows.pair_work(trees) + trees * counting + 40 * parameters + self._em_work(rows)
        # A row with missing values reaches about a dozen trees.
        return _MEMBER_WORK + work + rows.scoring_work(1, parameters * min(1, 12 / trees))

    def parameters(self, rows: SearchRows) -> float:
        return self._trees(rows) * rows.tree_entries

    def larger(self, rows: SearchRows) -> Recipe | None:
        deeper = replace(self, regions=4 * self.regions)
        is_new = deeper._trees(rows) > 1.5 * self._trees(rows)
        return deeper if deeper.regions <= MAX_REGIONS and is_new else None


@dataclass(frozen=True)
class HiddenTree(Recipe):
    """A Chow-Liu tree over latent states."""

    states: int
    batches: int
    first_members = 1

    def __str__(self) -> str:
        return f"tree with {self.states} hidden states"

    def learn(self, rows: SearchRows, rng: np.random.Generator) -> Fragment:
        tree = rows.base_tree.slots[:, :2]
        return learn_hidden_tree(
            rows.training, rows.valid, tree, self.states, self._batches(rows), rng
        )

    def _batches(self, rows: SearchRows) -> int:
        """At most 60 passes over the rows, beyond the steps that any table needs."""
        return int(min(self.batches, 24 + 60 * rows.training.observations / BATCH_ROWS))

    def work(self, rows: SearchRows) -> float:
        batches = self._batches(rows)
        passed = batches * min(BATCH_ROWS, rows.distinct + _VECTOR) + 3 * len(rows.valid.rows)
        per_row = 0.3 * self.parameters(rows) + 10 * rows.columns
        return _MEMBER_WORK + _STEP_WORK * batches + passed * per_row

    def parameters(self, rows: SearchRows) -> float:
        return self.states * (self.states * rows.columns + rows.values)

    def larger(self, rows: SearchRows) -> Recipe | None:
        fits = 2 * self.states <= min(128, rows.distinct / _STATE_ROWS)
        return HiddenTree(2 * self.states, int(1.3 * self.batches)) if fits else None


@dataclass(frozen=True)
class GaussianLeaves(Recipe):
    """A mixture of Gaussians over the numbers and tables over the labels."""

    components: int
    steps: float
    focus: Focus | None = None
    most_members = 20

    @property
    def first_members(self) -> int:  # type: ignore[override]
        """One member for a target is too noisy to judge its kind by."""
        return 1 if self.focus is None else _TRIAL_MEMBERS

    def __str__(self) -> str:
        name = f"mixture of about {self.components} Gaussians"
        if self.focus is None:
            return name
        return f"{name} for a target{', split by class' * self.focus.is_pure}"

    def learn(self, rows: SearchRows, rng: np.random.Generator) -> Fragment:
        sample = rows.mixture_rows.some(self._rows(rows), rng)
        leaf_rows = 1.5 * sample.weights.sum() / self.components
        most = int(min(2 * self._count(rows) + _FIXED_COMPONENTS, self._most(rows)))
        return Fragment.of_leaf(sample.learn(leaf_rows, most, self._steps(rows), rng, self.focus))

    def _count(self, rows: SearchRows) -> float:
        """About how many components there are in the end, when each is split by class."""
        if self.focus is None or not self.focus.is_pure:
            return self.components
        classes = rows.mixture_rows.layout.sizes[self.focus.column]
        each = max(1, min(classes**0.7, rows.detailed.observations / self.components / 10))
        return self.components * each

    def _terms(self, rows: SearchRows) -> float:
        """About how many parameters the Gaussians of one component have."""
        return sum(len(block) ** 2 / 2 for block in rows.mixture_rows.layout.blocks)

    def _rows(self, rows: SearchRows) -> int:
        """On a long table, more components and members repay the work better than more rows."""
        labels = int(rows.mixture_rows.layout.sizes.max())
        return min(len(rows.detailed.rows), max(20_000, 60 * self.components, 20 * labels))

    def _steps(self, rows: SearchRows) -> int:
        """Rows with missing values start in the wrong component more often."""
        return round(self.steps * (1 + 0.4 * rows.incomplete / rows.distinct))

    def _most(self, rows: SearchRows) -> float:
        return max(2, _MOST_STATISTICS / rows.mixture_rows.layout.statistics_of_one)

    def work(self, rows: SearchRows) -> float:
        data, count = rows.mixture_rows, self._count(rows) + _VECTOR / 2
        terms = self._terms(rows) * (1 + 2 * data.missing_share)
        scoring = count * (1.5 + 0.1 * rows.columns + 0.05 * terms)
        step = self._rows(rows) * (scoring + 300 + 15 * terms) + 10 * _STEP_WORK
        step += count * (150 * data.layout.starts[-1] + 500 * terms)
        growing = 1e4 * rows.columns * count + 30 * self._rows(rows) * rows.columns
        # Incomplete rows are scored again when the user imputes them, and inferred in full.
        later = len(rows.valid.rows) * scoring + 3 * step * rows.incomplete / rows.distinct
        later += self.components * _MATCHING_WORK * (self.focus is None)
        return _MEMBER_WORK + growing + (self._steps(rows) + 1) * step + later

    def parameters(self, rows: SearchRows) -> float:
        """Each takes a quarter of the room of a tree's."""
        layout = rows.mixture_rows.layout
        entries = np.minimum(layout.sizes, 4 * rows.detailed.observations / self.components).sum()
        return self._count(rows) * (entries + self._terms(rows)) / 4

    def suits(self, rows: SearchRows) -> bool:
        most = min(rows.evidence / _GAUSSIAN_ROWS, self._most(rows))
        return self.components <= max(1, most)

    def larger(self, rows: SearchRows) -> Recipe | None:
        # Scores of a target are too noisy to tell many sizes apart.
        return None if rows.targets else replace(self, components=2 * self.components)
