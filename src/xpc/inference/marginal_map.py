"""The likeliest values of some cells, with the other missing cells summed out: branch and bound.

A row is settled as soon as a filling is as likely as its bound. Where the circuit is
deterministic in the chosen columns, the first pass does that.
"""

from typing import NamedTuple

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.deciders import deciding_columns
from xpc.circuit.evaluate import blocks, log_likelihoods
from xpc.circuit.scalar import count_parameters
from xpc.circuit.structure import columns_in
from xpc.errors import NotTractableError
from xpc.inference.posterior import posteriors
from xpc.kernels.circuit.bounds import FREE, bound_rows
from xpc.kernels.rows.packing import MISSING, Detail, Rows, frozen, pack_codes

# The search for one row ends after this many bounds, or after this many visits of a parameter.
MAX_BOUNDS, MAX_VISITS = 200_000, 2_000_000_000
# Logs that differ by less are a tie.
_TIE = 1e-10
_BLOCK_ROWS, _BRANCHES_AT_ONCE, _VISITS_PER_CALL = 256, 32, 100_000_000


class _Branches(NamedTuple):
    """Rows of which some chosen cells are fixed."""

    owners: np.ndarray
    codes: np.ndarray
    bounds: np.ndarray

    def take(self, which: np.ndarray | slice) -> "_Branches":
        return _Branches(*(field[which] for field in self))


def marginal_map(
    circuit: Circuit,
    rows: Rows,
    columns: list[int],
    peaks: np.ndarray,
    approximate: bool,
    workers: Workers,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' codes with missing cells in `columns` filled, and -inf for each impossible row.

    `peaks` weigh each value. Under leaves, the columns' codes must be their fine codes too.
    With `approximate`, the first filling is taken without a search.
    """
    circuit.require_marginals()
    # Leaves may tell apart rows that share their codes.
    firsts, groups = [np.arange(len(rows))] * 2 if circuit.leaves else rows.distinct()
    search = _BranchAndBound(circuit, columns, peaks, approximate)
    parts = [rows.take(firsts[block]) for block in blocks(len(firsts), _BLOCK_ROWS)]
    filled, scores = zip(*workers.map(search.run, parts, "Searching"), strict=True)
    return np.concatenate(filled)[groups], np.concatenate(scores)[groups]


class _BranchAndBound:
    def __init__(
        self, circuit: Circuit, columns: list[int], peaks: np.ndarray, approximate: bool
    ) -> None:
        structure = circuit.structure
        self.circuit, self.peaks, self.approximate = circuit, frozen(peaks), approximate
        self.sizes, self.columns = structure.cardinalities, columns
        self.first_values = np.cumsum(self.sizes) - self.sizes
        self.limit = min(MAX_BOUNDS, MAX_VISITS // count_parameters(circuit))
        deciding = {} if circuit.leaves else deciding_columns(circuit)
        listed = [columns_in(deciding.get(node, 0)) for node in range(structure.root + 1)]
        self.decider_start = frozen(np.cumsum([0, *map(len, listed)]))
        self.deciders = frozen([column for some in listed for column in some], np.int64)

    def run(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        codes, columns = rows.codes(), self.columns
        codes[:, columns] = np.where(codes[:, columns] == MISSING, FREE, codes[:, columns])
        best, scores = codes.copy(), np.full(len(codes), -np.inf)
        spent, owners = np.zeros(len(codes), int), np.arange(len(codes))
        waiting = list[_Branches]()
        while True:
            if rows.detail is None:
                filled, bounds = self._bound(codes)
                found = self._score(filled)
            else:
                filled, bounds = codes, self._marginals(codes, rows.detail.take(owners))
                found = np.where((codes == FREE).any(axis=1), -np.inf, bounds)
            for at in np.flatnonzero(found > scores[owners] + _TIE):
                if found[at] > scores[owners[at]] + _TIE:
                    best[owners[at]], scores[owners[at]] = filled[at], found[at]
            if self.approximate:
                return best, scores
            spent += np.bincount(owners, minlength=len(spent))
            # Depth first and row by row, so that a hard row soon meets the limit.
            is_open = (bounds > scores[owners] + _TIE) & (codes == FREE).any(axis=1)
            branches = _Branches(owners, codes, bounds).take(is_open)
            waiting.append(branches.take(np.lexsort((branches.bounds, branches.owners))))
            if (chosen := _pop(waiting, scores)) is None:
                return best, scores
            if spent[chosen.owners].max() > self.limit:
                raise NotTractableError(
                    f"most_likely did not settle a row within {self.limit:,} steps of search, "
                    "the limit for a circuit of this size; choose fewer columns, fit a smaller "
                    "or a deterministic model, or pass approximate=True"
                )
            owners, codes = self._branch(chosen)

    def _branch(self, branches: _Branches) -> tuple[np.ndarray, np.ndarray]:
        """Each branch once for each value of one of its free cells."""
        columns = self._choose(branches.codes)
        sizes = self.sizes[columns]
        codes = branches.codes.repeat(sizes, axis=0)
        at = np.arange(len(codes))
        codes[at, columns.repeat(sizes)] = at - (np.cumsum(sizes) - sizes).repeat(sizes)
        return branches.owners.repeat(sizes), codes

    def _choose(self, codes: np.ndarray) -> np.ndarray:
        """The free cell that is least certain: the bound is loosest where paths disagree."""
        if self.circuit.leaves:
            return np.argmax(codes == FREE, axis=1)
        shares = posteriors(self.circuit, self._pack(codes))[0]
        doubt = 2 - np.maximum.reduceat(shares, self.first_values).T
        return np.argmax(doubt * (codes == FREE), axis=1)

    def _pack(self, codes: np.ndarray) -> Rows:
        return pack_codes(np.maximum(codes, MISSING), self.sizes)

    def _bound(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, filled, bounds = self._pack(codes), codes.copy(), np.empty(len(codes))
        size = max(1, _VISITS_PER_CALL // self.circuit.structure.n_parameters)
        for block in blocks(len(codes), size):
            bound_rows(
                self.circuit.arrays, self.decider_start, self.deciders, self.peaks,
                rows.bits[block], rows.missing_words()[block], frozen(codes[block]), filled[block],
                bounds[block],
            )  # fmt: skip
        return filled, bounds

    def _marginals(self, codes: np.ndarray, detail: Detail) -> np.ndarray:
        """The bound for a circuit with leaves: no filling is likelier than all together."""
        codes, fine = np.maximum(codes, MISSING), detail.fine.copy()
        fine[:, self.columns] = codes[:, self.columns]
        rows = pack_codes(codes, self.sizes, detail._replace(fine=frozen(fine)))
        return log_likelihoods(self.circuit, rows)

    def _score(self, filled: np.ndarray) -> np.ndarray:
        heights = np.log(self.peaks[self.first_values + np.maximum(filled, 0)]) * (filled >= 0)
        scores = log_likelihoods(self.circuit, self._pack(filled)) + heights.sum(axis=1)
        return np.where((filled == FREE).any(axis=1), -np.inf, scores)


def _pop(waiting: list[_Branches], scores: np.ndarray) -> _Branches | None:
    """Take the last few branches that could still beat their row's best."""
    chosen, budget = [], _BRANCHES_AT_ONCE
    while waiting and budget:
        last = waiting.pop()
        last = last.take(last.bounds > scores[last.owners] + _TIE)
        if len(last.owners) > budget:
            waiting.append(last.take(slice(-budget)))
        chosen.append(last.take(slice(-budget, None)))
        budget -= len(chosen[-1].owners)
    if budget == _BRANCHES_AT_ONCE:
        return None
    return _Branches(*map(np.concatenate, zip(*chosen, strict=True)))
