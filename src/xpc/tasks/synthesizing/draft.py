"""Drawn rows on their way to keeping the rules."""

import numpy as np

from xpc.tasks.synthesizing.scales import Scale

# How firmly a column's cells stand. A rule rewrites the least firm of its columns.
FREE, GIVEN, SETTLED = 0, 1, 2


class Draft:
    """The (columns, rows) places of drawn rows. A hidden cell keeps its place until the end."""

    def __init__(
        self, scales: list[Scale], places: np.ndarray, keys: int, rng: np.random.Generator
    ) -> None:
        self.scales, self.places, self.rng = scales, places, rng
        self.hidden = np.zeros((len(places) + keys, places.shape[1]), bool)
        self.firmness = np.full(len(places), FREE)
        self.failed = np.zeros(places.shape[1], bool)

    def __getitem__(self, j: int) -> np.ndarray:
        """A column as it will be seen."""
        return np.where(self.hidden[j], np.nan, self.places[j])

    def numbers(self, j: int) -> np.ndarray:
        return self.scales[j].numbers(self.places[j])

    def states(self, j: int) -> np.ndarray:
        """As `Scale.states`. Keys come after the modelled columns, and have one code."""
        return self.scales[j].states(self[j]) if j < len(self.places) else 1 - self.hidden[j]

    def shows(self, *columns: int) -> np.ndarray:
        """The rows that have no gap in these columns."""
        return ~np.logical_or.reduce(self.hidden[list(columns)])

    def write(self, j: int, numbers: np.ndarray) -> np.ndarray:
        """Set a column where it can hold the numbers, and return the rows in which it cannot."""
        places = self.scales[j].places(numbers)
        fits = self.scales[j].in_range(places)
        np.copyto(self.places[j], places, where=fits)
        return ~fits
