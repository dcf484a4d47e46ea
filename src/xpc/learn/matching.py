"""Making mixtures agree with the rows on conjunctions of up to four conditions.

Within a component labels are independent of all else, which weakens every dependence. Thousands
of components have room to give it back, by slight changes to their weights, tables and means.
"""

from collections.abc import Sequence

import numpy as np

from xpc._runtime.parallel import Workers, one_blas_thread
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import drawn_rows, fill_codes, random_keys
from xpc.circuit.leaves.components import Components
from xpc.learn.conjunctions import Conditions, count, distinct, find_disagreements
from xpc.learn.population import PRIOR_ROWS, Goal, Population, spaced
from xpc.learn.training import Training

# Draws stand for the model. They must be many times the rows, or their noise would be matched.
_DRAWS_PER_ROW, _LEAST_DRAWS_PER_ROW, _FEWEST_DRAWS, _MOST_DRAWS = 10, 3, 1000, 45_000
# The conjunctions of one round: their number times that of the components sets its work.
_WORK_OF_A_STEP, _CONJUNCTIONS, _MENDED_SHARE = 3e7, (3000, 16_000), 0.7
# Standard errors within which a count is left alone. Pairs of labels are all mended, wrong or not.
_SLACK, _LABEL_SLACK = 0.5, 1.0
_FIRST_RATE, _LABEL_RATE = 0.02, 1.0
_STEPS = 9, 20  # of a round, the more the less each costs


def match_rows(
    circuit: Circuit,
    mixtures: Sequence[Components],
    shares: np.ndarray,
    others: Circuit,
    training: Training,
    rounds: int,
    workers: Workers,
) -> list[Components]:
    """The mixtures, moved so that `circuit` matches the rows.

    They have one layout, and these shares of the circuit. `others` is the rest, which stays.
    Each round draws from the circuit, looks for what is wrong, and mends it.
    """
    rng = np.random.default_rng(0)
    fine, rows = _complete_rows(circuit, training, rng, workers)
    conditions = Conditions(mixtures[0].layout, fine, training.is_ordered)
    if len(np.unique(conditions.columns[1:])) < 2:
        return list(mixtures)
    population = Population(mixtures, shares / shares.sum(), conditions, workers)
    matching = _Matching(population, fine, rows, shares.sum(), others, rng)
    with one_blas_thread():
        for _ in range(rounds):
            if not matching.mend_conjunctions():
                break
        matching.mend_labels()
    return population.mixtures(matching.moved)


class _Matching:
    def __init__(
        self,
        population: Population,
        fine: np.ndarray,
        rows: float,
        share: float,
        others: Circuit,
        rng: np.random.Generator,
    ) -> None:
        self.population, self.moved, self.rng = population, population.start, rng
        self.conditions = conditions = population.conditions
        self.real, self.copies, self.rows = conditions.bits_of_rows(fine), len(fine), rows
        self.draws = int(np.clip(_DRAWS_PER_ROW * rows, _FEWEST_DRAWS, _MOST_DRAWS))
        self.fixed, self.own_draws = self.real[:, :0].copy(), max(1, round(self.draws * share))
        if self.own_draws < self.draws:
            detail = drawn_rows(others, self.draws - self.own_draws, population.workers).detail
            assert detail is not None
            self.fixed = conditions.bits_of_rows(detail.fine)
        self.most = int(np.clip(_WORK_OF_A_STEP / len(self.moved.weights), *_CONJUNCTIONS))
        self.known, self.rate = conditions.singles(), _FIRST_RATE

    def mend_conjunctions(self) -> bool:
        """One round. False if nothing was found wrong."""
        population, conditions, rng = self.population, self.conditions, self.rng
        moved = population.relaxed(self.moved)
        drawn = conditions.bits(population.draw(moved, self.own_draws, rng))
        both, evidence = np.hstack([drawn, self.fixed]), self.rows / self.copies
        if not len(wrong := find_disagreements(conditions, self.real, both, evidence, rng)):
            return False
        self.known = distinct(np.vstack([self.known, wrong]))
        observed, expected = (
            count(bits, self.known)[:, 0] * self.rows / total
            for bits, total in ((self.real, self.copies), (both, self.draws))
        )
        worst = np.argsort(-_errors(observed, expected), kind="stable")
        mended, rest = np.split(self.known[worst], [round(_MENDED_SHARE * self.most)])
        held = rng.permutation(np.vstack([rest, conditions.pairs(self.most // 4, rng)]))
        chosen = np.vstack([mended, held])[: self.most]
        # Numbers are not independent in a component. The draws tell by how much that is off.
        plain = population.probabilities(population.chances(moved)[0], moved, chosen)
        factors = (count(drawn, chosen)[:, 0] + 2) / (plain * self.own_draws + 2)
        has_lattice = np.append(conditions.layout.steps > 0, False)[conditions.columns_of(chosen)]
        goal = self._goal(chosen, np.where(has_lattice.any(axis=1), factors, 1), _SLACK)
        work = len(moved.weights) * (len(chosen) + _CONJUNCTIONS[0])
        steps = int(np.clip(_STEPS[0] * _WORK_OF_A_STEP / work, *_STEPS))
        goal = goal.holding(plain, len(mended))
        self.moved, self.rate = population.descend(moved, chosen, goal, steps, self.rate)
        return True

    def mend_labels(self) -> None:
        """Pairs of labels need long steps, which cuts would not bear, as they overlap so much."""
        if len(pairs := self.conditions.label_pairs(self.most, self.rng)):
            chosen = np.vstack([pairs, self.conditions.singles()[: len(self.conditions) - 1]])
            chosen = chosen[self.conditions.is_label[chosen[:, -1]]]
            goal = self._goal(chosen, np.ones(len(chosen)), _LABEL_SLACK)
            self.moved, _ = self.population.descend(
                self.moved, chosen, goal, _STEPS[1], _LABEL_RATE
            )

    def _goal(self, chosen: np.ndarray, factors: np.ndarray, slack: float) -> Goal:
        observed = count(self.real, chosen)[:, 0].astype(float) / self.copies
        fixed = count(self.fixed, chosen)[:, 0].astype(float) / self.draws
        return Goal.of(observed, fixed, factors * self.own_draws / self.draws, self.rows, slack)


def _errors(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Roots of counts all have about the same standard error."""
    return np.abs(np.sqrt(observed + PRIOR_ROWS) - np.sqrt(expected + PRIOR_ROWS))


def _complete_rows(
    circuit: Circuit, training: Training, rng: np.random.Generator, workers: Workers
) -> tuple[np.ndarray, float]:
    """The fine codes of rows repeated by their weights, and how many rows' evidence they are.

    Missing cells are drawn from the circuit, and so neither confirm it nor speak against it.
    """
    training, _ = training.split(_MOST_DRAWS / _LEAST_DRAWS_PER_ROW / len(training.rows), rng)
    rows = min(training.evidence, _MOST_DRAWS / _LEAST_DRAWS_PER_ROW)
    assert training.rows.detail is not None
    fine = training.rows.detail.fine
    if training.rows.missing is not None:
        keys = random_keys(rng, len(fine))
        fine = np.where(fine < 0, fill_codes(circuit, training.rows, keys, workers)[0], fine)
    is_counted = training.total_weight <= _MOST_DRAWS and not (training.row_weights % 1).any()
    copies = training.total_weight if is_counted else min(4 * len(fine), _MOST_DRAWS)
    return fine[spaced(training.row_weights, round(copies))], rows
