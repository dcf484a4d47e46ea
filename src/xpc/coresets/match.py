"""Rows and weights whose edge counts match those of the whole.

This is non-negative matching pursuit. Rows are added in batches by how well they point along the
residual counts, and the weights are then fitted by least squares.
"""

import copy

import numpy as np
from scipy.optimize import Bounds, minimize

from xpc._parallel import one_blas_thread
from xpc.coresets.incidence import Incidence
from xpc.coresets.problem import Choice
from xpc.coresets.uniform import uniform

# Each step costs a pass over the rows. Passes that must follow every path are fewer.
_ROUNDS, _STEPS = 24, 25
_FORKING_ROUNDS, _FORKING_STEPS = 8, 10
# A batch draws on this many times its size of the best rows: the very best are much alike.
_BATCH_POOL = 2
_MET = 1e-9
# No row weighs more units than this, so that squared errors stay within the solver's reach.
_WEIGHT_RANGE = 1e9


def match(
    incidence: Incidence,
    weights: np.ndarray,
    target: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> Choice:
    """At most `size` of the rows, weighted to give `target`. `weights` are their own."""
    forks = incidence.rows.gaps is not None or not incidence.circuit.has_deterministic_members
    rounds, steps = (_FORKING_ROUNDS, _FORKING_STEPS) if forks else (_ROUNDS, _STEPS)
    # Errors are measured against the noise of a count, in units of one light row.
    unit = max(min(1.0, float(weights.min())), float(weights.max()) / _WEIGHT_RANGE)
    target, weights = target / unit, weights / unit
    precision = 1 / (target + 1)
    lengths = np.sqrt(np.maximum(incidence.dot(precision), 1e-300))
    rows, fitted, *_ = uniform(weights, max(1, min(size, len(weights)) // rounds), rng)
    quiet = copy.copy(incidence)
    vars(quiet)["workers"] = incidence.workers.quiet()
    for round_ in incidence.workers.track(range(rounds + 1), rounds + 1, "Matching"):
        effort = steps * (4 if round_ == rounds else 1)
        fitted, residual = _fit(quiet.take(rows), lengths[rows], fitted, target, precision, effort)
        rows, fitted = rows[fitted > 0], fitted[fitted > 0]
        if round_ == rounds or np.sum(residual**2 * precision) <= _MET**2 * target.sum():
            break
        # The size is reached early, which leaves rounds to replace rows that lose their weight.
        room = min(size, -(-size * 3 * (round_ + 2) // (2 * rounds))) - len(rows)
        if room > 0:
            pulls = quiet.dot(residual * precision) / lengths
            pulls[rows] = 0
            added = _best(pulls, room, rng)
            rows, fitted = np.append(rows, added), np.append(fitted, np.zeros(len(added)))
    return Choice(rows, fitted * unit)


def _best(pulls: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    pool = min(len(pulls), 1 + _BATCH_POOL * (count - 1))
    best = np.sort(np.argpartition(-pulls, pool - 1)[:pool])
    return rng.permutation(best[pulls[best] > 0])[:count]


def _fit(
    chosen: Incidence,
    lengths: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    precision: np.ndarray,
    steps: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Better non-negative weights, and the counts that they leave unmet."""

    def error(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        residual = chosen.counts(scaled / lengths) - target
        pull = residual * precision
        return 0.5 * float(residual @ pull), chosen.dot(pull) / lengths

    options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-12, "gtol": 0}
    with one_blas_thread():
        found = minimize(
            error, weights * lengths, jac=True, method="L-BFGS-B", bounds=Bounds(0), options=options
        )
    # Out of steps, the solver gives the best point so far. A failed one may give none.
    if np.isfinite(found.x).all() and found.x.any():
        weights = found.x / lengths
    return weights, target - chosen.counts(weights)
