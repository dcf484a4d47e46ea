"""Choosing the codes of a numeric column, and the density within each.

A code is a spike, or a bin. A bin is cut into pieces of constant density, which cost the circuit
nothing. Beyond the outermost pieces lie two tails. A value that repeats far more often than its
neighbours is a spike too, within its bin if it is too light for a code.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from xpc.schema import stored
from xpc.schema.axis import FARTHEST
from xpc.schema.column import weighted_means
from xpc.schema.grid_weights import GridWeights

NO_BOUNDS = np.array([-FARTHEST, FARTHEST])
_SPIKE_SHARE = 0.05
_ENOUGH_ROWS = 5  # for a spike, or for a piece that is not empty
_MAX_SPIKES = 1000
# The evidence that a value outweighs its neighbours, in nats: some four standard errors.
_SPIKE_EVIDENCE, _NEIGHBOURS = 8, 8
# A void is so many times as long as the next few values on either side span, and this share of all.
_VOID_SPANS, _VOID_SHARE = 3, 0.002
_MOST_CUTS = 1 << 16  # at which a cut between bins is tried
_MAX_PIECES = 8  # of one bin
_PRIOR_ROWS = 0.5  # in each piece and tail, so that no value is impossible
# A wild value, such as a sentinel, lies so many spreads beyond the other values.
_WILD_SPREADS, _MOST_WILD = 10, 32
_WILD_PRIOR = 0.01  # of `_PRIOR_ROWS`, in the empty stretches around wild values
_BOUND_PRIOR = 1e-6  # of `_PRIOR_ROWS`, beyond a bound
# A repeated value is a sentinel, such as -200 for "unknown", if it lies so many spreads out.
_SENTINEL_SPREADS, _MOST_SENTINELS = 1.0, 4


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
    usual: np.ndarray  # (2,) the range of the values that are neither wild nor sentinels
    far_points: np.ndarray  # those that are
    sentinels: np.ndarray  # which stand for a state, such as -200 for "unknown"
    bounds: np.ndarray  # (2,) beyond which there is no value but those; ±FARTHEST without one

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
        spike_shares = stored.array_field(record, "spike_shares", float, len(spikes))
        stored.require_shares(codes, np.append(shares, spike_shares))
        centres = stored.array_field(record, "centres", float, codes.max() + 1)
        usual, bounds = (stored.array_field(record, key, float, 2) for key in ("usual", "bounds"))
        far, sentinels = (stored.array_field(record, k, float) for k in ("far_points", "sentinels"))
        stored.require((np.diff(far) > 0).all() and np.isin(sentinels, far).all(), "'far_points'")
        stored.require(bounds[0] <= bounds[1] and usual[0] <= usual[1], "'bounds'")
        for points in (edges, spikes, centres, usual, far):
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
            usual,
            far,
            sentinels,
            bounds,
        )


def find_bins(
    x: np.ndarray,
    counts: np.ndarray,
    weights: GridWeights,
    max_bins: int,
    is_shared: Any = True,
    is_sentinel: Any = False,
) -> Bins:
    """Bins for sorted, distinct positions. Only those that many entities share may be spikes."""
    whole, is_sentinel = weights.whole, np.broadcast_to(is_sentinel, len(x))
    margin = 0.5 if whole else max(abs(x[0]) * 1e-3, 1e-300) if len(x) == 1 else 0.0
    low, high = x[0] - margin, x[-1] + margin
    wanted, has_code = int(np.ceil(2 * counts.sum() ** (1 / 3))), _heavy(counts, max_bins // 2)
    has_code &= is_shared | (len(x) == 1)
    priorities = counts + np.where(is_sentinel, counts.sum(), 0)
    has_code = _largest(priorities, has_code | is_sentinel, max_bins // 2)
    is_wild = (_find_wild(x, is_sentinel) | is_sentinel) & ~has_code
    is_usual = ~(is_wild | is_sentinel)
    far_points, sentinels = x[~is_usual], x[is_sentinel]
    usual = x[is_usual][[0, -1]] + [-margin, margin]
    limits = _find_bounds(x[is_usual], (counts * is_shared)[is_usual], margin)
    low = min(low, limits[0]) if limits[0] > -FARTHEST else low
    # A round figure that repeats is a spike too, which lets it depend on the other columns.
    is_spike = find_spikes(x, counts, GridWeights(whole, calendar=weights.calendar)) & is_shared
    is_light = (is_spike | is_wild)[~has_code]
    heavy, x, counts = x[has_code], x[~has_code], counts[~has_code]
    most = max_bins - len(heavy)
    voids = _find_voids(weights.below(x.clip(*usual)), (most - 1) // 2)
    cuts = np.union1d(voids, _bin_cuts(x.clip(*usual), counts, min(wanted, most)))
    if len(cuts) >= most:
        cuts = np.union1d(voids, _bin_cuts(x.clip(*usual), counts, most - len(voids)))
    bounds = np.unique([low, *_between(x[cuts - 1], x[cuts], whole), high])
    n_bins, homes = len(bounds) - 1, _homes(bounds, x)
    means = weighted_means(homes, counts, x.clip(*usual), n_bins)
    centres = np.concatenate([means if len(x) else [low / 2 + high / 2], heavy])
    codes = np.argsort(np.argsort(centres, kind="stable"))

    spikes = np.append(heavy, x[is_light])
    spike_owners = np.append(n_bins + np.arange(len(heavy)), homes[is_light])
    spike_masses = np.append(np.ones(len(heavy)), counts[is_light])
    x, counts, homes = x[~is_light], counts[~is_light], homes[~is_light]
    all_edges = [
        bounds,
        usual,
        limits[(limits > low) & (limits < high) & (abs(limits) < FARTHEST)],
        *([spikes - 0.5, spikes + 0.5] if whole else []),
    ]
    starts = np.searchsorted(homes, np.arange(n_bins + 1))
    for code in range(n_bins):
        inside = slice(starts[code], starts[code + 1])
        ends = bounds[code : code + 2].clip(*usual)
        all_edges.append(_piece_cuts(x[inside], counts[inside], ends, weights))
    edges = np.unique(np.concatenate(all_edges))
    owners = np.concatenate([[0], _homes(bounds, edges[:-1]), [n_bins - 1]])
    lows, highs = np.append(low, edges), np.append(edges, high)
    prior = _PRIOR_ROWS * np.where((lows < usual[0]) | (highs > usual[1]), _WILD_PRIOR, 1)
    is_beyond = (highs <= limits[0]) | ((lows >= limits[1]) & (limits[1] < FARTHEST))
    prior = np.where(is_beyond, _PRIOR_ROWS * _BOUND_PRIOR, prior)
    # A stretch that lies in closed hours alone is as good as impossible too.
    prior[1:-1] *= (weights.between(edges[:-1], edges[1:]) / np.diff(edges) * 1e3).clip(max=1)
    masses = np.bincount(_homes(edges, x) + 1, counts, len(owners)) + prior

    # A tail starts at no more than half the density of the piece beside it.
    beside = np.maximum(masses[[1, -2]], _PRIOR_ROWS * _WILD_PRIOR)
    scales = 4 * _PRIOR_ROWS * np.diff(edges)[[0, -1]].clip(max=FARTHEST / 1e3) / beside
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
        np.sort(centres), usual, far_points, sentinels, limits,
    )  # fmt: skip


def find_sentinels(
    x: np.ndarray, counts: np.ndarray, numbers: np.ndarray, is_shared: Any
) -> np.ndarray:
    """A mask of the outermost values that repeat, and that lie apart from all ordinary ones.

    Nearer ones count too if they are negative among amounts, or all nines.
    """
    found = np.zeros(len(x), bool)
    if len(x) <= 2 * _MOST_SENTINELS + 2:
        return found
    may_be = (counts >= _ENOUGH_ROWS) & is_shared
    for side in np.arange(len(x)), np.arange(len(x))[::-1]:
        side = side[~found[side]]
        for count in range(_MOST_SENTINELS, 0, -1):
            outer, inner = side[:count], side[count:]
            distance = abs(x[inner[0]] - x[outer[-1]])
            spread = abs(x[inner[0]] - x[inner[-1 - min(len(inner) // 10, _MOST_WILD)]])
            step = abs(x[inner[0]] - x[inner[min(_NEIGHBOURS, len(inner) - 1)]]) / _NEIGHBOURS
            digits = f"{abs(numbers[outer[-1]]):.15g}".replace(".", "")
            is_odd = (numbers[outer[-1]] < 0 <= numbers[inner].min() and digits != "1") or (
                len(digits) > 1 and set(digits[:-1]) == {"9"} and digits[-1] in "789"
            )
            is_apart = distance > _SENTINEL_SPREADS * spread or (is_odd and distance > 3 * step)
            if may_be[outer].all() and is_apart:
                found[outer] = True
                break
    return found


def _find_bounds(x: np.ndarray, counts: np.ndarray, margin: float) -> np.ndarray:
    """An end that many rows reach is a bound, and so is 0 if the values come near it."""
    if len(x) < 2:
        return NO_BOUNDS
    is_held = counts[[0, -1]] >= max(_ENOUGH_ROWS, _SPIKE_SHARE / 10 * counts.sum())
    low = x[0] - margin if is_held[0] else -margin if 0 <= x[0] < (x[-1] - x[0]) / 2 else -FARTHEST
    return np.array([low, x[-1] + margin if is_held[1] else FARTHEST])


def _find_wild(x: np.ndarray, is_sentinel: np.ndarray) -> np.ndarray:
    if len(others := x[~is_sentinel]) < 8:
        return np.zeros(len(x), bool)
    few = int(np.clip(len(others) // 100, 1, _MOST_WILD))
    low, high = others[few], others[-1 - few]
    return np.maximum(low - x, x - high) / _WILD_SPREADS > high - low


def find_spikes(x: np.ndarray, counts: np.ndarray, weights: GridWeights) -> np.ndarray:
    """A mask of the values that repeat more than their neighbours and their weight can explain."""
    rows, whole = counts, weights.whole
    if not whole:
        # Off a grid, any repeat stands out. But where all values are heavy, that is their weight.
        rows = counts / max(1.0, float(np.quantile(counts, 0.1)))
    evidence = np.where(rows >= _ENOUGH_ROWS, rows + _SPIKE_EVIDENCE, 0.0) * (not whole)
    expected = rows
    for _ in range(3 * whole):
        # Spikes among the neighbours would hide one another, so each round leaves them out.
        plain = np.where(evidence > _SPIKE_EVIDENCE, np.minimum(rows, expected), rows)
        from_below = _side_density(weights.below(x - 0.5), plain)
        from_above = _side_density(-weights.below(x + 0.5)[::-1], plain[::-1])[::-1]
        expected = np.maximum(from_below, from_above) * weights.at(x)
        excess = rows * np.log(np.maximum(rows / expected, 1)) - np.maximum(rows - expected, 0)
        evidence = excess * (rows >= np.maximum(_ENOUGH_ROWS, 1.5 * expected))
    return _largest(evidence, evidence > _SPIKE_EVIDENCE, _MAX_SPIKES)


def _side_density(starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows for each unit of weight, among the values just below each."""
    at, below = np.arange(len(starts)), np.append(0, np.cumsum(rows))
    first = np.maximum(at - _NEIGHBOURS, 0)
    return np.maximum((below[at] - below[first]) / np.maximum(starts - starts[first], 1e-9), 1e-9)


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


def _find_voids(x: np.ndarray, most: int) -> np.ndarray:
    """Cuts at the empty stretches between clusters, so that no bin holds rows of two."""
    if len(x) < 2 * _ENOUGH_ROWS + 2:
        return np.empty(0, np.int64)
    spans = x[_ENOUGH_ROWS:] - x[:-_ENOUGH_ROWS]
    sides = np.maximum(spans[: -_ENOUGH_ROWS - 1], spans[_ENOUGH_ROWS + 1 :])
    stretches = np.diff(x)[_ENOUGH_ROWS:-_ENOUGH_ROWS]
    is_void = (stretches > _VOID_SPANS * sides) & (stretches > _VOID_SHARE * (x[-1] - x[0]))
    return np.flatnonzero(_largest(stretches, is_void, most)) + _ENOUGH_ROWS + 1


def _bin_cuts(x: np.ndarray, counts: np.ndarray, n_bins: int) -> np.ndarray:
    """Cuts that lower the variance of rank and of value alike.

    Rank alone gives quantiles. Value gives bins to long tails, and cuts at empty stretches.
    """
    if len(x) < 2:
        return np.empty(0, np.int64)
    if len(x) > _MOST_CUTS:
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
    ends = np.arange(_MOST_CUTS // 4)
    every = np.arange(0, count, 1 + 2 * count // _MOST_CUTS)
    return np.unique(np.concatenate([ends, every, count - 1 - ends]))


def _piece_cuts(
    x: np.ndarray, counts: np.ndarray, bounds: np.ndarray, weights: GridWeights
) -> np.ndarray:
    """Cuts within a bin, where they raise the likelihood by more than chance would."""
    total, whole = counts.sum(), weights.whole
    if total < _ENOUGH_ROWS or (len(x) < 2 and not whole):
        return x[:0]
    # A cut may fall at either side of an empty stretch, a usual gap away from the values.
    spacing = float(np.median(np.diff(x))) if len(x) > 1 else 1.0
    reach, middles = spacing // 2 + 0.5 if whole else spacing, _between(x[:-1], x[1:], whole)
    after = np.minimum(x + reach, np.append(middles, bounds[1]))
    before = np.maximum(x - reach, np.append(bounds[0], middles))
    if len(x) > _MOST_CUTS // 8:
        # Among so many values, it is enough to try some, and those beside the widest stretches.
        wide = np.argpartition(np.diff(x), -_MAX_PIECES)[-_MAX_PIECES:]
        tried = np.concatenate([np.arange(0, len(x), len(x) // 256), wide, wide + 1, [-1]])
        before, after = before[tried], after[tried]
    edges = np.unique(np.concatenate([bounds, before, after]))
    below = np.append(0.0, np.cumsum(np.bincount(_homes(edges, x), counts, len(edges) - 1)))

    ends = weights.below(edges)

    def log_likelihood(rows: Any, width: Any) -> Any:
        return rows * (np.log(np.maximum(rows, 1e-9)) - np.log(np.maximum(width, 1e-308)))

    def gains(a: int, b: int) -> np.ndarray:
        inner = slice(a + 1, b)
        left, right = below[inner] - below[a], below[b] - below[inner]
        apart = log_likelihood(left, ends[inner] - ends[a])
        apart += log_likelihood(right, ends[b] - ends[inner])
        # A narrow piece around a few rows would make outliers look likely.
        allowed = ((left == 0) | (left >= _ENOUGH_ROWS)) & ((right == 0) | (right >= _ENOUGH_ROWS))
        return allowed * (apart - log_likelihood(below[b] - below[a], ends[b] - ends[a]))

    return edges[_cut_greedily(len(edges) - 1, _MAX_PIECES, 3 + np.log(total) / 2, gains)]
