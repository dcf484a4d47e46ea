"""Files as a table in chunks, for the estimators."""

from collections.abc import Collection, Iterator
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from xpc._runtime.parallel import Workers
from xpc.io.files.blocks import Block
from xpc.io.files.reading import MAX_READERS, Files
from xpc.io.partitioned import Chunk, Partitioned, Step, report, run_step


class FileTable(Partitioned):
    def __init__(self, files: Files, weight_column: Any = None, left_out: Collection = ()) -> None:
        self.files, self.weight_column, self.left_out = files, weight_column, list(left_out)
        self._said: dict[str, None] = {}

    @property
    def width(self) -> int:
        return len(self.files.labels) - len(self.left_out) - (self.weight_column is not None)

    def measure(self) -> int:
        return self.files.starts[-1]

    def threads_per_step(self, workers: Workers) -> int:
        readers = min(workers.threads, MAX_READERS, len(self.files.starts) - 1)
        return 1 if workers.cluster else workers.threads // readers

    def fold(self, step: Step, combine: Any, workers: Workers, label: str) -> Any:
        return reduce(combine, self.map_rows(step, workers, label))

    def map_rows(
        self, step: Any, workers: Workers, label: str = "Working", finish: Any = None
    ) -> Iterator[Any]:
        """The results of `step`, or what `finish` makes of each, its values and its cells."""
        # The task may be sent to a cluster, so it must not hold the files.
        labels, styles = self.files.labels, self.files.styles
        left_out, weight_column = self.left_out, self.weight_column

        def task(block: Block) -> Any:
            values, cells, place = block.read(labels, styles)
            kept = values.drop(columns=left_out) if left_out else values
            chunk = Chunk(*without_weights(kept, weight_column), block.start, place)
            result, notes = run_step(step, chunk)
            is_finished = finish is None or result is None
            return result if is_finished else finish(result, values, cells, block.is_text), notes

        for result, notes in self.files.map(task, workers, label):
            report(notes, self._said)
            if result is not None:
                yield result

    map_numbers = map_rows


def without_weights(frame: pd.DataFrame, label: Any) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The frame without its column of weights, if it has one, and that column."""
    if label is None:
        return frame, None
    rest = frame.drop(columns=label)
    # Rows that had no header got numbers for one when their weights were written.
    if list(rest.columns) == list(map(str, range(rest.shape[1]))):
        rest.columns = pd.RangeIndex(rest.shape[1])
    return rest, frame[label].to_numpy()
