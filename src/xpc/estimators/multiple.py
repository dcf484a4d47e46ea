"""Multiple imputation."""

from typing import Any

from sklearn.base import clone

from xpc._runtime import checks
from xpc.errors import InputError
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel
from xpc.io.frames import as_table

MAX_IMPUTATIONS = 1000


def multiple_imputation(
    X: Any,
    n_imputations: int = 5,
    *,
    estimator: CircuitModel | None = None,
    random_state: Any = None,
) -> list[Any]:
    """Filled copies of `X` that differ as much as the missing cells are uncertain.

    Each is drawn from a model of its own, fitted with random weights on the rows (the Bayesian
    bootstrap), so Rubin's rules cover the uncertainty of the parameters too. `estimator` is
    `AutoCircuit(effort="fast")` by default.
    """
    count = checks.whole_number("n_imputations", n_imputations, 1, MAX_IMPUTATIONS)
    if not isinstance(estimator, CircuitModel | None):
        raise InputError(f"estimator must be an xpc learner or None; got {estimator!r}")
    rng, rows, tables = checks.generator(random_state), as_table(X).shape[0], []
    for _ in range(count):
        model = AutoCircuit(effort="fast") if estimator is None else clone(estimator)
        options = {"weight_type": "importance", "random_state": int(rng.integers(2**31))}
        model.set_params(**{name: options[name] for name in options.keys() & model.get_params()})
        model.fit(X, sample_weight=rng.exponential(size=rows))
        tables.append(model.impute(X, "sample", rng))
    return tables
