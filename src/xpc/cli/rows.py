"""The commands that take or give rows."""

import json
import math
from typing import Annotated

import typer

import xpc
from xpc.cli.common import (
    DataFile,
    Given,
    Jobs,
    Json,
    ModelFile,
    Output,
    Reader,
    Seed,
    about,
    check_output,
    note,
    open_model,
    reads_tables,
    split_weights,
    write,
)
from xpc.errors import InputError


@reads_tables
def score(
    model: ModelFile,
    data: DataFile,
    reader: Reader,
    output: Output = None,
    as_json: Json = False,
    jobs: Jobs = None,
) -> None:
    """Print the mean log-likelihood of a table. With -o, write each row's (-o - prints them)."""
    check_output(output, model, data)
    fitted = open_model(model, jobs)
    table = reader.read_for(fitted, data)
    with about(data):
        scores = fitted.score_samples(table)
    if output is not None:
        write({"log_likelihood": scores}, output)
    mean = float(scores.mean())
    summary = f"Mean log-likelihood of {len(scores):,} rows: {mean:.4f}"
    if as_json:
        # JSON has no minus infinity.
        finite = mean if math.isfinite(mean) else None
        summary = json.dumps({"rows": len(scores), "mean_log_likelihood": finite})
    (note if str(output) == "-" else print)(summary)


def sample(
    model: ModelFile,
    count: Annotated[int, typer.Option("--rows", "-n", min=1, help="How many to draw.")] = 10,
    given: Given = None,
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Draw new rows."""
    check_output(output, model)
    write(open_model(model, jobs).sample(count, given, seed), output)


@reads_tables
def impute(
    model: ModelFile,
    data: DataFile,
    reader: Reader,
    strategy: Annotated[str, typer.Option(help="best (mode or mean), or sample.")] = "best",
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Write a table with its missing cells filled."""
    check_output(output, model, data)
    fitted = open_model(model, jobs)
    table = reader.read_for(fitted, data)
    with about(data):
        filled = fitted.impute(table, strategy.lower(), seed)
    write(filled, output)


@reads_tables
def coreset(
    model: ModelFile,
    data: DataFile,
    reader: Reader,
    size: Annotated[
        str | None, typer.Option(metavar="K", help="Rows, or a share such as 0.01 or 1%.")
    ] = None,
    method: Annotated[
        str, typer.Option(help="match, exact, uniform, greedy, milp, random or random_weights.")
    ] = "match",
    weights: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of row weights.")
    ] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds, for milp.")] = 30,
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Write a few rows that stand in for a table, with a column for `xpc fit --weights`."""
    check_output(output, model, data)
    fitted, count = open_model(model, jobs), None if size is None else _size(size)
    table = reader.read_for(fitted, data)
    with about(data):
        table, row_weights = split_weights(table, weights)
        options = {"sample_weight": row_weights, "random_state": seed, "time_limit": time_limit}
        core = xpc.coreset(fitted, table, count, method=method.lower(), **options)
    name, taken = "weight", {str(label).casefold() for label in table.columns}
    while name in taken:
        name = f"coreset_{name}"
    write(core.rows.assign(**{name: core.weights}), output)
    bound = (
        ""
        if core.error_bound is None
        else f", and at most {core.error_bound:.3g} for any parameters"
    )
    note(
        f"Kept {len(core):,} of {len(table):,} rows, with weights in column {name!r}. "
        f"Relative error {core.relative_error:.3g}{bound}."
    )


def _size(text: str) -> float:
    try:
        if text.endswith("%"):
            return float(text[:-1]) / 100
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(
            f"--size takes rows, or a share such as 0.01 or 1%; got {text!r}"
        ) from None
