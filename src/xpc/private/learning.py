"""From a table to a model under a privacy budget. Only `Curator` is given the table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from xpc._runtime.parallel import Workers, one_blas_thread
from xpc.errors import InputError, warn
from xpc.io.frames import as_table
from xpc.io.names import Names
from xpc.io.partitioned import Partitioned
from xpc.io.values import Label, about_column, listing
from xpc.model.missingness import learn_from_states
from xpc.model.table_model import TableModel
from xpc.private.budget import Budget
from xpc.private.columns import PrivateColumn, private_column
from xpc.private.curator import Curator
from xpc.private.domains import find_domains, given_domain
from xpc.private.search import Search
from xpc.rules.rule_set import RuleSet
from xpc.schema.left_out import LeftOut
from xpc.schema.schema import Schema
from xpc.schema.stand_ins import Serial, Vacancies

MAX_COLUMNS = 100
_SINGLES_SHARE, _DRAWS = 0.15, 20_000
_FEWEST_ROWS = 10  # standard deviations of the noise on one count


class Public(NamedTuple):
    """What is known without the rows."""

    names: Sequence[Label]
    container: str
    domain: Mapping[Any, Any]
    entity: Any
    cap: int | None


def learn_private(
    table: Partitioned, public: Public, epsilon: float, delta: float, workers: Workers
) -> tuple[TableModel, dict[str, Any]]:
    """The model, and a record of its guarantee."""
    names, find, domains = public.names, Names(public.names).position, {}
    entity = None if public.entity is None else find(public.entity)
    columns = [at for at in range(len(names)) if at != entity]
    if not 0 < len(columns) <= MAX_COLUMNS or len(set(names)) < len(names):
        raise InputError(f"a private model takes 1 to {MAX_COLUMNS} columns, with different names")
    for name, values in public.domain.items():
        with about_column(name):
            domains[find(name)] = given_domain(values)
    given = [names[at] for at in columns if at in domains]
    unknown = [at for at in columns if at not in domains]
    budget = Budget(epsilon, delta, bool(unknown))
    curator = Curator(table, entity, public.cap, budget, workers)
    domains |= find_domains(curator, unknown, len(columns))
    coders = {at: (domains[at], domains[at].size) for at in columns if at in domains}
    counts = curator.histograms(coders, share := _SINGLES_SHARE / len(columns), "single columns")
    deviation = budget.deviation(curator.cap, share)
    precisions = [1 / len(c) for c in counts.values()]
    rows = np.average([c.sum() for c in counts.values()], weights=precisions) if counts else 0
    if rows < _FEWEST_ROWS * deviation:
        raise InputError(
            f"by noisy counts, the table is too small for epsilon={epsilon:g}: noise of"
            f" {deviation:,.0f} rows in each count would swamp it. Give a domain, fewer columns or"
            " a larger epsilon. This attempt has used up part of the budget."
        )
    found = {at: private_column(names[at], domains[at], counts[at], deviation) for at in counts}
    if lost := [names[at] for at in columns if at not in found]:
        warn(
            f"No value of {listing(lost, 10)} is common enough to be released, so it is left"
            " out. If its values are public, give its domain.",
            4,
        )
    curator.set_codes({at: (column.code, len(column.counts)) for at, column in found.items()})
    with one_blas_thread():
        search = Search(curator, list(found.values()), float(rows))
        search.run(1 - sum(budget.spent.values()), workers)
    unit = "row"
    if entity is not None:
        unit = f"entity of {names[entity]!r}, with at most {curator.cap} rows"
    record = {"epsilon": epsilon, "delta": delta, "unit": unit, "public": given, "rho": budget.rho}
    record["spent"] = {use: round(part, 4) for use, part in budget.spent.items()}
    return _model(search, found, public, entity), record


def _model(
    search: Search, found: dict[int, PrivateColumn], public: Public, entity: int | None
) -> TableModel:
    columns = tuple(each.column for each in found.values())
    sizes, tree = np.array([column.cardinality for column in columns]), search.tree
    # Dtypes follow from the released values, and not from the table's.
    examples = pd.DataFrame()
    for j, each in enumerate(found.values()):
        value = pd.Series(each.column.values_at(np.full(1, np.nan)))
        is_nullable = each.has_missing and value.dtype.kind == "i"
        examples[str(j)] = value.astype("Int64") if is_nullable else value
    example = as_table(_in_container(examples, public.container))
    left_out = {at: LeftOut(None, False) for at in range(len(public.names)) if at not in found}
    if entity is not None:
        left_out[entity] = LeftOut(None, True, Serial(None, "", 0, Vacancies(1, 1)))
    positions = tuple(found) if left_out else range(len(found))
    storages, rows = example.storages(range(len(found))), search.rows
    schema = Schema(
        public.names, positions, columns, example.container, storages, rows, left_out=left_out
    )
    missingness = {}
    if any(each.has_missing for each in found.values()):
        drawn = tree.draw(search.beliefs, _DRAWS, search.rng).astype(np.int64)
        states = (drawn + 1) % (sizes[:, None] + 1)
        missingness = learn_from_states(states, sizes + 1, np.ones(_DRAWS))
    circuit = tree.circuit(search.beliefs, sizes.tolist(), rows)
    return TableModel(RuleSet(schema), circuit, missingness, round(rows))


def _in_container(frame: pd.DataFrame, container: str) -> Any:
    if container == "numpy":
        is_numeric = all(dtype.kind in "iuf" for dtype in frame.dtypes)
        return frame.to_numpy(float if is_numeric else object)
    if container == "polars":
        import polars  # which made the table

        return polars.from_pandas(frame)
    return pa.Table.from_pandas(frame) if container == "pyarrow" else frame
