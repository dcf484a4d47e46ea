"""What the rest of a row says of one of its cells: its posterior, mean and quantiles."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from xpc.circuit.leaves.functions import Functions
from xpc.errors import InputError, warn
from xpc.inference.posterior import map_expectations, posteriors
from xpc.inference.quantiles import Ladder, check_levels
from xpc.io.values import as_objects
from xpc.model.cases import CASES, Cases, open_rows
from xpc.model.table_model import TableModel, require_possible_rows
from xpc.schema.numeric import NumericColumn

DEFAULT_QUANTILES = (0.05, 0.5, 0.95)
_CASES_FOR_QUANTILES = 8 * CASES


class Question(NamedTuple):
    """What to ask of a learned variable."""

    values: np.ndarray | None  # (fine codes, functions); None asks for their posterior
    read: Callable[[np.ndarray], np.ndarray] = np.asarray  # makes the answer of the expectations


def ask_circuit(
    model: TableModel, cells: np.ndarray, questions: Mapping[int, Question]
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """By variable, the answer for each row; and scores that are -inf for an impossible row."""
    at, circuit = model.rules.circuit_column, model.circuit
    asked = {at[j]: Functions(circuit.nesting(at[j]), q.values) for j, q in questions.items()}

    def answer(_: slice, found: dict[int, np.ndarray], scores: np.ndarray) -> list[np.ndarray]:
        return [*(question.read(found[at[j]]) for j, question in questions.items()), scores]

    parts = map_expectations(circuit, model.pack(cells).rows, asked, answer, model.workers)
    *answers, scores = map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(questions, answers, strict=True)), scores


def _expectations(
    model: TableModel, cells: np.ndarray, columns: list[int], are_means: bool = False
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """By column, each row's posterior over its categories, or else the mean of its `fill_terms`."""
    rules, found, scores = model.rules, dict[int, np.ndarray](), np.zeros(cells.shape[1])
    learned = {j: _question(model, j, are_means) for j in columns if j not in rules.computing}
    computed = [j for j in columns if j in rules.computing]
    for cases in open_rows(
        model, cells, computed, model.binding_constraints, present=columns[:1] * (len(columns) == 1)
    ):
        rows, answers = cases.rows[cases.starts], dict[int, np.ndarray]()
        scores[rows] = cases.log_totals()
        if learned:
            answers, possible = ask_circuit(model, cases.cells, learned)
            scores[rows] += np.maximum.reduceat(possible, cases.starts)
        for j in columns:
            by_case = _answer_of_known(model, j, cases.cells[j], answers.get(j), are_means)
            by_row = found.setdefault(j, np.empty((len(scores), by_case.shape[1])))
            by_row[rows] = cases.means(by_case)
    return found, scores


def _question(model: TableModel, j: int, is_mean: bool) -> Question:
    column: Any = model.rules.columns[j].fine if model.circuit.leaves else model.rules.columns[j]
    if is_mean:
        return Question(column.fill_functions)
    nesting = model.circuit.nesting(model.rules.circuit_column[j])
    if nesting.steps:
        return Question(Functions.of_codes(nesting).values)
    return Question(None, column.expand)


def _answer_of_known(
    model: TableModel, j: int, positions: np.ndarray, answers: np.ndarray | None, is_mean: bool
) -> np.ndarray:
    """The answers, with those of known cells set. A computed cell may be an exception."""
    column: Any = model.rules.columns[j]
    rows, equation = np.flatnonzero(~np.isnan(positions)), model.rules.computing.get(j)
    if equation:
        marginal = equation.marginal
        usual = marginal @ column.fill_functions if is_mean else column.expand(marginal[None])[0]
        answers = np.tile(usual, (len(positions), 1))
    assert answers is not None
    if is_mean:
        answers[rows] = column.fill_terms(positions[rows])
        return answers
    exceptions = equation.exceptions if equation else 0
    answers[rows] *= exceptions
    answers[rows, column.categories_at(positions[rows])] += 1 - exceptions
    return answers


def marginals(model: TableModel, X: Any) -> dict[Any, np.ndarray]:
    """For each column, the (rows, categories) posterior given each row's observed cells."""
    names, computed = model.schema.names, model.rules.computing
    if model.is_bits:
        found, scores = posteriors(model.circuit, model.encode(X).rows, model.workers)
        require_possible_rows(scores)
        return dict(zip(names, found.reshape(-1, 2, len(scores)).swapaxes(1, 2), strict=True))
    cells, columns = model.read(X).positions, range(len(names))
    shares, scores = _expectations(model, cells.copy(), [j for j in columns if j not in computed])
    require_possible_rows(scores)
    for j in computed.keys() & columns:
        is_given = ~np.isnan(cells[j])
        shares |= _expectations(model, cells.copy(), [j])[0]
        shares[j][is_given] = shares[j][is_given].round()
    return {name: shares[j] for j, name in enumerate(names)}


def probabilities(model: TableModel, X: Any, j: int) -> np.ndarray:
    """The posterior of a column, whatever X holds there. An impossible row gets NaN."""
    found, scores = _expectations(model, model.read(X, j).positions, [j])
    if len(impossible := np.flatnonzero(scores == -np.inf)):
        message = f"{len(impossible):,} rows are impossible, the first at {impossible[0]}"
        warn(f"{message}; their posteriors are NaN", stacklevel=3)
        found[j][impossible] = np.nan
    return found[j]


def _summary(model: TableModel, X: Any, j: int) -> np.ndarray:
    """For each row, the mean `fill_terms` of a numeric column, or the posterior of labels."""
    is_numeric = isinstance(model.schema.column(j), NumericColumn)
    found, scores = _expectations(model, model.read(X, j).positions, [j], is_numeric)
    require_possible_rows(scores)
    return found[j]


def means(model: TableModel, X: Any, j: int) -> np.ndarray:
    """The mean of a column of numbers given each row, whatever X holds there."""
    column: Any = model.schema.column(j)
    found = _summary(model, X, j)
    if isinstance(column, NumericColumn):
        return column.numbers_at(column.mean_of(found))
    return found @ column.values


def predict(model: TableModel, X: Any, j: int) -> tuple[np.ndarray, np.ndarray | None]:
    """A column's fill; for labels, the likeliest with its probability."""
    column, found = model.schema.column(j), _summary(model, X, j)
    if isinstance(column, NumericColumn):
        return _values(model, j, column.likeliest_or_mean(found, j in model.rules.computing)), None
    return column.categories()[found.argmax(axis=1)], found.max(axis=1).round(6)


def quantiles(model: TableModel, X: Any, j: int, levels: Any) -> np.ndarray:
    """The (rows, levels) values of a column given each row, whatever X holds there."""
    rules, levels, cells = model.rules, check_levels(levels), model.read(X, j).positions
    if not (column := model.schema.fine.column(j)).is_ordered:
        raise InputError(
            f"Column {column.name!r} holds labels without an order, so it has no quantiles."
        )
    found, is_open = np.empty((cells.shape[1], len(levels))), np.ones(cells.shape[1], bool)
    binding = model.binding_constraints
    if j not in rules.computing:
        ladder, fixed = Ladder(column), cells.copy()
        question = Question(None, lambda shares: ladder.quantiles(ladder.below(shares), levels))
        closed = next(open_rows(model, fixed, (), binding, present=[j], only_closed=True))
        answers, scores = ask_circuit(model, fixed, {j: question})
        require_possible_rows(scores)
        found, is_open[closed.rows] = answers[j], ~np.isnan(closed.cells[j])
    rows, near = np.flatnonzero(is_open), [c for c in rules.orders if j in c.variables]
    for cases in open_rows(
        model, cells[:, rows], [j], binding, _CASES_FOR_QUANTILES, masks=near, present=[j]
    ):
        found[rows[cases.rows[cases.starts]]] = _weighted_quantiles(model, cases, j, levels)
    for order in near:  # also those that do not bind, and beyond the range seen
        for level in found.T:
            ends = {v: cells[v] for v in order.variables} | {j: level}
            nearest = order.nearest_allowed(j, ends, rules.scales)
            np.copyto(level, nearest, where=order.breaks(ends, rules.scales) & ~np.isnan(nearest))
    return _values(model, j, found.ravel()).reshape(found.shape)


def _weighted_quantiles(model: TableModel, cases: Cases, j: int, levels: np.ndarray) -> np.ndarray:
    cases = cases.take(np.lexsort((cases.cells[j], cases.rows)))
    below, starts = np.cumsum(cases.weights()), cases.starts
    wanted = np.append(0, below)[starts, None] + levels.clip(1e-4, 1 - 1e-4) - 1e-9
    found = cases.cells[j][np.searchsorted(below, wanted).clip(max=len(below) - 1)]
    return np.where(np.isnan(found), model.rules.usual_position(j), found)


def _values(model: TableModel, j: int, positions: np.ndarray) -> np.ndarray:
    column = model.schema.column(j)
    values = column.values_at(positions)
    return as_objects(values, column.zone) if column.zone else values
