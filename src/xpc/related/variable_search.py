"""Learning a variable: its anchors, its bounds, and the base that predicts it best."""

from dataclasses import replace

import numpy as np
import scipy

from xpc.related.gates import Gates
from xpc.related.variable import Bound, Context, Part, Ruler, Source, Variable, origins
from xpc.rules.scales import Scale
from xpc.schema.entities import LEAST_HOLDERS

_TREES = 6
_QUANTILES, _MOST_VALUES, _MOST_LABELS = 48, 128, 256  # bins; distances that each get their own
_COMMON, _FEW_LABELS = 0.1, 4  # the share that makes a constant an anchor; labels that need none
_OUTPUTS = 12  # numbers that tell labels apart
_FEWEST_ROWS, _TRIAL_ROWS, _TRIED_BASES = 20, 6000, 2
_LEAST_GAIN = 0.1  # nats for each row, which make a base worth trying
_LATE_TIMES = 0.01  # of the rows may break a bound between two times


def learn_variable(
    scale: Scale,
    x: np.ndarray,
    context: Context,
    history: tuple[int, int],
    entities: np.ndarray,
    rng: np.random.Generator,
) -> Variable:
    """From its positions. `history` has the lines of its last value, and of the one before that."""
    rows, column = np.flatnonzero(~np.isnan(x)), scale.column
    shares = np.bincount(column.codes_at(x[rows]), minlength=column.cardinality) + 0.1
    values, counts = np.unique(x[rows], return_counts=True)
    is_held = _holders(x[rows], entities[rows], values) >= LEAST_HOLDERS
    is_constant = is_held & bool(scale.axis) & (counts > _COMMON * len(rows))
    constants = values[is_constant | (is_held & np.isin(values, column.sentinels))]
    has_history = not np.isnan(context.values[history[0]]).all()
    lines = history[: 1 + (not column.is_ordered and len(values) > _FEW_LABELS)] * has_history
    sources = [Source(history[0])] * (has_history and column.is_ordered)
    if scale.axis and scale.quantity:
        for line, other in enumerate(context.scales):
            if other and other is not scale and other.quantity == scale.quantity:
                sources.append(Source(line))
    bounds = _bounds(scale, x[rows], sources, context, rows)
    variable = Variable(scale, lines, constants, bounds, shares / shares.sum())
    search, parts = _Search(variable, x, context, entities, rng), []
    if not len(rows):  # in this sample
        x[0], rows = scale.ends[0], np.zeros(1, np.intp)
    every = rows
    for needs in (history[0], None):
        some = rows if needs is None else rows[~np.isnan(context.values[needs, rows])]
        if len(some) >= (1 if needs is not None else _FEWEST_ROWS):
            base = search.best_base(sources, some)
            if needs is None and base is None:
                break
            some = some[~np.isnan(origins(base, scale, context, some))]
            parts.append(search.part(base, needs, some, _TREES))
            rows = np.setdiff1d(rows, some, assume_unique=True)
    some, trees = (rows, _TREES) if len(rows) else (every[: _FEWEST_ROWS * 50], 1)
    last = search.part(None, None, some, trees)
    return replace(variable, parts=(*parts, last))


def _holders(x: np.ndarray, entities: np.ndarray, values: np.ndarray) -> np.ndarray:
    pairs = np.unique(entities * len(values) + values.searchsorted(x))
    return np.bincount(pairs % max(1, len(values)), minlength=len(values))


def _bounds(
    scale: Scale, x: np.ndarray, sources: list[Source], context: Context, rows: np.ndarray
) -> tuple[Bound, ...]:
    """The sources that the rows stay on one side of, although their ranges overlap."""
    found, ruler = [], Ruler(scale)
    x = np.where((x < ruler.ends[0]) | (x > ruler.ends[1]), np.nan, x)
    for source in sources:
        other = source.positions(scale, context, rows)
        is_known = ~np.isnan(x + other)
        for sign in (1, -1) if is_known.sum() >= _FEWEST_ROWS else ():
            ours, theirs = sign * x[is_known], sign * other[is_known]
            by_chance = np.sum(ours < np.roll(theirs, len(theirs) // 2))
            if np.mean(ours < theirs) <= _LATE_TIMES * scale.is_time and by_chance >= LEAST_HOLDERS:
                is_strict = ruler.is_whole and not np.any(ours == theirs)
                found.append(Bound(source, sign < 0, float(is_strict)))
    return tuple(found)


class _Search:
    def __init__(
        self,
        variable: Variable,
        x: np.ndarray,
        context: Context,
        entities: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.variable, self.x, self.context = variable, x, context
        self.entities, self.rng = entities, rng
        self.scale, self.ruler = variable.scale, Ruler(variable.scale)

    def best_base(self, sources: list[Source], rows: np.ndarray) -> Source | None:
        """The bases that leave the least entropy are tried with a tree, on entities held out."""
        if not sources or len(rows) < 2 * _FEWEST_ROWS:
            return None
        rows = rows[:: 1 + len(rows) // _TRIAL_ROWS]
        sources = list(dict.fromkeys(sources + self._multiples(sources, rows)))
        gains = {source: self._gain(source, rows) for source in sources}
        best = sorted(sources, key=lambda source: -gains[source])[:_TRIED_BASES]
        tried = [source for source in best if gains[source] > _LEAST_GAIN]
        is_held = self.entities[rows] % 3 == 0
        if not tried or min(is_held.sum(), (~is_held).sum()) < _FEWEST_ROWS // 2:
            return tried[0] if tried else None
        plain, scores = self.part(None, None, rows[~is_held], 1), dict[Source | None, float]()
        for base in (None, *tried):
            some = rows[~is_held & ~np.isnan(origins(base, self.scale, self.context, rows))]
            own = () if base is None or not len(some) else (self.part(base, None, some, 1),)
            trial, held = replace(self.variable, parts=(*own, plain)), rows[is_held]
            scores[base] = trial.log_chances(self.context, held, self.x[held]).sum()
        return max(scores, key=scores.__getitem__)

    def _multiples(self, sources: list[Source], rows: np.ndarray) -> list[Source]:
        """The sources times their usual ratio to the variable, such as minutes for each game."""
        found = []
        for source in sources if self.scale.axis and not self.scale.is_time else ():
            other = self.context.scales[source.line]
            assert other is not None
            with np.errstate(all="ignore"):
                theirs = other.numbers(self.context.values[source.line, rows])
                ratios = self.scale.numbers(self.x[rows]) / theirs
            if len(ratios := ratios[np.isfinite(ratios) & (ratios > 0)]) > len(rows) / 2:
                found.append(source._replace(factor=float(np.median(ratios))))
        return found

    def _gain(self, base: Source, rows: np.ndarray) -> float:
        """About the nats that distances from a base save, by the spacings of the middle rows."""
        origin = origins(base, self.scale, self.context, rows)
        places = self.ruler.interval(self.x[rows])
        is_anchor = self.variable.anchors(self.context, rows) == self.x[rows]
        is_open = ~np.isnan(origin) & ~is_anchor.any(axis=0)
        if is_open.sum() < _FEWEST_ROWS:
            return 0.0
        places = (places[0] + self.rng.random(len(rows)) * (places[1] - places[0]))[is_open]
        levels = np.linspace(0.02, 0.98, int(np.clip(np.sqrt(len(places)), 4, 25)))
        spacings = np.diff(np.quantile([places, places - origin[is_open]], levels, axis=1), axis=0)
        return float(-np.diff(np.log(spacings + 1e-300).mean(axis=0))[0] * is_open.mean())

    def part(self, base: Source | None, needs: int | None, rows: np.ndarray, trees: int) -> Part:
        x, context, is_ordered = self.x[rows], self.context, self.scale.column.is_ordered
        is_anchor = self.variable.anchors(context, rows) == x
        is_other = ~is_anchor.any(axis=0)
        x = x.clip(*self.ruler.ends)
        intervals = (self.ruler.interval(x) - origins(base, self.scale, context, rows))[:, is_other]
        edges = _edges(intervals, _MOST_VALUES if is_ordered else _MOST_LABELS)
        bins = edges[1:-1].searchsorted(intervals.mean(axis=0))
        symbols = np.vstack([is_anchor, is_other]).argmax(axis=0)
        symbols[is_other] += bins
        counts, outputs = np.bincount(bins, minlength=len(edges) - 1), []
        for _ in range(trees):
            by_bin = _ordered_outputs(counts) if is_ordered else _label_outputs(counts, self.rng)
            outputs.append(np.zeros((len(rows), len(is_anchor) + by_bin.shape[1])))
            outputs[-1][:, : len(is_anchor)] = 2 * is_anchor.T
            outputs[-1][is_other, len(is_anchor) :] = by_bin[bins]
        lines, size = len(context.scales), len(is_anchor) + len(counts)
        features = context.bins[:lines, rows], context.is_label[:lines]
        gates = Gates.learn(*features, outputs, symbols, size, self.entities[rows], self.rng)
        return Part(base, needs, edges, gates)


def _edges(intervals: np.ndarray, most: int) -> np.ndarray:
    """Bins that keep common values apart, and are narrow in the tails."""
    if not (count := intervals.shape[1]):
        return np.array([0.0, 1.0])
    lows, firsts, counts = np.unique(intervals[0], return_index=True, return_counts=True)
    highs, common = intervals[1, firsts], np.argsort(-counts, kind="stable")[:most]
    # A rare value shares its bin with its neighbours, so that it is not given back as it is.
    common = common[counts[common] >= (LEAST_HOLDERS if len(lows) > LEAST_HOLDERS else 1)]
    if len(lows) > most:
        common = common[counts[common] >= count / most]
    tails = 0.5 ** np.arange(1, 12) / _QUANTILES
    even = np.linspace(0, 1, min(_QUANTILES, count // LEAST_HOLDERS) + 1)
    levels = np.concatenate([even, tails, 1 - tails]) * count
    levels = levels[(levels >= LEAST_HOLDERS) & (levels <= count - LEAST_HOLDERS)]
    cuts = lows[np.searchsorted(np.cumsum(counts), levels, "right")]
    ends = [lows[0], intervals[1].max()]
    return np.unique(np.concatenate([cuts, lows[common], highs[common], ends]))


def _ordered_outputs(counts: np.ndarray) -> np.ndarray:
    """For each bin: its normal score, two waves that see spread and skew, and the common bins."""
    ranks = (np.cumsum(counts) - counts / 2 + 0.5) / (counts.sum() + 1)
    common = np.flatnonzero(counts > _COMMON * counts.sum())
    is_common = np.equal.outer(np.arange(len(counts)), common)
    waves = np.cos(2 * np.pi * ranks), np.cos(3 * np.pi * ranks) / 2
    return np.column_stack([scipy.special.ndtri(ranks), *waves, is_common])


def _label_outputs(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if len(counts) <= _OUTPUTS:
        return 2 * np.eye(len(counts))
    return rng.choice([-2, 2], (len(counts), _OUTPUTS)) / np.sqrt(_OUTPUTS)
