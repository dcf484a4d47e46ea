"""The learner that has nothing to tune."""

from collections.abc import Callable
from typing import Any, Self

from xpc._runtime import checks
from xpc.circuit.circuit import Circuit
from xpc.estimators.base import DEFAULT_BINS, CircuitModel
from xpc.learn.auto import EFFORTS, Effort, learn_auto
from xpc.learn.training import Training
from xpc.model.learning import target_columns, validation_rows
from xpc.rules.rule_set import RuleSet
from xpc.schema import stored


class AutoCircuit(CircuitModel):
    """Mixtures of Gaussians or of trees, XPCs and hidden-state trees, mixed on validation rows.

    Parameters
    ----------
    effort : "fast", "default" or "best"
        How much work to spend. It is counted, not timed, so a seed fixes the result.
    targets : list of columns, optional
        Spend the work on predicting each of these from the other columns. The model still
        answers every question, but others less well.
    column_types, max_bins, handle_unknown, weight_type, random_state, n_jobs, verbose
        As for `XPC`.

    Attributes
    ----------
    members_ : list of dict
        For each kind of member that was kept: its "kind", number of "members" and "weight".
    """

    _finds_indicators = True

    def __init__(
        self,
        *,
        effort: str = "default",
        targets: Any = None,
        column_types: dict[Any, str] | None = None,
        max_bins: int = DEFAULT_BINS,
        handle_unknown: str = "rare",
        weight_type: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, X_val: Any = None) -> Self:
        """Learn from `X`. Members are chosen on `X_val`, or else on a share of `X` held out."""
        return self._fit(X, y, sample_weight, self._circuit_learner(X_val))

    def _circuit_learner(
        self, X_val: Any = None, effort: Effort | None = None
    ) -> Callable[[RuleSet, Training], Circuit]:
        rng, workers = checks.generator(self.random_state), self._workers()
        effort = effort or self._effort()

        def learn(rules: RuleSet, training: Training) -> Circuit:
            valid = validation_rows(rules, X_val, self.handle_unknown, workers)
            targets = target_columns(rules, self.targets)
            circuit, self.members_ = learn_auto(training, valid, effort, rng, workers, targets)
            return circuit

        return learn

    def _effort(self) -> Effort:
        return EFFORTS[checks.choice("effort", self.effort, EFFORTS)]

    def _wants_leaves(self) -> bool:
        return True

    def _learned(self) -> dict[str, Any]:
        return {"members": self.members_}

    def _restore_learned(self, record: dict[str, Any]) -> None:
        fields = {"kind": str, "members": int, "weight": float}
        self.members_ = [
            {key: stored.field(line, key, kind) for key, kind in fields.items()}
            for line in stored.field(record, "members", list)
        ]
