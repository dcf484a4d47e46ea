"""Inferring a schema from training rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.errors import InputError, warn
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.names import Names
from xpc.io.values import Factorised, about_column, listing
from xpc.kernels.circuit.graph import MAX_COLUMNS
from xpc.kernels.rows.packing import MISSING, Rows, pack_codes
from xpc.schema.categorical import MAX_CATEGORIES, CategoricalColumn
from xpc.schema.census import Census
from xpc.schema.column import Column, Label
from xpc.schema.disclosure import Disclosure
from xpc.schema.entities import Entities
from xpc.schema.fitting import ColumnFitter, tally
from xpc.schema.identifiers import find_identifiers
from xpc.schema.left_out import describe_left_out
from xpc.schema.schema import Schema

_THREADED_ROWS = 50_000
_TYPES = ("categorical", "numeric", "identifier", "ignore")
_IDENTIFIERS = "identifiers or free text"
_UNMODELLED = ("identifier", "ignore")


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
    if unmodelled := [at for at, kind in types.items() if kind in _UNMODELLED]:
        positions = tuple(at for at in positions if at not in unmodelled)
    if weights is not None and total < (present := np.count_nonzero(weights)):
        # Weights that sum to 1 still stand for all of their rows.
        weights, total = weights / total * present, float(present)

    rows, sampled = None, 1.0 if census is None else table.shape[0] / census.rows
    if census is not None:
        total = max(census.weight, float(census.rows))
    elif positions and "numeric" not in types.values():
        rows = table.pack_binary(positions, workers)
        if rows is not None and table.container != "numpy" and _has_empty(rows, weights):
            rows = None
    identifiers, entity_columns = list[int](), tuple[int, ...]()
    if rows is None or unmodelled:
        identifiers, entity_columns = find_identifiers(table, types, weights, sampled)

    def schema_of(positions: Any, columns: Any, disclosures: dict[int, Disclosure]) -> Schema:
        others = (
            [] if len(positions) == len(labels) else sorted({*range(len(labels))} - {*positions})
        )
        return Schema(
            labels,
            positions if others else range(len(labels)),
            columns,
            table.container,
            table.storages(positions),
            total,
            left_out=describe_left_out(table, others, identifiers, sampled),
            entity_columns=entity_columns,
            declared_labels=frozenset(at for at, kind in types.items() if kind == "categorical"),
            disclosures=disclosures,
        )

    if rows is not None:
        return schema_of(positions, None, {}), rows
    entities = Entities.of(table.factorised(at).index for at in entity_columns)
    fitter = ColumnFitter(max_bins, weights, entities)

    def infer(position: int) -> tuple[Column, np.ndarray, Disclosure | None] | str:
        """The column, its codes and what to hide of it; or the reason to leave it out."""
        if position in identifiers:
            return _IDENTIFIERS
        with about_column(labels[position]):
            cells, declared = table.factorised(position), types.get(position)
            known = observed, _ = tally(cells, weights, declared)
            if census is not None:
                known = tally(*census.factorised(table, position, cells, weights), declared)
            if reason := _reason_to_leave_out(table, position, known[0], declared, census):
                return reason
            column, disclosure = fitter.fit(labels[position], observed, *known, declared)
            codes = column.codes_at(column.positions(observed)).astype(np.int16)
            return column, observed.spread(codes, MISSING), disclosure

    columns, disclosures = dict[int, Column](), dict[int, Disclosure]()
    codes, reasons = [], dict[str, list[Label]]()
    # Short columns spend their time in Python, where threads would only take turns.
    threads = workers.quiet() if table.shape[0] >= _THREADED_ROWS else SERIAL
    for position, found in zip(positions, threads.map(infer, positions, ""), strict=True):
        if isinstance(found, str):
            reasons.setdefault(found, []).append(labels[position])
        else:
            disclosures |= {len(columns): found[2]} if found[2] else {}
            columns[position] = found[0]
            codes.append(found[1])
    _report(reasons, list(columns.values()))

    schema = schema_of(tuple(columns), tuple(columns.values()), disclosures)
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
        if not isinstance(kind, str) or kind not in _TYPES:
            raise InputError(
                f"column_types gives column {column!r} the type {kind!r}."
                ' The types are "categorical", "numeric", "identifier" and "ignore".'
            )
    names = Names(table.labels)
    types = {names.position(column): kind for column, kind in column_types.items()}
    count = table.shape[1] - sum(kind in _UNMODELLED for kind in types.values())
    if count > MAX_COLUMNS:
        raise InputError(f"X has {count:,} columns; a model has at most {MAX_COLUMNS:,}.")
    return types


def _has_empty(rows: Rows, weights: np.ndarray | None) -> bool:
    """Whether some column is missing in every row that counts."""
    if rows.missing is None:
        return False
    missing = rows.missing if weights is None else rows.missing[weights > 0]
    return bool(np.bitwise_and.reduce(missing, axis=0).any())


def _reason_to_leave_out(
    table: Table, position: int, known: Factorised, declared: str | None, census: Census | None
) -> str | None:
    """`known` has the values of the table and of its census."""
    values = known.distinct
    if not len(values):
        # In an array of numbers, a column without values is taken as binary.
        is_binary = table.container == "numpy" and table.data.dtype.kind == "f"
        return None if is_binary else "no values"
    is_cut_short = census is not None and not census.tallies[position].is_whole
    if declared == "categorical" and is_cut_short:
        raise InputError(f"its categories are over the limit, {MAX_CATEGORIES:,}.")
    is_text = known.declared or values.dtype == object
    if not declared and is_text and (len(values) > MAX_CATEGORIES or is_cut_short):
        return f"over {MAX_CATEGORIES:,} labels"
    return None


def _report(left_out: dict[str, list[Label]], columns: list[Column]) -> None:
    notes = [f"{listing(names, 10)} ({reason})" for reason, names in left_out.items()]
    message = f"Columns left out of the model: {'; '.join(notes)}."
    if names := left_out.get(_IDENTIFIERS):
        message += (
            " Synthetic tables get stand-ins for identifiers. To keep and model a column, pass"
            f' column_types={{{names[0]!r}: "categorical"}} or "numeric" (the flags --categorical'
            " and --numeric)."
        )
    if not columns:
        raise InputError(f"No column is left to model. {message if notes else 'All are ignored.'}")
    if notes:
        warn(message, stacklevel=4)
    for column in columns:
        if isinstance(column, CategoricalColumn) and column.values.dtype == object:
            labels = [label for label in column.values if isinstance(label, str)]
            spellings = Counter(map(str.casefold, labels))
            if alike := [label for label in labels if spellings[label.casefold()] > 1]:
                warn(
                    f"Column {column.name!r} has labels that differ only in case, which stay"
                    f" distinct: {listing(sorted(alike, key=str.casefold), 6)}.",
                    stacklevel=4,
                )
