"""The commands that take or give rows."""

import json
import math
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.common import (
    DataFiles,
    Given,
    Jobs,
    Json,
    ModelFile,
    Output,
    Seed,
    about,
    check_output,
    note,
    open_model,
    write,
)
from xpc.cli.tables import (
    Reader,
    is_in_pieces,
    may_use_cluster,
    reads_tables,
    row_count,
    split_weights,
)
from xpc.errors import InputError


@may_use_cluster
@reads_tables
def score(
    model: ModelFile,
    data: DataFiles,
    reader: Reader,
    output: Output = None,
    as_json: Json = False,
    jobs: Jobs = None,
) -> None:
    """Print the mean log-likelihood of a table. With -o, write each row's (-o - prints them)."""
    check_output(output, model)
    fitted = open_model(model, jobs)
    table = reader.open_for(fitted, data, output)
    totals = []

    def counted(scores: Any) -> dict[str, Any]:
        totals.append(float(scores.sum()))
        return {"log_likelihood": scores}

    with about(*data):
        if output is None:
            mean = fitted.score(table)
        else:
            scores = fitted.score_samples(table)
    if output is not None:
        write(map(counted, scores if is_in_pieces(table) else [scores]), output)
        mean = sum(totals) / row_count(table)
    summary = f"Mean log-likelihood of {row_count(table):,} rows: {mean:.4f}"
    if as_json:
        # JSON has no minus infinity.
        finite = mean if math.isfinite(mean) else None
        summary = json.dumps({"rows": row_count(table), "mean_log_likelihood": finite})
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
    write([open_model(model, jobs).sample(count, given, seed)], output)


@may_use_cluster
@reads_tables
def impute(
    model: ModelFile,
    data: DataFiles,
    reader: Reader,
    strategy: Annotated[str, typer.Option(help="best (mode or mean), or sample.")] = "best",
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Write a table with its missing cells filled."""
    check_output(output, model)
    fitted = open_model(model, jobs)
    table = reader.open_for(fitted, data, output)
    with about(*data):
        filled = fitted.impute(table, strategy.lower(), seed)
    write(filled if is_in_pieces(table) else [filled], output)


@may_use_cluster
@reads_tables
def coreset(
    model: ModelFile,
    data: DataFiles,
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
    check_output(output, model)
    fitted, count = open_model(model, jobs), None if size is None else _size(size)
    table = reader.open_for(fitted, data, output)
    with about(*data):
        table, row_weights = split_weights(table, weights)
        options = {"sample_weight": row_weights, "random_state": seed, "time_limit": time_limit}
        core = xpc.coreset(fitted, table, count, method=method.lower(), **options)
    name, taken = "weight", {str(label).casefold() for label in table.columns}
    while name in taken:
        name = f"coreset_{name}"
    write([core.rows.assign(**{name: core.weights})], output)
    bound = (
        ""
        if core.error_bound is None
        else f", and at most {core.error_bound:.3g} for any parameters"
    )
    note(
        f"Kept {len(core):,} of {row_count(table):,} rows, with weights in column {name!r}. "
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
