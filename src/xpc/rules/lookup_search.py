"""Finding the columns that one or two others fix.

Two rows that agree in the sources must agree in the target. A few such pairs rule out nearly
every candidate, for all targets at once; the rest are checked on every row.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpc.rules.evidence import NATS, RuleEvidence, may_fail_in
from xpc.rules.lookups import Lookup
from xpc.rules.scales import Scale
from xpc.schema.categorical import MAX_FINE_CODES
from xpc.schema.entities import LEAST_HOLDERS

MAX_PAIRED_COLUMNS, MAX_SMALL_SOURCES, MAX_ENTRIES = 32, 48, 100_000
_MOST_CHECKS = 200  # of each number of sources, beyond one for each column
_FEW_PAIRS, _MANY_PAIRS = 24, 512
# Labels that nearly fix another are common, and their rare combinations real.
_EXCEPTIONS, _NATS_PER_EXCEPTION = 0.003, 100
_CLASHING_PAIRS = 0.02  # that exceptions may cause on the screen
_VARIED = 0.1  # the chance that two rows differ
_EXPECTED_CLASHES = 3  # that the screen must have had the chance to see
_MOST_STEPS = 64  # of a target that is constant over stretches of a number
_WITH_SOURCES = 0.6  # the share of a target's values that must have their sources beside them
_UNSEEN = 0.02  # the most rows that may be expected to lack an entry


class _Found(NamedTuple):
    rows: np.ndarray  # one for each entry
    groups: np.ndarray  # each row's entry; -1 if a source is missing
    exceptions: int
    is_mutual: bool  # the target fixes the sources too


def find_lookups(evidence: RuleEvidence) -> None:
    """Add the look-ups that do not lie within a formula."""
    check, scales = _Checker(evidence), evidence.scales[: len(evidence.screen)]
    singles, doubles = _candidates(check.screen, scales)
    related = [set(rule.variables) for rule in evidence.equations.values()]
    in_formulas, limit = set[int]().union(*related), _MOST_CHECKS + len(scales)

    def is_new(*columns: int) -> bool:
        return columns[-1] not in evidence.equations and not any(map({*columns}.issubset, related))

    # Columns that fix each other are one column here: the first, or the first of labels.
    found, twins = dict[tuple[int, ...], _Found](), set[int]()
    singles.sort(key=lambda pair: scales[pair[0]].column.kind != "categorical")
    for a, b in singles:
        if a not in twins and b not in twins and limit > 0 and is_new(a, b):
            limit -= 1
            if lookup := check(a, b):
                found[a, b] = lookup
                twins |= {b} if lookup.is_mutual else set()
    found = {
        (a, b): lookup for (a, b), lookup in found.items() if lookup.is_mutual or b not in twins
    }
    # A distance that tells its route is still fixed by the route's ends.
    doubles.sort(key=lambda columns: -check.variety(columns[-1]))
    fixed, limit = {b for _, b in found}, _MOST_CHECKS
    for a, b, c in doubles:
        if twins & {a, b} or c in fixed or (a, b) in found or (b, a) in found:
            continue
        if limit > 0 and is_new(a, b, c) and not (scales[a].axis or scales[b].axis):
            limit -= 1
            if lookup := check(a, b, c):
                found = {key: other for key, other in found.items() if key not in ((c, a), (c, b))}
                found[a, b, c], related = lookup, [*related, {a, b, c}]
                fixed.add(c)
    # Of two sources, the one with fewer values tells the target, as a county does a land.
    for (*sources, target), lookup in sorted(found.items(), key=lambda item: len(item[1].rows)):
        if evidence.may_compute(target, sources):
            _add(evidence, sources, target, lookup, in_formulas)


def _add(
    evidence: RuleEvidence, sources: list[int], target: int, found: _Found, kept: set[int]
) -> None:
    """`kept` are the columns whose positions other rules rest on."""
    source, groups = sources[0], found.groups
    order = np.argsort(evidence.positions(source)[found.rows], kind="stable")
    values, sizes = evidence.positions(target)[found.rows[order]], np.bincount(groups + 1)[1:]
    holders = evidence.fitter.entities.holders(groups, len(sizes))[order]
    is_rare = (holders < LEAST_HOLDERS) & (not all(map(evidence.is_public, sources)))
    is_known, is_closed = ~np.isnan(values), np.sum(sizes == 1) <= _UNSEEN * sizes.sum()
    is_complete = sizes[order][~is_known].sum() <= _UNSEEN * sizes.sum()
    is_kept = np.ones(len(order), bool)
    if evidence.scales[source].axis:
        is_step = np.diff(values[is_known]) != 0
        if np.sum(is_step) < min(_MOST_STEPS, len(is_step) / 3):
            is_kept[:], is_rare[:] = False, False
            is_kept[is_known] = np.append(True, is_step) | np.append(is_step, True)
        elif is_closed and is_complete and len(order) <= MAX_FINE_CODES and source not in kept:
            # A number that fixes another column so roughly is a label, as that of a station is.
            cells = replace(evidence.cells(source), declared=True)
            evidence.set_column(
                source, *evidence.fitter.fit_cells(evidence.scales[source].column.name, cells)
            )
        else:
            return
    elif not is_complete or (len(sources) > 1 and not is_closed):
        return
    # A label that never had the target beside it takes the commonest.
    values[~is_known] = values[is_known][np.argmax(sizes[order][is_known])]
    keys = np.array([evidence.positions(j)[found.rows[order]] for j in sources])
    labels = () if len(sources) > 1 else getattr(evidence.scales[source].column, "values", ())
    if len(order) < len(labels):  # a census knows more labels than its sample
        at = pd.Index(keys[0]).get_indexer(every := np.arange(len(labels), dtype=float))
        keys, values = every[None], values[np.where(at < 0, np.argmax(sizes[order]), at)]
        is_kept, is_rare, order = np.ones(len(at), bool), is_rare[at] & (at >= 0), order[at]
    kept.update((*sources, target))
    rare_shares = (is_rare * sizes[order] / sizes.sum())[is_kept]
    entries = {"keys": keys[:, is_kept], "values": values[is_kept], "rare_shares": rare_shares}
    evidence.add(Lookup, target, sources, found.exceptions, sizes.sum(), **entries)


def _candidates(
    screen: np.ndarray, scales: list[Scale]
) -> tuple[list[tuple[int, int]], list[tuple[int, int, int]]]:
    by_row, is_narrow = np.ascontiguousarray(screen.T), len(scales) <= 3
    usual = _clashes(by_row[1:_MANY_PAIRS], by_row[:-1][: _MANY_PAIRS - 1]).mean(axis=0)
    # A circuit learns best what hangs on a few small numbers, so only some of those are tried.
    small = np.flatnonzero([bool(scale.quantity and not scale.axis) for scale in scales])
    is_source = usual > 0
    is_source[small[np.argsort(-usual[small], kind="stable")[MAX_SMALL_SOURCES:]]] = False
    pairs = dict(_agreeing_rows(screen, is_source))
    # Labels name things, and flags seldom do. A pair needs both of its columns to vary.
    ranks = {a: (scales[a].column.kind == "binary", bool(scales[a].quantity)) for a in pairs}
    ranked = sorted((a for a in pairs if usual[a] > _VARIED), key=lambda a: (ranks[a], -usual[a]))
    paired = np.sort(np.array(ranked[:MAX_PAIRED_COLUMNS], np.intp))
    singles, doubles = list[tuple[int, int]](), dict[tuple[int, int, int], bool]()
    for a, rows in pairs.items():
        is_paired = a in ranked[:MAX_PAIRED_COLUMNS]
        one, other = by_row[rows[:, : _MANY_PAIRS if is_paired else _FEW_PAIRS]]
        clashes = _clashes(one, other)
        # Rows that repeat as a whole would fix all their columns, and so be copied.
        if scales[a].axis and not (is_narrow or clashes.any()):
            continue
        is_open = clashes.sum(axis=0, dtype=np.int16) <= 1 + int(_CLASHING_PAIRS * len(one))
        is_open &= usual * rows.shape[1] >= _EXPECTED_CLASHES
        is_open[a] = False
        if len(targets := np.flatnonzero(is_open)):
            n_clashes = _clashes(*by_row[:, targets][rows]).sum(axis=0, dtype=np.int16)
            is_rare = _is_rare(n_clashes, rows.shape[1], rows.shape[1] * usual[targets])
            singles += [(a, b) for b in targets[is_rare].tolist()]
        if is_paired:
            agree = (one[:, paired] == other[:, paired]) & (one[:, paired] >= 0)
            agree = (agree & (clashes.any(axis=1, keepdims=True) | is_narrow)).T.astype(np.float32)
            counts, clashes = agree.sum(axis=1)[:, None], clashes.astype(np.float32)
            is_rare = _is_rare(agree @ clashes, counts, counts * clashes.mean(axis=0))
            for at, c in np.argwhere(is_rare).tolist():
                if (b := int(paired[at])) != c:
                    doubles[min(a, b), max(a, b), c] = True
    alone = set(singles)
    return singles, [(a, b, c) for a, b, c in doubles if not {(a, c), (b, c)} & alone]


def _clashes(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where two cells differ, and neither is missing."""
    return (one != other) & ((one | other) >= 0)


def _is_rare(clashes: np.ndarray, pairs: Any, expected: np.ndarray) -> np.ndarray:
    return (clashes <= _CLASHING_PAIRS * pairs) & (expected >= _EXPECTED_CLASHES + 10 * clashes)


def _agreeing_rows(screen: np.ndarray, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each column that repeats values, the (2, pairs) rows that agree, in random order."""
    for a in np.flatnonzero(wanted).tolist():
        values = screen[a, order := screen[a].argsort(kind="stable")]
        agree = ((values[1:] == values[:-1]) & (values[1:] >= 0)).nonzero()[0]
        if len(agree) >= _FEW_PAIRS // 2:
            partners = np.zeros(len(order), np.intp)
            partners[order[agree]] = order[agree + 1]
            rows = partners.nonzero()[0]
            yield a, np.array([rows, partners[rows]])


class _Checker:
    """Checks candidates on the screen, and then on every row."""

    def __init__(self, evidence: RuleEvidence) -> None:
        self.evidence, self._indexes = evidence, dict[int, np.ndarray]()
        self.screen = np.array([pd.factorize(column)[0] for column in evidence.screen], np.int16)

    def index(self, j: int) -> np.ndarray:
        """A number for each cell's value; -1 where it is missing."""
        if j not in self._indexes:
            self._indexes[j] = pd.factorize(self.evidence.positions(j))[0]
        return self._indexes[j]

    def variety(self, j: int) -> int:
        return int(self.screen[j].max())

    def __call__(self, *columns: int) -> _Found | None:
        if not _implied(list(self.screen[list(columns)].astype(np.intp)), _CLASHING_PAIRS / 2):
            return None
        if not (result := _implied(indexes := list(map(self.index, columns)), _EXCEPTIONS)):
            return None
        (groups, implied, exceptions), target = result, indexes[-1]
        is_asked = (groups >= 0) & (target >= 0)
        agrees = is_asked & (target == implied[groups])
        if self.evidence.failures(is_asked & ~agrees) > 2 * may_fail_in(agrees.sum(), _EXCEPTIONS):
            return None
        if is_asked.sum() < _WITH_SOURCES * np.sum(target >= 0):
            return None
        is_public = all(map(self.evidence.is_public, columns[:-1]))
        is_counted = agrees & (is_public or self.evidence.counts(*columns))
        counts = np.bincount(groups[is_counted], minlength=len(implied))
        # A table with an entry for most rows would be a copy of them, and would miss new rows.
        if (counts - 1).clip(0).sum() < len(implied) or len(implied) > MAX_ENTRIES:
            return None
        rows = np.empty(len(implied) + 1, np.intp)
        rows[groups], rows[groups[agrees]] = np.arange(len(groups)), np.flatnonzero(agrees)
        rows = rows[:-1]
        # Each source of two must add to what the other tells.
        rivals = [index[rows] for index in indexes[:-1]] if len(columns) > 2 else [0 * rows]
        surprise = min(_surprise(rival, implied, counts) for rival in rivals)
        if surprise < NATS * (len(columns) - 1) + _NATS_PER_EXCEPTION * exceptions:
            return None
        is_mutual = len(np.unique(implied[implied >= 0])) == len(implied)
        return _Found(rows, groups, exceptions, is_mutual)


def _implied(indexes: list[np.ndarray], share: float) -> tuple[np.ndarray, np.ndarray, int] | None:
    """Each row's group of sources, each group's usual target, and the number of exceptions.

    Missing values are -1. The result is None if over this share of the repeats are exceptions.
    """
    groups, target = indexes[0], indexes[-1]
    if len(indexes) > 2:
        is_known, joint = (groups >= 0) & (indexes[1] >= 0), groups * len(target) + indexes[1]
        groups = np.full(len(target), -1)
        groups[is_known] = pd.factorize(joint[is_known])[0]
    implied, is_known = np.full(groups.max() + 1, -1), (groups >= 0) & (target >= 0)
    owners, target = groups[is_known], target[is_known]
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
    return (groups, implied, int(exceptions)) if exceptions <= may_fail_in(repeats, share) else None


def _surprise(rival: np.ndarray, implied: np.ndarray, counts: np.ndarray) -> float:
    """The nats against each group's repeats agreeing, if the target depended on `rival` alone."""
    rival, implied, counts = rival[counts > 0], implied[counts > 0], counts[counts > 0]
    cells = pd.factorize(rival * (implied.max() + 1) + implied)[0]
    others = (np.bincount(rival, counts)[rival] - 1).clip(1)
    shares = (np.bincount(cells, counts)[cells] - 1) / others
    return float(-(counts - 1) @ np.log(shares.clip(1e-300)))
