"""Rows as a classifier sees them: their cells, and relations that trees would hardly find."""

from itertools import combinations

import numpy as np
import scipy

from xpc.model.table_model import TableModel

# A label or a value is told apart only if so many rows hold it, so that it points to no one.
_LEAST_ROWS, _MOST_LABELS, _MOST_SPIKES, _BINS = 10, 64, 64, 255
_NUMBER_VALUES, _MOST_NUMBERS, _QUANTILES = 20, 48, 512
# A residual is a feature if the other numbers explain half of its column. A difference is one if
# this share of rows is near equal, which is to within a tenth of a standard deviation.
_LEAST_PRECISION, _NEAR_SHARE, _MOST_DIFFERENCES = 2.0, 0.3, 16


class Features:
    """Chosen on the real cells, which are (columns, rows) with NaN for a missing value."""

    def __init__(self, model: TableModel, real: np.ndarray) -> None:
        self.labels, numbers = dict[int, np.ndarray](), []
        for j, cells in enumerate(real):
            values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            if not model.schema.column(j).is_ordered:
                common = np.argsort(-counts, kind="stable")[:_MOST_LABELS]
                self.labels[j] = np.sort(values[common[counts[common] >= _LEAST_ROWS]])
            elif len(values) > _NUMBER_VALUES:
                numbers.append(j)
        self.numbers = numbers[:_MOST_NUMBERS]
        levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
        self.quantiles = [np.nanquantile(real[j], levels) for j in self.numbers]
        scores = self._scores(real)
        precision = np.linalg.inv(scores @ scores.T / real.shape[1] + 1e-4 * np.eye(len(scores)))
        self.residuals = precision[precision.diagonal() > _LEAST_PRECISION]
        nearness = {pair: _nearness(*real[list(pair)]) for pair in combinations(self.numbers, 2)}
        nearest = sorted(nearness, key=lambda pair: -nearness[pair])[:_MOST_DIFFERENCES]
        self.differences = [pair for pair in nearest if nearness[pair] > _NEAR_SHARE]
        self.edges = [_edges(line) for line in self._raw(real)]
        self.is_label = np.isin(np.arange(len(self.edges)), list(self.labels))

    def _scores(self, cells: np.ndarray) -> np.ndarray:
        """Normal scores, and 0 for a missing value."""
        scores = np.zeros((len(self.numbers), cells.shape[1]))
        for line, j, quantiles in zip(scores, self.numbers, self.quantiles, strict=True):
            values, first, counts = np.unique(quantiles, return_index=True, return_counts=True)
            normal = scipy.special.ndtri((first + counts / 2) / _QUANTILES)
            line[:] = np.interp(cells[j], values, normal)
        return np.nan_to_num(scores)

    def _raw(self, cells: np.ndarray) -> list[np.ndarray]:
        differences = [cells[a] - cells[b] for a, b in self.differences]
        return [*cells, *self.residuals @ self._scores(cells), *differences]

    def of(self, cells: np.ndarray) -> np.ndarray:
        """The (rows, features) of these cells, as the numbers of their bins or labels."""
        found = np.empty((cells.shape[1], len(self.edges)))
        for at, (line, edges) in enumerate(zip(self._raw(cells), self.edges, strict=True)):
            if (common := self.labels.get(at)) is None:
                codes = edges.searchsorted(line)
            else:
                codes = np.where(np.isin(line, common), common.searchsorted(line), len(common))
            found[:, at] = np.where(np.isnan(line), np.nan, codes)
        return found


def _edges(real: np.ndarray) -> np.ndarray:
    """Of bins with equal shares, and of one for each value that recurs much."""
    if not len(real := real[~np.isnan(real)]):
        return real
    values, counts = np.unique(real, return_counts=True)
    heaviest = np.argsort(-counts, kind="stable")[:_MOST_SPIKES]
    spikes = values[heaviest[counts[heaviest] >= max(_LEAST_ROWS, len(real) / 1000)]]
    rest = real[~np.isin(real, spikes)]
    levels = np.linspace(0, 1, _BINS - 2 * len(spikes) - 1)[1:-1]
    cuts = np.quantile(rest, levels, method="lower") if len(rest) else rest
    return np.unique(np.concatenate([cuts, spikes, np.nextafter(spikes, -np.inf)]))


def _nearness(a: np.ndarray, b: np.ndarray) -> float:
    """The share of rows that are near equal. Those that are equal, and not 0, count tenfold."""
    return float(np.mean(np.abs(a - b) < np.nanstd(a) / 10) + 10 * np.mean((a == b) & (a != 0)))
