"""What every method is given, and what it gives back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xpc.coresets.incidence import Incidence
from xpc.errors import InputError, NotTractableError


class Choice(NamedTuple):
    """Rows, by position, with positive weights."""

    positions: np.ndarray
    weights: np.ndarray
    stopped_early: bool = False
    gap: float | None = None
    is_lossless: bool = False


@dataclass(frozen=True)
class Problem:
    """Rows with positive weights, and the counts to meet with some of them."""

    incidence: Incidence
    weights: np.ndarray
    losses: np.ndarray  # each row's negative log-likelihood
    counts: np.ndarray  # the paper's g; empty unless the circuit has matchable edges
    holds_all: bool  # these are the rows' own counts
    is_number: np.ndarray  # by column: whether its values are ordered, and more than a few

    @cached_property
    def merged(self) -> tuple["Problem", np.ndarray, np.ndarray]:
        """The problem with equal rows as one, the first position of each, and each row's group."""
        firsts, groups = self.incidence.rows.distinct()
        incidence, weights = self.incidence.take(firsts), np.bincount(groups, self.weights)
        merged = replace(self, incidence=incidence, weights=weights, losses=self.losses[firsts])
        return merged, firsts, groups

    def lossless(self) -> Choice:
        """Every distinct row."""
        merged, firsts, _ = self.merged
        return Choice(firsts, merged.weights, is_lossless=True)

    def require_one_path(self, method: str) -> None:
        """Refuse rows that have no single induced tree."""
        circuit = self.incidence.circuit
        if circuit.leaves or not circuit.has_deterministic_members:
            raise NotTractableError(
                f"method={method!r} needs a deterministic circuit, or an ensemble of them: fit "
                "XPC or EXPC with deterministic=True, or use method='match'"
            )
        if self.incidence.rows.missing is not None:
            raise InputError(
                f"method={method!r} needs complete rows, and some cells are missing or unknown; "
                "impute them, or use method='match'"
            )
