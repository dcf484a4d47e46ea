"""One view of the tables that users pass in, and its forms for arrays and sparse matrices."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.errors import InputError
from xpc.io.values import Factorised, Label, convert, factorise, object_kind
from xpc.kernels.rows.packing import Rows, all_binary, frozen, pack_binary, pack_sparse_binary
from xpc.kernels.rows.planes import planes_by_column

_ROWS_TO_TURN = 256
_REMEMBERED_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Storage:
    """A dtype, in a form that can be saved."""

    name: str
    categories: np.ndarray | None = None
    ordered: bool = False
    objects: str = "O"  # the kind for `convert` that gives its Python objects


Masks = Mapping[Label, np.ndarray]  # of rows, by column
EmptyColumns = Mapping[Label, Storage | None]  # their dtypes; text if None


class Values(NamedTuple):
    """A column on its way out."""

    array: np.ndarray
    zone: str | None
    objects: str = "O"  # as in training, for a column of Python objects
    only: Any = True  # a mask of the rows that `filled` may fill

    @property
    def is_text(self) -> bool:
        """Whether these are labels. A column without values gives way to them, even to "007"."""
        return bool(self.array.dtype == object)


class Table(ABC):
    container: str
    text_dtype: str
    whole_dtype: str
    _read: dict[int, Factorised] | None = None

    def __init__(self, data: Any) -> None:
        self.data = data
        self.shape: tuple[int, int] = data.shape

    @property
    def labels(self) -> Sequence[Label]:
        """The column names; a range if the columns are only numbered."""
        return range(self.shape[1])

    def remembering(self, most_cells: float = _REMEMBERED_CELLS) -> "Table":
        """This table, set to read each column once, unless that would take much memory."""
        if self._read is None and self.shape[0] * self.shape[1] <= most_cells:
            self._read = {}
        return self

    def factorised(self, position: int) -> Factorised:
        if self._read is None:
            return self._factorised(position)
        if position not in self._read:
            self._read[position] = self._factorised(position)
        return self._read[position]

    @abstractmethod
    def _factorised(self, position: int) -> Factorised: ...

    @abstractmethod
    def storages(self, positions: Sequence[int]) -> tuple[Storage, ...]:
        """The dtypes of these columns; for an array, one unless they differ in their objects."""

    @abstractmethod
    def pack_binary(self, positions: Sequence[int], workers: Workers = SERIAL) -> Rows | None:
        """These columns, if they are numbers that are all 0, 1 or missing."""

    @abstractmethod
    def filled(self, columns: Mapping[int, Values]) -> Any:
        """A copy in which missing cells take these values."""

    @classmethod
    @abstractmethod
    def build(cls, columns: Mapping[Label, Values], storages: Sequence[Storage], width: int) -> Any:
        """A new table of this kind. An array has `width` columns, and leaves the others missing."""

    @abstractmethod
    def with_missing(self, missing: Masks, empty: EmptyColumns, labels: Sequence[Label]) -> Any:
        """A table from `build` with these cells missing and these columns added, in this order."""

    @classmethod
    def storage_for(cls, keys: np.ndarray, dtype: str | None) -> Storage:
        """The dtype, or a wider one if it cannot hold these whole numbers or texts."""
        if keys.dtype == object:
            return Storage(dtype or cls.text_dtype)
        bits = re.search(r"(?i)int(8|16|32)|float(16|32)|^[iuf][124]$", dtype or "")
        size = int(bits[1] or bits[2] or 8 * int(bits[0][1])) if bits else 64
        limit = 2 ** (size * 2 // 3 if bits and bits[0][0] in "fF" else size - 1)
        return Storage(dtype if dtype and keys.max() < limit else cls.whole_dtype)

    @staticmethod
    @abstractmethod
    def is_valid(storage: Storage) -> bool: ...


def pack_matrix(cells: np.ndarray, workers: Workers) -> Rows | None:
    """`pack_binary` for either order. Frames lie by column, and bits turn faster than cells."""
    if cells.flags.c_contiguous or not cells.flags.f_contiguous or len(cells) < _ROWS_TO_TURN:
        return pack_binary(cells, workers)
    if (turned := pack_binary(cells.T, workers)) is None:
        return None
    bits, missing = frozen(planes_by_column(turned.bits, len(cells))), None
    if turned.missing is not None:
        missing = frozen(planes_by_column(turned.missing, len(cells)))
    return Rows(bits, missing, all_binary(cells.shape[1]))


class ArrayTable(Table):
    container, text_dtype, whole_dtype = "numpy", "O", "f8"

    def _factorised(self, position: int) -> Factorised:
        return factorise(self.data[:, position])

    def storages(self, positions: Sequence[int]) -> tuple[Storage, ...]:
        dtype = self.data.dtype
        kinds = [object_kind(self.data[:, at]) for at in positions] if dtype.kind == "O" else []
        if set(kinds) - {"O", "U"}:
            return tuple(Storage("O", objects=kind) for kind in kinds)
        # Text is saved without its width, which the values give; long floats are not portable.
        name = dtype.str[1:] if dtype.kind in "biufMm" else dtype.kind
        return (Storage("f8" if name == "f16" else name),)

    def pack_binary(self, positions: Sequence[int], workers: Workers = SERIAL) -> Rows | None:
        if self.data.dtype.kind not in "biuf":
            return None
        everything = positions == range(self.shape[1])
        return pack_matrix(self.data if everything else self.data[:, list(positions)], workers)

    def filled(self, columns: Mapping[int, Values]) -> Any:
        result = self.data.copy(order="K")
        if result.dtype.kind in "biuUS" or not columns:
            return result
        if result.dtype.kind == "f" and all(v.array.dtype.kind in "biuf" for v in columns.values()):
            given = np.full(result.shape[::-1], np.nan, result.dtype)
            given[list(columns)] = [np.where(v.only, v.array, np.nan) for v in columns.values()]
            np.copyto(result, given.T, where=np.isnan(result))
            return result
        for position, values in columns.items():
            array, zone, objects, only = values
            missing = (self.factorised(position).index < 0) & only
            if values.is_text and missing.all():
                result = result.astype(object, copy=False)
            kind = objects if result.dtype == object else result.dtype.kind
            try:
                result[missing, position] = convert(array[missing], zone, kind, None)
            except InputError:
                result = result.astype(object)
                result[missing, position] = convert(array[missing], zone, "O", None)
        return result

    @classmethod
    def build(cls, columns: Mapping[Label, Values], storages: Sequence[Storage], width: int) -> Any:
        dtype = np.dtype(storages[0].name)
        if len(columns) < width and dtype.kind not in "fMm":
            is_exact = dtype.kind in "biu" and all(
                np.abs(array.astype(float)).max(initial=0) < 2**53 for array, *_ in columns.values()
            )
            dtype = np.dtype(float if is_exact else object)
        shape = (len(next(iter(columns.values())).array), width)
        result = np.empty(shape, object if dtype.kind in "UST" else dtype)
        if len(columns) < width:
            result[:] = None
        for position, (array, zone, objects, _) in columns.items():
            kind = {"O": objects, "S": "bytes"}.get(dtype.kind, dtype.kind)
            result[:, int(position)] = convert(array, zone, kind, None)
        return result.astype(dtype, copy=False)

    def with_missing(self, missing: Masks, empty: Any, labels: Any) -> Any:
        is_able = not missing or self.data.dtype.kind in "fMmO"
        result = self.data if is_able else self.data.astype(object)
        for position, rows in missing.items():
            result[rows, position] = None
        return result

    @staticmethod
    def is_valid(storage: Storage) -> bool:
        pattern = r"b1|[iu][1248]|f[248]|[OUST]|[Mm]8(\[([YMWDhm]|[mun]?s)\])?"
        return bool(re.fullmatch(pattern, storage.name))


class SparseTable(ArrayTable):
    @cached_property
    def _by_column(self) -> Any:
        return self.data.tocsc(copy=True)

    def _factorised(self, position: int) -> Factorised:
        return factorise(self._by_column[:, [position]].toarray().ravel())

    def pack_binary(self, positions: Sequence[int], workers: Workers = SERIAL) -> Rows | None:
        everything = positions == range(self.shape[1])
        return pack_sparse_binary(self.data if everything else self._by_column[:, list(positions)])

    def filled(self, columns: Mapping[int, Values]) -> Any:
        result = self.data.tocsc(copy=True)
        result.sum_duplicates()
        for position, (array, zone, _, only) in columns.items():
            entries = np.arange(*result.indptr[position : position + 2])
            missing = entries[np.isnan(result.data[entries])]
            missing = missing[np.broadcast_to(only, len(array))[result.indices[missing]]]
            result.data[missing] = convert(array[result.indices[missing]], zone, "f", None)
        return result.asformat(self.data.format)
