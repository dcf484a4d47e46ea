"""Rows and weights whose edge counts match those of the whole.

Rows are added in batches by how well they point along the unmet counts, and the weights are then
fitted. Once the size is reached, each round adds a few more rows and drops the least useful.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from xpc._runtime.parallel import one_blas_thread
from xpc.coresets.incidence import Incidence
from xpc.coresets.problem import Choice
from xpc.coresets.uniform import uniform


class _Effort(NamedTuple):
    growing: int  # rounds
    exchanging: int
    steps: int  # of the solver, in each round


# Passes that must follow every path are slower.
_ONE_PATH, _FORKING = _Effort(4, 60, 8), _Effort(2, 6, 6)
_LAST_STEPS = 12  # times the steps of a round
# A round looks for new rows among so many, or so many for each chosen one.
_SEARCHED, _SEARCHED_PER_ROW = 1 << 15, 32
# A batch draws on this many times its size of the best rows: the very best are much alike.
_BATCH_POOL = 3
# The rows that the first exchange adds, and the last, as shares of the size.
_EXCHANGED = 0.5, 0.1
# In mean weights of a chosen row: what is added to every count, and what a new row may get.
_SMOOTHING, _NEW_WEIGHT = 0.02, 0.4
# A refit reads only the proportions within a sum, so an error in its total counts this little.
_TOTALS = 0.1
_MET = 1e-15


class _Fit(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray  # all positive
    counts: np.ndarray
    error: float


class _Divergence:
    """The log-likelihood that a refit on some counts loses on the target's, both smoothed."""

    def __init__(self, incidence: Incidence, target: np.ndarray) -> None:
        circuit = incidence.circuit
        sums = np.searchsorted(circuit.structure.group_start, circuit.edges, side="right")
        self.sums, self.target = np.unique(sums, return_inverse=True)[1], target + _SMOOTHING
        self.totals = np.bincount(self.sums, self.target)

    def __call__(self, counts: np.ndarray) -> tuple[float, np.ndarray]:
        """Its value, and its slope by each count."""
        smoothed = counts + _SMOOTHING
        of_edges, by_edge = _poisson(smoothed, self.target)
        of_sums, by_sum = _poisson(np.bincount(self.sums, smoothed), self.totals)
        return of_edges - (1 - _TOTALS) * of_sums, by_edge - (1 - _TOTALS) * by_sum[self.sums]


def _poisson(counts: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
    excess = counts / target - 1
    return float(target @ (excess - np.log1p(excess))), 1 - target / counts


def match(
    incidence: Incidence,
    weights: np.ndarray,
    target: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> Choice:
    """At most `size` of the rows, weighted to give `target`. `weights` are their own."""
    forks = incidence.rows.missing is not None or not incidence.circuit.has_deterministic_members
    effort, size = _FORKING if forks else _ONE_PATH, min(size, len(weights))
    growing = np.unique(np.ceil(np.linspace(0, size, effort.growing + 1)[1:]))
    exchanging = size + np.ceil(size * np.geomspace(*_EXCHANGED, effort.exchanging))
    first, *rooms = np.append(growing, exchanging).astype(int).tolist()
    # From here on, a chosen row weighs about 1.
    total = float(weights.sum())
    search = _SwapSearch(incidence, target / total * size, size, len(rooms))
    with one_blas_thread():
        best = latest = search.fit(*uniform(weights / total * size, first, rng)[:2], effort.steps)
        for round_, room in enumerate(incidence.workers.track(rooms, len(rooms), "Matching")):
            if latest.error <= _MET * size:
                break
            added = search.promising(latest, room - len(latest.rows), round_, rng)
            start = np.append(latest.weights, np.zeros(len(added)))
            latest = search.fit(np.append(latest.rows, added), start, effort.steps)
            if len(latest.rows) > size:
                latest = search.fit(*search.most_needed(latest, size), effort.steps)
            best = min(best, latest, key=lambda found: found.error)
        best = search.fit(best.rows, best.weights, _LAST_STEPS * effort.steps)
    return Choice(best.rows, best.weights / best.weights.sum() * total)


class _SwapSearch:
    def __init__(self, incidence: Incidence, target: np.ndarray, size: int, rounds: int) -> None:
        self.incidence = incidence = replace(incidence, workers=incidence.workers.quiet())
        self.divergence = _Divergence(incidence, target)
        self.lengths = np.sqrt(np.maximum(incidence.dot(1 / self.divergence.target), 1e-12))
        # Rounds take the parts in turn, so that each row is looked at.
        count = min(rounds, -(-len(incidence) // max(_SEARCHED, _SEARCHED_PER_ROW * size)))
        self.parts = [incidence.take(slice(first, None, count)) for first in range(count)]

    def promising(self, fit: _Fit, count: int, round_: int, rng: np.random.Generator) -> np.ndarray:
        """At most `count` new rows that would lower the error."""
        first, step, smoothed = round_ % len(self.parts), len(self.parts), fit.counts + _SMOOTHING
        # The slope at an empty count is steep, and soon flattens once a row is there.
        slopes = self.divergence(fit.counts)[1] * smoothed / (smoothed + _NEW_WEIGHT)
        rows = np.arange(first, len(self.incidence), step)
        pulls = -self.parts[first].dot(slopes) / self.lengths[rows]
        pulls[fit.rows[fit.rows % step == first] // step] = 0
        pool = min(len(pulls), _BATCH_POOL * count)
        best = np.sort(np.argpartition(-pulls, pool - 1)[:pool])
        return rows[rng.permutation(best[pulls[best] > 0])[:count]]

    def most_needed(self, fit: _Fit, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that would be missed most, by the error's curvature, and their weights."""
        curvature = self.divergence.target / (fit.counts + _SMOOTHING) ** 2
        needs = fit.weights**2 * self.incidence.take(fit.rows).dot(curvature)
        kept = np.argsort(-needs, kind="stable")[:count]
        return fit.rows[kept], fit.weights[kept]

    def fit(self, rows: np.ndarray, weights: np.ndarray, steps: int) -> _Fit:
        """Better weights for these rows. Those that are left without any are dropped."""
        chosen, lengths = self.incidence.take(rows), self.lengths[rows]

        def error(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            value, slopes = self.divergence(chosen.counts(scaled / lengths))
            return value, chosen.dot(slopes) / lengths

        options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-16, "gtol": 0}
        found = scipy.optimize.minimize(
            error,
            weights * lengths,
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds(0),
            options=options,
        )
        # Out of steps, the solver gives the best point so far. A failed one may give none.
        if np.isfinite(found.x).all() and found.x.any():
            weights = found.x / lengths
        counts = chosen.counts(weights)
        return _Fit(rows[weights > 0], weights[weights > 0], counts, self.divergence(counts)[0])
