"""From a file to a fitted estimator."""

from typing import Any

from xpc._runtime.files import PathLike
from xpc.errors import InputError
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel
from xpc.estimators.coreset_circuits import EmpiricalCircuit, RandomCircuit
from xpc.estimators.given import GivenCircuit
from xpc.estimators.latent import HCLT, DAGCircuit
from xpc.estimators.outliers import CircuitOutlierDetector
from xpc.estimators.private import PrivateCircuit
from xpc.estimators.related import RelatedTables
from xpc.estimators.xpcs import EXPC, XPC, ChowLiuTree
from xpc.formats.loading import loading, read_saved
from xpc.formats.model_file import Bundle, SavedModel
from xpc.formats.stored_options import options_from_json

_LEARNERS = AutoCircuit, ChowLiuTree, XPC, EXPC, HCLT, DAGCircuit, RandomCircuit, EmpiricalCircuit
_ESTIMATORS: dict[str, type[CircuitModel]] = {
    c.__name__: c for c in (*_LEARNERS, GivenCircuit, PrivateCircuit)
}


def load(path: PathLike) -> Any:
    """The model in a file that `save` wrote, or in another tool's .jpc, .json or .psdd file.

    A .vtree file gives a `Vtree`. Each may be gzipped.
    """
    if isinstance(saved := read_saved(path), Bundle):
        with loading(path):
            return RelatedTables._restored(saved)
    if not isinstance(saved, SavedModel):
        return saved
    with loading(path):
        if saved.estimator not in _ESTIMATORS:
            raise InputError(f"this xpc has no estimator {saved.estimator!r}; upgrade xpc")
        estimator = _ESTIMATORS[saved.estimator]()
        if unknown := saved.options.keys() - estimator.get_params().keys():
            raise InputError(f"this xpc has no option {min(unknown)!r}; upgrade xpc")
        estimator.set_params(**options_from_json(saved.options))
        estimator._adopt(saved.model)._restore_learned(saved.learned)
        if saved.detector is None:
            return estimator
        return CircuitOutlierDetector._restored(estimator, saved)
