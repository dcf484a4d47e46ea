"""An order for labels that have none, so that those which tell the same stay together."""

import numpy as np

from xpc.circuit.leaves.layout import Layout, Points

_MOST_ROWS, _MOST_ENTRIES, _MOST_OF_A_COLUMN = 10_000, 512, 128
_RIDGE, _PRIOR_ROWS = 0.02, 5.0  # of a column's variance; and rows of a label that tell nothing


def rank_entries(
    layout: Layout, points: Points, weights: np.ndarray, is_unordered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A new position for each entry within its table, and a mask of the columns that were sorted.

    Labels are sorted by their first canonical variate: the scores that all the other columns
    predict best, linearly.
    """
    ranks, by_size = np.arange(layout.starts[-1]), np.argsort(layout.sizes, kind="stable")
    is_used = np.zeros(len(layout.sizes), bool)
    is_used[by_size] = np.cumsum(layout.sizes[by_size]) <= _MOST_ENTRIES
    is_used &= layout.sizes <= _MOST_OF_A_COLUMN
    if not (is_sorted := is_used & is_unordered & (layout.sizes > 3)).any():
        return ranks, is_sorted
    used = np.flatnonzero(is_used.repeat(layout.sizes))
    covariance, rows = _covariance(points.take(slice(_MOST_ROWS)), weights[:_MOST_ROWS], used)
    variances = covariance.diagonal() * (1 + _RIDGE) + _PRIOR_ROWS / rows
    np.fill_diagonal(covariance, variances)
    precision = np.linalg.inv(covariance)
    for at in np.flatnonzero(is_sorted):
        entries = np.arange(layout.starts[at], layout.starts[at + 1])
        block = np.ix_(*[used.searchsorted(entries)] * 2)
        root = np.linalg.cholesky(covariance[block])
        scores = np.linalg.solve(root.T, np.linalg.eigh(root.T @ precision[block] @ root)[1][:, -1])
        ranks[entries[np.argsort(scores, kind="stable")]] = entries
    return ranks, is_sorted


def _covariance(points: Points, weights: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, float]:
    """Of indicators of the used entries, and then of the numbers, standardised."""
    rows, columns = np.nonzero(np.isin(points.entries, used))
    marks = np.zeros((len(weights), len(used)), np.float32)
    marks[rows, used.searchsorted(points.entries[rows, columns])] = 1
    numbers = np.ma.masked_invalid(np.hstack([marks[:, :0], *points.steps[:4]]))
    numbers = ((numbers - numbers.mean(axis=0)) / (numbers.std(axis=0) + 1)).filled(0)
    design, shares = np.hstack([marks, numbers], dtype=np.float32), weights / weights.sum()
    design = (design - shares @ design) * np.sqrt(shares)[:, None]
    return design.T @ design, weights.sum()
