"""The ways in which a column's cells may have come to be written."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from xpc.rules.scales import Scale

_FLOAT_WIDTH = 1e-6  # of its column's range, for a number on no grid
CANDIDATES = 11  # true values that are tried for one written value


class Kind(IntEnum):
    """How a cell came about. From `RULE` on, it is wrong."""

    USUAL = 0
    ODD = 1  # right, although the rest of its row says otherwise
    RULE = 2
    SWAP = 3
    TYPO = 4
    CASE = 5
    UNIT = 6
    SIGN = 7
    SENTINEL = 8
    WILD = 9
    WORD = 10


def log_width(scale: Scale) -> float:
    """What turns the model's density of a value into the probability of writing just that."""
    if scale.axis and not scale.axis.whole:
        return float(np.log(_FLOAT_WIDTH * np.ptp(scale.ends) + 1e-300))
    return scale.log_width


class Readings(NamedTuple):
    """By distinct value of one column. Logs are of the probability that a slip writes the value."""

    positions: np.ndarray  # NaN if the model does not know the value
    log_widths: np.ndarray  # less for a number between the steps of its column's grid
    blind_logs: np.ndarray  # (values, kinds) for the slips that do not depend on the true value
    candidates: np.ndarray  # (values, CANDIDATES) positions of true values; NaN for none
    logs: np.ndarray  # (values, CANDIDATES), with their widths
    kinds: np.ndarray  # (values, CANDIDATES)
    doubts: np.ndarray  # the probability that the spelling is wrong, where that is over a half

    @classmethod
    def blank(cls, count: int) -> "Readings":
        """For so many values, and after them for a missing one."""
        count, shape = count + 1, (count + 1, CANDIDATES)
        blind, logs = np.full((count, len(Kind)), -np.inf), np.zeros(shape)
        candidates, kinds = np.full(shape, np.nan), np.zeros(shape, np.int8)
        positions, log_widths = np.full(count, np.nan), np.zeros(count)
        return cls(positions, log_widths, blind, candidates, logs, kinds, np.zeros(count))

    def take(self, which: np.ndarray | slice) -> "Readings":
        return Readings(*(part[which] for part in self))
