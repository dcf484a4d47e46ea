"""`xpc outliers`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.column_types import ColumnTypes, declares_types
from xpc.cli.common import (
    DataFiles,
    Jobs,
    Output,
    Seed,
    about,
    check_output,
    note,
    open_estimator,
    unused_name,
    workers,
)
from xpc.cli.tables import Reader, reads_tables

_MOST_REASONS = 3


@reads_tables
@declares_types
def outliers(
    data: DataFiles,
    reader: Reader,
    types: ColumnTypes,
    model: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Judges the cells; learned by default.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, max=10**6, help="How many rows to list.")] = 20,
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Write the strangest rows of a table, strangest first, each with its reason."""
    import numpy as np

    from xpc.errors import gathered_warnings
    from xpc.estimators.queries import model_of
    from xpc.io.files.spelling import rewrite

    check_output(output, model)
    learner = xpc.AutoCircuit(effort="fast", n_jobs=jobs, verbose=sys.stderr.isatty())
    detector = xpc.CircuitOutlierDetector(learner, contamination="auto", random_state=seed)
    if model is None:
        table = types.open(learner, reader, data, output)
    else:
        types.refuse("--model")
        table = reader.open(model_of(fitted := open_estimator(model, jobs)), data, output)
    with about(*data):
        detector.fit(table) if model is None else detector._fit_around(fitted, table)
    team = workers(jobs)
    detector.estimator_.set_params(n_jobs=table.threads_per_step(team), verbose=False)

    def strangest(chunk: Any) -> Any:
        scores = detector.score_samples(chunk.data)
        worst = np.sort(np.argsort(scores, kind="stable")[:top])
        return chunk.start, worst, scores[worst], len(scores), np.sum(scores < detector.offset_)

    starts, rows, scores, sizes, flagged = zip(
        *table.map_rows(strangest, team, "Scoring"), strict=True
    )
    chosen = np.sort(np.argsort(np.concatenate(scores), kind="stable")[:top])
    positions, numbers, found = (
        np.concatenate(parts)[chosen]
        for parts in (
            list(map(np.add, starts, rows)),
            list(map(np.add, np.cumsum([1, *sizes]), rows)),
            scores,
        )
    )
    names = [
        unused_name(name, table.files.labels, "xpc") for name in ("row", "strangeness", "reason")
    ]

    def choose(chunk: Any) -> Any:
        here = slice(*positions.searchsorted([chunk.start, chunk.start + len(chunk.data)]))
        kept = chunk.data.iloc[positions[here] - chunk.start]
        with gathered_warnings():
            reasons = _reasons(detector, kept) if len(kept) else np.empty(0, str)
        return kept.assign(
            **dict(zip(names, [numbers[here], -found[here].round(2), reasons], strict=True))
        )

    rewrite(table, choose, str(output or "-"), team, np.argsort(found, kind="stable"))
    cutoff = -detector.offset_
    note(
        f"Rows that stand apart, with a strangeness over {cutoff:.2f}: "
        f"{sum(flagged):,} of {sum(sizes):,}."
    )


def _reasons(detector: Any, rows: Any) -> list[str]:
    from xpc.io.values import value_text

    reasons: list[list[str]] = [[] for _ in range(len(rows))]
    for cell in detector._explain(rows, everywhere=True).itertuples():
        span = "" if cell.low is None else f" ({value_text(cell.low)} to {value_text(cell.high)})"
        said = f"{cell.column} is {value_text(cell.value)}, expected {value_text(cell.expected)}"
        reasons[cell.row].append(said + span)
    return ["; ".join(texts[:_MOST_REASONS]) or "its cells are rare together" for texts in reasons]
