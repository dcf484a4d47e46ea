"""What the text formats share: comments, a header, then one node a line, children first."""

import math
from collections.abc import Callable
from contextlib import suppress

from xpc.circuit.structure import MAX_NODES, MAX_PARAMETERS
from xpc.errors import InputError
from xpc.kernels.circuit.graph import MAX_COLUMNS

MAX_ID = (1 << 63) - 1


class Line:
    """The fields of a line, taken from left to right."""

    def __init__(self, fields: list[str], known: dict[int, int]) -> None:
        self.kind, self.left, self._known = fields[0], fields[:0:-1], known

    def integer(self, what: str, low: int = 0, high: int = MAX_ID) -> int:
        field = self._take(what)
        with suppress(ValueError):
            if low <= (number := int(field)) <= high:
                return number
        raise InputError(
            f"{what} must be a whole number from {low:,} to {high:,}, not {field[:30]!r}"
        )

    def column(self) -> int:
        """A variable, as a position from 0."""
        return self.integer("the variable", 1, MAX_COLUMNS) - 1

    def literal(self) -> tuple[int, int]:
        """A signed variable, as a column and a value."""
        if not (literal := self.integer("the literal", -MAX_COLUMNS, MAX_COLUMNS)):
            raise InputError("the literal is 0, but variables count from 1")
        return abs(literal) - 1, int(literal > 0)

    def arity(self) -> int:
        return self.integer("the number of children", 1, MAX_PARAMETERS)

    def child(self) -> int:
        """What was made of an earlier line. A cycle cannot be written this way."""
        if (child := self.integer("a child")) not in self._known:
            raise InputError(f"the child {child} is not defined on an earlier line")
        return self._known[child]

    def probability(self) -> float:
        """A probability, from its log."""
        field = self._take("a log-probability")
        try:
            return math.exp(float(field))
        except (ValueError, OverflowError):
            raise InputError(f"{field[:30]!r} is not the log of a probability") from None

    def _take(self, what: str) -> str:
        if not self.left:
            raise InputError(f"it ends where {what} should be")
        return self.left.pop()


def read_nodes(
    content: bytes, header: str, kinds: str, read: Callable[[Line], int], counted: bool = True
) -> int:
    """Call `read` on each node's fields after its id, and return its result for the last, the root.

    Unless `counted`, the count in the header may be missing or wrong.
    """
    known: dict[int, int] = {}
    count = header_line = 0
    for number, text in enumerate(content.decode("utf-8-sig", "replace").split("\n"), 1):
        if not (fields := text.split()) or fields[0].startswith("c"):
            continue
        line = Line(fields, known)
        try:
            if not header_line:
                if line.kind != header:
                    raise InputError(f"expected the header {header!r}, not {line.kind[:30]!r}")
                header_line = number
                count = line.integer("the count", 0, MAX_NODES) if counted or line.left else 0
            elif line.kind not in list(kinds):
                raise InputError(f"a node is one of {', '.join(kinds)}, not {line.kind[:30]!r}")
            elif (node := line.integer("the id")) in known:
                raise InputError(f"the id {node} is already taken")
            else:
                known[node] = read(line)
            if line.left:
                raise InputError(f"it has too many fields, from {line.left[-1][:30]!r} on")
        except InputError as error:
            raise InputError(f"line {number}: {error}") from None
    if not known:
        raise InputError("it holds no nodes")
    if counted and count != len(known):
        raise InputError(
            f"line {header_line}: the count is {count:,}, but {len(known):,} nodes follow"
        )
    return known[node]
