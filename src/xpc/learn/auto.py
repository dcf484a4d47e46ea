"""Trying kinds of member, spending a budget of work on those that pay, and mixing them."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from xpc._parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows, log_likelihoods
from xpc.circuit.pieces import Piece, mix
from xpc.learn.candidates import Candidate, Ground, first_candidates
from xpc.learn.em import fill_gaps
from xpc.learn.tree_mixtures import thin
from xpc.learn.trees import Training


class Effort(NamedTuple):
    """The limits of one search."""

    work: float
    work_per_cell: float  # small tables get less than `work`
    parameters: float
    rounds: int
    members: int  # of one kind
    rows: int  # distinct rows; a larger table is sampled


EFFORTS = {
    "fast": Effort(1.0e9, 1e4, 2e6, 1, 8, 50_000),
    "default": Effort(1.0e10, 5e4, 8e6, 3, 32, 200_000),
    "best": Effort(1.8e10, 1e5, 1.6e7, 4, 48, 500_000),
}
_MAX_CELLS = 1e8
_HELD_OUT_SHARE, _HELD_OUT_ROWS = 0.15, 5000
# A kind with this much weight earns a trial of the next size; below the other it is dropped.
_PROMISING, _NEGLIGIBLE = 0.2, 0.02


class Member(NamedTuple):
    """A learned member, and its scores of the validation rows."""

    piece: Piece
    scores: np.ndarray


def learn_auto(
    training: Training,
    given_valid: Training | None,
    effort: Effort,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Circuit, list[dict[str, Any]]]:
    """The mixture, and a line on each kind of member in it."""
    training = _merged(training)
    most_rows = min(effort.rows, _MAX_CELLS / len(training.rows.cardinalities))
    training, _ = _part(training, most_rows / len(training.rows), rng)
    held_out = None
    if given_valid is None:
        share = 1 - min(_HELD_OUT_SHARE, _HELD_OUT_ROWS / len(training.rows))
        training, held_out = _part(training, share, rng)
    valid = held_out or training if given_valid is None else _merged(given_valid)
    valid, _ = _part(valid, _HELD_OUT_ROWS / len(valid.rows), rng)
    search = _Search(
        Ground(training, fill_gaps(training, workers.quiet()), valid), effort, rng, workers
    )
    weights = search.run()

    kinds = sorted(weights, key=lambda kind: -weights[kind])
    pieces = [member.piece for kind in kinds for member in search.members[kind]]
    sizes = [len(search.members[kind]) for kind in kinds]
    shares = np.repeat(
        [weights[kind] / size for kind, size in zip(kinds, sizes, strict=True)], sizes
    )
    circuit = mix(pieces, shares * training.total_weight).circuit(training.rows.cardinalities, True)
    if held_out is not None:
        more = count_rows(circuit, held_out.rows, held_out.weights, workers)
        circuit = circuit.with_counts(circuit.counts + more)
    report = zip(kinds, sizes, strict=True)
    return circuit, [{"kind": str(k), "members": n, "weight": weights[k]} for k, n in report]


def _merged(training: Training) -> Training:
    """Distinct rows in a fixed order: less work, and the same for weights as for repeats."""
    firsts, groups = training.rows.distinct()
    rows, weights = training.rows.take(firsts), np.bincount(groups, training.weights).astype(float)
    order = np.lexsort([*rows.bits.T, *(() if rows.gaps is None else rows.gaps.T)])
    return Training(rows.take(order), weights[order], training.is_ordered)


def _part(
    training: Training, share: float, rng: np.random.Generator
) -> tuple[Training, Training | None]:
    """A random share of the rows, and the rest. If either would be empty, all and None."""
    assert training.weights is not None
    kept = training.weights if share >= 1 else thin(training.weights, share, rng)
    sides = kept, training.weights - kept
    if not all(side.any() for side in sides):
        return training, None
    first, second = (
        Training(training.rows.take(w > 0), w[w > 0], training.is_ordered) for w in sides
    )
    return first, second


class _Search:
    def __init__(
        self, ground: Ground, effort: Effort, rng: np.random.Generator, workers: Workers
    ) -> None:
        self.ground, self.effort, self.rng, self.workers = ground, effort, rng, workers
        self.budget = min(effort.work, effort.work_per_cell * ground.rows * ground.values / 2 + 2e7)
        self.left = self.budget
        self.members: dict[Candidate, list[Member]] = defaultdict(list)

    def run(self) -> dict[Candidate, float]:
        """The weight of each kind that is kept."""
        first = first_candidates(self.ground, self.budget / 4)
        self._learn([kind for kind in first for _ in range(kind.first_members)])
        for rounds_left in range(self.effort.rounds, 0, -1):
            self._learn(self._plan(self._weigh(list(self.members)), self.left / rounds_left))
        weights = self._weigh(list(self.members))
        return self._weigh([kind for kind in weights if weights[kind] >= _NEGLIGIBLE])

    def _price(self, kind: Candidate) -> float:
        """Parameters are paid for in work too, so that the budget also bounds the model's size."""
        return max(
            kind.work(self.ground),
            kind.parameters(self.ground) / self.effort.parameters * self.effort.work,
        )

    def _plan(self, weights: dict[Candidate, float], allowance: float) -> list[Candidate]:
        """Trials of the next size of what does well, then more members by weight."""
        plan, left = list[Candidate](), self.left
        for kind in sorted(weights, key=lambda kind: -weights[kind]):
            larger = kind.larger(self.ground) if weights[kind] >= _PROMISING else None
            if larger is not None and larger not in weights and larger not in plan:
                price = larger.first_members * self._price(larger)
                if price <= left * (0.3 + 0.6 * weights[kind]):
                    plan += [larger] * larger.first_members
                    left, allowance = left - price, allowance - price
        counts = {kind: len(self.members[kind]) for kind in weights if weights[kind] >= _NEGLIGIBLE}
        while open_kinds := [
            kind
            for kind in counts
            if counts[kind] < self.effort.members and self._price(kind) <= allowance
        ]:
            # The gain from one more member falls with about the square of their number.
            kind = max(open_kinds, key=lambda k: weights[k] / (counts[k] ** 2 * self._price(k)))
            plan.append(kind)
            counts[kind] += 1
            allowance -= self._price(kind)
        return plan

    def _learn(self, plan: list[Candidate]) -> None:
        ground = self.ground

        def learn(task: tuple[Candidate, np.random.Generator]) -> Member:
            piece = task[0].learn(ground, task[1])
            return Member(piece, log_likelihoods(piece.circuit(ground.sizes), ground.valid.rows))

        plan.sort(key=lambda kind: -kind.work(ground))
        seeds = self.rng.integers(2**63, size=len(plan))
        tasks = list(zip(plan, map(np.random.default_rng, seeds), strict=True))
        for kind, member in zip(
            plan, self.workers.spread(learn, tasks, "Trying members"), strict=True
        ):
            self.members[kind].append(member)
            self.left -= self._price(kind)

    def _weigh(self, kinds: list[Candidate]) -> dict[Candidate, float]:
        """Weights by EM on the validation rows. A kind has one, to limit overfitting."""
        logs = np.array(
            [
                logsumexp([member.scores for member in self.members[kind]], axis=0)
                - np.log(len(self.members[kind]))
                for kind in kinds
            ]
        )
        likelihoods, weights = np.exp(logs - logs.max(axis=0)), np.full(len(kinds), 1 / len(kinds))
        for _ in range(100):
            shares = weights[:, None] * likelihoods
            weights = np.average(
                shares / shares.sum(axis=0), axis=1, weights=self.ground.valid.weights
            )
        return dict(zip(kinds, weights.tolist(), strict=True))
