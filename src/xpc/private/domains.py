"""Each column's possible values: as the user gives them, or from noisy counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from xpc.errors import InputError
from xpc.io.values import factorise_items
from xpc.private.cells import Cells
from xpc.private.curator import Curator
from xpc.schema.calendar import DAY

OTHER, MAX_VALUES = "(other)", 10_000
_OCTAVES = 2.0 ** np.arange(-20, 51)
_SIZES = np.concatenate([[-np.inf], -_OCTAVES[::-1], [-0.0, 5e-324], _OCTAVES, [np.inf]])
_YEARS = np.arange("1900", "2101", dtype="M8[Y]").astype("M8[s]").astype(float)
_DECIMALS, _ZOOMS = 4, 2
_EACH_VALUE, _EVEN_CELLS = 256, 64  # whole numbers that each get a cell; else so many of one width
# Shares of the budget, if no column has a domain.
_KINDS_SHARE, _STEPS_SHARE, _LABELS_SHARE, _MORE_LABELS_SHARE = 0.03, 0.005, 0.12, 0.18
_SURE, _TEXT = 4.0, 0.1  # standard deviations of a count that is no noise; a share of the cells


@dataclass(frozen=True, eq=False)
class Labels:
    """The cells are the values, then missing. With `is_open`, the last value is any other."""

    values: np.ndarray
    is_open: bool = False

    @property
    def size(self) -> int:
        return len(self.values) + 1

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        cells = Cells.of_values(self.values)
        labels = np.array(cells.labels())[cells.places]
        return {label: at for at, label in enumerate(labels)} | {None: len(self.values)}

    def __call__(self, cells: Cells) -> np.ndarray:
        other = len(self.values) - self.is_open
        return np.array([self._codes.get(label, other) for label in cells.labels()])


@dataclass(frozen=True, eq=False)
class Numbers:
    """The cells are stretches of positions, then missing. The ends take what lies beyond."""

    edges: np.ndarray
    step: float | None  # of whole positions, in numbers or seconds
    is_date: bool
    is_found: bool  # so that its ends may be empty

    @classmethod
    def between(
        cls, low: float, high: float, step: float | None, is_date: bool, is_found: bool
    ) -> "Numbers":
        """Cells of one width, and finer ones towards 0, which has its own."""
        if step:
            low, high = np.ceil(round(low / step, 6)), np.floor(round(high / step, 6))
        halves = np.sqrt(2) ** np.arange(-40, 102)
        halves = halves[halves > (high - low) / 2**14] * (not is_date)
        cuts = np.concatenate([np.linspace(low, high, _EVEN_CELLS + 1), halves, -halves])
        if step:
            if high - low < _EACH_VALUE:
                cuts = np.arange(low, high + 1)
            else:
                cuts = np.append(np.ceil(cuts), [] if is_date else [0, 1])
            cuts, low, high = cuts - 0.5, low - 0.5, high + 0.5
        elif not is_date:
            cuts = np.append(cuts, [0, (high - low) * 1e-12])
        return cls(np.unique(np.append(cuts, [low, high]).clip(low, high)), step, is_date, is_found)

    @property
    def size(self) -> int:
        return len(self.edges)

    def __call__(self, cells: Cells) -> np.ndarray:
        x = cells.seconds if self.is_date else cells.numbers
        if self.step:
            x = (np.floor if self.is_date else np.rint)(x.clip(-1e200, 1e200) / self.step)
        return np.where(np.isnan(x), self.size - 1, self.edges[1:-1].searchsorted(x, "right"))


Domain = Labels | Numbers


def given_domain(public: Any) -> Domain:
    """A tuple or {"min": ..., "max": ...} is a range, and a list has the values."""
    if isinstance(public, Mapping) and public.keys() == {"min", "max"}:
        public = public["min"], public["max"]
    if isinstance(public, tuple):
        cells = Cells.of_values(public)
        is_date = bool(np.isnan(cells.numbers).all())
        ends = (cells.seconds if is_date else cells.numbers)[cells.places]
        if len(ends) != 2 or not -(2.0**50) < ends[0] < ends[1] < 2.0**50:
            raise InputError(
                f"a range is two numbers or dates in rising order, within ±1e15; got {public!r}"
            )
        is_whole = all(isinstance(end, int | np.integer) for end in public)
        step = (1 if (ends % DAY).any() else DAY) if is_date else 1 if is_whole else None
        return Numbers.between(ends[0], ends[1], step, is_date, False)
    if isinstance(public, str | Mapping) or not np.iterable(public):
        raise InputError(f"a domain is a tuple of two ends, or a list of values; got {public!r}")
    values = factorise_items(public).distinct
    if not 0 < len(values) <= MAX_VALUES:
        raise InputError(f"a list has 1 to {MAX_VALUES:,} values; got {len(values):,}")
    return Labels(values if values.dtype == object else np.sort(values))


class _Range(NamedTuple):
    low: float
    high: float
    is_date: bool


def _kinds(cells: Cells) -> np.ndarray:
    """Missing, text, then each signed power of two, then each year."""
    sizes = _SIZES[1:-1].searchsorted(cells.numbers, "right")
    years = _YEARS[1:-1].searchsorted(cells.seconds, "right")
    is_text = np.not_equal(cells.texts, np.array(None))
    others = np.where(np.isnan(cells.seconds), is_text, len(_SIZES) + 1 + years)
    return np.where(np.isnan(cells.numbers), others, 2 + sizes)


def _steps(is_date: bool, cells: Cells) -> np.ndarray:
    """The decimals that each number needs; for a date, 1 if it has a time of day."""
    if is_date:
        return (np.nan_to_num(cells.seconds) % DAY != 0).astype(int)
    numbers = np.nan_to_num(cells.numbers).clip(-1e200, 1e200)
    scaled = np.outer(10.0 ** np.arange(_DECIMALS + 1), numbers)
    return np.sum(np.abs(scaled - np.rint(scaled)) > 1e-7 * np.abs(scaled).clip(max=1e5), axis=0)


def find_domains(curator: Curator, columns: list[int], width: int) -> dict[int, Domain]:
    """Of some of so many columns. One in which nothing is common enough gets none."""
    share, size = _KINDS_SHARE / width, len(_SIZES) + len(_YEARS)
    kinds = curator.histograms(dict.fromkeys(columns, (_kinds, size)), share, "kinds")
    deviation = curator.budget.deviation(curator.cap, share)
    ranges, texts = dict[int, _Range](), dict[int, float]()
    narrow = dict[int, float]()  # the rows of the columns that may be worth a closer look
    for at, counts in kinds.items():
        sure = counts * (counts > _SURE * deviation)
        _, (text,), sizes, years = np.split(sure, [1, 2, len(_SIZES) + 1])
        is_date = bool(years.sum() > sizes.sum())
        counts, edges = (years, _YEARS) if is_date else (sizes, _SIZES.clip(-(2.0**50), 2.0**50))
        if text > _TEXT * counts.sum():
            texts[at] = text + sizes.sum() + years.sum()
        elif len(held := np.flatnonzero(counts)):
            # The next stretch on each side takes a tail that is too thin to show, but not past 0.
            low, high = edges[max(held[0] - 1, 0)], edges[min(held[-1] + 2, len(counts))]
            low = 0 if edges[held[0]] >= 0 > low else low
            high = 0 if high > 0 >= edges[held[-1] + 1] else high
            ranges[at] = _Range(low, high if high > low + 1e-300 else 1, is_date)
            if np.ptp(held) <= 1 and low * high != 0:
                narrow[at] = counts.sum()
    for _ in range(_ZOOMS):
        narrow = _zoom(curator, ranges, narrow, share / 2)
    found, share = dict[int, Domain](), _STEPS_SHARE / max(1, len(ranges)) * len(columns) / width
    coders = {at: (partial(_steps, ranges[at].is_date), _DECIMALS + 2) for at in ranges}
    for at, counts in curator.histograms(coders, share, "kinds").items():
        is_sure = counts > _SURE * curator.budget.deviation(curator.cap, share)
        low, high, is_date = ranges[at]
        step = _step(ranges[at], int(np.flatnonzero(is_sure).max(initial=0)))
        found[at] = Numbers.between(low, high, step, is_date, True)
    return found | _find_labels(curator, texts, width)


def _step(found: _Range, decimals: int) -> float | None:
    if found.is_date:
        return 1 if decimals else DAY
    step = 10.0**-decimals
    fits = found.high - found.low >= step and max(-found.low, found.high) / step < 2**50
    return step if fits and decimals <= _DECIMALS else None


def _zoom(
    curator: Curator, ranges: dict[int, _Range], rows: dict[int, float], share: float
) -> dict[int, float]:
    """Narrow the ranges whose rows lie in a small part, as years do. Returns those narrowed."""
    views = {
        at: Numbers(np.linspace(*ranges[at][:2], _EVEN_CELLS + 1), None, ranges[at].is_date, True)
        for at in rows
    }
    coders = {at: (view, view.size) for at, view in views.items()}
    deviation, narrowed = curator.budget.deviation(curator.cap, share), {}
    for at, counts in curator.histograms(coders, share, "kinds").items():
        held = np.flatnonzero(counts[:-1] > _SURE * deviation)
        if len(held) and (span := np.ptp(held) + 1) <= _EVEN_CELLS / 8:
            first, last = max(0, held[0] - span), min(_EVEN_CELLS, held[-1] + 1 + span)
            low, high = views[at].edges[[first, last]]
            if counts[first:last].sum() > 0.95 * rows[at] - 2 * deviation * np.sqrt(3 * span):
                ranges[at], narrowed[at] = ranges[at]._replace(low=low, high=high), rows[at]
    return {at: n for at, n in narrowed.items() if ranges[at].high - ranges[at].low > 1e-6}


def _find_labels(curator: Curator, rows: dict[int, float], width: int) -> dict[int, Domain]:
    """A second look goes to the columns with most rows in labels that the first did not find."""
    delta_share, part = 0.5 / max(1, len(rows)), min(1, 1.5 * len(rows) / width)
    shares = dict.fromkeys(rows, _LABELS_SHARE * part * 2 * delta_share)
    labels = curator.common_labels(shares, delta_share)
    lacking = {
        at: max(0, rows[at] - sum(found.values())) ** 2 for at, found in labels.items() if found
    }
    total = sum(lacking.values())
    shares = {
        at: _MORE_LABELS_SHARE * part * lack / total
        for at, lack in lacking.items()
        if lack > total / 10
    }
    for at, more in curator.common_labels(shares, delta_share).items():
        labels[at] |= more
    return {
        at: Labels(np.array([False, True]))
        if found.keys() == {"False", "True"}
        else Labels(np.array([*sorted(found.keys() - {OTHER})[:MAX_VALUES], OTHER], object), True)
        for at, found in labels.items()
        if found
    }
