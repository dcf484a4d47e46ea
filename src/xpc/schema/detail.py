"""Giving a schema the fine codes that leaves need."""

from dataclasses import replace

import numpy as np
import scipy

from xpc._runtime.parallel import one_blas_thread
from xpc.kernels.rows.packing import Rows
from xpc.schema.lattice import find_lattice
from xpc.schema.numeric import NumericColumn
from xpc.schema.schema import Schema

_ROWS_TO_RELATE = 100_000
# Wider tables would spend their memory on steps.
MAX_LATTICES = 1000


def with_detail(schema: Schema, rows: Rows, weights: np.ndarray | None) -> Schema:
    """The schema with lattices, if it has numbers that suit one, or labels that share a code."""
    columns = list(schema.columns or ())
    numeric = [j for j, column in enumerate(columns) if isinstance(column, NumericColumn)]
    if len(numeric) > MAX_LATTICES:
        return schema
    codes = rows.codes().T[numeric] + 1 if numeric else np.empty((0, 0), np.int16)
    if weights is not None and weights.sum() < len(weights):
        weights = weights / weights.mean()
    tallies = [
        np.bincount(column, weights, schema.cardinalities[j] + 1)[1:] + 1e-6
        for j, column in zip(numeric, codes, strict=True)
    ]
    with one_blas_thread():
        gains = _gains_from_others(codes, tallies, weights) if numeric else ()
    for j, tally, gain in zip(numeric, tallies, gains, strict=True):
        column = columns[j]
        assert isinstance(column, NumericColumn)
        lattice = find_lattice(column.bins, column.weights, tally, gain)
        if (column := replace(column, lattice=lattice)).is_nested:
            columns[j] = column
    is_finer = any(column.fine is not column for column in columns)
    return replace(schema, columns=tuple(columns), has_detail=True) if is_finer else schema


def _gains_from_others(
    codes: np.ndarray, tallies: list[np.ndarray], weights: np.ndarray | None
) -> np.ndarray:
    """The nats that the other numbers tell of each, linearly in normal scores."""
    some = slice(None, None, 1 + codes.shape[1] // _ROWS_TO_RELATE)
    levels = [scipy.special.ndtri((np.cumsum(t) - t / 2) / t.sum()) for t in tallies]
    scores = np.array([np.append(0, z)[c[some]] for z, c in zip(levels, codes, strict=True)])
    shares = np.ones(scores.shape[1]) if weights is None else weights[some]
    moments = (scores * shares) @ scores.T / max(shares.sum(), 1e-300) + 1e-3 * np.eye(len(scores))
    return np.log(np.diag(moments) * np.diag(np.linalg.inv(moments))) / 2


def without_detail(schema: Schema) -> Schema:
    """The schema of a circuit that has no leaves."""
    if not schema.has_detail:
        return schema
    columns = (
        replace(c, lattice=None) if isinstance(c, NumericColumn) else c for c in schema.all_columns
    )
    return replace(schema, columns=tuple(columns), has_detail=False)
