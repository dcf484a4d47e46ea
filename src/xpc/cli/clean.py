"""`xpc clean`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from xpc.cli.arguments import DataFiles, Jobs, Output, Seed, option
from xpc.cli.common import about, check_output, note, workers
from xpc.cli.tables import ColumnTypes, Reader, table_of
from xpc.errors import InputError


def clean(
    data: DataFiles,
    reader: Reader,
    types: ColumnTypes,
    reference: Annotated[str | None, option("Rows that are known to be right.", "FILE")] = None,
    confidence: Annotated[float, option("The least probability of a change.", "P")] = 0.9,
    changes: Annotated[Path | None, option("Also write the list of changes.", "FILE")] = None,
    output: Output = None,
    seed: Seed = None,
    jobs: Jobs = None,
) -> None:
    """Write a table with its wrong cells mended, and the others as they were."""
    import numpy as np
    import pandas as pd

    from xpc.cleaning import mending
    from xpc.io.files.spelling import rewrite, write_frames

    confidence, team = mending.check_confidence(confidence), workers(jobs)
    files = reader.files(data, output, types.categorical or (), team, keeps_words=True)
    right = reference and reader.files([reference], output, files.text_labels(), team)
    check_output(changes, *(file.path for each in (files, right) if each for file in each.files))
    if changes and output and changes.resolve() == output.resolve():
        raise InputError("--changes and --output name the same file")
    table, found = table_of(files), []
    with about(*data):
        known = table_of(right) if right else None
        cleaner = mending.learn_cleaner(table, known, types.of(files), seed, team)
    cleaner.workers = replace(team.quiet(), threads=table.threads_per_step(team))

    def mend(chunk: Any) -> Any:
        result = mending.mend(cleaner, chunk.data, chunk.start, confidence)
        rows, is_changed = result.changes["row"], np.zeros(chunk.data.shape, bool)
        is_changed[rows, chunk.data.columns.get_indexer(result.changes["column"])] = True
        found.append(result.changes.assign(row=rows + chunk.start + 1))
        return result.table, is_changed

    rewrite(table, mend, str(output or "-"), team)
    listed = pd.concat(found).sort_values("row", kind="stable").round({"probability": 4})
    if changes is not None:
        write_frames([listed], changes)
    note(
        mending.summary(listed) + " --changes FILE lists them." * (len(listed) > 0 and not changes)
    )
