"""Every table as chunks of rows, and steps over those chunks."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.errors import InputError, PlacedError, gathered_warnings, warn
from xpc.io.frames import as_table
from xpc.io.subsets import take_rows

Result = TypeVar("Result")
_MAX_WARNINGS = 20


class Chunk(NamedTuple):
    """Some rows in memory."""

    data: Any
    weights: np.ndarray | None  # not checked yet
    start: int  # at least the number of rows before; known once the table has been measured
    place: Callable[[int | None], str]  # names the chunk, or one of its rows

    def take(self, positions: np.ndarray) -> "Chunk":
        """Some of the rows."""
        weights = None if self.weights is None else self.weights[positions]
        return self._replace(data=take_rows(self.data, positions), weights=weights)


Step = Callable[[Chunk], Any]
RandomStep = Callable[[Chunk, Any], Any]  # also takes a random state


class Outcome(NamedTuple):
    """What a step made of some chunks, and its warnings. The value is None without rows."""

    value: Any = None
    notes: tuple[str, ...] = ()

    def join(self, later: "Outcome", combine: Callable[[Any, Any], Any]) -> "Outcome":
        """The outcome of both."""
        notes = tuple(dict.fromkeys(self.notes + later.notes))[:_MAX_WARNINGS]
        if self.value is None or later.value is None:
            return Outcome(later.value if self.value is None else self.value, notes)
        return Outcome(combine(self.value, later.value), notes)


class Partitioned(ABC):
    """A table in chunks, wherever they are."""

    is_in_memory: ClassVar[bool] = False

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns."""

    @abstractmethod
    def measure(self) -> int:
        """The number of rows; for text, of the lines that may hold them."""

    @abstractmethod
    def fold(
        self,
        step: Callable[[Chunk], Result],
        combine: Callable[[Result, Result], Result],
        workers: Workers,
        label: str,
    ) -> Result:
        """Combine the results of `step` on each chunk that has rows, keeping their order."""

    @abstractmethod
    def map_rows(self, step: Step, workers: Workers) -> Any:
        """Lazily, the results of a step that keeps a chunk's rows and columns."""

    @abstractmethod
    def map_numbers(self, step: Callable[[Chunk], np.ndarray], workers: Workers) -> Any:
        """Lazily, the results of a step that gives a float for each row."""

    def threads_per_step(self, workers: Workers) -> int:
        """The threads that one step may use, while others run beside it."""
        return 1

    def map_draws(self, step: RandomStep, rng: np.random.Generator, workers: Workers) -> Any:
        """As `map_rows`, for a step that also takes a random state."""
        return self.map_rows(seeded(step, rng), workers)


class InMemory(Partitioned):
    """A table of one chunk. Its steps run at once, and speak to the caller themselves."""

    is_in_memory = True

    def __init__(self, data: Any, weights: Any = None) -> None:
        self._table = as_table(data)
        self.chunk = Chunk(self._table.data, weights, 0, str)

    @property
    def width(self) -> int:
        return self._table.shape[1]

    def measure(self) -> int:
        return self._table.shape[0]

    def fold(self, step: Step, combine: Any, workers: Workers, label: str) -> Any:
        return step(self.chunk)

    def map_rows(self, step: Step, workers: Workers) -> Any:
        return step(self.chunk)

    map_numbers = map_rows

    def map_draws(self, step: RandomStep, rng: np.random.Generator, workers: Workers) -> Any:
        return step(self.chunk, rng)


def seeded(step: RandomStep, rng: np.random.Generator) -> Step:
    """The step with a seed for each chunk, whichever of them runs first."""
    seed = int(rng.integers(2**63))
    return lambda chunk: step(chunk, [seed, chunk.start])


def score_in_blocks(step: Step, rows: int, workers: Workers, chunk: Chunk) -> np.ndarray:
    """A step's number for each row of a table in memory, taking so many rows at a time."""
    count, said, found = chunk.data.shape[0], dict[str, None](), []

    def run(first: int) -> Outcome:
        block = chunk.take(np.arange(first, min(count, first + rows)))
        return run_step(step, block._replace(place=lambda row: f"row {first + (row or 0)}"))

    for scores, notes in workers.map(run, range(0, count, rows), "Scoring"):
        report(notes, said)
        found.append(scores)
    return np.concatenate(found)


def run_step(step: Step, chunk: Chunk) -> Outcome:
    """The outcome of one chunk. An error names the row that causes it, if one does."""
    if not chunk.data.shape[0]:
        return Outcome()
    with gathered_warnings() as notes:
        try:
            return Outcome(step(chunk), tuple(notes))
        except InputError as error:
            raise _placed(step, chunk, error) from None


def _placed(step: Step, chunk: Chunk, error: InputError) -> PlacedError:
    def failure(first: int, end: int) -> InputError | None:
        try:
            step(chunk.take(np.arange(first, end)))
        except InputError as found:
            return found
        return None

    first, end = 0, chunk.data.shape[0]
    if not (failure(0, 1) and failure(end - 1, end)):
        while end - first > 1:
            middle = (first + end) // 2
            first, end = (first, middle) if failure(first, middle) else (middle, end)
        if found := failure(first, end):
            reason = re.sub(r"\brow 0\b", "this row", str(found), count=1)
            return PlacedError(f"{chunk.place(first)}: {reason}")
    return PlacedError(f"{chunk.place(None)}: {error}")


def report(notes: Iterable[str], said: dict[str, None]) -> None:
    """Warn of what has not been said yet, up to a limit."""
    for note in notes:
        if note not in said and len(said) < _MAX_WARNINGS:
            said[note] = None
            warn(note)


def draw_rows(chunk: Chunk, chances: Any, seed: int) -> np.ndarray:
    """The rows that win their chance. A row's luck depends on its position alone."""
    rng = np.random.Generator(np.random.PCG64(seed).advance(int(chunk.start)))
    return np.flatnonzero(rng.random(chunk.data.shape[0]) < chances)
