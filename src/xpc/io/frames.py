"""pandas and Polars frames as tables, and the choice of a view for any input."""

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from xpc._parallel import SERIAL, Workers
from xpc.errors import InputError
from xpc.io.containers import ArrayTable, SparseTable, Storage, Table, Values, pack_matrix
from xpc.io.values import (
    COMPLEX_MESSAGE,
    Cells,
    Label,
    as_objects,
    convert,
    in_zone,
    read_cells,
    zone_name,
)
from xpc.kernels.packing import Rows


def as_table(X: Any) -> Table:
    # A library that nobody has imported made none of the input.
    for library in ("pandas", "polars"):
        if isinstance(X, getattr(sys.modules.get(library), "DataFrame", ())):
            return CONTAINERS[library](X)
    if hasattr(X, "__dask_graph__"):
        raise InputError(
            "this call needs rows in memory, not a Dask collection: pass X.compute() or a sample,"
            " or apply it to each partition."
        )
    is_sparse = "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)
    cells = X if is_sparse or type(X) is np.ndarray else _as_array(X)
    if cells.ndim == 0 or cells.dtype.kind == "V":
        raise InputError(f"X must be a 2-D array or a data frame, not this {type(X).__name__}.")
    if cells.ndim != 2:
        raise InputError(
            f"X must have rows of equal length, but its shape is {cells.shape}. Reshape your data"
            " with reshape(1, -1) if it is one row, or reshape(-1, 1) if it is one column."
        )
    if cells.dtype.kind == "c":
        raise InputError(COMPLEX_MESSAGE)
    return SparseTable(cells) if is_sparse else ArrayTable(cells)


def _as_array(X: Any) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        array = np.array(X.data, X.dtype if X.dtype.kind in "fMm" else object)
        array[X.mask] = None
        return array
    with suppress(ValueError):  # rows of unequal length
        array = np.asarray(X)
        # Among lists, NumPy would turn the numbers beside text into text.
        if array.dtype.kind not in "US" or hasattr(X, "dtype"):
            return array
    return np.array(X, object)


class PandasTable(Table):
    container = "pandas"

    @cached_property
    def labels(self) -> Sequence[Label]:
        names = self.data.columns.tolist()
        labels = tuple(name if type(name) in (str, int) else str(name) for name in names)
        return range(len(labels)) if labels == tuple(range(len(labels))) else labels

    def cells(self, position: int) -> Cells:
        return _pandas_cells(self.data.iloc[:, position])

    def storages(self, positions: Sequence[int]) -> tuple[Storage, ...]:
        dtypes = self.data.dtypes.tolist()
        storages = {id(dtypes[position]): dtypes[position] for position in positions}
        storages = {key: _pandas_storage(dtype) for key, dtype in storages.items()}
        return tuple(storages[id(dtypes[position])] for position in positions)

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
        for position, (array, zone) in columns.items():
            series = self.data.iloc[:, position]
            if (gaps := series.isna().to_numpy()).any():
                filled = _fill_pandas(series, gaps, Values(array[gaps], zone))
                result.isetitem(position, filled.set_axis(result.index))
        return result

    @staticmethod
    def build(columns: Mapping[Label, Values], storages: Sequence[Storage], width: int) -> Any:
        import pandas as pd

        pairs = zip(columns.items(), map(_pandas_dtype, storages), strict=True)
        return pd.DataFrame({name: _to_pandas(values, dtype) for (name, values), dtype in pairs})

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


def _pandas_cells(series: Any) -> Cells:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return read_cells(series.to_numpy())
    index, distinct = series.factorize(sort=isinstance(dtype, pd.CategoricalDtype))
    if isinstance(dtype, pd.CategoricalDtype):
        cells = _pandas_cells(dtype.categories[distinct.codes])
        cells = replace(cells, declared=True, ordered=bool(dtype.ordered))
    elif isinstance(dtype, pd.DatetimeTZDtype):
        cells = read_cells(distinct.tz_convert(None).to_numpy(), _pandas_zone(dtype))
    else:
        cells = read_cells(distinct.to_numpy() if dtype.kind in "biuf" else distinct.to_numpy("O"))
    return replace(cells, index=np.append(cells.index, -1)[index])


def _pandas_storage(dtype: Any) -> Storage:
    import pandas as pd

    if isinstance(dtype, pd.CategoricalDtype):
        cells = _pandas_cells(dtype.categories)
        return Storage("category", cells.distinct, bool(dtype.ordered))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Storage(f"datetime64[{dtype.unit}, {_pandas_zone(dtype)}]")
    storage = Storage(str(dtype))
    is_kept = PandasTable.is_valid(storage) and not isinstance(dtype, pd.IntervalDtype)
    return storage if is_kept else Storage("object")


def _pandas_dtype(storage: Storage) -> Any:
    import pandas as pd

    if storage.categories is None:
        return pd.api.types.pandas_dtype(storage.name)
    return pd.CategoricalDtype(as_objects(storage.categories, None).tolist(), storage.ordered)


def _to_pandas(values: Values, dtype: Any) -> Any:
    """A Series of the dtype. A categorical one gains any category that it lacks."""
    import pandas as pd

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
    is_text = dtype != np.dtype(object) and pd.api.types.is_string_dtype(dtype)
    zone = _pandas_zone(dtype)
    array = convert(*values, "U" if is_text else dtype.kind, zone)
    cells = in_zone(array, zone) if array.dtype.kind == "M" else array
    return pd.Series(cells, dtype=object if array.dtype == object else None).astype(dtype)


def _fill_pandas(series: Any, gaps: np.ndarray, values: Values) -> Any:
    import pandas as pd

    present = series[~gaps]
    try:
        new = _to_pandas(values, series.dtype)
    except (TypeError, ValueError):  # such as labels for a column of NaN
        new = pd.Series(as_objects(*values).tolist(), dtype=None if gaps.all() else object)
    order = np.argsort(np.argsort(gaps, kind="stable"))
    if isinstance(new.dtype, pd.CategoricalDtype):
        present = present.cat.set_categories(new.dtype.categories)
    return new if gaps.all() else pd.concat([present.astype(new.dtype), new]).iloc[order]


class PolarsTable(Table):
    container = "polars"

    @cached_property
    def labels(self) -> Sequence[Label]:
        return tuple(self.data.columns)

    def cells(self, position: int) -> Cells:
        import polars as pl

        series = self.data.to_series(position)
        dtype, gaps, present = series.dtype, series.is_null().to_numpy(), series.drop_nulls()
        if dtype == pl.Enum:
            used, index = np.unique(present.to_physical().to_numpy(), return_inverse=True)
            positions = np.full(len(series), -1)
            positions[~gaps] = index
            return Cells(dtype.categories.to_numpy()[used], positions, None, True, True)
        values = np.fromiter(present, object) if dtype == pl.Int128 else present.to_numpy()
        if dtype.is_nested():
            raise InputError(f"a cell must be text, a number or a date, not {dtype}.")
        cells = read_cells(values, zone_name(getattr(dtype, "time_zone", None)), gaps)
        return replace(cells, declared=dtype == pl.Categorical)

    def storages(self, positions: Sequence[int]) -> tuple[Storage, ...]:
        dtypes = self.data.dtypes
        return tuple(_polars_storage(dtypes[position]) for position in positions)

    def pack_binary(self, positions: Sequence[int], workers: Workers = SERIAL) -> Rows | None:
        frame = self.data if positions == range(self.shape[1]) else self.data[:, list(positions)]
        if any(_polars_kind(dtype) not in "bif" for dtype in set(frame.dtypes)):
            return None
        is_uniform = len(set(frame.dtypes)) == 1 and not any(frame.null_count().row(0))
        cells = (frame if is_uniform else frame.cast(float)).to_numpy()
        return None if cells.dtype == object else pack_matrix(cells, workers)

    def filled(self, columns: Mapping[int, Values]) -> Any:
        changed = []
        for position, (array, zone) in columns.items():
            series = self.data.to_series(position)
            gaps = (series.fill_nan(None) if series.dtype.is_float() else series).is_null()
            if gaps.any():
                values = Values(array[gaps.to_numpy()], zone)
                changed.append(_fill_polars(series, gaps.to_numpy(), values))
        return self.data.with_columns(changed)

    @staticmethod
    def build(columns: Mapping[Label, Values], storages: Sequence[Storage], width: int) -> Any:
        import polars as pl

        return pl.DataFrame(
            _to_polars(values, _polars_dtype(storage, values.zone)).alias(str(name))
            for (name, values), storage in zip(columns.items(), storages, strict=True)
        )

    @staticmethod
    def is_valid(storage: Storage) -> bool:
        if storage.categories is not None:
            return storage.name == "Enum" and all(type(item) is str for item in storage.categories)
        decimal = re.fullmatch(r"Decimal (\d\d?) (\d\d?)", storage.name)
        if decimal:
            return int(decimal[2]) <= int(decimal[1]) <= 38 and int(decimal[1]) > 0
        plain = r"U?Int(8|16|32|64|128)|Float(32|64)|Boolean|String|Binary|Categorical|Date|Time"
        return bool(re.fullmatch(plain + r"|(Datetime|Duration) [mun]s", storage.name))


def _polars_kind(dtype: Any) -> str:
    if dtype.is_numeric():
        return "i" if dtype.is_integer() else "f"
    kinds = {"Boolean": "b", "Date": "M", "Datetime": "M", "Duration": "m"}
    return kinds.get(dtype.base_type().__name__, "U")


def _polars_storage(dtype: Any) -> Storage:
    name = dtype.base_type().__name__
    if name == "Enum":
        return Storage(name, dtype.categories.to_numpy(), True)
    options = [str(getattr(dtype, key, "")) for key in ("time_unit", "precision", "scale")]
    storage = Storage(" ".join([name, *filter(None, options)]))
    if PolarsTable.is_valid(storage):
        return storage
    return Storage("Float64" if dtype.is_numeric() else "String")


def _polars_dtype(storage: Storage, zone: str | None) -> Any:
    import polars as pl

    if storage.categories is not None:
        return pl.Enum(storage.categories.tolist())
    name, *options = storage.name.split()
    arguments = [int(option) if option.isdigit() else option for option in options]
    return getattr(pl, name)(*arguments, *([zone] if name == "Datetime" else []))


def _to_polars(values: Values, dtype: Any) -> Any:
    import polars as pl

    zone = getattr(dtype, "time_zone", None)
    array = convert(*values, _polars_kind(dtype), zone)
    if array.dtype.kind in "Mm" and not array.dtype.str.endswith("ns]"):
        array = array.astype(f"{array.dtype.kind}8[us]")
    series = (
        pl.Series(array.tolist(), dtype=pl.String) if array.dtype == object else pl.Series(array)
    )
    try:
        if dtype == pl.Time:
            return series.str.to_time("%T%.f")
        return (series.dt.replace_time_zone("UTC") if zone else series).cast(dtype)
    except pl.exceptions.PolarsError as error:
        raise InputError(str(error).splitlines()[0]) from None


def _fill_polars(series: Any, gaps: np.ndarray, values: Values) -> Any:
    import polars as pl

    new = None
    if series.dtype != pl.Null:
        with suppress(InputError):
            new = _to_polars(values, series.dtype)
    if new is None:  # such as labels for a column of nulls
        new = pl.Series(as_objects(*values).tolist(), strict=False)
    parts = [new.alias("").to_frame()]
    if not gaps.all():
        parts.insert(0, series.filter(~gaps).alias("").to_frame())
    joined = pl.concat(parts, how="vertical_relaxed").to_series()
    return joined.gather(np.argsort(np.argsort(gaps, kind="stable"))).alias(series.name)


CONTAINERS: dict[str, type[Table]] = {
    "numpy": ArrayTable,
    "pandas": PandasTable,
    "polars": PolarsTable,
}
