"""The outlier detector."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OutlierMixin, clone

from xpc._runtime import checks
from xpc._runtime.files import PathLike
from xpc._runtime.parallel import SERIAL, one_blas_thread
from xpc.errors import gathered_warnings
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel, record_columns
from xpc.estimators.pipeline import Wrapper
from xpc.estimators.queries import model_of
from xpc.formats.model_file import SavedModel, write_model
from xpc.formats.stored_options import options_to_json
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.partitioned import Partitioned, score_in_blocks
from xpc.io.sources import as_partitioned
from xpc.io.subsets import take_rows
from xpc.model.scores import score_samples
from xpc.model.survey import sample_rows
from xpc.model.table_model import TableModel
from xpc.outliers.audited import AuditedRows
from xpc.outliers.explanation import explain
from xpc.outliers.learning import FOR_LONG_TABLES, LONG_TABLE, SCALE_ROWS, DetectorLearner
from xpc.outliers.strangeness import Detector
from xpc.schema import stored
from xpc.schema.inference import declared_types
from xpc.schema.strays import columns_with_words, without_words

_MOST_ROWS, _MOST_CELLS = 50_000, 2e7  # to learn from
_BLOCK = 50_000  # rows


class CircuitOutlierDetector(OutlierMixin, Wrapper):
    """Flags rows that lie far from the others, or that hold a cell which does not fit.

    A table of over 100,000 rows gets a smaller detector, which scores faster.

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
    _by_density: bool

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
        share, table = self._share(), _some_rows(source := as_partitioned(X), estimator, rng)
        is_long = source.measure() > LONG_TABLE
        if is_long and isinstance(estimator, AutoCircuit) and estimator.effort == "fast":
            learn = estimator._circuit_learner(effort=FOR_LONG_TABLES)
        else:
            learn = estimator._circuit_learner()
        types = declared_types(table, getattr(estimator, "column_types", None))
        undeclared = (at for at in range(table.shape[1]) if types.get(at, "numeric") == "numeric")
        readable = without_words(table, columns_with_words(table, undeclared))[0]
        learner = DetectorLearner(table, learn, is_long, rng, estimator._workers())
        detector = learner.detector(estimator._fit(readable, None, None, learner)._fitted())
        by_density = not isinstance(estimator, AutoCircuit)
        self._adopt(estimator, detector, -detector.cutoff, by_density)
        if self._by_density:
            low, middle = np.quantile(scores := _densities(detector.model, readable), [0.25, 0.5])
            self.offset_ = float(middle - 7 * (middle - low) - 1)
        if share is not None:
            some = learner.audited.take(learner.order[:SCALE_ROWS]) if is_long else learner.audited
            scores = scores if self._by_density else -detector.strangeness(some)
            self.offset_ = float(np.quantile(scores, share))
        return self

    @classmethod
    def from_model(cls, model: CircuitModel, *, random_state: Any = None) -> Self:
        """A fitted detector around a fitted model, whose draws show what is usual."""
        detector = Detector.of_model(model_of(model, "model"), checks.generator(random_state))
        found = cls(clone(model), contamination="auto", random_state=random_state)
        return found._adopt(copy.copy(model), detector, -detector.cutoff, False)

    def _share(self) -> float | None:
        if isinstance(self.contamination, str) and self.contamination == "auto":
            return None
        return checks.number("contamination, if not 'auto',", self.contamination, 0, 0.5)

    def _adopt(
        self, estimator: CircuitModel, detector: Detector, offset: float, by_density: bool
    ) -> Self:
        self.estimator_, self.offset_ = estimator, offset
        self._detector = replace(detector, model=estimator._model)
        self._by_density = by_density
        record_columns(self, detector.model.schema.input_names)
        return self

    def save(self, path: PathLike) -> None:
        """Write the detector, atomically, to a file that `xpc.load` reads."""
        saved = self._learner()._saved()
        options = {"contamination": self.contamination, "random_state": self.random_state}
        record = options_to_json(options) | {"offset": self.offset_}
        record |= {"is_default": self.estimator is None, "by_density": self._by_density}
        write_model(replace(saved, detector=record, arrays=self._detector.to_arrays()), path)

    @classmethod
    def _restored(cls, estimator: CircuitModel, saved: SavedModel) -> Self:
        record, detector = saved.detector or {}, Detector.from_arrays(saved.model, saved.arrays)
        found = cls(
            None if stored.field(record, "is_default", bool) else clone(estimator),
            contamination=stored.field(record, "contamination", float, int, str),
            random_state=stored.field(record, "random_state", int, list, type(None)),
        )
        offset, by_density = stored.field(record, "offset", float), record.get("by_density")
        return found._adopt(estimator, detector, offset, by_density is True)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's score: the lower, the stranger.

        The median training row has 0, and about one in a hundred has less than -1. With another
        learner than `AutoCircuit` it is the log-density, with a spike as a narrow bin.
        """
        table, model = self._learner()._fitted().chunks(X)
        is_long = table.is_in_memory and table.measure() > LONG_TABLE
        model = replace(model, workers=SERIAL) if is_long else model
        detector, workers = replace(self._detector, model=model), self._learner()._workers()

        def score(chunk: Any) -> np.ndarray:
            if self._by_density:
                return _densities(model, chunk.data)
            return -detector.strangeness(AuditedRows.of(chunk.data, model))

        if not is_long:
            return table.map_numbers(score, workers)
        # Points in space take many times the room of their rows.
        with one_blas_thread():  # or the blocks' own limits would undo each other
            return table.map_numbers(partial(score_in_blocks, score, _BLOCK, workers), workers)

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's score above the threshold; negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any, *, every_row: bool = False) -> pd.DataFrame:
        """A frame with a row for each strange cell, strangest first within each row of `X`.

        It has the cell's `row` (a position), `column`, `value` and `surprise` in nats, and what
        the rest of its row leads one to expect: the median or likeliest label as `expected`, and
        the 5% to 95% range as `low` and `high`. An outlier has at least its strangest cell, unless
        each is just what is expected. With `every_row`, so has any other row.
        """
        model = self._learner()._fitted()
        detector, audited = replace(self._detector, model=model), AuditedRows.of(X, model)
        with gathered_warnings():
            scores = _densities(model, X) if self._by_density else -detector.strangeness(audited)
        return explain(detector, X, audited, (scores < self.offset_) | bool(every_row))


def _some_rows(source: Partitioned, model: CircuitModel, rng: np.random.Generator) -> Table:
    X = sample_rows(source, model._workers())
    count, width = as_table(X).shape
    most = int(min(_MOST_ROWS, _MOST_CELLS / width))
    X = X if count <= most else take_rows(X, np.sort(rng.choice(count, most, False)))
    return as_table(X).remembering(np.inf)


def _densities(model: TableModel, X: Any) -> np.ndarray:
    """A point mass beside densities would rank rows by the units of their columns."""
    scores, schema = score_samples(model, X), model.learned
    columns = range(0 if schema.is_binary else len(schema.names))
    heights = {j: spikes for j in columns if (spikes := schema.column(j).spike_heights()).any()}
    if heights:
        with gathered_warnings():
            codes = model.encode(X).rows.codes()
        scores += sum(np.append(spikes, 0)[codes[:, j]] for j, spikes in heights.items())
    return scores
