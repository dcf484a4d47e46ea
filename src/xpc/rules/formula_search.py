"""Finding sums and products.

One QR decomposition of a few rows regresses every column on those before it; of their logarithms,
for products. Where no more is left than rounding explains, the relation is fitted on all rows.
A wrong row would hide it, so several sets of rows are tried.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from xpc.rules.equations import MAX_INPUTS
from xpc.rules.evidence import RuleEvidence
from xpc.rules.formula_fit import LOOSEST, add_formula

MAX_WINDOW = 256  # columns that are searched together
_SPARE_ROWS, _FITTED_ROWS = 12, 300  # beyond one for each column: the least, and the most
_SMALL_SETS, _SMALL_SPARE_ROWS = 4, 25
_MOST_TRIALS = 200
_RIDGE, _EXACT = 1e-11, 1e-6  # relative to a column's spread
_STANDARD_ERRORS = 5


def find_formulas(evidence: RuleEvidence) -> None:
    """Add the products, which have less choice of a column to compute, and then the sums."""
    numbers, scales = evidence.screen_numbers(), evidence.scales
    numbers = {j: some for j, some in numbers.items() if not len(scales[j].column.sentinels)}
    logs, relative_steps = {}, {}
    for j, some in numbers.items():
        if not scales[j].is_time and np.mean(some > 0) > np.mean(~np.isnan(some)) / 2:
            logs[j] = np.log(np.where(some > 0, some, np.nan))
            relative_steps[j] = np.sqrt(np.mean((scales[j].step / some[some > 0]).clip(max=1) ** 2))
    _search(evidence, logs, relative_steps, True, set())
    # Exact sums come first: the hour of 1357 is a rounded hundredth, but that hides the minutes.
    _search(evidence, numbers, {j: scales[j].error for j in numbers}, False, sums := set[int]())
    _search(evidence, numbers, {j: scales[j].step for j in numbers}, False, sums)


def _search(
    evidence: RuleEvidence,
    numbers: dict[int, np.ndarray],
    steps: dict[int, float],
    is_product: bool,
    spent: set[int],
) -> None:
    """`spent` are the columns that follow from others, which would only be found again."""
    tried = set[tuple[int, ...]]()
    for window, complete in _windows(numbers):
        size = len(window) + _SMALL_SPARE_ROWS
        small = [complete[at * size : (at + 1) * size] for at in range(_SMALL_SETS)]
        for rows in [complete[: len(window) + _FITTED_ROWS], *(s for s in small if len(s) == size)]:
            cells = np.array([numbers[j][rows] for j in window])
            cells -= cells.mean(axis=1)[:, None]
            norms, is_stale = np.linalg.norm(cells, axis=1), True
            varies = norms > 1e-9 * np.array([steps[j] for j in window])
            while is_stale and len(tried) < _MOST_TRIALS:
                kept = [at for at, j in enumerate(window) if j not in spent and varies[at]]
                is_stale, columns = False, np.array(window)[kept]
                rounding = np.array([steps[j] for j in columns]) / norms[kept]
                for last, weights, is_exact in _dependent(
                    cells[kept] / norms[kept, None], rounding
                ):
                    terms = np.flatnonzero(weights)
                    names = tuple(columns[terms].tolist())
                    if names in tried or len(tried) >= _MOST_TRIALS:
                        continue
                    tried.add(names)
                    weights = (weights / norms[kept])[terms]
                    target = add_formula(evidence, list(names), weights, is_product)
                    if is_stale := target is not None or (is_exact and len(rows) > size):
                        spent.add(int(columns[last]) if target is None else target)
                        break


def _windows(numbers: dict[int, np.ndarray]) -> Iterator[tuple[list[int], np.ndarray]]:
    """Sets of columns with enough complete rows: the most complete, then neighbours."""
    observed = {j: ~np.isnan(some) for j, some in numbers.items()}
    counts = {j: np.count_nonzero(mask) for j, mask in observed.items()}
    columns = [j for j in numbers if counts[j] > _SPARE_ROWS + 2]

    def longest(order: list[int]) -> tuple[list[int], np.ndarray]:
        complete = np.logical_and.accumulate([observed[j] for j in order[:MAX_WINDOW]])
        # A window needs more rows than columns, and in a long table some more to spare.
        spare = max(_SPARE_ROWS, min(int(counts[order[0]]) // 10, 3 * _SMALL_SPARE_ROWS))
        size = np.count_nonzero(complete.sum(axis=1) > np.arange(len(complete)) + spare)
        return sorted(order[:size]), np.flatnonzero(complete[size - 1])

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
    inverse, left = scipy.linalg.lapack.dtrtri(upper)[0], np.abs(np.diag(upper))
    weights, noise = inverse * np.diag(upper), left / np.sqrt(rows - 1 - np.arange(count))
    rounding = np.sqrt(((weights * steps[:, None]) ** 2).sum(axis=0)) / 2
    for last in np.flatnonzero((left < LOOSEST) & ((noise < rounding) | (left < _EXACT))).tolist():
        errors = noise[last] * np.linalg.norm(inverse[:last, :last], axis=1)
        sizes = np.abs(weights[:last, last])
        terms = np.flatnonzero(sizes > _STANDARD_ERRORS * errors + _EXACT / 100)
        if 0 < len(terms) < MAX_INPUTS:
            found = np.zeros(count)
            found[terms], found[last] = np.linalg.lstsq(cells[terms].T, cells[last])[0], -1
            yield last, found, bool(left[last] < _EXACT)
