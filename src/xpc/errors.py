"""Every error and warning that xpc raises on purpose."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_gathered: ContextVar[list[str] | None] = ContextVar("gathered", default=None)


class XPCError(Exception):
    """Base class of xpc's errors."""


class InputError(XPCError, ValueError):
    """Data, an option or a file is not valid."""


class PlacedError(InputError):
    """An InputError whose message already names its file or partition."""


class NotTractableError(XPCError):
    """The circuit lacks the structural property that makes a query exact."""


class XPCWarning(UserWarning):
    """The call went through, with something that the caller should know."""


class MissingExtraError(XPCError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, extra: str, need: str) -> None:
        super().__init__(f"{need}: in xpc's folder, run pip install '.[{extra}]'")


def warn(message: str, stacklevel: int = 1) -> None:
    """Issue an XPCWarning, or add it to those being gathered."""
    if (gathered := _gathered.get()) is not None:
        gathered.append(message)
    else:
        warnings.warn(message, XPCWarning, stacklevel=stacklevel + 1)


@contextmanager
def gathered_warnings() -> Iterator[list[str]]:
    """Hold back this thread's `warn` calls, so that a worker can send them to the caller."""
    gathered: list[str] = []
    token = _gathered.set(gathered)
    try:
        yield gathered
    finally:
        _gathered.reset(token)
