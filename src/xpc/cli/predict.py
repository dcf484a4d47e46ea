"""`xpc predict`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from xpc.cli.arguments import DataFiles, Jobs, ModelFile, Output, column_option, option
from xpc.cli.common import check_output, model_column, open_model, with_columns
from xpc.cli.tables import Reader
from xpc.errors import InputError


def predict(
    model: ModelFile,
    data: DataFiles,
    reader: Reader,
    target: Annotated[str, column_option("The column to predict.")],
    quantiles: Annotated[str | None, option("Add these, such as 0.05,0.95.", "Q,Q")] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Other columns may be absent too.")
    ] = False,
    output: Output = None,
    jobs: Jobs = None,
) -> None:
    """Add a column's prediction to each row: the mean, or the likeliest value and its chance."""
    from xpc.inference.quantiles import check_levels
    from xpc.io.files.spelling import rewrite
    from xpc.model import predictions

    check_output(output, model)
    fitted = open_model(model, jobs)
    table, name = reader.open(fitted, data, output), model_column(fitted, target)
    try:
        levels: Any = [] if quantiles is None else check_levels([*map(float, quantiles.split(","))])
    except ValueError:
        raise InputError(
            f"--quantiles takes numbers from 0 to 1, such as 0.05,0.95; got {quantiles!r}"
        ) from None
    local, j = replace(fitted, is_partial=partial).chunks(table)[1], fitted.schema.index(name)

    def add(chunk: Any) -> Any:
        guess, chance = predictions.predict(local, chunk.data, j)
        added = {f"predicted {name}": guess} | ({} if chance is None else {"probability": chance})
        if len(levels):
            found = predictions.quantiles(local, chunk.data, j, levels).T
            added |= {f"{name} {100 * q:g}%": row for q, row in zip(levels, found, strict=True)}
        return with_columns(chunk.data, added, table.files.labels)

    rewrite(table, add, str(output or "-"), fitted.workers)
