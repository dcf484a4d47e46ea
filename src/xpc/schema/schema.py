"""The schema: how a table's values become codes, and codes become a table again."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xpc._runtime import checks
from xpc._runtime.parallel import SERIAL, Workers
from xpc.errors import InputError, warn
from xpc.io.containers import Storage, Table, Values
from xpc.io.frames import CONTAINERS, as_table
from xpc.io.names import Names
from xpc.io.values import about_column, as_objects, listing, value_text
from xpc.kernels.circuit.graph import MAX_COLUMNS
from xpc.kernels.rows.packing import MISSING, Detail, Rows, all_binary, frozen, pack_codes
from xpc.schema import stored
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.column import Column, Label, Selection
from xpc.schema.disclosure import Disclosure
from xpc.schema.entities import Entities
from xpc.schema.left_out import LeftOut
from xpc.schema.numeric import NumericColumn

_UNKNOWN_RARITY = 1000  # how many times rarer an unknown value is than one seen once
_ROWS_OF_A_GIVEN_CIRCUIT = 1e6  # assumed, for the score of an unknown value


@dataclass(frozen=True)
class Encoded:
    rows: Rows
    log_offsets: np.ndarray | None  # (rows,) to add to the circuit's scores; None if all are 0


class LocatedCells(NamedTuple):
    positions: np.ndarray  # (columns, rows); NaN where a cell is missing or its label is unknown
    log_offsets: np.ndarray  # (rows,) what unknown labels take from the scores


@dataclass(frozen=True, eq=False)
class Schema:
    input_names: Sequence[Label]  # of all training columns; a range if they were only numbered
    positions: Sequence[int]  # of the modelled columns among these
    columns: tuple[Column, ...] | None  # None if all are binary: those are made on demand
    container: str
    storages: tuple[Storage, ...]  # one for each modelled column of a frame; one for an array
    row_count: float
    has_detail: bool = False  # rows carry fine codes, as leaves need
    is_lenient: bool = False  # a frame may lack columns, which are then unobserved
    left_out: dict[int, LeftOut] = field(default_factory=dict)  # by position in the table
    entity_columns: tuple[int, ...] = ()  # positions whose repeats told that rows belong together
    declared_labels: frozenset[int] = frozenset()  # positions whose labels are public
    disclosures: dict[int, Disclosure] = field(default_factory=dict)  # by modelled column

    @classmethod
    def of_codes(cls, cardinalities: Any, names: Sequence[Label] | None = None) -> "Schema":
        """A schema whose columns have the values 0 to k - 1."""
        sizes = np.asarray(cardinalities, np.int64).tolist()
        if not 1 <= len(sizes) <= MAX_COLUMNS or not 1 <= min(sizes) <= max(sizes) <= 256:
            raise InputError(f"A model has 1 to {MAX_COLUMNS:,} columns, of 1 to 256 values each.")
        positions = range(len(sizes))
        labels = positions if names is None or list(names) == list(positions) else tuple(names)
        if not len(set(labels)) == len(labels) == len(sizes):
            raise InputError("Each column needs a name of its own.")
        columns = None
        if set(sizes) != {2}:
            columns = tuple(map(CategoricalColumn.plain, labels, map(np.arange, sizes)))
        container = "numpy" if labels is positions else "pandas"
        storages = (Storage("i8"),) if labels is positions else (Storage("int64"),) * len(sizes)
        return cls(labels, positions, columns, container, storages, _ROWS_OF_A_GIVEN_CIRCUIT)

    @cached_property
    def names(self) -> Sequence[Label]:
        """The labels of the modelled columns."""
        if len(self.positions) == len(self.input_names):
            return self.input_names
        return tuple(self.input_names[position] for position in self.positions)

    @cached_property
    def cardinalities(self) -> np.ndarray:
        if self.columns is None:
            return all_binary(len(self.positions))
        return frozen([column.cardinality for column in self.columns], np.int64)

    @cached_property
    def fine(self) -> "Schema":
        """The schema of the codes in which the circuit answers: fine ones, if rows carry them."""
        if not self.has_detail:
            return self
        return replace(self, columns=tuple(c.fine for c in self.all_columns), has_detail=False)

    @cached_property
    def all_columns(self) -> tuple[Column, ...]:
        return tuple(map(self.column, range(len(self.positions))))

    @cached_property
    def is_binary(self) -> bool:
        return not self.has_detail and all(column.kind == "binary" for column in self.columns or ())

    @property
    def identifiers(self) -> list[int]:
        """The positions of the columns that have stand-ins."""
        return sorted(at for at, column in self.left_out.items() if column.pattern)

    def entities(self, table: Table) -> Entities:
        """Which of the training rows belong together."""
        return Entities.of(table.factorised(at).index for at in self.entity_columns)

    @property
    def text_columns(self) -> list[Label]:
        labelled = [c for c in self.columns or () if isinstance(c, CategoricalColumn)]
        return [column.name for column in labelled if column.values.dtype == object]

    @cached_property
    def _input_names(self) -> Names:
        return Names(self.input_names)

    def index(self, column: Any) -> int:
        """The position among the modelled columns of one given by name or input position."""
        position = self._input_names.position(column)
        if position not in self.positions:
            kind = "ignored" + " as an identifier" * (position in self.identifiers)
            raise InputError(
                f"Column {self.input_names[position]!r} is {kind}: the model leaves it out."
                " To model it, give it a type in column_types (--categorical or --numeric)."
            )
        return self.positions.index(position)

    def column(self, j: int) -> Column:
        if self.columns is not None:
            return self.columns[j]
        storage = self.storage(j).name.lower()
        is_float = storage.startswith(("f", "double", "decimal"))
        dtype = bool if storage.startswith("b") else float if is_float else np.int64
        return CategoricalColumn.plain(self.names[j], np.array([0, 1], dtype))

    def storage(self, j: int) -> Storage:
        return self.storages[j if len(self.storages) > 1 else 0]

    def same_codes(self, other: "Schema") -> bool:
        """Whether each code stands for the same values, in the same proportions, in both."""
        is_named = not any(isinstance(s.input_names, range) for s in (self, other))
        if is_named and list(self.names) != list(other.names):
            return False
        if not np.array_equal(self.fine.cardinalities, other.fine.cardinalities):
            return False
        return (self.is_binary and other.is_binary) or all(
            _meaning(self.column(j)) == _meaning(other.column(j)) for j in range(len(self.names))
        )

    def require_same_codes(self, other: "Schema") -> None:
        if not self.same_codes(other):
            raise InputError(
                "the models differ in their columns, categories or bins; make the second with "
                "first.refit(X) or first.fit_on_vtree(X)"
            )

    def describe(self) -> list[dict[str, Any]]:
        """The name, type and number of values or bins of every training column."""
        records = [{"name": name, "type": "ignored", "values": 0} for name in self.input_names]
        for position in self.identifiers:
            records[position].update(type="identifier")
        for j, position in enumerate(self.positions):
            column = self.column(j)
            listed = isinstance(column, CategoricalColumn)
            size = len(column.categories()) if listed else column.cardinality
            records[position].update(type=column.kind, values=size)
            if isinstance(column, NumericColumn):
                least, most = map(value_text, as_objects(column.axis.extent, column.zone))
                records[position].update(least=least, most=most)
        return records

    def encode(
        self, X: Any, handle_unknown: str, *, hide: int | None = None, workers: Workers = SERIAL
    ) -> Encoded:
        """The codes of X. Modelled column `hide` is unobserved, whatever X holds there."""
        table = as_table(X)
        sources = self.sources(table, hide)
        check_handling(handle_unknown)
        if self.is_binary and (sources is self.positions or min(sources) >= 0):
            rows = table.pack_binary(sources, workers)
            if rows is not None:
                return Encoded(rows if hide is None else _hide_bit(rows, hide), None)
        offsets = np.zeros(table.shape[0])
        return self._pack(self._columns(table, handle_unknown, hide, offsets), offsets)

    def read(self, X: Any, handle_unknown: str, hide: int | None = None) -> LocatedCells:
        """As `encode`, but the positions of the cells."""
        table = as_table(X)
        check_handling(handle_unknown)
        offsets = np.zeros(table.shape[0])
        if self.is_binary:
            encoded = self.encode(table, handle_unknown, hide=hide)
            codes = encoded.rows.codes().T
            offsets = offsets if encoded.log_offsets is None else encoded.log_offsets
            return LocatedCells(np.where(codes < 0, np.nan, codes), offsets)
        positions = np.full((len(self.names), table.shape[0]), np.nan)
        for j, distinct, index in self._columns(table, handle_unknown, hide, offsets):
            positions[j] = np.append(distinct, np.nan)[index]
        return LocatedCells(positions, offsets)

    def pack(self, positions: np.ndarray) -> Encoded:
        """The codes of (columns, rows) positions."""
        if self.is_binary:
            return Encoded(pack_codes(np.fmax(positions, MISSING).T, self.cardinalities), None)
        columns = ((j, column, slice(-1)) for j, column in enumerate(positions))
        return self._pack(columns, np.zeros(positions.shape[1]))

    def _columns(
        self, table: Table, handle_unknown: str, hide: int | None, offsets: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, Any]]:
        """Each column's distinct positions and their index. Unknown values add to `offsets`."""
        unknown, penalty = {}, math.log(_UNKNOWN_RARITY) + math.log1p(self.row_count)
        for j, source in enumerate(self.sources(table, hide)):
            if j == hide or source < 0:
                continue
            with about_column(self.names[j]):
                cells = table.factorised(source)
                distinct = self.column(j).positions(cells)
            if (is_new := np.isnan(distinct)).any():
                unknown[self.names[j]] = as_objects(cells.distinct[is_new], cells.zone).tolist()
                offsets -= cells.spread(is_new, False) * (penalty * (handle_unknown == "rare"))
            yield j, distinct, cells.index
        if unknown:
            _report_unknown(unknown, handle_unknown)

    def _pack(self, columns: Iterable[tuple[int, np.ndarray, Any]], offsets: np.ndarray) -> Encoded:
        codes = np.full((len(self.names), len(offsets)), MISSING, np.int16)
        fine = codes.copy() if self.has_detail else codes
        positions = np.full(codes.shape if self.has_detail else (0, 0), np.nan)
        for j, distinct, index in columns:
            # One more entry stands for the missing cells, whose index is -1.
            found, found_fine, logs = self.encode_column(j, distinct := np.append(distinct, np.nan))
            codes[j] = found[index]
            if self.has_detail:
                fine[j] = found_fine[index]
                if isinstance(self.column(j), NumericColumn):
                    positions[j] = distinct[index]
            if logs.any():
                offsets += logs[index]
        return Encoded(self.rows_of(codes, fine, positions), offsets if offsets.any() else None)

    def encode_column(self, j: int, positions: np.ndarray) -> tuple[np.ndarray, ...]:
        """The code of each position, its fine code, and its log density within the code."""
        fine, logs = np.full(len(positions), MISSING, np.int16), np.zeros(len(positions))
        known = np.flatnonzero(~np.isnan(positions))
        fine[known], logs[known] = self.fine.column(j).encode(positions[known])
        if not self.has_detail:
            return fine, fine, logs
        codes, (coarse, shares, _) = fine.copy(), self.column(j).nesting
        logs[known] += np.log(shares[fine[known]])
        codes[known] = coarse[fine[known]]
        return codes, fine, logs

    def rows_of(self, codes: np.ndarray, fine: np.ndarray, positions: np.ndarray) -> Rows:
        """From (columns, rows) codes, fine codes and positions."""
        detail = Detail(frozen(fine.T), frozen(positions.T)) if self.has_detail else None
        return pack_codes(codes.T, self.cardinalities, detail)

    def sources(self, table: Table, optional: int | None = None) -> Sequence[int]:
        """The position in the table of each modelled column; -1 if it lacks the optional one."""
        labels, width = table.labels, len(self.input_names)
        if labels == self.input_names:
            return self.positions
        if isinstance(labels, range) or isinstance(self.input_names, range):
            # Numbers are names too in a frame that was reordered, or has lost some columns.
            needed = {name for j, name in enumerate(self.names) if j != optional}
            is_frame = table.container != "numpy"
            fits = not isinstance(labels, range) or len(labels) <= width
            if not (is_frame and fits and (self.is_lenient or needed <= set(labels))):
                if len(labels) != width:
                    raise InputError(
                        f"X has {len(labels)} features, but xpc is expecting {width} features as"
                        " input: the columns that the model was fitted on, in their order."
                    )
                return self.positions
        given, sources = Names(labels), []
        for j, name in enumerate(self.names):
            source = given.find(name)
            if source is not None and labels[source] != name and labels[source] in self.input_names:
                source = None  # it belongs to a column whose name differs only in case
            if source is None and j != optional and not self.is_lenient:
                raise InputError(
                    f"X lacks the column {name!r}; it has {listing(list(labels), 8)}."
                    " To leave it unobserved, fill it with missing values, or pass partial=True."
                )
            sources.append(-1 if source is None else source)
        if self.is_lenient and max(sources) < 0:
            raise InputError(
                f"X has none of the model's columns; it has {listing(list(labels), 8)}."
            )
        return sources

    def draw(
        self,
        codes: np.ndarray,
        rng: np.random.Generator,
        selections: Mapping[int, Selection] | None = None,
    ) -> np.ndarray:
        """The (columns, rows) positions of values drawn within (rows, columns) fine codes."""
        if self.is_binary:
            return codes.T.astype(float)
        columns = enumerate(zip(self.fine.all_columns, codes.T.copy(), strict=True))
        return np.array(
            [c.draw(some, rng, (selections or {}).get(j)) for j, (c, some) in columns], float
        )

    def values(self, j: int, positions: np.ndarray, only: Any = True) -> Values:
        """A column on its way out."""
        column = self.column(j)
        return Values(column.values_at(positions), column.zone, self.storage(j).objects, only)

    def fill(self, X: Any, rows: np.ndarray, positions: Mapping[int, np.ndarray]) -> Any:
        """A copy of X in which the missing cells of `rows` take these positions, but for NaN."""
        table, filled = as_table(X), {}
        for j, source in enumerate(self.sources(table)):
            if j in positions and source >= 0:
                spread = np.full(table.shape[0], np.nan)
                spread[rows] = positions[j]
                filled[source] = self.values(j, spread, ~np.isnan(spread))
        return table.filled(filled)

    def fill_bits(self, X: Any, rows: np.ndarray, codes: np.ndarray) -> Any:
        """As `fill`, for the (rows, columns) codes of a binary table."""
        data = as_table(X).data
        is_floats = isinstance(data, np.ndarray) and data.dtype.kind == "f"
        if is_floats and data.shape[1] == codes.shape[1]:
            return _fill_bits(data, rows, codes)
        return self.fill(X, rows, dict(enumerate(codes.T)))

    def to_json(self) -> dict[str, Any]:
        return {
            "names": list(self.input_names),
            "modelled": list(self.positions),
            "columns": None if self.columns is None else [c.to_json() for c in self.columns],
            "container": self.container,
            "dtypes": [_storage_to_json(storage) for storage in self.storages],
            "rows": self.row_count,
            "detail": self.has_detail,
            "left_out": [{"position": at, **c.to_json()} for at, c in self.left_out.items()],
            "disclosures": [
                {"column": j, **d.to_json()}
                for j, d in self.disclosures.items()
                if j < len(self.names)
            ],
        }

    @classmethod
    def from_json(cls, record: Any) -> "Schema":
        labels = stored.field(record, "names", list)
        stored.require(set(map(type, labels)) <= {str, int}, "'names'")
        stored.require(len(set(labels)) == len(labels), "'names'")
        positions = stored.array_field(record, "modelled", np.int64).tolist()
        stored.require(1 <= len(positions) <= MAX_COLUMNS, "number of columns")
        stored.require(positions == sorted(set(positions)), "'modelled'")
        stored.require(positions[0] >= 0 and positions[-1] < len(labels), "'modelled'")
        numbers = range(len(labels))
        names = numbers if labels == list(numbers) else tuple(labels)

        container = stored.field(record, "container", str)
        is_array = container == "numpy"
        stored.require(container in CONTAINERS and (names is numbers or not is_array), "container")
        storages = tuple(map(_storage_from_json, stored.field(record, "dtypes", list)))
        stored.require(len(storages) in (len(positions), 1 if is_array else None), "'dtypes'")
        stored.require(all(map(CONTAINERS[container].is_valid, storages)), "'dtypes'")
        row_count = stored.field(record, "rows", float, int)
        stored.require(0 < row_count < 1e308, "'rows'")

        records, columns = stored.field(record, "columns", list, type(None)), None
        if records is not None:
            stored.require(len(records) == len(positions), "number of columns")
            columns = tuple(map(column_from_json, (names[at] for at in positions), records))
        modelled = numbers if len(positions) == len(labels) else tuple(positions)
        has_detail = bool(stored.field(record, "detail", bool, type(None)))
        schema = cls(names, modelled, columns, container, storages, float(row_count), has_detail)
        for entry in stored.field(record, "left_out", list):
            at, column = stored.field(entry, "position", int), LeftOut.from_json(entry)
            stored.require(at in numbers and at not in (*positions, *schema.left_out), "'position'")
            stored.require(column.within in (None, *schema.identifiers), "'within'")
            is_valid = not column.dtype or CONTAINERS[container].is_valid(Storage(column.dtype))
            stored.require(is_valid, "dtype")
            schema.left_out[at] = column
        for entry in stored.field(record, "disclosures", list):
            j = stored.field(entry, "column", int)
            stored.require(0 <= j < len(positions), "column")
            schema.disclosures[j] = Disclosure.from_json(entry, schema.column(j))
        return schema


def _meaning(column: Column) -> dict[str, Any]:
    """What a column's codes stand for, whichever dtype its numbers came in."""
    record = column.to_json()
    values = record.get("values") or record["extent"]
    if "[" not in values["dtype"]:
        del values["dtype"]
    return record


def _fill_bits(data: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    if len(rows) == len(data):
        return np.where(np.isnan(data), codes.astype(data.dtype), data)
    filled = data.copy(order="K")
    filled[rows] = _fill_bits(data[rows], rows, codes)
    return filled


def _hide_bit(rows: Rows, j: int) -> Rows:
    bit = np.zeros(rows.bits.shape[1], np.uint64)
    bit[j // 64] = 1 << (j % 64)
    missing = np.zeros_like(rows.bits) if rows.missing is None else rows.missing
    return Rows(frozen(rows.bits & ~bit), frozen(missing | bit), rows.cardinalities)


def check_handling(handle_unknown: str) -> None:
    checks.choice("handle_unknown", handle_unknown, ("rare", "missing", "error"))


def _report_unknown(unknown: dict[Label, list[Any]], handle_unknown: str) -> None:
    found = [f"column {name!r} has {listing(values, 3)}" for name, values in unknown.items()]
    if len(found) > 10:
        found[10:] = [f"and {len(found) - 10} more columns"]
    message = f"Unknown values, not seen in training: {'; '.join(found)}."
    if handle_unknown == "error":
        raise InputError(f'{message} To accept them, set handle_unknown to "rare" or "missing".')
    outcome = "very rare" if handle_unknown == "rare" else "missing"
    warn(f"{message} They count as {outcome}.", stacklevel=4)


def column_from_json(name: Label, record: Any) -> Column:
    kind = stored.field(record, "type", str)
    stored.require(kind in ("categorical", "numeric"), "column type")
    return (NumericColumn if kind == "numeric" else CategoricalColumn).from_json(name, record)


def _storage_to_json(storage: Storage) -> Any:
    more: dict[str, Any] = {} if storage.objects == "O" else {"objects": storage.objects}
    if storage.categories is not None:
        more.update(categories=stored.values_to_json(storage.categories), ordered=storage.ordered)
    return {"name": storage.name, **more} if more else storage.name


def _storage_from_json(record: Any) -> Storage:
    if isinstance(record, str):
        return Storage(record)
    name, objects = stored.field(record, "name", str), record.get("objects", "O")
    stored.require(re.fullmatch(r"[OU]|time|bytes|decimal \d{1,3}", str(objects)), "'objects'")
    if "categories" not in record:
        return Storage(name, objects=objects)
    categories = stored.values_field(record, "categories")
    stored.require(len(set(categories.tolist())) == len(categories), "'categories'")
    return Storage(name, categories, stored.field(record, "ordered", bool), objects)
