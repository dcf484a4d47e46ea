"""Fitting one column to its values: labels or numbers, and what to hide of it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xpc.errors import InputError
from xpc.io.values import Factorised, as_numbers, as_times, is_whole, narrow, require_finite
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.column import Column, Label
from xpc.schema.disclosure import Disclosure, find_disclosure
from xpc.schema.entities import Entities
from xpc.schema.numeric import NumericColumn

_MAX_LABEL_CODES, _MAX_DECLARED_CODES = 64, 256


@dataclass(frozen=True, eq=False)
class ColumnFitter:
    """Fits the columns of one table, whose rows have these weights and entities."""

    max_bins: int
    weights: np.ndarray | None
    entities: Entities

    def __post_init__(self) -> None:
        # Weights that sum to 1 still stand for all of their rows.
        if self.weights is not None and 0 < self.weights.sum() < (
            rows := np.count_nonzero(self.weights)
        ):
            object.__setattr__(self, "weights", self.weights / self.weights.sum() * rows)

    def fit(
        self,
        name: Label,
        cells: Factorised,
        known: Factorised,
        counts: np.ndarray,
        declared: str | None,
        sentinels: Any = (),
    ) -> tuple[Column, Disclosure | None]:
        """`cells` are the rows'. `known` has the values of their census too, with `counts`."""
        entities, holders, count = self.entities, counts, len(cells.distinct)
        # Whole weights are repeats. Others say nothing of how often a value occurs.
        if entities or not (self.weights is None or is_whole(self.weights)):
            holders = _among(known, cells, entities.holders(cells.index, count)).astype(float)
        values, kind = known.distinct, known.distinct.dtype.kind
        # An entity that keeps its value counts once towards the bins.
        evidence = holders.clip(0.5) if entities.is_steady(cells.index) else counts
        is_binary = kind in "biuf" and len(values) <= 2 and set(values.tolist()) <= {0, 1}
        is_reversed = known.ordered and values.tolist() == [1, 0]
        # Where numbers seldom repeat, new rows will hold others, which need a density.
        is_few = len(values) <= min(self.max_bins, max(10, evidence.sum() / 3))
        column: Column
        if not len(values) or (is_binary and not is_reversed and declared != "numeric"):
            column = CategoricalColumn.plain(name, np.array([0, 1], values.dtype))
        elif declared != "numeric" and (declared or known.declared or kind == "O"):
            codes = _MAX_DECLARED_CODES if declared else _MAX_LABEL_CODES
            column = CategoricalColumn.fit(name, values, counts, known, codes)
        elif not declared and is_few and (kind in "iu" or (kind == "f" and is_whole(values))):
            column = CategoricalColumn.fit(name, values, counts, known, self.max_bins)
        else:
            shared = holders if entities else None
            states = np.isin(values, sentinels) if len(sentinels) else slice(0)
            column = NumericColumn.fit(
                name, values, evidence, known.zone, self.max_bins, shared, states
            )
        if declared == "categorical":
            return column, None
        ends = (
            _among(known, cells, entities.ends(cells.index, count)) if entities else [holders] * 2
        )
        return column, find_disclosure(column, values, counts, holders, np.array(ends))

    def fit_cells(
        self, name: Label, cells: Factorised, declared: str | None = None, sentinels: Any = ()
    ) -> tuple[Column, Disclosure | None]:
        """As `fit`, for a column that has no census."""
        observed, counts = tally(cells, self.weights, declared)
        return self.fit(name, observed, observed, counts, declared, sentinels)


def tally(
    cells: Factorised, weights: np.ndarray | None, declared: str | None
) -> tuple[Factorised, np.ndarray]:
    """The cells with only the values that have weight, in order, and the weight of each."""
    counts = cells.counts(weights)
    kept = np.flatnonzero(counts)
    values = cells.distinct[kept]
    if values.dtype == object and len(kept) < len(counts):
        values = narrow(values)[0]
    if declared == "numeric" and values.dtype.kind not in "Mm":
        values = _read_quantities(values)
    require_finite(values)
    ordered = cells.ordered and declared != "numeric"
    if ordered:
        ranks = np.arange(len(values))
    elif values.dtype == object:
        items = sorted(set(values), key=lambda item: (isinstance(item, str), item))
        rank_of = {item: rank for rank, item in enumerate(items)}
        values, ranks = np.fromiter(items, object), np.array([rank_of[v] for v in values], int)
    else:
        values, ranks = np.unique(values, return_inverse=True)
    moved = np.full(len(counts), -1)
    moved[kept] = ranks
    observed = replace(cells, distinct=values, index=cells.spread(moved, -1), ordered=ordered)
    return observed, np.bincount(ranks, counts[kept]).astype(float)


def _read_quantities(values: np.ndarray) -> np.ndarray:
    """Values that were declared numeric, as numbers or else as dates."""
    with suppress(InputError):
        numbers = as_numbers(values)
        return numbers.astype(np.int64) if numbers.dtype == bool else numbers
    times = as_times(values, None, "M", None)
    return as_numbers(values) if np.isnat(times).any() else times


def _among(known: Factorised, observed: Factorised, counts: np.ndarray) -> np.ndarray:
    """From counts of the values in a sample to counts of those in its census."""
    if known is observed:
        return counts
    found = pd.Index(observed.distinct).get_indexer(known.distinct)
    return np.where(found < 0, 0, counts[..., found]) if counts.size else 0 * found
