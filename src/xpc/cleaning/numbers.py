"""Slips in a column of numbers or times: a power of ten, a sign, a sentinel, a stray word."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from xpc.cleaning.company import Company
from xpc.cleaning.readings import Kind, Readings, log_width
from xpc.io.values import Factorised, parse
from xpc.rules.scales import Scale
from xpc.schema.axis import Axis
from xpc.schema.grid import Grid
from xpc.schema.strays import split_words

# What a slip multiplies a number by, its kind, and its share of that kind.
_FACTORS = np.array([10, 100, 1000, 0.1, 0.01, 0.001, -1])
_KINDS = [Kind.UNIT] * 6 + [Kind.SIGN]
_SHARES = np.array([0.27] * 3 + [0.06] * 3 + [1])
_SENTINELS = np.array([-1, -9, *(sign * (10**k - 1) for k in range(2, 11) for sign in (1, -1))])
_SENTINEL_SHARE, _CODE_SHARE, _CODE_NATS = 0.25, 0.05, 5.0  # a commoner one is the table's own code
_FIRST_RATE, _NEARBY, _SUSPECT = 0.01, 1.25, 0.12  # for the first screen
_WILD_RANGES = 10  # a number so far out is not learned from at first
_WILD_NATS = 20.0  # the logarithms over which wild numbers spread
_FAR_ODDS = 100.0  # beyond the range seen, the model knows less, and more numbers are odd but right
_OFF_GRID, _WORD_NATS = 5.0, 14.0  # the surprise of further decimals, and of any one word
_LOOKS_LIKE = {"O": "0", "o": "0", "l": "1", "I": "1"}
_ONE_STRAY = re.compile(r"[$€£¥]?([-\d.]*)([^\d.<>%-])([\d.]*)%?").fullmatch


def first_guess(at: int, cells: Factorised, company: Company) -> Factorised:
    """The cells without all that may be slips, so that a first model does not learn those."""
    values, counts = cells.distinct, cells.counts(None)
    if values.dtype.kind == "b" or len(values) < 2:
        return cells
    order = np.argsort(values)
    x = np.empty(len(values))
    x[order] = Axis.fit(values[order], cells.zone).positions(values[order])
    outer = max(0.02, min(0.25, 2 / counts.sum()))
    low, high = np.quantile(x, [outer, 1 - outer], weights=counts, method="inverted_cdf")
    is_suspect = (high > low) & (np.abs(x - x.clip(low, high)) > _WILD_RANGES * (high - low))
    if values.dtype.kind not in "Mm":
        is_suspect |= _like_other_units(values.astype(float), counts)
        for k in np.flatnonzero(np.isin(values, _SENTINELS)).tolist():
            rows = np.flatnonzero(cells.index == k)
            around = counts[np.abs(x - x[k]) <= abs(x[k]) * (_NEARBY - 1)].sum() - counts[k]
            is_ordinary = abs(x[k]) < 100 and (2 * around >= counts[k] or low < x[k] < high)
            others = company.profile(np.flatnonzero(cells.index != k))
            evidence = company.evidence(at, rows, [others])[0]
            is_suspect[k] = evidence < _CODE_NATS and not is_ordinary
    is_suspect &= counts <= max(1, _CODE_SHARE * counts.sum())
    return replace(cells, index=np.where(cells.spread(is_suspect, False), -1, cells.index))


def _like_other_units(x: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A mask of the numbers whose neighbours are about as few as slips alone would bring."""
    order = np.argsort(x)
    grid = Grid.of(x[np.abs(x) >= np.median(np.abs(x))])

    def nearby(centres: np.ndarray, weights: np.ndarray) -> np.ndarray:
        below, ends = np.append(0, np.cumsum(weights[order])), centres * [[1 / _NEARBY], [_NEARBY]]
        return np.abs(np.diff(below[np.searchsorted(x[order], ends)], axis=0)[0])

    shares = np.zeros(len(x))
    for factor, share in zip(_FACTORS, _SHARES, strict=True):
        steps = grid.steps(x / factor) if grid else 0 * x
        is_able = (steps == np.rint(steps)) & (x != 0)
        expected = _FIRST_RATE * min(share, 0.3) * nearby(x / factor, counts) * is_able
        shares += expected / (np.maximum(nearby(x, counts * is_able) - 1, expected) + 0.1)
    return shares > _SUSPECT


def readings(cells: Factorised, scale: Scale, shares: np.ndarray, rows: int) -> Readings:
    """Of any cells of a column, whose codes had these shares of so many rows."""
    found, column = Readings.blank(len(cells.distinct)), scale.column
    values, is_word = split_words(replace(cells, index=np.arange(len(cells.distinct))))
    if len(values.distinct):
        found.positions[:-1] = values.spread(column.positions(values), np.nan)
    is_known = ~np.isnan(found.positions)
    found.log_widths[:], width = log_width(scale), np.exp(log_width(scale) - scale.log_width)
    usual = np.full(len(is_known), -np.inf)
    codes, within = column.encode(found.positions[is_known])
    usual[is_known] = np.log(shares[codes]) + within + found.log_widths[is_known]
    if scale.axis:
        least, most = column.bins.usual
        usual += np.log(_FAR_ODDS) * ((found.positions < least) | (found.positions > most))
        found.blind_logs[is_known, Kind.WILD] = _wild(found.positions[is_known], least, most, width)
    if scale.quantity and not scale.is_time and values.distinct.dtype.kind in "iuf":
        numbers = np.append(values.spread(values.distinct.astype(float), np.nan), np.nan)
        is_between = _positions(scale, numbers) != found.positions
        found.log_widths[is_between] -= _OFF_GRID
        usual -= _OFF_GRID * is_between
        if not scale.axis:  # which does not know its new values
            least, most = np.sort(column.values)[[0, -1]].astype(float)
            is_new = ~is_known & ~np.isnan(numbers)
            spans = np.abs(numbers - numbers.clip(least, most)) / (most - least + 1)
            usual[is_new] = (np.log(_FAR_ODDS * 10 / rows) - 3 * np.log1p(3 * spans))[is_new]
            found.blind_logs[is_new, Kind.WILD] = _wild(numbers[is_new], least, most, 1)
        _add_slips(found, scale, numbers)
    found.blind_logs[:, Kind.ODD] = found.blind_logs[:, Kind.RULE] = usual
    for at in np.flatnonzero(is_word).tolist():
        _add_word(found.take(slice(at, at + 1)), str(cells.distinct[at]), scale)
    return found


def _wild(x: np.ndarray, least: float, most: float, width: float) -> np.ndarray:
    return np.log(width / _WILD_NATS) - np.log(np.abs(x - least) + most - least + width)


def _positions(scale: Scale, numbers: np.ndarray) -> np.ndarray:
    """NaN for the numbers that lie between the column's values."""
    positions = scale.positions(numbers)
    exact = scale.axis.grid.numbers(positions) if scale.axis else scale.numbers(positions)
    return np.where(np.isclose(exact, numbers, 1e-7, 0), positions, np.nan)


def _add_slips(found: Readings, scale: Scale, numbers: np.ndarray) -> None:
    count, (least, most) = len(_FACTORS), scale.ends
    with np.errstate(over="ignore"):
        positions = np.array([_positions(scale, numbers / factor) for factor in _FACTORS]).T
    is_near = np.abs(positions - positions.clip(least, most)) <= (most - least) / 4
    # A small or negative number among others like it is no sign of a slip.
    is_outside = ~((found.positions >= least) & (found.positions <= most))
    is_near[:, _FACTORS < 1] &= (is_outside | np.isnan(_positions(scale, numbers)))[:, None]
    is_near[:, _FACTORS < 0] &= scale.numbers(scale.ends)[0] * scale.numbers(scale.ends)[1] >= 0
    found.candidates[:, :count] = np.where(is_near & (numbers != 0)[:, None], positions, np.nan)
    stretch = np.abs(_FACTORS) if scale.axis and not scale.axis.whole else 1
    found.logs[:, :count] = np.log(_SHARES / stretch) + log_width(scale)
    found.kinds[:, :count] = _KINDS
    is_sentinel = np.isin(numbers, _SENTINELS) & (is_outside | (np.abs(numbers) > 100))
    found.blind_logs[is_sentinel, Kind.SENTINEL] = np.log(_SENTINEL_SHARE)
    found.positions[is_sentinel & is_outside] = np.nan  # which saves judging its row twice


def _add_word(found: Any, word: str, scale: Scale) -> None:
    """One stray character among digits may stand for any digit, or for none."""
    found.doubts[:], found.blind_logs[:, Kind.WORD] = 1, -_WORD_NATS
    parts = _ONE_STRAY(word)
    if not (parts and (parts[1] or parts[3]) and scale.quantity) or scale.is_time:
        return
    digits = ["", *map(str, range(10))]
    numbers = [parse(parts[1] + digit + parts[3]) for digit in digits]
    known = np.array([n if type(n) in (int, float) else np.nan for n in numbers])
    found.candidates[0], found.kinds[:] = _positions(scale, known), Kind.TYPO
    is_alike = [_LOOKS_LIKE.get(parts[2]) == digit for digit in digits]
    found.logs[0] = np.where(is_alike, -1, -6) + log_width(scale)
