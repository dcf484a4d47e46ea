"""The command that draws pictures."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import xpc
from xpc._runtime.files import atomic_write
from xpc.cli.arguments import Jobs, ModelFile, Seed
from xpc.cli.common import about, check_output, open_estimator, workers
from xpc.cli.tables import Reader
from xpc.errors import InputError

_FORMATS = ("png", "svg", "pdf")


def plot(
    kind: Annotated[
        Literal["circuit", "dependencies", "marginals", "scores", "coreset"],
        typer.Argument(
            metavar="KIND",
            case_sensitive=False,
            help="circuit or dependencies; with DATA, marginals, scores or coreset.",
        ),
    ],
    model: ModelFile,
    reader: Reader,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .svg or .pdf file.")],
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="The table to hold the model against.")
    ] = None,
    max_depth: Annotated[int | None, typer.Option(help="Levels to open, for circuit.")] = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Draw a model, or its fit to a table. A large table is sampled."""
    from xpc.estimators.queries import model_of
    from xpc.model.survey import sample_rows

    needs_data, suffix = kind not in ("circuit", "dependencies"), output.suffix[1:].lower()
    if needs_data and data is None:
        raise InputError(f"the {kind} plot needs DATA: xpc plot {kind} MODEL DATA -o FILE")
    if data is not None and not needs_data:
        raise InputError(f"the {kind} plot shows the model alone; leave out {data}")
    if max_depth is not None and kind != "circuit":
        raise InputError("--max-depth is only for the circuit plot")
    if suffix not in _FORMATS:
        raise InputError(f"cannot write {output}: a picture's name ends in .png, .svg or .pdf")
    check_output(output, model, data)
    draw = getattr(xpc.plot, "coreset_error" if kind == "coreset" else kind)
    options = {"circuit": {"max_depth": max_depth}, "coreset": {"random_state": seed}}.get(kind, {})
    fitted = open_estimator(model, jobs)
    files = [] if data is None else [reader.open(model_of(fitted), [data], output)]
    tables = [sample_rows(table, workers(jobs)) for table in files]
    with about(data or model):
        figure = draw(fitted, *tables, **options)
    with atomic_write(output) as stream:
        figure.savefig(stream, format=suffix, dpi=150)
