"""Choosing the codes of a numeric column, and the density within each.

A code is a spike, or a bin. A bin is cut into pieces of constant density, which cost the circuit
nothing. Beyond the outermost pieces lie two tails. A value that repeats far more often than its
neighbours is a spike too, within its bin if it is too light for a code.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from xpc.columns import stored
from xpc.columns.axis import FARTHEST
from xpc.columns.column import weighted_means

_SPIKE_SHARE = 0.05
_ENOUGH_ROWS = 5  # for a spike, or for a piece that is not empty
_MAX_SPIKES = 1000
# The evidence that a value outweighs its neighbours, in nats: some four standard errors.
_SPIKE_EVIDENCE, _NEIGHBOURS = 8, 8
_MOST_PLACES = 1 << 16  # at which a cut between bins is tried
_MAX_PIECES = 8  # of one bin
_PRIOR_ROWS = 0.5  # in each piece and tail, so that no value is impossible
# A wild value, such as a sentinel, lies so many spreads beyond the other values.
_WILD_SPREADS, _MOST_WILD = 10, 32
_WILD_PRIOR = 0.01  # of `_PRIOR_ROWS`, in the empty stretches around wild values


@dataclass(frozen=True, eq=False)
class Bins:
    edges: np.ndarray  # (p + 1,) of the pieces; halfway between whole numbers, for those
    owners: np.ndarray  # (p + 2,) the codes of the lower tail, the pieces and the upper tail
    shares: np.ndarray  # (p + 2,) the probability of each of these within its code
    scales: np.ndarray  # (2,) of the tails
    spikes: np.ndarray  # sorted point masses; among whole numbers a spike is a piece instead
    spike_codes: np.ndarray
    spike_shares: np.ndarray  # within their codes
    centres: np.ndarray  # (cardinality,) the training mean of each code, within `usual`
    usual: np.ndarray  # (2,) the range of the values that are not wild

    def to_json(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name).tolist() for part in fields(self)}

    @classmethod
    def from_json(cls, record: Any, whole: bool) -> "Bins":
        edges = stored.array_field(record, "edges", float)
        owners = stored.array_field(record, "owners", np.int64, len(edges) + 1)
        shares = stored.array_field(record, "shares", float, len(edges) + 1)
        scales = stored.array_field(record, "scales", float, 2)
        spikes = stored.array_field(record, "spikes", float, 0 if whole else None)
        spike_codes = stored.array_field(record, "spike_codes", np.int64, len(spikes))
        codes = np.append(owners, spike_codes)
        spike_shares = np.ones(len(spikes))
        if "spike_shares" in record:
            spike_shares = stored.array_field(record, "spike_shares", float, len(spikes))
        stored.require_shares(codes, np.append(shares, spike_shares))
        centres = stored.array_field(record, "centres", float, codes.max() + 1)
        usual = stored.array_field(record, "usual", float, 2) if "usual" in record else edges
        for points in (edges, spikes, centres, usual):
            stored.require((np.abs(points) <= 2 * FARTHEST).all(), "position")
        stored.require(len(edges) > 1 and (np.diff(edges) > 0).all(), "'edges'")
        stored.require(not whole or (edges % 1 == 0.5).all(), "'edges'")
        stored.require((np.diff(spikes) > 0).all(), "'spikes'")
        stored.require(((scales > 0) & (scales >= whole) & (scales <= FARTHEST)).all(), "'scales'")
        stored.require(whole or np.isin(owners, owners[1:-1]).all(), "'owners'")
        return cls(
            edges,
            owners,
            shares,
            scales,
            spikes,
            spike_codes,
            spike_shares,
            centres,
            usual[[0, -1]],
        )


def find_bins(
    x: np.ndarray, counts: np.ndarray, whole: bool, max_bins: int, is_shared: Any = True
) -> Bins:
    """Bins for sorted, distinct positions. Only those that many entities share may be spikes."""
    margin = 0.5 if whole else max(abs(x[0]) * 1e-3, 1e-300) if len(x) == 1 else 0.0
    low, high = x[0] - margin, x[-1] + margin
    wanted, has_code = int(np.ceil(2 * counts.sum() ** (1 / 3))), _heavy(counts, max_bins // 2)
    has_code &= is_shared | (len(x) == 1)
    is_wild = _find_wild(x) & ~has_code
    usual = x[~is_wild][[0, -1]] + [-margin, margin]
    is_light = ((find_spikes(x, counts, whole) & is_shared) | is_wild)[~has_code]
    heavy, x, counts = x[has_code], x[~has_code], counts[~has_code]
    cuts = _bin_cuts(x.clip(*usual), counts, min(wanted, max_bins - len(heavy)))
    bounds = np.unique([low, *_between(x[cuts - 1], x[cuts], whole), high])
    n_bins, homes = len(bounds) - 1, _homes(bounds, x)
    means = weighted_means(homes, counts, x.clip(*usual), n_bins)
    centres = np.concatenate([means if len(x) else [low / 2 + high / 2], heavy])
    codes = np.argsort(np.argsort(centres, kind="stable"))

    spikes = np.append(heavy, x[is_light])
    spike_owners = np.append(n_bins + np.arange(len(heavy)), homes[is_light])
    spike_masses = np.append(np.ones(len(heavy)), counts[is_light])
    x, counts, homes = x[~is_light], counts[~is_light], homes[~is_light]
    all_edges = [bounds, usual, *([spikes - 0.5, spikes + 0.5] if whole else [])]
    starts = np.searchsorted(homes, np.arange(n_bins + 1))
    for code in range(n_bins):
        inside = slice(starts[code], starts[code + 1])
        ends = bounds[code : code + 2].clip(*usual)
        all_edges.append(_piece_cuts(x[inside], counts[inside], ends, whole))
    edges = np.unique(np.concatenate(all_edges))
    owners = np.concatenate([[0], _homes(bounds, edges[:-1]), [n_bins - 1]])
    lows, highs = np.append(low, edges), np.append(edges, high)
    prior = _PRIOR_ROWS * np.where((lows < usual[0]) | (highs > usual[1]), _WILD_PRIOR, 1)
    masses = np.bincount(_homes(edges, x) + 1, counts, len(owners)) + prior

    # A tail starts at no more than half the density of the piece beside it.
    scales = 4 * _PRIOR_ROWS * np.diff(edges)[[0, -1]] / masses[[1, -2]]
    scales = np.clip(scales, max((high - low) / 20, 1.0 if whole else 1e-307), FARTHEST)
    points = np.argsort(spikes)
    if whole:
        pieces, points = _homes(edges, spikes) + 1, points[:0]
        owners[pieces], masses[pieces] = spike_owners, spike_masses
    spikes, spike_owners, spike_masses = spikes[points], spike_owners[points], spike_masses[points]
    totals = np.bincount(np.append(owners, spike_owners), np.append(masses, spike_masses))
    shares, spike_shares = masses / totals[owners], spike_masses / totals[spike_owners]
    return Bins(
        edges, codes[owners], shares, scales, spikes, codes[spike_owners], spike_shares,
        np.sort(centres), usual,
    )  # fmt: skip


def _find_wild(x: np.ndarray) -> np.ndarray:
    if len(x) < 8:
        return np.zeros(len(x), bool)
    few = int(np.clip(len(x) // 100, 1, _MOST_WILD))
    low, high = x[few], x[-1 - few]
    return np.maximum(low - x, x - high) / _WILD_SPREADS > high - low


def find_spikes(x: np.ndarray, counts: np.ndarray, whole: bool) -> np.ndarray:
    """A mask of the values that repeat more than their neighbours can explain."""
    rows = counts
    if not whole:
        # Off a grid, any repeat stands out. But where all values are heavy, that is their weight.
        rows = counts / max(1.0, float(np.quantile(counts, 0.1)))
    evidence = np.where(rows >= _ENOUGH_ROWS, rows + _SPIKE_EVIDENCE, 0.0) * (not whole)
    expected = rows
    for _ in range(3 * whole):
        # Spikes among the neighbours would hide one another, so each round leaves them out.
        plain = np.where(evidence > _SPIKE_EVIDENCE, np.minimum(rows, expected), rows)
        expected = np.maximum(_side_density(x, plain), _side_density(-x[::-1], plain[::-1])[::-1])
        excess = rows * np.log(np.maximum(rows / expected, 1)) - np.maximum(rows - expected, 0)
        evidence = excess * (rows >= np.maximum(_ENOUGH_ROWS, 1.5 * expected))
    return _largest(evidence, evidence > _SPIKE_EVIDENCE, _MAX_SPIKES)


def _side_density(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows for each whole number, among the values just below each."""
    places, below = np.arange(len(x)), np.append(0, np.cumsum(rows))
    first = np.maximum(places - _NEIGHBOURS, 0)
    return np.maximum((below[places] - below[first]) / np.maximum(x - x[first], 1), 1e-9)


def _largest(scores: np.ndarray, allowed: np.ndarray, limit: int) -> np.ndarray:
    found, mask = np.flatnonzero(allowed), np.zeros(len(scores), bool)
    mask[found[np.argsort(-scores[found], kind="stable")[:limit]]] = True
    return mask


def _homes(edges: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges[1:-1], x, side="right")


def _between(left: np.ndarray, right: np.ndarray, whole: bool) -> np.ndarray:
    middle = (left + right) / 2
    return np.floor(middle) + 0.5 if whole else np.where(middle > left, middle, right)


def _heavy(counts: np.ndarray, limit: int) -> np.ndarray:
    """A mask of the values that get a code: heavy, and no mere ties of rounding."""
    least = max(_SPIKE_SHARE * counts.sum(), _ENOUGH_ROWS) if len(counts) > 1 else 0
    if len(counts) > 1 / _SPIKE_SHARE:
        least = max(least, 4 * float(np.median(counts)))
    return _largest(counts, counts >= least, limit)


def _cut_greedily(
    last: int, parts: int, least_gain: float, gains: Callable[[int, int], np.ndarray]
) -> np.ndarray:
    """Cut 0..last at the best places. `gains(a, b)` scores the cuts a + 1 to b - 1."""

    def best(a: int, b: int) -> tuple[float, int, int, int]:
        scores = gains(a, b) if b - a > 1 else np.array([-np.inf])
        return float(scores.max()), a, a + 1 + int(scores.argmax()), b

    spans, cuts = [best(0, last)], list[int]()
    while len(spans) < parts and max(spans)[0] > least_gain:
        _, a, cut, b = chosen = max(spans)
        spans.remove(chosen)
        spans += [best(a, cut), best(cut, b)]
        cuts.append(cut)
    return np.array(sorted(cuts), np.int64)


def _bin_cuts(x: np.ndarray, counts: np.ndarray, n_bins: int) -> np.ndarray:
    """Cuts that lower the variance of rank and of value alike.

    Rank alone gives quantiles. Value gives bins to long tails, and cuts at empty stretches.
    """
    if len(x) < 2:
        return np.empty(0, np.int64)
    if len(x) > _MOST_PLACES:
        firsts = _thinned(len(x))
        return firsts[_bin_cuts(x[firsts], np.add.reduceat(counts, firsts), n_bins)]
    shares = np.maximum(counts / counts.sum(), 1e-15)
    features = np.stack([np.cumsum(shares) - shares / 2, (x - x[0]) / (x[-1] - x[0])])
    features -= (features * shares).sum(axis=1, keepdims=True)
    features /= np.sqrt((features**2 * shares).sum(axis=1, keepdims=True))
    features *= shares

    def gains(a: int, b: int) -> np.ndarray:
        mass, sums = np.cumsum(shares[a:b]), np.cumsum(features[:, a:b], axis=1)
        left = mass[:-1] / mass[-1]
        between = ((sums[:, :-1] - left * sums[:, -1:]) ** 2).sum(axis=0)
        return between / np.maximum(mass[:-1] * (1 - left), 1e-30)

    return _cut_greedily(len(x), n_bins, 0.0, gains)


def _thinned(count: int) -> np.ndarray:
    """Some of so many places: evenly spread, and all of those near the ends."""
    ends, every = np.arange(_MOST_PLACES // 4), np.arange(0, count, 1 + 2 * count // _MOST_PLACES)
    return np.unique(np.concatenate([ends, every, count - 1 - ends]))


def _piece_cuts(x: np.ndarray, counts: np.ndarray, bounds: np.ndarray, whole: bool) -> np.ndarray:
    """Cuts within a bin, where they raise the likelihood by more than chance would."""
    total = counts.sum()
    if total < _ENOUGH_ROWS or (len(x) < 2 and not whole):
        return x[:0]
    # A cut may fall at either side of an empty stretch, a usual gap away from the values.
    gap = float(np.median(np.diff(x))) if len(x) > 1 else 1.0
    reach, middles = gap // 2 + 0.5 if whole else gap, _between(x[:-1], x[1:], whole)
    after = np.minimum(x + reach, np.append(middles, bounds[1]))
    before = np.maximum(x - reach, np.append(bounds[0], middles))
    if len(x) > _MOST_PLACES // 8:
        # Among so many values, it is enough to try some, and those beside the widest stretches.
        wide = np.argpartition(np.diff(x), -_MAX_PIECES)[-_MAX_PIECES:]
        tried = np.concatenate([np.arange(0, len(x), len(x) // 256), wide, wide + 1, [-1]])
        before, after = before[tried], after[tried]
    places = np.unique(np.concatenate([bounds, before, after]))
    below = np.append(0.0, np.cumsum(np.bincount(_homes(places, x), counts, len(places) - 1)))

    def log_likelihood(rows: Any, width: Any) -> Any:
        return rows * (np.log(np.maximum(rows, 1e-9)) - np.log(width))

    def gains(a: int, b: int) -> np.ndarray:
        inner = slice(a + 1, b)
        left, right = below[inner] - below[a], below[b] - below[inner]
        apart = log_likelihood(left, places[inner] - places[a])
        apart += log_likelihood(right, places[b] - places[inner])
        # A narrow piece around a few rows would make outliers look likely.
        allowed = ((left == 0) | (left >= _ENOUGH_ROWS)) & ((right == 0) | (right >= _ENOUGH_ROWS))
        return allowed * (apart - log_likelihood(below[b] - below[a], places[b] - places[a]))

    return places[_cut_greedily(len(places) - 1, _MAX_PIECES, 3 + np.log(total) / 2, gains)]
