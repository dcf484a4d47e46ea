"""Relations between columns that a mixture must know before it is grown."""

import numpy as np

_MOST_ROWS = 20_000
_MOST_COLUMNS = 64  # that are searched for one that fixes another
# The evidence that one column fixes another, in nats.
_EVIDENCE = 30


def group_numbers(
    fine: np.ndarray, steps: np.ndarray, weights: np.ndarray, most: int
) -> np.ndarray:
    """The block of each column that has a lattice, or -1. The closest related go together."""
    numeric, block_of = np.flatnonzero(steps), np.full(len(steps), -1)
    groups = np.zeros(len(numeric), np.int64)
    if len(numeric) > most:
        x, shares = fine[:_MOST_ROWS, numeric], weights[:_MOST_ROWS, None]
        known = (x >= 0) & (x < steps[numeric])
        means = (x * known * shares).sum(axis=0) / ((known * shares).sum(axis=0) + 1e-300)
        x = (x - means) * known * np.sqrt(shares)
        x /= np.linalg.norm(x, axis=0) + 1e-300
        (a, b), groups = np.triu_indices(len(numeric), 1), np.arange(len(numeric))
        sizes = np.ones(len(numeric))
        for pair in np.argsort(-np.abs(x.T @ x)[a, b], kind="stable")[: 20 * len(numeric)]:
            one, other = groups[a[pair]], groups[b[pair]]
            if one != other and sizes[one] + sizes[other] <= most:
                groups[groups == other], sizes[one] = one, sizes[one] + sizes[other]
    block_of[numeric] = np.unique(groups, return_inverse=True)[1]
    return block_of


def fixed_columns(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A mask of the columns whose value another column decides. Negative codes are missing."""
    codes, weights = codes[:_MOST_ROWS].T.copy(), weights[:_MOST_ROWS]
    sizes, is_fixed = codes.max(axis=1, initial=0) + 1, np.zeros(len(codes), bool)
    searched = np.argsort(-sizes, kind="stable")[:_MOST_COLUMNS]
    for rank, a in enumerate(searched):
        for b in searched[rank + 1 :][~is_fixed[searched[rank + 1 :]]]:
            # Most pairs fail on a few rows.
            if _evidence(codes[a, :256], codes[b, :256], weights[:256]) >= 0:
                is_fixed[b] = _evidence(codes[a], codes[b], weights) > _EVIDENCE
    return is_fixed


def _evidence(a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> float:
    """How unlikely it is by chance that each repeat of a has the same b; -1 if one does not."""
    is_observed = (a >= 0) & (b >= 0)
    a, b, weights = a[is_observed], b[is_observed], weights[is_observed]
    implied = np.zeros(a.max(initial=0) + 1, np.int64)
    implied[a] = b
    if not len(a) or (implied[a] != b).any():
        return -1.0
    repeats = (np.bincount(a, weights) - 1).clip(0)
    shares = np.bincount(b, weights)[implied] / weights.sum()
    return float(-repeats @ np.log(shares + 1e-300)) + 1e-9
