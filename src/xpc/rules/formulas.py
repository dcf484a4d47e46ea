"""Sums, products and durations: a number that follows from others, up to rounding."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from xpc.rules.equations import Equation
from xpc.rules.scales import Cells, Scale, stored_number
from xpc.schema import stored

MAX_POWER, _LARGEST_DIVISOR = 3, 12
_UNITS = (60, 3600, 86_400)
_OFF_GRID = 1e-6  # the weight of an input that gives the target only nearly


@dataclass(frozen=True, eq=False, kw_only=True)
class Formula(Equation):
    """The inputs come in the order in which to solve for them: fine and wide ones first."""

    coefficients: tuple[float, ...]
    constant: float
    noise: float = 0.0  # how far the rounding of inputs moves the target, at most
    exact_share: float = 1.0  # of the rows that it does not move
    slack: float = 0.0  # how far it may be off for being a float

    @abstractmethod
    def _value(self, numbers: np.ndarray) -> np.ndarray:
        """The target's number, from the (inputs, rows) numbers."""

    @abstractmethod
    def _inverse(self, at: int, target: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, Any]:
        """One input's number, and the slope of the target along it."""

    def _numbers(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        return np.array([scales[j].numbers(cells[j]) for j in self.inputs], float)

    def value(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        """The target's number, before it is rounded."""
        return self._value(self._numbers(cells, scales))

    def _steps_of_noise(self, scale: Scale) -> int:
        return round(self.noise / scale.step) if scale.is_on_grid else 0

    def compute(
        self, cells: Cells, scales: list[Scale], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        scale, value = scales[self.target], self.value(cells, scales)
        if rng is not None and self.noise:
            steps, count = self._steps_of_noise(scale), len(value)
            sizes = rng.integers(1, steps + 1, count) / steps if steps else rng.random(count)
            signs = rng.choice([-1, 1], count) * (rng.random(count) >= self.exact_share)
            value = value + signs * sizes * self.noise
        return scale.positions(value)

    def log_match(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        scale = scales[self.target]
        value = self.value(cells, scales)
        off, steps = np.abs(scale.numbers(cells[self.target]) - value), self._steps_of_noise(scale)
        half, slack = scale.step / 2 * scale.is_on_grid, self.slack + 1e-14 * np.abs(value)
        moved = (1 - self.exact_share) / (2 * steps or 2 * self.noise or 1)
        exact = self.exact_share if scale.is_on_grid or not self.noise else moved
        # A value halfway between two steps may have been rounded to either.
        exact = exact / (1 + (off >= half - slack) * scale.is_on_grid)
        with np.errstate(divide="ignore"):
            return np.log(
                np.where(off <= half + slack, exact, moved * (off <= self.noise + half + slack))
            )

    def entropy_of_noise(self, scales: list[Scale]) -> float:
        if not self.noise:
            return 0.0
        if not (steps := self._steps_of_noise(scales[self.target])):
            return float(np.log(2 * self.noise))
        return float(
            scipy.special.entr(self.exact_share)
            + 2 * steps * scipy.special.entr((1 - self.exact_share) / (2 * steps))
        )

    def solve(self, cells: dict[int, np.ndarray], scales: list[Scale]) -> np.ndarray:
        scale, numbers = scales[self.target], self._numbers(cells, scales)
        is_unknown = np.isnan([cells[j] for j in self.inputs])
        target = scale.numbers(cells[self.target])
        logs, is_lone = np.full(len(target), np.nan), is_unknown.sum(axis=0) == 1
        for at in np.flatnonzero((is_unknown & is_lone).any(axis=1)).tolist():
            rows, j = np.flatnonzero(is_unknown[at] & is_lone), self.inputs[at]
            with np.errstate(all="ignore"):
                solved, slope = self._inverse(at, target[rows], numbers[:, rows])
                # So many of the input's values give this value of the target.
                count = scale.step / (np.abs(slope) * scales[j].step) * np.ones(len(rows))
            cells[j][rows] = scales[j].positions(solved)
            some = {v: cells[v][rows] for v in self.variables}
            if scales[j].is_on_grid:
                match = np.exp(self.log_match(some, scales))
                is_many = (count >= 1 - 1e-9) & (scale.is_on_grid or bool(self.noise))
                found = np.where(is_many, count, np.maximum(match, _OFF_GRID))
            else:
                found = count * scales[j].step / (scale.step if not scale.is_on_grid else 1)
            found = np.where(scales[j].column.is_possible(some[j]), found, found * _OFF_GRID)
            with np.errstate(all="ignore"):
                found = (
                    np.log(found * (1 - self.exceptions)) + scales[j].log_width - scale.log_width
                )
            logs[rows] = np.where(np.isnan(some[j]), np.nan, found)
        return logs

    @classmethod
    def _fields(cls, record: Any, target: Scale, inputs: list[Scale]) -> dict[str, Any]:
        stored.require(all(scale.quantity for scale in (target, *inputs)), "column of a formula")
        coefficients = stored.array_field(record, "coefficients", float, len(inputs))
        stored.require(
            ((abs(coefficients) > 1e-100) & (abs(coefficients) < 1e100)).all(), "formula"
        )
        return {
            "coefficients": tuple(coefficients.tolist()),
            "constant": stored_number(record, "constant"),
            "noise": stored_number(record, "noise", 0, 1e15 * target.step),
            "exact_share": stored_number(record, "exact_share", 0, 1),
            "slack": stored_number(record, "slack", 0),
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class SumFormula(Formula):
    """A constant plus multiples of the inputs. A copy and a fixed rate are sums of one term."""

    kind = "sum"

    def _value(self, numbers: np.ndarray) -> np.ndarray:
        value = np.full(numbers.shape[1], self.constant)
        for coefficient, term in zip(self.coefficients, numbers, strict=True):
            value += coefficient * term
        return value

    def _inverse(self, at: int, target: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, Any]:
        numbers[at] = 0
        return (target - self._value(numbers)) / self.coefficients[at], self.coefficients[at]

    def texts(self, scales: list[Scale]) -> list[str]:
        factors = np.array([-1, *self.coefficients])
        units = _UNITS if any(scales[j].is_time for j in self.variables) else ()
        multiples = [*range(1, _LARGEST_DIVISOR + 1), *units]
        multiple = next((m for m in multiples if _are_whole(m * factors)), 1)
        terms = dict(zip(self.variables, (multiple * factors).tolist(), strict=True))
        signs = np.sign(list(terms.values()))
        # The total of a sum is alone with its sign.
        subject = min(terms, key=lambda j: (np.sum(signs * terms[j] > 0), abs(terms[j])))
        subject = subject if _are_whole(multiple * factors) else self.target
        side = 1 if terms[subject] > 0 else -1

        def term(j: int) -> str:
            return f"{abs(terms[j]):.12g} * ".removeprefix("1 * ") + scales[j].name

        parts = [(terms[j] * side > 0, term(j)) for j in sorted(terms) if j != subject]
        if self.constant:
            parts.append((self.constant * side > 0, f"{abs(multiple * self.constant):.12g}"))
        parts.sort(key=lambda part: part[0])
        right = "".join(f" {'-' if is_taken else '+'} {text}" for is_taken, text in parts)
        return [f"{term(subject)} = {right[3:] if right[1] == '+' else '-' + right[3:]}"]


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(np.allclose(numbers, np.rint(numbers), rtol=1e-12, atol=0))


@dataclass(frozen=True, eq=False, kw_only=True)
class ProductFormula(Formula):
    """A constant times whole powers of the inputs."""

    kind = "product"

    def _value(self, numbers: np.ndarray) -> np.ndarray:
        powers = np.array(self.coefficients)[:, None]
        with np.errstate(all="ignore"):
            above, below = ((numbers ** (sign * powers).clip(0)).prod(axis=0) for sign in (1, -1))
            return np.where(np.isnan(numbers).any(axis=0), np.nan, self.constant * above / below)

    def _inverse(self, at: int, target: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, Any]:
        numbers[at], power = 1, self.coefficients[at]
        rest = self._value(numbers)
        solved = np.where(rest == 0, np.nan, (target / rest) ** (1 / power))
        return solved, power * rest * solved ** (power - 1)

    def texts(self, scales: list[Scale]) -> list[str]:
        terms = sorted(zip(self.inputs, self.coefficients, strict=True))
        above, below = (
            [scales[j].name + f" ** {abs(p):g}" * (abs(p) > 1) for j, p in terms if p * sign > 0]
            for sign in (1, -1)
        )
        above = [f"{self.constant:.12g}"] * (self.constant != 1 or not above) + above
        return [f"{scales[self.target].name} = {' / '.join([' * '.join(above), *below])}"]

    @classmethod
    def _fields(cls, record: Any, target: Scale, inputs: list[Scale]) -> dict[str, Any]:
        fields = super()._fields(record, target, inputs)
        stored.require(
            all(abs(p) in range(1, MAX_POWER + 1) for p in fields["coefficients"]), "power"
        )
        return fields


@dataclass(frozen=True, eq=False, kw_only=True)
class Duration(SumFormula):
    """One end of an ordered pair, from the other end and a latent duration.

    Each sentinel of the target, such as an end in the year 9999, is a sentinel of the duration.
    """

    kind = "duration"

    def texts(self, scales: list[Scale]) -> list[str]:
        return []  # its order is listed

    def _sentinels(self, scales: list[Scale]) -> Any:
        marks = scales[self.inputs[1]].column.sentinels
        theirs = scales[self.target].column.sentinels
        return zip(marks[len(marks) - len(theirs) :], theirs, strict=False)

    def _numbers(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        # A duration that repeats far from the others is still a duration.
        base, length = (scales[j] for j in self.inputs)
        lengths = cells[self.inputs[1]]
        lengths = length.axis.grid.numbers(lengths) if length.axis else length.numbers(lengths)
        return np.array([base.numbers(cells[self.inputs[0]]), lengths])

    def compute(
        self, cells: Cells, scales: list[Scale], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        found = super().compute(cells, scales)
        for mark, sentinel in self._sentinels(scales):
            found[cells[self.inputs[1]] == mark] = sentinel
        return found

    def log_match(self, cells: Cells, scales: list[Scale]) -> np.ndarray:
        logs = super().log_match(cells, scales)
        for mark, sentinel in self._sentinels(scales):
            logs[(cells[self.inputs[1]] == mark) & (cells[self.target] == sentinel)] = 0
        return logs

    def solve(self, cells: dict[int, np.ndarray], scales: list[Scale]) -> np.ndarray:
        length = self.inputs[1]
        is_solved = np.isnan(cells[length])
        logs = super().solve(cells, scales)
        is_reversed = is_solved & (self._numbers(cells, scales)[1] < -scales[length].error)
        cells[length][is_reversed], logs[is_reversed] = np.nan, np.nan
        for mark, sentinel in self._sentinels(scales):
            rows = cells[self.target] == sentinel
            cells[length][rows] = mark
            logs[rows] = scales[length].log_width - scales[self.target].log_width
        return logs

    @classmethod
    def _fields(cls, record: Any, target: Scale, inputs: list[Scale]) -> dict[str, Any]:
        stored.require(len(inputs) == 2, "'inputs' of a duration")
        return super()._fields(record, target, inputs)
