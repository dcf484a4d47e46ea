"""pandas frames as tables. They keep dtypes, names and an index that Narwhals does not know."""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xpc._parallel import SERIAL, Workers
from xpc.io.containers import Storage, Table, Values, pack_matrix
from xpc.io.values import (
    Factorised,
    Label,
    as_objects,
    convert,
    factorise,
    in_zone,
    object_kind,
    zone_name,
)
from xpc.kernels.packing import Rows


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
        dtypes = self.data.dtypes.tolist()
        storages = {id(dtypes[position]): dtypes[position] for position in positions}
        storages = {key: _pandas_storage(dtype) for key, dtype in storages.items()}
        return tuple(
            replace(storage, objects=object_kind(self.data.iloc[:, at].to_numpy()))
            if (storage := storages[id(dtypes[at])]).name == "object"
            else storage
            for at in positions
        )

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
            if (gaps := series.isna().to_numpy() & values.only).any():
                filled = _fill_pandas(series, gaps, values._replace(array=values.array[gaps]))
                result.isetitem(position, filled.set_axis(result.index))
        return result

    @classmethod
    def build(cls, columns: Mapping[Label, Values], storages: Sequence[Storage], width: int) -> Any:
        pairs = zip(columns.items(), map(_pandas_dtype, storages), strict=True)
        return pd.DataFrame({name: _to_pandas(values, dtype) for (name, values), dtype in pairs})

    def with_gaps(
        self,
        gaps: Mapping[Label, np.ndarray],
        empty: Mapping[Label, Storage | None],
        labels: Sequence[Label],
    ) -> Any:
        columns = dict(self.data.items())
        for name, storage in empty.items():
            dtype = _pandas_dtype(storage or Storage(self.text_dtype))
            columns[name] = pd.Series([], dtype=dtype).reindex(self.data.index)
        for name, rows in gaps.items():
            columns[name] = columns[name].mask(rows)
        return pd.DataFrame({name: columns[name] for name in labels})

    @staticmethod
    def is_valid(storage: Storage) -> bool:
        # pandas would open a "dateutil/" time zone as a path.
        if "dateutil" in storage.name or not re.fullmatch(r"[A-Za-z]{3}.{0,80}", storage.name):
            return False
        with suppress(TypeError, ValueError, LookupError, NotImplementedError, AssertionError):
            dtype = _pandas_dtype(storage)
            return not isinstance(dtype, np.dtype) or dtype.kind in "biufMmO"
        return False


def _pandas_zone(dtype: Any) -> str | None:
    return zone_name(getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None))


def _factorise(series: Any) -> Factorised:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return factorise(series.to_numpy())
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
        cells = _factorise(dtype.categories)
        return Storage(
            "category", cells.distinct, bool(dtype.ordered), object_kind(dtype.categories)
        )
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Storage(f"datetime64[{dtype.unit}, {_pandas_zone(dtype)}]")
    # pandas prints two dtypes as "string", and a third as the name of one of those.
    name = str(dtype).replace("string[", "utf8[")
    storage = Storage(f"string[{dtype.storage}]" if name == "string" else name)
    is_kept = PandasTable.is_valid(storage) and not isinstance(dtype, pd.IntervalDtype)
    return storage if is_kept else Storage("object")


def _pandas_dtype(storage: Storage) -> Any:
    if storage.categories is not None:
        categories = convert(storage.categories, None, storage.objects, None)
        return pd.CategoricalDtype(categories.tolist(), storage.ordered)
    if decimal := re.fullmatch(
        r"(decimal(?:128|256))\((\d\d?), (\d\d?)\)\[pyarrow\]", storage.name
    ):
        return pd.ArrowDtype(getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3])))
    # Text is "str" from pandas 3 on, and objects before.
    return (
        pd.Index([""]).dtype if storage.name == "str" else pd.api.types.pandas_dtype(storage.name)
    )


def _kind(dtype: Any, objects: str) -> str:
    """The kind for `convert` of the values that the dtype holds."""
    if isinstance(dtype, pd.ArrowDtype):
        if pa.types.is_decimal(dtype.pyarrow_dtype):
            return f"decimal {dtype.pyarrow_dtype.scale}"
        if dtype.type in (bytes, dt.time):
            return str(dtype.type.__name__)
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
        new = pd.Index(labels[~labels.isin(known)].unique())
        return labels.astype(
            pd.CategoricalDtype(known.append(new), dtype.ordered) if len(new) else dtype
        )
    zone = _pandas_zone(dtype)
    array = convert(values.array, values.zone, _kind(dtype, values.objects), zone)
    cells = in_zone(array, zone) if array.dtype.kind == "M" else array
    return pd.Series(cells, dtype=object if array.dtype == object else None).astype(dtype)


def _fill_pandas(series: Any, gaps: np.ndarray, values: Values) -> Any:
    present = series.iloc[:0] if gaps.all() else series[~gaps]
    if series.dtype == object and len(present):
        values = values._replace(objects=object_kind(present.to_numpy()))
    try:
        new = _to_pandas(values, series.dtype)
    except (TypeError, ValueError):  # such as labels for a column of NaN
        new = pd.Series(
            as_objects(values.array, values.zone).tolist(), dtype=None if gaps.all() else object
        )
    order = np.argsort(np.argsort(gaps, kind="stable"))
    if isinstance(new.dtype, pd.CategoricalDtype):
        present = present.cat.set_categories(new.dtype.categories)
    return new if gaps.all() else pd.concat([present.astype(new.dtype), new]).iloc[order]
