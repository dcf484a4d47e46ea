"""Finding the columns that one or two others fix.

Two rows that agree in the sources must agree in the target. A few such pairs rule out nearly
every candidate, for all targets at once; the rest are checked on every row.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from xpc.tasks.synthesizing.lookups import EXCEPTIONS, Lookup
from xpc.tasks.synthesizing.study import LEAST_ROWS, Study

MAX_PAIRED_COLUMNS, MAX_ENTRIES = 32, 100_000
_MOST_CHECKS = 200  # of each number of sources, beyond one for each column
_FEW_PAIRS, _MANY_PAIRS = 24, 512
_NATS, _NATS_PER_EXCEPTION = 30, 100  # how unlikely a rule must be by chance
_CLASHING_PAIRS = 0.02  # that exceptions may cause on the screen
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
    usual_clashes = (np.abs(by_row[1:_MANY_PAIRS] - by_row[:-1][: _MANY_PAIRS - 1]) > 0).mean(
        axis=0
    )
    singles, doubles = list[tuple[int, int]](), dict[tuple[int, int, int], bool]()
    for a, (firsts, seconds) in pairs.items():
        count = _MANY_PAIRS if a in paired else _FEW_PAIRS
        distances = np.abs(by_row[firsts[:count]] - by_row[seconds[:count]])
        clashes = (distances > 0).astype(np.float32)
        # Rows that repeat as a whole would fix all their columns, and so be copied.
        is_news = clashes @ np.ones(len(scales), np.float32) >= (len(scales) > 3)
        if scales[a].axis and not is_news.any():
            continue
        allowed = _CLASHING_PAIRS * len(clashes) + 1
        targets = np.flatnonzero(is_varied & (np.ones(len(clashes)) @ clashes <= allowed))
        if len(targets := targets[targets != a]):
            own = study.screen[targets]
            seen = (np.abs(own[:, firsts] - own[:, seconds]) > 0).sum(axis=1)
            is_rare = _is_rare(seen, len(firsts), len(firsts) * usual_clashes[targets])
            singles += [(a, b) for b in targets[is_rare].tolist()]
        if a in paired:
            agree = ((distances[:, paired] == 0) & is_news[:, None]).T.astype(np.float32)
            counts = agree.sum(axis=1)[:, None]
            is_rare = _is_rare(agree @ clashes, counts, counts * clashes.mean(axis=0))
            for at, c in np.argwhere(is_rare).tolist():
                if (b := int(paired[at])) != c:
                    doubles[min(a, b), max(a, b), c] = True
    alone = set(singles)
    return singles, [(a, b, c) for a, b, c in doubles if not {(a, c), (b, c)} & alone]


def _is_rare(clashes: np.ndarray, pairs: Any, expected: np.ndarray) -> np.ndarray:
    return (clashes <= _CLASHING_PAIRS * pairs) & (expected >= _EXPECTED_CLASHES + 10 * clashes)


def _agreeing_rows(screen: np.ndarray, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each column that repeats values, the (2, pairs) rows that agree, in random order."""
    for a in np.flatnonzero(wanted).tolist():
        order = np.argsort(screen[a])
        agree = np.flatnonzero(np.diff(screen[a, order]) == 0)
        if len(agree) >= _FEW_PAIRS // 2:
            partners = np.full(len(order), -1)
            partners[order[agree]] = order[agree + 1]
            rows = np.flatnonzero(partners >= 0)
            yield a, np.array([rows, partners[rows]])


class _Checker:
    """Checks candidates on the screen, and then on every row."""

    def __init__(self, study: Study) -> None:
        self.study, self._indexes = study, dict[tuple[int, bool], np.ndarray]()

    def index(self, j: int, on_screen: bool = False) -> np.ndarray:
        if (j, on_screen) not in self._indexes:
            places = self.study.screen[j] if on_screen else self.study.places(j)
            self._indexes[j, on_screen] = pd.factorize(places)[0]
        return self._indexes[j, on_screen]

    def variety(self, j: int) -> int:
        return int(self.index(j, True).max())

    def __call__(self, *columns: int) -> Lookup | None:
        if not _implied([self.index(j, True) for j in columns], _CLASHING_PAIRS / 2):
            return None
        if not (result := _implied(indexes := list(map(self.index, columns)), EXCEPTIONS)):
            return None
        (groups, implied, exceptions), target = result, indexes[-1]
        agrees = (groups >= 0) & (target >= 0) & (target == implied[groups])
        counts = np.bincount(groups[agrees], minlength=len(implied))
        # A table with an entry for most rows would be a copy of them, and would miss new rows.
        least = max(LEAST_ROWS * (2 * len(columns) - 3), len(implied))
        if (counts - 1).clip(0).sum() < least or len(implied) > MAX_ENTRIES:
            return None
        rows = np.empty(len(implied) + 1, np.intp)
        rows[groups], rows[groups[agrees]] = np.arange(len(groups)), np.flatnonzero(agrees)
        rows = rows[:-1]
        # Each source of two must add to what the other tells.
        rivals = [own[rows] for own in indexes[:-1]] if len(columns) > 2 else [0 * rows]
        surprise = min(_surprise(rival, implied, counts) for rival in rivals)
        if surprise < _NATS + _NATS_PER_EXCEPTION * exceptions:
            return None
        is_mutual = len(np.unique(implied[implied >= 0])) == len(implied)
        columns = (*sorted(columns[:-1], key=lambda j: -self.variety(j)), columns[-1])
        weights = np.bincount(groups + 1, self.study.weights)[1:]
        entries = np.array([self.study.places(j)[rows] for j in columns])
        weights = (weights / weights.max()).round(7).clip(1e-7)
        return Lookup(columns, entries, weights, is_mutual)


def _implied(indexes: list[np.ndarray], share: float) -> tuple[np.ndarray, np.ndarray, int] | None:
    """Each row's group of sources, each group's usual target, and the number of exceptions.

    Gaps are -1. The result is None if over this share of the repeats are exceptions.
    """
    groups, target = indexes[0], indexes[-1]
    if len(indexes) > 2:
        is_seen, joint = (groups >= 0) & (indexes[1] >= 0), groups * len(target) + indexes[1]
        groups = np.full(len(target), -1)
        groups[is_seen] = pd.factorize(joint[is_seen])[0]
    implied, is_seen = np.full(groups.max() + 1, -1), (groups >= 0) & (target >= 0)
    owners, target = groups[is_seen], target[is_seen]
    implied[owners] = target
    repeats = len(target) - np.count_nonzero(implied >= 0)
    if not repeats or (exceptions := np.count_nonzero(implied[owners] != target)) > repeats / 10:
        return None
    if exceptions:
        cells = pd.factorize(owners * len(groups) + target)[0]
        counts, most = np.bincount(cells)[cells], np.zeros(len(implied), np.intp)
        np.maximum.at(most, owners, counts)
        is_usual = counts == most[owners]
        implied[owners[is_usual]], exceptions = target[is_usual], len(target) - most.sum()
    return (groups, implied, int(exceptions)) if exceptions <= share * repeats else None


def _surprise(rival: np.ndarray, implied: np.ndarray, counts: np.ndarray) -> float:
    """The nats against each group's repeats agreeing, if the target depended on `rival` alone."""
    rival, implied, counts = rival[counts > 0], implied[counts > 0], counts[counts > 0]
    cells = pd.factorize(rival * (implied.max() + 1) + implied)[0]
    shares = (np.bincount(cells, counts)[cells] - 1) / (np.bincount(rival, counts)[rival] - 1).clip(
        1
    )
    return float(-(counts - 1) @ np.log(shares.clip(1e-300)))
