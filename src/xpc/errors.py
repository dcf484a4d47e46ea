"""Every error and warning that xpc raises on purpose."""


class XPCError(Exception):
    """Base class of xpc's errors."""


class InputError(XPCError, ValueError):
    """Data, an option or a file is not valid."""


class NotTractableError(XPCError):
    """The circuit lacks the structural property that makes a query exact."""


class XPCWarning(UserWarning):
    """The call went through, with something that the caller should know."""
