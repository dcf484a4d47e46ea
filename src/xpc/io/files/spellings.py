"""A column of raw text, held as its distinct spellings so that each is looked at once."""

from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd

from xpc.io.files.marks import MISSING_AMONG_VALUES

KEEP_AS_TEXT = "pass --categorical COLUMN (text_columns=) to keep the column as text"


class Spellings:
    def __init__(self, label: Hashable, cells: pd.Series, line_of_row: Callable[[int], int]):
        self.label = label
        self._line_of_row = line_of_row
        self._codes, distinct = pd.factorize(cells.str.strip())
        self._counts = np.bincount(self._codes)
        # The index numbers the spellings in order of appearance; every selection keeps it.
        self.distinct = pd.Series(distinct)
        self.filled = self.distinct[~self.distinct.str.lower().isin(MISSING_AMONG_VALUES)]

    def count(self, selection: pd.Series) -> int:
        """Return the number of cells that have one of the selected spellings."""
        return int(self._counts[selection.index].sum())

    def locate(self, selection: pd.Series) -> str:
        """Name the first cell that has one of the selected spellings."""
        code = selection.index[0]
        line = self._line_of_row(int(np.argmax(self._codes == code)))
        return f"line {line}, column {self.label!r}: {self.distinct[code][:60]!r}"

    def last_if_unique(self) -> pd.Series:
        """Select the spelling of the last cell, unless another cell has it too."""
        code = self._codes[-1]
        return self.distinct[[code] if self._counts[code] == 1 else []]

    def expand(self, values: pd.Series) -> pd.Series:
        """Return the column, given the value of each spelling. Those without one are gaps."""
        if len(values) < len(self.distinct):
            kind = values.dtype.kind
            if kind == "f" and len(values) and ((values % 1 == 0) & (values.abs() < 2**53)).all():
                kind = "i"
            values = values.astype({"i": "Int64", "b": "boolean"}.get(kind, values.dtype))
        return values.reindex(self.distinct.index).take(self._codes).reset_index(drop=True)
