"""The patterns of keys, and fresh unique values in them."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpc.columns import stored
from xpc.io.values import is_whole

MAX_LENGTH, _MOST_DIGITS = 128, 18
_LEAST_KEYS, _DISTINCT_SHARE, _SHAPED_SHARE, _SHAPED_KEYS = 20, 0.9, 0.9, 2000
_DENSE = 0.25  # keys that fill so much of their range come from a counter
# A sample misses the last keys: hardly ever by more than so many of its own strides.
_STRIDES = 20
_DIGITS = "0123456789"

Maker = Callable[[np.ndarray], np.ndarray]  # from the rows' numbers to their keys


@dataclass(frozen=True)
class Serial:
    """A whole number, perhaps between two fixed texts."""

    prefix: str | None  # None for a column of numbers
    suffix: str
    width: int  # that zeros pad it to
    least: int
    next: int  # beyond every real key
    is_dense: bool

    def maker(self, total: int, rng: np.random.Generator) -> Maker:
        """Count on from the real keys. Scattered keys that leave no room keep their digits."""
        room = 10 ** max(self.width, len(str(self.next - 1))) - self.next
        span = self.next - self.least
        shuffle = None if self.is_dense or not room < total <= span else _shuffler(span, rng)

        def make(rows: np.ndarray) -> np.ndarray:
            numbers = self.next + rows if shuffle is None else self.least + shuffle(rows)
            if self.prefix is None:
                return numbers
            texts = (f"{self.prefix}{n:0{self.width}}{self.suffix}" for n in numbers.tolist())
            return np.fromiter(texts, object, len(rows))

        return make


@dataclass(frozen=True)
class Shape:
    """Text of one length, with an alphabet for each position."""

    alphabets: list[str]

    def maker(self, total: int, rng: np.random.Generator) -> Maker:
        """The last positions tell the rows apart. Digits are added if they cannot."""
        alphabets = list(self.alphabets)
        while math.prod(map(len, alphabets)) < total:
            alphabets.append(_DIGITS)
        first = 0
        while (space := math.prod(map(len, alphabets[first:]))) >= 2**62:
            first += 1
        shuffle = _shuffler(space, rng)

        def make(rows: np.ndarray) -> np.ndarray:
            rest, letters = shuffle(rows), np.empty((len(rows), len(alphabets)), "U1")
            for at, alphabet in enumerate(alphabets):
                if at < first:
                    chosen = rng.integers(len(alphabet), size=len(rows))
                else:
                    rest, chosen = np.divmod(rest, len(alphabet))
                letters[:, at] = np.array(list(alphabet))[chosen]
            return letters.view(f"U{len(alphabets)}").ravel().astype(object)

        return make


def _shuffler(size: int, rng: np.random.Generator) -> Maker:
    """A one-to-one map of the numbers below `size`, which needs no memory of earlier chunks."""
    factor, shift = rng.integers(size, size=2).tolist()
    while math.gcd(factor, size) != 1:
        factor += 1
    return lambda rows: ((rows.astype(object) * factor + shift) % size).astype(np.int64)


def find_pattern(
    keys: np.ndarray, cells: int, sampled: float, is_named: bool
) -> Serial | Shape | None:
    """The pattern of the distinct values of so many cells, which are this share of a column."""
    if len(keys) < max(_LEAST_KEYS, _DISTINCT_SHARE * cells):
        return None
    if keys.dtype.kind in "iu" or (keys.dtype.kind == "f" and is_whole(keys)):
        return _serial(None, "", 0, int(keys.min()), int(keys.max()), len(keys), sampled)
    some = keys[:: 1 + len(keys) // _SHAPED_KEYS].tolist()
    if set(map(type, some)) != {str} or max(map(len, some)) > MAX_LENGTH:
        return None
    joined = "\n".join(some)
    # Words with spaces are prose, even if all rows follow one template.
    if "\0" in joined or (not is_named and " " in joined and re.search(r"[^\W\d_]{3}", joined)):
        return None
    prefix = _fixed_start(some)
    suffix = _fixed_start([key[::-1] for key in some])[::-1]
    figure = f"[0-9]{{1,{_MOST_DIGITS}}}"
    form = re.compile(re.escape(prefix) + figure + re.escape(suffix))
    if all(map(form.fullmatch, some[:: 1 + len(some) // 100])):
        texts = pa.array([key for key in keys.tolist() if type(key) is str], pa.string())
        middles = pc.utf8_slice_codeunits(texts, len(prefix), -len(suffix) or MAX_LENGTH)
        middles = middles.filter(pc.match_substring_regex(middles, f"^{figure}$"))
        numbers, width = middles.cast(pa.int64()).to_numpy(), pc.min(pc.utf8_length(middles))
        ends = int(numbers.min()), int(numbers.max())
        return _serial(prefix, suffix, width.as_py(), *ends, len(numbers), sampled)
    lengths = np.bincount(list(map(len, some)))
    if lengths.max() < (_LEAST_KEYS if is_named else _SHAPED_SHARE * len(some)):
        return None
    length = int(lengths.argmax())
    letters = np.array([key for key in some if len(key) == length]).view(np.uint32)
    alphabets = ["".join(map(chr, np.unique(own))) for own in letters.reshape(-1, length).T]
    return Shape(alphabets)


def _fixed_start(keys: list[str]) -> str:
    """The text that all keys start with, up to their number."""
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(min(keys), max(keys), strict=False))
    return "".join(letter for letter, _ in pairs).rstrip(_DIGITS)


def _serial(
    prefix: str | None, suffix: str, width: int, least: int, most: int, count: int, sampled: float
) -> Serial:
    span = most - least + 1
    margin = _STRIDES * span // count if sampled < 1 else 0
    is_dense = count / sampled >= _DENSE * span
    following = most + 1 + margin
    if least < -(2**61) or following > 2**61:  # such as hashes
        least, following, is_dense = 0, 10**_MOST_DIGITS, False
    return Serial(prefix, suffix, width, least, following, bool(is_dense))


def pattern_from_json(record: Any) -> Serial | Shape:
    if "alphabets" in record:
        alphabets = stored.field(record, "alphabets", list)
        stored.require(0 < len(alphabets) <= MAX_LENGTH, "'alphabets'")
        for own in alphabets:
            is_set = type(own) is str and 0 < len(set(own) - {"\0"}) == len(own)
            stored.require(is_set, "'alphabets'")
        return Shape(alphabets)
    prefix = stored.field(record, "prefix", str, type(None))
    width, least, following = (stored.field(record, key, int) for key in ("width", "least", "next"))
    stored.require(0 <= width <= _MOST_DIGITS and -(2**61) <= least < following <= 2**61, "key")
    suffix, is_dense = stored.field(record, "suffix", str), stored.field(record, "is_dense", bool)
    return Serial(prefix, suffix, width, least, following, is_dense)
