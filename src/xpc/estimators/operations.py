"""The most likely values of missing cells."""

from typing import Any

import numpy as np

from xpc import _options
from xpc.circuit.evaluate import fill_codes
from xpc.errors import NotTractableError
from xpc.estimators.row_queries import RowQueries, require_possible_rows
from xpc.kernels.packing import frozen
from xpc.kernels.passes import NO_FACTORS


class Operations(RowQueries):
    """The exact operations that need a structural property."""

    def most_likely(self, X: Any, approximate: bool = False) -> Any:
        """A copy of `X` with each row's missing cells at their jointly most likely values.

        This is exact on a deterministic circuit. On others, `approximate=True` gives the values
        along the single likeliest path, which may be less likely than the best.
        """
        table, model = self._chunks(X)
        if not _options.switch("approximate", approximate) and not self.circuit_.is_deterministic:
            raise NotTractableError(
                "most_likely is exact only on a deterministic circuit: fit XPC with "
                "deterministic=True or ChowLiuTree, or pass approximate=True"
            )
        return table.map_rows(lambda chunk: model._most_likely(chunk.data), self._workers())

    def _most_likely(self, X: Any) -> Any:
        schema = self._schema
        rows, positions = self._incomplete(X)
        if not len(rows):
            return schema.fill(X, positions, {})
        modes = (
            [] if schema.is_binary else [schema.column(j).modes() for j in range(len(schema.names))]
        )
        # A code is as likely as its likeliest value.
        peaks = [np.exp(np.maximum(logs - logs.max(), -300)) for _, logs in modes]
        factors = frozen(np.concatenate(peaks)[None]) if peaks else NO_FACTORS
        codes, scores = fill_codes(self.circuit_, rows, None, self._workers(), factors)
        require_possible_rows(scores, positions)
        if schema.is_binary:
            return schema.fill(X, positions, codes)
        return schema.fill(
            X, positions, {j: modes[j][0][codes[:, j]] for j in rows.columns_with_gaps()}
        )
