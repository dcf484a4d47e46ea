"""The command that compares two tables."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.arguments import Json, Seed, column_option, option
from xpc.cli.common import note, workers
from xpc.cli.tables import Reader, find_column
from xpc.errors import InputError


def compare(
    reference: Annotated[str, typer.Argument(help="Real or earlier rows: a file, glob or folder.")],
    other: Annotated[str, typer.Argument(help="Synthetic or later rows.")],
    reader: Reader,
    train: Annotated[str | None, option("The rows that OTHER was learned from.", "FILE")] = None,
    ignore: Annotated[list[str] | None, column_option("Leave this column out.")] = None,
    categorical: Annotated[list[str] | None, column_option("Its labels are public.")] = None,
    identifier: Annotated[list[str] | None, column_option("It names someone or something.")] = None,
    entity: Annotated[str | None, column_option("Compare the entities that it names.")] = None,
    order: Annotated[list[str] | None, column_option("Sorts each entity's rows.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also save the report: .html or .json.")
    ] = None,
    as_json: Json = False,
    seed: Seed = None,
) -> None:
    """Show how two tables differ: drift, or the realism and leaks of synthetic rows."""
    from xpc.comparison.report import check_suffix
    from xpc.io.files.table import FileTable

    if output is not None:
        check_suffix(output)
    team, ignore, categorical = workers(None), ignore or [], categorical or []
    texts, opened = [*ignore, *categorical], []
    for path in (reference, other, *([] if train is None else [train])):
        opened.append(files := reader.files([path], output, texts, team))
        # Codes such as 007 stay labels in a file that happens to hold only 12 and 34.
        texts += files.text_labels()
    for name in (*ignore, *categorical, *(identifier or ())):
        if not any(_labels(files, [name]) for files in opened):
            find_column(opened[0], name)  # which suggests another name
    tables = [FileTable(files, left_out=_labels(files, ignore)) for files in opened]
    options: Any = {"train": tables[2] if train is not None else None, "random_state": seed}
    options["column_types"] = {
        label: kind
        for kind, names in (("categorical", categorical), ("identifier", identifier or []))
        for label in _labels(opened[0], names) - _labels(opened[0], ignore)
    }
    options["entity"] = entity and find_column(opened[0], entity)
    options["order"] = order and [find_column(opened[0], name) for name in order]
    report = xpc.compare(*tables[:2], verbose=team.verbose, **options)
    if output is not None:
        title = f"{Path(reference).name} (reference) and {Path(other).name} (other)"
        replace(report, title=title).save(output)
        note(f"Saved {output}")
    print(json.dumps(report.to_dict()) if as_json else report)


def _labels(files: Any, names: list[str]) -> set[Any]:
    """The labels of those of the named columns that the files have."""
    labels = set()
    for name in names:
        with suppress(InputError):
            labels.add(find_column(files, name))
    return labels
