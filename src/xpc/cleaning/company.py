"""Whether a value keeps company of its own. A slip strikes rows at random, and a real code not."""

import numpy as np
import scipy

from xpc.io.values import Factorised

_QUANTILES, _MOST_GROUPS, _MOST_COLUMNS, _MOST_ROWS = 8, 256, 50, 1000
_CONCENTRATION = 2.0
_OWN_COLUMNS = 0.5  # the share of the columns in which a real value differs from its peers


class Company:
    """A table's cells in coarse groups, which are numbered through all columns."""

    def __init__(self, columns: dict[int, Factorised]) -> None:
        self.positions = np.array(list(columns)[:_MOST_COLUMNS])
        groups = np.array([_groups(columns[at]) for at in self.positions.tolist()]).T
        sizes = groups.max(axis=0) + 1
        self.groups = groups + np.cumsum(sizes) - sizes
        self.owners = np.arange(len(sizes)).repeat(sizes)
        self.shares = np.bincount(self.groups.ravel()) / len(groups)

    def profile(self, rows: np.ndarray) -> np.ndarray:
        """The log probability of each group for one more row like these."""
        rows = rows[:: 1 + len(rows) // _MOST_ROWS]
        counts = np.bincount(self.groups[rows].ravel(), minlength=len(self.shares))
        unseen = (1 + np.bincount(self.owners, counts == 1))[self.owners]
        return np.log((counts + unseen * self.shares + 1e-300) / (len(rows) + unseen))

    def evidence(self, at: int, rows: np.ndarray, profiles: list[np.ndarray]) -> np.ndarray:
        """The nats against some rows being like each profile, in the columns other than `at`."""
        held, counts = np.unique(self.groups[rows], return_counts=True)
        prior = _CONCENTRATION * self.shares[held]
        log_gamma, log_shares = scipy.special.gammaln, np.array([p[held] for p in profiles])
        terms = log_gamma(prior + counts) - log_gamma(prior) - counts * log_shares
        starts = np.flatnonzero(np.diff(self.owners[held], prepend=-1))
        logs = np.add.reduceat(terms, starts, axis=1)
        logs += log_gamma(_CONCENTRATION) - log_gamma(_CONCENTRATION + len(rows))
        logs = np.logaddexp(np.log(1 - _OWN_COLUMNS), np.log(_OWN_COLUMNS) + logs)
        return logs[:, self.positions != at].sum(axis=1)


def _groups(cells: Factorised) -> np.ndarray:
    counts = cells.counts(None)
    groups = np.argsort(np.argsort(-counts, kind="stable")).clip(max=_MOST_GROUPS)
    groups[counts == 1] = min(_MOST_GROUPS, np.sum(counts > 1))  # which may be slips too
    if cells.distinct.dtype != object and len(groups) > 8 * _QUANTILES:
        order = np.argsort(cells.distinct)
        groups[order] = (np.cumsum(counts[order]) - 1) * _QUANTILES // counts.sum()
    return cells.spread(groups + 1, 0)
