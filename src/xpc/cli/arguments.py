"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, metavar: str | None = None, panel: str | None = None) -> Any:
    """An option with its help, the name of its value, and the heading that it stands under."""
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel)


def column_option(text: str, panel: str | None = None) -> Any:
    """An option whose value names a column."""
    return option(text, "COLUMN", panel)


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
Given = Annotated[str | None, option("A condition, such as 'age > 40'.", "EVENT")]
Jobs = Annotated[int | None, typer.Option(help="Threads; every core by default.")]
