"""Queries about the rows of a table: posteriors and fills."""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse

from xpc import _options
from xpc.circuit.evaluate import fill_codes, finish, random_keys
from xpc.circuit.leaves.functions import Functions
from xpc.columns.column import Column
from xpc.columns.numeric import NumericColumn
from xpc.errors import InputError, XPCWarning, warn
from xpc.estimators.fitted import Fitted
from xpc.io.values import as_objects
from xpc.kernels.packing import Rows
from xpc.queries.posterior import map_expectations, map_posteriors, posteriors
from xpc.queries.quantiles import Ladder, check_levels

STRATEGIES = ("best", "median", "sample")
DEFAULT_QUANTILES = (0.05, 0.5, 0.95)
# Functions of a column's fine codes, or None for their posterior; and what to make of the result.
Question = tuple[np.ndarray | None, Callable[[np.ndarray], np.ndarray]]


class RowQueries(Fitted):
    """The queries that take a table. With `partial`, columns that it lacks are unobserved."""

    def categories(self, column: Any) -> np.ndarray:
        """A column's values, or its bins, in the order of `marginals` and `predict_proba`."""
        schema = self._fitted_schema()
        return schema.column(schema.index(column)).categories().copy()

    def marginals(self, X: Any, *, partial: bool = False) -> dict[Any, np.ndarray]:
        """For each column, the (rows, categories) posterior given each row's observed cells."""
        schema, rows = self._fitted_schema(), self._reading(partial)._encode(X).rows
        if schema.is_binary:
            found, scores = posteriors(self.circuit_, rows, self._workers())
            require_possible_rows(scores)
            pairs = found.reshape(-1, 2, len(rows)).swapaxes(1, 2)
            return dict(zip(schema.names, pairs, strict=True))
        shares, scores = self._posteriors(rows, range(len(schema.names)))
        require_possible_rows(scores)
        return dict(zip(schema.names, shares, strict=True))

    def predict_proba(self, X: Any, target: Any = None, *, partial: bool = False) -> np.ndarray:
        """The posterior of column `target` (by default the last), whatever `X` holds there.

        A row whose other cells are impossible gets NaN, with a warning.
        """
        schema = self._fitted_schema()
        # scikit-learn's checks call this without a target. On sparse input they then take the
        # model for a classifier, unless it refuses.
        if target is None and scipy.sparse.issparse(X):
            raise InputError("with sparse X, predict_proba needs a target column")
        # Pipelines hand y to every step, so only here is it plain that it was meant as a target.
        if target is None and self._was_given_y:
            warn(
                f"fit did not use y, so these are the probabilities of X's column"
                f" {schema.names[-1]!r}. To predict y, use xpc.CircuitClassifier.",
                stacklevel=2,
            )
        j = len(schema.names) - 1 if target is None else schema.index(target)
        (found,), scores = self._posteriors(self._reading(partial)._encode(X, hide=j).rows, [j])
        if len(impossible := np.flatnonzero(scores == -np.inf)):
            message = f"{len(impossible):,} rows are impossible, the first at {impossible[0]}"
            warnings.warn(f"{message}; their posteriors are NaN", XPCWarning, stacklevel=2)
            found[impossible] = np.nan
        return found

    def predict_quantiles(
        self, X: Any, target: Any, quantiles: Any = DEFAULT_QUANTILES, *, partial: bool = False
    ) -> Any:
        """The (rows, quantiles) values of `target` given each row, whatever `X` holds there."""
        schema, levels = self._fitted_schema(), check_levels(quantiles)
        j = schema.index(target)
        ladder = Ladder(schema.fine.column(j))
        found = self._answers(
            self._reading(partial)._encode(X, hide=j).rows,
            {j: (None, lambda shares: ladder.quantiles(ladder.below(shares), levels))},
        )[j]
        zone = schema.column(j).zone
        return as_objects(found.ravel(), zone).reshape(found.shape) if zone else found

    def _predict(self, X: Any, target: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """The target's mean; or its likeliest value, with the probability of that."""
        j = self._fitted_schema().index(target)
        column, rows = self._schema.fine.column(j), self._encode(X, hide=j).rows
        if isinstance(column, NumericColumn):
            means = self._answers(rows, {j: _fill(column, "best")})[j]
            return as_objects(means, column.zone) if column.zone else means, None

        def likeliest(shares: np.ndarray) -> np.ndarray:
            return np.column_stack([(own := column.expand(shares)).argmax(axis=1), own.max(axis=1)])

        places, chances = self._answers(rows, {j: (None, likeliest)})[j].T
        return column.categories()[places.astype(int)], chances.round(6)

    def _reading(self, partial: bool) -> Self:
        """This model, or one that lets a frame lack columns."""
        if not _options.switch("partial", partial):
            return self
        model = copy.copy(self)
        model._schema = replace(self._fitted_schema(), is_lenient=True)
        return model

    def impute(
        self, X: Any, strategy: str = "best", random_state: Any = None, *, partial: bool = False
    ) -> Any:
        """A copy of `X` with its missing cells filled.

        "best" takes each cell's posterior mode, or its mean if it is numeric. "median" takes the
        median where values have an order. "sample" draws a row's cells together.
        """
        _options.choice("strategy", strategy, STRATEGIES)
        table, model = self._reading(partial)._chunks(X)
        rng, workers = _options.generator(random_state), self._workers()

        def fill(chunk: Any, state: Any = None) -> Any:
            return model._impute(chunk.data, strategy, state)

        if strategy == "sample":
            return table.map_draws(fill, rng, workers)
        return table.map_rows(fill, workers)

    def _posteriors(
        self, rows: Rows, columns: Sequence[int]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The (rows, categories) posterior of each of these columns, and the rows' scores."""
        fine, asked = self._schema.fine, {}
        for j in columns:
            is_binned = (nesting := self.circuit_.nesting(j)).steps > 0
            asked[j] = Functions.of_codes(nesting) if is_binned else Functions(nesting)

        def expand(_: slice, found: dict[int, np.ndarray], scores: np.ndarray) -> list[np.ndarray]:
            return [*(fine.column(j).expand(found[j]) for j in columns), scores]

        parts = map_expectations(self.circuit_, rows, asked, expand, self._workers())
        *found, scores = map(np.concatenate, zip(*parts, strict=True))
        return found, scores

    def _impute(self, X: Any, strategy: str, random_state: Any) -> Any:
        schema, rng = self._schema.fine, _options.generator(random_state)
        rows, positions = self._incomplete(X)
        if not len(rows):
            return schema.fill(X, positions, {})
        if strategy != "sample":
            return schema.fill(X, positions, self._best_values(rows, positions, strategy))
        codes, scores = fill_codes(
            self.circuit_, rows, random_keys(rng, len(rows)), self._workers()
        )
        require_possible_rows(scores, positions)
        if schema.is_binary:
            return schema.fill(X, positions, codes)
        values = {j: schema.column(j).draw(codes[:, j], rng) for j in rows.columns_with_gaps()}
        return schema.fill(X, positions, values)

    def _incomplete(self, X: Any) -> tuple[Rows, np.ndarray]:
        rows = self._encode(X).rows
        positions = np.flatnonzero(rows.incomplete())
        return rows.take(positions), positions

    def _best_values(self, rows: Rows, positions: np.ndarray, strategy: str) -> Any:
        schema = self._schema
        if schema.is_binary:
            codes = np.empty((len(rows), len(schema.names)), np.int16)

            def choose_bits(block: slice, found: np.ndarray, scores: np.ndarray) -> None:
                require_possible_rows(scores, positions[block])
                codes[block] = (found[1::2] > found[::2]).T

            finish(map_posteriors(self.circuit_, rows, choose_bits, self._workers()))
            return codes
        columns = rows.columns_with_gaps()
        return self._answers(
            rows, {j: _fill(schema.fine.column(j), strategy) for j in columns}, positions
        )

    def _answers(
        self, rows: Rows, questions: dict[int, Question], positions: np.ndarray | None = None
    ) -> dict[int, np.ndarray]:
        """By column, the answer for each row. `positions` name the rows in an error."""
        asked = {j: Functions(self.circuit_.nesting(j), own) for j, (own, _) in questions.items()}
        named = np.arange(len(rows)) if positions is None else positions

        def answer(
            block: slice, found: dict[int, np.ndarray], scores: np.ndarray
        ) -> list[np.ndarray]:
            require_possible_rows(scores, named[block])
            return [read(found[j]) for j, (_, read) in questions.items()]

        parts = map_expectations(self.circuit_, rows, asked, answer, self._workers())
        return dict(zip(questions, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _fill(column: Column, strategy: str) -> Question:
    if strategy == "median" and column.is_ordered:
        ladder = Ladder(column)
        return None, lambda shares: ladder.quantiles(ladder.below(shares), np.array([0.5]))[:, 0]
    if not isinstance(column, NumericColumn):
        return None, column.best
    # Positions count from a middle one, so that the error is relative to the spread.
    middle = np.median(column.bins.centres)
    return (column.centres - middle)[:, None], lambda means: column.nearest(means[:, 0] + middle)


def require_possible_rows(scores: np.ndarray, positions: np.ndarray | None = None) -> None:
    """Refuse rows that the model rules out."""
    if scores.min() == -np.inf:
        row = np.argmin(scores) if positions is None else positions[np.argmin(scores)]
        raise InputError(f"row {row} is impossible: it has probability 0 under the model")
