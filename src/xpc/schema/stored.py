"""The parts of a schema as plain JSON values. Reading checks everything, since files are input."""

import re
from typing import Any

import numpy as np

from xpc.errors import InputError
from xpc.io.values import is_zone

_ITEM_TYPES: dict[str, set[type]] = {"b": {bool}, "f": {int, float}, "O": {str, bool, int, float}}
_STANDARD_DTYPE = re.compile(r"bool|u?int64|float64|object|(datetime|timedelta)64\[(D|[mun]?s)\]")


def require(condition: Any, what: str) -> None:
    if not condition:
        raise InputError(f"The stored schema is not valid: bad {what}.")


def field(record: Any, key: str, *types: type) -> Any:
    """The entry of a JSON object, which must have one of the types."""
    require(isinstance(record, dict) and type(record.get(key)) in types, repr(key))
    return record.get(key)


def array_field(record: Any, key: str, dtype: Any, length: int | None = None) -> np.ndarray:
    items, dtype = field(record, key, list), np.dtype(dtype)
    require(set(map(type, items)) <= _ITEM_TYPES.get(dtype.kind, {int}), repr(key))
    require(length in (None, len(items)), f"length of {key!r}")
    require(np.isfinite([item for item in items if type(item) is float]).all(), repr(key))
    try:
        array = np.array(items, np.int64 if dtype.kind in "Mm" else dtype).view(dtype)
    except OverflowError:
        require(False, repr(key))
    require(dtype.kind not in "Mm" or not np.isnat(array).any(), repr(key))
    return array


def values_to_json(values: np.ndarray) -> dict[str, Any]:
    items = values.view(np.int64) if values.dtype.kind in "Mm" else values
    return {"dtype": str(values.dtype), "items": items.tolist()}


def values_field(record: Any, key: str, length: int | None = None) -> np.ndarray:
    stored = field(record, key, dict)
    require(_STANDARD_DTYPE.fullmatch(field(stored, "dtype", str)), f"dtype of {key!r}")
    return array_field(stored, "items", stored["dtype"], length)


def zone_field(record: Any, values: np.ndarray) -> str | None:
    zone = field(record, "zone", str, type(None))
    require(zone is None or (values.dtype.kind == "M" and is_zone(zone)), "time zone")
    return zone


def require_shares(owners: np.ndarray, shares: np.ndarray) -> None:
    """The codes are 0 to k - 1, and the shares within each sum to 1."""
    require(len(owners) and owners.min() >= 0 and owners.max() < 256, "codes")
    require(((shares > 0) & (shares <= 1)).all(), "shares")
    require(np.allclose(np.bincount(owners, shares), 1, rtol=0, atol=1e-9), "shares")
