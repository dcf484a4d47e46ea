"""Arrow tables as tables."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from xpc._runtime.parallel import SERIAL, Workers
from xpc.io import arrow_columns
from xpc.io.containers import EmptyColumns, Masks, Storage, Table, Values, pack_matrix
from xpc.io.values import Factorised, Label
from xpc.kernels.rows.packing import Rows

# Model files also name types as Polars does. Arrow reads the other such names, like "Int64".
_POLARS_NAMES = {
    "Date": "date32",
    "Time": "time64[ns]",
    "Datetime": "timestamp[{0}{zone}]",
    "Duration": "duration[{0}]",
    "Decimal": "decimal128({0}, {1})",
    "Categorical": "dictionary<values=string, indices=int32, ordered=0>",
}


class ArrowTable(Table):
    container, text_dtype, whole_dtype = "pyarrow", "string", "int64"

    @cached_property
    def labels(self) -> Sequence[Label]:
        return tuple(self.data.column_names)

    def _factorised(self, position: int) -> Factorised:
        return arrow_columns.factorise_column(self.data[position])

    def storages(self, positions: Sequence[int]) -> tuple[Storage, ...]:
        return tuple(arrow_columns.column_storage(self.data[at]) for at in positions)

    def pack_binary(self, positions: Sequence[int], workers: Workers = SERIAL) -> Rows | None:
        columns = self.data.select(list(positions)).columns
        tests = pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating
        if not all(any(test(column.type) for test in tests) for column in columns):
            return None
        # With nulls, booleans would come as objects.
        arrays = [c.cast(pa.float64(), safe=False) if c.null_count else c for c in columns]
        return pack_matrix(np.array([array.to_numpy() for array in arrays]).T, workers)

    def filled(self, columns: Mapping[int, Values]) -> Any:
        arrays = self.data.columns
        for position, values in columns.items():
            arrays[position] = arrow_columns.fill_column(arrays[position], values)
        pairs = zip(self.data.schema, arrays, strict=True)
        fields = [field.with_type(array.type) for field, array in pairs]
        return pa.table(arrays, schema=pa.schema(fields, self.data.schema.metadata))

    @classmethod
    def build(cls, columns: Mapping[Label, Values], storages: Sequence[Storage], width: int) -> Any:
        built = {}
        for (name, values), storage in zip(columns.items(), storages, strict=True):
            built[str(name)] = arrow_columns.build_column(values, _as_arrow(storage, values.zone))
        return pa.table(built)

    def with_missing(self, missing: Masks, empty: EmptyColumns, labels: Sequence[Label]) -> Any:
        columns = dict(zip(self.labels, self.data.columns, strict=True))
        for name, storage in empty.items():
            dtype = arrow_columns.stored_type(_as_arrow(storage or Storage(self.text_dtype)))
            columns[name] = pa.nulls(self.shape[0], dtype)
        for name, rows in missing.items():
            columns[name] = arrow_columns.without_cells(columns[name], rows)
        return pa.table({str(name): columns[name] for name in labels})

    @staticmethod
    def is_valid(storage: Storage) -> bool:
        with suppress(ValueError, IndexError):
            return arrow_columns.stored_type(_as_arrow(storage)) is not None
        return False


def _as_arrow(storage: Storage, zone: str | None = None) -> Storage:
    name, *options = storage.name.split(" ")
    if name not in _POLARS_NAMES:
        return storage
    zone = f", tz={zone}" if zone else ""
    return replace(storage, name=_POLARS_NAMES[name].format(*options, zone=zone))
