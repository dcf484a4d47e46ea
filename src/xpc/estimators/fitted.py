"""What every query needs of a fitted model."""

import copy
from typing import Any, Self

from sklearn import exceptions

from xpc import _options
from xpc._parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.columns.schema import Encoded, Schema
from xpc.errors import InputError, XPCError
from xpc.io.partitioned import Partitioned
from xpc.io.sources import as_partitioned


class NotFittedError(XPCError, exceptions.NotFittedError):
    """The estimator has not been fitted."""

    @classmethod
    def of(cls, estimator: object) -> "NotFittedError":
        """The error for this estimator."""
        return cls(f"this {type(estimator).__name__} is not fitted yet; call fit first")


class Fitted:
    """A circuit, and the schema that leads from a table to its codes."""

    handle_unknown: str
    n_jobs: int | None
    verbose: bool
    circuit_: Circuit
    _schema: Schema
    _was_given_y = False

    def _fitted_schema(self) -> Schema:
        if not hasattr(self, "circuit_"):
            raise NotFittedError.of(self)
        return self._schema

    def _encode(self, X: Any, hide: int | None = None) -> Encoded:
        schema = self._fitted_schema()
        encoded = schema.encode(X, self.handle_unknown, hide=hide, workers=self._workers())
        if len(encoded.rows) == 0:
            raise InputError("X has no rows")
        return encoded

    def _chunks(self, X: Any, sample_weight: Any = None) -> tuple[Partitioned, Self]:
        """The rows as chunks, and the model that a step over them is to use."""
        self._fitted_schema()
        table = as_partitioned(X, sample_weight)
        if table.is_in_memory:
            return table, self
        # Steps run side by side, and perhaps after this model has changed.
        model = copy.copy(self)
        model.n_jobs, model.verbose = table.threads_per_step(self._workers()), False
        return table, model

    def _workers(self) -> Workers:
        return _options.workers(self.n_jobs, self.verbose)
