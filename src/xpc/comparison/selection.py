"""Keeping the draws that look most like the real rows.

A classifier's odds that a row is real estimate the ratio of the two densities. Draws that are kept
in proportion to those odds therefore follow the real rows more closely than the model does.
"""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from xpc._runtime.parallel import one_blas_thread
from xpc.circuit.evaluate import blocks
from xpc.comparison.classifier import ROWS_TO_STOP_EARLY, fit_classifier, log_odds
from xpc.comparison.features import Features
from xpc.errors import gathered_warnings
from xpc.io.frames import as_table
from xpc.io.sources import as_partitioned
from xpc.model.conditions import Condition
from xpc.model.survey import sample_rows
from xpc.model.synthesis import Propose, Selector
from xpc.model.table_model import TableModel

# Real rows, and their cells, that the classifier learns from; and draws for each of them.
_MOST_ROWS, _MOST_CELLS, _DRAWS_TO_LEARN = 30_000, 300_000, 2
# Draws for each row that is kept, and the most cells of theirs at a time.
_DRAWS_TO_CHOOSE, _CELLS_AT_ONCE, _SCORED_AT_ONCE = 10, 4_000_000, 16_384
# A leaf of the classifier is large enough to single out no one.
_CLASSIFIER = {
    "max_iter": 300,
    "learning_rate": 0.25,
    "max_features": 0.5,  # greedy splits alone would miss what shows only in several columns
    "min_samples_leaf": 40,
    "l2_regularization": 1.0,
    "n_iter_no_change": 10,
}
# Its trees get a leaf for so many real rows, within limits: further leaves would fit only noise.
_ROWS_PER_LEAF, _LEAVES = 400, (16, 31)
# Two columns are tied if they are equal in so many rows, and so many times more than by chance.
_TIED_SHARE, _TIED_TIMES = 0.02, 10


class ClassifierSelector(Selector):
    """Learned from the table that the model was fitted to. Nothing of it is stored."""

    def __init__(self, model: TableModel, X: Any) -> None:
        self.model = model
        self.real, self.weights = _real_cells(model, X)
        self.ties = dict[tuple[int, int], float]()  # the distance within which a draw is tied

    def prepare(self, propose: Propose, rng: np.random.Generator) -> bool:
        real, width = self.real, len(self.real)
        # Among fewer rows, what a classifier finds is the rows themselves.
        if real.shape[1] < ROWS_TO_STOP_EARLY:
            return False
        with one_blas_thread():
            self.features = Features(self.model, real)
            self.ties = self._find_ties(propose(real.shape[1], None))
            drawn = propose(_DRAWS_TO_LEARN * real.shape[1], self.adjust)[:width]
            rows = self.features.of(np.hstack([real, drawn]))
        is_real, seed = np.arange(len(rows)) < real.shape[1], int(rng.integers(2**31))
        weights = np.append(self.weights, np.ones(drawn.shape[1]))
        leaves = int(np.clip(real.shape[1] // _ROWS_PER_LEAF, *_LEAVES))
        is_label, options = self.features.is_label, _CLASSIFIER | {"max_leaf_nodes": leaves}
        self.classifier = fit_classifier(rows, is_real, is_label, seed, weights, **options)
        scores = self.classifier.validation_score_
        return bool(scores[-1] > scores[0])  # or all that it found is noise

    def _find_ties(self, drawn: np.ndarray) -> dict[tuple[int, int], float]:
        """Pairs that are often equal, as a bill and its payment. No density can draw that."""
        rules, real, ties = self.model.rules, self.real, dict[tuple[int, int], float]()
        bound = {*rules.computing, *rules.sources(rules.computing)}
        for b, a in combinations(self.features.numbers, 2):
            pairs = (real[a], real[b]), (real[a], np.roll(real[b], 1)), drawn[[a, b]]
            share, by_chance, in_draws = (np.mean((x == y) & (x != 0)) for x, y in pairs)
            if a in bound or share - in_draws < max(_TIED_SHARE, _TIED_TIMES * by_chance):
                continue
            some = real[a, real[a] == real[b]]
            if np.array_equal(rules.columns[a].values_at(some), rules.columns[b].values_at(some)):
                distances = _distances(drawn[a], drawn[b])
                ties[a, b] = float(np.quantile(distances, share, method="lower"))
        return ties

    def adjust(self, cells: np.ndarray, condition: Condition) -> None:
        """Make the nearest cells of tied columns equal, unless the condition is about them."""
        for (a, b), reach in self.ties.items():
            if a not in condition.whole.selections:
                column = self.model.rules.columns[a]
                is_tied = _distances(cells[a], cells[b]) <= min(reach, 1)
                is_tied &= column.is_possible(cells[b])
                cells[a, is_tied] = cells[b, is_tied]

    def choose(self, propose: Propose, count: int, rng: np.random.Generator) -> np.ndarray:
        width, kept = len(self.real), []
        for block in blocks(count, max(1, _CELLS_AT_ONCE // _DRAWS_TO_CHOOSE // width)):
            wanted = block.stop - block.start
            drawn = propose(_DRAWS_TO_CHOOSE * wanted, self.adjust)
            parts = [drawn[:width, part] for part in blocks(drawn.shape[1], _SCORED_AT_ONCE)]
            with one_blas_thread():
                odds = np.concatenate(list(self.model.workers.quiet().map(self._odds, parts, "")))
            # The greatest of these are drawn without replacement, in proportion to the odds.
            best = np.argsort(-odds - rng.gumbel(size=len(odds)))[:wanted]
            kept.append(drawn[:, np.sort(best)])
        return np.hstack(kept)

    def _odds(self, cells: np.ndarray) -> np.ndarray:
        return log_odds(self.classifier, self.features.of(cells))


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Relative to their size; infinite where either is 0 or missing."""
    sizes = np.abs(a) + np.abs(b)
    is_known = (a != 0) & (b != 0) & ~np.isnan(sizes)
    return np.divide(np.abs(a - b), sizes, out=np.full(len(a), np.inf), where=is_known)


def _real_cells(model: TableModel, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """One row for each entity, or each set of equal rows, with a weight for the rest.

    Given more, the classifier would learn people by heart, and then choose draws that match them.
    """
    sample = as_table(sample_rows(as_partitioned(X), model.workers))
    with gathered_warnings():
        cells = model.schema.read(sample, "missing").positions
    if entities := model.schema.entities(sample):
        groups = min((group.numbers for group in entities.groupings), key=np.max)
    else:
        groups = pd.util.hash_pandas_object(pd.DataFrame(cells.T), index=False).to_numpy()
    rng = np.random.default_rng(0)
    order = rng.permutation(len(groups))
    _, firsts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    kept = rng.permutation(len(firsts))[: min(_MOST_ROWS, _MOST_CELLS // len(cells))]
    return cells[:, order[firsts[kept]]], counts[kept] / counts[kept].mean()
