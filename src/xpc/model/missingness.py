"""Where a table has missing values: for each column, their chance given other columns.

A column's state is 0 where it is missing, or else one more than its code. Identifiers come after
the modelled columns, and have one code.
"""

from collections.abc import Mapping

import numpy as np

from xpc._runtime.parallel import one_blas_thread
from xpc.io.containers import Table
from xpc.kernels.rows.packing import Rows
from xpc.model.conditional import Conditional
from xpc.schema.schema import Schema

# The cells that all searches together may read, and the limits of one search.
_SEARCHED_CELLS, _FEWEST_ROWS, _MOST_ROWS = 1_000_000, 200, 3000
_TALLIED_CELLS, _MOST_TALLIED_ROWS = 5_000_000, 50_000
_MOST_PAIRS, _FEWEST_CANDIDATES = 10_000, 16
_SCREENED_ROWS, _MOST_SCREENED, _LEAST_MISSING, _STANDARD_ERRORS = 600, 2000, 25, 4.5


def state_counts(schema: Schema) -> np.ndarray:
    return np.append(schema.cardinalities + 1, np.full(len(schema.identifiers), 2))


def learn_missingness(
    schema: Schema, table: Table, rows: Rows, weights: np.ndarray | None
) -> dict[int, Conditional]:
    """From a table and its codes."""
    has_values = [table.factorised(at).index >= 0 for at in schema.identifiers]
    if rows.missing is None and np.all(has_values):
        return {}
    used = np.arange(len(rows)) if weights is None else np.flatnonzero(weights)
    if len(used) > (most := min(_MOST_TALLIED_ROWS, _TALLIED_CELLS // len(schema.names))):
        used = np.random.default_rng(0).choice(used, most, replace=False)
    states = np.vstack(
        [rows.coarse().take(used).codes().T + 1, *(mask[used] for mask in has_values)]
    )
    return learn_from_states(
        states, state_counts(schema), np.ones(len(used)) if weights is None else weights[used]
    )


def draw_missing(
    missingness: Mapping[int, Conditional],
    schema: Schema,
    cells: np.ndarray,
    is_kept: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A (columns and identifiers, rows) mask of the cells to leave empty. Unknown ones are."""
    width, count = len(schema.names), cells.shape[1]
    is_missing = np.vstack(
        [np.isnan(cells[:width]), np.zeros((len(schema.identifiers), count), bool)]
    )

    def states(j: int) -> np.ndarray:
        return ~is_missing[j] * (schema.column(j).codes_at(cells[j]) + 1 if j < width else 1)

    for j, conditional in missingness.items():
        is_missing[j] |= (conditional.draw(states, count, rng) > 0) & (j >= width or ~is_kept[j])
    return is_missing


def learn_from_states(
    states: np.ndarray, sizes: np.ndarray, weights: np.ndarray
) -> dict[int, Conditional]:
    """By column, ordered so that each depends only on the missing values of earlier ones."""
    incomplete = np.flatnonzero(states.min(axis=1) == 0).tolist()
    width = min(len(states), max(_MOST_PAIRS // max(len(incomplete), 1), _FEWEST_CANDIDATES))
    cells = min(_SEARCHED_CELLS, max(states.size // 2, _SEARCHED_CELLS // 20))
    half = np.clip(cells // max(len(incomplete) * width, 1), _FEWEST_ROWS, _MOST_ROWS) // 2
    is_open, found = np.ones(len(states), bool), dict[int, Conditional]()

    def learn(j: int) -> tuple[int, Conditional]:
        is_open[j], is_missing = False, states[j] == 0
        candidates = np.flatnonzero(is_open)
        candidates = candidates[np.argsort(np.abs(candidates - j), kind="stable")[:width]]
        # As many rows with the cell missing as observed, so that rare missing values show.
        sides = np.flatnonzero(is_missing), np.flatnonzero(~is_missing)
        searched = np.concatenate([side[:: 1 + len(side) // half] for side in sides])
        outcomes, scores = is_missing.astype(np.intp), is_missing * 1.0
        return j, Conditional.learn(outcomes, scores, weights, states, sizes, candidates, searched)

    shares = weights / weights.sum()
    for j in _unrelated(states, incomplete) if incomplete and sizes.max() <= 3 else ():
        share = round(float(shares @ (states[j] == 0)), 6)
        found[j] = Conditional((), (), np.array([[1 - share, share]]))
    waiting = set(incomplete) - set(found)
    for first in incomplete:
        # A column waits on this stack for those that it depends on, which may not depend on it.
        stack = [learn(first)] if first in waiting else []
        while stack:
            j, conditional = stack[-1]
            if needed := waiting.intersection(conditional.columns):
                stack.append(learn(min(needed)))
            else:
                found[j], is_open[j] = stack.pop()[1], True
                waiting.remove(j)
    return found


def _unrelated(states: np.ndarray, incomplete: list[int]) -> list[int]:
    """The binary columns whose missing values show no relation. One product tests them all."""
    if len(states) > _MOST_SCREENED:
        return []
    some = states[:, :: -(-states.shape[1] // _SCREENED_ROWS)]
    marks = np.vstack([some == 0, some == 2]).astype(np.float32)
    counts = marks[incomplete].sum(axis=1)
    marks -= marks.mean(axis=1)[:, None]
    marks /= np.linalg.norm(marks, axis=1)[:, None] + 1e-9
    with one_blas_thread():
        correlations = np.abs(marks[incomplete] @ marks.T)
    # A column's missing values are related to its own cells.
    own = np.add.outer(incomplete, [0, len(states)])
    np.put_along_axis(correlations, own, 0, axis=1)
    is_plain = correlations.max(axis=1) * np.sqrt(some.shape[1]) < _STANDARD_ERRORS
    return np.array(incomplete)[is_plain & (counts >= _LEAST_MISSING)].tolist()
