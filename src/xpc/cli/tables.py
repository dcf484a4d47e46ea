"""The flags that say how tables are read and where they are worked on."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.common import check_output


def _file_option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Reading files")


@dataclass(frozen=True)
class Reader:
    """The flags that settle how a file is read."""

    separator: Annotated[str | None, _file_option("Between cells; found if not given.")] = None
    header: Annotated[
        bool | None, _file_option("Whether the first row holds names.", "--header/--no-header")
    ] = None
    skip_rows: Annotated[int | None, _file_option("Lines above the table.")] = None
    header_rows: Annotated[int | None, _file_option("The names, and rows of units below.")] = None
    decimal: Annotated[str | None, _file_option("The decimal mark: . or ,")] = None
    encoding: Annotated[str, _file_option("Such as cp1252 or utf-16.")] = "utf-8"
    date_format: Annotated[str | None, _file_option("Such as %d/%m/%Y.")] = None
    sheet: Annotated[str | None, _file_option("Of a workbook; the first by default.")] = None
    missing: Annotated[
        list[str] | None,
        _file_option("A mark of missing values, such as -200. Repeat for more."),
    ] = None

    def open(
        self,
        model: Any,
        patterns: Sequence[str],
        output: Path | None,
        weights: str | None = None,
        in_memory: bool = False,
    ) -> Any:
        """The rows of the files for a model. Those columns are text that are so in it."""
        files = self.files(patterns, output, model.schema.text_columns, model.workers, in_memory)
        return table_of(files, weights)

    def files(
        self,
        patterns: Sequence[str],
        output: Path | None,
        texts: Any,
        team: Any,
        keeps: bool = False,
    ) -> Any:
        """The files, scanned. The output may be none of them."""
        from xpc.io.files.options import Options
        from xpc.io.files.reading import Files

        files = Files(patterns, Options(**vars(self), text_columns=texts), team, keeps)
        check_output(output, *(file.path for file in files.files))
        return files


def _cluster_option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Dask cluster")


@dataclass(frozen=True)
class _ClusterOptions:
    scheduler: Annotated[str | None, _cluster_option("Join this scheduler.", "ADDRESS")] = None
    workers: Annotated[int | None, _cluster_option("Start this many local workers.", "N")] = None


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `Reader`, gathered in its argument `reader`."""
    return with_flags(command, Reader, lambda reader, **rest: command(reader=reader, **rest))


def may_use_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --scheduler and --workers, and run it on the cluster that they ask for."""

    def run(place: _ClusterOptions, **rest: Any) -> None:
        is_here = place == _ClusterOptions()
        with nullcontext() if is_here else xpc.cluster(place.scheduler, workers=place.workers):
            command(**rest)

    return with_flags(command, _ClusterOptions, run)


def with_flags(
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

    kept = [p for p in inspect.signature(command).parameters.values() if p.annotation is not group]
    gathered.__signature__ = inspect.Signature([*kept, *flags])  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in [*kept, *flags]}
    return gathered


def table_of(files: Any, weights: str | None = None) -> Any:
    """The rows of scanned files, with the column of weights that a user typed."""
    from xpc.io.files.table import FileTable

    return FileTable(files, None if weights is None else find_column(files, weights))


def find_column(files: Any, name: str) -> Any:
    """The label of the column that a user typed: its name in any case, or its position."""
    from xpc.io.names import Names

    labels, name = files.labels, name.strip()
    return labels[
        Names(labels).position(int(name) if name.isdecimal() and name not in labels else name)
    ]
