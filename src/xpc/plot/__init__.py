"""Pictures of models and coresets. Each function returns a matplotlib Figure."""

from xpc.errors import MissingExtraError

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise MissingExtraError("plot", "Plots need matplotlib") from error

from xpc.plot.circuits import circuit
from xpc.plot.coresets import coreset_error
from xpc.plot.fit import marginals, scores
from xpc.plot.pairs import dependencies

__all__ = ["circuit", "coreset_error", "dependencies", "marginals", "scores"]
