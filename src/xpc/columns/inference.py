"""Inferring a schema from training rows."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from xpc._parallel import SERIAL, Workers
from xpc.columns.categorical import MAX_CATEGORIES, CategoricalColumn
from xpc.columns.census import Census
from xpc.columns.column import Column, Label
from xpc.columns.numeric import NumericColumn
from xpc.columns.schema import Schema
from xpc.errors import InputError, XPCWarning
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.names import Names
from xpc.io.values import (
    Factorised,
    about_column,
    as_numbers,
    as_times,
    is_whole,
    listing,
    narrow,
    require_finite,
)
from xpc.kernels.graph import MAX_COLUMNS
from xpc.kernels.packing import MISSING, Rows, pack_codes

_MAX_LABEL_CODES = 64
_MAX_DECLARED_CODES = 256
_THREADED_ROWS = 50_000
_IDENTIFIER_ROWS = 20  # fewer rows are all different by chance
_COUNTER_ROWS = 100  # a shorter run of numbers may be years or ages
IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])id|^index|^unnamed: 0)$|[a-z](Id|ID)$")


def infer_schema(
    X: Any,
    weights: np.ndarray | None,
    *,
    column_types: Mapping[Any, str] | None,
    max_bins: int,
    census: Census | None = None,
    workers: Workers = SERIAL,
) -> tuple[Schema, Rows]:
    """The schema of X and its codes. A row of weight w counts as w rows.

    If X is a sample, `census` is that of all the rows, and the schema is theirs.
    """
    table = as_table(X)
    _check_training(table, max_bins)
    labels, types = table.labels, declared_types(table, column_types)
    total = float(table.shape[0] if weights is None else weights.sum())
    if total <= 0:
        raise InputError("All weights are zero: at least one row needs a positive weight.")
    positions: Any = range(len(labels))
    if "ignore" in types.values():
        positions = tuple(at for at in positions if types.get(at) != "ignore")
    if weights is not None and total < (present := np.count_nonzero(weights)):
        # Weights that sum to 1 still stand for all of their rows.
        weights, total = weights / total * present, float(present)

    if census is not None:
        total = max(census.weight, float(census.rows))
    elif positions and "numeric" not in types.values():
        rows = table.pack_binary(positions, workers)
        if rows is not None and (table.container == "numpy" or not _has_empty(rows, weights)):
            storages = table.storages(positions)
            return Schema(labels, positions, None, table.container, storages, total), rows

    def infer(position: int) -> tuple[Column, np.ndarray] | str:
        """The column and its codes, or the reason to leave it out."""
        with about_column(labels[position]):
            cells, declared = table.factorised(position), types.get(position)
            known = seen, counts = _tally(cells, weights, declared)
            if census is not None:
                known = _tally(*census.factorised(table, position, cells, weights), declared)
            if reason := _reason_to_leave_out(
                table, position, seen, counts, known[0], declared, census
            ):
                return reason
            column = _fit_column(labels[position], *known, declared, max_bins)
            return column, seen.spread(column.encode(seen)[0].astype(np.int16), MISSING)

    columns, codes, left_out = {}, [], dict[str, list[Label]]()
    # Short columns spend their time in Python, where threads would only take turns.
    threads = workers.quiet() if table.shape[0] >= _THREADED_ROWS else SERIAL
    for position, found in zip(positions, threads.map(infer, positions, ""), strict=True):
        if isinstance(found, str):
            left_out.setdefault(found, []).append(labels[position])
        else:
            columns[position] = found[0]
            codes.append(found[1])
    _report(left_out, list(columns.values()))

    positions = range(len(labels)) if len(columns) == len(labels) else tuple(columns)
    storages = table.storages(positions)
    schema = Schema(labels, positions, tuple(columns.values()), table.container, storages, total)
    # Binary columns get the same schema by either path, where their dtypes say enough.
    compact = replace(schema, columns=None)
    if schema.is_binary and all(
        compact.column(j).categories().dtype == column.categories().dtype
        for j, column in enumerate(columns.values())
    ):
        schema = compact
    return schema, pack_codes(np.array(codes).T, schema.cardinalities)


def _check_training(table: Table, max_bins: int) -> None:
    if not isinstance(max_bins, int | np.integer) or not 2 <= max_bins <= 256:
        raise InputError(f"max_bins must be a whole number from 2 to 256, not {max_bins!r}.")
    require_cells(table)


def require_cells(table: Table) -> None:
    """Refuse a table that has no rows, no columns, or two columns of one name."""
    for size, what, term in zip(
        table.shape, ("rows", "columns"), ("sample", "feature"), strict=True
    ):
        if size == 0:
            raise InputError(
                f"X has no {what}: 0 {term}(s) (shape={table.shape}) while a minimum of 1 is"
                " required."
            )
    labels = table.labels
    if not isinstance(labels, range) and len(set(labels)) < len(labels):
        name, count = Counter(labels).most_common(1)[0]
        raise InputError(f"X has {count} columns named {name!r}. Rename them.")


def declared_types(table: Table, column_types: Any) -> dict[int, str]:
    """The types given, by position. Refuses more columns than a model can have."""
    column_types = {} if column_types is None else column_types
    if not isinstance(column_types, Mapping):
        raise InputError(f"column_types must be a dict of columns to types, not {column_types!r}.")
    for column, kind in column_types.items():
        if not isinstance(kind, str) or kind not in ("categorical", "numeric", "ignore"):
            raise InputError(
                f"column_types gives column {column!r} the type {kind!r}."
                ' The types are "categorical", "numeric" and "ignore".'
            )
    names = Names(table.labels)
    types = {names.position(column): kind for column, kind in column_types.items()}
    if (count := table.shape[1] - list(types.values()).count("ignore")) > MAX_COLUMNS:
        raise InputError(f"X has {count:,} columns; a model has at most {MAX_COLUMNS:,}.")
    return types


def _has_empty(rows: Rows, weights: np.ndarray | None) -> bool:
    """Whether some column is missing in every row that counts."""
    if rows.gaps is None:
        return False
    gaps = rows.gaps if weights is None else rows.gaps[weights > 0]
    return bool(np.bitwise_and.reduce(gaps, axis=0).any())


def _tally(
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
    seen = replace(cells, distinct=values, index=cells.spread(moved, -1), ordered=ordered)
    return seen, np.bincount(ranks, counts[kept]).astype(float)


def _read_quantities(values: np.ndarray) -> np.ndarray:
    """Values that were declared numeric, as numbers or else as dates."""
    with suppress(InputError):
        numbers = as_numbers(values)
        return numbers.astype(np.int64) if numbers.dtype == bool else numbers
    times = as_times(values, None, "M", None)
    return as_numbers(values) if np.isnat(times).any() else times


def _reason_to_leave_out(
    table: Table,
    position: int,
    seen: Factorised,
    counts: np.ndarray,
    known: Factorised,
    declared: str | None,
    census: Census | None,
) -> str | None:
    """`seen` and `counts` are those of the table. `known` adds the values of the census."""
    values = seen.distinct
    if not len(known.distinct):
        # In an array of numbers, a column without values is taken as binary.
        is_binary = table.container == "numpy" and table.data.dtype.kind == "f"
        return None if is_binary else "no values"
    is_cut_short = census is not None and not census.tallies[position].is_whole
    if declared == "categorical" and is_cut_short:
        raise InputError(f"its categories are over the limit, {MAX_CATEGORIES:,}.")
    if declared:
        return None
    # Whole weights are repeats. Others say nothing of how often a value occurs.
    rows = counts.sum() if is_whole(counts) else np.count_nonzero(seen.index >= 0)
    if values.dtype == object:
        if len(values) >= max(0.9 * rows, 1) and rows >= _IDENTIFIER_ROWS:
            return "identifiers or free text"
    elif values.dtype.kind in "iuf" and len(values) == rows >= _IDENTIFIER_ROWS:
        is_integer = values.dtype.kind != "f" or is_whole(values)
        is_named = IDENTIFIER_NAME.search(str(table.labels[position]))
        all_rows = rows if census is None else census.rows
        span = values.max().item() - values.min().item()
        is_run = rows >= _COUNTER_ROWS and span < 1.05 * all_rows
        if is_integer and (is_named or is_run):
            return "identifiers or free text"
    if (len(values) > MAX_CATEGORIES or is_cut_short) and (seen.declared or values.dtype == object):
        return f"over {MAX_CATEGORIES:,} labels"
    return None


def _fit_column(
    name: Label, seen: Factorised, counts: np.ndarray, declared: str | None, max_bins: int
) -> Column:
    values, kind = seen.distinct, seen.distinct.dtype.kind
    is_binary = kind in "biuf" and len(values) <= 2 and set(values.tolist()) <= {0, 1}
    is_reversed = seen.ordered and values.tolist() == [1, 0]
    if not len(values) or (is_binary and not is_reversed and declared != "numeric"):
        return CategoricalColumn.plain(name, np.array([0, 1], values.dtype))
    if declared != "numeric":
        if declared or seen.declared or kind == "O":
            codes = _MAX_DECLARED_CODES if declared else _MAX_LABEL_CODES
            return CategoricalColumn.fit(name, values, counts, seen, codes)
        # Where numbers seldom repeat, new rows will hold others, which need a density.
        is_few = len(values) <= min(max_bins, max(10, counts.sum() / 3))
        if is_few and (kind in "iu" or (kind == "f" and is_whole(values))):
            return CategoricalColumn.fit(name, values, counts, seen, max_bins)
    return NumericColumn.fit(name, values, counts, seen.zone, max_bins)


def _report(left_out: dict[str, list[Label]], columns: list[Column]) -> None:
    notes = [f"{listing(names, 10)} ({reason})" for reason, names in left_out.items()]
    message = f"Columns left out of the model: {'; '.join(notes)}."
    for reason, names in left_out.items():
        if reason.startswith("identifiers"):
            message += (
                f' To model one, pass column_types={{{names[0]!r}: "categorical"}} or "numeric"'
                " (the flags --categorical and --numeric)."
            )
    if not columns:
        raise InputError(f"No column is left to model. {message if notes else 'All are ignored.'}")
    if notes:
        warnings.warn(message, XPCWarning, stacklevel=4)
    for column in columns:
        if isinstance(column, CategoricalColumn) and column.values.dtype == object:
            labels = [label for label in column.values if isinstance(label, str)]
            spellings = Counter(map(str.casefold, labels))
            if alike := [label for label in labels if spellings[label.casefold()] > 1]:
                warnings.warn(
                    f"Column {column.name!r} has labels that differ only in case, which stay"
                    f" distinct: {listing(sorted(alike, key=str.casefold), 6)}.",
                    XPCWarning,
                    stacklevel=4,
                )
