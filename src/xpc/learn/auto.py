"""Trying kinds of member, spending a budget of work on those that pay, and mixing them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows, log_likelihoods, with_masked
from xpc.circuit.fragments import Fragment, mix
from xpc.circuit.leaves.mixture import GaussianMixture
from xpc.learn.base_tree import learn_independent
from xpc.learn.em import CONVERGING_WORK
from xpc.learn.first_trials import BASE_TREE, first_recipes, lone_gaussians
from xpc.learn.full_table import fills_its_table, learn_full_table
from xpc.learn.matching import match_rows
from xpc.learn.mixing import Weight, weigh
from xpc.learn.recipes import GaussianLeaves, Recipe, SearchRows
from xpc.learn.training import Training


class Effort(NamedTuple):
    """The limits of one search."""

    work: float
    work_per_cell: float  # small tables get less than `work`,
    least_work: float  # but enough to try every kind
    parameters: float
    rounds: int
    members: int  # of one kind
    matching_rounds: int
    rows: int  # distinct rows; a larger table is sampled
    # A longer table that is mostly numbers gets one mixture of Gaussians, and no search.
    searched_rows: float = np.inf
    lone_rows: float = 70  # in each of its components


EFFORTS = {
    "fast": Effort(1.0e9, 1e4, 2e8, 2e6, 1, 8, 2, 50_000, searched_rows=2000),
    "default": Effort(1.0e10, 5e4, 4e8, 8e6, 3, 32, 6, 200_000),
    "best": Effort(1.8e10, 1e5, 8e8, 1.6e7, 4, 48, 8, 500_000),
}
# Small components learn their own fills by heart, and then weaken the slopes of a regression.
FOR_IMPUTATIONS = EFFORTS["fast"]._replace(matching_rounds=0, searched_rows=0, lone_rows=150)
_MAX_CELLS = 1e8
# Gaussians need only these shares of an effort's work and parameters, on a table of usual width.
_WORK_WITH_LEAVES, _SIZE_WITH_LEAVES, _USUAL_COLUMNS = 0.6, 0.2, 24
_MISSING_DISCOUNT = 4  # missing cells leave less for further members to learn, at a higher price
_SIZE_WITH_TABLES = 0.08  # beyond binary columns, where a few large tables would fill a file
_HELD_OUT_SHARE, _HELD_OUT_ROWS = 0.15, 5000
# A kind with this much weight earns a trial of the next size; below the other it is dropped.
_PROMISING, _NEGLIGIBLE = 0.2, 0.02
_MEMBERS_BY_WEIGHT = 60  # beside Gaussians, where more of a slight kind would slow the matching
_HEDGE = 0.3  # of the weight, which members without Gaussians need together
# The base tree starts with this many validation rows, so that a few cannot overrule it by luck.
_BASE_TREE_ROWS = 2.0
# The weight of independent columns beside Gaussians, which fade too fast for a strange row.
_LAST_RESORT = 1e-7


class Member(NamedTuple):
    """A learned member, and its scores of the validation rows: whole, then without each target."""

    fragment: Fragment
    scores: np.ndarray


def learn_auto(
    training: Training,
    given_valid: Training | None,
    effort: Effort,
    rng: np.random.Generator,
    workers: Workers,
    targets: Sequence[int] = (),
) -> tuple[Circuit, list[dict[str, Any]]]:
    """The mixture, and a line on each kind of member in it."""
    training, cardinalities = training.merged(), training.rows.cardinalities
    if not training.columns and fills_its_table(training):
        table = mix([learn_full_table(training, workers)], np.array([training.total_weight]))
        report = [{"kind": "contingency table", "members": 1, "weight": 1.0}]
        return table.circuit(cardinalities, True), report
    most_rows = min(effort.rows, _MAX_CELLS / len(cardinalities))
    every, _ = training.split(most_rows / len(training.rows), rng)
    training, valid, held_out = every.hold_out(given_valid, _HELD_OUT_SHARE, _HELD_OUT_ROWS, rng)
    valid, _ = valid.split(_HELD_OUT_ROWS / len(valid.rows), rng)
    # Beside Gaussians the base tree seldom counts, so it gets less of the work.
    tree_work = effort.work / 100 if training.columns else CONVERGING_WORK
    rows = SearchRows(training, valid, targets, tree_work, workers.quiet())
    search = _ModelSearch(rows, effort, rng, workers)
    weights = search.run()

    kinds = sorted(weights, key=lambda kind: -weights[kind].share)
    fragments = [member.fragment for kind in kinds for member in search.members[kind]]
    sizes = [len(search.members[kind]) for kind in kinds]
    shares = np.repeat(np.divide([weights[kind].prior for kind in kinds], sizes), sizes)
    if any(fragment.leaves for fragment in fragments):
        fragments.append(learn_independent(training))
        shares = np.append(shares, _LAST_RESORT)
    circuit = mix(fragments, shares * training.total_weight).circuit(cardinalities, True)
    if held_out is not None:
        more = count_rows(circuit, held_out.rows, held_out.weights, workers)
        circuit = circuit.with_counts(circuit.statistics + more)
    if circuit.leaves:
        # Agreement on a few columns at a time would cost accuracy given all of them.
        # A conjunction is mended by the rows that have all of its four cells.
        rounds = 0 if targets else round(effort.matching_rounds * (1 - rows.missing_share) ** 4)
        circuit = _matched(circuit, fragments, shares, every, rounds, workers.quiet())
    kept = zip(kinds, sizes, strict=True)
    return circuit, [{"kind": str(k), "members": n, "weight": weights[k].share} for k, n in kept]


def _matched(
    circuit: Circuit,
    fragments: list[Fragment],
    shares: np.ndarray,
    training: Training,
    rounds: int,
    workers: Workers,
) -> Circuit:
    """The circuit with Gaussians that make up for what all its members miss."""
    mixtures = [leaf.components for leaf in circuit.leaves if isinstance(leaf, GaussianMixture)]
    has_leaves = np.array([bool(fragment.leaves) for fragment in fragments])
    if rounds:
        # The weightless leaves make the trees draw fine codes.
        others = mix(fragments, shares * ~has_leaves).circuit(circuit.structure.cardinalities, True)
        mixtures = match_rows(
            circuit, mixtures, shares[has_leaves], others, training, rounds, workers
        )
    return circuit.with_leaves([GaussianMixture(mixture).shortened() for mixture in mixtures])


class _ModelSearch:
    def __init__(
        self, rows: SearchRows, effort: Effort, rng: np.random.Generator, workers: Workers
    ) -> None:
        self.rows, self.effort, self.rng, self.workers = rows, effort, rng, workers
        by_size = effort.work_per_cell * rows.distinct * rows.values / 2
        self.budget = min(effort.work, max(effort.least_work, by_size))
        self.most_parameters = effort.parameters
        if rows.has_detail:
            share = _WORK_WITH_LEAVES / (1 + _MISSING_DISCOUNT * min(rows.missing_share, 0.2))
            self.budget = max(effort.least_work, self.budget * share)
            self.most_parameters *= _SIZE_WITH_LEAVES * max(1, rows.columns / _USUAL_COLUMNS)
        elif rows.sizes.max() > 2:
            self.most_parameters *= _SIZE_WITH_TABLES
        self.left = self.budget
        masks = (np.arange(rows.columns)[None] == at for at in rows.targets)
        self.valid = [rows.valid.rows, *(with_masked(rows.valid.rows, mask) for mask in masks)]
        self.members: dict[Recipe, list[Member]] = defaultdict(list)

    def run(self) -> dict[Recipe, Weight]:
        """The weight of each kind that is kept."""
        rounds, first = self.effort.rounds, first_recipes(self.rows, self._is_affordable)
        is_long = self.rows.distinct > self.effort.searched_rows
        if is_long and self.rows.is_mostly_numbers and not self.rows.targets:
            rounds = 0
            first = [BASE_TREE, lone_gaussians(self.rows, self.effort.lone_rows, self.budget)]
        self._learn([kind for kind in first for _ in range(kind.first_members)])
        for rounds_left in range(rounds, 0, -1):
            self._learn(self._plan(self._shares(), self.left / rounds_left))
        return self._weigh(_worth_keeping(self._shares()))

    def _is_affordable(self, kind: Recipe, members: int) -> bool:
        is_binary = self.rows.sizes.max() <= 2 and not self.rows.has_detail
        price = kind.work(self.rows) if is_binary else self._price(kind)
        return members * price <= self.budget / 4

    def _price(self, kind: Recipe) -> float:
        """Parameters are paid for in work too, so that the budget also bounds the model's size."""
        share = kind.parameters(self.rows) / self.most_parameters
        return max(kind.work(self.rows), share * self.effort.work)

    def _plan(self, weights: dict[Recipe, float], allowance: float) -> list[Recipe]:
        """Trials of the next size of what does well, then more members by weight."""
        plan, left = list[Recipe](), self.left
        for kind in sorted(weights, key=lambda kind: -weights[kind]):
            larger = kind.larger(self.rows) if weights[kind] >= _PROMISING else None
            if larger and larger.suits(self.rows) and larger not in [*weights, *plan]:
                price = larger.first_members * self._price(larger)
                if price <= left * (0.3 + 0.6 * weights[kind]):
                    plan += [larger] * larger.first_members
                    left, allowance = left - price, allowance - price
        counts = {kind: len(self.members[kind]) for kind in _worth_keeping(weights)}
        while open_kinds := [
            kind
            for kind in counts
            if counts[kind] < min(kind.most_members, self.effort.members)
            and not (self.rows.has_detail and counts[kind] > _MEMBERS_BY_WEIGHT * weights[kind])
            and self._price(kind) <= allowance
        ]:
            # The gain from one more member falls with about the square of their number.
            kind = max(open_kinds, key=lambda k: weights[k] / (counts[k] ** 2 * self._price(k)))
            plan.append(kind)
            counts[kind] += 1
            allowance -= self._price(kind)
        return plan

    def _learn(self, plan: list[Recipe]) -> None:
        rows, valid = self.rows, self.valid

        def learn(task: tuple[Recipe, np.random.Generator]) -> Member:
            fragment = task[0].learn(rows, task[1])
            circuit = fragment.circuit(rows.sizes)
            return Member(fragment, np.array([log_likelihoods(circuit, some) for some in valid]))

        plan.sort(key=lambda kind: -kind.work(rows))
        seeds = self.rng.integers(2**63, size=len(plan))
        tasks = list(zip(plan, map(np.random.default_rng, seeds), strict=True))
        members = self.workers.spread(learn, tasks, "Trying members")
        for kind, member in zip(plan, members, strict=True):
            self.members[kind].append(member)
            self.left -= self._price(kind)

    def _shares(self) -> dict[Recipe, float]:
        return {kind: weight.share for kind, weight in self._weigh(list(self.members)).items()}

    def _weigh(self, kinds: list[Recipe]) -> dict[Recipe, Weight]:
        """The likeliest weights on the validation rows. A kind has one, to limit overfitting."""
        scores = ([member.scores for member in self.members[kind]] for kind in kinds)
        logs = np.array([scipy.special.logsumexp(s, axis=0) - np.log(len(s)) for s in scores])
        valid = self.rows.valid
        trust = _BASE_TREE_ROWS * np.array([kind == BASE_TREE for kind in kinds])
        rows = valid.row_weights / valid.total_weight * valid.observations
        return dict(zip(kinds, weigh(logs, rows, trust), strict=True))


def _worth_keeping(weights: dict[Recipe, float]) -> list[Recipe]:
    """Beside Gaussians, a little weight on bins would only hedge, and blur samples and fills."""
    binned = [kind for kind in weights if not isinstance(kind, GaussianLeaves)]
    dropped = binned if sum(map(weights.__getitem__, binned)) < _HEDGE else []
    return [kind for kind in weights if weights[kind] >= _NEGLIGIBLE and kind not in dropped]
