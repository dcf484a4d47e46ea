"""Finding groups of binary columns with exactly one 1 in each row, as a label is often written."""

from dataclasses import replace

import numpy as np

from xpc.io.values import factorise
from xpc.rules.evidence import NATS, NATS_PER_EXCEPTION, RuleEvidence, may_fail_in
from xpc.rules.lookups import Indicator

_MOST_COLUMNS = 256
_FEWEST_ROWS = 20


def find_indicators(evidence: RuleEvidence, bits: np.ndarray, columns: list[int]) -> None:
    """Add the groups of neighbouring columns. `bits` are some (columns, rows), NaN if missing."""
    totals = np.vstack([np.zeros(bits.shape[1]), np.cumsum(bits == 1, axis=0, dtype=np.int16)])
    start, allowed = 0, may_fail_in(bits.shape[1])
    while start < len(columns) - 1:
        end = start + 1
        while end < min(len(columns), start + _MOST_COLUMNS):
            if np.count_nonzero(totals[end + 1] - totals[start] > 1) > allowed:
                break
            end += 1
        # Rare columns of the next group may fit in too.
        for stop in range(end, start + 1, -1):
            is_empty = (totals[stop] == totals[start]) & ~np.isnan(bits[start:stop]).any(axis=0)
            if np.count_nonzero(is_empty) > allowed:
                break
            group = columns[start:stop]
            cells = np.array(list(map(evidence.positions, group)))
            is_needed = ((cells[-1] == 1) & (cells.sum(axis=0) == 1)).any()
            if is_needed and add_indicators(evidence, group, cells):
                start = stop - 1
                break
        start += 1


def add_indicators(evidence: RuleEvidence, group: list[int], cells: np.ndarray) -> bool:
    """Add a latent label and a rule for each column, if their (columns, rows) cells bear it out."""
    is_counted = evidence.counts(*group) & ~np.isnan(cells).any(axis=0)
    rows, wrong = int(is_counted.sum()), evidence.failures(is_counted & (cells.sum(axis=0) != 1))
    is_free = all(evidence.may_compute(j, ()) for j in group)
    if rows < _FEWEST_ROWS or wrong > may_fail_in(rows) or not is_free:
        return False
    shares = cells[:, is_counted].mean(axis=1).clip(1e-9, 1 - 1e-9)
    chance = np.prod(1 - shares) * np.sum(shares / (1 - shares))  # of one 1, if they were unrelated
    if (rows - wrong) * -np.log(chance) < NATS + NATS_PER_EXCEPTION * wrong:
        return False
    group = [j for j, column in zip(group, cells, strict=True) if (column == 1).any()]
    cells = cells[(cells == 1).any(axis=1)] == 1
    labels = replace(factorise(np.arange(len(group))), declared=True)
    labels = replace(labels, index=np.where(cells.any(axis=0), cells.argmax(axis=0), -1))
    name = " + ".join(evidence.scales[j].name for j in group)
    column, _ = evidence.fitter.fit_cells(name, labels, "categorical")
    latent = evidence.set_column(len(evidence.scales), column, None)
    keys = np.asarray(getattr(column, "values", ()), float)
    for at, j in enumerate(group):
        entries = {"keys": np.arange(len(keys), dtype=float)[None], "values": 1.0 * (keys == at)}
        evidence.add(Indicator, j, [latent], wrong, rows, rare_shares=0 * keys, **entries)
    return True
