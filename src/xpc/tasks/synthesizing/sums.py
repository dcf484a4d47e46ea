"""The rule that whole multiples of some columns add up to a constant."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpc.columns import stored
from xpc.tasks.synthesizing.draft import FREE, SETTLED, Draft
from xpc.tasks.synthesizing.scales import Scale, stored_columns

MAX_TERMS, MAX_COEFFICIENT = 100, 86_400


@dataclass(frozen=True, eq=False)
class Sum:
    columns: tuple[int, ...]  # the best to compute from the others comes first
    coefficients: tuple[int, ...]
    constant: float
    tolerance: float  # what rounding may add
    scatter: float  # what it added in training, to either side

    def texts(self, scales: list[Scale]) -> list[str]:
        terms, signs = dict(zip(self.columns, self.coefficients, strict=True)), self.coefficients
        # The total of a sum is alone with its sign.
        subject = min(terms, key=lambda j: (sum(c * terms[j] > 0 for c in signs), abs(terms[j])))
        side = 1 if terms[subject] > 0 else -1

        def term(j: int) -> str:
            return f"{abs(terms[j])} * " * (abs(terms[j]) > 1) + str(scales[j].column.name)

        parts = [(terms[j] * side > 0, term(j)) for j in sorted(terms) if j != subject]
        if self.constant:
            parts.append((self.constant * side < 0, f"{abs(self.constant):.15g}"))
        parts.sort(key=lambda part: part[0])
        right = "".join(f" {'-' if is_taken else '+'} {text}" for is_taken, text in parts)
        return [f"{term(subject)} = {right[3:] if right[1] == '+' else '-' + right[3:]}"]

    def _rest(self, places: Any, scales: list[Scale], without: int = -1) -> np.ndarray:
        terms = zip(self.columns, self.coefficients, strict=True)
        rest: Any = sum(c * scales[j].numbers(places[j]) for j, c in terms if j != without)
        return self.constant - rest

    def solve(self, j: int, places: Any, scales: list[Scale]) -> np.ndarray | None:
        """Column j's place in each row where the rule fixes it, or else NaN."""
        coefficient = self.coefficients[self.columns.index(j)]
        return scales[j].places(self._rest(places, scales, j) / coefficient)

    def breaks(self, places: Any, scales: list[Scale]) -> np.ndarray:
        return np.abs(self._rest(places, scales)) > self.tolerance

    def keep(self, draft: Draft, borrows: bool) -> None:
        """Compute one column from the others.

        A row in which that column cannot hold the result fails or, with `borrows`, takes the
        terms of another row: many sums together would leave no row.
        """
        columns = np.array(self.columns)
        at = int(draft.firmness[columns].argmin())
        j, coefficient = self.columns[at], self.coefficients[at]
        if draft.firmness[j] < SETTLED:
            reach = max(0, self.scatter - abs(coefficient) * draft.scales[j].step / 2)
            rest = self._rest(draft.places, draft.scales, j)
            rest += draft.rng.uniform(-reach, reach, len(rest))
            misfits = draft.write(j, rest / coefficient)
            if borrows and (draft.firmness[columns] == FREE).all() and not misfits.all():
                lenders = draft.rng.choice(np.flatnonzero(~misfits), misfits.sum())
                draft.places[np.ix_(columns, misfits)] = draft.places[np.ix_(columns, lenders)]
        draft.firmness[columns] = SETTLED

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "columns": list(self.columns), "coefficients": [*self.coefficients]}

    @classmethod
    def from_json(cls, record: Any, scales: list[Scale]) -> "Sum":
        columns = stored_columns(record, scales, 2, MAX_TERMS)
        stored.require(all(scales[j].quantity for j in columns), "'columns' of a sum")
        coefficients = stored.array_field(record, "coefficients", np.int64, len(columns)).tolist()
        stored.require(all(0 < abs(c) <= MAX_COEFFICIENT for c in coefficients), "'coefficients'")
        numbers = [stored.field(record, key, float) for key in ("constant", "tolerance", "scatter")]
        stored.require(all(abs(x) < 1e200 for x in numbers) and min(numbers[1:]) >= 0, "sum")
        return cls(columns, tuple(coefficients), *numbers)
