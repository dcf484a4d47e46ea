"""Rules by which one column is computed from others, so that the circuit need not learn it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xpc.rules.scales import Cells, Scale, stored_number, stored_variables
from xpc.schema import stored

MAX_INPUTS = 100
# Real tables have their slips, and a rule may fail in this share of the rows.
TOLERATED = 0.01
_UNSEEN_EXCEPTIONS = 1e-3  # the rows that are expected to break a rule which none did


def exception_chance(exceptions: float, rows: float) -> float:
    """The probability that a row breaks a rule."""
    return (exceptions + _UNSEEN_EXCEPTIONS) / (rows + 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Equation(ABC):
    """A variable as a function of its inputs, but for rare exceptions."""

    kind: ClassVar[str]  # its name in model files
    target: int
    inputs: tuple[int, ...]
    exceptions: float  # their probability
    marginal: np.ndarray  # that of each of the target's codes, which an exception follows

    @property
    def variables(self) -> tuple[int, ...]:
        return self.target, *self.inputs

    @abstractmethod
    def texts(self, scales: list[Scale]) -> list[str]:
        """The rule as users read it."""

    @abstractmethod
    def compute(
        self, cells: Cells, scales: list[Scale], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """The target, or NaN where it has no value. With `rng`, it has the noise of rounding."""

    @abstractmethod
    def log_match(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        """The log probability of the target given known inputs; -inf where the rule is broken."""

    @abstractmethod
    def solve(self, cells: dict[int, np.ndarray], scales: list[Scale]) -> np.ndarray:
        """Set the inputs that the target and the other inputs fix.

        Returns the log of what turns their density into the target's; NaN for other rows.
        """

    def log_density(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        """Of the target given known inputs, whether the rule holds or not."""
        scale = scales[self.target]
        codes, within = scale.column.encode(cells[self.target])
        usual = np.log1p(-self.exceptions) + self.log_match(cells, scales) - scale.log_width
        return np.logaddexp(usual, np.log(self.exceptions * self.marginal[codes]) + within)

    def breaks(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        """A mask of the rows that contradict the rule."""
        is_known = ~np.isnan([cells[j] for j in self.variables]).any(axis=0)
        return is_known & (self.log_match(cells, scales) == -np.inf)

    def allows(self, j: int, candidates: np.ndarray, cells: Cells, scales: list[Scale]) -> Any:
        """A (rows, candidates) mask of the positions that input j may have, if that is cheap."""
        return True

    def to_json(self) -> dict[str, Any]:
        plain = {
            k: v.ravel().tolist() if isinstance(v, np.ndarray) else v for k, v in vars(self).items()
        }
        return {"kind": self.kind, **plain}

    @classmethod
    def from_json(cls, record: Any, scales: list[Scale]) -> "Equation":
        inputs = stored_variables(record, "inputs", scales, MAX_INPUTS)
        target = stored.field(record, "target", int)
        stored.require(0 <= target < len(scales) and target not in inputs, "'target'")
        marginal = stored.array_field(record, "marginal", float, scales[target].column.cardinality)
        stored.require(marginal.min() > 1e-200 and abs(marginal.sum() - 1) < 1e-6, "'marginal'")
        exceptions = stored_number(record, "exceptions", 1e-100, 1 - 1e-15)
        fields = cls._fields(record, scales[target], [scales[j] for j in inputs])
        return cls(target=target, inputs=inputs, exceptions=exceptions, marginal=marginal, **fields)

    @classmethod
    @abstractmethod
    def _fields(cls, record: Any, target: Scale, inputs: list[Scale]) -> dict[str, Any]:
        """The checked fields of its own kind."""
