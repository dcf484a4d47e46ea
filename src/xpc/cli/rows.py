"""The commands that take or give rows."""

import json
import math

from xpc.cli.common import (
    DataFile,
    Jobs,
    Json,
    ModelFile,
    Output,
    Reader,
    about,
    check_output,
    note,
    open_model,
    reads_tables,
    write,
)


@reads_tables
def score(
    model: ModelFile,
    data: DataFile,
    reader: Reader,
    output: Output = None,
    as_json: Json = False,
    jobs: Jobs = None,
) -> None:
    """Print the mean log-likelihood of a table. With -o, write each row's (-o - prints them)."""
    check_output(output, model, data)
    fitted = open_model(model, jobs)
    table = reader.read_for(fitted, data)
    with about(data):
        scores = fitted.score_samples(table)
    if output is not None:
        write({"log_likelihood": scores}, output)
    mean = float(scores.mean())
    summary = f"Mean log-likelihood of {len(scores):,} rows: {mean:.4f}"
    if as_json:
        # JSON has no minus infinity.
        finite = mean if math.isfinite(mean) else None
        summary = json.dumps({"rows": len(scores), "mean_log_likelihood": finite})
    (note if str(output) == "-" else print)(summary)
