"""What every estimator shares: fitting, and making, saving and exporting its `TableModel`."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin, clone

from xpc._runtime import checks
from xpc._runtime.files import PathLike
from xpc._runtime.parallel import Workers
from xpc.circuit import by_hand
from xpc.circuit.circuit import Circuit
from xpc.errors import InputError
from xpc.estimators.queries import Queries, model_of
from xpc.formats.foreign import export
from xpc.formats.model_file import SavedModel, write_model
from xpc.formats.stored_options import options_to_json
from xpc.io.sources import as_partitioned
from xpc.learn.em import refine
from xpc.learn.missing_values import learn_with_missing
from xpc.learn.training import Training
from xpc.model import operations
from xpc.model.learning import TableOptions, count_edges, learn_model, relearned, training_rows
from xpc.model.table_model import TableModel
from xpc.rules.rule_set import RuleSet

DEFAULT_BINS = 32


class CircuitModel(Queries, DensityMixin, BaseEstimator):
    """A model of a table. Subclasses say how to learn its circuit."""

    column_types: dict[Any, str] | None
    max_bins: int
    weight_type = "auto"
    _finds_indicators = _is_private = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the rows of `X`. `weight_type` says what a weight means; `y` is not used."""
        return self._fit(X, y, sample_weight, self._circuit_learner())

    def _circuit_learner(self) -> Callable[[RuleSet, Training], Circuit]:
        workers = self._workers()
        return lambda rules, training: learn_with_missing(
            training, lambda rows: self._learn(rows, rules, workers), workers
        )

    def edge_counts(self, X: Any, sample_weight: Any = None) -> np.ndarray:
        """The weight of the rows that pass each sum edge, aligned with `edge_log_weights`.

        A row with missing values, or in a circuit that is not deterministic, is shared among its
        paths by their posterior. Each member of an ensemble counts every row.
        """
        return count_edges(self._fitted(), X, sample_weight)[self.circuit_.edges]

    def refit(self, X: Any, sample_weight: Any = None, alpha: float | None = None) -> Self:
        """A new model of the same structure, with parameters from the edge counts of these rows."""
        alpha, model = None if alpha is None else checks.smoothing(alpha), self._fitted()
        circuit = model.circuit.with_counts(count_edges(model, X, sample_weight), alpha)
        rows = model.rows or as_partitioned(X).measure()
        twin = copy.copy(self)._adopt(replace(relearned(model, circuit, X), rows=rows))
        return twin if alpha is None or not hasattr(self, "alpha") else twin.set_params(alpha=alpha)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to the counts. The first call learns the columns and the structure."""
        if not hasattr(self, "_model"):
            return self.fit(X, y, sample_weight)
        model = self._fitted()
        added = count_edges(model, X, sample_weight, need_some=False)
        found = relearned(
            model, model.circuit.with_counts(model.circuit.statistics + added), X, model.rows
        )
        weight = model.circuit.structure.weight_counted(added)
        rows = round(weight) if np.isfinite(weight) else as_partitioned(X).measure()
        return self._adopt(replace(found, rows=model.rows + rows))

    def refine(
        self, X: Any, sample_weight: Any = None, max_iter: int = 20, X_val: Any = None
    ) -> Self:
        """A new model of the same structure, by up to `max_iter` steps of EM from this one.

        It is the best along the way on `X_val`, or without that on `X`. Members of an ensemble
        then share the rows, and their weights are learned too.
        """
        steps, model = checks.whole_number("max_iter", max_iter, 0), self._fitted()
        training = training_rows(model, X, sample_weight)
        valid = training if X_val is None else training_rows(model, X_val)
        circuit = refine(model.circuit, training, valid, steps, model.workers)
        return copy.copy(self)._adopt(relearned(model, circuit, X))

    def multiply(self, other: "CircuitModel", *, approximate: bool = False) -> Any:
        """A new model: the normalised product of two whose circuits are compatible.

        Its `log_normaliser_` is the log of the sum, over all rows, of the product. Binned columns
        need `approximate=True`, which multiplies the bins and keeps the shape within each.
        """
        theirs = model_of(other, "other")
        model, log_normaliser = operations.multiply(self._fitted(), theirs, approximate)
        product = self._as_given(model)
        product.log_normaliser_ = log_normaliser
        return product

    def prune(self, X: Any, keep: float = 0.5, sample_weight: Any = None) -> Any:
        """A new model with at most the share `keep` of the parameters.

        The parts that the rows of `X` pass least go, and EM on `X` mends the rest. No row becomes
        impossible. If that leaves more than `keep`, there is a warning.
        """
        return self._as_given(operations.prune(self._fitted(), X, keep, sample_weight))

    def to_nodes(self) -> by_hand.AnyNode:
        """The root of the circuit as `Sum`, `Product` and leaf objects, for `xpc.from_nodes`."""
        model = self._fitted()
        return by_hand.nodes_of(operations.bare_circuit(model), model.learned)

    def save(self, path: PathLike) -> None:
        """Write the model, atomically, to a file that `xpc.load` reads."""
        write_model(self._saved(), path)

    def _saved(self) -> SavedModel:
        # A subclass cannot be loaded, so the name is that of the nearest class of ours.
        name = next(c.__name__ for c in type(self).__mro__ if c.__module__.startswith("xpc."))
        model, options = self._fitted(), options_to_json(self.get_params())
        return SavedModel(name, options, self._learned(), model)

    def export(self, path: PathLike) -> None:
        """Write the circuit for another tool, in the format of the suffix."""
        export(self._fitted(), path)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn asks."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _workers(self) -> Workers:
        return checks.workers(self.n_jobs, self.verbose)

    def _learn(self, training: Training, rules: RuleSet, workers: Workers) -> Circuit:
        raise NotImplementedError

    def _wants_leaves(self) -> bool:
        return False

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, learn: Callable[[RuleSet, Training], Circuit]
    ) -> Self:
        reading = self.column_types, self.max_bins, self.weight_type, self.handle_unknown
        seed = getattr(self, "random_state", 0)
        options = TableOptions(*reading, seed, self._wants_leaves(), self._finds_indicators)
        self._adopt(learn_model(X, sample_weight, options, learn, self._workers()))
        self._was_given_y = y is not None
        return self

    def _learned(self) -> dict[str, Any]:
        """What the estimator found out besides its model, as JSON for the model file."""
        return {}

    def _restore_learned(self, record: dict[str, Any]) -> None:
        """Check and take back what `_learned` gave."""

    def _adopt(self, model: TableModel) -> Self:
        self._model = replace(model, workers=Workers(1))  # a cluster cannot be pickled
        record_columns(self, model.schema.input_names)
        return self

    def _as_given(self, model: TableModel) -> Any:
        """An estimator for a circuit that no learner's options describe."""
        # That class inherits from this one, so it cannot be imported above.
        given = import_module("xpc.estimators.given").GivenCircuit
        return given(
            handle_unknown=self.handle_unknown, n_jobs=self.n_jobs, verbose=self.verbose
        )._adopt(model)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """The options, and a comment on what was learned."""
        options = super().__repr__(N_CHAR_MAX)
        if not hasattr(self, "_model"):
            return options
        model = self._model
        kinds = Counter(column["type"] for column in model.schema.describe())
        columns = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        rows = "" if hasattr(self, "_given") else f"{model.rows:,} rows; "
        rules = f"; rules: {count}" if (count := len(model.rules.texts())) else ""
        return f"{options}  # {rows}columns: {columns}; {model.circuit.n_edges:,} edges{rules}"

    def __sklearn_tags__(self) -> Any:
        return accept_any_table(super().__sklearn_tags__())


def new_learner(estimator: Any, default: CircuitModel, random_state: Any = None) -> CircuitModel:
    """An unfitted copy of a user's learner, or else the default; with the seed, if it takes one."""
    if not isinstance(estimator, CircuitModel | None):
        raise InputError(f"estimator must be an xpc learner or None; got {estimator!r}")
    if estimator is not None and estimator._is_private:
        raise InputError(
            "this would go on to use the real rows, and so void a private model's guarantee;"
            " fit the PrivateCircuit, and call its own methods, such as synthesize"
        )
    learner: CircuitModel = default if estimator is None else clone(estimator)
    if random_state is not None and "random_state" in learner.get_params():
        learner.set_params(random_state=random_state)
    return learner


def accept_any_table(tags: Any) -> Any:
    """Tell scikit-learn that missing values, text and sparse input are welcome."""
    tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
    return tags


def record_columns(estimator: Any, names: Sequence[Any]) -> None:
    """Set the attributes by which scikit-learn knows the training columns."""
    estimator.n_features_in_ = len(names)
    vars(estimator).pop("feature_names_in_", None)
    if all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, object)
