"""The leaf interface: all that passes, EM, coresets, queries and model files know of a LEAF.

A leaf is a distribution over the fine codes of some columns. A new kind is a `Leaf` and its
`Posterior`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from xpc.circuit.leaves.functions import Functions
from xpc.kernels.rows.packing import Detail
from xpc.schema.column import Column

KINDS: dict[str, type["Leaf"]] = {}
# For each column that a box constrains, one function: the share of each fine code that is in it.
Factors = Mapping[int, Functions]


class Posterior(ABC):
    """A leaf that has seen some rows, or one box."""

    log_likelihoods: np.ndarray  # by row: of its observed fine codes, or of the box

    @abstractmethod
    def expect(self, weights: np.ndarray, asked: Mapping[int, Functions]) -> dict[int, np.ndarray]:
        """By column of the scope, the (rows, functions) expectations, times each row's weight.

        They are used only where the cell is missing.
        """

    @abstractmethod
    def fill(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """The (rows, scope) fine codes, drawn or else likely, for rows that may repeat."""

    def count(self, weights: np.ndarray, statistics: np.ndarray) -> None:
        """Add the weighted rows to statistics like the leaf's own. A box is never counted."""
        raise NotImplementedError

    def shares(self) -> Any:
        """A sparse (rows, parts) array of features for a coreset to match; None for none."""
        return None


class Leaf(ABC):
    """Immutable. `columns` are all of the model's, and `scope` the positions of its own."""

    kind: ClassVar[str]  # its name in model files
    n_parameters: int
    n_parts = 1  # the floats that a posterior holds for each row

    def __init__(self, columns: Sequence[Column], scope: Any) -> None:
        self.columns, self.scope = columns, np.asarray(scope, np.int64)

    def __init_subclass__(cls) -> None:
        KINDS[cls.kind] = cls

    @abstractmethod
    def observe(self, rows: Detail, factors: Factors) -> Posterior:
        """Take in rows of all columns. With factors there is one row, which is all missing."""

    @property
    @abstractmethod
    def statistics(self) -> np.ndarray:
        """What the leaf rests on, as one vector that adds up over rows."""

    @abstractmethod
    def with_statistics(self, statistics: np.ndarray) -> Self:
        """The leaf that rests on these instead."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """The stored form: flat arrays of float32, float64 or int32."""

    @classmethod
    @abstractmethod
    def from_arrays(
        cls, columns: Sequence[Column], scope: np.ndarray, arrays: Mapping[str, np.ndarray]
    ) -> Self:
        """The inverse of `to_arrays`. It checks everything, since files are input."""

    def shortened(self) -> Self:
        """With no more binary digits than the rows can tell, for a smaller file."""
        return self

    def describe(self) -> str:
        """A few words for a picture."""
        return self.kind
