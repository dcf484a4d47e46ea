"""Multiple imputation."""

from typing import Any

from sklearn.base import clone

from xpc._runtime import checks
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel, new_learner
from xpc.io.frames import as_table
from xpc.learn.auto import FOR_IMPUTATIONS, Effort
from xpc.model.calibration import calibrated_fills

MAX_IMPUTATIONS = 1000
_BINS = 16  # so that whole numbers with more values join the Gaussians, and follow them linearly


class _ForImputations(AutoCircuit):
    def _effort(self) -> Effort:
        return FOR_IMPUTATIONS


def multiple_imputation(
    X: Any,
    n_imputations: int = 5,
    *,
    estimator: CircuitModel | None = None,
    random_state: Any = None,
) -> list[Any]:
    """Filled copies of `X` that differ as much as the missing cells are uncertain.

    Each is drawn from a model of its own, fitted with random weights on the rows (the Bayesian
    bootstrap), so Rubin's rules cover the uncertainty of the parameters too. The draws are
    calibrated to keep the linear relations of the columns. The default
    `estimator` is a quick `AutoCircuit` with large components.
    """
    count = checks.whole_number("n_imputations", n_imputations, 1, MAX_IMPUTATIONS)
    learner = new_learner(estimator, _ForImputations(max_bins=_BINS))
    rng, rows, tables = checks.generator(random_state), as_table(X).shape[0], []
    for _ in range(count):
        model = clone(learner)
        options = {"weight_type": "importance", "random_state": int(rng.integers(2**31))}
        model.set_params(**{name: options[name] for name in options.keys() & model.get_params()})
        model.fit(X, sample_weight=(weights := rng.exponential(size=rows)))
        tables.append(calibrated_fills(model._fitted(), X, weights, rng))
    return tables
