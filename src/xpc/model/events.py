"""Questions about a model's distribution: probabilities, summaries and information."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from xpc.circuit.leaves.functions import Functions, Mean
from xpc.circuit.normal_columns import require_same_but_steps
from xpc.errors import InputError, warn
from xpc.inference import information, weighing
from xpc.inference.boxes import EVERYTHING, Box, boxes_of, overlaps
from xpc.model.conditions import Condition, is_single_values
from xpc.model.table_model import DRAWS, TableModel
from xpc.rules.formulas import Formula
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.column import Selection
from xpc.schema.ranges import Ranges

MAX_GROUPS = 2000
_SPARSE = 0.1  # a piece with under this share of its bin's density is as good as empty


class Likely(NamedTuple):
    """The possible boxes of a condition."""

    conditions: list[Condition]
    chances: np.ndarray  # of each, given the condition
    log_mass: float

    def average(self, answer: Callable[[Condition], Any]) -> Any:
        return self.chances @ np.array(list(map(answer, self.conditions)))


def _log_masses(model: TableModel, conditions: list[Condition]) -> np.ndarray:
    if all(condition.is_exact for condition in conditions):  # many boxes share a pass
        return weighing.log_masses(model.circuit, [condition.box for condition in conditions])
    return np.array([condition.log_mass for condition in conditions])


def _log_mass(model: TableModel, boxes: list[Box], present: Iterable[int] = ()) -> float:
    conditions = [Condition.of(model, box, present) for box in boxes]
    return float(scipy.special.logsumexp(_log_masses(model, conditions))) if boxes else -np.inf


def likely_conditions(model: TableModel, boxes: list[Box], present: Iterable[int] = ()) -> Likely:
    """Refuses a condition that is impossible where the columns `present` apply."""
    conditions = [Condition.of(model, box, present) for box in boxes]
    masses = _log_masses(model, conditions)
    weighing.require_possible(log_mass := scipy.special.logsumexp(masses) if boxes else -np.inf)
    possible = np.flatnonzero(masses > -np.inf)
    chances = scipy.special.softmax(masses[possible])
    return Likely([conditions[at] for at in possible], chances, log_mass)


def support(model: TableModel, given: Any) -> float:
    """About how many training rows meet a condition. A single number stands for its bin."""
    if not model.rows:
        raise InputError("this model was not learned from rows, so it has no support to tell")
    return _rows_near(model, model.given(given))


def _rows_near(model: TableModel, boxes: list[Box], log_mass: float | None = None) -> float:
    """`log_mass` is that of the boxes, if it is known."""
    widened = [Box({j: _with_its_bins(s) for j, s in box.selections.items()}) for box in boxes]
    if log_mass is None or widened != boxes:
        log_mass = _log_mass(model, widened)
    return model.rows * math.exp(min(log_mass, 0))


def _with_its_bins(selection: Selection) -> Selection:
    """Single numbers widened to their bins, unless they lie where the rows of those do not."""
    if not (isinstance(selection, Ranges) and is_single_values(selection) and selection.at.any()):
        return selection
    column, points = selection.column, selection.cuts[selection.at]
    bins, whole, sides = column.bins, column.axis.whole, np.array([False, True])
    if points[0] > bins.edges[-1]:
        return Ranges(column, points[:1], np.array([True]), sides)
    if points[-1] < bins.edges[0]:
        return Ranges(column, points[-1:] + whole, np.array([not whole]), ~sides)
    widened = column.select_category(np.flatnonzero(selection.shares(density=True)))
    widths, owners = np.diff(bins.edges), bins.owners[1:-1]
    is_void = np.pad(bins.shares[1:-1] < _SPARSE * widths / np.bincount(owners, widths)[owners], 1)
    voids = Ranges(column, bins.edges, is_void[1:] & whole, is_void)
    return (widened & voids) | selection if (selection & ~voids).is_empty else widened


def _check_support(model: TableModel, boxes: list[Box], log_mass: float | None, level: int) -> None:
    if model.rows and (rows := _rows_near(model, boxes, log_mass)) < 1:
        warn(f"about {rows:.1g} training rows meet the condition, so the answer is a guess", level)


def _supported(model: TableModel, given: Any, present: Sequence[int]) -> tuple[list[Box], Likely]:
    """A condition's boxes, and those possible with `present`. Warns if no row is near."""
    boxes, rules = model.given(given), model.rules
    likely = likely_conditions(model, boxes, present)
    if given is not None:
        # Support is that of the condition alone, which the rules of a column may narrow.
        is_alone = {*rules.applies, *rules.concerned(rules.orders)}.isdisjoint(present)
        _check_support(model, boxes, likely.log_mass if is_alone else None, 5)
    return boxes, likely


def log_probability(model: TableModel, event: Any, given: Any = None) -> float:
    boxes = boxes_of(event, model.schema, model.rules.applies)
    condition, below = model.given(given), 0.0
    if given is not None:
        weighing.require_possible(below := _log_mass(model, condition))
        _check_support(model, condition, below, 4)
    return min(0.0, _log_mass(model, overlaps(condition, boxes)) - below)


def expectation(model: TableModel, column: Any, given: Any = None, by: Any = None) -> Any:
    """The mean of a column where it applies; with `by`, a series."""
    j = model.schema.index(column)
    boxes, likely = _supported(model, given, [j])
    fine: Any = model.schema.fine.column(j)
    means = fine.means()  # which refuses text

    def mean(condition: Condition) -> float:
        if condition.is_exact and (at := model.rules.circuit_column.get(j)) is not None:
            selection = condition.box.selections.get(at)
            asked = Mean(model.circuit.nesting(at), fine.means(selection) if selection else means)
            return np.divide(*weighing.expectations(model.circuit, condition.box, {at: asked})[at])
        cells, weights, _ = condition.weighted([j])
        is_known = ~np.isnan(cells[j])
        return np.average(fine.numbers_at(cells[j, is_known]), weights=weights[is_known])

    if by is None:
        return fine.from_mean(float(likely.average(mean)))
    groups, index = _groups(model, boxes, j, by)
    found = [fine.from_mean(float(group.average(mean))) for group in groups]
    return pd.Series(found, index, name=fine.name)


def distribution(model: TableModel, column: Any, given: Any = None, by: Any = None) -> Any:
    """The probability of each of a column's values or bins where it applies; with `by`, a frame."""
    j = model.schema.index(column)
    boxes, likely = _supported(model, given, [j])
    fine, index = model.schema.fine.column(j), _index(model, j)

    def shares(condition: Condition) -> np.ndarray:
        if not condition.is_exact or (at := model.rules.circuit_column.get(j)) is None:
            cells, weights, _ = condition.weighted([j])
            places = model.schema.column(j).categories_at(cells[j])
            found = np.bincount(places + 1, weights, len(index) + 1)[1:]
            return found / found.sum()
        nesting = model.circuit.nesting(at)
        asked = Functions.of_codes(nesting) if nesting.steps else Functions(nesting)
        found = weighing.expectations(model.circuit, condition.box, {at: asked})[at]
        if not isinstance(fine, CategoricalColumn):
            return found
        # Labels that share a code share its probability, as far as the box allows them.
        within = fine.shares * getattr(condition.box.selections.get(at), "chosen", 1)
        return within * (found / np.maximum(np.bincount(fine.codes, within), 1e-300))[fine.codes]

    if by is None:
        return pd.Series(likely.average(shares), index, name="probability")
    groups, labels = _groups(model, boxes, j, by)
    return pd.DataFrame([group.average(shares) for group in groups], labels, index)


def _index(model: TableModel, j: int) -> pd.Index:
    column = model.schema.column(j)
    return pd.Index(column.categories(), name=column.name, tupleize_cols=False)


def _groups(
    model: TableModel, boxes: list[Box], j: int, by: Any
) -> tuple[Iterator[Likely], pd.Index]:
    """Each group that is possible, and the groups' labels."""
    chosen = [model.schema.index(name) for name in (by if isinstance(by, list | tuple) else [by])]
    indexes = [_index(model, at) for at in chosen]
    if not 0 < len(set(chosen)) == len(chosen) or math.prod(map(len, indexes)) > MAX_GROUPS:
        raise InputError(f"by must name different columns that make 1 to {MAX_GROUPS:,} groups")
    selections = (
        [(at, model.schema.column(at).select_category(value)) for value in range(len(index))]
        for at, index in zip(chosen, indexes, strict=True)
    )
    groups = [overlaps(boxes, [Box(dict(group))]) for group in itertools.product(*selections)]
    masses = [_log_mass(model, group, [j]) for group in groups]
    kept = [at for at, mass in enumerate(masses) if mass > -np.inf]
    guesses = sum(_rows_near(model, groups[at], masses[at]) < 1 for at in kept if model.rows)
    if guesses:
        warn(f"under one training row lies in {guesses:,} of the groups: those are guesses", 4)
    index = indexes[0] if len(indexes) == 1 else pd.MultiIndex.from_product(indexes)
    return (likely_conditions(model, groups[at], [j]) for at in kept), index[kept]


def mutual_information(model: TableModel, a: Any, b: Any, given: Any = None) -> float:
    """Of two columns where both apply, in nats."""
    pair, at = (model.schema.index(a), model.schema.index(b)), model.rules.circuit_column
    if pair[0] == pair[1]:
        raise InputError(f"mutual_information needs two different columns; both are {a!r}")
    conditions, chances, _ = _supported(model, given, pair)[1]
    if all(condition.is_exact for condition in conditions) and at.keys() >= {*pair}:
        boxes = [condition.box for condition in conditions]
        return weighing.mutual_information(model.circuit, boxes, *(at[j] for j in pair))
    joint = np.zeros([len(_index(model, j)) + 1 for j in pair])
    for condition, chance in zip(conditions, chances, strict=True):
        cells, weights, _ = condition.weighted(pair)
        places = tuple(model.schema.column(j).categories_at(cells[j]) for j in pair)
        np.add.at(joint, places, chance * weights)
    return weighing.information_in(joint)


def entropy(model: TableModel) -> float:
    """In nats; differential for continuous columns. A cell counts even where it does not apply."""
    circuit, schema = model.circuit, model.learned
    nats = information.entropy(circuit)
    if not schema.is_binary:
        columns = enumerate(schema.fine.all_columns)
        asked = {at: Functions(circuit.nesting(at), c.entropies()[:, None]) for at, c in columns}
        nats += float(np.sum(list(weighing.expectations(circuit, EVERYTHING, asked).values())))
    if model.binding:
        nats = _restricted(model, nats, lambda cells: -model.circuit_scores(cells))
        nats += math.log(model.kept_share)
    # Scores give a computed cell the density of its step, and a latent variable none.
    scales = model.rules.scales if model.rules.equations else []
    nats -= sum(scale.log_width for scale in scales[len(model.schema.names) :])
    for rule in model.rules.equations:
        nats += scales[rule.target].log_width
        nats += rule.entropy_of_noise(scales) if isinstance(rule, Formula) else 0
    return nats


def kl_divergence(model: TableModel, other: TableModel) -> float:
    require_same_rules(model, other)
    require_same_but_steps(model.learned, other.learned, model.circuit, other.circuit)
    nats = information.kl_divergence(model.circuit, other.circuit)
    if not (model.binding or other.binding):
        return nats
    nats = _restricted(
        model, nats, lambda cells: model.circuit_scores(cells) - other.circuit_scores(cells)
    )
    return max(0.0, nats + math.log(other.kept_share / model.kept_share))


def _restricted(
    model: TableModel, mean: float, function: Callable[[np.ndarray], np.ndarray]
) -> float:
    """A function's mean over the rows that keep the constraints, from that over all rows."""
    if (cells := model.assignments(model.rules.learned)) is not None:
        weights = np.exp(model.circuit_scores(cells))
    else:
        cells, weights = model.plain_draws, np.full(DRAWS, 1 / DRAWS)
    is_broken = model.rules.breaches(cells, model.binding_constraints).any(axis=0) & (weights > 0)
    lost = weights[is_broken] @ function(cells[:, is_broken]) if is_broken.any() else 0
    return float((mean - lost) / model.kept_share)


def require_same_rules(model: TableModel, other: TableModel) -> None:
    """Refuse two models whose circuits stand for different things."""
    first, second = (
        [rule.texts(m.rules.scales) for rule in m.rules.equations] for m in (model, other)
    )
    if first != second or model.rules.learned != other.rules.learned:
        raise InputError(
            "the models differ in their columns, or in those that rules compute; make the second "
            "with first.refit(X) or first.fit_on_vtree(X)"
        )
