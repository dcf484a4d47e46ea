"""Stray words in a column of numbers or times, which an audit reports instead of refusing."""

import datetime as dt
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from xpc.errors import InputError
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.pandas_frames import frame_of
from xpc.io.values import Factorised, factorise_items, parse
from xpc.schema.identifier_signs import Hint, hint_of_name

_MOST_WORDS = 0.1  # of the cells; a column with more holds labels
_FEW_CODES, _FEW_CODES_SHARE = 2, 1e-3  # more cells like 12A or C1234 make a column of codes
_CODE, _PADDED = re.compile(r"(?=.*\d)\w+([-/ ]\w+)*").fullmatch, re.compile(r"0\d+").fullmatch


def split_words(cells: Factorised) -> tuple[Factorised, np.ndarray]:
    """The cells as numbers or times, and a mask of the rows that hold something else."""
    if cells.distinct.dtype != object:
        return cells, np.zeros(len(cells.index), bool)
    items = [parse(item) if isinstance(item, str) else item for item in cells.distinct]
    kinds = np.array([_kind(item) for item in items], np.intp)
    main = 1 + np.bincount(kinds, cells.counts(None), 3)[1:].argmax()
    values = factorise_items(
        x if kind == main else None for x, kind in zip(items, kinds, strict=True)
    )
    index = cells.spread(values.index, -1)
    return Factorised(values.distinct, index, values.zone), (index < 0) & (cells.index >= 0)


def _kind(item: Any) -> int:
    if isinstance(item, dt.datetime):
        return 2
    return int(isinstance(item, int | float) and bool(np.isfinite(float(item))))


def columns_with_words(table: Table, positions: Iterable[int]) -> list[int]:
    """Those that hold numbers or times but for a few words."""
    found = []
    for at in positions:
        with suppress(InputError):  # learning reports what it cannot read
            if _has_strays(table.labels[at], table.factorised(at)):
                found.append(at)
    return found


def _has_strays(name: Any, cells: Factorised) -> bool:
    if cells.distinct.dtype != object or cells.declared:
        return False
    values, is_word = split_words(cells)
    count, total = is_word.sum(), np.sum(cells.index >= 0)
    if not 0 < count <= max(_MOST_WORDS * total, total > 3):
        return False
    if not all(isinstance(item, str) for item in cells.distinct):
        return True
    if hint_of_name(name) not in (Hint.NONE, Hint.LABEL) or any(map(_PADDED, cells.distinct)):
        return False
    words = cells.distinct[np.unique(cells.index[is_word])]
    are_codes = values.distinct.dtype.kind in "iu" and all(map(_CODE, words))
    return not are_codes or count <= max(_FEW_CODES, _FEW_CODES_SHARE * total)


def without_words(table: Table, positions: Iterable[int]) -> tuple[Table, dict[int, np.ndarray]]:
    """The table with missing values for the words in these columns, and a mask of those in each."""
    split = {at: split_words(table.factorised(at)) for at in positions}
    if not (masks := {at: is_word for at, (_, is_word) in split.items() if is_word.any()}):
        return table, {}
    columns = {}
    for at, label in enumerate(table.labels):
        columns[label] = Factorised(np.empty(0), np.full(table.shape[0], -1))
        with suppress(InputError):  # an ignored column may hold anything
            columns[label] = split[at][0] if at in masks else table.factorised(at)
    return as_table(frame_of(columns)).remembering(), masks
