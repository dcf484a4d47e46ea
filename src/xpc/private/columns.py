"""From a column's domain and its noisy counts to the column of a model."""

from typing import NamedTuple

import numpy as np

from xpc.io.values import Label
from xpc.private.cells import Cells
from xpc.private.domains import Domain, Labels, Numbers
from xpc.schema.axis import Axis
from xpc.schema.binning import Bins
from xpc.schema.calendar import DAY
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.column import Column
from xpc.schema.grid import Grid
from xpc.schema.grid_weights import GridWeights
from xpc.schema.numeric import NumericColumn

# In standard deviations: a count that earns a code; one that shows missing values; one of a bin.
_OWN_CODE, _HAS_MISSING, _BIN_ROWS = 1.5, 5.0, 25.0
_DRIFT, _ALARM = 0.5, 6.0
_MOST_CODES, _MOST_BINS, _FEW_NUMBERS = 100, 20, 32


class PrivateColumn(NamedTuple):
    """Its states are the column's codes, and then missing if that is common enough."""

    column: Column
    domain: Domain
    states: np.ndarray  # by cell of the domain
    counts: np.ndarray  # noisy, by state
    variances: np.ndarray

    @property
    def has_missing(self) -> bool:
        return len(self.counts) > self.column.cardinality

    def code(self, cells: Cells) -> np.ndarray:
        return self.states[self.domain(cells)]


def private_column(
    name: Label, domain: Domain, counts: np.ndarray, deviation: float
) -> PrivateColumn:
    """`counts` are of the domain's cells."""
    if isinstance(domain, Labels):
        size = domain.size - 1 - (domain.is_open and counts[-2] < _OWN_CODE * deviation)
        column, codes = _labels(name, domain.values[:size], counts[:size], deviation)
        codes = np.append(codes, [codes[counts[:size].argmax()]] * (domain.size - 1 - size))
    else:
        column, codes = _numbers(name, domain, counts[:-1], deviation)
    has_missing = counts[-1] > _HAS_MISSING * deviation
    missing = column.cardinality if has_missing else codes[counts[:-1].argmax()]
    states = np.append(codes, missing).astype(np.intp)
    variances = np.bincount(states) * deviation**2
    return PrivateColumn(column, domain, states, np.bincount(states, counts), variances)


def _labels(
    name: Label, values: np.ndarray, counts: np.ndarray, deviation: float
) -> tuple[Column, np.ndarray]:
    """Values whose counts may be mere noise share the last code."""
    has_code = counts >= max(_OWN_CODE * deviation, np.sort(counts)[-_MOST_CODES:][0])
    codes = np.where(has_code, np.cumsum(has_code) - 1, has_code.sum())
    masses = _cleared(counts, deviation)
    return CategoricalColumn(name, values, codes, masses / np.bincount(codes, masses)[codes]), codes


def _cleared(counts: np.ndarray, deviation: float) -> np.ndarray:
    """A smooth positive part."""
    return (counts + np.hypot(counts, deviation / 2)) / 2 + 1e-9


def _empty_cells(counts: np.ndarray) -> int:
    """How many of the first counts are mere noise of deviation 1, by Page's cumulative sum."""
    sums = np.cumsum(np.append(0, counts - _DRIFT))
    alarm = np.argmax(np.append(sums - np.minimum.accumulate(sums), np.inf) > _ALARM)
    return int(sums[:alarm].argmin())


def _numbers(
    name: Label, domain: Numbers, counts: np.ndarray, deviation: float
) -> tuple[Column, np.ndarray]:
    """Neighbouring cells are joined into bins of about equal rows. A heavy cell stays alone."""
    kept = np.arange(len(counts))
    if domain.is_found:
        low, high = (_empty_cells(c / deviation) for c in (counts, counts[::-1]))
        mode = int(counts.argmax())
        kept = kept.clip(min(low, mode), max(len(counts) - 1 - high, mode))
    edges, whole = domain.edges[kept[0] : kept[-1] + 2], bool(domain.step)
    counts, kept = np.bincount(kept - kept[0], counts), kept - kept[0]
    is_few = edges[-1] - edges[0] == len(counts) <= _FEW_NUMBERS
    if is_few and domain.is_found and domain.step == 1 and not domain.is_date:
        column, codes = _labels(name, (edges[:-1] + 0.5).astype(np.int64), counts, deviation)
        return column, codes[kept]
    target = max(counts.sum() / _MOST_BINS, _BIN_ROWS * deviation)
    codes = np.zeros(len(counts), np.intp)
    held = counts[0]
    for at in range(1, len(counts)):
        is_new = held >= target or (counts[at] >= target and held > 2 * deviation)
        is_new &= counts[at:].sum() > 4 * deviation and codes[at - 1] < _MOST_CODES
        codes[at], held = codes[at - 1] + is_new, counts[at] + held * (not is_new)
    bins = _bins(edges, codes, _cleared(counts, deviation), whole)
    ends = edges[[0, -1]] + np.array([0.5, -0.5]) * whole
    return NumericColumn(name, _axis(domain, ends), bins, GridWeights(whole)), codes[kept]


def _bins(edges: np.ndarray, codes: np.ndarray, masses: np.ndarray, whole: bool) -> Bins:
    """Each cell is a piece, but the sliver of 0 among fractions is a spike."""
    owners, masses = np.pad(codes, 1, "edge"), np.pad(masses, 1, constant_values=1e-9)
    shares, ends, none = masses / np.bincount(owners, masses)[owners], edges[[0, -1]], np.empty(0)
    means = np.bincount(codes, shares[1:-1] * (edges[:-1] / 2 + edges[1:] / 2))
    zero = np.flatnonzero(edges[:-1] == 0)
    spikes = edges[zero], codes[zero], shares[zero + 1]
    shares[zero + 1] *= 1e-15
    scales = np.full(2, max(np.ptp(ends) / 20, whole))
    return Bins(edges, owners, shares, scales, *spikes, means, ends, none, none, ends)


def _axis(domain: Numbers, ends: np.ndarray) -> Axis:
    if domain.is_date:
        extent = (ends * domain.step).astype(np.int64).astype("M8[s]")
        return Axis(extent, True, "D" if domain.step == DAY else "s", None)
    if domain.step is None or domain.step == 1:
        return Axis(ends.astype(np.int64) if domain.step else ends, bool(domain.step), None, None)
    grid = Grid(1, round(-np.log10(domain.step)))
    return Axis(grid.numbers(ends), True, None, None, grid=grid)
