"""Circuits as an imputer, a classifier and a regressor, for scikit-learn pipelines."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from xpc._runtime import checks
from xpc.errors import InputError
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel, accept_any_table, new_learner, record_columns
from xpc.estimators.given import GivenCircuit
from xpc.estimators.queries import NotFittedError
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.names import Names
from xpc.io.subsets import select_columns, with_column
from xpc.io.values import Label
from xpc.kernels.circuit.graph import MAX_STATES
from xpc.model import predictions
from xpc.model.fills import STRATEGIES
from xpc.model.predictions import DEFAULT_QUANTILES
from xpc.schema.inference import require_cells
from xpc.schema.schema import Schema

_TARGET = "xpc target"


class Wrapper(BaseEstimator):
    """An estimator around a learner, by default `AutoCircuit`."""

    _default_effort = "default"
    estimator: CircuitModel | None
    random_state: Any
    estimator_: CircuitModel

    def set_params(self, **params: Any) -> Self:
        """Set options. One such as `estimator__effort` reaches the default estimator too."""
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = AutoCircuit(effort=self._default_effort)
        return super().set_params(**params)

    def _new_estimator(self) -> CircuitModel:
        default = AutoCircuit(effort=self._default_effort)
        return new_learner(self.estimator, default, self.random_state)

    def _fit_rows(self, X: Any, sample_weight: Any) -> None:
        self.estimator_ = self._new_estimator().fit(X, sample_weight=sample_weight)
        record_columns(self, self.estimator_._model.schema.input_names)

    def _learner(self) -> CircuitModel:
        if not hasattr(self, "estimator_"):
            raise NotFittedError.of(self)
        return self.estimator_

    def __sklearn_tags__(self) -> Any:
        return accept_any_table(super().__sklearn_tags__())


class CircuitImputer(OneToOneFeatureMixin, TransformerMixin, Wrapper):
    """Fills missing cells from a circuit's posterior.

    Parameters
    ----------
    estimator : an xpc learner, optional
        `AutoCircuit` by default.
    strategy : "best", "median" or "sample"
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
        """Learn the table, missing values and all."""
        checks.choice("strategy", self.strategy, STRATEGIES)
        self._fit_rows(X, sample_weight)
        return self

    def transform(self, X: Any) -> Any:
        """A copy of `X` with missing values filled: the training columns, in training order."""
        model = self._learner()
        filled = model.impute(X, self.strategy, self.random_state, everywhere=True)
        if not hasattr(filled, "columns"):
            return filled
        is_lazy = hasattr(filled, "__dask_graph__")
        header = filled._meta if is_lazy else filled
        select = partial(
            select_columns, sources=_training_columns(model._model.schema, as_table(header))
        )
        return filled.map_partitions(select, meta=select(header)) if is_lazy else select(filled)


class _Predictor(Wrapper):
    """A circuit over the features and the target."""

    def __init__(self, estimator: CircuitModel | None = None, *, random_state: Any = None) -> None:
        self.estimator, self.random_state = estimator, random_state

    def _fit_joined(self, X: Any, target: np.ndarray, kind: str, sample_weight: Any) -> None:
        table, estimator = as_table(X), self._new_estimator()
        if isinstance(estimator, GivenCircuit):
            classes = int(target.max()) + 1 if kind == "categorical" else 0
            self._target = _column_for_labels(estimator._start()._model.schema, table, classes)
        else:
            self._target = table.shape[1] if isinstance(table.labels, range) else _TARGET
            estimator.set_params(
                column_types={**(estimator.column_types or {}), self._target: kind}
            )
            if isinstance(estimator, AutoCircuit) and estimator.targets is None:
                estimator.set_params(targets=[self._target])
        joined = with_column(X, str(self._target), target)
        self.estimator_ = estimator.fit(joined, sample_weight=sample_weight)
        record_columns(self, table.labels)

    def _joined(self, X: Any) -> Any:
        """X with a column in the target's place."""
        names, table = self._learner()._model.schema.input_names, as_table(X)
        is_named = not isinstance(table.labels, range) and not isinstance(names, range)
        if not is_named and table.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return with_column(X, str(self._target), np.zeros(table.shape[0], np.uint8))


class CircuitRegressor(RegressorMixin, _Predictor):
    """Predicts a number and its quantiles from a joint circuit. Features may be missing.

    Parameters
    ----------
    estimator, random_state
        As for `CircuitImputer`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the features together with the numbers `y`."""
        require_cells(table := as_table(X))
        self._fit_joined(X, _read_numbers(y, table.shape[0]), "numeric", sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean of the target given each row."""
        model = self._learner()._fitted()
        return predictions.means(model, self._joined(X), model.schema.index(self._target))

    def predict_quantiles(self, X: Any, quantiles: Any = DEFAULT_QUANTILES) -> np.ndarray:
        """The (rows, quantiles) values of the target given each row."""
        return self._learner().predict_quantiles(self._joined(X), self._target, quantiles)


class CircuitClassifier(ClassifierMixin, _Predictor):
    """Predicts a label from a circuit over the features and the label, missing values allowed.

    Parameters
    ----------
    estimator, random_state
        As for `CircuitImputer`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the features together with the labels `y`, of which there may be 256 kinds."""
        require_cells(table := as_table(X))
        classes, labels = _read_labels(y, table.shape[0])
        self._fit_joined(X, labels, "categorical", sample_weight)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior of each of `classes_`."""
        model = self._learner()
        found = model.predict_proba(self._joined(X), self._target)
        # A class of zero weight has no code, and a lone class is one value of a binary column.
        shares = np.zeros((len(found), max(found.shape[1], len(self.classes_))))
        shares[:, model.categories(self._target).astype(int)] = found
        shares = shares[:, : len(self.classes_)]
        return shares / shares.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def _training_columns(schema: Schema, table: Table) -> dict[Label, int | None]:
    """The position in a frame of each training column. It may lack those that are left out."""
    sources, names = schema.sources(table), schema.input_names
    if sources is schema.positions:  # the columns go by position
        kept = table.labels if isinstance(names, range) else names
        return {name: position for position, name in enumerate(kept)}
    modelled, given = dict(zip(schema.names, sources, strict=True)), Names(table.labels)
    others = {name: given.find(name) for name in names if name not in modelled}
    # A name that differs only in case may have found a column that the model reads.
    return {n: modelled.get(n, None if others.get(n) in sources else others.get(n)) for n in names}


def _column_for_labels(schema: Schema, table: Table, classes: int) -> Label:
    """The column of a given circuit that stands for y: the one that X lacks, or else the last."""
    given = Names(table.labels)
    lacking = [name for name in schema.names if given.find(name) is None]
    if len(schema.names) != table.shape[1] + 1:
        raise InputError(
            f"the circuit has {len(schema.names)} columns; it needs one for each of X's "
            f"{table.shape[1]}, and one for y"
        )
    if (size := schema.cardinalities[schema.index(lacking[-1])]) < classes:
        raise InputError(f"y has {classes} classes, but column {lacking[-1]!r} has {size} values")
    return lacking[-1]


def _read_numbers(y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise InputError("a regressor requires y to be passed, but the target y is None")
    try:
        y = column_or_1d(y, warn=True).astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must hold one number for each row: {error}") from error
    if len(y) != rows or not np.isfinite(y).all():
        raise InputError(f"y must hold {rows} numbers, with no NaN or inf; it has {len(y)} entries")
    return y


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
