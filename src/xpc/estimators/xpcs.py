"""The learners of the XPC paper."""

import copy
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np

from xpc._runtime import checks
from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.fragments import mix
from xpc.errors import InputError, NotTractableError, XPCWarning
from xpc.estimators.base import DEFAULT_BINS, CircuitModel
from xpc.kernels.trees.regions import Growth
from xpc.learn.missing_values import learn_with_missing
from xpc.learn.training import Training
from xpc.learn.trees import learn_tree
from xpc.learn.xpcs import MAX_CONJUNCTION_LENGTH, MAX_REGIONS, Skeleton, XPCOptions, learn_xpcs
from xpc.model.learning import relearned, training_rows
from xpc.rules.rule_set import RuleSet
from xpc.schema import stored

DEFAULT_LEAF_ROWS = 128
# A region has few rows for tables that grow with the square of the bins.
DEFAULT_REGION_BINS = 16
MAX_MEMBERS = 10_000


class ChowLiuTree(CircuitModel):
    """The tree of pairwise dependencies that fits the rows best.

    Parameters
    ----------
    alpha : float
        The pseudo-count added to each cell of each table.
    column_types : dict, optional
        Columns to treat as "categorical" (public labels), "numeric" or "identifier", or to
        "ignore". Others are inferred.
    max_bins : int
        The most bins of a numeric column, from 2 to 256.
    handle_unknown : "rare", "missing" or "error"
        What becomes of a value that training did not see.
    weight_type : "auto", "counts" or "importance"
        Whether a row of weight w is w observations, or one that speaks for w, as in a survey.
    n_jobs : int, optional
        Threads; every core by default. The result does not depend on it.
    verbose : bool
        Whether to show progress on standard error.
    """

    def __init__(
        self,
        *,
        alpha: float = 0.01,
        column_types: dict[Any, str] | None = None,
        max_bins: int = DEFAULT_BINS,
        handle_unknown: str = "rare",
        weight_type: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _learn(self, training: Training, rules: RuleSet, workers: Workers) -> Circuit:
        tree = learn_tree(training, checks.smoothing(self.alpha))
        return tree.circuit(training.rows.cardinalities)


class _RegionLearner(CircuitModel):
    """What XPC and EXPC share."""

    leaves: str
    _skeleton: Skeleton | None = None

    def fit_on_vtree(self, X: Any, sample_weight: Any = None) -> Self:
        """A new model of `X`, with its own regions, on this structured model's bins and vtree.

        `kl_divergence` can compare the two if they are deterministic.
        """
        model, workers = self._fitted(), self._workers()
        if self._skeleton is None:
            raise NotTractableError("the model has no vtree to share: fit it with structured=True")
        ordering, recipe = self._skeleton.ordering, _recipe(self, model.rules)
        growth = recipe.growth if ordering else recipe.growth._replace(max_regions=1)
        recipe = replace(recipe, growth=growth, ordering=ordering, skeleton=self._skeleton)
        twin, training = copy.copy(self), training_rows(model, X, sample_weight)
        circuit = learn_with_missing(
            training, lambda rows: twin._grow(rows, recipe, workers), workers
        )
        return twin._adopt(relearned(model, circuit, X))

    def _wants_leaves(self) -> bool:
        return checks.choice("leaves", self.leaves, ("trees", "gaussian")) == "gaussian"

    def _learn(self, training: Training, rules: RuleSet, workers: Workers) -> Circuit:
        return self._grow(training, _recipe(self, rules), workers)

    def _grow(self, training: Training, recipe: XPCOptions, workers: Workers) -> Circuit:
        raise NotImplementedError

    def _learned(self) -> dict[str, Any]:
        return {} if self._skeleton is None else self._skeleton._asdict()

    def _restore_learned(self, record: dict[str, Any]) -> None:
        if not record:
            return
        sizes = self._model.learned.cardinalities
        ordering = stored.array_field(record, "ordering", np.int64).tolist()
        stored.require(len(set(ordering) & set(range(len(sizes)))) == len(ordering), "'ordering'")
        tree = stored.field(record, "tree", list)
        for slot, link in enumerate(tree):
            is_pair = isinstance(link, list) and list(map(type, link)) == [int, int]
            stored.require(is_pair and -1 <= link[1] < slot, "'tree'")
        stored.require(sorted(column for column, _ in tree) == list(range(len(sizes))), "'tree'")
        self._skeleton = Skeleton(ordering, tree)


class XPC(_RegionLearner):
    """An extremely randomized probabilistic circuit: random conditioning over Chow-Liu trees.

    Parameters
    ----------
    conjunction_length : int
        The binary columns that a split conditions on, from 1 to 8. A column with more values
        splits alone, into two sets of values.
    arity : int, optional
        The most children of a split, the remainder included. None allows every assignment.
    min_samples_leaf : int
        The fewest rows, by weight, in a region.
    max_regions : int
        The most leaves of the region graph, counting Q- and R-regions as well as trees.
    alpha : float
        The pseudo-count added to each cell of each table.
    deterministic : bool
        Whether a complete row takes one path. Exact MAP, entropy and coreset bounds need it.
    structured : bool
        Whether all products follow one vtree. KL divergence needs it.
    ordering : "auto", "greedy", "random" or a list of columns
        The order in which to condition. "auto" is greedy if structured, and otherwise random.
        A random ordering is one for the whole circuit if structured, and otherwise drawn anew
        in each region.
    shrinkage : float
        Pseudo-rows that pull each tree's tables toward those of all the rows. The paper has
        none; about 4 helps, the more so the smaller the regions.
    n_split_candidates : int
        The splits drawn for each region, of which the most informative is kept. The paper has 1.
    leaves : "trees" or "gaussian"
        What a region holds: the paper's Chow-Liu tree over bins or, on a table with numbers, a
        Gaussian over those and a table for each other column. Gaussians overlap, so the circuit
        is then neither deterministic nor structured.
    random_state : int or generator, optional
        The seed.
    column_types, max_bins, handle_unknown, weight_type, n_jobs, verbose
        As for `ChowLiuTree`, with 16 bins by default.
    """

    def __init__(
        self,
        *,
        conjunction_length: int = 2,
        arity: int | None = None,
        min_samples_leaf: int = DEFAULT_LEAF_ROWS,
        max_regions: int = 200,
        alpha: float = 0.01,
        deterministic: bool = True,
        structured: bool = False,
        ordering: Any = "auto",
        shrinkage: float = 0.0,
        n_split_candidates: int = 1,
        leaves: str = "trees",
        column_types: dict[Any, str] | None = None,
        max_bins: int = DEFAULT_REGION_BINS,
        handle_unknown: str = "rare",
        weight_type: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _grow(self, training: Training, recipe: XPCOptions, workers: Workers) -> Circuit:
        rng = checks.generator(self.random_state)
        (fragment,), self._skeleton = learn_xpcs(training, recipe, 1, rng, workers)
        if fragment.leaves:
            fragment = mix([fragment], np.array([training.total_weight]))
        return fragment.circuit(training.rows.cardinalities)


class EXPC(_RegionLearner):
    """An even mixture of XPCs. Structured members share one vtree.

    Parameters
    ----------
    n_estimators : int
        The number of members.
    bootstrap : bool
        Whether each member learns from its own resample of the rows.

    The other options are those of `XPC`.
    """

    def __init__(
        self,
        *,
        n_estimators: int = 40,
        bootstrap: bool = False,
        conjunction_length: int = 2,
        arity: int | None = None,
        min_samples_leaf: int = DEFAULT_LEAF_ROWS,
        max_regions: int = 200,
        alpha: float = 0.01,
        deterministic: bool = True,
        structured: bool = False,
        ordering: Any = "auto",
        shrinkage: float = 0.0,
        n_split_candidates: int = 1,
        leaves: str = "trees",
        column_types: dict[Any, str] | None = None,
        max_bins: int = DEFAULT_REGION_BINS,
        handle_unknown: str = "rare",
        weight_type: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _grow(self, training: Training, recipe: XPCOptions, workers: Workers) -> Circuit:
        sizes = training.rows.cardinalities
        count = checks.whole_number("n_estimators", self.n_estimators, 1, MAX_MEMBERS)
        recipe = replace(recipe, bootstrap=checks.switch("bootstrap", self.bootstrap))
        has_one_order = recipe.structured or recipe.ordering != "random"
        has_no_choice = recipe.growth.conjunction_length == 1 and sizes.max() <= 2
        if count > 1 and has_one_order and has_no_choice and not recipe.bootstrap:
            warnings.warn(
                "with conjunction_length=1 and one ordering, the members are all the same "
                "circuit, unless max_regions stops them at different places; raise "
                "conjunction_length, or set bootstrap=True",
                XPCWarning,
                stacklevel=6,
            )
        members, self._skeleton = learn_xpcs(
            training, recipe, count, checks.generator(self.random_state), workers
        )
        shares = np.full(count, training.total_weight / count)
        return mix(members, shares).circuit(sizes, is_ensemble=True)


def _recipe(options: Any, rules: RuleSet) -> XPCOptions:
    length = checks.whole_number(
        "conjunction_length", options.conjunction_length, 1, MAX_CONJUNCTION_LENGTH
    )
    arity = 2**length
    if options.arity is not None:
        arity = checks.whole_number(
            f"with conjunction_length={length}, arity", options.arity, 2, arity
        )
    growth = Growth(
        length,
        arity,
        float(checks.whole_number("min_samples_leaf", options.min_samples_leaf, 1, 2**62)),
        checks.whole_number("max_regions", options.max_regions, 1, MAX_REGIONS),
        checks.whole_number("n_split_candidates", options.n_split_candidates, 1, 1000),
    )
    structured = checks.switch("structured", options.structured)
    return XPCOptions(
        growth,
        checks.smoothing(options.alpha),
        checks.switch("deterministic", options.deterministic),
        structured,
        _ordering(options.ordering, structured, rules),
        checks.number("shrinkage", options.shrinkage, 0, 1e12),
    )


def _ordering(ordering: Any, structured: bool, rules: RuleSet) -> str | list[int]:
    if isinstance(ordering, str) or not np.iterable(ordering):
        checks.choice("ordering, if not a list,", ordering, ("auto", "greedy", "random"))
        if ordering != "auto":
            return str(ordering)
        return "greedy" if structured else "random"
    columns = [rules.schema.index(column) for column in ordering]
    if len(set(columns)) < len(columns):
        raise InputError("ordering names a column more than once")
    # A computed column stands for those that it follows from.
    sources = dict.fromkeys(source for j in columns for source in sorted(rules.sources([j])))
    columns = [rules.circuit_column[j] for j in sources]
    if not any(rules.learned_schema.cardinalities[columns] > 1):
        raise InputError("ordering needs a column that has more than one value")
    return columns
