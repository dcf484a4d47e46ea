"""Slips in a column of labels. A whole label is judged first, so that repeated typos merge too."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy

from xpc.cleaning.company import Company
from xpc.cleaning.letters import (
    LetterModel,
    Typos,
    new_letters,
    plain,
    typo_logs,
    with_common_words,
)
from xpc.cleaning.readings import CANDIDATES, Kind, Readings
from xpc.io.values import Factorised
from xpc.schema.column import Column

_MOST_PARENTS = 2000  # the commonest labels, of which others may be typos
_UNSEEN_PARENT = 0.5  # the rows of a label that is only known from its typo
_LEAST_REPEATS = 0.005  # the share of a label's rows that one typo of it is expected to strike
# So many letters in another case are one label, by these log odds.
_SURE_LETTERS, _RECASED = 3, 30.0
_FIRST_VARIANTS = 0.1  # of the real labels, those that are expected to lie near another
_VARIANT_NATS = 2.0  # by which a variant, such as another digit, is likelier than such a typo
_CASE_NATS = 5.0  # against two real labels that differ only in case
_ONE_EDIT = -5.0  # the log chance of its place, in a label of up to some seventy letters
_FIRST_DOUBT = 0.99
_TOO_COMMON = -20.0  # the log chance of so many typos, below which a label is real
_HOPELESS = -6.0  # log odds below which no company is looked at


class _Near(NamedTuple):
    """The labels that a text may be a slip for."""

    labels: np.ndarray
    edit_logs: np.ndarray
    letters: list[list[str]]

    def logs(self, typos: Typos) -> np.ndarray:
        """The chance that a slip makes the text of each."""
        return self.edit_logs + [typos.log_chance(letters) for letters in self.letters]


class LabelSlips:
    """The real labels of a column, and the doubt about the others."""

    def __init__(self, at: int, cells: Factorised, company: Company, trusted: int) -> None:
        """The first `trusted` rows are known to be right."""
        self.at, self.index, self.company = at, cells.index, company
        texts = list(map(str, cells.distinct))
        added = with_common_words(texts)
        self.texts, self.values = texts + added, np.append(cells.distinct, np.array(added, object))
        self.counts = np.append(cells.counts(None), [_UNSEEN_PARENT] * len(added))
        self.is_trusted = np.isin(np.arange(len(self.texts)), cells.index[:trusted])
        order = np.lexsort((-self.counts, ~self.is_trusted))
        self.ranks, self.parents = np.argsort(order), order[:_MOST_PARENTS]
        self.near = self._near(self.texts)
        # At first, rare labels beside common ones teach nothing of how labels are spelled.
        commonest = np.array([self.counts[near].max(initial=0) for near, _, _ in self.near])
        self.doubts = _FIRST_DOUBT * ((commonest >= 3 * self.counts) & ~self.is_trusted)
        self._evidence, self._profiles = dict[int, np.ndarray](), dict[int, np.ndarray]()
        self.best = np.arange(len(self.texts))

    def _near(self, texts: list[str]) -> list[_Near]:
        """For each text, the labels that it may be a slip for."""
        found, labels = [], [self.texts[at] for at in self.parents]
        for first in range(0, len(texts), _MOST_PARENTS):
            some = texts[first : first + _MOST_PARENTS]
            for text, logs in zip(some, typo_logs(some, labels), strict=True):
                top = np.argsort(-logs - np.log(self.counts[self.parents]))[: CANDIDATES + 1]
                order = [at for at in top if logs[at] > -np.inf and labels[at] != text][:CANDIDATES]
                letters = [new_letters(text, labels[at]) for at in order]
                found.append(_Near(self.parents[order], logs[order], letters))
        return found

    def judge(self, typos: Typos) -> None:
        """Revise the doubts."""
        real = (1 - self.doubts) * (self.counts >= 1)
        self.typos, self.letters = typos, LetterModel(self.texts, real)
        self.novelty = max(0.3, real @ (self.counts == 1))  # the new labels to be expected
        has_variant = [
            np.max(real[near] * (logs > _ONE_EDIT), initial=0) for near, logs, _ in self.near
        ]
        self.variants = (real @ has_variant + _FIRST_VARIANTS) / (real.sum() + 1) / real.sum()
        doubts = self.doubts.copy()
        for at in np.flatnonzero(~self.is_trusted & (self.counts >= 1)).tolist():
            near, logs = self.near[at].labels, self.near[at].logs(typos)
            # Of two labels that may be slips for each other, the commoner stays.
            is_open = (self.ranks[near] < self.ranks[at]) | (self.counts[near] < 1)
            odds = self._odds(self.texts[at], self.counts[at], near[is_open], logs[is_open])
            if len(odds) and _HOPELESS < odds.max() < _RECASED:
                odds -= self._company(at)[is_open]
            self.best[at] = near[is_open][odds.argmax()] if len(odds) else at
            doubts[at] = _chance(odds)
        self.doubts = doubts

    def typo_letters(self) -> Iterator[tuple[list[str], float]]:
        """The letters of each typo that was found, and its rows. One may have been copied often."""
        for at in np.flatnonzero(self.doubts > 0.01).tolist():
            letters = new_letters(self.texts[at], self.texts[self.best[at]])
            yield letters, self.doubts[at] * min(self.counts[at], 3)

    def _odds(self, text: str, count: float, near: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """The log odds that a label in so many rows is a slip for each of some others."""
        is_recased = [_is_recased(text, self.texts[at]) for at in near[logs == 0]]
        if any(is_recased):
            return np.where(near == min(near[logs == 0], key=self.ranks.item), _RECASED, -np.inf)
        rows = self.counts[near] * (1 - self.doubts[near]) + 1e-9
        repeats = max(self.typos.rate / 2, _LEAST_REPEATS) * rows
        slips = logs + np.log(self.typos.rate * rows / repeats) - count * np.log1p(1 / repeats)
        if not len(near) or np.max(slips - logs) < _TOO_COMMON:
            return slips - np.inf
        # A real label is a new string, or a variant of another that is spelled as well.
        alone, parent = self.letters.log_chances(text, [self.texts[near[slips.argmax()]]])
        variant = min(0, alone - parent) + min(0, np.logaddexp.reduce(logs) + _VARIANT_NATS)
        real = np.log(self.novelty / count) + np.logaddexp(alone, np.log(self.variants) + variant)
        return (slips - real + _CASE_NATS * (logs == 0)).clip(max=_RECASED - 1)

    def _company(self, at: int) -> np.ndarray:
        if at not in self._evidence:
            for label in set(near := self.near[at][0].tolist()) - self._profiles.keys():
                self._profiles[label] = self.company.profile(np.flatnonzero(self.index == label))
            rows, profiles = np.flatnonzero(self.index == at), [self._profiles[k] for k in near]
            self._evidence[at] = self.company.evidence(self.at, rows, profiles)
        return self._evidence[at]

    def first_guess(self) -> Factorised:
        """The cells that were judged, with the likeliest parents for doubtful labels."""
        labels = np.arange(len(self.texts))
        for _ in range(2):  # a parent may be a slip itself
            labels = np.where(self.doubts[labels] > 0.5, self.best[labels], labels)
        return Factorised(self.values, np.append(labels, -1)[self.index])

    def readings(self, cells: Factorised, column: Column, shares: np.ndarray) -> Readings:
        """Of any cells of the column. `shares` are those of the model's codes."""
        texts, found = list(map(str, cells.distinct)), Readings.blank(len(cells.distinct))
        labels: Any = getattr(column, "values", ())
        positions = {str(label): at for at, label in enumerate(labels)}
        known = {text: at for at, text in enumerate(self.texts)}
        new = [text for text in texts if text not in known]
        near_new = dict(zip(new, self._near(new), strict=True))
        for at, text in enumerate(texts):
            close = self.near[known[text]] if text in known else near_new[text]
            near, logs = close.labels, close.logs(self.typos)
            if text in known:
                doubt = self.doubts[known[text]]
            else:
                doubt = _chance(self._odds(text, 1, near, logs))
            if doubt <= 0.5:
                found.positions[at] = positions.get(text, np.nan)
                continue
            found.doubts[at], found.logs[at, : len(near)] = doubt, logs
            found.candidates[at, : len(near)] = [positions.get(self.texts[k], np.nan) for k in near]
            found.kinds[at, : len(near)] = np.where(logs == 0, Kind.CASE, Kind.TYPO)
            # The true label may be one that the model lacks.
            unseen = self.novelty / self.counts.sum() * self.variants
            found.blind_logs[at, Kind.TYPO] = logs.max() + np.log(unseen)
        is_known = ~np.isnan(found.positions)
        codes, within = column.encode(found.positions[is_known])
        found.blind_logs[is_known, Kind.ODD : Kind.TYPO] = (np.log(shares[codes]) + within)[:, None]
        return found


def _chance(odds: np.ndarray) -> float:
    return float(scipy.special.expit(np.logaddexp.reduce(odds)))


def _is_recased(text: str, label: str) -> bool:
    same = plain(text) == plain(label) and text.casefold().split() == label.casefold().split()
    return same and (sum(map(str.isalpha, text)) >= _SURE_LETTERS or text.split() == label.split())
