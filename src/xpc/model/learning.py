"""From a table to a model: the schema, then the rules, then a circuit over what they leave."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xpc._runtime import checks
from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows
from xpc.errors import InputError, gathered_warnings, warn
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.partitioned import Chunk
from xpc.io.sources import as_partitioned
from xpc.io.subsets import take_rows
from xpc.io.values import listing
from xpc.kernels.rows.packing import Rows, frozen
from xpc.learn.training import Training
from xpc.model.cases import open_rows
from xpc.model.missingness import learn_missingness
from xpc.model.scores import add_pairs
from xpc.model.survey import SAMPLE_ROWS, sample_rows, survey
from xpc.model.table_model import TableModel
from xpc.model.weights import importance_scale
from xpc.rules.rule_set import RuleSet
from xpc.rules.search import find_rules
from xpc.schema.detail import with_detail
from xpc.schema.entities import Entities
from xpc.schema.fitting import ColumnFitter
from xpc.schema.inference import infer_schema
from xpc.schema.schema import Schema, check_handling

MAX_TARGETS = 16  # more would each get too little of the work
_OPEN_ROW_STEPS, _CASES_TO_LEARN_FROM = 3, 4


class TableOptions(NamedTuple):
    """How a learner reads its table."""

    column_types: Any
    max_bins: int
    weight_type: str
    handle_unknown: str
    random_state: Any
    has_leaves: bool  # which see numbers more finely than bins
    finds_indicators: bool  # in a binary table, which the papers' learners take as it is


def learn_model(
    X: Any,
    sample_weight: Any,
    options: TableOptions,
    learn: Callable[[RuleSet, Training], Circuit],
    workers: Workers,
) -> TableModel:
    """A table too large for memory gives its structure through a sample, then all counts."""
    check_handling(options.handle_unknown)
    table = as_partitioned(X, sample_weight)
    sample, weights, census = survey(
        table, options.column_types, True, options.random_state, workers
    )
    is_read = isinstance(X, Table) and X.data is sample  # so that its columns are not read again
    sample = (X if is_read else as_table(sample)).remembering()
    if (scale := importance_scale(options.weight_type, sample, weights)) and weights is not None:
        weights, census = scale * weights, census and census.scaled(scale)
    schema, rows = infer_schema(
        sample,
        weights,
        column_types=options.column_types,
        max_bins=options.max_bins,
        census=census,
        workers=workers,
    )
    count = (len(rows) if census is None else census.rows) if scale else schema.row_count
    rules, entities = RuleSet(schema), schema.entities(sample)
    if options.finds_indicators or not schema.is_binary:
        rules = find_rules(schema, sample, rows, ColumnFitter(options.max_bins, weights, entities))
    with gathered_warnings():  # a row without weight may hold an unknown label
        if rules.equations and rows.missing is not None:  # a rule may have changed a column's codes
            rows = rules.schema.encode(sample, "missing", workers=workers).rows
        missingness = learn_missingness(rules.schema, sample, rows, weights)
        rows = rules.encode(sample, "missing", workers).rows if rules.equations else rows
        if options.has_leaves:
            rules = rules.with_learned(with_detail(rules.learned_schema, rows, weights))
        if rules.schema.has_detail:
            if census is None and len(rows) > SAMPLE_ROWS:  # leaves would not use more
                draws = np.random.default_rng(0).random(len(rows))
                kept = np.flatnonzero(draws < SAMPLE_ROWS / len(rows))
                sample = take_rows(sample.data, kept)
                weights = None if weights is None else weights[kept]
                entities = Entities.of(group.index[kept] for group in entities.groupings)
            rows = rules.encode(sample, "missing", workers).rows
    has_open_rows = rules.equations and rows.missing is not None and census is None
    cells = rules.with_latent(_positions(rules, sample)) if has_open_rows else None
    del sample
    checks.check_total_weight(1 if weights is None else weights.sum())
    training = training_of(rules.learned_schema, rows, weights, entities)
    circuit = learn(rules, replace(training, units=training.weights) if scale else training)
    if cells is not None and not circuit.leaves:
        circuit = _with_open_rows(TableModel(rules, circuit, workers=workers), cells, weights)
    if scale:
        circuit = circuit.rescaled(1 / scale)  # so that later weights add up with these
    del rows, training
    settings: Any = {"handle_unknown": options.handle_unknown, "workers": workers}
    model = TableModel(rules, circuit, missingness, max(1, round(count)), **settings)
    model = model.with_circuit(circuit)
    if census is None:
        return model
    return model.with_circuit(circuit.with_counts(count_edges(model, table)))


def _positions(rules: RuleSet, X: Any) -> np.ndarray:
    with gathered_warnings():
        return rules.schema.read(X, "missing").positions


def _with_open_rows(model: TableModel, cells: np.ndarray, weights: np.ndarray | None) -> Circuit:
    """Steps of EM in which a computed cell tells of its missing inputs, as a land of a town."""
    for _ in range(_OPEN_ROW_STEPS):
        batches = list(open_rows(model, cells.copy(), count=_CASES_TO_LEARN_FROM))
        if sum(len(cases.rows) for cases in batches) == cells.shape[1]:
            break
        rows = model.pack(np.hstack([cases.cells for cases in batches])).rows
        shares = [c.weights() * (1 if weights is None else weights[c.rows]) for c in batches]
        counts = count_rows(model.circuit, rows, np.concatenate(shares), model.workers)
        model = replace(model, circuit=model.circuit.with_counts(counts))
    return model.circuit


def training_of(
    schema: Schema, rows: Rows, weights: np.ndarray | None, entities: Entities | None = None
) -> Training:
    """The rows that have weight, as a learner takes them."""
    columns = schema.all_columns if schema.has_detail else ()
    owners = entities.groupings[0].numbers if entities else None
    training = Training(rows, weights, ordered_columns(schema), columns, entities=owners)
    if weights is None or weights.all():
        return training
    return training.take(weights > 0, weights[weights > 0])


def target_columns(rules: RuleSet, targets: Any) -> list[int]:
    """The circuit's columns that these of the table's are, or are computed from."""
    if targets is None:
        return []
    chosen = [rules.schema.index(name) for name in checks.one_or_many(targets)]
    if len(chosen) > MAX_TARGETS:
        raise InputError(f"there are {len(chosen):,} targets, and the limit is {MAX_TARGETS}")
    return sorted(rules.circuit_column[j] for j in rules.sources(chosen))


def ordered_columns(schema: Schema) -> np.ndarray:
    if schema.is_binary:
        return frozen(np.zeros(len(schema.cardinalities), bool))
    return frozen([column.is_ordered for column in schema.all_columns])


def training_rows(model: TableModel, X: Any, sample_weight: Any = None) -> Training:
    """Further rows in memory, for a model's circuit."""
    rows = model.encode(X).rows
    return training_of(model.learned, rows, checks.row_weights(sample_weight, len(rows)))


def validation_rows(
    rules: RuleSet, X_val: Any, handle_unknown: str, workers: Workers
) -> Training | None:
    if X_val is None:
        return None
    try:
        sample = sample_rows(as_partitioned(X_val), workers)
        rows = rules.encode(sample, handle_unknown, workers).rows
    except InputError as error:
        raise InputError(f"in the validation rows: {error}") from error
    return training_of(rules.learned_schema, rows, None)


def count_edges(
    model: TableModel, X: Any, sample_weight: Any = None, need_some: bool = True
) -> np.ndarray:
    """The weight of the rows that use each of the circuit's parameters."""
    table, local = model.chunks(X, sample_weight)
    counts, total = table.fold(partial(_count_chunk, local), add_pairs, model.workers, "Counting")
    checks.check_total_weight(total, need_some)
    if (lost := total - model.circuit.structure.weight_counted(counts)) > 1e-9 * total:
        warn(f"rows of weight {lost:g} have probability 0 under the model, and are not counted", 3)
    return counts


def _count_chunk(model: TableModel, chunk: Chunk) -> tuple[np.ndarray, float]:
    rows = model.encode(chunk.data).rows
    weights = checks.row_weights(chunk.weights, len(rows), need_some=False)
    counts = count_rows(model.circuit, rows, weights, model.workers)
    return counts, len(rows) if weights is None else weights.sum()


def relearned(model: TableModel, circuit: Circuit, X: Any, earlier_rows: float = 0) -> TableModel:
    """The model with a circuit that has learned from X, and with its rules tested on X."""
    rules = model.rules
    if rules:
        sample = sample_rows(as_partitioned(X), model.workers)
        rules = rules.tested_on(_positions(rules, sample), earlier_rows)
        kept = set(rules.texts())
        lost = [text for text in model.rules.texts() if text not in kept]
        computing = {text for rule in rules.equations for text in rule.texts(rules.scales)}
        if equations := [text for text in lost if text in computing]:
            warn(
                f"the rows break {listing(equations)}, so what that computed now follows the other"
                " columns only in part; to learn it in full, call fit",
                stacklevel=3,
            )
        if others := [text for text in lost if text not in computing]:
            warn(
                f"the rows break {listing(others)}, so that is no longer among the model's rules;"
                " to learn these rows in full, call fit",
                stacklevel=3,
            )
    return model.with_circuit(circuit, rules)
