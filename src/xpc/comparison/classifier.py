"""The classifier that tells real rows from others, for `compare` and for selecting draws."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

ROWS_TO_STOP_EARLY = 500  # Fewer cannot spare rows to decide when to stop.


def fit_classifier(
    features: np.ndarray,
    is_real: np.ndarray,
    is_label: np.ndarray,
    seed: int,
    weights: np.ndarray | None = None,
    **options: Any,
) -> HistGradientBoostingClassifier:
    """Boosted trees. Labels are codes under 255, and missing values are NaN."""
    fewest = int(min(is_real.sum(), (~is_real).sum()))
    settings = {
        "min_samples_leaf": max(1, min(20, fewest // 2)),
        "early_stopping": fewest >= ROWS_TO_STOP_EARLY,
    }
    classifier = HistGradientBoostingClassifier(
        categorical_features=is_label, random_state=seed, **settings | options
    )
    # OpenMP's threads spin while they wait, which on a busy machine takes minutes.
    with threadpool_limits(1, "openmp"):
        return classifier.fit(features, is_real, weights)


def log_odds(classifier: HistGradientBoostingClassifier, features: np.ndarray) -> np.ndarray:
    """That each row is real."""
    with threadpool_limits(1, "openmp"):
        return np.asarray(classifier.decision_function(features))
