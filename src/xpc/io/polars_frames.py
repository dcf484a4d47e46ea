"""Polars frames as tables, through Narwhals."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from xpc._runtime.parallel import SERIAL, Workers
from xpc.errors import InputError
from xpc.io.containers import EmptyColumns, Masks, Storage, Table, Values, pack_matrix
from xpc.io.values import Factorised, Label, as_objects, convert, factorise, zone_name
from xpc.kernels.rows.packing import Rows

_KINDS = {"Boolean": "b", "Date": "M", "Datetime": "M", "Duration": "m"}
_KINDS |= {"Time": "time", "Binary": "bytes"}


class PolarsTable(Table):
    container, text_dtype, whole_dtype = "polars", "String", "Int64"

    @cached_property
    def _frame(self) -> Any:
        return nw.from_native(self.data, eager_only=True)

    @cached_property
    def labels(self) -> Sequence[Label]:
        return tuple(self._frame.columns)

    def _factorised(self, position: int) -> Factorised:
        series = self._frame[:, position]
        dtype, missing, present = series.dtype, series.is_null().to_numpy(), series.drop_nulls()
        if dtype.is_nested():
            raise InputError(f"a cell must be text, a number or a date, not {dtype}.")
        if dtype == nw.Enum:
            order = np.array(dtype.categories, object)
            ranks = pd.Index(order).get_indexer(present.to_numpy())
            positions = np.full(len(series), -1)
            used, positions[~missing] = np.unique(ranks, return_inverse=True)
            return Factorised(order[used], positions, None, True, True)
        is_wide = dtype in (nw.Int128, nw.UInt128)  # NumPy has no such numbers
        values = np.fromiter(present, object) if is_wide else present.to_numpy()
        cells = factorise(values, zone_name(getattr(dtype, "time_zone", None)), missing)
        return replace(cells, declared=dtype == nw.Categorical)

    def storages(self, positions: Sequence[int]) -> tuple[Storage, ...]:
        dtypes = self._frame.schema.dtypes()
        return tuple(_storage(dtypes[position]) for position in positions)

    def pack_binary(self, positions: Sequence[int], workers: Workers = SERIAL) -> Rows | None:
        everything = positions == range(self.shape[1])
        frame = self._frame if everything else self._frame[:, list(positions)]
        dtypes = set(frame.schema.dtypes())
        is_wide = dtypes & {nw.Int128(), nw.UInt128()}
        if is_wide or not all(dtype.is_numeric() or dtype.is_boolean() for dtype in dtypes):
            return None
        is_uniform = len(dtypes) == 1 and not any(frame.null_count().row(0))
        if is_uniform:
            cells = frame.to_numpy()
        else:
            cells = np.array([series.to_numpy() for series in frame.iter_columns()], float).T
        return None if cells.dtype == object else pack_matrix(cells, workers)

    def filled(self, columns: Mapping[int, Values]) -> Any:
        changed = []
        for position, values in columns.items():
            series = self._frame[:, position]
            missing = (series.fill_nan(None) if series.dtype.is_float() else series).is_null()
            if values.only is not True:
                missing &= nw.new_series("", values.only, backend=series.implementation)
            if missing.any():
                fills = values._replace(array=values.array[missing.to_numpy()])
                changed.append(self._fill(series, missing, fills))
        return self._frame.with_columns(changed).to_native()

    def _fill(self, series: Any, missing: Any, values: Values) -> Any:
        if series.dtype == nw.Object:  # which Polars can neither cast nor join
            cells = np.fromiter(series.to_list(), object)
            cells[missing.to_numpy()] = convert(values.array, values.zone, values.objects, None)
            return nw.new_series(series.name, cells.tolist(), nw.Object, backend="polars")
        present = series.filter(~missing)
        is_mistyped = not len(present) and values.is_text and _kind(series.dtype) in "bif"
        try:
            new = self._series(series.name, values, nw.Unknown if is_mistyped else series.dtype)
        except InputError:  # such as labels for a column of nulls
            items = as_objects(values.array, values.zone).tolist()
            new = nw.new_series(series.name, items, backend=series.implementation)
        if new.dtype == series.dtype:  # Narwhals does not tell named sets of categories apart
            new = nw.from_native(new.to_native().cast(series.to_native().dtype), series_only=True)
        else:
            present = present.cast(new.dtype) if len(present) else new[:0]
        joined = nw.concat([present.to_frame(), new.to_frame()])
        return joined[series.name][np.argsort(np.argsort(missing.to_numpy(), kind="stable"))]

    @classmethod
    def build(cls, columns: Mapping[Label, Values], storages: Sequence[Storage], width: int) -> Any:
        series = {
            str(name): cls._series(str(name), values, _dtype(storage, values.zone))
            for (name, values), storage in zip(columns.items(), storages, strict=True)
        }
        return nw.from_dict(series).to_native()

    def with_missing(self, missing: Masks, empty: EmptyColumns, labels: Sequence[Label]) -> Any:
        columns = self._frame.to_dict()
        for name, storage in empty.items():
            dtype = _dtype(storage or Storage(self.text_dtype), None)
            columns[name] = nw.new_series("", [None] * self.shape[0], dtype, backend="polars")
        for name, rows in missing.items():
            # A null position takes a null, whatever the dtype.
            taken = pa.table({"at": pa.array(np.arange(len(rows)), mask=rows)})
            positions = nw.from_arrow(taken, backend="polars")["at"].to_native()
            native = columns[name].to_native().gather(positions)
            columns[name] = nw.from_native(native, series_only=True)
        return nw.from_dict({str(name): columns[name] for name in labels}).to_native()

    @classmethod
    def _series(cls, name: str, values: Values, dtype: Any) -> Any:
        """The values in the dtype; InputError if it cannot hold them."""
        if dtype == nw.Unknown:
            raise InputError("the column has no type")
        zone = getattr(dtype, "time_zone", None)
        array = convert(values.array, values.zone, _kind(dtype), zone)
        try:
            arrow = pa.array(array)
            if zone:
                arrow = arrow.cast(pa.timestamp(dtype.time_unit, zone), safe=False)
            frame = nw.from_arrow(pa.table({name: arrow}), backend="polars")
            frame = frame if frame[name].dtype == dtype else frame.select(nw.all().cast(dtype))
            return frame[name]
        except (nw.exceptions.NarwhalsError, pa.ArrowException, ValueError) as error:
            raise InputError(str(error).splitlines()[0]) from None

    @staticmethod
    def is_valid(storage: Storage) -> bool:
        if storage.categories is not None:
            return storage.name == "Enum" and all(type(item) is str for item in storage.categories)
        if decimal := re.fullmatch(r"Decimal (\d\d?) (\d\d?)", storage.name):
            return int(decimal[2]) <= int(decimal[1]) <= 38 and int(decimal[1]) > 0
        plain = r"U?Int(8|16|32|64|128)|Float(16|32|64)|Boolean|String|Binary|Categorical|Date|Time"
        is_known = re.fullmatch(plain + r"|(Datetime|Duration) [mun]?s", storage.name)
        return bool(is_known) and hasattr(nw, storage.name.split()[0])  # Float16 is recent


def _kind(dtype: Any) -> str:
    """The kind for `convert` of the values that the dtype holds."""
    if dtype.is_decimal():
        return f"decimal {dtype.scale}"
    if dtype.is_numeric():
        return "i" if dtype.is_integer() else "f"
    return _KINDS.get(dtype.base_type().__name__, "U")


def _storage(dtype: Any) -> Storage:
    name = dtype.base_type().__name__
    if name == "Enum":
        return Storage(name, np.array(dtype.categories, object), True)
    options = [str(getattr(dtype, key, "")) for key in ("time_unit", "precision", "scale")]
    storage = Storage(" ".join([name, *filter(None, options)]))
    if PolarsTable.is_valid(storage):
        return storage
    return Storage("Float64" if dtype.is_numeric() else "String")


def _dtype(storage: Storage, zone: str | None) -> Any:
    if storage.categories is not None:
        return nw.Enum(storage.categories.tolist())
    name, *options = storage.name.split()
    arguments = [int(option) if option.isdigit() else option for option in options]
    return getattr(nw, name)(*arguments, *([zone] if name == "Datetime" else []))
