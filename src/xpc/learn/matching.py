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
_DRAWS_PER_ROW, _LEAST_DRAWS_PER_ROW, _FEWEST_DRAWS, _MOST_DRAWS = 10, 3, 1000, 50_000
# The conjunctions of one round: their number times that of the components sets its work.
_CONJUNCTIONS_BY_COMPONENTS, _CONJUNCTIONS, _MENDED_SHARE = 3e7, (3000, 16_000), 0.7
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
    moved, real = population.start, conditions.bits_of_rows(fine)
    draws = int(np.clip(_DRAWS_PER_ROW * rows, _FEWEST_DRAWS, _MOST_DRAWS))
    fixed, own_draws = real[:, :0].copy(), max(1, round(draws * shares.sum()))
    if own_draws < draws:
        detail = drawn_rows(others, draws - own_draws, workers).detail
        assert detail is not None
        fixed = conditions.bits_of_rows(detail.fine)
    most = int(np.clip(_CONJUNCTIONS_BY_COMPONENTS / len(moved.weights), *_CONJUNCTIONS))
    known, has_lattice = conditions.singles(), np.append(conditions.layout.steps > 0, False)
    with one_blas_thread():
        for _ in range(rounds):
            moved = population.relaxed(moved)
            drawn = conditions.bits(population.draw(moved, own_draws, rng))
            both = np.hstack([drawn, fixed])
            if not len(wrong := find_disagreements(conditions, real, both, rows / len(fine), rng)):
                break
            known = distinct(np.vstack([known, wrong]))
            chosen = np.vstack([known, conditions.pairs(most // 4, rng)])
            observed = count(real, chosen)[:, 0] / len(fine)
            ours, theirs = (count(bits, chosen)[:, 0] / draws for bits in (drawn, fixed))
            mended, held = _choose(observed, ours + theirs, len(known), most, rows, rng)
            chosen, observed, ours, theirs = (
                part[np.append(mended, held)] for part in (chosen, observed, ours, theirs)
            )
            # Numbers are not independent in a component. The draws tell by how much that is off.
            plain = population.probabilities(population.chances(moved)[0], moved, chosen)
            factors = np.where(
                has_lattice[conditions.columns_of(chosen)].any(axis=1),
                (ours * draws + 2) / (plain * own_draws + 2),
                1,
            )
            goal = Goal.of(observed, theirs, factors * own_draws / draws, rows)
            size = len(moved.weights) * (len(chosen) + _CONJUNCTIONS[0])
            steps = int(np.clip(_STEPS[0] * _CONJUNCTIONS_BY_COMPONENTS / size, *_STEPS))
            moved = population.descend(moved, chosen, goal.holding(plain, len(mended)), steps)
    return population.mixtures(moved)


def _choose(
    observed: np.ndarray,
    expected: np.ndarray,
    suspects: int,
    most: int,
    rows: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The worst of the first conjunctions, to mend; and others, that mending must not spoil."""
    errors = np.abs(np.sqrt(observed * rows + PRIOR_ROWS) - np.sqrt(expected * rows + PRIOR_ROWS))
    mended = np.argsort(-errors[:suspects], kind="stable")[: round(_MENDED_SHARE * most)]
    others = rng.permutation(np.setdiff1d(np.arange(len(errors)), mended))
    return mended, np.sort(others[: most - len(mended)])


def _complete_rows(
    circuit: Circuit, training: Training, rng: np.random.Generator, workers: Workers
) -> tuple[np.ndarray, float]:
    """The fine codes of rows repeated by their weights, and how many rows' evidence they are.

    Missing cells are drawn from the circuit, and so neither confirm it nor speak against it.
    """
    training, _ = training.split(_MOST_DRAWS / _LEAST_DRAWS_PER_ROW / len(training.rows), rng)
    rows = min(training.observations, _MOST_DRAWS / _LEAST_DRAWS_PER_ROW)
    if training.entities is not None:
        rows = min(rows, len(np.unique(training.entities)))
    assert training.rows.detail is not None
    fine = training.rows.detail.fine
    if training.rows.missing is not None:
        keys = random_keys(rng, len(fine))
        fine = np.where(fine < 0, fill_codes(circuit, training.rows, keys, workers)[0], fine)
    is_counted = training.total_weight <= _MOST_DRAWS and not (training.row_weights % 1).any()
    copies = training.total_weight if is_counted else min(4 * len(fine), _MOST_DRAWS)
    return fine[spaced(training.row_weights, round(copies))], rows
