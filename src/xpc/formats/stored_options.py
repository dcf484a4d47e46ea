"""An estimator's options as plain JSON, and back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from xpc.errors import InputError


def options_to_json(options: dict[str, Any]) -> dict[str, Any]:
    """A dict becomes a list of pairs, since its keys may be numbers."""
    return {name: _plain(name, value) for name, value in options.items()}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if name == "random_state":
        return None  # a generator has moved on, and would not repeat the fit
    if isinstance(value, Mapping):
        value = value.items()
    if not np.iterable(value):
        raise InputError(f"the option {name}={value!r} cannot be saved")
    return [_plain(name, item) for item in value]


def options_from_json(record: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `options_to_json`."""
    if record.get("column_types") is None:
        return record
    try:
        return record | {"column_types": dict(record["column_types"])}
    except (TypeError, ValueError) as error:
        raise InputError("its option 'column_types' is not a list of pairs") from error
