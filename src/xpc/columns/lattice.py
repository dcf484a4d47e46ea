"""Fine codes for numbers: steps that are even in normal score, and atoms beside them.

Leaves put a Gaussian on the numbers of the steps. Its density at whole steps sums to 1, so whole
numbers do too, and no step may be narrower than one of them. A value that would overload its
step is an atom instead. The steps run on far enough past the data for any leaf to fade out.
"""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter
from scipy.special import ndtr, ndtri

from xpc.columns import stored
from xpc.columns.axis import FARTHEST
from xpc.columns.binning import Bins

MAX_STEPS, MAX_ATOMS = 8192, 256
# In a standard deviation. The tightest relation that a leaf can hold is one step.
_STEPS_PER_SCORE = 256
_FEWEST_STEPS, _FEWEST_ROWS = 12, 8
_USUAL_WIDTH = 0.12  # of a component near a bound, over that of the column
_MOST_SPARE_STEPS = 1200
# A sliver has under this share of the rows of the fullest step nearby, on either side.
_SLIVER, _SLIVER_REACH, _MERGING_ROUNDS = 0.15, 4, 2
_MOST_LUMPS, _LUMP_ROUNDS = 48, 3
# A lump has so many times the rows of the steps around it, by four standard errors.
_LUMP_RATIO, _LUMP_ERRORS = 1.5, 4.0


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
        atoms = np.searchsorted(self.atoms, x)
        is_atom = np.append(self.atoms, np.inf)[atoms] == x
        return np.where(is_atom, self.steps + atoms, self.steps_at(x))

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

    def __init__(self, bins: Bins, whole: bool, code_rows: np.ndarray) -> None:
        self.bins, self.whole = bins, whole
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
            is_alone &= around | (rows > _LUMP_RATIO * median_filter(rows / (highs - lows), 5))
            is_alone[[0, -1]] = owners[[0, -1]] != outer
        self.is_atom = is_alone | (self.is_point & ~self.is_usual)

    @property
    def kept(self) -> np.ndarray:
        return self.rows * (self.is_usual & ~self.is_atom)

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Positions, and the rows below each. A point without width is a jump."""
        kept, count, edges = self.kept, len(self.bins.edges) - 1, self.bins.edges
        spikes, jumps = self.bins.spikes, np.append(0, np.cumsum(kept[count:]))
        x = np.sort(np.concatenate([edges, spikes, spikes]))
        below = np.interp(x, edges, np.append(0, np.cumsum(kept[:count])))
        passed = np.searchsorted(spikes, x) + (np.diff(x, prepend=-np.inf) == 0) * np.isin(
            x, spikes
        )
        return x, below + jumps[passed]

    def cut(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges of steps that lie within codes, and the rows in each."""
        (x, below), count = self.curve(), len(self.bins.edges) - 1
        held = np.flatnonzero(self.kept[:count])
        owners, total = self.bins.owners[1:-1][held], below[-1]
        starts = held[np.diff(owners, prepend=-1) != 0]
        bounds = np.append(self.bins.edges[starts], self.bins.edges[held[-1] + 1])
        scores = ndtri((np.interp(bounds, x, below) + 0.5) / (total + 1))
        places = np.append(0, np.cumsum(np.rint(np.diff(scores) * _STEPS_PER_SCORE).clip(1)))
        ranks = ndtr(np.interp(np.arange(places[-1]), places, scores)) * (total + 1) - 0.5
        edges = np.interp(np.delete(ranks, places[:-1].astype(int)), below, x)
        edges = np.floor(edges) + 0.5 if self.whole else _shortened(edges)
        edges = np.union1d(edges.clip(bounds[0], bounds[-1]), bounds)
        for _ in range(_MERGING_ROUNDS + 1):
            ends = edges if self.whole else np.nextafter(edges, -np.inf)
            rows = np.diff(np.interp(ends, x, below))
            edges, before = _without_slivers(edges, rows, np.isin(edges, bounds)), edges
        is_held = rows > 1e-9
        return np.append(before[0], before[1:][is_held]), rows[is_held]

    def take_lumps(self, edges: np.ndarray, rows: np.ndarray, most: int) -> int:
        """Make atoms of the points that overload their steps. Returns how many."""
        usual = median_filter(rows, 9, mode="mirror")
        homes = np.searchsorted(edges[1:-1], self.middles, side="right")
        excess = np.minimum(rows - usual, rows)[homes]
        is_lump = self.is_point & (self.kept > rows[homes] / 2)
        is_lump &= excess > np.maximum(usual * (_LUMP_RATIO - 1), _LUMP_ERRORS * rows**0.5)[homes]
        lumps = np.flatnonzero(is_lump)
        lumps = lumps[np.argsort(-excess[lumps], kind="stable")[:most]]
        self.is_atom[lumps] = True
        return len(lumps)


def find_lattice(bins: Bins, whole: bool, code_rows: np.ndarray) -> tuple[Lattice, float] | None:
    """A lattice, and the share of rows that it would spill; None for too few values."""
    marginal, room = _Marginal(bins, whole, code_rows), _MOST_LUMPS
    for rounds_left in range(_LUMP_ROUNDS, -1, -1):
        if marginal.kept.sum() < _FEWEST_ROWS or np.abs(bins.usual).max() > FARTHEST / 1e4:
            return None
        edges, rows = marginal.cut()
        if not rounds_left or not (taken := marginal.take_lumps(edges, rows, room)):
            break
        room -= taken
    if len(rows) < _FEWEST_STEPS:
        return None
    spare = np.arange(1, min(_MOST_SPARE_STEPS, 1.5 * len(rows) + 8))
    near = max(1, len(rows) // 32)
    widths = np.array([edges[near] - edges[0], edges[-1] - edges[-1 - near]]) / near
    widths = np.maximum(widths, 1e-6 * bins.scales.clip(max=np.ptp(bins.usual)))
    widths = np.rint(widths).clip(1) if whole else _shortened(widths, widths)
    edges = np.unique([*(edges[0] - widths[0] * spare), *edges, *(edges[-1] + widths[1] * spare)])
    if whole and np.abs(edges).max() >= 2**52:
        return None
    atoms = np.sort(marginal.middles[marginal.is_atom])
    if whole:
        edges = np.setdiff1d(edges, atoms[np.isin(atoms - 0.5, edges)] + 0.5)
    return Lattice(edges, atoms), _spill(rows) / code_rows.sum()


def _spill(rows: np.ndarray) -> float:
    """About how many rows Gaussians of a usual width would put beyond the ends of these steps."""
    places = np.arange(len(rows)) + 0.5
    width = max(1, _USUAL_WIDTH * np.sqrt(np.cov(places, aweights=rows, ddof=0)))
    return float(rows @ (ndtr(-places / width) + ndtr(-places[::-1] / width)))


def _without_slivers(edges: np.ndarray, rows: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """Join a step that is nearly empty, between full ones, to a neighbour within its code.

    Where most values lie on a coarser grid than the rest, each step then holds one of those.
    """
    peaks = sliding_window_view(np.pad(rows, _SLIVER_REACH), _SLIVER_REACH).max(axis=1)
    is_sliver = rows < _SLIVER * np.minimum(peaks[: len(rows)], peaks[-len(rows) :])
    # Slivers join the step below them, but for those that open a code.
    places = np.arange(len(rows))
    last_bound = np.maximum.accumulate(places * is_bound[:-1])
    opens = is_sliver & (np.maximum.accumulate(np.where(is_sliver, -1, places)) < last_bound)
    is_dropped = np.append(is_sliver & ~opens, False) | np.append(False, opens)
    return edges[is_bound | ~is_dropped]


def _shortened(x: np.ndarray, gaps: np.ndarray | None = None) -> np.ndarray:
    """Rounded to a 32nd of the gap to the next, so that the numbers pack small."""
    gaps = np.diff(x, append=x[-1:]) if gaps is None else gaps
    units = np.ldexp(1.0, np.frexp(gaps)[1] - 6)
    return np.where(gaps > np.maximum(np.abs(x) * 1e-12, 1e-290), np.rint(x / units) * units, x)
