"""The flags that say how tables are read, what their columns hold, and where the work is done."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.arguments import column_option, option
from xpc.cli.common import check_output, workers
from xpc.errors import InputError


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
        list[str] | None, _file_option("A mark of missing values, such as -200. Repeat for more.")
    ] = None

    def open(
        self,
        model: Any,
        patterns: Sequence[str],
        output: Path | None,
        weights: str | None = None,
        in_memory: bool = False,
        keeps_words: bool = False,
    ) -> Any:
        """The rows of the files for a model. Those columns are text that are so in it."""
        texts = model.schema.text_columns
        files = self.files(patterns, output, texts, model.workers, in_memory, keeps_words)
        return table_of(files, weights)

    def files(
        self,
        patterns: Sequence[str],
        output: Path | None,
        texts: Any,
        team: Any,
        keeps: bool = False,
        keeps_words: bool = False,
    ) -> Any:
        """The files, scanned. The output may be none of them."""
        from xpc.io.files.options import Options
        from xpc.io.files.reading import Files

        options = Options(**vars(self), text_columns=texts, keeps_words=keeps_words)
        files = Files(patterns, options, team, keeps)
        check_output(output, *(file.path for file in files.files))
        return files


def _type_option(text: str) -> Any:
    return column_option(f"{text}; repeatable.", "Columns")


@dataclass(frozen=True)
class ColumnTypes:
    """The flags that declare columns' types, for the commands that learn from a table."""

    categorical: Annotated[list[str] | None, _type_option("Holds labels, which are public")] = None
    numeric: Annotated[list[str] | None, _type_option("Holds numbers")] = None
    identifier: Annotated[list[str] | None, _type_option("Names someone or something")] = None
    ignore: Annotated[list[str] | None, _type_option("Leave out")] = None

    def open(
        self,
        learner: Any,
        reader: Reader,
        patterns: Sequence[str],
        output: Path | None,
        weights: str | None = None,
        keeps_words: bool = False,
    ) -> Any:
        """The table that a learner is to fit, which is told the types."""
        texts, team = self.categorical or (), workers(learner.n_jobs)
        files = reader.files(patterns, output, texts, team, keeps_words=keeps_words)
        learner.set_params(column_types=self.of(files))
        return table_of(files, weights)

    def of(self, files: Any) -> dict[Any, str] | None:
        """The types by the labels of these files' columns."""
        flags = vars(self).items()
        return {find_column(files, n): kind for kind, names in flags for n in names or ()} or None

    def refuse(self, other: str) -> None:
        """Refuse any of these flags beside a model."""
        if given := [kind for kind, names in vars(self).items() if names]:
            raise InputError(
                f"--{given[0]} does not go with {other}, which has its columns already"
            )


_cluster_option = functools.partial(option, panel="Dask cluster")


@dataclass(frozen=True)
class _ClusterOptions:
    scheduler: Annotated[str | None, _cluster_option("Join this scheduler.", "ADDRESS")] = None
    workers: Annotated[int | None, _cluster_option("Start this many local workers.", "N")] = None

    def joined(self) -> Any:
        """The context in which a command runs."""
        is_local = self.scheduler is None and self.workers is None
        return nullcontext() if is_local else xpc.cluster(self.scheduler, workers=self.workers)


def with_flags(command: Callable[..., None], may_use_cluster: bool) -> Callable[..., None]:
    """The command as Typer needs it, with a flag for each field of its groups of flags.

    If it may use a cluster, it also gets --scheduler and --workers, and runs where they say.
    """
    parameters = dict(signature(command).parameters)
    grouped = [name for name in ("types", "reader", "relations", "privacy") if name in parameters]
    groups: dict[str, Any] = {name: parameters.pop(name).annotation for name in grouped}
    if may_use_cluster:
        groups["cluster"] = _ClusterOptions
    for field in (field for group in groups.values() for field in fields(group)):
        parameters[field.name] = Parameter(
            field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type
        )

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(*(arguments.pop(field.name) for field in fields(group)))
        with arguments.pop("cluster", _ClusterOptions()).joined():
            command(**arguments)

    run.__signature__ = Signature(list(parameters.values()))  # type: ignore[attr-defined]
    run.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return run


def table_of(files: Any, weights: str | None = None) -> Any:
    """The rows of scanned files, with the column of weights that a user typed."""
    from xpc.io.files.table import FileTable

    return FileTable(files, None if weights is None else find_column(files, weights))


def find_column(files: Any, name: str) -> Any:
    """The label of the column that a user typed: its name in any case, or its position."""
    from xpc.io.names import Names

    labels, name = files.labels, name.strip()
    is_position = name.isdecimal() and name not in labels
    return labels[Names(labels).position(int(name) if is_position else name)]
