"""The flags that declare columns' types, for the commands that learn from a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from xpc.cli.common import workers
from xpc.cli.tables import Reader, find_column, table_of, with_flags
from xpc.errors import InputError


def _columns(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{text}; repeatable.", rich_help_panel="Columns")


@dataclass(frozen=True)
class ColumnTypes:
    categorical: Annotated[list[str] | None, _columns("Holds labels, which are public")] = None
    numeric: Annotated[list[str] | None, _columns("Holds numbers")] = None
    identifier: Annotated[list[str] | None, _columns("Names someone or something")] = None
    ignore: Annotated[list[str] | None, _columns("Leave out")] = None

    def open(
        self,
        learner: Any,
        reader: Reader,
        patterns: Sequence[str],
        output: Path | None,
        weights: str | None = None,
    ) -> Any:
        """The table that a learner is to fit, which is told the types."""
        table = table_of(
            reader.files(patterns, output, self.categorical or (), workers(learner.n_jobs)), weights
        )
        flags = vars(self).items()
        types = {
            find_column(table.files, name): kind for kind, names in flags for name in names or ()
        }
        learner.set_params(column_types=types or None)
        return table

    def refuse(self, other: str) -> None:
        """Refuse any of these flags beside a model."""
        for kind, names in vars(self).items():
            if names:
                raise InputError(
                    f"--{kind} does not go with {other}, which has its columns already"
                )


def declares_types(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `ColumnTypes`, gathered in its argument `types`."""
    return with_flags(command, ColumnTypes, lambda types, **rest: command(types=types, **rest))
