"""Arguments and steps that several commands share."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.errors import InputError

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
DataFile = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="CSV or TSV (also .gz), Parquet, .npy, or - for standard input."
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


def _file_option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Reading text files")


@dataclass(frozen=True)
class Reader:
    """The flags that settle how a text file is read."""

    separator: Annotated[str | None, _file_option("Between cells; found if not given.")] = None
    header: Annotated[
        bool | None, _file_option("Whether the first row holds names.", "--header/--no-header")
    ] = None
    skip_rows: Annotated[int | None, _file_option("Lines above the table.")] = None
    decimal: Annotated[str | None, _file_option("The decimal mark: . or ,")] = None
    encoding: Annotated[str, _file_option("Such as cp1252 or utf-16.")] = "utf-8"
    date_format: Annotated[str | None, _file_option("Such as %d/%m/%Y.")] = None

    def read(self, path: str, text_columns: Iterable[Any] = ()) -> Any:
        """The table in a file."""
        return xpc.read_table(path, **vars(self), text_columns=list(text_columns))

    def read_for(self, model: Any, path: str) -> Any:
        """The table in a file, with a model's text columns kept as text."""
        return self.read(path, model._schema.text_columns)


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `Reader`, gathered in its argument `reader`."""
    flags = [
        inspect.Parameter(
            f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type
        )
        for f in fields(Reader)
    ]

    @functools.wraps(command)
    def gathered(**arguments: Any) -> None:
        reader = Reader(**{flag.name: arguments.pop(flag.name) for flag in flags})
        command(reader=reader, **arguments)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reader"]
    gathered.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in [*own, *flags]}
    return gathered


def open_model(path: Path, jobs: int | None = None) -> Any:
    """A saved model, set to show progress on a terminal."""
    from xpc.estimators.loading import load_model

    return load_model(path).set_params(n_jobs=jobs, verbose=sys.stderr.isatty())


@contextmanager
def about(path: Any) -> Iterator[None]:
    """Name the file in errors about its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{'standard input' if path == '-' else path}: {error}") from error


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


def write(table: Any, output: Path | None) -> None:
    """Write rows to a file, or as CSV to standard output."""
    import narwhals
    import pandas as pd

    from xpc.table.files import write_table

    if narwhals.dependencies.is_polars_dataframe(table):
        table = table.to_pandas(use_pyarrow_extension_array=True)
    write_table(pd.DataFrame(table), None if str(output) == "-" else output)


def note(message: str) -> None:
    """Tell the user something that is not the result."""
    print(message, file=sys.stderr)


def find_column(table: Any, name: str) -> Any:
    """The label of the column that a user typed: its name in any case, or its position."""
    from xpc.table.names import Names

    labels, name = table.columns.tolist(), name.strip()
    return labels[
        Names(labels).position(int(name) if name.isdecimal() and name not in labels else name)
    ]


def split_weights(table: Any, name: str | None) -> tuple[Any, Any]:
    """The table without the column of weights, and that column."""
    if name is None:
        return table, None
    weights = table.pop(find_column(table, name))
    # Rows that had no header got numbers for one when their weights were written.
    if list(map(str, table.columns)) == list(map(str, range(table.shape[1]))):
        table.columns = range(table.shape[1])
    return table, weights


def member_lines(model: Any) -> list[str]:
    """What AutoCircuit chose."""
    return [
        f"{m['weight']:4.0%}  {m['members']} x {m['kind']}" for m in getattr(model, "members_", ())
    ]
