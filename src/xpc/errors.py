"""Every error and warning that xpc raises on purpose."""


class XPCError(Exception):
    """Base class of xpc's errors."""


class InputError(XPCError, ValueError):
    """Data, an option or a file is not valid."""


class NotTractableError(XPCError):
    """The circuit lacks the structural property that makes a query exact."""


class XPCWarning(UserWarning):
    """The call went through, with something that the caller should know."""


class MissingExtraError(XPCError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, extra: str, need: str) -> None:
        super().__init__(f"{need}: install xpc with its extra, as in pip install 'xpc[{extra}]'")
