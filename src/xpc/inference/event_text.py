"""Events written as text, such as `age > 40 and job in ('a', 'b')`. Parsed, never evaluated."""

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from xpc.errors import InputError
from xpc.inference.events import Event, Test, deeper

MAX_LENGTH = 100_000
_TOKEN = re.compile(
    r"""(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`)"""
    r"""|(?P<sign>[<>=!]=|<>|&&|\|\||[<>=!~&|()\[\],])"""
    r"""|(?P<word>[^\s'"`<>=!~&|()\[\],]+)|(?P<open>\S)"""
)
_SPELLINGS = {
    "=": "==",
    "<>": "!=",
    "&": "and",
    "&&": "and",
    "|": "or",
    "||": "or",
    "~": "not",
    "!": "not",
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


class _Token(NamedTuple):
    kind: str  # "word", "quoted", "end", or the sign or keyword itself
    text: str
    position: int


def parse_event(text: str) -> Event:
    """The event that `text` describes. Values stay text; each column reads them as its type."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"an event may have at most {MAX_LENGTH:,} characters")
    parser = _Parser([*map(_token, _TOKEN.finditer(text)), _Token("end", "", len(text))])
    event = parser.any_of(0)
    parser.expect("'and', 'or' or the end (quote a name or value that has spaces)", "end")
    return event


def _token(found: re.Match[str]) -> _Token:
    text, position = found.group(), found.start()
    if found.lastgroup == "open":
        raise InputError(f"the quote at character {position + 1} of the event is not closed")
    if found.lastgroup == "quoted":
        return _Token("quoted", text[1:-1].replace(2 * text[0], text[0]), position)
    if found.lastgroup == "sign" or text.lower() in ("and", "or", "not", "in"):
        return _Token(_SPELLINGS.get(text, text.lower()), text, position)
    return _Token("word", text, position)


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self.tokens = tokens[::-1]

    def accept(self, *kinds: str) -> _Token | None:
        return self.tokens.pop() if self.tokens[-1].kind in kinds else None

    def expect(self, wanted: str, *kinds: str) -> _Token:
        return self.accept(*kinds) or self.fail(wanted)

    def fail(self, wanted: str) -> NoReturn:
        kind, text, position = self.tokens[-1]
        found = "it ends" if kind == "end" else f"found {text!r}"
        raise InputError(f"expected {wanted} at character {position + 1} of the event, but {found}")

    def chain(self, keyword: str, part: Callable[[int], Event], depth: int) -> Event:
        event = part(depth)
        while self.accept(keyword):
            event = event & part(depth) if keyword == "and" else event | part(depth)
        return event

    def any_of(self, depth: int) -> Event:
        return self.chain("or", lambda inner: self.chain("and", self.term, inner), depth)

    def term(self, depth: int) -> Event:
        inner = deeper(depth)
        if self.accept("not"):
            return ~self.term(inner)
        if not self.accept("("):
            return self.comparison()
        event = self.any_of(inner)
        self.expect("')'", ")")
        return event

    def operand(self, wanted: str = "a value") -> _Token:
        return self.expect(wanted, "word", "quoted")

    def comparison(self) -> Event:
        left = self.operand("a column")
        if negated := self.accept("not"):
            self.expect("'in'", "in")
        if negated or self.accept("in"):
            test = Test(_column(left), "in", self.values())
            return ~test if negated else test
        wanted = "a comparison (quote a name that has spaces)"
        sign, right = self.expect(wanted, "==", "!=", *_MIRRORED).kind, self.operand()
        if sign == "!=":
            return ~Test(_column(left), "==", right.text)
        if sign in _MIRRORED and (second := self.accept(*_MIRRORED)):
            lower = Test(_column(right), _MIRRORED[sign], left.text)
            return lower & Test(_column(right), second.kind, self.operand().text)
        is_mirrored = _NUMBER.fullmatch(left.text) and right.text[:1].isalpha()
        if sign in _MIRRORED and is_mirrored and left.kind == right.kind == "word":
            return Test(_column(right), _MIRRORED[sign], left.text)
        return Test(_column(left), sign, right.text)

    def values(self) -> list[str]:
        closing = ")" if self.expect("a list in brackets", "(", "[").kind == "(" else "]"
        values = []
        while not self.accept(closing):
            values.append(self.operand().text)
            if self.tokens[-1].kind != closing:
                self.expect(f"',' or '{closing}'", ",")
        return values


def _column(token: _Token) -> str | int:
    is_position = token.kind == "word" and token.text.isdecimal() and len(token.text) < 10
    return int(token.text) if is_position else token.text
