"""How labels are spelled: which lie near each other, and how likely a string of letters is."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import OSA
from rapidfuzz.process import cdist, extractOne

LONGEST = 400  # characters that are looked at
_ALPHABET, _CONTEXT = 40, 2
_FURTHER_EDIT = 0.2  # the chance that a typo has one more edit
_WORD = re.compile(r"[^\W\d_]{4,}")
_COMMONER_WORD, _MOST_WORDS = 10, 200


def plain(text: str) -> str:
    """The text without letter case, and with single spaces."""
    return " ".join(text[:LONGEST].casefold().split())


def typo_logs(texts: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """The (texts, labels) log chance that a typo edits the label where the text differs.

    It is 0 if the two differ only in case or spaces, and -inf if they are far apart.
    """
    texts, labels = list(map(plain, texts)), list(map(plain, labels))
    lengths = np.array([max(1, len(label)) for label in labels])
    most = np.maximum(2, lengths * 3 // 5)
    edits = cdist(texts, labels, scorer=OSA.distance, score_cutoff=int(most.max()), dtype=np.int32)
    logs = -edits * np.log(lengths / _FURTHER_EDIT) - np.log(2 * _FURTHER_EDIT)
    return np.where(edits == 0, 0, np.where(edits <= most, logs, -np.inf)).astype(np.float32)


def new_letters(text: str, label: str) -> list[str]:
    """The characters that a typo brought, each once, or "" if it dropped or moved some."""
    text, label = plain(text), plain(label)
    return list(Counter(text) - Counter(label)) or [""] * (text != label)


class Typos:
    """How often a table's cells have a typo, and which letters those bring."""

    def __init__(self, rate: float, letters: dict[str, float]) -> None:
        self.rate, self.letters, self.total = rate, letters, sum(letters.values()) + _ALPHABET / 4

    def log_chance(self, letters: list[str]) -> float:
        counts = (self.letters.get(c, 0) + (0.25 if c else _ALPHABET / 12) for c in letters)
        return sum(math.log(count / self.total) for count in counts)


def with_common_words(labels: Sequence[str]) -> list[str]:
    """New labels of common words alone, which these may be with a typo in a word."""
    uses = Counter(word for label in labels for word in set(_WORD.findall(label)))
    common = [word for word, count in uses.most_common(_MOST_WORDS) if count >= _COMMONER_WORD]

    def replacement(match: re.Match[str]) -> str:
        word, most = match[0], max(1, len(match[0]) // 4)
        near = extractOne(word, common, scorer=OSA.distance, score_cutoff=most)
        return near[0] if near and uses[near[0]] >= _COMMONER_WORD * uses[word] else word

    found = {_WORD.sub(replacement, label) for label in labels if common} - {*labels}
    return sorted(label for label in found if {*common}.issuperset(_WORD.findall(label)))


class LetterModel:
    """The chance of each character given the two before it, by Witten-Bell smoothing."""

    def __init__(self, labels: Sequence[str], weights: np.ndarray) -> None:
        self.counts = defaultdict[tuple[str, str], float](float)  # by context and letter
        self.totals, self.kinds = defaultdict[str, float](float), defaultdict[str, float](float)
        self.weights = dict(zip(labels, weights.tolist(), strict=True))
        for label, weight in self.weights.items():
            self._add(label, weight)

    def _add(self, label: str, weight: float) -> None:
        for context, letter in _grams(label):
            for part in (context[start:] for start in range(_CONTEXT + 1)):
                self.counts[part, letter] = (count := self.counts[part, letter]) + weight
                self.totals[part] += weight
                self.kinds[part] += min(count + weight, 1) - min(count, 1)

    def log_chances(self, label: str, others: Sequence[str]) -> np.ndarray:
        """Of a label and of some others, as if the label had not been counted."""
        self._add(label, -self.weights.get(label, 0))
        found = []
        for text in (label, *others):
            chances = [self._chance(*gram) / (1 + 9 * (gram[1] == "0")) for gram in _grams(text)]
            found.append(np.log(chances).sum())
        self._add(label, self.weights.get(label, 0))
        return np.array(found)

    def _chance(self, context: str, letter: str) -> float:
        chance = 1 / _ALPHABET
        for part in (context[start:] for start in range(_CONTEXT, -1, -1)):
            count, kinds = self.counts.get((part, letter), 0), 0.5 + self.kinds.get(part, 0)
            chance = (max(0, count) + kinds * chance) / (self.totals.get(part, 0) + kinds)
        return chance


def _grams(label: str) -> list[tuple[str, str]]:
    """Each character after its context. All digits are 0."""
    text = "\n" * _CONTEXT + re.sub(r"\d", "0", plain(label)) + "\n"
    return [(text[at - _CONTEXT : at], text[at]) for at in range(_CONTEXT, len(text))]
