"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
DataFiles = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...",
        help="CSV, JSON Lines, .xlsx, Parquet or .npy: files, globs, folders, or - (a pipe).",
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="The file to write, in the format of its suffix."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Makes the result repeatable.")]
Given = Annotated[
    str | None, typer.Option(metavar="EVENT", help="A condition, such as 'age > 40'.")
]
Jobs = Annotated[int | None, typer.Option(help="Threads; every core by default.")]


def column_option(text: str, panel: str | None = None) -> Any:
    """An option whose value names a column."""
    return typer.Option(metavar="COLUMN", help=text, rich_help_panel=panel)
