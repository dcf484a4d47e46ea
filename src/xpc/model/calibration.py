"""Drawn fills that keep the slopes of a regression.

A circuit smooths, so its fills follow the rest of their rows a little less than true values do.
Here its density is multiplied by the exponential of a quadratic in the columns, which is fitted to
the observed cells by maximum likelihood. Each row then takes one of several draws, by that factor.
"""

from typing import Any

import numpy as np
import scipy

from xpc._runtime.parallel import one_blas_thread
from xpc.circuit.evaluate import blocks
from xpc.inference.boxes import EVERYTHING
from xpc.model.draws import Drawer
from xpc.model.fills import fill_cells, with_fills
from xpc.model.table_model import TableModel

# Draws for each row; fewer if there would be more than so many in all.
_CANDIDATES, _ALL_CANDIDATES = (4, 24), 4e6
_FITTED_ROWS, _DRAWS_PER_ROW, _FEWEST_DRAWS = 5000, 12, 4000
_MOST_FEATURES, _MOST_OF_A_COLUMN = 96, 12
# In standard deviations: a row further out would have all the say.
_REACH = 6.0
_USUAL_COEFFICIENT, _STEPS = 0.3, 30


def calibrated_fills(
    model: TableModel, X: Any, weights: np.ndarray, rng: np.random.Generator
) -> Any:
    """A copy of X with its missing cells drawn. The model was fitted to X with these weights."""
    cells = model.read(X).positions
    is_incomplete = np.isnan(cells[: len(model.schema.names)]).any(axis=0)
    filled, rows, order = cells.copy(), np.flatnonzero(is_incomplete), rng.permutation(len(weights))
    if not len(rows):
        return with_fills(model, X, rows, cells[:, rows], cells[:, rows], False)
    count = int(np.clip(_ALL_CANDIDATES / len(rows), *_CANDIDATES))
    draws = max(_FEWEST_DRAWS, _DRAWS_PER_ROW * min(len(order), _FITTED_ROWS))
    drawn = Drawer(model, [EVERYTHING], rng).draw(draws)
    features, quadratic = _Features(model, drawn), None
    for block in blocks(len(order), _FITTED_ROWS):
        some, whole = (order[block][is_incomplete[order[block]] == side] for side in (True, False))
        repeated = some.repeat(count)
        candidates = fill_cells(model, cells[:, repeated], "sample", rng, repeated)
        with one_blas_thread():
            points = features.of(model.rules.shown(candidates, ~np.isnan(cells[:, repeated])))
            if quadratic is None:
                complete = features.of(cells[:, whole]), weights[whole]
                quadratic = _fit(features.of(drawn), complete, points, weights[some], count)
            logs = _logs(points, quadratic, count)
        chosen = np.argmax(logs + rng.gumbel(size=logs.shape), axis=1)
        filled[:, some] = candidates[:, np.arange(len(some)) * count + chosen]
    return with_fills(model, X, rows, cells[:, rows], filled[:, rows], False)


def _logs(points: np.ndarray, quadratic: np.ndarray, count: int) -> np.ndarray:
    """The (rows, count) logarithms of the factor."""
    return np.einsum("ij,ij->i", points @ quadratic, points).reshape(-1, count).astype(float)


class _Features:
    """A 1, numbers, and indicators of common labels, made uncorrelated among the model's draws."""

    def __init__(self, model: TableModel, drawn: np.ndarray) -> None:
        self.scales, self.terms = model.rules.scales, list[tuple[int, float | None]]()
        for j in range(len(model.schema.names)):
            values, counts = np.unique(drawn[j][~np.isnan(drawn[j])], return_counts=True)
            if len(values) > 1 and self.scales[j].column.is_ordered:
                self.terms.append((j, None))
            elif len(values) > 1:
                common = values[np.argsort(-counts, kind="stable")[:-1][:_MOST_OF_A_COLUMN]]
                self.terms += [(j, value) for value in common]
        # The first term of each column comes before the second of any.
        ranks = [sum(k == j for k, _ in self.terms[:at]) for at, (j, _) in enumerate(self.terms)]
        self.terms = [self.terms[at] for at in np.argsort(ranks, kind="stable")[:_MOST_FEATURES]]
        raw = self._raw(drawn)
        self.means, self.spreads = np.nanmean(raw, axis=0), np.nanstd(raw, axis=0)
        scaled = self._scaled(raw)
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        self.whitening = axes / np.sqrt(variances + 1e-3) @ axes.T

    def _raw(self, cells: np.ndarray) -> np.ndarray:
        raw = np.empty((cells.shape[1], len(self.terms)))
        for at, (j, label) in enumerate(self.terms):
            raw[:, at] = cells[j] if label is None else cells[j] == label
        return raw

    def _scaled(self, raw: np.ndarray) -> np.ndarray:
        return np.nan_to_num((raw - self.means) / self.spreads).clip(-_REACH, _REACH)

    def of(self, cells: np.ndarray) -> np.ndarray:
        points = (self._scaled(self._raw(cells)) @ self.whitening).clip(-_REACH, _REACH)
        return np.pad(points.astype(np.float32), ((0, 0), (1, 0)), constant_values=1)


def _fit(
    drawn: np.ndarray,
    complete: tuple[np.ndarray, np.ndarray],
    candidates: np.ndarray,
    weights: np.ndarray,
    count: int,
) -> np.ndarray:
    """The likeliest quadratic, for complete rows with weights and `count` candidates of others."""

    def moments(points: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return (points.T * shares.astype(np.float32).ravel()) @ points

    known, rows = moments(*complete), complete[1].sum() + weights.sum()
    # Coefficients are sought in units of their terms' spread, which rare labels make uneven.
    units = 1 / np.sqrt((drawn.T**2 @ drawn**2) / len(drawn) + 0.1)

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        quadratic = (coefficients.reshape(units.shape) * units).astype(np.float32)
        gain, slopes = np.sum(known * quadratic, dtype=float), known.astype(float)
        for points, size, times in (candidates, count, weights), (drawn, len(drawn), [-rows]):
            logs = _logs(points, quadratic, size)
            shares = scipy.special.softmax(logs, axis=1)
            gain += times @ (logs.max(axis=1) - np.log(shares.max(axis=1)))
            slopes += moments(points, shares * np.reshape(times, (-1, 1)))
        pull = coefficients / _USUAL_COEFFICIENT**2
        return (pull @ coefficients / 2 - gain) / rows, (pull - (slopes * units).ravel()) / rows

    options = {"maxfun": _STEPS, "maxiter": _STEPS}
    found = scipy.optimize.minimize(
        loss, np.zeros(units.size), jac=True, method="L-BFGS-B", options=options
    ).x
    return (found.reshape(units.shape) * units).astype(np.float32)
