"""From a table to its mended copy, with a list of the changes."""

import operator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xpc._runtime import checks
from xpc._runtime.files import in_file
from xpc._runtime.parallel import Workers
from xpc.cleaning.cleaner import Change, Cleaner
from xpc.cleaning.readings import Kind
from xpc.errors import InputError, warn
from xpc.io.containers import Table, Values
from xpc.io.frames import as_table
from xpc.io.names import Names
from xpc.io.pandas_frames import frame_of
from xpc.io.partitioned import Chunk, draw_rows
from xpc.io.sources import as_partitioned
from xpc.io.subsets import stack_rows, with_cells
from xpc.io.values import Factorised, as_objects, listing
from xpc.schema.identifiers import find_identifiers
from xpc.schema.inference import declared_types, require_cells
from xpc.schema.strays import columns_with_words, split_words

MAX_COLUMNS = 200  # each takes a pass over all the others
_SAMPLE_ROWS, _SAMPLE_CELLS = 50_000, 2_000_000
_ROWS_OF_A_KEY = 2  # an identifier with fewer rows for each value has nothing to be checked by


@dataclass(frozen=True, eq=False, repr=False)
class Cleaned:
    """A mended `table`, and its `changes`."""

    table: Any
    changes: pd.DataFrame

    def __repr__(self) -> str:
        return summary(self.changes) + f"\n{self.changes}" * bool(len(self.changes))

    def _repr_html_(self) -> str:
        return f"<p>{summary(self.changes)}</p>{self.changes._repr_html_() or ''}"


def summary(changes: pd.DataFrame) -> str:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in changes["kind"].value_counts().items())
    emptied = changes["repaired"].isna().sum()
    mended = f"Mended {len(changes) - emptied:,} cells, and emptied {emptied:,}: {kinds}."
    return mended if len(changes) else "No cell was changed."


def clean(
    X: Any,
    *,
    reference: Any = None,
    confidence: float = 0.9,
    column_types: dict[Any, str] | None = None,
    random_state: Any = None,
    verbose: bool = False,
) -> Cleaned:
    """A copy of `X` with its wrong cells mended, and a frame of the changes.

    A cell gets another value if that is right with probability `confidence`. If the cell is as
    surely wrong but its true value is not known, it becomes missing. `reference` holds rows that
    are known to be right; without it, `X` itself is learned.
    """
    confidence, table = check_confidence(confidence), as_table(X)
    workers = checks.workers(None, verbose)
    cleaner = learn_cleaner(table, reference, column_types, random_state, workers)
    return mend(cleaner, table, 0, confidence)


def check_confidence(confidence: Any) -> float:
    return checks.number("confidence", confidence, 0.5, 1)


def learn_cleaner(
    X: Any, reference: Any, column_types: Any, random_state: Any, workers: Workers
) -> Cleaner:
    rng = checks.generator(random_state)
    table, row_numbers = _sampled(X, rng, workers)
    types = declared_types(table, column_types)
    if reference is not None:
        with in_file("reference"):
            table = _stacked(_sampled(reference, rng, workers)[0], table)
    columns = _readable(table.remembering(np.inf))
    undeclared = (at for at in columns if types.get(at, "numeric") == "numeric")
    numeric = {at for at in types if types[at] == "numeric"}
    numeric.update(columns_with_words(table, undeclared))
    columns |= {at: split_words(columns[at])[0] for at in numeric & columns.keys()}
    for at in find_identifiers(table, types).positions:
        has_repeats = at in columns and columns[at].counts(None).mean() >= _ROWS_OF_A_KEY
        types[at] = "categorical" if has_repeats and at not in types else "ignore"
    kept = {at: c for at, c in columns.items() if types.get(at) != "ignore" and len(c.distinct)}
    if others := [table.labels[at] for at in types if types[at] == "ignore" and not column_types]:
        warn(
            f"Identifiers and free text are left as they are: {listing(others, 10)}.", stacklevel=3
        )
    if not 0 < len(kept) <= MAX_COLUMNS:
        raise InputError(f"there are {len(kept):,} columns to clean; it takes 1 to {MAX_COLUMNS}")
    # Labels in a column that is still to be mended must not be taken for identifiers.
    types = {
        at: "categorical" if cells.distinct.dtype == object else types[at]
        for at, cells in kept.items()
        if at in types or cells.distinct.dtype == object
    }
    return Cleaner(table, kept, types, row_numbers, rng, workers)


def _sampled(X: Any, rng: np.random.Generator, workers: Workers) -> tuple[Table, np.ndarray]:
    """Some rows, with their numbers."""
    table, seed = as_partitioned(X), int(rng.integers(2**63))
    chance = min(_SAMPLE_ROWS, _SAMPLE_CELLS / max(1, table.width)) / max(1, table.measure())

    def draw(chunk: Chunk) -> list[tuple[Any, np.ndarray]]:
        require_cells(as_table(chunk.data))
        rows = draw_rows(chunk, chance, seed)
        return [(chunk.take(rows).data, chunk.start + rows)]

    parts, numbers = zip(*table.fold(draw, operator.add, workers, "Sampling"), strict=True)
    return as_table(stack_rows(list(parts))), np.concatenate(numbers)


def _readable(table: Table) -> dict[int, Factorised]:
    """The columns other than lists and records."""
    found = {}
    for at in range(table.shape[1]):
        with suppress(InputError):
            found[at] = table.factorised(at)
    return found


def _stacked(reference: Table, table: Table) -> Table:
    """The reference's rows, then the table's, in the table's columns."""
    ours, theirs, names = _readable(table), _readable(reference), Names(reference.labels)
    sources = {at: names.find(table.labels[at]) for at in ours}
    if lacking := [table.labels[at] for at, source in sources.items() if source not in theirs]:
        raise InputError(f"it lacks the columns {listing(lacking)}")
    parts = frame_of({at: theirs[source] for at, source in sources.items()}), frame_of(ours)  # type: ignore[index]
    both = pd.concat(parts, ignore_index=True).reindex(columns=range(table.shape[1]))
    return as_table(both.set_axis(list(table.labels), axis=1))


def mend(cleaner: Cleaner, X: Any, start: int, confidence: float) -> Cleaned:
    """For rows in memory, which come after `start` others."""
    table, parts = as_table(X), []
    changes = [change for change in cleaner.changes(table, start, confidence) if len(change.rows)]
    edits = {}
    for at in sorted({change.column for change in changes}):
        rows, values, chances, kinds = _joined([c for c in changes if c.column == at])
        edits[at], cells = (rows, values), table.factorised(at)
        written = as_objects(cells.distinct, cells.zone)[cells.index[rows]]
        repaired = as_objects(values.array, values.zone)
        repaired[~values.only] = None
        names = [Kind(kind).name.lower() for kind in kinds]
        parts.append((rows, [table.labels[at]] * len(rows), written, repaired, chances, names))
    fields = {"row": int, "column": object, "value": object, "repaired": object}
    fields |= {"probability": float, "kind": object}
    frame = pd.DataFrame(
        {
            name: pd.Series([item for part in parts for item in part[k]], dtype=dtype)
            for k, (name, dtype) in enumerate(fields.items())
        }
    )
    frame = frame.sort_values("row", kind="stable", ignore_index=True)
    return Cleaned(with_cells(table, edits), frame)


def _joined(changes: list[Change]) -> tuple[np.ndarray, Values, np.ndarray, np.ndarray]:
    parts = ((c.rows, c.values.array, c.values.only, c.chances, c.kinds) for c in changes)
    rows, array, only, chances, kinds = map(np.concatenate, zip(*parts, strict=True))
    return rows, changes[0].values._replace(array=array, only=only), chances, kinds
