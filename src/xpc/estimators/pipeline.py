"""Circuits as an imputer, a classifier and an outlier detector, for scikit-learn pipelines."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    OutlierMixin,
    TransformerMixin,
    clone,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from xpc import _options
from xpc.columns.inference import require_cells
from xpc.columns.schema import Schema
from xpc.errors import InputError, XPCWarning
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel, accept_any_table, record_columns
from xpc.estimators.fitted import NotFittedError
from xpc.estimators.given import GivenCircuit
from xpc.estimators.xpcs import ChowLiuTree
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.names import Names
from xpc.io.subsets import in_order_of, with_column
from xpc.io.values import Label
from xpc.kernels.graph import MAX_STATES

_TARGET = "xpc target"
_SET_ASIDE = 1e-3


class _Wrapper(BaseEstimator):
    estimator: CircuitModel | None
    random_state: Any
    estimator_: CircuitModel

    def set_params(self, **params: Any) -> Self:
        """Set options. One such as `estimator__effort` reaches the default estimator too."""
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = AutoCircuit()
        return super().set_params(**params)

    def _new_estimator(self) -> CircuitModel:
        if not isinstance(self.estimator, CircuitModel | None):
            raise InputError(f"estimator must be an xpc learner or None; got {self.estimator!r}")
        estimator: CircuitModel = AutoCircuit() if self.estimator is None else clone(self.estimator)
        if self.random_state is not None and "random_state" in estimator.get_params():
            estimator.set_params(random_state=self.random_state)
        return estimator

    def _fit_rows(self, X: Any, sample_weight: Any) -> None:
        self.estimator_ = self._new_estimator().fit(X, sample_weight=sample_weight)
        record_columns(self, self.estimator_._schema.input_names)

    def _model(self) -> CircuitModel:
        if not hasattr(self, "estimator_"):
            raise NotFittedError.of(self)
        return self.estimator_

    def __sklearn_tags__(self) -> Any:
        return accept_any_table(super().__sklearn_tags__())


class CircuitImputer(OneToOneFeatureMixin, TransformerMixin, _Wrapper):
    """Fills missing cells from a circuit's posterior.

    Parameters
    ----------
    estimator : an xpc learner, optional
        `AutoCircuit` by default.
    strategy : "best" or "sample"
        As for `impute`.
    random_state : int or generator, optional
        If given, the seed of the learner and of the draws.
    """

    def __init__(
        self,
        estimator: CircuitModel | None = None,
        *,
        strategy: str = "best",
        random_state: Any = None,
    ) -> None:
        self.estimator, self.strategy, self.random_state = estimator, strategy, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the table, gaps and all."""
        _options.choice("strategy", self.strategy, ("best", "sample"))
        self._fit_rows(X, sample_weight)
        return self

    def transform(self, X: Any) -> Any:
        """A copy of `X` without gaps. The training columns come in their training order."""
        model = self._model()
        filled = model.impute(X, self.strategy, self.random_state)
        return in_order_of(filled, model._schema.input_names)


class CircuitOutlierDetector(OutlierMixin, _Wrapper):
    """Flags the rows that a circuit finds least likely.

    Parameters
    ----------
    estimator, random_state
        As for `CircuitImputer`.
    contamination : float
        The share of the training rows that lie below the threshold `offset_`; at most 0.5.
    """

    def __init__(
        self,
        estimator: CircuitModel | None = None,
        *,
        contamination: float = 0.05,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.contamination, self.random_state = (
            estimator,
            contamination,
            random_state,
        )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the table, and the threshold."""
        share = _options.number("contamination", self.contamination, 0, 0.5)
        # A flexible model would learn the outliers too, so a plain tree first sets them aside.
        options = self._new_estimator().get_params()
        shared = options.keys() & {"column_types", "max_bins", "n_jobs"}
        tree = ChowLiuTree(alpha=1, **{name: options[name] for name in shared})
        with warnings.catch_warnings(action="ignore", category=XPCWarning):
            scores = _comparable_scores(tree.fit(X), X)
        # A slight weight keeps their categories known.
        self._fit_rows(X, np.where(scores < np.quantile(scores, share), _SET_ASIDE, 1))
        self.offset_ = float(np.quantile(self.score_samples(X), share))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-density, with a spike as a narrow bin: the lower, the stranger."""
        return _comparable_scores(self._model(), X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's score above the threshold; negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)


def _comparable_scores(model: CircuitModel, X: Any) -> np.ndarray:
    """A point mass beside densities would rank rows by the units of their columns."""
    scores, schema = model.score_samples(X), model._schema
    columns = range(0 if schema.is_binary else len(schema.names))
    heights = {j: own for j in columns if (own := schema.column(j).spike_heights()).any()}
    if heights:
        with warnings.catch_warnings(action="ignore", category=XPCWarning):
            codes = model._encode(X).rows.codes()
        scores += sum(np.append(own, 0)[codes[:, j]] for j, own in heights.items())
    return scores


class CircuitClassifier(ClassifierMixin, _Wrapper):
    """Predicts a label from a circuit over the features and the label, gaps allowed.

    Parameters
    ----------
    estimator, random_state
        As for `CircuitImputer`.
    """

    def __init__(self, estimator: CircuitModel | None = None, *, random_state: Any = None) -> None:
        self.estimator, self.random_state = estimator, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the features together with the labels `y`, of which there may be 256 kinds."""
        table = as_table(X)
        require_cells(table)
        classes, labels = _read_labels(y, table.shape[0])
        estimator = self._new_estimator()
        if isinstance(estimator, GivenCircuit):
            self._target = _column_for_labels(estimator._start()._schema, table, len(classes))
        else:
            self._target = table.shape[1] if isinstance(table.labels, range) else _TARGET
            types = {**(estimator.column_types or {}), self._target: "categorical"}
            estimator.set_params(column_types=types)
        joined = with_column(X, str(self._target), labels)
        self.estimator_ = estimator.fit(joined, sample_weight=sample_weight)
        self.classes_ = classes
        record_columns(self, table.labels)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior of each of `classes_`."""
        model, table = self._model(), as_table(X)
        names = model._schema.input_names
        is_named = not isinstance(table.labels, range) and not isinstance(names, range)
        if not is_named and table.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        joined = with_column(X, str(self._target), np.zeros(table.shape[0], np.uint8))
        found = model.predict_proba(joined, self._target)
        # A class of zero weight has no code, and a lone class is one value of a binary column.
        shares = np.zeros((len(found), max(found.shape[1], len(self.classes_))))
        shares[:, model.categories(self._target).astype(int)] = found
        shares = shares[:, : len(self.classes_)]
        return shares / shares.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def _column_for_labels(schema: Schema, table: Table, classes: int) -> Label:
    """The column of a given circuit that stands for y: the one that X lacks, or else the last."""
    own = Names(table.labels)
    lacking = [name for name in schema.names if own.find(name) is None]
    if len(schema.names) != table.shape[1] + 1:
        raise InputError(
            f"the circuit has {len(schema.names)} columns; it needs one for each of X's "
            f"{table.shape[1]}, and one for y"
        )
    if (room := schema.cardinalities[schema.index(lacking[-1])]) < classes:
        raise InputError(f"y has {classes} classes, but column {lacking[-1]!r} has {room} values")
    return lacking[-1]


def _read_labels(y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    if y is None:
        raise InputError("a classifier requires y to be passed, but the target y is None")
    try:
        y = column_or_1d(y, warn=True)
        with np.errstate(invalid="ignore"):
            check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must hold one class label for each row: {error}") from error
    if len(labels) != rows:
        raise InputError(f"X has {rows} rows, but y has {len(labels)} labels")
    if len(classes) > MAX_STATES:
        raise InputError(f"y has {len(classes):,} classes, and the limit is {MAX_STATES}")
    return classes, labels.astype(np.uint8)
