"""Arrow columns of any type, for Arrow tables and for the pandas columns that Arrow backs.

Arrow's compute functions refuse many of its types, such as `string_view`. So the work is done on a
decoded column, and the result is encoded again.
"""

import re
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpc.errors import InputError
from xpc.io.containers import Storage, Values
from xpc.io.values import Factorised, convert, factorise, is_zone, zone_name

_DECODED_TYPES = {
    pa.string_view(): pa.large_string(),
    pa.binary_view(): pa.large_binary(),
    pa.float16(): pa.float32(),
}
_FLOAT_NAMES = {"halffloat": "float16", "float": "float32"}  # keys are checked against the width
_CANNOT_HOLD = (ValueError, TypeError, OverflowError, NotImplementedError)

# The types with arguments, as Arrow prints them. `type_for_alias` reads the others.
_TYPE_NAMES: dict[str, Any] = {
    r"(decimal(?:32|64|128|256))\((\d\d?), (-?\d\d?)\)": lambda name, *digits: getattr(pa, name)(
        *map(int, digits)
    ),
    r"timestamp\[(\w+), tz=(.+)\]": lambda unit, zone: is_zone(zone) and pa.timestamp(unit, zone),
    r"fixed_size_binary\[(\d{1,6})\]": lambda width: pa.binary(int(width)),
    r"extension<arrow\.(uuid|bool8)>": lambda name: getattr(pa, name)(),
    r"extension<arrow\.json>": lambda: pa.json_(),
    r"dictionary<values=(.+), indices=(\w+), ordered=([01])>": lambda values, indices, ordered: (
        pa.dictionary(indices, _named_type(values), ordered == "1")
    ),
    r"run_end_encoded<run_ends: (\w+), values: (.+)>": lambda ends, values: pa.run_end_encoded(
        ends, _named_type(values)
    ),
}


def factorise_column(column: pa.ChunkedArray) -> Factorised:
    if pa.types.is_dictionary(column.type):
        cells = factorise_column(_decoded(column))
        if not column.type.ordered:
            return replace(cells, declared=True)
        ranks = pc.index_in(_decoded(column), _categories(column)).fill_null(-1).to_numpy()
        observed = np.flatnonzero(cells.index >= 0)
        order = cells.index[observed[np.unique(ranks[observed], return_index=True)[1]]]
        index = cells.spread(np.argsort(order), -1)
        return Factorised(cells.distinct[order], index, cells.zone, True, True)
    decoded = _decoded(column)
    if pa.types.is_nested(dtype := decoded.type):
        raise InputError(f"a cell must be text, a number or a date, not {dtype}.")
    present = decoded.drop_null()
    if pa.types.is_time(dtype):  # Python's times end at microseconds
        present = present.cast(pa.time64("us"), safe=False)
    if column.type == pa.uuid():
        values = np.array([str(uuid.UUID(bytes=item)) for item in present.to_pylist()], object)
    else:
        values = present.to_numpy()
    if pa.types.is_date(dtype):
        values = values.astype("M8[D]")
    return factorise(values, zone_name(getattr(dtype, "tz", None)), decoded.is_null().to_numpy())


def fill_column(column: pa.ChunkedArray, values: Values) -> pa.ChunkedArray:
    """The column with these values in its missing cells, in a wider type if it needs one."""
    decoded = _decoded(column)
    missing = decoded.is_null(nan_is_null=True).to_numpy() & values.only
    if not missing.any():
        return column
    values, categories = values._replace(array=values.array[missing]), _categories(column)
    if missing.all():
        is_mistyped = values.is_text and _kind(decoded.type) in "bif"
        return new_column(values, pa.null() if is_mistyped else column.type, categories)
    order = np.argsort(np.argsort(missing, kind="stable"))

    def joined(new: pa.Array) -> pa.ChunkedArray:
        return pa.chunked_array([*decoded.filter(~missing).cast(new.type).chunks, new]).take(order)

    with suppress(*_CANNOT_HOLD):
        return _encoded(joined(_converted(values, column.type)), column.type, categories)
    try:
        return joined(_inferred(values))
    except _CANNOT_HOLD:
        example = str(values.array[0])
        raise InputError(f"a column of {column.type} cannot hold the fill {example!r}.") from None


def new_column(values: Values, dtype: pa.DataType, categories: Any = None) -> pa.ChunkedArray:
    """The values in this type, or in a wider one if they need it."""
    with suppress(*_CANNOT_HOLD):
        return _encoded(pa.chunked_array([_converted(values, dtype)]), dtype, categories)
    return pa.chunked_array([_inferred(values)])


def build_column(values: Values, storage: Storage) -> pa.ChunkedArray:
    """As `new_column`, for a stored type."""
    dtype, categories = stored_type(storage), None
    if storage.categories is not None:
        categories = _converted(Values(storage.categories, values.zone), dtype)
    return new_column(values, dtype, categories)


def take_cells(column: pa.ChunkedArray, positions: Any) -> pa.ChunkedArray:
    """The cells at these positions. A null position takes a null."""
    with suppress(NotImplementedError):
        return column.take(positions)
    with suppress(NotImplementedError):
        return _encoded(_decoded(column).take(positions), column.type, None)
    # What is left are lists and structs that hold views.
    cells = [None if at is None else column[at].as_py() for at in pa.array(positions).to_pylist()]
    return pa.chunked_array([pa.array(cells, column.type)])


def without_cells(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """The column with nulls in the rows of this mask."""
    return take_cells(column, pa.array(np.arange(len(rows)), mask=rows))


def column_storage(column: pa.ChunkedArray) -> Storage:
    """The column's type. Text stands in for one that a model cannot name, such as a list."""
    for dtype in (column.type, _decoded_type(column.type)):
        name = _FLOAT_NAMES.get(str(dtype), str(dtype))
        with suppress(ValueError):
            _named_type(name)
            if not getattr(dtype, "ordered", False):
                return Storage(name)
            categories = factorise_column(pa.chunked_array([_categories(column)]))
            return Storage(name, categories.distinct, True)
    return Storage(f"timestamp[{dtype.unit}, tz=UTC]" if pa.types.is_timestamp(dtype) else "string")


def stored_type(storage: Storage) -> pa.DataType:
    """The type that `column_storage` named; ValueError if there is none."""
    dtype = _named_type(storage.name)
    if storage.categories is not None and not pa.types.is_dictionary(dtype):
        raise ValueError(f"{dtype} has no categories")
    return dtype


def _named_type(name: str) -> pa.DataType:
    for pattern, make in _TYPE_NAMES.items():
        # The limit on the length bounds the nesting, as names come from files.
        if len(name) < 200 and (match := re.fullmatch(pattern, name)):
            with suppress(TypeError, AttributeError):  # an older pyarrow lacks some types
                if isinstance(dtype := make(*match.groups()), pa.DataType):
                    return dtype
    return pa.type_for_alias(name)


def _decoded_type(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(dtype) or pa.types.is_run_end_encoded(dtype):
        return _decoded_type(dtype.value_type)
    if isinstance(dtype, pa.BaseExtensionType):
        return pa.bool_() if dtype == pa.bool8() else _decoded_type(dtype.storage_type)
    if pa.types.is_decimal(dtype) and dtype.bit_width < 128:
        return pa.decimal128(dtype.precision, dtype.scale)
    return _DECODED_TYPES.get(dtype, dtype)


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The same cells in a type that compute functions take, with every missing one a null."""
    dtype = _decoded_type(column.type)

    def decode(array: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(array.type):
            return decode(array.dictionary).take(array.indices)
        if pa.types.is_run_end_encoded(array.type):
            rows = array.offset + np.arange(len(array))  # `run_end_decode` refuses views
            return decode(array.values).take(np.searchsorted(array.run_ends, rows, "right"))
        return decode(array.storage) if isinstance(array, pa.ExtensionArray) else array.cast(dtype)

    return column if dtype == column.type else pa.chunked_array(map(decode, column.chunks), dtype)


def _encoded(decoded: pa.ChunkedArray, dtype: pa.DataType, categories: Any) -> pa.ChunkedArray:
    """The reverse of `_decoded`. A dictionary starts with the categories, in their order."""

    def encode(array: pa.Array, dtype: pa.DataType) -> pa.Array:
        if pa.types.is_dictionary(dtype):
            known = array if categories is None else pa.concat_arrays([categories, array])
            labels = known.unique().drop_null()
            indices = pc.index_in(array, labels).cast(dtype.index_type)
            dictionary = encode(labels, dtype.value_type)
            return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=dtype.ordered)
        if pa.types.is_run_end_encoded(dtype):
            return pc.run_end_encode(encode(array, dtype.value_type), dtype.run_end_type)
        if isinstance(dtype, pa.BaseExtensionType):
            return dtype.wrap_array(encode(array, dtype.storage_type))
        return array.cast(dtype)

    if decoded.type == dtype:
        return decoded
    return pa.chunked_array([encode(decoded.combine_chunks(), dtype)])


def _categories(column: pa.ChunkedArray) -> pa.Array | None:
    """The decoded values of a column's dictionaries. Each chunk may have a different one."""
    if not pa.types.is_dictionary(column.type):
        return None
    parts = pa.chunked_array([chunk.dictionary for chunk in column.chunks], column.type.value_type)
    return _decoded(parts).unique().drop_null()


def _kind(dtype: pa.DataType) -> str:
    """The kind for `convert` of the values that a decoded type holds."""
    if pa.types.is_decimal(dtype):
        return f"decimal {dtype.scale}"
    kinds = {
        "b": [pa.types.is_boolean],
        "i": [pa.types.is_integer],
        "f": [pa.types.is_floating],
        "M": [pa.types.is_timestamp, pa.types.is_date],
        "m": [pa.types.is_duration],
        "time": [pa.types.is_time],
        "bytes": [pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary],
    }
    return next((kind for kind, tests in kinds.items() if any(test(dtype) for test in tests)), "U")


def _converted(values: Values, dtype: pa.DataType) -> pa.Array:
    """The values as the decoded cells of a column of this type."""
    decoded = _decoded_type(dtype)
    if dtype == pa.uuid():
        return pa.array([uuid.UUID(str(item)).bytes for item in values.array], decoded)
    kind, zone = _kind(decoded), zone_name(getattr(decoded, "tz", None))
    array = convert(values.array, values.zone, kind, zone)
    # Floats and times lose the digits that the type lacks. Whole numbers must not wrap around.
    is_rounded = kind in ("f", "M", "m", "time")
    return (
        pa.array(array).cast(decoded, safe=not is_rounded) if len(array) else pa.nulls(0, decoded)
    )


def _inferred(values: Values) -> pa.Array:
    return pa.array(convert(values.array, values.zone, values.objects, None).tolist())
