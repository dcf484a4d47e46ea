"""Arguments and steps that several commands share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from xpc.errors import InputError, PlacedError

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
DataFiles = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...",
        help="CSV or TSV (also .gz), Parquet or .npy: files, globs, folders, or - (a pipe).",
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


def open_model(path: Path, jobs: int | None = None) -> Any:
    """A saved model, set to show progress on a terminal."""
    from xpc.estimators.loading import load_model

    return load_model(path).set_params(n_jobs=jobs, verbose=sys.stderr.isatty())


@contextmanager
def about(*paths: Any) -> Iterator[None]:
    """Name the file in errors about its content."""
    try:
        yield
    except PlacedError:
        raise
    except InputError as error:
        name = "standard input" if paths[0] == "-" else paths[0]
        raise InputError(f"{name}{' and the other files' * (len(paths) > 1)}: {error}") from error


def check_output(output: Path | None, *inputs: Any) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if output is None:
        return
    if output.is_dir() or not output.parent.is_dir():
        fault = "it is a folder" if output.is_dir() else f"there is no folder {output.parent}"
        raise InputError(f"cannot write {output}: {fault}")
    for path in inputs:
        if path and output.exists() and Path(path).exists() and output.samefile(path):
            raise InputError(f"{output} is also an input; give another name to --output")


def write(tables: Iterable[Any], output: Path | None) -> None:
    """Write the rows of some tables to a file, or as CSV to standard output."""
    import pandas as pd

    from xpc.io.files.writing import write_frames

    # A model of a Polars frame draws Polars frames.
    frames = (
        table.to_pandas(use_pyarrow_extension_array=True)
        if type(table).__module__.startswith("polars")
        else pd.DataFrame(table)
        for table in tables
    )
    write_frames(frames, None if str(output) == "-" else output)


def note(message: str) -> None:
    """Tell the user something that is not the result."""
    print(message, file=sys.stderr)


def member_lines(model: Any) -> list[str]:
    """What AutoCircuit chose."""
    return [
        f"{m['weight']:4.0%}  {m['members']} x {m['kind']}" for m in getattr(model, "members_", ())
    ]
