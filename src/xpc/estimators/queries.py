"""The questions that a fitted estimator answers. Each is one job of its `TableModel`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import exceptions

from xpc._runtime import checks
from xpc.circuit.circuit import Circuit
from xpc.errors import InputError, XPCError, warn
from xpc.io.frames import is_sparse
from xpc.model import draws, events, fills, predictions, scores, synthesis
from xpc.model.predictions import DEFAULT_QUANTILES
from xpc.model.table_model import TableModel


class NotFittedError(XPCError, exceptions.NotFittedError):
    """The estimator has not been fitted."""

    @classmethod
    def of(cls, estimator: object) -> "NotFittedError":
        """The error for this estimator."""
        return cls(f"this {type(estimator).__name__} is not fitted yet; call fit first")


class Queries:
    """An event is a dict of columns to a value or a list of values, an expression on `xpc.col`, or
    text such as "age > 40 and sex == 'Male'". With `partial`, columns that X lacks are unobserved.
    """

    handle_unknown: str
    n_jobs: int | None
    verbose: bool
    _model: TableModel
    _was_given_y = False

    def _fitted(self, partial: bool = False) -> TableModel:
        """The model, set to work as the options say."""
        if not hasattr(self, "_model"):
            raise NotFittedError.of(self)
        workers = checks.workers(self.n_jobs, self.verbose)
        partial = checks.switch("partial", partial)
        return replace(
            self._model, handle_unknown=self.handle_unknown, workers=workers, is_partial=partial
        )

    @property
    def circuit_(self) -> Circuit:
        """The circuit, over the columns that no rule computes."""
        return self._fitted().circuit

    @property
    def rules_(self) -> list[str]:
        """The relations that held in training, such as "start <= stop". Every job keeps them."""
        return self._fitted().rules.texts()

    def score_samples(self, X: Any, *, partial: bool = False) -> np.ndarray:
        """Each row's natural log-probability, or log-density. Missing cells are summed out."""
        is_plain = partial is False and hasattr(self, "_model")
        lone = scores.score_lone_row(self._model, X) if is_plain else None
        return scores.score_samples(self._fitted(partial), X) if lone is None else lone

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`, in which a row of weight w counts as w rows."""
        return scores.mean_score(self._fitted(), X, sample_weight)

    def categories(self, column: Any) -> np.ndarray:
        """A column's values, or its bins, in the order of `marginals` and `predict_proba`."""
        schema = self._fitted().schema
        return schema.column(schema.index(column)).categories().copy()

    def marginals(self, X: Any, *, partial: bool = False) -> dict[Any, np.ndarray]:
        """For each column, the (rows, categories) posterior given each row's observed cells."""
        return predictions.marginals(self._fitted(partial), X)

    def predict_proba(self, X: Any, target: Any = None, *, partial: bool = False) -> np.ndarray:
        """The posterior of column `target` (by default the last), whatever `X` holds there.

        A row whose other cells are impossible gets NaN, with a warning.
        """
        model = self._fitted(partial)
        # scikit-learn's checks call this without a target. On sparse input they then take the
        # model for a classifier, unless it refuses.
        if target is None and is_sparse(X):
            raise InputError("with sparse X, predict_proba needs a target column")
        # Pipelines hand y to every step, so only here is it plain that it was meant as a target.
        if target is None and self._was_given_y:
            warn(
                f"fit did not use y, so these are the probabilities of X's column"
                f" {model.schema.names[-1]!r}. To predict y, use xpc.CircuitClassifier.",
                stacklevel=2,
            )
        j = len(model.schema.names) - 1 if target is None else model.schema.index(target)
        return predictions.probabilities(model, X, j)

    def predict_quantiles(
        self, X: Any, target: Any, quantiles: Any = DEFAULT_QUANTILES, *, partial: bool = False
    ) -> Any:
        """The (rows, quantiles) values of `target` given each row, whatever `X` holds there."""
        model = self._fitted(partial)
        return predictions.quantiles(model, X, model.schema.index(target), quantiles)

    def impute(
        self,
        X: Any,
        strategy: str = "best",
        random_state: Any = None,
        *,
        partial: bool = False,
        everywhere: bool = False,
    ) -> Any:
        """A copy of `X` with its missing cells filled.

        "best" takes each cell's posterior mode, or its mean if it is numeric. "median" takes the
        median where values have an order. "sample" draws a row's cells together. A cell that does
        not apply to its row stays empty, with a warning, unless `everywhere` is set.
        """
        return fills.impute(self._fitted(partial), X, strategy, random_state, everywhere)

    def most_likely(self, X: Any, approximate: bool = False, *, columns: Any = None) -> Any:
        """A copy of `X` with each row's missing cells at their jointly most likely values.

        This is exact on a deterministic circuit. On others, `approximate=True` gives the values
        along the single likeliest path, which may be less likely than the best.

        With `columns`, only the cells of these are filled, and the others are summed out and left
        as they are (marginal MAP). That is exact on any circuit, by a search that has a limit.
        """
        return fills.most_likely(self._fitted(), X, approximate, columns)

    def sample(self, n_samples: int = 1, given: Any = None, random_state: Any = None) -> Any:
        """Draw rows, given an event, in the form of the training table."""
        return draws.sample(self._fitted(), n_samples, given, random_state)

    def synthesize(
        self,
        n_samples: int | None = None,
        *,
        given: Any = None,
        rules: bool = True,
        random_state: Any = None,
    ) -> Any:
        """A table that can stand in for the training one, by default with as many rows.

        Unlike `sample`, it has every column, and missing values. Identifiers get stand-ins, free
        text comes back empty, and no label or extreme number is shown that fewer than five
        entities hold. The event `given` holds in every row; with `rules=False`, even against them.
        """
        return synthesis.synthesize(self._fitted(), n_samples, given, rules, random_state)

    def log_probability(self, event: Any, given: Any = None) -> float:
        """The natural log of `probability`."""
        return events.log_probability(self._fitted(), event, given)

    def probability(self, event: Any, given: Any = None) -> float:
        """The probability of an event, given another."""
        return math.exp(events.log_probability(self._fitted(), event, given))

    def support(self, given: Any) -> float:
        """About how many training rows meet a condition. A single number stands for its bin.

        An answer with under one row behind it is a guess, and comes with a warning.
        """
        return events.support(self._fitted(), given)

    def expectation(self, column: Any, given: Any = None, *, by: Any = None) -> Any:
        """The mean of a column of numbers or dates, given an event.

        With `by`, a column or a list of them, it is a series with an entry for each group.
        """
        return events.expectation(self._fitted(), column, given, by)

    def distribution(self, column: Any, given: Any = None, *, by: Any = None) -> Any:
        """The probability of each of a column's values or bins, given an event, as a series.

        With `by`, a column or a list of them, it is a frame with a row for each group.
        """
        return events.distribution(self._fitted(), column, given, by)

    def mutual_information(self, a: Any, b: Any, given: Any = None) -> float:
        """The mutual information of two columns in nats, given an event."""
        return events.mutual_information(self._fitted(), a, b, given)

    def entropy(self) -> float:
        """The entropy in nats; differential for continuous columns. Needs determinism."""
        return events.entropy(self._fitted())

    def kl_divergence(self, other: "Queries") -> float:
        """KL(self || other) in nats. Needs determinism, and one structure or one vtree."""
        return events.kl_divergence(self._fitted(), model_of(other, "other"))


def model_of(estimator: Any, name: str = "model") -> TableModel:
    """The model of an argument that must be a fitted estimator."""
    if not isinstance(estimator, Queries):
        raise InputError(f"{name} must be a fitted xpc model, not {type(estimator).__name__}")
    return estimator._fitted()
