"""Made-up values in the pattern of an identifier's real ones, which they never equal.

Each value of a pattern has a number. Stand-ins take numbers that no real value has, and the
pattern keeps only some of these, so it holds neither the real values nor a way to test for one.
"""

import math
import re
import string
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xpc.io.values import is_whole
from xpc.schema import stored
from xpc.schema.entities import LEAST_HOLDERS
from xpc.schema.identifier_signs import Hint, hint_of_look, is_prose

MAX_LENGTH, _MOST_DIGITS, _LARGEST = 128, 18, 2**61
_USUAL, _STUDIED = 0.9, 2000  # the share of the values that make a pattern, and how many are read
_CROWDED = 1 / 3  # keys that fill so much of their range leave too little room within it
# A sample misses the last keys: hardly ever by more than so many of its own strides.
_STRIDES = 20
_WANTED, _FEWEST_RESIDUES, _MOST_RESIDUES = 10**7, 1000, 100_000
_CLASH = 1e-3  # the most stand-ins that are expected to equal a value outside a sample
_SHORTEST_WORD = 6  # shorter made-up words would often be someone's name
_CONSONANTS, _VOWELS = "bcdfghklmnprstvz", "aeiou"
_TOKEN = re.compile(r"[^\W\d_]+|\d+|.", re.DOTALL)

Maker = Callable[[np.ndarray], np.ndarray]  # from the numbers 0, 1, 2... to different results


def shuffler(size: int, rng: np.random.Generator) -> Maker:
    """A one-to-one map of the numbers below `size`, which needs no memory of earlier chunks."""
    factor, shift = int(size * rng.uniform(0.2, 0.8)), int(rng.integers(size))
    while math.gcd(factor, size) != 1:
        factor += 1
    dtype = np.int64 if size < 2**31 else object
    return lambda numbers: ((numbers.astype(dtype) * factor + shift) % size).astype(np.int64)


@dataclass(frozen=True)
class Vacancies:
    """Numbers that no real value has: some residues from `low` to `high`, and all from `high`."""

    low: int
    high: int
    modulus: int = 1
    residues: tuple[int, ...] = ()

    @classmethod
    def among(cls, taken: np.ndarray, low: int, high: int, sampled: float) -> "Vacancies":
        """`taken` are the numbers in a sample, whose rest may have taken any."""
        if sampled < 1 and (len(taken) / sampled) ** 2 > _CLASH * (high - low):
            return cls(low, high)
        modulus = max(4 * len(taken), _FEWEST_RESIDUES)
        while math.gcd(modulus, math.factorial(13)) > 1:  # or some digits would never vary
            modulus += 1
        modulus = modulus if 4 * modulus < high - low else high - low
        is_free = np.ones(modulus, bool)
        is_free[(taken - low) % modulus] = False
        free = np.flatnonzero(is_free)
        wanted = min(
            -(-_WANTED // ((high - low) // modulus)), max(2 * len(taken), _FEWEST_RESIDUES)
        )
        # All of them, or a choice that a reader could repeat, would show which ones are taken.
        rng = np.random.default_rng(int(taken.sum()) % 2**63)
        chosen = rng.choice(free, min(wanted, len(free) // 2, _MOST_RESIDUES), replace=False)
        return cls(low, high, modulus, tuple(np.sort(chosen).tolist()))

    @property
    def capacity(self) -> int:
        """How many lie below `high`."""
        return len(self.residues) * ((self.high - self.low) // self.modulus)

    def greatest(self, total: int) -> int:
        return self.high - 1 + max(0, total - self.capacity)

    def maker(self, rng: np.random.Generator) -> Maker:
        capacity = self.capacity
        shuffle, residues = shuffler(max(capacity, 1), rng), np.array(self.residues or [0])

        def make(numbers: np.ndarray) -> np.ndarray:
            rounds, at = np.divmod(shuffle(numbers), len(residues))
            inside = self.low + rounds * self.modulus + residues[at]
            return np.where(numbers < capacity, inside, self.high + numbers - capacity)

        return make


@dataclass(frozen=True)
class Serial:
    """A whole number, perhaps between two fixed texts."""

    prefix: str | None  # None for a column of numbers
    suffix: str
    width: int  # that zeros pad it to
    vacancies: Vacancies

    def spell(self, numbers: np.ndarray) -> np.ndarray:
        if self.prefix is None:
            return numbers
        texts = (f"{self.prefix}{n:0{self.width}}{self.suffix}" for n in numbers.tolist())
        return np.fromiter(texts, object, len(numbers))


@dataclass(frozen=True)
class Shape:
    """Text of one length, with an alphabet for each position."""

    alphabets: tuple[str, ...]
    longest: int  # of the real values
    vacancies: Vacancies

    def spell(self, numbers: np.ndarray) -> np.ndarray:
        """Numbers beyond the alphabets add digits, until the text is longer than any real one."""
        first, space = numbered_positions(self.alphabets)
        rounds, rest = np.divmod(numbers, space)
        letters = np.empty((len(numbers), len(self.alphabets)), "U1")
        for at, alphabet in enumerate(self.alphabets):
            if at >= first:
                rest, chosen = np.divmod(rest, len(alphabet))
            else:  # positions that tell no values apart, but must agree where a value repeats
                chosen = _mixed(numbers, at) % len(alphabet)
            letters[:, at] = np.array(list(alphabet))[chosen]
        texts = letters.view(f"U{len(self.alphabets)}").ravel().astype(object)
        end = max((at + 1 for at, some in enumerate(self.alphabets) if len(some) > 1), default=0)
        digits = max(1, self.longest + 1 - len(self.alphabets))
        for row in np.flatnonzero(rounds):
            texts[row] = f"{texts[row][:end]}{rounds[row]:0{digits}}{texts[row][end:]}"
        return texts


Pattern = Serial | Shape


def _mixed(numbers: np.ndarray, salt: int) -> np.ndarray:
    return (pd.util.hash_array(pd.util.hash_array(numbers) + np.uint64(salt)) >> 1).astype(np.int64)


def numbered_positions(alphabets: tuple[str, ...]) -> tuple[int, int]:
    """The first of the last positions that one number can spell, and their combinations."""
    first = 0
    while (space := math.prod(map(len, alphabets[first:]))) >= _LARGEST:
        first += 1
    return first, space


def find_pattern(values: np.ndarray, sampled: float) -> Pattern | None:
    """The pattern of the distinct values in the share `sampled` of a column. Prose has none."""
    if values.dtype.kind in "iu" or (values.dtype.kind == "f" and is_whole(values)):
        return Serial(None, "", 0, _vacant_numbers(values, sampled))
    if values.dtype != object:
        return None
    texts = [str(value).encode(errors="replace").decode() for value in values.tolist()]
    some = [text for text in texts[:: 1 + len(texts) // _STUDIED] if 0 < len(text) <= MAX_LENGTH]
    some = [text for text in some if "\0" not in text]
    if not some or (is_prose(some) and hint_of_look(values) is not Hint.PERSON):
        return None
    column = pa.array(texts, pa.large_string())
    return _find_serial(some, column, sampled) or _find_shape(some, column, sampled)


def _vacant_numbers(numbers: np.ndarray, sampled: float) -> Vacancies:
    """Count on from crowded numbers. Scattered ones get others between them."""
    least, most = int(numbers.min()), int(numbers.max())
    if least < -_LARGEST or most >= _LARGEST // 2:  # such as hashes
        least, most = 0, 10**_MOST_DIGITS - 1
        numbers = numbers[(numbers >= least) & (numbers <= most)]
    span = most - least + 1
    following = most + 1 + (_STRIDES * span // max(len(numbers), 1) if sampled < 1 else 0)
    if len(numbers) / sampled > _CROWDED * span:
        return Vacancies(following, following)
    unit = 10 ** (len(str(span)) - 1)  # the ends are rounded, as they are real values
    high = min(-(-following // unit) * unit, _LARGEST)
    return Vacancies.among(numbers.astype(np.int64), least // unit * unit, high, sampled)


def _find_serial(some: list[str], column: Any, sampled: float) -> Serial | None:
    parts = (re.fullmatch(rf"(.*?)([0-9]{{1,{_MOST_DIGITS}}})([^0-9]*)", text) for text in some)
    forms = Counter((found[1], found[3]) for found in parts if found)
    if not forms or forms.most_common(1)[0][1] < max(_USUAL * len(some), LEAST_HOLDERS):
        return None
    prefix, suffix = forms.most_common(1)[0][0]
    column = column.filter(pc.and_(pc.starts_with(column, prefix), pc.ends_with(column, suffix)))
    middles = pc.utf8_slice_codeunits(column, len(prefix), -len(suffix) or MAX_LENGTH)
    middles = middles.filter(pc.match_substring_regex(middles, f"^[0-9]{{1,{_MOST_DIGITS}}}$"))
    numbers, width = middles.cast(pa.int64()).to_numpy(), pc.min(pc.utf8_length(middles)).as_py()
    return Serial(prefix, suffix, width, _vacant_numbers(numbers, sampled))


def _find_shape(some: list[str], column: Any, sampled: float) -> Shape:
    length, count = Counter(map(len, some)).most_common(1)[0]
    is_code = count >= _USUAL * len(some) and not any(" " in text or "@" in text for text in some)
    if is_code:
        alike = [text for text in some if len(text) == length]
        alphabets = tuple(map(_alphabet, zip(*alike, strict=True)))
    else:
        alphabets = _made_up_words(some)[:MAX_LENGTH]
    lengths = pc.utf8_length(column)
    # Values that differ from a stand-in only in case are ruled out too.
    alike = pc.utf8_lower(column.filter(pc.equal(lengths, len(alphabets)))).to_pylist()
    letters = np.array(alike, f"U{len(alphabets)}").view("U1").reshape(-1, len(alphabets))
    (first, space), taken = numbered_positions(alphabets), np.zeros(len(letters), np.int64)
    for at in range(len(alphabets) - 1, first - 1, -1):
        known = np.array(list(alphabets[at].lower()))
        order = np.argsort(known)
        chosen = order[np.searchsorted(known[order], letters[:, at]).clip(max=len(known) - 1)]
        fits = known[chosen] == letters[:, at]
        taken, letters = (taken * len(known) + chosen)[fits], letters[fits]
    return Shape(alphabets, pc.max(lengths).as_py(), Vacancies.among(taken, 0, space, sampled))


def _alphabet(letters: tuple[str, ...]) -> str:
    """The characters seen at a position, with all of their kind if some are rare. One case each."""
    counts = Counter(letters)
    kept = {letter for letter, count in counts.items() if count >= LEAST_HOLDERS}
    for letter in counts.keys() - kept:
        kinds = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase, string.ascii_uppercase)
        other = string.ascii_lowercase if letter.isalnum() else letter
        kept.update(next((kind for kind in kinds if letter in kind), other))
    cased = {letter.lower(): letter for letter in sorted(kept) if len(letter.lower()) == 1}
    return "".join(sorted(cased.values())) or string.digits


def _made_up_words(some: list[str]) -> tuple[str, ...]:
    """The commonest run of words, numbers and signs. Only what nearly all values share stays."""

    def kinds(tokens: list[str]) -> tuple[str, ...]:
        return tuple("a" if t[0].isalpha() else "0" if t[0].isdigit() else t for t in tokens)

    is_mail = sum("@" in text for text in some) >= len(some) / 2
    hosts = {text.partition("@")[2] for text in some}
    # A made-up address at a public host might be someone's.
    host = hosts.pop() if len(hosts) == 1 and len(some) >= LEAST_HOLDERS else "example.com"
    starts = [text.partition("@")[0] if is_mail else text for text in some]
    split = [_TOKEN.findall(text) for text in starts]
    usual = Counter(map(kinds, split)).most_common(1)[0][0]
    alphabets: list[str] = []
    for tokens in zip(*(tokens for tokens in split if kinds(tokens) == usual), strict=True):
        token, count = Counter(tokens).most_common(1)[0]
        length = int(np.median(list(map(len, tokens))))
        if not token[0].isalnum() or count >= max(_USUAL * len(tokens), LEAST_HOLDERS):
            alphabets += token
        elif token[0].isdigit():
            alphabets += [string.digits[token[0] != "0" :], *[string.digits] * (length - 1)]
        else:
            word = [(_CONSONANTS, _VOWELS)[at % 2] for at in range(max(length, _SHORTEST_WORD))]
            word = [string.ascii_lowercase] * length if length < 3 else word
            capitals = len(word) if token.isupper() else token[0].isupper()
            alphabets += [letters.upper() for letters in word[:capitals]] + word[capitals:]
    return (*alphabets, *(f"@{host}" * is_mail))


def pattern_to_json(pattern: Pattern) -> dict[str, Any]:
    return {**vars(pattern), "vacancies": vars(pattern.vacancies)}


def pattern_from_json(record: Any) -> Pattern:
    entry = stored.field(record, "vacancies", dict)
    low, high, modulus = (stored.field(entry, key, int) for key in ("low", "high", "modulus"))
    residues = stored.array_field(entry, "residues", np.int64).tolist()
    stored.require(
        -2 * _LARGEST <= low <= high <= _LARGEST and 0 < modulus <= _LARGEST, "vacancies"
    )
    stored.require(residues == sorted({r for r in residues if 0 <= r < modulus}), "'residues'")
    vacancies = Vacancies(low, high, modulus, tuple(residues))
    if "alphabets" not in record:
        prefix, suffix = (stored.field(record, "prefix", str, type(None)), record.get("suffix"))
        stored.require(0 <= (width := stored.field(record, "width", int)) <= _MOST_DIGITS, "key")
        stored.require(isinstance(suffix, str), "'suffix'")
        return Serial(prefix, suffix, width, vacancies)
    alphabets = stored.field(record, "alphabets", list)
    longest = stored.field(record, "longest", int)
    stored.require(0 < len(alphabets) <= MAX_LENGTH and 0 <= longest < 2**20 and low >= 0, "key")
    for letters in alphabets:
        stored.require(type(letters) is str and 0 < len({*letters} - {"\0"}) == len(letters), "key")
    return Shape(tuple(alphabets), longest, vacancies)
