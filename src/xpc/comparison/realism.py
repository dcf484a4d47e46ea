"""Whether a classifier can tell the rows of two tables apart."""

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from xpc._runtime.parallel import Workers
from xpc.comparison.chance import SIGMAS, Score
from xpc.comparison.columns import CELLS
from xpc.comparison.pooled import Pooled

MIN_ROWS, MAX_ROWS = 10, 20_000
_FOLDS = 3
_ROWS_TO_STOP_EARLY = 500  # Fewer cannot spare rows to decide when to stop.


def measure_realism(columns: list[Pooled], rng: np.random.Generator, workers: Workers) -> Score:
    """2 (1 - AUC) on rows that the classifier has not seen. NaN if there is too little to go on."""
    sides = columns[0].sides(np.arange(len(columns[0].codes))) if columns else []
    sides = [rng.permutation(side)[:MAX_ROWS] for side in sides]
    if (fewest := min(map(len, sides), default=0)) < MIN_ROWS:
        return Score(np.nan, np.nan, False)
    rows, (n, m) = np.concatenate(sides), map(len, sides)
    features = np.column_stack(
        [(c.codes if c.is_ordered else c.spread(c.cells(CELLS), CELLS))[rows] for c in columns]
    )
    is_other, seed = np.arange(n + m) >= n, int(rng.integers(2**31))
    classifier = HistGradientBoostingClassifier(
        categorical_features=np.array([not column.is_ordered for column in columns]),
        min_samples_leaf=min(20, fewest // 3),
        early_stopping=fewest >= _ROWS_TO_STOP_EARLY,
        random_state=seed,
    )

    def area(fold: tuple[np.ndarray, np.ndarray]) -> float:
        train, test = fold
        # OpenMP's threads spin while they wait, which on a busy machine takes minutes.
        with threadpool_limits(1, "openmp"):
            fitted = clone(classifier).fit(features[train], is_other[train])
            return roc_auc_score(is_other[test], fitted.decision_function(features[test]))

    folds = list(StratifiedKFold(_FOLDS).split(features, is_other))
    areas = list(workers.map(area, folds, "Telling the tables apart"))
    # Mann and Whitney's variance, doubled since each fold is also learned from.
    deviation = np.sqrt(2 * (n + m + 1) / (12 * n * m))
    realism, chance = min(1.0, 2 * (1 - float(np.mean(areas)))), max(0, 1 - 2 * SIGMAS * deviation)
    return Score(realism, float(chance), bool(realism < chance))
