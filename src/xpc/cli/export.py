"""`xpc export`."""

from pathlib import Path
from typing import Annotated

import typer

from xpc.cli.common import ModelFile, check_output, open_model


def export(
    model: ModelFile,
    output: Annotated[
        Path, typer.Argument(metavar="OUT", help="A .dot, .jpc, .json, .psdd or .vtree file.")
    ],
) -> None:
    """Write a model's circuit for another tool, in the format of the suffix."""
    from xpc.formats import foreign

    check_output(output, model)
    foreign.export(open_model(model), output)
