"""Whether a classifier can tell the rows of two tables apart."""

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from xpc._runtime.parallel import Workers
from xpc.comparison.chance import SIGMAS, Score
from xpc.comparison.classifier import fit_classifier, log_odds
from xpc.comparison.columns import CELLS
from xpc.comparison.pooled import Pooled

MIN_ROWS, MAX_ROWS = 10, 20_000
_FOLDS = 3


def measure_realism(columns: list[Pooled], rng: np.random.Generator, workers: Workers) -> Score:
    """2 (1 - AUC) on rows that the classifier has not seen. NaN if there is too little to go on."""
    sides = columns[0].sides(np.arange(len(columns[0].codes))) if columns else []
    sides = [rng.permutation(side)[:MAX_ROWS] for side in sides]
    if min(map(len, sides), default=0) < MIN_ROWS:
        return Score(np.nan, np.nan, False)
    rows, (n, m) = np.concatenate(sides), map(len, sides)
    features = np.column_stack(
        [(c.codes if c.is_ordered else c.spread(c.cells(CELLS), CELLS))[rows] for c in columns]
    )
    is_real, seed = np.arange(n + m) < n, int(rng.integers(2**31))
    is_label = np.array([not column.is_ordered for column in columns])

    def area(fold: tuple[np.ndarray, np.ndarray]) -> float:
        train, test = fold
        fitted = fit_classifier(features[train], is_real[train], is_label, seed)
        return roc_auc_score(is_real[test], log_odds(fitted, features[test]))

    folds = list(StratifiedKFold(_FOLDS).split(features, is_real))
    areas = list(workers.map(area, folds, "Telling the tables apart"))
    # Mann and Whitney's variance, doubled since each fold is also learned from.
    deviation = np.sqrt(2 * (n + m + 1) / (12 * n * m))
    realism, chance = min(1.0, 2 * (1 - float(np.mean(areas)))), max(0, 1 - 2 * SIGMAS * deviation)
    return Score(realism, float(chance), bool(realism < chance))
