"""From a real table to a synthetic one, in one call."""

from typing import Any

from sklearn.base import clone

from xpc._runtime import checks
from xpc.comparison.selection import Selection
from xpc.errors import InputError
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel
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
    if not isinstance(estimator, CircuitModel | None):
        raise InputError(f"estimator must be an xpc learner or None; got {estimator!r}")
    if n_samples is not None:
        checks.whole_number("n_samples", n_samples, 1)
    learner, rng = (
        AutoCircuit() if estimator is None else clone(estimator),
        checks.generator(random_state),
    )
    if random_state is not None and "random_state" in learner.get_params():
        learner.set_params(random_state=random_state)
    model = model_of(learner.fit(X))
    return synthesis.synthesize(model, n_samples, given, True, rng, Selection(model, X))
