"""Finding the conjunctions of conditions on which a model's draws disagree with the rows."""

import numpy as np

from xpc.circuit.leaves.layout import Layout, Points
from xpc.kernels.gaussian.conjunctions import count_extensions

# The conditions of one column and of all. With more, the search would cost more than the learning.
_MOST_OF_A_COLUMN, _MOST_CONDITIONS = 16, 384
# A condition that fewer rows meet, or fail, says too little. An ordered column has cuts, so only
# a value with a large share needs a condition for itself.
_LEAST_SHARE, _COMMON_ATOM, _COMMON_VALUE, _TAIL_SHARE = 0.002, 0.02, 0.1, 0.035
# In standard errors. Many more long conjunctions are tried than pairs, so chance reaches further.
_PAIR_ERRORS, _LONG_ERRORS = 2.5, 3.3
_PAIRS_EACH, _EXTENSIONS_EACH, _BEAM = 6, 2, 500
_FEWEST_ROWS = 15  # of a conjunction that is extended


class Conditions:
    """Cuts of ordered columns, and common labels. The first condition always holds.

    A state is those entries of a column's table that no condition tells apart. A lattice is a
    state of its own, in which a condition holds up to a step.
    """

    def __init__(self, layout: Layout, fine: np.ndarray, is_ordered: np.ndarray) -> None:
        self.layout, self.state_of = layout, np.empty(layout.starts[-1], np.int64)
        most = int(np.clip(_MOST_CONDITIONS // len(layout.scope), 1, _MOST_OF_A_COLUMN))
        columns, last_steps, tables, states = [-1], [0.0], [], 0
        for at, steps in enumerate(layout.steps):
            codes = layout.columns[at].nesting.codes
            masks = _masks(codes, steps, fine[:, at], is_ordered[at], most)
            masks = masks[: max(0, _MOST_CONDITIONS - len(columns))]
            columns += [at] * len(masks)
            last_steps += (masks[:, :steps].sum(axis=1) - 0.5).tolist()
            is_lattice = np.arange(layout.sizes[at]) < (steps > 0)
            marks = np.vstack([is_lattice, np.pad(masks[:, steps:], ((0, 0), (int(steps > 0), 0)))])
            marks, state_of = np.unique(marks, axis=1, return_inverse=True)
            self.state_of[layout.starts[at] : layout.starts[at + 1]] = states + state_of
            tables.append(marks[1:])
            states += marks.shape[1]
        self.columns, self.last_steps = np.array(columns), np.array(last_steps, np.float32)
        self.is_label = np.append(~is_ordered, False)[self.columns]
        self.state_starts = np.cumsum([0, *(table.shape[1] for table in tables)])
        self.holds = np.zeros((len(columns), states), bool)  # but for the steps of lattices
        for at, table in enumerate(tables):
            self.holds[self.columns == at, slice(*self.state_starts[at : at + 2])] = table

    def __len__(self) -> int:
        return len(self.columns)

    def columns_of(self, conjunctions: np.ndarray) -> np.ndarray:
        return self.columns[conjunctions % len(self)]

    def bits_of_rows(self, fine: np.ndarray) -> np.ndarray:
        points = self.layout.points(fine)
        return self.bits(Points(self.state_of[points.entries], points.steps))

    def bits(self, rows: Points) -> np.ndarray:
        """For complete rows with states as entries: a line for each condition and negation."""
        layout, count = self.layout, len(rows.entries)
        is_met = np.zeros((len(self), count + -count % 64), bool)
        is_met[0, :count] = True
        for at in np.unique(self.columns[1:]):
            lines = np.flatnonzero(self.columns == at)
            found = self.holds[lines].take(rows.entries[:, at], axis=1)
            if (block := layout.block_of[at]) >= 0:
                steps = rows.steps[block][:, layout.blocks[block].searchsorted(at)].astype("f4")
                is_on = rows.entries[:, at] == self.state_of[layout.starts[at]]
                last = np.where(self.last_steps[lines] > 0, self.last_steps[lines], -np.inf)
                found |= (steps <= last[:, None]) & is_on
            is_met[lines, :count] = found
        bits = np.packbits(is_met, axis=1, bitorder="little").view(np.uint64)
        return np.vstack([bits, ~bits & bits[0]])

    def singles(self) -> np.ndarray:
        """Each condition and negation as a conjunction."""
        lines = np.flatnonzero(np.tile(self.columns, 2) >= 0)
        return np.pad(lines[:, None], ((0, 0), (3, 0))).astype(np.int16)

    def pairs(self, most: int, rng: np.random.Generator) -> np.ndarray:
        """Conjunctions of two columns: all, or so many at random."""
        columns = np.tile(self.columns, 2)
        pairs = np.argwhere((columns[:, None] >= 0) & (columns[:, None] < columns))
        pairs = np.sort(pairs[rng.permutation(len(pairs))[:most]])
        return np.pad(pairs, ((0, 0), (2, 0))).astype(np.int16)

    def label_pairs(self, most: int, rng: np.random.Generator) -> np.ndarray:
        """As `pairs`, of labels that have no order."""
        pairs = self.pairs(4 * len(self) ** 2, rng)
        is_label = np.append(self.is_label, np.zeros(len(self), bool))
        return pairs[is_label[pairs[:, 2:]].all(axis=1)][:most]


def _masks(
    codes: np.ndarray, steps: int, fine: np.ndarray, is_ordered: bool, most: int
) -> np.ndarray:
    """The (conditions, fine codes) masks of one column."""
    shares = np.bincount(codes[fine], minlength=codes.max() + 1) / len(fine)
    cuts, below = np.empty(0, np.int64), np.cumsum(shares)
    values = np.argsort(-shares, kind="stable")[: 1 if len(shares) == 2 else most + most // 2]
    values = values[(shares[values] > _LEAST_SHARE) & (shares[values] < 1 - _LEAST_SHARE)]
    if is_ordered:
        cuts = np.flatnonzero((below > _LEAST_SHARE) & (below < 1 - _LEAST_SHARE) & (shares > 0))
        if len(cuts) > most:  # closer in the tails, where a share has a smaller error
            levels = (1 - np.cos(np.pi * np.arange(1, most + 1) / (most + 1))) / 2
            # A slight bin at an end holds a cluster of its own, or a long tail.
            ends = cuts[np.minimum(below[cuts], 1 - below[cuts]) < _TAIL_SHARE]
            nearest = np.abs(below[cuts, None] - levels).argmin(axis=0)
            cuts = np.union1d(cuts[nearest], ends[::-1][: most // 4])
        is_common = shares[values] > (_COMMON_ATOM if steps else _COMMON_VALUE)
        values = values[is_common & ~np.isin(values, codes[:steps])][: most // 4]
    return np.vstack([codes <= cuts[:, None], codes == values[:, None]])


def count(bits: np.ndarray, conjunctions: np.ndarray, extensions: int = 1) -> np.ndarray:
    """The (conjunctions, extensions) rows that meet each, and then each further condition too."""
    counts = np.empty((len(conjunctions), extensions), np.float32)
    count_extensions(bits, conjunctions, counts)
    return counts


def distinct(conjunctions: np.ndarray) -> np.ndarray:
    """Without repeats, given that each has its conditions in order."""
    return np.unique(conjunctions.view(np.int64)).view(np.int16).reshape(-1, 4)


def find_disagreements(
    conditions: Conditions,
    real: np.ndarray,
    drawn: np.ndarray,
    evidence: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Conjunctions whose last condition, given the others, has another share among the draws.

    A real row counts as `evidence` rows. The search adds one condition at a time. It goes on from
    what is wrong, and from strong dependence, since that is what a mixture weakens.
    """
    parents, found, width = conditions.singles(), [], len(conditions)
    margins = count(real, np.zeros((1, 4), np.int16), width)
    margins = margins[:, 1:] / margins[:, :1]
    for kept, least in (_PAIRS_EACH, _PAIR_ERRORS), *[(_EXTENSIONS_EACH, _LONG_ERRORS)] * 2:
        rows, draws = count(real, parents, width) * evidence, count(drawn, parents, width)
        expected = (draws[:, 1:] + 0.5) / (draws[:, :1] + 1)
        observed = (rows[:, 1:] + 2 * expected) / (rows[:, :1] + 2)
        noise = 1 / (rows[:, :1] + 2) + 1 / (draws[:, :1] + 1)
        is_open = (conditions.columns_of(parents)[:, :, None] != conditions.columns[1:]).all(axis=1)
        is_open &= rows[:, :1] >= _FEWEST_ROWS
        errors, strengths = (is_open * _errors(observed, p, noise) for p in (expected, margins))
        found.append(_extended(conditions, parents, errors * (errors > least), kept))
        # At random, so that each round looks elsewhere.
        strengths *= (strengths > least) * rng.random(strengths.shape, np.float32) ** 0.5
        choices = found[-1], _extended(conditions, parents, strengths, kept)
        parents = distinct(np.vstack([rng.permutation(some)[:_BEAM] for some in choices]))
    return np.vstack(found)


def _errors(first: np.ndarray, second: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How many standard errors lie between two shares."""
    middle = (first + second) / 2
    return np.abs(first - second) / np.sqrt(middle * (1 - middle) * noise + 1e-12)


def _extended(
    conditions: Conditions, parents: np.ndarray, scores: np.ndarray, kept: int
) -> np.ndarray:
    """Each parent with each of its best conditions that score at all, and with their negations."""
    # Neighbouring cuts say the same, so each column offers only its best.
    starts = np.flatnonzero(np.diff(conditions.columns))
    best = np.maximum.reduceat(scores, starts, axis=1)
    ranked = np.argsort(-best, axis=1, kind="stable")[:, :kept]
    at, rank = np.nonzero(np.take_along_axis(best, ranked, axis=1))
    chosen = 1 + np.argmax(scores[at] == best[at, ranked[at, rank]][:, None], axis=1)
    children = parents[at].repeat(2, axis=0)
    children[:, 0] = np.add.outer(chosen, [0, len(conditions)]).ravel()
    return distinct(np.sort(children))
