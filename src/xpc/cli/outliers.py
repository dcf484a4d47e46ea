"""`xpc outliers`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.arguments import DataFiles, Jobs, Output, Seed, option
from xpc.cli.common import (
    about,
    check_output,
    note,
    open_estimator,
    run_options,
    with_columns,
    workers,
)
from xpc.cli.tables import ColumnTypes, Reader
from xpc.errors import InputError, gathered_warnings

_MOST_REASONS = 3


def outliers(
    data: DataFiles,
    reader: Reader,
    types: ColumnTypes,
    model: Annotated[
        Path | None, option("A saved detector or model; learned by default.", "MODEL")
    ] = None,
    save: Annotated[Path | None, option("Save the detector.", "MODEL")] = None,
    top: Annotated[int, typer.Option(min=1, max=10**6, help="How many rows to list.")] = 20,
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Write the strangest rows of a table, strangest first, each with its reason."""
    import numpy as np

    from xpc.estimators.queries import model_of
    from xpc.io.files.spelling import rewrite

    check_output(output, model)
    check_output(save, *data)
    if save and output and save.resolve() == output.resolve():
        raise InputError("--save and --output name the same file")
    if model is None:
        learner = xpc.AutoCircuit(effort="fast", **run_options(jobs))
        table = types.open(learner, reader, data, output, keeps_words=True)
        detector = xpc.CircuitOutlierDetector(learner, contamination="auto", random_state=seed)
        with about(*data):
            detector.fit(table)
    else:
        types.refuse("--model")
        if not hasattr(detector := xpc.load(model), "offset_"):
            detector = xpc.CircuitOutlierDetector.from_model(
                open_estimator(model), random_state=seed
            )
        table = reader.open(model_of(detector.estimator_), data, output, keeps_words=True)
    team = workers(jobs)
    if save is not None:
        check_output(save, *(file.path for file in table.files.files))  # of globs and folders
        detector.estimator_.set_params(n_jobs=None, verbose=False)
        detector.save(save)
        note(f"Saved the detector to {save}")
    detector.estimator_.set_params(n_jobs=table.threads_per_step(team), verbose=False)

    def strangest(chunk: Any) -> Any:
        # A label that the detector's sample of this very table lacks is only rare.
        with gathered_warnings() if model is None else nullcontext():
            scores = detector.score_samples(chunk.data)
        worst = np.sort(np.argsort(scores, kind="stable")[:top])
        return chunk.start, worst, scores[worst], len(scores), np.sum(scores < detector.offset_)

    parts = table.map_rows(strangest, team, "Scoring")
    starts, rows, scores, sizes, flagged = zip(*parts, strict=True)
    chosen = np.sort(np.argsort(np.concatenate(scores), kind="stable")[:top])
    positions = np.concatenate(list(map(np.add, starts, rows)))[chosen]
    numbers = np.concatenate(list(map(np.add, np.cumsum([1, *sizes]), rows)))[chosen]
    found = np.concatenate(scores)[chosen]

    def choose(chunk: Any) -> Any:
        here = slice(*positions.searchsorted([chunk.start, chunk.start + len(chunk.data)]))
        kept = chunk.data.iloc[positions[here] - chunk.start]
        with gathered_warnings():
            reasons = _reasons(detector, kept) if len(kept) else np.empty(0, str)
        added = {"row": numbers[here], "strangeness": -found[here].round(2), "reason": reasons}
        return with_columns(kept, added, table.files.labels)

    rewrite(table, choose, str(output or "-"), team, np.argsort(found, kind="stable"))
    cutoff = -detector.offset_
    note(
        f"Rows that stand apart, with a strangeness over {cutoff:.2f}: "
        f"{sum(flagged):,} of {sum(sizes):,}."
    )


def _reasons(detector: Any, rows: Any) -> list[str]:
    from xpc.io.values import value_text

    reasons: list[list[str]] = [[] for _ in range(len(rows))]
    for cell in detector.explain(rows, every_row=True).itertuples():
        span = "" if cell.low is None else f" ({value_text(cell.low)} to {value_text(cell.high)})"
        said = f"{cell.column} is {value_text(cell.value)}, expected {value_text(cell.expected)}"
        reasons[cell.row].append(said + span)
    return ["; ".join(texts[:_MOST_REASONS]) or "its cells are rare together" for texts in reasons]
