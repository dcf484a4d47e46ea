"""Which cells of a row are wrong, and what they should be.

The chance of a true value is the model's, given the rest of the row, times that of the slip which
would write the cell. One wrong cell makes its neighbours look wrong too. So a row's worst cell is
hidden first, and the others are then judged again.
"""

from typing import NamedTuple

import numpy as np
import scipy

from xpc.cleaning.readings import Kind, Readings, log_width
from xpc.model.fills import fill_cells
from xpc.model.table_model import TableModel
from xpc.model.variations import Variations

_MOST_STEPS = 8
_WORTH_TRYING = 1.5  # nats beyond a column's median surprise, from which other values are tried
_FLOOR = -1e4


class Verdicts(NamedTuple):
    """Arrays that start with (columns, rows)."""

    evidence: np.ndarray  # by kind: the log chance of what is written, given the rest of the row
    chances: np.ndarray  # that the cell is wrong
    kinds: np.ndarray
    repairs: np.ndarray  # positions; NaN where none is proposed
    repair_chances: np.ndarray


class RowJudge:
    """Judges rows whose cells have a (columns, rows) `index` into the readings.

    `rates` are (columns, kinds), and `usual` is each column's median log probability.
    """

    def __init__(
        self,
        model: TableModel,
        readings: Readings,
        index: np.ndarray,
        rates: np.ndarray,
        usual: np.ndarray,
    ) -> None:
        self.model, self.readings, self.index = model, readings, index
        self.log_rates, self.usual = np.log(rates), usual
        self.log_widths = np.array([log_width(scale) for scale in model.rules.scales])
        self.cells = model.rules.with_latent(readings.positions[index])

    def verdicts(self, with_repairs: bool) -> Verdicts:
        width, count = self.index.shape
        evidence, rows = np.empty((width, count, len(Kind))), np.arange(count)
        is_hidden, rivals = np.zeros((width, count), bool), np.full((width, count), -np.inf)
        before, worst = np.empty((width, 0)), rows[:0]
        for _ in range(_MOST_STEPS):
            found = self._evidence(rows)
            evidence[:, rows] = np.where(is_hidden[:, rows, None], evidence[:, rows], found)
            terms = found + self.log_rates[:, None]
            odds = _log_sum(terms[..., 1:]) - terms[..., 0].clip(_FLOOR)
            odds[np.isnan(self.cells[:width, rows])] = _FLOOR
            if len(worst):  # What the hidden cell has explained away competes with it.
                lost = before + np.log1p(-np.exp(np.minimum(odds - before, -1e-9)))
                rivals[worst, rows] = scipy.special.logsumexp(lost - np.logaddexp(0, odds), axis=0)
            if not (is_open := odds.max(axis=0) > 0).any():
                break
            rows, before = rows[is_open], odds[:, is_open]
            worst = before.argmax(axis=0)
            before[worst, np.arange(len(rows))] = _FLOOR
            self.cells[worst, rows], is_hidden[worst, rows] = np.nan, True
        evidence[..., Kind.USUAL] += np.logaddexp(0, rivals)
        doubts = self.readings.doubts[self.index]
        shares = kind_shares(evidence, np.exp(self.log_rates))
        chances = np.where(doubts > 0, doubts, shares[..., Kind.RULE :].sum(axis=2))
        kinds = shares[..., Kind.RULE :].argmax(axis=2) + Kind.RULE
        verdicts = Verdicts(evidence, chances, kinds, chances * np.nan, chances * 0)
        if with_repairs and (chances >= 0.5).any():
            self._repair(verdicts, *np.nonzero(chances >= 0.5))
        return verdicts

    def _evidence(self, rows: np.ndarray) -> np.ndarray:
        """The (columns, rows, kinds) evidence of each cell, given those that are not hidden."""
        cells, readings = self.cells[:, rows], self.readings
        variations, width = Variations(self.model, cells), len(self.usual)
        whole = variations.scores(every := np.arange(len(rows)), 0 * every, cells[0]).clip(_FLOOR)
        without, is_known = np.tile(whole, (width, 1)), ~np.isnan(cells[:width])
        js, at = np.nonzero(is_known)
        without[js, at] = variations.scores(at, js, at * np.nan).clip(_FLOOR)
        index = self.index[:, rows]
        logs, usual = readings.blind_logs[index], whole - without + readings.log_widths[index]
        logs[..., Kind.USUAL] = usual = np.where(is_known, usual.clip(max=0), -np.inf)
        logs[..., Kind.SWAP] += np.log1p(-np.exp(usual - 1e-9))
        in_broken_rule, rules = np.zeros(cells.shape, bool), self.model.rules
        broken = rules.broken_rules(cells[:width].copy()) if rules.equations else {}
        for rule in rules.equations:
            in_broken_rule[list(rule.variables)] |= broken[rule]
        logs[in_broken_rule[:width], Kind.ODD] = logs[~in_broken_rule[:width], Kind.RULE] = -np.inf
        js, at = np.nonzero(usual < self.usual[:, None] - _WORTH_TRYING)
        owners, slots = np.nonzero(~np.isnan(readings.candidates[index[js, at]]))
        js, at, tried = js[owners], at[owners], (index[js, at][owners], slots)
        terms = variations.scores(at, js, readings.candidates[tried]) - without[js, at]
        np.logaddexp.at(logs, (js, at, readings.kinds[tried]), terms + readings.logs[tried])
        return logs

    def _repair(self, verdicts: Verdicts, js: np.ndarray, rows: np.ndarray) -> None:
        """Propose the likeliest true values of some cells, with all the wrong ones hidden."""
        self.cells[js, rows], every = np.nan, np.arange(len(rows))
        written, cells = self.readings.take(self.index[js, rows]), self.cells[:, rows]
        # A slip that ignores the true value leaves that to the rest of the row.
        variations, expected = Variations(self.model, cells), np.full(len(rows), np.nan)
        is_label = np.array([not scale.axis for scale in self.model.rules.scales])
        some = np.flatnonzero((is_label | variations.in_rules)[js])
        filled = fill_cells(self.model, cells[:, some], "best", None, some)
        expected[some] = filled[js[some], np.arange(len(some))]
        # A wrong spelling has had its rate already.
        rates = self.log_rates[js] * (written.doubts == 0)[:, None]
        blind = written.blind_logs + rates
        blind[verdicts.evidence[js, rows, Kind.RULE] == -np.inf, Kind.RULE] = -np.inf
        blind, positions = _log_sum(blind[:, Kind.RULE :]), np.c_[written.candidates, expected]
        owners, slots = np.nonzero(~np.isnan(positions))
        terms = np.full(positions.shape, -np.inf)
        terms[owners, slots] = variations.scores(owners, js[owners], positions[owners, slots])
        terms -= variations.scores(every, js, every * np.nan).clip(_FLOOR)[:, None]
        terms[:, :-1] += written.logs + np.take_along_axis(rates, written.kinds.astype(int), 1)
        terms[:, -1] = blind + (terms[:, -1] + self.log_widths[js]).clip(max=0)
        total = np.logaddexp(_log_sum(terms[:, :-1]), blind).clip(_FLOOR)
        shares = np.exp(terms - total[:, None]) * (positions != written.positions[:, None])
        shares = ((positions[:, :, None] == positions[:, None]) * shares[:, None]).sum(axis=2)
        verdicts.repairs[js, rows] = positions[every, shares.argmax(axis=1)]
        best = shares.max(axis=1).clip(max=1)
        verdicts.repair_chances[js, rows] = verdicts.chances[js, rows] * best


def _log_sum(terms: np.ndarray) -> np.ndarray:
    tops = terms.max(axis=-1).clip(-1e300)
    with np.errstate(divide="ignore"):
        return tops + np.log(np.exp(terms - tops[..., None]).sum(axis=-1))


def kind_shares(evidence: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The (columns, rows, kinds) posterior of each kind; 0 for a missing value."""
    terms = np.exp(evidence - evidence.max(axis=2, keepdims=True).clip(-1e300)) * rates[:, None]
    return terms / terms.sum(axis=2, keepdims=True).clip(1e-300)
