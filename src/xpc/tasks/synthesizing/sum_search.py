"""Finding exact linear relations.

One QR decomposition of a few rows regresses every column on those before it. Where no more is
left than rounding explains, the coefficients are made whole and checked on every row.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from xpc.tasks.synthesizing.study import LEAST_ROWS, Study
from xpc.tasks.synthesizing.sums import MAX_COEFFICIENT, MAX_TERMS, Sum

MAX_WINDOW = 256  # columns that are searched together
_SPARE_ROWS, _FITTED_ROWS = 30, 300  # beyond one for each column: the least, and the most
_MOST_TRIALS = 200
_RIDGE, _EXACT = 1e-11, 1e-6  # relative to a column's spread
_LOOSEST = 0.1  # rounding that is larger, relative to a term's spread, is a mere correlation
_STANDARD_ERRORS, _LARGEST_LEAST_COEFFICIENT = 5, 12
_LEAST_VARIED_ROWS = 20  # of each term: columns that are nearly constant agree by chance


def find_sums(study: Study) -> list[Sum]:
    """The relations, each with a column that no earlier one has, wherever gaps allow."""
    numbers, found, spent, trials = study.screen_numbers, [], set[int](), _MOST_TRIALS
    for window, rows in _windows(numbers):
        cells = np.array([numbers[j][rows] for j in window])
        cells -= cells.mean(axis=1)[:, None]
        norms, tried = np.linalg.norm(cells, axis=1), set[int]()
        steps = np.array([study.scales[j].step for j in window])
        is_stale = True
        while is_stale and trials > 0:
            own = [at for at, j in enumerate(window) if j not in spent and norms[at] > 1e-100]
            is_stale, columns = False, np.array(window)[own]
            scaled = cells[own] / norms[own, None]
            for last, weights, is_exact in _dependent(scaled, steps[own] / norms[own]):
                if (j := int(columns[last])) in tried or (trials := trials - 1) < 0:
                    continue
                tried.add(j)
                terms = np.flatnonzero(weights)
                rule = _whole(study, columns[terms].tolist(), (weights / norms[own])[terms])
                found += [rule] if rule else []
                if is_stale := bool(rule or is_exact):
                    spent.add(j)
                    break
    return found


def _windows(numbers: dict[int, np.ndarray]) -> Iterator[tuple[list[int], np.ndarray]]:
    """Sets of columns with enough complete rows: those with fewest gaps, then neighbours."""
    seen = {j: ~np.isnan(own) for j, own in numbers.items()}
    counts = {j: np.count_nonzero(own) for j, own in seen.items()}
    columns = [j for j in numbers if counts[j] > _SPARE_ROWS + 2]

    def longest(order: list[int]) -> tuple[list[int], np.ndarray]:
        complete = np.logical_and.accumulate([seen[j] for j in order[:MAX_WINDOW]])
        size = np.count_nonzero(complete.sum(axis=1) > np.arange(len(complete)) + _SPARE_ROWS)
        return sorted(order[:size]), np.flatnonzero(complete[size - 1])[: size + _FITTED_ROWS]

    if len(columns) < 2:
        return
    yield (window := longest(sorted(columns, key=lambda j: -counts[j])))
    while len(window[0]) < len(columns):
        yield (window := longest(columns))
        if len(window[0]) < len(columns):
            columns, window = columns[-(-len(window[0]) // 2) :], ([], window[1])


def _dependent(cells: np.ndarray, steps: np.ndarray) -> Iterator[tuple[int, np.ndarray, bool]]:
    """Each line that follows from earlier ones, the weights that cancel, and whether exactly."""
    count, rows = cells.shape
    if count < 2:
        return
    upper = np.linalg.qr(np.vstack([cells.T, _RIDGE * np.eye(count)]), "r")
    inverse, left = lapack.dtrtri(upper)[0], np.abs(np.diag(upper))
    weights, noise = inverse * np.diag(upper), left / np.sqrt(rows - 1 - np.arange(count))
    rounding = np.sqrt(((weights * steps[:, None]) ** 2).sum(axis=0)) / 2
    for last in np.flatnonzero((left < _LOOSEST) & ((noise < rounding) | (left < _EXACT))).tolist():
        errors = noise[last] * np.linalg.norm(inverse[:last, :last], axis=1)
        sizes = np.abs(weights[:last, last])
        terms = np.flatnonzero(sizes > _STANDARD_ERRORS * errors + _EXACT / 100)
        if 0 < len(terms) < MAX_TERMS:
            own = np.zeros(count)
            own[terms], own[last] = np.linalg.lstsq(cells[terms].T, cells[last])[0], -1
            yield last, own, bool(left[last] < _EXACT)


def _whole(study: Study, columns: list[int], weights: np.ndarray) -> Sum | None:
    """The rule with whole coefficients near these proportions, if one holds in every row."""
    some = np.array([study.screen_numbers[j] for j in columns])
    for least in range(1, _LARGEST_LEAST_COEFFICIENT + 1):
        exact = weights * (least / np.abs(weights).min())
        coefficients = np.rint(exact)
        if np.abs(coefficients).max() > MAX_COEFFICIENT:
            break
        if np.abs(exact / coefficients - 1).max() < 0.02 and _fit(
            study, columns, coefficients, some
        ):
            cells = np.array([study.numbers(j) for j in columns])
            cells = cells[:, ~np.isnan(cells).any(axis=0) & study.is_evidence(*columns)]
            varied = (cells != np.median(cells[:, :1001], axis=1)[:, None]).sum(axis=1)
            is_borne_out = cells.shape[1] >= LEAST_ROWS and varied.min() >= _LEAST_VARIED_ROWS
            return _fit(study, columns, coefficients, cells) if is_borne_out else None
    return None


def _fit(
    study: Study, columns: list[int], coefficients: np.ndarray, cells: np.ndarray
) -> Sum | None:
    scales, sizes = [study.scales[j] for j in columns], np.abs(coefficients)
    totals = coefficients @ cells
    is_seen = ~np.isnan(totals)
    low, high = totals[is_seen].min(), totals[is_seen].max()
    steps = np.array([scale.step for scale in scales])
    error = 2 * float(sizes @ [scale.error for scale in scales])
    # A multiple of a whole number is no rounded figure, unless it counts minutes or days.
    has_time = any(scale.is_time for scale in scales)
    rounding = float(np.where((steps < 1) | has_time, sizes, 1) @ steps) / 2
    tolerance = error + (rounding if high - low > 2 * error else 0)
    if high - low > 2 * tolerance:
        return None
    spreads = cells[:, is_seen].std(axis=1) * sizes
    if totals[is_seen].std() > _LOOSEST * spreads.min():
        return None
    middle = float(low / 2 + high / 2)
    guesses = (0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 18)))
    constant = next((c for c in guesses if max(high - c, c - low) <= tolerance), middle)
    # Computing the widest term distorts least. A coarse one can only be computed if it is rounded.
    steps *= sizes
    is_coarse = steps > max(2 * tolerance, steps.min() * 1.001)
    width = (spreads / (0.9 * spreads[~is_coarse].max())).clip(max=1)
    order = np.lexsort((-np.array(columns), -steps, -width, is_coarse))
    return Sum(
        tuple(np.array(columns)[order].tolist()),
        tuple(coefficients[order].astype(int).tolist()),
        constant,
        tolerance,
        max(0.0, float(min(high - constant, constant - low))),
    )
