"""How badly each cell fits its row: the nats that a row's score gains when the cell is hidden."""

from dataclasses import dataclass, replace

import numpy as np

from xpc.circuit.evaluate import blocks, log_likelihoods, with_masked
from xpc.kernels.rows.packing import MISSING, Detail, Rows, frozen, pack_codes
from xpc.model.table_model import TableModel
from xpc.outliers.audited import AuditedRows, tail_nats
from xpc.schema import stored

STRANGE_NATS = 7.0
_CELLS_AT_ONCE = 1 << 21
_TYPICAL_CELLS = 20_000  # from which each column's usual surprise is taken
# Codes hide how far out a number lies. Past these quantiles it adds nats.
_END_SHARE = 0.005
_WRONG_SIGN = 8.0  # nats, for a negative number among amounts
_NEW_LABEL, _OFTEN_NEW = 15.0, 0.01  # nats; unless this share of the rows has a label of its own


@dataclass(frozen=True, eq=False)
class Surprises:
    """A label's is -log P(label | rest). A number's is counted from that of a usual cell."""

    ends: np.ndarray  # (circuit's columns, 2) of the usual numbers; equal for labels
    usual: np.ndarray  # by circuit's column
    novelty: np.ndarray  # by table's column: the surprise of a value that was never seen

    @classmethod
    def learn(cls, model: TableModel, audited: AuditedRows) -> "Surprises":
        """From training rows in random order."""
        rules, width = model.rules, len(model.rules.learned)
        ends, novelty = np.zeros((width, 2)), np.full(len(model.schema.names), _NEW_LABEL)
        for at, j in enumerate(rules.learned if audited.numbers.size else ()):
            if rules.scales[j].axis:
                ends[at] = _ends(audited.numbers[:, at], rules.columns[j].bins.usual)  # type: ignore[attr-defined]
        for j, disclosure in model.schema.disclosures.items():
            # Where rare values are many, or are numbers, further ones are to be expected.
            is_open = disclosure.rare_share > _OFTEN_NEW or rules.scales[j].quantity
            if j < len(novelty) and disclosure.rare_share and is_open:
                novelty[j] = min(STRANGE_NATS - 1, -np.log(disclosure.rare_share))
        found = cls(ends, np.zeros(width), novelty)
        if not len(found._numeric):
            return found
        some = audited.rows.take(slice(max(64, _TYPICAL_CELLS // width)))
        gains = np.ma.array(_gains(model, some), mask=~found._is_spread(model, some))
        return replace(found, usual=np.ma.median(gains, axis=0).filled(0))

    @property
    def _numeric(self) -> list[int]:
        return np.flatnonzero(self.ends[:, 0] < self.ends[:, 1]).tolist()

    def faults(self, audited: AuditedRows) -> np.ndarray:
        """The (rows, columns) surprises that need no circuit."""
        return audited.faults + audited.is_new * self.novelty

    def of_cells(self, model: TableModel, audited: AuditedRows) -> np.ndarray:
        """The (rows, columns) surprises; 0 for a missing value."""
        rows, tails = self._tamed(model, audited)
        learned = _gains(model, rows) - self._is_spread(model, rows) * self.usual + tails
        found, rules = self.faults(audited), model.rules
        # A latent variable is blamed on the first column that is computed from it.
        users = {j: rule.target for rule in reversed(rules.equations) for j in rule.inputs}
        for at, j in enumerate(rules.learned):
            if (j := j if j < found.shape[1] else users.get(j, -1)) >= 0:
                found[:, j] = np.maximum(found[:, j], learned[:, at])
        return found

    def of_rows(self, model: TableModel, audited: AuditedRows) -> np.ndarray:
        """A row's surprise as a whole, which takes one pass."""
        rows, tails = self._tamed(model, audited)
        terms = tails - self._is_spread(model, rows) * self.usual - _within(model, rows)
        scores = log_likelihoods(model.circuit, rows, model.workers.quiet())
        return terms.sum(axis=1) + self.faults(audited).sum(axis=1) - scores

    def _tamed(self, model: TableModel, audited: AuditedRows) -> tuple[Rows, np.ndarray]:
        """The rows without the numbers that the circuit cannot judge, and the nats of far ones.

        Those lie beyond the range seen, or so far out that all other cells would seem to misfit.
        """
        tails = np.zeros((len(audited.rows), len(self.ends)))
        is_masked = tails > 0
        for at in self._numeric:
            numbers, (low, high) = audited.numbers[:, at], self.ends[at]
            tails[:, at] = tail_nats(numbers, low, high)
            tails[:, at] += _WRONG_SIGN * ((numbers < 0) & (low >= 0) & (low < high / 2))
            least, most = model.rules.scales[model.rules.learned[at]].ends
            is_masked[:, at] = (tails[:, at] >= STRANGE_NATS) | (numbers < least) | (numbers > most)
        if not is_masked.any():
            return audited.rows, tails
        tails += is_masked * tails.clip(max=STRANGE_NATS)  # for what the circuit would have added
        codes, detail = np.where(is_masked, MISSING, audited.rows.codes()), audited.rows.detail
        if detail is not None:
            hidden = zip(detail, (MISSING, np.nan), strict=True)
            detail = Detail(*(frozen(np.where(is_masked, none, part)) for part, none in hidden))
        return pack_codes(codes, audited.rows.cardinalities, detail), tails

    def _is_spread(self, model: TableModel, rows: Rows) -> np.ndarray:
        """A mask of the cells that are steps or bins, and so only one of many usual ones."""
        codes = rows.detail.fine if rows.detail else rows.codes()
        limits = np.zeros(codes.shape[1])
        limits[self._numeric] = [model.circuit.nesting(at).steps or np.inf for at in self._numeric]
        return (codes >= 0) & (codes < limits)

    def require_fit(self, model: TableModel) -> None:
        """Check arrays that come from a file."""
        width, scales = len(model.rules.learned), model.rules.scales
        shapes = [array.shape for array in vars(self).values()]
        stored.require(shapes == [(width, 2), (width,), (len(model.schema.names),)], "detector")
        stored.require(all(scales[model.rules.learned[at]].axis for at in self._numeric), "ends")


def _within(model: TableModel, rows: Rows) -> np.ndarray:
    """The log share of each cell's fine code in its code, which scores leave out."""
    found = np.zeros((len(rows), len(rows.cardinalities)))
    for j, fine in enumerate(rows.detail.fine.T if rows.detail else ()):
        found[:, j] = np.append(np.log(model.circuit.nesting(j).shares), 0)[fine]
    return found


def _gains(model: TableModel, rows: Rows) -> np.ndarray:
    width, gains = len(rows.cardinalities), np.empty((len(rows), len(rows.cardinalities)))
    is_masked = np.eye(width + 1, width, dtype=bool)  # each column in turn, then none
    for block in blocks(len(rows), max(1, _CELLS_AT_ONCE // width**2)):
        batch = rows.take(block)
        masked = with_masked(batch, is_masked)
        scores = log_likelihoods(model.circuit, masked, model.workers.quiet())
        scores = scores.clip(-1e4).reshape(width + 1, -1)
        gains[block] = (scores[:-1] - scores[-1]).T - _within(model, batch)
    return gains


def _ends(positions: np.ndarray, usual: np.ndarray) -> tuple[float, float]:
    known = np.sort(positions[~np.isnan(positions)]).clip(*usual)
    if not len(known):
        return 0.0, 1.0
    # Even in a short column, the outermost number must not vouch for itself.
    skipped = max(len(known) >= 10, round(_END_SHARE * len(known)))
    low, high = known[[skipped, -1 - skipped]]
    low, high = (low, high) if low < high else known[[0, -1]]
    return float(low), float(high if high > low else low + max(1, abs(low)))
