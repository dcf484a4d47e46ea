"""pandas frames as tables. They keep dtypes, names and an index that Narwhals does not know."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xpc._runtime.parallel import SERIAL, Workers
from xpc.io import arrow_columns
from xpc.io.containers import EmptyColumns, Masks, Storage, Table, Values, pack_matrix
from xpc.io.values import Factorised, Label, convert, factorise, in_zone, object_kind, zone_name
from xpc.kernels.rows.packing import Rows

_ARROW = "[pyarrow]"


class PandasTable(Table):
    container, text_dtype, whole_dtype = "pandas", "str", "int64"

    @cached_property
    def labels(self) -> Sequence[Label]:
        names = self.data.columns.tolist()
        labels = tuple(name if type(name) in (str, int) else str(name) for name in names)
        return range(len(labels)) if labels == tuple(range(len(labels))) else labels

    @cached_property
    def _series(self) -> list[Any]:
        return [series for _, series in self.data.items()]

    def _factorised(self, position: int) -> Factorised:
        return _factorise(self._series[position])

    def storages(self, positions: Sequence[int]) -> tuple[Storage, ...]:
        dtypes, known = self.data.dtypes.tolist(), dict[int, Storage]()

        def storage_at(position: int) -> Storage:
            dtype = dtypes[position]
            if isinstance(dtype, pd.ArrowDtype):
                storage = arrow_columns.column_storage(_to_arrow(self._series[position]))
                # "string[pyarrow]" names another dtype.
                name = "utf8" if storage.name == "string" else storage.name
                return replace(storage, name=name + _ARROW)
            if id(dtype) not in known:
                known[id(dtype)] = _pandas_storage(dtype)
            if (storage := known[id(dtype)]).name != "object":
                return storage
            return replace(storage, objects=object_kind(self._series[position].to_numpy()))

        return tuple(map(storage_at, positions))

    def pack_binary(self, positions: Sequence[int], workers: Workers = SERIAL) -> Rows | None:
        everything = positions == range(self.shape[1])
        frame = self.data if everything else self.data.iloc[:, list(positions)]
        dtypes = set(frame.dtypes.tolist())
        if any(dtype.kind not in "biuf" for dtype in dtypes):
            return None
        if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
            return pack_matrix(frame.to_numpy(), workers)
        return pack_matrix(frame.to_numpy(float, na_value=np.nan), workers)

    def filled(self, columns: Mapping[int, Values]) -> Any:
        result = self.data.copy()
        for position, values in columns.items():
            series = self._series[position]
            if isinstance(series.dtype, pd.ArrowDtype):
                column = arrow_columns.fill_column(_to_arrow(series), values)
                result.isetitem(position, _from_arrow(column))
            elif (missing := series.isna().to_numpy() & values.only).any():
                filled = _fill_pandas(series, missing, values._replace(array=values.array[missing]))
                result.isetitem(position, filled.set_axis(result.index))
        return result

    @classmethod
    def build(cls, columns: Mapping[Label, Values], storages: Sequence[Storage], width: int) -> Any:
        pairs = zip(columns.items(), storages, strict=True)
        return pd.DataFrame({name: _build(values, storage) for (name, values), storage in pairs})

    def with_missing(self, missing: Masks, empty: EmptyColumns, labels: Sequence[Label]) -> Any:
        columns = dict(zip(self.labels, self._series, strict=True))
        for name, storage in empty.items():
            dtype = _pandas_dtype(storage or Storage(self.text_dtype))
            if isinstance(dtype, pd.ArrowDtype):
                columns[name] = _from_arrow(pa.nulls(self.shape[0], dtype.pyarrow_dtype))
            else:
                columns[name] = pd.Series([], dtype=dtype).reindex(self.data.index)
        for name, rows in missing.items():
            if isinstance((series := columns[name]).dtype, pd.ArrowDtype):
                columns[name] = _from_arrow(arrow_columns.without_cells(_to_arrow(series), rows))
            else:
                columns[name] = series.mask(rows)
        return pd.DataFrame({name: columns[name] for name in labels})

    @staticmethod
    def is_valid(storage: Storage) -> bool:
        # pandas would open a "dateutil/" time zone as a path.
        if "dateutil" in storage.name or not re.fullmatch(r"[A-Za-z]{3}.{0,200}", storage.name):
            return False
        with suppress(TypeError, ValueError, LookupError, NotImplementedError, AssertionError):
            dtype = _pandas_dtype(storage)
            return not isinstance(dtype, np.dtype) or dtype.kind in "biufMmO"
        return False


def frame_of(columns: Mapping[Any, Factorised]) -> pd.DataFrame:
    """A frame of these cells, in the plainest dtypes that hold them."""
    series = {}
    for name, cells in columns.items():
        values = in_zone(cells.distinct, cells.zone) if cells.zone else cells.distinct
        if cells.declared:
            series[name] = pd.Categorical.from_codes(cells.index, values, cells.ordered)
        else:
            series[name] = pd.Series(values).reindex(cells.index).reset_index(drop=True)
    return pd.DataFrame(series)


def take_frame_rows(frame: Any, positions: np.ndarray) -> Any:
    """As `frame.take`, which fails on some of Arrow's types."""
    with suppress(NotImplementedError):
        return frame.take(positions)
    arrays = [
        _from_arrow(arrow_columns.take_cells(_to_arrow(series), positions))
        if isinstance(series.dtype, pd.ArrowDtype)
        else series.take(positions).reset_index(drop=True)
        for _, series in frame.items()
    ]
    taken = pd.DataFrame(dict(enumerate(arrays)))
    return taken.set_axis(frame.index[positions]).set_axis(frame.columns, axis=1)


def cast_column(series: Any, dtype: Any) -> Any:
    """The cells as a fill would put them in the dtype: 7.0 is "7" as text or as an object."""
    cells = _factorise(series)
    distinct = _to_pandas(Values(cells.distinct, cells.zone, "U"), dtype)
    return distinct.reindex(cells.index).set_axis(series.index)


def _to_arrow(series: Any) -> pa.ChunkedArray:
    return series.array.__arrow_array__()


def _from_arrow(column: Any) -> Any:
    return pd.arrays.ArrowExtensionArray(column)


def _arrow_storage(storage: Storage) -> Storage | None:
    is_arrow = storage.name.endswith(_ARROW) and storage.name != "string[pyarrow]"
    return replace(storage, name=storage.name.removesuffix(_ARROW)) if is_arrow else None


def _build(values: Values, storage: Storage) -> Any:
    if arrow := _arrow_storage(storage):
        return _from_arrow(arrow_columns.build_column(values, arrow))
    return _to_pandas(values, _pandas_dtype(storage))


def _pandas_zone(dtype: Any) -> str | None:
    return zone_name(getattr(dtype, "tz", None))


def _factorise(series: Any) -> Factorised:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return factorise(series.to_numpy())
    if isinstance(dtype, pd.ArrowDtype):
        return arrow_columns.factorise_column(_to_arrow(series))
    if len(series) == 1 and isinstance(dtype, pd.StringDtype):
        return factorise(np.array([series.array[0]], object))
    index, distinct = series.factorize(sort=isinstance(dtype, pd.CategoricalDtype))
    if isinstance(dtype, pd.CategoricalDtype):
        cells = _factorise(dtype.categories[distinct.codes])
        cells = replace(cells, declared=True, ordered=bool(dtype.ordered))
    elif isinstance(dtype, pd.DatetimeTZDtype):
        cells = factorise(distinct.tz_convert(None).to_numpy(), _pandas_zone(dtype))
    else:
        cells = factorise(distinct.to_numpy() if dtype.kind in "biuf" else distinct.to_numpy("O"))
    return replace(cells, index=np.append(cells.index, -1)[index])


def _pandas_storage(dtype: Any) -> Storage:
    if isinstance(dtype, pd.CategoricalDtype):
        categories = _factorise(dtype.categories).distinct
        return Storage("category", categories, bool(dtype.ordered), object_kind(dtype.categories))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Storage(f"datetime64[{dtype.unit}, {_pandas_zone(dtype)}]")
    # pandas prints two dtypes as "string".
    storage = Storage(f"string[{dtype.storage}]" if str(dtype) == "string" else str(dtype))
    is_kept = PandasTable.is_valid(storage) and not isinstance(dtype, pd.IntervalDtype)
    return storage if is_kept else Storage("object")


def _pandas_dtype(storage: Storage) -> Any:
    if arrow := _arrow_storage(storage):
        return pd.ArrowDtype(arrow_columns.stored_type(arrow))
    if storage.categories is not None:
        categories = convert(storage.categories, None, storage.objects, None)
        return pd.CategoricalDtype(categories.tolist(), storage.ordered)
    if storage.name == "str":  # Text is "str" from pandas 3 on, and objects before.
        return pd.Index([""]).dtype
    return pd.api.types.pandas_dtype(storage.name)


def _kind(dtype: Any, objects: str) -> str:
    """The kind for `convert` of the values that the dtype holds."""
    if dtype == np.dtype(object):
        return objects
    return "U" if pd.api.types.is_string_dtype(dtype) else str(dtype.kind)


def _to_pandas(values: Values, dtype: Any) -> Any:
    """A Series of the dtype. A categorical one gains any category that it lacks."""
    if isinstance(dtype, pd.CategoricalDtype):
        known = dtype.categories
        if isinstance(known.dtype, pd.IntervalDtype):  # the model has their text
            intervals = dict(zip(map(str, known), known, strict=True))
            labels = pd.Series([intervals.get(item, item) for item in values.array])
        else:
            labels = _to_pandas(values, known.dtype)
        if len(new := pd.Index(labels[~labels.isin(known)].unique())):
            dtype = pd.CategoricalDtype(known.append(new), dtype.ordered)
        return labels.astype(dtype)
    if isinstance(dtype, pd.ArrowDtype):
        return pd.Series(_from_arrow(arrow_columns.new_column(values, dtype.pyarrow_dtype)))
    zone = _pandas_zone(dtype)
    array = convert(values.array, values.zone, _kind(dtype, values.objects), zone)
    cells = in_zone(array, zone) if array.dtype.kind == "M" else array
    return pd.Series(cells, dtype=object if array.dtype == object else None).astype(dtype)


def _fill_pandas(series: Any, missing: np.ndarray, values: Values) -> Any:
    present = series.iloc[:0] if missing.all() else series[~missing]
    if series.dtype == object and len(present):
        values = values._replace(objects=object_kind(present.to_numpy()))
    new = None
    if not (missing.all() and values.is_text and series.dtype.kind in "biuf"):
        with suppress(TypeError, ValueError):
            new = _to_pandas(values, series.dtype)
    if new is None:
        objects = convert(values.array, values.zone, values.objects, None)
        new = pd.Series(objects.tolist(), dtype=None if missing.all() else object)
    order = np.argsort(np.argsort(missing, kind="stable"))
    if isinstance(new.dtype, pd.CategoricalDtype):
        present = present.cat.set_categories(new.dtype.categories)
    return new if missing.all() else pd.concat([present.astype(new.dtype), new]).iloc[order]
