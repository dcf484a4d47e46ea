"""Whether synthetic rows show real identifiers, or put real people together again.

Rows held back at random share their people with `train`, so they are no measure of chance here.
"""

import operator
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from xpc._runtime.parallel import Workers
from xpc.comparison.chance import SIGMAS, Score
from xpc.comparison.leakage import row_hashes, value_hashes
from xpc.comparison.pooled import Pooled
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.partitioned import Chunk, Partitioned
from xpc.schema.entities import Grouping

_MOST_PAIRED = 12
# Any model repeats the combinations that it saw somewhat more often than new people do.
_TIMES_CHANCE = 2


def measure_identifiers(
    columns: dict[int, Pooled], sample: Table, train: Partitioned, workers: Workers
) -> Score:
    """The share of the other table's rows with an identifier of `train`, all of which is read."""
    columns = {at: c for at, c in columns.items() if not _numbers_the_rows(sample, at)}
    if not columns:
        return Score(0.0, 0.0, False)
    found = train.fold(partial(_found, columns), operator.or_, workers, "Looking for identifiers")
    starts = np.cumsum([len(column.distinct) for column in columns.values()])[:-1]
    shown = {
        column.name: column.sides(column.spread(is_real, False))[1]
        for column, is_real in zip(columns.values(), np.split(found, starts), strict=True)
    }
    names = tuple(name for name, rows in shown.items() if rows.any())
    return Score(float(np.any(list(shown.values()), axis=0).mean()), 0.0, bool(names), names)


def _numbers_the_rows(table: Table, position: int) -> bool:
    """Whether a column only counts the rows from 0 or 1, as any table's may."""
    cells = table.factorised(position)
    values, rows = cells.distinct, np.count_nonzero(cells.index >= 0)
    is_unique = values.dtype.kind in "iuf" and len(values) == rows
    return bool(is_unique and np.ptp(values) < rows > values.min())


def _found(columns: dict[int, Pooled], chunk: Chunk) -> np.ndarray:
    table = as_table(chunk.data)
    return np.concatenate(
        [pd.Index(c.distinct).isin(c.read(table.factorised(at))) for at, c in columns.items()]
    )


def measure_people(columns: dict[int, Pooled], train: Table, entities: list[int]) -> Score:
    """The share of the other table's rows that have the unchanging values of one entity of `train`.

    Chance is how often one entity has those of another. All such columns are tried together, and
    the most varied alone and in pairs.
    """
    best, surest = Score(0.0, 0.0, False), -np.inf
    cells = {at: train.factorised(at) for at in columns}
    for grouping in (Grouping(train.factorised(at).index) for at in entities):
        fixed = [at for at in columns if grouping.fixes(cells[at].index)]
        fixed.sort(key=lambda at: -len(cells[at].distinct))
        firsts = np.unique(grouping.numbers, return_index=True)[1]
        real, drawn = {}, {}
        for at in fixed:
            column = columns[at]
            real[at] = cells[at].spread(value_hashes(column.read(cells[at])), 0)[firsts]
            drawn[at] = column.sides(column.spread(value_hashes(column.distinct), np.uint64(0)))[1]
        varied = fixed[:_MOST_PAIRED]
        for chosen in filter(None, [fixed, *combinations(varied, 2), *combinations(varied, 1)]):
            people = pd.Index(row_hashes(real[at] for at in chosen))
            rows = pd.Index(row_hashes(drawn[at] for at in chosen))
            share, chance = rows.isin(people).mean(), people.duplicated(keep=False).mean()
            sizes = 1 / len(people) + 1 / len(rows)
            limit = _TIMES_CHANCE * chance + SIGMAS * np.sqrt((chance + sizes) * sizes)
            if share - limit > surest + 0.01:  # a set of fewer columns must tell clearly more
                names = tuple(columns[at].name for at in sorted(chosen))
                best = Score(float(share), float(chance), bool(share > limit), names)
                surest = share - limit
    return best
