"""The commands that take or give rows."""

import json
import math
from typing import Annotated, Any

import typer

import xpc
from xpc.cli import related
from xpc.cli.arguments import DataFiles, Given, Jobs, Json, ModelFile, Output, Seed
from xpc.cli.common import (
    about,
    check_output,
    model_and_data,
    note,
    open_model,
    run_options,
    write_rows,
)
from xpc.cli.private import Guarantee
from xpc.cli.related import Relations
from xpc.cli.tables import ColumnTypes, Reader
from xpc.errors import InputError


def score(
    model: ModelFile,
    data: DataFiles,
    reader: Reader,
    output: Output = None,
    as_json: Json = False,
    jobs: Jobs = None,
) -> None:
    """Print the mean log-likelihood of a table. With -o, write each row's (-o - prints them)."""
    from xpc.model.scores import mean_score, score_samples

    check_output(output, model)
    fitted = open_model(model, jobs)
    table = reader.open(fitted, data, output)
    totals = []

    def counted(scores: Any) -> Any:
        totals.append(float(scores.sum()))
        return {"log_likelihood": scores}

    if output is None:
        mean = mean_score(fitted, table)
    else:
        write_rows(map(counted, score_samples(fitted, table)), output)
        mean = sum(totals) / table.measure()
    summary = f"Mean log-likelihood of {table.measure():,} rows: {mean:.4f}"
    if as_json:
        # JSON has no minus infinity.
        finite = mean if math.isfinite(mean) else None
        summary = json.dumps({"rows": table.measure(), "mean_log_likelihood": finite})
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
    from xpc.model import draws

    check_output(output, model)
    write_rows([draws.sample(open_model(model, jobs), count, given, seed)], output)


def synthesize(
    reader: Reader,
    types: ColumnTypes,
    relations: Relations,
    privacy: Guarantee,
    source: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL|DATA...", help="A model, or a table or database to learn."),
    ] = None,
    count: Annotated[
        int | None, typer.Option("--rows", "-n", min=1, help="How many; as learned by default.")
    ] = None,
    scale: Annotated[
        float | None, typer.Option(help="Of related tables: so many times their rows.")
    ] = None,
    given: Given = None,
    rules: Annotated[bool, typer.Option(help="Refuse a condition against the rules.")] = True,
    no_entity: Annotated[
        bool, typer.Option("--no-entity", help="Draw each row by itself, whatever repeats.")
    ] = False,
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Write a table that can stand in for the real one, with its missing values and rules."""
    from xpc.formats.model_file import holds_tables
    from xpc.model.synthesis import synthetic_chunks

    source = source or []
    is_private = privacy.is_given()
    if not is_private and (relations.are_given(source) or holds_tables(source[0])):
        if given is not None:
            raise InputError("--given does not go with entities or related tables")
        return related.synthesize(
            source, reader, types, relations, count, scale, output, seed, jobs
        )
    if scale is not None:
        raise InputError("--scale is for related tables; give the number of rows with -n")
    if is_private:
        fitted = privacy.learn(source, reader, types, relations, output, jobs)._fitted()
        return write_rows(synthetic_chunks(fitted, count, given, rules, seed, None), output)
    (path, data), table, selection = model_and_data(source, output, needs_data=False), None, None
    if path is None:
        from xpc.comparison.selection import ClassifierSelector
        from xpc.estimators.queries import model_of
        from xpc.estimators.synthesis import by_entity

        options: Any = {"random_state": seed, **run_options(jobs)}
        table = types.open(learner := xpc.AutoCircuit(**options), reader, data, output)
        with about(*data):
            if not (no_entity or given) and (
                whole := by_entity(table, learner.column_types, **options)
            ):
                return write_rows([whole._draw_rows(count, True, seed)], output, table.files)
            fitted = model_of(learner.fit(table))
        selection = ClassifierSelector(fitted, table)
    elif data:
        raise InputError(f"give a model or a table, not both: {source[0]} is a model")
    else:
        types.refuse("a model")
        schema = (fitted := open_model(path, jobs)).schema
        if names := [repr(schema.input_names[at]) for at in schema.identifiers]:
            note(
                f"Stand-ins replace the identifiers {', '.join(names)}. To keep one, fit the model"
                " with --categorical COLUMN."
            )
    chunks = synthetic_chunks(fitted, count, given, rules, seed, selection)
    write_rows(chunks, output, table and table.files)
    for rule in fitted.rules.texts() if rules else ():
        note(f"Kept the rule {rule}")


def impute(
    source: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODEL] DATA...", help="The table, which is learned if no model comes first."
        ),
    ],
    reader: Reader,
    types: ColumnTypes,
    strategy: Annotated[str, typer.Option(help="best (mode or mean), median, or sample.")] = "best",
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Also fill the cells that do not apply.")
    ] = False,
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Write a table with its missing cells filled, and the others as they were."""
    from xpc.io.files.spelling import rewrite
    from xpc.model import fills

    path, data = model_and_data(source, output)
    if path is None:
        from xpc.estimators.queries import model_of

        learner = xpc.AutoCircuit(random_state=seed, **run_options(jobs))
        table = types.open(learner, reader, data, output)
        with about(*data):
            fitted = model_of(learner.fit(table))
    else:
        types.refuse("a model")
        table = reader.open(fitted := open_model(path, jobs), data, output)
    local = fitted.chunks(table)[1]

    def fill(chunk: Any) -> Any:
        state = [seed, chunk.start] if chunk.start and seed is not None else seed
        return fills.impute(local, chunk.data, strategy.lower(), state, everywhere)

    rewrite(table, fill, str(output or "-"), fitted.workers)
