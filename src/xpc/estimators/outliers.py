"""The outlier detector."""

import copy
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OutlierMixin

from xpc._runtime import checks
from xpc.circuit.evaluate import log_likelihoods
from xpc.errors import XPCWarning, gathered_warnings
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel, record_columns
from xpc.estimators.pipeline import Wrapper
from xpc.estimators.xpcs import ChowLiuTree
from xpc.io.frames import as_table
from xpc.io.sources import as_partitioned
from xpc.io.subsets import take_rows
from xpc.io.values import as_objects
from xpc.learn.auto import EFFORTS, learn_auto
from xpc.learn.base_tree import learn_independent
from xpc.model import predictions
from xpc.model.learning import training_of
from xpc.model.scores import score_samples
from xpc.model.survey import sample_rows
from xpc.model.table_model import TableModel
from xpc.outliers.remoteness import Remoteness
from xpc.outliers.strangeness import StrangenessScale, points_of
from xpc.outliers.surprises import AuditedRows
from xpc.schema.detail import with_detail

_MOST_ROWS, _MOST_CELLS = 100_000, 2e7  # to learn from
# The shares of the rows that the circuit is kept from learning, and their weight.
_REMOTEST, _MOST_SURPRISING, _SET_ASIDE = 0.01, 0.01, 1e-3
_FIRST_LOOK, _ROWS_TO_HALVE = EFFORTS["fast"]._replace(rounds=0), 200
_STRANGE_NATS = 7.0


class CircuitOutlierDetector(OutlierMixin, Wrapper):
    """Flags rows that lie far from the others, or that hold a cell which does not fit.

    Parameters
    ----------
    estimator : an xpc learner, optional
        By default `AutoCircuit(effort="fast")`, which judges the cells. With a learner of another
        class, rows are ranked by its log-density alone.
    contamination : float or "auto"
        The share of the training rows that lie below the threshold `offset_`; at most 0.5.
        "auto" puts the threshold where rows stand apart from the bulk.
    random_state
        As for `CircuitImputer`.
    """

    _default_effort = "fast"

    def __init__(
        self,
        estimator: CircuitModel | None = None,
        *,
        contamination: float | str = 0.05,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.contamination = estimator, contamination
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the table, and the threshold."""
        estimator, rng = self._new_estimator(), checks.generator(self.random_state)
        self._by_density, share = not isinstance(estimator, AutoCircuit), self._share()
        X = _some_rows(X, estimator, rng)
        # A flexible model would learn the outliers too, so they are set aside first.
        options = estimator.get_params()
        shared = {
            name: options[name] for name in options.keys() & {"column_types", "max_bins", "n_jobs"}
        }
        with warnings.catch_warnings(action="ignore", category=XPCWarning):
            tree = ChowLiuTree(alpha=1, **shared).fit(X)
            if self._by_density:
                is_aside = _is_top(-_comparable_scores(tree._fitted(), X), share or _REMOTEST)
            else:
                points = points_of(first := tree._fitted(), X, AuditedRows.of(X, first))
                is_aside = _is_top(
                    Remoteness(first.schema, points, rng).distances(points), _REMOTEST
                )
                is_aside |= _is_top(_held_out_surprises(X, first, rng), _MOST_SURPRISING)
        # A slight weight keeps their categories known.
        estimator.fit(X, sample_weight=np.where(is_aside, _SET_ASIDE, 1))
        return self._calibrate(estimator, X, rng)

    def _fit_around(self, model: CircuitModel, X: Any) -> Self:
        """Take a fitted model as it is, and learn only what is usual in X."""
        self._by_density, rng = False, checks.generator(self.random_state)
        return self._calibrate(model, _some_rows(X, model, rng), rng)

    def _share(self) -> float | None:
        if isinstance(self.contamination, str) and self.contamination == "auto":
            return None
        return checks.number("contamination, if not 'auto',", self.contamination, 0, 0.5)

    def _calibrate(self, model: CircuitModel, X: Any, rng: np.random.Generator) -> Self:
        self.estimator_ = model
        record_columns(self, model._model.schema.input_names)
        quiet = copy.copy(model).set_params(verbose=False)._fitted()
        self._scale = StrangenessScale(model._fitted(), X, rng)
        scores, self.offset_ = -self._scale.of_training, -float(self._scale.cutoff)
        if self._by_density:
            low, middle = np.quantile(scores := _comparable_scores(quiet, X), [0.25, 0.5])
            self.offset_ = float(middle - 7 * (middle - low) - 1)
        if (share := self._share()) is not None:
            self.offset_ = float(np.quantile(scores, share))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's score: the lower, the stranger.

        The median training row has 0, and about one in a hundred has less than -1. With another
        learner than `AutoCircuit` it is the log-density, with a spike as a narrow bin.
        """
        table, model = self._learner()._fitted().chunks(X)

        def score(chunk: Any) -> np.ndarray:
            if self._by_density:
                return _comparable_scores(model, chunk.data)
            return -self._scale.strangeness(chunk.data, AuditedRows.of(chunk.data, model))

        return table.map_numbers(score, self._learner()._workers())

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's score above the threshold; negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any) -> pd.DataFrame:
        """A frame with a row for each strange cell, strangest first within each row of `X`.

        It has the cell's `row` (a position), `column`, `value` and `surprise` in nats, and what
        the rest of its row leads one to expect: the median or likeliest label as `expected`, and
        the 5% to 95% range as `low` and `high`. An outlier has at least its strangest cell.
        """
        return self._explain(X, everywhere=False)

    def _explain(self, X: Any, everywhere: bool) -> pd.DataFrame:
        model = self._learner()._fitted()
        scale, table = self._scale, as_table(X)
        audited = AuditedRows.of(X, model)
        with gathered_warnings():
            is_outlier = np.ones(len(audited.rows), bool) if everywhere else self.predict(X) < 0
        rows = np.flatnonzero(is_outlier | scale.suspects(audited))
        surprises = scale.surprises.of_cells(audited.take(rows), scale.workers)
        is_worst = (surprises == surprises.max(axis=1, keepdims=True)) & (surprises > 0)
        at, columns = np.nonzero((surprises >= _STRANGE_NATS) | (is_worst & is_outlier[rows, None]))
        order = np.lexsort([-surprises[at, columns], at])
        at, columns = at[order], columns[order]
        values, sources = np.full((4, len(at)), None), model.schema.sources(table)
        for j in np.unique(columns).tolist():
            in_column, column = columns == j, model.schema.column(j)
            chosen = take_rows(table.data, rows[at[in_column]])
            cells = as_table(chosen).factorised(sources[j])
            values[0, in_column] = as_objects(cells.distinct, cells.zone)[cells.index]
            with gathered_warnings():
                values[1 : 4 if column.is_ordered else 2, in_column] = _expected(model, chosen, j)
        names = np.fromiter(model.schema.names, object)[columns]
        found = {
            "row": rows[at],
            "column": names,
            "value": values[0],
            "surprise": surprises[at, columns],
        }
        return pd.DataFrame(found | dict(zip(["expected", "low", "high"], values[1:], strict=True)))


def _is_top(scores: np.ndarray, share: float) -> np.ndarray:
    return scores > np.quantile(scores, 1 - share)


def _held_out_surprises(X: Any, tree: TableModel, rng: np.random.Generator) -> np.ndarray:
    """How much less likely each row is than its cells apart, under a model of the other half."""
    schema, workers = with_detail(tree.learned, tree.encode(X).rows, None), tree.workers
    rows = tree.rules.with_learned(schema).encode(X, "missing", workers).rows
    found, halves = np.zeros(len(rows)), np.array_split(rng.permutation(len(rows)), 2)
    for held_out, other in (halves, halves[::-1]) if len(rows) >= _ROWS_TO_HALVE else ():
        training = training_of(schema, rows.take(other), None)
        circuit = learn_auto(training, None, _FIRST_LOOK, rng, workers.quiet())[0]
        apart = learn_independent(training).circuit(schema.cardinalities)
        found[held_out] = np.subtract(
            *(log_likelihoods(c, rows.take(held_out), workers) for c in (apart, circuit))
        )
    return found


def _expected(model: TableModel, X: Any, j: int) -> np.ndarray:
    """The median, low and high of a column given each row, or only its likeliest label."""
    rules, column = model.rules, model.schema.column(j)
    # What is computed from the cell would only give it back.
    masked = tuple(k for k in rules.computing if k != j and j in rules.sources([k]))
    model = replace(model, masked=masked)
    if not column.is_ordered:
        return column.categories()[predictions.probabilities(model, X, j).argmax(axis=1)][None]
    found = predictions.quantiles(model, X, j, (0.5, 0.05, 0.95)).T
    return found if column.zone else as_objects(found.ravel(), None).reshape(found.shape)


def _some_rows(X: Any, model: CircuitModel, rng: np.random.Generator) -> Any:
    X = sample_rows(as_partitioned(X), model._workers())
    count, width = as_table(X).shape
    most = int(min(_MOST_ROWS, _MOST_CELLS / width))
    return X if count <= most else take_rows(X, np.sort(rng.choice(count, most, False)))


def _comparable_scores(model: TableModel, X: Any) -> np.ndarray:
    """A point mass beside densities would rank rows by the units of their columns."""
    scores, schema = score_samples(model, X), model.learned
    columns = range(0 if schema.is_binary else len(schema.names))
    heights = {j: spikes for j in columns if (spikes := schema.column(j).spike_heights()).any()}
    if heights:
        with warnings.catch_warnings(action="ignore", category=XPCWarning):
            codes = model.encode(X).rows.codes()
        scores += sum(np.append(spikes, 0)[codes[:, j]] for j, spikes in heights.items())
    return scores
