"""`xpc coreset`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.arguments import Jobs, Output, Seed, column_option, option
from xpc.cli.common import (
    about,
    model_and_data,
    note,
    open_estimator,
    run_options,
    unused_name,
    workers,
)
from xpc.cli.tables import ColumnTypes, Reader
from xpc.errors import InputError

# The others serve one circuit, which the user must then have.
_WITHOUT_MODEL = ("auto", "balance", "uniform")


def coreset(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODEL] DATA...",
            help="A table: files, globs, folders, or - (a pipe). Before it, a model to serve.",
        ),
    ],
    reader: Reader,
    types: ColumnTypes,
    size: Annotated[str | None, option("Rows, or a share such as 0.01 or 1%.", "K")] = None,
    method: Annotated[
        str,
        typer.Option(
            help="auto, balance (for new models) or uniform; with MODEL also match (for --refit),"
            " exact, greedy, milp, random or random_weights."
        ),
    ] = "auto",
    weights: Annotated[str | None, column_option("The column of row weights.")] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds, for milp.")] = 30,
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Write a few rows that stand in for a table, with a column for `xpc fit --weights`."""
    from xpc.estimators.queries import model_of
    from xpc.io.files.table import without_weights

    count = _size(size, method := method.lower())
    path, data = model_and_data(files, output)
    in_memory = method not in (*_WITHOUT_MODEL, "match")  # The others choose among all rows.
    if is_given := path is not None:
        types.refuse("a model")
        model = open_estimator(path, jobs)
        table = reader.open(model_of(model), data, output, weights, in_memory)
    elif method in _WITHOUT_MODEL:
        options: Any = run_options(jobs) | {"random_state": seed}
        model = xpc.AutoCircuit(effort="fast", weight_type="importance", **options)
        table = types.open(model, reader, data, output, weights)
    else:
        raise InputError(f"without a MODEL, --method is auto, balance or uniform; got {method!r}")
    with about(*data):
        rows, row_weights = table, None
        if in_memory:
            frame = table.files.read(workers(jobs))
            rows, row_weights = without_weights(frame, table.weight_column)
        if not is_given:
            model.fit(table)
        options = {"sample_weight": row_weights, "random_state": seed, "time_limit": time_limit}
        core = xpc.coreset(model, rows, count, method=method, **options)
    name = _write(table, core, output, workers(jobs))
    summary = f"Kept {len(core):,} of {table.measure():,} rows, with weights in column {name!r}."
    if is_given:
        summary += f" Relative error {core.relative_error:.3g}"
        if core.error_bound is not None:
            summary += f", and at most {core.error_bound:.3g} for any parameters"
        summary += "."
    note(summary)


def _size(text: str | None, method: str) -> float | None:
    if text is None:
        if method != "exact":
            raise InputError("give --size: a number of rows, or a share such as 0.01 or 1%")
        return None
    try:
        size = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        size = 0
    if text.isdecimal() and size:
        return int(text)
    if not 0 < size <= 1:
        raise InputError(f"--size takes rows, or a share such as 0.01 or 1%; got {text!r}")
    return size


def _write(table: Any, core: Any, output: Path | None, team: Any) -> str:
    """Write the rows as they were spelled. Returns the name of the column of weights."""
    from xpc.io.files.spelling import rewrite

    others = [label for label in table.files.labels if label != table.weight_column]
    name, indices, weights = unused_name("weight", others, "coreset"), core.indices, core.weights

    def choose(chunk: Any) -> Any:
        here = slice(*indices.searchsorted([chunk.start, chunk.start + len(chunk.data)]))
        return chunk.data.iloc[indices[here] - chunk.start].assign(**{name: weights[here]})

    rewrite(table, choose, str(output or "-"), team)
    return name
