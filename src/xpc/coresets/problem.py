"""What every method is given, and what it gives back."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xpc.circuit.evaluate import log_likelihoods
from xpc.coresets.incidence import Incidence
from xpc.errors import InputError, NotTractableError


class Choice(NamedTuple):
    """Rows, by position, with positive weights."""

    positions: np.ndarray
    weights: np.ndarray
    stopped_early: bool = False
    gap: float | None = None


class Quality(NamedTuple):
    """How well weighted rows stand in for the whole."""

    objective: float
    relative_error: float
    error_bound: float | None


@dataclass(frozen=True)
class Problem:
    """Rows to stand in for, with positive weights."""

    incidence: Incidence
    weights: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        """The paper's g."""
        return self.incidence.counts(None if np.all(self.weights == 1) else self.weights)

    @cached_property
    def losses(self) -> np.ndarray:
        """Each row's negative log-likelihood."""
        incidence = self.incidence
        return -log_likelihoods(incidence.circuit, incidence.rows, incidence.workers)

    @cached_property
    def merged(self) -> tuple["Problem", np.ndarray, np.ndarray]:
        """The problem with equal rows as one, the first position of each, and each row's group."""
        firsts, groups = self.incidence.rows.distinct()
        return (
            Problem(self.incidence.take(firsts), np.bincount(groups, self.weights)),
            firsts,
            groups,
        )

    def lossless(self) -> Choice:
        """Every distinct row."""
        merged, firsts, _ = self.merged
        return Choice(firsts, merged.weights)

    def require_one_path(self, method: str) -> None:
        """Refuse rows that have no single induced tree."""
        if not self.incidence.circuit.has_deterministic_members:
            raise NotTractableError(
                f"method={method!r} needs a deterministic circuit, or an ensemble of them: fit "
                "XPC or EXPC with deterministic=True, or use method='match'"
            )
        if self.incidence.rows.gaps is not None:
            raise InputError(
                f"method={method!r} needs complete rows, and some cells are missing or unknown; "
                "impute them, or use method='match'"
            )


def judge(chosen: Problem, counts: np.ndarray, loss: float, is_complete: bool) -> Quality:
    """Compare a coreset with rows of these edge counts and this total loss."""
    objective = abs(loss - float(chosen.weights @ chosen.losses))
    bound = None
    # Only then is the loss linear in the counts, whatever the parameters.
    if is_complete and chosen.incidence.circuit.is_deterministic:
        used = counts > 0
        bound = float(np.max(np.abs(counts - chosen.counts)[used] / counts[used], initial=0))
    return Quality(objective, objective / loss if loss > 0 else 0.0, bound)
