"""The flags that say how tables are read and where they are worked on."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.common import check_output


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

    def open(
        self,
        patterns: Sequence[str],
        text_columns: Iterable[Any] = (),
        output: Path | None = None,
    ) -> Any:
        """The rows of the files: a frame if they are few, and otherwise a `FileTable`."""
        from xpc._parallel import Workers
        from xpc.io.files.file_table import FileTable, is_small
        from xpc.io.files.listing import list_files
        from xpc.io.files.text import TextOptions

        entries = list_files(patterns)
        options: dict[str, Any] = vars(self) | {"text_columns": list(text_columns)}
        check_output(output, *(entry.path for entry in entries))
        if is_small(entries):
            return xpc.read_table(entries[0].path, **options)
        return FileTable(entries, TextOptions(**options), Workers(verbose=sys.stderr.isatty()))

    def open_for(self, model: Any, patterns: Sequence[str], output: Path | None = None) -> Any:
        """As `open`, with a model's text columns kept as text."""
        return self.open(patterns, model._schema.text_columns, output)


def _cluster_option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Dask cluster")


@dataclass(frozen=True)
class _Place:
    scheduler: Annotated[str | None, _cluster_option("Join this scheduler.", "ADDRESS")] = None
    workers: Annotated[int | None, _cluster_option("Start this many local workers.", "N")] = None


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `Reader`, gathered in its argument `reader`."""
    return _with_flags(command, Reader, lambda reader, **own: command(reader=reader, **own))


def may_use_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --scheduler and --workers, and run it on the cluster that they ask for."""

    def run(place: _Place, **own: Any) -> None:
        is_here = place == _Place()
        with nullcontext() if is_here else xpc.cluster(place.scheduler, workers=place.workers):
            command(**own)

    return _with_flags(command, _Place, run)


def _with_flags(
    command: Callable[..., None], group: Any, run: Callable[..., None]
) -> Callable[..., None]:
    flags = [
        inspect.Parameter(
            f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type
        )
        for f in fields(group)
    ]

    @functools.wraps(command)
    def gathered(**arguments: Any) -> None:
        run(group(**{flag.name: arguments.pop(flag.name) for flag in flags}), **arguments)

    own = [p for p in inspect.signature(command).parameters.values() if p.annotation is not group]
    gathered.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in [*own, *flags]}
    return gathered


def is_in_pieces(table: Any) -> bool:
    """Whether `Reader.open` gave a `FileTable`."""
    from xpc.io.partitioned import Partitioned

    return isinstance(table, Partitioned)


def row_count(table: Any) -> int:
    """The number of rows, once they have been read."""
    return int(table.rows_read if is_in_pieces(table) else len(table))


def find_column(table: Any, name: str) -> Any:
    """The label of the column that a user typed: its name in any case, or its position."""
    from xpc.io.names import Names

    labels, name = table.columns.tolist(), name.strip()
    return labels[
        Names(labels).position(int(name) if name.isdecimal() and name not in labels else name)
    ]


def split_weights(table: Any, name: str | None) -> tuple[Any, Any]:
    """The table without the column of weights, and that column unless the table keeps it."""
    from xpc.io.files.file_table import without_weights

    label = None if name is None else find_column(table, name)
    if not is_in_pieces(table):
        return without_weights(table, label)
    table.weight_column = label
    return table, None
