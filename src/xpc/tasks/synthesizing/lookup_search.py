"""Finding the columns that one or two others fix.

Two rows that agree in the sources must agree in the target. A few such pairs rule out nearly
every candidate, for all targets at once; the rest are checked on every row.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from xpc.tasks.synthesizing.lookups import Lookup
from xpc.tasks.synthesizing.study import LEAST_ROWS, Study

MAX_PAIRED_COLUMNS, MAX_ENTRIES = 32, 100_000
_MOST_CHECKS = 200  # of each number of sources, beyond one for each column
_FEW_PAIRS, _MANY_PAIRS = 24, 512
_NATS = 30  # how unlikely a rule must be by chance
_EXPECTED_CLASHES = 3  # that the screen must have had the chance to see


def find_lookups(study: Study, related: list[set[int]]) -> list[Lookup]:
    """The look-ups, in the order to apply them. None lies within one of the `related` sets."""
    check, (singles, doubles) = _Checker(study), _candidates(study)
    limit = _MOST_CHECKS + len(study.scales)

    def is_new(*columns: int) -> bool:
        return not any(own.issuperset(columns) for own in related)

    # Columns that fix each other are one column here: the first, or the first of labels.
    found, twins = dict[tuple[int, ...], Lookup](), set[int]()
    singles.sort(key=lambda pair: study.scales[pair[0]].column.kind != "categorical")
    for a, b in singles:
        if a not in twins and b not in twins and limit > 0 and is_new(a, b):
            limit -= 1
            if lookup := check(a, b):
                found[a, b] = lookup
                twins |= {b} if lookup.is_mutual else set()
    found = {
        (a, b): own
        for (a, b), own in found.items()
        if own.is_mutual or not (b in twins or _has_detour(a, b, found, check))
    }
    # A distance that tells its route is still fixed by the route's ends.
    doubles.sort(key=lambda columns: -check.variety(columns[-1]))
    fixed, limit = {b for _, b in found}, _MOST_CHECKS
    for a, b, c in doubles:
        if twins & {a, b} or c in fixed or (a, b) in found or (b, a) in found:
            continue
        if limit > 0 and is_new(a, b, c):
            limit -= 1
            if lookup := check(a, b, c):
                found = {key: own for key, own in found.items() if key not in ((c, a), (c, b))}
                found[a, b, c], related = lookup, [*related, {a, b, c}]
                fixed.add(c)
    return sorted(found.values(), key=lambda own: (-len(own.weights), -len(own.columns)))


def _has_detour(a: int, b: int, found: dict[tuple[int, ...], Lookup], check: "_Checker") -> bool:
    """Whether a fixes b by way of a column that has no gaps."""
    return any(
        first == a and (via, b) in found and check.index(via).min() >= 0 for first, via in found
    )


def _candidates(study: Study) -> tuple[list[tuple[int, int]], list[tuple[int, int, int]]]:
    by_row, scales = np.ascontiguousarray(study.screen.T), study.scales
    is_varied = np.fmax.reduce(by_row) > np.fmin.reduce(by_row)
    pairs = dict(_agreeing_rows(study.screen, is_varied))
    # Labels name things, and flags seldom do.
    ranked = sorted(pairs, key=lambda a: (scales[a].column.kind == "binary", bool(scales[a].axis)))
    paired = np.sort(np.array(ranked[:MAX_PAIRED_COLUMNS], np.intp))
    singles, doubles = list[tuple[int, int]](), dict[tuple[int, int, int], bool]()
    for a, (firsts, seconds) in pairs.items():
        count = _MANY_PAIRS if a in paired else _FEW_PAIRS
        distances = np.abs(by_row[firsts[:count]] - by_row[seconds[:count]])
        clashes = distances > 0
        # Rows that repeat as a whole would let a number fix all the rest, and so be copied.
        if len(scales) > 3 and not clashes.any() and scales[a].axis:
            continue
        targets = np.flatnonzero(is_varied & ~clashes.any(axis=0))
        targets = targets[targets != a]
        if count < len(firsts) and len(targets):
            more = np.abs(by_row[np.ix_(firsts, targets)] - by_row[np.ix_(seconds, targets)])
            targets = targets[~(more > 0).any(axis=0)]
        singles += [(a, b) for b in targets.tolist()]
        if a not in paired:
            continue
        agree = distances[:, paired] == 0
        if len(scales) > 3:
            agree &= clashes.any(axis=1)[:, None]
        seen = agree.T.astype(np.float32) @ clashes.astype(np.float32)
        is_tested = np.outer(agree.sum(axis=0), clashes.mean(axis=0)) >= _EXPECTED_CLASHES
        for at, c in np.argwhere(is_tested & (seen == 0)).tolist():
            if (b := int(paired[at])) != c:
                doubles[min(a, b), max(a, b), c] = True
    alone = set(singles)
    return singles, [(a, b, c) for a, b, c in doubles if not {(a, c), (b, c)} & alone]


def _agreeing_rows(screen: np.ndarray, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each column that repeats values, the (2, pairs) rows that agree, in random order."""
    for a in np.flatnonzero(wanted).tolist():
        index, distinct = pd.factorize(screen[a])
        if np.count_nonzero(index >= 0) - len(distinct) >= _FEW_PAIRS // 2:
            rows, partners = np.arange(len(index)), np.empty(len(distinct) + 1, np.intp)
            partners[index] = rows
            rows = rows[(index >= 0) & (partners[index] != rows)]
            yield a, np.array([rows, partners[index[rows]]])


class _Checker:
    """Checks candidates on every row."""

    def __init__(self, study: Study) -> None:
        self.study, self._indexes = study, dict[int, np.ndarray]()
        self._screen_index = cache(lambda j: pd.factorize(study.screen[j])[0])

    def index(self, j: int) -> np.ndarray:
        if j not in self._indexes:
            self._indexes[j] = pd.factorize(self.study.places(j))[0]
        return self._indexes[j]

    def variety(self, j: int) -> int:
        return int(self._screen_index(j).max())

    def __call__(self, *columns: int) -> Lookup | None:
        if _implied(list(map(self._screen_index, columns))) is None:
            return None
        if (result := _implied(indexes := list(map(self.index, columns)))) is None:
            return None
        (groups, implied), target = result, indexes[-1]
        is_seen = (groups >= 0) & (target >= 0)
        repeats = (np.bincount(groups[is_seen], minlength=len(implied)) - 1).clip(0)
        # A table with an entry for most rows would be a copy of them, and would miss new rows.
        least = max(LEAST_ROWS * (2 * len(columns) - 3), len(implied))
        if repeats.sum() < least or len(implied) > MAX_ENTRIES:
            return None
        rows = np.empty(len(implied) + 1, np.intp)
        rows[groups], rows[groups[is_seen]] = np.arange(len(groups)), np.flatnonzero(is_seen)
        rows, counts = rows[:-1], np.where(implied >= 0, repeats + 1, 0)
        # Each source of two must add to what the other tells.
        rivals = [own[rows] for own in indexes[:-1]] if len(columns) > 2 else [0 * rows]
        if min(_surprise(rival, implied, counts) for rival in rivals) < _NATS:
            return None
        known = implied[implied >= 0]
        is_mutual = len(np.unique(known)) == len(known) == len(implied)
        columns = (*sorted(columns[:-1], key=lambda j: -self.variety(j)), columns[-1])
        weights = np.bincount(groups + 1, self.study.weights)[1:]
        entries = np.array([self.study.places(j)[rows] for j in columns])
        weights = np.array([float(f"{w:.3g}") for w in (weights / weights.max()).clip(1e-12)])
        return Lookup(columns, entries, weights, is_mutual)


def _implied(indexes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's group of sources and each group's target, -1 for gaps; None if two rows clash."""
    *sources, target = indexes
    groups = sources[0]
    if len(sources) > 1:
        is_seen, joint = (groups >= 0) & (sources[1] >= 0), groups * len(target) + sources[1]
        groups = np.full(len(target), -1)
        groups[is_seen] = pd.factorize(joint[is_seen])[0]
    implied, is_seen = np.full(groups.max() + 1, -1), (groups >= 0) & (target >= 0)
    implied[groups[is_seen]] = target[is_seen]
    return (groups, implied) if (implied[groups[is_seen]] == target[is_seen]).all() else None


def _surprise(rival: np.ndarray, implied: np.ndarray, counts: np.ndarray) -> float:
    """The nats against each group's repeats agreeing, if the target depended on `rival` alone."""
    rival, implied, counts = rival[counts > 0], implied[counts > 0], counts[counts > 0]
    cells = pd.factorize(rival * (implied.max() + 1) + implied)[0]
    shares = (np.bincount(cells, counts)[cells] - 1) / (np.bincount(rival, counts)[rival] - 1).clip(
        1
    )
    return float(-(counts - 1) @ np.log(shares.clip(1e-300)))
