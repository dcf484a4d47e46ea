"""The learners of the coreset paper."""

from typing import Any

from xpc._runtime import checks
from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.estimators.base import DEFAULT_BINS, CircuitModel
from xpc.learn.full_table import learn_empirical
from xpc.learn.random_circuit import MAX_DEPTH, learn_random_circuit
from xpc.learn.training import Training
from xpc.rules.rule_set import RuleSet


class RandomCircuit(CircuitModel):
    """A random deterministic circuit, with independent columns in its leaves.

    Parameters
    ----------
    max_depth : int
        The most layers of sums and products, which alternate. At most 60.
    min_samples_leaf : int
        The fewest rows, by weight, on each side of a sum.
    alpha, column_types, max_bins, handle_unknown, weight_type, random_state, n_jobs, verbose
        As for `XPC`.
    """

    def __init__(
        self,
        *,
        max_depth: int = 15,
        min_samples_leaf: int = 100,
        alpha: float = 0.01,
        column_types: dict[Any, str] | None = None,
        max_bins: int = DEFAULT_BINS,
        handle_unknown: str = "rare",
        weight_type: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _learn(self, training: Training, rules: RuleSet, workers: Workers) -> Circuit:
        return learn_random_circuit(
            training,
            checks.whole_number("max_depth", self.max_depth, 0, MAX_DEPTH),
            float(checks.whole_number("min_samples_leaf", self.min_samples_leaf, 1, 2**62)),
            checks.smoothing(self.alpha),
            checks.generator(self.random_state),
            workers,
        )


class EmpiricalCircuit(CircuitModel):
    """A product-free circuit: each distinct row has its share, and any other row has none.

    The options are those of `ChowLiuTree`, but for `alpha`.
    """

    def __init__(
        self,
        *,
        column_types: dict[Any, str] | None = None,
        max_bins: int = DEFAULT_BINS,
        handle_unknown: str = "rare",
        weight_type: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _learn(self, training: Training, rules: RuleSet, workers: Workers) -> Circuit:
        return learn_empirical(training).circuit(training.rows.cardinalities)
