"""The learners whose latent states are trained by EM."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from xpc._runtime import checks
from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.estimators.base import DEFAULT_BINS, CircuitModel
from xpc.estimators.xpcs import DEFAULT_REGION_BINS
from xpc.kernels.circuit.graph import MAX_STATES
from xpc.learn.base_tree import learn_base_tree
from xpc.learn.batch_em import learn_by_batches
from xpc.learn.hidden_trees import start_hidden_tree
from xpc.learn.region_dags import start_region_dag
from xpc.learn.training import Training
from xpc.model.learning import validation_rows
from xpc.rules.rule_set import RuleSet

MAX_BLOCKS, MAX_PARTITIONS, MAX_PASSES = 32, 8, 10_000


class _LatentLearner(CircuitModel):
    """What HCLT and DAGCircuit share."""

    n_hidden: int
    max_iter: int
    random_state: Any

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, X_val: Any = None) -> Self:
        """Learn from `X`. EM stops early on `X_val`, or else on a share of `X` held out."""
        return self._fit(X, y, sample_weight, self._circuit_learner(X_val))

    def _circuit_learner(self, X_val: Any = None) -> Callable[[RuleSet, Training], Circuit]:
        states = checks.whole_number("n_hidden", self.n_hidden, 1, MAX_STATES)
        passes = checks.whole_number("max_iter", self.max_iter, 1, MAX_PASSES)
        rng, workers = checks.generator(self.random_state), self._workers()

        def start(training: Training) -> Circuit:
            return self._start(training, states, rng, workers.quiet())

        def learn(rules: RuleSet, training: Training) -> Circuit:
            valid = validation_rows(rules, X_val, self.handle_unknown, workers)
            return learn_by_batches(training, valid, start, passes, rng, workers)

        return learn

    def _start(
        self, training: Training, states: int, rng: np.random.Generator, workers: Workers
    ) -> Circuit:
        raise NotImplementedError


class HCLT(_LatentLearner):
    """A hidden Chow-Liu tree: each column shows a latent state, and the states form the tree.

    Parameters
    ----------
    n_hidden : int
        The latent states of each column, at most 256. Time and size grow with its square.
    max_iter : int
        The most passes of EM over the rows, in batches of 256. A pass has at most 100 batches.
    column_types, max_bins, handle_unknown, weight_type, random_state, n_jobs, verbose
        As for `XPC`, with 32 bins by default.
    """

    def __init__(
        self,
        *,
        n_hidden: int = 16,
        max_iter: int = 40,
        column_types: dict[Any, str] | None = None,
        max_bins: int = DEFAULT_BINS,
        handle_unknown: str = "rare",
        weight_type: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _start(
        self, training: Training, states: int, rng: np.random.Generator, workers: Workers
    ) -> Circuit:
        tree = learn_base_tree(training, workers).slots[:, :2]
        return start_hidden_tree(training, tree, states, rng)


class DAGCircuit(_LatentLearner):
    """A random circuit on a region graph in which regions have several parents.

    Parameters
    ----------
    n_hidden : int
        The nodes of each region, at most 256: trees in a block of columns, and sums above.
    n_blocks : int
        The blocks into which the columns are cut, at most 32.
    n_partitions : int
        The ways in which each region is cut in two, at most 8. With 1 the graph is a tree, and
        the circuit is structured.
    max_iter : int
        As for `HCLT`.
    column_types, max_bins, handle_unknown, weight_type, random_state, n_jobs, verbose
        As for `XPC`.
    """

    def __init__(
        self,
        *,
        n_hidden: int = 16,
        n_blocks: int = 8,
        n_partitions: int = 2,
        max_iter: int = 20,
        column_types: dict[Any, str] | None = None,
        max_bins: int = DEFAULT_REGION_BINS,
        handle_unknown: str = "rare",
        weight_type: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _start(
        self, training: Training, states: int, rng: np.random.Generator, workers: Workers
    ) -> Circuit:
        options = self.get_params()
        blocks = checks.whole_number("n_blocks", options["n_blocks"], 1, MAX_BLOCKS)
        cuts = checks.whole_number("n_partitions", options["n_partitions"], 1, MAX_PARTITIONS)
        return start_region_dag(training, states, blocks, cuts, rng, workers)
