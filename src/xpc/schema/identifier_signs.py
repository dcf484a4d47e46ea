"""What a column's name, and the look of its values, say of whether it names someone."""

import re
from enum import Enum, auto
from typing import Any

import numpy as np


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PEOPLE = _words(
    "patient customer cust client user employee emp student pupil subject person member"
    " participant respondent account acct household worker player owner doctor physician nurse"
    " driver passenger applicant borrower donor voter buyer seller author guest resident tenant"
    " subscriber contact manager teacher agent sender recipient"
    " email mail phone telephone tel mobile fax address street ssn mrn nhs iban passport licence"
    " license card login username nickname surname forename firstname lastname fullname"
)
_BEFORE_A_PERSONS_NAME = _words("first last full given family middle maiden nick display")
_LABELS = _words(
    "town city village county district state province region country land nation zone area"
    " station stop airport origin dest destination location type kind class category status group"
    " grade level species genre brand model product item team league department dept diagnosis"
    " icd drug occupation job language currency colour color"
)
_QUANTITIES = _words(
    "age year years month week day days date time timestamp hour minute minutes second seconds"
    " duration salary income wage pay price cost fee amount total sum balance count score weight"
    " height length size distance rate per of num n"
)
_KEYS = _words("id uuid guid key")
_NUMBERS = _words("name number no nr num code ref")
_ROW_NUMBERS = {("index",), ("unnamed",), ("rownames",)}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_PERSONAL = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+"  # an e-mail address
    r"|(?!\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{4}\b)"  # no date,
    r"(?=(\D*\d){9})(\+|\(|0|\d+[ .-]\d+[ .-])[\d ()./-]+"  # but a phone, card or social number
    r"|[A-Z]{2}\d\d( ?[A-Z\d]{4}){3,7} ?[A-Z\d]{0,3}"  # a bank account
    r"|(?i:[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12,})"  # a UUID or a hash
    r"|\d{1,3}(\.\d{1,3}){3}"  # an IP address
    r"|(?i:\d+\w?,? .*\b(st|street|rd|road|ave|avenue|lane|ln|drive|dr|blvd|way|place|court)\b.*)"
)
_TIME = re.compile(r"(\d{4}[-/.]\d\d?([-/.]\d\d?)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d)(\b|T)")
_KEY = re.compile(r"(?=.*\d\d)[\w#/-]{4,}")
_LOOKED_AT, _LONGEST = 200, 128
_MOST_WORDS_IN_A_NAME = 4


class Hint(Enum):
    """What a name or a look suggests."""

    NONE = auto()
    LABEL = auto()  # a place, a kind of thing or a quantity
    CODE = auto()  # a name, number or code of something
    KEY = auto()
    PERSON = auto()


def hint_of_name(name: Any) -> Hint:
    """A name speaks through its last word but for endings: `customer_type_id` is a type."""
    words = [word.lower() for word in _WORD.findall(str(name))]
    if tuple(words) in _ROW_NUMBERS:
        return Hint.KEY
    if words and words[-1].removesuffix("id") in _PEOPLE | {"p", "u"} and words[-1].endswith("id"):
        return Hint.PERSON
    endings = set()
    while words and words[-1] in _KEYS | _NUMBERS:
        endings.add(words.pop())
    head = words[-1] if words else ""
    if head in _LABELS | _QUANTITIES or (not endings and _QUANTITIES.intersection(words)):
        return Hint.LABEL
    if head in _PEOPLE or (endings == {"name"} and head in _BEFORE_A_PERSONS_NAME):
        return Hint.PERSON
    return Hint.KEY if endings & _KEYS else Hint.CODE if endings else Hint.NONE


def hint_of_look(values: np.ndarray) -> Hint:
    """What most of a column's distinct texts look like."""
    some = [str(value)[:_LONGEST].strip() for value in values[:: 1 + len(values) // _LOOKED_AT]]
    if np.mean([bool(_PERSONAL.fullmatch(text)) for text in some]) >= 0.5:
        return Hint.PERSON
    if np.mean([bool(_TIME.match(text)) for text in some]) >= 0.5:
        return Hint.LABEL
    is_code = [bool(_KEY.fullmatch(text)) or _is_like_a_name(text) for text in some]
    return Hint.CODE if np.mean(is_code) >= 0.5 else Hint.NONE


def is_prose(texts: list[str]) -> bool:
    """Whether the texts are sentences or titles, which no pattern can imitate."""
    return bool(np.median([len(text.split()) for text in texts]) >= _MOST_WORDS_IN_A_NAME)


def _is_like_a_name(text: str) -> bool:
    words = text.split()
    return (
        2 <= len(words) <= _MOST_WORDS_IN_A_NAME
        and words[0][0].isupper()
        and words[-1][0].isupper()
    )
