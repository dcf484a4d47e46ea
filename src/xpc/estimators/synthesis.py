"""From a real table to a synthetic one, in one call."""

from typing import Any

from xpc._runtime import checks
from xpc.comparison.selection import ClassifierSelector
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel, new_learner
from xpc.estimators.queries import model_of
from xpc.model import synthesis


def synthesize(
    X: Any,
    n_samples: int | None = None,
    *,
    estimator: CircuitModel | None = None,
    given: Any = None,
    random_state: Any = None,
) -> Any:
    """A table that can stand in for `X`, by default with as many rows.

    It fits a copy of `estimator`, by default `AutoCircuit`, and draws as its `synthesize` does.
    Of ten times the rows, it keeps those that a classifier finds most like the real ones.
    """
    learner = new_learner(estimator, AutoCircuit(), random_state)
    if n_samples is not None:
        checks.whole_number("n_samples", n_samples, 1)
    rng = checks.generator(random_state)
    model = model_of(learner.fit(X))
    return synthesis.synthesize(model, n_samples, given, True, rng, ClassifierSelector(model, X))
