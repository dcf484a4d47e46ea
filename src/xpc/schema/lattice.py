"""Fine codes for numbers: steps that are even in normal score, and atoms beside them.

Leaves put a Gaussian on the numbers of the steps. Its density at whole steps sums to 1, so whole
numbers do too, and no step may be narrower than one of them. A value that would overload its
step is an atom instead. The steps run on far enough past the data for any leaf to fade out.
"""

import base64
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from xpc.schema import stored
from xpc.schema.axis import FARTHEST
from xpc.schema.binning import Bins
from xpc.schema.grid_weights import GridWeights

MAX_STEPS, MAX_ATOMS = 8192, 256
# Steps in a standard deviation, and how many times its neighbours' rows make a step a lump.
# The tightest relation that a leaf can hold is one step.
_DESIGNS = (256, 1.5), (256, 4.0), (256, 30.0), (24, 1.5), (24, 4.0)
_FEWEST_STEPS, _FEWEST_ROWS, _MOST_SPARE_STEPS = 12, 8, 1200
_USUAL_WIDTH = 0.12  # of a component near a bound, over that of the column
# Off a lattice a value loses this share of what other numbers tell: small components keep the rest.
_LOST_OFF_LATTICE = 0.4
# A Gaussian spills over a bound at which whole numbers are dense, which is worse than its nats.
_PRICE_OF_SPILLING, _TOLERATED = 4, 0.02
# So is its spill from one cluster into the next, where this share of the range lies empty.
_PRICE_OF_VOIDS, _VOID_SHARE = 0.08, 0.3
# A sliver has under this share of the rows of the fullest step nearby, on either side.
_SLIVER, _SLIVER_REACH, _MERGING_ROUNDS = 0.15, 4, 2
_MOST_LUMPS, _LUMP_ROUNDS, _LUMP_ERRORS = 48, 2, 4.0


@dataclass(frozen=True, eq=False)
class Lattice:
    """The fine codes are the steps, then the atoms, then all below and all above the steps."""

    edges: np.ndarray  # (steps + 1,)
    atoms: np.ndarray  # sorted positions

    @property
    def steps(self) -> int:
        return len(self.edges) - 1

    @property
    def size(self) -> int:
        return self.steps + len(self.atoms) + 2

    def steps_at(self, x: np.ndarray) -> np.ndarray:
        """The fine code of what lies just above each position, but for atoms."""
        found = np.searchsorted(self.edges, x, side="right") - 1
        return np.where(
            found < 0, self.size - 2, np.where(found < self.steps, found, self.size - 1)
        )

    def codes_at(self, x: np.ndarray) -> np.ndarray:
        """The fine code of each position."""
        if not len(self.atoms):
            return self.steps_at(x)
        atoms = self.atoms[:-1].searchsorted(x)
        return np.where(self.atoms[atoms] == x, self.steps + atoms, self.steps_at(x))

    def to_json(self) -> dict[str, Any]:
        # Neighbours share most bytes, which deflate finds once each byte has a run of its own.
        runs = self.edges.astype("<f8").view(np.uint8).reshape(-1, 8).T
        return {"edges": base64.b16encode(runs.tobytes()).decode(), "atoms": self.atoms.tolist()}

    @classmethod
    def from_json(cls, record: Any, whole: bool) -> "Lattice":
        text = stored.field(record, "edges", str)
        is_hex = len(text) % 16 == 0 and set(text) <= set("0123456789ABCDEF")
        stored.require(is_hex and 2 <= len(text) // 16 <= MAX_STEPS + 1, "lattice")
        edges = np.frombuffer(base64.b16decode(text), np.uint8).reshape(8, -1).T.copy().view("<f8")
        atoms = stored.array_field(record, "atoms", float)
        for points, fraction in ((edges.ravel(), 0.5), (atoms, 0)):
            stored.require((np.abs(points) <= FARTHEST).all(), "lattice")
            stored.require((np.diff(points) > 0).all(), "lattice")
            stored.require(not whole or (points % 1 == fraction).all(), "lattice")
        stored.require(len(atoms) <= MAX_ATOMS, "lattice")
        return cls(edges.ravel().astype(float), atoms)


class _Marginal:
    """A column's rows as even stretches and points, some of which become atoms."""

    def __init__(self, bins: Bins, weights: GridWeights, code_rows: np.ndarray) -> None:
        self.bins, self.weights, self.whole = bins, weights, (whole := weights.whole)
        lows, highs = (np.append(ends, bins.spikes) for ends in (bins.edges[:-1], bins.edges[1:]))
        owners = np.append(bins.owners[1:-1], bins.spike_codes)
        rows = code_rows[owners] * np.append(bins.shares[1:-1], bins.spike_shares)
        self.is_point, self.middles = highs - lows == whole, lows / 2 + highs / 2
        self.lows, self.highs, self.rows = lows, highs, rows
        self.is_usual = (lows >= bins.usual[0]) & (highs <= bins.usual[1])
        # A code that lies within the range of another is no run of steps.
        outer = bins.owners[[0, -1]]
        is_alone = (np.bincount(owners)[owners] == 1) & ~np.isin(owners, outer) & self.is_point
        if whole:
            around = np.append(owners, -1)[1:] == np.append(-1, owners)[:-1]
            is_alone &= around | (rows > 2 * _medians(rows / (highs - lows), 2, "symmetric"))
            is_alone[[0, -1]] = owners[[0, -1]] != outer
        self.is_atom = is_alone | (self.is_point & ~self.is_usual)

    @property
    def kept(self) -> np.ndarray:
        return self.rows * (self.is_usual & ~self.is_atom)

    @property
    def has_voids(self) -> bool:
        """Whether much of the range lies empty between clusters."""
        count, below = len(self.bins.edges) - 1, self.weights.below(self.bins.edges)
        passed = np.cumsum(rows := self.kept[:count])
        is_inside = (passed >= _FEWEST_ROWS) & (passed[-1] - passed >= _FEWEST_ROWS)
        is_void = is_inside & (rows < 1) & ~self.is_atom[:count]
        return bool(np.diff(below) @ is_void > _VOID_SHARE * np.diff(below) @ self.is_usual[:count])

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Positions, and the rows below each. A point without width is a jump."""
        kept, count, edges = self.kept, len(self.bins.edges) - 1, self.bins.edges
        spikes, jumps = self.bins.spikes, np.append(0, np.cumsum(kept[count:]))
        x = np.sort(np.concatenate([edges, spikes, spikes]))
        below = np.interp(
            self.weights.below(x), self.weights.below(edges), np.append(0, np.cumsum(kept[:count]))
        )
        is_repeat = np.diff(x, prepend=-np.inf) == 0
        passed = np.searchsorted(spikes, x) + is_repeat * np.isin(x, spikes)
        return x, below + jumps[passed]

    def cut(self, fineness: int) -> tuple[np.ndarray, np.ndarray]:
        """The edges of steps that lie within codes, and the rows in each."""
        (x, below), count = self.curve(), len(self.bins.edges) - 1
        held = np.flatnonzero(self.kept[:count])
        owners, total = self.bins.owners[1:-1][held], below[-1]
        starts = held[np.diff(owners, prepend=-1) != 0]
        bounds = np.append(self.bins.edges[starts], self.bins.edges[held[-1] + 1])
        scores = scipy.special.ndtri((np.interp(bounds, x, below) + 0.5) / (total + 1))
        knots = np.append(0, np.cumsum(np.rint(np.diff(scores) * fineness).clip(1)))
        ranks = (
            scipy.special.ndtr(np.interp(np.arange(knots[-1]), knots, scores)) * (total + 1) - 0.5
        )
        edges = np.interp(np.delete(ranks, knots[:-1].astype(int)), below, self.weights.below(x))
        edges = edges if self.weights.is_even else self.weights.inverse(edges, x[0], x[-1])
        edges = np.floor(edges) + 0.5 if self.whole else _shortened(edges)
        edges = np.union1d(edges.clip(bounds[0], bounds[-1]), bounds)
        for _ in range(_MERGING_ROUNDS + 1):
            ends = edges if self.whole else np.nextafter(edges, -np.inf)
            rows = np.diff(np.interp(self.weights.below(ends), self.weights.below(x), below))
            edges, before = _without_slivers(edges, rows, np.isin(edges, bounds)), edges
        is_held = rows > 1e-9
        return np.append(before[0], before[1:][is_held]), rows[is_held]

    def without_lumps(self, fineness: int, ratio: float) -> tuple[np.ndarray, np.ndarray]:
        """As `cut`, once the points that overload their steps by this ratio have become atoms."""
        allowed = _MOST_LUMPS
        for rounds_left in range(_LUMP_ROUNDS, -1, -1):
            if self.kept.sum() < _FEWEST_ROWS:
                return np.empty(0), np.empty(0)
            edges, rows = self.cut(fineness)
            homes = np.searchsorted(edges[1:-1], self.middles, side="right")
            at_home, usual = rows[homes], _medians(rows, 4, "reflect")[homes]
            is_lump = self.is_point & (self.kept > at_home / 2) & (at_home > ratio * usual)
            lumps = np.flatnonzero(is_lump & (at_home - usual > _LUMP_ERRORS * at_home**0.5))
            lumps = lumps[np.argsort((usual - at_home)[lumps], kind="stable")[:allowed]]
            if not (rounds_left and len(lumps)):
                break
            self.is_atom[lumps], allowed = True, allowed - len(lumps)
        return edges, rows


def find_lattice(
    bins: Bins, weights: GridWeights, code_rows: np.ndarray, gain: float
) -> Lattice | None:
    """The cheapest lattice, if one repays the `gain` in nats that other numbers offer."""
    if np.abs(bins.usual).max() > FARTHEST / 1e4:
        return None
    least, best = _LOST_OFF_LATTICE * gain + _TOLERATED, None
    least -= _PRICE_OF_VOIDS * _Marginal(bins, weights, code_rows).has_voids
    for fineness, ratio in _DESIGNS:
        marginal = _Marginal(bins, weights, code_rows)
        edges, rows = marginal.without_lumps(fineness, ratio)
        if len(rows) >= _FEWEST_STEPS and (cost := _cost(rows, code_rows.sum(), gain)) < least:
            least = cost - _TOLERATED / 4
            best = edges, np.sort(marginal.middles[marginal.is_atom])
        if least < _TOLERATED / 4:
            break
    return best and _padded(*best, bins, weights.whole)


def _cost(rows: np.ndarray, total: float, gain: float) -> float:
    """The nats a row loses to atoms, to uneven or wide steps, and past the ends of the steps."""
    positions, shares = np.arange(len(rows)) + 0.5, rows / total
    spread = float(np.sqrt(np.cov(positions, aweights=rows, ddof=0)))
    width = max(1, _USUAL_WIDTH * spread)
    unevenness = shares @ np.log(rows / scipy.ndimage.gaussian_filter1d(rows, min(width, 8)))
    # Components stay wide in a column that others say little of.
    width = max(width, 3 * _USUAL_WIDTH * spread * np.exp(-2 * gain))
    spill = shares @ (
        scipy.special.ndtr(-positions / width) + scipy.special.ndtr(-positions[::-1] / width)
    )
    # Bins cannot tell how tight a tight relation is.
    left = spread * np.exp(-gain - 2 * max(0, gain - 1.5))
    blur = shares.sum() * np.log1p(left**-2) / 2
    # One row at the end says nothing of a bound.
    spilled = _PRICE_OF_SPILLING * max(0, spill - 2 / total)
    return float(_LOST_OFF_LATTICE * gain * (1 - shares.sum()) + unevenness + blur + spilled)


def _padded(edges: np.ndarray, atoms: np.ndarray, bins: Bins, whole: bool) -> Lattice | None:
    """With spare steps on both sides, as wide as the outer ones."""
    spare = np.arange(1, min(_MOST_SPARE_STEPS, 1.5 * len(edges) + 8))
    near = max(1, len(edges) // 32)
    widths = np.array([edges[near] - edges[0], edges[-1] - edges[-1 - near]]) / near
    widths = np.maximum(widths, 1e-6 * bins.scales.clip(max=np.ptp(bins.usual)))
    widths = np.rint(widths).clip(1) if whole else _shortened(widths, widths)
    edges = np.unique(
        np.concatenate([edges[0] - widths[0] * spare, edges, edges[-1] + widths[1] * spare])
    )
    if whole:
        edges = np.setdiff1d(edges, atoms[np.isin(atoms - 0.5, edges)] + 0.5)
    return None if whole and np.abs(edges).max() >= 2**52 else Lattice(edges, atoms)


def _without_slivers(edges: np.ndarray, rows: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """Join a step that is nearly empty, between full ones, to a neighbour within its code.

    Where most values lie on a coarser grid than the rest, each step then holds one of those.
    """
    peaks = sliding_window_view(np.pad(rows, _SLIVER_REACH), _SLIVER_REACH).max(axis=1)
    is_sliver = rows < _SLIVER * np.minimum(peaks[: len(rows)], peaks[-len(rows) :])
    # Slivers join the step below them, but for those that open a code.
    positions = np.arange(len(rows))
    last_bound = np.maximum.accumulate(positions * is_bound[:-1])
    opens = is_sliver & (np.maximum.accumulate(np.where(is_sliver, -1, positions)) < last_bound)
    is_dropped = np.append(is_sliver & ~opens, False) | np.append(False, opens)
    return edges[is_bound | ~is_dropped]


def _shortened(x: np.ndarray, spacing: np.ndarray | None = None) -> np.ndarray:
    """Rounded to a 32nd of the gap to the next, so that the numbers pack small."""
    spacing = np.diff(x, append=x[-1:]) if spacing is None else spacing
    units = np.ldexp(1.0, np.frexp(spacing)[1] - 6)
    return np.where(spacing > np.maximum(np.abs(x) * 1e-12, 1e-290), np.rint(x / units) * units, x)


def _medians(values: np.ndarray, reach: int, ends: Literal["reflect", "symmetric"]) -> np.ndarray:
    """A running median. SciPy's reads past the end of an array that is shorter than its window."""
    return np.sort(sliding_window_view(np.pad(values, reach, ends), 2 * reach + 1))[:, reach]
