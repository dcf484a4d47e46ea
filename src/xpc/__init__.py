"""Learn a probability model of a table in moments, and query it exactly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xpc.errors import NotTractableError, XPCError, XPCWarning

if TYPE_CHECKING:
    from xpc import datasets, plot
    from xpc._runtime.cluster import cluster
    from xpc.circuit.by_hand import Categorical, Gaussian, Product, Sum
    from xpc.cleaning.mending import clean
    from xpc.comparison.compare import compare
    from xpc.coresets.selection import Coreset
    from xpc.estimators.auto import AutoCircuit
    from xpc.estimators.coreset_circuits import EmpiricalCircuit, RandomCircuit
    from xpc.estimators.coresets import StreamingCoreset, coreset
    from xpc.estimators.given import from_nodes
    from xpc.estimators.latent import HCLT, DAGCircuit
    from xpc.estimators.loading import load
    from xpc.estimators.multiple import multiple_imputation
    from xpc.estimators.outliers import CircuitOutlierDetector
    from xpc.estimators.pipeline import CircuitClassifier, CircuitImputer, CircuitRegressor
    from xpc.estimators.private import PrivateCircuit
    from xpc.estimators.related import RelatedTables
    from xpc.estimators.synthesis import synthesize
    from xpc.estimators.xpcs import EXPC, XPC, ChowLiuTree
    from xpc.inference.events import col
    from xpc.io.files import read_table

__all__ = [
    "EXPC",
    "HCLT",
    "XPC",
    "AutoCircuit",
    "Categorical",
    "ChowLiuTree",
    "CircuitClassifier",
    "CircuitImputer",
    "CircuitOutlierDetector",
    "CircuitRegressor",
    "Coreset",
    "DAGCircuit",
    "EmpiricalCircuit",
    "Gaussian",
    "NotTractableError",
    "PrivateCircuit",
    "Product",
    "RandomCircuit",
    "RelatedTables",
    "StreamingCoreset",
    "Sum",
    "XPCError",
    "XPCWarning",
    "clean",
    "cluster",
    "col",
    "compare",
    "coreset",
    "datasets",
    "from_nodes",
    "load",
    "multiple_imputation",
    "plot",
    "read_table",
    "synthesize",
]

# Names are imported on first use, so that `xpc --help` waits for neither Numba nor scikit-learn.
_HOMES = {
    "_runtime.cluster": ["cluster"],
    "estimators.auto": ["AutoCircuit"],
    "circuit.by_hand": ["Categorical", "Gaussian", "Product", "Sum"],
    "estimators.given": ["from_nodes"],
    "estimators.pipeline": ["CircuitClassifier", "CircuitImputer", "CircuitRegressor"],
    "estimators.outliers": ["CircuitOutlierDetector"],
    "estimators.multiple": ["multiple_imputation"],
    "estimators.private": ["PrivateCircuit"],
    "estimators.related": ["RelatedTables"],
    "estimators.synthesis": ["synthesize"],
    "inference.events": ["col"],
    "estimators.coreset_circuits": ["EmpiricalCircuit", "RandomCircuit"],
    "estimators.coresets": ["StreamingCoreset", "coreset"],
    "coresets.selection": ["Coreset"],
    "estimators.latent": ["HCLT", "DAGCircuit"],
    "estimators.loading": ["load"],
    "estimators.xpcs": ["EXPC", "XPC", "ChowLiuTree"],
    "io.files": ["read_table"],
    "cleaning.mending": ["clean"],
    "comparison.compare": ["compare"],
}
_MODULES = ["datasets", "plot"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("xpc")
    if name in _MODULES:
        return import_module(f"xpc.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"xpc.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'xpc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
