"""The cells of one column, in a few standard dtypes, and conversions between those dtypes.

The standard dtypes are bool, int64, uint64, float64, datetime64 (in UTC where there is a time
zone), timedelta64 and object, which holds text or a mixture of text and numbers.
"""

import datetime as dt
import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from decimal import MAX_PREC, Context, Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from xpc.errors import InputError

Label = str | int
COMPLEX_MESSAGE = "X holds complex numbers. Complex data not supported."
_ANY_BYTES = "surrogateescape"  # bytes that are no UTF-8 stay distinct as text, and come back
_NEAREST_UNIT = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s", "generic": "s"}


@dataclass(frozen=True)
class Factorised:
    """A column as its distinct values, so that each is converted and looked up once."""

    distinct: np.ndarray
    index: np.ndarray  # (rows,) positions in `distinct`; -1 where the cell is missing
    zone: str | None = None
    declared: bool = False  # the dtype is categorical
    ordered: bool = False  # the dtype puts `distinct` in order

    def counts(self, weights: np.ndarray | None) -> np.ndarray:
        """The weight of the rows that hold each distinct value."""
        return np.bincount(self.index + 1, weights, len(self.distinct) + 1)[1:].astype(float)

    def take(self, rows: np.ndarray) -> "Factorised":
        """Some rows, with only the values that they hold."""
        index, is_used = self.index[rows], np.zeros(len(self.distinct) + 1, bool)
        is_used[index] = True
        moved = np.append(np.cumsum(is_used[:-1]) - 1, -1)
        return replace(self, distinct=self.distinct[is_used[:-1]], index=moved[index])

    def spread(self, per_value: np.ndarray, missing: Any) -> np.ndarray:
        """One entry for each row, from one for each distinct value."""
        return np.concatenate([per_value, np.array([missing], per_value.dtype)])[self.index]


@contextmanager
def about_column(name: Any) -> Iterator[None]:
    """Name the column in any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Column {name!r}: {error}") from None


def suggestion(wanted: Any, known: Iterable[Any]) -> str:
    """A sentence that offers the nearest of the known names, or else lists some."""
    spellings = {str(name).casefold(): name for name in known}
    if nearest := difflib.get_close_matches(str(wanted).casefold(), spellings, 1, 0.5):
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return f"Choose from {listing(list(spellings.values()))}."


def value_text(value: Any) -> str:
    """A value, without the digits or the time of day that say nothing."""
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e6 <= abs(float(value)) < 1e15 else f"{value:.6g}"
    return value if isinstance(value, str) else str(value).removesuffix(" 00:00:00")


def one_line(text: Any, most: int = 40) -> str:
    """Users' text on one short line, without the codes that would steer a terminal."""
    shown = "".join(c if c.isprintable() else " " for c in str(text)[: most + 1])
    return shown if len(shown) <= most else f"{shown[: most - 3]}..."


def listing(items: list[Any], limit: int = 5) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(repr(item)[:60] for item in items[:limit]) + more


def factorise(values: np.ndarray, zone: str | None = None, missing: Any = None) -> Factorised:
    """Factorise a column. With the mask `missing`, `values` holds the other rows only."""
    values = _widen(values)
    is_time = values.dtype.kind in "Mm"
    observed = ~(np.isnat(values) if is_time else pd.isna(values))
    index = np.full(len(values), -1)
    keys = (values.view(np.int64) if is_time else values)[observed]
    try:
        is_lone = len(keys) == 1 and (keys.dtype != object or type(keys[0]) is str)
        index[observed], distinct = (0, keys) if is_lone else pd.factorize(keys)
    except TypeError as error:
        raise InputError(f"a cell must be text, a number or a date ({error}).") from None
    if missing is not None:
        index, present = np.full(len(missing), -1), index
        index[~missing] = present
    if values.dtype == object:
        distinct, zone = narrow(distinct)
    return Factorised(distinct.view(values.dtype) if is_time else distinct, index, zone)


def factorise_items(items: Iterable[Any]) -> Factorised:
    return factorise(np.fromiter(items, object))


def _widen(values: np.ndarray) -> np.ndarray:
    kind = values.dtype.kind
    if kind == "c":
        raise InputError(COMPLEX_MESSAGE)
    if kind in "Mm":
        unit = np.datetime_data(values.dtype)[0]
        return values.astype(f"{kind}8[{_NEAREST_UNIT.get(unit, unit)}]", copy=False)
    if kind == "f":
        return values.astype(np.float64, copy=False) + 0.0  # -0.0 becomes 0.0
    if kind == "u" and values.max(initial=0) >= 2**63:
        return values.astype(np.uint64)
    return values.astype({"b": bool, "i": np.int64, "u": np.int64}.get(kind, object), copy=False)


def narrow(objects: np.ndarray) -> tuple[np.ndarray, str | None]:
    """Python objects in the standard dtype that holds them all, and their time zone."""
    kind = pd.api.types.infer_dtype(objects)
    if kind == "string" and set(map(type, objects)) == {str}:
        return objects, None
    if kind == "date" and not any(isinstance(item, dt.datetime) for item in objects):
        return objects.astype("M8[D]"), None
    if kind in ("date", "datetime", "datetime64"):
        zones = {zone_name(getattr(item, "tzinfo", None)) for item in objects}
        # `to_datetime` stops at the year 2262 before pandas 3.
        times = np.array([pd.Timestamp(item).to_datetime64() for item in objects])
        return times, zones.pop() if len(zones) == 1 else "UTC"
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta(objects).to_numpy(), None
    items = [_plain(item) for item in objects]
    if not items or any(isinstance(item, str) for item in items):
        return np.fromiter(items, object), None
    numbers = np.array(items)
    is_plain = numbers.dtype != object and not (numbers.dtype == float and numbers.max() >= 2**63)
    return _widen(numbers if is_plain else as_numbers(np.array(items, object))), None


def _plain(item: Any) -> str | int | float:
    if isinstance(item, complex | np.complexfloating):
        raise InputError(COMPLEX_MESSAGE)
    if isinstance(item, bool | np.bool_):
        return bool(item)
    if isinstance(item, int | np.integer):
        return int(item) if abs(int(item)) < 2**64 else float(Decimal(int(item)))
    if isinstance(item, float | np.floating | Decimal):
        return float(item)
    return item.decode(errors=_ANY_BYTES) if isinstance(item, bytes) else str(item)


def zone_name(zone: Any) -> str | None:
    """The name that a model keeps for a time zone: UTC if it has no portable one."""
    return None if zone is None else str(zone) if is_zone(str(zone)) else "UTC"


def is_zone(name: str) -> bool:
    # pandas would open a "dateutil/" name as a path.
    with suppress(ValueError, LookupError, OSError, TypeError):
        return not name.startswith("dateutil") and pd.Timestamp(0, tz=name).tz is not None
    return False


def require_finite(values: np.ndarray) -> None:
    floats = [item for item in values if isinstance(item, float)] if values.dtype == object else []
    if np.isinf(values if values.dtype.kind == "f" else floats).any():
        raise InputError("infinity is not a value. Mark a cell that is not known with NaN.")


def parse(text: str) -> Any:
    """The number, truth value or ISO date that the text spells; None if there is none."""
    text = text.strip()
    if text.casefold() in ("true", "false"):
        return text.casefold() == "true"
    for reader in (int, float, dt.datetime.fromisoformat):
        with suppress(ValueError):
            return reader(text)
    return None


def as_numbers(values: np.ndarray) -> np.ndarray:
    """The values as numbers, reading any text."""
    if values.dtype.kind in "biuf":
        return values
    numbers = [parse(item) if isinstance(item, str) else item for item in values]
    for item, number in zip(values, numbers, strict=True):
        if not isinstance(number, int | float) or number != number:
            raise InputError(f"{str(item)!r} is not a number.")
    array = np.array(numbers)
    # NumPy takes whole numbers on both sides of 2**63 for floats.
    if array.dtype == float and numbers and all(type(n) is int and n >= 0 for n in numbers):
        return np.array(numbers, np.uint64)
    return np.array([float(Decimal(n)) for n in numbers]) if array.dtype == object else array


def as_times(values: np.ndarray, source: str | None, kind: str, zone: str | None) -> np.ndarray:
    """The values, from zone `source`, as dates (kind "M") in `zone` or as durations (kind "m").

    A time without a zone is read on the clock of `zone`. What is no time gives NaT.
    """
    if values.dtype.kind != kind:
        read = _read_date if kind == "M" else _read_duration
        return np.array([read(item, zone) for item in values], f"{kind}8[us]")
    if (source is None) == (zone is None):
        return values
    if zone is None:
        return in_zone(values, source).tz_localize(None).to_numpy()
    summer = np.ones(len(values), bool)
    local = pd.DatetimeIndex(values).tz_localize(zone, summer, nonexistent="shift_forward")
    return local.tz_convert(None).to_numpy()


def in_zone(times: np.ndarray, zone: str | None) -> Any:
    """Standard dates or durations as a pandas index, on the clock of the zone."""
    return pd.Index(times).tz_localize("UTC").tz_convert(zone) if zone else pd.Index(times)


def _read_date(item: Any, zone: str | None) -> Any:
    try:
        time = dt.datetime.fromisoformat(item.strip() if isinstance(item, str) else "")
    except ValueError:
        return None
    if zone is None:
        return time.replace(tzinfo=None)
    if time.tzinfo is not None:
        return time.astimezone(dt.UTC).replace(tzinfo=None)
    return as_times(np.array([time], "M8[us]"), None, "M", zone)[0]


def _read_duration(item: Any, zone: str | None) -> Any:
    is_text = isinstance(item, str) and parse(item) is None
    duration = pd.to_timedelta(item, errors="coerce") if is_text else pd.NaT
    return None if duration is pd.NaT else duration.to_timedelta64()


def as_objects(values: np.ndarray, zone: str | None) -> np.ndarray:
    """The values as Python objects."""
    if values.dtype.kind in "Mm" and values.dtype != "M8[D]":
        return in_zone(values, zone).to_numpy(object)
    return values.astype(object)


def object_kind(objects: np.ndarray) -> str:
    """The kind for `convert` that gives such Python objects back."""
    kind = pd.api.types.infer_dtype(objects)
    if kind == "decimal":
        exponents = (item.as_tuple().exponent for item in objects[pd.notna(objects)])
        decimals = max((-e for e in exponents if isinstance(e, int)), default=0)
        return f"decimal {min(max(decimals, 0), 999)}"
    return {"time": "time", "bytes": "bytes", "string": "U"}.get(kind, "O")


def convert(values: np.ndarray, source: str | None, kind: str, zone: str | None) -> np.ndarray:
    """The values for a column of this kind; InputError if it cannot hold them.

    The kinds are NumPy's, and "time", "bytes" and "decimal <decimals>" for Python objects.
    """
    if kind.startswith("decimal"):
        step, exact = Decimal(1).scaleb(-int(kind.split()[1])), Context(MAX_PREC)
        numbers = as_numbers(values) + 0
        return np.array([exact.quantize(Decimal(str(n)), step) for n in numbers], object)
    if kind in ("time", "bytes"):
        read = dt.time.fromisoformat if kind == "time" else partial(str.encode, errors=_ANY_BYTES)
        try:
            return np.fromiter(map(read, convert(values, source, "U", None)), object)
        except ValueError as error:
            raise InputError(str(error)) from None
    if kind == "O":
        return as_objects(values, source)
    if kind in "UST":
        if values.dtype.kind == "M" and not source and (values == values.astype("M8[D]")).all():
            values = values.astype("M8[D]")
        elif values.dtype.kind == "f" and is_whole(values):
            values = values.astype(np.int64)
        return np.fromiter(map(str, as_objects(values, source)), object)
    if kind in "Mm":
        times = as_times(values, source, kind, zone)
        if np.isnat(times).any():
            wanted = "an ISO date such as 2024-01-31" if kind == "M" else "a duration"
            raise InputError(f"{str(values[np.isnat(times)][0])!r} is not {wanted}.")
        return times
    numbers = as_numbers(values)
    return np.rint(numbers) if kind != "f" and numbers.dtype.kind == "f" else numbers


def is_whole(numbers: np.ndarray) -> bool:
    """Whether these are whole numbers, small enough that a float holds their halves too."""
    return bool(((np.abs(numbers) < 2**51) & (numbers == np.rint(numbers))).all())
