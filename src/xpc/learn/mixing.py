"""The weights of a mixture's members, from their scores of validation rows."""

from typing import NamedTuple

import numpy as np
import scipy

from xpc._runtime.parallel import one_blas_thread

# With targets, a log-weight is expected within so much of the one that gives all equal shares.
_USUAL_OFFSET = 2.0


class Weight(NamedTuple):
    """With targets the two differ: a member that fits the other columns badly needs more prior."""

    prior: float
    share: float  # of the rows that it explains


def weigh(logs: np.ndarray, rows: np.ndarray, trust: np.ndarray) -> list[Weight]:
    """The likeliest weights for rows that each count so many times.

    `logs` is (members, 1 + targets, rows): the scores of whole rows, then without each target.
    Without targets, a member starts with `trust` rows that it alone explains.
    """
    with one_blas_thread():
        if logs.shape[1] > 1:
            return list(map(Weight, *(part.tolist() for part in _for_targets(logs, rows))))
        likelihoods = np.exp(logs[:, 0] - logs[:, 0].max(axis=0))
        weights = _joint(np.hstack([likelihoods, np.eye(len(logs))]), np.append(rows, trust))
    return [Weight(weight, weight) for weight in weights.tolist()]


def _joint(likelihoods: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """EM would stall where most rows say little, as among many missing values."""
    shares, start = rows / rows.sum(), np.full(len(likelihoods), 1 / len(likelihoods))

    # At its least, the weights sum to 1 without a constraint.
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = weights @ likelihoods
        return weights.sum() - shares @ np.log(mixed), 1 - likelihoods @ (shares / mixed)

    weights = scipy.optimize.minimize(
        loss, start, jac=True, bounds=scipy.optimize.Bounds(1e-6), tol=1e-12
    ).x
    return weights / weights.sum()


def _for_targets(logs: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Priors and shares under which each target is likeliest, given the rest of its row."""
    logs = np.maximum(logs - logs.max(axis=0), -700)
    signs = np.append(logs.shape[1] - 1, -np.ones(logs.shape[1] - 1))[:, None] * rows
    even = -np.median(logs[:, 1:], axis=(1, 2)).clip(-30)

    def loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        weighed = logs + (even + offsets)[:, None, None]
        mixed = scipy.special.logsumexp(weighed, axis=0)
        slopes = (np.exp(weighed - mixed) * signs).sum(axis=(1, 2))
        pull = offsets / _USUAL_OFFSET**2
        return pull @ offsets / 2 - np.sum(mixed * signs), pull - slopes

    found = even + scipy.optimize.minimize(loss, 0 * even, jac=True, method="L-BFGS-B").x
    posteriors = scipy.special.softmax(logs[:, 0] + found[:, None], axis=0)
    return scipy.special.softmax(found), posteriors @ rows / rows.sum()
