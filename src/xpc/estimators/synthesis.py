"""From a real table to a synthetic one, in one call."""

from typing import Any

from xpc._runtime import checks
from xpc.comparison.selection import ClassifierSelector
from xpc.errors import InputError, warn
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel, new_learner
from xpc.estimators.queries import model_of
from xpc.estimators.related import RelatedTables
from xpc.io.frames import as_table
from xpc.io.sources import as_partitioned
from xpc.model import synthesis
from xpc.model.survey import all_rows, sample_rows
from xpc.related.entities import likely_order, repeating_identifier
from xpc.related.learning import MAX_COLUMNS

_MOST_CELLS = 50_000_000  # a larger table stays in chunks, unless an entity is asked for


def synthesize(
    X: Any,
    n_samples: int | None = None,
    *,
    estimator: CircuitModel | None = None,
    given: Any = None,
    entity: Any = None,
    order: Any = None,
    random_state: Any = None,
) -> Any:
    """A table that can stand in for `X`, by default with as many rows.

    It fits a copy of `estimator`, by default `AutoCircuit`, and draws as its `synthesize` does.
    Of ten times the rows, it keeps those that a classifier finds most like the real ones.

    With `entity`, that column says whose each row is, and `order` sorts each entity's rows. Whole
    entities are then drawn, as by `RelatedTables`, and `n_samples` counts those. An identifier
    that repeats is taken for it, unless there is an `estimator` or a condition, or it is False.
    """
    is_open = estimator is None and given is None
    if entity is not None and entity is not False:
        if not is_open:
            raise InputError("entity goes with neither estimator nor given")
        model = RelatedTables(random_state=random_state)
        model._fit_entities(X, entity, [] if order is None else order, None)
        return model._draw_rows(n_samples, False, random_state)
    if order is not None:
        raise InputError("order needs entity, the column that says whose each row is")
    if is_open and entity is None and (model := by_entity(X, None, random_state=random_state)):
        return model._draw_rows(n_samples, True, random_state)
    learner = new_learner(estimator, AutoCircuit(), random_state)
    if n_samples is not None:
        checks.whole_number("n_samples", n_samples, 1)
    rng = checks.generator(random_state)
    fitted = model_of(learner.fit(X))
    return synthesis.synthesize(fitted, n_samples, given, True, rng, ClassifierSelector(fitted, X))


def by_entity(X: Any, column_types: Any, **options: Any) -> Any:
    """A model of whole entities, if `X` has an identifier that repeats, and is not too large."""
    source, workers = as_partitioned(X), checks.workers(options.get("n_jobs"), False)
    if source.width > MAX_COLUMNS or source.measure() * source.width > _MOST_CELLS:
        return None
    table = as_table(sample_rows(source, workers)).remembering()
    if not table.shape[0]:
        return None
    entity = repeating_identifier(table, column_types, table.shape[0] / source.measure())
    if entity is None:
        return None
    order = likely_order(table, entity)
    warn(
        f"Stand-ins replace the identifier {entity!r}, whose rows are drawn together, in the order"
        f" of {repr(order[0]) if order else 'the table'}. To draw each row by itself, pass"
        " entity=False (--no-entity).",
        stacklevel=3,
    )
    rows = table.data if table.shape[0] == source.measure() else all_rows(source, workers)
    return RelatedTables(**options)._fit_entities(rows, entity, order, column_types)
