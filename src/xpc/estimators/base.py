"""What every estimator shares: fitting, scoring and saving."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin

from xpc import _options
from xpc._files import PathLike, format_suffix
from xpc._parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows, log_likelihoods, score_one_path
from xpc.columns.detail import with_detail, without_detail
from xpc.columns.entities import Entities
from xpc.columns.inference import infer_schema
from xpc.columns.schema import Schema
from xpc.errors import InputError, XPCWarning, gathered_warnings, warn
from xpc.estimators.chunked import SAMPLE_ROWS, sample_rows, survey
from xpc.estimators.event_queries import EventQueries
from xpc.estimators.operations import Operations
from xpc.estimators.stored_options import options_to_json
from xpc.estimators.synthesis import Synthesizing
from xpc.estimators.weights import importance_scale
from xpc.formats.foreign import READERS, write_foreign
from xpc.formats.model_file import SavedModel, write_model
from xpc.io.frames import as_table
from xpc.io.partitioned import Chunk
from xpc.io.sources import as_partitioned
from xpc.io.subsets import take_rows
from xpc.kernels.packing import Rows, frozen, pack_row
from xpc.learn.binned import learn_binned
from xpc.learn.em import refine
from xpc.learn.gaps import learn_with_gaps
from xpc.learn.training import Training
from xpc.tasks.synthesizing.blueprint import learn_blueprint

DEFAULT_BINS = 32


class CircuitModel(Synthesizing, Operations, EventQueries, DensityMixin, BaseEstimator):
    """A circuit over the codes of a table. Subclasses say how to learn it."""

    column_types: dict[Any, str] | None
    max_bins: int
    weight_type = "auto"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the rows of `X`. `weight_type` says what a weight means; `y` is not used."""
        workers = self._workers()

        def learn(schema: Schema, training: Training) -> Circuit:
            return learn_with_gaps(
                training, lambda rows: self._learn(rows, schema, workers), workers
            )

        return self._fit(X, y, sample_weight, learn)

    def score_samples(self, X: Any, *, partial: bool = False) -> np.ndarray:
        """Each row's natural log-probability, or log-density. Gaps are summed out exactly."""
        if partial is False and (scores := self._score_lone_row(X)) is not None:
            return scores
        table, model = self._reading(partial)._chunks(X)
        return table.map_numbers(lambda chunk: model._score_rows(chunk.data), self._workers())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`, in which a row of weight w counts as w rows."""
        table, model = self._chunks(X, sample_weight)
        total, weight = table.fold(model._sum_scores, _add, self._workers(), "Scoring")
        _options.check_total_weight(weight)
        return float(total / weight)

    def edge_counts(self, X: Any, sample_weight: Any = None) -> np.ndarray:
        """The weight of the rows that pass each sum edge, aligned with `edge_log_weights`.

        A row with gaps, or in a circuit that is not deterministic, is shared among its paths by
        their posterior. Each member of an ensemble counts every row.
        """
        counts = self._count(X, sample_weight)
        return counts[self.circuit_.edges]

    def refit(self, X: Any, sample_weight: Any = None, alpha: float | None = None) -> Self:
        """A new model of the same structure, with parameters from the edge counts of these rows."""
        alpha = None if alpha is None else _options.smoothing(alpha)
        counts = self._count(X, sample_weight)
        model = copy.copy(self)._adopt(self._schema, self.circuit_.with_counts(counts, alpha))
        model._without_rules_broken_by(X)
        return (
            model if alpha is None or not hasattr(self, "alpha") else model.set_params(alpha=alpha)
        )

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to the counts. The first call learns the columns and the structure."""
        if not hasattr(self, "circuit_"):
            return self.fit(X, y, sample_weight)
        counts = self.circuit_.statistics + self._count(X, sample_weight, need_some=False)
        added = self.circuit_.structure.weight_counted(counts - self.circuit_.statistics)
        if rows := self._blueprint.rows:
            self._blueprint = replace(self._blueprint, rows=rows + round(added))
        self._without_rules_broken_by(X)
        return self._adopt(self._schema, self.circuit_.with_counts(counts))

    def refine(
        self, X: Any, sample_weight: Any = None, max_iter: int = 20, X_val: Any = None
    ) -> Self:
        """A new model of the same structure, by up to `max_iter` steps of EM from this one.

        It is the best along the way on `X_val`, or without that on `X`. Members of an ensemble
        then share the rows, and their weights are learned too.
        """
        steps, schema = _options.whole_number("max_iter", max_iter, 0), self._fitted_schema()
        training = self._training(schema, *self._weighted_rows(X, sample_weight))
        valid = (
            training if X_val is None else self._training(schema, self._encode(X_val).rows, None)
        )
        circuit = refine(self.circuit_, training, valid, steps, self._workers())
        return copy.copy(self)._adopt(schema, circuit)._without_rules_broken_by(X)

    def save(self, path: PathLike) -> None:
        """Write the model, atomically, to a file that `xpc.load` reads."""
        if (suffix := Path(path).suffix.lower()) in READERS:
            raise InputError(
                f"{suffix} is another tool's format: use export, or name the file .xpc"
            )
        schema, options = self._fitted_schema(), options_to_json(self.get_params())
        learned, synthesis = self._learned(), self._blueprint.to_json()
        write_model(
            SavedModel(self._saved_name(), options, learned, schema, self.circuit_, synthesis), path
        )

    def export(self, path: PathLike) -> None:
        """Write the circuit for another tool, in the format of the suffix."""
        schema, circuit = self._fitted_schema(), self.circuit_
        if circuit.leaves and format_suffix(path) in (".jpc", ".json"):
            warn(
                f"{path} cannot hold Gaussian leaves, so it gets trees over the bins, learned from"
                " the model's own draws; its answers are near the model's, not equal",
                stacklevel=2,
            )
            circuit = learn_binned(circuit, _ordered(schema), self._workers())
        write_foreign(circuit, schema, path)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn asks."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _learn(self, training: Training, schema: Schema, workers: Workers) -> Circuit:
        raise NotImplementedError

    def _wants_leaves(self) -> bool:
        return False

    def _score_lone_row(self, X: Any) -> np.ndarray | None:
        """The short way for a service: one complete row of a binary array. Otherwise None."""
        schema, circuit = self._fitted_schema(), self.circuit_
        if type(X) is not np.ndarray or X.shape != (1, len(schema.input_names)):
            return None
        is_bits = schema.is_binary and schema.names is schema.input_names and X.dtype.kind in "biuf"
        bits = pack_row(X[0]) if is_bits else None
        return None if bits is None else score_one_path(circuit, bits)

    def _score_rows(self, X: Any) -> np.ndarray:
        encoded = self._encode(X)
        scores = log_likelihoods(self.circuit_, encoded.rows, self._workers())
        return scores if encoded.log_offsets is None else scores + encoded.log_offsets

    def _sum_scores(self, chunk: Chunk) -> tuple[float, float]:
        scores = self._score_rows(chunk.data)
        if (weights := _options.row_weights(chunk.weights, len(scores), need_some=False)) is None:
            return scores.sum(), len(scores)
        # A row without weight may be impossible.
        return (weights * np.where(weights > 0, scores, 0)).sum(), weights.sum()

    def _count(self, X: Any, sample_weight: Any, need_some: bool = True) -> np.ndarray:
        table, model = self._chunks(X, sample_weight)
        counts, total = table.fold(model._count_chunk, _add, self._workers(), "Counting")
        _options.check_total_weight(total, need_some)
        if (lost := total - self.circuit_.structure.weight_counted(counts)) > 1e-9 * total:
            warnings.warn(
                f"rows of weight {lost:g} have probability 0 under the model, and are not counted",
                XPCWarning,
                stacklevel=3,
            )
        return counts

    def _count_chunk(self, chunk: Chunk) -> tuple[np.ndarray, float]:
        rows, weights = self._weighted_rows(chunk.data, chunk.weights, need_some=False)
        counts = count_rows(self.circuit_, rows, weights, self._workers())
        return counts, len(rows) if weights is None else weights.sum()

    def _saved_name(self) -> str:
        """The name of the nearest class of ours, for a subclass cannot be loaded."""
        return next(c.__name__ for c in type(self).__mro__ if c.__module__.startswith("xpc."))

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, learn: Callable[[Schema, Training], Circuit]
    ) -> Self:
        """A table too large for memory gives its structure through a sample, then all counts."""
        _options.choice("handle_unknown", self.handle_unknown, ("rare", "missing", "error"))
        table, workers = as_partitioned(X, sample_weight), self._workers()
        seed = getattr(self, "random_state", 0)
        sample, weights, census = survey(table, self.column_types, True, seed, workers)
        sample = as_table(sample).remembering()
        if (scale := importance_scale(self.weight_type, sample, weights)) and weights is not None:
            weights, census = scale * weights, census and census.scaled(scale)
        schema, rows = infer_schema(
            sample,
            weights,
            column_types=self.column_types,
            max_bins=self.max_bins,
            census=census,
            workers=workers,
        )
        all_rows = len(rows) if census is None else census.rows
        if self._wants_leaves() and (schema := with_detail(schema, rows, weights)).has_detail:
            if census is None and len(rows) > SAMPLE_ROWS:  # leaves would not use more
                kept = np.flatnonzero(
                    np.random.default_rng(0).random(len(rows)) < SAMPLE_ROWS / len(rows)
                )
                sample = as_table(take_rows(sample.data, kept)).remembering()
                weights = None if weights is None else weights[kept]
            with gathered_warnings():  # a row without weight may hold an unknown label
                rows = schema.encode(sample, "missing", workers=workers).rows
        count, entities = all_rows if scale else schema.row_count, schema.entities(sample)
        blueprint = learn_blueprint(schema, sample, rows, weights, entities, max(1, round(count)))
        del sample
        _options.check_total_weight(1 if weights is None else weights.sum())
        training = self._training(schema, rows, weights, entities)
        circuit = learn(schema, replace(training, units=training.weights) if scale else training)
        if scale:
            circuit = circuit.rescaled(1 / scale)  # so that later weights add up with these
        if census is not None:
            del rows, training
            circuit = circuit.with_counts(
                copy.copy(self)._adopt(schema, circuit)._count(table, None)
            )
        self._was_given_y, self._blueprint = y is not None, blueprint
        return self._adopt(schema, circuit)

    @staticmethod
    def _training(
        schema: Schema, rows: Rows, weights: np.ndarray | None, entities: Entities | None = None
    ) -> Training:
        columns = schema.all_columns if schema.has_detail else ()
        owners = entities.groupings[0].numbers if entities else None
        training = Training(rows, weights, _ordered(schema), columns, entities=owners)
        if weights is None or weights.all():
            return training
        return training.take(weights > 0, weights[weights > 0])

    def _weighted_rows(
        self, X: Any, sample_weight: Any, need_some: bool = True
    ) -> tuple[Rows, np.ndarray | None]:
        rows = self._encode(X).rows
        return rows, _options.row_weights(sample_weight, len(rows), need_some=need_some)

    def _learned(self) -> dict[str, Any]:
        """What the estimator found out besides its circuit, as JSON for the model file."""
        return {}

    def _restore_learned(self, record: dict[str, Any]) -> None:
        """Check and take back what `_learned` gave."""

    def _adopt(self, schema: Schema, circuit: Circuit) -> Self:
        self._schema, self.circuit_ = schema if circuit.leaves else without_detail(schema), circuit
        record_columns(self, schema.input_names)
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """The options, and a comment on what was learned."""
        options = super().__repr__(N_CHAR_MAX)
        return f"{options}  # {self._summary()}" if hasattr(self, "circuit_") else options

    def _summary(self) -> str:
        kinds = Counter(column["type"] for column in self._schema.describe())
        columns = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        rows = "" if hasattr(self, "_given") else f"{self._rows_learned():,} rows; "
        rules = f"; rules: {len(self.rules_)}" if self.rules_ else ""
        return f"{rows}columns: {columns}; {self.circuit_.n_edges:,} edges{rules}"

    def _validation(self, schema: Schema, X_val: Any) -> Training:
        try:
            sample = sample_rows(as_partitioned(X_val), self._workers())
            rows = schema.encode(sample, self.handle_unknown).rows
        except InputError as error:
            raise InputError(f"in the validation rows: {error}") from error
        return self._training(schema, rows, None)

    def __sklearn_tags__(self) -> Any:
        return accept_any_table(super().__sklearn_tags__())


def _ordered(schema: Schema) -> np.ndarray:
    if schema.is_binary:
        return frozen(np.zeros(len(schema.cardinalities), bool))
    return frozen([column.is_ordered for column in schema.all_columns])


def _add(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    return first[0] + second[0], first[1] + second[1]


def accept_any_table(tags: Any) -> Any:
    """Tell scikit-learn that gaps, text and sparse input are welcome."""
    tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
    return tags


def record_columns(estimator: Any, names: Sequence[Any]) -> None:
    """Set the attributes by which scikit-learn knows the training columns."""
    estimator.n_features_in_ = len(names)
    vars(estimator).pop("feature_names_in_", None)
    if all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, object)
